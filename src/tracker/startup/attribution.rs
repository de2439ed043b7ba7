//! Which container made a pass, and whether to believe that it was a walk.

use std::path::Path;

use super::pass::{Pass, Proof, WHOLE};
use crate::cluster::requests::Role;
use crate::cluster::stated::{Reach, Stated};
use crate::cluster::writer::{Run, Writer};
use crate::report::ContainerWalk;
use crate::time::{Offset, Steady, Time};
use crate::volume::Census;

/// The API rounds a container's times down by less than this many seconds.
pub const ROUNDING: f64 = 1.0;
/// A trail that begins within this many seconds of a container's start does not do so by chance.
const PROMPT: f64 = 3.0;
/// A trail that begins later than this into an application's run is not its entrypoint's.
const ENTRYPOINT: f64 = 60.0;

/// What is known of the pod and the volume.
#[derive(Clone, Debug, Default)]
pub struct Setting<'a> {
    /// The volume's name in the pod.
    pub volume: &'a str,
    pub writers: &'a [Writer],
    pub stated: &'a [Stated],
    pub ready_since: Option<Time>,
    pub census: Option<&'a Census>,
    /// The node's own clock sets its stamps.
    pub is_local: bool,
    pub is_shared: bool,
    /// The runtime relabels it for SELinux, which moves stamps too.
    pub is_labelled: bool,
    pub kubelet_may_walk: bool,
}

impl Setting<'_> {
    /// The containers whose walk of the volume would hold up the start.
    pub fn walkers(&self) -> impl Iterator<Item = &Writer> {
        self.writers.iter().filter(|it| it.holds_up_start && it.mounts_of(self.volume).next().is_some())
    }

    pub(super) fn stated_of<'a>(&'a self, container: &'a str) -> impl Iterator<Item = &'a Stated> {
        let walks = self.stated.iter().filter(|it| it.volume == self.volume && it.reach != Reach::Top);
        walks.filter(move |it| it.container == container)
    }

    pub(super) fn states_a_walk(&self) -> bool {
        let is_plain = |it: &Stated| it.reach == Reach::All && !it.is_guarded;
        self.walkers().any(|writer| self.stated_of(&writer.name).any(is_plain))
    }
}

/// A container's walk, running or over.
#[derive(Clone, Debug, PartialEq)]
pub struct Walked {
    /// With no forecast yet.
    pub report: ContainerWalk,
    pub began: Steady,
    /// When its container's run began.
    pub run: Time,
    /// What it takes, to its end, for each entry of the whole volume. `None` if the next start will do without it.
    pub seconds_an_entry: Option<f64>,
}

/// What places a pass among the containers' runs.
#[derive(Clone, Copy, Debug)]
pub struct Timeline {
    pub offset: Offset,
    /// The seconds for which the pod's volumes were set up.
    pub set_up: f64,
}

impl Timeline {
    /// The container that was running through a pass. Of several it is the one whose spec says so, or the last to begin.
    pub fn walker<'a>(&self, pass: &Pass, setting: &'a Setting) -> Option<(&'a Writer, Run)> {
        let (first, last) = (self.offset.wall(pass.first), self.offset.wall(pass.last));
        let runs = setting.walkers().flat_map(|writer| writer.runs.iter().map(move |run| (writer, *run)));
        let covering = runs.filter(|(writer, run)| {
            run.started <= first + pass.doubt
                && run.finished.is_none_or(|finished| last <= finished + ROUNDING + pass.doubt)
                && writer.mounts_of(setting.volume).any(|mount| pass.top.starts_with(&mount.sub_path))
        });
        covering.max_by_key(|(it, run)| (setting.stated_of(&it.name).next().is_some(), run.started))
    }

    pub fn is_believed(&self, pass: &Pass, writer: &Writer, run: Run, setting: &Setting) -> bool {
        let is_stated = setting.stated_of(&writer.name).next().is_some();
        let into_run = self.offset.wall(pass.first) - run.started;
        // A storage clock that is ahead puts the kubelet's own trail among the containers' runs.
        let may_be_the_kubelets = setting.kubelet_may_walk
            && !setting.is_local
            && into_run > PROMPT
            && self.set_up >= pass.seconds * WHOLE;
        let is_placed = !may_be_the_kubelets && (writer.role == Role::Init || into_run < ENTRYPOINT);
        let is_proved = match pass.proof {
            Proof::Refuted => false,
            Proof::Watched => true,
            Proof::Seen => is_stated || !setting.is_shared,
            Proof::Dated => is_placed && (is_stated || !setting.is_shared),
            Proof::Shaped => is_placed && is_stated,
        };
        is_proved && !(setting.is_labelled && self.may_be_a_relabel(pass, writer, run, setting))
    }

    /// The runtime relabels a volume just before it starts each container that mounts it.
    fn may_be_a_relabel(&self, pass: &Pass, writer: &Writer, run: Run, setting: &Setting) -> bool {
        let (first, last) = (self.offset.wall(pass.first), self.offset.wall(pass.last));
        let mut others = setting.writers.iter().filter(|it| it.mounts_of(setting.volume).next().is_some());
        let is_yet_to_start = |it: &Writer| it.runs.last().is_none_or(|run| run.started > first);
        last < run.started + ROUNDING || (writer.role != Role::Init && others.any(is_yet_to_start))
    }
}

/// The directory above which a container's walk is known not to go.
pub fn limit<'a>(writer: &'a Writer, pass: &Pass, setting: &'a Setting) -> &'a Path {
    let stated = setting.stated_of(&writer.name).map(|it| &*it.path);
    let mounted = writer.mounts_of(setting.volume).map(|it| &*it.sub_path);
    let holding = stated.chain(mounted).filter(|path| pass.top.starts_with(path));
    holding.max_by_key(|path| path.as_os_str().len()).unwrap_or(Path::new(""))
}

pub fn walked(pass: &Pass, scope: f64, total: f64, writer: &Writer, run: Run, setting: &Setting) -> Walked {
    let is_cut_short = pass.entries < WHOLE * scope
        && (run.has_failed || run.finished.is_none() && setting.ready_since.is_none());
    let whole = if is_cut_short { scope } else { pass.entries };
    let mut stated = setting.stated_of(&writer.name).peekable();
    let repeats = stated.peek().is_none() || stated.any(|it| it.reach == Reach::All && !it.is_guarded);
    Walked {
        report: ContainerWalk {
            container: writer.name.clone(),
            init: writer.role != Role::App,
            seconds: pass.seconds,
            evidence: pass.evidence,
            entries: whole.round() as u64,
            completed: !(is_cut_short && run.has_failed),
            predicted_seconds: None,
        },
        began: pass.began,
        run: run.started,
        seconds_an_entry: repeats.then_some(pass.seconds * whole / pass.entries / total),
    }
}

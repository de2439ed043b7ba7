//! The walks that a pod's containers make of one volume, between their start and the pod's first Ready.
//!
//! Such a walk may keep any order, cover any subtree and leave any owner or mode, so it cannot be sought as the
//! kubelet's is. The landmarks serve as a [`sample`] of the volume instead. Changes to their attributes alone that
//! come close together make a [`pass`], and here a pass becomes a container's walk, or is set aside.
//!
//! ```text
//!  set-up over ─► scouts or landmarks read, and watched ─► a few read now and then ─► all, while they change
//!                                                            └──── Ready ─► one last reading ─► over
//! ```

mod pass;
mod sample;
#[cfg(test)]
mod tests;

use std::path::Path;

use self::pass::{Pass, Proof};
use self::sample::Sample;
use super::walk::Progress;
use crate::cluster::requests::Role;
use crate::cluster::stated::{Reach, Stated};
use crate::cluster::writer::{Run, Writer};
use crate::report::{ContainerWalk, Evidence};
use crate::time::{Offset, Steady, Time};
use crate::volume::Census;
use crate::volume::roll::{Answer, Call};
use crate::volume::watch::Touch;

/// While nothing changes, each reading is of one entry in this many.
const QUIET_STEP: usize = 8;
const SHORTEST_PAUSE: f64 = 0.2;
/// A pause is this share of the time since the last sign of life, or of a running walk's time so far.
const QUIET_SHARE: f64 = 0.25;
const RUNNING_SHARE: f64 = 0.125;
const LONGEST_QUIET_PAUSE: f64 = 60.0;
const LONGEST_RUNNING_PAUSE: f64 = 20.0;
/// On slow storage a pause is at least this many times the reading, to leave the storage to the walker.
const PAUSE_A_READING: f64 = 3.0;
/// Watches keep a thread awake, so they are given up after this many seconds in which no container began or walked.
const WATCH_PATIENCE: f64 = 300.0;

/// The API rounds a container's times down by less than this, and reports them within `STATUS_DELAY`.
const ROUNDING: f64 = 1.0;
const STATUS_DELAY: f64 = 10.0;
/// The next walk may begin at once, so the floor lies only this many seconds above the last one's end.
const JUST_AFTER: f64 = 0.0002;
/// A trail that begins within this many seconds of a container's start does not do so by chance.
const PROMPT: f64 = 3.0;
/// A trail that begins later than this into an application's run is not its entrypoint's.
const ENTRYPOINT: f64 = 60.0;
/// A pass with this share of its subtree behind it has got to the end.
const WHOLE: f64 = 0.95;
/// A walk of fewer entries than this may go unseen, and takes no time to speak of.
const LARGE_ENOUGH: u64 = 1000;
/// The walks that are kept of one start, however often its containers are restarted.
const MOST_WALKS: usize = 16;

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

    fn stated_of<'a>(&'a self, container: &'a str) -> impl Iterator<Item = &'a Stated> {
        let walks = self.stated.iter().filter(|it| it.volume == self.volume && it.reach != Reach::Top);
        walks.filter(move |it| it.container == container)
    }

    fn states_a_walk(&self) -> bool {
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

#[derive(Clone, Debug)]
pub struct Running {
    pub walked: Walked,
    pass: Pass,
    /// The entries that it has to visit.
    scope: f64,
}

impl Running {
    pub fn progress(&self, now: Steady) -> Progress {
        self.pass.progress(self.scope, now)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Startup {
    sample: Option<Sample>,
    offset: Offset,
    /// When the first container was made, and the seconds for which the pod's volumes were set up before that.
    opened: Option<(Steady, f64)>,
    /// What was changed before this is accounted for.
    floor: Steady,
    ready: Option<Time>,
    /// The last reading of every entry began after the pod was known to be Ready.
    has_last_reading: bool,
    is_last_asked: bool,
    wants_all: bool,
    readings: usize,
    stirred: Steady,
    has_sign: bool,
    pub running: Option<Running>,
    pub walks: Vec<Walked>,
}

impl Startup {
    pub fn new(now: Steady) -> Self {
        Self { stirred: now, ..Self::default() }
    }

    pub fn has_landmarks(&self) -> bool {
        self.has_last_reading && self.sample.is_none()
            || self.sample.as_ref().is_some_and(Sample::is_of_landmarks)
    }

    /// Whether there is a reason to count the volume for the sake of its landmarks.
    pub fn needs_census(&self, setting: &Setting) -> bool {
        !self.has_landmarks() && (self.has_sign || setting.states_a_walk())
    }

    /// Whether a walk may have been made that has no figure yet.
    pub fn is_undecided(&self, setting: &Setting) -> bool {
        let is_unproved =
            self.has_sign && !self.has_last_reading && self.running.is_none() && self.walks.is_empty();
        // A walk that changes nothing leaves no stamp on some storage, and one that only reads leaves none on any.
        let is_large = setting.census.is_some_and(|census| census.entries >= LARGE_ENOUGH);
        let is_stated = setting.walkers().any(|it| setting.stated_of(&it.name).any(Stated::walks_each_start));
        let is_unseen = is_large && is_stated && self.running.is_none() && self.walks.is_empty();
        self.readings == 0 || self.needs_census(setting) || is_unproved || is_unseen
    }

    pub fn is_ready(&self) -> bool {
        self.ready.is_some()
    }

    pub fn keeps_watches(&self) -> bool {
        !self.has_last_reading
            && self.sample.as_ref().is_none_or(|it| it.read - self.stirred < WATCH_PATIENCE)
    }

    /// A container has begun or ended, the pod is Ready, or there is a new census.
    pub fn stir(&mut self, now: Steady) {
        (self.stirred, self.wants_all) = (now, true);
    }

    /// Whatever has been changed up to now was the kubelet's doing.
    pub fn disown(&mut self, now: Steady) {
        (self.floor, self.running) = (now, None);
    }

    /// The next reading, or `None` if there is nothing more to learn as things stand.
    pub fn call(&mut self, setting: &Setting) -> Option<Call> {
        self.ready = self.ready.or(setting.ready_since);
        let census = setting.census.filter(|_| !self.has_landmarks());
        if self.has_last_reading && census.is_none() {
            return None;
        }
        self.is_last_asked = self.ready.is_some();
        if let Some(census) = census {
            (self.sample, self.has_last_reading, self.has_sign) =
                (Some(Sample::of_landmarks(census)), false, false);
        }
        let is_new = self.sample.as_ref().is_none_or(Sample::is_unread);
        let step = if is_new || self.wants_all || self.is_last_asked { 1 } else { QUIET_STEP };
        let roll = self.sample.as_ref().map(|sample| sample.roll.clone());
        Some(Call { roll, first: self.readings % step, step, watch: is_new && self.ready.is_none() })
    }

    /// Returns whether it is news that calls for a reading.
    pub fn touched(&mut self, touch: &Touch) -> bool {
        let is_visit = self.sample.as_mut().is_some_and(|sample| sample.hear(touch));
        let is_news = is_visit && !self.wants_all;
        self.wants_all |= is_visit;
        is_news
    }

    /// Returns the walks that were seen to end, and the seconds until the next reading.
    pub fn answered(&mut self, answer: &Answer, setting: &Setting) -> (Vec<Walked>, f64) {
        let now = answer.during.to;
        (self.readings, self.offset) = (self.readings + 1, answer.offset);
        let set_up = |started: Time| started.since(answer.pod.created.unwrap_or_default());
        self.opened = answer.pod.started.map(|started| (answer.offset.steady(started), set_up(started)));
        let sample = self.sample.get_or_insert_with(|| Sample::of_scouts(answer.roll.clone()));
        let has_moved = sample.take(answer, setting.is_local);
        let is_whole = answer.stamps.len() == answer.roll.len();
        if has_moved {
            self.stirred = now;
        }
        self.wants_all = has_moved;
        if !is_whole {
            let quiet = (now.since(self.stirred) * QUIET_SHARE).clamp(SHORTEST_PAUSE, LONGEST_QUIET_PAUSE);
            return (Vec::new(), if has_moved { 0.0 } else { quiet });
        }
        self.has_last_reading = self.is_last_asked;
        let ended = self.judge(setting, now);
        let pause = match &self.running {
            Some(running) => (now.since(running.walked.began) * RUNNING_SHARE)
                .min(running.progress(now).remaining_seconds.max(now.since(self.stirred) * QUIET_SHARE))
                .min(LONGEST_RUNNING_PAUSE),
            None => (now.since(self.stirred) * QUIET_SHARE).min(LONGEST_QUIET_PAUSE),
        };
        if self.has_last_reading && self.has_landmarks() {
            self.sample = None;
        }
        (
            ended,
            pause.max(SHORTEST_PAUSE).max(PAUSE_A_READING * answer.during.width().min(LONGEST_RUNNING_PAUSE)),
        )
    }

    /// Settles each pass that is over, and follows the one that is not.
    fn judge(&mut self, setting: &Setting, now: Steady) -> Vec<Walked> {
        let (Some(sample), Some((opened, _))) = (&self.sample, self.opened) else { return Vec::new() };
        let closed = self.ready.map_or(Steady::MAX, |ready| self.offset.steady(ready) + ROUNDING);
        let changes = sample.changes(opened, opened.max(self.floor)..closed);
        if !sample.is_of_landmarks() {
            self.has_sign |= changes.are_a_sign();
            return Vec::new();
        }
        let (passes, mut ended) = (pass::find(sample, &changes), Vec::new());
        (self.has_sign, self.running) = (!passes.is_empty(), None);
        for (index, pass) in passes.iter().enumerate() {
            let walker = self.walker(pass, setting);
            let has_ended = self.has_last_reading || walker.is_some_and(|(_, run)| run.finished.is_some());
            let scope = pass.scope(sample, walker.map_or(Path::new(""), |(it, _)| limit(it, pass, setting)));
            let is_through = pass.entries >= WHOLE * scope;
            let is_quiet = pass.is_quiet(now);
            let is_over =
                has_ended || (walker.is_some() && (index + 1 < passes.len() || (is_quiet && is_through)));
            let believed = walker.filter(|&(writer, run)| self.is_believed(pass, writer, run, setting));
            let walked = |(writer, run)| walked(pass, scope, sample.entries(), writer, run, setting);
            if is_over {
                // What goes on past Ready holds nothing up.
                let outlasts =
                    |(it, _): &(&Writer, Run)| it.role != Role::Init && !is_through && sample.went_on(closed);
                ended.extend(believed.filter(|it| !outlasts(it)).map(walked));
            } else if walker.is_some() || now - pass.last < STATUS_DELAY {
                let running = believed
                    .filter(|_| pass.can_be_shown(sample) && !is_through_and_still(pass, sample, now));
                self.running = running.map(|it| Running { walked: walked(it), pass: pass.clone(), scope });
                self.wants_all = true;
                break;
            }
            self.floor = pass.last + JUST_AFTER;
        }
        for walked in &ended {
            let is_earlier_run =
                |it: &Walked| it.report.container == walked.report.container && it.run != walked.run;
            self.walks.retain(|it| !is_earlier_run(it));
            self.walks.extend((self.walks.len() < MOST_WALKS).then(|| walked.clone()));
        }
        ended.retain(|walked| walked.report.evidence != Evidence::Trail);
        ended
    }

    /// The container that was running through a pass. Of several it is the one whose spec says so, or the last to begin.
    fn walker<'a>(&self, pass: &Pass, setting: &'a Setting) -> Option<(&'a Writer, Run)> {
        let (first, last) = (self.offset.wall(pass.first), self.offset.wall(pass.last));
        let runs = setting.walkers().flat_map(|writer| writer.runs.iter().map(move |run| (writer, *run)));
        let covering = runs.filter(|(writer, run)| {
            run.started <= first + pass.doubt
                && run.finished.is_none_or(|finished| last <= finished + ROUNDING + pass.doubt)
                && writer.mounts_of(setting.volume).any(|mount| pass.top.starts_with(&mount.sub_path))
        });
        covering.max_by_key(|(it, run)| (setting.stated_of(&it.name).next().is_some(), run.started))
    }

    fn is_believed(&self, pass: &Pass, writer: &Writer, run: Run, setting: &Setting) -> bool {
        let is_stated = setting.stated_of(&writer.name).next().is_some();
        let into_run = self.offset.wall(pass.first) - run.started;
        // A storage clock that is ahead puts the kubelet's own trail among the containers' runs.
        let may_be_the_kubelets = setting.kubelet_may_walk
            && !setting.is_local
            && into_run > PROMPT
            && self.opened.is_some_and(|(_, set_up)| set_up >= pass.seconds * WHOLE);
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

/// A walk of a subdirectory that was taken for one of more shows itself by stopping there.
fn is_through_and_still(pass: &Pass, sample: &Sample, now: Steady) -> bool {
    pass.is_quiet(now) && pass.entries >= WHOLE * pass.scope(sample, &pass.top)
}

/// The directory above which a container's walk is known not to go.
fn limit<'a>(writer: &'a Writer, pass: &Pass, setting: &'a Setting) -> &'a Path {
    let stated = setting.stated_of(&writer.name).map(|it| &*it.path);
    let mounted = writer.mounts_of(setting.volume).map(|it| &*it.sub_path);
    let holding = stated.chain(mounted).filter(|path| pass.top.starts_with(path));
    holding.max_by_key(|path| path.as_os_str().len()).unwrap_or(Path::new(""))
}

fn walked(pass: &Pass, scope: f64, total: f64, writer: &Writer, run: Run, setting: &Setting) -> Walked {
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

//! Whether a container is busy with a walk of its own, and whether a probe will let it finish.

use k8s_openapi::api::core::v1::{Container, ContainerStatus};

use super::subject::{Mounted, Subject};
use super::{Cause, Code, Layer, Next, Progress};
use crate::cluster::header::time;
use crate::cluster::requests::Role;
use crate::cluster::writer;
use crate::report::{ChownReport, ContainerWalk, VolumeReport};
use crate::text::{count, duration};

/// A startup probe is advised to allow this many times the walk, which is slower on a cold volume.
const MARGIN: f64 = 3.0;
const ADVISED_PERIOD: f64 = 10.0;

/// Whether an agent could know of one, or of a relabel.
pub fn is_conceivable(subject: &Subject) -> bool {
    let pod = subject.pod;
    subject.has_live_kubelet()
        && !pod.has_ended()
        && !pod.is_ready
        && subject.has_sandbox()
        && !pod.writers.is_empty()
}

/// The walk that an agent sees the container make, or that its last run did not live to finish.
pub fn measured(subject: &Subject, role: Role, spec: &Container, status: &ContainerStatus) -> Option<Cause> {
    if status.ready {
        return None;
    }
    let of_volume = |volume: &Mounted| {
        let report = subject.report_of(volume)?;
        let is_own = |chown: &&ChownReport| {
            chown.container.as_ref() == Some(&spec.name)
                && chown.pod_uid.as_ref().is_some_and(|it| subject.has_uid(it))
        };
        let pod = report.pods.iter().find(|pod| subject.has_uid(&pod.uid));
        let mut walks =
            pod.into_iter().flat_map(|pod| &pod.container_walks).filter(|it| it.container == spec.name);
        let walk = Walk { subject, role, spec, volume, report };
        match report.chowns.iter().find(is_own) {
            Some(chown) => Some(walk.under_way(chown, status)),
            None => walk.cut_short(walks.next_back().filter(|it| !it.completed)?),
        }
    };
    subject.mounted().iter().find_map(of_volume)
}

/// What a container's command says that it may be busy with.
pub fn stated(subject: &Subject, container: &str) -> Option<String> {
    let all = subject.pod.stated_with(&subject.cluster.scripts(subject.pod.namespace()));
    let stated = all.iter().find(|it| it.container == container && it.walks_each_start())?;
    Some(format!(
        "Its command goes through every entry beneath {} to change owners or modes, which may be what takes the time",
        stated.at.display()
    ))
}

struct Walk<'a> {
    subject: &'a Subject<'a>,
    role: Role,
    spec: &'a Container,
    volume: &'a Mounted<'a>,
    report: &'a VolumeReport,
}

impl Walk<'_> {
    fn under_way(&self, chown: &ChownReport, status: &ContainerStatus) -> Cause {
        let started = status.state.as_ref().and_then(|it| time(it.running.as_ref()?.started_at.as_ref()));
        let age = self.subject.context.since(started).unwrap_or(chown.elapsed_seconds);
        let doom = chown.remaining_seconds.and_then(|left| self.doomed(age + left));
        let wait = || {
            let audit = format!("chownwatch audit -n {}", self.subject.pod.namespace());
            let next = Next::in_place("Wait: a new pod would begin the walk again");
            self.cause(next.then(format!("For later starts, see: {audit}"))).waiting()
        };
        let cause = doom.unwrap_or_else(wait).with(figures(self.report, chown));
        Cause {
            progress: Some(Progress::of(self.report, chown)),
            ..cause.lasting(Some(chown.elapsed_seconds))
        }
    }

    fn cut_short(&self, walk: &ContainerWalk) -> Option<Cause> {
        let last = format!("Its last run ended {} into the walk", duration(walk.seconds));
        Some(self.doomed(walk.predicted_seconds?)?.with([last]))
    }

    /// The cause, if a probe ends the container before it is `needed` seconds old.
    fn doomed(&self, needed: f64) -> Option<Cause> {
        let startup = self.spec.startup_probe.as_ref().map(|probe| ("startup", probe));
        let (name, probe) = startup.or(self.spec.liveness_probe.as_ref().map(|probe| ("liveness", probe)))?;
        let tries =
            f64::from(probe.period_seconds.unwrap_or(10)) * f64::from(probe.failure_threshold.unwrap_or(3));
        let allowed = f64::from(probe.initial_delay_seconds.unwrap_or(0)) + tries;
        let next = Next::editing(format!(
            "Give it a startupProbe with periodSeconds: {ADVISED_PERIOD} and failureThreshold: {}, or remove the walk",
            (MARGIN * needed / ADVISED_PERIOD).ceil()
        ));
        let detail = format!(
            "It needs about {}, and its {name} probe kills it if it fails for {}. Each run begins the walk again",
            duration(needed),
            duration(allowed)
        );
        (needed > allowed).then(|| self.cause(next).with([detail]))
    }

    fn cause(&self, next: Next) -> Cause {
        let summary = format!(
            "The {} is changing the owner or mode of the entries on {}",
            writer::describe(&self.spec.name, self.role != Role::App),
            self.volume.describe()
        );
        let layer = if self.role == Role::App { Layer::Start } else { Layer::Init };
        let cause = Cause::new(Code::ContainerChown, summary, next).reported().at(layer);
        Cause { claim: self.volume.volume.claim().map(str::to_owned), ..cause }
    }
}

/// `5,000 entries, 40% done, about 6s left`, as far as each is known.
pub fn figures(report: &VolumeReport, chown: &ChownReport) -> Option<String> {
    let done = chown.progress_ratio.map(|ratio| format!("{:.0}% done", (ratio * 100.0).floor()));
    let left = match chown.remaining_seconds {
        _ if chown.stalled => Some("stuck because the storage hangs".into()),
        seconds => seconds.map(|seconds| format!("about {} left", duration(seconds))),
    };
    let figures: Vec<_> = [entries(report), done, left].into_iter().flatten().collect();
    (!figures.is_empty()).then(|| figures.join(", "))
}

pub fn entries(report: &VolumeReport) -> Option<String> {
    Some(format!("{}{} entries", if report.complete { "" } else { "at least " }, count(report.entries?)))
}

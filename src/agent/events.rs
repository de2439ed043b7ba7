//! Which Kubernetes events are due. Pure: a report and the time in, drafts out.
//!
//! An event's name follows from what it is about, so the API server refuses one that an earlier agent
//! has already created. That is how a restart repeats nothing, with no state kept.

mod outbox;
#[cfg(test)]
mod tests;
mod wording;

use std::fmt::Display;

pub(super) use outbox::{Outbox, send};
use ring::digest::{SHA256, digest};

use crate::kubelet::paths::PodUid;
use crate::report::{ChownReport, NextStart, NodeReport, PodReport, VolumeReport};
use crate::text::clipped;
use crate::time::Time;
use crate::tracker::node::{ContainerFinished, Finished, Occasion};
use crate::tracker::walk::Ending;

/// Events expire after an hour, so a warning that still holds is raised again this often.
const RENEWAL: f64 = 3000.0;
/// A shorter chown is not worth an event.
const LEAST_SECONDS: f64 = 1.0;
/// How long a chown's first event waits for a percentage.
const PROGRESS_PATIENCE: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    PredictedSlow,
    InProgress,
    Completed,
    Aborted,
    Refused,
    PolicyIneffective,
    GroupClash,
}

impl Reason {
    pub const ALL: [Self; 7] = [
        Self::PredictedSlow,
        Self::InProgress,
        Self::Completed,
        Self::Aborted,
        Self::Refused,
        Self::PolicyIneffective,
        Self::GroupClash,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::PredictedSlow => "ChownPredictedSlow",
            Self::InProgress => "ChownInProgress",
            Self::Completed => "ChownCompleted",
            Self::Aborted => "ChownAborted",
            Self::Refused => "ChownRefused",
            Self::PolicyIneffective => "ChownPolicyIneffective",
            Self::GroupClash => "ChownGroupClash",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Reference {
    kind: &'static str,
    name: String,
    uid: String,
    field_path: Option<String>,
}

impl Reference {
    fn pod(name: &str, uid: &PodUid) -> Self {
        Self { kind: "Pod", name: name.into(), uid: uid.0.clone(), field_path: None }
    }

    fn claim(volume: &VolumeReport) -> Option<Self> {
        Some(Self {
            kind: "PersistentVolumeClaim",
            name: volume.claim.clone()?,
            uid: volume.claim_uid.clone()?,
            field_path: None,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Draft {
    /// The same for the same occasion.
    id: u64,
    namespace: String,
    reason: Reason,
    warning: bool,
    note: String,
    regarding: Reference,
    related: Option<Reference>,
}

impl Draft {
    fn new(
        volume: &VolumeReport,
        regarding: Reference,
        reason: Reason,
        occasion: impl Display,
        note: String,
    ) -> Self {
        // Every release must come to the same name, which the standard library's hashers do not promise.
        let about = format!("{}\n{}\n{}\n{occasion}", regarding.uid, volume.volume, reason.as_str());
        let hash = *digest(&SHA256, about.as_bytes()).as_ref().first_chunk().expect("it has 32 bytes");
        // `why` tells by this which of a pod's volumes an event is about.
        let inline = || Reference {
            field_path: Some(format!("spec.volumes{{{}}}", volume.volume)),
            ..regarding.clone()
        };
        let related =
            Some(Reference::claim(volume).unwrap_or_else(inline)).filter(|related| *related != regarding);
        Self {
            id: u64::from_be_bytes(hash),
            namespace: volume.namespace.clone(),
            reason,
            warning: true,
            note,
            regarding,
            related,
        }
    }

    fn name(&self) -> String {
        format!("{}.{:016x}", clipped(&self.regarding.name, 200).trim_end_matches(['-', '.']), self.id)
    }
}

fn period(time: Time, since: Time) -> u64 {
    (time.since(since) / RENEWAL) as u64
}

/// What tells one chown's events from another's. Repeats can come every minute, so they share theirs.
fn occasion_of(id: Time, repeat: bool) -> String {
    if repeat { format!("repeat {}", period(id, Time::default())) } else { format!("start {}", id.nanos()) }
}

/// Rises at 15 s, 30 s, 1 min and so on, and from 32 min on every 32 min.
fn step(elapsed: f64) -> u32 {
    const LONGEST: f64 = 1920.0;
    let doublings = (elapsed.min(LONGEST) / 7.5).log2().max(0.0) as u32;
    doublings + (elapsed / LONGEST) as u32
}

/// The events for what holds now. `created` gives a pod's creation time, from which renewals are counted.
pub fn standing(report: &NodeReport, wall: Time, created: impl Fn(&PodUid) -> Option<Time>) -> Vec<Draft> {
    let mut drafts = Vec::new();
    for volume in &report.volumes {
        for chown in &volume.chowns {
            drafts.extend(in_progress(volume, chown));
        }
        // A forecast is made once the set-up is over and the root is as it will stay.
        if !volume.chowns.is_empty() {
            continue;
        }
        // A chown that is forecast without proof is no cause for a warning.
        let is_slow = |pod: &PodReport| {
            let proved = if pod.confirmed { pod.predicted_seconds } else { Some(pod.container_seconds()) };
            proved.is_some_and(|seconds| seconds > 0.0 && seconds >= report.slow_threshold_seconds)
        };
        for (pod, created) in volume.pods.iter().filter_map(|pod| Some((pod, created(&pod.uid)?))) {
            let mut raise = |reason, note| {
                drafts.push(Draft::new(
                    volume,
                    Reference::pod(&pod.name, &pod.uid),
                    reason,
                    period(wall, created),
                    note,
                ));
            };
            if is_slow(pod) {
                raise(Reason::PredictedSlow, wording::predicted(volume, pod));
            }
            if pod.next_start == NextStart::RootMismatch && pod.confirmed {
                raise(Reason::PolicyIneffective, wording::ineffective(volume, pod));
            }
            if let Some(rival) = volume.rival_of(pod) {
                raise(Reason::GroupClash, wording::clash(volume, pod, rival));
            }
        }
        let worst = volume.pods.iter().find(|pod| is_slow(pod));
        if let Some((pod, claim)) = worst.zip(Reference::claim(volume)) {
            // Every node that mounts the claim picks the same name, so it gets one event.
            let (occasion, note) = (period(wall, Time::default()), wording::predicted(volume, pod));
            let related = Some(Reference::pod(&pod.name, &pod.uid));
            drafts
                .push(Draft { related, ..Draft::new(volume, claim, Reason::PredictedSlow, occasion, note) });
        }
    }
    drafts
}

fn in_progress(volume: &VolumeReport, chown: &ChownReport) -> Vec<Draft> {
    let ready = chown.slow && (chown.progress_ratio.is_some() || chown.elapsed_seconds >= PROGRESS_PATIENCE);
    let Some(uid) = chown.pod_uid.as_ref().filter(|_| ready) else { return Vec::new() };
    let (which, step) = (occasion_of(chown.id, chown.repeat), step(chown.elapsed_seconds));
    let which = chown.container.iter().fold(which, |which, container| format!("{which} by {container}"));
    let occasion = &format!("{which}, step {step}, deleted {}, stalled {}", chown.pod_deleted, chown.stalled);
    let draft = |pod, note| Draft::new(volume, pod, Reason::InProgress, occasion, note);
    let owner = volume.pods.iter().find(|pod| pod.uid == *uid);
    let own =
        owner.map(|pod| draft(Reference::pod(&pod.name, uid), wording::in_progress(volume, pod, chown)));
    let waiting = chown.waiting_pods.iter().zip(&chown.waiting_uids);
    own.into_iter()
        .chain(waiting.map(|(name, uid)| draft(Reference::pod(name, uid), wording::queued(volume, chown))))
        .collect()
}

/// The event for a chown that has ended.
pub fn on_finish(finished: &Finished, slow_threshold: f64) -> Option<Draft> {
    let (ended, volume, pod) = (&finished.ended, finished.volume.as_ref()?, finished.pod.as_ref()?);
    let repeat = finished.occasion == Occasion::Repeat;
    let (reason, note) = match ended.ending {
        Ending::Completed if ended.seconds < LEAST_SECONDS.min(slow_threshold) => return None,
        Ending::Completed => (Reason::Completed, wording::completed(volume, pod, finished)),
        Ending::Aborted => (Reason::Aborted, wording::aborted(volume, ended, finished.retries)),
        Ending::Refused(refusal) => (Reason::Refused, wording::refused(volume, pod, ended, refusal)),
    };
    let draft = Draft::new(
        volume,
        Reference::pod(&pod.name, &pod.uid),
        reason,
        occasion_of(finished.name, repeat),
        note,
    );
    Some(Draft {
        warning: reason != Reason::Completed || (ended.seconds >= slow_threshold && !repeat),
        ..draft
    })
}

/// The event for a container's walk that has ended.
pub fn on_container_finish(finished: &ContainerFinished, slow_threshold: f64) -> Option<Draft> {
    let ContainerFinished { walked, volume, pod } = finished;
    let walk = &walked.report;
    let reason = if walk.completed { Reason::Completed } else { Reason::Aborted };
    // One run may make several walks.
    let occasion = format!("{} by {}", walked.began.nanos(), walk.container);
    let note = wording::container_ended(volume, pod, walk);
    let draft = Draft::new(volume, Reference::pod(&pod.name, &pod.uid), reason, occasion, note);
    (walk.seconds >= LEAST_SECONDS.min(slow_threshold))
        .then_some(Draft { warning: !walk.completed || walk.seconds >= slow_threshold, ..draft })
}

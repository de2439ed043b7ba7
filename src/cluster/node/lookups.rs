//! Which pods' volumes are still to be looked up, and when. It sends no request itself.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use super::Resolution;
use super::resolve::{Answer, Question};
use crate::cluster::retry::Pauses;
use crate::kubelet::paths::PodUid;

/// A node that starts a hundred pods must not send their requests all at once.
const CONCURRENT: usize = 4;

/// A failed look-up holds the API's source down, so it is repeated soon.
const LONGEST_PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);

/// A claim may stay unbound for days, and a mount tells when it no longer is.
const LONGEST_PAUSE_WHILE_UNBOUND: Duration = Duration::from_secs(30 * 60);

#[derive(Default)]
pub struct Lookups {
    open: HashMap<PodUid, Lookup>,
    asking: usize,
}

struct Lookup {
    question: Question,
    turn: Turn,
    last: Outcome,
    /// What the tries so far have found.
    found: Option<Resolution>,
    is_pod_gone: bool,
    /// How many more mounts may hasten it: one for each volume. A mount that comes and goes, as when its
    /// set-up keeps failing, would otherwise void the pauses.
    hints_left: usize,
    after_failure: Pauses,
    while_unbound: Pauses,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Due(Instant),
    Asking,
    /// It is being asked, but the answer may be older than a mount that has come since.
    Overtaken,
}

/// Why a look-up is still open.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Unanswered,
    /// A claim is missing or unbound.
    Unbound,
    Failed,
}

impl Lookups {
    pub fn open(&mut self, uid: PodUid, question: Question, now: Instant) {
        let lookup = Lookup {
            hints_left: question.volumes.len(),
            question,
            turn: Turn::Due(now),
            last: Outcome::Unanswered,
            found: None,
            is_pod_gone: false,
            after_failure: Pauses::up_to(LONGEST_PAUSE_AFTER_FAILURE),
            while_unbound: Pauses::up_to(LONGEST_PAUSE_WHILE_UNBOUND),
        };
        self.open.insert(uid, lookup);
    }

    pub fn pod_deleted(&mut self, uid: &PodUid) {
        let Some(lookup) = self.open.get_mut(uid) else { return };
        if lookup.last == Outcome::Unanswered {
            // A first try still goes ahead: the kubelet may be chowning for this pod all the same.
            lookup.is_pod_gone = true;
        } else {
            self.open.remove(uid);
        }
    }

    /// One of the pod's volumes has been mounted, so its claim is bound by now.
    pub fn mounted(&mut self, uid: &PodUid, now: Instant) {
        let Some(lookup) = self.open.get_mut(uid) else { return };
        if lookup.hints_left > 0 {
            lookup.hints_left -= 1;
            lookup.hasten(now);
        }
    }

    /// The API answers again, so what failed may now work.
    pub fn retry_failed(&mut self, now: Instant) {
        for lookup in self.open.values_mut().filter(|lookup| lookup.last == Outcome::Failed) {
            lookup.hasten(now);
        }
    }

    pub fn has_failed(&self) -> bool {
        self.open.values().any(|lookup| lookup.last == Outcome::Failed)
    }

    /// When the next may start, unless it must wait for an answer.
    pub fn next_due(&self) -> Option<Instant> {
        if self.asking >= CONCURRENT {
            return None;
        }
        self.open.values().filter_map(Lookup::due).min()
    }

    /// A question to ask now. Its answer must be given to [`Lookups::answered`].
    pub fn take_due(&mut self, now: Instant) -> Option<(PodUid, Question)> {
        let due = self.next_due().filter(|&due| due <= now)?;
        let (uid, lookup) = self.open.iter_mut().find(|(_, lookup)| lookup.due() == Some(due))?;
        lookup.turn = Turn::Asking;
        self.asking += 1;
        Some((uid.clone(), lookup.question.clone()))
    }

    /// Returns what is now known of the pod. `answer` is `None` after a timeout.
    pub fn answered(&mut self, uid: &PodUid, answer: Option<Answer>, now: Instant) -> Option<Resolution> {
        self.asking -= 1;
        let mut lookup = self.open.remove(uid)?;
        let Some(answer) = answer else {
            tracing::warn!(pod_uid = %uid, error = "timed out", "cannot look up a pod's volumes or workload");
            self.repeat(uid, lookup, Outcome::Failed, now);
            return None;
        };
        let mut resolution = answer.resolution;
        if answer.error.is_some() {
            lookup.fill_gaps(&mut resolution);
        }
        lookup.found = Some(resolution.clone());
        if let Some(error) = answer.error {
            tracing::warn!(pod_uid = %uid, %error, "cannot look up a pod's volumes or workload");
            self.repeat(uid, lookup, Outcome::Failed, now);
        } else if answer.partial {
            self.repeat(uid, lookup, Outcome::Unbound, now);
        }
        Some(resolution)
    }

    fn repeat(&mut self, uid: &PodUid, mut lookup: Lookup, outcome: Outcome, now: Instant) {
        if lookup.is_pod_gone {
            return;
        }
        let pause = match outcome {
            _ if lookup.turn == Turn::Overtaken => Duration::ZERO,
            Outcome::Failed => lookup.after_failure.take(),
            _ => lookup.while_unbound.take(),
        };
        lookup.turn = Turn::Due(now + pause);
        lookup.last = outcome;
        self.open.insert(uid.clone(), lookup);
    }
}

impl Lookup {
    fn due(&self) -> Option<Instant> {
        match self.turn {
            Turn::Due(at) => Some(at),
            Turn::Asking | Turn::Overtaken => None,
        }
    }

    /// Adds what earlier tries found to the answer of one that failed, whose gaps mean nothing.
    fn fill_gaps(&self, resolution: &mut Resolution) {
        let Some(earlier) = &self.found else { return };
        for binding in &earlier.bindings {
            if !resolution.bindings.iter().any(|new| new.volume == binding.volume) {
                resolution.bindings.push(binding.clone());
            }
        }
        // The pod's own controller stands in for a workload that could not be fetched.
        if resolution.workload == self.question.owner {
            resolution.workload = earlier.workload.clone();
        }
        resolution.kubelet_minor = resolution.kubelet_minor.or(earlier.kubelet_minor);
    }

    fn hasten(&mut self, now: Instant) {
        self.turn = match self.turn {
            Turn::Due(at) => Turn::Due(at.min(now)),
            Turn::Asking | Turn::Overtaken => Turn::Overtaken,
        };
    }
}

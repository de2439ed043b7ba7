//! Every chown that the agent logs, shows or announces must be one that the kubelet made.

use std::collections::BTreeSet;

use super::pairing::{Pair, fits};
use super::watching::time_awake;
use super::{Kind, LINGER_AFTER_SILENCE, Verdict};
use crate::clock::Span;
use crate::history::{History, Outcome};
use crate::said::Ending;
use crate::truth::Walk;

/// How long the agent may show a walk that has completed: twice the time that it may take to log it.
const LINGER: f64 = 5.0;

pub fn judge(history: &History, walks: &[Walk], pairs: &[Pair], verdict: &mut Verdict) {
    for &(line, index) in pairs {
        let outcome = index.map(|index| walks[index].outcome);
        if !outcome.is_some_and(|outcome| fits(line.ending, outcome)) {
            let detail =
                format!("a line says {:?} in {:.3} s; its walk: {outcome:?}", line.ending, line.seconds);
            verdict.blame(Kind::Phantom, &line.pod_uid, line.at, detail);
        }
    }
    let shown = judge_running(history, walks, verdict);
    let announced = judge_events(history, walks, verdict);
    verdict.forbid(
        Kind::Phantom,
        "Phantoms among lines, running chowns and events",
        pairs.len() + shown + announced,
    );
    verdict.forbid(Kind::NeverEnds, "Running chowns that outlast their walk", shown);
}

/// Gives the number of pods that were shown with a running chown.
fn judge_running(history: &History, walks: &[Walk], verdict: &mut Verdict) -> usize {
    let mut shown = BTreeSet::new();
    for reading in &history.readings {
        for pod_uid in reading.chowns().map(|chown| chown.pod_uid.as_deref().unwrap_or_default()) {
            shown.insert(pod_uid);
            let at = reading.span.to;
            let Some(walk) = walks.iter().rfind(|walk| walk.start.pod_uid == pod_uid && walk.span.from <= at)
            else {
                verdict.blame_once(Kind::Phantom, pod_uid, at, "a chown is shown with no walk begun".into());
                continue;
            };
            let overdue = time_awake(history, Span { from: walk.span.to, to: reading.span.from });
            let allowed = if walk.outcome == Outcome::Completed { LINGER } else { LINGER_AFTER_SILENCE };
            if overdue > allowed {
                let detail =
                    format!("a chown is shown {overdue:.1} s after the last walk ({:?})", walk.outcome);
                verdict.blame_once(Kind::NeverEnds, pod_uid, at, detail);
            }
        }
    }
    shown.len()
}

/// Gives the number of events that announce a chown.
fn judge_events(history: &History, walks: &[Walk], verdict: &mut Verdict) -> usize {
    let mut announced = 0;
    for event in &history.events {
        let ending = match event.reason.as_str() {
            "ChownInProgress" => None,
            "ChownCompleted" => Some(Ending::Completed),
            "ChownAborted" => Some(Ending::Aborted),
            "ChownRefused" => Some(Ending::Refused),
            _ => continue,
        };
        announced += 1;
        let pod_uid = &event.regarding.uid;
        // A pod is also told of the walk of another pod that it is queued behind.
        let is_queued_behind = |walk: &Walk| {
            history
                .start_of(pod_uid)
                .is_some_and(|it| it.timer == walk.start.timer && it.span.overlaps(walk.span))
        };
        let explains = |walk: &Walk| match ending {
            Some(ending) => walk.start.pod_uid == *pod_uid && fits(ending, walk.outcome),
            None => walk.start.pod_uid == *pod_uid || is_queued_behind(walk),
        };
        if !walks.iter().any(|walk| walk.span.from <= event.at && explains(walk)) {
            verdict.blame(Kind::Phantom, pod_uid, event.at, format!("{}: {}", event.reason, event.note));
        }
    }
    announced
}

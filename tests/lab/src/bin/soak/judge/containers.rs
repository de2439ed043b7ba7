//! Init containers' walks, against their own clocks.

use super::{Kind, Verdict};
use crate::clock::Span;
use crate::history::{History, Start};
use crate::plan::Init;

/// A shorter walk may go unseen.
const NOTICEABLE_SECONDS: f64 = 0.5;
/// The agent has this long after the pod runs to give its figure.
pub const LAST_READING: f64 = 1.5;
const TOLERANCE: f64 = 0.25;
const TIMED_PERCENT: usize = 95;

pub fn judge(history: &History, verdict: &mut Verdict) {
    let (mut others, mut due, mut clears, mut errors) = (0, 0, 0, Vec::new());
    for start in history.starts.iter().filter(|start| start.turn.scenario.init.is_some()) {
        let (found, was_shown) = said(history, start);
        let mut blame = |kind, detail| verdict.blame(kind, &start.pod_uid, start.span.to, detail);
        let Some(truth) = start.init_seconds.filter(|_| start.turn.scenario.init.is_some_and(Init::walks))
        else {
            others += 1;
            if was_shown || !found.is_empty() {
                blame(Kind::ContainerPhantom, format!("walks of {found:?} s"));
            }
            continue;
        };
        if truth > NOTICEABLE_SECONDS && was_undisturbed(history, start) {
            due += 1;
            let error = found.iter().sum::<f64>() - truth;
            errors.extend((!found.is_empty()).then_some(1000.0 * error));
            if error.abs() > TOLERANCE {
                blame(Kind::ContainerUntimed, format!("{found:?} s, for a walk of {truth:.2} s"));
            }
        }
        let previous =
            start.forecast.as_ref().and_then(|it| Some((it, history.start_of(&it.previous_pod_uid)?)));
        if let Some((forecast, _)) =
            previous.filter(|(_, it)| truth > NOTICEABLE_SECONDS && was_undisturbed(history, it))
        {
            clears += 1;
            if forecast.volume.predicted_seconds == Some(0.0) {
                blame(Kind::ContainerAllClear, format!("a forecast of 0, and then a walk of {truth:.2} s"));
            }
        }
    }
    if others + due > 0 {
        verdict.forbid(Kind::ContainerPhantom, "Init containers that do not walk, and were said to", others);
        verdict.forbid(
            Kind::ContainerAllClear,
            "Forecasts of 0 that an init container's walk followed",
            clears,
        );
        verdict.require_share(
            Kind::ContainerUntimed,
            "Init containers' walks timed to 250 ms",
            due,
            TIMED_PERCENT,
        );
        verdict.note_errors("Error of an init container's walk, ms", &errors);
    }
}

/// The walks of the last report that has any, and whether one was shown running.
fn said(history: &History, start: &Start) -> (Vec<f64>, bool) {
    let volumes = || history.readings.iter().filter_map(|reading| reading.volume(&start.turn.scenario.claim));
    let pods = volumes().flat_map(|volume| &volume.pods).filter(|pod| pod.uid == start.pod_uid);
    let walks = pods.map(|pod| &pod.container_walks).rfind(|walks| !walks.is_empty());
    let mut running = volumes().flat_map(|volume| &volume.container_chowns);
    (
        walks.into_iter().flatten().map(|walk| walk.seconds).collect(),
        running.any(|chown| chown.pod_uid.as_ref() == Some(&start.pod_uid)),
    )
}

/// The agent that watched the whole start was still there to tell of it, and no repeat of the kubelet's came between.
fn was_undisturbed(history: &History, start: &Start) -> bool {
    let span = Span { to: start.span.to + 2.0 * LAST_READING, ..start.span };
    !history.outages.iter().any(|outage| outage.span.overlaps(span))
}

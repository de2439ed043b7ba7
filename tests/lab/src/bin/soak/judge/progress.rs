//! Live progress on storage with no stamps, against the storage's own count of chowns and chmods.

use lab::slowfs::Stamps;

use super::durations::NOTICEABLE_SECONDS;
use super::watching::{Watched, watched};
use super::{Kind, Verdict};
use crate::history::{History, Outcome, Reading, Start};
use crate::truth::Walk;

const TOLERANCE_POINTS: f64 = 5.0;
/// "Most walks".
const PRESENT_PERCENT: usize = 51;

pub fn judge(history: &History, walks: &[Walk], verdict: &mut Verdict) {
    let (mut errors, mut measured, mut due) = (Vec::new(), 0, 0);
    for walk in walks.iter().filter(|walk| is_measurable(walk, walks)) {
        let (start, errors_before) = (walk.start, errors.len());
        measured += 1;
        for reading in history.readings.iter().filter(|reading| reading.span.overlaps(walk.span)) {
            let Some(points) = error_points(start, reading) else { continue };
            errors.push(points);
            if points.abs() > TOLERANCE_POINTS {
                let detail = format!("progress is off by {points:+.1} points");
                verdict.blame_once(Kind::WrongProgress, &start.pod_uid, reading.span.to, detail);
            }
        }
        if watched(history, walk) == Watched::Whole && walk.seconds > Some(NOTICEABLE_SECONDS) {
            due += 1;
            if errors.len() == errors_before {
                verdict.blame(
                    Kind::NoProgress,
                    &start.pod_uid,
                    walk.earliest_end(),
                    "no progress was shown".into(),
                );
            }
        }
    }
    verdict.forbid(Kind::WrongProgress, "Walks with no stamps whose progress is over 5 points off", measured);
    verdict.note_errors("Error of progress in points", &errors);
    verdict.require_share(Kind::NoProgress, "Walks with no stamps that show progress", due, PRESENT_PERCENT);
}

/// The count stands for one walk only if no other ran during the start, and no init container.
fn is_measurable(walk: &Walk, walks: &[Walk]) -> bool {
    let start = walk.start;
    let is_during = |other: &Walk| other.start.timer == start.timer && other.span.overlaps(start.span);
    start.turn.scenario.stamps() == Stamps::OnChange
        && start.turn.scenario.init.is_none()
        && walk.outcome == Outcome::Completed
        && is_during(walk)
        && walks.iter().filter(|other| is_during(other)).count() == 1
}

/// How far the progress in a reading lies outside what the storage had done before and after it.
fn error_points(start: &Start, reading: &Reading) -> Option<f64> {
    let shown = reading.chown_of(&start.pod_uid)?.progress_ratio?;
    let [first, last] = start.changes;
    let share = |count: u64| (count.clamp(first, last) - first) as f64 / (last - first).max(1) as f64;
    let [before, after] = reading.changes.get(&start.turn.scenario.claim)?.map(share);
    Some(100.0 * (shown - shown.clamp(before, after)))
}

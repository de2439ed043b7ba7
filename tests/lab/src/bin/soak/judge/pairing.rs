//! Which walk each "chown ended" line is about. A pod has several after an abort or a kubelet restart.

use crate::history::Outcome;
use crate::said::{Ending, Line};
use crate::truth::Walk;

/// A second of delay counts for less than a second of error, as the agent may log late.
const DELAY_WEIGHT: f64 = 0.25;
/// In seconds of error: a timed walk that fits a line wins over an untimed one, and one that does not loses.
const UNTIMED_COST: f64 = 0.25;
/// In seconds of error.
const WRONG_ENDING_COST: f64 = 2.0;

/// A line, and the index of its walk if it has one.
pub type Pair<'a> = (&'a Line, Option<usize>);

/// Makes the closest pairs first. A walk gets one line, however often the agent restarts.
pub fn pair<'a>(lines: &'a [Line], walks: &[Walk]) -> Vec<Pair<'a>> {
    let mut candidates = Vec::new();
    for (line_index, line) in lines.iter().enumerate() {
        for (walk_index, walk) in walks.iter().enumerate() {
            if walk.start.pod_uid == line.pod_uid && walk.span.from <= line.at {
                candidates.push((cost(line, walk), line_index, walk_index));
            }
        }
    }
    candidates.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut pairs: Vec<Pair> = lines.iter().map(|line| (line, None)).collect();
    for (_, line_index, walk_index) in candidates {
        if !pairs.iter().any(|(_, walk)| *walk == Some(walk_index)) {
            pairs[line_index].1.get_or_insert(walk_index);
        }
    }
    pairs
}

fn cost(line: &Line, walk: &Walk) -> f64 {
    let error = walk.seconds.map_or(UNTIMED_COST, |seconds| (line.seconds - seconds).abs());
    let ending = if fits(line.ending, walk.outcome) { 0.0 } else { WRONG_ENDING_COST };
    error + ending + DELAY_WEIGHT * (line.at - walk.span.to).abs()
}

/// A killed walk may have completed between the last scrape and the kubelet's death.
pub fn fits(ending: Ending, outcome: Outcome) -> bool {
    match ending {
        Ending::Completed => outcome != Outcome::Aborted,
        Ending::Aborted => outcome != Outcome::Completed,
        Ending::Refused => false,
    }
}

//! Walks must be logged, and with the right length.

use lab::slowfs::Stamps;

use super::pairing::Pair;
use super::watching::{Watched, was_cut_off, watched};
use super::{Kind, Verdict};
use crate::history::{History, Outcome};
use crate::said::Evidence;
use crate::truth::Walk;

/// A shorter walk may go unlogged.
pub const NOTICEABLE_SECONDS: f64 = 1.0;
const EXACT_PERCENT: usize = 95;
/// The agent and the kubelet read different clocks, and a ctime moves in ticks of up to 10 ms.
const BOUND_SLACK: f64 = 0.01;

/// How far an exact duration may be from the truth.
fn tolerance(stamps: Stamps, truth: f64) -> f64 {
    match stamps {
        Stamps::Always => f64::max(0.1, 0.01 * truth),
        Stamps::OnChange => f64::max(0.25, 0.02 * truth),
    }
}

pub fn judge(history: &History, walks: &[Walk], pairs: &[Pair], verdict: &mut Verdict) {
    judge_coverage(history, walks, pairs, verdict);
    judge_lengths(walks, pairs, verdict);
}

fn judge_coverage(history: &History, walks: &[Walk], pairs: &[Pair], verdict: &mut Verdict) {
    let (mut due, mut whole, mut cut_off) = (0, 0, 0);
    for (index, walk) in walks.iter().enumerate() {
        let Some(truth) = walk.seconds else { continue };
        let evidence: Vec<_> =
            pairs.iter().filter(|(_, walk)| *walk == Some(index)).map(|(line, _)| line.evidence).collect();
        let is_exact = evidence.iter().any(|evidence| evidence.is_exact());
        if !is_exact && was_cut_off(history, walk) {
            cut_off += 1;
            continue;
        }
        let watched = watched(history, walk);
        let mut blame = |kind| {
            let detail = format!("a walk of {truth:.3} s, watched {watched:?}, was logged as {evidence:?}");
            verdict.blame(kind, &walk.start.pod_uid, walk.span.to, detail);
        };
        if truth > NOTICEABLE_SECONDS && watched != Watched::TooLittle {
            due += 1;
            if evidence.is_empty() {
                blame(Kind::Missed);
            }
        }
        if walk.outcome == Outcome::Completed && watched == Watched::Whole {
            whole += 1;
            if !is_exact {
                blame(Kind::NotExact);
            }
        }
    }
    verdict.forbid(Kind::Missed, "Missed walks of over 1 s", due);
    verdict.require_share(
        Kind::NotExact,
        "Completed walks watched whole and called exact",
        whole,
        EXACT_PERCENT,
    );
    verdict.note("Walks left out: the agent was ended before it had to log them", cut_off);
}

fn judge_lengths(walks: &[Walk], pairs: &[Pair], verdict: &mut Verdict) {
    let (mut stamped_errors, mut unstamped_errors) = (Vec::new(), Vec::new());
    let (mut bounds, mut untimed) = (0, 0);
    for (line, walk) in pairs.iter().filter_map(|&(line, index)| Some((line, &walks[index?]))) {
        let Some(truth) = walk.seconds else {
            untimed += 1;
            continue;
        };
        let (error, stamps) = (line.seconds - truth, walk.start.turn.scenario.stamps());
        let fault = match line.evidence {
            Evidence::Ctime | Evidence::Watch | Evidence::Log => {
                let errors =
                    if stamps == Stamps::Always { &mut stamped_errors } else { &mut unstamped_errors };
                errors.push(1000.0 * error);
                (error.abs() > tolerance(stamps, truth)).then_some(Kind::WrongDuration)
            }
            Evidence::UpperBound => (error < -BOUND_SLACK).then_some(Kind::WrongBound),
            Evidence::Trail => (error > tolerance(stamps, truth)).then_some(Kind::WrongBound),
        };
        bounds += usize::from(!line.evidence.is_exact());
        if let Some(kind) = fault {
            let detail = format!("{:.3} s by {:?}, for a walk of {truth:.3} s", line.seconds, line.evidence);
            verdict.blame(kind, &line.pod_uid, line.at, detail);
        }
    }
    let exact = stamped_errors.len() + unstamped_errors.len();
    verdict.forbid(Kind::WrongDuration, "Exact durations out of tolerance", exact);
    verdict.note_errors("Error in ms with stamps", &stamped_errors);
    verdict.note_errors("Error in ms with no stamps", &unstamped_errors);
    verdict.forbid(Kind::WrongBound, "Bounds on the wrong side of the truth", bounds);
    verdict.note("Durations left out: the walk has no time of its own", untimed);
}

//! Whether a walk is over, how it ended, and how long it took.

use super::stamps::End;
use super::track::{Pace, Point};
use super::witnesses::{SLACK, Witnesses};
use super::{Closing, Company, Finding, Opening, Outcome, Signature, Timekeeper};
use crate::kubelet::refusal::Refusal;
use crate::report::Evidence;
use crate::time::{Steady, Window};

/// A duration is exact if the windows of its two ends are together no wider than this, or than this share of it.
/// Their middles are taken, so it is out by half as much at most.
const EXACT_SECONDS: f64 = 0.16;
const EXACT_SHARE: f64 = 0.016;

/// A chown of the root is followed by a chmod, which is waited for this long.
const SECOND_CALL: f64 = 0.5;
/// A walk whose end gives only a bound waits this long for a better witness.
const BETTER_WITNESS: f64 = 1.0;

/// Where nothing marks the close, a walk is over after this many quiet seconds, and this share of its whole length,
/// which is several times the way from one landmark to the next.
const STALE_SECONDS: f64 = 60.0;
const STALE_SHARE: f64 = 0.05;
/// The same for one that is past its last landmark, and for one that has shown no pace to go by.
const STALE_NEAR_THE_END: f64 = 1.0;
const STALE_WITH_NO_PACE: f64 = 86_400.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Completed,
    /// It stopped part way, as it does when a file is deleted under it.
    Aborted,
    /// It ran to the end, but the storage refused to change the root.
    Refused(Refusal),
}

impl Ending {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Aborted => "aborted",
            Self::Refused(_) => "refused",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ended {
    pub began: Window,
    pub seconds: f64,
    pub evidence: Evidence,
    pub ending: Ending,
    /// The part of `seconds` for which it stood still.
    pub stalled: f64,
    /// Over the landmarks that it was seen to pass.
    pub pace: Option<Pace>,
    /// How far an aborted one got.
    pub ratio: Option<f64>,
}

/// How long a walk could have been, and still have gone unseen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Silence {
    /// One that the storage refused. It leaves nothing on the volume, so this is the whole window.
    pub if_refused: f64,
    /// One that reached the root and changed it.
    pub if_accepted: f64,
}

/// Whether the walk has got to the root.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Reached {
    Yes,
    No,
    Unknown,
}

/// The finding for a walk that was never proved, once its window has closed and the witnesses have been heard.
pub fn of_unproven(witnesses: &Witnesses, signature: &Signature, now: Steady) -> Option<Finding> {
    let closed = signature.closed().filter(|closed| now >= closed.heard_by)?;
    if closed.outcome != Outcome::Succeeded || matches!(signature.opening, Opening::Missed(_)) {
        return Some(Finding::Unknown);
    }
    let earliest = signature.opening.earliest();
    let whole = closed.at.since(earliest);
    let is_silent = witnesses.watches.root_visit(signature).is_none();
    let watched = witnesses.watches.root_watched().filter(|&since| is_silent && since < closed.at);
    // A root that a walk would have had to change, read before any container could undo that.
    let wrong =
        witnesses.first_look.filter(|(during, root)| during.to < closed.at && signature.would_change(root));
    let afterwards =
        witnesses.last_look.filter(|(during, _)| during.from >= closed.at).map(|(_, root)| root.ctime);
    let is_local = signature.ground.timekeeper == Timekeeper::Node;
    let is_unchanged = afterwards.is_some_and(|ctime| {
        wrong.is_some_and(|(_, root)| root.ctime == ctime)
            || (is_local && Some(ctime) == signature.ground.old_stamp)
    });
    let if_accepted = match watched {
        _ if is_unchanged => 0.0,
        Some(_) if wrong.is_some() => 0.0,
        Some(since) => since.since(earliest),
        None => whole,
    };
    Some(Finding::Unseen(Silence { if_refused: whole, if_accepted }))
}

/// The finding for a proven walk, if it is over.
pub fn of_running(witnesses: &mut Witnesses, signature: &Signature, now: Steady) -> Option<Finding> {
    // The window turns out to have closed before the proof came, so that may have been of the next walk.
    if !witnesses.are_of_this_window(signature) {
        return Some(Finding::Unknown);
    }
    let reached = reached(witnesses, signature);
    let is_heard_out = signature.closed().is_some_and(|closed| now >= closed.heard_by);
    if reached == Reached::Yes {
        let waited = now - *witnesses.reached.get_or_insert(now);
        let ended = measure(witnesses, signature, Ending::Completed, now);
        let is_between_calls = witnesses.last_look.is_some_and(|(_, root)| signature.would_change(&root));
        let is_final = match ended.evidence {
            Evidence::UpperBound => waited >= BETTER_WITNESS,
            _ if is_between_calls && signature.closed().is_none() => waited >= SECOND_CALL,
            Evidence::Ctime => true,
            // One more look, begun after the end, may find its stamps.
            _ => waited > 0.0 || !witnesses.stamps.are_live(),
        };
        return (is_final || is_heard_out).then_some(Finding::Walked(ended));
    }
    let told = witnesses.told;
    if let Some(refusal) = told.refused {
        return Some(Finding::Walked(measure(witnesses, signature, Ending::Refused(refusal), now)));
    }
    let ending = match (signature.closed().map(|closed| closed.outcome), reached) {
        _ if told.aborted => Ending::Aborted,
        _ if !is_heard_out && !is_stale(witnesses, signature, now) => return None,
        // A set-up cannot succeed with its walk cut short, so what was seen was somebody else's doing.
        (Some(Outcome::Succeeded), Reached::No) if !told.is_proof() => return Some(Finding::Unknown),
        (Some(Outcome::Succeeded), _) => Ending::Completed,
        (Some(Outcome::Failed), _) | (_, Reached::No) => Ending::Aborted,
        _ => Ending::Completed,
    };
    Some(Finding::Walked(measure(witnesses, signature, ending, now)))
}

fn reached(witnesses: &Witnesses, signature: &Signature) -> Reached {
    if witnesses.told.aborted || witnesses.told.refused.is_some() {
        return Reached::No;
    }
    if witnesses.watches.root_visit(signature).is_some() {
        return Reached::Yes;
    }
    if witnesses.is_end_watched() {
        return Reached::No;
    }
    // Another node's walk stamps the same root, so there the front must agree.
    let is_ours = signature.ground.company != Company::Nodes
        || signature.closed().is_some()
        || witnesses.stamps.are_near_the_end();
    match witnesses.stamps.end() {
        End::At(_) if is_ours => Reached::Yes,
        End::NotYet => Reached::No,
        _ => Reached::Unknown,
    }
}

fn is_stale(witnesses: &Witnesses, signature: &Signature, now: Steady) -> bool {
    if signature.closing != Closing::Unmarked {
        return false;
    }
    let is_probably_over = *witnesses.stamps.end() == End::Overwritten && witnesses.stamps.are_near_the_end();
    let patience = match witnesses.whole_by_pace(signature) {
        Some(whole) if is_probably_over && !witnesses.is_end_watched() => {
            STALE_NEAR_THE_END + STALE_SHARE * whole
        }
        Some(whole) => STALE_SECONDS + STALE_SHARE * whole,
        None => STALE_WITH_NO_PACE,
    };
    witnesses.quiet_for(now) > patience
}

fn measure(witnesses: &Witnesses, signature: &Signature, ending: Ending, now: Steady) -> Ended {
    let start = witnesses.start(signature);
    let latest = signature.closed().map_or(now, |closed| closed.at.min(now)).max(start.to);
    let mut end = Window::new(witnesses.watches.last_seen(witnesses.lead()).unwrap_or(start.from), latest);
    let by_watch = witnesses.watches.root_visit(signature).filter(|_| ending == Ending::Completed);
    let by_log = witnesses.told.ended.map(Window::at);
    // The log's line follows the end at once, unless the set-up had more to do.
    let mut seen_by = None;
    for (claim, evidence) in [(by_watch, Evidence::Watch), (by_log, Evidence::Log)] {
        if let Some(narrowed) = claim.and_then(|claim| end.narrowed(claim, SLACK)) {
            seen_by = seen_by.filter(|_| end.width() <= EXACT_SECONDS).or(Some(evidence));
            end = narrowed;
        }
    }

    let possible = end.from - start.to - SLACK..=end.to - start.from + SLACK;
    let descent = witnesses.descent(signature);
    let mut by_stamps = witnesses.stamps.spans().into_iter().map(|span| span + descent);
    let by_stamps = by_stamps.find(|seconds| ending == Ending::Completed && possible.contains(seconds));
    let by_middles = end.middle().since(start.middle());
    let is_close = start.width() + end.width() <= EXACT_SECONDS.max(EXACT_SHARE * by_middles);
    let (seconds, evidence) = match (by_stamps, seen_by) {
        (Some(seconds), _) => (seconds, Evidence::Ctime),
        (None, Some(evidence)) if is_close => (by_middles, evidence),
        _ => (end.to.since(start.from), Evidence::UpperBound),
    };

    let mut track = witnesses.track(signature);
    let (pace, total) = (track.pace(), signature.ground.census.as_deref());
    let ratio =
        track.last().zip(total).map(|(last, total)| (last.rank as f64 / total.entries as f64).min(1.0));
    if let Some(total) = total.filter(|_| ending != Ending::Aborted) {
        track.push(Point { rank: total.entries, directories: total.directories, seconds: seconds - descent });
    }
    Ended {
        began: start,
        seconds,
        evidence,
        ending,
        // A hang between two landmarks that lie far apart passes for the walk's pace.
        stalled: track.stalled().max(signature.ground.stood_still.min(seconds)),
        pace,
        ratio: ratio.filter(|_| pace.is_some()),
    }
}

//! How much of a walk the agent was there to see.

use super::{LOG_DELAY, LOG_DELAY_FOR_COUNT};
use crate::clock::Span;
use crate::history::{History, Outage};
use crate::plan::Upset;
use crate::truth::Walk;

/// An agent that has just come back needs a moment to find the mounts that it missed.
const CATCH_UP: f64 = 0.25;
/// The share of a walk, up to its end, from which the agent must notice it.
const GOOD_PART: f64 = 0.5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Watched {
    Whole,
    /// A good part of it, and its end.
    LatePart,
    TooLittle,
}

pub fn watched(history: &History, walk: &Walk) -> Watched {
    let is_present = |from| {
        let needed = Span { from: from - CATCH_UP, to: walk.span.to };
        !agent_outages(history).any(|outage| outage.span.overlaps(needed))
    };
    if is_present(walk.span.from) {
        Watched::Whole
    } else if is_present(walk.earliest_end() - GOOD_PART * walk.seconds.unwrap_or(0.0)) {
        Watched::LatePart
    } else {
        Watched::TooLittle
    }
}

/// Whether the agent was ended before it had to log the walk.
pub fn was_cut_off(history: &History, walk: &Walk) -> bool {
    let was_counted = walk.start.forecast.as_ref().is_some_and(|it| it.volume.predicted_seconds.is_some());
    let delay = if was_counted { LOG_DELAY } else { LOG_DELAY_FOR_COUNT };
    let allowed = Span { from: walk.earliest_end(), to: walk.span.to + delay };
    agent_outages(history)
        .any(|outage| outage.upset == Upset::RestartAgent && allowed.contains(outage.span.from))
}

/// How many seconds of a span the agent ran for.
pub fn time_awake(history: &History, span: Span) -> f64 {
    let overlap = |outage: &Outage| (outage.span.to.min(span.to) - outage.span.from.max(span.from)).max(0.0);
    span.to - span.from - agent_outages(history).map(overlap).sum::<f64>()
}

fn agent_outages(history: &History) -> impl Iterator<Item = &Outage> {
    history.outages.iter().filter(|outage| matches!(outage.upset, Upset::RestartAgent | Upset::PauseAgent(_)))
}

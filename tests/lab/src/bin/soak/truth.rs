//! The walks that the kubelet really made.
//!
//! A timer says how long a walk took, and the scrapes say roughly when it ended. Neither names the pod. That
//! comes from the set-up that the walk followed, as the kubelet sets up one pod of a volume at a time.

use crate::clock::Span;
use crate::history::{History, Outcome, Root, Setup, Start, Step};
use crate::plan::{Plugin, Policy, RootUse, Update, Upset};

/// How long a busy kubelet may take from the answer of a publish to the start of its timer.
const HANDOVER: f64 = 0.15;
/// A set-up that is older than this at the kubelet's death had no walk running.
const LONGEST_WALK: f64 = 10.0;

#[derive(Debug, Clone)]
pub struct Walk<'a> {
    pub start: &'a Start,
    pub outcome: Outcome,
    /// `None` if it was killed, or if it shares a step of the timer with another.
    pub seconds: Option<f64>,
    /// From its earliest possible beginning to its latest possible end.
    pub span: Span,
}

impl Walk<'_> {
    pub fn earliest_end(&self) -> f64 {
        self.span.from + self.seconds.unwrap_or(0.0)
    }
}

/// In order of beginning.
pub fn walks(history: &History) -> Vec<Walk<'_>> {
    let mut unused: Vec<&Setup> = history.setups.iter().collect();
    let mut walks = Vec::new();
    for step in &history.steps {
        walks.extend((0..step.count).filter_map(|_| timed(history, step, &mut unused)));
    }
    for outage in history.outages.iter().filter(|outage| outage.upset == Upset::RestartKubelet) {
        walks.extend(unused.iter().filter_map(|setup| killed(history, setup, outage.span.from)));
    }
    walks.sort_by(|a, b| a.span.from.total_cmp(&b.span.from));
    walks
}

/// One walk of a step. Takes its set-up out of `unused`.
fn timed<'a>(history: &'a History, step: &Step, unused: &mut Vec<&Setup>) -> Option<Walk<'a>> {
    let seconds = (step.count == 1).then_some(step.seconds);
    let began = Span { from: step.between.from - step.seconds, to: step.between.to - seconds.unwrap_or(0.0) };
    let is_possible = |setup: &&Setup| setup.timer == step.timer && setup.at <= began.to;
    let is_prompt = |setup: &&Setup| is_possible(setup) && setup.at >= began.from - HANDOVER;
    // A local volume, or a kubelet that is paused, leaves a gap between the set-up and the walk.
    let index = unused.iter().position(is_prompt).or_else(|| unused.iter().rposition(is_possible))?;
    let setup = unused.remove(index);
    let span = Span { from: began.from.max(setup.at), to: step.between.to };
    Some(Walk { start: history.start_of(&setup.pod_uid)?, outcome: step.outcome, seconds, span })
}

/// The walk that an untimed set-up may have had under way when the kubelet died.
fn killed<'a>(history: &'a History, setup: &Setup, died: f64) -> Option<Walk<'a>> {
    let start = history.start_of(&setup.pod_uid)?;
    let span = Span { from: setup.at, to: died };
    let is_followed =
        history.setups.iter().any(|it| it.timer == setup.timer && it.at > setup.at && it.at < died);
    let is_current = (0.0..LONGEST_WALK).contains(&(died - setup.at)) && !is_followed;
    let newest =
        history.starts.iter().rfind(|other| other.timer == setup.timer && other.span.from <= died)?;
    (is_current && may_be_walked(newest)).then_some(Walk {
        start,
        outcome: Outcome::Killed,
        seconds: None,
        span,
    })
}

/// Whether the kubelet had a reason to walk the volume during this start, or under its pod.
fn may_be_walked(start: &Start) -> bool {
    let turn = &start.turn;
    let is_due = turn.scenario.policy == Policy::Always
        || start.root != Root::Matches
        || turn.root_use == RootUse::Reset;
    match turn.scenario.plugin {
        Plugin::Csi => is_due,
        Plugin::Local => is_due && turn.update == Update::Recreate,
        Plugin::MountGroup | Plugin::MountGroupChowning => false,
    }
}

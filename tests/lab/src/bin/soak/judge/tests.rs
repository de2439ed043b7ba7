//! Each test spoils one thing in the history of a faultless start.

use std::time::Duration;

use lab::slowfs::Stamps;

use super::{Kind, judge};
use crate::clock::Span;
use crate::history::{Forecast, History, Outage, Outcome, Reading, Root, Setup, Start, Step};
use crate::plan::{Medium, Mix, Plan, Plugin, Policy, Upset};
use crate::said::{Chown, Ending, Event, Evidence, Line, Pod, Subject, Volume};
use crate::truth;

const POD: &str = "new";
const TIMER: &str = "driver";
const CLAIM: &str = "data";

/// A pod is created at 100 s, and its volume is walked from 101 s to 103 s.
fn faultless(stamps: Stamps) -> History {
    let mut turn = Plan::new(0, 1, 1, Mix::Quiet).rounds.remove(0).turns.remove(0);
    (turn.scenario.claim, turn.scenario.plugin, turn.scenario.policy) =
        (CLAIM.into(), Plugin::Csi, Policy::Always);
    turn.scenario.medium = Medium::Slow { latency: Duration::ZERO, stamps, skew_seconds: 0 };
    let volume = Volume {
        predicted_seconds: Some(2.0),
        predicted_low_seconds: Some(1.0),
        predicted_high_seconds: Some(4.0),
        basis: Some("observed".into()),
        ..Volume::default()
    };
    let start = Start {
        round: 0,
        turn,
        pod_uid: POD.into(),
        timer: TIMER.into(),
        verbosity: 0,
        span: Span { from: 100.0, to: 104.0 },
        root: Root::Matches,
        changes: [1000, 1200],
        init_seconds: None,
        forecast: Some(Forecast { volume, previous_pod_uid: "old".into(), root: Root::Matches }),
    };
    let (evidence, ending) = (Evidence::Ctime, Ending::Completed);
    History {
        starts: vec![start],
        setups: vec![setup(POD, 101.0)],
        steps: vec![step(Outcome::Completed, 2.0, 103.0)],
        readings: vec![running(102.0, Some(0.5))],
        lines: vec![Line { at: 103.5, pod_uid: POD.into(), seconds: 2.0, evidence, ending }],
        events: vec![event("ChownCompleted", 103.5)],
        ..History::default()
    }
}

fn setup(pod_uid: &str, at: f64) -> Setup {
    Setup { timer: TIMER.into(), pod_uid: pod_uid.into(), at }
}

fn step(outcome: Outcome, seconds: f64, end: f64) -> Step {
    Step { timer: TIMER.into(), outcome, count: 1, seconds, between: Span { from: end - 0.2, to: end + 0.2 } }
}

/// A reading with a running chown, taken when the storage is half way through the walk.
fn running(at: f64, progress_ratio: Option<f64>) -> Reading {
    let volume = Volume {
        claim: Some(CLAIM.into()),
        pods: vec![Pod {
            uid: POD.into(),
            predicted_seconds: Some(2.0),
            confirmed: None,
            container_walks: Vec::new(),
        }],
        chowns: vec![Chown { pod_uid: Some(POD.into()), progress_ratio, container: None }],
        ..Volume::default()
    };
    Reading {
        span: Span { from: at, to: at },
        volumes: vec![volume],
        changes: [(CLAIM.into(), [1098, 1102])].into(),
    }
}

fn event(reason: &str, at: f64) -> Event {
    Event {
        at,
        reason: reason.into(),
        note: String::new(),
        regarding: Subject { name: POD.into(), uid: POD.into() },
    }
}

fn outage(upset: Upset, from: f64, to: f64) -> Vec<Outage> {
    vec![Outage { upset, span: Span { from, to } }]
}

fn forecast(history: &mut History) -> &mut Forecast {
    history.starts[0].forecast.as_mut().expect("the start has a forecast")
}

fn failures_on(stamps: Stamps, spoil: impl FnOnce(&mut History)) -> Vec<Kind> {
    let mut history = faultless(stamps);
    spoil(&mut history);
    judge(&history, &truth::walks(&history)).failures().collect()
}

fn failures(spoil: impl FnOnce(&mut History)) -> Vec<Kind> {
    failures_on(Stamps::Always, spoil)
}

#[test]
fn a_faultless_start_passes() {
    assert_eq!(failures(|_| ()), []);
    assert_eq!(failures_on(Stamps::OnChange, |_| ()), []);
}

#[test]
fn a_forecast_of_zero_before_a_walk_is_false_unless_the_root_changed() {
    let clear = |history: &mut History| forecast(history).volume.predicted_seconds = Some(0.0);
    assert_eq!(failures(clear), [Kind::FalseAllClear]);
    let then_reset = |history: &mut History| {
        clear(history);
        history.starts[0].root = Root::Reset;
    };
    assert_eq!(failures(then_reset), []);
}

#[test]
fn a_forecast_must_be_narrow_and_hold_unless_the_kubelet_was_paused() {
    assert_eq!(failures(|it| forecast(it).volume.predicted_high_seconds = Some(5.0)), [Kind::WideForecast]);
    let lower = |history: &mut History| forecast(history).volume.predicted_high_seconds = Some(1.5);
    assert_eq!(failures(lower), [Kind::OutsideForecast]);
    let paused = |history: &mut History| {
        lower(history);
        history.outages = outage(Upset::PauseKubelet(Duration::from_secs(1)), 101.5, 102.5);
    };
    assert_eq!(failures(paused), []);
}

#[test]
fn only_a_confirmed_forecast_may_warn() {
    let warn = |confirmed| {
        failures(|history| {
            history.events.push(event("ChownPredictedSlow", 102.1));
            history.readings[0].volumes[0].pods[0].confirmed = confirmed;
        })
    };
    assert_eq!(warn(None), []);
    assert_eq!(warn(Some(false)), [Kind::UnconfirmedWarning]);
}

#[test]
fn a_line_a_running_chown_or_an_event_with_no_walk_is_a_phantom() {
    assert_eq!(failures(|it| it.lines.push(it.lines[0].clone())), [Kind::Phantom]);
    assert_eq!(failures(|it| it.lines[0].ending = Ending::Aborted), [Kind::Phantom]);
    assert_eq!(failures(|it| it.readings.push(running(100.5, None))), [Kind::Phantom]);
    assert_eq!(failures(|it| it.events.push(event("ChownAborted", 103.5))), [Kind::Phantom]);
    assert_eq!(failures(|it| it.readings.push(running(110.0, None))), [Kind::NeverEnds]);
}

#[test]
fn a_walk_that_a_restart_killed_is_real_unless_the_kubelet_skips() {
    let killed = |policy| {
        failures(|history| {
            history.starts[0].turn.scenario.policy = policy;
            history.setups.push(setup(POD, 110.0));
            history.outages = outage(Upset::RestartKubelet, 111.0, 112.0);
            history.lines.push(Line {
                at: 112.0,
                seconds: 1.0,
                ending: Ending::Aborted,
                ..history.lines[0].clone()
            });
        })
    };
    assert_eq!(killed(Policy::Always), []);
    assert_eq!(killed(Policy::OnRootMismatch), [Kind::Phantom]);
}

#[test]
fn an_abort_and_its_retry_each_get_their_own_line() {
    let retried = |history: &mut History| {
        history.setups.insert(0, setup(POD, 100.1));
        history.steps.insert(0, step(Outcome::Aborted, 0.3, 100.4));
        history.lines.push(Line {
            at: 103.6,
            seconds: 0.3,
            ending: Ending::Aborted,
            ..history.lines[0].clone()
        });
    };
    assert_eq!(failures(retried), []);
}

#[test]
fn an_unlogged_walk_is_missed_if_the_agent_saw_enough_of_it() {
    let unlogged = |outages| failures(|history| (history.lines, history.outages) = (Vec::new(), outages));
    assert_eq!(unlogged(Vec::new()), [Kind::Missed, Kind::NotExact]);
    assert_eq!(unlogged(outage(Upset::RestartAgent, 100.0, 101.5)), [Kind::Missed]);
    assert_eq!(unlogged(outage(Upset::RestartAgent, 100.0, 102.8)), []);
    assert_eq!(unlogged(outage(Upset::RestartAgent, 104.0, 105.0)), []);
}

#[test]
fn an_exact_duration_has_the_tolerance_of_its_storage() {
    assert_eq!(failures(|it| it.lines[0].seconds = 2.2), [Kind::WrongDuration]);
    assert_eq!(failures_on(Stamps::OnChange, |it| it.lines[0].seconds = 2.2), []);
    assert_eq!(failures_on(Stamps::OnChange, |it| it.lines[0].seconds = 1.7), [Kind::WrongDuration]);
}

#[test]
fn an_upper_bound_is_not_exact_and_must_not_be_low() {
    let bound = |seconds| {
        failures(|it| (it.lines[0].evidence, it.lines[0].seconds) = (Evidence::UpperBound, seconds))
    };
    assert_eq!(bound(2.5), [Kind::NotExact]);
    assert_eq!(bound(1.9), [Kind::NotExact, Kind::WrongBound]);
}

#[test]
fn progress_with_no_stamps_must_be_shown_and_near_the_count() {
    let shown = |ratio| failures_on(Stamps::OnChange, |it| it.readings = vec![running(102.0, ratio)]);
    assert_eq!(shown(Some(0.55)), []);
    assert_eq!(shown(Some(0.58)), [Kind::WrongProgress]);
    assert_eq!(shown(None), [Kind::NoProgress]);
}

#[test]
fn a_timed_walk_is_never_dropped_in_silence() {
    assert_eq!(failures(|it| it.steps.push(step(Outcome::Completed, 2.0, 110.0))), [Kind::Unplaced]);
}

#[test]
fn an_init_container_is_held_to_its_own_clock() {
    let said = |init, seconds: &[f64]| {
        failures(|history| {
            (history.starts[0].turn.scenario.init, history.starts[0].init_seconds) = (Some(init), Some(1.0));
            let walks = seconds.iter().map(|&seconds| crate::said::ContainerWalk { seconds });
            history.readings[0].volumes[0].pods[0].container_walks = walks.collect();
        })
    };
    assert_eq!(said(crate::plan::Init::Chown, &[1.1]), []);
    assert_eq!(said(crate::plan::Init::Chown, &[]), [Kind::ContainerUntimed]);
    assert_eq!(said(crate::plan::Init::Unpack, &[1.0]), [Kind::ContainerPhantom]);
}

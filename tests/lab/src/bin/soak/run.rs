//! Carries a plan out on a node of its own.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use lab::{Node, wait_for, wait_up_to};

use crate::daemons::{Daemons, kubelet_options};
use crate::history::{History, Setup};
use crate::judge::{self, Kind};
use crate::lane::Lane;
use crate::plan::{Moment, Plan, Plugin, Round, Upset};
use crate::recorder::Recorder;
use crate::{clock, truth};

pub fn run(plan: &Plan, agent_flags: &[String]) -> Result<History> {
    let node = &Node::boot(kubelet_options(plan.verbosity))?.context("the lab needs root")?;
    let recorder = &Recorder::new(node);
    let mut lanes = in_parallel(0..plan.lanes, |index| Lane::new(node, recorder, index))?;
    let mut daemons = Daemons::start(node, recorder, agent_flags, plan.verbosity)?;

    std::thread::scope(|scope| {
        let ((scraping, while_scraping), (reading, while_reading)) = (mpsc::channel(), mpsc::channel());
        let scraper = scope.spawn(|| recorder.keep_scraping(while_scraping));
        let reader = scope.spawn(|| recorder.keep_reading(while_reading));
        for (number, round) in plan.rounds.iter().enumerate() {
            // A recorder ends early only on an error, which joining it gives.
            if scraper.is_finished() || reader.is_finished() {
                break;
            }
            let began = clock::now();
            play(round, number, &mut lanes, &mut daemons, recorder)
                .with_context(|| format!("round {number}"))?;
            let (rounds, seconds) = (plan.rounds.len(), clock::now() - began);
            eprintln!("round {number} of {rounds}: {seconds:.1} s, disturbance {:?}", round.disturbance);
        }
        wait_for_last_words(&mut lanes, &daemons, recorder)?;
        drop((scraping, reading));
        [scraper, reader].into_iter().try_for_each(|thread| thread.join().expect("the recorder panicked"))
    })?;

    daemons.check_agent_runs()?;
    record_logs_and_setups(&lanes, &daemons, recorder)?;
    let mut history = std::mem::take(&mut *recorder.history());
    let events = node.api("/apis/events.k8s.io/v1/namespaces/default/events")?;
    for event in events["items"].as_array().context("no events")? {
        let is_a_containers = event["note"].as_str().is_some_and(|note| note.contains("init container"));
        if event["reason"].as_str().is_some_and(|reason| reason.starts_with("Chown")) && !is_a_containers {
            history
                .events
                .push(serde_json::from_value(event.clone()).with_context(|| format!("reading {event}"))?);
        }
    }
    history.events.sort_by(|a, b| a.at.total_cmp(&b.at));
    Ok(history)
}

fn play(
    round: &Round,
    number: usize,
    lanes: &mut [Lane],
    daemons: &mut Daemons,
    recorder: &Recorder,
) -> Result<()> {
    daemons.check_agent_runs()?;
    let reading = wait_for("the agent's report", || recorder.read())?;
    in_parallel(lanes.iter_mut().zip(&round.turns), |(lane, turn)| lane.prepare(turn, &reading))?;

    let verbosity = daemons.verbosity;
    let mut start_pods = || {
        in_parallel(lanes.iter_mut().zip(&round.turns), |(lane, turn)| lane.start(turn, number, verbosity))
    };
    let Some((upset, moment)) = round.disturbance else { return start_pods().map(drop) };
    let delay = match moment {
        Moment::Before => Duration::ZERO,
        Moment::During(delay) => delay,
        Moment::After => {
            start_pods()?;
            let since = clock::now();
            daemons.upset(upset)?;
            if upset == Upset::RestartKubelet {
                in_parallel(lanes.iter(), |lane| lane.wait_repeat(since))?;
            }
            return Ok(());
        }
    };
    std::thread::scope(|scope| {
        let starts = scope.spawn(start_pods);
        std::thread::sleep(delay);
        daemons.upset(upset)?;
        starts.join().expect("a lane panicked").map(drop)
    })
}

/// Gives the agent the time that it is allowed to log the last walks, and to stop showing them.
fn wait_for_last_words(lanes: &mut [Lane], daemons: &Daemons, recorder: &Recorder) -> Result<()> {
    lanes.iter_mut().try_for_each(Lane::stop_application)?;
    std::thread::sleep(Duration::from_secs_f64(judge::LOG_DELAY));
    recorder.scrape()?;
    // The judge reports whatever is still outstanding after this.
    let _ = wait_up_to(Duration::from_secs_f64(judge::LINGER_AFTER_SILENCE), "the agent to catch up", || {
        record_logs_and_setups(lanes, daemons, recorder)?;
        let history = recorder.history();
        let is_late = |violation: &judge::Violation| {
            violation.kind == Kind::Missed && clock::now() < violation.at + judge::LOG_DELAY_FOR_COUNT
        };
        let awaits_line = judge::judge(&history, &truth::walks(&history)).violations.iter().any(is_late);
        let shows_chown = history.readings.last().is_some_and(|reading| reading.chowns().next().is_some());
        Ok((!awaits_line && !shows_chown).then_some(()))
    });
    Ok(())
}

fn record_logs_and_setups(lanes: &[Lane], daemons: &Daemons, recorder: &Recorder) -> Result<()> {
    daemons.record_logs()?;
    let mut setups = lanes.iter().map(Lane::publishes).collect::<Result<Vec<_>>>()?.concat();
    let mut history = recorder.history();
    for start in history.starts.iter().filter(|start| start.turn.scenario.plugin == Plugin::Local) {
        setups.push(Setup {
            timer: start.timer.clone(),
            pod_uid: start.pod_uid.clone(),
            at: start.span.from,
        });
    }
    setups.sort_by(|a, b| a.at.total_cmp(&b.at));
    history.setups = setups;
    Ok(())
}

fn in_parallel<I: Send, T: Send>(
    items: impl Iterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a lane panicked")).collect()
    })
}

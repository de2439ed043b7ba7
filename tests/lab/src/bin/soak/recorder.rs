//! Reads the kubelet's timers and the agent's report for as long as the soak runs.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use lab::{ChownTimer, Metrics, Node};
use serde_json::Value;

use crate::clock::{self, Span};
use crate::history::{History, Outcome, Reading, Step};
use crate::said;
use crate::storage::Storage;

/// Less than the kubelet's shortest wait before a retry, so that a scrape falls between any two slow walks.
const SCRAPE_EVERY: Duration = Duration::from_millis(400);
/// Several readings in the shortest slow walk.
const READ_EVERY: Duration = Duration::from_millis(200);
const KUBELET_METRICS: &str = "http://127.0.0.1:10255/metrics";

/// The totals of each timer and outcome.
type Timers = BTreeMap<(String, Outcome), ChownTimer>;

pub struct Recorder<'a> {
    node: &'a Node,
    history: Mutex<History>,
    /// The last scrape, and when it began. Held throughout a scrape.
    timers: Mutex<(Timers, f64)>,
    agent_address: Mutex<String>,
    /// By claim, the storage whose counter brackets each reading.
    counted: Mutex<BTreeMap<String, Weak<Storage>>>,
}

impl<'a> Recorder<'a> {
    pub fn new(node: &'a Node) -> Self {
        Self {
            node,
            history: Mutex::default(),
            timers: Mutex::new((Timers::new(), clock::now())),
            agent_address: Mutex::default(),
            counted: Mutex::default(),
        }
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        lock(&self.history)
    }

    pub fn follow_agent(&self, address: &str) {
        *lock(&self.agent_address) = address.into();
    }

    pub fn count_changes(&self, claim: &str, storage: &Arc<Storage>) {
        lock(&self.counted).insert(claim.into(), Arc::downgrade(storage));
    }

    /// Runs until the sender is dropped.
    pub fn keep_scraping(&self, running: Receiver<()>) -> Result<()> {
        while running.recv_timeout(SCRAPE_EVERY) == Err(RecvTimeoutError::Timeout) {
            self.scrape()?;
        }
        Ok(())
    }

    /// Runs until the sender is dropped.
    pub fn keep_reading(&self, running: Receiver<()>) -> Result<()> {
        while running.recv_timeout(READ_EVERY) == Err(RecvTimeoutError::Timeout) {
            let reading = self.read()?;
            self.history().readings.extend(reading);
        }
        Ok(())
    }

    pub fn scrape(&self) -> Result<()> {
        self.scrape_into(&mut lock(&self.timers))
    }

    /// Takes the old kubelet's last figures, and counts from zero once `restart` has replaced it.
    pub fn across_kubelet_restart<T>(&self, restart: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut timers = lock(&self.timers);
        self.scrape_into(&mut timers)?;
        *timers = (Timers::new(), clock::now());
        restart()
    }

    fn scrape_into(&self, (known, since): &mut (Timers, f64)) -> Result<()> {
        let began = clock::now();
        let timers = parse_timers(&self.node.http_get(KUBELET_METRICS)?.text()?)?;
        let between = Span::until_now(*since);
        for (key, total) in &timers {
            let before = known.get(key).copied().unwrap_or_default();
            if total.count > before.count {
                let (count, seconds) = (total.count - before.count, total.seconds - before.seconds);
                self.history().steps.push(Step {
                    timer: key.0.clone(),
                    outcome: key.1,
                    count,
                    seconds,
                    between,
                });
            }
        }
        (*known, *since) = (timers, began);
        Ok(())
    }

    /// `None` while no agent answers.
    pub fn read(&self) -> Result<Option<Reading>> {
        let url = format!("http://{}/api/v1/volumes", lock(&self.agent_address));
        let (began, before) = (clock::now(), self.changes());
        let Ok(body) = self.node.http_get(&url).and_then(|response| response.text()) else { return Ok(None) };
        let (after, span) = (self.changes(), Span::until_now(began));
        // An agent that is killed as it answers leaves half a report.
        let Ok(report) = serde_json::from_str::<Value>(&body) else { return Ok(None) };
        let volumes =
            report["volumes"].as_array().context("the report has no volumes")?.iter().map(|volume| {
                let text = volume.to_string();
                let mut fields: said::Volume =
                    serde_json::from_str(&text).with_context(|| format!("reading {text}"))?;
                let container_chowns =
                    fields.chowns.extract_if(.., |chown| chown.container.is_some()).collect();
                Ok(said::Volume { text, container_chowns, ..fields })
            });
        let bracket = |(claim, before)| after.get(&claim).map(|&after| (claim, [before, after]));
        let changes = before.into_iter().filter_map(bracket).collect();
        Ok(Some(Reading { span, volumes: volumes.collect::<Result<_>>()?, changes }))
    }

    fn changes(&self) -> BTreeMap<String, u64> {
        let count = |(claim, storage): (&String, &Weak<Storage>)| {
            Some((claim.clone(), storage.upgrade()?.changes().ok()?))
        };
        lock(&self.counted).iter().filter_map(count).collect()
    }
}

fn parse_timers(metrics: &str) -> Result<Timers> {
    let is_total = |line: &&str| line.contains("volume_apply_access_control") && !line.contains("_bucket");
    let mut timers = Timers::new();
    for sample in Metrics::parse(&metrics.lines().filter(is_total).collect::<Vec<_>>().join("\n"))?.samples {
        let label = |name| sample.labels.get(name).with_context(|| format!("{sample:?} has no {name}"));
        let outcome = if label("status")? == "success" { Outcome::Completed } else { Outcome::Aborted };
        let timer = timers.entry((label("volume_plugin")?.clone(), outcome)).or_default();
        if sample.name.ends_with("_count") {
            timer.count += sample.value as u64;
        } else {
            timer.seconds += sample.value;
        }
    }
    Ok(timers)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

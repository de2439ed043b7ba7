//! The agent's main loop: it feeds the tracker, and carries out what the tracker asks for.

use std::io;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::mpsc;

use super::events::{self, Outbox};
use super::follow::{LogEvent, Source};
use super::metrics::Metrics;
use super::mounts::{self, Change};
use super::sandbox::Confinement;
use super::schedule::Schedule;
use super::state::{Shared, State};
use super::workers::{Done, Workers};
use super::{Options, http};
use crate::cluster;
use crate::kubelet::log::Record;
use crate::kubelet::paths::PodUid;
use crate::time::{Offset, Steady, Time};
use crate::tracker::node::{ContainerFinished, Finished, Notice, Observation, Occasion, Settings, Tracker};
use crate::tracker::walk::Ending;
use crate::volume::watch::{Touch, WalkId, Watches};

/// The least time between two reviews of which events are due.
const REVIEW_SPACING: f64 = 0.25;
/// Seconds between looks at a quiet volume, unless censuses are more frequent than that.
const REST: f64 = 60.0;

pub struct Parts {
    pub pods: PathBuf,
    pub source: Source,
    pub listener: TcpListener,
    pub client: Option<kube::Client>,
    pub confinement: Confinement,
    pub cache_bytes: u64,
}

enum Input {
    Mounts(io::Result<Change>),
    Log(LogEvent),
    Touched(WalkId, Touch),
}

struct Daemon {
    shared: Shared,
    workers: Workers,
    schedule: Schedule,
    outbox: Outbox,
    mounted: mpsc::Sender<PodUid>,
    reviewed: Steady,
    /// Something has been observed since the last review.
    stirred: bool,
    trimmed: Steady,
}

pub async fn run(options: &Options, parts: Parts) -> anyhow::Result<()> {
    let Parts { pods, source, listener, client, confinement, cache_bytes } = parts;
    let tracker = Tracker::new(Settings {
        node: options.node.clone(),
        kubelet_root: options.kubelet_root.to_string_lossy().into(),
        slow_threshold: options.slow_threshold,
        rest: REST.min(options.census_interval),
        has_api: client.is_some(),
        reads_ahead: options.reads_ahead,
        excluded_classes: options.excluded_classes.clone(),
        counts_object_stores: options.counts_object_stores,
    });
    // The channel is bounded, so a burst of log lines waits in the log and not in memory.
    let (from_mounts, mut inputs) = mpsc::channel(256);
    let (from_log, from_watches) = (from_mounts.clone(), from_mounts.clone());
    let watches = open_watches(options.watch_budget, from_watches);
    let shared = Shared::new(State {
        tracker,
        metrics: Metrics::new(confinement),
        has_log: !source.is_disabled(),
        watches: watches.clone(),
        events_refused: false,
    });
    tokio::spawn(http::serve(tokio::net::TcpListener::from_std(listener)?, shared.clone()));
    mounts::watch(&pods, move |change| _ = from_mounts.blocking_send(Input::Mounts(change)))
        .context("cannot watch the mount table")?;
    source.spawn(move |event| _ = from_log.blocking_send(Input::Log(event)));

    let (mounted, hints) = mpsc::channel(256);
    let (from_cluster, mut updates) = mpsc::unbounded_channel();
    let (outbox, queue) = Outbox::new();
    if let Some(client) = client {
        tokio::spawn(events::send(client.clone(), options.node.clone(), queue, shared.clone()));
        let node = options.node.clone();
        let sink = move |update| _ = from_cluster.send(update);
        tokio::spawn(async move { cluster::node::follow(client, &node, hints, sink).await });
    }

    let (from_workers, mut results) = mpsc::unbounded_channel();
    let mut daemon = Daemon {
        shared,
        workers: Workers::new(&pods, watches, cache_bytes, from_workers),
        schedule: Schedule::new(options.census_interval, options.census_budget, fastrand::u64(..)),
        outbox,
        mounted,
        reviewed: Steady::default(),
        stirred: false,
        trimmed: Steady::now(),
    };
    loop {
        let pause = daemon.act(Steady::now());
        tokio::select! {
            Some(input) = inputs.recv() => {
                daemon.take(input)?;
                while let Ok(input) = inputs.try_recv() {
                    daemon.take(input)?;
                }
            }
            Some(update) = updates.recv() => daemon.observe(Observation::Cluster(update)),
            Some(done) = results.recv() => {
                daemon.finish(done);
                while let Ok(done) = results.try_recv() {
                    daemon.finish(done);
                }
            }
            () = tokio::time::sleep(pause) => {}
        }
    }
}

fn open_watches(budget: usize, inputs: mpsc::Sender<Input>) -> Option<Arc<Watches>> {
    let sink = move |walk, touch| _ = inputs.blocking_send(Input::Touched(walk, touch));
    let warn =
        |error: &io::Error| tracing::warn!(%error, "no inotify: a chown that sets no ctime will not be seen");
    (budget > 0).then(|| Watches::new(budget, sink))?.inspect_err(warn).ok()
}

impl Daemon {
    fn observe(&mut self, observation: Observation) {
        self.stirred = true;
        self.shared.lock().tracker.observe(observation, Steady::now());
    }

    fn take(&mut self, input: Input) -> anyhow::Result<()> {
        let observation = match input {
            Input::Mounts(change) => match change.context("cannot read the mount table")? {
                Change::MarkerWritten(key) => Observation::MarkerWritten(key),
                Change::Table((volumes, table), when) => {
                    self.workers.table = table;
                    // Only a hint: a look-up that misses it is retried anyway.
                    let tracker = &self.shared.lock().tracker;
                    for new in volumes.iter().filter(|volume| !tracker.is_mounted(&volume.key)) {
                        let _ = self.mounted.try_send(new.key.pod.clone());
                    }
                    Observation::Mounts(volumes, when)
                }
            },
            Input::Touched(walk, touch) => Observation::Touched(walk, touch),
            Input::Log(LogEvent::Record(Record { time, line })) => {
                Observation::Log(Record { time: Offset::now().steady(time), line })
            }
            Input::Log(LogEvent::Up) => {
                tracing::info!("following the kubelet's log");
                Observation::LogUp(true)
            }
            Input::Log(LogEvent::Down(reason)) => {
                tracing::warn!(reason, "cannot follow the kubelet's log");
                Observation::LogUp(false)
            }
        };
        self.observe(observation);
        Ok(())
    }

    fn finish(&mut self, done: Done) {
        let now = Steady::now();
        self.workers.retire(&done);
        for observation in done.observations {
            self.observe(observation);
        }
        if let Some((volume, outcome, reads)) = done.job {
            self.schedule.finished(&volume, outcome, reads, now);
        }
    }

    /// Does what is due, and returns how long it may be until more is.
    fn act(&mut self, now: Steady) -> Duration {
        let State { tracker, metrics, watches, .. } = &mut *self.shared.lock();
        for health in self.workers.supervise(now, |key| tracker.is_leaving(key)) {
            tracker.observe(health, now);
            self.stirred = true;
        }
        for news in self.workers.poll_readers(|key, walk| tracker.wants_read_ahead(key, walk)) {
            tracker.observe(news, now);
        }
        for probe in tracker.probes(now) {
            self.workers.probe(probe);
        }
        for call in tracker.roll_calls(now) {
            self.workers.call_roll(call);
        }
        if let Some(watches) = watches {
            let followed = tracker.followed();
            watches.retain(|walk| followed.contains(&walk));
        }
        let (jobs, next_job) = self.schedule.jobs(tracker.requests(now), now);
        for job in jobs {
            self.workers.start(job);
        }
        for notice in tracker.notices(now) {
            metrics.record(&notice, now);
            let draft = match notice {
                Notice::Chown(finished) => {
                    log_chown(&finished);
                    events::on_finish(&finished, tracker.slow_threshold())
                }
                Notice::Container(finished) => {
                    log_container_walk(&finished);
                    events::on_container_finish(&finished, tracker.slow_threshold())
                }
                Notice::Setup(_) => None,
            };
            if draft.is_some_and(|draft| !self.outbox.post_once(draft, now)) {
                metrics.count_event("dropped");
            }
        }
        if now - self.reviewed >= if self.stirred { REVIEW_SPACING } else { 1.0 } {
            (self.reviewed, self.stirred) = (now, false);
            let report = tracker.report(now);
            let due = events::standing(&report, Time::now(), |uid| tracker.pod_created(uid));
            self.outbox.post_standing(due, now);
            metrics.keep_workloads(&report, now);
        }
        if now - self.trimmed > 10.0 && self.workers.is_idle() {
            self.trimmed = now;
            release_memory();
        }
        let review = if self.stirred { self.reviewed + REVIEW_SPACING } else { Steady::MAX };
        let supervision = if self.workers.is_idle() { Steady::MAX } else { now + 1.0 };
        Duration::from_secs_f64(tracker.next_due(now).min(next_job).min(review).min(supervision).since(now))
    }
}

fn log_chown(Finished { key, occasion, ended, saved, volume, pod, .. }: &Finished) {
    tracing::info!(
        namespace = volume.as_ref().map(|volume| &volume.namespace),
        pod = pod.as_ref().map(|pod| &pod.name),
        pod_uid = %key.pod,
        workload = pod.as_ref().map(|pod| pod.workload.to_string()),
        claim = volume.as_ref().and_then(|volume| volume.claim.as_ref()),
        volume = key.volume,
        entries = volume.as_ref().and_then(|volume| volume.entries),
        seconds = ended.seconds,
        saved_seconds = saved,
        evidence = ended.evidence.as_str(),
        ending = ended.ending.as_str(),
        repeat = *occasion == Occasion::Repeat,
        "chown ended"
    );
}

fn log_container_walk(ContainerFinished { walked, volume, pod }: &ContainerFinished) {
    let walk = &walked.report;
    tracing::info!(
        namespace = volume.namespace,
        pod = pod.name,
        pod_uid = %pod.uid,
        workload = pod.workload.to_string(),
        claim = volume.claim,
        volume = volume.volume,
        container = walk.container,
        entries = walk.entries,
        seconds = walk.seconds,
        evidence = walk.evidence.as_str(),
        ending = if walk.completed { Ending::Completed } else { Ending::Aborted }.as_str(),
        "container walk ended"
    );
}

/// glibc keeps what a census or a pod list has freed, unless it is asked.
fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and locks what it changes.
    unsafe {
        libc::malloc_trim(0);
    }
}

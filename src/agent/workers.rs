//! The threads that touch volumes.
//!
//! A call on a hung mount cannot be cancelled, so its thread is left to wait. Its mount is reported as
//! hung and is given no more work until the call returns.

mod supervision;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use tokio::sync::mpsc;

use self::supervision::{Hold, Tasks};
use super::schedule::{Job, Outcome, Work};
use crate::kubelet::paths::{SetupKey, VolumePath};
use crate::time::Steady;
use crate::tracker::node::{Found, Observation, Probe, VolumeId};
use crate::volume::trail::{self, Landmarks, PodTimes, Read, Site};
use crate::volume::watch::{Watcher, Watches};
use crate::volume::{Control, Mount, Root, Slice};

/// A census lets go of its volume this often, even if nothing has told of an unmount.
const SLICE_TIME: Duration = Duration::from_millis(500);
/// With this many threads at work or stuck, a census gets only one more.
const CROWD: usize = 128;
/// With this many, no work is started.
const MOST_THREADS: usize = 512;
/// A directory read costs a server about as much as this many stats.
const STATS_A_READ: u64 = 4;

pub struct Done {
    ticket: u64,
    pub observation: Option<Observation>,
    /// For a [`Job`]: its volume, how it came out, and its cost in directory reads.
    pub job: Option<(VolumeId, Outcome, u64)>,
}

pub struct Workers {
    pods: PathBuf,
    pub table: Arc<[Mount]>,
    watches: Option<Arc<Watches>>,
    tasks: Tasks,
    done: mpsc::UnboundedSender<Done>,
}

type Answer = (Option<Observation>, Option<(VolumeId, Outcome, u64)>);

impl Workers {
    pub fn new(pods: &Path, watches: Option<Arc<Watches>>, done: mpsc::UnboundedSender<Done>) -> Self {
        Self { pods: pods.into(), table: Arc::new([]), watches, tasks: Tasks::default(), done }
    }

    pub fn probe(&mut self, Probe { path, walk, look, filesystem }: Probe) {
        let (key, table, watches) = (path.key.clone(), self.table.clone(), self.watches.clone());
        let failed = (Some(Observation::Probed { key: key.clone(), walk, found: None }), None);
        let is_long = matches!(look.tail, Some(Read::Anew)) || look.posts.is_some();
        self.spawn(key, 1, if is_long { Hold::Long } else { Hold::Brief }, failed, move |pods, control| {
            let read = || -> io::Result<_> {
                let root = &open(pods, &path)?;
                let watcher = watches.as_ref().map(|watches| Watcher { watches, walk, root, control });
                // The watches go first: the walker is already on its way.
                let sighting = look.take(Site { pods, volume: &path, root, control, watcher })?;
                let filesystem = filesystem.then(|| root.filesystem_in(&table)).transpose()?;
                Ok(Found { sighting, filesystem })
            };
            let found =
                read().inspect_err(|error| tracing::debug!(volume = path.key.volume, %error, "cannot look"));
            (Some(Observation::Probed { key: path.key, walk, found: found.ok().map(Box::new) }), None)
        });
    }

    pub fn start(&mut self, Job { volume, via, began, max_threads, work }: Job) {
        let max_threads = max_threads.min(CROWD.saturating_sub(self.tasks.threads())).max(1);
        let failed = (None, Some((volume.clone(), Outcome::Failed, 0)));
        self.spawn(via.key.clone(), max_threads, Hold::Long, failed, move |pods, control| {
            let id = volume.clone();
            let (observation, outcome) = match (open(pods, &via), work) {
                (Err(_), _) => (None, Outcome::Failed),
                (Ok(root), Work::Count(mut survey, max_reads)) => match survey.advance(
                    &root,
                    Slice { max_reads, max_time: Some(SLICE_TIME), max_threads },
                    control,
                ) {
                    Some(census) => (Some(Observation::Counted { volume, began, census }), Outcome::Counted),
                    None => (None, Outcome::Paused(survey)),
                },
                (Ok(root), Work::Sample(census, fs_group)) => {
                    let pod = PodTimes::read(pods, &via);
                    let landmarks =
                        Landmarks { root: &root, census: &census, fs_group, max_threads, control };
                    match trail::sample(landmarks, &pod) {
                        Some(sample) => (
                            Some(Observation::Sampled { key: via.key, began, sample, pod }),
                            Outcome::Sampled,
                        ),
                        None => (None, Outcome::Failed),
                    }
                }
            };
            let reads = if matches!(outcome, Outcome::Sampled) {
                control.calls() / STATS_A_READ
            } else {
                control.reads()
            };
            (observation, Some((id, outcome, reads)))
        });
    }

    fn spawn(
        &mut self,
        key: SetupKey,
        threads: usize,
        hold: Hold,
        failed: Answer,
        work: impl FnOnce(&Path, &Control) -> Answer + Send + 'static,
    ) {
        let is_full = self.tasks.threads() >= MOST_THREADS;
        let (ticket, control) = self.tasks.add(key, threads, hold, Steady::now());
        let (pods, done) = (self.pods.clone(), self.done.clone());
        // A send fails only once the agent is stopping.
        let finish = move |(observation, job): Answer| _ = done.send(Done { ticket, observation, job });
        let their_finish = finish.clone();
        let run = move || their_finish(work(&pods, &control));
        if is_full || thread::Builder::new().name("volume".into()).spawn(run).is_err() {
            finish(failed);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.tasks.threads() == 0
    }

    pub fn retire(&mut self, done: &Done) {
        self.tasks.remove(done.ticket);
    }

    /// Stops long work on mounts that are about to go, and returns each change in a mount's health.
    pub fn supervise(&mut self, now: Steady, is_leaving: impl Fn(&SetupKey) -> bool) -> Vec<Observation> {
        let changes = self.tasks.supervise(now, is_leaving);
        changes.into_iter().map(|(key, health)| Observation::Health(key, health)).collect()
    }
}

fn open(pods: &Path, volume: &VolumePath) -> io::Result<Root> {
    Root::open(&volume.root(pods)).map_err(|error| error.source)
}

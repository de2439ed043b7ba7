//! The threads that touch volumes.
//!
//! A call on a hung mount cannot be cancelled, so its thread is left to wait. Its mount is reported as
//! hung and is given no more work until the call returns.

mod reader;
mod supervision;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use tokio::sync::mpsc;

use self::reader::read_ahead;
use self::supervision::{Hold, Tasks};
use super::memory;
use super::schedule::{Job, Outcome, Work};
use crate::kubelet::paths::{SetupKey, VolumePath};
use crate::time::{Offset, Steady};
use crate::tracker::node::{Found, News, Observation, Probe, ReadingStage, RollCall, VolumeId};
use crate::volume::trail::{self, Landmarks, PodTimes, Read, Site};
use crate::volume::watch::{WalkId, Watcher, Watches};
use crate::volume::{Ceiling, Control, Mount, Root, Slice, roll};

/// A census lets go of its volume this often, even if nothing has told of an unmount.
const SLICE_TIME: Duration = Duration::from_millis(500);
/// With this many threads at work or stuck, a census gets only one more.
const CROWD: usize = 128;
/// With this many, no work is started.
const MOST_THREADS: usize = 512;
/// A directory read costs a server about as much as this many stats.
const STATS_A_READ: u64 = 4;
/// For all reading ahead on the node: enough for two disks at full depth.
const READS_IN_FLIGHT: usize = 64;

pub struct Done {
    ticket: u64,
    pub observations: Vec<Observation>,
    /// For a [`Job`]: its volume, how it came out, and its cost in directory reads.
    pub job: Option<(VolumeId, Outcome, u64)>,
}

pub struct Workers {
    pods: PathBuf,
    pub table: Arc<[Mount]>,
    watches: Option<Arc<Watches>>,
    ceiling: Arc<Ceiling>,
    tasks: Tasks,
    done: mpsc::UnboundedSender<Done>,
}

type Answer = (Vec<Observation>, Option<(VolumeId, Outcome, u64)>);

impl Workers {
    /// `cache_bytes` is the memory that reading ahead may fill.
    pub fn new(
        pods: &Path,
        watches: Option<Arc<Watches>>,
        cache_bytes: u64,
        done: mpsc::UnboundedSender<Done>,
    ) -> Self {
        let ceiling = Ceiling::new(READS_IN_FLIGHT, cache_bytes);
        Self { pods: pods.into(), table: Arc::new([]), watches, ceiling, tasks: Tasks::default(), done }
    }

    pub fn probe(&mut self, Probe { path, walk, look, filesystem, disk }: Probe) {
        let (key, table, watches) = (path.key.clone(), self.table.clone(), self.watches.clone());
        let failed = (vec![Observation::Probed { key: key.clone(), walk, found: None }], None);
        let is_long = matches!(look.tail, Some(Read::Anew)) || look.posts.is_some();
        self.spawn(key, 1, if is_long { Hold::Long } else { Hold::Brief }, failed, move |pods, control| {
            let read = || -> io::Result<_> {
                let root = &open(pods, &path)?;
                let watcher = watches.as_ref().map(|watches| Watcher { watches, walk, root, control });
                // The watches go first: the walker is already on its way.
                let sighting = look.take(Site { pods, volume: &path, root, control, watcher })?;
                let filesystem = filesystem.then(|| root.filesystem_in(&table)).transpose()?;
                let mean_read_seconds =
                    filesystem.as_ref().filter(|_| disk).and_then(|it| it.disk?.mean_read_seconds());
                Ok(Found { sighting, filesystem, mean_read_seconds })
            };
            let found =
                read().inspect_err(|error| tracing::debug!(volume = path.key.volume, %error, "cannot look"));
            (vec![Observation::Probed { key: path.key, walk, found: found.ok().map(Box::new) }], None)
        });
    }

    pub fn call_roll(&mut self, RollCall { path, walk, call }: RollCall) {
        let (key, watches) = (path.key.clone(), self.watches.clone());
        let failed = (vec![Observation::Answered(key.clone(), walk, None)], None);
        self.spawn(key, roll::THREADS, Hold::Long, failed, move |pods, control| {
            let answer = open(pods, &path).and_then(|root| {
                let watcher = watches.as_ref().map(|watches| Watcher { watches, walk, root: &root, control });
                call.take(Site { pods, volume: &path, root: &root, control, watcher })
            });
            (vec![Observation::Answered(path.key, walk, answer.ok().map(Box::new))], None)
        });
    }

    pub fn start(&mut self, Job { volume, via, began, max_threads, work }: Job) {
        let threads = max_threads.min(CROWD.saturating_sub(self.tasks.threads())).max(1);
        let key = via.key.clone();
        self.ceiling.reckon(memory::kernel_bytes);
        let failed = (Vec::new(), Some((volume.clone(), Outcome::Failed, 0)));
        let id = volume.clone();
        let counted = move |census| Observation::Counted { volume: id, began, census };
        match work {
            Work::Count(mut survey, max_reads) => {
                self.spawn(key, threads, Hold::Long, failed, move |pods, control| {
                    let slice = Slice { max_reads, max_time: Some(SLICE_TIME), max_threads: threads };
                    let (news, outcome) =
                        match open(pods, &via).map(|root| survey.advance(&root, slice, control)) {
                            Ok(Some(census)) => (vec![counted(census)], Outcome::Counted),
                            Ok(None) => (Vec::new(), Outcome::Paused(survey)),
                            Err(_) => (Vec::new(), Outcome::Failed),
                        };
                    (news, Some((volume, outcome, control.reads())))
                })
            }
            Work::Sample(census, fs_group) => {
                self.spawn(key, threads, Hold::Long, failed, move |pods, control| {
                    let pod = PodTimes::read(pods, &via);
                    let sample = open(pods, &via).ok().and_then(|root| {
                        trail::sample(
                            Landmarks {
                                root: &root,
                                census: &census,
                                fs_group,
                                max_threads: threads,
                                control,
                            },
                            &pod,
                        )
                    });
                    let Some(sample) = sample else {
                        return (Vec::new(), Some((volume, Outcome::Failed, 0)));
                    };
                    let sampled = Observation::Sampled { key: via.key, began, sample, pod };
                    (vec![sampled], Some((volume, Outcome::Sampled, control.calls() / STATS_A_READ)))
                })
            }
            Work::ReadAhead(survey, target) => {
                let ceiling = self.ceiling.clone();
                let gave_up =
                    Observation::ReadAhead(key.clone(), target.walk, News::Ended(ReadingStage::Over));
                let failed = (vec![gave_up], failed.1);
                self.spawn(key, threads, Hold::AheadOf(target.walk), failed, move |pods, control| {
                    let (census, outcome, stage) =
                        read_ahead(&via.root(pods), *survey, target, ceiling, control);
                    let ended = Observation::ReadAhead(via.key, target.walk, News::Ended(stage));
                    let news = census.map(counted).into_iter().chain([ended]).collect();
                    (news, Some((volume, outcome, control.reads())))
                });
            }
        }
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
        let finish = move |(observations, job): Answer| _ = done.send(Done { ticket, observations, job });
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

    /// Stops the readers that are no longer wanted, and returns the news of each.
    pub fn poll_readers(&self, is_wanted: impl Fn(&SetupKey, WalkId) -> bool) -> Vec<Observation> {
        let mut news = Vec::new();
        for (key, walk, control) in self.tasks.readers() {
            if !is_wanted(key, walk) {
                control.stop();
            }
            news.push(Observation::ReadAhead(
                key.clone(),
                walk,
                News::Working(control.walker(), Offset::now()),
            ));
        }
        news
    }

    pub fn supervise(&mut self, now: Steady, is_leaving: impl Fn(&SetupKey) -> bool) -> Vec<Observation> {
        self.tasks.supervise(now, is_leaving)
    }
}

fn open(pods: &Path, volume: &VolumePath) -> io::Result<Root> {
    Root::open(&volume.root(pods)).map_err(|error| error.source)
}

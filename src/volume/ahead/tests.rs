//! Reading ahead of a stand-in walker, on a cached tree that is made to pass for a cold one.

use std::fs;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::PathBuf;

use tempfile::TempDir;
use walkdir::WalkDir;

use super::*;
use crate::volume::frontier::Frontier;
use crate::volume::inodes::Bytes;
use crate::volume::pace::{TaskReport, Throttle};
use crate::volume::queue::Place;
use crate::volume::task::{Tally, Worker};
use crate::volume::waits::Evidence;

/// Longer than a tick of the clock that stamps files.
const TICK: Duration = Duration::from_millis(25);

struct Volume {
    dir: TempDir,
    /// In the walker's order.
    entries: Vec<PathBuf>,
    since: SystemTime,
}

impl Volume {
    /// Three levels of `width` directories.
    fn new(width: usize) -> Self {
        let dir = tempfile::tempdir().unwrap();
        for n in 0..width.pow(3) {
            let path = format!("{}/{}/{}", n / width / width, n / width % width, n % width);
            fs::create_dir_all(dir.path().join(path)).unwrap();
        }
        let walk = WalkDir::new(dir.path()).contents_first(true);
        let entries = walk.into_iter().map(|entry| entry.unwrap().into_path()).collect();
        let since = SystemTime::now();
        thread::sleep(TICK);
        Self { dir, entries, since }
    }

    fn stamp(&self, ranks: std::ops::Range<usize>) {
        for path in &self.entries[ranks] {
            lchown(path, None, Some(path.metadata().unwrap().gid())).unwrap();
        }
    }

    fn read_ahead(&self, patience: Duration, control: &Control) -> Ahead {
        let mut survey = Survey::new();
        survey.frontier.waits.evidence = Evidence::Anything;
        let plan = ReadAhead {
            since: self.since,
            manner: Manner::Eager,
            ceiling: Ceiling::new(8, u64::MAX),
            patience,
        };
        plan.run(self.dir.path(), survey, control).unwrap()
    }

    fn is_open(&self) -> bool {
        let mut targets =
            fs::read_dir("/proc/self/fd").unwrap().filter_map(|fd| fd.ok()?.path().read_link().ok());
        targets.any(|target| target.starts_with(self.dir.path()))
    }
}

fn wait_until(what: &str, is_so: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        thread::sleep(POLL);
    }
}

#[test]
fn it_waits_for_the_walker_with_nothing_open_and_goes_on_when_it_moves() {
    let (volume, control) = (Volume::new(36), Control::default());
    let total = volume.entries.len();
    let ended = thread::scope(|scope| {
        let reader = scope.spawn(|| volume.read_ahead(Duration::from_secs(60), &control));
        wait_until("it has begun", || control.entries() > 0);
        wait_until("it has let go", || !volume.is_open());
        let (entries, calls) = (control.entries() as usize, control.calls());
        wait_until("it shows life", || control.calls() > calls + 3);
        assert!(entries < total && control.entries() as usize == entries, "{entries} of {total}");
        assert_eq!(control.walker(), None);

        volume.stamp(0..entries / 2);
        wait_until("it has found the walker", || control.walker().is_some());
        assert!(control.walker().unwrap().rank as usize <= entries / 2);
        wait_until("it reads on", || control.entries() as usize > entries);
        for from in (entries / 2..total).step_by(100) {
            wait_until("it is in front", || control.entries() as usize >= total.min(from + 100));
            volume.stamp(from..total.min(from + 100));
        }
        reader.join().unwrap()
    });
    let Ahead::Counted(census) = ended else { panic!("{ended:?}") };
    assert_eq!(census.entries as usize, total);
}

#[test]
fn with_no_walker_it_hands_back_a_survey_to_finish() {
    let (volume, control) = (Volume::new(36), Control::default());
    let Ahead::Stalled(mut survey) = volume.read_ahead(LET_GO_AFTER, &control) else { panic!("it ran on") };
    let census =
        survey.advance(&Root::open(volume.dir.path()).unwrap(), Slice::unlimited(), &control).unwrap();
    assert_eq!(census.entries as usize, volume.entries.len());
    for landmark in census.landmarks {
        assert_eq!(volume.dir.path().join(landmark.path), volume.entries[landmark.rank as usize - 1]);
    }
}

#[test]
fn what_lies_behind_the_walker_is_not_read_from_the_disk_for_the_sake_of_a_count() {
    let (volume, control) = (Volume::new(36), Control::default());
    let total = volume.entries.len();
    volume.stamp(0..total - 100);
    thread::sleep(2 * pilot::BEHIND);
    assert!(matches!(volume.read_ahead(Duration::from_secs(60), &control), Ahead::Uncounted));
    assert!(control.reads() < total as u64 / 2, "{} of {total}", control.reads());
    assert!(!control.walker().unwrap().is_exact);
}

#[test]
fn once_its_memory_is_spent_it_reads_nothing_more_in_front() {
    let threads_after_a_cold_read = |cache_bytes| {
        let now = Instant::now();
        let mut pilot = Pilot::new(Manner::Eager, Ceiling::new(8, cache_bytes).lease(), now);
        pilot.adjust(0, Bytes { directories: 0, others: 5000 }, now);
        let report = TaskReport { effort: None, cold: Some(0.001), place: Place::Top };
        pilot.record(report, &mut Frontier::new(Purpose::ReadAhead));
        pilot.threads()
    };
    assert_eq!([6000, 4000].map(threads_after_a_cold_read), [1, 0]);
}

#[test]
fn tasks_are_taken_in_the_walkers_order_in_whatever_order_they_return() {
    let volume = Volume::new(4);
    let (root, control) = (Root::open(volume.dir.path()).unwrap(), Control::default());
    let mut worker = Worker::new(&root, &control, None, Tally::default());
    let mut frontier = Frontier::new(Purpose::ReadAhead);
    let mut perform = |frontier: &mut Frontier, (mut task, place)| {
        let outcome = worker.perform(&mut task, false);
        frontier.at(place, |frontier| frontier.settle(&task, &outcome, &worker.batch));
    };
    let top = frontier.take().unwrap();
    perform(&mut frontier, top);
    for taken in [frontier.take().unwrap(), frontier.take().unwrap()] {
        perform(&mut frontier, taken);
    }
    let (next, _) = frontier.take().unwrap();
    assert!(volume.entries[0].starts_with(volume.dir.path().join(&next.dir.path)));
    assert_eq!(next.dir.path.components().count(), 1);
}

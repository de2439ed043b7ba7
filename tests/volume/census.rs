//! The census against a serial walk in the kubelet's order.

use std::fs;
use std::ops::ControlFlow;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::time::{Duration, SystemTime};

use chownwatch::volume::{Census, Control, Landmark, Root, Slice, Survey};
use tempfile::tempdir;
use walkdir::WalkDir;

use crate::tree;

pub fn census(path: &Path) -> Census {
    Survey::new().advance(&Root::open(path).unwrap(), Slice::unlimited(), &Control::default()).unwrap()
}

/// Checks counts and every landmark against walkdir, and that the landmarks are well spread.
pub fn assert_exact(census: &Census, root: &Path) {
    let (mut order, mut is_dir, mut directories) = (Vec::new(), Vec::new(), 0);
    for (entry, rank) in WalkDir::new(root).contents_first(true).into_iter().zip(1..) {
        let entry = entry.unwrap();
        is_dir.push(entry.file_type().is_dir());
        directories += u64::from(entry.file_type().is_dir());
        order.push(Landmark { rank, directories, path: entry.path().strip_prefix(root).unwrap().into() });
    }
    let entries = order.len() as u64;
    assert_eq!((census.entries, census.directories, census.complete), (entries, directories, true));
    order.pop();
    if order.len() <= 512 {
        return assert_eq!(census.landmarks, order);
    }
    for landmark in &census.landmarks {
        assert_eq!(landmark, &order[landmark.rank as usize - 1]);
    }
    let bytes: usize = census.landmarks.iter().map(|it| it.path.as_os_str().len()).sum();
    assert!(bytes <= 128 << 10);
    if bytes < 60 << 10 {
        assert!((256..=512).contains(&census.landmarks.len()), "{}", census.landmarks.len());
        let ranks: Vec<_> = census.landmarks.iter().map(|it| it.rank).collect();
        let ranks = [&[0], &ranks[..], &[entries]].concat();
        assert!(ranks.windows(2).all(|pair| pair[0] < pair[1] && pair[1] - pair[0] <= entries / 50));
        let chosen = census.landmarks.iter().filter(|it| is_dir[it.rank as usize - 1]).count() as u64;
        assert!(chosen >= (directories / 8).min(32), "{chosen} of {directories} directories");
    }
}

pub fn descriptors_under(path: &Path) -> usize {
    let targets = fs::read_dir("/proc/self/fd").unwrap().filter_map(|fd| fd.ok()?.path().read_link().ok());
    targets.filter(|target| target.starts_with(path)).count()
}

#[test]
fn counts_and_ranks_equal_a_serial_walk_however_it_is_sliced() {
    for (seed, entries) in
        (0..).zip([0, 1, 40, 511, 512, 513, 900, 3000, 3000, 5000, 8000, 8000, 12_000, 20_000])
    {
        let dir = tempdir().unwrap();
        tree::grow(dir.path(), seed, entries);
        assert_exact(&census(dir.path()), dir.path());

        let (mut survey, mut random) = (Survey::new(), fastrand::Rng::with_seed(seed));
        let sliced = loop {
            let (control, reads) = (Control::default(), random.u64(1..40));
            let max_time = random.bool().then(|| Duration::from_micros(random.u64(..2000)));
            let slice = Slice { max_reads: Some(reads), max_time, max_threads: random.usize(1..6) };
            let census = survey.advance(&Root::open(dir.path()).unwrap(), slice, &control);
            assert!((1..=reads).contains(&control.reads()), "seed {seed}");
            assert_eq!(descriptors_under(dir.path()), 0);
            if let Some(census) = census {
                break census;
            }
        };
        assert_exact(&sliced, dir.path());
    }
}

#[test]
fn a_census_pauses_inside_a_directory_and_goes_on_by_another_path() {
    let dir = tempdir().unwrap();
    let [before, after] = ["before", "after"].map(|name| dir.path().join(name));
    fs::create_dir(&before).unwrap();
    (0..30_000).for_each(|n| drop(fs::File::create(before.join(n.to_string())).unwrap()));
    let (mut survey, control) = (Survey::new(), Control::default());
    let slice = Slice { max_reads: Some(2), ..Slice::unlimited() };
    assert!(survey.advance(&Root::open(&before).unwrap(), slice, &control).is_none());
    assert!((1..5000).contains(&survey.entries()));
    fs::rename(&before, &after).unwrap();
    assert_exact(
        &survey.advance(&Root::open(&after).unwrap(), Slice::unlimited(), &control).unwrap(),
        &after,
    );
}

#[test]
fn a_census_starts_again_under_another_root() {
    let (volume, mount_point) = (tempdir().unwrap(), tempdir().unwrap());
    tree::grow(volume.path(), 2, 3000);
    let (mut survey, control) = (Survey::new(), Control::default());
    let slice = Slice { max_reads: Some(1), ..Slice::unlimited() };
    assert!(survey.advance(&Root::open(volume.path()).unwrap(), slice, &control).is_none());
    let census = survey.advance(&Root::open(mount_point.path()).unwrap(), Slice::unlimited(), &control);
    assert_exact(&census.unwrap(), mount_point.path());
}

#[test]
fn a_stopped_census_holds_nothing_and_loses_nothing() {
    let dir = tempdir().unwrap();
    tree::grow(dir.path(), 7, 10_000);
    let mut survey = Survey::new();
    let census = loop {
        let control = Control::default();
        let census = std::thread::scope(|scope| {
            let walk = scope
                .spawn(|| survey.advance(&Root::open(dir.path()).unwrap(), Slice::unlimited(), &control));
            while control.reads() < 3 && !walk.is_finished() {
                std::thread::yield_now();
            }
            control.stop();
            walk.join().unwrap()
        });
        assert_eq!(descriptors_under(dir.path()), 0);
        if let Some(census) = census {
            break census;
        }
        let calls = control.calls();
        assert!(survey.advance(&Root::open(dir.path()).unwrap(), Slice::unlimited(), &control).is_none());
        assert_eq!(control.calls(), calls);
    };
    assert_exact(&census, dir.path());
}

#[test]
fn a_listing_is_in_the_order_of_the_directory() {
    let dir = tempdir().unwrap();
    tree::grow(dir.path(), 1, 4000);
    let mut listed = Vec::new();
    let visit = |name: &std::ffi::OsStr, is_dir| {
        listed.push((name.to_owned(), is_dir));
        ControlFlow::Continue(())
    };
    Root::open(dir.path()).unwrap().list(Path::new(""), &Control::default(), visit).unwrap();
    let entries = dir.path().read_dir().unwrap().map(Result::unwrap);
    assert_eq!(
        listed,
        entries.map(|it| (it.file_name(), it.file_type().unwrap().is_dir())).collect::<Vec<_>>()
    );
}

#[test]
fn a_stamp_follows_no_symlink_and_stays_beneath_the_root() {
    let dir = tempdir().unwrap();
    fs::create_dir_all(dir.path().join("volume/a/b")).unwrap();
    symlink("a", dir.path().join("volume/link")).unwrap();
    let root = Root::open(&dir.path().join("volume")).unwrap();
    let stamp = |path| root.stamp(Path::new(path));
    assert!(stamp("").unwrap().ownership.is_dir() && stamp("a/b").unwrap().ownership.is_dir());
    assert!(stamp("link").unwrap().ownership.is_symlink());
    for outside in ["link/b", "..", "../volume", "a/../../volume", "/", "/etc"] {
        assert!(stamp(outside).is_err(), "{outside}");
    }
    let paths = ["a/b", "link/b", "", "link"];
    assert_eq!(root.stamps(&paths.map(Path::new), 4, &Control::default()), paths.map(|it| stamp(it).ok()));
}

#[test]
fn a_census_leaves_atimes_alone() {
    let dir = tempdir().unwrap();
    let sub = dir.path().join("sub");
    fs::create_dir(&sub).unwrap();
    let long_ago = fs::FileTimes::new().set_accessed(SystemTime::UNIX_EPOCH);
    [dir.path(), &sub].iter().for_each(|path| fs::File::open(path).unwrap().set_times(long_ago).unwrap());
    assert_eq!(census(dir.path()).entries, 2);
    assert_eq!([dir.path(), &sub].map(|path| path.metadata().unwrap().atime()), [0, 0]);
}

//! What a survey keeps between slices, and its landmarks, by the allocator's own count.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fs;

use chownwatch::volume::{Control, Root, Slice, Survey};
use walkdir::WalkDir;

thread_local! {
    static HELD: Cell<isize> = const { Cell::new(0) };
}

/// Counts by thread, since other tests run beside this one.
struct Counting;

/// What malloc adds to each allocation, about.
const OVERHEAD: isize = 16;

// SAFETY: every call is passed on to the system's allocator as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(HELD.get() + layout.size() as isize + OVERHEAD);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.set(HELD.get() - layout.size() as isize - OVERHEAD);
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_survey_of_long_paths_keeps_within_its_limit_and_still_has_landmarks_all_along() {
    const LIMIT: isize = 48 << 10;
    let dir = tempfile::tempdir().unwrap();
    for workspace in 0..1500 {
        let folder = dir.path().join(format!("{workspace:036}/node_modules/@scope/a-long-package-name/dist"));
        fs::create_dir_all(&folder).unwrap();
        (0..7).for_each(|n| drop(fs::File::create(folder.join(format!("{n:080}"))).unwrap()));
    }
    let (root, control) = (Root::open(dir.path()).unwrap(), Control::default());
    let slice = Slice { max_reads: Some(250), max_time: None, max_threads: 1 };
    let before = HELD.get();
    let mut survey = Survey::within(LIMIT as usize);
    let census = loop {
        let census = survey.advance(&root, slice, &control);
        assert!(HELD.get() - before <= LIMIT, "{} bytes", HELD.get() - before);
        if let Some(census) = census {
            break census;
        }
    };
    assert!(HELD.get() - before <= LIMIT * 2 / 3, "{} bytes", HELD.get() - before);

    let order: Vec<_> = WalkDir::new(dir.path()).contents_first(true).into_iter().flatten().collect();
    assert_eq!(census.entries, order.len() as u64);
    let mut previous = 0;
    for landmark in &census.landmarks {
        assert_eq!(dir.path().join(&landmark.path), order[landmark.rank as usize - 1].path());
        assert!(landmark.rank - previous <= census.entries / 25);
        previous = landmark.rank;
    }
    assert!(census.entries - previous <= census.entries / 25);
}

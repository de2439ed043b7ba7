//! A census that can be taken a slice at a time.

use std::thread;
use std::time::Duration;

use rustix::fs::StatxFlags;
use rustix::process::{Resource, getrlimit};

use super::crew::Crew;
use super::frontier::{Frontier, Purpose};
use super::listing::Listing;
use super::pace::Pace;
use super::task::Visitor;
use super::{Census, Control, Root, stamp};

/// How much of a census to do at a time.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    /// Directory reads, of up to about 1,000 entries each.
    pub max_reads: Option<u64>,
    /// After this no new read starts, though the first always does. On a filesystem that cannot resume a
    /// listing, a slice goes past both limits to the end of each directory that it has begun.
    pub max_time: Option<Duration>,
    /// The calling thread included. Open descriptors stay within 32 and five for each thread.
    pub max_threads: usize,
}

impl Slice {
    /// All of it, as fast as the storage and the descriptor limit allow.
    pub fn unlimited() -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let max_threads = (descriptors.saturating_sub(48) / 5).clamp(1, 128) as usize;
        Self { max_reads: None, max_time: None, max_threads }
    }
}

/// A census under way. Between slices it holds no descriptor and no thread.
#[derive(Debug)]
pub struct Survey {
    pub(super) frontier: Frontier,
    root_inode: Option<u64>,
}

impl Default for Survey {
    fn default() -> Self {
        Self::new()
    }
}

impl Survey {
    pub fn new() -> Self {
        Self::within(usize::MAX)
    }

    /// One that takes about `bytes` at most between slices, and whose landmarks take at most two thirds of that.
    ///
    /// It has fewer landmarks, and reads a directory with many subdirectories in more steps. It can go over
    /// in a very deep tree, and by the subdirectories of a directory that has to be listed in one pass.
    pub fn within(bytes: usize) -> Self {
        Self { frontier: Frontier::within(Purpose::Count, bytes), root_inode: None }
    }

    /// Entries counted so far.
    pub fn entries(&self) -> u64 {
        self.frontier.entries()
    }

    /// Goes on counting. `None` if the slice ran out or was stopped; after `Some` it starts afresh.
    pub fn advance(&mut self, root: &Root, slice: Slice, control: &Control) -> Option<Census> {
        control.proceed().ok()?;
        self.start_over_if_moved(root);
        if !traverse(&mut self.frontier, root, slice, control, None) {
            return None;
        }
        let afresh = Self::within(self.frontier.limit);
        Some(std::mem::replace(self, afresh).frontier.into_census())
    }

    /// Under another root, such as the bare mount point, the rest would seem deleted and the count whole.
    pub(super) fn start_over_if_moved(&mut self, root: &Root) -> bool {
        let Ok(stat) = stamp::lstat(root.fd(), c"", StatxFlags::INO) else { return false };
        let before = self.root_inode.replace(stat.stx_ino);
        let has_moved = before.is_some_and(|inode| inode != stat.stx_ino);
        if has_moved {
            self.frontier = Frontier::within(Purpose::Count, self.frontier.limit);
        }
        if before != self.root_inode {
            self.frontier.listing = Listing::of(root.fd());
        }
        has_moved
    }

    /// What a plain census can use of one that was reading ahead.
    pub(super) fn into_plain(mut self) -> Box<Self> {
        if self.frontier.has_skipped() {
            self = Self::within(self.frontier.limit);
        }
        self.frontier.set_purpose(Purpose::Count);
        Box::new(self)
    }
}

/// A whole census that shows each entry to `visitor`. `None` if it was stopped.
pub(super) fn visit_all(root: &Root, slice: Slice, control: &Control, visitor: &Visitor) -> Option<Census> {
    let mut frontier = Frontier::new(Purpose::Visit);
    frontier.listing = Listing::of(root.fd());
    // A stop can cut the last visit short, and leave no task to show for it.
    let finished = traverse(&mut frontier, root, slice, control, Some(visitor)) && !control.is_stopped();
    finished.then(|| frontier.into_census())
}

/// Works through one slice, and says whether nothing is left.
fn traverse(
    frontier: &mut Frontier,
    root: &Root,
    slice: Slice,
    control: &Control,
    visitor: Option<&Visitor>,
) -> bool {
    let mut pace = Pace::new(slice.max_threads);
    let crew = Crew::new(frontier, &mut pace, root, slice, control, visitor);
    thread::scope(|scope| crew.join(scope));
    frontier.release();
    frontier.waiting() == 0
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const FILES: u64 = 20_000;
    const ONE_READ: Slice = Slice { max_reads: Some(1), max_time: None, max_threads: 4 };

    /// A survey of a long directory, as if on a filesystem that cannot resume a listing.
    fn one_pass(subdirectories: u64) -> (tempfile::TempDir, Root, Survey) {
        let dir = tempfile::tempdir().unwrap();
        (0..FILES).for_each(|n| drop(fs::File::create(dir.path().join(format!("f{n}"))).unwrap()));
        (0..subdirectories).for_each(|n| fs::create_dir(dir.path().join(format!("d{n}"))).unwrap());
        let (root, mut survey) = (Root::open(dir.path()).unwrap(), Survey::new());
        survey.start_over_if_moved(&root);
        survey.frontier.listing = Listing::OnePass;
        (dir, root, survey)
    }

    #[test]
    fn a_one_pass_slice_finishes_its_directory_and_begins_no_other() {
        let ((_dir, root, mut survey), control) = (one_pass(100), Control::default());
        assert!(survey.advance(&root, ONE_READ, &control).is_none());
        assert_eq!(survey.entries(), FILES + 1);
        let census = std::iter::repeat_with(|| survey.advance(&root, ONE_READ, &control)).flatten().next();
        assert_eq!(census.unwrap().entries, FILES + 101);
        assert!(control.reads() <= 2 * 100 + FILES / 500, "{}", control.reads());
    }

    #[test]
    fn a_one_pass_listing_that_was_let_go_is_listed_again_once_and_counted_once() {
        let (_dir, root, mut survey) = one_pass(0);
        survey.frontier.listing = Listing::Resumable;
        let half = Slice { max_reads: Some(10), max_threads: 1, ..ONE_READ };
        assert!(survey.advance(&root, half, &Control::default()).is_none());
        survey.frontier.listing = Listing::OnePass;
        let control = Control::default();
        assert_eq!(survey.advance(&root, ONE_READ, &control).unwrap().entries, FILES + 1);
        let whole = Control::default();
        Survey::new().advance(&root, Slice { max_reads: None, ..half }, &whole);
        assert_eq!(control.reads(), whole.reads());
    }

    #[test]
    fn on_nfs_a_long_directory_is_read_with_the_buffer_that_the_client_prefers() {
        let ((_dir, root, mut survey), control) = (one_pass(0), Control::default());
        survey.frontier.listing = Listing::Nfs { buffer_bytes: 1 << 20 };
        assert_eq!(survey.advance(&root, Slice::unlimited(), &control).unwrap().entries, FILES + 1);
        assert!(control.reads() <= 2, "{}", control.reads());
    }
}

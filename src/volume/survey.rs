//! A census that can be taken a slice at a time.

use std::thread;
use std::time::Duration;

use rustix::fs::StatxFlags;
use rustix::process::{Resource, getrlimit};

use super::crew::Crew;
use super::frontier::{Frontier, Purpose};
use super::pace::Pace;
use super::task::Visitor;
use super::{Census, Control, Root, stamp};

/// How much of a census to do at a time.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    /// Directory reads, of up to about 1,000 entries each.
    pub max_reads: Option<u64>,
    /// After this no new read starts, though the first always does.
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
        Self { frontier: Frontier::new(Purpose::Count), root_inode: None }
    }

    /// Entries counted so far.
    pub fn entries(&self) -> u64 {
        self.frontier.entries()
    }

    /// Goes on counting. `None` if the slice ran out or was stopped; after `Some` it starts afresh.
    pub fn advance(&mut self, root: &Root, slice: Slice, control: &Control) -> Option<Census> {
        control.proceed().ok()?;
        self.start_over_if_moved(root);
        traverse(&mut self.frontier, root, slice, control, None)
            .then(|| std::mem::take(self).frontier.into_census())
    }

    /// Under another root, such as the bare mount point, the rest would seem deleted and the count whole.
    pub(super) fn start_over_if_moved(&mut self, root: &Root) -> bool {
        let Ok(stat) = stamp::lstat(root.fd(), c"", StatxFlags::INO) else { return false };
        let has_moved = self.root_inode.replace(stat.stx_ino).is_some_and(|inode| inode != stat.stx_ino);
        if has_moved {
            self.frontier = Frontier::new(Purpose::Count);
        }
        has_moved
    }

    /// What a plain census can use of one that was reading ahead.
    pub(super) fn into_plain(mut self) -> Box<Self> {
        if self.frontier.has_skipped() {
            self.frontier = Frontier::new(Purpose::Count);
        }
        self.frontier.set_purpose(Purpose::Count);
        Box::new(self)
    }
}

/// A whole census that shows each entry to `visitor`. `None` if it was stopped.
pub(super) fn visit_all(root: &Root, slice: Slice, control: &Control, visitor: &Visitor) -> Option<Census> {
    let mut frontier = Frontier::new(Purpose::Visit);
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

//! What a traversal has found and what it has still to do. It makes no system call.
//!
//! Tasks wait on a stack, so the walk is depth first and few are waiting at any time. A tree can be
//! built to defeat that, with thousands of subdirectories at each of thousands of levels. So as the
//! stack grows, a read takes up only its first few subdirectories and leaves the rest to be read again.

use std::io;
use std::path::Path;
use std::time::SystemTime;

use rustix::io::Errno;

use super::dir::{self, Batch, Entry};
use super::inodes::{Bytes, InodeBlocks};
use super::listing::Listing;
use super::queue::{Place, Queue, TASK_BYTES};
use super::ranks::{Gap, Ranks};
use super::task::{Dir, Outcome, Span, Task, Work};
use super::waits::Waits;
use super::{Census, Fault, Faults, Landmark, Method};

/// Bytes of waiting tasks. Below `ROOMY` a long directory is read ahead of its subdirectories; above
/// `CROWDED` reads are cut short; above `FULL` one thread works alone, which bounds growth by the depth.
const ROOMY: usize = 128 << 10;
const CROWDED: usize = 1 << 20;
const FULL: usize = 3 << 20;

/// The fewest subdirectories that a read takes up, and the most once the stack is crowded.
const FEWEST_TAKEN: usize = 8;
const MOST_TAKEN_IF_CROWDED: usize = 64;

/// Under a limit on memory, tasks get one part in this many and samples the rest.
const TASK_SHARE: usize = 3;

/// Cutting a one-pass listing short means listing it all again, so only a hostile tree comes to that.
const OVERFULL: usize = 4 * FULL;

/// Entries in one visit: enough to be worth a task, and few enough to share out a flat directory.
const VISIT_ENTRIES: usize = 32;

/// Stats in one task when reading ahead. Each may be a read from the disk, and they are made one by one.
const WARM_ENTRIES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Count,
    /// Count, and make tasks that show every entry to a visitor.
    Visit,
    /// Count in the walker's order, and make tasks that read the inodes of files.
    ReadAhead,
}

#[derive(Debug)]
pub struct Frontier {
    purpose: Purpose,
    /// The bytes to keep within between slices.
    pub limit: usize,
    pub listing: Listing,
    queue: Queue,
    ranks: Ranks,
    unreadable: Faults,
    vanished: u64,
    pub waits: Waits,
    /// Only while reading ahead.
    warmed: Option<InodeBlocks>,
    skip_since: Option<SystemTime>,
}

impl Frontier {
    pub fn new(purpose: Purpose) -> Self {
        Self::within(purpose, usize::MAX)
    }

    pub fn within(purpose: Purpose, limit: usize) -> Self {
        let (ranks, gap) = Ranks::new(limit - limit / TASK_SHARE);
        let mut frontier = Self {
            purpose,
            limit,
            listing: Listing::default(),
            queue: Queue::default(),
            ranks,
            unreadable: Faults::default(),
            vanished: 0,
            waits: Waits::default(),
            warmed: None,
            skip_since: None,
        };
        let dir = Dir { path: Path::new("").into(), fd: None };
        frontier.put(Task { dir, work: Work::Continue { span: Span::WHOLE, gap } });
        frontier
    }

    /// Only between slices.
    pub fn set_purpose(&mut self, purpose: Purpose) {
        self.purpose = purpose;
        self.warmed = (purpose == Purpose::ReadAhead).then(InodeBlocks::new);
    }

    pub fn entries(&self) -> u64 {
        self.ranks.entries()
    }

    pub fn waiting(&self) -> usize {
        self.queue.waiting()
    }

    /// The cache taken by the inodes that reading ahead has asked for since the last call.
    pub fn take_inode_bytes(&mut self) -> Bytes {
        self.warmed.as_mut().map(InodeBlocks::take_bytes).unwrap_or_default()
    }

    pub fn is_full(&self) -> bool {
        self.queue.bytes() >= FULL
    }

    /// Whether a long directory may be read from its middle too. A visit costs far more than the read that
    /// found it, and is shared out anyway. Reading ahead has to keep to the order.
    pub fn may_divide(&self) -> bool {
        self.purpose == Purpose::Count && self.listing == Listing::Resumable
    }

    /// Asks for the next entry from `rank` on that has nothing unread before it.
    pub fn mark_from(&mut self, rank: u64) {
        self.ranks.mark_from = rank;
    }

    pub fn take_mark(&mut self) -> Option<Landmark> {
        self.ranks.mark.take()
    }

    /// Gives up the count, and from now on leaves out the subdirectories that were stamped after `since`.
    pub fn skip_stamped(&mut self, since: SystemTime) {
        self.skip_since = Some(since);
    }

    pub fn skip_since(&self) -> Option<SystemTime> {
        self.skip_since
    }

    pub fn has_skipped(&self) -> bool {
        self.skip_since.is_some()
    }

    pub fn take(&mut self) -> Option<(Task, Place)> {
        match self.purpose {
            Purpose::ReadAhead => self.queue.take_in_order(),
            Purpose::Count | Purpose::Visit => Some((self.queue.pop()?, Place::Top)),
        }
    }

    /// Whether pausing now would lose our place in a directory.
    pub fn is_in_mid_listing(&self) -> bool {
        self.listing == Listing::OnePass && self.queue.open_listings() > 0
    }

    /// Takes a task that brings a pause nearer: it reads on in an open directory, if there is room for what it finds.
    pub fn take_toward_pause(&mut self) -> Option<(Task, Place)> {
        if self.queue.bytes() >= ROOMY {
            return self.take();
        }
        Some((self.queue.take_open_listing()?, Place::Top))
    }

    /// Runs `change` so that the tasks that it adds go to `place`.
    pub fn at(&mut self, place: Place, change: impl FnOnce(&mut Self)) {
        let above = self.queue.lift(place);
        change(self);
        self.queue.lower(above);
    }

    pub fn put(&mut self, task: Task) {
        self.queue.push(task);
    }

    /// Records what came of `task`, and adds the tasks that follow from it.
    pub fn settle(&mut self, task: &Task, outcome: &Outcome, batch: &Batch) {
        let path = || match &task.work {
            Work::Enter { name, .. } => dir::join(&task.dir.path, name),
            _ => Box::from(&*task.dir.path),
        };
        let gone = matches!(outcome, Outcome::Failed(Errno::NOENT | Errno::NOTDIR | Errno::LOOP));
        match outcome {
            _ if gone => self.vanished += 1,
            Outcome::Failed(errno) => self.unreadable.record(|| Fault::new(path(), explain(*errno))),
            _ => {}
        }
        let (span, gap) = match task.work {
            Work::Enter { gap, .. } => (Span::WHOLE, gap),
            Work::Continue { span, gap } => (span, gap),
            Work::Visit { .. } | Work::Warm { .. } => return,
        };
        let goes_on = match outcome {
            Outcome::Read(dir) => {
                batch.entries().next().is_some() && self.take_up(dir, span, gap, batch.entries())
            }
            Outcome::Divided { first_half, second_half } => {
                self.divide([first_half, second_half], span, gap, batch)
            }
            _ => false,
        };
        if goes_on {
            return;
        }
        // A directory follows its last span. What has gone is not counted, unless part of it already was.
        if span.until == dir::END && (!gone || matches!(task.work, Work::Continue { .. })) {
            self.ranks.push(gap, !matches!(outcome, Outcome::NotADirectory), path);
        }
        self.ranks.close(gap);
    }

    /// Makes two spans of one, out of a batch from its middle. Says whether the second goes on.
    fn divide(&mut self, [first, second]: [&Dir; 2], span: Span, gap: Gap, batch: &Batch) -> bool {
        // An entry's own offset is told only by the one before it, so the second span starts one entry in.
        let mut entries = batch.entries();
        let boundary = entries.next().map(Entry::next).filter(|&offset| !span.ends_at(offset));
        let work = match boundary {
            Some(until) => {
                Work::Continue { span: Span { until, in_place: true, ..span }, gap: self.ranks.split(gap) }
            }
            None => Work::Continue { span: Span { long: false, in_place: true, ..span }, gap },
        };
        self.put(Task { dir: first.clone(), work });
        boundary.is_none_or(|from| self.take_up(second, Span { from, ..span }, gap, entries))
    }

    /// How many subdirectories one read may take up.
    fn allowance(&self) -> usize {
        let bytes = self.queue.bytes();
        if self.listing == Listing::OnePass && bytes < OVERFULL {
            return usize::MAX;
        }
        // Half of the room is left for the levels below.
        let within_limit = self.task_limit().saturating_sub(bytes) / 2 / TASK_BYTES;
        let most = match bytes {
            ..CROWDED => usize::MAX,
            CROWDED..FULL => MOST_TAKEN_IF_CROWDED,
            FULL.. => FEWEST_TAKEN,
        };
        most.min(within_limit).max(FEWEST_TAKEN)
    }

    /// Reading ahead does not pause, and needs many tasks to choose from. A one-pass listing cannot be cut short.
    fn task_limit(&self) -> usize {
        if self.purpose == Purpose::ReadAhead || self.listing == Listing::OnePass {
            return usize::MAX;
        }
        self.limit / TASK_SHARE
    }

    /// Counts entries from the start of `span` and makes their tasks. Says whether the span goes on.
    fn take_up<'a>(
        &mut self,
        dir: &Dir,
        span: Span,
        gap: Gap,
        entries: impl Iterator<Item = Entry<'a>>,
    ) -> bool {
        let allowance = self.allowance();
        let (mut offset, mut taken, mut in_place) = (span.from, 0, true);
        let (mut subdirectories, mut others) = (Vec::new(), Vec::new());
        for entry in entries {
            if span.ends_at(offset) || subdirectories.len() == allowance {
                in_place = false;
                break;
            }
            offset = entry.next();
            taken += 1;
            if entry.is_dot() {
                if let Some(blocks) = &mut self.warmed
                    && entry.name() == c"."
                {
                    blocks.opened(entry.inode());
                }
                continue;
            }
            if entry.is_dir() != Some(false) {
                subdirectories.push(Work::Enter { name: entry.name().into(), gap: self.ranks.split(gap) });
                continue;
            }
            self.ranks.push(gap, false, || dir::join(&dir.path, entry.name()));
            let is_wanted = match &mut self.warmed {
                Some(blocks) => blocks.wants(entry.inode()),
                None => self.purpose == Purpose::Visit,
            };
            if is_wanted {
                others.push(entry);
            }
        }
        // Neighbouring inodes share a block, which one thread then reads, or locks and journals, alone.
        others.sort_unstable_by_key(|entry| entry.inode());
        let reads_ahead = self.purpose == Purpose::ReadAhead;
        let visits = others.chunks(if reads_ahead { WARM_ENTRIES } else { VISIT_ENTRIES }).map(|entries| {
            let names: Vec<_> = entries.iter().map(|entry| entry.name().to_bytes_with_nul()).collect();
            let names = names.concat();
            if reads_ahead { Work::Warm { names } } else { Work::Visit { names } }
        });
        let goes_on = !span.ends_at(offset);
        let rest = goes_on.then(|| Work::Continue { span: span.rest(offset, taken, in_place), gap });
        let is_roomy = self.queue.bytes() < ROOMY && self.task_limit() >= FULL;
        let (first, last) = if is_roomy && !reads_ahead { (rest, None) } else { (None, rest) };
        // Subdirectories are taken in their order, so that finished runs join at once.
        for work in first.into_iter().chain(visits).chain(subdirectories).chain(last).rev() {
            self.put(Task { dir: dir.clone(), work });
        }
        goes_on
    }

    /// Closes every descriptor.
    pub fn release(&mut self) {
        self.queue.release();
        self.ranks.shrink();
    }

    /// `None` if something was skipped.
    pub fn into_whole_census(self) -> Option<Census> {
        if self.has_skipped() { None } else { Some(self.into_census()) }
    }

    pub fn into_census(self) -> Census {
        Census {
            entries: self.ranks.entries(),
            directories: self.ranks.directories(),
            complete: self.unreadable.count == 0,
            method: Method::Traversal,
            landmarks: self.ranks.into_landmarks(),
            unreadable: self.unreadable,
            vanished: self.vanished,
            cold_reads: self.waits.cold_reads(),
        }
    }
}

fn explain(errno: Errno) -> String {
    match errno {
        Errno::NAMETOOLONG => "the path is longer than PATH_MAX, where the kubelet gives up too".into(),
        _ => io::Error::from(errno).to_string(),
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;
    use crate::volume::Control;

    #[test]
    fn a_tree_that_is_wide_at_every_level_keeps_few_tasks_waiting() {
        let level = tempfile::tempdir().unwrap();
        (0..1000).for_each(|n| std::fs::create_dir(level.path().join(n.to_string())).unwrap());
        let mut batch = Batch::new();
        batch.read(std::fs::File::open(level.path()).unwrap().as_fd(), &Control::default()).unwrap();

        let mut frontier = Frontier::new(Purpose::Count);
        for depth in 0..2000 {
            let (task, _) = frontier.take().unwrap();
            let dir = Dir { path: Path::new(&"d/".repeat(depth)).into(), fd: None };
            frontier.settle(&task, &Outcome::Read(dir), &batch);
        }
        assert!(frontier.is_full() && frontier.waiting() < 40_000, "{} of 2,000,000", frontier.waiting());
    }
}

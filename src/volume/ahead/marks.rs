//! Entries between the walker and our reads, whose ctimes tell how far it has come.

use std::collections::VecDeque;
use std::time::SystemTime;

use super::judge::Stance;
use crate::volume::Landmark;

/// A mark is due after this many reads from the disk, or this many entries from the cache.
const READS_APART: u64 = 8;
const ENTRIES_APART: u64 = 256;

/// Through a cached tree we run any distance in front. Past this many marks, every other one goes.
const MOST: usize = 512;

/// A landmark, and how things stood when we had read everything before it.
#[derive(Debug)]
pub struct Mark {
    pub landmark: Landmark,
    pub made: SystemTime,
    pub stance: Stance,
    pub counts: Counts,
}

/// Our reads from the disk so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub cold: u64,
    /// Those with nothing unread before them. The others may lie any distance further on.
    pub cold_in_line: u64,
}

/// In the walker's order.
#[derive(Debug, Default)]
pub struct Marks {
    waiting: VecDeque<Mark>,
    /// The rank and cold reads of the newest mark ever made.
    newest: (u64, u64),
}

impl Marks {
    /// The rank from which the next mark is due.
    pub fn due_at(&self, cold_reads: u64) -> u64 {
        let (rank, reads_then) = self.newest;
        if cold_reads - reads_then >= READS_APART { rank + 1 } else { rank + ENTRIES_APART }
    }

    pub fn push(&mut self, mark: Mark) {
        self.newest = (mark.landmark.rank, mark.counts.cold);
        if self.waiting.len() >= MOST {
            // The oldest stays, since it is being looked at.
            let mut keep = false;
            self.waiting.retain(|_| {
                keep = !keep;
                keep
            });
        }
        self.waiting.push_back(mark);
    }

    pub fn oldest(&self) -> Option<&Mark> {
        self.waiting.front()
    }

    pub fn pop(&mut self) -> Option<Mark> {
        self.waiting.pop_front()
    }

    /// Our reads from the disk since the first mark that the walker has yet to pass.
    pub fn lead(&self, cold_reads: u64) -> u64 {
        self.oldest().map_or(0, |mark| cold_reads - mark.counts.cold)
    }
}

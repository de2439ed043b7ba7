//! An estimate of the cache that is charged to us and cannot be evicted. Pure: bytes and time in.
//!
//! What we read first counts against our memory limit, and if what cannot be evicted fills that, the kernel
//! kills the process. No counter of the kernel's shows those bytes, so we keep our own. They are of two kinds.
//! A file's inode and a block of inodes stay from when the walker changes them until they are written back.
//! A directory's inode stays for as long as the walker's cache holds any name in it, often until the unmount.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::volume::inodes::Bytes;

/// A journal commit (5 s), and the writeback that the kernel begins once our limit is reached.
const WRITTEN_AFTER: Duration = Duration::from_secs(8);

/// Charges within this time of each other share an entry.
const GRAIN: Duration = Duration::from_secs(1);

/// After the budget is spent, reading goes on once this share of it is free, so as not to start and stop.
/// Directories never take this share.
const HEADROOM: f64 = 0.2;

#[derive(Debug, Default)]
pub struct Pinned {
    budget: u64,
    directories: u64,
    unwritten: VecDeque<(Instant, u64)>,
    is_spent: bool,
}

impl Pinned {
    pub fn new(budget: u64) -> Self {
        Self { budget, ..Self::default() }
    }

    /// Adds `bytes`, and says whether there is room for more.
    pub fn charge(&mut self, bytes: Bytes, now: Instant) -> bool {
        self.directories += bytes.directories;
        self.unwritten.retain(|(at, _)| now.saturating_duration_since(*at) < WRITTEN_AFTER);
        match self.unwritten.back_mut() {
            Some((at, sum)) if now.saturating_duration_since(*at) < GRAIN => *sum += bytes.others,
            _ => self.unwritten.push_back((now, bytes.others)),
        }
        let total = self.directories + self.unwritten.iter().map(|(_, bytes)| bytes).sum::<u64>();
        let with_headroom = (self.budget as f64 * (1.0 - HEADROOM)) as u64;
        let usable = if self.is_spent { with_headroom } else { self.budget };
        self.is_spent = total >= usable || self.directories >= with_headroom;
        !self.is_spent
    }

    pub fn holds_directories(&self) -> bool {
        self.directories > 0
    }

    /// All the kernel's objects that are charged to us take `bytes`, so the directories take no more.
    pub fn bound_directories(&mut self, bytes: u64) {
        self.directories = self.directories.min(bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spent_budget_comes_back_once_enough_has_been_written() {
        let (mut pinned, start) = (Pinned::new(100), Instant::now());
        let mut charge = |others, after| pinned.charge(Bytes { directories: 0, others }, start + after);
        assert!(charge(10, Duration::ZERO) && charge(80, 2 * GRAIN));
        assert!(!charge(10, 4 * GRAIN));
        assert!(!charge(0, WRITTEN_AFTER + GRAIN));
        assert!(charge(0, WRITTEN_AFTER + 3 * GRAIN));
    }

    #[test]
    fn directories_stay_until_the_kernel_shows_that_they_have_gone() {
        let (mut pinned, start) = (Pinned::new(100), Instant::now());
        assert!(!pinned.charge(Bytes { directories: 85, others: 0 }, start));
        let tomorrow = start + Duration::from_secs(86_400);
        pinned.bound_directories(200);
        assert!(!pinned.charge(Bytes::default(), tomorrow));
        pinned.bound_directories(5);
        assert!(pinned.charge(Bytes::default(), tomorrow));
    }
}

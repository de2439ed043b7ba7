//! An estimate of the cache that is charged to us and cannot be evicted. Pure: bytes and time in.
//!
//! What we read first counts against our memory limit. Once the walker has changed an inode, it and its
//! block stay until they are written back. If they fill the limit, the kernel's next allocation for a
//! directory block kills the process. No counter of the kernel's shows those bytes, so we keep our own.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A journal commit (5 s), the age at which dirty data is written (30 s), and a round of writeback (5 s).
const WRITTEN_AFTER: Duration = Duration::from_secs(40);

/// Charges within this time of each other share an entry.
const GRAIN: Duration = Duration::from_secs(1);

/// After the budget is spent, reading goes on once this share of it is free, so as not to start and stop.
const HEADROOM: f64 = 0.2;

#[derive(Debug, Default)]
pub struct Pinned {
    budget: u64,
    charges: VecDeque<(Instant, u64)>,
    is_spent: bool,
}

impl Pinned {
    pub fn new(budget: u64) -> Self {
        Self { budget, ..Self::default() }
    }

    /// Adds `bytes`, and says whether there is room for more.
    pub fn charge(&mut self, bytes: u64, now: Instant) -> bool {
        self.charges.retain(|(at, _)| now.saturating_duration_since(*at) < WRITTEN_AFTER);
        match self.charges.back_mut() {
            Some((at, sum)) if now.saturating_duration_since(*at) < GRAIN => *sum += bytes,
            _ => self.charges.push_back((now, bytes)),
        }
        let total: u64 = self.charges.iter().map(|(_, bytes)| bytes).sum();
        let usable = if self.is_spent { 1.0 - HEADROOM } else { 1.0 };
        self.is_spent = total as f64 >= self.budget as f64 * usable;
        !self.is_spent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spent_budget_comes_back_once_enough_has_been_written() {
        let (mut pinned, start) = (Pinned::new(100), Instant::now());
        let mut charge = |bytes, second| pinned.charge(bytes, start + Duration::from_secs(second));
        assert!(charge(10, 0) && charge(80, 5));
        assert!(!charge(10, 10));
        assert!(!charge(0, 41));
        assert!(charge(0, 46));
    }
}

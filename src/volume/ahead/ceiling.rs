//! The limits for a whole node: its disks share a link and a quota, and what we read shares our memory.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::pinned::Pinned;
use crate::volume::crew::UNPOISONED;
use crate::volume::inodes::Bytes;

#[derive(Debug)]
pub struct Ceiling {
    reads: usize,
    taken: Mutex<Taken>,
    pinned: Mutex<Pinned>,
}

#[derive(Debug, Default)]
struct Taken {
    reads: usize,
    /// Leases that want any reads.
    claimants: usize,
}

/// One volume's part of a [`Ceiling`], given back when dropped.
#[derive(Debug)]
pub struct Lease {
    ceiling: Arc<Ceiling>,
    held: usize,
    is_claiming: bool,
}

impl Ceiling {
    /// At most `reads` in flight. `cache_bytes` is the process's memory limit, less what it needs itself.
    pub fn new(reads: usize, cache_bytes: u64) -> Arc<Self> {
        Arc::new(Self { reads, taken: Mutex::default(), pinned: Mutex::new(Pinned::new(cache_bytes)) })
    }

    /// Takes back the memory of directories that the kernel has dropped, as it does at an unmount. Call it before
    /// any traversal, whose own cache would hide that. `kernel_bytes` is all that the kernel's objects cost us.
    pub fn reckon(&self, kernel_bytes: impl FnOnce() -> Option<u64>) {
        let mut pinned = self.pinned.lock().expect(UNPOISONED);
        if let Some(bytes) = pinned.holds_directories().then(kernel_bytes).flatten() {
            pinned.bound_directories(bytes);
        }
    }

    pub(super) fn lease(self: &Arc<Self>) -> Lease {
        Lease { ceiling: self.clone(), held: 0, is_claiming: false }
    }
}

impl Lease {
    /// Records inodes that we have brought into the cache, and says whether there is room for more.
    pub fn pin(&self, bytes: Bytes, now: Instant) -> bool {
        self.ceiling.pinned.lock().expect(UNPOISONED).charge(bytes, now)
    }

    /// Gives how many reads may be in flight from now on: `wanted`, or an even share if that is less.
    /// Those that are `in_flight` stay taken until a later call finds them done.
    pub fn renew(&mut self, wanted: usize, in_flight: usize) -> usize {
        let mut taken = self.ceiling.taken.lock().expect(UNPOISONED);
        taken.reads -= self.held;
        taken.claimants -= usize::from(self.is_claiming);
        self.is_claiming = wanted > 0;
        taken.claimants += usize::from(self.is_claiming);
        let share = self.ceiling.reads.div_ceil(taken.claimants.max(1));
        let allowed = wanted.min(share).min(self.ceiling.reads.saturating_sub(taken.reads));
        self.held = allowed.max(in_flight);
        taken.reads += self.held;
        allowed
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.renew(0, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newcomer_gets_its_share_as_the_reads_of_others_return() {
        let ceiling = Ceiling::new(32, 0);
        let (mut first, mut second) = (ceiling.lease(), ceiling.lease());
        assert_eq!(first.renew(40, 0), 32);
        assert_eq!(second.renew(40, 0), 0);
        assert_eq!(first.renew(40, 30), 16);
        assert_eq!(second.renew(40, 0), 2);
        assert_eq!(first.renew(40, 16), 16);
        assert_eq!(second.renew(40, 2), 16);
        drop(first);
        assert_eq!(second.renew(40, 16), 32);
    }
}

//! Watching and stopping work on a volume from another thread.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use rustix::io::Errno;

use super::Position;
use super::crew::UNPOISONED;

/// Shared between the threads that work on a volume and whoever watches them.
#[derive(Debug, Default)]
pub struct Control {
    stopped: AtomicBool,
    calls: AtomicU64,
    reads: AtomicU64,
    entries: AtomicU64,
    walker: Mutex<Option<Position>>,
}

impl Control {
    /// Makes every thread start no new call and close what it holds. Safe in a signal handler.
    pub fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    /// Rises with each finished system call or small batch of them, so it stands still on a hung mount.
    pub fn calls(&self) -> u64 {
        self.calls.load(Relaxed)
    }

    /// Directory reads so far.
    pub fn reads(&self) -> u64 {
        self.reads.load(Relaxed)
    }

    /// Entries that the census has counted so far, its earlier slices included.
    pub fn entries(&self) -> u64 {
        self.entries.load(Relaxed)
    }

    /// Where reading ahead last found the walker.
    pub fn walker(&self) -> Option<Position> {
        *self.walker.lock().expect(UNPOISONED)
    }

    pub(super) fn set_walker(&self, position: Option<Position>) {
        *self.walker.lock().expect(UNPOISONED) = position;
    }

    /// Records a finished call.
    pub fn count_call(&self) {
        self.calls.fetch_add(1, Relaxed);
    }

    pub(super) fn count_read(&self) {
        self.reads.fetch_add(1, Relaxed);
        self.count_call();
    }

    pub(super) fn set_entries(&self, entries: u64) {
        self.entries.store(entries, Relaxed);
    }

    /// Asked before each call.
    pub(super) fn proceed(&self) -> Result<(), Errno> {
        if self.is_stopped() { Err(Errno::CANCELED) } else { Ok(()) }
    }
}

//! How many reads to have in flight. Pure: latencies in, a number out.
//!
//! Up to some depth a disk answers each read as fast as one alone. Past it, reads only queue, and the
//! walker's own and a running pod's queue with them. So the depth rises until latency does, as in TCP Vegas.

use crate::volume::waits::Medians;

/// Who else needs the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    /// Only the walker: fill the disk.
    Eager,
    /// A running pod too: take only what adds no latency.
    Gentle,
}

struct Limits {
    most: usize,
    /// Below this multiple of the quietest latency, the depth rises.
    room: f64,
    /// Above this multiple, it falls.
    queue: f64,
    /// Medians to let pass after a fall, before the next rise.
    hold: u32,
}

/// In flight for one walker. They keep it fed at 5 ms each.
pub const MOST_READS_AHEAD: usize = 32;

/// A short queue makes sure that a capped disk is never idle.
const EAGER: Limits = Limits { most: MOST_READS_AHEAD, room: 2.0, queue: 3.0, hold: 0 };

/// A rise may cost the pod a median or two of slower reads. The hold keeps those out of its 99th percentile.
const GENTLE: Limits = Limits { most: 4, room: 1.1, queue: 1.25, hold: 300 };

impl Manner {
    fn limits(self) -> Limits {
        match self {
            Self::Eager => EAGER,
            Self::Gentle => GENTLE,
        }
    }

    pub(super) fn most_threads(self) -> usize {
        self.limits().most
    }
}

#[derive(Debug)]
pub struct Depth {
    manner: Manner,
    reads: usize,
    medians: Medians,
    quietest: f64,
    held_for: u32,
}

impl Depth {
    pub fn new(manner: Manner) -> Self {
        Self { manner, reads: 1, medians: Medians::default(), quietest: f64::INFINITY, held_for: 0 }
    }

    pub fn reads(&self) -> usize {
        self.reads
    }

    /// Takes the seconds that one read took.
    pub fn record(&mut self, seconds: f64) {
        let Some(median) = self.medians.push(seconds) else { return };
        let limits = self.manner.limits();
        self.quietest = self.quietest.min(median);
        self.held_for = self.held_for.saturating_sub(1);
        if median > limits.queue * self.quietest {
            self.reads = (self.reads - self.reads.div_ceil(8)).max(1);
            self.held_for = limits.hold;
        } else if median < limits.room * self.quietest && self.held_for == 0 {
            self.reads = (self.reads + self.reads.div_ceil(4)).min(limits.most);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The depth at each of 30,000 reads, on a disk of 1 ms that has `others` in flight as well.
    fn depths(manner: Manner, iops: f64, others: usize) -> Vec<usize> {
        let mut depth = Depth::new(manner);
        let read = |_| {
            depth.record(f64::max(0.001, (depth.reads() + others) as f64 / iops));
            depth.reads()
        };
        (0..30_000).map(read).collect()
    }

    #[test]
    fn an_eager_depth_fills_the_disk_and_keeps_its_queue_short() {
        for (iops, expected) in [(64_000.0, 32..=32), (3000.0, 3..=9), (500.0, 1..=3)] {
            assert!(depths(Manner::Eager, iops, 0)[500..].iter().all(|it| expected.contains(it)), "{iops}");
        }
    }

    #[test]
    fn a_gentle_depth_takes_spare_room_and_seldom_tries_for_more() {
        assert_eq!(depths(Manner::Gentle, 16_000.0, 1).last(), Some(&4));
        let crowding = depths(Manner::Gentle, 2000.0, 1).into_iter().filter(|&depth| depth > 1).count();
        assert!((1..150).contains(&crowding), "{crowding}");
    }
}

//! What a traversal's waits for the storage say about a walker that reads one block at a time.
//!
//! Our own threads queue behind each other, which such a walker never does. So its latency is that of our
//! quietest moment. A cap on operations a second can make it slower still, and shows in our throughput.
//! A disk at its cap never has a quiet moment, so a long traversal makes one: see [`Waits::want_a_lull`].

use super::ColdReads;

/// Waits to a median. Fewer would let a few lucky reads pass for the storage's latency.
const WINDOW: usize = 15;

/// Waits that average this many times the quietest were spent in a queue.
const QUEUED: f64 = 1.5;

/// Seconds of a disk's time after which a lull is too short to matter.
const WORTH_A_LULL: f64 = 1.0;

/// Seconds of a thread's time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effort {
    pub running: f64,
    pub waiting: f64,
    /// What it read from block devices meanwhile, in sectors.
    pub blocks: libc::c_long,
}

impl Effort {
    pub fn is_mostly_waiting(self) -> bool {
        self.waiting > self.running
    }
}

/// The medians of a series of waits, one for each [`WINDOW`] of them.
#[derive(Debug, Default)]
pub struct Medians(Vec<f64>);

impl Medians {
    pub fn push(&mut self, seconds: f64) -> Option<f64> {
        self.0.push(seconds);
        if self.0.len() < WINDOW {
            return None;
        }
        let median = median(&mut self.0);
        self.0.clear();
        median
    }
}

fn median(values: &mut [f64]) -> Option<f64> {
    values.sort_unstable_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

#[derive(Debug, Default)]
pub struct Waits {
    count: u64,
    /// The sum of all threads' waits.
    waited: f64,
    /// Seconds for which the storage had something of ours to do.
    busy: f64,
    medians: Medians,
    quietest: Option<f64>,
    /// Waits in a row, up to two windows, that had the storage to themselves. A whole window lies among them.
    lone_waits: usize,
    pub evidence: Evidence,
}

/// What shows that a thread has needed the storage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Evidence {
    #[default]
    Sleep,
    /// The kernel counts this filesystem's block reads, which tells them from any other sleep.
    Blocks,
    /// Makes a cached tree pass for a cold one.
    #[cfg(test)]
    Anything,
}

impl Waits {
    /// Takes the effort of one of `working` threads. Gives the seconds that it waited for the storage, if it did.
    pub fn record(&mut self, effort: Effort, working: usize) -> Option<f64> {
        if effort.blocks > 0 && self.evidence == Evidence::Sleep {
            self.evidence = Evidence::Blocks;
        }
        let is_cold = match self.evidence {
            Evidence::Sleep => effort.is_mostly_waiting(),
            Evidence::Blocks => effort.blocks > 0,
            #[cfg(test)]
            Evidence::Anything => true,
        };
        if !is_cold {
            return None;
        }
        if self.lone_waits < 2 * WINDOW {
            self.lone_waits = if working == 1 { self.lone_waits + 1 } else { 0 };
        }
        self.count += 1;
        self.waited += effort.waiting;
        self.busy += effort.waiting / working as f64;
        if let Some(median) = self.medians.push(effort.waiting) {
            self.quietest = Some(self.quietest.map_or(median, |quietest| quietest.min(median)));
        }
        Some(effort.waiting)
    }

    /// Whether one thread should work alone for now, so that the latency can be told from the queue.
    pub fn want_a_lull(&self) -> bool {
        self.evidence == Evidence::Blocks && self.busy >= WORTH_A_LULL && self.lone_waits < 2 * WINDOW
    }

    pub fn cold_reads(&self) -> Option<ColdReads> {
        let (latency, count) = (self.quietest?, self.count as f64);
        Some(ColdReads {
            count: self.count,
            seconds_each: latency.max(self.busy / count),
            most_a_second: (self.waited / count > QUEUED * latency).then(|| count / self.busy),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Milliseconds for each read and thousands of them a second, after 30 reads alone at 1 ms and 3,000 at
    /// `crowded_ms` among 20 threads.
    fn estimate(crowded_ms: f64) -> (f64, Option<f64>) {
        let mut waits = Waits::default();
        for (reads, ms, threads) in [(30, 1.0, 1), (3000, crowded_ms, 20)] {
            for _ in 0..reads {
                waits.record(Effort { running: 0.0, waiting: ms / 1e3, blocks: 8 }, threads);
            }
        }
        let reads = waits.cold_reads().unwrap();
        let tenths = |value: f64| (value * 10.0).round() / 10.0;
        (tenths(reads.seconds_each * 1e3), reads.most_a_second.map(|cap| tenths(cap / 1e3)))
    }

    #[test]
    fn our_own_queue_is_not_latency_but_a_low_cap_is() {
        assert_eq!(estimate(1.1), (1.0, None));
        assert_eq!(estimate(7.0), (1.0, Some(2.8)));
        assert_eq!(estimate(40.0), (2.0, Some(0.5)));
    }

    #[test]
    fn a_disk_that_is_always_at_its_cap_gets_one_lull_which_shows_its_latency() {
        let (mut waits, mut lone_reads) = (Waits::default(), 0);
        for _ in 0..10_000 {
            let (waiting, threads) = if waits.want_a_lull() { (0.001, 1) } else { (0.02, 60) };
            lone_reads += usize::from(threads == 1);
            waits.record(Effort { running: 0.0, waiting, blocks: 8 }, threads);
        }
        assert_eq!((waits.cold_reads().unwrap().seconds_each, lone_reads), (0.001, 2 * WINDOW));
    }

    #[test]
    fn where_blocks_are_counted_a_wait_for_another_threads_read_is_not_a_read() {
        let (mut waits, slept) = (Waits::default(), Effort { running: 0.0, waiting: 0.001, blocks: 0 });
        assert!(waits.record(slept, 1).is_some());
        assert!(waits.record(Effort { blocks: 8, ..slept }, 1).is_some());
        assert!(waits.record(slept, 1).is_none());
        assert_eq!(waits.cold_reads(), None);
    }
}

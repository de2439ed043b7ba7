//! What a traversal's waits for the storage say about a walker that reads one block at a time.
//!
//! Our own threads queue behind each other, which such a walker never does. So its latency is that of our
//! quietest moment. A cap on operations a second can make it slower still, and shows in our throughput.

use super::ColdReads;
use super::pace::Effort;

/// Waits to a median. Fewer would let a few lucky reads pass for the storage's latency.
const WINDOW: usize = 15;

/// Threads multiply so fast that a slow disk has a queue within the first window, but not for this many waits.
const FIRST: usize = 5;

/// Waits that average this many times the quietest were spent in a queue.
const QUEUED: f64 = 1.5;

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
    first: [f64; FIRST],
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
        if let Some(first) = self.first.get_mut(self.count as usize) {
            *first = effort.waiting;
        }
        self.count += 1;
        self.waited += effort.waiting;
        self.busy += effort.waiting / working as f64;
        if let Some(median) = self.medians.push(effort.waiting) {
            self.quietest = Some(self.quietest.map_or(median, |quietest| quietest.min(median)));
        }
        Some(effort.waiting)
    }

    pub fn cold_reads(&self) -> Option<ColdReads> {
        let (quietest, count) = (self.quietest?, self.count as f64);
        let has_queued = self.waited / count > QUEUED * quietest;
        let latency = if has_queued { quietest.min(median(&mut { self.first })?) } else { quietest };
        Some(ColdReads {
            count: self.count,
            seconds_each: latency.max(self.busy / count),
            most_a_second: has_queued.then(|| count / self.busy),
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
    fn a_queue_that_builds_from_the_second_read_on_is_not_latency_either() {
        let mut waits = Waits::default();
        for read in 0..3000 {
            let queue = read.min(60);
            waits.record(
                Effort { running: 0.0, waiting: 0.001 + 0.0003 * queue as f64, blocks: 8 },
                queue + 1,
            );
        }
        assert!(waits.cold_reads().unwrap().seconds_each < 0.002);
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

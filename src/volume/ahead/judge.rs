//! Whether reading ahead helps. Pure: the walker's own ctimes in, a stance out.
//!
//! It does not when the disk is at its cap anyway, or when our memory is too small to keep a block until
//! the walker comes. Neither can be seen directly, so the walker's speed decides. A walker that is far faster
//! than the disk's latency allows needs no more proof. Otherwise we stand back for a moment, and compare.

/// Seconds of leading before the first verdict, and before one after a rest.
const FIRST_LEAD: f64 = 1.0;
const RETRY_LEAD: f64 = 0.5;
/// Each comparison that leading wins makes the next one this much later, since a trial costs the walker time.
const TRUST: f64 = 4.0;
const LONGEST_LEAD: f64 = 32.0;
/// Seconds of following that give a speed to compare with.
const TRIAL: f64 = 0.25;
/// Seconds of following after a lost comparison. They double, so that one unlucky verdict costs little.
const FIRST_REST: f64 = 2.0;
const LONGEST_REST: f64 = 64.0;
/// The speed-up that counts as help, given how uneven a tree is.
const WORTHWHILE: f64 = 1.1;
/// The estimated speed-up that needs no trial.
const BEYOND_DOUBT: f64 = 2.0;
/// A walker that would have waited for less than this share of its time is reading from the cache.
const CACHED: f64 = 0.02;
/// A directory costs a walker about as much as this many files, between a cold disk and a warm one.
const DIRECTORY_WEIGHT: f64 = 16.0;
/// A walker alone needs at most a read for each directory and one for this many files.
const FILES_PER_READ: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stance {
    /// Read in front of the walker.
    Lead,
    /// Read what the walker has brought into the cache, which counts it at no cost to the disk.
    Follow,
}

/// The walker at a mark.
#[derive(Clone, Copy, Debug)]
pub struct Passage {
    /// The mark's ctime, in seconds.
    pub at: f64,
    pub rank: u64,
    pub directories: u64,
    /// Our reads from the disk by the time we made the mark.
    pub cold_reads: u64,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    Leading,
    /// With the walker's speed while we led.
    Trial(f64),
    Resting,
}

#[derive(Debug)]
pub struct Judge {
    phase: Phase,
    /// The first passage of this phase.
    first: Option<Passage>,
    lead_for: f64,
    rest_for: f64,
}

impl Judge {
    pub fn new() -> Self {
        Self { phase: Phase::Leading, first: None, lead_for: FIRST_LEAD, rest_for: FIRST_REST }
    }

    pub fn stance(&self) -> Stance {
        match self.phase {
            Phase::Leading => Stance::Lead,
            Phase::Trial(_) | Phase::Resting => Stance::Follow,
        }
    }

    /// Forgets the passages of this phase so far.
    pub fn start_over(&mut self) {
        self.first = None;
    }

    /// Takes the passage of a mark that was made in the present stance, and the disk's latency in seconds.
    pub fn record(&mut self, last: Passage, latency: f64) {
        let first = *self.first.get_or_insert(last);
        let seconds = last.at - first.at;
        let (entries, directories) = (last.rank - first.rank, last.directories - first.directories);
        let speed = (entries as f64 + DIRECTORY_WEIGHT * directories as f64) / seconds;
        self.phase = match self.phase {
            Phase::Leading if seconds >= self.lead_for => {
                // Reads beyond what a walker could need are of blocks that we lost and read again.
                let spared = (last.cold_reads - first.cold_reads).min(directories + entries / FILES_PER_READ);
                let gain = spared as f64 * latency / seconds;
                if (CACHED..BEYOND_DOUBT).contains(&gain) { Phase::Trial(speed) } else { Phase::Leading }
            }
            Phase::Trial(led) if seconds >= TRIAL && led >= WORTHWHILE * speed => {
                (self.lead_for, self.rest_for) = ((self.lead_for * TRUST).min(LONGEST_LEAD), FIRST_REST);
                Phase::Leading
            }
            Phase::Trial(_) if seconds >= TRIAL => Phase::Resting,
            Phase::Resting if seconds >= self.rest_for => {
                (self.lead_for, self.rest_for) = (RETRY_LEAD, (self.rest_for * 2.0).min(LONGEST_REST));
                Phase::Leading
            }
            _ => return,
        };
        self.first = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of 100 s spent leading, on a disk of 1 ms. The walker takes these milliseconds for each
    /// directory when we lead and when we follow, and leading takes us `reads` for each.
    fn share_led(led_ms: f64, alone_ms: f64, reads: u64) -> f64 {
        let (mut judge, mut led) = (Judge::new(), 0.0);
        let mut passage = Passage { at: 0.0, rank: 0, directories: 0, cold_reads: 0 };
        while passage.at < 100.0 {
            if judge.stance() == Stance::Lead {
                passage.at += led_ms / 1e3;
                passage.cold_reads += reads;
                led += led_ms / 1e3;
            } else {
                passage.at += alone_ms / 1e3;
            }
            passage.rank += 8;
            passage.directories += 1;
            judge.record(passage, 0.001);
        }
        led / passage.at
    }

    #[test]
    fn a_plain_gain_and_a_cached_volume_need_no_trial() {
        assert_eq!(share_led(0.2, 1.2, 1), 1.0);
        assert_eq!(share_led(0.1, 0.1, 0), 1.0);
    }

    #[test]
    fn a_modest_gain_is_checked_now_and_then() {
        assert!((0.98..1.0).contains(&share_led(0.8, 1.2, 1)));
    }

    #[test]
    fn no_gain_or_a_loss_makes_us_follow_however_busy_we_were() {
        for (led_ms, reads) in [(1.2, 1), (1.8, 1), (1.8, 10)] {
            assert!((0.01..0.05).contains(&share_led(led_ms, 1.2, reads)), "{led_ms} {reads}");
        }
    }
}

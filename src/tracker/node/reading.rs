//! What reading ahead of one walk has shown. Its census comes only just before the walk's end, so until then
//! the walk's progress and its stalls are known from here.

use crate::time::{Offset, Steady};
use crate::tracker::walk::Progress;
use crate::volume::Position;

/// News comes at least every second. After a longer gap the agent has not run, or reading has ended.
const LONGEST_GAP: f64 = 1.5;
/// A walker that passes nothing for this many seconds stands still.
const STALL_SECONDS: f64 = 2.0;
/// A pace over fewer seconds than this is mostly the error of the stamps.
const LEAST_SECONDS: f64 = 0.2;
/// A saving of less than this, or of less than this share of the walk, is within the error of the estimate.
const LEAST_SAVED: f64 = 1.0;
const LEAST_SAVED_SHARE: f64 = 0.1;
/// Seconds for a read from a disk on which a walker spends about as long computing as waiting.
const FAST_READ: f64 = 0.000_25;
/// A running walk is never shown as done.
const NEARLY_ALL: f64 = 0.999;

/// From the worker that reads ahead.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum News {
    /// It is at work, and has perhaps found the walker.
    Working(Option<Position>, Offset),
    Ended(Stage),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// It has not begun, or was stopped and may begin again.
    #[default]
    Idle,
    Working,
    /// It has counted the volume, or has given way to a plain census.
    Over,
    /// It has read to the end without a count. A census would take the disk from the walker, and must wait.
    Uncounted,
}

#[derive(Clone, Copy, Debug)]
struct Passage {
    position: Position,
    at: Steady,
}

#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub stage: Stage,
    began: Steady,
    heard: Steady,
    /// The first and the last passage since it began. What was stamped earlier only shows it catching up.
    passages: Option<(Passage, Passage)>,
    /// Seconds since the last passage, for which the agent has been running.
    quiet: f64,
    /// Seconds for which the walker stood still before it went on.
    pub stalled: f64,
    /// The most that the walker has been in front of one that waits for each read itself, in seconds.
    gained: f64,
}

impl Reading {
    /// Returns the walker's rank if the news shows that it has moved.
    pub fn hear(&mut self, news: News, now: Steady) -> Option<u64> {
        let (position, offset) = match news {
            News::Working(position, offset) => (position, offset),
            News::Ended(stage) => {
                self.stage = stage;
                return None;
            }
        };
        if self.stage != Stage::Working {
            (self.stage, self.began, self.heard, self.passages) = (Stage::Working, now, now, None);
        }
        let gap = now.since(self.heard).min(LONGEST_GAP);
        self.heard = now;
        let passage = position.map(|position| Passage { position, at: offset.steady(position.stamped) });
        let Some(passage) = passage.filter(|passage| self.is_a_move(passage)) else {
            self.quiet += gap;
            return None;
        };
        if self.passages.is_some() && self.quiet >= STALL_SECONDS {
            self.stalled += self.quiet;
        }
        self.quiet = 0.0;
        if let Some(reads) = passage.position.cold_reads {
            let one_at_a_time = reads.count as f64 * reads.seconds_each;
            self.gained = self.gained.max(one_at_a_time - (passage.at - self.began));
        }
        self.passages = Some((self.passages.map_or(passage, |(first, _)| first), passage));
        Some(passage.position.rank)
    }

    fn is_a_move(&self, passage: &Passage) -> bool {
        passage.at > self.began
            && self.passages.is_none_or(|(_, last)| passage.position.rank > last.position.rank)
    }

    pub fn has_found_a_fast_disk(&self) -> bool {
        let reads = self.passages.and_then(|(_, last)| last.position.cold_reads);
        reads.is_some_and(|reads| reads.seconds_each < FAST_READ)
    }

    /// An estimate of what a walk of `seconds` was spared. It errs low: a walker alone has to compute too.
    pub fn saved(&self, seconds: f64) -> Option<f64> {
        (self.gained >= LEAST_SAVED.max(LEAST_SAVED_SHARE * seconds)).then_some(self.gained)
    }

    /// How far the walker is among `total` entries. There is no telling once it has gone past that many.
    pub fn progress(&self, total: u64, now: Steady) -> Option<Progress> {
        let (first, last) = self.passages.filter(|_| now - self.heard < LONGEST_GAP)?;
        let left = total.checked_sub(last.position.rank).filter(|_| last.position.is_exact)?;
        if last.at - first.at < LEAST_SECONDS {
            return None;
        }
        // A stall lengthens the estimate while it lasts.
        let seconds = (last.at - first.at - self.stalled).max(LEAST_SECONDS) + self.quiet;
        let per_second = (last.position.rank - first.position.rank) as f64 / seconds;
        let ratio = (last.position.rank as f64 / total as f64).min(NEARLY_ALL);
        Some(Progress { ratio, remaining_seconds: left as f64 / per_second })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volume::trail::fake::at;

    fn position(rank: u64, stamped: f64) -> Position {
        Position { rank, is_exact: true, stamped: at(stamped), cold_reads: None }
    }

    fn hear(reading: &mut Reading, position: Position, now: f64) -> Option<u64> {
        reading.hear(News::Working(Some(position), Offset(0.0)), at(now))
    }

    /// It began at 10 s, and by 13 s the walker had passed 100 entries a second.
    fn under_way() -> Reading {
        let mut reading = Reading::default();
        reading.hear(News::Working(None, Offset(0.0)), at(10.0));
        for second in 1..=3 {
            let now = 10.0 + second as f64;
            hear(&mut reading, position(100 * second, now), now);
        }
        reading
    }

    #[test]
    fn progress_needs_fresh_news_an_exact_rank_and_a_total_that_still_holds() {
        let mut reading = under_way();
        assert_eq!(reading.progress(1000, at(13.0)), Some(Progress { ratio: 0.3, remaining_seconds: 7.0 }));
        assert_eq!(reading.progress(1000, at(20.0)), None);
        assert_eq!(reading.progress(200, at(13.0)), None);
        hear(&mut reading, Position { is_exact: false, ..position(400, 14.0) }, 14.0);
        assert_eq!(reading.progress(1000, at(14.0)), None);
    }

    #[test]
    fn catching_up_is_no_move_of_the_walker() {
        let mut reading = Reading::default();
        assert_eq!(hear(&mut reading, position(100, 2.0), 10.0), None);
        assert_eq!(hear(&mut reading, position(500, 9.0), 10.5), None);
        assert_eq!(hear(&mut reading, position(600, 10.9), 11.0), Some(600));
    }

    #[test]
    fn a_walker_that_stands_still_is_a_stall_and_a_pause_of_the_agent_is_not() {
        let (mut stuck, mut paused) = (under_way(), under_way());
        for now in 14..=23 {
            hear(&mut stuck, position(300, 13.0), now.into());
        }
        hear(&mut stuck, position(400, 24.0), 24.0);
        hear(&mut paused, position(300, 13.0), 23.0);
        hear(&mut paused, position(1400, 24.0), 24.0);
        assert_eq!((stuck.stalled, paused.stalled), (10.0, 0.0));
    }
}

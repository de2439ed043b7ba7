//! The landmarks that a walk has been seen to pass: its pace, its stalls, and how far it is.

use crate::volume::Census;
use crate::volume::trail::LISTING;

/// A stretch is a stall if it takes this many times the usual pace, and this many seconds more.
const STALL_FACTOR: f64 = 8.0;
const STALL_SECONDS: f64 = 0.5;
/// Stalls that come more often than this are the storage's way, and will be there at the next start too.
const MOST_STALLS: usize = 3;

/// A running walk is never shown as done.
const NEARLY_ALL: f64 = 0.999;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub rank: u64,
    pub directories: u64,
    /// From any fixed moment.
    pub seconds: f64,
}

impl Point {
    pub fn first_visit(seconds: f64) -> Self {
        Self { rank: 1, directories: 0, seconds }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    pub ratio: f64,
    /// An estimate, from the pace so far.
    pub remaining_seconds: f64,
}

/// So many entries took so many seconds, stalls aside.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    pub entries: u64,
    pub seconds: f64,
}

/// What is known of the walk since the track's last point.
#[derive(Clone, Copy, Debug)]
pub struct Since {
    pub seconds: f64,
    /// It had not reached this rank `unchecked` seconds ago.
    pub before: Option<u64>,
    pub unchecked: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Track(Vec<Point>);

impl Track {
    pub fn push(&mut self, point: Point) {
        if self.0.last().is_none_or(|last| point.rank > last.rank && point.seconds >= last.seconds) {
            self.0.push(point);
        }
    }

    pub fn first(&self) -> Option<Point> {
        self.0.first().copied()
    }

    pub fn last(&self) -> Option<Point> {
        self.0.last().copied()
    }

    /// The seconds for which the walk stood still, as it does while the storage hangs.
    pub fn stalled(&self) -> f64 {
        let stretch =
            |pair: &[Point]| ((pair[1].rank - pair[0].rank) as f64, pair[1].seconds - pair[0].seconds);
        let mut stretches: Vec<_> = self.0.windows(2).map(stretch).collect();
        stretches.sort_by(|a, b| (a.1 / a.0).total_cmp(&(b.1 / b.0)));
        // The usual pace is the one that half of the entries kept up.
        let mut left = stretches.iter().map(|(entries, _)| entries).sum::<f64>() / 2.0;
        let Some(usual) = stretches.iter().find_map(|(entries, seconds)| {
            left -= entries;
            (left <= 0.0).then(|| seconds / entries)
        }) else {
            return 0.0;
        };
        stretches.retain(|(entries, seconds)| *seconds > STALL_SECONDS + STALL_FACTOR * usual * entries);
        let mut stalls: Vec<_> =
            stretches.iter().map(|(entries, seconds)| seconds - usual * entries).collect();
        stalls.sort_by(|a, b| b.total_cmp(a));
        stalls.iter().take(MOST_STALLS).fold(0.0, |sum, stall| sum + stall)
    }

    pub fn pace(&self) -> Option<Pace> {
        let (first, last) = (self.first()?, self.last()?);
        let seconds = last.seconds - first.seconds - self.stalled();
        (seconds > 0.0).then_some(Pace { entries: last.rank - first.rank, seconds })
    }

    pub fn progress(&self, since: Since, census: &Census) -> Option<Progress> {
        let (first, last, pace) = (self.first()?, self.last()?, self.pace().filter(|_| census.complete)?);
        let total = census.entries.max(last.rank) as f64;
        let per_second = pace.entries as f64 / pace.seconds;
        // Between landmarks, assume the pace so far, but not past one that it is known not to have reached.
        let limit =
            since.before.map_or(total, |rank| rank.max(last.rank) as f64 + since.unchecked * per_second);
        let rank = (last.rank as f64 + since.seconds * per_second).min(limit).min(total);
        let work_done = rank - first.rank as f64 + LISTING * (last.directories - first.directories) as f64;
        let work_left = total - rank + LISTING * census.directories.saturating_sub(last.directories) as f64;
        let remaining_seconds = work_left * (pace.seconds + since.seconds) / work_done;
        Some(Progress { ratio: (rank / total).min(NEARLY_ALL), remaining_seconds })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn track(points: impl IntoIterator<Item = (u64, f64)>) -> Track {
        let mut track = Track::default();
        points.into_iter().for_each(|(rank, seconds)| track.push(Point { rank, directories: 0, seconds }));
        track
    }

    fn progress(track: &Track, seconds: f64, before: u64, unchecked: f64) -> Option<(f64, f64)> {
        let census = Census { entries: 1000, complete: true, ..Census::default() };
        let progress = track.progress(Since { seconds, before: Some(before), unchecked }, &census)?;
        Some((progress.ratio, progress.remaining_seconds))
    }

    #[test]
    fn a_stall_holds_the_percentage_and_lengthens_the_estimate() {
        let moving = track([(0, 0.0), (200, 2.0)]);
        assert_eq!(progress(&moving, 0.5, 300, 0.0), Some((0.25, 7.5)));
        assert_eq!(progress(&moving, 28.0, 300, 0.0), Some((0.3, 70.0)));
        assert_eq!(progress(&track([(0, 0.0)]), 5.0, 100, 0.0), None);
    }

    #[test]
    fn a_moving_walk_is_not_held_at_a_landmark_that_it_has_passed_since_the_search() {
        assert_eq!(progress(&track([(0, 0.0), (200, 2.0)]), 0.5, 210, 0.45), Some((0.25, 7.5)));
    }

    #[test]
    fn a_hang_that_is_over_is_no_part_of_the_pace() {
        let hung = track([(0, 0.0), (100, 1.0), (200, 27.0), (300, 28.0), (400, 29.0)]);
        assert_eq!((hung.stalled(), hung.pace()), (25.0, Some(Pace { entries: 400, seconds: 4.0 })));
        assert_eq!(progress(&hung, 0.0, 500, 0.0), Some((0.4, 6.0)));
    }

    #[test]
    fn storage_that_always_stutters_keeps_most_of_its_stalls() {
        let stuttering = track((0..=300).map(|n| (n * 10, n as f64 * 0.01 + (n / 10) as f64 * 2.0)));
        assert!((stuttering.stalled() - 6.0).abs() < 0.01, "{} of 60 s", stuttering.stalled());
    }
}

//! How far a running walk has got, by the landmarks' stamps.

use super::Mark;
use crate::time::StorageTime;
use crate::volume::{Landmark, Stamp};

/// The most landmarks that one search reads, however many of them turn out to say nothing.
const MOST_STATS: usize = 96;

/// The furthest point that a chown is known to have passed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Front {
    /// 0 until a landmark is reached.
    pub rank: u64,
    pub directories: u64,
    pub ctime: StorageTime,
    /// The rank of the next landmark that the chown is known not to have reached.
    pub before: Option<u64>,
}

impl Front {
    pub fn at_start(ctime: StorageTime) -> Self {
        Self { rank: 0, directories: 0, ctime, before: None }
    }

    /// Moves past the landmarks that have been stamped since.
    ///
    /// The search gallops from the last position and demands ever later ctimes. That finds the nearest
    /// edge, which is this chown's even when another node's chown is ahead of it on a shared volume.
    pub fn advanced(
        mut self,
        landmarks: &[Landmark],
        mark: Mark,
        mut stamp: impl FnMut(&Landmark) -> Option<Stamp>,
    ) -> Self {
        let (mut low, mut high) = (landmarks.partition_point(|it| it.rank <= self.rank), landmarks.len());
        let mut stride = Some(1);
        let mut stats = 0..MOST_STATS;
        self.before = None;
        while low < high && !stats.is_empty() {
            let aim = stride.map_or((low + high) / 2, |stride| (low + stride - 1).min(high - 1));
            let telling = (aim..high).zip(&mut stats).find_map(|(index, _)| {
                let stamp = stamp(&landmarks[index])?;
                let newer = stamp.ctime >= self.ctime;
                // An old ctime proves that the chown has not come by; a new one can have other causes.
                (!newer || (stamp.bears(mark) && !stamp.is_linked())).then_some((index, stamp, newer))
            });
            match telling {
                Some((index, stamp, true)) => {
                    let Landmark { rank, directories, .. } = landmarks[index];
                    self = Self { rank, directories, ctime: stamp.ctime, ..self };
                    low = index + 1;
                    stride = stride.map(|stride| stride * 2);
                }
                ahead => {
                    self.before = ahead.map(|(index, ..)| landmarks[index].rank).or(self.before);
                    (high, stride) = (aim, None);
                }
            }
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake::*;
    use super::*;

    /// A landmark of a chown that started at `start` and does 100 entries a second, as seen at `now`.
    fn walked(mark: &Landmark, start: f64, now: f64) -> Option<Stamp> {
        let when = start + mark.rank as f64 / 100.0;
        (when <= now).then(|| chowned(written(-9e4), when))
    }

    #[test]
    fn finds_the_edge_in_a_few_stats_among_rewritten_linked_and_deleted_files() {
        let marks = landmarks(400);
        for now in [0.5, 1.0, 37.0, 250.0, 400.0] {
            let mut stats = 0;
            let front = Front::at_start(at(0.0)).advanced(&marks, Mark::FsGroup(GID), |mark| {
                stats += 1;
                match mark.rank / 100 % 10 {
                    3 => Some(written(now)),
                    4 => Some(Stamp { links: 2, ..chowned(written(-9e4), now) }),
                    5 => None,
                    _ => walked(mark, 0.0, now).or(Some(written(-9e4))),
                }
            });
            assert_eq!(front.rank, now as u64 * 100);
            assert!(stats < 40, "{stats} stats");
        }
    }

    #[test]
    fn another_nodes_chown_further_on_is_not_taken_for_this_one() {
        let marks = landmarks(400);
        let mut front = Front::at_start(at(60.0));
        for now in (61..300).map(f64::from) {
            front = front.advanced(&marks, Mark::FsGroup(GID), |mark| {
                walked(mark, 60.0, now).or(walked(mark, 0.0, now)).or(Some(written(-9e4)))
            });
            assert_eq!(front.rank, (now as u64 - 60) * 100);
        }
    }
}

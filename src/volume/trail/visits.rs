//! How many entries a finished chown visited, on a volume that has changed since.
//!
//! A name in a directory that has not changed was there. In one that has, names may have been added,
//! replaced or deleted. The time between two surviving neighbours tells which: it is one visit if they were
//! neighbours then, and a multiple of that if entries between them have gone.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::path::Path;

use super::chain::Chain;
use super::{LISTING, Landmarks, Mark};
use crate::volume::Stamp;

/// The directories, and the names in each, that are read to time neighbouring files.
const NEIGHBOURHOODS: usize = 12;
const NEIGHBOURS: usize = 48;
const LEAST_GAPS: usize = 30;

/// A count that may be out by less than this share is not worth reading neighbours for.
const TOLERATED_DOUBT: f64 = 0.04;
/// The shortest gaps but for this share are taken for single visits, as they are unless 24 names in 25 have gone.
const SHORTEST_SHARE: f64 = 0.04;
/// A visit this long is a round trip to a server. Those cost the same for every entry, as a disk's do not.
const ROUND_TRIP: f64 = 0.0002;
/// Entries that seem to have cost this many single visits each had neighbours that are gone.
const THINNED: f64 = 1.8;
/// A gap within this multiple of the shortest is a single visit too.
const SAME_GAP: f64 = 1.25;
/// Where one name in n is left, one gap in n is a single visit. With less than this share of that, the
/// shortest gaps are only the noise of a coarse clock.
const LEAST_SINGLES: f64 = 0.6;
/// As [`THINNED`], for the median gap on a disk, where gaps vary more.
const THINNED_ON_DISK: f64 = 3.0;

/// The entries between the chain's ends when it was laid. `None` if there is no telling how many have gone.
pub fn count(chain: &Chain, landmarks: Landmarks<'_>, mark: Mark) -> Option<u64> {
    let doubtful = doubtful(chain, landmarks);
    let step = chain.points.len().div_ceil(NEIGHBOURHOODS);
    let dirs: BTreeSet<_> =
        chain.points.iter().step_by(step).filter_map(|it| landmarks.parent(it.rank)).collect();
    let with_parents: BTreeSet<_> = dirs.iter().flat_map(|dir| dir.ancestors().take(2)).collect();
    let changed = changed_since(chain, landmarks, with_parents);
    let is_doubtful = doubtful as f64 > TOLERATED_DOUBT * chain.entries as f64;
    let mut found = Neighbours::default();
    if is_doubtful || !changed.is_empty() {
        for dir in &dirs {
            found.read(
                dir,
                NEIGHBOURHOODS * NEIGHBOURS / dirs.len(),
                changed.contains(dir),
                chain,
                landmarks,
                mark,
            );
        }
    }
    let directory_share = landmarks.census.directories as f64 / landmarks.census.entries as f64;
    found.entries(chain.end - chain.start, chain.entries - doubtful, chain.entries, directory_share)
}

fn changed_since<'p>(
    chain: &Chain,
    landmarks: Landmarks<'_>,
    dirs: BTreeSet<&'p Path>,
) -> BTreeSet<&'p Path> {
    let stamps = landmarks.stamps(dirs.iter().copied());
    let changed =
        dirs.into_iter().zip(stamps).filter(|(_, stamp)| stamp.is_none_or(|it| it.mtime > chain.start));
    changed.map(|(dir, _)| dir).collect()
}

/// The entries that either replaced one that was visited, or are additions.
fn doubtful(chain: &Chain, landmarks: Landmarks<'_>) -> u64 {
    let mut by_parent = BTreeMap::<&Path, u64>::new();
    for &(rank, entries) in &chain.doubtful {
        *by_parent.entry(landmarks.parent(rank).unwrap_or(Path::new(""))).or_default() += entries;
    }
    changed_since(chain, landmarks, by_parent.keys().copied().collect())
        .iter()
        .map(|dir| by_parent[dir])
        .sum()
}

#[derive(Default)]
struct Neighbours {
    /// Seconds between neighbouring files that still bear the chown's stamp.
    gaps: Vec<f64>,
    directories: usize,
    /// Those that have changed and show nothing new, so names have gone from them.
    emptied: usize,
}

impl Neighbours {
    fn read(
        &mut self,
        dir: &Path,
        most: usize,
        has_changed: bool,
        chain: &Chain,
        landmarks: Landmarks<'_>,
        mark: Mark,
    ) {
        let mut paths = Vec::new();
        // A directory that has gone since the census only makes the sample smaller.
        let _ = landmarks.root.list(dir, landmarks.control, |name, _| {
            paths.push(dir.join(name));
            if paths.len() < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        let stamps = landmarks.stamps(paths.iter().map(|path| &**path));
        let survivor = |stamp: &Stamp| {
            let in_chain = (chain.start..=chain.end).contains(&stamp.ctime);
            in_chain && stamp.bears(mark) && stamp.links == 1 && !stamp.ownership.is_dir()
        };
        let gap =
            |pair: &[Option<Stamp>]| Some(pair[1].filter(survivor)?.ctime - pair[0].filter(survivor)?.ctime);
        self.gaps.extend(stamps.windows(2).filter_map(gap).filter(|&gap| gap >= 0.0));
        let has_newcomer = stamps.iter().flatten().any(|stamp| stamp.mtime > chain.start);
        self.directories += 1;
        self.emptied += usize::from(has_changed && !has_newcomer);
    }

    /// The entries visited in `seconds`, where `least` to `most` of today's were there.
    fn entries(mut self, seconds: f64, least: u64, most: u64, directory_share: f64) -> Option<u64> {
        let mostly_emptied = self.emptied * 2 > self.directories;
        let total: f64 = self.gaps.iter().sum();
        if self.gaps.len() < LEAST_GAPS || total == 0.0 {
            return (!mostly_emptied).then_some(least.midpoint(most));
        }
        self.gaps.sort_by(f64::total_cmp);
        let quantile = |share: f64| self.gaps[(share * self.gaps.len() as f64) as usize];
        let shortest = quantile(SHORTEST_SHARE);
        let by_shortest = seconds / (shortest * (1.0 + LISTING * directory_share));
        let singles = self.gaps.partition_point(|&gap| gap <= SAME_GAP * shortest) as f64;
        let survival = most as f64 / by_shortest;
        let is_borne_out = mostly_emptied || singles >= LEAST_SINGLES * survival * self.gaps.len() as f64;
        if shortest >= ROUND_TRIP && survival < 1.0 / THINNED && is_borne_out {
            return Some(by_shortest as u64);
        }
        // Deleting every nth name of a directory leaves even gaps.
        if mostly_emptied || (shortest > 0.0 && quantile(0.5) > THINNED_ON_DISK * shortest) {
            return None;
        }
        let mean = total / self.gaps.len() as f64;
        Some(((seconds / mean) as u64).clamp(least, most))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The count for a chown of 10,000 entries, of which those for which `survives` are left.
    fn count(visit: f64, emptied: usize, mut survives: impl FnMut(u32) -> bool) -> Option<u64> {
        let left: Vec<_> = (0..10_000).filter(|&rank| survives(rank)).collect();
        let gaps = left.windows(2).map(|pair| f64::from(pair[1] - pair[0]) * visit).collect();
        let today = left.len() as u64;
        Neighbours { gaps, directories: 12, emptied }.entries(10_000.0 * visit, today, today, 0.0)
    }

    #[test]
    fn deleted_entries_are_counted_by_the_shortest_gaps_or_not_guessed_at() {
        let mut random = fastrand::Rng::with_seed(1);
        assert_eq!(count(0.002, 0, |_| true), Some(10_000));
        for emptied in [0, 12] {
            assert_eq!(count(0.002, emptied, |_| random.u8(..10) == 0), Some(10_000));
            assert_eq!(count(0.000_01, emptied, |_| random.u8(..10) == 0), None);
        }
        assert_eq!(count(0.002, 12, |rank| rank % 10 == 0), None);
    }

    const VISIT: f64 = 0.002;

    /// The count for a walk of 10,000 entries, of which `left` are there now, among newcomers.
    fn visited(left: u64, gap: impl FnMut() -> f64) -> Option<u64> {
        let gaps = std::iter::repeat_with(gap).take(500).collect();
        Neighbours { gaps, directories: 12, emptied: 0 }.entries(10_000.0 * VISIT, left * 7 / 10, left, 0.0)
    }

    #[test]
    fn gaps_show_deleted_neighbours_by_their_multiples_and_not_by_their_noise() {
        let mut random = fastrand::Rng::with_seed(1);
        let noisy = visited(10_000, || VISIT * (0.4 + 1.2 * random.f64()));
        let thinned = visited(2500, || VISIT * (1..).find(|_| random.u8(..4) == 0).map_or(0.0, f64::from));
        for count in [noisy, thinned] {
            assert!(count.is_some_and(|count| count.abs_diff(10_000) < 500), "{noisy:?} {thinned:?}");
        }
    }
}

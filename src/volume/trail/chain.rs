//! Telling a finished chown from the landmarks' stamps.

use super::{Mark, PodTimes};
use crate::time::StorageTime;
use crate::volume::Stamp;

const LEAST_POINTS: usize = 20;
/// The share of the landmarks no newer than the chain that it must explain.
const LEAST_COVER: f64 = 0.9;
/// A step of the chain is a jump if it takes this many times the usual pace, which a cold directory does not, and
/// this many seconds more, which a journal commit does not.
const JUMP_FACTOR: f64 = 50.0;
const JUMP_SECONDS: f64 = 1.0;
/// Besides its chown, a pod waits for the chain's unseen ends and for its sandbox.
const WAIT_SHARE: f64 = 0.1;
const WAIT_SECONDS: f64 = 1.0;
/// A shorter chain could match a pod's wait by chance.
const TELLING_SECONDS: f64 = 10.0;
/// The kubelet abandons a publish call after two minutes, so a chown starts no later than this.
pub const LONGEST_PUBLISH: f64 = 125.0;

/// Which set-up left a trail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The one that this pod started with.
    Start,
    /// A repeat under the running pod.
    Repeat,
    /// It is out of place by the node's clock, but lasted as long as this pod waited.
    LikeStart,
    /// One before this pod's, or one that cannot be placed in time. Only the rate is of use.
    Earlier,
}

/// The part of a finished chown that can still be seen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trail {
    /// The entries that were visited in `seconds`. `None` if an unknown number of them have been deleted.
    pub entries: Option<u64>,
    pub seconds: f64,
    pub origin: Origin,
}

/// A landmark as it is now.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub rank: u64,
    pub stamp: Stamp,
}

/// Landmarks whose ctimes rise in the kubelet's order.
#[derive(Clone, Debug)]
pub struct Chain {
    pub points: Vec<Point>,
    pub start: StorageTime,
    pub end: StorageTime,
    /// The entries that lie between its ends now.
    pub entries: u64,
    /// The landmarks among them that may have got their names since: the rank, and the entries that each stands for.
    pub doubtful: Vec<(u64, u64)>,
}

impl Chain {
    /// `points` are in order of rank.
    pub fn find(points: &[Point], root: &Stamp, fs_group: u32) -> Option<Self> {
        let unlinked = || points.iter().filter(|point| !point.stamp.is_linked());
        let marked: Vec<_> =
            unlinked().filter(|point| point.stamp.bears(Mark::FsGroup(fs_group))).copied().collect();
        let rising = longest_rising(&marked, |point| point.stamp.ctime);
        let mut chain = longest_steady_run(&rising).to_vec();
        let start = chain.first()?.stamp.ctime;
        // A copy that keeps groups and modes leaves the same order, but each file is born as it goes.
        chain.retain(|point| point.stamp.btime.is_none_or(|born| born < start));
        let (first, last) = (*chain.first()?, *chain.last()?);
        let (start, end) = (first.stamp.ctime, last.stamp.ctime);
        let old = unlinked().filter(|point| point.stamp.ctime <= end).count();
        // A hang, or a subtree that has been deleted since, parts one walk's run from its beginning.
        let explained = chain.len() + rising.partition_point(|point| point.stamp.ctime < start);
        if chain.len() < LEAST_POINTS || (explained as f64) < LEAST_COVER * old as f64 || root.ctime < end {
            return None;
        }
        // A hard-linked file's birth says nothing of when it got this name.
        let may_be_new = |stamp: Stamp| stamp.is_linked() || stamp.btime.is_none_or(|born| born >= start);
        let doubtful = points
            .windows(2)
            .filter(|pair| pair[1].rank > first.rank && pair[1].rank < last.rank)
            .filter(|pair| pair[1].stamp.ctime > end && may_be_new(pair[1].stamp))
            .map(|pair| (pair[1].rank, pair[1].rank - pair[0].rank))
            .collect();
        Some(Self { points: chain, start, end, entries: last.rank - first.rank, doubtful })
    }

    /// `None` if the chain was laid while no set-up of this pod was under way, as by an init container.
    pub fn origin(&self, pod: &PodTimes) -> Option<Origin> {
        let (start, end) = (self.start.if_local(), self.end.if_local());
        let soon_after = |time| (0.0..LONGEST_PUBLISH).contains(&(start - time));
        match (pod.created, pod.started) {
            _ if pod.is_repeat() && pod.published.is_some_and(soon_after) => Some(Origin::Repeat),
            (Some(created), Some(started)) if start >= created && end <= started => Some(Origin::Start),
            _ if self.is_as_long_as_set_up(pod) => Some(Origin::LikeStart),
            (_, Some(started)) if end > started => None,
            _ => Some(Origin::Earlier),
        }
    }

    /// On storage whose clock is off, the pod's own chown seems to lie outside its set-up. If the pod waited
    /// as long as the chain lasts, the rate is right whoever laid it.
    fn is_as_long_as_set_up(&self, pod: &PodTimes) -> bool {
        let seconds = self.end - self.start;
        let waited = pod.started.zip(pod.published.or(pod.created)).map(|(to, from)| to - from);
        let plausible = seconds..seconds * (1.0 + WAIT_SHARE) + WAIT_SECONDS;
        seconds >= TELLING_SECONDS && waited.is_some_and(|waited| plausible.contains(&waited))
    }
}

/// The most `points` whose keys never fall, in their order.
pub fn longest_rising<P: Copy, K: Ord>(points: &[P], key: impl Fn(&P) -> K) -> Vec<P> {
    // `ends[n]` is the point with the least key that ends a rising run of n + 1.
    let mut ends: Vec<usize> = Vec::new();
    let mut before = Vec::with_capacity(points.len());
    for (index, point) in points.iter().enumerate() {
        let length = ends.partition_point(|&end| key(&points[end]) <= key(point));
        before.push(length.checked_sub(1).map(|shorter| ends[shorter]));
        if length == ends.len() { ends.push(index) } else { ends[length] = index }
    }
    let run = std::iter::successors(ends.last().copied(), |&index| before[index]);
    let mut run: Vec<_> = run.map(|index| points[index]).collect();
    run.reverse();
    run
}

/// Cuts a rising run where it jumps, as it does at entries that something else changed days later.
fn longest_steady_run(run: &[Point]) -> &[Point] {
    let step = |a: &Point, b: &Point| (b.stamp.ctime - a.stamp.ctime, (b.rank - a.rank) as f64);
    let mut paces: Vec<_> = run.windows(2).map(|pair| step(&pair[0], &pair[1])).map(|(t, n)| t / n).collect();
    paces.sort_by(f64::total_cmp);
    let usual = paces.get(paces.len() / 2).copied().unwrap_or_default();
    let steady = |a: &Point, b: &Point| {
        let (seconds, entries) = step(a, b);
        seconds <= JUMP_SECONDS + JUMP_FACTOR * usual * entries
    };
    run.chunk_by(steady).max_by_key(|part| part.len()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::super::fake::*;
    use super::*;

    const OLD: f64 = -9e5;

    /// 300 landmarks, each as `stamp` has it given its number and its turn in a walk from 0 s to 30 s.
    fn chain(root: f64, stamp: impl Fn(u64, f64) -> Stamp) -> Option<Chain> {
        let points: Vec<_> =
            (1..=300).map(|n| Point { rank: n * 100, stamp: stamp(n, n as f64 / 10.0) }).collect();
        Chain::find(&points, &chowned(dir(written(OLD)), root), GID)
    }

    fn kubelet(_: u64, turn: f64) -> Stamp {
        chowned(written(OLD), turn)
    }

    fn assert_real_rate(chain: Option<Chain>) {
        let chain = chain.expect("a trail");
        let rate = chain.entries as f64 / (chain.end - chain.start);
        assert_eq!(chain.doubtful, []);
        assert!((rate - 1000.0).abs() < 1.0, "{rate} entries a second");
    }

    #[test]
    fn the_rate_survives_rewrites_links_later_changes_and_a_chmod_of_the_root() {
        assert_real_rate(chain(30.0, kubelet));
        assert_real_rate(chain(9e4, kubelet));
        let rewritten = Stamp { btime: Some(at(OLD)), ..written(500.0) };
        assert_real_rate(chain(30.0, |n, turn| if n % 10 > 0 { rewritten } else { kubelet(n, turn) }));
        let linked = Stamp { links: 2, ..kubelet(0, 29.0) };
        assert_real_rate(chain(30.0, |n, turn| if n % 2 == 0 { linked } else { kubelet(n, turn) }));
        assert_real_rate(chain(9e4, |n, turn| kubelet(n, if n > 200 { turn + 8e4 } else { turn })));
    }

    #[test]
    fn a_hang_is_no_part_of_the_rate() {
        for before in [60, 240] {
            assert_real_rate(chain(630.0, |n, turn| {
                kubelet(n, if n > before { turn + 600.0 } else { turn })
            }));
        }
    }

    #[test]
    fn entries_born_since_widen_the_count_to_a_range() {
        let chain =
            chain(30.0, |n, turn| if n % 2 == 0 { written(500.0) } else { kubelet(n, turn) }).unwrap();
        let doubtful: u64 = chain.doubtful.iter().map(|(_, entries)| entries).sum();
        assert_eq!((doubtful, chain.entries), (14_900, 29_800));
    }

    #[test]
    fn other_tools_trails_are_refused() {
        let copied = |n, turn| Stamp { btime: Some(at(turn)), ..kubelet(n, turn) };
        assert!(chain(30.0, copied).is_none(), "cp -a");
        let chown_r = |_, turn| {
            let mut stamp = Stamp { ctime: at(turn), ..written(OLD) };
            stamp.ownership.gid = GID;
            stamp
        };
        assert!(chain(30.0, chown_r).is_none(), "chown -R");
        assert!(chain(0.0, kubelet).is_none(), "chmod -R");
        let aborted = |n, turn| if n < 150 { kubelet(n, turn) } else { written(OLD) };
        assert!(chain(99.0, aborted).is_none(), "an aborted chown");
    }

    #[test]
    fn a_trail_is_a_pods_only_inside_one_of_its_set_ups() {
        let origin = |created: f64, published: f64, started: f64| {
            let [created, published, started] = [created, published, started].map(|time| Some(at(time)));
            chain(30.0, kubelet).unwrap().origin(&PodTimes { created, published, prepared: None, started })
        };
        assert_eq!(origin(-1.0, -0.1, 31.0), Some(Origin::Start));
        assert_eq!(origin(-900.0, -0.1, -800.0), Some(Origin::Repeat));
        assert_eq!(origin(500.0, 500.1, 501.0), Some(Origin::Earlier), "OnRootMismatch skipped");
        assert_eq!(origin(-40.0, -39.9, -1.0), None, "an init container's chown -R");
        assert_eq!(origin(-301.0, -300.1, -269.5), Some(Origin::LikeStart), "a clock 5 minutes ahead");
        assert_eq!(origin(299.0, 299.9, 330.5), Some(Origin::LikeStart), "5 minutes behind");
    }
}

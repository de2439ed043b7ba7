//! Visits that come close together: how much of the volume they stand for, and whether they are a walk.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::sample::{Changes, Entry, Sample, Visit};
use crate::report::Evidence;
use crate::time::{Steady, TICK};
use crate::tracker::walk::Progress;

/// A pass with this share of its subtree behind it has got to the end.
pub const WHOLE: f64 = 0.95;
/// The fewest files in a pass.
const LEAST: usize = 6;
/// A pause parts two passes if it is this many times the usual step, and lasts this many seconds.
const PAUSE_FACTOR: f64 = 20.0;
const PAUSE_SECONDS: f64 = 2.0;
/// A visit at either end belongs to something else if it is that many steps and this many seconds from the rest.
const STRAY_SECONDS: f64 = 0.25;
/// This many visits in a row to entries that a pass has had already begin another.
const AGAIN: usize = 3;
/// A walk leaves few of the entries between its ends out. One that goes by inode number has no such ends, and must
/// have got through this share of its subtree and this many files instead.
const DENSE: f64 = 0.8;
const SCATTERED_SHARE: f64 = 0.15;
const SCATTERED_FILES: usize = 16;
/// No more than this share of what changes in a walk's time is written, or escapes its watch.
const MOST_AMISS: f64 = 0.25;
/// The watches that have to agree with the stamps.
const LEAST_WATCHES: usize = 3;
/// A pass has stopped after this many of its steps and this many seconds without a visit.
const QUIET_STEPS: f64 = 8.0;
const QUIET_SECONDS: f64 = 1.0;
/// A running walk is never shown as done.
const NEARLY_ALL: f64 = 0.999;

/// Why a pass is no restore of a backup, no unpacking of an archive, and no other node's walk. The weakest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// It is too thin, its files were written, or the watches did not see it.
    Refuted,
    /// Nothing but its shape speaks for it.
    Shaped,
    /// Its files were born before the containers.
    Dated,
    /// Its files' ctimes were seen to move while their mtimes stayed.
    Seen,
    /// Watches saw this node change its files' attributes, and write nothing.
    Watched,
}

#[derive(Clone, Debug)]
pub struct Pass {
    /// Its first and last visits to the sample, and when it must have begun.
    pub first: Steady,
    pub last: Steady,
    pub began: Steady,
    /// How far out those may be.
    pub doubt: f64,
    pub seconds: f64,
    /// Of the volume, that its visits stand for.
    pub entries: f64,
    /// The deepest directory that holds it all.
    pub top: PathBuf,
    pub proof: Proof,
    pub evidence: Evidence,
    visited: BTreeSet<usize>,
    /// The places that could show it, each with the entries that it stands for.
    weights: BTreeMap<usize, f64>,
    /// Up to when the sample has been read.
    read: Steady,
}

pub fn find(sample: &Sample, changes: &Changes) -> Vec<Pass> {
    // Some storage sets no stamp for a change that changes nothing.
    let by_watch = changes.touched.len() > 2 * changes.stamped.len();
    let visits = if by_watch { &changes.touched } else { &changes.stamped };
    let pause = PAUSE_SECONDS.max(PAUSE_FACTOR * usual_step(visits));
    let runs = visits.chunk_by(|a, b| b.at - a.at < pause).flat_map(part_at_repeats);
    runs.filter_map(|run| Pass::new(without_strays(&run), by_watch, sample, changes)).collect()
}

fn usual_step(visits: &[Visit]) -> f64 {
    let mut steps: Vec<_> = visits.windows(2).map(|pair| pair[1].at - pair[0].at).collect();
    steps.sort_by(f64::total_cmp);
    steps.get(steps.len() / 2).copied().unwrap_or_default()
}

fn part_at_repeats(visits: &[Visit]) -> Vec<Vec<Visit>> {
    let (mut runs, mut run, mut had) = (Vec::new(), Vec::new(), BTreeSet::new());
    for (index, visit) in visits.iter().enumerate() {
        let next = visits.get(index..index + AGAIN);
        if next.is_some_and(|next| next.iter().all(|it| had.contains(&it.place))) {
            runs.push(std::mem::take(&mut run));
            had.clear();
        }
        if had.insert(visit.place) {
            run.push(*visit);
        }
    }
    runs.push(run);
    runs
}

fn without_strays(visits: &[Visit]) -> &[Visit] {
    let far = STRAY_SECONDS.max(PAUSE_FACTOR * usual_step(visits));
    let parts = || visits.chunk_by(|a, b| b.at - a.at < far).map(<[_]>::len);
    let before: usize = parts().take_while(|&count| count < AGAIN).sum();
    let after: usize = parts().rev().take_while(|&count| count < AGAIN).sum();
    visits.get(before..visits.len() - after).unwrap_or_default()
}

impl Pass {
    fn new(visits: &[Visit], by_watch: bool, sample: &Sample, changes: &Changes) -> Option<Self> {
        let files: Vec<_> = visits.iter().filter(|it| sample.entries[it.place].is_file()).copied().collect();
        let (first, last) = (visits.first()?, visits.last().filter(|_| files.len() >= LEAST)?);
        let visited: BTreeSet<_> = visits.iter().map(|it| it.place).collect();
        let weights = weights(&telling(&visited, last.at, by_watch, sample), sample);
        let entries: f64 = visited.iter().map(|place| weights[place]).sum();
        // Each end lies half a step beyond the visit that is nearest to it.
        let (head, tail) = (weights[&first.place] / 2.0, weights[&last.place] / 2.0);
        let pace = (last.at - first.at) / (entries - head - tail);
        let mut pass = Self {
            first: first.at,
            last: last.at,
            began: first.at - head * pace,
            doubt: TICK + usual_step(visits),
            seconds: entries * pace,
            entries,
            top: common_directory(files.iter().map(|it| &*sample.roll[it.place])),
            proof: Proof::Refuted,
            evidence: match (by_watch, visits.iter().any(|it| it.was_seen)) {
                (true, _) => Evidence::Watch,
                (false, true) => Evidence::Ctime,
                (false, false) => Evidence::Trail,
            },
            visited,
            weights,
            read: sample.read,
        };
        pass.proof = pass.prove(&files, sample, changes);
        Some(pass)
    }

    fn prove(&self, files: &[Visit], sample: &Sample, changes: &Changes) -> Proof {
        let during = self.first - self.doubt..=self.last + self.doubt;
        let written = changes.written.iter().filter(|at| during.contains(at)).count();
        let watched =
            files.iter().filter(|it| sample.entries[it.place].watched.is_some_and(|since| since < it.at));
        let is_confirmed = |visit: &&Visit| changes.touched.iter().any(|it| it.place == visit.place);
        let (confirmed, missed): (Vec<&Visit>, Vec<_>) = watched.partition(is_confirmed);
        let is_amiss = |amiss: usize, of: usize| amiss as f64 > MOST_AMISS * of as f64;
        let count = |test: fn(&Visit) -> bool| files.iter().filter(|it| test(it)).count();
        if !self.has_a_walks_shape(files, sample)
            || is_amiss(written, files.len())
            || (missed.len() > 1 && is_amiss(missed.len(), confirmed.len()))
        {
            Proof::Refuted
        } else if confirmed.len() >= LEAST_WATCHES {
            Proof::Watched
        } else if count(|it| it.was_seen) >= LEAST {
            Proof::Seen
        } else if count(|it| it.is_old) >= LEAST {
            Proof::Dated
        } else {
            Proof::Shaped
        }
    }

    fn has_a_walks_shape(&self, files: &[Visit], sample: &Sample) -> bool {
        let places = || files.iter().map(|it| it.place);
        let between =
            self.weights.range(places().min().unwrap_or_default()..=places().max().unwrap_or_default());
        let between = between.filter(|(place, _)| sample.entries[**place].is_file()).count();
        files.len() as f64 >= DENSE * between as f64
            || (files.len() >= SCATTERED_FILES
                && self.entries >= SCATTERED_SHARE * self.beneath(&self.top, sample))
    }

    /// While it runs, the watches get their say before anything is shown.
    pub fn can_be_shown(&self, sample: &Sample) -> bool {
        self.proof == Proof::Watched
            || (self.proof == Proof::Seen && sample.entries.iter().all(|entry| entry.watched.is_none()))
    }

    fn places_beneath<'a>(
        &'a self,
        top: &'a Path,
        sample: &'a Sample,
    ) -> impl Iterator<Item = (&'a usize, &'a f64)> {
        self.weights.iter().filter(move |(place, _)| sample.roll[**place].starts_with(top))
    }

    fn beneath(&self, top: &Path, sample: &Sample) -> f64 {
        self.places_beneath(top, sample).map(|(_, weight)| weight).sum()
    }

    /// The entries that it sets out to visit: those of the highest directory, up to `limit`, at whose start it began.
    pub fn scope(&self, sample: &Sample, limit: &Path) -> f64 {
        let has_begun = |top: &&Path| {
            let mut files =
                self.places_beneath(top, sample).filter(|(place, _)| sample.entries[**place].is_file());
            top.starts_with(limit)
                && files.by_ref().take(AGAIN).any(|(place, _)| self.visited.contains(place))
        };
        let top = self.top.ancestors().skip(1).take_while(has_begun).last().unwrap_or(&self.top);
        self.beneath(top, sample).max(self.entries)
    }

    fn step(&self) -> f64 {
        self.seconds / self.visited.len() as f64
    }

    pub fn is_quiet(&self, now: Steady) -> bool {
        now.min(self.read) - self.last > QUIET_SECONDS + QUIET_STEPS * self.step()
    }

    /// It is taken to keep its pace, unless the last reading found that it had not.
    pub fn progress(&self, scope: f64, now: Steady) -> Progress {
        let unseen = now.since(self.last).min(now.since(self.read) + self.step());
        let done = (self.entries * (1.0 + unseen / self.seconds.max(TICK))).min(scope * NEARLY_ALL);
        Progress { ratio: done / scope, remaining_seconds: now.since(self.began) * (scope - done) / done }
    }
}

/// The places that show whether a pass that ended at `last` came by.
fn telling(visited: &BTreeSet<usize>, last: Steady, by_watch: bool, sample: &Sample) -> Vec<usize> {
    let can_show = |entry: &Entry| match by_watch {
        true => entry.watched.is_some(),
        false => entry.stamp.is_some_and(|it| !it.is_linked()),
    };
    let places =
        (0..sample.entries.len()).filter(|it| visited.contains(it) || can_show(&sample.entries[*it]));
    // One between its ends that was changed afterwards has lost its stamp. Too many of those would make anything dense.
    let is_lost = |place: &usize| {
        !by_watch
            && !visited.contains(place)
            && (visited.first()..visited.last()).contains(&Some(place))
            && sample.entries[*place].stamp.is_some_and(|it| sample.when(it.ctime) > last)
    };
    let are_few = places.clone().filter(is_lost).count() <= visited.len();
    places.filter(|place| !(are_few && is_lost(place))).collect()
}

/// Each place stands for the entries that are nearer to it than to the next.
fn weights(places: &[usize], sample: &Sample) -> BTreeMap<usize, f64> {
    let rank = |index: usize| sample.entries[places[index]].rank as f64;
    let edge = |index: usize| match index {
        0 => 0.0,
        _ if index == places.len() => sample.entries(),
        _ => (rank(index - 1) + rank(index)) / 2.0,
    };
    places.iter().enumerate().map(|(index, &place)| (place, edge(index + 1) - edge(index))).collect()
}

fn common_directory<'a>(files: impl Iterator<Item = &'a Path>) -> PathBuf {
    let shared =
        |top: &'a Path, other: &'a Path| top.ancestors().find(|it| other.starts_with(it)).unwrap_or(top);
    files.filter_map(Path::parent).reduce(shared).unwrap_or(Path::new("")).into()
}

//! Some of a volume's entries, and each change to them that stamps or watches have shown.

use std::ops::Range;

use crate::time::{Offset, Steady, StorageTime, TICK};
use crate::volume::roll::{Answer, Roll};
use crate::volume::watch::{Touch, Touched};
use crate::volume::{Census, Stamp};

/// The changes that are kept, for each entry: enough for a few walks between two readings.
const KEPT_EACH: usize = 6;
/// This many scouts with new attributes are worth a census.
const SIGN: usize = 4;
/// A chown and a chmod of one file that are no further apart than this are one visit.
const ONE_VISIT: f64 = 0.1;

#[derive(Clone, Copy, Debug, Default)]
pub struct Entry {
    /// Its place in the kubelet's order. Any walk covers a subtree, which is a range of those.
    pub rank: u64,
    pub stamp: Option<Stamp>,
    /// When it was last read.
    read: Option<Steady>,
    pub watched: Option<Steady>,
    /// When its watch reported a write, a link or its end.
    pub spoilt: Option<Steady>,
}

impl Entry {
    pub fn is_file(&self) -> bool {
        self.stamp.is_some_and(|stamp| !stamp.ownership.is_dir())
    }
}

#[derive(Clone, Copy, Debug)]
struct Stamped {
    place: usize,
    stamp: Stamp,
    /// Nothing but its attributes can have changed.
    is_visit: bool,
    /// An earlier reading had another ctime.
    was_seen: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Visit {
    pub place: usize,
    pub at: Steady,
    pub was_seen: bool,
    /// Its birth time shows that it was there before the containers.
    pub is_old: bool,
}

/// What has happened within some time, each list in order.
#[derive(Debug, Default)]
pub struct Changes {
    pub stamped: Vec<Visit>,
    pub touched: Vec<Visit>,
    /// When an entry was written, made or replaced.
    pub written: Vec<Steady>,
}

impl Changes {
    pub fn are_a_sign(&self) -> bool {
        self.stamped.len().max(self.touched.len()) >= SIGN
    }
}

#[derive(Clone, Debug)]
pub struct Sample {
    pub roll: Roll,
    pub entries: Vec<Entry>,
    /// All the volume's entries. Scouts stand for no known number.
    total: Option<u64>,
    stamped: Vec<Stamped>,
    touched: Vec<Visit>,
    /// By how many seconds the storage's clock is ahead: at least, and at most.
    skew: (f64, f64),
    offset: Offset,
    /// When the last reading began.
    pub read: Steady,
}

impl Sample {
    pub fn of_scouts(roll: Roll) -> Self {
        Self {
            entries: vec![Entry::default(); roll.len()],
            roll,
            total: None,
            stamped: Vec::new(),
            touched: Vec::new(),
            skew: (f64::MIN, f64::MAX),
            offset: Offset::default(),
            read: Steady::default(),
        }
    }

    pub fn of_landmarks(census: &Census) -> Self {
        Self {
            entries: census.landmarks.iter().map(|it| Entry { rank: it.rank, ..Entry::default() }).collect(),
            total: Some(census.entries),
            ..Self::of_scouts(census.landmarks.iter().map(|it| it.path.clone()).collect())
        }
    }

    pub fn is_of_landmarks(&self) -> bool {
        self.total.is_some()
    }

    pub fn is_unread(&self) -> bool {
        self.entries.iter().all(|entry| entry.read.is_none())
    }

    pub fn entries(&self) -> f64 {
        self.total.unwrap_or_default() as f64
    }

    /// Returns whether any entry has had a visit since it was last read.
    pub fn take(&mut self, Answer { during, offset, stamps, watched, .. }: &Answer, is_local: bool) -> bool {
        (self.offset, self.read) = (*offset, during.from);
        let mut has_moved = false;
        for &(place, stamp) in stamps {
            let entry = &mut self.entries[place];
            let (before, read) =
                (std::mem::replace(&mut entry.stamp, stamp), entry.read.replace(during.from));
            let is_relinked = before.zip(stamp).is_some_and(|(before, now)| before.links != now.links);
            entry.spoilt = entry.spoilt.or(is_relinked.then_some(during.to));
            let Some(stamp) = stamp.filter(|now| before.is_none_or(|it| it.ctime != now.ctime)) else {
                continue;
            };
            let is_same = |before: Stamp| (before.mtime, before.btime) == (stamp.mtime, stamp.btime);
            let is_visit = !stamp.was_written()
                && !stamp.is_linked()
                && !is_relinked
                && before.map_or(read.is_none(), is_same);
            self.stamped.push(Stamped { place, stamp, is_visit, was_seen: before.is_some() });
            has_moved |= is_visit && before.is_some();

            let ahead_of = |time| stamp.ctime.if_local() - offset.wall(time);
            self.skew.0 = self.skew.0.max(ahead_of(during.to));
            self.skew.1 = self.skew.1.min(read.map_or(f64::MAX, ahead_of) + stamp.ctime.rounding() + TICK);
        }
        if is_local {
            self.skew = (0.0, 0.0);
        }
        watched.iter().for_each(|&place| self.entries[place].watched = Some(during.to));
        let most = KEPT_EACH * self.entries.len();
        self.stamped.drain(..self.stamped.len().saturating_sub(most));
        self.touched.drain(..self.touched.len().saturating_sub(most));
        has_moved
    }

    /// Returns whether it is a visit.
    pub fn hear(&mut self, Touch { what, when }: &Touch) -> bool {
        match *what {
            Touched::Attributes(place) if place < self.entries.len() => {
                let at = when.middle();
                let is_again = self
                    .touched
                    .iter()
                    .rev()
                    .take_while(|it| at - it.at < ONE_VISIT)
                    .any(|it| it.place == place);
                self.touched.extend((!is_again).then_some(Visit { place, at, was_seen: true, is_old: true }));
                return true;
            }
            Touched::Contents(place) if let Some(entry) = self.entries.get_mut(place) => {
                entry.spoilt = Some(when.to)
            }
            Touched::Lost => self.entries.iter_mut().for_each(|entry| entry.watched = None),
            _ => {}
        }
        false
    }

    /// A stamp by the node's clock. The storage's is taken to be as near to right as it can be.
    pub fn when(&self, stamp: StorageTime) -> Steady {
        let (least, most) = self.skew;
        self.offset.steady(stamp.if_local()) - 0.0_f64.clamp(least.min(most), most)
    }

    /// Those within `window`, of containers that were first made at `opened`.
    pub fn changes(&self, opened: Steady, window: Range<Steady>) -> Changes {
        let mut changes = Changes::default();
        for &Stamped { place, stamp, is_visit, was_seen } in &self.stamped {
            let (at, born) = (self.when(stamp.ctime), stamp.btime.map(|born| self.when(born)));
            if !window.contains(&at) || stamp.is_linked() {
                continue;
            }
            if is_visit && born.is_none_or(|born| born < opened) {
                changes.stamped.push(Visit { place, at, was_seen, is_old: born.is_some() });
            } else if !stamp.ownership.is_dir() {
                changes.written.push(at);
            }
        }
        let is_clean =
            |visit: &&Visit| self.entries[visit.place].spoilt.is_none_or(|at| at > visit.at + ONE_VISIT);
        changes
            .touched
            .extend(self.touched.iter().filter(|visit| window.contains(&visit.at)).filter(is_clean));
        changes.stamped.sort_by_key(|visit| visit.at);
        changes
    }

    /// Whether the visits went on after `time`.
    pub fn went_on(&self, time: Steady) -> bool {
        let later = self.changes(time, time..Steady::MAX);
        self.read < time || later.are_a_sign()
    }
}

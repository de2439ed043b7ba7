//! Which walk wants to hear of what in each watched directory. It makes no system call.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::{Post, Touched, WalkId};
use crate::time::{Steady, Window};

/// The names reported from one directory: the first entries of a walk, with room for an application's own.
const NAMES: usize = 48;
/// The changes to a root that are reported. A walk makes two.
const ROOT_CHANGES: u8 = 32;
/// A walk changes the root within this many seconds of its last entry, even on slow storage.
const AFTER_CHILD: f64 = 1.0;

/// Each event costs the walker about a microsecond, so a directory that gives more than this many a second,
/// after a burst, is given up. Only a local disk is so fast, and there the stamps tell the same.
const FLOOD_RATE: f64 = 20_000.0;
const FLOOD_BURST: f64 = 1024.0;

/// Removed watches that are remembered, for a thread that was adding one of them at the time.
const REMEMBERED: usize = 256;

#[derive(Debug)]
pub enum Interest {
    Root {
        changes_left: u8,
    },
    Entries {
        dir: Box<Path>,
        reported: Vec<OsString>,
    },
    Landmark(OsString, Post),
    /// The watch is on a file, which has this place in a roll.
    File(usize),
}

impl Interest {
    pub fn root() -> Self {
        Self::Root { changes_left: ROOT_CHANGES }
    }

    pub fn entries(dir: &Path) -> Self {
        Self::Entries { dir: dir.into(), reported: Vec::new() }
    }
}

#[derive(Debug)]
struct Directory {
    interests: Vec<(WalkId, Interest)>,
    /// The time by which the events so far would have come at the flood rate.
    paced: Steady,
    /// When an entry was changed, if that was the last event.
    child_changed: Option<Steady>,
}

/// Directories by their watch descriptor.
#[derive(Debug, Default)]
pub struct Table {
    directories: BTreeMap<i32, Directory>,
    /// Watches that nothing wants any more, and that the kernel still has.
    spent: Vec<i32>,
    removed: VecDeque<i32>,
    pub is_exhausted: bool,
}

impl Table {
    pub fn is_empty(&self) -> bool {
        self.directories.is_empty()
    }

    pub fn has_spent(&self) -> bool {
        !self.spent.is_empty()
    }

    pub fn was_removed(&self, watch: i32) -> bool {
        self.removed.contains(&watch)
    }

    /// Returns false if the watch would be one more than `budget`.
    pub fn add(&mut self, watch: i32, walk: WalkId, interest: Interest, budget: usize, now: Steady) -> bool {
        if self.directories.len() >= budget && !self.directories.contains_key(&watch) {
            self.is_exhausted = true;
            self.spent.push(watch);
            return false;
        }
        self.spent.retain(|&spent| spent != watch);
        let new = || Directory { interests: Vec::new(), paced: now, child_changed: None };
        self.directories.entry(watch).or_insert_with(new).interests.push((walk, interest));
        true
    }

    pub fn retain(&mut self, keep: impl Fn(WalkId) -> bool) {
        self.directories.retain(|&watch, directory| {
            directory.interests.retain(|(walk, _)| keep(*walk));
            if directory.interests.is_empty() {
                self.spent.push(watch);
            }
            !directory.interests.is_empty()
        });
    }

    /// The watches to remove from the kernel.
    pub fn take_spent(&mut self) -> Vec<i32> {
        for &watch in &self.spent {
            self.removed.truncate(REMEMBERED - 1);
            self.removed.push_front(watch);
        }
        std::mem::take(&mut self.spent)
    }

    /// Takes in a change to the entry `name` of a directory, or with no name to the directory itself.
    pub fn changed(
        &mut self,
        watch: i32,
        name: Option<&OsStr>,
        when: Window,
        tell: &mut impl FnMut(WalkId, Touched),
    ) {
        let Some(directory) = self.directories.get_mut(&watch) else { return };
        directory.paced = directory.paced.max(when.from) + 1.0 / FLOOD_RATE;
        let is_flooded = directory.paced - when.to > FLOOD_BURST / FLOOD_RATE;
        let child_changed = std::mem::replace(&mut directory.child_changed, name.map(|_| when.to));
        let after_child = child_changed.is_some_and(|child| when.from - child < AFTER_CHILD);
        directory.interests.retain_mut(|(walk, interest)| match (interest, name) {
            (Interest::Root { changes_left }, None) => {
                tell(*walk, if after_child { Touched::RootAfterChild } else { Touched::RootAlone });
                *changes_left -= 1;
                if *changes_left == 0 {
                    tell(*walk, Touched::Lost);
                }
                *changes_left > 0
            }
            (Interest::Entries { dir, reported }, Some(name)) if !reported.iter().any(|it| it == name) => {
                tell(*walk, Touched::Entry(dir.join(name).into()));
                reported.push(name.into());
                reported.len() < NAMES
            }
            (Interest::Landmark(landmark, post), Some(name)) if landmark == name => {
                tell(*walk, Touched::Landmark(*post));
                false
            }
            (Interest::File(place), _) => {
                tell(*walk, Touched::Attributes(*place));
                true
            }
            _ => true,
        });
        if is_flooded || directory.interests.is_empty() {
            self.give_up(watch, tell);
        }
    }

    pub fn give_up(&mut self, watch: i32, tell: &mut impl FnMut(WalkId, Touched)) {
        if let Some(directory) = self.directories.remove(&watch) {
            for (walk, interest) in directory.interests {
                match interest {
                    Interest::Root { .. } => tell(walk, Touched::Lost),
                    Interest::File(place) => tell(walk, Touched::Contents(place)),
                    Interest::Entries { .. } | Interest::Landmark(..) => {}
                }
            }
            self.spent.push(watch);
        }
    }

    /// The kernel's queue was full, so any event may have been dropped.
    pub fn overflowed(&self, tell: &mut impl FnMut(WalkId, Touched)) {
        let interests = self.directories.values().flat_map(|directory| &directory.interests);
        let silent = interests.filter(|(_, it)| matches!(it, Interest::Root { .. } | Interest::File(_)));
        silent.for_each(|(walk, _)| tell(*walk, Touched::Lost));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is told of 20,000 changes in a watched root, `gap` seconds apart, each read `delay` seconds later.
    fn told(gap: f64, delay: f64) -> Vec<Touched> {
        let (mut table, mut told, start) = (Table::default(), Vec::new(), Steady::default());
        table.add(1, WalkId(1), Interest::root(), 1, start);
        for n in 0..20_000 {
            let at = start + f64::from(n) * gap;
            let when = if at - start < delay { Window::new(start, start + delay) } else { Window::at(at) };
            table.changed(1, Some("name".as_ref()), when, &mut |_, what| told.push(what));
        }
        told
    }

    #[test]
    fn a_flood_is_given_up_but_not_the_backlog_of_a_pause() {
        assert_eq!(told(0.000_01, 0.0), [Touched::Lost]);
        assert_eq!(told(0.001, 0.0), []);
        assert_eq!(told(0.001, 15.0), []);
    }

    #[test]
    fn a_shared_watch_lasts_until_its_last_walk_and_the_budget_holds() {
        let (mut table, now) = (Table::default(), Steady::default());
        assert!(table.add(1, WalkId(1), Interest::root(), 1, now));
        assert!(table.add(1, WalkId(2), Interest::root(), 1, now));
        assert!(!table.add(2, WalkId(2), Interest::root(), 1, now) && table.is_exhausted);
        table.retain(|walk| walk == WalkId(2));
        assert_eq!(table.take_spent(), [2]);
        table.retain(|_| false);
        assert_eq!(table.take_spent(), [1]);
        assert!(table.is_empty() && table.was_removed(1));
    }
}

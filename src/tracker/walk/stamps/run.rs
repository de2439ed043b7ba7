//! Finding a walk's stamps on the lead.
//!
//! A rename or a link moves one ctime, just as a visit does. A walk moves them all, in order, and leaves none
//! behind. Nothing here relies on the storage's clock being right.

use super::super::Signature;
use crate::time::{Steady, StorageTime, TICK, Window};
use crate::volume::Stamp;
use crate::volume::trail::longest_rising;

/// The entries that must be stamped in order.
const LEAST: usize = 5;

/// An entry of the lead as it is now.
#[derive(Clone, Copy, Debug)]
struct Reading {
    stamp: Stamp,
    /// When it got its ctime.
    stamped: Window,
    /// It had another ctime at an earlier look.
    has_changed: bool,
}

/// The lead, over successive looks.
#[derive(Clone, Debug, Default)]
pub struct Readings {
    entries: Vec<Option<Reading>>,
    /// When the last look began.
    looked: Option<Steady>,
}

/// Entries of the lead that were stamped in order.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// The stamp of the very first entry. If that is gone, it is worked out from those after it.
    pub first: StorageTime,
    pub last: StorageTime,
    /// How far out `first` may be.
    pub doubt: f64,
    pub first_visit: Window,
    /// It was laid under the agent's eyes, and within the window.
    pub has_changed: bool,
    /// No link or write can stamp a directory so.
    pub has_directory: bool,
}

impl Readings {
    pub fn update(&mut self, stamps: &[Option<Stamp>], during: Window) {
        self.entries.resize(stamps.len(), None);
        for (entry, stamp) in self.entries.iter_mut().zip(stamps) {
            *entry = stamp.map(|stamp| match (*entry, self.looked) {
                (Some(old), _) if old.stamp.ctime == stamp.ctime => Reading { stamp, ..old },
                (_, Some(looked)) => {
                    Reading { stamp, stamped: Window::new(looked, during.to), has_changed: true }
                }
                (_, None) => {
                    Reading { stamp, stamped: Window::new(Steady::default(), during.to), has_changed: false }
                }
            });
        }
        self.looked = Some(during.from);
    }

    pub fn run(&self, root: &Stamp, signature: &Signature, now: Steady) -> Option<Run> {
        let present =
            || self.entries.iter().enumerate().filter_map(|(place, entry)| Some((place, (*entry)?)));
        // Two stamps that lie further apart than the window is long cannot both be in it.
        let newest = present().map(|(_, entry)| entry.stamp.ctime).fold(root.ctime, Ord::max);
        let open_for = now.since(signature.opening.earliest()) + TICK;
        let may_be_new = |stamp: &Stamp| {
            let latest = stamp.ctime + stamp.ctime.rounding();
            newest - latest <= open_for && Some(latest) > signature.ground.old_stamp
        };
        let marked =
            present().filter(|(_, entry)| entry.stamp.bears(signature.mark) && may_be_new(&entry.stamp));
        let run = longest_rising(&marked.collect::<Vec<_>>(), |(_, entry)| entry.stamp.ctime);
        let (&(place, first), &(last_place, last)) = (run.first()?, run.last()?);
        let is_left_behind =
            |(at, entry): (usize, Reading)| at < last_place && entry.stamp.ctime < first.stamp.ctime;
        if run.len() < LEAST.min(self.entries.len()).max(2) || present().any(is_left_behind) {
            return None;
        }

        let mut gaps: Vec<_> =
            run.windows(2).map(|pair| pair[1].1.stamp.ctime - pair[0].1.stamp.ctime).collect();
        gaps.sort_by(f64::total_cmp);
        let missed = place as f64 * gaps[gaps.len() / 2];
        let ctime = first.stamp.ctime - missed;
        let rounding = first.stamp.ctime.rounding();
        let mut first_visit = Window::new(signature.opening.earliest(), first.stamped.to);
        for (_, entry) in &run {
            let implied = entry.stamped.earlier_by(entry.stamp.ctime - ctime);
            let implied = Window::new(implied.from - rounding, implied.to + rounding);
            first_visit = first_visit.narrowed(implied, TICK).unwrap_or(first_visit);
        }
        // A hard-linked file may have been stamped again by now, at a name further on.
        let mut doubt = missed / 2.0 + rounding;
        if !first.has_changed && run.iter().all(|(_, entry)| entry.stamp.is_linked()) {
            first_visit.from = signature.opening.earliest().min(first_visit.to);
            doubt += first_visit.width();
        }
        Some(Run {
            first: ctime,
            last: last.stamp.ctime,
            doubt,
            first_visit,
            has_changed: last.has_changed && signature.was_open(last.stamped.to),
            has_directory: run.iter().any(|(_, entry)| entry.stamp.ownership.is_dir()),
        })
    }
}

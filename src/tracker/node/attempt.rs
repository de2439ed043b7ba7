//! One attempt of the kubelet's at setting a volume up: the window in which its walk can run, and that walk.

use std::ops::RangeInclusive;

use super::reading::Reading;
use crate::kubelet::ownership::Ownership;
use crate::time::{Steady, StorageTime, Time, Window};
use crate::tracker::walk::{Closed, Closing, Company, Finding, Opening, Outcome, Sign, Signature, Walk};
use crate::volume::trail::Sighting;
use crate::volume::watch::WalkId;

/// A marker's one write can move its mtime twice, this many seconds apart at most.
const ONE_WRITE: f64 = 0.05;
/// The kubelet logs from several threads, so a set-up's last line may come this long after its close.
const LATE_LINE: f64 = 0.1;

/// Why the kubelet sets the volume up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// The pod waits for it.
    Start,
    /// The pod's containers are running, and the kubelet has restarted or publishes the volume again.
    Repeat,
}

/// What is still to be done about an attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Duty {
    Follow,
    /// Its walk ended at this time, and is to be told.
    Tell(Steady),
    /// Its finding is to be taken to its volume, once the API has said which that is.
    Learn,
    None,
}

/// What the first look found.
#[derive(Clone, Copy, Debug)]
pub struct Outset {
    pub root: Ownership,
    /// The root was changed within the window, so a walk may have come and gone already.
    pub is_root_recent: bool,
    /// The root passed the kubelet's test, and a later look within the window found that it no longer does.
    pub is_root_spoilt: bool,
    /// The window was still open.
    pub was_in_time: bool,
    /// When the set-up went to its CSI driver. A new value means a new attempt.
    pub published: Option<(Time, Steady)>,
    /// Names the attempt, the same for every agent that sees it.
    pub name: Time,
}

impl Outset {
    /// Whether the kubelet will pass the volume over, under `OnRootMismatch`.
    pub fn promises_a_skip(self, fs_group: u32) -> bool {
        !self.is_root_spoilt && self.root.root_mismatches(fs_group).is_empty()
    }
}

#[derive(Clone, Debug)]
pub struct Attempt {
    pub id: WalkId,
    pub occasion: Occasion,
    pub opening: Opening,
    pub closed: Option<Closed>,
    pub outset: Option<Outset>,
    /// The most company that the volume has had within the window.
    pub company: Company,
    pub old_stamp: Option<StorageTime>,
    /// The kubelet logged something that only its own walk logs.
    pub is_claimed: bool,
    pub walk: Walk,
    pub reading: Reading,
    /// The seconds for which the storage has hung while the walk was open.
    pub hung: f64,
    pub duty: Duty,
}

impl Attempt {
    pub fn new(id: WalkId, opening: Opening, now: Steady) -> Self {
        Self {
            id,
            occasion: Occasion::Start,
            opening,
            closed: None,
            outset: None,
            company: Company::Nobody,
            old_stamp: None,
            is_claimed: false,
            walk: Walk::expect(now),
            reading: Reading::default(),
            hung: 0.0,
            duty: Duty::Follow,
        }
    }

    pub fn closing(&self) -> Closing {
        match (self.closed, self.occasion) {
            (Some(closed), _) => Closing::Closed(closed),
            (None, Occasion::Start) => Closing::Awaited,
            (None, Occasion::Repeat) => Closing::Unmarked,
        }
    }

    /// The times of the lines that can be about it.
    pub fn lines(&self) -> RangeInclusive<Steady> {
        self.opening.earliest()..=self.closed.map_or(Steady::MAX, |closed| closed.at + LATE_LINE)
    }

    pub fn published(&self) -> Option<Steady> {
        Some(self.outset?.published?.1)
    }

    pub fn name(&self) -> Time {
        self.outset.map_or(Time::default(), |outset| outset.name)
    }

    /// A start needs a census of the volume as it is now. For a repeat any will do.
    pub fn census_wanted_after(&self) -> Steady {
        if self.occasion == Occasion::Start { self.opening.earliest() } else { Steady::default() }
    }

    pub fn is_open(&self) -> bool {
        self.walk.finding().is_none()
    }

    /// The earliest close stands, though a later one may know more of the outcome.
    pub fn close(&mut self, close: Closed) {
        let Some(known) = &mut self.closed else {
            self.closed = Some(close);
            return;
        };
        if close.outcome != Outcome::Unknown && (close.at < known.at || known.outcome == Outcome::Unknown) {
            known.outcome = close.outcome;
        }
        known.at = known.at.min(close.at);
    }

    /// The outcome of a set-up that the kubelet has left for another. It tries again only if a pod still waits.
    pub fn if_interrupted(&self) -> Outcome {
        if self.occasion == Occasion::Start { Outcome::Failed } else { Outcome::Unknown }
    }

    /// When the kubelet set the volume up again, if a sighting shows that it has.
    pub fn superseded(&self, sighting: &Sighting) -> Option<Steady> {
        let ((was, _), is) = self.outset?.published.zip(sighting.pod.published)?;
        ((is - was).abs() > ONE_WRITE).then(|| sighting.offset.steady(is).min(sighting.during.to))
    }

    /// Takes in the kubelet's own files, which narrow the window.
    pub fn note_outset(&mut self, Sighting { pod, root, offset, during, .. }: &Sighting) {
        if self.outset.is_some() {
            return;
        }
        let earliest = pod.earliest_walk().map(|wall| offset.steady(wall).min(during.to));
        // The log has ended this attempt while the agent was paused, so the files are those of the next.
        if self.closed.zip(earliest).is_some_and(|(closed, earliest)| closed.at < earliest) {
            let (began, root) = (self.opening.earliest(), root.ownership);
            let published = Some((offset.wall(began), began));
            self.outset = Some(Outset {
                root,
                is_root_recent: false,
                is_root_spoilt: false,
                was_in_time: false,
                published,
                name: offset.wall(began),
            });
            return;
        }
        self.opening = match (self.opening, earliest) {
            (Opening::Mounted(mount), Some(earliest)) if earliest <= mount.to => {
                Opening::Mounted(Window::new(mount.from.max(earliest), mount.to))
            }
            // The kubelet was at the volume again before the agent could look.
            (Opening::Mounted(_), Some(earliest)) => Opening::Called(earliest),
            (Opening::Missed(_), Some(earliest)) => Opening::Missed(earliest),
            (opening, _) => opening,
        };
        if pod.is_repeat() {
            self.occasion = Occasion::Repeat;
        }
        self.outset = Some(Outset {
            root: root.ownership,
            is_root_recent: !root.was_written() && Some(root.ctime.if_local()) >= pod.earliest_walk(),
            is_root_spoilt: false,
            was_in_time: pod.started.is_none() || pod.is_repeat(),
            published: pod.published.map(|wall| (wall, offset.steady(wall))),
            name: pod.published.or(pod.created).unwrap_or_default(),
        });
    }

    /// The kubelet tests the root only when the driver answers, and until then an application can spoil it.
    /// Returns whether that has just happened. No walk after it proves nothing, as the test may have come first.
    pub fn note_spoilt_root(&mut self, root: Ownership, fs_group: u32, now: Steady) -> bool {
        let may_be_untested = self.closed.is_none() && !self.opening.is_overdue(now);
        let Some(outset) = self.outset.as_mut().filter(|it| it.promises_a_skip(fs_group)) else {
            return false;
        };
        outset.is_root_spoilt = may_be_untested && !root.root_mismatches(fs_group).is_empty();
        outset.is_root_spoilt
    }

    pub fn step(&mut self, sign: Sign<'_>, signature: &Signature, now: Steady) {
        let walk = std::mem::replace(&mut self.walk, Walk::Ended(Finding::Unknown));
        self.walk = walk.step(sign, signature, now);
        if self.is_open() {
            self.duty = Duty::Follow;
        } else if self.duty == Duty::Follow {
            self.duty = Duty::Tell(now);
        }
    }
}

//! What a walk is told about itself: its mark, its window, and the volume that it is on.
//!
//! Its order is not here. That lies in the lead, the tail and the landmarks, which are listed in the walker's
//! order and which the walk takes only as sequences.

use std::sync::Arc;

use crate::time::{Steady, StorageTime, Window};
use crate::volume::trail::{LONGEST_PUBLISH, Mark};
use crate::volume::{Census, Filesystem, Stamp};

#[derive(Clone, Debug)]
pub struct Signature {
    pub mark: Mark,
    pub opening: Opening,
    pub closing: Closing,
    pub ground: Ground,
}

impl Signature {
    pub fn closed(&self) -> Option<Closed> {
        if let Closing::Closed(closed) = self.closing { Some(closed) } else { None }
    }

    /// Whether the window was still open at `time`.
    pub fn was_open(&self, time: Steady) -> bool {
        self.closed().is_none_or(|closed| time <= closed.at)
    }

    /// Whether a visit that succeeds must change this entry's group or mode.
    pub fn would_change(&self, entry: &Stamp) -> bool {
        self.ground.timekeeper != Timekeeper::Nobody && !self.mark.fits(entry.ownership)
    }
}

/// From when the walk can run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opening {
    /// The volume was mounted in this window. The walk begins at once, unless the driver lingers.
    Mounted(Window),
    /// The driver was called again for a mounted volume. The walk begins when it answers.
    Called(Steady),
    /// Before the agent was there to see it, and not before this.
    Missed(Steady),
}

impl Opening {
    pub fn earliest(self) -> Steady {
        match self {
            Self::Mounted(window) => window.from,
            Self::Called(time) | Self::Missed(time) => time,
        }
    }

    /// Whether the walk would have begun by now.
    pub fn is_overdue(self, now: Steady) -> bool {
        now - self.earliest() > LONGEST_PUBLISH
    }
}

/// Until when the walk can run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Closing {
    /// Containers will start when it is over.
    Awaited,
    /// They are running already, so nothing need show that it is over.
    Unmarked,
    Closed(Closed),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Closed {
    pub at: Steady,
    pub outcome: Outcome,
    /// Until this time, a witness may still have something to say.
    pub heard_by: Steady,
}

/// What the close says of a walk inside the window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It would have ended otherwise if the walk had stopped part way.
    Succeeded,
    Failed,
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub struct Ground {
    pub company: Company,
    pub timekeeper: Timekeeper,
    /// A stamp from before the window opened.
    pub old_stamp: Option<StorageTime>,
    pub census: Option<Arc<Census>>,
    /// The seconds for which the agent's own work on the volume has seen it stand still, within the window.
    pub stood_still: f64,
}

/// Who besides the walker can change the volume while the window is open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Company {
    Nobody,
    /// Applications on this node.
    Pods,
    /// Those on other nodes too, and their kubelets.
    #[default]
    Nodes,
}

/// Who sets the volume's ctimes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Timekeeper {
    /// The node's kernel, at every visit.
    Node,
    /// A server, by a clock of its own, and perhaps only when something changes.
    #[default]
    Storage,
    /// A visit may succeed and leave nothing, not even on an entry whose group is wrong.
    Nobody,
}

impl Timekeeper {
    pub fn of(filesystem: &Filesystem) -> Self {
        if filesystem.is_local() {
            Self::Node
        } else if filesystem.may_ignore_chown() {
            Self::Nobody
        } else {
            Self::Storage
        }
    }
}

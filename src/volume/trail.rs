//! The ctimes that a chown leaves.
//!
//! The kubelet visits entries in getdents order, children before parents, and each visit sets a
//! ctime. So a volume records when its last chown began, how far it has got and how fast it ran.
//! All such times are the storage's, whose clock may differ from the node's.

mod chain;
mod ends;
mod front;
mod look;
mod pod_times;
mod sample;
mod visits;

pub use chain::{LONGEST_PUBLISH, Origin, Trail, longest_rising};
pub use ends::{Descent, LEAD, Lead, Tail};
pub use front::Front;
pub use look::{Look, Read, Sighting, Site, Watched};
pub use pod_times::PodTimes;
pub use sample::{Landmarks, Sample, recover_at, sample};

use super::Stamp;
use crate::kubelet::ownership::Ownership;

/// What a directory costs a walk on top of a file. A file takes two requests, and a directory three more to list.
pub const LISTING: f64 = 1.5;

/// What a walk leaves on each entry that it visits, besides a ctime.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mark {
    /// The kubelet's: this group, and its mode bits.
    FsGroup(u32),
    /// The same, for a pod whose group is not known.
    #[default]
    AnyFsGroup,
}

impl Mark {
    pub fn of(fs_group: Option<u32>) -> Self {
        fs_group.map_or(Self::AnyFsGroup, Self::FsGroup)
    }

    /// Whether a visit would leave this group and mode as they are.
    pub fn fits(self, entry: Ownership) -> bool {
        match self {
            Self::FsGroup(gid) => !entry.has_drifted(gid),
            Self::AnyFsGroup => !entry.has_drifted(entry.gid),
        }
    }
}

impl Stamp {
    /// Whether the last change to the entry could have been a visit. A rename or a link looks the same.
    pub fn bears(&self, mark: Mark) -> bool {
        !self.was_written() && mark.fits(self.ownership)
    }

    /// Whether the last change was to the contents, which erases the mark of a chown.
    pub fn was_written(&self) -> bool {
        self.ctime == self.mtime
    }

    /// A hard-linked file is stamped again at each of its names, so its ctime says nothing of its rank.
    pub fn is_linked(&self) -> bool {
        self.links > 1 && !self.ownership.is_dir()
    }
}

/// Stamps and landmarks for tests, with times in seconds.
#[cfg(test)]
pub(crate) mod fake {
    use std::path::PathBuf;

    use crate::kubelet::ownership::Ownership;
    use crate::time::Moment;
    use crate::volume::{Landmark, Stamp};

    pub const GID: u32 = 1000;

    pub fn at<C>(seconds: f64) -> Moment<C> {
        Moment::from_parts(1_800_000_000, 123_456) + seconds
    }

    /// A file as an application wrote it.
    pub fn written(seconds: f64) -> Stamp {
        let ownership = Ownership { gid: 0, mode: libc::S_IFREG | 0o644 };
        Stamp { ownership, links: 1, ctime: at(seconds), mtime: at(seconds), btime: Some(at(seconds)) }
    }

    pub fn dir(stamp: Stamp) -> Stamp {
        Stamp { ownership: Ownership { mode: libc::S_IFDIR | 0o755, ..stamp.ownership }, links: 2, ..stamp }
    }

    pub fn chowned(stamp: Stamp, seconds: f64) -> Stamp {
        Stamp { ownership: stamp.ownership.after_chown(GID), ctime: at(seconds), ..stamp }
    }

    /// One landmark at every hundredth rank.
    pub fn landmarks(count: u64) -> Vec<Landmark> {
        let landmark =
            |n: u64| Landmark { rank: n * 100, directories: 0, path: PathBuf::from(n.to_string()).into() };
        (1..=count).map(landmark).collect()
    }
}

//! Entries between the walker and our reads, whose ctimes tell how far it has come.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{StatxFlags, StatxTimestamp};
use rustix::path::Arg;

use super::judge::Stance;
use crate::volume::{Control, Landmark, Root, stamp};

/// A mark is due after this many reads from the disk, or this many entries from the cache.
const READS_APART: u64 = 8;
const ENTRIES_APART: u64 = 256;

/// Through a cached tree we run any distance in front. Past this many marks, every other one goes.
const MOST: usize = 512;

/// What an entry says about the walker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sign {
    NotYet,
    PassedAt(SystemTime),
    /// It is gone, was written to, or may have been stamped under another of its names.
    Spoilt,
}

impl Sign {
    pub fn read(root: &Root, path: &Path, since: SystemTime) -> Self {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Self::Spoilt };
        match root.resolve(parent, &Control::default()) {
            Ok(parent) => Self::read_in(parent.as_fd(), name, since),
            Err(_) => Self::Spoilt,
        }
    }

    pub fn read_in(dir: BorrowedFd, name: impl Arg, since: SystemTime) -> Self {
        let wanted = StatxFlags::TYPE | StatxFlags::NLINK | StatxFlags::CTIME | StatxFlags::MTIME;
        let Ok(stat) = stamp::lstat(dir, name, wanted) else { return Self::Spoilt };
        let (ctime, mtime) = (time(stat.stx_ctime), time(stat.stx_mtime));
        let is_linked = stat.stx_nlink > 1 && u32::from(stat.stx_mode) & libc::S_IFMT != libc::S_IFDIR;
        if ctime < since {
            Self::NotYet
        } else if is_linked || ctime == mtime || ctime > SystemTime::now() + CLOCK_STEP {
            Self::Spoilt
        } else {
            Self::PassedAt(ctime)
        }
    }
}

/// A ctime further in the future than this is from another node's clock, and so from an earlier walk.
const CLOCK_STEP: Duration = Duration::from_secs(1);

fn time(at: StatxTimestamp) -> SystemTime {
    let since_epoch = Duration::new(at.tv_sec.try_into().unwrap_or(0), at.tv_nsec.min(999_999_999));
    UNIX_EPOCH.checked_add(since_epoch).unwrap_or(UNIX_EPOCH)
}

/// A landmark, and how things stood when we had read everything before it.
#[derive(Debug)]
pub struct Mark {
    pub landmark: Landmark,
    pub made: SystemTime,
    pub stance: Stance,
    pub counts: Counts,
}

/// Our reads from the disk so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub cold: u64,
    /// Those with nothing unread before them. The others may lie any distance further on.
    pub cold_in_line: u64,
}

/// In the walker's order.
#[derive(Debug, Default)]
pub struct Marks {
    waiting: VecDeque<Mark>,
    /// The rank and cold reads of the newest mark ever made.
    newest: (u64, u64),
}

impl Marks {
    /// The rank from which the next mark is due.
    pub fn due_at(&self, cold_reads: u64) -> u64 {
        let (rank, reads_then) = self.newest;
        if cold_reads - reads_then >= READS_APART { rank + 1 } else { rank + ENTRIES_APART }
    }

    pub fn push(&mut self, mark: Mark) {
        self.newest = (mark.landmark.rank, mark.counts.cold);
        if self.waiting.len() >= MOST {
            // The oldest stays, since it is being looked at.
            let mut keep = false;
            self.waiting.retain(|_| {
                keep = !keep;
                keep
            });
        }
        self.waiting.push_back(mark);
    }

    pub fn oldest(&self) -> Option<&Mark> {
        self.waiting.front()
    }

    pub fn pop(&mut self) -> Option<Mark> {
        self.waiting.pop_front()
    }

    /// Our reads from the disk since the first mark that the walker has yet to pass.
    pub fn lead(&self, cold_reads: u64) -> u64 {
        self.oldest().map_or(0, |mark| cold_reads - mark.counts.cold)
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use super::*;

    #[test]
    fn only_a_change_that_a_walker_could_have_made_there_shows_its_passage() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name| dir.path().join(name);
        for name in ["stamped", "linked"] {
            File::create(path(name)).unwrap().set_modified(UNIX_EPOCH).unwrap();
        }
        fs::hard_link(path("linked"), path("twin")).unwrap();
        File::create(path("written")).unwrap();
        let (root, hour) = (Root::open(dir.path()).unwrap(), Duration::from_secs(3600));
        let sign = |name, since| Sign::read(&root, Path::new(name), since);
        assert_eq!(sign("stamped", SystemTime::now() + hour), Sign::NotYet);
        assert!(matches!(sign("stamped", SystemTime::now() - hour), Sign::PassedAt(_)));
        for name in ["linked", "written", "gone"] {
            assert_eq!(sign(name, SystemTime::now() - hour), Sign::Spoilt, "{name}");
        }
    }
}

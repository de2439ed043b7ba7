//! Reading from one entry's ctime whether the walker has passed it.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{StatxFlags, StatxTimestamp};
use rustix::path::Arg;

use super::{Control, Root, stamp};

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

//! The rehearsal for `OnRootMismatch`: what a chown would change, and so what a skipped one leaves wrong.

use std::ffi::CStr;
use std::io;
use std::path::Path;
use std::sync::Mutex;

use rustix::fs::{Statx, StatxFlags};
use rustix::io::Errno;

use super::crew::UNPOISONED;
use super::survey;
use super::task::Entries;
use super::{Census, Control, Fault, Faults, Root, Slice, dir, stamp};
use crate::kubelet::ownership::Ownership;

const EXAMPLES: usize = 5;

#[derive(Debug, Default)]
pub struct Drift {
    /// Entries whose group or mode the kubelet would change, the root included.
    pub drifted: u64,
    /// Those of them that membership of the group is not enough to write.
    pub unwritable: u64,
    /// A few unwritable entries from near the root.
    pub examples: Vec<Unwritable>,
    /// Entries that could not be examined, which makes the counts lower bounds.
    pub unexamined: Faults,
}

#[derive(Debug)]
pub struct Unwritable {
    /// Relative to the root.
    pub path: Box<Path>,
    pub uid: u32,
    pub ownership: Ownership,
}

/// Takes a census and examines every entry. `None` if it was stopped.
pub fn measure(root: &Root, fs_group: u32, control: &Control) -> io::Result<Option<(Census, Drift)>> {
    let wanted = stamp::OWNERSHIP | StatxFlags::UID;
    let mut total = Drift::default();
    total.note(&stamp::lstat(root.fd(), c"", wanted)?, fs_group, || Path::new("").into());
    let total = Mutex::new(total);
    let visit = |entries: Entries| {
        let mut part = Drift::default();
        let path = |name: &CStr| dir::join(entries.path, name);
        for name in entries.names() {
            match stamp::lstat(entries.fd, name, wanted) {
                Ok(stat) => part.note(&stat, fs_group, || path(name)),
                Err(Errno::NOENT) => {}
                Err(errno) => part.unexamined.record(|| Fault::new(path(name), io::Error::from(errno))),
            }
        }
        total.lock().expect(UNPOISONED).add(part);
    };
    let census = survey::visit_all(root, Slice::unlimited(), control, &visit);
    Ok(census.map(|census| (census, total.into_inner().expect(UNPOISONED))))
}

impl Drift {
    /// Keeps only the first example, since its neighbours would tell the same story.
    fn note(&mut self, stat: &Statx, fs_group: u32, path: impl FnOnce() -> Box<Path>) {
        let ownership = stamp::ownership(stat);
        self.drifted += u64::from(ownership.has_drifted(fs_group));
        if !is_writable(ownership, fs_group) {
            self.unwritable += 1;
            if self.examples.is_empty() {
                self.examples.push(Unwritable { path: path(), uid: stat.stx_uid, ownership });
            }
        }
    }

    fn add(&mut self, part: Self) {
        self.drifted += part.drifted;
        self.unwritable += part.unwritable;
        self.unexamined.add(part.unexamined);
        fn order(example: &Unwritable) -> (usize, &Path) {
            (example.path.as_os_str().len(), &example.path)
        }
        for example in part.examples {
            let place = self.examples.partition_point(|other| order(other) < order(&example));
            self.examples.insert(place, example);
            self.examples.truncate(EXAMPLES);
        }
    }
}

/// Whether a member of `fs_group` who is not the owner may write the entry, going by its mode.
fn is_writable(entry: Ownership, fs_group: u32) -> bool {
    let granted = if entry.gid == fs_group { entry.mode >> 3 } else { entry.mode };
    let needed = if entry.is_dir() { 0o3 } else { 0o2 };
    entry.is_symlink() || granted & needed == needed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writing_goes_by_the_one_class_that_applies() {
        use libc::{S_IFDIR, S_IFLNK, S_IFREG};
        for (gid, mode, writable) in [
            (7, S_IFREG | 0o620, true),
            (7, S_IFREG | 0o646, false),
            (0, S_IFREG | 0o664, false),
            (0, S_IFREG | 0o606, true),
            (7, S_IFDIR | 0o760, false),
            (7, S_IFDIR | 0o730, true),
            (0, S_IFLNK | 0o755, true),
        ] {
            assert_eq!(is_writable(Ownership { gid, mode }, 7), writable, "{gid} {mode:o}");
        }
    }
}

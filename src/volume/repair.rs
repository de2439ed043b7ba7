//! Giving a volume the groups and modes that the kubelet would, once and in parallel.
//!
//! A root that matches makes `OnRootMismatch` skip the volume for good, so the root is changed last, and
//! only if all else is known to be right. A directory is changed before its contents, unlike in the
//! kubelet, so that what is created in it meanwhile already gets the group.

use std::ffi::CStr;
use std::io;
use std::path::Path;
use std::sync::Mutex;

use rustix::fs::{Statx, StatxFlags};

use super::crew::UNPOISONED;
use super::handle::Handle;
use super::survey;
use super::task::Entries;
use super::{Control, Fault, Faults, Root, Slice, dir, stamp};
use crate::kubelet::ownership::{Ownership, SETGID};

const SET_ID: u32 = libc::S_ISUID | SETGID;

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub fs_group: u32,
    /// False for a dry run.
    pub apply: bool,
    pub nested_mounts: bool,
}

#[derive(Debug, Default)]
pub struct Repair {
    pub entries: u64,
    /// In a dry run, those that would be.
    pub changed: u64,
    /// Entries that could not be examined or changed, and directories that could not be read.
    pub failed: Faults,
    /// Entries that have drifted in nested mounts, which the plan leaves alone.
    pub left_alone: Faults,
    /// Entries that were moved or deleted on the way. They may live on under another name, unrepaired.
    pub vanished: u64,
    pub stopped: bool,
}

impl Repair {
    /// Whether every entry that the kubelet would visit is right, or in a dry run would be.
    pub fn is_complete(&self) -> bool {
        self.failed.count + self.left_alone.count + self.vanished == 0 && !self.stopped
    }

    fn note(&mut self, result: io::Result<Verdict>, path: impl FnOnce() -> Box<Path>) {
        match result {
            Ok(Verdict::Right) => {}
            Ok(Verdict::Changed) => self.changed += 1,
            Ok(Verdict::Vanished) => self.vanished += 1,
            Ok(Verdict::Nested) => self.left_alone.record(|| Fault::new(path(), "in a nested mount")),
            Err(error) => self.failed.record(|| Fault::new(path(), error)),
        }
    }

    fn add(&mut self, part: Self) {
        self.changed += part.changed;
        self.vanished += part.vanished;
        self.failed.add(part.failed);
        self.left_alone.add(part.left_alone);
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is the root directory of a system, not of a volume")]
    SystemRoot,
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub fn run(root: &Root, plan: Plan, control: &Control) -> Result<Repair, Error> {
    if is_system_root(root)? {
        return Err(Error::SystemRoot);
    }
    let top = Handle::of(root.fd())?;
    let mender = Mender { plan, mount_id: top.mount_id(&top.stat(false)?)?, inodes: Default::default() };
    let total = Mutex::new(Repair::default());
    let visit = |entries: Entries| {
        let part = mender.mend_all(entries);
        total.lock().expect(UNPOISONED).add(part);
    };
    let census = survey::visit_all(root, Slice::unlimited(), control, &visit);
    let mut repair = total.into_inner().expect(UNPOISONED);
    repair.entries = control.entries();
    repair.stopped = census.is_none();
    if let Some(census) = census {
        repair.failed.add(census.unreadable);
        repair.vanished += census.vanished;
    }
    if repair.is_complete() {
        repair.note(mender.mend(&top), || Path::new("").into());
    }
    Ok(repair)
}

/// Ours by any name, or a running system's, such as the node's at `/host` in a debug pod.
fn is_system_root(root: &Root) -> io::Result<bool> {
    let identity = |stat: Statx| (stat.stx_dev_major, stat.stx_dev_minor, stat.stx_ino);
    let ours = stamp::lstat(rustix::fs::CWD, c"/", StatxFlags::INO)?;
    let proc = root.resolve(Path::new("proc"), &Control::default()).and_then(rustix::fs::fstatfs);
    Ok(identity(stamp::lstat(root.fd(), c"", StatxFlags::INO)?) == identity(ours)
        || proc.is_ok_and(|filesystem| filesystem.f_type == rustix::fs::PROC_SUPER_MAGIC))
}

enum Verdict {
    Right,
    Changed,
    Nested,
    Vanished,
}

struct Mender {
    plan: Plan,
    mount_id: u64,
    /// A chown clears set-ID bits until the chmod puts them back. A thread that came to the same file by
    /// another name in between would take their absence for its mode, so such threads take turns.
    inodes: [Mutex<()>; 32],
}

impl Mender {
    fn mend_all(&self, entries: Entries) -> Repair {
        let mut part = Repair::default();
        let mut expect_drift = false;
        for name in entries.names() {
            let result = match self.mend_by_name(entries, name, expect_drift) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Verdict::Vanished),
                result => result,
            };
            expect_drift = !matches!(result, Ok(Verdict::Right));
            part.note(result, || dir::join(entries.path, name));
        }
        part
    }

    /// A stat by name is the cheapest way to pass over a right entry, and wasted on a wrong one.
    fn mend_by_name(&self, entries: Entries, name: &CStr, expect_drift: bool) -> io::Result<Verdict> {
        if !(expect_drift && self.plan.apply) {
            let stat = stamp::lstat(entries.fd, name, stamp::OWNERSHIP | StatxFlags::MNT_ID)?;
            if !self.has_drifted(&stat) {
                return Ok(Verdict::Right);
            }
            if !self.plan.apply && stamp::mount_id(&stat) == Some(self.mount_id) {
                return Ok(Verdict::Changed);
            }
        }
        self.mend(&Handle::open(entries.fd, name)?)
    }

    fn mend(&self, entry: &Handle) -> io::Result<Verdict> {
        let mut stat = entry.stat(false)?;
        if !self.has_drifted(&stat) {
            return Ok(Verdict::Right);
        }
        if !self.plan.nested_mounts && entry.mount_id(&stat)? != self.mount_id {
            return Ok(Verdict::Nested);
        }
        if !self.plan.apply {
            return Ok(Verdict::Changed);
        }
        let _turn;
        let ownership = stamp::ownership(&stat);
        if is_set_id_file(ownership) || (stat.stx_nlink > 1 && !ownership.is_dir()) {
            _turn = self.inodes[stat.stx_ino as usize % self.inodes.len()].lock().expect(UNPOISONED);
            stat = entry.stat(true)?;
            if !self.has_drifted(&stat) {
                return Ok(Verdict::Right);
            }
        }
        change(entry, &stat, self.plan.fs_group).map(|()| Verdict::Changed)
    }

    fn has_drifted(&self, stat: &Statx) -> bool {
        stamp::ownership(stat).has_drifted(self.plan.fs_group)
    }
}

fn is_set_id_file(entry: Ownership) -> bool {
    entry.mode & SET_ID != 0 && !entry.is_dir()
}

/// Changes what differs, and checks that it took.
fn change(entry: &Handle, stat: &Statx, fs_group: u32) -> io::Result<()> {
    let step = |step: &'static str| move |error| io::Error::other(format!("{step}: {error}"));
    let before = stamp::ownership(stat);
    let (wanted, set_id) = (before.after_chown(fs_group), is_set_id_file(before));
    if wanted.gid != before.gid {
        entry.chgrp(fs_group).map_err(step("chown"))?;
    }
    if wanted.mode != before.mode || set_id {
        entry.chmod(wanted.mode).map_err(step("chmod"))?;
    }
    let stat_after = entry.stat(set_id)?;
    let contents = |it: &Statx| (it.stx_uid, it.stx_size, it.stx_mtime.tv_sec, it.stx_mtime.tv_nsec);
    // Without group execute the setgid bit grants nothing, and `chmod -R g+s` leaves it on busy data files.
    let grants_privilege = before.mode & libc::S_ISUID != 0 || before.mode & libc::S_IXGRP != 0;
    if set_id && grants_privilege && contents(&stat_after) != contents(stat) {
        // A write or a new owner takes these bits away, and we may just have undone that.
        entry.chmod(wanted.mode & !SET_ID).map_err(step("chmod"))?;
        return Err(io::Error::other("it was modified meanwhile, so its set-ID bits are not restored"));
    }
    match stamp::ownership(&stat_after) {
        after if after == wanted => Ok(()),
        after if after == (Ownership { mode: wanted.mode & !SETGID, ..wanted }) => Err(io::Error::other(
            "chmod dropped the setgid bit: that takes CAP_FSETID, or membership of the group",
        )),
        after => Err(io::Error::other(format!(
            "the filesystem took the change, but shows group {} and mode {:04o}",
            after.gid,
            after.mode & 0o7777
        ))),
    }
}

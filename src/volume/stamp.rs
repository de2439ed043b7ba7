//! What one `lstat` tells about an entry.

use std::os::fd::BorrowedFd;

use rustix::fs::{AtFlags, Statx, StatxFlags, StatxTimestamp};
use rustix::io::Result;
use rustix::path::Arg;

use crate::kubelet::ownership::Ownership;
use crate::time::StorageTime;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    pub ownership: Ownership,
    pub links: u64,
    pub ctime: StorageTime,
    pub mtime: StorageTime,
    /// Not every filesystem records it.
    pub btime: Option<StorageTime>,
}

/// How old a stamp from a network client's cache may be.
#[derive(Clone, Copy, Debug)]
pub(super) enum Age {
    /// What the mount allows, which is a few seconds. An older one costs a request.
    Recent,
    Any,
}

impl Stamp {
    pub(super) fn of(dir: BorrowedFd, name: impl Arg, age: Age) -> Result<Self> {
        let flags = match age {
            Age::Recent => UNFOLLOWED,
            Age::Any => UNFOLLOWED | AtFlags::STATX_DONT_SYNC,
        };
        let times = StatxFlags::CTIME | StatxFlags::MTIME | StatxFlags::BTIME;
        let stat = rustix::fs::statx(dir, name, flags, OWNERSHIP | StatxFlags::NLINK | times)?;
        let time = |at: StatxTimestamp| StorageTime::from_parts(at.tv_sec, at.tv_nsec);
        Ok(Self {
            ownership: ownership(&stat),
            links: stat.stx_nlink.into(),
            ctime: time(stat.stx_ctime),
            mtime: time(stat.stx_mtime),
            // Some filesystems claim a birth time and leave it 0.
            btime: (has(&stat, StatxFlags::BTIME) && stat.stx_btime.tv_sec != 0)
                .then(|| time(stat.stx_btime)),
        })
    }
}

pub(super) const OWNERSHIP: StatxFlags = StatxFlags::TYPE.union(StatxFlags::MODE).union(StatxFlags::GID);

const UNFOLLOWED: AtFlags = AtFlags::SYMLINK_NOFOLLOW.union(AtFlags::NO_AUTOMOUNT).union(AtFlags::EMPTY_PATH);

/// Stats one name in `dir` without following it. The empty name is `dir` itself, whatever its type.
pub(super) fn lstat(dir: BorrowedFd, name: impl Arg, wanted: StatxFlags) -> Result<Statx> {
    rustix::fs::statx(dir, name, UNFOLLOWED, wanted)
}

pub(super) fn ownership(stat: &Statx) -> Ownership {
    Ownership { gid: stat.stx_gid, mode: stat.stx_mode.into() }
}

/// The entry's mount as the mount table numbers it, from kernel 5.8 on.
pub(super) fn mount_id(stat: &Statx) -> Option<u64> {
    has(stat, StatxFlags::MNT_ID).then_some(stat.stx_mnt_id)
}

fn has(stat: &Statx, field: StatxFlags) -> bool {
    stat.stx_mask & field.bits() != 0
}

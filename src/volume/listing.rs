//! How a filesystem's directories have to be listed.

use std::os::fd::BorrowedFd;

use rustix::fs::{AtFlags, StatxFlags};

/// Filesystems whose offsets are known to outlive a descriptor, by `statfs` magic.
const RESUMABLE: [u32; 8] = [
    0xef53,      // ext4
    0x5846_5342, // xfs
    0x9123_683e, // btrfs
    0xf2f5_2010, // f2fs
    0x2fc1_2fc1, // ZFS
    0x0102_1994, // tmpfs
    0x794c_7630, // overlay
    0x00c3_6400, // CephFS
];
const NFS: u32 = 0x6969;

/// The largest reply that an NFS client asks for.
const LARGEST_BUFFER: usize = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Listing {
    /// A new descriptor can seek to where an old one left off.
    #[default]
    Resumable,
    /// Resumable too. The client asks the server for types only while it fills a large buffer, and without
    /// them every name costs a lookup. A listing must not stay cached: see [`super::dir::forget`].
    Nfs { buffer_bytes: usize },
    /// Only from start to end on one descriptor. Asked to resume, blobfuse2 shows the end of the directory,
    /// Mountpoint for S3 refuses, and gcsfuse and SMB list everything again.
    OnePass,
}

impl Listing {
    /// On network storage this costs a request.
    pub fn of(dir: BorrowedFd) -> Self {
        // The type of the field differs between architectures, and every magic fits in 32 bits.
        match rustix::fs::fstatfs(dir).map(|it| it.f_type as u32) {
            Ok(magic) if RESUMABLE.contains(&magic) => Self::Resumable,
            Ok(NFS) => {
                let cached = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
                let preferred =
                    rustix::fs::statx(dir, c"", cached, StatxFlags::empty()).map_or(0, |it| it.stx_blksize);
                Self::Nfs { buffer_bytes: LARGEST_BUFFER.min(preferred as usize) }
            }
            _ => Self::OnePass,
        }
    }
}

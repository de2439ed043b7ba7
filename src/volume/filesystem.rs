//! The filesystem under a volume, and when its own inode count can stand in for a census.

use std::io;
use std::path::Path;

use rustix::fs::{StatVfsMountFlags, StatxFlags};

use super::{Disk, Mount, Root, mounts, stamp};

/// The major number of filesystems that have no one block device, such as NFS, tmpfs and btrfs.
const NO_DEVICE: u32 = 0;

/// FUSE servers that show a bucket as a tree, as they name themselves in a mount's type or source.
const OBJECT_STORES: [&str; 10] = [
    "blobfuse",
    "blobfuse2",
    "cosfs",
    "gcsfuse",
    "geesefs",
    "goofys",
    "mountpoint-s3",
    "ossfs",
    "rclone",
    "s3fs",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filesystem {
    /// As the mount table has it: `ext4`, `nfs4`, `fuse.x`.
    pub kind: String,
    /// The inodes in use, if the volume is all of a filesystem that counts them. Hard links count once.
    pub whole_count: Option<u64>,
    /// It is local and mounted read-only, so it refuses every chown.
    pub read_only: bool,
    /// Each listing is a request that is billed.
    pub is_object_store: bool,
    /// A container runtime may relabel each of its entries for SELinux.
    pub is_labelled: bool,
    pub disk: Option<Disk>,
}

impl Filesystem {
    /// Whether the node's own kernel keeps it. Then every chown sets a ctime, by the node's clock.
    pub fn is_local(&self) -> bool {
        is_local(&self.kind)
    }

    pub fn is_in_memory(&self) -> bool {
        matches!(&*self.kind, "tmpfs" | "ramfs")
    }

    /// Whether it reads its inodes from a block device into the node's cache, where a walker finds them.
    pub fn is_on_blocks(&self) -> bool {
        matches!(&*self.kind, "ext2" | "ext3" | "ext4" | "xfs" | "btrfs")
    }

    /// Whether a chown can succeed and change nothing. SMB, as it is usually mounted, shows the mount's group
    /// and modes on every entry, and the client does not even tell the server.
    pub fn may_ignore_chown(&self) -> bool {
        matches!(&*self.kind, "cifs" | "smb3")
    }
}

fn is_local(kind: &str) -> bool {
    matches!(
        kind,
        "ext2" | "ext3" | "ext4" | "xfs" | "btrfs" | "zfs" | "f2fs" | "tmpfs" | "ramfs" | "overlay"
    )
}

fn is_object_store(mount: &Mount) -> bool {
    let Some(subtype) = mount.fs_type.strip_prefix("fuse") else { return false };
    [subtype.trim_start_matches('.'), &mount.source].iter().any(|name| OBJECT_STORES.contains(name))
}

impl Root {
    /// Asks for the filesystem's statistics, which a network filesystem never answers from its cache.
    pub(super) fn knock(&self) {
        // Only the wait matters.
        let _ = rustix::fs::fstatvfs(self.fd());
    }

    pub fn filesystem(&self) -> io::Result<Filesystem> {
        self.filesystem_in(&mounts::read()?)
    }

    /// Like [`Root::filesystem`], for a caller that has read the mount table.
    pub fn filesystem_in(&self, table: &[Mount]) -> io::Result<Filesystem> {
        let stat = stamp::lstat(self.fd(), c"", StatxFlags::MNT_ID)?;
        // Through /proc/PID/root a volume has no path or mount of ours, and in a chroot it may have no mount.
        let path = self.path().canonicalize().unwrap_or_default();
        let Some(mount) = holder(table, &path, stamp::mount_id(&stat)) else {
            return Ok(Filesystem { kind: "unknown".into(), ..Filesystem::default() });
        };
        let whole = mount.device == (stat.stx_dev_major, stat.stx_dev_minor) && is_whole(table, mount, &path);
        let counts = is_local(&mount.fs_type).then(|| rustix::fs::fstatvfs(self.fd())).transpose()?;
        let in_use = counts.as_ref().map(|counts| counts.f_files.saturating_sub(counts.f_ffree));
        let whole_count =
            in_use.zip(hidden_inodes(&mount.fs_type)).map(|(all, hidden)| all.saturating_sub(hidden));
        Ok(Filesystem {
            kind: mount.fs_type.clone(),
            // A tmpfs with no inode limit reports none in use.
            whole_count: whole_count.filter(|&count| whole && count > 0),
            read_only: counts.is_some_and(|counts| counts.f_flag.contains(StatVfsMountFlags::RDONLY)),
            is_object_store: is_object_store(mount),
            is_labelled: mount.is_labelled,
            disk: (mount.device.0 != NO_DEVICE).then_some(Disk(mount.device)),
        })
    }
}

/// The mount that `path` is on. `id` names it where the kernel tells.
fn holder<'a>(table: &'a [Mount], path: &Path, id: Option<u64>) -> Option<&'a Mount> {
    if id.is_some() {
        return table.iter().find(|mount| Some(mount.id) == id);
    }
    // Follow the path as the kernel does: from each mount into the first one that covers the way.
    let on_the_way = || table.iter().filter(|mount| path.starts_with(&mount.point));
    let depth = |mount: &&Mount| mount.point.as_os_str().len();
    std::iter::successors(on_the_way().min_by_key(depth), |outer| {
        on_the_way().filter(|inner| inner.parent == outer.id && inner.id != outer.id).min_by_key(depth)
    })
    .take(table.len())
    .last()
}

fn is_whole(table: &[Mount], mount: &Mount, path: &Path) -> bool {
    mount.point == path
        && mount.root == Path::new("/")
        && !table.iter().any(|other| other.parent == mount.id && other.id != mount.id)
}

/// The inodes that a filesystem keeps for itself, if its count means anything. btrfs reports none, ZFS
/// counts other objects too, and a network filesystem reports whatever its server holds.
fn hidden_inodes(fs_type: &str) -> Option<u64> {
    match fs_type {
        "ext2" | "ext3" | "ext4" => Some(9),
        "xfs" => Some(2),
        "tmpfs" => Some(0),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &[u8] = b"\
        1 1 8:0 / / rw - ext4 a rw\n\
        2 1 8:1 / /whole rw - ext4 b rw\n\
        3 1 8:1 /part /bound rw - ext4 b rw\n\
        4 1 8:2 / /outer rw - xfs c rw\n\
        5 4 0:9 / /outer/inner rw - tmpfs d rw\n\
        6 1 8:3 / /covered/old rw - ext4 e rw\n\
        7 1 0:7 / /covered rw - nfs4 f rw\n\
        8 1 8:4 / /twice rw - ext4 g rw\n\
        9 8 8:5 / /twice rw - xfs h rw\n";

    #[test]
    fn an_object_store_is_known_by_its_fuse_type_or_source() {
        for (type_and_source, expected) in [
            ("fuse.gcsfuse bucket", true),
            ("fuse blobfuse2", true),
            ("fuse mountpoint-s3", true),
            ("fuse.juicefs JuiceFS:data", false),
            ("tmpfs s3fs", false),
        ] {
            let table = mounts::parse(format!("1 1 0:9 / /v rw - {type_and_source} rw").as_bytes());
            assert_eq!(is_object_store(&table[0]), expected, "{type_and_source}");
        }
    }

    #[test]
    fn only_the_top_of_an_unshared_filesystem_is_whole() {
        let table = mounts::parse(TABLE);
        for (path, id, whole) in [
            ("/whole", 2, true),
            ("/whole/sub", 2, false),
            ("/wholesale", 1, false),
            ("/bound", 3, false),
            ("/outer", 4, false),
            ("/outer/inner", 5, true),
            ("/covered/old", 7, false),
            ("/twice", 9, true),
        ] {
            let mount = holder(&table, Path::new(path), None).unwrap();
            assert_eq!((mount.id, is_whole(&table, mount, Path::new(path))), (id, whole), "{path}");
        }
    }
}

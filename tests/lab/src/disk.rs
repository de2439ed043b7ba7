//! A real filesystem of its own, on a loop device.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::mount::{UnmountFlags, unmount};

use crate::namespace::{MountNamespace, outside};
use crate::{Run, tools};

/// As `mkfs.ext4` chooses by itself.
const USUAL_BYTES_AN_INODE: u64 = 16 << 10;

/// Unmounted when dropped. The kernel frees the loop device with the last mount, however that goes.
pub struct Disk {
    image: PathBuf,
    path: PathBuf,
    namespace: MountNamespace,
}

impl Disk {
    /// Makes an `ext4`, `xfs` or `btrfs` with room for `entries`, keeping its image and mount point in `folder`.
    /// Call it inside [`crate::private_mounts`], or use [`crate::Node::disk`].
    pub fn mount(filesystem: &str, entries: u64, folder: &Path) -> Result<Self> {
        Self::mount_at_least(0, filesystem, entries, folder)
    }

    /// The same, of at least `bytes`.
    pub(crate) fn mount_at_least(bytes: u64, filesystem: &str, entries: u64, folder: &Path) -> Result<Self> {
        let (image, path) = (folder.join("image"), folder.join("mount"));
        fs::create_dir(&path)?;
        // Sparse, with a block for each entry in case all are directories.
        File::create(&image)?.set_len(bytes.max((512 << 20) + entries * 5000))?;
        let mut mkfs = tools::command(format!("mkfs.{filesystem}"))?;
        if filesystem == "ext4" {
            // Initialising inode tables in the background would disturb timings.
            let inodes = (entries + entries / 10 + 1000).max(bytes / USUAL_BYTES_AN_INODE);
            mkfs.args(["-b4096", "-Elazy_itable_init=0", &format!("-N{inodes}")]);
        }
        // mkfs.btrfs reads `/proc/self`, which a node's `/proc` lacks for it.
        outside(|| mkfs.arg("-q").arg(&image).text())?;
        let disk = Self { image, path, namespace: MountNamespace::current()? };
        disk.attach()?;
        Ok(disk)
    }

    fn attach(&self) -> Result<()> {
        tools::command("mount")?
            .args(["--no-mtab", "-o", "loop"])
            .args([&self.image, &self.path])
            .text()
            .map(drop)
    }

    /// The mount point. An ext4 starts with `lost+found` in it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Unmounts and mounts again, which empties the kernel's caches for this filesystem alone.
    pub fn remount(&self) -> Result<()> {
        self.namespace.enter(|| {
            unmount(&self.path, UnmountFlags::empty())?;
            self.attach()
        })
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = self.namespace.enter(|| Ok(unmount(&self.path, UnmountFlags::DETACH)?));
        let _ = fs::remove_file(&self.image);
    }
}

//! A stand-in for a cloud disk: a loop device over a FUSE file that has a latency and a cap on operations a
//! second. The server is the `cloud_disk_server` binary.

use std::ffi::CString;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

use crate::command::pass_descriptor;
use crate::namespace::{MountNamespace, outside};
use crate::{Run, tools, wait_for};

/// The journal grows with the disk, and on a tiny one the kubelet waits for that and not for reads.
const LEAST_BYTES: u64 = 16 << 30;

/// What a cloud provider sells.
#[derive(Clone, Copy, Debug)]
pub struct Speed {
    pub latency: Duration,
    pub iops: u32,
}

/// Unmounted and detached when dropped.
pub struct CloudDisk {
    path: PathBuf,
    /// Such as `/dev/loop3`.
    device: String,
    /// Keeps the device attached. The kernel detaches it when this and the last mount have gone.
    attachment: Option<File>,
    namespace: MountNamespace,
    /// It ends by itself once the device is detached, and never before: a loop device that loses its
    /// server can hang whoever unmounts it.
    server: Child,
}

impl CloudDisk {
    /// Makes an `ext4`, `xfs` or `btrfs` with room for `entries`, has `fill` fill it at full speed, and mounts
    /// it with nothing cached. Call it inside [`crate::private_mounts`] or [`crate::Node::enter`].
    pub fn mount(
        filesystem: &str,
        entries: u64,
        speed: Speed,
        folder: &Path,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Self> {
        let fast = crate::Disk::mount_at_least(LEAST_BYTES, filesystem, entries, folder)?;
        fill(fast.path())?;
        let path = fast.path().to_owned();
        let image = File::options().read(true).write(true).open(folder.join("image"))?;
        drop(fast);
        image.sync_all()?;

        let served = folder.join("served");
        let server = serve(image, speed, &served)?;
        // An older kernel gives the device the size that it has cached for the file, which is 0 until a stat.
        fs::metadata(&served)?;
        let attached =
            tools::command("losetup")?.args(["--find", "--show", "--direct-io=on"]).arg(&served).text();
        unmount(&served, UnmountFlags::DETACH)?;
        let device = attached?.trim().to_owned();
        let attachment = Some(File::open(&device)?);
        // On a device that is open, this only takes effect at the last close.
        tools::command("losetup")?.args(["--detach", &device]).text()?;
        let disk = Self { path, device, attachment, namespace: MountNamespace::current()?, server };
        tools::command("mount")?.args(["--no-mtab", &disk.device]).arg(&disk.path).text()?;
        Ok(disk)
    }

    /// The mount point.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The block device, for reads that pass the filesystem by.
    pub fn device(&self) -> &Path {
        Path::new(&self.device)
    }

    /// Mounts it afresh, as for a pod that has moved. Waits until every other mount of it has gone.
    pub fn make_cold(&self) -> Result<()> {
        self.namespace.enter(|| {
            unmount(&self.path, UnmountFlags::empty())?;
            let exclusive = || File::options().read(true).custom_flags(libc::O_EXCL).open(&self.device);
            wait_for("the disk's last mount to go", || Ok(exclusive().ok().map(drop)))?;
            tools::command("blockdev")?.args(["--flushbufs", &self.device]).text()?;
            tools::command("mount")?.args(["--no-mtab", &self.device]).arg(&self.path).text().map(drop)
        })
    }

    /// The read requests that the device has completed.
    pub fn reads(&self) -> Result<u64> {
        let name = self.device.trim_start_matches("/dev/");
        let stat = outside(|| Ok(fs::read_to_string(format!("/sys/block/{name}/stat"))?))?;
        Ok(stat.split_whitespace().next().context("no counters")?.parse()?)
    }
}

/// Mounts a file at `served` that shows `image`.
fn serve(image: File, speed: Speed, served: &Path) -> Result<Child> {
    File::create(served)?;
    let fuse = File::options().read(true).write(true).open("/dev/fuse").context("opening /dev/fuse")?;
    let options =
        CString::new(format!("fd={},rootmode=100000,user_id=0,group_id=0,allow_other", fuse.as_raw_fd()))?;
    mount("clouddisk", served, "fuse.clouddisk", MountFlags::empty(), &*options)?;
    let mut command = Command::new(tools::lab_bin()?.with_file_name("cloud_disk_server"));
    for file in [fuse, image] {
        let number = pass_descriptor(&mut command, file.into());
        command.arg(number.to_string());
    }
    command.args([speed.latency.as_micros().to_string(), speed.iops.to_string()]);
    // Its own process group keeps Ctrl-C from it.
    command.process_group(0).stdin(Stdio::null()).stdout(Stdio::null());
    outside(move || Ok(command.spawn()?))
}

impl Drop for CloudDisk {
    fn drop(&mut self) {
        let _ = self.namespace.enter(|| Ok(unmount(&self.path, UnmountFlags::DETACH)?));
        self.attachment = None;
        // A pod may still have it mounted, and then the server lives on until the node goes.
        let _ = self.server.try_wait();
    }
}

//! A stand-in for network storage: a FUSE passthrough that delays its replies. The server is `lab fuse`.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use serde::{Deserialize, Serialize};

use crate::command::pass_descriptor;
use crate::namespace::{MountNamespace, outside};
use crate::tools;

/// When a chown or chmod moves an entry's ctime.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stamps {
    /// Even if it changes nothing, as on local disks and NFS.
    #[default]
    Always,
    /// Only if it changes the owner, group or mode, as on CephFS, JuiceFS and SMB.
    OnChange,
}

/// How the filesystem behaves. All of it can change while it is mounted.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Settings {
    /// The delay of each request; 128 are served at once. Closing a file is not delayed, nor is looking up a
    /// name in a directory that has been listed, as an NFS client learns those from the listing.
    pub latency: Duration,
    /// How long the kernel may keep names and attributes without asking again. It starts at one second.
    pub cache: Duration,
    /// Takes no more requests. Callers block but can be killed, as on an NFS hard mount.
    pub hung: bool,
    /// Fails chown and chmod with EPERM, as a root-squashed export does.
    pub refuse_chown: bool,
    /// Fails chown and chmod with EROFS, as a read-only export does. Other writes still succeed.
    pub read_only: bool,
    pub stamps: Stamps,
    /// Seconds added to every timestamp, as by a server whose clock is wrong.
    pub skew_seconds: i64,
    /// Lists every entry as `DT_UNKNOWN`.
    pub unknown_types: bool,
}

/// What the filesystem has been asked since it was mounted.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Counters {
    /// By operation: `lookup`, `getattr`, `setattr`, `opendir`, `readdir`, `statfs` and so on.
    pub requests: BTreeMap<String, u64>,
    /// The most requests that were waiting out their delay at once.
    pub peak_concurrency: usize,
}

impl Counters {
    pub fn of(&self, operation: &str) -> u64 {
        self.requests.get(operation).copied().unwrap_or(0)
    }

    pub fn total(&self) -> u64 {
        self.requests.values().sum()
    }
}

/// Unmounted when dropped, which also fails every request that is waiting.
pub struct SlowFs {
    backing: PathBuf,
    path: PathBuf,
    namespace: MountNamespace,
    server: Mutex<(Child, Settings)>,
}

impl SlowFs {
    /// Shows `backing` at `path`. Call it inside [`crate::private_mounts`], or use [`crate::Node::slow_fs`].
    pub fn mount(backing: &Path, path: &Path, latency: Duration) -> Result<Self> {
        let device = File::options().read(true).write(true).open("/dev/fuse").context("opening /dev/fuse")?;
        let root = File::open(backing).with_context(|| format!("opening {}", backing.display()))?;
        let options = "rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions";
        let options = CString::new(format!("fd={},{options}", device.as_raw_fd()))?;
        mount("slowfs", path, "fuse.slowfs", MountFlags::empty(), &*options)?;

        let mut command = tools::helper("fuse")?;
        for file in [device, root] {
            let number = pass_descriptor(&mut command, file.into());
            command.arg(number.to_string());
        }
        let settings = Settings { latency, cache: Duration::from_secs(1), ..Settings::default() };
        let server = Mutex::new((outside(move || Ok(command.spawn()?))?, settings));
        let mounted = Self {
            backing: backing.into(),
            path: path.into(),
            namespace: MountNamespace::current()?,
            server,
        };
        mounted.counters()?;
        Ok(mounted)
    }

    /// The mount point.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder behind it, where a test builds and inspects trees at full speed.
    pub fn backing(&self) -> &Path {
        &self.backing
    }

    /// Changes its behaviour, from the next request on: `storage.set(|settings| settings.hung = true)`.
    pub fn set(&self, change: impl FnOnce(&mut Settings)) -> Result<()> {
        self.exchange(change).map(drop)
    }

    pub fn counters(&self) -> Result<Counters> {
        self.exchange(|_| ())
    }

    /// The server answers each line of settings with a line of counters.
    fn exchange(&self, change: impl FnOnce(&mut Settings)) -> Result<Counters> {
        let (server, settings) = &mut *self.server.lock().unwrap_or_else(PoisonError::into_inner);
        change(settings);
        let line = serde_json::to_string(settings)? + "\n";
        server.stdin.as_mut().context("no pipe")?.write_all(line.as_bytes())?;
        let mut reply = String::new();
        BufReader::new(server.stdout.as_mut().context("no pipe")?).read_line(&mut reply)?;
        serde_json::from_str(&reply).context("the slow filesystem has stopped")
    }
}

impl Drop for SlowFs {
    fn drop(&mut self) {
        let _ = self.server.get_mut().unwrap_or_else(PoisonError::into_inner).0.wait();
        let _ = self.namespace.enter(|| Ok(unmount(&self.path, UnmountFlags::DETACH)?));
    }
}

//! A folder that the guest's NFS or SMB server serves, and a mount of it.

use std::ffi::CString;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, ensure};
use lab::{Disk, Node, Run, guest};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// Room on a disk that is made for one share.
const DISK_ENTRIES: u64 = 100_000;

/// A protocol, and how it is served and mounted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Nfs3,
    Nfs4,
    /// Served from xfs. Unlike ext4, it does not mark the last entry of a listing.
    Nfs4Xfs,
    /// The client's attributes of a file expire at once. By default they last 3 s, less than a long scan.
    Nfs4Expiring,
    /// The server takes the client's root for nobody.
    Nfs4Squashed,
    /// Every entry shows this group and a mode that suits it, whatever a chown asks for.
    Smb(u32),
}

pub struct Share {
    pub kind: Kind,
    /// The folder as the server has it. Filling it there costs no request.
    pub backing: PathBuf,
    /// The mount point.
    pub path: PathBuf,
    node: Option<&'static Node>,
    _disk: Option<Disk>,
}

impl Share {
    /// An empty share, not mounted yet. With a node, it will be mounted there alone.
    pub fn new(kind: Kind, node: Option<&'static Node>) -> Result<Self> {
        static SHARES: AtomicU32 = AtomicU32::new(1);
        ensure!(guest::is_inside(), "this test needs the guest: run `make test-guest`");
        let number = SHARES.fetch_add(1, Ordering::Relaxed);
        let [folder, path] = ["/srv", "/mnt"].map(|parent| Path::new(parent).join(number.to_string()));
        [&folder, &path].into_iter().try_for_each(fs::create_dir_all)?;
        let disk = (kind == Kind::Nfs4Xfs).then(|| Disk::mount("xfs", DISK_ENTRIES, &folder)).transpose()?;
        let backing = disk.as_ref().map_or(folder, |disk| disk.path().into());
        if !matches!(kind, Kind::Smb(_)) {
            let squash = if kind == Kind::Nfs4Squashed { "root_squash" } else { "no_root_squash" };
            let options = format!("rw,no_subtree_check,fsid={number},{squash}");
            let export = format!("127.0.0.1:{}", backing.display());
            Command::new("exportfs").args(["-i", "-o", &options, &export]).text()?;
        }
        Ok(Self { kind, backing, path, node, _disk: disk })
    }

    /// Mounts it with nothing cached, in place of any earlier mount.
    pub fn mount(&self) -> Result<()> {
        let nfs = |options: &str| {
            let options = format!("{options},addr=127.0.0.1,proto=tcp,nosharecache");
            ("nfs", format!("127.0.0.1:{}", self.backing.display()), options)
        };
        let (filesystem, source, options) = match self.kind {
            Kind::Nfs3 => nfs("vers=3,nolock,mountproto=tcp"),
            Kind::Nfs4 | Kind::Nfs4Xfs | Kind::Nfs4Squashed => nfs("vers=4.2"),
            Kind::Nfs4Expiring => nfs("vers=4.2,acregmin=0,acregmax=0"),
            Kind::Smb(gid) => {
                let session = "ip=127.0.0.1,username=root,password=lab,vers=3.1.1,nosharesock";
                let options = format!("{session},gid={gid},forcegid,file_mode=0664,dir_mode=02775");
                ("cifs", format!("//127.0.0.1{}", self.backing.display()), options)
            }
        };
        self.among_its_mounts(|| {
            // The first time, there is none.
            let _ = unmount(&self.path, UnmountFlags::DETACH);
            let options = CString::new(options)?;
            Ok(mount(&source, &self.path, filesystem, MountFlags::empty(), &*options)?)
        })
        .with_context(|| format!("mounting {source} as {:?}", self.kind))
    }

    /// A mount keeps to the network that it was made in. The servers are on the guest's, and not the node's.
    fn among_its_mounts(&self, work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
        let Some(node) = self.node else { return work() };
        let network = File::open("/proc/self/ns/net")?;
        node.enter(|| {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
            work()
        })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let _ = self.among_its_mounts(|| Ok(unmount(&self.path, UnmountFlags::DETACH)?));
    }
}

/// Spoils the guest's own loopback until it is dropped. Only the file servers use that: the node has another.
pub struct BadNetwork;

impl BadNetwork {
    pub fn slow(milliseconds_each_way: u32) -> Result<Self> {
        Self::set(&["delay", &format!("{milliseconds_each_way}ms")])
    }

    pub fn silent() -> Result<Self> {
        Self::set(&["loss", "100%"])
    }

    fn set(fault: &[&str]) -> Result<Self> {
        Command::new("tc").args(["qdisc", "replace", "dev", "lo", "root", "netem"]).args(fault).text()?;
        Ok(Self)
    }
}

impl Drop for BadNetwork {
    fn drop(&mut self) {
        let _ = Command::new("tc").args(["qdisc", "delete", "dev", "lo", "root"]).text();
    }
}

//! A volume's root, and reaching what is beneath it without leaving.

use std::ffi::OsStr;
use std::io;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use rustix::fs::{Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::{Errno, retry_on_intr};

use super::dir::{self, Batch, ONLY_DIRECTORY};
use super::pace::{self, Gauge};
use super::stamp::Age;
use super::waits::Effort;
use super::{Control, Stamp, stamp};

#[derive(Debug, thiserror::Error)]
#[error("cannot open {}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub source: io::Error,
}

/// A volume's root. It holds a descriptor, which blocks an unmount, so drop it as soon as possible.
#[derive(Debug)]
pub struct Root {
    fd: OwnedFd,
    path: PathBuf,
    age: Age,
}

/// A descriptor that only names a directory. Getting one asks nothing of the storage but the lookup.
const HANDLE: OFlags = ONLY_DIRECTORY.union(OFlags::PATH);

impl Root {
    /// Symlinks in `path` itself are followed, since the caller chose it. None beneath it ever is.
    pub fn open(path: &Path) -> Result<Self, Error> {
        match rustix::fs::open(path, HANDLE.difference(OFlags::NOFOLLOW), Mode::empty()) {
            Ok(fd) => Ok(Self { fd, path: path.into(), age: Age::Recent }),
            Err(errno) => Err(Error { path: path.into(), source: errno.into() }),
        }
    }

    /// The same root, for stamps as the last listing brought them. On NFS those cost no request.
    pub(super) fn as_listed(&self) -> io::Result<Self> {
        Ok(Self { fd: self.fd.try_clone()?, path: self.path.clone(), age: Age::Any })
    }

    /// The path that it was opened by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    /// One `lstat` that follows no symlink in any component. The empty path is the root.
    pub fn stamp(&self, relative: &Path) -> io::Result<Stamp> {
        let mut parents = relative.components();
        let name = parents.next_back().map_or(Ok(OsStr::new("")), downward)?;
        if parents.as_path().as_os_str().is_empty() {
            return Ok(Stamp::of(self.fd(), name, self.age)?);
        }
        Ok(Stamp::of(self.resolve(parents.as_path(), &Control::default())?.as_fd(), name, self.age)?)
    }

    /// The stamp of each path, or `None` where that failed or was stopped. Threads start only if the
    /// storage makes the caller wait.
    pub fn stamps(&self, paths: &[&Path], max_threads: usize, control: &Control) -> Vec<Option<Stamp>> {
        let stamps = vec![OnceLock::new(); paths.len()];
        let next = AtomicUsize::new(0);
        let take_one = || {
            let index = next.fetch_add(1, Relaxed);
            let stamp = self.stamp(paths.get(index).filter(|_| !control.is_stopped())?);
            control.count_call();
            Some(stamps[index].get_or_init(|| stamp.ok()))
        };
        let mut gauge = Gauge::start();
        while let (Some(_), effort) = gauge.measure(take_one) {
            if effort.is_some_and(Effort::is_mostly_waiting) {
                let take_all = || while take_one().is_some() {};
                thread::scope(|scope| {
                    for _ in (1..max_threads).take_while(|_| next.load(Relaxed) < paths.len()) {
                        // If the system has no thread to give, the others do its share.
                        let _ = pace::thread().spawn_scoped(scope, take_all);
                    }
                    take_all();
                });
            }
        }
        stamps.into_iter().map(|stamp| stamp.into_inner().flatten()).collect()
    }

    /// Shows `visit` each name in one directory, in getdents order, and whether it is a directory.
    pub fn list(
        &self,
        relative_dir: &Path,
        control: &Control,
        visit: impl FnMut(&OsStr, bool) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let fd = self.open_dir(relative_dir, control)?;
        let listed = Self::list_open(&fd, control, visit);
        // Asking whether this is NFS would cost a request, and block filesystems keep nothing there to drop.
        dir::forget(fd.as_fd());
        listed
    }

    fn list_open(
        fd: &OwnedFd,
        control: &Control,
        mut visit: impl FnMut(&OsStr, bool) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let mut batch = Batch::new();
        loop {
            batch.read(fd.as_fd(), control)?;
            for entry in batch.entries().filter(|entry| !entry.is_dot()) {
                let is_dir = match entry.is_dir() {
                    Some(is_dir) => is_dir,
                    None => {
                        control.proceed()?;
                        let stat = stamp::lstat(fd.as_fd(), entry.name(), StatxFlags::TYPE);
                        control.count_call();
                        match stat {
                            Err(Errno::NOENT) => continue,
                            stat => stamp::ownership(&stat?).is_dir(),
                        }
                    }
                };
                if visit(OsStr::from_bytes(entry.name().to_bytes()), is_dir).is_break() {
                    return Ok(());
                }
            }
            if batch.is_last() {
                return Ok(());
            }
        }
    }

    /// Opens a directory beneath the root for reading.
    pub(super) fn open_dir(&self, relative: &Path, control: &Control) -> Result<OwnedFd, Errno> {
        let handle = self.resolve(relative, control)?;
        control.proceed()?;
        dir::open(handle.as_fd(), c".")
    }

    /// A handle on a directory beneath the root, reached through no symlink.
    pub(super) fn resolve(&self, relative: &Path, control: &Control) -> Result<OwnedFd, Errno> {
        control.proceed()?;
        let path = if relative.as_os_str().is_empty() { Path::new(".") } else { relative };
        let confined = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        match retry_on_intr(|| rustix::fs::openat2(&self.fd, path, HANDLE, Mode::empty(), confined)) {
            // Kernels before 5.6 lack the call, and seccomp profiles of their time answer EPERM.
            Err(Errno::NOSYS | Errno::PERM) => self.resolve_by_component(relative, control),
            result => result,
        }
    }

    fn resolve_by_component(&self, relative: &Path, control: &Control) -> Result<OwnedFd, Errno> {
        relative.components().try_fold(rustix::io::fcntl_dupfd_cloexec(&self.fd, 0)?, |parent, component| {
            control.proceed()?;
            let name = downward(component)?;
            let child = retry_on_intr(|| rustix::fs::openat(&parent, name, HANDLE, Mode::empty()));
            control.count_call();
            child
        })
    }
}

/// Refuses `..` and `/` as `RESOLVE_BENEATH` does.
fn downward(component: Component<'_>) -> Result<&OsStr, Errno> {
    match component {
        Component::Normal(_) | Component::CurDir => Ok(component.as_os_str()),
        _ => Err(Errno::XDEV),
    }
}

//! Confines the agent, and whatever it runs, so that it cannot read or change tenants' data.
//!
//! Landlock decides which files may be opened. It does not govern chmod, chown, file times, extended
//! attributes or Unix sockets, so a seccomp filter lets through only the calls that the agent needs.

mod files;
mod syscalls;

use std::io;
use std::path::{Path, PathBuf};

use self::files::Grant;
use super::follow::Source;
use super::memory;
use crate::volume::Disk;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// What the C library, TLS and journalctl read. Absent paths are passed over.
const SYSTEM: [&str; 24] = [
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/etc/ld.so.cache",
    "/etc/resolv.conf",
    "/etc/hosts",
    "/etc/host.conf",
    "/etc/gai.conf",
    "/etc/nsswitch.conf",
    "/etc/localtime",
    "/etc/ssl/certs",
    "/etc/ssl/cert.pem",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/usr/share/ca-certificates",
    // The agent's own directory: the link is followed now.
    "/proc/self",
    Disk::STATISTICS,
    "/proc/sys/kernel/random/boot_id",
    "/proc/sys/kernel/osrelease",
    "/sys/devices/system/cpu",
    memory::CGROUPS,
    "/dev/null",
    "/dev/urandom",
];

/// Which of the two mechanisms the kernel has, and now enforces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Confinement {
    pub landlock: bool,
    pub seccomp: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    #[error("cannot restrict the agent's files with Landlock")]
    Landlock(#[from] landlock::RulesetError),
    #[error("cannot install the agent's seccomp filter")]
    Seccomp(#[from] seccompiler::Error),
    #[error("cannot start the process that opens the kubelet's log")]
    Opener(#[source] io::Error),
}

/// Confines this thread and all that it starts, for good. No other thread may be running.
pub fn confine(pods_dir: &Path, source: &Source, also_read: &[PathBuf]) -> Result<Confinement, SandboxError> {
    if let Some(log) = source.file() {
        let target = log.path().canonicalize().unwrap_or_default();
        let dirs = [log.path(), &target].into_iter().filter_map(Path::parent);
        log.open_apart(|| restrict(dirs.map(|dir| (dir, Grant::Read))).is_ok())
            .map_err(SandboxError::Opener)?;
    }
    let journal = source.journal();
    let journalctl = journal.and_then(|journal| journal.program());
    let loader = journalctl.and_then(files::loader_of);
    let pods = pods_dir.canonicalize().unwrap_or_else(|_| pods_dir.into());
    let read = (SYSTEM.iter().chain([&SERVICE_ACCOUNT]).map(Path::new))
        .chain(also_read.iter().map(PathBuf::as_path))
        .chain(journal.into_iter().flat_map(|journal| journal.readable()))
        // A grant covers all that is beneath it.
        .filter(|path| path.canonicalize().is_ok_and(|path| !pods.starts_with(path)));
    let run = journalctl.into_iter().chain(loader.as_deref());
    restrict(
        read.map(|path| (path, Grant::Read))
            .chain(run.map(|path| (path, Grant::Run)))
            .chain([(pods_dir, Grant::List)]),
    )
}

fn restrict<'a>(grants: impl Iterator<Item = (&'a Path, Grant)>) -> Result<Confinement, SandboxError> {
    let landlock = files::restrict(grants)?;
    Ok(Confinement { landlock, seccomp: syscalls::restrict(landlock)? })
}

#[cfg(test)]
mod tests;

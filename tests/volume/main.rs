//! The traversal, `scan` and `repair` on real directories. What needs root or a kubelet is in the lab.

mod ahead;
mod census;
mod hostile;
mod memory;
mod repair;
mod scan;
mod tree;

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

fn chownwatch(name: &str, path: &Path, flags: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_chownwatch"));
    command.arg(name).arg(path).args(flags);
    command
}

/// The exit status and the report.
fn json(mut command: Command) -> (i32, Value) {
    let Output { status, stdout, stderr } = command.args(["-o", "json"]).output().unwrap();
    let report = serde_json::from_slice(&stdout).unwrap_or_else(|_| panic!("{}", stderr.escape_ascii()));
    (status.code().unwrap(), report)
}

/// The exit status, and standard output and error together.
fn text(mut command: Command) -> (i32, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code().unwrap(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

/// A group that this user may give files to. For root it differs from the one that files start with.
fn group() -> u32 {
    if rustix::process::geteuid().is_root() { 4242 } else { rustix::process::getegid().as_raw() }
}

/// Makes `command` meet file permissions as any user does, even when the tests run as root.
fn unprivileged(mut command: Command) -> Command {
    use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
    let drop_capabilities = || {
        for capability in [CapabilitySet::DAC_OVERRIDE, CapabilitySet::DAC_READ_SEARCH, CapabilitySet::FSETID]
        {
            // Refused only for a user, who has none of them.
            let _ = remove_capability_from_bounding_set(capability);
        }
        Ok(())
    };
    // SAFETY: the closure makes only system calls.
    unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, drop_capabilities) };
    command
}

/// Makes `command` see a kernel without `openat2` and `fchmodat2`, as 4.18 is.
fn on_an_old_kernel(mut command: Command) -> Command {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
    let missing = [(libc::SYS_openat2, vec![]), (452, vec![])].into();
    let arch = std::env::consts::ARCH.try_into().unwrap();
    let filter =
        SeccompFilter::new(missing, SeccompAction::Allow, SeccompAction::Errno(libc::ENOSYS as u32), arch);
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    let apply = move || seccompiler::apply_filter(&program).map_err(|_| std::io::ErrorKind::Other.into());
    // SAFETY: the closure makes only system calls.
    unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, apply) };
    command
}

//! `chownwatch repair`

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Instant;

use anyhow::Context;
use serde::Serialize;

use super::Status;
use super::output::Output;
use super::terminal::{self, Example, command, entries, field, shown};
use crate::text::{count, duration};
use crate::volume::repair::{self, Plan};
use crate::volume::{Control, Root};

const EXAMPLES: &str = "\
Examples:
  chownwatch repair /srv/data --fs-group 1000           Count what would change
  chownwatch repair /srv/data --fs-group 1000 --apply   Change it

It is safe to interrupt and to run again. The root is changed last, and only once all else is right.
It needs root, or CAP_CHOWN, CAP_FOWNER, CAP_FSETID and CAP_DAC_READ_SEARCH.

Exit status: 0 done, or a dry run that met no obstacle; 1 some entries are still wrong; 2 could not run.";

/// Give a volume the groups and modes that the kubelet would, so that OnRootMismatch is safe
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The volume's root directory
    path: PathBuf,
    /// The pod's fsGroup
    #[arg(long, value_name = "GID", value_parser = terminal::gid())]
    fs_group: u32,
    /// Make the changes; without this it is a dry run
    #[arg(long)]
    apply: bool,
    /// Also change what is mounted beneath PATH, as the kubelet does
    #[arg(long)]
    nested_mounts: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Repaired {
    path: String,
    fs_group: u32,
    applied: bool,
    complete: bool,
    interrupted: bool,
    entries: u64,
    changed_entries: u64,
    failed_entries: u64,
    left_alone_entries: u64,
    vanished_entries: u64,
    /// As it is now, so a dry run does not anticipate.
    root_matches: bool,
    seconds: f64,
    failures: Vec<Example>,
    left_alone: Vec<Example>,
}

pub(super) fn run(args: Args) -> anyhow::Result<Status> {
    let Args { ref path, fs_group, apply, nested_mounts, output } = args;
    let failed = || format!("cannot repair {}", path.display());
    let root = Root::open(path)?;
    let (start, control) = (Instant::now(), stopped_by_signals());
    let plan = Plan { fs_group, apply, nested_mounts };
    let repair =
        terminal::with_progress(control, || repair::run(&root, plan, control)).with_context(failed)?;
    let ownership = root.stamp(Path::new("")).with_context(failed)?.ownership;
    let report = Repaired {
        path: path.to_string_lossy().into(),
        fs_group,
        applied: apply,
        complete: repair.is_complete(),
        interrupted: repair.stopped,
        entries: repair.entries,
        changed_entries: repair.changed,
        failed_entries: repair.failed.count,
        left_alone_entries: repair.left_alone.count,
        vanished_entries: repair.vanished,
        root_matches: ownership.root_mismatches(fs_group).is_empty(),
        seconds: start.elapsed().as_secs_f64(),
        failures: terminal::examples(&repair.failed),
        left_alone: terminal::examples(&repair.left_alone),
    };
    output.print(&report, |out| report.write(out, nested_mounts))?;
    Ok(Status::fine_if(report.complete))
}

/// Dying between a chown and its chmod would lose a set-ID bit for good, so the first signal only
/// stops the walk. A second one of the same kind ends the process.
fn stopped_by_signals() -> &'static Control {
    static CONTROL: LazyLock<Control> = LazyLock::new(Control::default);
    extern "C" fn stop(_: libc::c_int) {
        CONTROL.stop();
    }
    let control = &*CONTROL;
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: zero is a valid `sigaction`. `CONTROL` is initialised, so the handler is one atomic store.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            // Under nohup, a hangup is to stay ignored.
            if action.sa_sigaction != libc::SIG_IGN {
                action.sa_sigaction = stop as *const () as libc::sighandler_t;
                action.sa_flags = libc::SA_RESTART | libc::SA_RESETHAND;
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    }
    control
}

impl Repaired {
    fn write(&self, out: &mut dyn Write, nested_mounts: bool) -> io::Result<()> {
        field(out, "Volume", shown(&self.path))?;
        field(out, "Entries", format!("{} in {}", count(self.entries), duration(self.seconds)))?;
        field(out, if self.applied { "Changed" } else { "Would change" }, count(self.changed_entries))?;
        field(out, "Failed", count(self.failed_entries))?;
        terminal::list(out, "Failures:", self.failed_entries, &self.failures)?;
        let heading = "Drifted, and left alone without --nested-mounts:";
        terminal::list(out, heading, self.left_alone_entries, &self.left_alone)?;
        writeln!(out)?;
        if self.vanished_entries > 0 {
            let vanished = entries(self.vanished_entries);
            writeln!(out, "{vanished} moved or went meanwhile. Run it again, best with nothing writing.")?;
        }
        if self.interrupted {
            writeln!(out, "Interrupted. Run it again to finish.")?;
        }
        let verdict = match (self.complete, self.root_matches) {
            (true, _) if !self.applied && self.changed_entries > 0 => {
                let nested = if nested_mounts { " --nested-mounts" } else { "" };
                let apply =
                    command("repair", &self.path, &format!("--fs-group {}{nested} --apply", self.fs_group));
                format!("This was a dry run. To make the changes:\n  {apply}")
            }
            (true, true) => {
                "Every entry is right. With OnRootMismatch the kubelet will skip this volume.".into()
            }
            (true, false) => "Something has just changed the root, so OnRootMismatch will not skip.".into(),
            (false, true) => {
                "The root matches already, so OnRootMismatch skips and leaves the rest wrong.".into()
            }
            (false, false) if self.applied => {
                "The root does not match yet, so the kubelet still chowns it all.".into()
            }
            (false, false) => "This was a dry run. With --apply, the root would be left as it is.".into(),
        };
        writeln!(out, "{verdict}")
    }
}

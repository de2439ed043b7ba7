//! `chownwatch logs`

mod input;
mod text;

use std::path::PathBuf;

use anyhow::bail;

use super::Status;
use super::output::Output;
use crate::diagnose::set_ups::{self, SetUps};
use crate::kubelet::log::saved::Reader;
use crate::time::Time;

const EXAMPLES: &str = "\
Examples:
  chownwatch logs                                  This node's journal
  chownwatch logs kubelet.log kubelet.log.1.gz     Saved files, in any order
  ssh node journalctl -u kubelet --since today | chownwatch logs -
  chownwatch logs kubelet.log -o json | jq '.setups[] | select(.chown_seconds > 60)'

It reads every output mode of journalctl, syslog files, grep's output, klog text and JSON, and gzip.
A chown's length is given only where the log proves it, and bounds elsewhere.

Exit status: 0 fine; 2 could not run, or the input has no kubelet lines.";

/// Volume set-ups in a kubelet log, slowest first
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Saved logs; - is standard input [default: this node's journal]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Another systemd unit or syslog name that the kubelet runs under; repeatable
    #[arg(long, value_name = "NAME")]
    unit: Vec<String>,

    /// Set-ups to show in text; 0 shows all, as JSON always does
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: usize,

    #[command(flatten)]
    output: Output,
}

pub(super) fn run(args: Args) -> anyhow::Result<Status> {
    let mut reader = Reader::new(Time::now(), &args.unit);
    if args.files.is_empty() {
        input::read_journal(&mut reader, &args.unit)?;
    }
    for path in &args.files {
        input::read_file(&mut reader, path)?;
    }
    let contents = reader.finish();
    if !contents.has_kubelet_lines {
        let advice = match (set_ups::left_out(&contents), args.files.is_empty()) {
            (Some(left_out), _) => left_out,
            (None, true) => {
                "Run this on a node as root, or name a saved log (- reads standard input).".into()
            }
            (None, false) => {
                "Save the log on the node with: journalctl -u kubelet --no-pager > kubelet.log".into()
            }
        };
        let input = if args.files.is_empty() { "this machine's journal" } else { "the input" };
        bail!("{input} has no kubelet lines\n{advice}");
    }
    let report = SetUps::new(contents);
    args.output.print(&report, |out| text::write(out, &report, args.limit))?;
    Ok(Status::Fine)
}

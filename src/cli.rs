//! The command line: a file per command, with its arguments and rendering.

mod agent;
mod arguments;
mod audit;
mod cluster;
mod completions;
mod layout;
mod logs;
mod output;
mod repair;
mod scan;
mod terminal;
mod top;
mod why;

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::text::printable;

const EXAMPLES: &str = "\
Examples:
  chownwatch why web-0 -n shop      Everything that keeps a pod from Ready
  chownwatch top -A                 Chowns under way, then volumes by forecast
  chownwatch audit -A               Workloads that pay for fsGroup, with the fix
  chownwatch scan /srv/data         Count a directory and forecast its chown

Exit status: 0 fine; 1 findings or a partial result; 2 could not run.";

/// Times, forecasts and helps remove the kubelet's fsGroup chown.
#[derive(Parser)]
#[command(name = "chownwatch", version, after_help = EXAMPLES, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Why(why::Args),
    Top(top::Args),
    Audit(audit::Args),
    Logs(logs::Args),
    Scan(scan::Args),
    Repair(repair::Args),
    Agent(agent::Args),
    Completions(completions::Args),
}

/// How a command that ran came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Fine,
    /// Findings, or a partial result.
    Attention,
}

impl Status {
    fn fine_if(fine: bool) -> Self {
        if fine { Self::Fine } else { Self::Attention }
    }
}

pub fn main() -> ExitCode {
    let mut command = Cli::command();
    if std::env::args_os().next().is_some_and(|path| path.as_encoded_bytes().ends_with(b"kubectl-chownwatch"))
    {
        command = command.bin_name("kubectl chownwatch");
    }
    let words = arguments::command_first(&command, std::env::args_os().collect());
    let cli = Cli::from_arg_matches(&command.get_matches_from(words)).unwrap_or_else(|error| error.exit());
    let result = match cli.command {
        Command::Why(args) => why::run(args),
        Command::Top(args) => top::run(args),
        Command::Audit(args) => audit::run(args),
        Command::Logs(args) => logs::run(args),
        Command::Scan(args) => scan::run(args),
        Command::Repair(args) => repair::run(args),
        Command::Agent(args) => agent::run(args),
        Command::Completions(args) => completions::run(args, Cli::command()),
    };
    match result {
        Ok(Status::Fine) => ExitCode::SUCCESS,
        Ok(Status::Attention) => ExitCode::from(1),
        Err(error) if error.is::<output::Closed>() => ExitCode::SUCCESS,
        Err(error) => {
            // A closed standard error leaves nobody to tell.
            let _ = io::Write::write_all(
                &mut io::stderr(),
                format!("chownwatch: {}\n", explain(&error)).as_bytes(),
            );
            ExitCode::from(2)
        }
    }
}

/// An error with its causes, less those that a library has already quoted.
fn explain(error: &anyhow::Error) -> String {
    let mut text = String::new();
    for cause in error.chain().map(ToString::to_string) {
        if !text.contains(&cause) {
            text += if text.is_empty() { "" } else { ": " };
            text += &cause;
        }
    }
    text.lines().map(printable).collect::<Vec<_>>().join("\n  ")
}

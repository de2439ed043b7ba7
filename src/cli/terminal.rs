//! What `scan` and `repair` both show: progress, paths and faults.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::ProgressBar;
use serde::Serialize;

use crate::text::{count, counted, printable, shell_word};
use crate::volume::{Control, Faults};

/// The groups that Kubernetes accepts as an `fsGroup`.
pub fn gid() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(0..=i32::MAX.into())
}

/// Runs `work`, with a running count on standard error if that is a terminal and the work takes a while.
pub fn with_progress<T>(control: &Control, work: impl FnOnce() -> T) -> T {
    if !io::stderr().is_terminal() {
        return work();
    }
    let (running, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let spinner = ProgressBar::new_spinner();
            while ended.recv_timeout(Duration::from_millis(150)) == Err(RecvTimeoutError::Timeout) {
                spinner.set_message(format!("{} so far", entries(control.entries())));
                spinner.tick();
            }
            spinner.finish_and_clear();
        });
        let _running = running;
        work()
    })
}

pub fn entries(n: u64) -> String {
    counted(n, "entry", "entries")
}

/// A path beneath the root, for JSON. The root itself is `.`.
pub fn relative(path: &Path) -> String {
    if path.as_os_str().is_empty() { ".".into() } else { path.to_string_lossy().into() }
}

/// A path for a terminal. The middle of a very long one is left out.
pub fn shown(path: &str) -> String {
    const END: usize = 80;
    let characters: Vec<char> = path.chars().collect();
    if characters.len() <= 2 * END {
        return printable(path).into();
    }
    let [start, end] = [&characters[..END], &characters[characters.len() - END..]].map(String::from_iter);
    printable(&format!("{start}...{end}")).into()
}

/// A `chownwatch` command on `path` that can be pasted into a shell.
pub fn command(name: &str, path: &str, flags: &str) -> String {
    let not_a_flag = if path.starts_with('-') { "./" } else { "" };
    format!("chownwatch {name} {} {flags}", shell_word(&format!("{not_a_flag}{path}")))
}

#[derive(Serialize)]
pub struct Example {
    path: String,
    error: String,
}

pub fn examples(faults: &Faults) -> Vec<Example> {
    let mut examples: Vec<_> = faults
        .examples
        .iter()
        .map(|it| Example { path: relative(&it.path), error: it.error.clone() })
        .collect();
    examples.sort_by(|a, b| a.path.cmp(&b.path));
    examples
}

/// Lists the `examples` out of `total` faults under `heading`, if there are any.
pub fn list(out: &mut dyn Write, heading: &str, total: u64, examples: &[Example]) -> io::Result<()> {
    if total == 0 {
        return Ok(());
    }
    writeln!(out, "\n{}", console::style(heading).yellow())?;
    for Example { path, error } in examples {
        writeln!(out, "  {}: {}", shown(path), printable(error))?;
    }
    match total - examples.len() as u64 {
        0 => Ok(()),
        more => writeln!(out, "  and {} more", count(more)),
    }
}

/// One line of a summary.
pub fn field(out: &mut dyn Write, name: &str, value: impl std::fmt::Display) -> io::Result<()> {
    writeln!(out, "{}{value}", console::style(format!("{name:<16}")).bold())
}

//! One run of journalctl.

use std::io::{BufReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Signal, set_parent_process_death_signal};

use super::{JournalEntry, matches};
use crate::agent::follow::export;
use crate::agent::follow::feed::Feed;
use crate::text::{clipped, printable};

/// journalctl takes milliseconds to end. After this long it is stuck, and the log goes unread.
const LONGEST_END: Duration = Duration::from_secs(5);
/// How often it is looked at meanwhile. Lines wait in the journal for as long.
const END_POLL: Duration = Duration::from_millis(2);

/// A running journalctl. Only [`Reader::finish`] reaps it.
pub struct Reader {
    child: Child,
    output: BufReader<ChildStdout>,
    field: Vec<u8>,
}

pub struct Ending {
    /// Why it ended, in one line.
    pub account: String,
    /// All that it wrote to standard error.
    pub said: String,
}

impl Reader {
    pub fn start(program: &Path, dir: &Path, units: &[String], args: &[&str]) -> Result<Self, String> {
        let mut command = Command::new(program);
        // Without `--merge`, newer versions follow only one boot.
        command.args([
            "--no-pager",
            "--merge",
            "--output=export",
            "--output-fields=MESSAGE,_PID,_LINE_BREAK",
        ]);
        command.arg("--directory").arg(dir).args(args).args(matches(units));
        command.env("LC_ALL", "C").env("SYSTEMD_COLORS", "0");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // SAFETY: the closure makes one system call and allocates nothing.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let mut child =
            command.spawn().map_err(|error| format!("cannot run {}: {error}", program.display()))?;
        let output = BufReader::with_capacity(64 << 10, child.stdout.take().expect("it is piped"));
        Ok(Self { child, output, field: Vec::new() })
    }

    /// The next entry, unless journalctl has ended.
    pub fn next(&mut self) -> Option<JournalEntry> {
        let mut entry = JournalEntry::default();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let whole = export::read_entry(&mut self.output, &mut self.field, |name, value| match name {
            b"MESSAGE" => entry.message = value.into(),
            b"__CURSOR" => entry.cursor = text(value),
            b"_LINE_BREAK" => entry.cut = matches!(value, b"nul" | b"line-max"),
            b"_PID" => entry.envelope.set("_PID", text(value).into()),
            b"__REALTIME_TIMESTAMP" => entry.envelope.set("__REALTIME_TIMESTAMP", text(value).into()),
            _ => {}
        });
        matches!(whole, Ok(true)).then_some(entry)
    }

    /// Whether output has been read from the pipe and not yet taken.
    pub fn has_buffered(&self) -> bool {
        !self.output.buffer().is_empty()
    }

    pub fn pipe(&self) -> BorrowedFd<'_> {
        self.output.get_ref().as_fd()
    }

    /// Ends journalctl. If it will not end, the log is down until it does: another beside it might stick too.
    pub fn finish(self, feed: &mut Feed) -> Ending {
        let Self { mut child, output, .. } = self;
        // crun under AppArmor 4 refuses the signal, but journalctl also exits when its output is closed.
        let killed = child.kill();
        drop(output);
        if !ends_soon(&mut child) {
            feed.down(match killed {
                Ok(()) => "journalctl does not end, although it was killed".into(),
                Err(error) => format!("journalctl does not end, and cannot be killed: {error}"),
            });
        }
        let mut said = String::new();
        if let Some(stderr) = child.stderr.take() {
            let _ = stderr.take(64 << 10).read_to_string(&mut said);
        }
        let status = child.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
        let account = match said.lines().next() {
            Some(first) => format!("journalctl: {}", printable(clipped(first, 400))),
            None => format!("journalctl ended ({status})"),
        };
        Ending { account, said }
    }
}

fn ends_soon(child: &mut Child) -> bool {
    let began = Instant::now();
    while matches!(child.try_wait(), Ok(None)) {
        if began.elapsed() > LONGEST_END {
            return false;
        }
        thread::sleep(END_POLL);
    }
    true
}

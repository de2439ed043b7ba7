//! Follows the journal through journalctl.
//!
//! journalctl says nothing when it cannot see new entries, which would look like a quiet node. So after a
//! silence it is stopped, the journal is asked for the kubelet's last entry, and a new journalctl goes on
//! from the cursor.

mod reader;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, io};

use rustix::fs::inotify::WatchFlags;

use self::reader::{Ending, Reader};
use super::feed::Feed;
use super::watch::Watch;
use crate::kubelet::log::envelope::Envelope;
use crate::time::Time;

/// The silence after which the journal is checked: short when its files have just changed, then longer.
const SHORTEST_SILENCE: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(300);

const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

/// journalctl keeps what it has read mapped, which counts as its memory. It is replaced after this much.
const ENTRIES_PER_PROCESS: u32 = 20_000;

/// What journalctl says of files that it leaves out and that may hold the newest entries.
const BLIND: [&str; 3] = ["unsupported feature", "not seeing messages", "system.journal "];

pub struct Journal {
    program: Option<PathBuf>,
    /// Persistent, then volatile.
    dirs: [PathBuf; 2],
    units: Vec<String>,
    started: Time,
    /// Of the last entry read.
    cursor: Option<String>,
    /// Whether the first look failed, so that the kubelet's last entry may be news.
    late: bool,
    /// The process whose last entry journald cut short.
    cut_writer: Option<u32>,
}

#[derive(Default)]
struct JournalEntry {
    envelope: Envelope<'static>,
    message: Vec<u8>,
    cursor: String,
    cut: bool,
}

/// Why one journalctl is read no further.
enum Stop {
    Silent,
    /// It has given [`ENTRIES_PER_PROCESS`].
    Spent,
    Ended,
}

/// The arguments that select the kubelet's entries. Unlike `--unit`, they leave out systemd's own.
pub fn matches(units: &[String]) -> impl Iterator<Item = String> {
    let suffix =
        |unit: &str| if unit.ends_with(".service") || unit.ends_with(".scope") { "" } else { ".service" };
    units.iter().map(move |unit| format!("_SYSTEMD_UNIT={unit}{}", suffix(unit)))
}

impl Journal {
    pub(super) fn new(host_root: &Path, units: Vec<String>) -> Self {
        let path = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
        Self {
            program: env::split_paths(&path).map(|dir| dir.join("journalctl")).find(|path| path.is_file()),
            dirs: ["var/log/journal", "run/log/journal"].map(|dir| host_root.join(dir)),
            units,
            started: Time::now(),
            cursor: None,
            late: false,
            cut_writer: None,
        }
    }

    pub(in crate::agent) fn program(&self) -> Option<&Path> {
        self.program.as_deref()
    }

    /// What must be readable. `/run/log` holds nothing else, and its `journal` may come and go.
    pub(in crate::agent) fn readable(&self) -> impl Iterator<Item = &Path> {
        [Some(self.dirs[0].as_path()), self.dirs[1].parent()].into_iter().flatten()
    }

    pub(super) fn has_held_the_log(&self) -> bool {
        self.cursor.is_some()
    }

    pub(super) fn check(&self) -> Result<&Path, String> {
        let [persistent, volatile] = &self.dirs;
        if !persistent.is_dir() && !volatile.is_dir() {
            return Err(format!("there is no journal in {} or {}", persistent.display(), volatile.display()));
        }
        self.program().ok_or_else(|| "journalctl is not on PATH".into())
    }

    /// Feeds the kubelet's entries for as long as it can, and returns why it no longer can.
    pub(super) fn follow(&mut self, feed: &mut Feed) -> String {
        let mut silence = LONGEST_SILENCE;
        loop {
            if let Err(reason) = self.follow_until_silent(feed, &mut silence) {
                self.late = true;
                return reason;
            }
            silence = (silence * 4).min(LONGEST_SILENCE);
        }
    }

    fn follow_until_silent(&mut self, feed: &mut Feed, silence: &mut Duration) -> Result<(), String> {
        let watch = self.watch();
        let (dir, last) = self.find_last_entry(feed)?;
        if !self.late {
            self.cursor.get_or_insert(last.cursor);
        }
        loop {
            let from = match &self.cursor {
                // `--after-cursor` skips an entry if the cursor's own has been vacuumed.
                Some(cursor) => format!("--cursor={cursor}"),
                None => format!("--since=@{}", self.started.nanos() / 1_000_000_000),
            };
            let mut reader =
                Reader::start(self.check()?, &dir, &self.units, &["--follow", "--no-tail", &from])?;
            feed.up();
            let stop = self.read(&mut reader, &watch, feed, silence);
            let ending = reader.finish(feed);
            match stop {
                Stop::Silent => return Ok(()),
                Stop::Spent => {}
                Stop::Ended => return Err(ending.account),
            }
        }
    }

    fn read(&mut self, reader: &mut Reader, watch: &Watch, feed: &mut Feed, silence: &mut Duration) -> Stop {
        let mut heard = Instant::now();
        let mut entries = 0;
        while entries < ENTRIES_PER_PROCESS {
            if !reader.has_buffered() {
                let Some(left) = silence.checked_sub(heard.elapsed()) else { return Stop::Silent };
                let woken = watch.wait(Some(reader.pipe()), feed.idle(left));
                if woken.changed {
                    (*silence, heard) = (SHORTEST_SILENCE, Instant::now());
                }
                if !woken.readable {
                    continue;
                }
                heard = Instant::now();
            }
            let Some(entry) = reader.next() else { return Stop::Ended };
            self.take(entry, feed);
            entries += 1;
        }
        Stop::Spent
    }

    fn take(&mut self, entry: JournalEntry, feed: &mut Feed) {
        // A cursor's first two parts change when the entry moves from the volatile journal to disk.
        let identity = |cursor: &'_ str| cursor.find(";b=").unwrap_or(0);
        let same = |old: &String| old[identity(old)..] == entry.cursor[identity(&entry.cursor)..];
        if self.cursor.as_ref().is_some_and(same) {
            return;
        }
        let origin = entry.envelope.origin;
        // journald ends an entry at a NUL or at 48 KiB, and a tenant may choose what comes after.
        let continues = origin.writer.is_some() && self.cut_writer == origin.writer;
        if continues || entry.cut {
            self.cut_writer = origin.writer.filter(|_| entry.cut);
        }
        if !continues {
            feed.line(&String::from_utf8_lossy(&entry.message), origin);
        }
        self.cursor = Some(entry.cursor);
    }

    /// The directory that holds the kubelet's last entry, and that entry.
    ///
    /// `--root` would cover both directories, but needs leave to list everything under the host's root.
    fn find_last_entry(&self, feed: &mut Feed) -> Result<(PathBuf, JournalEntry), String> {
        let program = self.check()?;
        let mut found = Vec::new();
        for dir in &self.dirs {
            match fs::read_dir(dir).map(Iterator::count) {
                Ok(0) => continue,
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => {
                    let advice = "if it is newer than the agent, restart the agent";
                    return Err(format!("cannot read {}: {error}; {advice}", dir.display()));
                }
            }
            let mut reader = Reader::start(program, dir, &self.units, &["--lines=1"])?;
            if !Watch::none().wait(Some(reader.pipe()), PROBE_TIMEOUT).readable {
                reader.finish(feed);
                return Err("journalctl does not answer".into());
            }
            let entry = reader.next();
            let Ending { account, said } = reader.finish(feed);
            if BLIND.iter().any(|sign| said.contains(sign)) || entry.is_none() && said.contains("ailed") {
                return Err(account);
            }
            found.extend(entry.map(|entry| (dir.clone(), entry)));
        }
        let newest = found.into_iter().max_by_key(|(_, entry)| entry.envelope.origin.received);
        newest
            .ok_or_else(|| format!("the journal holds no entry of {}; see --log-unit", self.units.join(", ")))
    }

    /// Wakes when journal files are rotated, vacuumed or moved between the two directories.
    fn watch(&self) -> Watch {
        let watch = Watch::new();
        for dir in &self.dirs {
            let machines = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
            for path in machines.chain([dir.clone()]) {
                watch.add(
                    &path,
                    WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ONLYDIR,
                );
            }
        }
        watch
    }
}

//! Follows a log file across rotation by renaming or by truncation.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::fs::inotify::WatchFlags;

use super::feed::Feed;
use super::opener::{self, Opener};
use super::watch::Watch;
use crate::kubelet::log::Origin;
use crate::kubelet::log::envelope::Envelope;
use crate::time::Time;

/// The rest of a longer line is dropped.
const LONGEST_LINE: usize = 64 << 10;

/// How often the file is looked at with and without inotify to say that it has changed.
const WATCHED: Duration = Duration::from_secs(10);
const UNWATCHED: Duration = Duration::from_millis(250);

/// Lets a burst of lines gather, so that the thread does not wake for each.
const GATHER: Duration = Duration::from_millis(5);

/// How long the path may name no file once the old one has been removed. A renamed one has no such limit:
/// Talos makes the next file only when it has a line for it.
const LONGEST_ROTATION: Duration = Duration::from_secs(2);

pub struct LogFile {
    path: PathBuf,
    opener: OnceLock<Opener>,
    reader: Option<BufReader<File>>,
    /// Where to start in the first file: at its end, unless it is newer than the agent.
    start: SeekFrom,
    /// The start of a line whose end is not yet written.
    line: Vec<u8>,
}

impl LogFile {
    pub(super) fn new(path: PathBuf) -> Self {
        let start = if path.exists() { SeekFrom::End(0) } else { SeekFrom::Start(0) };
        Self { path, opener: OnceLock::new(), reader: None, start, line: Vec::new() }
    }

    pub(in crate::agent) fn path(&self) -> &Path {
        &self.path
    }

    /// From now on, the file is opened by a process of its own, which first runs `confine`.
    pub(in crate::agent) fn open_apart(&self, confine: impl FnOnce() -> bool) -> io::Result<()> {
        let opener = Opener::start(&self.path, confine)?;
        self.opener.get_or_init(|| opener);
        Ok(())
    }

    /// Feeds the file's lines for as long as it can, and returns why it no longer can.
    pub(super) fn follow(&mut self, feed: &mut Feed) -> String {
        loop {
            if let Err(error) = self.follow_one(feed) {
                return format!("cannot read {}: {error}", self.path.display());
            }
        }
    }

    /// Reads the open file until the next has taken its place.
    fn follow_one(&mut self, feed: &mut Feed) -> io::Result<()> {
        let watch = Watch::new();
        let is_dir_watched =
            self.path.parent().is_some_and(|dir| watch.add(dir, WatchFlags::CREATE | WatchFlags::MOVED_TO));
        while self.reader.is_none() && awaits_successor(&self.path) {
            feed.up();
            watch.wait(None, between_looks(is_dir_watched));
        }
        let is_file_watched =
            watch.add(&self.path, WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::MOVE_SELF);
        let reader = match &mut self.reader {
            Some(reader) => reader,
            none => {
                let reader = none.insert(open(&self.path, &self.opener)?);
                reader.seek(self.start)?;
                reader
            }
        };
        let mut missing_since = None;
        loop {
            // Looked at first: the writer has left the old file once the new one holds something.
            let named = fs::metadata(&self.path);
            read_lines(reader, &mut self.line, feed)?;
            let held = reader.get_ref().metadata()?;
            let mut pause = UNWATCHED;
            match named {
                Ok(named) if (named.dev(), named.ino()) == (held.dev(), held.ino()) => {
                    feed.up();
                    if held.len() < reader.stream_position()? {
                        self.line.clear();
                        return reader.rewind();
                    }
                    pause = between_looks(is_file_watched);
                }
                Ok(named) if named.len() > 0 => {
                    *reader = open(&self.path, &self.opener)?;
                    self.line.clear();
                    return Ok(());
                }
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::NotFound && held.nlink() > 0 => {
                    feed.up();
                    pause = between_looks(is_file_watched && is_dir_watched);
                }
                Err(error) => {
                    if missing_since.get_or_insert_with(Instant::now).elapsed() > LONGEST_ROTATION {
                        return Err(error);
                    }
                }
            }
            if watch.wait(None, feed.idle(pause)).changed {
                std::thread::sleep(GATHER);
            }
        }
    }
}

/// Whether the file has been renamed to `NAME.1`, as Talos does, and the next has not been made yet.
pub(super) fn awaits_successor(path: &Path) -> bool {
    let mut renamed = path.as_os_str().to_owned();
    renamed.push(".1");
    !path.exists() && Path::new(&renamed).is_file()
}

fn between_looks(is_watched: bool) -> Duration {
    if is_watched { WATCHED } else { UNWATCHED }
}

fn open(path: &Path, opener: &OnceLock<Opener>) -> io::Result<BufReader<File>> {
    let file = opener.get().map_or_else(|| opener::open(path), Opener::open)?;
    Ok(BufReader::with_capacity(64 << 10, file))
}

fn read_lines(reader: &mut BufReader<File>, line: &mut Vec<u8>, feed: &mut Feed) -> io::Result<()> {
    while reader.take(LONGEST_LINE as u64).read_until(b'\n', line)? > 0 {
        let ended = line.ends_with(b"\n");
        line.truncate(LONGEST_LINE);
        if !ended {
            continue;
        }
        // The file may be syslog's, and hold other programs' lines.
        let text = String::from_utf8_lossy(line);
        if let Some(envelope) =
            Envelope::open(&text, Default::default).filter(|it| it.stranger(&[]).is_none())
        {
            feed.line(&envelope.text, Origin { received: Some(Time::now()), ..envelope.origin });
        }
        line.clear();
    }
    Ok(())
}

//! Follows the kubelet's log, in the journal or a file, for as long as the agent runs.

mod export;
mod feed;
mod file;
pub mod journal;
mod opener;
mod watch;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, thread};

use backon::{BackoffBuilder, ExponentialBuilder};

use self::feed::Feed;
use self::file::{LogFile, awaits_successor};
use self::journal::Journal;
use crate::kubelet::log::{Record, UNITS};

/// Where RKE2 and Talos write the kubelet's log.
const KNOWN_FILES: [&str; 2] = ["/var/lib/rancher/rke2/agent/logs/kubelet.log", "/var/log/kubelet.log"];

/// The pauses between tries of a log that cannot be read. Each try may start a journalctl.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(LONGEST_PAUSE)
    .without_max_times();
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, clap::Args)]
pub struct LogArgs {
    /// Where the host's /var/log and /run/log are mounted
    #[arg(long, value_name = "DIR", default_value = "/")]
    pub host_root: PathBuf,

    /// Where the kubelet logs; auto tries the journal, then the files of RKE2 and Talos
    #[arg(long, value_enum, value_name = "SOURCE", default_value_t = Kind::Auto)]
    pub log_source: Kind,

    /// The kubelet's log file, by its path on the host
    #[arg(long, value_name = "PATH")]
    pub log_file: Option<PathBuf>,

    /// The kubelet's systemd unit; repeatable [default: those of kubeadm, k3s, k0s and MicroK8s]
    #[arg(long, value_name = "UNIT")]
    pub log_unit: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    Auto,
    Journal,
    File,
    None,
}

#[derive(Clone, Debug, PartialEq)]
pub enum LogEvent {
    Record(Record),
    Up,
    /// The log cannot be read, and why. It is sent again only when the reason changes.
    Down(String),
}

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("--host-root {0} is not a directory")]
    HostRoot(PathBuf),
    #[error("--log-file cannot be used with --log-unit, or with a --log-source other than file")]
    FileUnused,
    #[error("--log-unit needs the journal as --log-source")]
    UnitUnused,
    #[error("--log-source journal: {0}")]
    Journal(String),
    #[error("--log-source file: found neither {}; name the file with --log-file", KNOWN_FILES.join(" nor "))]
    NoFile,
    #[error("cannot read the kubelet's log {0}")]
    File(PathBuf, #[source] io::Error),
}

/// The places where the log may be, in order of preference.
pub struct Source {
    journal: Option<Journal>,
    file: Option<LogFile>,
}

impl Source {
    /// Checks the flags. It reads no log and runs no program, because the sandbox is not yet in place.
    pub fn choose(args: &LogArgs) -> Result<Self, SourceError> {
        let kind = match (args.log_source, &args.log_file, args.log_unit.is_empty()) {
            (Kind::Auto | Kind::File, Some(_), true) => Kind::File,
            (_, Some(_), _) => return Err(SourceError::FileUnused),
            (Kind::Auto | Kind::Journal, None, false) => Kind::Journal,
            (_, None, false) => return Err(SourceError::UnitUnused),
            (kind, None, true) => kind,
        };
        if kind == Kind::None {
            return Ok(Self { journal: None, file: None });
        }
        if !args.host_root.is_dir() {
            return Err(SourceError::HostRoot(args.host_root.clone()));
        }
        let on_host = |path: &Path| args.host_root.join(path.strip_prefix("/").unwrap_or(path));
        let known = KNOWN_FILES.map(|path| on_host(path.as_ref()));
        let found = known.into_iter().find(|path| path.exists() || awaits_successor(path));
        let path = args.log_file.as_deref().map(on_host).or(found);
        let units =
            if args.log_unit.is_empty() { UNITS.map(String::from).into() } else { args.log_unit.clone() };
        let journal = Journal::new(&args.host_root, units);
        match kind {
            Kind::Journal => {
                journal.check().map_err(SourceError::Journal)?;
                Ok(Self { journal: Some(journal), file: None })
            }
            Kind::File => {
                let path = path.ok_or(SourceError::NoFile)?;
                if !awaits_successor(&path) {
                    opener::open(&path).map_err(|error| SourceError::File(path.clone(), error))?;
                }
                Ok(Self { journal: None, file: Some(LogFile::new(path)) })
            }
            Kind::Auto | Kind::None => Ok(Self { journal: Some(journal), file: path.map(LogFile::new) }),
        }
    }

    pub fn is_disabled(&self) -> bool {
        self.journal.is_none() && self.file.is_none()
    }

    /// Follows the log from its end, on a thread of its own. While `sink` blocks, lines wait in the log.
    pub fn spawn(mut self, sink: impl FnMut(LogEvent) + Send + 'static) {
        if self.is_disabled() {
            return;
        }
        let follow = move || {
            let mut feed = Feed::new(sink);
            let mut pauses = RETRIES.build();
            loop {
                let started = Instant::now();
                let mut reasons =
                    Vec::from_iter(self.journal.as_mut().map(|journal| journal.follow(&mut feed)));
                // A file beside a journal that has held the kubelet's log is a leftover.
                if !self.journal.as_ref().is_some_and(Journal::has_held_the_log) {
                    reasons.extend(self.file.as_mut().map(|file| file.follow(&mut feed)));
                }
                feed.down(reasons.join("; "));
                // A log that was followed for a while has a new fault, which may be brief.
                if started.elapsed() > LONGEST_PAUSE {
                    pauses = RETRIES.build();
                }
                thread::sleep(pauses.next().unwrap_or(LONGEST_PAUSE));
            }
        };
        thread::Builder::new().name("log".into()).spawn(follow).expect("the log follower's thread starts");
    }

    pub(super) fn journal(&self) -> Option<&Journal> {
        self.journal.as_ref()
    }

    pub(super) fn file(&self) -> Option<&LogFile> {
        self.file.as_ref()
    }
}

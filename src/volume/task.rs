//! The units of a traversal, and the system calls that each one makes.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use rustix::fs::{FsWord, SeekFrom, StatxFlags};
use rustix::io::{Errno, Result};

use super::dir::{self, Batch};
use super::listing::Listing;
use super::ranks::Gap;
use super::sign::Sign;
use super::{Control, Root, stamp};

const EXT4_MAGIC: FsWord = 0xef53;

/// Something to do in one directory. It makes at most one directory read, unless a listing has to start again.
#[derive(Debug)]
pub struct Task {
    pub dir: Dir,
    pub work: Work,
}

#[derive(Debug)]
pub enum Work {
    /// Start reading `name`, which is a subdirectory or of unknown type.
    Enter { name: CString, gap: Gap },
    /// Read on.
    Continue { span: Span, gap: Gap },
    /// Show these names, each ended by NUL, to the visitor.
    Visit { names: Vec<u8> },
    /// Stat these names, each ended by NUL, only to bring their inodes into the cache.
    Warm { names: Vec<u8> },
}

/// The offsets of a directory that are still to be read.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub from: u64,
    pub until: u64,
    /// The entries before `from`, dots included. A span that was divided does not know.
    pub listed: u64,
    /// Whether the task's descriptor is at `from`.
    pub in_place: bool,
    /// Whether the offsets look like hashes, with several reads' worth of them left.
    pub long: bool,
}

impl Span {
    pub const WHOLE: Self = Self { from: 0, until: dir::END, listed: 0, in_place: true, long: false };

    /// What is left after a read that got as far as `offset`, through this many `entries`.
    pub fn rest(self, offset: u64, entries: u64, in_place: bool) -> Self {
        let (read, left) = (offset.saturating_sub(self.from), self.until.saturating_sub(offset));
        Self {
            from: offset,
            listed: self.listed + entries,
            in_place,
            long: read > u32::MAX.into() && left / 4 > read,
            ..self
        }
    }

    pub fn ends_at(self, offset: u64) -> bool {
        // Offsets have an order only where a span was divided.
        offset == self.until || (self.until != dir::END && offset > self.until)
    }
}

#[derive(Clone, Debug)]
pub struct Dir {
    pub path: Arc<Path>,
    /// Absent after a pause, or when too many were open. The path then leads back to the directory.
    pub fd: Option<Arc<Open>>,
}

/// An open directory, which counts as one owner of its traversal's [`Tally`].
#[derive(Debug)]
pub struct Open {
    fd: OwnedFd,
    _counted: Tally,
}

pub type Tally = Arc<()>;

/// Is shown each entry but the root once, from any thread, and a directory before what is in it.
pub type Visitor<'a> = dyn Fn(Entries) + Sync + 'a;

/// Some entries of one directory.
#[derive(Clone, Copy)]
pub struct Entries<'a> {
    pub fd: BorrowedFd<'a>,
    pub path: &'a Path,
    names: &'a [u8],
    control: &'a Control,
}

/// What came of a task.
pub enum Outcome {
    /// The worker's batch holds the next entries of this directory.
    Read(Dir),
    /// The batch was read from the middle of the span, through a descriptor of its own.
    Divided {
        first_half: Dir,
        second_half: Dir,
    },
    Visited,
    NotADirectory,
    /// The walker is done with this subdirectory, so it was left unread.
    Skipped,
    Failed(Errno),
}

/// What one thread needs to perform tasks.
pub struct Worker<'a> {
    root: &'a Root,
    control: &'a Control,
    visitor: Option<&'a Visitor<'a>>,
    tally: Tally,
    pub listing: Listing,
    /// The last directory that had to be found by path. Its other tasks tend to come next.
    reopened: Option<(Arc<Path>, Arc<Open>)>,
    /// Cleared for good by another filesystem, where asking again could cost a request.
    only_ext4: bool,
    pub batch: Batch,
    /// Subdirectories that a walker has stamped since this time are skipped.
    pub skip_since: Option<SystemTime>,
}

impl<'a> Worker<'a> {
    pub fn new(root: &'a Root, control: &'a Control, visitor: Option<&'a Visitor>, tally: Tally) -> Self {
        Self {
            root,
            control,
            visitor,
            tally,
            listing: Listing::default(),
            reopened: None,
            only_ext4: true,
            batch: Batch::new(),
            skip_since: None,
        }
    }

    /// With `share`, another thread has nothing to do, so a long directory is worth dividing.
    pub fn perform(&mut self, task: &mut Task, share: bool) -> Outcome {
        let outcome = match &task.work {
            Work::Enter { name, .. } => self.enter(&mut task.dir, name),
            Work::Continue { span, .. } => self.read_on(&mut task.dir, *span, share),
            Work::Visit { names } => self.take_fd(&mut task.dir).map(|open| {
                self.visit(&open, &task.dir.path, names);
                Outcome::Visited
            }),
            Work::Warm { names } => self.take_fd(&mut task.dir).map(|open| {
                let entries =
                    Entries { fd: open.fd.as_fd(), path: &task.dir.path, names, control: self.control };
                for name in entries.names() {
                    let _ = stamp::lstat(entries.fd, name, StatxFlags::TYPE);
                }
                Outcome::Visited
            }),
        };
        outcome.unwrap_or_else(Outcome::Failed)
    }

    fn enter(&mut self, parent: &mut Dir, name: &CStr) -> Result<Outcome> {
        let open = self.take_fd(parent)?;
        self.visit(&open, &parent.path, name.to_bytes_with_nul());
        self.control.proceed()?;
        if let Some(since) = self.skip_since
            && let Sign::PassedAt(_) = Sign::read_in(open.fd.as_fd(), name, since)
        {
            self.control.count_call();
            return Ok(Outcome::Skipped);
        }
        // Trying is as cheap as a stat, so this also settles an unknown type and a swap since the listing.
        let fd = match dir::open(open.fd.as_fd(), name).inspect_err(|_| self.control.count_call()) {
            Err(Errno::NOTDIR | Errno::LOOP) => return Ok(Outcome::NotADirectory),
            fd => fd?,
        };
        let path = dir::join(&parent.path, name);
        if path.as_os_str().len() >= libc::PATH_MAX as usize {
            return Err(Errno::NAMETOOLONG);
        }
        self.read(path.into(), self.hold(fd)).map(Outcome::Read)
    }

    fn read_on(&mut self, dir: &mut Dir, span: Span, share: bool) -> Result<Outcome> {
        let is_one_pass = self.listing == Listing::OnePass;
        let (open, in_place) = match dir.fd.take() {
            Some(open) if span.in_place || !is_one_pass => (open, span.in_place),
            _ => (self.hold(self.root.open_dir(&dir.path, self.control)?), span.from == 0),
        };
        if !in_place && is_one_pass {
            self.batch.read_after(span.listed, open.fd.as_fd(), self.control)?;
            return Ok(Outcome::Read(Dir { path: dir.path.clone(), fd: Some(open) }));
        }
        if !in_place {
            self.seek(&open, span.from)?;
        }
        if share && span.long && self.is_in_hash_order(&open)? {
            self.control.proceed()?;
            let second = self.hold(dir::open(open.fd.as_fd(), c".")?);
            self.seek(&second, span.from.midpoint(span.until))?;
            let second_half = self.read(dir.path.clone(), second)?;
            return Ok(Outcome::Divided {
                first_half: Dir { path: dir.path.clone(), fd: Some(open) },
                second_half,
            });
        }
        self.read(dir.path.clone(), open).map(Outcome::Read)
    }

    /// ext4 lists by rising hash and can start at any. Others promise nothing about an offset they never gave.
    fn is_in_hash_order(&mut self, open: &Open) -> Result<bool> {
        self.control.proceed()?;
        self.only_ext4 =
            self.only_ext4 && rustix::fs::fstatfs(&open.fd).is_ok_and(|it| it.f_type == EXT4_MAGIC);
        Ok(self.only_ext4)
    }

    fn seek(&self, open: &Open, offset: u64) -> Result<u64> {
        self.control.proceed()?;
        rustix::fs::seek(&open.fd, SeekFrom::Start(offset))
    }

    fn read(&mut self, path: Arc<Path>, open: Arc<Open>) -> Result<Dir> {
        if let Listing::Nfs { buffer_bytes } = self.listing {
            self.batch.widen(buffer_bytes);
        }
        self.batch.read(open.fd.as_fd(), self.control)?;
        if matches!(self.listing, Listing::Nfs { .. }) && self.batch.is_last() {
            dir::forget(open.fd.as_fd());
        }
        Ok(Dir { path, fd: Some(open) })
    }

    fn visit(&self, open: &Open, path: &Path, names: &[u8]) {
        if let Some(visitor) = self.visitor {
            visitor(Entries { fd: open.fd.as_fd(), path, names, control: self.control });
        }
    }

    /// Takes the descriptor out of its task, so that closing it never happens under the traversal's lock.
    fn take_fd(&mut self, dir: &mut Dir) -> Result<Arc<Open>> {
        match (dir.fd.take(), &self.reopened) {
            (Some(open), _) => Ok(open),
            (None, Some((path, open))) if Arc::ptr_eq(path, &dir.path) => Ok(open.clone()),
            (None, _) => {
                let open = self.hold(self.root.resolve(&dir.path, self.control)?);
                self.reopened = Some((dir.path.clone(), open.clone()));
                Ok(open)
            }
        }
    }

    fn hold(&self, fd: OwnedFd) -> Arc<Open> {
        Arc::new(Open { fd, _counted: self.tally.clone() })
    }
}

impl<'a> Entries<'a> {
    /// Ends early once the traversal is stopped.
    pub fn names(self) -> impl Iterator<Item = &'a CStr> {
        let mut rest = self.names;
        std::iter::from_fn(move || {
            self.control.proceed().ok()?;
            let name = CStr::from_bytes_until_nul(rest).ok()?;
            rest = &rest[name.count_bytes() + 1..];
            Some(name)
        })
    }
}

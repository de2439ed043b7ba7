//! Inotify watches on a few directories or files of a volume that is being walked.
//!
//! A watch on a directory reports each chown or chmod that a process on this node makes to an entry in
//! it, whether or not the storage sets a ctime. A rename, link, unlink or write reports nothing. A watch
//! holds no descriptor on the volume, so it does not keep it from being unmounted.

mod table;

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{FileType, Mode, OFlags, StatxFlags};

use self::table::{Interest, Table};
use super::{Control, Landmark, Root};
use crate::time::{Steady, Window};

/// An event carries no time. Reading the queue this often tells within what window each one came, which
/// shows when the agent was kept from running.
const HEARTBEAT: Timespec = Timespec { tv_sec: 0, tv_nsec: 15_000_000 };
/// Lets the events of a fast walk gather, so that the thread does not wake for each.
const GATHER: Duration = Duration::from_millis(2);

/// The landmarks that one walk's progress is watched at.
const POSTS: usize = 64;

/// Names the walk that a watch is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WalkId(pub u64);

/// A watched landmark.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Post {
    /// Counted from 1 among the watched ones.
    pub number: usize,
    pub rank: u64,
    pub directories: u64,
    /// The rank of the next one.
    pub next: Option<u64>,
}

impl Post {
    /// An even spread of the landmarks.
    pub fn among(landmarks: &[Landmark]) -> impl Iterator<Item = (Self, &Path)> {
        let step = landmarks.len().div_ceil(POSTS).max(1);
        (0..landmarks.len()).step_by(step).zip(1..).map(move |(index, number)| {
            let Landmark { rank, directories, path } = &landmarks[index];
            let next = landmarks.get(index + step).map(|next| next.rank);
            (Self { number, rank: *rank, directories: *directories, next }, &**path)
        })
    }
}

/// What a watch has to report. Each entry and landmark is reported once.
#[derive(Clone, Debug, PartialEq)]
pub enum Touched {
    /// An entry of a directory that holds the first entries, by its path from the root.
    Entry(Box<Path>),
    Landmark(Post),
    /// The root, just after one of its own entries, as at the end of a walk.
    RootAfterChild,
    RootAlone,
    /// A watched file, by its place in a roll. Its attributes are reported at every change.
    Attributes(usize),
    /// It was written or has gone, which ends its watch.
    Contents(usize),
    /// Events were lost, or the root's watch was given up. Its silence no longer means anything.
    Lost,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Touch {
    pub what: Touched,
    pub when: Window,
}

/// The node's watches. A thread reads them while there are any.
pub struct Watches {
    inotify: OwnedFd,
    budget: usize,
    state: Mutex<Instance>,
    sink: Box<dyn Fn(WalkId, Touch) + Send + Sync>,
}

#[derive(Default)]
struct Instance {
    table: Table,
    has_reader: bool,
}

impl Watches {
    /// `budget` is the most directories to watch at once. Watches are counted by user, and the kubelet is root too.
    pub fn new(budget: usize, sink: impl Fn(WalkId, Touch) + Send + Sync + 'static) -> io::Result<Arc<Self>> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Arc::new(Self { inotify, budget, state: Mutex::default(), sink: Box::new(sink) }))
    }

    /// Whether the last attempt to add a watch found none to be had.
    pub fn is_exhausted(&self) -> bool {
        self.lock().table.is_exhausted
    }

    /// Ends the watches of every walk but those to `keep`. The reading thread removes them.
    pub fn retain(&self, keep: impl Fn(WalkId) -> bool) {
        self.lock().table.retain(keep);
    }

    /// Removing a watch lets go of an inode, which a hung mount can hold up, so the lock is given up first.
    fn remove_spent(&self, mut state: MutexGuard<'_, Instance>) {
        let spent = state.table.take_spent();
        drop(state);
        for watch in spent {
            // It is already gone if its directory is.
            let _ = inotify::remove_watch(&self.inotify, watch);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Instance> {
        self.state.lock().expect("no thread panics with the lock")
    }

    /// Runs until no watch is left.
    fn read(&self, mut emptied: Steady) {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        loop {
            // An interrupted wait is only a short one.
            let _ = poll(&mut [PollFd::new(&self.inotify, PollFlags::IN)], Some(&HEARTBEAT));
            let from = std::mem::replace(&mut emptied, Steady::now());
            let mut state = self.lock();
            let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
            let mut touches = Vec::new();
            while let Ok(event) = events.next() {
                let when = Window::new(from, Steady::now());
                let mut tell = |walk, what| touches.push((walk, Touch { what, when }));
                if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                    state.table.overflowed(&mut tell);
                } else if event.events().intersects(ReadFlags::IGNORED | ReadFlags::MODIFY) {
                    state.table.give_up(event.wd(), &mut tell);
                } else if event.events().contains(ReadFlags::ATTRIB) {
                    let name = event.file_name().map(|name| std::ffi::OsStr::from_bytes(name.to_bytes()));
                    state.table.changed(event.wd(), name, when, &mut tell);
                }
                // A flood would keep the queue from ever being empty.
                if state.table.has_spent() {
                    self.remove_spent(state);
                    state = self.lock();
                }
            }
            state.has_reader = !state.table.is_empty();
            let goes_on = state.has_reader;
            self.remove_spent(state);
            touches.into_iter().for_each(|(walk, touch)| (self.sink)(walk, touch));
            if !goes_on {
                return;
            }
            thread::sleep(GATHER);
        }
    }
}

/// Sets one walk's watches. Each call looks a directory up, so it can block on a hung mount.
#[derive(Clone, Copy)]
pub struct Watcher<'a> {
    pub watches: &'a Arc<Watches>,
    pub walk: WalkId,
    pub root: &'a Root,
    pub control: &'a Control,
}

impl Watcher<'_> {
    /// Watches the root itself, and returns since when.
    pub fn root(self) -> Option<Steady> {
        self.add(Path::new(""), Interest::root)
    }

    /// Watches the first entries of `dir` to be changed, and returns since when.
    pub fn entries(self, dir: &Path) -> Option<Steady> {
        self.add(dir, || Interest::entries(dir))
    }

    pub fn landmarks(self, landmarks: &[Landmark]) {
        for (post, path) in Post::among(landmarks) {
            if let (Some(dir), Some(name)) = (path.parent(), path.file_name()) {
                self.add(dir, || Interest::Landmark(name.into(), post));
            }
        }
    }

    /// Watches one file, so that nothing else in its directory costs anybody an event.
    pub fn file(self, path: &Path, place: usize) -> Option<Steady> {
        let dir = self.root.resolve(path.parent()?, self.control).ok()?;
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let handle = rustix::fs::openat(dir, path.file_name()?, flags, Mode::empty()).ok()?;
        // It may have been replaced since it was picked, and a directory's watch serves other walks.
        let stat = super::stamp::lstat(handle.as_fd(), c"", StatxFlags::TYPE).ok()?;
        let is_file = FileType::from_raw_mode(stat.stx_mode.into()).is_file();
        is_file
            .then(|| self.watch(&handle, WatchFlags::ATTRIB | WatchFlags::MODIFY, || Interest::File(place)))?
    }

    fn add(self, dir: &Path, interest: impl Fn() -> Interest) -> Option<Steady> {
        self.watch(
            &self.root.resolve(dir, self.control).ok()?,
            WatchFlags::ATTRIB | WatchFlags::ONLYDIR,
            interest,
        )
    }

    fn watch(self, handle: &OwnedFd, events: WatchFlags, interest: impl Fn() -> Interest) -> Option<Steady> {
        let Self { watches, walk, control, .. } = self;
        // Inotify takes only a path. This one leads to the entry that was reached through no symlink.
        let path = format!("/proc/self/fd/{}", handle.as_raw_fd());
        loop {
            let before = Steady::now();
            let added = inotify::add_watch(&watches.inotify, &path, events);
            control.count_call();
            let mut state = watches.lock();
            state.table.is_exhausted = added == Err(rustix::io::Errno::NOSPC);
            let watch = added.ok()?;
            // Another walk's watch on the same directory has been removed since the call.
            if state.table.was_removed(watch) {
                continue;
            }
            let is_kept = state.table.add(watch, walk, interest(), watches.budget, before);
            if is_kept && !state.has_reader {
                let watches = watches.clone();
                thread::Builder::new().name("watches".into()).spawn(move || watches.read(before)).ok()?;
                state.has_reader = true;
            }
            watches.remove_spent(state);
            return is_kept.then(Steady::now);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_chmod_is_reported_once_and_what_applications_do_is_not() {
        let top = tempfile::tempdir().unwrap();
        let at = |name: &str| top.path().join(name);
        fs::create_dir(at("dir")).unwrap();
        std::os::unix::fs::symlink("dir", at("link")).unwrap();
        ["a", "b", "dir/c"].into_iter().for_each(|name| fs::write(at(name), "").unwrap());
        let (sender, touches) = mpsc::channel();
        let watches = Watches::new(10, move |_, touch| _ = sender.send(touch.what)).unwrap();
        let (root, control) = (Root::open(top.path()).unwrap(), Control::default());
        let watcher = Watcher { watches: &watches, walk: WalkId(1), root: &root, control: &control };
        assert!(watcher.root().is_some() && watcher.entries(Path::new("")).is_some());
        assert_eq!(watcher.entries(Path::new("link")), None);
        watcher.landmarks(&[Landmark { rank: 7, directories: 0, path: Path::new("dir/c").into() }]);

        fs::write(at("b"), "written").unwrap();
        fs::hard_link(at("dir/c"), at("linked")).unwrap();
        fs::rename(at("linked"), at("b")).unwrap();
        fs::remove_file(at("b")).unwrap();
        for name in ["dir/c", "dir/c", "a", "a", ""] {
            fs::set_permissions(at(name), at(name).metadata().unwrap().permissions()).unwrap();
        }
        let post = Post { number: 1, rank: 7, directories: 0, next: None };
        let expected =
            [Touched::Landmark(post), Touched::Entry(Path::new("a").into()), Touched::RootAfterChild];
        assert_eq!(touches.iter().take(3).collect::<Vec<_>>(), expected);

        watches.retain(|_| false);
        // The reading thread holds the other reference until it has removed them.
        while Arc::strong_count(&watches) > 1 {
            thread::sleep(GATHER);
        }
        let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", watches.inotify.as_raw_fd())).unwrap();
        assert!(!info.contains("inotify wd"), "{info}");
    }
}

//! Waking when a volume is mounted, unmounted or set up again.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::kubelet::paths::{SetupKey, VolumePath};
use crate::time::{Steady, TICK, Window};
use crate::volume::{Mount, mounts};

/// The least time between two readings of the table, which changes dozens of times for each pod.
const SPACING: Duration = Duration::from_millis(10);
/// A change to the table carries no time. Waking this often places it, and shows when the agent was kept from
/// running. That is done for [`EXPECTING`] seconds after a sign that pods are starting.
const HEARTBEAT: Timespec = Timespec { tv_sec: 0, tv_nsec: 30_000_000 };
const EXPECTING: f64 = 60.0;

/// The pods' volumes, and the mounts that they and anything nested in them are.
type Table = (Vec<VolumePath>, Arc<[Mount]>);

pub enum Change {
    /// With the window in which it changed.
    Table(Table, Window),
    MarkerWritten(SetupKey),
}

struct Watcher {
    pods: PathBuf,
    table: File,
    /// A node can run out of inotify instances. Repeats are then found by the periodic looks.
    inotify: Option<OwnedFd>,
    markers: HashMap<SetupKey, i32>,
    known: Option<Arc<[Mount]>>,
}

/// Reports the table as it is, then each change, on a thread of its own.
pub fn watch(pods: &Path, mut sink: impl FnMut(io::Result<Change>) + Send + 'static) -> io::Result<()> {
    let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).inspect_err(
        |error| tracing::warn!(%error, "no inotify: a repeated chown may be noticed a minute late"),
    );
    if let Ok(inotify) = &inotify {
        // Without this watch a mount is only placed less closely.
        let _ = inotify::add_watch(inotify, pods, WatchFlags::CREATE);
    }
    let table = File::open(mounts::TABLE)?;
    let mut watcher =
        Watcher { pods: pods.into(), table, inotify: inotify.ok(), markers: HashMap::new(), known: None };
    thread::Builder::new().name("mounts".into()).spawn(move || {
        let Err(error) = watcher.run(&mut |change| sink(Ok(change)));
        sink(Err(error));
    })?;
    Ok(())
}

impl Watcher {
    fn run(&mut self, sink: &mut dyn FnMut(Change)) -> io::Result<std::convert::Infallible> {
        let (mut changed, mut unchanged_at, mut expecting_until) = (true, Steady::now(), Steady::default());
        loop {
            let woke = Steady::now();
            if changed {
                let (is_first, from) = (self.known.is_none(), std::mem::replace(&mut unchanged_at, woke));
                if let Some(table) = self.read_table()? {
                    // File times lag by up to a tick, and are compared with this window.
                    sink(Change::Table(table, Window::new(from - TICK, Steady::now())));
                    expecting_until = if is_first { expecting_until } else { woke + EXPECTING };
                }
                thread::sleep(SPACING);
            }
            let (written, has_new_pod) = self.read_inotify();
            written.into_iter().for_each(|key| sink(Change::MarkerWritten(key)));
            if has_new_pod {
                expecting_until = woke + EXPECTING;
            }
            let mut fds = vec![PollFd::new(&self.table, PollFlags::PRI)];
            fds.extend(self.inotify.iter().map(|inotify| PollFd::new(inotify, PollFlags::IN)));
            let polled = Steady::now();
            let ready = poll(&mut fds, (woke < expecting_until).then_some(&HEARTBEAT));
            changed = match ready {
                Err(Errno::INTR) => true,
                result => result.map(|_| !fds[0].revents().is_empty())?,
            };
            if !changed {
                unchanged_at = if ready == Ok(0) { polled + HEARTBEAT.tv_nsec as f64 / 1e9 } else { polled };
            }
        }
    }

    fn read_text(&mut self) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        self.table.rewind()?;
        self.table.read_to_end(&mut text)?;
        Ok(text)
    }

    fn volume_mounts(&mut self) -> io::Result<Vec<Mount>> {
        let mut table = mounts::parse(&self.read_text()?);
        table.retain(|mount| self.locate(mount).is_some());
        Ok(table)
    }

    /// The volume that a mount is or is nested in, and whether it is the volume's root.
    fn locate(&self, mount: &Mount) -> Option<(VolumePath, bool)> {
        let path = mount.point.strip_prefix(&self.pods).ok()?.to_string_lossy();
        let (volume, rest) = VolumePath::parse(&path)?;
        (!volume.is_trivial() && mount.point.starts_with(volume.root(&self.pods)))
            .then_some((volume, rest.is_empty()))
    }

    fn read_table(&mut self) -> io::Result<Option<Table>> {
        let mut table = self.volume_mounts()?;
        // Before Linux 5.8 a reading skips lines when others are removed meanwhile, so a loss is checked.
        if self.known.as_ref().is_some_and(|known| known.iter().any(|mount| !table.contains(mount))) {
            let again = self.volume_mounts()?;
            table.retain(|mount| !again.contains(mount));
            table.extend(again);
        }
        if self.known.as_deref() == Some(&table) {
            return Ok(None);
        }
        let roots = table.iter().filter_map(|mount| self.locate(mount)).filter(|(_, is_root)| *is_root);
        let volumes: Vec<_> = roots.map(|(volume, _)| volume).collect();
        self.watch_markers(&volumes);
        Ok(Some((volumes, self.known.insert(table.into()).clone())))
    }

    /// The watches are on the kubelet's own directories, not on the volumes, and hold nothing open.
    fn watch_markers(&mut self, volumes: &[VolumePath]) {
        let Some(inotify) = &self.inotify else { return };
        let mut old = std::mem::take(&mut self.markers);
        for volume in volumes {
            let add = || {
                inotify::add_watch(
                    inotify,
                    volume.setup_marker(&self.pods)?.parent()?,
                    WatchFlags::CLOSE_WRITE,
                )
                .ok()
            };
            if let Some(watch) = self.markers.remove(&volume.key).or(old.remove(&volume.key)).or_else(add) {
                self.markers.insert(volume.key.clone(), watch);
            }
        }
        for watch in old.into_values() {
            // It is already gone if its directory is.
            let _ = inotify::remove_watch(inotify, watch);
        }
    }

    /// The markers that have been written, and whether the kubelet has made a pod's directory.
    fn read_inotify(&self) -> (Vec<SetupKey>, bool) {
        let (mut written, mut has_new_pod) = (Vec::new(), false);
        let Some(inotify) = &self.inotify else { return (written, has_new_pod) };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = events.next() {
            let lost = event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            let hit = self.markers.iter().filter(|(_, watch)| lost || **watch == event.wd());
            written.extend(hit.map(|(key, _)| key.clone()));
            has_new_pod |= event.events().contains(ReadFlags::CREATE);
        }
        (written, has_new_pod)
    }
}

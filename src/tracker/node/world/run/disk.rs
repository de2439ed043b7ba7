//! The world's volume: its stamps, its watches, and what a look at it finds. An entry's path is its rank.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::time::{Offset, StorageTime, Time, Window};
use crate::tracker::node::world::{Change, ENTRIES, Event, Setting, Storage, Watches};
use crate::tracker::node::{Found, Probe};
use crate::volume::trail::fake::{GID, at, dir, written};
use crate::volume::trail::{Descent, LEAD, Lead, PodTimes, Read, Sighting, Tail, Watched};
use crate::volume::watch::{Post, Touch, Touched, WalkId};
use crate::volume::{Census, Filesystem, Landmark, Stamp};

const LONG_AGO: f64 = -9e5;
/// Every entry with a multiple of this for its rank is a directory.
const DIRECTORY_EVERY: u64 = 45;

#[derive(Default)]
struct Watching {
    lead: Vec<u64>,
    posts: Vec<Post>,
}

pub struct Disk {
    setting: Setting,
    /// By rank, from 1.
    stamps: BTreeMap<u64, Stamp>,
    watching: BTreeMap<WalkId, Watching>,
    /// How far the node's wall clock has been stepped. The storage shares that clock.
    stepped: f64,
    last_changed: u64,
}

fn path(rank: u64) -> PathBuf {
    rank.to_string().into()
}

fn is_dir(rank: u64) -> bool {
    rank == ENTRIES || rank.is_multiple_of(DIRECTORY_EVERY)
}

impl Disk {
    pub fn new(setting: Setting) -> Self {
        let file = Stamp { links: if setting.linked { 2 } else { 1 }, ..written(LONG_AGO) };
        let stamps = (1..=ENTRIES).map(|rank| (rank, if is_dir(rank) { dir(file) } else { file })).collect();
        Self { setting, stamps, watching: BTreeMap::new(), stepped: 0.0, last_changed: 0 }
    }

    pub fn census() -> Census {
        let landmark = |rank| Landmark { rank, directories: 0, path: path(rank).into() };
        let landmarks = (2..ENTRIES).step_by(2).map(landmark).collect();
        Census { entries: ENTRIES, complete: true, landmarks, ..Census::default() }
    }

    pub fn wall(&self, now: f64) -> Time {
        at(now + self.stepped)
    }

    pub fn keep_watches(&mut self, walks: &[WalkId]) {
        self.watching.retain(|walk, _| walks.contains(walk));
    }

    pub fn apply(&mut self, event: &Event, now: f64, when: Window) -> Vec<(WalkId, Touch)> {
        let mut ctime: StorageTime = at(now + self.stepped + self.setting.skew);
        if self.setting.storage == Storage::WholeSeconds {
            ctime = StorageTime::from_parts(ctime.nanos() / 1_000_000_000, 0);
        }
        match *event {
            Event::ClockStep(seconds) => self.stepped += seconds,
            Event::Visit(rank) if self.setting.storage == Storage::Ignoring => {
                return self.notify(rank, when);
            }
            Event::RivalVisit(rank) => self.visit(rank, ctime),
            Event::Visit(rank) => {
                self.visit(rank, ctime);
                return self.notify(rank, when);
            }
            Event::ResetRoot => {
                let root = self.entry(ENTRIES);
                (root.ownership.mode, root.ctime) = (libc::S_IFDIR | 0o700, ctime);
                self.last_changed = ENTRIES;
                return self.notify(ENTRIES, when);
            }
            Event::Change(change, rank) => {
                let entry = self.entry(rank);
                entry.ctime = ctime;
                match change {
                    Change::Chmod => return self.notify(rank, when),
                    Change::Append => entry.mtime = ctime,
                    Change::Replace => (entry.mtime, entry.btime) = (ctime, Some(ctime)),
                    Change::Rename | Change::Link => {}
                }
                if change != Change::Append {
                    let root = self.entry(ENTRIES);
                    (root.mtime, root.ctime) = (ctime, ctime);
                }
            }
            _ => unreachable!("{event:?} is not about the volume"),
        }
        Vec::new()
    }

    fn entry(&mut self, rank: u64) -> &mut Stamp {
        self.stamps.get_mut(&rank).expect("ranks run from 1 to the root")
    }

    fn visit(&mut self, rank: u64, ctime: StorageTime) {
        let other_name = (rank + ENTRIES / 2) % (ENTRIES - 1) + 1;
        let is_linked = self.setting.linked && !is_dir(rank) && !is_dir(other_name);
        for rank in [rank].into_iter().chain(is_linked.then_some(other_name)) {
            let always_stamps = self.setting.storage != Storage::Unstamped;
            let entry = self.entry(rank);
            if always_stamps || entry.ownership.has_drifted(GID) {
                (entry.ownership, entry.ctime) = (entry.ownership.after_chown(GID), ctime);
            }
        }
    }

    fn notify(&mut self, rank: u64, when: Window) -> Vec<(WalkId, Touch)> {
        let after_child = std::mem::replace(&mut self.last_changed, rank) == ENTRIES - 1;
        let mut touches = Vec::new();
        for (walk, watching) in &mut self.watching {
            let entries =
                watching.lead.extract_if(.., |it| *it == rank).map(|rank| Touched::Entry(path(rank).into()));
            let posts = watching.posts.extract_if(.., |post| post.rank == rank).map(Touched::Landmark);
            let root = (rank == ENTRIES).then_some(if after_child {
                Touched::RootAfterChild
            } else {
                Touched::RootAlone
            });
            touches.extend(entries.chain(posts).chain(root).map(|what| (*walk, Touch { what, when })));
        }
        touches
    }

    pub fn look(&mut self, Probe { walk, look, .. }: &Probe, pod: PodTimes, asked: f64, now: f64) -> Found {
        let mut watched = None;
        if matches!(look.lead, Some(Read::Anew)) && self.setting.watches == Watches::Available {
            self.watching.entry(*walk).or_default().lead = (1..=LEAD as u64).collect();
            watched = Some(Watched { root: at(now), first_entry: Some(at(now)) });
        }
        if let Some((census, watching)) = look.posts.as_ref().zip(self.watching.get_mut(walk)) {
            watching.posts = Post::among(&census.landmarks).map(|(post, _)| post).collect();
        }
        let stamp = |path: &Path| self.stamps.get(&path.to_str()?.parse().ok()?).copied();
        let stamps = |paths: &[PathBuf]| paths.iter().map(|path| stamp(path)).collect::<Vec<_>>();
        let root = self.stamps[&ENTRIES];
        let lead = look.lead.as_ref().map(|_| {
            let lead = Lead { paths: (1..=LEAD as u64).map(path).collect(), descent: Descent::default() };
            let stamps = stamps(&lead.paths);
            (Arc::new(lead), stamps)
        });
        let tail = look.tail.as_ref().map(|_| {
            let tail = Tail {
                paths: (1..=8).map(|back| path(ENTRIES - back)).collect(),
                descent: Descent::default(),
            };
            let stamps = if look.root_was == Some(root.ctime) { Vec::new() } else { stamps(&tail.paths) };
            (Arc::new(tail), stamps)
        });
        let front = (look.search.as_ref()).map(|(front, census)| {
            front.advanced(&census.landmarks, look.mark, |landmark| stamp(&landmark.path))
        });
        let (during, offset) = (Window::new(at(asked), at(now)), Offset(self.stepped));
        let kind = match self.setting.storage {
            Storage::Local => "ext4",
            Storage::Ignoring => "cifs",
            _ => "nfs4",
        };
        Found {
            sighting: Sighting { during, offset, pod, root, lead, tail, front, watched },
            filesystem: Some(Filesystem {
                kind: kind.into(),
                whole_count: self.setting.inodes,
                is_object_store: self.setting.is_object_store,
                ..Filesystem::default()
            }),
            mean_read_seconds: None,
        }
    }
}

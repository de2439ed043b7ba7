//! One brief reading of a pod's volume.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::{Front, Lead, Mark, PodTimes, Tail};
use crate::kubelet::paths::VolumePath;
use crate::time::{Offset, Steady, StorageTime, Window};
use crate::volume::watch::Watcher;
use crate::volume::{Census, Control, Root, Stamp};

/// The directories of the lead that get a watch. A first entry that lies deeper has none.
const WATCHED_DIRECTORIES: usize = 64;

/// What to do besides reading the root.
#[derive(Clone, Debug, Default)]
pub struct Look {
    pub mark: Mark,
    pub lead: Option<Read<Lead>>,
    pub tail: Option<Read<Tail>>,
    /// The tail's stamps are not read while the root still has this ctime.
    pub root_was: Option<StorageTime>,
    /// Search the landmarks onward from here.
    pub search: Option<(Front, Arc<Census>)>,
    /// Watch these landmarks.
    pub posts: Option<Arc<Census>>,
    /// Ask the storage something that no cache can answer, so that the look blocks if the storage hangs.
    pub knock: bool,
}

/// One end of a volume, whose stamps are to be read.
#[derive(Clone, Debug)]
pub enum Read<End> {
    /// List it first. Listing the lead also sets watches on it and on the root.
    Anew,
    Known(Arc<End>),
}

/// Since when the ends have been watched.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Watched {
    pub root: Steady,
    pub first_entry: Option<Steady>,
}

/// What a look found.
#[derive(Clone, Debug, PartialEq)]
pub struct Sighting {
    pub during: Window,
    pub offset: Offset,
    /// Whether containers had been made was the same before and after the stamps were read.
    pub pod: PodTimes,
    pub root: Stamp,
    /// Each end that was asked for, with the stamps of those entries that are still there.
    pub lead: Option<(Arc<Lead>, Vec<Option<Stamp>>)>,
    pub tail: Option<(Arc<Tail>, Vec<Option<Stamp>>)>,
    pub front: Option<Front>,
    /// Set by the look that listed the lead, if it had a watch to set.
    pub watched: Option<Watched>,
}

/// A pod's volume, open for a look.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub pods: &'a Path,
    pub volume: &'a VolumePath,
    pub root: &'a Root,
    pub control: &'a Control,
    pub watcher: Option<Watcher<'a>>,
}

impl Look {
    pub fn take(&self, site: Site<'_>) -> io::Result<Sighting> {
        let Site { pods, volume, root, control, watcher } = site;
        let began = Steady::now();
        let stamp = |path: &Path| super::sample::stamp(root, path, control);
        let (lead, watched) = match &self.lead {
            Some(Read::Anew) => {
                list_and_watch(site).map(|(lead, watched)| (Some(Arc::new(lead)), watched))?
            }
            Some(Read::Known(lead)) => (Some(lead.clone()), None),
            None => (None, None),
        };
        if let Some((watcher, census)) = watcher.zip(self.posts.as_ref()) {
            watcher.landmarks(&census.landmarks);
        }
        let tail = match &self.tail {
            Some(Read::Anew) => {
                Some(Arc::new(Tail::read(root, lead.as_deref().unwrap_or(&Lead::default()), control)?))
            }
            Some(Read::Known(tail)) => Some(tail.clone()),
            None => None,
        };
        if self.knock {
            root.knock();
        }
        let search = |(front, census): &(Front, Arc<Census>)| {
            front.advanced(&census.landmarks, self.mark, |landmark| stamp(&landmark.path))
        };
        let front = self.search.as_ref().map(search);
        let mut before = PodTimes::read(pods, volume);
        loop {
            // The lead goes first: a marked root must never be paired with a lead from a later walk.
            let lead = lead.clone().map(|lead| {
                let stamps = lead.paths.iter().map(|path| stamp(path)).collect();
                (lead, stamps)
            });
            let root = root.stamp(Path::new(""))?;
            let tail = tail.clone().map(|tail| {
                let paths = if self.root_was == Some(root.ctime) { &[][..] } else { &tail.paths };
                let stamps = paths.iter().map(|path| stamp(path)).collect();
                (tail, stamps)
            });
            if control.is_stopped() {
                return Err(io::ErrorKind::Interrupted.into());
            }
            // What the stamps mean depends on whether containers were running, so that must be certain.
            let pod = PodTimes::read(pods, volume);
            if pod.started.is_some() == before.started.is_some() {
                let (during, offset) = (Window::new(began, Steady::now()), Offset::now());
                return Ok(Sighting { during, offset, pod, root, lead, tail, front, watched });
            }
            before = pod;
        }
    }
}

/// Each directory is watched before it is listed, so a walker that is no further on cannot get past unseen.
fn list_and_watch(Site { root, control, watcher, .. }: Site<'_>) -> io::Result<(Lead, Option<Watched>)> {
    let root_watched = watcher.and_then(Watcher::root);
    let mut watched = Vec::new();
    let lead = Lead::read(root, control, |dir| {
        if let Some(watcher) = watcher.filter(|_| watched.len() < WATCHED_DIRECTORIES) {
            watched.push((dir.to_owned(), watcher.entries(dir)));
        }
    })?;
    let first_dir = lead.paths.first().and_then(|first| first.parent());
    let first_entry = watched.iter().find(|(dir, _)| Some(&**dir) == first_dir).and_then(|(_, since)| *since);
    Ok((lead, root_watched.map(|root| Watched { root, first_entry })))
}

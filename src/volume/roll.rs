//! Reading the stamps of a fixed list of entries again and again, to see a walk in any order.

use std::collections::VecDeque;
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::trail::{Lead, PodTimes, Site};
use super::{Control, Root, Stamp};
use crate::time::{Offset, Steady, Window};

/// Scouts come from this many of the directories nearest the root, and are this many from each.
const SCOUTED_DIRECTORIES: usize = 16;
const SCOUTS_EACH: usize = 4;
/// No more of a directory is read in search of its subdirectories.
const SCOUTED_NAMES: usize = 64;
pub const THREADS: usize = 8;
/// The most files that one roll has watched.
const WATCHED: usize = 64;

/// Paths from the volume's root.
pub type Roll = Arc<[Box<Path>]>;

/// What to read.
#[derive(Clone, Debug)]
pub struct Call {
    /// With none, scouts are picked: a few entries that cost no census to find.
    pub roll: Option<Roll>,
    /// Only each `step`th entry from `first` on.
    pub first: usize,
    pub step: usize,
    /// Also set watches on some of its files.
    pub watch: bool,
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub during: Window,
    pub offset: Offset,
    pub pod: PodTimes,
    pub roll: Roll,
    /// By their places in the roll. One that has gone has no stamp.
    pub stamps: Vec<(usize, Option<Stamp>)>,
    /// The places that have been watched since the end of `during` at the latest.
    pub watched: Vec<usize>,
}

impl Call {
    pub fn take(&self, Site { pods, volume, root, control, watcher }: Site<'_>) -> io::Result<Answer> {
        let began = Steady::now();
        let roll = self.roll.clone().map_or_else(|| scouts(root, control), Ok)?;
        let places: Vec<_> = (self.first..roll.len()).step_by(self.step).collect();
        let paths: Vec<_> = places.iter().map(|&place| &*roll[place]).collect();
        let stamps: Vec<_> = places.into_iter().zip(root.stamps(&paths, THREADS, control)).collect();
        let mut watched = Vec::new();
        if let Some(watcher) = watcher.filter(|_| self.watch) {
            let is_file =
                |stamp: &Stamp| stamp.ownership.mode & libc::S_IFMT == libc::S_IFREG && !stamp.is_linked();
            let files: Vec<_> =
                stamps.iter().filter(|(_, stamp)| stamp.as_ref().is_some_and(is_file)).collect();
            let spread = files.iter().step_by(files.len().div_ceil(WATCHED).max(1)).map(|(place, _)| *place);
            watched.extend(spread.filter(|&place| watcher.file(&roll[place], place).is_some()));
        }
        if control.is_stopped() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let (during, pod) = (Window::new(began, Steady::now()), PodTimes::read(pods, volume));
        Ok(Answer { during, offset: Offset::now(), pod, roll, stamps, watched })
    }
}

/// The first entries of the whole volume, and of the directories nearest its root.
fn scouts(root: &Root, control: &Control) -> io::Result<Roll> {
    let mut scouts = Lead::read(root, control, |_| {})?.paths;
    let mut waiting = VecDeque::from([PathBuf::new()]);
    for _ in 0..SCOUTED_DIRECTORIES {
        let Some(dir) = waiting.pop_front() else { break };
        let mut names = 0;
        // A directory that cannot be read only gives no scouts.
        let _ = root.list(&dir, control, |name, is_dir| {
            names += 1;
            scouts.extend((names <= SCOUTS_EACH).then(|| dir.join(name)));
            waiting.extend(is_dir.then(|| dir.join(name)));
            if names < SCOUTED_NAMES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
    }
    scouts.sort();
    scouts.dedup();
    Ok(scouts.into_iter().map(Into::into).collect())
}

//! The watches' account of a walk.
//!
//! An application can change the mode or the times of a few entries too, so one event proves nothing. Only
//! several entries that were there beforehand, changed in the walk's order, do.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::track::{Point, Progress, Since, Track};
use super::{Company, Signature};
use crate::time::{Steady, Window};
use crate::volume::Census;
use crate::volume::trail::{Watched, longest_rising};
use crate::volume::watch::{Post, Touch, Touched};

/// The entries of the lead, or the landmarks, that must be changed in order.
const PROOF: usize = 5;
/// A landmark counts if it follows one of this many before it, so a few may have been deleted.
const STRIDE: usize = 4;
/// An event that is placed less closely than this says nothing of the pace.
const SHARP: f64 = 0.15;
/// A root that changes while the walk is still short of this share of the landmarks is an application's doing.
const FAR_ALONG: f64 = 0.75;

/// When the first entry was visited.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FirstVisit {
    Seen(Window),
    /// The walker had got past it by the time it was watched, which was this.
    Before(Steady),
}

#[derive(Clone, Debug, Default)]
pub struct Watches {
    watched: Option<Watched>,
    is_lost: bool,
    entries: Vec<(Box<Path>, Window)>,
    /// The census that the landmarks are of.
    census: Option<Arc<Census>>,
    landmarks: Vec<(Post, Window)>,
    /// Each change to the root, with whether it followed a change to one of its entries.
    root: Vec<(Window, bool)>,
}

impl Watches {
    pub fn set(&mut self, watched: Option<Watched>) {
        self.watched = self.watched.or(watched);
    }

    /// Returns the census if its landmarks are now to be watched, which happens once.
    pub fn adopt(&mut self, census: &Arc<Census>) -> Option<Arc<Census>> {
        (self.watched.is_some() && self.census.is_none()).then(|| self.census.insert(census.clone()).clone())
    }

    pub fn hear(&mut self, Touch { what, when }: &Touch) {
        match what {
            Touched::Entry(path) => self.entries.push((path.clone(), *when)),
            Touched::Landmark(post) => self.landmarks.push((*post, *when)),
            Touched::RootAfterChild => self.root.push((*when, true)),
            Touched::RootAlone => self.root.push((*when, false)),
            Touched::Lost => self.is_lost = true,
            Touched::Attributes(_) | Touched::Contents(_) => {}
        }
    }

    /// What came after the window had closed is the next walk's, or a container's.
    pub fn forget_after(&mut self, closed: Steady) {
        self.entries.retain(|(_, when)| when.from <= closed);
        self.landmarks.retain(|(_, when)| when.from <= closed);
        self.root.retain(|(when, _)| when.from <= closed);
    }

    /// Since when no change to the root can have gone unreported.
    pub fn root_watched(&self) -> Option<Steady> {
        self.watched.filter(|_| !self.is_lost).map(|watched| watched.root)
    }

    /// The entries of the lead that were changed in order, each with its place in the lead.
    fn visits(&self, lead: &[PathBuf]) -> Vec<(usize, Window)> {
        let root = self
            .root
            .iter()
            .filter(|(_, after_child)| *after_child)
            .take(1)
            .map(|(when, _)| (Path::new(""), when));
        let changed = self.entries.iter().map(|(path, when)| (&**path, when)).chain(root);
        let placed = changed.filter_map(|(path, when)| Some((lead.iter().position(|it| it == path)?, *when)));
        longest_rising(&placed.collect::<Vec<_>>(), |(place, _)| *place)
    }

    /// The landmarks that were changed soon after one just before them.
    fn passed(&self) -> Vec<(Post, Window)> {
        let follows = |index: usize, post: &Post| {
            let just_before = post.number.saturating_sub(STRIDE)..post.number;
            post.number == 1 || self.landmarks[..index].iter().any(|(it, _)| just_before.contains(&it.number))
        };
        let chained = self.landmarks.iter().enumerate().filter(|(index, (post, _))| follows(*index, post));
        longest_rising(&chained.map(|(_, landmark)| *landmark).collect::<Vec<_>>(), |(post, _)| post.number)
    }

    pub fn have_a_sign(&self, lead: &[PathBuf]) -> bool {
        !self.visits(lead).is_empty() || !self.landmarks.is_empty()
    }

    /// Only what came by `open_until` counts, because containers may walk the volume once they have started.
    pub fn prove_it(&self, lead: &[PathBuf], open_until: Steady) -> bool {
        let visits = self.visits(lead).iter().filter(|(_, when)| when.to <= open_until).count();
        let passed = self.passed().iter().filter(|(_, when)| when.to <= open_until).count();
        visits >= PROOF.min(lead.len()).max(2) || passed >= PROOF
    }

    pub fn first_visit(&self, lead: &[PathBuf], signature: &Signature) -> Option<FirstVisit> {
        let since = self.watched?.first_entry?;
        let visits = self.visits(lead);
        let mut gaps: Vec<_> = visits
            .windows(2)
            .map(|pair| (pair[1].1.to - pair[0].1.to) / (pair[1].0 - pair[0].0).max(1) as f64)
            .collect();
        gaps.sort_by(f64::total_cmp);
        let visit = gaps.get(gaps.len() / 2).copied().unwrap_or_default();
        let Some(&(place, when)) = visits.first() else {
            return (!self.is_lost && !self.passed().is_empty()).then_some(FirstVisit::Before(since));
        };
        let missed = place as f64 * visit;
        if place > 0 && when.to - since < 2.0 * missed + SHARP {
            return Some(FirstVisit::Before(since));
        }
        // A change that stands apart may be an application's, and the walk's own visit was then not reported.
        let apart = visits.get(1).filter(|(_, next)| next.from - when.to > SHARP + 10.0 * visit);
        let latest =
            apart.filter(|_| signature.ground.company != Company::Nobody).map_or(when, |(_, next)| *next);
        Some(FirstVisit::Seen(Window::new(when.from, latest.to).earlier_by(missed)))
    }

    /// When the walk changed the root.
    pub fn root_visit(&self, signature: &Signature) -> Option<Window> {
        let is_the_end = |(when, after_child): &&(Window, bool)| {
            signature.ground.company == Company::Nobody || (*after_child && self.was_far_along(when.to))
        };
        // Once the window has closed, the last change in it is the best there is.
        let last_resort = || signature.closed().and(self.root.last());
        self.root.iter().find(is_the_end).or_else(last_resort).map(|(when, _)| *when)
    }

    fn was_far_along(&self, time: Steady) -> bool {
        let passed = self.passed().into_iter().rfind(|(_, when)| when.to <= time);
        passed.zip(self.census.as_ref()).is_none_or(|((post, _), census)| {
            post.next.is_none_or(|next| next as f64 >= FAR_ALONG * census.entries as f64)
        })
    }

    /// The latest that the walk was seen at work.
    pub fn last_seen(&self, lead: &[PathBuf]) -> Option<Steady> {
        let in_lead = self.visits(lead).last().map(|(_, when)| when.from);
        in_lead.max(self.passed().last().map(|(_, when)| when.from))
    }

    /// The landmarks passed, in seconds from `epoch`. `began` adds the start, if that is known closely.
    pub fn track(&self, epoch: Steady, began: Option<Steady>) -> Track {
        let mut track = Track::default();
        began.into_iter().for_each(|began| track.push(Point::first_visit(began - epoch)));
        for (post, when) in self.passed().into_iter().filter(|(_, when)| when.width() < SHARP) {
            track.push(Point { rank: post.rank, directories: post.directories, seconds: when.to - epoch });
        }
        track
    }

    /// `track` is in seconds from `now`.
    pub fn progress(&self, track: &Track) -> Option<Progress> {
        let before = self.passed().last()?.0.next;
        let since = Since { seconds: (-track.last()?.seconds).max(0.0), before, unchecked: 0.0 };
        track.progress(since, self.census.as_ref()?)
    }
}

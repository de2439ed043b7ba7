//! The stamps' account of a walk.
//!
//! A run of stamps on the lead may be an earlier walk's. It is this one's only once it is *live*: it was seen
//! to be laid, it fits the window by the node's clock, or its front has been seen to move. Where applications are
//! at work, it must also hold a directory or reach well beyond the lead.

mod run;

use std::sync::Arc;

use self::run::{Readings, Run};
use super::track::{Point, Progress, Since, Track};
use super::{Company, Opening, Signature, Timekeeper};
use crate::time::{Offset, Steady, StorageTime, TICK, Window};
use crate::volume::trail::{Front, LEAD, Sighting};
use crate::volume::{Census, Stamp};

/// A first stamp that is known to within this many seconds can time a walk.
const PRECISE: f64 = 0.05;
/// Runs that begin further apart than this are of two walks.
const SAME_RUN: f64 = 0.1;
/// A wrong clock is unlikely to put an old trail inside a window that is shorter than this.
const SHORT_WINDOW: f64 = 0.5;
/// An application that works on the first entries does not get this far in order.
const BEYOND_THE_LEAD: u64 = 4 * LEAD as u64;
/// A newer census is followed only if its count differs by more than this share.
const SAME_COUNT: f64 = 0.02;
/// For how many seconds after it was last seen to move a walk is taken to keep moving.
const LONGEST_UNSEEN: f64 = 1.0;

#[derive(Clone, Debug, Default)]
pub struct Stamps {
    readings: Readings,
    trace: Option<Trace>,
    /// The root, as the last look found it.
    root: Option<Stamp>,
}

/// A run on the lead, and what has been seen of it since.
#[derive(Clone, Debug)]
struct Trace {
    run: Run,
    /// The run was laid within the window.
    is_fresh: bool,
    /// How often the front has passed a landmark that it had been found short of.
    moves: u32,
    /// By when the stamps that made it live had been laid.
    live: Option<Steady>,
    /// The node's clock when the run was found. After a step, stamps can no longer be subtracted.
    offset: Offset,
    is_stepped: bool,
    front: Front,
    census: Option<Arc<Census>>,
    /// In seconds from the first stamp.
    track: Track,
    moved_at: Steady,
    searched_at: Steady,
    end: End,
}

/// What the root and the tail say of the walk's end.
#[derive(Clone, Debug, PartialEq)]
pub enum End {
    Unknown,
    NotYet,
    /// These may be its last stamp, the likeliest first.
    At(Vec<StorageTime>),
    /// The tail is all newer than the lead, but applications may have done that.
    Overwritten,
}

impl Stamps {
    pub fn hear(&mut self, sighting: &Sighting, signature: &Signature) {
        self.root = Some(sighting.root);
        if let Some((_, lead)) = &sighting.lead {
            self.readings.update(lead, sighting.during);
            if let Some(run) = self.readings.run(&sighting.root, signature, sighting.during.to) {
                self.take_run(run, sighting, signature);
            }
        }
        let Some(trace) = &mut self.trace else { return };
        trace.is_stepped |= (sighting.offset.0 - trace.offset.0).abs() > TICK;
        if trace.is_stepped {
            return;
        }
        if sighting.front.is_some_and(|front| !trace.follow(front, sighting, signature)) {
            self.trace = None;
            return;
        }
        if trace.live.is_none() && trace.is_a_walk(trace.front.rank, company_by(sighting, signature)) {
            let by_its_stamps = fits_the_window(&trace.run, sighting, signature)
                .then(|| sighting.offset.steady(trace.run.last.if_local()));
            trace.live = by_its_stamps.or(Some(sighting.during.to));
        }
        match (trace.read_end(sighting, signature), &trace.end) {
            // An application has changed the root since the end was read.
            (End::Overwritten | End::Unknown, End::At(_)) => {}
            (end, _) => trace.end = end,
        }
    }

    /// Takes in a move of the front that was seen without a census. It says nothing of an earlier walk's run.
    pub fn advance(&mut self, rank: u64, signature: &Signature, now: Steady) {
        let is_of_the_window = |trace: &&mut Trace| {
            let first = trace.offset.steady(trace.run.first.if_local());
            !trace.is_stepped && first + trace.run.doubt + TICK >= signature.opening.earliest()
        };
        let Some(trace) = self.trace.as_mut().filter(is_of_the_window) else { return };
        trace.moves += 1;
        trace.moved_at = now;
        if trace.live.is_none() && trace.is_a_walk(rank, signature.ground.company) {
            trace.live = Some(now);
        }
    }

    fn take_run(&mut self, run: Run, sighting: &Sighting, signature: &Signature) {
        let is_fresh = run.has_changed || fits_the_window(&run, sighting, signature);
        match &mut self.trace {
            Some(trace) if (run.first - trace.run.first).abs() < SAME_RUN => {
                trace.is_fresh |= is_fresh;
                trace.run.has_directory |= run.has_directory;
                trace.narrow(run.first_visit.to);
            }
            _ => self.trace = Some(Trace::new(run, is_fresh, sighting)),
        }
    }

    fn live(&self) -> Option<&Trace> {
        self.trace.as_ref().filter(|trace| trace.live.is_some())
    }

    /// Stamps that do not prove a walk by themselves say nothing else of it either.
    pub fn are_live(&self) -> bool {
        self.live().is_some()
    }

    pub fn prove_it(&self, signature: &Signature) -> bool {
        self.trace.as_ref().and_then(|trace| trace.live).is_some_and(|laid| signature.was_open(laid))
    }

    /// Whether there is a run, and nothing shows that its walk has ended.
    pub fn have_a_sign(&self) -> bool {
        let is_unfinished = |trace: &Trace, root: Stamp| root.ctime < trace.run.first || root.was_written();
        self.trace
            .as_ref()
            .zip(self.root)
            .is_some_and(|(trace, root)| trace.is_fresh || is_unfinished(trace, root))
    }

    /// Where to search on from and among which landmarks, or `None` if there is nothing to follow.
    pub fn search(&mut self, latest: &Arc<Census>) -> Option<(Front, Arc<Census>)> {
        let trace = self.trace.as_mut().filter(|trace| !trace.is_stepped)?;
        // Ranks mean nothing across two censuses, so taking up a newer one costs the track so far.
        let will_do = |old: &Arc<Census>| {
            old.entries.abs_diff(latest.entries) as f64 <= SAME_COUNT * old.entries as f64
        };
        if !trace.census.as_ref().is_some_and(will_do) {
            trace.census = Some(latest.clone());
            (trace.front, trace.track) = (Front::at_start(trace.run.first), Track::default());
            trace.track.push(Point::first_visit(0.0));
        }
        Some((trace.front, trace.census.clone()?))
    }

    /// The root's ctime, if the walk cannot have reached it while it keeps that.
    pub fn unreached_root(&self) -> Option<StorageTime> {
        Some(self.root?.ctime).filter(|&root| self.trace.as_ref().is_none_or(|trace| root < trace.run.first))
    }

    pub fn first_visit(&self, signature: &Signature) -> Option<Window> {
        let Trace { run, offset, .. } = self.live()?;
        let by_its_stamp = offset.steady(run.first.if_local());
        let by_its_stamp = Window::new(by_its_stamp - run.doubt, by_its_stamp + run.doubt);
        let is_local = signature.ground.timekeeper == Timekeeper::Node;
        Some(run.first_visit.narrowed(by_its_stamp, TICK).filter(|_| is_local).unwrap_or(run.first_visit))
    }

    /// The likeliest moment in `window` for the first visit: the stamp's own, unless the clock is plainly off.
    pub fn likely_first_visit(&self, window: Window) -> Option<Steady> {
        let Trace { run, offset, .. } = self.live()?;
        let by_its_stamp = offset.steady(run.first.if_local());
        (window.nearest(by_its_stamp) == by_its_stamp).then_some(by_its_stamp)
    }

    pub fn end(&self) -> &End {
        self.live().filter(|trace| !trace.is_stepped).map_or(&End::Unknown, |trace| &trace.end)
    }

    /// The seconds from the first visit to each stamp that may be the last, if they can time the walk.
    pub fn spans(&self) -> Vec<f64> {
        match (self.live().filter(|trace| trace.run.doubt <= PRECISE), self.end()) {
            (Some(trace), End::At(stamps)) => stamps.iter().map(|last| last.since(trace.run.first)).collect(),
            _ => Vec::new(),
        }
    }

    /// When the front was last found to have moved.
    pub fn moved_at(&self) -> Option<Steady> {
        self.live().map(|trace| trace.moved_at)
    }

    /// Whether the front is past the last landmark that can show it.
    pub fn are_near_the_end(&self) -> bool {
        self.live().is_some_and(|trace| trace.front.rank > 0 && trace.front.before.is_none())
    }

    /// The share of the entries that the walk is known not to have got through.
    pub fn short_of(&self) -> Option<f64> {
        let trace = self.live()?;
        Some(trace.front.before? as f64 / trace.census.as_ref()?.entries as f64)
    }

    pub fn track(&self) -> Option<&Track> {
        self.live().filter(|trace| trace.census.is_some()).map(|trace| &trace.track)
    }

    pub fn progress(&self, first_visit: Steady, now: Steady) -> Option<Progress> {
        let trace = self.live().filter(|trace| !trace.is_stepped)?;
        let since = Since {
            seconds: (now - first_visit - trace.track.last()?.seconds).max(0.0),
            before: trace.front.before,
            unchecked: now.min(trace.moved_at + LONGEST_UNSEEN).since(trace.searched_at),
        };
        trace.track.progress(since, trace.census.as_ref()?)
    }
}

/// Who may have laid a sighting's stamps. After the close that includes the pod's own application, whose
/// changes a server's slow clock can date inside the window.
fn company_by(sighting: &Sighting, signature: &Signature) -> Company {
    let is_datable =
        signature.ground.timekeeper == Timekeeper::Node || signature.was_open(sighting.during.to);
    signature.ground.company.max(if is_datable { Company::Nobody } else { Company::Pods })
}

/// Whether a run that was there at the first look lies within the window, by the node's clock.
fn fits_the_window(run: &Run, sighting: &Sighting, signature: &Signature) -> bool {
    let earliest = match signature.opening {
        // What ended before the agent began is for the trail to tell, and is not counted again.
        Opening::Missed(_) => return false,
        opening => opening.earliest(),
    };
    let [first, last] = [run.first, run.last].map(|stamp| sighting.offset.steady(stamp.if_local()));
    let is_telling = signature.ground.timekeeper == Timekeeper::Node
        || signature.ground.old_stamp.is_some()
        || sighting.during.to - earliest < SHORT_WINDOW;
    is_telling
        && first + run.doubt >= earliest
        && last <= sighting.during.to + TICK
        && signature.was_open(last)
}

impl Trace {
    fn new(run: Run, is_fresh: bool, sighting: &Sighting) -> Self {
        Self {
            run,
            is_fresh,
            moves: 0,
            live: None,
            offset: sighting.offset,
            is_stepped: false,
            front: Front::at_start(run.first),
            census: None,
            track: Track::default(),
            moved_at: sighting.during.from,
            searched_at: sighting.during.from,
            end: End::Unknown,
        }
    }

    fn is_a_walk(&self, reached: u64, company: Company) -> bool {
        let is_far = reached >= BEYOND_THE_LEAD;
        match company {
            Company::Nobody => self.is_fresh || self.moves > 0,
            Company::Pods | Company::Nodes if self.is_fresh => self.run.has_directory || is_far,
            Company::Pods | Company::Nodes => self.moves > 1 && is_far,
        }
    }

    fn narrow(&mut self, latest_first_visit: Steady) {
        self.run.first_visit.to = self.run.first_visit.nearest(latest_first_visit);
    }

    /// Takes in a search. Returns false if it shows that the run is an earlier walk's.
    fn follow(&mut self, front: Front, sighting: &Sighting, signature: &Signature) -> bool {
        // The search began from a run that this one has since replaced.
        if self.census.is_none() {
            return true;
        }
        let seconds = front.ctime - self.run.first;
        let slack = self.run.doubt + TICK;
        if seconds > sighting.during.to - signature.opening.earliest() + slack {
            return false;
        }
        if front.rank > self.front.rank {
            let has_passed = self.front.before.is_some_and(|before| front.rank >= before);
            self.moves += u32::from(has_passed && signature.was_open(sighting.during.to));
            self.moved_at = sighting.during.from;
            self.track.push(Point { rank: front.rank, directories: front.directories, seconds });
            self.narrow(sighting.during.to - seconds + self.run.doubt);
        }
        (self.front, self.searched_at) = (front, sighting.during.from);
        true
    }

    fn read_end(&self, Sighting { root, tail, .. }: &Sighting, signature: &Signature) -> End {
        let first = self.run.first;
        if root.ctime < first {
            // Some storage does not stamp a root that is right already.
            let would_be_stamped =
                signature.ground.timekeeper == Timekeeper::Node || signature.would_change(root);
            return if would_be_stamped { End::NotYet } else { End::Unknown };
        }
        let at_root = root.bears(signature.mark).then_some(root.ctime);
        let is_undisturbed = signature.ground.company == Company::Nobody;
        if let Some(at_root) = at_root.filter(|_| is_undisturbed && signature.closed().is_none()) {
            return End::At(vec![at_root]);
        }
        let Some((_, tail)) = tail.as_ref().filter(|(_, tail)| !tail.is_empty()) else { return End::Unknown };
        let is_newcomer = |stamp: &Stamp| stamp.btime.is_some_and(|born| born > first);
        let tail: Vec<_> = tail.iter().filter(|stamp| !stamp.as_ref().is_some_and(is_newcomer)).collect();
        if tail.iter().any(|stamp| stamp.is_some_and(|stamp| stamp.ctime < first)) {
            return if signature.ground.timekeeper == Timekeeper::Node { End::NotYet } else { End::Unknown };
        }
        // The entry visited just before the root will do, unless a rename or a link may have stamped it.
        let is_telling = |stamp: &Stamp| stamp.ownership.is_dir() || (is_undisturbed && !stamp.is_linked());
        let before_root =
            tail.first().and_then(|stamp| stamp.filter(|it| it.bears(signature.mark) && is_telling(it)));
        let mut stamps: Vec<_> = at_root.into_iter().chain(before_root.map(|stamp| stamp.ctime)).collect();
        // A root that was changed long after it is an application's doing.
        if stamps.len() == 2 && stamps[0] - stamps[1] > SAME_RUN {
            stamps.remove(0);
        }
        if stamps.is_empty() { End::Overwritten } else { End::At(stamps) }
    }
}

//! The three accounts of one walk, and what they come to together.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use super::stamps::Stamps;
use super::track::{Progress, Track};
use super::watches::{FirstVisit, Watches};
use super::{Opening, Sign, Signature, Timekeeper, Told};
use crate::time::{Steady, Window};
use crate::volume::Stamp;
use crate::volume::trail::{Descent, Lead, Look, Read, Sighting, Tail};

/// Two witnesses whose windows are no further apart than this agree.
pub(super) const SLACK: f64 = 0.06;
/// A window that is no wider than this places its moment.
const NARROW: f64 = 0.15;

/// The kubelet's descent may take this many times the agent's own, and this much more for each name that the
/// agent found cached, and for its first call. A longer wait after the mount is a driver that lingers.
const DESCENT_FACTOR: f64 = 2.0;
const SECONDS_A_NAME: f64 = 0.0002;
const FIRST_CALL: f64 = 0.02;
/// The agent is taken to have spent no longer than this on the way to the first entry, unless it was held up.
const LONGEST_DESCENT: f64 = 0.25;

/// Seconds between searches for the front, which come at each hundredth of a short walk.
const SEARCH_EVERY: RangeInclusive<f64> = 0.04..=0.5;
/// For this many seconds after another witness has proved the walk, its stamps are still sought on the lead.
const LEAD_PATIENCE: f64 = 2.0;
/// After this many quiet seconds, each look also checks that the storage answers.
const KNOCK_AFTER: f64 = 1.0;
/// A look that took this long was held up, so the quiet meanwhile says nothing.
const SLOW_LOOK: f64 = 1.0;
/// The last seconds of a walk, in which it is looked at most often.
const LAST_STRETCH: f64 = 1.0;

#[derive(Clone, Debug)]
pub struct Witnesses {
    pub(super) stamps: Stamps,
    pub(super) watches: Watches,
    pub(super) told: Told,
    lead: Option<Arc<Lead>>,
    tail: Option<Arc<Tail>>,
    /// The look that set the watches and the last one, each with the root as it found it.
    pub(super) first_look: Option<(Window, Stamp)>,
    pub(super) last_look: Option<(Window, Stamp)>,
    followed_since: Steady,
    proved: Option<Steady>,
    /// When there was last any reason to think that something is going on.
    stirred: Steady,
    searched: Option<Steady>,
    /// When a witness first said that the walk had reached the root.
    pub(super) reached: Option<Steady>,
}

impl Witnesses {
    pub(super) fn new(now: Steady) -> Self {
        Self {
            stamps: Stamps::default(),
            watches: Watches::default(),
            told: Told::default(),
            lead: None,
            tail: None,
            first_look: None,
            last_look: None,
            followed_since: now,
            proved: None,
            stirred: now,
            searched: None,
            reached: None,
        }
    }

    pub(super) fn hear(&mut self, sign: Sign<'_>, signature: &Signature, now: Steady) {
        match sign {
            Sign::Looked(sighting) => self.see(sighting, signature),
            Sign::Touched(touch) => self.watches.hear(touch),
            Sign::Told(told) => self.told = self.told.merged(told),
            Sign::Advanced(rank) => self.stamps.advance(rank, signature, now),
            Sign::Waited => self.stirred = now,
            Sign::RuledOut | Sign::RuledIn => {}
        }
        if let Some(closed) = signature.closed() {
            self.watches.forget_after(closed.at);
        }
    }

    fn see(&mut self, sighting: &Sighting, signature: &Signature) {
        if let Some((lead, _)) = &sighting.lead {
            self.lead.get_or_insert_with(|| lead.clone());
            self.first_look.get_or_insert((sighting.during, sighting.root));
        }
        if let Some((tail, _)) = &sighting.tail {
            self.tail = Some(tail.clone());
        }
        if sighting.during.width() > SLOW_LOOK {
            self.stirred = sighting.during.to;
        }
        self.last_look = Some((sighting.during, sighting.root));
        self.watches.set(sighting.watched);
        self.stamps.hear(sighting, signature);
    }

    pub(super) fn lead(&self) -> &[PathBuf] {
        self.lead.as_ref().map_or(&[], |lead| &lead.paths)
    }

    pub(super) fn has_read_lead(&self) -> bool {
        self.lead.is_some()
    }

    pub(super) fn have_a_sign(&self) -> bool {
        self.stamps.have_a_sign() || self.watches.have_a_sign(self.lead())
    }

    pub(super) fn prove_it(&self, signature: &Signature) -> bool {
        // Each look checks whether containers have started, so the window was open until the last one at least.
        let open_until =
            signature.closed().map(|closed| closed.at).or(self.last_look.map(|(during, _)| during.to));
        self.told.is_proof()
            || self.stamps.prove_it(signature)
            || open_until.is_some_and(|open_until| self.watches.prove_it(self.lead(), open_until))
    }

    /// Whether the proof came, or still holds, within the window as that is now known.
    pub(super) fn are_of_this_window(&self, signature: &Signature) -> bool {
        self.proved.is_some_and(|proved| signature.was_open(proved)) || self.prove_it(signature)
    }

    pub(super) fn note_proof(&mut self, now: Steady) {
        (self.proved, self.stirred) = (Some(now), now);
    }

    pub(super) fn followed_for(&self, now: Steady) -> f64 {
        now.since(self.followed_since)
    }

    /// Seconds since any witness saw the walk at work.
    pub(super) fn quiet_for(&self, now: Steady) -> f64 {
        let signs = [self.stamps.moved_at(), self.watches.last_seen(self.lead()), self.told.last_sign];
        now.since(signs.into_iter().flatten().fold(self.stirred, Ord::max))
    }

    pub(super) fn ask_for_lead(&self, look: &mut Look) {
        look.lead = Some(self.lead.clone().map_or(Read::Anew, Read::Known));
    }

    pub(super) fn ask_for_end(&self, look: &mut Look, now: Steady) {
        let is_new = self.proved.is_some_and(|proved| now - proved < LEAD_PATIENCE);
        if self.tail.is_none() || (is_new && !self.stamps.are_live()) {
            self.ask_for_lead(look);
        }
        look.tail = Some(self.tail.clone().map_or(Read::Anew, Read::Known));
        look.root_was = self.stamps.unreached_root();
        look.knock = self.quiet_for(now) > KNOCK_AFTER;
    }

    pub(super) fn ask_for_landmarks(&mut self, look: &mut Look, signature: &Signature, now: Steady) {
        let Some(census) = &signature.ground.census else { return };
        // On a local disk the stamps tell all that watches would, at no cost to the walker.
        if signature.ground.timekeeper != Timekeeper::Node && signature.closed().is_none() {
            look.posts = self.watches.adopt(census);
        }
        // A look that is a shade early must not put the search off until the next.
        let every = 0.9 * self.search_every(signature, now);
        if self.searched.is_none_or(|searched| now - searched >= every) {
            look.search = self.stamps.search(census);
            self.searched = look.search.as_ref().map(|_| now);
        }
        if look.posts.is_some() {
            self.stirred = now;
        }
    }

    pub(super) fn search_every(&self, signature: &Signature, now: Steady) -> f64 {
        let whole = match self.progress(signature, now) {
            Some(progress) => self.elapsed(signature, now) + progress.remaining_seconds,
            None => 10.0 * self.followed_for(now),
        };
        (whole / 100.0).clamp(*SEARCH_EVERY.start(), *SEARCH_EVERY.end())
    }

    pub(super) fn is_about_to_end(&self, signature: &Signature, now: Steady) -> bool {
        let progress = self.progress(signature, now).filter(|_| self.quiet_for(now) < KNOCK_AFTER);
        self.reached.is_some() || progress.is_some_and(|progress| progress.remaining_seconds < LAST_STRETCH)
    }

    /// When the first entry was visited, if the watches or the stamps can place that.
    fn first_visit(&self, signature: &Signature) -> Option<Window> {
        let by_stamps = self.stamps.first_visit(signature);
        let by_watch = match self.watches.first_visit(self.lead(), signature) {
            Some(FirstVisit::Seen(window)) => window,
            _ => return by_stamps,
        };
        Some(by_stamps.and_then(|by_stamps| by_watch.narrowed(by_stamps, SLACK)).unwrap_or(by_watch))
    }

    fn likely_first_visit(&self, signature: &Signature) -> Option<Steady> {
        let window = self.first_visit(signature)?;
        Some(self.stamps.likely_first_visit(window).unwrap_or(window.to))
    }

    /// The seconds that the walker spent reading directories before it changed the first entry.
    pub(super) fn descent(&self, signature: &Signature) -> f64 {
        let of_lead = self.lead.as_ref().map(|lead| lead.descent);
        let Descent { seconds, names } =
            self.tail.as_ref().map(|tail| tail.descent).or(of_lead).unwrap_or_default();
        let Some(first_visit) = self.likely_first_visit(signature) else { return 0.0 };
        if let Opening::Mounted(mount) = signature.opening
            && mount.width() <= NARROW
            && first_visit - mount.to <= DESCENT_FACTOR * seconds + names as f64 * SECONDS_A_NAME + FIRST_CALL
        {
            return first_visit.since(mount.to);
        }
        seconds.min(first_visit.since(signature.opening.earliest()))
    }

    /// When the walk began.
    pub(super) fn start(&self, signature: &Signature) -> Window {
        if let Some(started) = self.told.started {
            return Window::at(started);
        }
        let earliest = signature.opening.earliest();
        let latest = self.told.first_sign.into_iter().chain(self.proved).min().unwrap_or(self.followed_since);
        let by_first_visit =
            self.first_visit(signature).map(|visit| visit.earlier_by(self.descent(signature)));
        let by_race = self.start_by_race(signature).map(|latest| Window::new(earliest, latest));
        let claims = [by_first_visit, by_race].into_iter().flatten();
        claims
            .fold(Window::new(earliest, latest), |start, claim| start.narrowed(claim, SLACK).unwrap_or(start))
    }

    /// A walker that was past the first entry when the agent got there began no later than the agent did.
    fn start_by_race(&self, signature: &Signature) -> Option<Steady> {
        let FirstVisit::Before(watched) = self.watches.first_visit(self.lead(), signature)? else {
            return None;
        };
        let latest = watched - self.lead.as_ref()?.descent.seconds.min(LONGEST_DESCENT);
        // The lead is also silent if it has been deleted or refuses the walk. The pace then shows a later start.
        let track = self.watches.track(latest, None);
        let is_later = track.first().zip(track.pace()).is_some_and(|(first, pace)| {
            let needed = first.rank as f64 * pace.seconds / pace.entries as f64;
            first.seconds > DESCENT_FACTOR * needed + LONGEST_DESCENT
        });
        (!is_later && self.told.first_sign.is_none_or(|sign| sign > self.followed_since + LONGEST_DESCENT))
            .then_some(latest)
    }

    /// The watches' track, in seconds from `epoch`.
    fn watched_track(&self, signature: &Signature, epoch: Steady) -> Track {
        let start = Some(self.start(signature)).filter(|start| start.width() <= NARROW);
        self.watches.track(epoch, start.map(|start| start.middle() + self.descent(signature)))
    }

    /// The track of the witness that has followed the walk further, in seconds from its first visit.
    pub(super) fn track(&self, signature: &Signature) -> Track {
        let watched = self.watched_track(signature, self.start(signature).middle() + self.descent(signature));
        let further = |track: &Track| track.last().map(|point| point.rank);
        self.stamps
            .track()
            .filter(|stamped| further(stamped) >= further(&watched))
            .cloned()
            .unwrap_or(watched)
    }

    pub fn progress(&self, signature: &Signature, now: Steady) -> Option<Progress> {
        let by_stamps = self.likely_first_visit(signature).and_then(|first| self.stamps.progress(first, now));
        let track = self.watched_track(signature, now);
        let by_watches = self.watches.progress(&track);
        // The stamps are finer, but fall behind on storage that stamps only what changes.
        let has_fallen_behind = |by_stamps: &Progress| {
            let passed = track.last().zip(signature.ground.census.as_ref());
            by_watches.is_some()
                && passed.is_some_and(|(last, all)| last.rank as f64 > by_stamps.ratio * all.entries as f64)
        };
        by_stamps.filter(|by_stamps| !has_fallen_behind(by_stamps)).or(by_watches)
    }

    /// The time so far. If the start was not seen, it is worked back from the pace.
    pub fn elapsed(&self, signature: &Signature, now: Steady) -> f64 {
        let start = self.start(signature);
        if start.width() <= NARROW {
            return now.since(start.middle());
        }
        let track = self.watches.track(now, None);
        let by_pace = track.first().zip(track.pace()).map(|(first, pace)| {
            now + first.seconds - first.rank as f64 * pace.seconds / pace.entries as f64
        });
        now.since(start.nearest(by_pace.unwrap_or(start.to)))
    }

    /// What the whole walk takes at the pace so far.
    pub(super) fn whole_by_pace(&self, signature: &Signature) -> Option<f64> {
        let pace = self.track(signature).pace()?;
        Some(pace.seconds * signature.ground.census.as_ref()?.entries as f64 / pace.entries as f64)
    }

    /// Whether the walk was seen at work after the root's watch was set, so that the watch must see its end.
    pub(super) fn is_end_watched(&self) -> bool {
        self.watches.root_watched().is_some() && self.watches.last_seen(self.lead()).is_some()
    }

    /// The least that the whole walk can be expected to take, for one too slow to have passed a landmark.
    pub fn least_seconds(&self, signature: &Signature, now: Steady) -> f64 {
        self.elapsed(signature, now) / self.stamps.short_of().unwrap_or(1.0)
    }
}

//! The walks that a pod's containers make of one volume, between their start and the pod's first Ready.
//!
//! Such a walk may keep any order, cover any subtree and leave any owner or mode, so it cannot be sought as the
//! kubelet's is. The landmarks serve as a [`sample`] of the volume instead. Changes to their attributes alone that
//! come close together make a [`pass`], and [`attribution`] makes it a container's walk, or sets it aside.
//!
//! ```text
//!  set-up over ─► scouts or landmarks read, and watched ─► a few read now and then ─► all, while they change
//!                                                            └──── Ready ─► one last reading ─► over
//! ```

mod attribution;
mod pass;
mod sample;
#[cfg(test)]
mod tests;

use std::path::Path;

use self::attribution::{ROUNDING, Timeline, limit, walked};
pub use self::attribution::{Setting, Walked};
use self::pass::{Pass, WHOLE};
use self::sample::Sample;
use super::walk::Progress;
use crate::cluster::requests::Role;
use crate::cluster::stated::Stated;
use crate::cluster::writer::{Run, Writer};
use crate::report::Evidence;
use crate::time::{Offset, Steady, Time};
use crate::volume::roll::{Answer, Call};
use crate::volume::watch::Touch;

/// While nothing changes, each reading is of one entry in this many.
const QUIET_STEP: usize = 8;
const SHORTEST_PAUSE: f64 = 0.2;
/// A pause is this share of the time since the last sign of life, or of a running walk's time so far.
const QUIET_SHARE: f64 = 0.25;
const RUNNING_SHARE: f64 = 0.125;
const LONGEST_QUIET_PAUSE: f64 = 60.0;
const LONGEST_RUNNING_PAUSE: f64 = 20.0;
/// On slow storage a pause is at least this many times the reading, to leave the storage to the walker.
const PAUSE_A_READING: f64 = 3.0;
/// Watches keep a thread awake, so they are given up after this many seconds in which no container began or walked.
const WATCH_PATIENCE: f64 = 300.0;

/// The API has told of a container's start within this many seconds.
const STATUS_DELAY: f64 = 10.0;
/// The next walk may begin at once, so the floor lies only this many seconds above the last one's end.
const JUST_AFTER: f64 = 0.0002;
/// A walk of fewer entries than this may go unseen, and takes no time to speak of.
const LARGE_ENOUGH: u64 = 1000;
/// The walks that are kept of one start, however often its containers are restarted.
const MOST_WALKS: usize = 16;

#[derive(Clone, Debug)]
pub struct Running {
    pub walked: Walked,
    pass: Pass,
    /// The entries that it has to visit.
    scope: f64,
}

impl Running {
    pub fn progress(&self, now: Steady) -> Progress {
        self.pass.progress(self.scope, now)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Startup {
    sample: Option<Sample>,
    offset: Offset,
    /// When the first container was made, and the seconds for which the pod's volumes were set up before that.
    opened: Option<(Steady, f64)>,
    /// What was changed before this is accounted for.
    floor: Steady,
    ready: Option<Time>,
    /// The last reading of every entry began after the pod was known to be Ready.
    has_last_reading: bool,
    is_last_asked: bool,
    wants_all: bool,
    readings: usize,
    stirred: Steady,
    has_sign: bool,
    pub running: Option<Running>,
    pub walks: Vec<Walked>,
}

impl Startup {
    pub fn new(now: Steady) -> Self {
        Self { stirred: now, ..Self::default() }
    }

    pub fn has_landmarks(&self) -> bool {
        self.has_last_reading && self.sample.is_none()
            || self.sample.as_ref().is_some_and(Sample::is_of_landmarks)
    }

    /// Whether there is a reason to count the volume for the sake of its landmarks.
    pub fn needs_census(&self, setting: &Setting) -> bool {
        !self.has_landmarks() && (self.has_sign || setting.states_a_walk())
    }

    /// Whether a walk may have been made that has no figure yet.
    pub fn is_undecided(&self, setting: &Setting) -> bool {
        let is_unproved =
            self.has_sign && !self.has_last_reading && self.running.is_none() && self.walks.is_empty();
        // A walk that changes nothing leaves no stamp on some storage, and one that only reads leaves none on any.
        let is_large = setting.census.is_some_and(|census| census.entries >= LARGE_ENOUGH);
        let is_stated = setting.walkers().any(|it| setting.stated_of(&it.name).any(Stated::walks_each_start));
        let is_unseen = is_large && is_stated && self.running.is_none() && self.walks.is_empty();
        self.readings == 0 || self.needs_census(setting) || is_unproved || is_unseen
    }

    pub fn is_ready(&self) -> bool {
        self.ready.is_some()
    }

    pub fn keeps_watches(&self) -> bool {
        !self.has_last_reading
            && self.sample.as_ref().is_none_or(|it| it.read - self.stirred < WATCH_PATIENCE)
    }

    /// A container has begun or ended, the pod is Ready, or there is a new census.
    pub fn stir(&mut self, now: Steady) {
        (self.stirred, self.wants_all) = (now, true);
    }

    /// Whatever has been changed up to now was the kubelet's doing.
    pub fn disown(&mut self, now: Steady) {
        (self.floor, self.running) = (now, None);
    }

    /// The next reading, or `None` if there is nothing more to learn as things stand.
    pub fn call(&mut self, setting: &Setting) -> Option<Call> {
        self.ready = self.ready.or(setting.ready_since);
        let census = setting.census.filter(|_| !self.has_landmarks());
        if self.has_last_reading && census.is_none() {
            return None;
        }
        self.is_last_asked = self.ready.is_some();
        if let Some(census) = census {
            (self.sample, self.has_last_reading, self.has_sign) =
                (Some(Sample::of_landmarks(census)), false, false);
        }
        let is_new = self.sample.as_ref().is_none_or(Sample::is_unread);
        let step = if is_new || self.wants_all || self.is_last_asked { 1 } else { QUIET_STEP };
        let roll = self.sample.as_ref().map(|sample| sample.roll.clone());
        Some(Call { roll, first: self.readings % step, step, watch: is_new && self.ready.is_none() })
    }

    /// Returns whether it is news that calls for a reading.
    pub fn touched(&mut self, touch: &Touch) -> bool {
        let is_visit = self.sample.as_mut().is_some_and(|sample| sample.hear(touch));
        let is_news = is_visit && !self.wants_all;
        self.wants_all |= is_visit;
        is_news
    }

    /// Returns the walks that were seen to end, and the seconds until the next reading.
    pub fn answered(&mut self, answer: &Answer, setting: &Setting) -> (Vec<Walked>, f64) {
        let now = answer.during.to;
        (self.readings, self.offset) = (self.readings + 1, answer.offset);
        let set_up = |started: Time| started.since(answer.pod.created.unwrap_or_default());
        self.opened = answer.pod.started.map(|started| (answer.offset.steady(started), set_up(started)));
        let sample = self.sample.get_or_insert_with(|| Sample::of_scouts(answer.roll.clone()));
        let has_moved = sample.take(answer, setting.is_local);
        let is_whole = answer.stamps.len() == answer.roll.len();
        if has_moved {
            self.stirred = now;
        }
        self.wants_all = has_moved;
        if !is_whole {
            let quiet = (now.since(self.stirred) * QUIET_SHARE).clamp(SHORTEST_PAUSE, LONGEST_QUIET_PAUSE);
            return (Vec::new(), if has_moved { 0.0 } else { quiet });
        }
        self.has_last_reading = self.is_last_asked;
        let ended = self.judge(setting, now);
        let pause = match &self.running {
            Some(running) => (now.since(running.walked.began) * RUNNING_SHARE)
                .min(running.progress(now).remaining_seconds.max(now.since(self.stirred) * QUIET_SHARE))
                .min(LONGEST_RUNNING_PAUSE),
            None => (now.since(self.stirred) * QUIET_SHARE).min(LONGEST_QUIET_PAUSE),
        };
        if self.has_last_reading && self.has_landmarks() {
            self.sample = None;
        }
        (
            ended,
            pause.max(SHORTEST_PAUSE).max(PAUSE_A_READING * answer.during.width().min(LONGEST_RUNNING_PAUSE)),
        )
    }

    /// Settles each pass that is over, and follows the one that is not.
    fn judge(&mut self, setting: &Setting, now: Steady) -> Vec<Walked> {
        let (Some(sample), Some((opened, set_up))) = (&self.sample, self.opened) else { return Vec::new() };
        let closed = self.ready.map_or(Steady::MAX, |ready| self.offset.steady(ready) + ROUNDING);
        let changes = sample.changes(opened, opened.max(self.floor)..closed);
        if !sample.is_of_landmarks() {
            self.has_sign |= changes.are_a_sign();
            return Vec::new();
        }
        let timeline = Timeline { offset: self.offset, set_up };
        let (passes, mut ended) = (pass::find(sample, &changes), Vec::new());
        (self.has_sign, self.running) = (!passes.is_empty(), None);
        for (index, pass) in passes.iter().enumerate() {
            let walker = timeline.walker(pass, setting);
            let has_ended = self.has_last_reading || walker.is_some_and(|(_, run)| run.finished.is_some());
            let scope = pass.scope(sample, walker.map_or(Path::new(""), |(it, _)| limit(it, pass, setting)));
            let is_through = pass.entries >= WHOLE * scope;
            let is_quiet = pass.is_quiet(now);
            let is_over =
                has_ended || (walker.is_some() && (index + 1 < passes.len() || (is_quiet && is_through)));
            let believed = walker.filter(|&(writer, run)| timeline.is_believed(pass, writer, run, setting));
            let walked = |(writer, run)| walked(pass, scope, sample.entries(), writer, run, setting);
            if is_over {
                // What goes on past Ready holds nothing up.
                let outlasts =
                    |(it, _): &(&Writer, Run)| it.role != Role::Init && !is_through && sample.went_on(closed);
                ended.extend(believed.filter(|it| !outlasts(it)).map(walked));
            } else if walker.is_some() || now - pass.last < STATUS_DELAY {
                let running = believed
                    .filter(|_| pass.can_be_shown(sample) && !is_through_and_still(pass, sample, now));
                self.running = running.map(|it| Running { walked: walked(it), pass: pass.clone(), scope });
                self.wants_all = true;
                break;
            }
            self.floor = pass.last + JUST_AFTER;
        }
        for walked in &ended {
            let is_earlier_run =
                |it: &Walked| it.report.container == walked.report.container && it.run != walked.run;
            self.walks.retain(|it| !is_earlier_run(it));
            self.walks.extend((self.walks.len() < MOST_WALKS).then(|| walked.clone()));
        }
        ended.retain(|walked| walked.report.evidence != Evidence::Trail);
        ended
    }
}

/// A walk of a subdirectory that was taken for one of more shows itself by stopping there.
fn is_through_and_still(pass: &Pass, sample: &Sample, now: Steady) -> bool {
    pass.is_quiet(now) && pass.entries >= WHOLE * pass.scope(sample, &pass.top)
}

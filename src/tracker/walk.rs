//! One walk of a volume, from the moment that it may begin to a finding. It knows nothing of pods.
//!
//! A walk is described by a [`Signature`], and three witnesses speak of it. Each keeps an account of its
//! own, can prove the walk alone, and may be missing.
//!
//! | Witness | Says | Cannot |
//! |---|---|---|
//! | [`stamps`] | When each entry was visited, by the storage's clock, even after the event | See a chown that changes nothing on CephFS or SMB, or tell one visit from a rename |
//! | [`watches`] | That an entry is being visited now, on any storage | See what came before they were set, or time what came while the agent was paused |
//! | [`told`], the log | Both ends of a long walk, aborts and refusals | See a short walk |
//!
//! ```text
//!  opening     first visit                           root visited    closing
//!     │            │                                      │             │
//! ────┼─ descent ──┼── lead ── landmarks ...... ── tail ──┼─────────────┼────►
//!     │                 │                                    │
//!   Expected ─► Suspected ─► Running ─────────────────────► Ended(Walked)
//!     └────────────┴───────── closed, with no proof ──────► Ended(Unseen)
//!     └────────────┴───────── ruled out, or long quiet ───► Ended(Unknown)
//! ```
//!
//! [`Walk::step`] is the only way from one state to another. [`witnesses`] joins the accounts: each narrows the
//! windows in which the walk began and ended, unless a better witness contradicts it. [`ending`] turns those
//! windows into an exact duration or a bound.

mod ending;
mod signature;
mod stamps;
mod told;
mod track;
mod watches;
mod witnesses;

use std::ops::RangeInclusive;

pub use ending::{Ended, Ending, Silence};
pub use signature::{Closed, Closing, Company, Ground, Opening, Outcome, Signature, Timekeeper};
pub use told::Told;
pub use track::{Pace, Progress};
pub use witnesses::Witnesses;

use crate::time::Steady;
use crate::volume::trail::{Look, Sighting};
use crate::volume::watch::Touch;

/// Seconds between looks while a walk is awaited or running. Within these it is a tenth of the time so far.
const PAUSE_EXPECTED: RangeInclusive<f64> = 0.02..=1.0;
const PAUSE_SUSPECTED: RangeInclusive<f64> = 0.02..=10.0;
const PAUSE_RUNNING: RangeInclusive<f64> = 0.02..=0.25;
/// A deleted pod's volume is unmounted moments after the end, which must be seen before that.
const PAUSE_NEAR_THE_END: f64 = 0.03;
/// Once the window has closed, only late news is awaited.
const PAUSE_CLOSED: f64 = 0.25;

/// Where stamps may be missing, a walk that has not shown after this many seconds may have passed the lead
/// before it was watched, and is sought further on.
const BLIND_SECONDS: f64 = 0.05;
/// A suspicion is dropped after this many quiet seconds.
const PATIENCE: f64 = 15.0;
/// While a pod waits, patience grows by this share of its wait, since a long walk passes landmarks seldom.
const PATIENCE_SHARE: f64 = 1.0 / 16.0;
const MOST_PATIENCE: f64 = 900.0;

#[derive(Clone, Debug)]
pub enum Walk {
    /// There is no sign of it yet. Only the lead is read.
    Expected(Box<Witnesses>),
    /// There is a sign, or it could have been missed. It is sought among the landmarks, and not reported.
    Suspected(Box<Witnesses>),
    /// A witness has proved it.
    Running(Box<Witnesses>),
    Ended(Finding),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Walked(Ended),
    /// The window closed with no proof of a walk. That alone does not prove its absence.
    Unseen(Silence),
    /// It was not followed, or not to the close.
    Unknown,
}

/// What can move a walk on.
#[derive(Clone, Copy, Debug)]
pub enum Sign<'a> {
    Looked(&'a Sighting),
    Touched(&'a Touch),
    Told(Told),
    /// Reading ahead has just seen the stamps move on, to this rank or beyond.
    Advanced(u64),
    /// Time has passed, and the volume cannot be read.
    Waited,
    /// The walker's own rules say that it does not walk this time.
    RuledOut,
    /// What had ruled it out no longer holds.
    RuledIn,
}

impl Walk {
    pub fn expect(now: Steady) -> Self {
        Self::Expected(Box::new(Witnesses::new(now)))
    }

    pub fn step(self, sign: Sign<'_>, signature: &Signature, now: Steady) -> Self {
        match (self.hear(sign, signature, now), sign) {
            // The kubelet's word outweighs whatever had ruled a walk out.
            (Self::Ended(Finding::Unseen(_) | Finding::Unknown), Sign::Told(told)) if told.is_proof() => {
                Self::expect(now).step(sign, signature, now)
            }
            (Self::Ended(Finding::Unknown), Sign::RuledIn) => Self::expect(now),
            (Self::Expected(mut witnesses) | Self::Suspected(mut witnesses), _)
                if witnesses.prove_it(signature) =>
            {
                witnesses.note_proof(now);
                Self::Running(witnesses).conclude(sign, signature, now)
            }
            (Self::Expected(_) | Self::Suspected(_), Sign::RuledOut) => Self::Ended(Finding::Unknown),
            (Self::Expected(witnesses), _) if is_worth_seeking(&witnesses, signature, now) => {
                Self::Suspected(witnesses)
            }
            (walk, _) => walk.conclude(sign, signature, now),
        }
    }

    fn hear(mut self, sign: Sign<'_>, signature: &Signature, now: Steady) -> Self {
        if let Self::Expected(witnesses) | Self::Suspected(witnesses) | Self::Running(witnesses) = &mut self {
            witnesses.hear(sign, signature, now);
        }
        self
    }

    /// Ends it if it is over. That waits for a look, so that the stamps have had their say.
    fn conclude(mut self, sign: Sign<'_>, signature: &Signature, now: Steady) -> Self {
        let finding = match (&mut self, sign) {
            (Self::Ended(_), _)
            | (_, Sign::Touched(_) | Sign::Told(_) | Sign::Advanced(_) | Sign::RuledOut | Sign::RuledIn) => {
                None
            }
            (Self::Running(witnesses), _) => ending::of_running(witnesses, signature, now),
            (Self::Expected(witnesses) | Self::Suspected(witnesses), _) if signature.closed().is_some() => {
                ending::of_unproven(witnesses, signature, now)
            }
            (Self::Expected(witnesses), _) => {
                let has_tried = witnesses.has_read_lead() || matches!(sign, Sign::Waited);
                (signature.opening.is_overdue(now) && has_tried).then_some(Finding::Unknown)
            }
            (Self::Suspected(witnesses), _) => {
                let is_quiet = witnesses.quiet_for(now) > patience(signature, now);
                (signature.opening.is_overdue(now) && is_quiet).then_some(Finding::Unknown)
            }
        };
        finding.map_or(self, Self::Ended)
    }

    pub fn running(&self) -> Option<&Witnesses> {
        if let Self::Running(witnesses) = self { Some(witnesses) } else { None }
    }

    pub fn finding(&self) -> Option<&Finding> {
        if let Self::Ended(finding) = self { Some(finding) } else { None }
    }

    /// Whether it is unproved, and waits for a census to be sought among the landmarks.
    pub fn is_sought(&self, signature: &Signature) -> bool {
        matches!(self, Self::Suspected(_)) && signature.closed().is_none()
    }

    pub fn has_read_lead(&self) -> bool {
        match self {
            Self::Expected(witnesses) | Self::Suspected(witnesses) | Self::Running(witnesses) => {
                witnesses.has_read_lead()
            }
            Self::Ended(_) => false,
        }
    }

    /// What the next look should do.
    pub fn look(&mut self, signature: &Signature, now: Steady) -> Look {
        let mut look = Look { mark: signature.mark, ..Look::default() };
        match self {
            Self::Expected(witnesses) => witnesses.ask_for_lead(&mut look),
            Self::Suspected(witnesses) => {
                witnesses.ask_for_lead(&mut look);
                witnesses.ask_for_landmarks(&mut look, signature, now);
            }
            Self::Running(witnesses) => {
                witnesses.ask_for_end(&mut look, now);
                witnesses.ask_for_landmarks(&mut look, signature, now);
            }
            Self::Ended(_) => {}
        }
        look
    }

    /// Seconds until the next look, or `None` once it has ended.
    pub fn pause(&self, signature: &Signature, now: Steady) -> Option<f64> {
        let within = |witnesses: &Witnesses, range: RangeInclusive<f64>| {
            let pause = (witnesses.followed_for(now) / 10.0).clamp(*range.start(), *range.end());
            if signature.closed().is_some() { PAUSE_CLOSED } else { pause }
        };
        Some(match self {
            Self::Ended(_) => return None,
            Self::Expected(witnesses) if !witnesses.has_read_lead() => 0.0,
            Self::Expected(witnesses) => within(witnesses, PAUSE_EXPECTED),
            Self::Suspected(witnesses) => within(witnesses, PAUSE_SUSPECTED),
            Self::Running(witnesses) if witnesses.is_about_to_end(signature, now) => PAUSE_NEAR_THE_END,
            Self::Running(witnesses) => {
                within(witnesses, PAUSE_RUNNING).min(witnesses.search_every(signature, now))
            }
        })
    }
}

fn is_worth_seeking(witnesses: &Witnesses, signature: &Signature, now: Steady) -> bool {
    // A repeat that began long ago is most likely long over.
    let is_due = signature.closing == Closing::Awaited || !signature.opening.is_overdue(now);
    let may_be_missed = signature.ground.timekeeper != Timekeeper::Node && is_due;
    let is_late = witnesses.has_read_lead() && witnesses.followed_for(now) > BLIND_SECONDS;
    signature.closed().is_none() && (witnesses.have_a_sign() || (may_be_missed && is_late))
}

fn patience(signature: &Signature, now: Steady) -> f64 {
    match (signature.closing, &signature.ground.census) {
        (Closing::Awaited, None) => MOST_PATIENCE,
        (Closing::Awaited, Some(_)) => {
            (PATIENCE + PATIENCE_SHARE * now.since(signature.opening.earliest())).min(MOST_PATIENCE)
        }
        _ => PATIENCE,
    }
}

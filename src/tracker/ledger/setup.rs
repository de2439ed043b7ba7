//! One attempt at a set-up, and what its times prove.

use serde::Serialize;

use crate::kubelet::log::{Step, WARNING_SECONDS};
use crate::kubelet::refusal::Refusal;
use crate::time::{Clock, Moment, WallClock};

/// The kubelet logs from several threads, so a line may come this long after the attempt's last. A retry
/// waits five times as long.
const LATE_SECONDS: f64 = 0.1;

/// Two signs of a chown's start that lie further apart than this are of two chowns.
const SAME_START_SECONDS: f64 = 5.0;

/// One attempt. A retry, a remount or a restart of the kubelet begins another.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Setup<C = WallClock> {
    pub attach_started: Option<Moment<C>>,
    pub attached: Option<Moment<C>>,
    pub mount_started: Option<Moment<C>>,
    pub staged: Option<Moment<C>>,
    /// Proof that a chown ran: a start marker, the start of a pair, or the warning less its delay.
    pub chown_started: Option<Moment<C>>,
    /// From the end of a pair, or a refusal of the volume's root.
    pub chown_ended: Option<Moment<C>>,
    /// When the kubelet warned that the chown is slow.
    pub warned: Option<Moment<C>>,
    pub first_refusal: Option<Moment<C>>,
    pub last_refusal: Option<Moment<C>>,
    /// When the attempt succeeded or failed.
    pub finished: Option<Moment<C>>,
    pub pod_started: Option<Moment<C>>,
    pub unmount_started: Option<Moment<C>>,
    /// The first line of this attempt, which tells it from others.
    pub first_seen: Moment<C>,
    pub last_seen: Moment<C>,
    /// Lines about a failed chown or chmod: up to two for an entry.
    pub refusals: u64,
    pub root_refused: bool,
    /// The cause that the last of them gave.
    pub refusal: Option<Refusal>,
    pub outcome: Outcome,
    /// Why it failed. This may quote a CSI driver or a tenant.
    pub cause: Option<String>,
    /// The kubelet logged that `OnRootMismatch` skipped the chown.
    pub skipped: bool,
    /// The kubelet left `fsGroup` to the CSI driver.
    pub delegated: bool,
    /// The latest running count of entries.
    pub processed: Option<(Moment<C>, u64)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// No end was logged, as is always so at `--v=0` for an attempt that succeeds.
    #[default]
    Unfinished,
    Succeeded,
    Failed,
    /// It failed because the chown could not read an entry.
    ChownAborted,
}

/// Seconds, for the phases whose two ends were logged.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Phases {
    pub attach: Option<f64>,
    pub stage: Option<f64>,
    /// Less the chown.
    pub publish: Option<f64>,
    /// To the end, from the start of the attach if there was one and of the mount otherwise.
    pub total: Option<f64>,
}

fn span<C>(from: Option<Moment<C>>, to: Option<Moment<C>>) -> Option<f64> {
    Some(to?.since(from?))
}

impl<C: Clock> Setup<C> {
    pub fn phases(&self, chown_seconds: Option<f64>) -> Phases {
        let publish = span(self.publish_started(), self.finished).filter(|_| self.outcome != Outcome::Failed);
        Phases {
            attach: span(self.attach_started, self.attached),
            stage: span(self.mount_started.max(self.attached), self.staged),
            publish: publish.map(|seconds| (seconds - chown_seconds.unwrap_or(0.0)).max(0.0)),
            total: span(self.attached.and(self.attach_started).or(self.mount_started), self.finished),
        }
    }

    /// From `MountVolume started` to the end of the attempt.
    pub fn seconds(&self) -> Option<f64> {
        span(self.mount_started, self.finished)
    }

    /// Whether the log proves that a chown ran, however long it took.
    pub fn chowned(&self) -> bool {
        self.chown_started.is_some()
            || self.processed.is_some()
            || self.chown_ended.is_some()
            || self.refusals > 0
            || self.outcome == Outcome::ChownAborted
    }

    /// The chown's length where the log proves it, and 0 where it proves that there was none.
    pub fn chown_seconds(&self) -> Option<f64> {
        // Other failures may come long after the chown, from resizing the volume.
        let finished = self.finished.filter(|_| self.outcome != Outcome::Failed);
        span(self.chown_started, self.chown_ended.or(finished))
            .or(((self.skipped || self.delegated) && !self.chowned()).then_some(0.0))
    }

    /// The least that a proven chown took.
    pub fn chown_lower_bound(&self) -> Option<f64> {
        let last_sign = self.warned.max(self.last_refusal).max(self.processed.map(|(time, _)| time));
        self.chown_seconds().or(span(self.chown_started.or(self.first_refusal), last_sign))
    }

    /// The most that a chown can have taken, if there was one at all.
    pub fn chown_upper_bound(&self) -> Option<f64> {
        let end = self.chown_ended.or(self.finished).or(self.pod_started);
        let possible = self.outcome != Outcome::Failed || self.chowned();
        self.chown_seconds().or(span(self.chown_started.or(self.publish_started()), end).filter(|_| possible))
    }

    fn publish_started(&self) -> Option<Moment<C>> {
        self.staged.max(self.mount_started).max(self.attached)
    }

    /// When the attempt was known to be over.
    pub(super) fn over(&self) -> Option<Moment<C>> {
        self.finished.or(self.pod_started).or(self.unmount_started)
    }

    pub(super) fn begin(time: Moment<C>) -> Self {
        Self { first_seen: time, last_seen: time, ..Self::default() }
    }

    /// Whether `step` at `time` belongs to a later attempt than this one.
    pub(super) fn is_followed_by(&self, step: &Step, time: Moment<C>) -> bool {
        if time <= self.last_seen {
            return false;
        }
        let later_than = |end: Option<Moment<C>>| end.is_some_and(|end| time - end > LATE_SECONDS);
        let publishing = self.staged.is_some() || self.skipped || self.chowned();
        later_than(self.over())
            || match step {
                // This one repeats until the volume is attached.
                Step::AttachStarted => later_than(self.publish_started()),
                Step::MountStarted => {
                    self.mount_started.is_some()
                        || publishing && later_than(self.staged.or(self.chown_started))
                }
                Step::Attached | Step::Staged => publishing,
                Step::ChownSkipped => self.skipped || self.chowned(),
                Step::ChownStarted => {
                    self.skipped || self.started_apart_from(time) || self.chown_ended.is_some()
                }
                Step::ChownSlow => {
                    let began = time - WARNING_SECONDS;
                    self.skipped
                        || self.warned.is_some()
                        || self.started_apart_from(began)
                        || later_than(self.chown_ended)
                }
                Step::Processed(count) => {
                    self.skipped || self.processed.is_some_and(|(_, last)| *count < last)
                }
                Step::Refused { .. } => self.skipped || later_than(self.chown_ended),
                Step::ChownEnded => later_than(self.chown_ended),
                Step::Succeeded | Step::Failed { .. } => self.finished.is_some(),
            }
    }

    fn started_apart_from(&self, time: Moment<C>) -> bool {
        self.chown_started.is_some_and(|started| time - started > SAME_START_SECONDS)
    }

    /// Takes in a step of this attempt. Taking it in twice changes nothing.
    pub(super) fn apply(&mut self, step: &Step, time: Moment<C>) {
        let keep_first = |slot: &mut Option<Moment<C>>, time: Moment<C>| {
            *slot = Some(slot.map_or(time, |old| old.min(time)))
        };
        self.last_seen = self.last_seen.max(time);
        match step {
            Step::AttachStarted => keep_first(&mut self.attach_started, time),
            Step::MountStarted => {
                // The line is logged after the work has been started, which may have got further by then.
                let further = [self.staged, self.chown_started, self.finished].into_iter().flatten();
                keep_first(&mut self.mount_started, further.fold(time, Ord::min));
            }
            Step::Attached => self.attached = self.attached.max(Some(time)),
            Step::Staged => keep_first(&mut self.staged, time),
            Step::ChownSkipped => self.skipped = true,
            Step::ChownStarted => keep_first(&mut self.chown_started, time),
            Step::ChownSlow => {
                keep_first(&mut self.warned, time);
                // Kubelets before 1.19.2 warn at once, and no chown starts before its mount.
                let earliest = self.publish_started().unwrap_or_default().min(time);
                self.chown_started.get_or_insert((time - WARNING_SECONDS).max(earliest));
            }
            Step::Processed(count) => self.processed = self.processed.max(Some((time, *count))),
            Step::Refused { count, span, cause, root } => {
                if self.last_refusal.is_none_or(|last| time > last) {
                    self.refusals = self.refusals.saturating_add(*count);
                    (self.last_refusal, self.refusal) = (Some(time), Some(*cause));
                }
                keep_first(&mut self.first_refusal, time - span.as_secs_f64());
                if *root {
                    self.refusal = Some(*cause);
                    self.root_refused = true;
                    keep_first(&mut self.chown_ended, time);
                }
            }
            Step::ChownEnded => keep_first(&mut self.chown_ended, time),
            Step::Succeeded | Step::Failed { .. } if self.finished.is_some() => {}
            Step::Succeeded => (self.finished, self.outcome) = (Some(time), Outcome::Succeeded),
            Step::Failed { chown_aborted, cause } => {
                self.outcome = if *chown_aborted { Outcome::ChownAborted } else { Outcome::Failed };
                (self.finished, self.cause) = (Some(time), Some(cause.clone()));
            }
        }
    }
}

//! What has ended and is to be told once, held until the pod and the count that go with it are known.

use super::Tracker;
use super::attempt::{Attempt, Occasion};
use crate::kubelet::paths::SetupKey;
use crate::report::{PodReport, VolumeReport};
use crate::time::{Steady, SteadyClock, Time};
use crate::tracker::attribution::Walker;
use crate::tracker::ledger::{Outcome, Phases, Setup};
use crate::tracker::startup::Walked;
use crate::tracker::walk::{Ended, Finding, Opening};

/// How long to wait for a census, for the log's last line, and for an API that works or does not.
const FOR_CENSUS: f64 = 10.0;
const FOR_LOG: f64 = 1.5;
const FOR_API: f64 = 10.0;
const FOR_API_DOWN: f64 = 900.0;
/// A set-up's lines come from several threads, so one may follow its last.
const FOR_LAST_LINE: f64 = 0.1;
/// A driver's answer that is placed less closely than this, as after a pause of the agent, is not timed.
const WIDEST_ANSWER: f64 = 0.5;
/// Past this many, nothing waits.
const MOST_HELD: usize = 2000;

#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    Chown(Box<Finished>),
    Container(Box<ContainerFinished>),
    Setup(Phases),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ContainerFinished {
    pub walked: Walked,
    pub volume: VolumeReport,
    pub pod: PodReport,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finished {
    pub key: SetupKey,
    /// Names this chown, the same for every agent that sees it.
    pub name: Time,
    pub occasion: Occasion,
    pub ended: Ended,
    /// The seconds that reading ahead is estimated to have saved, if that is clear.
    pub saved: Option<f64>,
    /// `None` if the API never told.
    pub volume: Option<VolumeReport>,
    pub pod: Option<PodReport>,
    /// The kubelet will set the volume up again if the chown was aborted.
    pub retries: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Held {
    pub key: SetupKey,
    at: Steady,
    what: What,
}

#[derive(Clone, Debug)]
enum What {
    Chown {
        ended: Ended,
        saved: Option<f64>,
        name: Time,
        occasion: Occasion,
        is_claimed: bool,
    },
    Container(Walked),
    /// The log's account of a set-up that succeeded.
    Logged(Box<Setup<SteadyClock>>),
    /// The seconds from the call to the driver to the walk or the mount, for a log that has no line for the end.
    Published(Option<f64>),
}

impl Tracker {
    pub(super) fn hold_setup(&mut self, key: &SetupKey, setup: Setup<SteadyClock>, now: Steady) {
        let again = |held: &Held| held.key == *key && matches!(held.what, What::Logged(_));
        if setup.outcome == Outcome::Succeeded && !self.held.iter().any(again) {
            self.held.push(Held { key: key.clone(), at: now, what: What::Logged(Box::new(setup)) });
        }
    }

    pub(super) fn hold_walk(&mut self, key: &SetupKey, walked: Walked, now: Steady) {
        self.held.push(Held { key: key.clone(), at: now, what: What::Container(walked) });
    }

    pub(super) fn hold_finding(&mut self, key: &SetupKey, attempt: &Attempt, walker: Walker, now: Steady) {
        let ended = match attempt.walk.finding() {
            Some(Finding::Walked(ended)) if walker == Walker::Kubelet => Some(ended),
            _ => None,
        };
        let held = |what| Held { key: key.clone(), at: now, what };
        if let Opening::Mounted(mount) = attempt.opening {
            let answered = ended.map_or(mount, |ended| ended.began);
            let called = attempt.published().filter(|_| answered.width() < WIDEST_ANSWER);
            self.held.retain(|held| held.key != *key || !matches!(held.what, What::Published(_)));
            self.held.push(held(What::Published(called.map(|called| answered.middle().since(called)))));
        }
        if let Some(ended) = ended.cloned() {
            let Attempt { occasion, is_claimed, .. } = *attempt;
            let saved = attempt.reading.saved(ended.seconds);
            self.held.push(held(What::Chown { ended, saved, name: attempt.name(), occasion, is_claimed }));
        }
    }

    pub(super) fn release(&mut self, now: Steady) -> Vec<Notice> {
        let crowded = self.held.len() > MOST_HELD;
        let held = std::mem::take(&mut self.held);
        let (ready, waiting): (Vec<_>, _) =
            held.into_iter().partition(|held| crowded || self.is_due(held, now));
        self.held = waiting;
        ready.into_iter().filter_map(|held| self.notice(held, now)).collect()
    }

    fn is_due(&self, held: &Held, now: Steady) -> bool {
        let waited = now - held.at;
        match &held.what {
            What::Container(_) => true,
            What::Published(_) => waited > FOR_LOG,
            What::Logged(_) => {
                let open = self.mounts.get(&held.key).is_some_and(|mount| mount.latest().is_open());
                waited > if open { FOR_CENSUS } else { FOR_LAST_LINE }
            }
            What::Chown { .. } => match self.identify(&held.key).filter(|_| self.drivers.is_some()) {
                Some((id, ..)) => self.volumes.get(&id).is_none_or(|volume| {
                    volume.unrated.is_none() || volume.unmounted.is_some() || waited > FOR_CENSUS
                }),
                None if !self.settings.has_api => true,
                None => {
                    waited > FOR_API_DOWN || self.api_up.is_some_and(|up| now - up.max(held.at) > FOR_API)
                }
            },
        }
    }

    fn notice(&self, Held { key, what, .. }: Held, now: Steady) -> Option<Notice> {
        let logged = self.ledger.latest(&key);
        match what {
            What::Container(walked) => {
                let (volume, pod) = self.describe(&key, now);
                Some(Notice::Container(Box::new(ContainerFinished { walked, volume: volume?, pod: pod? })))
            }
            What::Logged(setup) => {
                let chown = match self.mounts.get(&key).and_then(|mount| mount.latest().walk.finding()) {
                    Some(Finding::Walked(ended)) => Some(ended.seconds),
                    _ => None,
                };
                Some(Notice::Setup(setup.phases(chown)))
            }
            What::Published(_) if logged.is_some_and(|setup| setup.finished.is_some()) => None,
            What::Published(publish) => {
                let logged = logged.map(|setup| setup.phases(None)).unwrap_or_default();
                Some(Notice::Setup(Phases { publish, total: None, ..logged }))
            }
            // The walk ended before the API could say that it cannot be the kubelet's.
            What::Chown { is_claimed: false, .. }
                if self.chown_to(&key).is_some_and(|group| group.is_err()) =>
            {
                None
            }
            What::Chown { ended, saved, name, occasion, .. } => {
                let (volume, pod) = self.describe(&key, now);
                let retries = self.identify(&key).is_some_and(|(.., binding)| binding.storage.is_csi());
                Some(Notice::Chown(Box::new(Finished {
                    key,
                    name,
                    occasion,
                    ended,
                    saved,
                    volume,
                    pod,
                    retries,
                })))
            }
        }
    }
}

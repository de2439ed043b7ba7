//! Everything that an agent knows about its node.
//!
//! Observations come in any order and any source may be missing. A mount is followed from the moment
//! it appears, and is tied to its pod and volume whenever the API catches up.

mod ahead;
mod attempt;
mod containers;
mod exclusion;
mod follow;
mod mount;
mod needs;
mod notices;
mod reading;
mod summary;
#[cfg(test)]
mod tests;
mod volume;
#[cfg(test)]
pub(crate) mod world;

use std::collections::{BTreeMap, BTreeSet};

pub use ahead::Target;
pub use attempt::Occasion;
pub use containers::RollCall;
pub use mount::Probe;
use mount::{Mount, Turn};
pub use needs::{Need, Request};
use notices::Held;
pub use notices::{ContainerFinished, Finished, Notice};
pub use reading::{News, Stage as ReadingStage};
use volume::Volume;
pub use volume::VolumeId;

use super::ledger::Ledger;
use crate::cluster::node::{Binding, PodFacts, Resolution, Stage, Update};
use crate::cluster::storage::GroupRequest;
use crate::forecast::ClassRates;
use crate::kubelet::log::Record;
use crate::kubelet::ownership::{DriverPolicy, Exemption};
use crate::kubelet::paths::{PodUid, SetupKey, VolumePath};
use crate::time::{Steady, SteadyClock, Time, Window};
use crate::volume::roll::Answer;
use crate::volume::trail::{PodTimes, Sample, Sighting};
use crate::volume::watch::{Touch, WalkId};
use crate::volume::{Census, Filesystem};

/// Seconds between checks of what is held, while anything is.
const HELD_CHECK: f64 = 0.25;
/// How long a deleted pod, an unmounted volume and their log lines are kept for what may still arrive.
const LINGER: f64 = 120.0;

#[derive(Clone, Debug)]
pub enum Observation {
    /// The volumes in the mount table, and the window in which it came to hold them.
    Mounts(Vec<VolumePath>, Window),
    /// The kubelet wrote a volume's `vol_data.json`.
    MarkerWritten(SetupKey),
    /// The answer to a [`Probe`]. Nothing is found on a volume that cannot be read.
    Probed {
        key: SetupKey,
        walk: WalkId,
        found: Option<Box<Found>>,
    },
    /// The answer to a [`RollCall`], likewise.
    Answered(SetupKey, WalkId, Option<Box<Answer>>),
    Touched(WalkId, Touch),
    Health(SetupKey, Health),
    /// Seconds for which a mount has hung, that no earlier observation has given.
    HungFor(SetupKey, f64),
    Counted {
        volume: VolumeId,
        began: Steady,
        census: Census,
    },
    ReadAhead(SetupKey, WalkId, News),
    /// The landmarks, as read through one pod's mount.
    Sampled {
        key: SetupKey,
        began: Steady,
        sample: Sample,
        pod: PodTimes,
    },
    Log(Record<SteadyClock>),
    LogUp(bool),
    Cluster(Update),
}

#[derive(Clone, Debug)]
pub struct Found {
    pub sighting: Sighting,
    pub filesystem: Option<Filesystem>,
    pub mean_read_seconds: Option<f64>,
}

/// How a mount answers the agent's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Answering,
    /// A call has had no answer for some seconds, so a walk is stuck too.
    Stalled,
    /// For so long that the mount is given no more work.
    Hung,
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub node: String,
    pub kubelet_root: String,
    pub slow_threshold: f64,
    /// Seconds between looks at a volume where nothing is going on.
    pub rest: f64,
    /// Whether there is an API to wait for.
    pub has_api: bool,
    pub reads_ahead: bool,
    /// Storage classes whose volumes are never listed.
    pub excluded_classes: Vec<String>,
    /// Even those that nothing walks.
    pub counts_object_stores: bool,
}

#[derive(Clone, Debug)]
struct Pod {
    facts: PodFacts,
    resolution: Option<Resolution>,
    /// When its stage last changed.
    since: Steady,
    /// It is no longer in the API.
    gone: bool,
}

impl Pod {
    fn binding(&self, volume: &str) -> Option<&Binding> {
        self.resolution.as_ref()?.bindings.iter().find(|binding| binding.volume == volume)
    }
}

#[derive(Debug)]
pub struct Tracker {
    settings: Settings,
    ledger: Ledger<SteadyClock>,
    pods: BTreeMap<PodUid, Pod>,
    /// `None` until they have been listed.
    drivers: Option<BTreeMap<String, DriverPolicy>>,
    mounts: BTreeMap<SetupKey, Mount>,
    /// Mounts that went lately, so that a late log line does not bring one back.
    unmounted: BTreeMap<SetupKey, Steady>,
    volumes: BTreeMap<VolumeId, Volume>,
    classes: BTreeMap<String, ClassRates>,
    /// The drivers of which the kubelet has been seen to walk a volume.
    walked_drivers: BTreeSet<String>,
    last_walk: WalkId,
    held: Vec<Held>,
    has_read_mounts: bool,
    has_listed_pods: bool,
    /// Since when the log has been followed, and since when the API has been answering.
    log_up: Option<Steady>,
    api_up: Option<Steady>,
    swept: Steady,
}

impl Tracker {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            ledger: Ledger::default(),
            pods: BTreeMap::new(),
            drivers: None,
            mounts: BTreeMap::new(),
            unmounted: BTreeMap::new(),
            volumes: BTreeMap::new(),
            classes: BTreeMap::new(),
            walked_drivers: BTreeSet::new(),
            last_walk: WalkId::default(),
            held: Vec::new(),
            has_read_mounts: false,
            has_listed_pods: false,
            log_up: None,
            api_up: None,
            swept: Steady::default(),
        }
    }

    pub fn observe(&mut self, observation: Observation, now: Steady) {
        match observation {
            Observation::Mounts(table, when) => self.mounts_changed(table, when, now),
            Observation::MarkerWritten(key) => self.hasten(&key, now),
            Observation::Probed { key, walk, found } => self.probed(&key, walk, found.map(|it| *it), now),
            Observation::Answered(key, walk, answer) => {
                self.roll_answered(&key, walk, answer.as_deref(), now)
            }
            Observation::Touched(walk, touch) => self.touched(walk, &touch, now),
            Observation::Health(key, health) => {
                if let Some(mount) = self.mounts.get_mut(&key) {
                    mount.health = health;
                }
            }
            Observation::HungFor(key, seconds) => self.hung(&key, seconds),
            Observation::Counted { volume, began, census } => self.counted(&volume, began, census, now),
            Observation::ReadAhead(key, walk, news) => self.read_ahead(&key, walk, news, now),
            Observation::Sampled { key, began, sample, pod } => self.sampled(&key, began, &sample, &pod),
            Observation::Log(record) => self.logged(&record, now),
            Observation::LogUp(up) => self.log_up = up.then(|| self.log_up.unwrap_or(now)),
            Observation::Cluster(update) => self.cluster_changed(update, now),
        }
    }

    /// What is ready to be told. Also forgets what has lingered long enough.
    pub fn notices(&mut self, now: Steady) -> Vec<Notice> {
        let notices = self.release(now);
        if now - self.swept >= LINGER / 4.0 {
            self.sweep(now);
        }
        notices
    }

    /// When to ask for probes and notices again, if nothing is observed before.
    pub fn next_due(&self, now: Steady) -> Steady {
        let probes = self.mounts.values().flat_map(Mount::turns).filter_map(Turn::due);
        probes.fold(now + if self.held.is_empty() { LINGER / 4.0 } else { HELD_CHECK }, Ord::min)
    }

    /// When a pod was created, unless it is on its way out.
    pub fn pod_created(&self, uid: &PodUid) -> Option<Time> {
        self.pods.get(uid).filter(|pod| !pod.facts.stage.is_leaving()).map(|pod| pod.facts.created)
    }

    pub fn slow_threshold(&self) -> f64 {
        self.settings.slow_threshold
    }

    /// Whether the mounts and pods have been read once. A later outage does not undo that.
    pub fn is_ready(&self) -> bool {
        self.has_read_mounts && (self.has_listed_pods || !self.settings.has_api)
    }

    pub fn log_up(&self) -> bool {
        self.log_up.is_some()
    }

    pub fn api_up(&self) -> bool {
        self.api_up.is_some()
    }

    fn cluster_changed(&mut self, update: Update, now: Steady) {
        match update {
            Update::Pod(uid, facts) => {
                let mut tied = Vec::new();
                let pod = self.pods.entry(uid.clone()).or_insert_with(|| {
                    tied = self.ledger.name_pod(&uid, &facts.namespace, &facts.name);
                    Pod { facts: facts.clone(), resolution: None, since: now, gone: false }
                });
                if pod.facts.stage != facts.stage {
                    pod.since = now;
                }
                let has_moved =
                    (&pod.facts.writers, pod.facts.ready_since) != (&facts.writers, facts.ready_since);
                (pod.facts, pod.gone) = (facts, false);
                if has_moved {
                    self.containers_changed(&uid, now);
                }
                tied.iter().for_each(|key| self.read_ledger(key, now));
            }
            Update::Resolved(uid, resolution) => {
                if let Some(pod) = self.pods.get_mut(&uid) {
                    pod.resolution = Some(resolution);
                    self.link(now);
                }
            }
            Update::Deleted(uid) => {
                if let Some(pod) = self.pods.get_mut(&uid) {
                    (pod.facts.stage, pod.since, pod.gone) = (Stage::Deleted, now, true);
                }
            }
            Update::Listed => self.has_listed_pods = true,
            Update::Drivers(drivers) => self.drivers = Some(drivers),
            Update::Up(up) => self.api_up = up.then_some(now),
        }
    }

    /// What a pod asks of its volumes. Nothing, while the pod is not known.
    fn request(&self, key: &SetupKey) -> GroupRequest {
        self.pods.get(&key.pod).map(|pod| pod.facts.request).unwrap_or_default()
    }

    /// The group that the kubelet chowns a pod's volume to, by the API. `None` until that is known.
    fn chown_to(&self, key: &SetupKey) -> Option<Result<u32, Exemption>> {
        let pod = self.pods.get(&key.pod)?;
        let Some(binding) = pod.binding(&key.volume) else {
            return pod.facts.request.fs_group.is_none().then_some(Err(Exemption::NoFsGroup));
        };
        let policy = self.drivers.as_ref()?.get(&binding.storage.driver).copied().unwrap_or_default();
        let usage = binding.storage.usage(pod.facts.request, binding.read_only, policy);
        Some(usage.chown_to(pod.resolution.as_ref()?.kubelet_minor))
    }

    fn sweep(&mut self, now: Steady) {
        self.swept = now;
        self.sweep_mounts(now);
        let (mounts, held, ledger) = (&self.mounts, &self.held, &mut self.ledger);
        self.pods.retain(|uid, pod| {
            let in_use = || mounts.keys().chain(held.iter().map(|held| &held.key)).any(|key| key.pod == *uid);
            let keep = !pod.gone || now - pod.since < LINGER || in_use();
            if !keep {
                ledger.forget_pod(uid);
            }
            keep
        });
        // A pod that waits for its attach, or behind another's chown, has lines but no mount yet.
        let waits =
            |key: &SetupKey| self.pods.get(&key.pod).is_some_and(|pod| pod.facts.stage == Stage::Pending);
        self.ledger
            .retain(|key, setup| now - setup.last_seen < LINGER || mounts.contains_key(key) || waits(key));
        self.unmounted.retain(|_, at| now - *at < LINGER);
        self.volumes.retain(|_, volume| volume.unmounted.is_none_or(|at| now - at < LINGER));
    }
}

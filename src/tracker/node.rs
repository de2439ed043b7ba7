//! Everything that an agent knows about its node.
//!
//! Observations come in any order and any source may be missing. A mount is followed from the moment
//! it appears, and is tied to its pod and volume whenever the API catches up.

mod mount;
mod notices;
mod summary;
#[cfg(test)]
mod tests;
mod volume;
#[cfg(test)]
pub(crate) mod world;

use std::collections::BTreeMap;

use mount::Mount;
pub use mount::Probe;
use notices::Held;
pub use notices::{Finished, Notice};
use volume::Volume;
pub use volume::{Need, VolumeId};

use super::attempt::Seen;
use super::ledger::Ledger;
use crate::cluster::node::{Binding, PodFacts, Resolution, Stage, Update};
use crate::forecast::ClassRates;
use crate::kubelet::log::Record;
use crate::kubelet::ownership::{DriverPolicy, Exemption};
use crate::kubelet::paths::{PodUid, SetupKey, VolumePath};
use crate::time::Time;
use crate::volume::trail::{PodTimes, Sample};
use crate::volume::{Census, Filesystem};

/// How long a deleted pod, an unmounted volume and their log lines are kept for what may still arrive.
const LINGER: f64 = 120.0;

#[derive(Clone, Debug)]
pub enum Observation {
    /// The volumes in the mount table.
    Mounts(Vec<VolumePath>),
    /// The kubelet wrote a volume's `vol_data.json`.
    MarkerWritten(SetupKey),
    /// The answer to a [`Probe`] that began at `at`.
    Probed {
        key: SetupKey,
        at: Time,
        found: Option<Box<(Seen, Option<Filesystem>)>>,
    },
    /// Work on a mount has stopped getting answers, or gets them again.
    Hung(SetupKey, bool),
    Counted {
        volume: VolumeId,
        began: Time,
        census: Census,
    },
    Sampled {
        volume: VolumeId,
        began: Time,
        sample: Sample,
        pod: PodTimes,
    },
    Log(Record),
    LogUp(bool),
    Cluster(Update),
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub node: String,
    pub kubelet_root: String,
    pub slow_threshold: f64,
    /// Seconds between looks at a volume where nothing is going on.
    pub rest: f64,
    /// Whether there is an API to wait for.
    pub has_api: bool,
}

#[derive(Clone, Debug)]
struct Pod {
    facts: PodFacts,
    resolution: Option<Resolution>,
    /// When its stage last changed.
    since: Time,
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
    ledger: Ledger,
    pods: BTreeMap<PodUid, Pod>,
    /// `None` until they have been listed.
    drivers: Option<BTreeMap<String, DriverPolicy>>,
    mounts: BTreeMap<SetupKey, Mount>,
    /// Mounts that went lately, so that a late log line does not bring one back.
    unmounted: BTreeMap<SetupKey, Time>,
    volumes: BTreeMap<VolumeId, Volume>,
    classes: BTreeMap<String, ClassRates>,
    held: Vec<Held>,
    has_read_mounts: bool,
    has_listed_pods: bool,
    log_up: bool,
    /// Since when the API has been answering.
    api_up: Option<Time>,
    swept: Time,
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
            held: Vec::new(),
            has_read_mounts: false,
            has_listed_pods: false,
            log_up: false,
            api_up: None,
            swept: Time::default(),
        }
    }

    /// `now` is when it happened, by a clock that is never stepped.
    pub fn observe(&mut self, observation: Observation, now: Time) {
        match observation {
            Observation::Mounts(table) => self.mounts_changed(table, now),
            Observation::MarkerWritten(key) => self.hasten(&key, now),
            Observation::Probed { key, at, found } => self.probed(&key, at, found.map(|found| *found), now),
            Observation::Hung(key, hung) => _ = self.mounts.get_mut(&key).map(|mount| mount.hung = hung),
            Observation::Counted { volume, began, census } => self.counted(&volume, began, census),
            Observation::Sampled { volume, began, sample, pod } => {
                self.sampled(&volume, began, &sample, &pod)
            }
            Observation::Log(record) => self.logged(&record, now),
            Observation::LogUp(up) => self.log_up = up,
            Observation::Cluster(update) => self.cluster_changed(update, now),
        }
    }

    /// What is ready to be told. Also forgets what has lingered long enough.
    pub fn notices(&mut self, now: Time) -> Vec<Notice> {
        let notices = self.release(now);
        if now - self.swept >= LINGER / 4.0 {
            self.sweep(now);
        }
        notices
    }

    /// When to ask for probes and notices again, if nothing is observed before.
    pub fn next_due(&self, now: Time) -> Time {
        let probes = self.mounts.values().filter_map(Mount::due);
        probes.fold(now + if self.held.is_empty() { LINGER / 4.0 } else { 0.5 }, Time::min)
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
        self.log_up
    }

    pub fn api_up(&self) -> bool {
        self.api_up.is_some()
    }

    fn cluster_changed(&mut self, update: Update, now: Time) {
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
                (pod.facts, pod.gone) = (facts, false);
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
            Update::Up(up) => {
                (self.api_up, self.has_listed_pods) = (up.then_some(now), self.has_listed_pods || up)
            }
        }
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

    fn sweep(&mut self, now: Time) {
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

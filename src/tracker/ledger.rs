//! The set-ups that the kubelet's log tells of.

mod names;
mod setup;

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

pub use setup::{Outcome, Phases, Setup};

use crate::kubelet::log::{Line, PodName, Record, Step};
use crate::kubelet::paths::{PodUid, SetupKey};
use crate::time::{Clock, Moment, WallClock};

/// Limits for a ledger that keeps only the latest attempts. Past them, the longest idle goes.
const MOST_SETUPS: usize = 4096;
const MOST_UNTIED: usize = 256;

/// How many of the latest mounts a line that names only a driver is matched against.
const RECENT_MOUNTS: usize = 64;

/// How long after a pair's end a line, or the API, may still name its pod. Later, it is a successor.
const NAMED_BY_LINE_SECONDS: f64 = 5.0;
const NAMED_BY_API_SECONDS: f64 = 600.0;

/// An opening line this long before the latest attempt is not late: the clock was set back.
const CLOCK_STEP_SECONDS: f64 = 600.0;

/// The default keeps the latest attempt of each set-up, in bounded memory.
#[derive(Debug, Default)]
pub struct Ledger<C = WallClock> {
    slots: BTreeMap<SetupKey, Slot<C>>,
    directory: names::Directory,
    /// Pods named by [`Self::name_pod`], which stay known without a set-up.
    watched: BTreeSet<PodUid>,
    /// Pairs, by pod and volume, whose pod's UID is not known.
    untied: HashMap<PodName, BTreeMap<String, Setup<C>>>,
    mounting: VecDeque<SetupKey>,
    /// When the kubelet last started. That ended every attempt then under way.
    restarted: Option<Moment<C>>,
    newest: Moment<C>,
    /// Superseded attempts, if they are kept.
    history: Option<Vec<Replayed<C>>>,
}

#[derive(Debug)]
struct Slot<C> {
    setup: Setup<C>,
    unique_name: String,
    /// Lines up to this time are of earlier attempts.
    floor: Option<Moment<C>>,
}

/// An attempt, with whatever the log says of whose it is.
#[derive(Clone, Debug, PartialEq)]
pub struct Replayed<C = WallClock> {
    pub uid: Option<PodUid>,
    pub pod: Option<PodName>,
    pub volume: String,
    pub setup: Setup<C>,
}

impl<C: Clock> Ledger<C> {
    /// Every attempt that `records`, in order of time, tell of.
    pub fn replay(records: impl IntoIterator<Item = impl Borrow<Record<C>>>) -> Vec<Replayed<C>> {
        let mut ledger = Self { history: Some(Vec::new()), ..Self::default() };
        for record in records {
            ledger.observe(record.borrow());
        }
        let mut attempts = ledger.history.unwrap_or_default();
        attempts.extend(ledger.slots.into_iter().map(|(key, slot)| Replayed::tied(key, slot.setup)));
        for (pod, volumes) in ledger.untied {
            attempts.extend(volumes.into_iter().map(|(volume, setup)| Replayed::untied(&pod, volume, setup)));
        }
        for attempt in &mut attempts {
            if let Some(uid) = &attempt.uid {
                attempt.pod = ledger.directory.name(uid).cloned();
            }
        }
        attempts
    }

    /// Takes in a record, and returns the set-up that it touched.
    pub fn observe(&mut self, record: &Record<C>) -> Option<SetupKey> {
        let time = record.time;
        self.newest = time;
        match &record.line {
            Line::KubeletStarted => {
                self.restarted = Some(time);
                None
            }
            Line::Step { key, names, step } => {
                if let Some(names) = names
                    && self.directory.learn(&key.pod, &names.pod)
                    && *step > Step::Staged
                {
                    self.tie(&key.pod, NAMED_BY_LINE_SECONDS);
                }
                let slot = self.step(key, step, time);
                if let Some(names) = names.as_ref().filter(|_| slot.unique_name.is_empty()) {
                    slot.unique_name.clone_from(&names.unique_name);
                }
                self.enforce_limits();
                Some(key.clone())
            }
            Line::Pair { pod, volume, ended } => {
                let key = self.pair(pod, volume, *ended, time);
                self.enforce_limits();
                key
            }
            Line::Delegated { driver } => self.delegate(driver),
            Line::PodStarted { pod } => {
                let uid = self.directory.holders(pod).next()?.clone();
                self.directory.learn(&uid, pod);
                for (_, Slot { setup, .. }) in
                    self.slots_of(&uid).filter(|(_, slot)| slot.setup.last_seen <= time)
                {
                    setup.pod_started.get_or_insert(time);
                }
                None
            }
            Line::UnmountStarted { pod, unique_name } => {
                let (key, Slot { setup, .. }) =
                    self.slots_of(pod).find(|(_, slot)| slot.unique_name == *unique_name)?;
                (setup.first_seen <= time).then(|| {
                    setup.unmount_started.get_or_insert(time);
                    setup.last_seen = setup.last_seen.max(time);
                    key.clone()
                })
            }
        }
    }

    pub fn latest(&self, key: &SetupKey) -> Option<&Setup<C>> {
        self.slots.get(key).map(|slot| &slot.setup)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&SetupKey, &Setup<C>) -> bool) {
        let dropped = self.slots.iter().filter(|(key, slot)| !keep(key, &slot.setup));
        for key in dropped.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.remove(&key);
        }
        self.directory.shrink();
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    /// Says which pod holds a name, and returns the set-ups of pairs that were waiting for it. Of several
    /// pods with one name, the last to become known is the holder.
    pub fn name_pod(&mut self, uid: &PodUid, namespace: &str, name: &str) -> Vec<SetupKey> {
        if !self.watched.insert(uid.clone()) {
            return Vec::new();
        }
        self.directory.learn(uid, &PodName { namespace: Some(namespace.into()), name: name.into() });
        self.tie(uid, NAMED_BY_API_SECONDS)
    }

    /// Undoes [`Self::name_pod`]. The name is kept while the pod has set-ups, since a chown outlives its pod.
    pub fn forget_pod(&mut self, uid: &PodUid) {
        self.watched.remove(uid);
        self.release(uid);
    }

    fn step(&mut self, key: &SetupKey, step: &Step, time: Moment<C>) -> &mut Slot<C> {
        if *step == Step::MountStarted && !self.mounting.contains(key) {
            self.mounting.truncate(RECENT_MOUNTS - 1);
            self.mounting.push_front(key.clone());
        }
        if matches!(step, Step::Succeeded | Step::Failed { .. }) {
            self.mounting.retain(|mounting| mounting != key);
        }
        let fresh = || Slot { setup: Setup::begin(time), unique_name: String::new(), floor: None };
        let slot = self.slots.entry(key.clone()).or_insert_with(fresh);
        let last_seen = slot.setup.last_seen;
        let clock_set_back = *step <= Step::Staged && slot.setup.first_seen - time > CLOCK_STEP_SECONDS;
        let restarted = self.restarted.is_some_and(|restart| last_seen < restart && restart <= time);
        if restarted || clock_set_back || slot.setup.is_followed_by(step, time) {
            let setup = std::mem::replace(&mut slot.setup, Setup::begin(time));
            slot.floor = (!clock_set_back).then_some(last_seen);
            if let Some(history) = &mut self.history {
                history.push(Replayed::tied(key.clone(), setup));
            }
        }
        if slot.floor.is_none_or(|floor| time > floor) {
            slot.setup.apply(step, time);
        }
        slot
    }

    fn pair(&mut self, pod: &PodName, volume: &str, ended: bool, time: Moment<C>) -> Option<SetupKey> {
        let step = if ended { Step::ChownEnded } else { Step::ChownStarted };
        let keys =
            || self.directory.holders(pod).map(|uid| SetupKey { pod: uid.clone(), volume: volume.into() });
        let chowning = |setup: &Setup<C>| {
            setup.chown_started.is_some() && setup.chown_ended.or(setup.finished).is_none()
        };
        // The end belongs to the pod whose chown is running, even if another has taken its name since.
        let running = keys().find(|key| ended && self.latest(key).is_some_and(chowning));
        let waiting =
            ended && self.untied.get(pod).and_then(|volumes| volumes.get(volume)).is_some_and(chowning);
        if let Some(key) = running.or_else(|| keys().next().filter(|_| !waiting)) {
            self.directory.learn(&key.pod, pod);
            self.step(&key, &step, time);
            return Some(key);
        }
        let volumes = self.untied.entry(pod.clone()).or_default();
        let setup = volumes.entry(volume.into()).or_insert_with(|| Setup::begin(time));
        if setup.is_followed_by(&step, time) {
            let setup = std::mem::replace(setup, Setup::begin(time));
            if let Some(history) = &mut self.history {
                history.push(Replayed::untied(pod, volume.into(), setup));
            }
        }
        setup.apply(&step, time);
        None
    }

    /// Gives a pod the pairs that name it, if they ended no more than `seconds` ago.
    fn tie(&mut self, uid: &PodUid, seconds: f64) -> Vec<SetupKey> {
        let Some((pod, mut volumes)) = self.directory.name(uid).and_then(|pod| self.untied.remove_entry(pod))
        else {
            return Vec::new();
        };
        let mut tied = Vec::new();
        volumes.retain(|volume, setup| {
            let stale = setup.chown_ended.is_some_and(|ended| self.newest - ended > seconds);
            if !stale {
                let key = SetupKey { pod: uid.clone(), volume: volume.clone() };
                for (step, time) in
                    [(Step::ChownStarted, setup.chown_started), (Step::ChownEnded, setup.chown_ended)]
                {
                    if let Some(time) = time {
                        self.step(&key, &step, time);
                    }
                }
                tied.push(key);
            }
            stale
        });
        if !volumes.is_empty() {
            self.untied.insert(pod, volumes);
        }
        tied
    }

    /// The line is tied to a set-up only if no other of this driver could be meant.
    fn delegate(&mut self, driver: &str) -> Option<SetupKey> {
        let prefix = format!("kubernetes.io/csi/{driver}^");
        let mut candidates = self.mounting.iter().filter(|key| {
            self.slots
                .get(key)
                .is_some_and(|slot| slot.unique_name.starts_with(&prefix) && slot.setup.over().is_none())
        });
        let key = candidates.next().filter(|_| candidates.next().is_none())?;
        self.slots.get_mut(key)?.setup.delegated = true;
        Some(key.clone())
    }

    fn slots_of(&mut self, uid: &PodUid) -> impl Iterator<Item = (&SetupKey, &mut Slot<C>)> {
        let first = SetupKey { pod: uid.clone(), volume: String::new() };
        self.slots.range_mut(first..).take_while(move |(key, _)| key.pod == *uid)
    }

    fn remove(&mut self, key: &SetupKey) {
        self.slots.remove(key);
        self.mounting.retain(|mounting| mounting != key);
        self.release(&key.pod);
    }

    fn release(&mut self, uid: &PodUid) {
        if !self.watched.contains(uid) && self.slots_of(uid).next().is_none() {
            self.directory.forget(uid);
        }
    }

    fn enforce_limits(&mut self) {
        if self.history.is_some() {
            return;
        }
        if self.slots.len() > MOST_SETUPS
            && let Some((key, _)) = self.slots.iter().min_by_key(|(_, slot)| slot.setup.last_seen)
        {
            self.remove(&key.clone());
        }
        let last_seen =
            |volumes: &BTreeMap<String, Setup<C>>| volumes.values().map(|setup| setup.last_seen).max();
        if self.untied.values().map(BTreeMap::len).sum::<usize>() > MOST_UNTIED
            && let Some((pod, _)) = self.untied.iter().min_by_key(|(_, volumes)| last_seen(volumes))
        {
            self.untied.remove(&pod.clone());
        }
    }
}

impl<C: Clock> Replayed<C> {
    fn tied(key: SetupKey, setup: Setup<C>) -> Self {
        Self { uid: Some(key.pod), pod: None, volume: key.volume, setup }
    }

    fn untied(pod: &PodName, volume: String, setup: Setup<C>) -> Self {
        Self { uid: None, pod: Some(pod.clone()), volume, setup }
    }
}

#[cfg(test)]
mod tests;

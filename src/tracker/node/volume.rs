//! What is known of a volume, however many pods mount it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Tracker;
use super::attempt::{Attempt, Occasion, Outset};
use super::mount::{Mount, Place};
use crate::cluster::node::Binding;
use crate::forecast::{self, Basis, Cache, Company, Model, Rate};
use crate::kubelet::ownership::ChangePolicy;
use crate::kubelet::paths::{PodUid, SetupKey};
use crate::report::{DriftSample, Evidence, LastChown};
use crate::time::{Steady, Window};
use crate::tracker::attribution::{self, Walker};
use crate::tracker::profile::{Conduct, Profile};
use crate::tracker::walk::{Ended, Ending, Finding};
use crate::volume::trail::{Origin, PodTimes, Sample};
use crate::volume::{Census, ColdReads, Filesystem, Method, Stamp};

/// A volume has hard links if a traversal finds this many more names than there are inodes, and this share more.
/// Fewer may only have been deleted while it ran.
const LINKED_NAMES: u64 = 16;
const LINKED_SHARE: f64 = 0.01;
/// A count that comes later than this after a set-up may be of what the application has written since.
const COUNT_OF_THE_TIME: f64 = 5.0;

/// A PersistentVolume's name, or an inline volume's with its pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VolumeId(pub String, pub Option<PodUid>);

/// A timed chown whose rate waits for a census.
#[derive(Clone, Copy, Debug)]
pub(super) struct Unrated {
    seconds: f64,
    cache: Cache,
    pub counted_after: Steady,
}

/// A set-up in which no walk of over `longest` seconds went unseen. A count shows whether any walk is so short.
#[derive(Clone, Copy, Debug)]
struct Unproven {
    longest: f64,
    set_up: Window,
}

#[derive(Clone, Debug)]
pub(super) struct Volume {
    pub namespace: String,
    pub binding: Binding,
    pub profile: Profile,
    pub filesystem: Option<Filesystem>,
    /// The root, and when it was read.
    pub root: Option<(Stamp, Window)>,
    /// The last traversal, and when it began.
    pub census: Option<(Arc<Census>, Steady)>,
    /// Of the traversal that found the most to be cold. Later ones mostly find the cache.
    cold_reads: Option<ColdReads>,
    /// Its disk's, from before the agent's own reads could queue there.
    pub mean_read_seconds: Option<f64>,
    /// The inodes in use at the last traversal, if that found far more names.
    linked_inodes: Option<u64>,
    pub unrated: Option<Unrated>,
    unproven: Option<Unproven>,
    pub drift: Option<DriftSample>,
    /// When the landmarks were last read, and when they last became worth reading again.
    pub sampled: Option<Steady>,
    pub changed: Steady,
    pub unmounted: Option<Steady>,
}

impl Volume {
    pub fn new(namespace: String, binding: Binding) -> Self {
        Self {
            namespace,
            binding,
            profile: Profile::default(),
            filesystem: None,
            root: None,
            census: None,
            cold_reads: None,
            mean_read_seconds: None,
            linked_inodes: None,
            unrated: None,
            unproven: None,
            drift: None,
            sampled: None,
            changed: Steady::default(),
            unmounted: None,
        }
    }

    pub fn whole_count(&self) -> Option<u64> {
        self.filesystem.as_ref()?.whole_count.filter(|_| self.linked_inodes.is_none())
    }

    /// The entries, how they were counted, and whether that is all of them.
    pub fn count(&self) -> Option<(u64, Method, bool)> {
        let census = self.census.as_ref().map(|(census, _)| census);
        let traversed = census.and_then(|census| Some((census.count()?, census.method, census.complete)));
        self.whole_count().map(|entries| (entries, Method::Statfs, true)).or(traversed)
    }

    /// Whether a set-up has called for a chown, and shown none.
    pub fn has_had_a_silent_set_up(&self) -> bool {
        self.unproven.is_some()
    }

    fn model(&self) -> Option<Model<'_>> {
        let census = self.census.as_ref().map(|(census, _)| &**census);
        Some(Model {
            filesystem: self.filesystem.as_ref()?,
            census,
            cold_reads: self.cold_reads,
            mean_read_seconds: self.mean_read_seconds,
        })
    }

    /// Decides whether a set-up was too short for any walk to hide in, if there is a count of that time.
    fn prove_absence(&mut self, now: Steady) {
        let Some(Unproven { longest, set_up }) = self.unproven else { return };
        let counted = self.census.as_ref().filter(|(_, began)| *began >= set_up.from);
        let entries =
            counted.and_then(|(census, _)| census.count()).filter(|_| now - set_up.to < COUNT_OF_THE_TIME);
        let shortest =
            entries.zip(self.filesystem.as_ref()).map(|(entries, it)| forecast::shortest(entries, it));
        if longest == 0.0 || shortest > Some(longest) {
            self.profile.note_passed_over();
        }
    }
}

impl Tracker {
    /// Each mounted volume with its mounts.
    pub(super) fn by_volume(&self) -> impl Iterator<Item = (&VolumeId, &Volume, Vec<(&SetupKey, &Mount)>)> {
        let mut grouped = BTreeMap::<_, Vec<_>>::new();
        for (key, mount) in self.mounts.iter().filter(|(_, mount)| mount.place != Place::Gone) {
            if let Some(id) = &mount.volume {
                grouped.entry(id).or_default().push((key, mount));
            }
        }
        grouped.into_iter().map(|(id, mounts)| (id, &self.volumes[id], mounts))
    }

    pub(super) fn mounts_of(&self, id: &VolumeId) -> Vec<(&SetupKey, &Mount)> {
        let is_of_it = |mount: &Mount| mount.volume.as_ref() == Some(id) && mount.place != Place::Gone;
        self.mounts.iter().filter(|(_, mount)| is_of_it(mount)).collect()
    }

    /// The volume that a pod's set-up is of, once the API has told.
    pub(super) fn identify(&self, key: &SetupKey) -> Option<(VolumeId, &str, &Binding)> {
        let (pod, binding) = match self.pods.get(&key.pod) {
            Some(pod) => (pod, pod.binding(&key.volume)?),
            // A pod that left the API before the agent began is known by another pod's use of its claim.
            None if self.api_up() => self.pods.values().find_map(|pod| {
                Some((pod, pod.binding(&key.volume).filter(|binding| binding.claim.is_some())?))
            })?,
            None => return None,
        };
        let id = VolumeId(key.volume.clone(), binding.claim.is_none().then(|| key.pod.clone()));
        Some((id, &pod.facts.namespace, binding))
    }

    /// Ties mounts to their volumes, and notes the volumes that have none left.
    pub(super) fn link(&mut self, now: Steady) {
        let loose = self.mounts.iter().filter(|(_, mount)| mount.volume.is_none());
        let found = loose.filter_map(|(key, _)| {
            let (id, namespace, binding) = self.identify(key)?;
            Some((key.clone(), id, Volume::new(namespace.into(), binding.clone())))
        });
        for (key, id, fresh) in found.collect::<Vec<_>>() {
            // A volume that now has another claim has another tenant, and other contents.
            if self.volumes.get(&id).is_none_or(|known| known.binding.claim != fresh.binding.claim) {
                self.volumes.insert(id.clone(), fresh);
            }
            let Some(mount) = self.mounts.get_mut(&key) else { continue };
            mount.volume = Some(id);
            mount.hasten(now);
            self.close_earlier_set_ups(&key, now);
        }
        let mounted: BTreeSet<_> = self.mounts.values().flat_map(|mount| &mount.volume).collect();
        for (id, volume) in &mut self.volumes {
            volume.unmounted = (!mounted.contains(id)).then(|| volume.unmounted.unwrap_or(now));
        }
    }

    /// What the kubelet does with this volume. Only a CSI driver can take the walk over, and then for all its volumes.
    pub(super) fn conduct(&self, volume: &Volume) -> Conduct {
        let storage = &volume.binding.storage;
        match volume.profile.conduct {
            Conduct::Delegates => Conduct::Delegates,
            _ if !storage.is_csi() || self.walked_drivers.contains(&storage.driver) => Conduct::Walks,
            own => own,
        }
    }

    /// Takes an attempt's finding to its volume.
    pub(super) fn learn(
        &mut self,
        id: &VolumeId,
        key: &SetupKey,
        attempt: &Attempt,
        walker: Walker,
        now: Steady,
    ) {
        let (clues, was_called_for) = (self.clues(key, attempt), self.was_called_for(key, attempt));
        let Some(volume) = self.volumes.get_mut(id) else { return };
        match attempt.walk.finding() {
            Some(Finding::Walked(ended)) if walker == Walker::Kubelet => {
                return self.walked(id, attempt, ended, now);
            }
            _ if clues.is_delegated => volume.profile.conduct = Conduct::Delegates,
            Some(Finding::Unseen(silence)) if was_called_for => {
                let set_up =
                    Window::new(attempt.opening.earliest(), attempt.closed.map_or(now, |closed| closed.at));
                volume.unproven =
                    Some(Unproven { longest: attribution::longest_unseen(*silence, clues), set_up });
                volume.prove_absence(now);
            }
            _ => {}
        }
        // A walk that went unseen may have left a trail.
        if was_called_for && attempt.occasion == Occasion::Start {
            volume.changed = now;
        }
    }

    /// Whether the API and the root called for a walk, so that only the driver can have prevented one.
    fn was_called_for(&self, key: &SetupKey, attempt: &Attempt) -> bool {
        let Some(Ok(fs_group)) = self.chown_to(key) else { return false };
        let mismatched =
            |outset: Outset| outset.was_in_time && !outset.root.root_mismatches(fs_group).is_empty();
        self.request(key).policy == ChangePolicy::Always || attempt.outset.is_some_and(mismatched)
    }

    fn walked(&mut self, id: &VolumeId, attempt: &Attempt, ended: &Ended, now: Steady) {
        let is_its_start =
            |mount: &Mount| attempt.occasion == Occasion::Start && mount.latest().id == attempt.id;
        let others =
            self.mounts.values_mut().filter(|it| it.volume.as_ref() == Some(id) && !is_its_start(it));
        others.filter_map(|mount| mount.containers.as_mut()).for_each(|it| it.startup.disown(now));
        let is_excluded = self.is_excluded(id);
        let Some(volume) = self.volumes.get_mut(id) else { return };
        self.walked_drivers.insert(volume.binding.storage.driver.clone());
        volume.profile.note_walk(ended);
        let cache = match (attempt.occasion, attempt.reading.saved(ended.seconds)) {
            (Occasion::Start, Some(saved)) => Cache::ReadAhead { speed_up: 1.0 + saved / ended.seconds },
            (Occasion::Start, None) => Cache::Cold,
            (Occasion::Repeat, _) => Cache::Warm,
        };
        if attempt.occasion == Occasion::Start {
            (volume.changed, volume.drift) = (now, None);
        }
        if ended.ending != Ending::Aborted && ended.evidence != Evidence::UpperBound {
            let (seconds, counted_after) = (ended.seconds - ended.stalled, attempt.census_wanted_after());
            if is_excluded {
                // No census will come.
                let rate = volume.count().and_then(|(entries, ..)| Rate::observed(entries, seconds, cache));
                return rate.into_iter().for_each(|rate| self.adopt(id, rate));
            }
            volume.unrated = Some(Unrated { seconds, cache, counted_after });
            return self.rate_chown(id);
        }
        // The pace over a part of the volume gives way to a rate over all of it, unless it is most of it.
        let Some(pace) = ended.pace else { return };
        let is_most = volume.count().is_some_and(|(entries, ..)| pace.entries * 2 > entries);
        if let Some(rate) = Rate::observed(pace.entries, pace.seconds, cache)
            && (is_most || volume.profile.rate.is_none())
        {
            self.adopt(id, rate);
        }
    }

    pub(super) fn counted(&mut self, id: &VolumeId, began: Steady, census: Census, now: Steady) {
        let Some(volume) = self.volumes.get_mut(id) else { return };
        let inodes = volume.filesystem.as_ref().and_then(|filesystem| filesystem.whole_count);
        volume.linked_inodes = inodes.filter(|&inodes| {
            // The traversal may have missed what was added while it ran.
            let fewest = inodes.min(volume.linked_inodes.unwrap_or(inodes));
            census.entries > fewest + (fewest as f64 * LINKED_SHARE) as u64 + LINKED_NAMES
        });
        volume.cold_reads = volume.cold_reads.into_iter().chain(census.cold_reads).max_by_key(|it| it.count);
        volume.changed = volume.changed.max(began);
        volume.census = Some((Arc::new(census), began));
        volume.prove_absence(now);
        self.rate_chown(id);
        // A walk that was waiting for landmarks is to be followed among them at once.
        for mount in self.mounts.values_mut().filter(|mount| mount.volume.as_ref() == Some(id)) {
            if mount.latest().is_open() {
                mount.hasten(now);
            }
            if mount.containers.as_ref().is_some_and(|it| !it.startup.has_landmarks()) {
                mount.stir_containers(now);
            }
        }
    }

    fn rate_chown(&mut self, id: &VolumeId) {
        let Some(volume) = self.volumes.get_mut(id) else { return };
        let Some((census, began)) = &volume.census else { return };
        let Some(unrated) = volume.unrated.take_if(|unrated| unrated.counted_after <= *began) else { return };
        if let Some(rate) = Rate::observed(census.entries, unrated.seconds, unrated.cache)
            && census.complete
        {
            self.adopt(id, rate);
        }
    }

    fn adopt(&mut self, id: &VolumeId, rate: Rate) {
        let Some(volume) = self.volumes.get_mut(id) else { return };
        let kept = volume.profile.rate.map_or(rate, |old| old.updated(rate));
        volume.profile.rate = Some(kept);
        // A refused chown changes nothing, so its rate is not that of the class.
        if let Some(class) = &volume.binding.storage.class
            && kept == rate
            && volume.profile.refusal.is_none()
        {
            self.classes.entry(class.clone()).or_default().add(rate);
        }
    }

    pub(super) fn sampled(&mut self, key: &SetupKey, began: Steady, sample: &Sample, pod: &PodTimes) {
        let request = self.request(key);
        let Some(id) = self.mounts.get(key).and_then(|mount| mount.volume.clone()) else { return };
        let Some(volume) = self.volumes.get_mut(&id) else { return };
        volume.sampled = Some(began);
        volume.drift = Some(DriftSample { sampled: sample.sampled, drifted: sample.drifted });

        // Only where every chown is stamped, by the node's clock, do old stamps prove that there was none.
        let would_show = volume.filesystem.as_ref().is_some_and(|it| it.is_local() && !it.read_only);
        let root_called_for_it = volume.root.zip(request.fs_group).is_some_and(|((root, _), gid)| {
            Some(root.ctime.if_local()) < pod.created && !root.ownership.root_mismatches(gid).is_empty()
        });
        if sample.passed_over && would_show && (request.policy == ChangePolicy::Always || root_called_for_it)
        {
            volume.profile.note_passed_over();
        }

        let Some(trail) = sample.trail.filter(|_| !volume.profile.conduct.is_no_walk()) else { return };
        if trail.origin != Origin::Earlier {
            volume.profile.conduct = Conduct::Walks;
        }
        if matches!(trail.origin, Origin::Start | Origin::Repeat) && volume.profile.last_chown.is_none() {
            volume.profile.last_chown = Some(LastChown { seconds: trail.seconds, evidence: Evidence::Trail });
        }
        // A trail only decays, so the first reading of it is the best.
        if let Some(rate) = Rate::from_trail(&trail).filter(|_| volume.profile.rate.is_none()) {
            self.adopt(&id, rate);
        }
    }

    /// The volume's own rate, else its class's on this node, else the model's. On a disk the shape of a tree
    /// changes its rate tenfold, so there a model of what a census has met comes before the class.
    pub(super) fn rate(&self, volume: &Volume) -> Option<Rate> {
        let of_class = || self.classes.get(volume.binding.storage.class.as_ref()?)?.median();
        let company = if self.settings.reads_ahead { Company::Reader } else { Company::Alone };
        let modelled = |model: Model| model.rate(company);
        let of_disk = || volume.model().filter(|it| it.filesystem.is_on_blocks() && it.cold_reads.is_some());
        let rate = (volume.profile.rate)
            .or_else(|| of_disk().map(modelled))
            .or_else(of_class)
            .or_else(|| volume.model().map(modelled));
        // A chown that has just been timed is about to give a better one.
        rate.filter(|rate| rate.basis() == Basis::Observed || volume.unrated.is_none())
    }
}

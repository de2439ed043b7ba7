//! Which volumes the agent does not list. Their chowns are still timed, from the first entries and the root.

use super::mount::Mount;
use super::volume::Volume;
use super::{Tracker, VolumeId};
use crate::cluster::node::CensusWish;
use crate::kubelet::paths::SetupKey;
use crate::report::Exclusion;
use crate::tracker::profile::Conduct;

/// CSI drivers that mount a bucket. Some give the mount no type or source of its own to be known by.
const OBJECT_STORE_DRIVERS: [&str; 8] = [
    "s3.csi.aws.com",
    "gcsfuse.csi.storage.gke.io",
    "blob.csi.azure.com",
    "ossplugin.csi.alibabacloud.com",
    "com.tencent.cloud.csi.cosfs",
    "cos.s3.csi.ibm.io",
    "ru.yandex.s3.csi",
    "ch.ctrox.csi.s3-driver",
];

impl Tracker {
    /// An administrator's word comes first, then the owner's.
    pub(super) fn exclusion(&self, volume: &Volume, mounts: &[(&SetupKey, &Mount)]) -> Option<Exclusion> {
        let storage = &volume.binding.storage;
        let is_wished = |wish| {
            mounts.iter().any(|(key, _)| {
                let Some(pod) = self.pods.get(&key.pod) else { return volume.binding.census == Some(wish) };
                pod.facts.census.or_else(|| pod.binding(&key.volume)?.census) == Some(wish)
            })
        };
        if storage.class.as_ref().is_some_and(|class| self.settings.excluded_classes.contains(class)) {
            return Some(Exclusion::StorageClass);
        }
        if is_wished(CensusWish::Off) {
            return Some(Exclusion::Annotation);
        }
        let is_object_store = OBJECT_STORE_DRIVERS.contains(&&*storage.driver)
            || volume.filesystem.as_ref().is_some_and(|filesystem| filesystem.is_object_store);
        let is_asked_for = || self.settings.counts_object_stores || is_wished(CensusWish::On);
        (is_object_store && !is_asked_for() && !self.may_be_walked(volume, mounts))
            .then_some(Exclusion::ObjectStore)
    }

    pub(super) fn is_excluded(&self, id: &VolumeId) -> bool {
        self.volumes.get(id).is_some_and(|volume| self.exclusion(volume, &self.mounts_of(id)).is_some())
    }

    fn may_be_walked(&self, volume: &Volume, mounts: &[(&SetupKey, &Mount)]) -> bool {
        // Silence is no proof for a forecast, but is reason enough not to run up a bill for one.
        let is_expected = match self.conduct(volume) {
            Conduct::Walks => true,
            Conduct::Unknown => !volume.has_had_a_silent_set_up(),
            Conduct::PassedOver | Conduct::Delegates => false,
        };
        mounts.iter().any(|(key, mount)| {
            mount.latest().walk.running().is_some()
                || (is_expected && self.chown_to(key).is_some_and(|group| group.is_ok()))
        })
    }
}

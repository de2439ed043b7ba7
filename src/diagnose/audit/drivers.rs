//! Each CSI driver's `fsGroupPolicy`, and what it really means.

use std::collections::BTreeSet;

use serde::Serialize;

use super::audited::Audited;
use crate::cluster::snapshot::Snapshot;
use crate::kubelet::ownership::DriverPolicy;
use crate::report::{NextStart, VolumeReport};

#[derive(Debug, Serialize)]
pub struct Driver {
    pub name: String,
    pub fs_group_policy: DriverPolicy,
    /// False for a driver with no CSIDriver object, which gets the default policy.
    pub declared: bool,
    pub meaning: String,
}

/// The drivers that are declared or in use, where their policy is known.
pub fn list(subjects: &[Audited], snapshot: &Snapshot, reports: &[VolumeReport]) -> Vec<Driver> {
    let storage = subjects.iter().flat_map(|subject| &subject.uses).map(|volume| &volume.backing.storage);
    let in_use = storage.filter(|storage| storage.is_csi()).map(|storage| &storage.driver);
    let drivers_with = |wanted: fn(&VolumeReport) -> bool| -> BTreeSet<_> {
        reports.iter().filter(|report| wanted(report)).map(|report| &report.driver).collect()
    };
    let spared =
        drivers_with(|report| report.pods.iter().any(|pod| pod.next_start == NextStart::NoChownSeen));
    let chowned = drivers_with(|report| report.last_chown.is_some());

    let describe = |name: &String| {
        let policy = snapshot.driver_policy(name)?;
        let object = snapshot.drivers.named(name).found();
        let meaning = match policy {
            DriverPolicy::None => "the kubelet never chowns",
            _ if spared.contains(name) && !chowned.contains(name) => {
                "no kubelet chown was seen: the driver seems to apply the group"
            }
            DriverPolicy::File => "the kubelet, not the driver, chowns every volume, shared ones too",
            DriverPolicy::ReadWriteOnceWithFSType => {
                "the kubelet chowns ReadWriteOnce volumes that have an fsType"
            }
        };
        let repeats =
            policy != DriverPolicy::None && object.is_some_and(|it| it.spec.requires_republish == Some(true));
        let meaning = format!(
            "{meaning}{}",
            if repeats { "; requiresRepublish repeats any chown at each pod sync" } else { "" }
        );
        Some(Driver { name: name.clone(), fs_group_policy: policy, declared: object.is_some(), meaning })
    };
    let declared = snapshot.drivers.within("").filter_map(|driver| driver.metadata.name.as_ref());
    declared.chain(in_use).collect::<BTreeSet<_>>().into_iter().filter_map(describe).collect()
}

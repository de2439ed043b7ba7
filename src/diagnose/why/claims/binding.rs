//! Which PersistentVolumes the binder would give to a claim.

use k8s_openapi::api::storage::v1::StorageClass;

use crate::cluster::claim::{Claim, PersistentVolume};
use crate::cluster::requests::show;
use crate::cluster::snapshot::Snapshot;
use crate::diagnose::selectors::{describe, selects};

pub fn waits_for_pod(class: &StorageClass) -> bool {
    class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer")
}

pub fn provisions(class: &StorageClass) -> bool {
    class.provisioner != "kubernetes.io/no-provisioner"
}

pub fn fitting<'a>(claim: &'a Claim, cluster: &'a Snapshot) -> impl Iterator<Item = &'a PersistentVolume> {
    cluster.volumes_for(claim).filter(|volume| objection(claim, volume, cluster).is_none())
}

/// Why the claim cannot have this volume.
pub fn objection(claim: &Claim, volume: &PersistentVolume, cluster: &Snapshot) -> Option<String> {
    let (is_reserved, class) = (volume.is_held_by(claim), cluster.class_of(claim));
    let mode = |is_block| if is_block { "Block" } else { "Filesystem" };
    let selector = claim.selector.as_deref();
    Some(if !is_reserved && let Some(holder) = &volume.holder {
        let holder = format!("{}/{}", holder.namespace, holder.name);
        if volume.is_released {
            format!("it is Released, and its claimRef still names {holder}")
        } else {
            format!("it belongs to claim {holder}")
        }
    } else if volume.is_deleted {
        "it is being deleted".into()
    } else if volume.capacity < claim.size {
        format!("it has {}, not {}", show("storage", volume.capacity), show("storage", claim.size))
    } else if volume.storage.block != claim.is_block {
        format!("its volumeMode is {}, not {}", mode(volume.storage.block), mode(claim.is_block))
    } else if volume.attributes_class != claim.attributes_class {
        let [has, wanted] =
            [&volume.attributes_class, &claim.attributes_class].map(|it| it.as_deref().unwrap_or("unset"));
        format!("its volumeAttributesClassName is {has}, not {wanted}")
    } else if let Some(lacked) = claim.modes.iter().find(|mode| !volume.modes.contains(mode)) {
        format!("it is {}, not {lacked}", volume.modes.join(", "))
    } else if !is_reserved && volume.class() != class {
        format!("its class is \"{}\", not \"{class}\"", volume.class())
    } else if !is_reserved
        && claim.volume.is_none()
        && selector.is_some()
        && !selects(selector, &volume.labels)
    {
        format!("it lacks {}", describe(selector))
    } else {
        return None;
    })
}

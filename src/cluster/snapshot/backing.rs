//! From a claim to the storage behind it, or to the best guess that its class allows.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use k8s_openapi::api::storage::v1::StorageClass;
use serde::Serialize;

use super::{Lookup, Snapshot};
use crate::cluster::claim::{Claim, PersistentVolume};
use crate::cluster::header::{annotation, name, time};
use crate::cluster::storage::{Storage, access, driver_policy};
use crate::kubelet::ownership::{Access, DriverPolicy, Plugin};

/// Parts of the names of provisioners whose volumes the kubelet never chowns.
const UNMANAGED: [&str; 6] = ["nfs", "hostpath", "host-path", "azure-file", "glusterfs", "cephfs"];

/// The storage behind one volume of a pod.
#[derive(Clone, Debug)]
pub struct Backing<'a> {
    pub storage: Storage,
    pub knowledge: Knowledge,
    pub volume: Option<&'a PersistentVolume>,
}

/// What a [`Backing`] was worked out from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Knowledge {
    Volume,
    StorageClass,
    /// Taken for the commonest kind: a CSI disk.
    Assumed,
}

/// The names of the PersistentVolumes.
#[derive(Default)]
pub(crate) struct Index {
    /// By namespace and claim.
    held: BTreeMap<(String, String), Vec<String>>,
    /// By class. One that comes with the manifests is the likeliest to be meant for their claims, and is first.
    of_class: BTreeMap<String, Vec<String>>,
    free: BTreeMap<String, Vec<String>>,
}

impl Snapshot {
    fn indexed(
        &self,
        list: impl Fn(&Index) -> Option<&Vec<String>>,
    ) -> impl Iterator<Item = &PersistentVolume> {
        let index = self.index.get_or_init(|| {
            let (mut index, mut volumes) = (Index::default(), Vec::from_iter(self.volumes.within("")));
            volumes.sort_by_key(|volume| !volume.is_new);
            for volume in volumes {
                let names = match &volume.holder {
                    Some(holder) => {
                        index.held.entry((holder.namespace.clone(), holder.name.clone())).or_default()
                    }
                    None => index.free.entry(volume.class().into()).or_default(),
                };
                names.push(volume.name.clone());
                index.of_class.entry(volume.class().into()).or_default().push(volume.name.clone());
            }
            index
        });
        list(index).into_iter().flatten().filter_map(|name| self.volumes.named(name).found())
    }

    pub fn volumes_of_class(&self, class: &str) -> impl Iterator<Item = &PersistentVolume> {
        self.indexed(move |index| index.of_class.get(class))
    }

    /// The volumes that are reserved for a claim, and then those of its class that no claim holds.
    pub fn volumes_for<'a>(&'a self, claim: &'a Claim) -> impl Iterator<Item = &'a PersistentVolume> {
        self.reserved_for(claim).into_iter().chain(self.indexed(|index| index.free.get(self.class_of(claim))))
    }

    fn reserved_for(&self, claim: &Claim) -> Option<&PersistentVolume> {
        let key = (claim.namespace.clone(), claim.name.clone());
        self.indexed(|index| index.held.get(&key)).find(|volume| !volume.is_released)
    }

    /// The name of a claim's class, which is empty for none. Of several defaults the newest counts.
    pub fn class_of<'a>(&'a self, claim: &'a Claim) -> &'a str {
        let is_default = |class: &&StorageClass| {
            let keys = [
                "storageclass.kubernetes.io/is-default-class",
                "storageclass.beta.kubernetes.io/is-default-class",
            ];
            keys.iter().any(|key| annotation(&class.metadata, key) == Some("true"))
        };
        // One that is yet to be created has no time, and will be the newest.
        let age = |class: &&StorageClass| time(class.metadata.creation_timestamp.as_ref()).map(Reverse);
        let default =
            || self.classes.within("").filter(is_default).min_by_key(age).map(|it| name(&it.metadata));
        claim.class.as_deref().or_else(default).unwrap_or_default()
    }

    /// The volume that a claim names, if it can be seen.
    pub fn volume_of(&self, claim: &Claim) -> Option<&PersistentVolume> {
        self.volumes.named(claim.volume.as_ref()?).found()
    }

    /// `None` where the CSIDriver object may exist but is out of sight.
    pub fn driver_policy(&self, driver: &str) -> Option<DriverPolicy> {
        match self.drivers.named(driver) {
            Lookup::Found(driver) => Some(driver_policy(driver)),
            Lookup::Missing if !driver.is_empty() => Some(DriverPolicy::default()),
            _ => None,
        }
    }

    /// What a claim has or, where its PersistentVolume does not exist yet or may not be read, will be given.
    pub fn backing(&self, claim: &Claim) -> Backing<'_> {
        if let Some(volume) = self.volume_of(claim).or_else(|| self.reserved_for(claim)) {
            return Backing {
                storage: volume.storage.clone(),
                knowledge: Knowledge::Volume,
                volume: Some(volume),
            };
        }
        let access = if claim.modes.is_empty() { Access::ReadWriteOnce } else { access(&claim.modes) };
        // A class that names no filesystem gets its driver's default, and disk drivers have one.
        let disk = Plugin::Csi { policy: DriverPolicy::default(), has_fs_type: true, access };
        let class = self.class_of(claim);
        let sample =
            self.volumes_of_class(class).map(|volume| &volume.storage).find(|storage| !storage.block);
        let provided = match sample {
            Some(Storage { driver, plugin: Plugin::Csi { policy, has_fs_type, .. }, .. }) => {
                Some((driver.as_str(), Plugin::Csi { policy: *policy, has_fs_type: *has_fs_type, access }))
            }
            Some(storage) => Some((storage.driver.as_str(), storage.plugin)),
            None => provided(self.classes.named(class).found(), claim, disk),
        };
        let (driver, plugin) = provided.unwrap_or(("", disk));
        let storage = Storage {
            driver: driver.into(),
            plugin,
            class: (!class.is_empty()).then(|| class.into()),
            block: claim.is_block,
            shared: plugin != Plugin::Local && claim.modes.iter().any(|mode| mode.ends_with("Many")),
        };
        let knowledge = if provided.is_some() { Knowledge::StorageClass } else { Knowledge::Assumed };
        Backing { storage, knowledge, volume: None }
    }
}

/// The driver and the plugin of the volumes that a provisioner makes, if its name tells.
fn provided<'a>(
    class: Option<&'a StorageClass>,
    claim: &'a Claim,
    disk: Plugin,
) -> Option<(&'a str, Plugin)> {
    let provisioner = class.map(|class| &class.provisioner).or(claim.provisioner.as_ref())?;
    let plugin = if !provisioner.contains('/') {
        disk
    } else if provisioner.contains("local-path") {
        // It makes hostPath volumes unless its class asks for local ones, as k3s's does.
        let is_local = annotation(&class?.metadata, "defaultVolumeType")
            .is_some_and(|it| it.eq_ignore_ascii_case("local"));
        if is_local { Plugin::Local } else { Plugin::Unmanaged }
    } else if UNMANAGED.iter().any(|part| provisioner.contains(part)) {
        Plugin::Unmanaged
    } else {
        return None;
    };
    Some((provisioner, plugin))
}

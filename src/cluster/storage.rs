//! API objects, reduced to what the kubelet's ownership rules ask of them.

use k8s_openapi::api::core::v1::PersistentVolumeSpec;
use k8s_openapi::api::storage::v1::CSIDriver;

use super::slim;
use crate::kubelet::ownership::{Access, ChangePolicy, DriverPolicy, Plugin, Usage};

/// What a pod asks of all its volumes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupRequest {
    pub fs_group: Option<u32>,
    pub policy: ChangePolicy,
}

impl GroupRequest {
    pub fn new(fs_group: Option<i64>, policy: Option<&str>) -> Self {
        Self {
            fs_group: fs_group.and_then(|group| group.try_into().ok()),
            policy: if policy == Some("OnRootMismatch") {
                ChangePolicy::OnRootMismatch
            } else {
                ChangePolicy::Always
            },
        }
    }
}

/// The storage behind a PersistentVolume or an inline volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Storage {
    /// The CSI driver, or an in-tree plugin such as `kubernetes.io/local-volume`.
    pub driver: String,
    /// For CSI this holds the default policy until [`Storage::usage`] is given the driver's.
    pub plugin: Plugin,
    pub class: Option<String>,
    pub block: bool,
    /// Other nodes may have it mounted at the same time.
    pub shared: bool,
}

impl Storage {
    pub fn of(pv: &PersistentVolumeSpec) -> Self {
        let modes = pv.access_modes.as_deref().unwrap_or_default();
        let csi = |driver: &str, fs_type: &Option<String>| {
            (driver.to_owned(), csi_plugin(fs_type.as_deref(), access(modes)))
        };
        let (driver, plugin) = if let Some(source) = &pv.csi {
            csi(&source.driver, &source.fs_type)
        } else if let Some(source) = &pv.aws_elastic_block_store {
            // These in-tree types are served by the CSI driver that replaced them.
            csi("ebs.csi.aws.com", &source.fs_type)
        } else if let Some(source) = &pv.gce_persistent_disk {
            csi("pd.csi.storage.gke.io", &source.fs_type)
        } else if let Some(source) = &pv.azure_disk {
            csi("disk.csi.azure.com", &source.fs_type)
        } else if let Some(source) = &pv.cinder {
            csi("cinder.csi.openstack.org", &source.fs_type)
        } else if let Some(source) = &pv.vsphere_volume {
            csi("csi.vsphere.vmware.com", &source.fs_type)
        } else if pv.azure_file.is_some() {
            csi("file.csi.azure.com", &None)
        } else {
            let plugins = [
                (pv.local.is_some(), "local-volume", Plugin::Local),
                (pv.iscsi.is_some(), "iscsi", Plugin::Disk),
                (pv.fc.is_some(), "fc", Plugin::Disk),
                (pv.rbd.is_some(), "rbd", Plugin::Disk),
                (pv.portworx_volume.is_some(), "portworx-volume", Plugin::Disk),
                (pv.flex_volume.is_some(), "flexvolume", Plugin::Disk),
                (pv.nfs.is_some(), "nfs", Plugin::Unmanaged),
                (pv.host_path.is_some(), "host-path", Plugin::Unmanaged),
            ];
            let (_, name, plugin) =
                plugins.into_iter().find(|(is, ..)| *is).unwrap_or((true, "other", Plugin::Unmanaged));
            (format!("kubernetes.io/{name}"), plugin)
        };
        Self {
            driver,
            plugin,
            class: pv.storage_class_name.clone().filter(|class| !class.is_empty()),
            block: pv.volume_mode.as_deref() == Some("Block"),
            shared: plugin != Plugin::Local && modes.iter().any(|mode| mode.ends_with("Many")),
        }
    }

    /// A volume declared in the pod that the kubelet may chown, and its `readOnly` flag.
    pub(super) fn inline(volume: &slim::VolumeSource) -> Option<(Self, bool)> {
        let (driver, plugin, read_only) = if let Some(csi) = &volume.csi {
            (csi.driver.clone(), csi_plugin(csi.fs_type.as_deref(), Access::Inline), csi.read_only)
        } else {
            let (name, read_only) = [
                volume.iscsi.as_ref().map(|source| ("iscsi", source.read_only)),
                volume.fc.as_ref().map(|source| ("fc", source.read_only)),
                volume.rbd.as_ref().map(|source| ("rbd", source.read_only)),
                volume.portworx_volume.as_ref().map(|source| ("portworx-volume", source.read_only)),
                volume.flex_volume.as_ref().map(|source| ("flexvolume", source.read_only)),
            ]
            .into_iter()
            .flatten()
            .next()?;
            (format!("kubernetes.io/{name}"), Plugin::Disk, read_only)
        };
        Some((Self { driver, plugin, class: None, block: false, shared: false }, read_only))
    }

    pub fn is_csi(&self) -> bool {
        matches!(self.plugin, Plugin::Csi { .. })
    }

    /// The input of the kubelet's rules, given the `fsGroupPolicy` of this storage's driver.
    pub fn usage(&self, request: GroupRequest, read_only: bool, driver_policy: DriverPolicy) -> Usage {
        let mut plugin = self.plugin;
        if let Plugin::Csi { policy, .. } = &mut plugin {
            *policy = driver_policy;
        }
        Usage { fs_group: request.fs_group, policy: request.policy, plugin, read_only, block: self.block }
    }
}

fn csi_plugin(fs_type: Option<&str>, access: Access) -> Plugin {
    let has_fs_type = fs_type.is_some_and(|name| !name.is_empty());
    Plugin::Csi { policy: DriverPolicy::default(), has_fs_type, access }
}

pub(super) fn access(modes: &[String]) -> Access {
    let has = |wanted| modes.iter().any(|mode| mode == wanted);
    if has("ReadWriteOnce") {
        Access::ReadWriteOnce
    } else if has("ReadWriteOncePod") {
        Access::ReadWriteOncePod
    } else {
        Access::Many
    }
}

pub fn driver_policy(driver: &CSIDriver) -> DriverPolicy {
    match driver.spec.fs_group_policy.as_deref() {
        Some("File") => DriverPolicy::File,
        Some("None") => DriverPolicy::None,
        _ => DriverPolicy::ReadWriteOnceWithFSType,
    }
}

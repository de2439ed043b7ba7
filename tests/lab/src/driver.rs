//! The lab's CSI node plugin, as tests see it. The server is `lab csi`.

use std::time::SystemTime;

use anyhow::Result;
use serde_json::json;

use crate::{NODE_NAME, Node, tools, wait_for};

/// A CSI driver. The kubelet times chowns by driver, so a scenario with its own has its own ground truth.
///
/// Each volume sets its behaviour in `volumeAttributes`:
///
/// | Attribute | Effect |
/// |---|---|
/// | `source` | The folder to bind. Required |
/// | `stageDelayMs`, `publishDelayMs` | That call takes this long |
/// | `stageError`, `publishError` | That call fails with this message |
/// | `chownTo` | The driver itself gives every entry this group while publishing |
#[derive(Debug, Clone)]
pub struct Driver {
    pub name: String,
    fs_group_policy: String,
    requires_republish: bool,
    attach_required: bool,
    mount_group: bool,
}

impl Driver {
    /// A driver with the default `fsGroupPolicy` that needs no attach, for persistent and inline volumes.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            fs_group_policy: "ReadWriteOnceWithFSType".into(),
            requires_republish: false,
            attach_required: false,
            mount_group: false,
        }
    }

    /// `File`, `None` or `ReadWriteOnceWithFSType`.
    pub fn fs_group_policy(self, policy: &str) -> Self {
        Self { fs_group_policy: policy.into(), ..self }
    }

    pub fn requires_republish(self) -> Self {
        Self { requires_republish: true, ..self }
    }

    /// Pods wait until the test sets `status.attached` on their VolumeAttachment.
    pub fn attach_required(self) -> Self {
        Self { attach_required: true, ..self }
    }

    /// Advertises VOLUME_MOUNT_GROUP, so the kubelet leaves `fsGroup` to the driver, which changes nothing.
    pub fn mount_group(self) -> Self {
        Self { mount_group: true, ..self }
    }

    /// Its name in the kubelet's metrics, for [`Node::chown_timer`].
    pub fn plugin(&self) -> String {
        format!("kubernetes.io/csi:{}", self.name)
    }
}

impl Node {
    /// Creates the CSIDriver object, starts the plugin, and waits until the kubelet has registered it.
    pub fn driver(&self, driver: Driver) -> Result<Driver> {
        let spec = json!({
            "attachRequired": driver.attach_required,
            "fsGroupPolicy": driver.fs_group_policy,
            "requiresRepublish": driver.requires_republish,
            "volumeLifecycleModes": ["Persistent", "Ephemeral"],
        });
        let object = json!({"metadata": {"name": driver.name}, "spec": spec});
        self.request("POST", "/apis/storage.k8s.io/v1/csidrivers", Some(&object))?;

        let mut plugin = self.command(tools::lab_bin()?);
        plugin.args(["csi", &driver.name]).args(driver.mount_group.then_some("--mount-group"));
        self.start_service(&format!("csi-{}", driver.name), &mut plugin)?;
        wait_for("the kubelet to register the driver", || {
            let node = self.api(&format!("/apis/storage.k8s.io/v1/csinodes/{NODE_NAME}"))?;
            let mut registered = node["spec"]["drivers"].as_array().into_iter().flatten();
            Ok(registered.any(|entry| entry["name"] == driver.name).then_some(()))
        })?;
        Ok(driver)
    }

    /// When each of the driver's publish calls succeeded, and for which pod UID. A chown follows one at once.
    pub fn publications(&self, driver: &Driver) -> Result<Vec<(SystemTime, String)>> {
        let log = std::fs::read_to_string(self.state().join(format!("csi-{}.log", driver.name)))?;
        Ok(log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
    }
}

//! Forecasts of a cold volume that has never been chowned.

use std::fs::Permissions;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lab::{CloudDisk, Node, Pod, Run, wait_up_to};
use serde_json::Value;

use crate::{GID, LONGEST_CHOWN};

/// Makes `OnRootMismatch` skip the tree, so that a pod can mount it and leave no trail.
pub fn prepare(root: &Path) -> Result<()> {
    chown(root, None, Some(GID))?;
    Ok(std::fs::set_permissions(root, Permissions::from_mode(0o2770))?)
}

/// What `scan` says, which is for a node with no agent.
pub fn by_scan(node: &Node, disk: &CloudDisk) -> Result<f64> {
    disk.make_cold()?;
    let output = node.chownwatch(&["scan", "--exact", "--output=json"]).arg(disk.path()).text()?;
    seconds(&serde_json::from_str(&output)?)
}

pub fn by_agent(node: &Node, claim: &str, disk: &CloudDisk) -> Result<f64> {
    disk.make_cold()?;
    let agent = node.deployed_agent()?;
    node.apply(&[Pod::new(claim).claim(claim).fs_group(GID).policy("OnRootMismatch").object()])?;
    let volume = wait_up_to(LONGEST_CHOWN, "a forecast", || {
        std::thread::sleep(Duration::from_secs(1));
        Ok(agent.volumes()?["volumes"].get(0).cloned().filter(|volume| volume["drift"].is_object()))
    })?;
    node.delete_pod("default", claim)?;
    seconds(&volume)
}

fn seconds(report: &Value) -> Result<f64> {
    ensure!(
        matches!(report["basis"].as_str(), Some("modelled" | "assumed")),
        "not a first forecast: {report}"
    );
    report["full_chown_seconds"].as_f64().context("no forecast")
}

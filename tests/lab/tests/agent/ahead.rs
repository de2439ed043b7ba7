//! Reading ahead of the kubelet on a cold disk. How much faster that makes it is for `make bench` to say.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use lab::{CloudDisk, Node, Options, Pod, Speed, Volume, tree, wait_for};

use crate::scene::{FLAGS, GID};

const ENTRIES: u64 = 10_000;
/// So slow that the chown takes several seconds even with help.
const SPEED: Speed = Speed { latency: Duration::from_millis(6), iops: 350 };

#[test]
fn a_cold_disk_is_read_ahead_of_the_kubelet_and_let_go_when_its_pod_is_deleted() -> Result<()> {
    let Some(node) = &Node::boot(Options::default())? else { return Ok(()) };
    let agent = node.agent(&FLAGS)?;
    let fill = |root: &Path| tree::branching(root, ENTRIES, 6, 6).map(drop);
    let disk = node.enter(|| CloudDisk::mount("ext4", ENTRIES, SPEED, &node.dir("cloud")?, fill))?;
    node.apply(&Volume::local("data", disk.path()).objects())?;
    node.apply(&[Pod::new("app").claim("data").fs_group(GID).object()])?;

    let note = node.wait_event("default", "app", "ChownCompleted")?["note"].to_string();
    assert!(note.contains("Reading ahead saved an estimated"), "{note}");
    assert!(agent.wait_metric("chownwatch_read_ahead_saved_seconds_total", &[])? > 0.0);

    node.delete_pod("default", "app")?;
    disk.make_cold()?;
    node.apply(&[Pod::new("again").claim("data").fs_group(GID).object()])?;
    wait_for("progress", || Ok(agent.volumes()?["volumes"][0]["chowns"][0]["progress_ratio"].as_f64()))
        .with_context(|| agent.process.log())?;
    node.kubectl(&["delete", "pod", "again", "--wait=false"])?;
    wait_for("the reader to let go", || Ok((agent.volume_descriptors()? == 0).then_some(())))?;
    // One that was not stopped would let go only as the chown ends.
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(node.chown_timer("kubernetes.io/local-volume")?.count, 1, "the second chown is still running");
    wait_for("the pod to go", || Ok(node.pods("default", "")?.is_empty().then_some(())))?;
    assert!(!node.kubelet_log()?.contains("UnmountVolume.TearDown failed"));
    Ok(())
}

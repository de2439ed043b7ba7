//! The DaemonSet under cgroup v2, which charges each block to whoever reads it first. If reading ahead holds,
//! the agent makes most of the reads, and no block is evicted and read again.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use lab::{CloudDisk, Pod, Speed, Volume, tree, wait_for};
use serde_json::Value;

use crate::scene::{GID, create, node, wait_timer};

const PLUGIN: &str = "kubernetes.io/local-volume";
const ENTRIES: u64 = 45_000;
/// Slow enough that an emulated kubelet still spends most of its time waiting for it.
const SPEED: Speed = Speed { latency: Duration::from_millis(6), iops: 3000 };
/// A tree whose cache would outgrow the first limit takes too long to emulate. This one outgrows the second.
const DEFAULT_MEMORY: &str = "256Mi";
const TIGHT_MEMORY: &str = "48Mi";
const BLOCK_BYTES: u64 = 4096;

/// Of the blocks that the kubelet reads alone: how many all may read beside the agent, and the kubelet itself.
const MOST_IN_ALL_PERCENT: u64 = 110;
const MOST_BY_KUBELET_PERCENT: u64 = 50;

/// Blocks read during one chown.
#[derive(Debug)]
struct Blocks {
    in_all: u64,
    by_kubelet: u64,
}

/// The blocks that a cgroup of the node has read from the disk so far.
fn blocks_read(cgroup: &str, disk: &CloudDisk) -> Result<u64> {
    let device = fs::metadata(disk.device())?.rdev();
    let prefix = format!("{}:{} rbytes=", rustix::fs::major(device), rustix::fs::minor(device));
    let counters = read_cgroup(&Path::new(cgroup).join("io.stat"))?;
    let bytes = counters.lines().find_map(|line| line.strip_prefix(&prefix)?.split(' ').next());
    Ok(bytes.map_or(Ok(0), str::parse::<u64>)? / BLOCK_BYTES)
}

fn read_cgroup(file: &Path) -> Result<String> {
    let text = node().enter(|| Ok(fs::read_to_string(Path::new("/sys/fs/cgroup").join(file))?));
    Ok(text.with_context(|| format!("reading {}", file.display()))?.trim().into())
}

fn chown(disk: &CloudDisk, pod: &str) -> Result<Blocks> {
    disk.make_cold()?;
    // The kubelet is the only service in that slice.
    let read = || anyhow::Ok((blocks_read("", disk)?, blocks_read("system.slice", disk)?));
    let (timer, before) = (node().chown_timer(PLUGIN)?, read()?);
    create(Pod::new(pod).claim("disk").fs_group(GID))?;
    let seconds = wait_timer(PLUGIN, timer.count + 1)?.seconds - timer.seconds;
    let after = read()?;
    node().delete_pod("default", pod)?;
    let blocks = Blocks { in_all: after.0 - before.0, by_kubelet: after.1 - before.1 };
    println!("\n{pod}: {blocks:?} in {seconds:.1} s");
    Ok(blocks)
}

/// The agent's pod, once it is Ready with this limit on its memory.
fn agent_pod(memory: &str) -> Result<Value> {
    wait_for("the agent's pod", || {
        let pod = node().wait_ready_matching("chownwatch", "app.kubernetes.io/name=chownwatch")?;
        Ok((pod["spec"]["containers"][0]["resources"]["limits"]["memory"] == memory).then_some(pod))
    })
}

/// A chown beside the agent. Also gives how often the agent's cgroup has run into its limit on memory.
fn chown_beside_the_agent(disk: &CloudDisk, memory: &str) -> Result<(Blocks, u64)> {
    let uid = agent_pod(memory)?["metadata"]["uid"].take();
    let cgroup = PathBuf::from(format!("kubepods/burstable/pod{}", uid.as_str().context("no UID")?));
    let blocks = chown(disk, &format!("beside-{}", memory.to_lowercase()))?;
    let [limit, peak, cpu, events] =
        ["memory.max", "memory.peak", "cpu.max", "memory.events"].map(|file| read_cgroup(&cgroup.join(file)));
    let (limit, cpu, events) = (limit?, cpu?, events?);
    let event = |name| events.lines().find_map(|line| line.strip_prefix(name)?.parse::<u64>().ok());
    let times_full = event("max ").context("no count")?;
    println!("  memory.max {limit}, memory.peak {}, full {times_full} times, cpu.max {cpu}", peak?);
    assert!(limit != "max" && !cpu.starts_with("max"), "the limits are not in force");
    assert_eq!(event("oom_kill "), Some(0));
    Ok((blocks, times_full))
}

#[test]
#[ignore = "needs the guest: make test-guest"]
fn the_daemonset_takes_the_kubelets_reads_over_and_no_block_is_read_twice() -> Result<()> {
    let node = node();
    let fill = |root: &Path| tree::branching(root, ENTRIES, 6, 8).map(drop);
    let disk = node.enter(|| CloudDisk::mount("ext4", ENTRIES, SPEED, &node.dir("cloud")?, fill))?;
    node.apply(&Volume::local("disk", disk.path()).objects())?;
    let alone = chown(&disk, "alone")?;

    let agent = node.deploy_agent()?;
    let landlock = agent.metrics()?.value("chownwatch_sandbox_active", &[("layer", "landlock")]);
    let (roomy, _) = chown_beside_the_agent(&disk, DEFAULT_MEMORY)?;
    let [limit, request] = ["limits", "requests"].map(|kind| format!("--{kind}=memory={TIGHT_MEMORY}"));
    node.kubectl(&["set", "resources", "-nchownwatch", "daemonset/chownwatch", &limit, &request])?;
    let (tight, times_full) = chown_beside_the_agent(&disk, TIGHT_MEMORY)?;
    node.kubectl(&["delete", "-nchownwatch", "daemonset/chownwatch"])?;
    wait_for("the agent to go", || Ok(node.pods("chownwatch", "")?.is_empty().then_some(())))?;

    assert_eq!(landlock, Some(1.0));
    assert!(alone.by_kubelet > 0, "the counters have missed the kubelet");
    assert!(times_full > 0, "nothing had to be evicted");
    for beside in [roomy, tight] {
        assert!(beside.in_all * 100 <= alone.in_all * MOST_IN_ALL_PERCENT, "{beside:?}");
        assert!(beside.by_kubelet * 100 <= alone.by_kubelet * MOST_BY_KUBELET_PERCENT, "{beside:?}");
    }
    Ok(())
}

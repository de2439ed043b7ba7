//! A tour: a chown that the agent shortens, then a slow one as an SRE would meet it, and the fix.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use lab::{CloudDisk, Driver, Node, Options, Pod, Speed, Volume, tree};

const ENTRIES: u64 = 15_000;
const DISK_ENTRIES: u64 = 40_000;
const DISK_SPEED: Speed = Speed { latency: Duration::from_millis(2), iops: 16_000 };

pub fn run() -> Result<()> {
    say("Booting a one-node cluster in private namespaces");
    let node = Node::boot(Options::default().kubelet_flag("--v=2"))?.context("the demo needs root")?;
    say(&format!(
        "With no agent: a pod with fsGroup on {DISK_ENTRIES} entries of a freshly mounted cloud disk"
    ));
    let fill = |root: &Path| tree::branching(root, DISK_ENTRIES, 6, 6).map(drop);
    let disk =
        node.enter(|| CloudDisk::mount("ext4", DISK_ENTRIES, DISK_SPEED, &node.dir("cloud")?, fill))?;
    node.apply(&Volume::local("disk", disk.path()).objects())?;
    let alone = start_on_disk(&node, "alone")?;
    println!("The kubelet's own timer says {alone:.1} s");
    node.delete_pod("default", "alone")?;

    say("Building the image and applying manifests/");
    let agent = node.deploy_agent()?;
    show(&node, "kubectl get pods -n chownwatch")?;

    say("The same disk, mounted afresh, beside the agent");
    disk.make_cold()?;
    let beside = start_on_disk(&node, "beside")?;
    println!("The kubelet's own timer says {beside:.1} s, which is {:.1} times as fast", alone / beside);
    node.wait_event("default", "beside", "ChownCompleted")?;
    show(&node, "kubectl describe pod beside | grep ChownCompleted")?;
    node.delete_pod("default", "beside")?;

    say(&format!("Starting a pod with fsGroup on {ENTRIES} entries of storage that takes 1 ms a request"));
    let storage = node.slow_fs(Duration::from_millis(1))?;
    tree::balanced(storage.backing(), ENTRIES)?;
    let driver = node.driver(Driver::new("slow.lab"))?;
    node.apply(&Volume::csi("data", &driver, storage.path()).storage_class("slow").objects())?;
    let pod = Pod::new("app").claim("data").fs_group(1000);
    node.apply(&[pod.object()])?;
    node.wait_event("default", "app", "ChownInProgress")?;
    show(&node, "kubectl get pod app")?;
    show(&node, "chownwatch why app")?;
    show(&node, "chownwatch top")?;

    say("Waiting for the chown to end");
    node.wait_event("default", "app", "ChownCompleted")?;
    node.wait_ready("default", "app")?;
    show(&node, "kubectl describe pod app | sed -n '/^Events:/,$p'")?;
    show(
        &node,
        &format!("busybox wget -qO- http://{}/metrics | grep '^chownwatch_.*namespace='", agent.address),
    )?;
    say(&format!("The kubelet's own timer says {:.3} s", node.chown_timer(&driver.plugin())?.seconds));
    show(&node, "chownwatch audit")?;

    say("Starting the pod again with fsGroupChangePolicy: OnRootMismatch");
    node.delete_pod("default", "app")?;
    node.apply(&[pod.policy("OnRootMismatch").object()])?;
    node.wait_ready("default", "app")?;
    show(&node, "kubectl get pod app")?;
    say("Removing the cluster");
    Ok(())
}

/// Returns the seconds that the chown took.
fn start_on_disk(node: &Node, pod: &str) -> Result<f64> {
    let timer = || Ok::<_, anyhow::Error>(node.chown_timer("kubernetes.io/local-volume")?.seconds);
    let before = timer()?;
    node.apply(&[Pod::new(pod).claim("disk").fs_group(1000).object()])?;
    node.wait_ready("default", pod)?;
    Ok(timer()? - before)
}

fn say(step: &str) {
    println!("\n# {step}");
}

/// Prints a shell line and its output. `why` and `audit` exit with 1 for what they are here to find.
fn show(node: &Node, line: &str) -> Result<()> {
    println!("\n$ {line}");
    std::io::stdout().flush()?;
    let status = node.command("sh").args(["-c", line]).status()?;
    anyhow::ensure!(matches!(status.code(), Some(0 | 1)), "`{line}`: {status}");
    Ok(())
}

//! The kubelet's chown of a cloud disk, by its own timer: alone, and beside an agent under the DaemonSet's limits.
//!
//! Arguments name the rows to run; by default all but `huge`. `PAIRS` sets the pairs of runs (3), `SHRINK`
//! divides every tree for a quick look, and `MEMORY` replaces the DaemonSet's limit, as in `MEMORY=32Mi`.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lab::timing::median;
use lab::{CloudDisk, Node, Options, Pod, Speed, Volume, tree, wait_for, wait_up_to};
use serde_json::json;

const PLUGIN: &str = "kubernetes.io/local-volume";
const LONGEST_CHOWN: Duration = Duration::from_secs(1800);

#[derive(Clone, Copy)]
struct Row {
    name: &'static str,
    filesystem: &'static str,
    microseconds: u64,
    iops: u32,
    entries: u64,
    per_directory: u64,
    disks: usize,
    cache: Cache,
}

#[derive(Clone, Copy, PartialEq)]
enum Cache {
    Cold,
    Warm,
}

const USUAL: Row = Row {
    name: "usual",
    filesystem: "ext4",
    microseconds: 1000,
    iops: 16_000,
    entries: 200_000,
    per_directory: 8,
    disks: 1,
    cache: Cache::Cold,
};

const ROWS: [Row; 10] = [
    USUAL,
    Row { name: "large", entries: 800_000, ..USUAL },
    Row {
        name: "xfs",
        filesystem: "xfs",
        microseconds: 2000,
        iops: 6000,
        entries: 150_000,
        per_directory: 45,
        ..USUAL
    },
    Row { name: "capped", microseconds: 500, iops: 3000, entries: 300_000, ..USUAL },
    Row { name: "cached", cache: Cache::Warm, ..USUAL },
    Row { name: "fast", microseconds: 0, iops: 1_000_000, ..USUAL },
    Row { name: "flat", per_directory: u64::MAX, ..USUAL },
    Row { name: "starved", iops: 500, entries: 80_000, ..USUAL },
    Row { name: "four", entries: 100_000, disks: 4, ..USUAL },
    Row { name: "huge", entries: 3_000_000, ..USUAL },
];

fn main() -> Result<()> {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    let names = ROWS.map(|row| row.name);
    ensure!(wanted.iter().all(|name| names.contains(&&**name)), "the rows are {}", names.join(", "));
    let (pairs, shrink) = (setting("PAIRS", 3)?, setting("SHRINK", 1)?);
    let Some(node) = Node::boot(Options::default())? else { return Ok(()) };
    node.deploy_agent()?;
    if let Ok(memory) = std::env::var("MEMORY") {
        let [limits, requests] = ["limits", "requests"].map(|kind| format!("--{kind}=memory={memory}"));
        node.kubectl(&["set", "resources", "-nchownwatch", "daemonset/chownwatch", &limits, &requests])?;
    }
    println!("### The kubelet's chown, alone and beside the agent: medians of {pairs} pairs\n");
    println!("| Row | Disk | Entries | Alone, s | Reads | Beside, s | Reads | Speed-up |");
    println!("|---|---|--:|--:|--:|--:|--:|--:|");
    for row in ROWS {
        if (wanted.is_empty() && row.name != "huge") || wanted.iter().any(|name| name == row.name) {
            compare(&node, Row { entries: row.entries / shrink, ..row }, pairs)?;
        }
    }
    Ok(())
}

fn setting(name: &str, default: u64) -> Result<u64> {
    std::env::var(name).map_or(Ok(default), |value| value.parse().with_context(|| format!("reading {name}")))
}

fn compare(node: &Node, row: Row, pairs: u64) -> Result<()> {
    let speed = Speed { latency: Duration::from_micros(row.microseconds), iops: row.iops };
    let mut disks = Vec::new();
    for index in 0..row.disks {
        let fill = |root: &Path| grow(root, row.entries, row.per_directory);
        let disk =
            node.enter(|| CloudDisk::mount(row.filesystem, row.entries, speed, &node.dir("cloud")?, fill))?;
        let claim = format!("{}-{index}", row.name);
        node.apply(&Volume::local(&claim, disk.path()).objects())?;
        disks.push((claim, disk));
    }
    if row.cache == Cache::Warm {
        chown(node, &disks, Cache::Warm)?;
    }
    let mut runs = Vec::new();
    for _ in 0..pairs {
        remove_agent(node)?;
        let alone = chown(node, &disks, row.cache)?;
        restore_agent(node)?;
        runs.push((alone, chown(node, &disks, row.cache)?));
    }
    let columns = |run: fn(&(Run, Run)) -> Run| {
        let runs = || runs.iter().map(run);
        format!("{:.1} | {}", median(runs().map(|it| it.seconds)), median(runs().map(|it| it.reads)))
    };
    let (alone, beside) = (columns(|pair| pair.0), columns(|pair| pair.1));
    let speed_up = median(runs.iter().map(|(alone, beside)| alone.seconds / beside.seconds));
    let Row { name, filesystem, iops, entries, .. } = row;
    println!(
        "| {name} | {filesystem}, {:?}, {iops} IOPS | {entries} | {alone} | {beside} | {speed_up:.2}x |",
        speed.latency
    );
    Ok(())
}

/// Means over the disks.
#[derive(Clone, Copy)]
struct Run {
    seconds: f64,
    reads: u64,
}

/// Starts a pod on each disk at once.
fn chown(node: &Node, disks: &[(String, CloudDisk)], cache: Cache) -> Result<Run> {
    if cache == Cache::Cold {
        disks.iter().try_for_each(|(_, disk)| disk.make_cold())?;
    }
    let reads = || disks.iter().map(|(_, disk)| disk.reads()).sum::<Result<u64>>();
    let (count, before, reads_before) = (disks.len() as u64, node.chown_timer(PLUGIN)?, reads()?);
    let pods: Vec<_> =
        disks.iter().map(|(claim, _)| Pod::new(claim).claim(claim).fs_group(1000).object()).collect();
    node.apply(&pods)?;
    let after = wait_up_to(LONGEST_CHOWN, "the chowns to end", || {
        // Rendering its metrics costs the kubelet time, which on a small machine the chown would lack.
        std::thread::sleep(Duration::from_secs(1));
        Ok(Some(node.chown_timer(PLUGIN)?).filter(|timer| timer.count >= before.count + count))
    })?;
    let run = Run {
        seconds: (after.seconds - before.seconds) / count as f64,
        reads: (reads()? - reads_before) / count,
    };
    disks.iter().try_for_each(|(claim, _)| node.delete_pod("default", claim))?;
    Ok(run)
}

fn remove_agent(node: &Node) -> Result<()> {
    select_nodes(node, json!("none"))?;
    wait_for("the agent to go", || Ok(node.pods("chownwatch", "")?.is_empty().then_some(())))
}

fn restore_agent(node: &Node) -> Result<()> {
    select_nodes(node, json!(null))?;
    node.deployed_agent().map(drop)
}

fn select_nodes(node: &Node, label: serde_json::Value) -> Result<()> {
    let patch = json!({"spec": {"template": {"spec": {"nodeSelector": {"bench": label}}}}}).to_string();
    node.kubectl(&["patch", "-nchownwatch", "daemonset/chownwatch", "--patch", &patch]).map(drop)
}

/// A tree that has grown over time, so that the order of its inodes is not the order of a walk.
fn grow(root: &Path, entries: u64, per_directory: u64) -> Result<()> {
    /// New entries mostly go into this many of the newest directories.
    const RECENT: usize = 256;
    const DEEPEST: usize = 12;
    if per_directory >= entries {
        return tree::flat(root, entries).map(drop);
    }
    let mut random = fastrand::Rng::with_seed(1);
    let mut directories = vec![(root.to_owned(), 0)];
    for index in 0..entries {
        let is_directory = index % per_directory == 0;
        let among = if is_directory && random.u8(..8) == 0 { usize::MAX } else { RECENT };
        let (parent, depth) =
            &directories[random.usize(directories.len().saturating_sub(among)..directories.len())];
        if is_directory {
            let (parent, depth) = if *depth < DEEPEST { (&**parent, *depth) } else { (root, 0) };
            let path = parent.join(format!("dir{index}"));
            fs::create_dir(&path)?;
            directories.push((path, depth + 1));
        } else {
            File::create(parent.join(format!("file{index}")))?;
        }
    }
    Ok(())
}

//! What reading ahead costs a running pod, while a second pod's start chowns the same volume.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use lab::timing::median;
use lab::{CloudDisk, Driver, Node, Pod, Speed, Volume};

use crate::{GID, agent, rows, wait_for_chowns};

pub const NAME: &str = "neighbour";
const ENTRIES: u64 = 60_000;
/// Microseconds and IOPS: a disk with room to spare, and one with little.
const DISKS: [(u64, u32); 2] = [(1000, 16_000), (500, 3000)];
const BETWEEN_READS: Duration = Duration::from_millis(2);
const BLOCK_BYTES: usize = 4096;
/// The reads are spread over the disk's first gibibyte.
const BLOCKS: u64 = 1 << 18;

#[derive(Clone, Copy)]
struct Run {
    chown_seconds: f64,
    p99: Duration,
}

pub fn compare(node: &Node, pairs: u64) -> Result<()> {
    println!("\n### A running pod's reads during another's chown of {ENTRIES} entries\n");
    println!("| Disk | p99 alone | Beside the agent | Chown alone, s | Beside, s |\n|---|--:|--:|--:|--:|");
    let driver = node.driver(Driver::new("neighbour.lab"))?;
    for (microseconds, iops) in DISKS {
        let speed = Speed { latency: Duration::from_micros(microseconds), iops };
        let fill = |root: &Path| rows::grow(root, ENTRIES, 8);
        let disk = node.enter(|| CloudDisk::mount("ext4", ENTRIES, speed, &node.dir("cloud")?, fill))?;
        let claim = format!("{NAME}-{iops}");
        node.apply(&Volume::csi(&claim, &driver, disk.path()).objects())?;
        let (mut alone, mut beside) = (Vec::new(), Vec::new());
        for _ in 0..pairs {
            agent::remove(node)?;
            alone.push(run(node, &driver.plugin(), &claim, &disk)?);
            agent::restore(node)?;
            beside.push(run(node, &driver.plugin(), &claim, &disk)?);
        }
        let [p99_alone, p99] = [&alone, &beside].map(|runs| median(runs.iter().map(|run| run.p99)));
        let [alone, beside] = [&alone, &beside].map(|runs| median(runs.iter().map(|run| run.chown_seconds)));
        println!(
            "| {:?}, {iops} IOPS | {p99_alone:.2?} | {p99:.2?} | {alone:.1} | {beside:.1} |",
            speed.latency
        );
    }
    Ok(())
}

fn run(node: &Node, plugin: &str, claim: &str, disk: &CloudDisk) -> Result<Run> {
    disk.make_cold()?;
    node.apply(&[Pod::new("running").claim(claim).object()])?;
    node.wait_ready("default", "running")?;
    let (before, is_over) = (node.chown_timer(plugin)?, AtomicBool::new(false));
    node.apply(&[Pod::new("starting").claim(claim).fs_group(GID).object()])?;
    let (after, latencies) = std::thread::scope(|scope| {
        let reader = scope.spawn(|| read_until(disk.device(), &is_over));
        let after = wait_for_chowns(node, plugin, before.count + 1);
        is_over.store(true, Ordering::Relaxed);
        (after, reader.join().expect("the reader does not panic"))
    });
    let mut latencies = latencies?;
    latencies.sort_unstable();
    ["running", "starting"].into_iter().try_for_each(|pod| node.delete_pod("default", pod))?;
    Ok(Run { chown_seconds: after?.seconds - before.seconds, p99: latencies[latencies.len() * 99 / 100] })
}

/// Stands in for the running pod: random reads, one at a time, that pass every cache by.
fn read_until(device: &Path, is_over: &AtomicBool) -> Result<Vec<Duration>> {
    #[repr(align(4096))]
    struct Block([u8; BLOCK_BYTES]);
    let device = File::options().read(true).custom_flags(libc::O_DIRECT).open(device)?;
    let (mut block, mut random) = (Block([0; BLOCK_BYTES]), fastrand::Rng::with_seed(1));
    let mut latencies = Vec::new();
    while !is_over.load(Ordering::Relaxed) {
        let began = Instant::now();
        device.read_exact_at(&mut block.0, random.u64(..BLOCKS) * BLOCK_BYTES as u64)?;
        latencies.push(began.elapsed());
        std::thread::sleep(BETWEEN_READS);
    }
    Ok(latencies)
}

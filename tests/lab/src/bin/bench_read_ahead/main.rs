//! The kubelet's chown of a cloud disk, by its own timer: alone, and beside an agent under the DaemonSet's limits.
//!
//! Arguments name the rows to run; by default all but `huge`. `PAIRS` sets the pairs of runs (3), `SHRINK`
//! divides every tree for a quick look, and `MEMORY` replaces the DaemonSet's limit, as in `MEMORY=32Mi`.
//! `FORECASTS=0` leaves out the first forecasts, each of which waits for a census at the agent's usual pace.

mod agent;
mod forecasts;
mod neighbour;
mod rows;

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lab::timing::median;
use lab::{ChownTimer, CloudDisk, Node, Options, Pod, Speed, Volume, wait_up_to};

use self::rows::{Arrival, Cache, ROWS, Row};

const PLUGIN: &str = "kubernetes.io/local-volume";
const GID: u32 = 1000;
const LONGEST_CHOWN: Duration = Duration::from_secs(1800);
/// From a pod's creation until a late agent is scheduled.
const LATE_BY: Duration = Duration::from_secs(8);

#[derive(Clone, Copy)]
struct Plan {
    pairs: u64,
    has_forecasts: bool,
}

fn main() -> Result<()> {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    let names: Vec<_> = ROWS.iter().map(|row| row.name).chain([neighbour::NAME]).collect();
    ensure!(wanted.iter().all(|name| names.contains(&&**name)), "the rows are {}", names.join(", "));
    let plan = Plan { pairs: setting("PAIRS", 3)?, has_forecasts: setting("FORECASTS", 1)? > 0 };
    let shrink = setting("SHRINK", 1)?;
    let Some(node) = Node::boot(Options::default())? else { return Ok(()) };
    node.deploy_agent()?;
    if let Ok(memory) = std::env::var("MEMORY") {
        let [limits, requests] = ["limits", "requests"].map(|kind| format!("--{kind}=memory={memory}"));
        agent::remove(&node)?;
        node.kubectl(&["set", "resources", "-nchownwatch", "daemonset/chownwatch", &limits, &requests])?;
        agent::restore(&node)?;
    }
    println!("### The kubelet's chown, alone and beside the agent: medians of {} pairs\n", plan.pairs);
    println!(
        "| Row | Disk | Entries | Alone, s | Reads | Beside, s | Reads | Speed-up | `scan` forecast, s | Agent's, s |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|--:|--:|--:|");
    let is_wanted = |name| (wanted.is_empty() && name != "huge") || wanted.iter().any(|it| it == name);
    for row in ROWS.into_iter().filter(|row| is_wanted(row.name)) {
        compare(&node, Row { entries: row.entries / shrink, ..row }, plan)?;
    }
    if is_wanted(neighbour::NAME) {
        neighbour::compare(&node, plan.pairs)?;
    }
    Ok(())
}

fn setting(name: &str, default: u64) -> Result<u64> {
    std::env::var(name).map_or(Ok(default), |value| value.parse().with_context(|| format!("reading {name}")))
}

fn compare(node: &Node, row: Row, plan: Plan) -> Result<()> {
    let speed = Speed { latency: Duration::from_micros(row.microseconds), iops: row.iops };
    let mut disks = Vec::new();
    for index in 0..row.disks {
        let fill =
            |root: &Path| rows::grow(root, row.entries, row.per_directory).and(forecasts::prepare(root));
        let disk =
            node.enter(|| CloudDisk::mount(row.filesystem, row.entries, speed, &node.dir("cloud")?, fill))?;
        let claim = format!("{}-{index}", row.name);
        node.apply(&Volume::local(&claim, disk.path()).objects())?;
        disks.push((claim, disk));
    }
    let forecasts = match (&disks[..], row.cache, row.arrival) {
        ([(claim, disk)], Cache::Cold, Arrival::Before) if plan.has_forecasts => {
            let by_agent = forecasts::by_agent(node, claim, disk)?;
            format!("{:.1} | {by_agent:.1}", forecasts::by_scan(node, disk)?)
        }
        _ => "- | -".into(),
    };
    if row.cache == Cache::Warm {
        chown(node, &disks, Cache::Warm, || Ok(()))?;
    }
    let runs = (0..plan.pairs).map(|_| pair(node, &disks, row)).collect::<Result<Vec<_>>>()?;
    let columns = |run: fn(&(Run, Run)) -> Run| {
        let runs = || runs.iter().map(run);
        format!("{:.1} | {}", median(runs().map(|it| it.seconds)), median(runs().map(|it| it.reads)))
    };
    let (alone, beside) = (columns(|pair| pair.0), columns(|pair| pair.1));
    let speed_up = median(runs.iter().map(|(alone, beside)| alone.seconds / beside.seconds));
    let Row { name, filesystem, iops, entries, .. } = row;
    println!(
        "| {name} | {filesystem}, {:?}, {iops} IOPS | {entries} | {alone} | {beside} | {speed_up:.2}x | {forecasts} |",
        speed.latency
    );
    Ok(())
}

/// Alone, then beside the agent. If that comes late, both leave out the seconds before it started.
fn pair(node: &Node, disks: &[(String, CloudDisk)], row: Row) -> Result<(Run, Run)> {
    agent::remove(node)?;
    let alone = chown(node, disks, row.cache, || Ok(()))?;
    let pair = match row.arrival {
        Arrival::Before => {
            agent::restore(node)?;
            (alone, chown(node, disks, row.cache, || Ok(()))?)
        }
        Arrival::MidWalk => {
            let beside = chown(node, disks, row.cache, || {
                std::thread::sleep(LATE_BY);
                agent::restore(node)
            })?;
            let root = node.enter(|| Ok(disks[0].1.path().metadata()?))?;
            let rest = root.ctime() as f64 + root.ctime_nsec() as f64 / 1e9 - agent::started(node)?;
            (
                Run { seconds: alone.seconds - (beside.seconds - rest), ..alone },
                Run { seconds: rest, ..beside },
            )
        }
    };
    agent::ensure_never_killed(node)?;
    Ok(pair)
}

/// Means over the disks.
#[derive(Clone, Copy)]
struct Run {
    seconds: f64,
    reads: u64,
}

/// Starts a pod on each disk at once.
fn chown(
    node: &Node,
    disks: &[(String, CloudDisk)],
    cache: Cache,
    meanwhile: impl FnOnce() -> Result<()>,
) -> Result<Run> {
    if cache == Cache::Cold {
        disks.iter().try_for_each(|(_, disk)| disk.make_cold())?;
    }
    let reads = || disks.iter().map(|(_, disk)| disk.reads()).sum::<Result<u64>>();
    let (count, before, reads_before) = (disks.len() as u64, node.chown_timer(PLUGIN)?, reads()?);
    let pods: Vec<_> =
        disks.iter().map(|(claim, _)| Pod::new(claim).claim(claim).fs_group(GID).object()).collect();
    node.apply(&pods)?;
    meanwhile()?;
    let after = wait_for_chowns(node, PLUGIN, before.count + count)?;
    let run = Run {
        seconds: (after.seconds - before.seconds) / count as f64,
        reads: (reads()? - reads_before) / count,
    };
    disks.iter().try_for_each(|(claim, _)| node.delete_pod("default", claim))?;
    Ok(run)
}

/// The kubelet's timer, once it has counted this many.
fn wait_for_chowns(node: &Node, plugin: &str, count: u64) -> Result<ChownTimer> {
    wait_up_to(LONGEST_CHOWN, "the chowns to end", || {
        // Rendering its metrics costs the kubelet time, which on a small machine the chown would lack.
        std::thread::sleep(Duration::from_secs(1));
        Ok(Some(node.chown_timer(plugin)?).filter(|timer| timer.count >= count))
    })
}

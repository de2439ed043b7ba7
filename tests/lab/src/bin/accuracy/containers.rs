//! Containers' own walks, against their own clocks.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use lab::slowfs::Stamps;
use lab::walkers::{LOOKALIKES, WALKERS, Walker};
use lab::{Agent, Driver, Node, Options, Pod, Run, Volume, tree, wait_for};
use serde_json::Value;

use crate::{boot, in_parallel};

const AT_ONCE: usize = 5;
/// A lookalike gets this long to be taken for a walk.
const LAST_WORD: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Storage {
    Slow,
    /// The pod has an `fsGroup` too, so the kubelet walks first.
    Grouped,
    ClockAhead,
    ClockBehind,
    NoStamps,
    /// ext4, with a tree and with one directory that GNU tools go through by inode number.
    Disk,
    FlatDisk,
}

pub fn run() -> Result<()> {
    let node = boot(Options::default())?;
    let (agent, driver) = (node.agent(&[])?, node.driver(Driver::new("walkers.lab"))?);
    let mut cases: Vec<_> = WALKERS.iter().map(|it| (*it, Storage::Slow)).collect();
    cases.extend(
        [Storage::Grouped, Storage::ClockAhead, Storage::ClockBehind, Storage::NoStamps]
            .map(|it| (WALKERS[0], it)),
    );
    cases.extend([(WALKERS[6], Storage::Grouped), (WALKERS[6], Storage::NoStamps)]);
    cases.extend(LOOKALIKES.iter().flat_map(|it| [(*it, Storage::Slow), (*it, Storage::Disk)]));
    cases.extend([(WALKERS[2], Storage::Disk), (WALKERS[2], Storage::FlatDisk)]);
    let only = std::env::var("ONLY").unwrap_or_default();
    cases.retain(|(walker, storage)| format!("{} {storage:?}", walker.name).contains(&only));
    println!("### Containers' walks\n");
    println!(
        "| Container | Storage | Its own clock, s | Duration error, ms | Percent done | Forecast of the whole start |"
    );
    println!("|---|---|--:|--:|--:|--:|");
    let cases: Vec<_> = cases.into_iter().enumerate().collect();
    for group in cases.chunks(AT_ONCE) {
        let rows =
            in_parallel(group, |(n, (walker, storage))| row(&node, &agent, &driver, *n, walker, *storage))?;
        rows.iter().for_each(|row| println!("{row}"));
    }
    Ok(())
}

fn row(
    node: &Node,
    agent: &Agent,
    driver: &Driver,
    n: usize,
    walker: &Walker,
    storage: Storage,
) -> Result<String> {
    let name = &format!("walk-{n}");
    let is_lookalike = LOOKALIKES.iter().any(|it| it.name == walker.name);
    let (slow, disk);
    let (backing, path): (&Path, &Path) = if matches!(storage, Storage::Disk | Storage::FlatDisk) {
        disk = node.disk("ext4", 600_000)?;
        (disk.path(), disk.path())
    } else {
        slow = node.slow_fs(Duration::from_millis(if is_lookalike { 1 } else { 2 }))?;
        slow.set(|settings| match storage {
            Storage::ClockAhead => settings.skew_seconds = 7,
            Storage::ClockBehind => settings.skew_seconds = -300,
            Storage::NoStamps => settings.stamps = Stamps::OnChange,
            _ => {}
        })?;
        (slow.backing(), slow.path())
    };
    node.enter(|| match (storage, is_lookalike) {
        (Storage::FlatDisk, _) => tree::flat(backing, 200_000),
        (Storage::Disk, false) => tree::balanced(backing, 200_000),
        (Storage::Disk, true) => tree::branching(backing, 20_000, 3, 30),
        (_, true) => tree::branching(backing, 800, 3, 30),
        (_, false) => tree::branching(backing, 4000, 3, 30),
    })?;
    let backup = is_lookalike.then(|| node.dir(&format!("backup-{n}"))).transpose()?;
    if let Some(backup) = &backup {
        node.command("cp").arg("-a").arg(backing.join(".")).arg(backup).text()?;
    }
    node.create_namespace(name)?;
    node.apply(&Volume::csi("data", driver, path).namespace(name).objects())?;

    let start = |pod: &str| {
        let plain = Pod::new(pod).namespace(name).claim("data");
        let is_grouped = matches!(storage, Storage::Grouped | Storage::ClockAhead | Storage::ClockBehind);
        node.apply(&[
            walker.in_pod(&if is_grouped { plain.fs_group(1000) } else { plain }, backup.as_deref())
        ])?;
        follow(node, agent, name, pod)
    };
    let first = start("first")?;
    let lead = format!(
        "| {} | {storage:?} | {} |",
        walker.name,
        joined(first.own.iter().map(|(a, b)| format!("{:.1}", b - a)))
    );
    if is_lookalike {
        std::thread::sleep(LAST_WORD);
        let phantoms = walks(&report(agent, name)?).len() + first.progress.len();
        return Ok(format!("{lead} {} | | |", if phantoms == 0 { "no walk" } else { "**phantom**" }));
    }
    // The second start changes nothing, and is the one that storage with no stamps hides.
    node.delete_pod(name, "first")?;
    let second = start("second")?;
    let errors = [&first, &second].map(|it| {
        let error = |(walk, (began, ended)): (&f64, &(f64, f64))| {
            format!("{:+.0}", 1000.0 * (walk - (ended - began)))
        };
        if it.walks.len() == it.own.len() {
            joined(it.walks.iter().zip(&it.own).map(error))
        } else {
            format!("**{:.1?}**", it.walks)
        }
    });
    let points = [&first, &second].map(Start::worst_points).into_iter().flatten().reduce(f64::max);
    let paid = second.kubelet + second.own.iter().map(|(began, ended)| ended - began).sum::<f64>();
    Ok(format!(
        "{lead} {} | {} | {:+.1}% |",
        errors.join("; "),
        points.map_or("-".into(), |it| format!("{it:.1}")),
        100.0 * (first.forecast / paid - 1.0)
    ))
}

fn joined(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(", ")
}

struct Start {
    own: Vec<(f64, f64)>,
    walks: Vec<f64>,
    progress: Vec<Shown>,
    /// The kubelet's chown, as the agent timed it. The other tables hold that to the kubelet's own timer.
    kubelet: f64,
    forecast: f64,
}

/// What the agent said of a running walk, at a time since boot.
struct Shown {
    at: f64,
    elapsed: f64,
    ratio: f64,
}

impl Start {
    /// Against the share of its time that the walk had had. Of several, it is the one that began when the agent says.
    fn worst_points(&self) -> Option<f64> {
        let error = |shown: &Shown| {
            let distance = |walk: &&(f64, f64)| (walk.0 - (shown.at - shown.elapsed)).abs();
            let (began, ended) = self.own.iter().min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
            Some(100.0 * (shown.ratio - ((shown.at - began) / (ended - began)).min(1.0)).abs())
        };
        self.progress.iter().filter_map(error).reduce(f64::max)
    }
}

fn report(agent: &Agent, namespace: &str) -> Result<Value> {
    let all: Vec<Value> = serde_json::from_value(agent.volumes()?["volumes"].take())?;
    Ok(all.into_iter().find(|volume| volume["namespace"] == namespace).unwrap_or_default())
}

fn walks(report: &Value) -> Vec<f64> {
    let walks = report["pods"][0]["container_walks"].as_array().into_iter().flatten();
    walks.filter_map(|walk| walk["seconds"].as_f64()).collect()
}

fn follow(node: &Node, agent: &Agent, namespace: &str, pod: &str) -> Result<Start> {
    let mut progress = Vec::new();
    let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}");
    wait_for("the pod to be Ready", || {
        let chown = report(agent, namespace)?["chowns"][0].clone();
        let uptime = std::fs::read_to_string("/proc/uptime")?;
        let now: f64 = uptime.split(' ').next().context("no uptime")?.parse()?;
        let shown = chown["progress_ratio"].as_f64().zip(chown["elapsed_seconds"].as_f64());
        let shown = shown.filter(|_| chown["container"] == "walker");
        progress.extend(shown.map(|(ratio, elapsed)| Shown { at: now, elapsed, ratio }));
        std::thread::sleep(Duration::from_millis(200));
        Ok((node.api(&path)?["status"]["containerStatuses"][0]["ready"] == true).then_some(()))
    })
    .with_context(|| node.kubectl(&["logs", "-n", namespace, pod, "-c", "walker"]).unwrap_or_default())?;
    std::thread::sleep(Duration::from_secs(2));
    let last = report(agent, namespace)?;
    Ok(Start {
        own: Walker::own_clock(node, namespace, pod)?,
        walks: walks(&last),
        progress,
        kubelet: last["last_chown"]["seconds"].as_f64().unwrap_or_default(),
        forecast: last["predicted_seconds"].as_f64().unwrap_or(f64::NAN),
    })
}

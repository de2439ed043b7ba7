//! What the witnesses cost: the kubelet's chown alone and beside the agent, and one reading of its own timer.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lab::timing::median;
use lab::{Driver, Node, Options, Pod, Volume, tree};

const RUNS: usize = 5;
/// No agent, one with no watches, and one as it comes.
const AGENTS: [Option<&[&str]>; 3] = [None, Some(&["--watch-budget=0"]), Some(&[])];

fn main() -> Result<()> {
    let node = &Node::boot(Options::default())?.context("the lab needs root")?;
    println!("| The kubelet's chown, in seconds | Alone | Beside the agent, with no watches | With them |");
    println!("|---|--:|--:|--:|");
    let disk = node.dir("flat")?;
    tree::flat(&disk, 100_000)?;
    compare(node, "disk", "100,000 files in the root, cached", &disk)?;
    let slow = node.slow_fs(Duration::from_millis(1))?;
    tree::flat(slow.backing(), 1000)?;
    compare(node, "slow", "1,000 files in the root, slow storage", slow.path())?;

    let scrape = |_| {
        let began = Instant::now();
        let bytes = node.http_get("http://127.0.0.1:10255/metrics")?.text()?.len();
        Ok((began.elapsed(), bytes))
    };
    let (time, bytes) = median((0..21).map(scrape).collect::<Result<Vec<_>>>()?);
    println!("\nOne reading of the kubelet's metrics: {} kB in {time:.1?}", bytes / 1000);
    Ok(())
}

/// The three take turns, so that a change in the machine's load falls on all of them.
fn compare(node: &Node, claim: &str, title: &str, source: &Path) -> Result<()> {
    let driver = node.driver(Driver::new(&format!("{claim}.lab")))?;
    node.apply(&Volume::csi(claim, &driver, source).objects())?;
    let mut seconds = AGENTS.map(|_| Vec::new());
    for _ in 0..RUNS {
        for (flags, seconds) in AGENTS.iter().zip(&mut seconds) {
            let _agent = flags.map(|flags| node.agent(flags)).transpose()?;
            let before = node.chown_timer(&driver.plugin())?.seconds;
            node.apply(&[Pod::new("app").claim(claim).fs_group(1000).object()])?;
            node.wait_ready("default", "app")?;
            seconds.push(node.chown_timer(&driver.plugin())?.seconds - before);
            node.delete_pod("default", "app")?;
        }
    }
    let [alone, unwatched, watched] = seconds.map(median);
    println!("| {title} | {alone:.2} | {unwatched:.2} | {watched:.2} |");
    Ok(())
}

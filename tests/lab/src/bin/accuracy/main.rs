//! Compares the agent's figures with the kubelet's own timer, and prints Markdown tables.
//!
//! Arguments choose among `durations`, `slow`, `local` and `containers`; with none, all run.

mod containers;
mod durations;
mod forecasts;
mod start;

use anyhow::{Context, Result};
use lab::{Node, Options};

fn boot(options: Options) -> Result<Node> {
    Node::boot(options)?.context("the lab needs root")
}

/// Runs `work` on each item at once.
fn in_parallel<I: Sync, T: Send>(items: &[I], work: impl Fn(&I) -> Result<T> + Sync) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a case panicked")).collect()
    })
}

fn main() -> Result<()> {
    let chosen: Vec<_> = std::env::args().skip(1).collect();
    let wants = |part: &str| chosen.is_empty() || chosen.iter().any(|name| name == part);
    if wants("durations") {
        durations::run()?;
    }
    if wants("slow") {
        forecasts::on_slow_storage()?;
    }
    if wants("local") {
        forecasts::on_local_disks()?;
    }
    if wants("containers") {
        containers::run()?;
    }
    Ok(())
}

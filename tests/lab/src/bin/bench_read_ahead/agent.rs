//! Taking the DaemonSet's pod off the node, and putting it back.

use anyhow::{Context, Result, ensure};
use lab::{Node, Run, wait_for};
use serde_json::{Value, json};

pub fn remove(node: &Node) -> Result<()> {
    select_nodes(node, json!("none"))?;
    wait_for("the agent to go", || Ok(node.pods("chownwatch", "")?.is_empty().then_some(())))
}

pub fn restore(node: &Node) -> Result<()> {
    select_nodes(node, json!(null))?;
    node.deployed_agent().map(drop)
}

fn select_nodes(node: &Node, label: Value) -> Result<()> {
    let patch = json!({"spec": {"template": {"spec": {"nodeSelector": {"bench": label}}}}}).to_string();
    node.kubectl(&["patch", "-nchownwatch", "daemonset/chownwatch", "--patch", &patch]).map(drop)
}

/// In seconds since the epoch, by its own log.
pub fn started(node: &Node) -> Result<f64> {
    let log = node.kubectl(&["logs", "-nchownwatch", "daemonset/chownwatch"])?;
    let first: Value = serde_json::from_str(log.lines().next().context("the agent has logged nothing")?)?;
    let time = first["timestamp"].as_str().context("the line has no time")?;
    Ok(node.command("date").args(["--date", time, "+%s.%N"]).text()?.trim().parse()?)
}

/// A speed-up is worth nothing if it costs the agent its life.
pub fn ensure_never_killed(node: &Node) -> Result<()> {
    let status = &node.pods("chownwatch", "")?[0]["status"]["containerStatuses"][0];
    ensure!(
        status["restartCount"] == 0 && status["state"]["running"].is_object(),
        "the agent died: {status}"
    );
    Ok(())
}

//! `chownwatch top`

mod render;

use std::time::{Duration, Instant};

use anyhow::bail;
use serde::Serialize;

use super::Status;
use super::arguments::seconds;
use super::cluster::{ClusterArgs, block_on};
use super::output::{Format, Output, to_stdout};
use crate::cluster::agents::{self, Agent, Answers, Silent};
use crate::diagnose::drain::Drain;
use crate::report::{VolumeReport, volumes};

/// How long `--watch` trusts its list of agents while all of them answer.
const REDISCOVERY: Duration = Duration::from_secs(30);

/// Show chowns under way, then volumes by forecast
///
/// Asks every agent through the API server, and names those that do not answer.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  chownwatch top -A                 Every namespace, slowest next start first
  chownwatch top -n shop --watch    Follow a chown as it runs
  chownwatch top --node worker-3    What draining this node will cost

Exit status: 0 fine; 1 some agent did not answer; 2 could not run.")]
pub struct Args {
    /// Show one node, and what draining it will cost (in all namespaces, unless -n is given)
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Refresh until interrupted; with -o json, print one line each time
    #[arg(short, long)]
    watch: bool,
    /// Time between refreshes
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = seconds, requires = "watch")]
    interval: f64,
    /// How long to wait for each agent [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    timeout: Option<f64>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Serialize)]
struct Top {
    /// One for each volume on each node, slowest next start first.
    volumes: Vec<VolumeReport>,
    /// Null for all namespaces.
    namespace: Option<String>,
    volumes_in_other_namespaces: usize,
    drain: Option<Drain>,
    answering_agents: usize,
    silent_agents: Vec<Silent>,
}

pub(super) fn run(args: Args) -> anyhow::Result<Status> {
    block_on(async {
        let client = args.cluster.connect().await?;
        let found = find(&args, &client).await?;
        let top = ask(&args, &client, &found).await?;
        if args.watch {
            return watch(&args, &client, found, top).await;
        }
        args.output.print(&top, |out| render::top(out, &top))?;
        Ok(Status::fine_if(top.silent_agents.is_empty()))
    })
}

async fn find(args: &Args, client: &kube::Client) -> anyhow::Result<Vec<Agent>> {
    let found = agents::find(client, args.cluster.agent_namespace.as_deref(), args.node.as_deref()).await?;
    match &args.node {
        _ if !found.is_empty() => Ok(found),
        Some(node) => {
            bail!("no agent runs on node {node}: check its name, and that the DaemonSet tolerates its taints")
        }
        None => {
            bail!("no agents were found: install the DaemonSet, or use `chownwatch audit`, which needs none")
        }
    }
}

async fn ask(args: &Args, client: &kube::Client, found: &[Agent]) -> anyhow::Result<Top> {
    let Answers { reports, silent } =
        agents::ask(client, found, args.timeout.map_or(agents::TIMEOUT, Duration::from_secs_f64)).await;
    if let Some(refusal) = silent.iter().find(|agent| agent.forbidden).filter(|_| reports.is_empty()) {
        bail!("cannot ask the agents: {}", refusal.reason);
    }
    // A drain evicts the pods of every namespace.
    let whole_node = args.node.is_some() && args.cluster.namespace.is_none();
    let namespace = args.cluster.namespace(client).filter(|_| !whole_node);

    let (answering_agents, mut elsewhere) = (reports.len(), 0);
    let mut volumes: Vec<_> = volumes(reports)
        .filter(|volume| {
            let wanted = namespace.is_none_or(|namespace| volume.namespace == namespace);
            elsewhere += usize::from(!wanted);
            wanted
        })
        .collect();
    // A volume that is still being counted goes above those known to cost nothing.
    let next = |volume: &VolumeReport| volume.predicted_seconds.unwrap_or(f64::MIN_POSITIVE);
    let full = |volume: &VolumeReport| volume.full_chown_seconds.unwrap_or(0.0);
    volumes.sort_by(|a, b| next(b).total_cmp(&next(a)).then(full(b).total_cmp(&full(a))));
    Ok(Top {
        drain: args.node.as_ref().filter(|_| answering_agents > 0).map(|node| Drain::of(node, &volumes)),
        volumes,
        namespace: namespace.map(str::to_owned),
        volumes_in_other_namespaces: elsewhere,
        answering_agents,
        silent_agents: silent,
    })
}

/// Ends only when interrupted or when nobody reads. An outage is shown and waited out.
async fn watch(
    args: &Args,
    client: &kube::Client,
    mut found: Vec<Agent>,
    first: Top,
) -> anyhow::Result<Status> {
    let (mut latest, mut found_at) = (Ok(first), Instant::now());
    loop {
        let shown = latest.as_ref().map_err(super::explain);
        to_stdout(|out| match (args.output.format, shown) {
            (Format::Text, shown) => render::frame(out, shown),
            (Format::Json, Ok(top)) => writeln!(out, "{}", serde_json::to_string(top)?),
            (Format::Json, Err(error)) => writeln!(out, "{}", serde_json::json!({ "error": error })),
        })?;
        let all_answered = latest.is_ok_and(|top| top.silent_agents.is_empty());
        tokio::time::sleep(Duration::from_secs_f64(args.interval)).await;
        latest = async {
            if !all_answered || found_at.elapsed() > REDISCOVERY {
                (found, found_at) = (find(args, client).await?, Instant::now());
            }
            ask(args, client, &found).await
        }
        .await;
    }
}

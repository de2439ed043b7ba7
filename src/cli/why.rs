//! `chownwatch why`

mod render;

use std::collections::BTreeSet;

use anyhow::{Context as _, anyhow, bail};
use kube::Client;

use super::Status;
use super::cluster::{ClusterArgs, block_on};
use super::output::Output;
use crate::cluster::agents;
use crate::cluster::controller::Kind;
use crate::cluster::snapshot::Unchecked;
use crate::cluster::snapshot::target::{self, Target};
use crate::diagnose::why::{self, Code, Context, Diagnosis};
use crate::report::NodeReport;
use crate::time::Time;

/// Report everything that keeps a pod from Ready
///
/// Checks every layer at once, in the order that a pod meets them: admission, scheduling, claims, attach,
/// mount, chown, image, init containers, start and probes. It only reads, and needs no agent; with one, it
/// adds a chown's progress and time left. For a Ready pod it shows where the startup time went.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  chownwatch why web-0 -n shop                One pod
  chownwatch why deploy/web                   A workload, even one that has no pod yet
  chownwatch why job/backup -o json | jq -r '.causes[].code'

Exit status: 0 Ready; 1 not Ready; 2 could not run.")]
pub struct Args {
    /// A pod, or a Deployment, StatefulSet, DaemonSet, ReplicaSet, Job or CronJob
    #[arg(value_name = "POD|KIND/NAME")]
    target: String,
    /// The name, if the kind was given alone
    #[arg(hide = true)]
    name: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub(super) fn run(args: Args) -> anyhow::Result<Status> {
    let (kind, name) = match (&args.name, args.target.split_once('/')) {
        (None, None) => ("pod", args.target.as_str()),
        (None, Some(both)) => both,
        (Some(name), None) => (args.target.as_str(), name.as_str()),
        (Some(_), Some(_)) => bail!("give one pod or workload at a time"),
    };
    let kind = Kind::parse(kind).ok_or_else(|| {
        anyhow!("\"{kind}\" is not pod, deployment, statefulset, daemonset, replicaset, job or cronjob; name one of its pods")
    })?;
    anyhow::ensure!(!name.trim_matches('.').is_empty(), "the {} has no name", kind.name());
    let diagnosis = block_on(examine(&args.cluster, kind, name))?;
    args.output.print(&diagnosis, |out| render::diagnosis(out, &diagnosis))?;
    Ok(Status::fine_if(diagnosis.ready && diagnosis.causes.is_empty()))
}

async fn examine(cluster: &ClusterArgs, kind: Kind, name: &str) -> anyhow::Result<Diagnosis> {
    let client = cluster.connect().await?;
    let namespace = match cluster.namespace(&client) {
        Some(namespace) => namespace.to_owned(),
        None => match &Target::locate(&client, kind, name).await?[..] {
            [only] => only.clone(),
            [] => bail!("there is no {} \"{name}\" in any namespace", kind.name()),
            many => bail!("\"{name}\" is in several namespaces ({}); choose one with -n", many.join(", ")),
        },
    };
    let what = format!("{} \"{name}\" in namespace {namespace}", kind.name());
    let target = Target::fetch(&client, kind, &namespace, name)
        .await
        .with_context(|| format!("cannot read {what}"))?;
    let target = target.ok_or_else(|| anyhow!("there is no {what}"))?;

    let snapshot = target::read(&client, std::slice::from_ref(&target)).await;
    let context = Context { cluster: &snapshot, reports: &[], now: Time::now(), aim: cluster.aim() };
    let nodes =
        target.examined().filter(|pod| why::may_wait_for_chown(pod, context)).filter_map(|pod| pod.node());
    let (reports, unasked) = ask_agents(&client, cluster, nodes.collect()).await;
    let mut diagnosis = why::diagnose(&target, Context { reports: &reports, ..context });
    if diagnosis.causes.iter().any(|cause| matches!(cause.code, Code::ChownInProgress | Code::Starting)) {
        diagnosis
            .unchecked
            .extend(unasked.into_iter().map(|reason| Unchecked { what: "chown progress".into(), reason }));
    }
    Ok(diagnosis)
}

/// The reports of these nodes' agents, and why any is missing.
async fn ask_agents(
    client: &Client,
    cluster: &ClusterArgs,
    nodes: BTreeSet<&str>,
) -> (Vec<NodeReport>, Vec<String>) {
    if nodes.is_empty() {
        return Default::default();
    }
    let only = nodes.first().copied().filter(|_| nodes.len() == 1);
    let mut found = match agents::find(client, cluster.agent_namespace.as_deref(), only).await {
        Ok(found) => found,
        Err(error) => return (Vec::new(), vec![error.to_string()]),
    };
    found.retain(|agent| nodes.contains(agent.node.as_str()));
    let answers = agents::ask::<NodeReport>(client, &found, agents::TIMEOUT).await;
    let absent = nodes.iter().filter(|node| found.iter().all(|agent| agent.node != **node));
    let unasked = (absent.map(|node| format!("no agent runs on {node}"))).chain(
        answers.silent.iter().map(|silent| format!("the agent on {}: {}", silent.node, silent.reason)),
    );
    let unasked = unasked.collect();
    (answers.reports.into_iter().map(|(node, report)| NodeReport { node, ..report }).collect(), unasked)
}

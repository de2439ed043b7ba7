//! `chownwatch why`

mod render;

use std::collections::BTreeSet;

use anyhow::{Context as _, anyhow, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use serde::Serialize;

use super::Status;
use super::cluster::{ClusterArgs, block_on};
use super::output::Output;
use crate::cluster::agents;
use crate::cluster::controller::Kind;
use crate::cluster::snapshot::Unchecked;
use crate::cluster::snapshot::search::{self, Address};
use crate::cluster::snapshot::target::{self, Target};
use crate::diagnose::why::{self, Code, Context, Diagnosis};
use crate::report::NodeReport;
use crate::text::near;
use crate::time::Time;

/// With no target, at most this many workloads are examined, so many at a time.
const MOST_EXAMINED: usize = 50;
const AT_ONCE: usize = 8;
const SUGGESTIONS: usize = 3;

/// Report everything that keeps a pod from Ready
///
/// Checks every layer at once, in the order that a pod meets them: admission, scheduling, claims, attach,
/// mount, chown, image, init containers, start and probes. It only reads, and needs no agent; with one, it
/// adds a chown's progress and time left. For a Ready pod it shows where the startup time went.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  chownwatch why web-0 -n shop     One pod
  chownwatch why deploy/web        A workload, even one that has no pod yet
  chownwatch why -n shop           Everything in a namespace that is not Ready
  chownwatch why -l app=web -A     The same, by label
  chownwatch why job/backup -o json | jq -r '.causes[].code'

Exit status: 0 Ready; 1 not Ready; 2 could not run.")]
pub struct Args {
    /// A pod, or a Deployment, StatefulSet, DaemonSet, ReplicaSet, Job or CronJob [default: all that are not Ready]
    #[arg(value_name = "NAME|KIND/NAME")]
    target: Option<String>,
    /// The name, if the kind was given alone
    #[arg(hide = true)]
    name: Option<String>,
    /// Only the pods and workloads with these labels, as in app=web,tier!=db
    #[arg(short = 'l', long, value_name = "LABELS", conflicts_with = "target")]
    selector: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    cluster: ClusterArgs,
}

/// The answer when no target is named.
#[derive(Serialize)]
struct Overview {
    /// Null for all namespaces.
    namespace: Option<String>,
    pods: usize,
    /// Of the workloads that are in trouble.
    diagnoses: Vec<Diagnosis>,
    /// How many more may be.
    unexamined: usize,
    unchecked: BTreeSet<Unchecked>,
}

pub(super) fn run(args: Args) -> anyhow::Result<Status> {
    let Some(target) = &args.target else {
        let overview = block_on(survey(&args.cluster, args.selector.as_deref()))?;
        args.output.print(&overview, |out| render::overview(out, &overview))?;
        return Ok(Status::fine_if(overview.diagnoses.is_empty() && overview.unexamined == 0));
    };
    let (kind, name) = match (&args.name, target.split_once('/')) {
        (None, None) => (None, target.as_str()),
        (None, Some((kind, name))) => (Some(kind), name),
        (Some(name), None) => (Some(target.as_str()), name.as_str()),
        (Some(_), Some(_)) => bail!("give one pod or workload at a time"),
    };
    let unknown = |word| {
        anyhow!(
            "\"{word}\" is not pod, deployment, statefulset, daemonset, replicaset, job or cronjob; name one of its pods"
        )
    };
    let kind = kind.map(|word| Kind::parse(word).ok_or_else(|| unknown(word))).transpose()?;
    ensure!(!name.trim_matches('.').is_empty(), "the {} has no name", kind.unwrap_or_default().name());
    let diagnosis = block_on(async {
        let client = args.cluster.connect().await?;
        let target = find(&client, args.cluster.namespace(&client), kind, name).await?;
        let mut diagnosis = examine(&client, &args.cluster, &[target]).await.remove(0);
        if diagnosis.name != name {
            // What was asked about is not Ready, whatever the rest of its StatefulSet is.
            diagnosis.ready = false;
            diagnosis.notes.insert(0, format!("Its pod {name} does not exist."));
        }
        Ok(diagnosis)
    })?;
    args.output.print(&diagnosis, |out| render::diagnosis(out, &diagnosis))?;
    Ok(Status::fine_if(diagnosis.is_fine()))
}

async fn survey(cluster: &ClusterArgs, selector: Option<&str>) -> anyhow::Result<Overview> {
    let client = cluster.connect().await?;
    let namespace = cluster.namespace(&client);
    let survey = search::survey(&client, namespace, selector.unwrap_or_default(), Time::now())
        .await
        .context("cannot list the pods")?;
    let labelled = selector.map(|labels| format!(" with {labels}")).unwrap_or_default();
    ensure!(
        survey.pods + survey.workloads > 0,
        "there are no pods or workloads{labelled} in {}",
        scope(namespace)
    );
    let fetches =
        stream::iter(survey.suspects.iter().take(MOST_EXAMINED)).map(|address| fetch(&client, address));
    let targets: Vec<_> = fetches.buffered(AT_ONCE).try_collect().await?;
    let mut diagnoses = examine(&client, cluster, &Vec::from_iter(targets.into_iter().flatten())).await;
    let unchecked = diagnoses.iter().flat_map(|it| it.unchecked.clone()).chain(survey.unchecked).collect();
    diagnoses.retain(|diagnosis| !diagnosis.is_fine());
    let unexamined = survey.suspects.len().saturating_sub(MOST_EXAMINED);
    Ok(Overview {
        namespace: namespace.map(str::to_owned),
        pods: survey.pods,
        diagnoses,
        unexamined,
        unchecked,
    })
}

fn scope(namespace: Option<&str>) -> String {
    namespace.map_or("any namespace".into(), |name| format!("namespace {name}"))
}

async fn fetch(
    client: &Client,
    Address { namespace, kind, name }: &Address,
) -> anyhow::Result<Option<Target>> {
    let target = Target::fetch(client, *kind, namespace, name).await;
    target.with_context(|| format!("cannot read {} \"{name}\" in namespace {namespace}", kind.name()))
}

/// A name with no kind is a pod's or, failing that, a workload's. A pod that a StatefulSet has yet to create gives the set.
async fn find(
    client: &Client,
    namespace: Option<&str>,
    kind: Option<Kind>,
    name: &str,
) -> anyhow::Result<Target> {
    let likely = kind.unwrap_or(Kind::Pod);
    if let Some(namespace) = namespace
        && let Some(target) =
            fetch(client, &Address { namespace: namespace.into(), kind: likely, name: name.into() }).await?
    {
        return Ok(target);
    }
    let all = search::everything(client, namespace).await?;
    let named = |kind: Option<Kind>, name: &str| -> Vec<_> {
        all.iter().filter(|it| it.name == name && kind.is_none_or(|kind| kind == it.kind)).collect()
    };
    let mut matches = named(Some(likely), name);
    if matches.is_empty() {
        matches = named(kind, name);
    }
    let is_unborn = matches.is_empty() && likely == Kind::Pod;
    if is_unborn && let Some((set, _)) = name.rsplit_once('-') {
        matches = named(Some(Kind::StatefulSet), set);
    }
    let spelt = |it: &Address| {
        let elsewhere =
            if namespace == Some(&it.namespace) { String::new() } else { format!(" -n {}", it.namespace) };
        format!("{}/{}{elsewhere}", it.kind.name().to_lowercase(), it.name)
    };
    match matches[..] {
        [] => {}
        [only] => {
            let target = fetch(client, only)
                .await?
                .filter(|it| !is_unborn || it.controller.ordinal_of(name).is_some());
            if let Some(target) = target {
                return Ok(target);
            }
        }
        _ => bail!(
            "\"{name}\" could be any of these: {}",
            Vec::from_iter(matches.into_iter().map(spelt)).join(", ")
        ),
    }
    let mut suggestions: Vec<_> =
        near(name, all.iter().map(|it| (it.name.as_str(), it))).into_iter().map(spelt).collect();
    if namespace.is_some() {
        let elsewhere = search::namesakes(client, likely, name).await.unwrap_or_default();
        suggestions.splice(..0, elsewhere.iter().map(spelt));
    }
    suggestions.truncate(SUGGESTIONS);
    let hint = if suggestions.is_empty() {
        String::new()
    } else {
        format!("\nDid you mean {}?", suggestions.join(", or "))
    };
    bail!(
        "there is no {} \"{name}\" in {}{hint}",
        kind.map_or("pod or workload", Kind::name),
        scope(namespace)
    )
}

async fn examine(client: &Client, cluster: &ClusterArgs, targets: &[Target]) -> Vec<Diagnosis> {
    let snapshot = target::read(client, targets).await;
    let context = Context { cluster: &snapshot, reports: &[], now: Time::now(), aim: cluster.aim() };
    let waiting =
        targets.iter().flat_map(Target::examined).filter(|pod| why::may_wait_for_chown(pod, context));
    let (reports, unasked) =
        ask_agents(client, cluster, waiting.filter_map(|pod| pod.node()).collect()).await;
    let diagnose = |target| {
        let mut diagnosis = why::diagnose(target, Context { reports: &reports, ..context });
        if diagnosis.causes.iter().any(|cause| matches!(cause.code, Code::ChownInProgress | Code::Starting)) {
            let gaps = unasked
                .iter()
                .map(|reason| Unchecked { what: "chown progress".into(), reason: reason.clone() });
            diagnosis.unchecked.extend(gaps);
        }
        diagnosis
    };
    targets.iter().map(diagnose).collect()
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

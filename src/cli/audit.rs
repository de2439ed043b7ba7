//! `chownwatch audit`

mod ci;
mod render;

use std::path::PathBuf;

use anyhow::Context as _;
use kube::Client;

use super::Status;
use super::cluster::{ClusterArgs, block_on};
use super::output::{self, to_stdout};
use crate::cluster::agents::Answers;
use crate::cluster::list::Query;
use crate::cluster::manifests::{self, Bundle};
use crate::cluster::snapshot::{Reader, Snapshot};
use crate::diagnose::audit::{self, Acceptance, Audit, Severity};
use crate::diagnose::preflight;
use crate::diagnose::why::Context;
use crate::report;
use crate::time::Time;

/// List the workloads that pay for a chown at each start, with the fix for each
///
/// Where agents run, workloads are ranked by forecast. Without them, the API alone says which chowns to
/// expect. With -f it checks manifests, also for whatever else would keep their pods from starting. Fixes are
/// printed, never applied.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  chownwatch audit -A                 The whole cluster, costliest first
  chownwatch audit -n shop -o json    One namespace, for a script
  chownwatch audit -f deploy/         Check manifests before they are applied
  helm template . | chownwatch audit -f - --fail-on error -o github

Exit status: 0 no findings that fail; 1 some; 2 could not run.")]
pub struct Args {
    /// Check these manifests instead: files, folders, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", num_args = 1..)]
    files: Vec<PathBuf>,
    /// The least severity that makes the exit status 1
    #[arg(long, value_enum, value_name = "SEVERITY", default_value_t = FailOn::Note)]
    fail_on: FailOn,
    /// A YAML list of findings to accept, each with a code, and any of workload, namespace, source and reason
    #[arg(long, value_name = "FILE")]
    accept: Vec<PathBuf>,
    /// Output format
    #[arg(short = 'o', long = "output", value_enum, default_value_t = Format::Text)]
    format: Format,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FailOn {
    Note,
    Warning,
    Error,
    Never,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Sarif,
    Github,
}

pub(super) fn run(args: Args) -> anyhow::Result<Status> {
    let mut accepted = Vec::new();
    for path in &args.accept {
        accepted.extend(manifests::read_value::<Vec<Acceptance>>(path)?);
    }
    let mut audit = match &args.files[..] {
        [] => block_on(of_cluster(&args.cluster))?,
        paths => block_on(of_manifests(paths, &args.cluster))?,
    };
    audit.accept(&accepted);
    to_stdout(|out| match args.format {
        Format::Text => render::report(out, &audit),
        Format::Json => output::json(out, &audit),
        Format::Sarif => ci::sarif(out, &audit),
        Format::Github => ci::github(out, &audit),
    })?;
    let least = match args.fail_on {
        FailOn::Note => Severity::Note,
        FailOn::Warning => Severity::Warning,
        FailOn::Error => Severity::Error,
        FailOn::Never => return Ok(Status::Fine),
    };
    Ok(Status::fine_if(audit.findings.iter().all(|finding| finding.severity < least)))
}

async fn of_cluster(cluster: &ClusterArgs) -> anyhow::Result<Audit> {
    let client = cluster.connect().await?;
    let (reader, mut snapshot, namespace) =
        (Reader::new(&client), Snapshot::default(), cluster.namespace(&client));
    let pods = reader.pods("pods", namespace, |pod| !pod.volumes.is_empty());
    let (has_workloads, pods, answers) =
        futures::join!(reader.workloads(&mut snapshot, namespace), pods, cluster.ask_agents(&client));
    reader.finish(&mut snapshot).context("cannot list the workloads")?;
    let scope = namespace.map_or("all namespaces".into(), |name| format!("namespace {name}"));
    anyhow::ensure!(has_workloads || pods.is_some(), "you may not list pods or workloads in {scope}");
    snapshot.pods = pods.unwrap_or_default();
    let unasked = answers.as_ref().err().map(unasked);
    let Answers { reports, silent } = answers.unwrap_or_default();

    let mut audit = audit::cluster(&snapshot, &Vec::from_iter(report::volumes(reports)), cluster.aim());
    audit.namespace = namespace.map(str::to_owned);
    audit.skipped.extend(unasked);
    Ok(Audit { silent_agents: silent, ..audit })
}

async fn of_manifests(paths: &[PathBuf], cluster: &ClusterArgs) -> anyhow::Result<Audit> {
    let connected = cluster.connect().await;
    let namespace = cluster.namespace.as_deref().or(connected.as_ref().ok().map(Client::default_namespace));
    let mut snapshot = Snapshot::default();
    let mut bundle = Bundle::read(paths, namespace.unwrap_or("default"), &mut snapshot)?;
    let (answers, gap) = match answering(connected).await {
        Ok(client) => {
            let reader = Reader::new(&client);
            let ask = async {
                if bundle.may_walk { cluster.ask_agents(&client).await } else { Ok(Answers::default()) }
            };
            let ((), answers) =
                futures::join!(reader.surroundings(&mut snapshot, &bundle.needs, bundle.namespace()), ask);
            // Whatever failed is listed as not checked.
            let _ = reader.finish(&mut snapshot);
            let gap = answers.as_ref().err().map(unasked);
            (answers.unwrap_or_default(), gap)
        }
        Err(error) if cluster.is_named() => return Err(error),
        Err(error) => {
            let gap = format!(
                "whether pods fit the nodes and the namespace's limits, and real usage, for want of a cluster ({error})"
            );
            (Answers::default(), Some(gap))
        }
    };
    bundle.complete(&mut snapshot);
    let volumes = Vec::from_iter(report::volumes(answers.reports));
    let mut audit = preflight::audit(
        &bundle,
        &volumes,
        Context { cluster: &snapshot, reports: &[], now: Time::now(), aim: cluster.aim() },
    );
    audit.skipped.extend(gap);
    Ok(Audit { silent_agents: answers.silent, ..audit })
}

fn unasked(error: &anyhow::Error) -> String {
    format!(
        "how long each chown takes, and whether OnRootMismatch really skips it: {}",
        super::explain(error)
    )
}

async fn answering(connected: anyhow::Result<Client>) -> anyhow::Result<Client> {
    let client = connected?;
    // Unlike /version, this needs valid credentials.
    Query::at("/api").text(&client).await?;
    Ok(client)
}

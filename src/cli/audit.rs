//! `chownwatch audit`

mod files;
mod render;

use std::path::PathBuf;

use anyhow::Context;

use super::Status;
use super::cluster::{ClusterArgs, block_on};
use super::output::Output;
use crate::cluster::agents::{self, Answers};
use crate::cluster::snapshot::{Reader, Snapshot};
use crate::diagnose::audit::{self, Audit};
use crate::report::{self, NodeReport};

/// List the workloads that pay for fsGroup, with the fix for each
///
/// Where agents run, workloads are ranked by forecast. Without them, the API alone says which chowns to
/// expect. Fixes are printed, never applied.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  chownwatch audit -A                           The whole cluster, costliest first
  chownwatch audit -n shop -o json              One namespace, for a script
  chownwatch audit -f deploy/                   Check manifests before they are applied
  helm template ./chart | chownwatch audit -f -

Exit status: 0 no findings; 1 findings; 2 could not run.")]
pub struct Args {
    /// Check these manifests instead: files, folders, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", num_args = 1..)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub(super) fn run(args: Args) -> anyhow::Result<Status> {
    let audit = match &args.files[..] {
        [] => block_on(examine(&args.cluster))?,
        paths => block_on(files::examine(paths, &args.cluster))?,
    };
    args.output.print(&audit, |out| render::report(out, &audit))?;
    Ok(Status::fine_if(audit.findings.is_empty()))
}

async fn examine(cluster: &ClusterArgs) -> anyhow::Result<Audit> {
    let client = cluster.connect().await?;
    let ask = async {
        let found = agents::find(&client, cluster.agent_namespace.as_deref(), None).await?;
        anyhow::ensure!(!found.is_empty(), "no agents were found");
        Ok(agents::ask::<NodeReport>(&client, &found, agents::TIMEOUT).await)
    };
    let (reader, mut snapshot, namespace) =
        (Reader::new(&client), Snapshot::default(), cluster.namespace(&client));
    let pods = reader.pods("pods", namespace, |pod| !pod.volumes.is_empty());
    let (has_workloads, pods, answers) =
        futures::join!(reader.workloads(&mut snapshot, namespace), pods, ask);
    reader.finish(&mut snapshot).context("cannot list the workloads")?;
    anyhow::ensure!(
        has_workloads || pods.is_some(),
        "you may not list pods or workloads in {}",
        namespace.unwrap_or("all namespaces")
    );
    snapshot.pods = pods.unwrap_or_default();
    let unasked = answers.as_ref().err().map(|error| {
        format!("forecasts, drift and whether OnRootMismatch really skips: {}", super::explain(error))
    });
    let Answers { reports, silent } = answers.unwrap_or_default();
    let volumes: Vec<_> = report::volumes(reports).collect();

    let mut audit = audit::cluster(&snapshot, &volumes, cluster.aim());
    audit.namespace = namespace.map(str::to_owned);
    audit.skipped.extend(unasked);
    audit.silent_agents = silent;
    Ok(audit)
}

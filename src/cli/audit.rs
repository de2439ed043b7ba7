//! `chownwatch audit`

mod render;

use std::path::PathBuf;

use anyhow::Context;

use super::Status;
use super::cluster::{ClusterArgs, block_on};
use super::output::Output;
use crate::cluster::agents::{self, Answers};
use crate::cluster::inventory;
use crate::diagnose::audit::{self, Report, Target};

use crate::report::NodeReport;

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
    if !args.files.is_empty() {
        return super::audit_files::run(&args.files, &args.cluster, args.output);
    }
    print(&block_on(examine(&args.cluster))?, args.output)
}

pub(super) fn print(report: &Report, output: Output) -> anyhow::Result<Status> {
    output.print(report, |out| render::report(out, report))?;
    Ok(Status::fine_if(report.findings.is_empty()))
}

async fn examine(cluster: &ClusterArgs) -> anyhow::Result<Report> {
    let client = cluster.connect().await?;
    let ask = async {
        let found = agents::find(&client, cluster.agent_namespace.as_deref(), None).await?;
        anyhow::ensure!(!found.is_empty(), "no agents were found");
        Ok(agents::ask::<NodeReport>(&client, &found, agents::TIMEOUT).await)
    };
    let (inventory, answers) = futures::join!(inventory::fetch(&client, cluster.namespace(&client)), ask);
    let inventory = inventory.context("cannot list the workloads")?;
    let unasked = answers.as_ref().err().map(|error| {
        format!("forecasts, drift and whether OnRootMismatch really skips: {}", super::explain(error))
    });
    let Answers { reports, silent } = answers.unwrap_or_default();
    let volumes: Vec<_> = super::top::volumes(reports).collect();

    let mut report = audit::cluster(&inventory, &volumes, target(cluster));
    report.namespace = cluster.namespace(&client).map(str::to_owned);
    report.skipped.extend(unasked);
    report.silent_agents = silent;
    Ok(report)
}

pub(super) fn target(cluster: &ClusterArgs) -> Target<'_> {
    Target { context: cluster.context.as_deref(), kubeconfig: cluster.kubeconfig.as_deref() }
}

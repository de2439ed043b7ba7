//! `chownwatch audit -f`

use std::path::PathBuf;

use kube::Client;

use crate::cli::cluster::ClusterArgs;
use crate::cluster::list::Query;
use crate::cluster::manifests::{Bundle, Input};
use crate::cluster::snapshot::{Reader, Snapshot};
use crate::diagnose::audit::Audit;
use crate::diagnose::preflight;
use crate::diagnose::why::Context;
use crate::time::Time;

pub(super) async fn examine(paths: &[PathBuf], cluster: &ClusterArgs) -> anyhow::Result<Audit> {
    let input = Input::read(paths)?;
    let mut skipped: Vec<_> =
        input.passed_over.iter().map(|file| format!("{file}: not a Kubernetes object")).collect();
    let connected = cluster.connect().await;
    let namespace = cluster.namespace.as_deref().or(connected.as_ref().ok().map(Client::default_namespace));
    let mut snapshot = Snapshot::default();
    let mut bundle = Bundle::new(input.documents, namespace.unwrap_or("default"), &mut snapshot)?;
    match answering(connected).await {
        Ok(client) => {
            let reader = Reader::new(&client);
            reader.workloads(&mut snapshot, bundle.namespace()).await;
            reader.needs(&mut snapshot, &bundle.needs).await;
            reader.usage(&mut snapshot, &bundle.needs).await;
            let _ = reader.finish(&mut snapshot);
        }
        // A cluster that was asked for by name must not be left out quietly.
        Err(error)
            if cluster.context.is_some() || cluster.kubeconfig.as_ref().is_some_and(|it| !it.exists()) =>
        {
            return Err(error);
        }
        Err(error) => {
            skipped.push(format!(
                "whether pods fit the nodes, and requests against usage, for want of a cluster ({error})"
            ));
        }
    }
    bundle.add_storage(&mut snapshot);
    let context = Context { cluster: &snapshot, reports: &[], now: Time::now(), aim: cluster.aim() };
    let mut audit = preflight::audit(&bundle, context);
    audit.skipped.splice(..0, skipped);
    Ok(audit)
}

async fn answering(connected: anyhow::Result<Client>) -> anyhow::Result<Client> {
    let client = connected?;
    // Unlike /version, this needs valid credentials.
    Query::at("/api").text(&client).await?;
    Ok(client)
}

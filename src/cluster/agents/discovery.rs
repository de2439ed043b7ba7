//! Finding the agents, and telling them from pods that only wear their label.
//!
//! Anyone who may create a pod may give it any label and any owner. What a tenant cannot do is create a
//! pod in the agents' namespace or mount a directory of the host, so those decide.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1;

use crate::cluster::header::{Header, present};
use crate::cluster::list::{Query, ReadError};
use crate::cluster::slim;

const LABEL: &str = "app.kubernetes.io/name=chownwatch";
const USUAL_NAMESPACE: &str = "chownwatch";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Agent {
    pub node: String,
    pub namespace: String,
    pub pod: String,
    pub(super) port: i32,
    pub(super) running: bool,
    terminating: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum FindError {
    #[error("you may not list pods in namespace {0}, so the agents cannot be found")]
    Forbidden(String),
    #[error(
        "no agents are visible in namespace {USUAL_NAMESPACE}, and you may not list pods in all namespaces; \
         if they run elsewhere, pass --agent-namespace"
    )]
    OutOfSight,
    #[error("agents run in several namespaces ({0}); choose one with --agent-namespace")]
    Ambiguous(String),
    #[error("cannot list the agents' pods")]
    List(#[source] ReadError),
}

/// The agent of each node, or of `node` alone. None are found where none are installed.
///
/// Without `namespace`, the usual one is tried first and the whole cluster after it.
pub async fn find(
    client: &kube::Client,
    namespace: Option<&str>,
    node: Option<&str>,
) -> Result<Vec<Agent>, FindError> {
    let mut agents = match namespace {
        Some(_) => candidates(client, namespace).await?,
        None => anywhere(client).await?,
    };
    // Narrowed only now, so that a lookalike cannot stand in on a node that has no agent.
    agents.retain(|agent| node.is_none_or(|node| agent.node == node));
    // During an update a node may have two.
    agents.sort_by(|a, b| (&a.node, !a.running, a.terminating).cmp(&(&b.node, !b.running, b.terminating)));
    agents.dedup_by(|later, first| later.node == first.node);
    Ok(agents)
}

async fn anywhere(client: &kube::Client) -> Result<Vec<Agent>, FindError> {
    match candidates(client, Some(USUAL_NAMESPACE)).await {
        Ok(agents) if agents.is_empty() => {}
        Err(FindError::Forbidden(_)) => {}
        found => return found,
    }
    let agents = candidates(client, None).await?;
    let namespaces: BTreeSet<_> = agents.iter().map(|agent| agent.namespace.as_str()).collect();
    if namespaces.len() > 1 {
        return Err(FindError::Ambiguous(Vec::from_iter(namespaces).join(", ")));
    }
    Ok(agents)
}

async fn candidates(client: &kube::Client, namespace: Option<&str>) -> Result<Vec<Agent>, FindError> {
    let mut agents = Vec::new();
    match Query::of::<v1::Pod>(namespace)
        .labels(LABEL)
        .each_pod(client, |pod| agents.extend(agent(pod)))
        .await
    {
        Ok(()) => Ok(agents),
        Err(ReadError::Forbidden(_)) => {
            Err(namespace.map_or(FindError::OutOfSight, |name| FindError::Forbidden(name.to_owned())))
        }
        Err(error) => Err(FindError::List(error)),
    }
}

fn agent(slim::Pod { metadata, spec, status }: slim::Pod) -> Option<Agent> {
    let header = Header::of(&metadata);
    let sees_host = spec.volumes.iter().any(|volume| volume.source.host_path.is_some());
    if !sees_host || header.owner?.workload.kind != "DaemonSet" {
        return None;
    }
    let mut ports = spec.containers.iter().flat_map(|container| &container.ports);
    Some(Agent {
        port: ports.find(|port| port.name == "http")?.container_port,
        node: present(spec.node_name)?,
        namespace: header.namespace,
        pod: header.name,
        running: status.phase == "Running",
        terminating: header.deleted.is_some(),
    })
}

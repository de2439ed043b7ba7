//! The Kubernetes API, and the one model of it that the agent and every command share.
//!
//! Objects are reduced as they arrive, from the API server or from manifests, to the plain types in [`pod`],
//! [`controller`], [`claim`] and [`machine`]. A [`snapshot`] holds those that a command needs.

pub mod agents;
pub mod claim;
pub mod controller;
pub mod event;
pub mod header;
pub mod list;
pub mod machine;
pub mod manifests;
pub mod node;
pub mod pod;
pub mod requests;
pub mod retry;
pub mod slim;
pub mod snapshot;
pub mod stated;
pub mod storage;
pub mod whole_pod;
pub mod workload;
pub mod writer;

use std::path::Path;
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot load the kubeconfig")]
    Kubeconfig(#[from] KubeconfigError),
    #[error("no cluster is configured: set KUBECONFIG or pass --kubeconfig")]
    Unconfigured(#[from] kube::config::InferConfigError),
    #[error("cannot set up the API client")]
    Client(#[from] Box<kube::Error>),
}

/// It sends no request.
pub fn client(config: kube::Config) -> Result<kube::Client, ConnectError> {
    Ok(config.try_into().map_err(Box::new)?)
}

/// Finds the cluster as kubectl does: the named file, else `KUBECONFIG`, else the home directory's,
/// else the pod's service account.
pub async fn configure(
    kubeconfig: Option<&Path>,
    context: Option<&str>,
) -> Result<kube::Config, ConnectError> {
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..Default::default() };
    let mut config = match (kubeconfig, context) {
        (Some(file), _) => {
            kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?
        }
        (None, Some(_)) => kube::Config::from_kubeconfig(&options).await?,
        (None, None) => kube::Config::infer().await?,
    };
    config.connect_timeout = Some(Duration::from_secs(10));
    // Callers choose what to retry; the client's own retries would hide an outage for minutes.
    config.default_retry = false;
    Ok(config)
}

/// Whether a name is safe to put in a URL. The API lets a pod give any string as its claim or owner.
pub fn is_object_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.len() <= 253
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}

//! The flags that choose a cluster, as kubectl has them.

use std::path::PathBuf;

use crate::diagnose::aim::Aim;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// Namespace [default: the context's]
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Kubeconfig context to use
    #[arg(long)]
    pub context: Option<String>,
    /// Kubeconfig file [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Namespace of the agents [default: chownwatch, else wherever they are found]
    #[arg(long, env = "CHOWNWATCH_AGENT_NAMESPACE", value_name = "NAMESPACE")]
    pub agent_namespace: Option<String>,
}

impl ClusterArgs {
    pub async fn connect(&self) -> anyhow::Result<kube::Client> {
        Ok(crate::cluster::connect(self.kubeconfig.as_deref(), self.context.as_deref()).await?)
    }

    pub fn aim(&self) -> Aim<'_> {
        Aim { context: self.context.as_deref(), kubeconfig: self.kubeconfig.as_deref() }
    }

    /// The namespace to look in, or `None` for all of them.
    pub fn namespace<'a>(&'a self, client: &'a kube::Client) -> Option<&'a str> {
        (!self.all_namespaces).then(|| self.namespace.as_deref().unwrap_or(client.default_namespace()))
    }
}

pub fn block_on<T>(task: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(task);
    // A name lookup that is still blocked must not delay the exit.
    runtime.shutdown_background();
    result
}

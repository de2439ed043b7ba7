//! The flags that choose a cluster, as kubectl has them.

use std::path::PathBuf;

use crate::cluster;
use crate::cluster::agents::{self, Answers};
use crate::diagnose::aim::Aim;
use crate::report::NodeReport;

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
    /// User to act as
    #[arg(long = "as", value_name = "USER")]
    user: Option<String>,
    /// Group to act as; repeatable
    #[arg(long = "as-group", value_name = "GROUP", requires = "user")]
    groups: Vec<String>,
    /// Namespace of the agents [default: chownwatch, else wherever they are found]
    #[arg(long, env = "CHOWNWATCH_AGENT_NAMESPACE", value_name = "NAMESPACE")]
    pub agent_namespace: Option<String>,
}

impl ClusterArgs {
    pub async fn connect(&self) -> anyhow::Result<kube::Client> {
        let mut config = cluster::configure(self.kubeconfig.as_deref(), self.context.as_deref()).await?;
        if self.user.is_some() {
            config.auth_info.impersonate = self.user.clone();
            config.auth_info.impersonate_groups = Some(self.groups.clone());
        }
        Ok(cluster::client(config)?)
    }

    /// Whether the user named the cluster, and so would not expect it to be left out.
    pub fn is_named(&self) -> bool {
        self.context.is_some()
            || self.user.is_some()
            || self.kubeconfig.as_ref().is_some_and(|file| !file.exists())
    }

    /// What every agent says.
    pub async fn ask_agents(&self, client: &kube::Client) -> anyhow::Result<Answers<NodeReport>> {
        let found = agents::find(client, self.agent_namespace.as_deref(), None).await?;
        anyhow::ensure!(!found.is_empty(), "no agents were found");
        Ok(agents::ask(client, &found, agents::TIMEOUT).await)
    }

    pub fn aim(&self) -> Aim<'_> {
        Aim {
            context: self.context.as_deref(),
            kubeconfig: self.kubeconfig.as_deref(),
            user: self.user.as_deref(),
            groups: &self.groups,
        }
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

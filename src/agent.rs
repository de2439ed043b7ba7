//! The running daemon.
//!
//! One thread runs the tracker, the API client and the HTTP server. It never touches a volume: that is
//! left to worker threads, which a hung mount can trap without stopping anything else.

mod daemon;
pub mod events;
pub mod follow;
mod http;
mod listen;
mod memory;
pub mod metrics;
mod mounts;
pub mod sandbox;
mod schedule;
mod state;
mod workers;

use std::path::{Path, PathBuf};

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};

use self::follow::{LogArgs, Source};
pub use self::listen::Listen;
use crate::cluster::{self, ConnectError};

pub const PORT: u16 = 9747;

pub struct Options {
    pub node: String,
    pub listen: Listen,
    pub kubelet_root: PathBuf,
    pub kubeconfig: Option<PathBuf>,
    pub slow_threshold: f64,
    pub census_interval: f64,
    pub census_budget: u32,
    pub excluded_classes: Vec<String>,
    pub counts_object_stores: bool,
    pub watch_budget: usize,
    pub reads_ahead: bool,
    /// In bytes, if it was given.
    pub memory_limit: Option<u64>,
    pub log: LogArgs,
}

/// Runs until SIGTERM or SIGINT. It must be called on a process's only thread, to confine them all.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let pods = pods_dir(&options.kubelet_root)?;
    let source = Source::choose(&options.log)?;
    let listener = options.listen.bind()?;
    let (client, credentials) = connect(options.kubeconfig.as_deref()).await?;
    let memory_limit = options.memory_limit.unwrap_or_else(memory::own_limit);
    let confinement = sandbox::confine(&pods, &source, &credentials)?;
    if !confinement.landlock {
        tracing::warn!(
            "this kernel has no Landlock, so nothing but its own code keeps the agent from reading files"
        );
    }
    if !confinement.seccomp {
        tracing::warn!("this kernel has no seccomp filters, so the agent's system calls are not limited");
    }
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        node = options.node,
        listen = %listener.local_addr()?,
        landlock = confinement.landlock,
        seccomp = confinement.seccomp,
        read_ahead = options.reads_ahead,
        memory_limit,
        "started"
    );
    let cache_bytes = memory::for_cache(memory_limit);
    let parts = daemon::Parts { pods, source, listener, client, confinement, cache_bytes };
    tokio::select! {
        result = daemon::run(&options, parts) => result?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopped");
    Ok(())
}

/// The directory as the mount table spells it.
fn pods_dir(kubelet_root: &Path) -> anyhow::Result<PathBuf> {
    let pods = kubelet_root.join("pods");
    pods.read_dir().and_then(|_| pods.canonicalize()).with_context(|| {
        format!("cannot list {}; --kubelet-root must be the kubelet's --root-dir", pods.display())
    })
}

/// The API client, and the files that it will read again as they rotate.
async fn connect(kubeconfig: Option<&Path>) -> anyhow::Result<(Option<kube::Client>, Vec<PathBuf>)> {
    let config = match cluster::configure(kubeconfig, None).await {
        Err(ConnectError::Unconfigured(error)) if std::env::var_os("KUBECONFIG").is_none() => {
            tracing::warn!(%error, "no cluster is configured: chowns will be timed, but not tied to pods");
            return Ok((None, Vec::new()));
        }
        config => config?,
    };
    let token = config.auth_info.token_file.as_ref().map(PathBuf::from);
    let files = token.into_iter().chain(config.root_cert_file.clone()).collect();
    Ok((Some(cluster::client(config)?), files))
}

//! `chownwatch agent`

use std::path::PathBuf;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::Status;
use super::arguments::seconds;
use super::cluster::block_on;
use crate::agent::follow::LogArgs;
use crate::agent::{self, Listen, Options};
use crate::kubelet::paths::DEFAULT_ROOT;

/// Watch this node: time and forecast its chowns, serve metrics, and raise events
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  chownwatch agent --kubeconfig admin.conf
  chownwatch agent --node-name node-1 --kubelet-root /var/lib/k0s/kubelet --slow-threshold 30s")]
pub struct Args {
    /// This node's name in the cluster [default: the host name]
    #[arg(long, env = "NODE_NAME", value_name = "NAME", value_parser = node_name)]
    node_name: Option<String>,
    /// Where to serve HTTP, as IP:PORT, or PORT for every address [default: 9747]
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    listen: Option<Listen>,
    /// The kubelet's --root-dir; only its pods directory is read
    #[arg(long, value_name = "DIR", default_value = DEFAULT_ROOT)]
    kubelet_root: PathBuf,
    /// A chown this long is slow
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = seconds)]
    slow_threshold: f64,
    /// How often to count a small volume; costly and shared ones are counted less often
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = seconds)]
    census_interval: f64,
    /// Directory reads a second, for the periodic counts of all volumes together
    #[arg(long, value_name = "READS", default_value_t = 500, value_parser = clap::value_parser!(u32).range(1..))]
    census_budget: u32,
    /// Never list volumes of this storage class; repeat it, or give several with commas
    #[arg(long, value_name = "CLASS", value_delimiter = ',', value_parser = class_name)]
    exclude_class: Vec<String>,
    /// Count object stores that nothing walks, though they bill each request
    #[arg(long, value_name = "SWITCH", default_value = "off")]
    count_object_stores: Switch,
    /// The most directories to watch with inotify while volumes are being set up; 0 for none
    #[arg(long, value_name = "WATCHES", default_value_t = 2048)]
    watch_budget: usize,
    /// Shorten a chown that blocks a start, by reading the disk just ahead of the kubelet
    #[arg(long, value_name = "SWITCH", default_value = "on")]
    read_ahead: Switch,
    /// The agent's memory limit, which bounds reading ahead [default: its cgroup's, up to 256 MiB]
    #[arg(long, env = "MEMORY_LIMIT", value_name = "BYTES")]
    memory_limit: Option<u64>,
    /// Kubeconfig file [default: $KUBECONFIG, else ~/.kube/config, else the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// How much the agent itself logs: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value_t = Level::INFO)]
    log_level: Level,
    #[command(flatten, next_help_heading = "The kubelet's log")]
    log: LogArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Switch {
    On,
    Off,
}

fn address(text: &str) -> Result<Listen, &'static str> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
        return Ok(Listen::Port(port));
    }
    text.parse()
        .map(Listen::Address)
        .map_err(|_| "expected an address such as 127.0.0.1:9747, [::]:9747 or 9747")
}

fn node_name(text: &str) -> Result<String, &'static str> {
    crate::cluster::is_object_name(text)
        .then(|| text.into())
        .ok_or("expected a name as `kubectl get nodes` shows it")
}

fn class_name(text: &str) -> Result<String, &'static str> {
    crate::cluster::is_object_name(text.trim())
        .then(|| text.trim().into())
        .ok_or("expected a name as `kubectl get storageclasses` shows it")
}

pub(super) fn run(args: Args) -> anyhow::Result<Status> {
    // The libraries log each failure that the agent reports itself, and at debug level their requests.
    let ours = Targets::new().with_target("chownwatch", args.log_level);
    let json = tracing_subscriber::fmt::layer().json().flatten_event(true).with_target(false);
    tracing_subscriber::registry().with(json.with_writer(std::io::stderr)).with(ours).init();
    #[cfg(target_env = "gnu")]
    // SAFETY: no other thread exists yet. Each arena would keep its own share of what a census has freed.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
    }
    let host_name = || rustix::system::uname().nodename().to_string_lossy().to_lowercase();
    block_on(agent::run(Options {
        node: args.node_name.unwrap_or_else(host_name),
        listen: args.listen.unwrap_or(Listen::Port(agent::PORT)),
        kubelet_root: args.kubelet_root,
        kubeconfig: args.kubeconfig,
        slow_threshold: args.slow_threshold,
        census_interval: args.census_interval,
        census_budget: args.census_budget,
        excluded_classes: args.exclude_class,
        counts_object_stores: args.count_object_stores == Switch::On,
        watch_budget: args.watch_budget,
        reads_ahead: args.read_ahead == Switch::On,
        memory_limit: args.memory_limit,
        log: args.log,
    }))?;
    Ok(Status::Fine)
}

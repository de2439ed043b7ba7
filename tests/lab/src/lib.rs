//! A real one-node Kubernetes cluster, slow storage and measuring tools to test chownwatch on.
//!
//! ```no_run
//! use lab::{Driver, Node, Options, Pod, Volume, tree};
//! use std::time::Duration;
//!
//! # fn main() -> anyhow::Result<()> {
//! // Without root this prints why the test is skipped, and gives `None`.
//! let Some(node) = Node::boot(Options::default().kubelet_flag("--v=2"))? else { return Ok(()) };
//! let agent = node.agent(&["--slow-threshold=1s"])?;
//!
//! let storage = node.slow_fs(Duration::from_millis(1))?;
//! let entries = tree::balanced(storage.backing(), 1000)?;
//! let driver = node.driver(Driver::new("slow.lab"))?;
//! node.apply(&Volume::csi("data", &driver, storage.path()).objects())?;
//! node.apply(&[Pod::new("app").claim("data").fs_group(1000).object()])?;
//! node.wait_ready("default", "app")?;
//!
//! let truth = node.chown_timer(&driver.plugin())?;
//! let seen = agent.metrics()?.value("chownwatch_volume_last_chown_seconds", &[("persistentvolumeclaim", "data")]);
//! # Ok(()) }
//! ```
//!
//! | For | Use |
//! |---|---|
//! | A cluster | [`Node::boot`], or [`Node::shared`] for the tests of one file. A node is `Sync`, and any number run at once |
//! | Programs and code on it | [`Node::command`], [`Node::chownwatch`], [`Node::spawn`], [`Node::enter`], [`Run`] |
//! | Its API | [`Node::kubectl`], [`Node::apply`], [`Node::get`], [`Node::api`], [`Node::events`], [`wait_for`] |
//! | Its kubelet | [`Node::chown_timer`], [`Node::kubelet_log`], [`Node::restart_kubelet`] |
//! | Volumes and pods | [`Node::driver`], [`Volume`], [`Pod`] |
//! | Storage | [`Node::dir`], [`Node::slow_fs`], [`Node::disk`]; with no node, [`private_mounts`], [`SlowFs`], [`Disk`], [`CloudDisk`] |
//! | The agent | [`Node::agent`] runs it as a process, and [`Node::deploy_agent`] as the DaemonSet |
//! | Real NFS and SMB, and cgroup v2 alone | [`guest`], and the tests in `tests/guest/` |
//! | Inputs and measurements | [`tree`], [`Metrics`], [`Node::prometheus`], [`timing`] |
//!
//! The node shares the host's files, except `/run`, `/var/lib` and `/var/log`. A mount made on the node is
//! seen only there: by its commands, and inside [`Node::enter`].
//!
//! It has run on Debian 12 and 13 with hybrid cgroups, and in the guest with cgroup v2 alone.
//!
//! Everything that needs cleaning up belongs to a helper process that waits for a pipe from this process to
//! close, so a panic, Ctrl-C or SIGKILL cleans up as a return does. The helpers are subcommands of the `lab`
//! binary: `cargo test` builds it, and a benchmark needs `cargo build --bins` first.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `CHOWNWATCH_BIN` | The binary under test; by default `target/debug/chownwatch` |
//! | `KUBE_BIN` | A folder with the kubelet, kubectl and the control plane, instead of a download |
//! | `LAB_KUBELET` | The default kubelet version, such as `1.29.4` |
//! | `LAB_ACCEL` | qemu's accelerator for the guest; by default `tcg`, which is software emulation |
//! | `LAB_CACHE` | Where downloads and images are kept; by default `~/.cache/chownwatch-lab` |

mod agent;
mod cloud_disk;
mod command;
mod disk;
mod driver;
pub mod guest;
pub mod http;
pub mod image;
mod metrics;
mod namespace;
mod node;
mod objects;
mod process;
mod prometheus;
mod scratch;
pub mod slowfs;
pub mod timing;
pub mod tools;
pub mod tree;
mod wait;
pub mod walkers;

pub use agent::{Agent, Endpoint};
pub use cloud_disk::{CloudDisk, Speed};
pub use command::Run;
pub use disk::Disk;
pub use driver::Driver;
pub use metrics::{Metrics, Sample};
pub use namespace::{is_root_or_skip, private_mounts};
pub use node::{BUSYBOX, ChownTimer, NODE_IP, NODE_NAME, Node, Options};
pub use objects::{Pod, Volume};
pub use process::Process;
pub use prometheus::Prometheus;
pub use scratch::Scratch;
pub use slowfs::SlowFs;
pub use tools::{chownwatch_bin, repository};
pub use wait::{wait_for, wait_up_to};

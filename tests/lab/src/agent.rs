//! The agent, run directly on a node or deployed as the DaemonSet.

use std::ops::Deref;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{Metrics, NODE_IP, NODE_NAME, Node, Process, Run, http, image, repository, tools, wait_for};

/// A running `chownwatch agent`. Killed when dropped; a panicking test prints its log.
pub struct Agent<'a> {
    endpoint: Endpoint<'a>,
    pub process: Process,
}

/// An agent's HTTP interface.
pub struct Endpoint<'a> {
    node: &'a Node,
    /// Where it listens, as `IP:PORT`.
    pub address: String,
}

impl Node {
    /// Starts an agent with these flags, on a port of its own, and waits until it is ready.
    pub fn agent(&self, flags: &[&str]) -> Result<Agent<'_>> {
        self.spawn_agent(flags)?.ready()
    }

    /// Starts the agent of another build than the one under test.
    pub fn agent_of(&self, binary: &Path) -> Result<Agent<'_>> {
        self.spawn_agent_of(binary, &[])?.ready()
    }

    /// [`Node::agent`] without the wait.
    pub fn spawn_agent(&self, flags: &[&str]) -> Result<Agent<'_>> {
        self.spawn_agent_of(&tools::chownwatch_bin(), flags)
    }

    fn spawn_agent_of(&self, binary: &Path, flags: &[&str]) -> Result<Agent<'_>> {
        static PORT: AtomicU16 = AtomicU16::new(19747);
        let address = format!("{NODE_IP}:{}", PORT.fetch_add(1, Ordering::Relaxed));
        let mut command = self.command(binary);
        command.args(["agent", "--listen", &address]);
        let process = self.spawn(command.args(flags).env("NODE_NAME", NODE_NAME))?;
        Ok(Agent { endpoint: Endpoint { node: self, address }, process })
    }

    /// Builds the image around the binary under test, and loads it under the name that the manifests use.
    pub fn load_agent_image(&self) -> Result<()> {
        self.import_image(&image::with_binary_under_test()?)
    }

    /// Installs the DaemonSet with `kubectl apply -k manifests`, and waits until its pod is Ready.
    pub fn deploy_agent(&self) -> Result<Endpoint<'_>> {
        self.load_agent_image()?;
        self.command("kubectl").args(["apply", "--kustomize"]).arg(repository().join("manifests")).text()?;
        self.deployed_agent()
    }

    /// Waits for a Ready agent pod in the namespace `chownwatch`.
    pub fn deployed_agent(&self) -> Result<Endpoint<'_>> {
        let pod = self.wait_ready_matching("chownwatch", "app.kubernetes.io/name=chownwatch")?;
        let ip = pod["status"]["podIP"].as_str().context("the pod has no address")?;
        Ok(Endpoint { node: self, address: format!("{ip}:9747") })
    }

    /// helm, to run on the node.
    pub fn helm(&self, arguments: &[&str]) -> Result<Command> {
        let mut command = self.command(tools::fetch(&["helm"])?.join("helm"));
        command.args(arguments).current_dir(repository());
        Ok(command)
    }
}

impl Endpoint<'_> {
    pub fn get(&self, path: &str) -> Result<http::Response> {
        self.node.http_get(&format!("http://{}{path}", self.address))
    }

    pub fn metrics(&self) -> Result<Metrics> {
        Metrics::parse(&self.get("/metrics")?.text()?)
    }

    /// Waits until the agent has such a series, and gives its value.
    pub fn wait_metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        wait_for(&format!("{name} with {labels:?}"), || Ok(self.metrics()?.value(name, labels)))
    }

    /// The body of `/api/v1/volumes`.
    pub fn volumes(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.get("/api/v1/volumes")?.text()?)?)
    }
}

impl<'a> Deref for Agent<'a> {
    type Target = Endpoint<'a>;

    fn deref(&self) -> &Endpoint<'a> {
        &self.endpoint
    }
}

impl Agent<'_> {
    fn ready(self) -> Result<Self> {
        wait_for("the agent to be ready", || self.get("/readyz")?.text().map(Some))
            .with_context(|| self.process.log())?;
        Ok(self)
    }

    /// [`Endpoint::wait_metric`], with the agent's log in the error.
    pub fn wait_metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        self.endpoint.wait_metric(name, labels).with_context(|| self.process.log())
    }

    /// How many of its descriptors are on pods' volumes.
    pub fn volume_descriptors(&self) -> Result<usize> {
        let links = std::fs::read_dir(format!("/proc/{}/fd", self.process.pid()?))?;
        let targets = links.filter_map(|link| std::fs::read_link(link.ok()?.path()).ok());
        Ok(targets.filter(|target| target.to_string_lossy().contains("/volumes/kubernetes.io~")).count())
    }

    /// The JSON lines that it has logged so far.
    pub fn log(&self) -> Vec<Value> {
        self.process.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}

impl Drop for Agent<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the agent's log\n{}", self.process.log());
        }
    }
}

//! A CSI node plugin that binds folders. `lab::Driver` lists what a volume can ask of it.
//!
//! One socket in the kubelet's registry serves both registration and the node service.

mod grpc;
mod messages;

use std::collections::HashMap;
use std::fs;
use std::os::unix::net::UnixListener;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use prost::Message;
use rustix::mount::{MountFlags, UnmountFlags, mount_bind_recursive, mount_remount, unmount};

use self::messages::{Capabilities, Capability, NodeInfo, PluginInfo, Publish, Rpc, Stage, Unpublish};

const REGISTRY: &str = "/var/lib/kubelet/plugins_registry";

#[derive(clap::Args)]
pub struct Plugin {
    name: String,
    #[arg(long)]
    mount_group: bool,
}

impl Plugin {
    pub fn serve(&self) -> Result<()> {
        let listener = UnixListener::bind(format!("{REGISTRY}/{}.sock", self.name))?;
        // The kubelet connects anew for each call, so a slow call holds up no other.
        std::thread::scope(|scope| {
            loop {
                let (socket, _) = listener.accept()?;
                scope.spawn(move || {
                    if let Err(error) = grpc::serve(&socket, |method, request| self.answer(method, request)) {
                        eprintln!("{error:#}");
                    }
                });
            }
        })
    }

    fn answer(&self, method: &str, request: &[u8]) -> Result<Vec<u8>> {
        match method {
            "GetInfo" => return Ok(self.info().encode_to_vec()),
            "NodeGetInfo" => return Ok(NodeInfo { node_id: lab::NODE_NAME.into() }.encode_to_vec()),
            "NodeGetCapabilities" => return Ok(self.capabilities().encode_to_vec()),
            "NodeStageVolume" => misbehave("stage", &Stage::decode(request)?.attributes)?,
            "NodePublishVolume" => {
                let request = Publish::decode(request)?;
                publish(&request)?;
                log_publication(&request.target)?;
            }
            "NodeUnpublishVolume" => unpublish(Unpublish::decode(request)?)?,
            "NodeUnstageVolume" | "NotifyRegistrationStatus" => {}
            _ => bail!("{method} is not implemented"),
        }
        Ok(Vec::new())
    }

    fn info(&self) -> PluginInfo {
        PluginInfo {
            kind: "CSIPlugin".into(),
            name: self.name.clone(),
            supported_versions: vec!["1.0.0".into()],
        }
    }

    fn capabilities(&self) -> Capabilities {
        let kinds =
            [Some(messages::STAGE_UNSTAGE_VOLUME), self.mount_group.then_some(messages::VOLUME_MOUNT_GROUP)];
        let capabilities = kinds.into_iter().flatten().map(|kind| Capability { rpc: Some(Rpc { kind }) });
        Capabilities { capabilities: capabilities.collect() }
    }
}

/// Takes the time that the volume asks of this step, then fails if it asks for that.
fn misbehave(step: &str, attributes: &HashMap<String, String>) -> Result<()> {
    if let Some(delay) = attributes.get(&format!("{step}DelayMs")) {
        std::thread::sleep(Duration::from_millis(delay.parse()?));
    }
    match attributes.get(&format!("{step}Error")) {
        Some(message) => bail!("{message}"),
        None => Ok(()),
    }
}

/// The mount points at or under `target`, deepest first. Asking the volume itself would block if it hung.
fn mounts_under(target: &str) -> Result<Vec<String>> {
    let table = fs::read_to_string("/proc/self/mountinfo")?;
    let points = table.lines().rev().filter_map(|line| line.split(' ').nth(4));
    Ok(points.filter(|point| std::path::Path::new(point).starts_with(target)).map(String::from).collect())
}

/// Prints the line that [`lab::Node::publications`] reads.
fn log_publication(target: &str) -> Result<()> {
    let pod_uid =
        target.split('/').skip_while(|&part| part != "pods").nth(1).context("no pod in the target")?;
    println!("{}", serde_json::to_string(&(SystemTime::now(), pod_uid))?);
    Ok(())
}

fn publish(Publish { target, read_only, attributes }: &Publish) -> Result<()> {
    misbehave("publish", attributes)?;
    if !mounts_under(target)?.is_empty() {
        return Ok(());
    }
    let source = attributes.get("source").context("the volume has no source attribute")?;
    if let Some(group) = attributes.get("chownTo") {
        for entry in walkdir::WalkDir::new(source).contents_first(true) {
            std::os::unix::fs::lchown(entry?.path(), None, Some(group.parse()?))?;
        }
    }
    fs::create_dir_all(target)?;
    mount_bind_recursive(source, target)?;
    if *read_only {
        mount_remount(target, MountFlags::BIND | MountFlags::RDONLY, "")?;
    }
    Ok(())
}

/// Not a lazy unmount: like a real driver's, it fails while anything holds the volume open.
fn unpublish(Unpublish { target }: Unpublish) -> Result<()> {
    for point in mounts_under(&target)? {
        unmount(&point, UnmountFlags::empty()).with_context(|| format!("unmounting {point}"))?;
    }
    if fs::exists(&target)? {
        fs::remove_dir(&target)?;
    }
    Ok(())
}

//! A pod: what it mounts, and what it holds on a node.

use std::fmt;

use k8s_openapi::api::core::v1::PodAffinityTerm;

use super::claim::Claim;
use super::header::{Header, Labels, present};
use super::requests::{self, Amounts, Demand, Role, slim_amounts};
use super::slim;
use super::stated::{self, Stated};
use super::storage::{GroupRequest, Storage};
use super::writer::Writer;
use crate::time::Time;

/// The kubelet forgets a container's crashes once it has run this long. So long, too, an eviction counts.
pub const RECENT_SECONDS: f64 = 600.0;

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub header: Header,
    pub labels: Labels,
    pub phase: Phase,
    pub is_ready: bool,
    pub ready_since: Option<Time>,
    pub has_restarted: bool,
    /// When a container last ended, to be started again.
    pub last_restart: Option<Time>,
    pub node: Option<String>,
    /// It waits for room on this node, which is kept from pods of no higher priority.
    pub nominated_node: Option<String>,
    pub request: GroupRequest,
    pub run_as: Option<RunAs>,
    /// Those that can hold a tenant's data.
    pub volumes: Vec<PodVolume>,
    /// The containers that can change them, and the chowns that their commands state.
    pub writers: Vec<Writer>,
    pub stated: Vec<Stated>,
    pub priority: i32,
    /// What the scheduler sets aside for it.
    pub requests: Amounts,
    pub ports: Vec<HostPort>,
    pub anti_affinity: Vec<PodAffinityTerm>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
}

/// The user that every container runs as, and their group if that is fixed too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RunAs {
    pub uid: i64,
    pub gid: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct PodVolume {
    /// Its name in the pod.
    pub name: String,
    pub source: VolumeSource,
    pub read_only: bool,
    /// The scheduler waits for every claim, but the kubelet sets up only what a container uses.
    pub is_used: bool,
}

#[derive(Clone, Debug)]
pub enum VolumeSource {
    Claim(String),
    /// A generic ephemeral volume: a claim that lives and dies with the pod, as it is first created.
    Ephemeral(Box<Claim>),
    Inline(Box<Storage>),
}

impl From<slim::Pod> for Pod {
    fn from(pod: slim::Pod) -> Self {
        let (spec, status) = (&pod.spec, &pod.status);
        let statuses = || status.init_container_statuses.iter().chain(&status.container_statuses);
        let context = &spec.security_context;
        let ready = status.conditions.iter().find(|it| it.r#type == "Ready" && it.status == "True");
        let volumes: Vec<_> = spec.volumes.iter().filter_map(|volume| PodVolume::of(volume, &pod)).collect();
        let holds_data = |name: &str| volumes.iter().any(|volume| volume.name == name && !volume.read_only);
        let writers: Vec<_> =
            containers(spec).filter_map(|(role, it)| Writer::of(role, it, status, holds_data)).collect();
        Self {
            header: Header::of(&pod.metadata),
            phase: match status.phase.as_str() {
                "Running" => Phase::Running,
                "Succeeded" => Phase::Succeeded,
                "Failed" => Phase::Failed,
                _ => Phase::Pending,
            },
            is_ready: ready.is_some(),
            ready_since: ready.and_then(|it| Some(it.last_transition_time.as_ref()?.time())),
            has_restarted: statuses().any(|status| status.restart_count > 0),
            last_restart: statuses()
                .filter_map(|it| Some(it.last_state.terminated.finished_at.as_ref()?.time()))
                .max(),
            request: GroupRequest::new(context.fs_group, context.fs_group_change_policy.as_deref()),
            run_as: run_as(spec),
            volumes,
            stated: stated::of(spec, &writers, None),
            writers,
            priority: spec.priority,
            requests: held(&pod),
            ports: host_ports(spec),
            node: present(pod.spec.node_name),
            nominated_node: present(pod.status.nominated_node_name),
            anti_affinity: (pod
                .spec
                .affinity
                .pod_anti_affinity
                .required_during_scheduling_ignored_during_execution)
                .into_iter()
                .map(Into::into)
                .collect(),
            labels: pod.metadata.labels,
        }
    }
}

impl Pod {
    pub fn name(&self) -> &str {
        &self.header.name
    }

    pub fn namespace(&self) -> &str {
        &self.header.namespace
    }

    pub fn uid(&self) -> Option<&str> {
        self.header.uid.as_deref()
    }

    pub fn node(&self) -> Option<&str> {
        self.node.as_deref()
    }

    /// The node on which it holds room.
    pub fn seat(&self) -> Option<&str> {
        if self.has_ended() { None } else { self.node().or(self.nominated_node.as_deref()) }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    pub fn is_terminating(&self) -> bool {
        self.header.deleted.is_some()
    }

    /// Ready, with no restart that could make this a moment between two crashes.
    pub fn is_settled(&self) -> bool {
        self.is_ready && !self.has_restarted
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (self.name(), self.namespace()) == (other.name(), other.namespace())
    }

    pub fn claims(&self) -> impl Iterator<Item = &str> {
        self.volumes.iter().filter_map(PodVolume::claim)
    }

    /// The volumes that the kubelet sets up.
    pub fn mounted(&self) -> impl Iterator<Item = &PodVolume> {
        self.volumes.iter().filter(|volume| volume.is_used)
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace(), self.name())
    }
}

impl PodVolume {
    fn of(slim::Volume { name, source }: &slim::Volume, pod: &slim::Pod) -> Option<Self> {
        let (source, read_only) = if let Some(claim) = &source.persistent_volume_claim {
            (VolumeSource::Claim(claim.claim_name.clone()), claim.read_only)
        } else if let Some(ephemeral) = &source.ephemeral {
            let claim = Claim::named(&pod.metadata.namespace, &format!("{}-{name}", pod.metadata.name));
            (
                VolumeSource::Ephemeral(claim.asking(ephemeral.volume_claim_template.spec.clone()).into()),
                false,
            )
        } else {
            let (storage, read_only) = Storage::inline(source)?;
            (VolumeSource::Inline(storage.into()), read_only)
        };
        let mut uses = containers(&pod.spec).flat_map(|(_, it)| {
            it.volume_mounts
                .iter()
                .map(|mount| &mount.name)
                .chain(it.volume_devices.iter().map(|it| &it.name))
        });
        Some(Self { name: name.clone(), source, read_only, is_used: uses.any(|used| used == name) })
    }

    pub fn claim(&self) -> Option<&str> {
        match &self.source {
            VolumeSource::Claim(name) => Some(name),
            VolumeSource::Ephemeral(claim) => Some(&claim.name),
            VolumeSource::Inline(_) => None,
        }
    }

    /// Each pod gets a new and empty one, so what it holds says nothing of the next start.
    pub fn is_disposable(&self) -> bool {
        matches!(&self.source, VolumeSource::Ephemeral(claim) if !claim.is_copy)
    }
}

fn containers(spec: &slim::Spec) -> impl Iterator<Item = (Role, &slim::Container)> {
    let inits = spec.init_containers.iter().map(|init| (Role::of_init(init.restart_policy.as_deref()), init));
    inits.chain(spec.containers.iter().map(|container| (Role::App, container)))
}

fn run_as(spec: &slim::Spec) -> Option<RunAs> {
    let pod = &spec.security_context;
    let mut each = spec.containers.iter().map(|container| {
        let own = &container.security_context;
        Some(RunAs { uid: own.run_as_user.or(pod.run_as_user)?, gid: own.run_as_group.or(pod.run_as_group) })
    });
    let first = each.next()?;
    if each.all(|other| other == first) { first } else { None }
}

/// During a resize a pod holds the larger of the old and the new request, or the old one if its node can never
/// grant the new.
fn held(slim::Pod { spec, status, .. }: &slim::Pod) -> Amounts {
    let is_infeasible = status.conditions.iter().any(|condition| condition.reason == "Infeasible");
    let of = |container: &slim::Container| {
        let mut statuses = status.init_container_statuses.iter().chain(&status.container_statuses);
        let granted = statuses.find(|it| it.name == container.name).and_then(|it| it.resources.as_ref());
        let mut held = granted.map(|granted| slim_amounts(&granted.requests)).unwrap_or_default();
        if granted.is_none() || !is_infeasible {
            requests::raise(&mut held, &slim_amounts(&container.resources.requests));
        }
        held
    };
    let parts = containers(spec).map(|(role, container)| (role, container.name.as_str(), of(container)));
    Demand::new(parts, slim_amounts(&spec.resources.requests), slim_amounts(&spec.overhead)).total()
}

fn host_ports(spec: &slim::Spec) -> Vec<HostPort> {
    let lasting = containers(spec).filter(|(role, _)| *role != Role::Init);
    let on_host = |port: &slim::Port| {
        let number = if spec.host_network { port.container_port } else { port.host_port };
        (number > 0).then(|| HostPort {
            port: number,
            protocol: present(port.protocol.clone()).unwrap_or("TCP".into()),
            address: present(port.host_ip.clone()).filter(|address| address != "0.0.0.0"),
        })
    };
    lasting.flat_map(|(_, container)| &container.ports).filter_map(on_host).collect()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort {
    port: i32,
    protocol: String,
    /// `None` is every address.
    address: Option<String>,
}

impl HostPort {
    pub fn clashes_with(&self, other: &Self) -> bool {
        (self.port, &self.protocol) == (other.port, &other.protocol)
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.iter().try_for_each(|address| write!(f, "{address}:"))?;
        write!(f, "{}/{}", self.port, self.protocol)
    }
}

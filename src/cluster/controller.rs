//! A workload of any built-in kind, and the pod that it would create.

mod fields;

use std::sync::Arc;

use k8s_openapi::api::core::v1::{
    self, PersistentVolumeClaimVolumeSource, PodCondition, PodTemplateSpec, Volume,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use serde::{Deserialize, Serialize};

pub use self::fields::Fields;
use super::claim::Claim;
use super::header::{Header, name};
use super::list::Query;
use super::storage::GroupRequest;
use super::whole_pod::WholePod;
use super::workload::Workload;
use crate::time::Time;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    #[default]
    Pod,
    Deployment,
    StatefulSet,
    DaemonSet,
    ReplicaSet,
    ReplicationController,
    Job,
    CronJob,
}

pub const REVISION: &str = "controller-revision-hash";

/// Each kind with its name, its API version and kubectl's short name.
const KINDS: [(Kind, &str, &str, &str); 8] = [
    (Kind::Pod, "Pod", "v1", "po"),
    (Kind::Deployment, "Deployment", "apps/v1", "deploy"),
    (Kind::StatefulSet, "StatefulSet", "apps/v1", "sts"),
    (Kind::DaemonSet, "DaemonSet", "apps/v1", "ds"),
    (Kind::ReplicaSet, "ReplicaSet", "apps/v1", "rs"),
    (Kind::ReplicationController, "ReplicationController", "v1", "rc"),
    (Kind::Job, "Job", "batch/v1", "job"),
    (Kind::CronJob, "CronJob", "batch/v1", "cj"),
];

impl Kind {
    /// Those that people write and that make pods.
    pub const WORKLOADS: [Self; 6] =
        [Self::Deployment, Self::StatefulSet, Self::DaemonSet, Self::Job, Self::CronJob, Self::ReplicaSet];

    /// A kind as kubectl takes it: `deploy`, `Deployment`, `deployments.apps`.
    pub fn parse(word: &str) -> Option<Self> {
        let word = word.split('.').next()?.to_lowercase();
        let is =
            |kind: Self, short| word == short || word == kind.plural() || format!("{word}s") == kind.plural();
        KINDS.into_iter().find(|&(kind, .., short)| is(kind, short)).map(|(kind, ..)| kind)
    }

    pub fn of(api_version: &str, name: &str) -> Option<Self> {
        Self::named(name).filter(|&kind| KINDS[kind as usize].2 == api_version)
    }

    pub fn named(name: &str) -> Option<Self> {
        KINDS.into_iter().find(|kind| kind.1 == name).map(|(kind, ..)| kind)
    }

    pub fn name(self) -> &'static str {
        KINDS[self as usize].1
    }

    pub fn plural(self) -> String {
        self.name().to_lowercase() + "s"
    }

    pub(super) fn query(self, namespace: Option<&str>) -> Query {
        let version = KINDS[self as usize].2;
        let group = Query::at(format!("/{}/{version}", if version == "v1" { "api" } else { "apis" }));
        namespace.into_iter().fold(group, |it, name| it.child("namespaces").child(name)).child(&self.plural())
    }
}

#[derive(Clone, Debug)]
pub struct Controller {
    pub kind: Kind,
    pub header: Header,
    /// Where a manifest declares it, if it is yet to be applied.
    pub place: Option<Place>,
    /// How many pods it should have now.
    pub wanted: u32,
    pub ready: u32,
    /// The `controller-revision-hash` of a StatefulSet's present template.
    pub revision: Option<String>,
    /// When anything but its status or its scale was last written.
    pub edited: Option<Time>,
    pub strategy: Strategy,
    pub request: GroupRequest,
    pub is_suspended: bool,
    pub is_finished: bool,
    /// All its pods come from the present template, so they show what admission makes of it.
    pub is_settled: bool,
    /// Those that hold.
    conditions: Vec<PodCondition>,
    /// A [`Blueprint`] as JSON, which takes a tenth of the memory.
    blueprint: Box<[u8]>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub file: Arc<str>,
    pub line: u64,
    /// The chart's template that Helm rendered it from.
    pub source: Option<Arc<str>>,
}

impl Place {
    pub const STANDARD_INPUT: &str = "standard input";
}

/// How a controller starts its pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strategy {
    /// Those of one rollout or run.
    pub pods: u32,
    pub at_once: u32,
    pub first_ordinal: u32,
    pub update: Update,
    /// A rollout must start a new pod before it may stop an old one.
    pub needs_surge: bool,
    /// It creates a pod only once those before it are Ready.
    pub is_ordered: bool,
}

/// What a change to the pod template sets off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    Rolling,
    /// A StatefulSet leaves this many of its first pods as they are.
    Partitioned(u32),
    Paused,
    Recreate,
    OnDelete,
    NextRun,
}

#[derive(Default, Serialize, Deserialize)]
struct Blueprint {
    selector: Option<LabelSelector>,
    template: PodTemplateSpec,
    claims: Vec<v1::PersistentVolumeClaim>,
}

/// A pod as its controller would create it, before admission.
pub struct NewPod {
    pub pod: WholePod,
    /// The claims that a StatefulSet makes for it.
    pub claims: Vec<Claim>,
    /// It picks the pod and its siblings.
    pub selector: Option<LabelSelector>,
}

impl Controller {
    pub fn name(&self) -> &str {
        &self.header.name
    }

    pub fn namespace(&self) -> &str {
        &self.header.namespace
    }

    /// The same, as a manifest that is yet to be applied. No pod that runs comes from it.
    pub fn declared_at(self, place: Place) -> Self {
        Self { place: Some(place), is_settled: false, ..self }
    }

    pub fn workload(&self) -> Workload {
        Workload::new(self.kind.name(), self.name())
    }

    /// The condition of this type, if it holds.
    pub fn condition(&self, kind: &str) -> Option<&PodCondition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }

    /// A StatefulSet's pod's number, if it has or wants a pod of this name.
    pub fn ordinal_of(&self, pod: &str) -> Option<u32> {
        let ordinal: u32 = pod.strip_prefix(self.name())?.strip_prefix('-')?.parse().ok()?;
        (self.kind == Kind::StatefulSet && ordinal.checked_sub(self.strategy.first_ordinal)? < self.wanted)
            .then_some(ordinal)
    }

    /// The pod that it would create as its `index`th.
    pub fn new_pod(&self, index: u32) -> NewPod {
        let blueprint: Blueprint = serde_json::from_slice(&self.blueprint).expect("it was written from one");
        let pod_name = match self.kind {
            Kind::StatefulSet => {
                format!("{}-{}", self.name(), self.strategy.first_ordinal.saturating_add(index))
            }
            _ => self.name().to_owned(),
        };
        let (template, mut spec) = (blueprint.template.metadata.unwrap_or_default(), blueprint.template.spec);
        let mut claims = Vec::new();
        // Each claim template becomes a volume, in place of any of its name.
        for claim in blueprint.claims {
            let name = name(&claim.metadata).to_owned();
            let source = PersistentVolumeClaimVolumeSource {
                claim_name: format!("{name}-{pod_name}"),
                read_only: None,
            };
            claims.push(Claim {
                namespace: self.namespace().into(),
                name: source.claim_name.clone(),
                ..claim.into()
            });
            let volumes = spec.get_or_insert_default().volumes.get_or_insert_default();
            volumes.retain(|other| other.name != name);
            volumes.push(Volume { name, persistent_volume_claim: Some(source), ..Volume::default() });
        }
        let mut labels = template.labels.unwrap_or_default();
        // The controller adds a label of its own, by which a rule can tell this pod from those of older templates.
        let revision_label = match self.kind {
            Kind::Deployment => Some("pod-template-hash"),
            Kind::StatefulSet | Kind::DaemonSet => Some(REVISION),
            Kind::Job | Kind::CronJob => Some("batch.kubernetes.io/controller-uid"),
            _ => None,
        };
        if let Some(key) = revision_label {
            labels.entry(key.into()).or_insert_with(|| self.revision.clone().unwrap_or("next".into()));
        }
        let metadata = ObjectMeta {
            name: Some(pod_name),
            namespace: Some(self.namespace().into()),
            labels: Some(labels),
            annotations: template.annotations,
            ..ObjectMeta::default()
        };
        NewPod { pod: v1::Pod { metadata, spec, status: None }.into(), claims, selector: blueprint.selector }
    }
}

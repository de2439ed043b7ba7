//! The fields of all the kinds of workload together, and what they come to. Each kind leaves the others' empty.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PodCondition, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;

use super::{Blueprint, Controller, Kind, Strategy, Update};
use crate::cluster::header::{Header, accepted};
use crate::cluster::slim::Metadata;
use crate::cluster::storage::GroupRequest;
use crate::cluster::whole_pod::WholePod;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    selector: Option<LabelSelector>,
    template: PodTemplateSpec,
    volume_claim_templates: Vec<PersistentVolumeClaim>,
    job_template: Option<Box<Fields>>,
    paused: bool,
    suspend: bool,
    replicas: Option<u32>,
    parallelism: Option<u32>,
    completions: Option<u32>,
    #[serde(alias = "updateStrategy")]
    strategy: Rollout,
    ordinals: Ordinals,
    pod_management_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rollout {
    r#type: String,
    rolling_update: Rolling,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rolling {
    max_surge: Option<IntOrString>,
    max_unavailable: Option<IntOrString>,
    partition: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ordinals {
    start: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: Option<i64>,
    #[serde(alias = "desiredNumberScheduled")]
    replicas: Option<u32>,
    #[serde(alias = "updatedNumberScheduled")]
    updated_replicas: u32,
    #[serde(alias = "numberReady", alias = "ready")]
    ready_replicas: u32,
    update_revision: Option<String>,
    succeeded: u32,
    /// Every kind's conditions have the fields of a pod's.
    conditions: Vec<PodCondition>,
}

impl Controller {
    pub fn new(kind: Kind, Fields { metadata, mut spec, mut status }: Fields) -> Self {
        let is_suspended = spec.suspend;
        if let Some(job) = spec.job_template {
            spec = job.spec;
        }
        status.conditions.retain(|condition| condition.status == "True");
        let holds = |kinds: &[&str]| status.conditions.iter().any(|it| kinds.contains(&it.type_.as_str()));
        let is_finished = holds(&["Complete", "Failed"]);
        let wanted = match kind {
            Kind::DaemonSet => status.replicas.unwrap_or(0),
            _ if is_suspended || is_finished || holds(&["SuccessCriteriaMet", "FailureTarget"]) => 0,
            Kind::Job | Kind::CronJob => {
                // Without a count of completions, one success ends the creation of pods.
                let unless_done = if status.succeeded > 0 { 0 } else { u32::MAX };
                let left = spec.completions.map_or(unless_done, |all| all.saturating_sub(status.succeeded));
                spec.parallelism.unwrap_or(1).min(left)
            }
            _ => spec.replicas.unwrap_or(1),
        };
        let is_settled = match kind {
            // A Job's template cannot change, so its pods are always current.
            Kind::Job | Kind::CronJob => true,
            Kind::ReplicaSet | Kind::ReplicationController | Kind::Pod => false,
            _ => {
                status.observed_generation == metadata.generation
                    && status.replicas == Some(status.updated_replicas)
            }
        };
        let strategy = strategy(kind, &spec, &status);
        let context = spec.template.spec.as_ref().and_then(|spec| spec.security_context.as_ref());
        let request = context.map(|it| GroupRequest::new(it.fs_group, it.fs_group_change_policy.as_deref()));
        // Many charts can annotate only the pod.
        let mut header = Header::of(&metadata);
        header
            .accepted
            .extend(spec.template.metadata.iter().flat_map(|it| &it.annotations).flat_map(accepted));
        let edits = metadata.managed_fields.iter().filter(|writer| writer.subresource.is_empty());
        let blueprint = Blueprint {
            selector: spec.selector,
            template: spec.template,
            claims: spec.volume_claim_templates,
        };
        Self {
            kind,
            header,
            place: None,
            wanted,
            ready: status.ready_replicas,
            revision: status.update_revision,
            edited: edits.filter_map(|writer| Some(writer.time.as_ref()?.time())).max(),
            strategy,
            request: request.unwrap_or_default(),
            is_suspended,
            is_finished,
            is_settled,
            conditions: status.conditions,
            blueprint: serde_json::to_vec(&blueprint).expect("it has only string keys").into(),
        }
    }

    /// A bare pod, as a workload of one.
    pub fn of_pod(pod: &WholePod) -> Self {
        let template = PodTemplateSpec { metadata: Some(pod.metadata.clone()), spec: Some(pod.spec.clone()) };
        let fields = Fields { spec: Spec { template, ..Spec::default() }, ..Fields::default() };
        Self { header: pod.header.clone(), is_finished: pod.has_ended(), ..Self::new(Kind::Pod, fields) }
    }
}

fn strategy(kind: Kind, spec: &Spec, status: &Status) -> Strategy {
    let pods = match kind {
        Kind::Job | Kind::CronJob => spec.completions.or(spec.parallelism),
        Kind::DaemonSet => status.replicas,
        _ => spec.replicas,
    };
    let (pods, rolling) = (pods.unwrap_or(1), &spec.strategy.rolling_update);
    let update = match spec.strategy.r#type.as_str() {
        _ if matches!(kind, Kind::Job | Kind::CronJob) => Update::NextRun,
        _ if spec.paused => Update::Paused,
        _ if kind == Kind::ReplicaSet => Update::OnDelete,
        "OnDelete" => Update::OnDelete,
        "Recreate" => Update::Recreate,
        _ if rolling.partition > 0 => Update::Partitioned(rolling.partition),
        _ => Update::Rolling,
    };
    // A limit is a number of pods or a percentage of them.
    let limit = |limit: &Option<IntOrString>, default: f64| match limit {
        Some(IntOrString::Int(number)) => f64::from(*number),
        Some(IntOrString::String(share)) => {
            share.trim_end_matches('%').parse().unwrap_or(0.0) * f64::from(pods) / 100.0
        }
        None => default,
    };
    let quarter = f64::from(pods) / 4.0;
    let (surge, unavailable) = match kind {
        Kind::Deployment if spec.strategy.r#type == "Recreate" => (0.0, f64::from(pods)),
        Kind::Deployment => {
            (limit(&rolling.max_surge, quarter).ceil(), limit(&rolling.max_unavailable, quarter).floor())
        }
        Kind::DaemonSet => {
            (0.0, limit(&rolling.max_surge, 0.0).max(limit(&rolling.max_unavailable, 1.0)).ceil())
        }
        Kind::Job | Kind::CronJob => (0.0, spec.parallelism.unwrap_or(1).into()),
        _ => (0.0, limit(&rolling.max_unavailable, 1.0).floor()),
    };
    Strategy {
        pods,
        at_once: ((surge + unavailable) as u32).min(pods).max(1),
        first_ordinal: spec.ordinals.start,
        update,
        is_ordered: kind == Kind::StatefulSet && spec.pod_management_policy != "Parallel",
        needs_surge: surge > 0.0 && unavailable == 0.0,
    }
}

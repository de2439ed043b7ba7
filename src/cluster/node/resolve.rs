//! Looking up a pod's claims, their volumes, and its workload.

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, ReplicationController};
use kube::{Api, Client};

use super::{Binding, CensusWish, Claim, Resolution};
use crate::cluster::is_object_name;
use crate::cluster::storage::{PodVolume, Source, Storage, is_copy};
use crate::cluster::workload::Workload;
use crate::kubelet::ownership::{Access, Plugin, minor_version};

/// The parts of a pod that never change.
#[derive(Clone, Debug)]
pub struct Question {
    pub namespace: String,
    pub owner: Workload,
    pub volumes: Vec<PodVolume>,
}

#[derive(Debug)]
pub struct Answer {
    pub resolution: Resolution,
    /// A claim is missing or unbound, or a request failed: ask again later.
    pub partial: bool,
    pub error: Option<kube::Error>,
}

pub async fn resolve(client: &Client, node: &str, question: &Question) -> Answer {
    let mut error = None;
    let mut bindings = Vec::new();
    for volume in &question.volumes {
        bindings.extend(or_keep(&mut error, bind(client, &question.namespace, volume).await));
    }
    let workload = or_keep(&mut error, workload_above(client, &question.namespace, &question.owner).await);
    // The kubelet's version matters for only two kinds of volume, and a Node is a large object.
    let by_version = |binding: &Binding| {
        matches!(
            binding.storage.plugin,
            Plugin::Csi { access: Access::ReadWriteOncePod | Access::Inline, .. }
        )
    };
    let mut kubelet_minor = None;
    if bindings.iter().any(by_version) {
        let node = or_keep(&mut error, Api::<Node>::all(client.clone()).get_opt(node).await);
        kubelet_minor = node.and_then(|node| minor_version(&node.status?.node_info?.kubelet_version));
    }
    let partial = error.is_some() || bindings.len() < question.volumes.len();
    let workload = workload.unwrap_or_else(|| question.owner.clone());
    Answer { resolution: Resolution { workload, bindings, kubelet_minor }, partial, error }
}

fn or_keep<T>(error: &mut Option<kube::Error>, result: kube::Result<Option<T>>) -> Option<T> {
    result.unwrap_or_else(|failure| {
        *error = Some(failure);
        None
    })
}

async fn bind(client: &Client, namespace: &str, volume: &PodVolume) -> kube::Result<Option<Binding>> {
    let read_only = volume.read_only;
    let name = match &volume.source {
        Source::Inline(storage) => {
            return Ok(Some(Binding {
                volume: volume.name.clone(),
                claim: None,
                storage: storage.clone(),
                read_only,
                census: None,
            }));
        }
        Source::Claim(name) | Source::EphemeralClaim(name) => name,
    };
    if !is_object_name(name) {
        return Ok(None);
    }
    let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace);
    let Some(claim) = claims.get_opt(name).await? else { return Ok(None) };
    let is_copy = claim.spec.as_ref().is_some_and(is_copy);
    let disposable = matches!(volume.source, Source::EphemeralClaim(_)) && !is_copy;
    let bound = claim.status.is_some_and(|status| status.phase.as_deref() == Some("Bound"));
    let Some(pv_name) = claim.spec.and_then(|spec| spec.volume_name).filter(|_| bound) else {
        return Ok(None);
    };
    let pv = Api::<PersistentVolume>::all(client.clone()).get_opt(&pv_name).await?;
    let census = CensusWish::of(&claim.metadata).or_else(|| CensusWish::of(&pv.as_ref()?.metadata));
    Ok(pv.and_then(|pv| pv.spec).map(|spec| Binding {
        volume: pv_name,
        claim: Some(Claim { name: name.clone(), uid: claim.metadata.uid.unwrap_or_default(), disposable }),
        storage: Storage::of(&spec),
        read_only,
        census,
    }))
}

/// The controller of a pod's controller, for the kinds that are normally made by another.
async fn workload_above(
    client: &Client,
    namespace: &str,
    owner: &Workload,
) -> kube::Result<Option<Workload>> {
    macro_rules! metadata {
        ($kind:ty) => {
            Api::<$kind>::namespaced(client.clone(), namespace)
                .get_metadata_opt(&owner.name)
                .await?
                .map(|it| it.metadata)
        };
    }
    let metadata = match owner.kind.as_str() {
        _ if !is_object_name(&owner.name) => None,
        "ReplicaSet" => metadata!(ReplicaSet),
        "Job" => metadata!(Job),
        "ReplicationController" => metadata!(ReplicationController),
        _ => None,
    };
    Ok(metadata.map(|metadata| Workload::above(&owner.kind, &metadata)))
}

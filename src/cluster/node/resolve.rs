//! Looking up a pod's claims, their volumes, and its workload.

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{self, ReplicationController};
use kube::{Api, Client};

use super::{Binding, BoundClaim, CensusWish, Resolution};
use crate::cluster::claim::{Claim, ClaimPhase, PersistentVolume};
use crate::cluster::header::Header;
use crate::cluster::machine::Node;
use crate::cluster::pod::{PodVolume, VolumeSource};
use crate::cluster::workload::Workload;
use crate::cluster::{is_object_name, slim};
use crate::kubelet::ownership::{Access, Plugin};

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
        let node = or_keep(&mut error, Api::<v1::Node>::all(client.clone()).get_opt(node).await);
        kubelet_minor = node.and_then(|node| Node::from(node).kubelet_minor);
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
    if let VolumeSource::Inline(storage) = &volume.source {
        let (volume, storage) = (volume.name.clone(), *storage.clone());
        return Ok(Some(Binding {
            name: volume.clone(),
            volume,
            claim: None,
            storage,
            read_only,
            census: None,
        }));
    }
    let Some(name) = volume.claim().filter(|name| is_object_name(name)) else { return Ok(None) };
    let claims = Api::<v1::PersistentVolumeClaim>::namespaced(client.clone(), namespace);
    let Some(claim) = claims.get_opt(name).await? else { return Ok(None) };
    let (wish, claim) = (CensusWish::of(&claim.metadata), Claim::from(claim));
    let (ClaimPhase::Bound, Some(bound)) = (claim.phase, claim.volume) else { return Ok(None) };
    let Some(persistent) = Api::<v1::PersistentVolume>::all(client.clone()).get_opt(&bound).await? else {
        return Ok(None);
    };
    Ok(Some(Binding {
        volume: bound,
        name: volume.name.clone(),
        claim: Some(BoundClaim {
            name: name.into(),
            uid: claim.uid.unwrap_or_default(),
            disposable: volume.is_disposable(),
        }),
        census: wish.or_else(|| CensusWish::of(&persistent.metadata)),
        storage: PersistentVolume::from(persistent).storage,
        read_only,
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
    Ok(metadata.map(|metadata| Header::of(&slim::narrow(&metadata)).workload(&owner.kind)))
}

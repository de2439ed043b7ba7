//! What an object is called, what controls it, and what would undo a patch to it.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as meta, ObjectMeta};
use serde::Serialize;

use super::slim::Metadata;
use super::workload::Workload;
use crate::time::Time;

pub type Labels = BTreeMap<String, String>;

/// The metadata of a pod or a controller.
#[derive(Clone, Debug, Default)]
pub struct Header {
    pub namespace: String,
    pub name: String,
    /// As its node and its events know it. An object that is yet to be created has none.
    pub uid: Option<String>,
    pub created: Option<Time>,
    pub deleted: Option<Time>,
    pub owner: Option<Box<Owner>>,
    pub manager: Option<Box<Manager>>,
    /// The codes of the findings that its owners have accepted.
    pub accepted: Vec<String>,
}

/// An object's controller.
#[derive(Clone, Debug)]
pub struct Owner {
    /// The API group.
    group: String,
    pub workload: Workload,
    pub uid: String,
    /// The Deployment above it, if it is a ReplicaSet that is named as a Deployment names them.
    deployment: Option<String>,
}

impl Header {
    pub fn of(metadata: &Metadata) -> Self {
        // A static pod has one UID in the API and another on its node. Anyone can set the annotation, but only
        // the API's UIDs have dashes, so it cannot claim one of those.
        let mirrored =
            metadata.annotations.get("kubernetes.io/config.mirror").filter(|uid| !uid.contains('-'));
        let owner = Owner::of(metadata);
        Self {
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone(),
            uid: present(mirrored.unwrap_or(&metadata.uid).clone()),
            created: metadata.creation_timestamp.as_ref().map(|it| it.time()),
            deleted: metadata.deletion_timestamp.as_ref().map(|it| it.time()),
            manager: Manager::of(metadata, owner.as_ref()).map(Box::new),
            owner: owner.map(Box::new),
            accepted: accepted(&metadata.annotations).collect(),
        }
    }

    /// Its controller, or the object itself if it has none.
    pub fn workload(&self, own_kind: &str) -> Workload {
        self.owner
            .as_ref()
            .map_or_else(|| Workload::new(own_kind, &self.name), |owner| owner.workload.clone())
    }

    pub fn is_owned_by(&self, other: &Self) -> bool {
        self.owner.as_ref().map(|owner| &owner.uid) == other.uid.as_ref()
    }
}

impl Owner {
    fn of(metadata: &Metadata) -> Option<Self> {
        // A static pod's mirror is owned by its node, which controls nothing.
        let owner = metadata.owner_references.iter().find(|it| it.controller && it.kind != "Node")?;
        let hash = metadata.labels.get("pod-template-hash").filter(|_| owner.kind == "ReplicaSet");
        Some(Self {
            group: api_group(&owner.api_version).into(),
            workload: Workload::new(&owner.kind, &owner.name),
            uid: owner.uid.clone(),
            deployment: hash.and_then(|hash| Some(owner.name.strip_suffix(hash)?.strip_suffix('-')?.into())),
        })
    }

    /// The owner, passing over a Deployment's ReplicaSet. That saves listing them.
    pub fn lasting(&self) -> Workload {
        self.deployment
            .as_ref()
            .map_or_else(|| self.workload.clone(), |name| Workload::new("Deployment", name))
    }

    /// False for an operator's resource, even one whose kind is called `StatefulSet`.
    pub fn is_built_in(&self) -> bool {
        matches!(self.group.as_str(), "" | "apps" | "batch")
    }
}

/// The tool that applies an object from a source kept elsewhere.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "tool", rename_all = "kebab-case")]
pub enum Manager {
    Operator {
        group: String,
        kind: String,
        name: String,
    },
    FluxHelmRelease {
        namespace: String,
        name: String,
    },
    FluxKustomization {
        namespace: String,
        name: String,
    },
    ArgoCd {
        name: String,
    },
    Helm {
        namespace: String,
        name: String,
    },
    /// Known only by its `app.kubernetes.io/managed-by` label.
    Other {
        name: String,
    },
}

impl Manager {
    /// The outermost tool wins: Flux and Argo CD both render charts, whose own marks remain.
    fn of(object: &Metadata, owner: Option<&Owner>) -> Option<Self> {
        let label = |key: &str| object.labels.get(key).cloned();
        let annotation = |key: &str| object.annotations.get(key).cloned();
        let or_own = |namespace: Option<String>| namespace.unwrap_or_else(|| object.namespace.clone());
        // Before 3.0 Argo CD tracks by a label that charts set too, so only the field manager gives it away.
        let argo_wrote = object.managed_fields.iter().any(|writer| writer.manager.starts_with("argocd"));

        if let Some(Owner { group, workload, .. }) = owner.filter(|owner| !owner.is_built_in()).cloned() {
            Some(Self::Operator { group, kind: workload.kind, name: workload.name })
        } else if let Some(name) = label("helm.toolkit.fluxcd.io/name") {
            Some(Self::FluxHelmRelease { namespace: or_own(label("helm.toolkit.fluxcd.io/namespace")), name })
        } else if let Some(name) = label("kustomize.toolkit.fluxcd.io/name") {
            let namespace = or_own(label("kustomize.toolkit.fluxcd.io/namespace"));
            Some(Self::FluxKustomization { namespace, name })
        } else if let Some(id) = annotation("argocd.argoproj.io/tracking-id") {
            Some(Self::ArgoCd { name: id.split(':').next()?.into() })
        } else if let Some(name) = label("argocd.argoproj.io/instance") {
            Some(Self::ArgoCd { name })
        } else if argo_wrote && let Some(name) = label("app.kubernetes.io/instance") {
            Some(Self::ArgoCd { name })
        } else if let Some(name) = annotation("meta.helm.sh/release-name") {
            Some(Self::Helm { namespace: or_own(annotation("meta.helm.sh/release-namespace")), name })
        } else {
            label("app.kubernetes.io/managed-by").map(|name| Self::Other { name })
        }
    }
}

pub(super) fn accepted(annotations: &BTreeMap<String, String>) -> impl Iterator<Item = String> {
    annotations
        .get("chownwatch/accept")
        .into_iter()
        .flat_map(|codes| codes.split([',', ' ', '\n']))
        .filter_map(|code| present(code.into()))
}

pub fn api_group(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// The API takes an empty string for one that is not set.
pub fn present(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}

pub fn name(metadata: &ObjectMeta) -> &str {
    metadata.name.as_deref().unwrap_or_default()
}

pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

pub fn time(time: Option<&meta::Time>) -> Option<Time> {
    time.map(|time| time.0.into())
}

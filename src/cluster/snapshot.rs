//! What a command knows of a cluster, as plain data.
//!
//! "Not there" and "not known" are kept apart throughout, because only the first is a fault. Rules tell them
//! apart by a [`Lookup`]; `unchecked` only gives the reasons, for a person.

mod backing;
mod needs;
mod reader;
pub mod search;
pub mod target;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{self, LimitRange, ResourceQuota};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::resource::v1::ResourceClaim;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use k8s_openapi::api::storage::v1::{CSIDriver, CSINode, StorageClass, VolumeAttachment};
use serde::Serialize;

pub use self::backing::{Backing, Knowledge};
pub use self::needs::Needs;
pub use self::reader::Reader;
use super::claim::{Claim, PersistentVolume};
use super::controller::Controller;
use super::event::Event;
use super::machine::Node;
use super::pod::Pod;
use super::requests::Amounts;
use super::whole_pod::ConfigKind;

#[derive(Default)]
pub struct Snapshot {
    pub server_minor: Option<u32>,
    pub nodes: Objects<Node>,
    pub pods: Vec<Pod>,
    /// False when `pods` covers some namespaces, or nothing.
    pub has_all_pods: bool,
    pub controllers: Vec<Controller>,
    pub namespaces: Objects<v1::Namespace>,
    pub claims: Objects<Claim>,
    pub volumes: Objects<PersistentVolume>,
    pub classes: Objects<StorageClass>,
    pub drivers: Objects<CSIDriver>,
    pub csi_nodes: Objects<CSINode>,
    pub attachments: Objects<VolumeAttachment>,
    pub config_maps: Objects<Config>,
    pub secrets: Objects<Config>,
    pub quotas: Objects<ResourceQuota>,
    pub limit_ranges: Objects<LimitRange>,
    pub runtime_classes: Objects<RuntimeClass>,
    pub priority_classes: Objects<PriorityClass>,
    pub service_accounts: Objects<v1::ServiceAccount>,
    pub resource_claims: Objects<ResourceClaim>,
    /// Each admission webhook's name, with the configuration that has it as `KIND/NAME`.
    pub webhooks: BTreeMap<String, String>,
    /// By pod, then by container: the metrics API's latest sample.
    pub usage: Objects<BTreeMap<String, Amounts>>,
    /// `None` if they could not be read.
    pub events: Option<Vec<Event>>,
    /// Those about evictions, even of pods that are gone, each with its namespace.
    pub evictions: Vec<(String, Event)>,
    pub logs: BTreeMap<LogKey, String>,
    pub unchecked: BTreeSet<Unchecked>,
    /// Made when a rule first needs it, by which time the snapshot is full.
    pub(crate) index: OnceCell<backing::Index>,
}

impl Snapshot {
    /// Gives the text of a key of one of a namespace's ConfigMaps.
    pub fn scripts(&self, namespace: &str) -> impl Fn(&str, &str) -> Option<String> {
        move |name, key| {
            let bytes = self.config_maps.get(namespace, name).found()?.entries.get(key)?;
            Some(String::from_utf8_lossy(&bytes.0).into())
        }
    }

    /// A container that fails its liveness probe stays Ready while it is given time to stop.
    pub fn is_settled(&self, pod: &Pod) -> bool {
        pod.is_settled() && self.events_of(pod.uid()).iter().all(|event| event.reason != "Killing")
    }

    /// The events of one object, oldest first. A name is not enough: a successor may reuse it.
    pub fn events_of(&self, uid: Option<&str>) -> Vec<&Event> {
        let mut events: Vec<_> =
            self.events.iter().flatten().filter(|event| Some(&*event.uid) == uid).collect();
        events.sort_by_key(|event| event.last);
        events
    }

    pub fn config(&self, kind: ConfigKind, namespace: &str, name: &str) -> Lookup<'_, Config> {
        match kind {
            ConfigKind::ConfigMap => self.config_maps.get(namespace, name),
            ConfigKind::Secret => self.secrets.get(namespace, name),
        }
    }

    /// The pods that are bound to a node and have not ended.
    pub fn placed(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(|pod| pod.node.is_some() && !pod.has_ended())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogKey {
    pub namespace: String,
    pub pod: String,
    pub container: String,
    /// The run before the current one.
    pub previous: bool,
}

impl LogKey {
    pub fn new(pod: &Pod, container: &str, previous: bool) -> Self {
        Self {
            namespace: pod.namespace().into(),
            pod: pod.name().into(),
            container: container.into(),
            previous,
        }
    }
}

/// Something that could not be looked at.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Unchecked {
    pub what: String,
    pub reason: String,
}

/// The entries of a ConfigMap or Secret. It has no `Debug` and no `Serialize`, so it cannot be printed
/// by accident; the values serve only to mask themselves in a container's output.
#[derive(Clone, Default)]
pub struct Config {
    pub entries: BTreeMap<String, ByteString>,
    /// A controller will fill it, so a key that is absent here may yet appear.
    pub open: bool,
}

impl From<v1::ConfigMap> for Config {
    fn from(map: v1::ConfigMap) -> Self {
        let texts = map.data.into_iter().flatten().map(|(key, text)| (key, ByteString(text.into_bytes())));
        Self { entries: map.binary_data.into_iter().flatten().chain(texts).collect(), open: false }
    }
}

impl From<v1::Secret> for Config {
    fn from(secret: v1::Secret) -> Self {
        Self { entries: secret.data.unwrap_or_default(), open: false }
    }
}

pub enum Lookup<'a, T> {
    Found(&'a T),
    Missing,
    Unknown,
}

impl<'a, T> Lookup<'a, T> {
    pub fn found(self) -> Option<&'a T> {
        if let Self::Found(object) = self { Some(object) } else { None }
    }

    /// Only whether it exists.
    pub fn bare(self) -> Lookup<'static, ()> {
        match self {
            Self::Found(_) => Lookup::Found(&()),
            Self::Missing => Lookup::Missing,
            Self::Unknown => Lookup::Unknown,
        }
    }

    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Missing)
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown)
    }
}

/// Objects of one kind by namespace and name. The namespace of a cluster-wide kind is empty.
pub struct Objects<T> {
    by_namespace: BTreeMap<String, BTreeMap<String, Option<Box<T>>>>,
    /// The empty name stands for the whole cluster.
    listed: BTreeSet<String>,
}

impl<T> Default for Objects<T> {
    fn default() -> Self {
        Self { by_namespace: BTreeMap::new(), listed: BTreeSet::new() }
    }
}

impl<T> Objects<T> {
    pub fn get(&self, namespace: &str, name: &str) -> Lookup<'_, T> {
        match self.by_namespace.get(namespace).and_then(|names| names.get(name)) {
            Some(Some(object)) => Lookup::Found(object),
            None if !self.is_listed(namespace) => Lookup::Unknown,
            _ => Lookup::Missing,
        }
    }

    pub fn named(&self, name: &str) -> Lookup<'_, T> {
        self.get("", name)
    }

    /// Those that are known, in the order of their names.
    pub fn within(&self, namespace: &str) -> impl Iterator<Item = &T> + use<'_, T> {
        self.by_namespace.get(namespace).into_iter().flat_map(BTreeMap::values).filter_map(Option::as_deref)
    }

    /// The known names that start with `prefix`, less that prefix.
    pub fn suffixes(&self, namespace: &str, prefix: &str) -> impl Iterator<Item = &str> {
        let names =
            self.by_namespace.get(namespace).into_iter().flat_map(|names| names.range(prefix.to_owned()..));
        names.filter(|(_, object)| object.is_some()).map_while(move |(name, _)| name.strip_prefix(prefix))
    }

    /// Whether [`Objects::within`] gives all there are.
    pub fn is_listed(&self, namespace: &str) -> bool {
        self.listed.contains(namespace) || self.listed.contains("")
    }

    pub fn mark_listed(&mut self, namespace: &str) {
        self.listed.insert(namespace.into());
    }

    /// Records an object, or with `None` that there is no such object.
    pub fn set(&mut self, namespace: &str, name: &str, object: Option<T>) {
        self.by_namespace.entry(namespace.into()).or_default().insert(name.into(), object.map(Box::new));
    }

    /// Like [`Objects::set`], but what is already known stays.
    fn fill(&mut self, namespace: &str, name: &str, object: Option<T>) {
        self.by_namespace
            .entry(namespace.into())
            .or_default()
            .entry(name.into())
            .or_insert(object.map(Box::new));
    }
}

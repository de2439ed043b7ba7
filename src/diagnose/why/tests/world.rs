//! A small cluster for the cases to differ from: one Ready node, `n1`, and the namespace `shop`.

use std::sync::LazyLock;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1;
use regex::{Captures, Regex};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::cluster::event::Event;
use crate::cluster::requests::amounts;
use crate::cluster::slim;
use crate::cluster::snapshot::{Config, Objects, Snapshot, Unchecked};
use crate::diagnose::why::Context;
use crate::time::Time;

pub const POD_UID: &str = "11111111-2222-3333-4444-555555555555";

/// Each map is by name. Its values are merged into a plain object of the kind.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct World {
    nodes: Named,
    pods: Named,
    namespaces: Named,
    claims: Named,
    volumes: Named,
    classes: Named,
    drivers: Named,
    csinodes: Named,
    attachments: Named,
    configmaps: Named,
    secrets: Named,
    quotas: Named,
    limitranges: Named,
    runtimeclasses: Named,
    /// What each pod's container `main` uses.
    usage: Named,
    /// Each as `[time, reason, message]`, then the UID if it is not the pod's, then the volume that an agent means.
    events: Vec<Vec<String>>,
    /// As a user who may read only the namespace sees it.
    confined: bool,
}

type Named = serde_json::Map<String, Value>;

fn time(seconds: u32) -> Time {
    Time::from_parts(1_900_000_000 + i64::from(seconds), 0)
}

pub fn at(seconds: u32) -> Value {
    json!(time(seconds))
}

pub fn context(cluster: &Snapshot) -> Context<'_> {
    Context { cluster, reports: &[], now: time(600), aim: Default::default() }
}

pub fn typed<T: DeserializeOwned>(value: &Value) -> T {
    T::deserialize(value).unwrap_or_else(|error| panic!("{error}: {value}"))
}

pub fn cases<T: DeserializeOwned>(yaml: &str) -> Vec<T> {
    static TIME: LazyLock<Regex> = LazyLock::new(|| Regex::new("@([0-9]+)").unwrap());
    let yaml = TIME.replace_all(yaml, |found: &Captures| at(found[1].parse().unwrap()).to_string());
    let mut options = serde_saphyr::Options::default();
    options.budget = None;
    serde_saphyr::from_str_with_options::<Vec<Value>>(&yaml, options).unwrap().iter().map(typed).collect()
}

/// A JSON merge patch, in which a missing patch changes nothing.
pub fn merged(base: Value, patch: &Value) -> Value {
    match (base, patch) {
        (base, Value::Null) => base,
        (Value::Object(mut fields), Value::Object(changes)) => {
            for (key, change) in changes {
                let old = fields.remove(key).unwrap_or_default();
                fields.extend((!change.is_null()).then(|| (key.clone(), merged(old, change))));
            }
            fields.into()
        }
        _ => patch.clone(),
    }
}

fn object(name: &str, base: &Value, patch: &Value) -> Value {
    let metadata = json!({"name": name, "namespace": "shop", "uid": name, "creationTimestamp": at(0)});
    merged(merged(json!({"metadata": metadata}), base), patch)
}

impl World {
    fn objects<T>(&self, namespace: &str, named: &Named, make: impl Fn(&str, &Value) -> T) -> Objects<T> {
        let mut objects = Objects::default();
        if !(self.confined && namespace.is_empty()) {
            objects.mark_listed(namespace);
            named.iter().for_each(|(name, patch)| objects.set(namespace, name, Some(make(name, patch))));
        }
        objects
    }

    fn kind<K: DeserializeOwned, T: From<K>>(
        &self,
        namespace: &str,
        named: &Named,
        base: Value,
    ) -> Objects<T> {
        self.objects(namespace, named, |name, patch| typed::<K>(&object(name, &base, patch)).into())
    }

    fn whole<K: DeserializeOwned>(&self, namespace: &str, named: &Named, base: Value) -> Objects<K> {
        self.kind::<K, K>(namespace, named, base)
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut nodes = self.nodes.clone();
        nodes.entry("n1").or_insert(Value::Null);
        let node = |name: &str, patch: &Value| {
            let base = json!({"metadata": {"labels": {"kubernetes.io/hostname": name}}, "status": {
                "allocatable": {"cpu": "4", "memory": "8Gi", "pods": "10"},
                "conditions": [{"type": "Ready", "status": "True"}],
                "images": [{"names": ["docker.io/shop/web:1"]}],
            }});
            typed::<v1::Node>(&object(name, &base, patch)).into()
        };
        let resident = json!({"spec": {"nodeName": "n1"}});
        let residents =
            self.pods.iter().map(|(name, patch)| typed::<slim::Pod>(&object(name, &resident, patch)).into());
        let config = |_: &str, entries: &Value| {
            let entries = typed::<Named>(entries)
                .into_iter()
                .map(|(key, value)| (key, ByteString(typed::<String>(&value).into())));
            Config { entries: entries.collect(), open: false }
        };
        let event = |fields: &Vec<String>| {
            let time = fields[0].parse::<jiff::Timestamp>().unwrap().into();
            let uid = fields.get(3).map_or(POD_UID, String::as_str).into();
            Event {
                uid,
                container: Some("main".into()),
                name: "app".into(),
                is_warning: fields[1].starts_with("Failed") || fields[1] == "Unhealthy",
                volume: fields.get(4).cloned(),
                reason: fields[1].clone(),
                message: fields[2].clone(),
                first: time,
                last: time,
            }
        };
        let refused = ["nodes", "pods of other namespaces", "persistentvolumes", "storageclasses"]
            .into_iter()
            .filter(|_| self.confined);
        let modes = json!(["ReadWriteOnce"]);
        Snapshot {
            nodes: self.objects("", &nodes, node),
            pods: residents.collect(),
            has_all_pods: !self.confined,
            namespaces: self
                .objects("", &self.namespaces, |_, labels| typed(&json!({"metadata": {"labels": labels}}))),
            claims: self.kind::<v1::PersistentVolumeClaim, _>(
                "shop",
                &self.claims,
                json!({"spec": {"accessModes": modes, "resources": {"requests": {"storage": "5Gi"}}}}),
            ),
            volumes: self.kind::<v1::PersistentVolume, _>(
                "",
                &self.volumes,
                json!({"spec": {"accessModes": modes, "capacity": {"storage": "5Gi"}}}),
            ),
            classes: self.whole("", &self.classes, json!({"provisioner": "disk.example.com"})),
            drivers: self.whole("", &self.drivers, json!({"spec": {}})),
            csi_nodes: self.whole(
                "",
                &self.csinodes,
                json!({"spec": {"drivers": [{"name": "disk.example.com"}]}}),
            ),
            attachments: self.whole(
                "",
                &self.attachments,
                json!({"spec": {"nodeName": "n1", "source": {"persistentVolumeName": "pv"}}}),
            ),
            config_maps: self.objects("shop", &self.configmaps, config),
            secrets: self.objects("shop", &self.secrets, config),
            quotas: self.whole("shop", &self.quotas, json!({})),
            limit_ranges: self.whole("shop", &self.limitranges, json!({})),
            runtime_classes: self.whole("", &self.runtimeclasses, json!({})),
            priority_classes: self.whole("", &Named::new(), json!({})),
            service_accounts: self.whole("shop", &Named::new(), json!({})),
            resource_claims: self.whole("shop", &Named::new(), json!({})),
            usage: self.objects("shop", &self.usage, |_, used| {
                [("main".into(), amounts(Some(&typed(used))))].into()
            }),
            events: Some(self.events.iter().map(event).collect()),
            unchecked: refused
                .map(|what| Unchecked { what: what.into(), reason: "no permission".into() })
                .collect(),
            ..Snapshot::default()
        }
    }
}

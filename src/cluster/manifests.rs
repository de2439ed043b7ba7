//! Manifests that are yet to be applied, as `helm template`, `kustomize build` and `kubectl get` write them.

mod documents;

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1;
use serde_json::Value;

pub use self::documents::{Document, Input, ManifestError};
use super::claim::{Claim, PersistentVolume};
use super::controller::{Controller, Kind, Place};
use super::header::api_group;
use super::pod::VolumeSource;
use super::requests;
use super::snapshot::{Config, Needs, Snapshot, Unchecked};

/// The rest of the kinds in the groups that hold workloads. Any other there is a slip, such as `deployment`.
const OTHER_KINDS: [&str; 8] = [
    "ControllerRevision",
    "Endpoints",
    "Event",
    "Namespace",
    "PodTemplate",
    "ReplicationController",
    "Service",
    "ServiceAccount",
];

/// The objects that bear on whether a pod starts. Other kinds are passed over.
#[derive(Default)]
pub struct Bundle {
    pub workloads: Vec<Controller>,
    pub claims: Vec<(Place, Claim)>,
    /// What has to be read to judge them.
    pub needs: Needs,
    /// The claims that would be made along with a pod.
    templated: Vec<Claim>,
    volumes: Vec<PersistentVolume>,
}

impl Bundle {
    /// Sorts the documents. Those that would replace the cluster's objects go straight into `snapshot`.
    pub fn new(
        documents: Vec<Document>,
        namespace: &str,
        snapshot: &mut Snapshot,
    ) -> Result<Self, ManifestError> {
        let mut bundle = Self::default();
        for mut document in documents {
            document.default_namespace(namespace);
            bundle.add(&document, snapshot)?;
        }
        // `kubectl get all` gives a workload's pods along with it, and they would repeat its findings.
        let declared: BTreeSet<_> =
            bundle.workloads.iter().map(|it| (it.namespace().to_owned(), it.workload())).collect();
        bundle.workloads.retain(|it| {
            let owner = it.header.owner.as_ref();
            !owner.is_some_and(|owner| declared.contains(&(it.namespace().into(), owner.workload.clone())))
        });
        Ok(bundle)
    }

    fn add(&mut self, document: &Document, snapshot: &mut Snapshot) -> Result<(), ManifestError> {
        let (namespace, name) = (document.text("/metadata/namespace"), document.text("/metadata/name"));
        let group = api_group(document.text("/apiVersion"));
        if let Some(kind) = Kind::of(document.text("/apiVersion"), document.text("/kind"))
            && kind != Kind::ReplicationController
        {
            return self.add_workload(kind, document);
        }
        // An operator will create a Secret, with keys that only it knows.
        let mut promise = |pointer| {
            let name = Some(document.text(pointer)).filter(|it| !it.is_empty()).unwrap_or(name);
            snapshot.secrets.set(namespace, name, Some(Config { open: true, ..Config::default() }));
        };
        match (group, document.text("/kind")) {
            ("", "PersistentVolumeClaim") => {
                check_resources(document, &document.object["spec"])?;
                self.needs.add_claim(namespace, name);
                self.claims
                    .push((document.place.clone(), document.typed::<v1::PersistentVolumeClaim>()?.into()));
            }
            ("", "PersistentVolume") => self.volumes.push(document.typed::<v1::PersistentVolume>()?.into()),
            ("storage.k8s.io", "StorageClass") => snapshot.classes.set("", name, Some(document.typed()?)),
            ("storage.k8s.io", "CSIDriver") => snapshot.drivers.set("", name, Some(document.typed()?)),
            ("node.k8s.io", "RuntimeClass") => {
                snapshot.runtime_classes.set("", name, Some(document.typed()?))
            }
            ("", "Node") => snapshot.nodes.set("", name, Some(document.typed::<v1::Node>()?.into())),
            ("", "ResourceQuota") => snapshot.quotas.set(namespace, name, Some(document.typed()?)),
            ("", "LimitRange") => snapshot.limit_ranges.set(namespace, name, Some(document.typed()?)),
            ("", "ConfigMap") => snapshot.config_maps.set(namespace, name, Some(keys(&document.object))),
            ("", "Secret") => {
                let open = !matches!(document.text("/type"), "" | "Opaque");
                snapshot.secrets.set(namespace, name, Some(Config { open, ..keys(&document.object) }));
            }
            ("cert-manager.io", "Certificate") => promise("/spec/secretName"),
            ("external-secrets.io", "ExternalSecret") => promise("/spec/target/name"),
            ("bitnami.com", "SealedSecret") => promise("/spec/template/metadata/name"),
            ("" | "apps" | "batch" | "extensions", kind) if !OTHER_KINDS.contains(&kind) => {
                let (Place { file, line }, version) = (&document.place, document.text("/apiVersion"));
                let reason = format!("apiVersion \"{version}\" has no kind \"{kind}\" that can be applied");
                snapshot.unchecked.insert(Unchecked { what: format!("{file}:{line}"), reason });
            }
            _ => {}
        }
        Ok(())
    }

    fn add_workload(&mut self, kind: Kind, document: &Document) -> Result<(), ManifestError> {
        let controller = match kind {
            Kind::Pod => Controller::of_pod(&document.typed()?),
            _ => Controller::new(kind, document.typed()?),
        };
        check_resources(document, &document.object["spec"])?;
        let new = controller.new_pod(0);
        self.needs.add_pod(&new.pod);
        self.templated.extend(new.claims);
        for volume in new.pod.pod.volumes {
            if let VolumeSource::Ephemeral(claim) = volume.source {
                self.templated.push(*claim);
            }
        }
        self.workloads.push(controller.declared_at(document.place.clone()));
        Ok(())
    }

    /// The one namespace of its workloads and claims, if they have only one.
    pub fn namespace(&self) -> Option<&str> {
        let of_claims = self.claims.iter().map(|(_, claim)| claim.namespace.as_str());
        let mut all = self.workloads.iter().map(Controller::namespace).chain(of_claims);
        let first = all.next()?;
        all.all(|other| other == first).then_some(first)
    }

    /// Adds the claims and volumes that the cluster does not have yet. Applying one that it has changes
    /// nothing about their binding, which only the cluster's copy shows.
    pub fn add_storage(&mut self, snapshot: &mut Snapshot) {
        for claim in self.claims.iter().map(|(_, claim)| claim.clone()).chain(self.templated.drain(..)) {
            let live = snapshot.claims.get(&claim.namespace, &claim.name).found();
            if live.is_none_or(|live| claim.class.is_some() && claim.class != live.class) {
                snapshot.claims.set(&claim.namespace.clone(), &claim.name.clone(), Some(claim));
            }
        }
        for volume in self.volumes.drain(..) {
            if snapshot.volumes.named(&volume.name).found().is_none() {
                snapshot.volumes.set("", &volume.name.clone(), Some(volume));
            }
        }
    }
}

/// Only the keys: values may be placeholders or ciphertext, and are never needed.
fn keys(object: &Value) -> Config {
    let maps = ["data", "stringData", "binaryData"].into_iter().filter_map(|field| object[field].as_object());
    Config {
        entries: maps.flat_map(|map| map.keys()).map(|key| (key.clone(), Default::default())).collect(),
        open: false,
    }
}

/// A quantity that cannot be read would otherwise pass as no request at all.
fn check_resources(document: &Document, value: &Value) -> Result<(), ManifestError> {
    let lists = ["requests", "limits"].into_iter().filter_map(|list| value["resources"][list].as_object());
    for (resource, quantity) in lists.flatten() {
        let text = quantity.as_str().map_or_else(|| quantity.to_string(), str::to_owned);
        if requests::parse(&text).is_none() {
            let problem = format!("{resource}: \"{text}\" is not a quantity, as 500m, 2, 512Mi and 1G are");
            return Err(document.invalid(problem));
        }
    }
    match value {
        Value::Object(fields) => fields.values().try_for_each(|inner| check_resources(document, inner)),
        Value::Array(items) => items.iter().try_for_each(|inner| check_resources(document, inner)),
        _ => Ok(()),
    }
}

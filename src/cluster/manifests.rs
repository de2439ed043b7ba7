//! Manifests that are yet to be applied, as `helm template`, `kustomize build` and `kubectl get` write them.

mod documents;
pub mod kinds;
mod yaml;

use std::collections::BTreeSet;
use std::path::PathBuf;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1;
use serde_json::Value;

use self::documents::each_mapping;
pub use self::documents::{Document, ManifestError, read_value};
use super::claim::{Claim, PersistentVolume};
use super::controller::{Controller, Kind, Place};
use super::header::{Header, api_group, name};
use super::pod::VolumeSource;
use super::snapshot::{Config, Needs, Snapshot};
use super::whole_pod::{ConfigKind, WholePod};
use super::{requests, slim, stated};

/// Of all the input together. Only what is checked is kept, so other objects are not counted.
const MOST_WORKLOADS: usize = 100_000;

const HOOKS: [&str; 2] = ["helm.sh/hook", "argocd.argoproj.io/hook"];

/// The objects that bear on whether a pod starts.
#[derive(Default)]
pub struct Bundle {
    pub workloads: Vec<Controller>,
    /// The other objects that can have findings of their own.
    pub others: Vec<Declared>,
    /// What has to be read to judge them.
    pub needs: Needs,
    /// The kinds that make pods in ways that are not known here.
    pub unread_kinds: BTreeSet<String>,
    /// Files in a folder that hold no objects.
    pub passed_over: Vec<String>,
    /// The kubelet or a container may walk a volume of one of its pods, so agents may have figures.
    pub may_walk: bool,
    /// The words in the commands and environments of Jobs.
    job_words: BTreeSet<String>,
    has_hook: bool,
    /// One of its roles allows that.
    may_create_secrets: bool,
    claims: Vec<Claim>,
    volumes: Vec<PersistentVolume>,
    namespaces: Vec<v1::Namespace>,
}

pub struct Declared {
    pub kind: String,
    pub header: Header,
    pub place: Place,
    pub asks: Ask,
}

pub enum Ask {
    /// It is a claim.
    Volume,
    /// A custom resource that names these StorageClasses.
    Classes(BTreeSet<String>),
    /// Its kind does not exist under this `apiVersion`.
    ImpossibleKind(String),
}

impl Bundle {
    /// Objects that would replace the cluster's go straight into `snapshot`. One with no namespace gets `namespace`.
    pub fn read(paths: &[PathBuf], namespace: &str, snapshot: &mut Snapshot) -> Result<Self, ManifestError> {
        let mut bundle = Self::default();
        let passed_over = documents::read(paths, &mut |document| bundle.add(document, namespace, snapshot))?;
        Ok(Self { passed_over, ..bundle })
    }

    pub fn add(
        &mut self,
        mut document: Document,
        namespace: &str,
        snapshot: &mut Snapshot,
    ) -> Result<(), ManifestError> {
        document.default_namespace(namespace);
        let document = &document;
        let (namespace, name) = (document.text("/metadata/namespace"), document.text("/metadata/name"));
        let (version, kind) = (document.text("/apiVersion"), document.text("/kind"));
        // An operator will create a Secret, with keys that only it knows.
        let mut promise = |pointer| {
            let name = Some(document.text(pointer)).filter(|it| !it.is_empty()).unwrap_or(name);
            snapshot.secrets.set(namespace, name, Some(Config { open: true, ..Config::default() }));
        };
        match (api_group(version), kind) {
            _ if kinds::is_impossible(version, kind) => {
                self.declare(document, Ask::ImpossibleKind(version.into()))?
            }
            ("", "ReplicationController") => drop(self.unread_kinds.insert(kind.into())),
            _ if let Some(kind) = Kind::of(version, kind) => self.add_workload(kind, document)?,
            ("", "PersistentVolumeClaim") => {
                check_quantities(document)?;
                self.needs.add_claim(namespace, name);
                self.claims.push(document.typed::<v1::PersistentVolumeClaim>()?.into());
                self.declare(document, Ask::Volume)?;
            }
            ("", "PersistentVolume") => self.volumes.push(document.typed::<v1::PersistentVolume>()?.into()),
            ("", "Namespace") => self.namespaces.push(document.typed()?),
            ("storage.k8s.io", "StorageClass") => snapshot.classes.set("", name, Some(document.typed()?)),
            ("storage.k8s.io", "CSIDriver") => snapshot.drivers.set("", name, Some(document.typed()?)),
            ("node.k8s.io", "RuntimeClass") => {
                snapshot.runtime_classes.set("", name, Some(document.typed()?))
            }
            ("scheduling.k8s.io", "PriorityClass") => {
                snapshot.priority_classes.set("", name, Some(Default::default()))
            }
            ("resource.k8s.io", "ResourceClaim") => {
                snapshot.resource_claims.set(namespace, name, Some(Default::default()))
            }
            ("", "ServiceAccount") => {
                snapshot.service_accounts.set(namespace, name, Some(Default::default()))
            }
            ("", "Node") => snapshot.nodes.set("", name, Some(document.typed::<v1::Node>()?.into())),
            ("", "ResourceQuota") => snapshot.quotas.set(namespace, name, Some(document.typed()?)),
            ("", "LimitRange") => snapshot.limit_ranges.set(namespace, name, Some(document.typed()?)),
            ("", "ConfigMap") => {
                snapshot.config_maps.set(namespace, name, Some(keys_and_scripts(&document.object)))
            }
            ("", "Secret") => {
                let open = !matches!(document.text("/type"), "" | "Opaque");
                snapshot.secrets.set(namespace, name, Some(Config { open, ..keys(&document.object) }));
            }
            ("rbac.authorization.k8s.io", "Role" | "ClusterRole") => {
                self.may_create_secrets |= creates_secrets(&document.object)
            }
            ("cert-manager.io", "Certificate") => promise("/spec/secretName"),
            ("external-secrets.io", "ExternalSecret") => promise("/spec/target/name"),
            ("bitnami.com", "SealedSecret") => promise("/spec/template/metadata/name"),
            _ if kinds::is_custom(version) => self.add_custom(document)?,
            _ => {}
        }
        Ok(())
    }

    fn declare(&mut self, document: &Document, asks: Ask) -> Result<(), ManifestError> {
        #[derive(serde::Deserialize)]
        struct Object {
            #[serde(default)]
            metadata: slim::Metadata,
        }
        let header = Header::of(&document.typed::<Object>()?.metadata);
        self.others.push(Declared {
            kind: document.text("/kind").into(),
            header,
            place: document.place.clone(),
            asks,
        });
        Ok(())
    }

    fn add_custom(&mut self, document: &Document) -> Result<(), ManifestError> {
        self.unread_kinds.insert(document.text("/kind").into());
        let mut classes = BTreeSet::new();
        each_mapping(&document.object["spec"], &mut |mapping| {
            let named =
                ["storageClassName", "storageClass"].into_iter().filter_map(|field| mapping[field].as_str());
            // Object stores have storage classes too, which are in capitals.
            classes.extend(
                named
                    .filter(|name| super::is_object_name(name) && name.to_lowercase() == *name)
                    .map(str::to_owned),
            );
        });
        if classes.is_empty() { Ok(()) } else { self.declare(document, Ask::Classes(classes)) }
    }

    fn add_workload(&mut self, kind: Kind, document: &Document) -> Result<(), ManifestError> {
        if self.workloads.len() == MOST_WORKLOADS {
            return Err(
                document.invalid(format!("at most {MOST_WORKLOADS} workloads can be checked at once"))
            );
        }
        let controller = match kind {
            Kind::Pod => Controller::of_pod(&document.typed()?),
            _ => Controller::new(kind, document.typed()?),
        };
        check_quantities(document)?;
        let new = controller.new_pod(0);
        self.needs.add_manifest(&new.pod);
        self.may_walk |=
            new.pod.request.fs_group.is_some() || new.pod.writers.iter().any(|it| it.holds_up_start);
        let hook = HOOKS.iter().find_map(|key| document.object["metadata"]["annotations"][key].as_str());
        let is_hook = hook.is_some_and(|when| !when.starts_with("test"));
        self.has_hook |= is_hook;
        if is_hook || kind == Kind::Job {
            self.job_words.extend(words(&new.pod).map(str::to_owned));
        }
        let ephemeral = new.pod.pod.volumes.into_iter().filter_map(|volume| match volume.source {
            VolumeSource::Ephemeral(claim) => Some(*claim),
            _ => None,
        });
        self.claims.extend(new.claims.into_iter().chain(ephemeral));
        self.workloads.push(controller.declared_at(document.place.clone()));
        Ok(())
    }

    /// Whether a Job or a hook of the bundle may create a Secret or ConfigMap of this name.
    pub fn may_create(&self, kind: ConfigKind, name: &str) -> bool {
        self.job_words.contains(name)
            || (kind == ConfigKind::Secret && self.has_hook && self.may_create_secrets)
    }

    /// The one namespace of its workloads and claims, if they have only one.
    pub fn namespace(&self) -> Option<&str> {
        let headers =
            self.workloads.iter().map(|it| &it.header).chain(self.others.iter().map(|it| &it.header));
        let mut all = headers.map(|header| header.namespace.as_str());
        let first = all.next()?;
        all.all(|other| other == first).then_some(first)
    }

    /// Lays the rest of the bundle over what has been read of the cluster.
    ///
    /// Applying a claim or a volume again changes nothing about its binding, which only the cluster's copy shows.
    pub fn complete(&mut self, snapshot: &mut Snapshot) {
        self.needs = Needs::default();
        for claim in std::mem::take(&mut self.claims) {
            let live = snapshot.claims.get(&claim.namespace, &claim.name).found();
            if live.is_none_or(|live| claim.class.is_some() && claim.class != live.class) {
                snapshot.claims.set(&claim.namespace.clone(), &claim.name.clone(), Some(claim));
            }
        }
        for volume in std::mem::take(&mut self.volumes) {
            if snapshot.volumes.named(&volume.name).found().is_none() {
                snapshot.volumes.set("", &volume.name.clone(), Some(volume));
            }
        }
        for declared in std::mem::take(&mut self.namespaces) {
            let mut merged =
                snapshot.namespaces.named(name(&declared.metadata)).found().cloned().unwrap_or_default();
            merged
                .metadata
                .labels
                .get_or_insert_default()
                .extend(declared.metadata.labels.clone().into_iter().flatten());
            snapshot.namespaces.set("", name(&declared.metadata), Some(merged));
        }
        // `kubectl get all` gives a workload's pods along with it, and they would repeat its findings.
        let owner =
            |it: &Controller| Some((it.namespace().to_owned(), it.header.owner.as_ref()?.workload.clone()));
        let mut owners: BTreeSet<_> = self.workloads.iter().filter_map(owner).collect();
        let declared: BTreeSet<_> = self
            .workloads
            .iter()
            .filter_map(|it| owners.take(&(it.namespace().into(), it.workload())))
            .collect();
        self.workloads.retain(|it| owner(it).is_none_or(|owner| !declared.contains(&owner)));
    }
}

fn words(pod: &WholePod) -> impl Iterator<Item = &str> {
    let texts = pod.containers().flat_map(|container| {
        let values = container.env.iter().flatten().filter_map(|variable| variable.value.as_ref());
        container.command.iter().chain(&container.args).flatten().chain(values)
    });
    texts.flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c)))
}

fn creates_secrets(role: &Value) -> bool {
    let has =
        |list: &Value, word: &str| list.as_array().into_iter().flatten().any(|it| it == word || it == "*");
    role["rules"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|rule| has(&rule["resources"], "secrets") && has(&rule["verbs"], "create"))
}

/// Only the keys: values may be placeholders or ciphertext, and are never needed.
fn keys(object: &Value) -> Config {
    let maps = ["data", "stringData", "binaryData"].into_iter().filter_map(|field| object[field].as_object());
    Config {
        entries: maps.flat_map(|map| map.keys()).map(|key| (key.clone(), Default::default())).collect(),
        open: false,
    }
}

/// Only a value that may chown something is kept.
fn keys_and_scripts(object: &Value) -> Config {
    let mut config = keys(object);
    let texts =
        object["data"].as_object().into_iter().flatten().filter_map(|(key, it)| Some((key, it.as_str()?)));
    let scripts = texts.filter(|(_, text)| stated::names_a_tool(text));
    config.entries.extend(scripts.map(|(key, text)| (key.clone(), ByteString(text.into()))));
    config
}

/// A quantity that cannot be read would otherwise pass as no request at all.
fn check_quantities(document: &Document) -> Result<(), ManifestError> {
    let mut quantities = Vec::new();
    each_mapping(&document.object["spec"], &mut |mapping| {
        quantities.extend(
            ["requests", "limits"]
                .into_iter()
                .filter_map(|list| mapping["resources"][list].as_object())
                .flatten(),
        );
    });
    for (resource, quantity) in quantities {
        let text = quantity.as_str().map_or_else(|| quantity.to_string(), str::to_owned);
        if requests::parse(&text).is_none() {
            return Err(document
                .invalid(format!("{resource}: \"{text}\" is not a quantity, as 500m, 2, 512Mi and 1G are")));
        }
    }
    Ok(())
}

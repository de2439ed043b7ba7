//! Fills a snapshot with what is needed, and no more.
//!
//! A read that fails leaves its objects unknown and is recorded. What a snapshot already holds is kept,
//! which lets manifests stand in front of the cluster's objects.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, join, stream};
use k8s_openapi::api::core::v1;
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::resource::v1::ResourceClaim;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use k8s_openapi::api::storage::v1::{CSIDriver, CSINode, StorageClass, VolumeAttachment};
use k8s_openapi::apimachinery::pkg::version::Info;
use kube::{Client, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::needs::{Names, Needs};
use super::{LogKey, Objects, Snapshot, Unchecked};
use crate::cluster::claim::ClaimPhase;
use crate::cluster::controller::{Controller, Kind};
use crate::cluster::event::Event;
use crate::cluster::header::name;
use crate::cluster::list::{Query, ReadError};
use crate::cluster::machine::Node;
use crate::cluster::pod::Pod;
use crate::cluster::requests::{Quantities, amounts};
use crate::cluster::slim;
use crate::kubelet::ownership::minor_version;

const CONCURRENT: usize = 8;
/// Past this many objects or namespaces, one list is cheaper than a request for each.
const FEW: usize = 8;
/// A log comes through the node's kubelet, which may be the very thing that is broken.
const LOG_PATIENCE: Duration = Duration::from_secs(3);

trait Api: Resource<DynamicType = ()> + DeserializeOwned {}
impl<K: Resource<DynamicType = ()> + DeserializeOwned> Api for K {}

pub struct Reader<'a> {
    client: &'a Client,
    /// The first failure to read each thing.
    failures: RefCell<BTreeMap<String, ReadError>>,
}

impl<'a> Reader<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, failures: RefCell::default() }
    }

    /// Records what could not be read. It is an error if the cause was anything but the user's rights or an API
    /// that the cluster lacks, though the snapshot can still be used.
    pub fn finish(self, snapshot: &mut Snapshot) -> Result<(), ReadError> {
        let mut result = Ok(());
        for (what, error) in self.failures.take() {
            let reason = match error {
                ReadError::Forbidden(_) => "no permission".into(),
                ReadError::NotFound(_) => "the cluster does not serve that API".into(),
                other => {
                    let reason = other.to_string();
                    result = result.and(Err(other));
                    reason
                }
            };
            snapshot.unchecked.insert(Unchecked { what, reason });
        }
        result
    }

    /// The workloads of `namespace`, or of all namespaces, with their storage. False if none may be listed.
    pub async fn workloads(&self, snapshot: &mut Snapshot, namespace: Option<&str>) -> bool {
        let of_kind = async |kind: Kind| {
            // The ReplicaSets of Deployments are most of them, and add nothing.
            let query = kind.query(namespace).labels(if kind == Kind::ReplicaSet {
                "!pod-template-hash"
            } else {
                ""
            });
            let mut found = Vec::new();
            let listed = query.each(self.client, |fields| found.push(Controller::new(kind, fields))).await;
            self.noted(&kind.plural(), listed).map(|()| found)
        };
        let (controllers, version, ..) = join!(
            join_all(Kind::WORKLOADS.map(of_kind)),
            Query::at("/version").get::<Info>(self.client),
            self.list::<v1::PersistentVolumeClaim, _>(namespace.unwrap_or_default(), &mut snapshot.claims),
            self.list::<v1::PersistentVolume, _>("", &mut snapshot.volumes),
            self.list::<StorageClass, _>("", &mut snapshot.classes),
            self.list::<CSIDriver, _>("", &mut snapshot.drivers),
        );
        snapshot.server_minor =
            version.ok().flatten().and_then(|version| minor_version(&version.git_version));
        let has_any = controllers.iter().any(Option::is_some);
        snapshot.controllers = controllers.into_iter().flatten().flatten().collect();
        has_any
    }

    /// The pods of `namespace`, or of all namespaces, that pass a test.
    pub async fn pods(
        &self,
        what: &str,
        namespace: Option<&str>,
        keep: fn(&Pod) -> bool,
    ) -> Option<Vec<Pod>> {
        let mut pods = Vec::new();
        let visit = |pod: slim::Pod| pods.extend(Some(Pod::from(pod)).filter(keep));
        let listed = Query::of::<v1::Pod>(namespace).each_pod(self.client, visit).await;
        self.noted(what, listed).map(|()| pods)
    }

    /// What manifests are judged against: the workloads beside them, and what their pods depend on.
    pub async fn surroundings(&self, snapshot: &mut Snapshot, needs: &Needs, namespace: Option<&str>) {
        let ((pods, has_all), _) = join!(self.neighbours(needs), self.workloads(snapshot, namespace));
        (snapshot.pods, snapshot.has_all_pods) = (pods, has_all);
        self.needs(snapshot, needs).await;
        self.usage(snapshot, needs).await;
    }

    /// What some pods depend on.
    pub(super) async fn needs(&self, snapshot: &mut Snapshot, needs: &Needs) {
        let nodes_and_logs = async {
            if needs.placement {
                self.list::<v1::Node, _>("", &mut snapshot.nodes).await;
            } else {
                self.get::<v1::Node, _>(&needs.nodes, &mut snapshot.nodes).await;
            }
            snapshot.logs = self.logs(needs, &snapshot.nodes).await;
        };
        let pods = async {
            if !snapshot.has_all_pods {
                (snapshot.pods, snapshot.has_all_pods) = self.neighbours(needs).await;
            }
            let mut terms = snapshot.pods.iter().flat_map(|other| &other.anti_affinity);
            if needs.placement
                && (needs.namespace_labels || terms.any(|term| term.namespace_selector.is_some()))
            {
                self.list::<v1::Namespace, _>("", &mut snapshot.namespaces).await;
            }
            self.get::<v1::Namespace, _>(&needs.policies, &mut snapshot.namespaces).await;
        };
        let claims_and_events = async {
            self.get::<v1::PersistentVolumeClaim, _>(&needs.claims, &mut snapshot.claims).await;
            let claims = needs
                .claims
                .iter()
                .filter_map(|(namespace, name)| snapshot.claims.get(namespace, name).found());
            let pending = claims.filter(|claim| claim.phase != ClaimPhase::Bound);
            let mut uids = needs.events.clone();
            if !uids.is_empty() {
                uids.extend(pending.filter_map(|claim| Some((claim.namespace.clone(), claim.uid.clone()?))));
                snapshot.events = self.events(&uids).await;
            }
        };
        join!(
            nodes_and_logs,
            pods,
            claims_and_events,
            self.list_in::<v1::ResourceQuota, _>(&needs.admitting, &mut snapshot.quotas),
            self.list_in::<v1::LimitRange, _>(&needs.admitting, &mut snapshot.limit_ranges),
            self.list_in::<ResourceClaim, _>(&needs.devices, &mut snapshot.resource_claims),
            self.get::<v1::ServiceAccount, _>(&needs.service_accounts, &mut snapshot.service_accounts),
            self.get::<PriorityClass, _>(&needs.priority_classes, &mut snapshot.priority_classes),
            self.get::<RuntimeClass, _>(&needs.runtime_classes, &mut snapshot.runtime_classes),
            self.get_each::<v1::ConfigMap, _>(&needs.config_maps, &mut snapshot.config_maps),
            self.get_each::<v1::Secret, _>(&needs.secrets, &mut snapshot.secrets),
        );
        self.storage(snapshot, needs).await;
    }

    /// What the pods of these namespaces use.
    async fn usage(&self, snapshot: &mut Snapshot, needs: &Needs) {
        #[derive(Deserialize)]
        struct Sample {
            metadata: slim::Metadata,
            containers: Option<Vec<ContainerSample>>,
        }
        #[derive(Deserialize)]
        struct ContainerSample {
            name: String,
            usage: Option<Quantities>,
        }
        for namespace in
            needs.namespaces.iter().filter(|it| snapshot.pods.iter().any(|pod| pod.namespace() == *it))
        {
            let keep = |Sample { metadata, containers }| {
                let containers =
                    containers.into_iter().flatten().map(|it| (it.name, amounts(it.usage.as_ref())));
                snapshot.usage.set(namespace, &metadata.name, Some(containers.collect()));
            };
            let query = Query::at("/apis/metrics.k8s.io/v1beta1/namespaces").child(namespace).child("pods");
            if self.noted("real usage, from the metrics API", query.each(self.client, keep).await).is_none() {
                break;
            }
        }
    }

    pub(super) async fn evictions(&self, namespaces: BTreeSet<&str>) -> Vec<(String, Event)> {
        let mut events = Vec::new();
        for namespace in namespaces {
            let keep = |event: v1::Event| events.push((namespace.to_owned(), event.into()));
            self.noted(
                "events",
                query::<v1::Event>(namespace).fields("reason=Evicted").each(self.client, keep).await,
            );
        }
        events
    }

    pub(super) async fn webhooks(&self, snapshot: &mut Snapshot) {
        #[derive(Deserialize)]
        struct Configuration {
            metadata: slim::Metadata,
            webhooks: Option<Vec<slim::Named>>,
        }
        for kind in ["mutatingwebhookconfiguration", "validatingwebhookconfiguration"] {
            let keep = |Configuration { metadata, webhooks }| {
                let names = webhooks.into_iter().flatten().map(|webhook| webhook.name);
                snapshot.webhooks.extend(names.map(|name| (name, format!("{kind}/{}", metadata.name))));
            };
            let query = Query::at(format!("/apis/admissionregistration.k8s.io/v1/{kind}s"));
            self.noted("admission webhooks", query.each(self.client, keep).await);
        }
    }

    /// The other pods, and whether they are all that the cluster has.
    async fn neighbours(&self, needs: &Needs) -> (Vec<Pod>, bool) {
        let matters = |pod: &Pod| pod.seat().is_some() || !pod.volumes.is_empty();
        if needs.all_pods
            && let Some(all) = self.pods("pods of other namespaces", None, matters).await
        {
            return (all, true);
        }
        if !needs.all_pods && needs.claims.is_empty() {
            return (Vec::new(), false);
        }
        let lists =
            needs.namespaces.iter().map(|namespace| self.pods("other pods", Some(namespace), matters));
        let lists: Vec<_> = stream::iter(lists).buffered(CONCURRENT).collect().await;
        (lists.into_iter().flatten().flatten().collect(), false)
    }

    async fn storage(&self, snapshot: &mut Snapshot, needs: &Needs) {
        let volume_of = |(namespace, name): &(String, String)| {
            snapshot.claims.get(namespace, name).found()?.volume.clone()
        };
        match needs.claims.iter().map(|claim| Some((String::new(), volume_of(claim)?))).collect() {
            Some(bound) => self.get::<v1::PersistentVolume, _>(&bound, &mut snapshot.volumes).await,
            None => drop(join!(
                self.list::<v1::PersistentVolume, _>("", &mut snapshot.volumes),
                self.list::<StorageClass, _>("", &mut snapshot.classes)
            )),
        }
        let has_csi = snapshot.volumes.within("").any(|volume| volume.storage.is_csi());
        if needs.inline_drivers || has_csi || snapshot.classes.is_listed("") {
            let attachments = async {
                if has_csi && needs.attachments {
                    self.list::<VolumeAttachment, _>("", &mut snapshot.attachments).await;
                }
            };
            join!(
                self.list::<CSIDriver, _>("", &mut snapshot.drivers),
                self.list::<CSINode, _>("", &mut snapshot.csi_nodes),
                attachments
            );
        }
    }

    fn noted<T>(&self, what: &str, result: Result<T, ReadError>) -> Option<T> {
        result.map_err(|error| _ = self.failures.borrow_mut().entry(what.into()).or_insert(error)).ok()
    }

    /// An empty namespace is the whole cluster.
    async fn list<K: Api, T: From<K>>(&self, namespace: &str, into: &mut Objects<T>) {
        let listed = self.try_list(namespace, into).await;
        self.noted(&K::plural(&()), listed);
    }

    async fn try_list<K: Api, T: From<K>>(
        &self,
        namespace: &str,
        into: &mut Objects<T>,
    ) -> Result<(), ReadError> {
        if !into.is_listed(namespace) {
            let keep = |mut object: K| {
                let metadata = object.meta_mut();
                metadata.managed_fields = None;
                let (namespace, name) =
                    (metadata.namespace.clone().unwrap_or_default(), name(metadata).to_owned());
                into.fill(&namespace, &name, Some(object.into()));
            };
            query::<K>(namespace).each(self.client, keep).await?;
            into.mark_listed(namespace);
        }
        Ok(())
    }

    async fn list_in<K: Api, T: From<K>>(&self, namespaces: &BTreeSet<String>, into: &mut Objects<T>) {
        if namespaces.len() <= FEW || self.try_list("", into).await.is_err() {
            for namespace in namespaces {
                self.list(namespace, into).await;
            }
        }
    }

    /// Gets objects by name, or by a list where there are many.
    async fn get<K: Api, T: From<K>>(&self, names: &Names, into: &mut Objects<T>) {
        if names.len() > FEW {
            self.list_in(&names.iter().map(|(namespace, _)| namespace.clone()).collect(), into).await;
        }
        self.get_each(names, into).await;
    }

    async fn get_each<K: Api, T: From<K>>(&self, names: &Names, into: &mut Objects<T>) {
        let unknown: Vec<_> =
            names.iter().filter(|(namespace, name)| into.get(namespace, name).is_unknown()).collect();
        let read = unknown.into_iter().map(|(namespace, name)| async move {
            (namespace, name, query::<K>(namespace).child(name).get::<K>(self.client).await)
        });
        let mut answers = stream::iter(read).buffer_unordered(CONCURRENT);
        while let Some((namespace, name, answer)) = answers.next().await {
            if let Some(object) = self.noted(&K::plural(&()), answer) {
                into.fill(namespace, name, object.map(T::from));
            }
        }
    }

    async fn events(&self, uids: &Names) -> Option<Vec<Event>> {
        // A few are asked for one by one, and more with all the events of their namespaces.
        let fields =
            |uid| if uids.len() <= FEW { format!("involvedObject.uid={uid}") } else { String::new() };
        let lists: Names = uids.iter().map(|(namespace, uid)| (namespace.clone(), fields(uid))).collect();
        let read = async |(namespace, fields): (String, String)| {
            let mut events = Vec::new();
            let is_wanted = |event: &Event| uids.contains(&(namespace.clone(), event.uid.clone()));
            let keep = |event: v1::Event| events.extend(Some(event.into()).filter(is_wanted));
            let listed = query::<v1::Event>(&namespace).fields(&fields).each(self.client, keep).await;
            self.noted("events", listed).map(|()| events)
        };
        let lists: Vec<_> = stream::iter(lists).map(read).buffer_unordered(CONCURRENT).collect().await;
        Some(lists.into_iter().collect::<Option<Vec<_>>>()?.concat())
    }

    async fn logs(&self, needs: &Needs, nodes: &Objects<Node>) -> BTreeMap<LogKey, String> {
        let wanted =
            needs.logs.iter().filter(|(_, node)| nodes.named(node).found().is_none_or(Node::is_ready));
        let read = wanted.map(|(key, _)| async move {
            let log = (query::<v1::Pod>(&key.namespace).child(&key.pod).child("log"))
                .with("container", &key.container)
                .with("previous", &key.previous.to_string())
                .with("tailLines", "8")
                .with("limitBytes", "65536");
            let answer = tokio::time::timeout(LOG_PATIENCE, log.text(self.client)).await;
            let log = self.noted("container logs", answer.unwrap_or(Err(ReadError::Silent(LOG_PATIENCE))))?;
            // The kubelet answers so, with status 200, for a container that it has already removed.
            (!log.starts_with("unable to retrieve container logs")).then(|| (key.clone(), log))
        });
        let logs: Vec<_> = stream::iter(read).buffer_unordered(CONCURRENT).collect().await;
        logs.into_iter().flatten().collect()
    }
}

fn query<K: Api>(namespace: &str) -> Query {
    Query::of::<K>((!namespace.is_empty()).then_some(namespace))
}

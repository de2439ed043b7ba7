//! What has to be read to judge some pods.

use std::collections::{BTreeMap, BTreeSet};

use super::LogKey;
use crate::cluster::pod::{Phase, VolumeSource};
use crate::cluster::whole_pod::{ConfigKind, WholePod};

/// Namespaces and names.
pub(super) type Names = BTreeSet<(String, String)>;

#[derive(Default)]
pub struct Needs {
    /// A pod has no node, so every node and every other pod bears on it.
    pub(super) placement: bool,
    pub(super) all_pods: bool,
    /// A term of a pod's picks namespaces by their labels.
    pub(super) namespace_labels: bool,
    pub(super) inline_drivers: bool,
    pub(super) attachments: bool,
    pub(super) namespaces: BTreeSet<String>,
    /// Those in which a pod is yet to be created.
    pub(super) admitting: BTreeSet<String>,
    pub(super) nodes: Names,
    pub(super) claims: Names,
    pub(super) config_maps: Names,
    pub(super) secrets: Names,
    pub(super) runtime_classes: Names,
    pub(super) priority_classes: Names,
    pub(super) service_accounts: Names,
    /// The namespaces whose own labels matter.
    pub(super) policies: Names,
    /// The namespaces in which a pod has a ResourceClaim.
    pub(super) devices: BTreeSet<String>,
    /// Namespaces and UIDs.
    pub(super) events: Names,
    /// Each with the node that has it.
    pub(super) logs: BTreeMap<LogKey, String>,
}

impl Needs {
    pub fn add_events(&mut self, namespace: &str, uid: Option<&str>) {
        self.events.extend(uid.map(|uid| (namespace.into(), uid.into())));
    }

    pub fn add_claim(&mut self, namespace: &str, name: &str) {
        self.claims.insert((namespace.into(), name.into()));
    }

    /// For a pod that the API server has yet to see, and so has not refused.
    pub fn add_manifest(&mut self, pod: &WholePod) {
        self.add_pod(pod);
        self.policies.insert((String::new(), pod.namespace().into()));
        self.priority_classes.extend(pod.priority_class().map(|name| (String::new(), name.into())));
        self.service_accounts.extend(pod.service_account().map(|name| (pod.namespace().into(), name.into())));
    }

    /// For a pod that is not Ready. One with no UID is yet to be created.
    pub fn add_pod(&mut self, pod: &WholePod) {
        let namespace = pod.namespace();
        let is_rejected = pod.phase == Phase::Failed && pod.status.reason.is_some();
        self.placement |= pod.node().is_none() || pod.uid().is_none();
        self.all_pods |= self.placement || is_rejected;
        self.namespace_labels |=
            pod.affinity().iter().chain(&pod.anti_affinity).any(|it| it.namespace_selector.is_some());
        self.inline_drivers |=
            pod.volumes.iter().any(|volume| matches!(volume.source, VolumeSource::Inline(_)));
        self.attachments |= pod.phase == Phase::Pending && pod.node().is_some();
        self.namespaces.insert(namespace.into());
        if pod.uid().is_none() {
            self.admitting.insert(namespace.into());
            self.runtime_classes.extend(pod.runtime_class().map(|name| (String::new(), name.into())));
        }
        if pod.node().is_none() && pod.spec.resource_claims.as_ref().is_some_and(|claims| !claims.is_empty())
        {
            self.devices.insert(namespace.into());
        }
        self.nodes.extend(pod.node().map(|name| (String::new(), name.into())));
        pod.claims().for_each(|claim| self.add_claim(namespace, claim));
        for used in pod.config_uses() {
            let names =
                if used.kind == ConfigKind::Secret { &mut self.secrets } else { &mut self.config_maps };
            names.insert((namespace.into(), used.name.into()));
        }
        for status in pod.statuses() {
            let state = status.state.clone().unwrap_or_default();
            let has_run = status.last_state.as_ref().is_some_and(|last| last.terminated.is_some());
            let current = !status.ready && (state.running.is_some() || state.terminated.is_some());
            for (previous, is_wanted) in [(false, current), (true, has_run && state.terminated.is_none())] {
                if is_wanted {
                    self.logs.insert(
                        LogKey::new(pod, &status.name, previous),
                        pod.node().unwrap_or_default().into(),
                    );
                }
            }
        }
    }
}

//! One pod under examination, and how far it has come.

use k8s_openapi::api::core::v1::ContainerStatus;

use super::Context;
use crate::cluster::claim::{Claim, PersistentVolume};
use crate::cluster::event::Event;
use crate::cluster::header::time;
use crate::cluster::machine::Node;
use crate::cluster::pod::{Phase, PodVolume, VolumeSource};
use crate::cluster::snapshot::{Lookup, Snapshot};
use crate::cluster::storage::Storage;
use crate::cluster::whole_pod::WholePod;
use crate::kubelet::paths::PodUid;
use crate::report::{NodeReport, VolumeReport};
use crate::time::Time;

pub struct Subject<'a> {
    pub pod: &'a WholePod,
    pub cluster: &'a Snapshot,
    pub context: Context<'a>,
    /// The pod's own, oldest first.
    pub events: Vec<&'a Event>,
}

/// A volume that the kubelet has to set up, with what is known of its storage.
pub struct Mounted<'a> {
    pub volume: &'a PodVolume,
    pub persistent: Option<&'a PersistentVolume>,
    pub storage: Option<&'a Storage>,
    /// As the kubelet's events name it: the PersistentVolume, or the volume in the pod.
    pub logged_as: &'a str,
}

impl Mounted<'_> {
    pub fn describe(&self) -> String {
        match self.volume.claim() {
            Some(claim) => format!("claim \"{claim}\""),
            None => format!("volume \"{}\"", self.volume.name),
        }
    }
}

impl Context<'_> {
    pub fn since(&self, time: Option<Time>) -> Option<f64> {
        time.map(|time| self.now.since(time))
    }

    /// A kubectl command, for which an empty namespace is left out.
    pub fn command(&self, namespace: &str, words: &[&str]) -> String {
        if namespace.is_empty() {
            self.aim.kubectl(words)
        } else {
            self.aim.kubectl(&[words, &["-n", namespace]].concat())
        }
    }
}

impl<'a> Subject<'a> {
    pub fn new(pod: &'a WholePod, context: Context<'a>) -> Self {
        Self { pod, cluster: context.cluster, context, events: context.cluster.events_of(pod.uid()) }
    }

    pub fn has_uid(&self, uid: &PodUid) -> bool {
        Some(uid.0.as_str()) == self.pod.uid()
    }

    /// That of the agent on the pod's node.
    pub fn report(&self) -> Option<&'a NodeReport> {
        self.context.reports.iter().find(|report| Some(report.node.as_str()) == self.pod.node())
    }

    pub fn reports_of(&self, volume: &Mounted) -> impl Iterator<Item = &'a VolumeReport> {
        let all = self.report().into_iter().flat_map(|report| &report.volumes);
        all.filter(|it| it.namespace == self.pod.namespace() && it.volume == volume.logged_as)
    }

    /// Inline volumes of several pods can have one name.
    pub fn report_of(&self, volume: &Mounted) -> Option<&'a VolumeReport> {
        self.reports_of(volume).find(|report| report.pods.iter().any(|pod| self.has_uid(&pod.uid)))
    }

    pub fn age(&self) -> Option<f64> {
        self.context.since(self.pod.header.created)
    }

    pub fn ago(&self, time: Time) -> Option<f64> {
        Some(self.context.now.since(time))
    }

    /// When a condition took its present value.
    pub fn changed(&self, condition: &str) -> Option<Time> {
        time(self.pod.condition(condition)?.last_transition_time.as_ref())
    }

    /// How long the node has had the pod without getting it past its volumes and sandbox.
    pub fn setting_up_for(&self) -> Option<f64> {
        self.pod.node()?;
        let start = self.changed("PodReadyToStartContainers").or(self.changed("PodScheduled"));
        start.and_then(|start| self.ago(start)).or(self.age())
    }

    /// The events with one of these reasons, newest first.
    pub fn said(&self, reasons: &[&str]) -> impl Iterator<Item = &'a Event> {
        self.events.iter().rev().copied().filter(|event| reasons.contains(&event.reason.as_str()))
    }

    pub fn command(&self, words: &[&str]) -> String {
        self.context.command(self.pod.namespace(), words)
    }

    pub fn node(&self) -> Option<&'a Node> {
        self.cluster.nodes.named(self.pod.node()?).found()
    }

    /// With no kubelet at work, silence proves nothing.
    pub fn has_live_kubelet(&self) -> bool {
        let named = self.pod.node().map(|name| self.cluster.nodes.named(name));
        named.is_some_and(|node| match node {
            Lookup::Found(node) => node.is_ready(),
            Lookup::Missing => false,
            Lookup::Unknown => self.pod.status.start_time.is_some(),
        })
    }

    /// Whether something happened since the kubelet began this set-up. A reboot begins another.
    pub fn is_current(&self, event: &Event) -> bool {
        self.pod.is("PodReadyToStartContainers")
            || self.changed("PodReadyToStartContainers").is_none_or(|start| event.last >= start - 1.0)
    }

    pub fn has_sandbox(&self) -> bool {
        let is_past = |status: &ContainerStatus| {
            let running = status.state.as_ref().is_some_and(|state| state.running.is_some());
            running
                || waiting_reason(status)
                    .is_some_and(|it| !matches!(it, "ContainerCreating" | "PodInitializing"))
        };
        let told = ["Pulling", "Pulled", "Created", "Started", "ErrImageNeverPull", "InspectFailed"];
        self.pod.is("PodReadyToStartContainers")
            || self.pod.statuses().any(is_past)
            || self.said(&told).any(|event| self.is_current(event))
            || (self.pod.phase == Phase::Running && self.pod.condition("PodReadyToStartContainers").is_none())
    }

    /// The kubelet turns to the sandbox only once every volume is mounted and chowned.
    pub fn is_mounted(&self) -> bool {
        self.has_sandbox() || self.said(&["FailedCreatePodSandBox"]).any(|event| self.is_current(event))
    }

    pub fn claim(&self, name: &str) -> Option<&'a Claim> {
        self.cluster.claims.get(self.pod.namespace(), name).found()
    }

    /// The pod's claims that can be seen.
    pub fn claims(&self) -> impl Iterator<Item = &'a Claim> {
        self.pod.claims().filter_map(|name| self.claim(name))
    }

    /// Whether its claims can be seen, with the volumes that they have or could get.
    pub fn is_storage_known(&self) -> bool {
        let cluster = self.cluster;
        self.pod.claims().all(|name| match cluster.claims.get(self.pod.namespace(), name) {
            Lookup::Found(Claim { volume: Some(volume), .. }) => !cluster.volumes.named(volume).is_unknown(),
            Lookup::Found(_) => cluster.volumes.is_listed("") && cluster.classes.is_listed(""),
            absent => absent.is_missing(),
        })
    }

    pub fn mounted(&self) -> Vec<Mounted<'a>> {
        let with_storage = |volume: &'a PodVolume| {
            let claim = volume.claim().and_then(|name| self.claim(name));
            let persistent = claim.and_then(|claim| self.cluster.volume_of(claim));
            let storage = match &volume.source {
                VolumeSource::Inline(storage) => Some(&**storage),
                _ => persistent.map(|persistent| &persistent.storage),
            };
            let logged_as = claim.and_then(|claim| claim.volume.as_ref()).unwrap_or(&volume.name);
            Mounted { volume, persistent, storage, logged_as }
        };
        self.pod.mounted().map(with_storage).collect()
    }
}

pub fn waiting_reason(status: &ContainerStatus) -> Option<&str> {
    status.state.as_ref()?.waiting.as_ref()?.reason.as_deref()
}

pub fn waiting_message(status: &ContainerStatus) -> Option<&str> {
    status.state.as_ref()?.waiting.as_ref()?.message.as_deref()
}

/// The text between the first pair of double quotes.
pub fn quoted(text: &str) -> Option<&str> {
    text.split('"').nth(1)
}

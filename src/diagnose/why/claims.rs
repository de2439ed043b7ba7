//! Why a claim is not bound, or not free for this pod.

mod binding;
mod reach;

use k8s_openapi::api::storage::v1::StorageClass;

pub(super) use self::reach::Reach;
use super::cause::some_of;
use super::subject::Subject;
use super::{Cause, Code, Next};
use crate::cluster::claim::{Claim, ClaimPhase};
use crate::cluster::event::Event;
use crate::cluster::header::name;
use crate::cluster::pod::{Pod, PodVolume, VolumeSource};
use crate::cluster::requests::show;
use crate::cluster::snapshot::Lookup;

/// A provisioner that is up acknowledges a claim at once; the binder sweeps every 15 s.
const BINDER_SECONDS: f64 = 20.0;
const PROVISIONING_SECONDS: f64 = 300.0;

pub fn causes(subject: &Subject) -> Vec<Cause> {
    let of_volume = |volume: &PodVolume| {
        let name = volume.claim()?;
        match subject.cluster.claims.get(subject.pod.namespace(), name) {
            Lookup::Found(claim) => of_claim(subject, claim),
            Lookup::Missing => Some(Cause { claim: Some(name.into()), ..missing(subject, volume, name)? }),
            Lookup::Unknown => None,
        }
    };
    subject.pod.volumes.iter().filter_map(of_volume).collect()
}

pub fn of_claim(subject: &Subject, claim: &Claim) -> Option<Cause> {
    let (events, class) = (subject.cluster.events_of(claim.uid.as_deref()), subject.cluster.class_of(claim));
    let cause = Inquiry { subject, claim, name: &claim.name, class, events }.cause()?;
    Some(Cause { claim: Some(claim.name.clone()), ..cause })
}

fn missing(subject: &Subject, volume: &PodVolume, name: &str) -> Option<Cause> {
    let summary = format!("There is no claim \"{name}\" in namespace {}", subject.pod.namespace());
    if matches!(volume.source, VolumeSource::Ephemeral(_)) {
        // It is made only once the pod is.
        subject.pod.uid()?;
        let next = Next::in_place("The ephemeral volume controller creates it; check the namespace's quota");
        let refusal = subject.said(&["FailedBinding"]).next().map(|event| event.message.clone());
        return Some(
            Cause::new(Code::PvcNotFound, summary, next)
                .with(refusal)
                .overdue_after(BINDER_SECONDS, subject.age()),
        );
    }
    let next = Next::in_place("Create the claim, if its name is right").run(subject.command(&["get", "pvc"]));
    Some(Cause::new(Code::PvcNotFound, summary, next).lasting(subject.age()))
}

struct Inquiry<'a> {
    subject: &'a Subject<'a>,
    claim: &'a Claim,
    name: &'a str,
    class: &'a str,
    events: Vec<&'a Event>,
}

impl<'a> Inquiry<'a> {
    fn cause(&self) -> Option<Cause> {
        let (name, phase) = (self.name, self.claim.phase);
        if let Some(deleted) = self.claim.deleted {
            let next = Next::stopping(
                "Deletion cannot be undone. Set the volume's reclaim policy to Retain to keep its data, \
                 stop the pods that use the claim, and create it again",
            );
            let cause = Cause::new(Code::PvcTerminating, format!("Claim \"{name}\" is being deleted"), next);
            return Some(cause.lasting(self.subject.context.since(Some(deleted))));
        }
        match self.claim.volume.as_deref() {
            Some(volume)
                if self.subject.cluster.volumes.named(volume).is_missing() || phase == ClaimPhase::Lost =>
            {
                let summary =
                    format!("Claim \"{name}\" names PersistentVolume {volume}, which is not there for it");
                let next =
                    Next::in_place("Create that PersistentVolume, or create the claim again for another");
                Some(
                    Cause::new(Code::NoMatchingPv, summary, next)
                        .reported_if(phase == ClaimPhase::Lost)
                        .lasting(self.age()),
                )
            }
            _ if phase == ClaimPhase::Bound => self.in_use(),
            Some(volume) => self.prebound(volume),
            None => self.unbound(),
        }
    }

    fn age(&self) -> Option<f64> {
        self.subject.context.since(self.claim.created)
    }

    fn said(&self, reason: &str) -> impl Iterator<Item = &'a Event> {
        self.events.iter().rev().copied().filter(move |event| event.reason == reason)
    }

    fn describe(&self) -> String {
        self.subject.command(&["describe", "pvc", self.name])
    }

    fn in_use(&self) -> Option<Cause> {
        let pod = self.subject.pod;
        // Of two pods that were bound by hand, only the kubelet knows which came first.
        if !self.claim.is_for_one_pod() || pod.node().is_some() {
            return None;
        }
        let holds = |other: &&Pod| {
            other.namespace() == pod.namespace()
                && !other.is_same(pod)
                && other.claims().any(|it| it == self.name)
        };
        let holder = self.subject.cluster.placed().find(holds)?;
        let summary = format!(
            "Claim \"{}\" is ReadWriteOncePod, and pod {} on {} has it",
            self.name,
            holder.name(),
            holder.node()?
        );
        let next =
            Next::stopping("Stop the other pod. A Deployment with such a claim needs the Recreate strategy");
        let cause = Cause::new(Code::PvcInUse, summary, next).lasting(self.subject.age());
        Some(if holder.is_terminating() { cause.waiting() } else { cause })
    }

    fn prebound(&self, volume: &str) -> Option<Cause> {
        let objection = match self.subject.cluster.volumes.named(volume).found() {
            Some(found) => binding::objection(self.claim, found, self.subject.cluster),
            None => ["VolumeMismatch", "FailedBinding"]
                .iter()
                .find_map(|it| Some(self.said(it).next()?.message.clone())),
        };
        let Some(objection) = objection else { return self.binding(volume) };
        let summary =
            format!("Claim \"{}\" names PersistentVolume {volume}, which does not fit it", self.name);
        let next = Next::in_place("Correct the PersistentVolume, or create the claim again to match it")
            .run(self.describe());
        let cause = Cause::new(Code::NoMatchingPv, summary, next).with([format!("{volume}: {objection}")]);
        Some(
            cause
                .reported_if(self.said("VolumeMismatch").chain(self.said("FailedBinding")).next().is_some())
                .lasting(self.age()),
        )
    }

    fn binding(&self, volume: &str) -> Option<Cause> {
        self.claim.uid.as_ref()?;
        let summary = format!("Claim \"{}\" is not yet bound to PersistentVolume {volume}", self.name);
        let next = Next::in_place("Wait; if it lasts, check kube-controller-manager").run(self.describe());
        Some(Cause::new(Code::PvcUnbound, summary, next).overdue_after(BINDER_SECONDS, self.age()))
    }

    fn unbound(&self) -> Option<Cause> {
        let cluster = self.subject.cluster;
        if !cluster.volumes.is_listed("") || !cluster.classes.is_listed("") {
            return self.as_reported();
        }
        let class = cluster.classes.named(self.class).found();
        let waits = class.is_some_and(binding::waits_for_pod);
        let selected = self.claim.selected_node.is_some();
        let fitting = binding::fitting(self.claim, cluster).next();
        match (fitting, class) {
            (None, None)
                if !self.class.is_empty() && cluster.volumes_of_class(self.class).next().is_none() =>
            {
                Some(self.no_class(self.class))
            }
            (None, _) if !class.is_some_and(binding::provisions) => Some(self.no_volume()),
            // A provisioner that gives up hands the claim back to the scheduler.
            (None, Some(class)) if self.said("ProvisioningFailed").any(|event| !is_about_class(event)) => {
                self.provisioning(&class.provisioner)
            }
            // The fault is the choice of a node, and is told among the scheduler's.
            (_, Some(class)) if waits && self.is_chosen_in_vain(class) => None,
            (_, Some(class)) if waits && selected => self.provisioning(&class.provisioner),
            _ if waits => self.subject.pod.node().map(|_| {
                let summary = format!(
                    "Claim \"{}\" waits for the scheduler, which a pod with nodeName bypasses",
                    self.name
                );
                let next = Next::editing("Replace nodeName with a nodeSelector on kubernetes.io/hostname");
                Cause::new(Code::PvcUnbound, summary, next).lasting(self.subject.age())
            }),
            (Some(volume), _) => self.binding(&volume.name),
            (None, class) => self.provisioning(&class?.provisioner),
        }
    }

    fn is_chosen_in_vain(&self, class: &StorageClass) -> bool {
        let is_gone = |node: &String| self.subject.cluster.nodes.named(node).is_missing();
        self.claim.selected_node.as_ref().is_some_and(|node| is_gone(node) || !binding::provisions(class))
    }

    /// For a user who may not read volumes or classes.
    fn as_reported(&self) -> Option<Cause> {
        if let Some(provisioner) = &self.claim.provisioner {
            self.provisioning(provisioner)
        } else if self.said("ProvisioningFailed").any(is_about_class) {
            Some(self.no_class(self.class))
        } else {
            self.said("FailedBinding").next().map(|_| self.no_volume())
        }
    }

    fn no_class(&self, class: &str) -> Cause {
        let summary = format!("Claim \"{}\" names StorageClass \"{class}\", which does not exist", self.name);
        let next = Next::in_place(
            "Create the class, or create the claim again: its storageClassName cannot be changed",
        );
        let others = some_of(self.subject.cluster.classes.within("").map(|class| name(&class.metadata)));
        Cause::new(Code::StorageClassNotFound, summary, next)
            .with((!others.is_empty()).then(|| format!("The classes are {others}")))
            .reported_if(self.said("ProvisioningFailed").any(is_about_class))
            .lasting(self.age())
    }

    fn no_volume(&self) -> Cause {
        let cluster = self.subject.cluster;
        let why_static = match self.class {
            "" if self.claim.class.is_none() => {
                "it names no class, and there is no default StorageClass".into()
            }
            "" => "its class is empty, so none is provisioned".into(),
            class => format!("class \"{class}\" provisions none"),
        };
        let request = format!("{}, {}", show("storage", self.claim.size), self.claim.modes.join(", "));
        let summary =
            format!("No PersistentVolume fits claim \"{}\" ({request}), and {why_static}", self.name);
        let mut near: Vec<_> = cluster.volumes_of_class(self.class).collect();
        near.sort_by_key(|volume| volume.holder.is_some() && !volume.is_released);
        let objections = near
            .iter()
            .filter_map(|it| Some(format!("{}: {}", it.name, binding::objection(self.claim, it, cluster)?)));
        let next = Next::in_place(
            "Create a PersistentVolume that fits, or create the claim again with a class that provisions",
        );
        Cause::new(Code::NoMatchingPv, summary, next)
            .with(objections.take(3))
            .reported_if(self.said("FailedBinding").next().is_some())
            .lasting(self.age())
    }

    fn provisioning(&self, provisioner: &str) -> Option<Cause> {
        self.claim.uid.as_ref()?;
        let name = self.name;
        let next =
            Next::in_place(format!("Check that the controller of {provisioner} runs, and read its log"))
                .run(self.describe());
        let asked = self
            .said("ExternalProvisioning")
            .last()
            .and_then(|event| self.subject.ago(event.first))
            .or(self.age());
        if let Some(failure) = self.said("ProvisioningFailed").find(|event| !is_about_class(event)) {
            let summary = format!("Provisioner {provisioner} failed to create a volume for claim \"{name}\"");
            return Some(
                Cause::new(Code::ProvisioningFailed, summary, next)
                    .with([failure.message.clone()])
                    .reported()
                    .lasting(asked),
            );
        }
        if self.said("Provisioning").next().is_some() {
            let summary = format!("Provisioner {provisioner} is creating a volume for claim \"{name}\"");
            return Some(
                Cause::new(Code::PvcUnbound, summary, next)
                    .reported()
                    .overdue_after(PROVISIONING_SECONDS, asked),
            );
        }
        let cluster = self.subject.cluster;
        let unknown = cluster.drivers.named(provisioner).is_missing()
            && cluster.csi_nodes.is_listed("")
            && !cluster.csi_nodes.within("").any(|node| super::mounts::has_driver(node, provisioner));
        let summary = format!(
            "Provisioner {provisioner} has not answered claim \"{name}\" of class \"{}\"",
            self.class
        );
        let cause =
            Cause::new(Code::ProvisionerNotResponding, summary, next).overdue_after(BINDER_SECONDS, asked);
        Some(cause.with(unknown.then(|| "No CSIDriver has that name, and no node has registered it".into())))
    }
}

fn is_about_class(event: &Event) -> bool {
    event.message.starts_with("storageclass.storage.k8s.io") && event.message.ends_with("not found")
}

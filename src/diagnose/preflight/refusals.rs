//! Why the API server would refuse a workload, or its pods.

use super::remark::Remark;
use super::{limits, pod_security};
use crate::cluster::controller::NewPod;
use crate::cluster::snapshot::{Lookup, Snapshot};
use crate::cluster::whole_pod::WholePod;
use crate::diagnose::selectors::{describe, selects};
use crate::diagnose::why::Code;

fn refusal(reason: &str, fix: &str) -> Remark {
    Remark::new(
        Code::AdmissionDenied.as_str(),
        format!("The API server would refuse its pods. {reason}"),
        fix,
    )
}

/// The objects that admission looks up for a pod, each as its kind and name.
pub fn references(pod: &WholePod, cluster: &Snapshot) -> impl Iterator<Item = (String, Lookup<'static, ()>)> {
    let namespace = pod.namespace();
    [
        pod.service_account().map(|name| {
            (
                format!("ServiceAccount {namespace}/{name}"),
                cluster.service_accounts.get(namespace, name).bare(),
            )
        }),
        pod.priority_class()
            .map(|name| (format!("PriorityClass {name}"), cluster.priority_classes.named(name).bare())),
        pod.runtime_class()
            .map(|name| (format!("RuntimeClass {name}"), cluster.runtime_classes.named(name).bare())),
    ]
    .into_iter()
    .flatten()
}

/// `pod` has the defaults that admission gives.
pub fn of_pod(pod: &WholePod, cluster: &Snapshot) -> Vec<Remark> {
    let missing = references(pod, cluster).filter(|(_, found)| found.is_missing());
    let mut remarks: Vec<_> = missing
        .map(|(reference, _)| {
            refusal(&format!("{reference} does not exist"), "Add it to the manifests, or correct the name")
        })
        .collect();
    let breaches = limits::of_pod(pod, cluster);
    if !breaches.is_empty() {
        remarks
            .push(refusal(&breaches.join(". "), "Give each container requests and limits that are allowed"));
    }
    let labels = cluster.namespaces.named(pod.namespace()).found().and_then(|it| it.metadata.labels.as_ref());
    if let Some(policy) = labels.and_then(|labels| pod_security::Policy::of(labels, cluster.server_minor)) {
        let demands = policy.unmet(pod);
        if !demands.is_empty() {
            let reason = format!(
                "Namespace {} enforces the Pod Security level {}, which needs: {}",
                pod.namespace(),
                policy.name(),
                demands.join("; ")
            );
            remarks.push(refusal(
                &reason,
                "Set that in the pod template; or lower the namespace's enforce label",
            ));
        }
    }
    remarks
}

/// The part of the API server's validation that concerns volumes and `fsGroup`, and a selector's labels.
pub fn invalid(NewPod { pod, selector, .. }: &NewPod) -> Option<Remark> {
    let mut faults = Vec::new();
    if let Some(context) = &pod.spec.security_context {
        let group = context.fs_group.filter(|group| !(0..=i32::MAX.into()).contains(group));
        faults.extend(group.map(|group| format!("fsGroup is {group}, and must be from 0 to {}", i32::MAX)));
        let policy = context
            .fs_group_change_policy
            .as_deref()
            .filter(|it| !matches!(*it, "Always" | "OnRootMismatch"));
        faults.extend(policy.map(|policy| {
            format!("fsGroupChangePolicy is \"{policy}\", and must be Always or OnRootMismatch")
        }));
    }
    for container in pod.containers() {
        let has_volume = |name: &String| pod.spec.volumes.iter().flatten().any(|volume| volume.name == *name);
        let dangling = container.volume_mounts.iter().flatten().filter(|mount| !has_volume(&mount.name));
        faults.extend(dangling.map(|mount| {
            format!(
                "Container \"{}\" mounts \"{}\", which is not among the volumes",
                container.name, mount.name
            )
        }));
    }
    if selector.is_some() && !selects(selector.as_ref(), &pod.labels) {
        faults.push(format!(
            "The selector asks for {}, which the template's labels lack",
            describe(selector.as_ref())
        ));
    }
    let message = format!("The API server would refuse it. {}", faults.join(". "));
    (!faults.is_empty()).then(|| Remark::new(Code::AdmissionDenied.as_str(), message, "Correct that"))
}

//! `why`'s rules, put to manifests before they are applied.
//!
//! Only what would keep a pod from ever starting is a fault of the manifest. So nodes are judged as if
//! they were empty and up, and a cluster that is merely full now gets a finding of its own.

mod room;
#[cfg(test)]
mod tests;
mod usage;

use std::collections::BTreeSet;

use super::audit::{self, Action, Audit, Finding, Step};
use super::selectors;
use super::why::placement::Filters;
use super::why::sites::Sites;
use super::why::subject::Subject;
use super::why::{Cause, Code, Context, admission, claims, config, scheduling};
use crate::cluster::controller::{Controller, Kind, NewPod, Place};
use crate::cluster::manifests::Bundle;
use crate::cluster::pod::Pod;
use crate::cluster::snapshot::{Lookup, Snapshot};
use crate::cluster::whole_pod::WholePod;
use crate::cluster::workload::Workload;

/// Every namespace is given this ConfigMap.
const ROOT_CA: &str = "kube-root-ca.crt";

/// Those of a claim's causes that no wait would end.
const LASTING: [Code; 4] =
    [Code::PvcNotFound, Code::PvcTerminating, Code::StorageClassNotFound, Code::NoMatchingPv];

pub fn audit(bundle: &Bundle, context: Context) -> Audit {
    let cluster = context.cluster;
    let mut audit = audit::manifests(bundle, cluster, &[], context.aim);
    let (empty, full) = (Sites::new(cluster, &[]), Sites::new(cluster, &cluster.pods));
    let declared: BTreeSet<_> =
        bundle.claims.iter().map(|(_, claim)| (&*claim.namespace, &*claim.name)).collect();
    let (nobody, mut unknown) = (WholePod::default(), BTreeSet::new());
    for (place, claim) in &bundle.claims {
        let claim = cluster.claims.get(&claim.namespace, &claim.name).found().unwrap_or(claim);
        let cause =
            claims::of_claim(&Subject::new(&nobody, context), claim).filter(|it| LASTING.contains(&it.code));
        let owner = Workload::new("PersistentVolumeClaim", &claim.name);
        audit.findings.extend(cause.map(|cause| Remark::from(cause).about(&claim.namespace, owner, place)));
    }
    for workload in &bundle.workloads {
        let (Some(place), new) = (&workload.place, workload.new_pod(0)) else { continue };
        let running = running(workload, &new, cluster);
        let pod = admission::admitted(new.pod, cluster);
        let subject = Subject::new(&pod, context);
        let is_declared = |claim: &str| declared.contains(&(pod.namespace(), claim));

        let mut causes = claims::causes(&subject);
        causes.retain(|cause| {
            LASTING.contains(&cause.code) && !cause.claim.as_deref().is_some_and(is_declared)
        });
        causes.extend(
            config::causes(&subject).into_iter().filter(|cause| cause.config.as_deref() != Some(ROOT_CA)),
        );
        let misfits = misfits(workload, &subject, &empty);
        let crowded = if misfits.is_empty() {
            room::on_nodes(workload, &subject, &running, &empty, &full)
        } else {
            None
        };
        let remarks = (causes.into_iter().chain(misfits).map(Remark::from))
            .chain(crowded)
            .chain(room::in_quotas(workload, &subject, &running))
            .chain(usage::oversized(&subject, &running));
        audit
            .findings
            .extend(remarks.map(|remark| remark.about(workload.namespace(), workload.workload(), place)));
        unknown.extend(unresolved(&subject));
    }
    audit.findings.sort_by(|a, b| a.place.cmp(&b.place));
    if !unknown.is_empty() {
        audit.skipped.push(format!(
            "whether these exist, as the manifests lack them: {}",
            Vec::from_iter(unknown).join(", ")
        ));
    }
    audit
}

/// The references that neither the bundle nor the cluster could settle.
fn unresolved(subject: &Subject) -> Vec<String> {
    let (cluster, namespace, mut unresolved) = (subject.cluster, subject.pod.namespace(), Vec::new());
    for name in subject.pod.claims() {
        match cluster.claims.get(namespace, name) {
            Lookup::Unknown => unresolved.push(format!("claim {namespace}/{name}")),
            Lookup::Found(claim) if claim.volume.is_none() => {
                let class = claim
                    .class
                    .iter()
                    .filter(|class| !class.is_empty() && cluster.classes.named(class).is_unknown());
                unresolved.extend(class.map(|class| format!("StorageClass {class}")));
            }
            _ => {}
        }
    }
    for used in subject.pod.config_uses() {
        if !used.optional && used.name != ROOT_CA && config::look_up(subject, &used).is_unknown() {
            unresolved.push(format!("{:?} {namespace}/{}", used.kind, used.name));
        }
    }
    unresolved
}

/// The pods of the version that runs now.
fn running<'a>(workload: &Controller, new: &NewPod, cluster: &'a Snapshot) -> Vec<&'a Pod> {
    let selector = new.selector.as_ref().filter(|selector| !selectors::is_empty(selector));
    let is_own = |other: &&Pod| match workload.kind {
        Kind::Pod => other.name() == workload.name(),
        _ => selectors::selects(selector, &other.labels),
    };
    cluster.placed().filter(|other| other.namespace() == workload.namespace()).filter(is_own).collect()
}

/// What keeps the pod off every node, however empty.
fn misfits(workload: &Controller, subject: &Subject, empty: &Sites) -> Vec<Cause> {
    if !subject.cluster.nodes.is_listed("") {
        return Vec::new();
    }
    let filters = Filters::among(subject, empty);
    let pinned = subject.pod.node();
    let mut judged: Vec<_> = empty
        .all
        .iter()
        .filter(|it| pinned.is_none_or(|name| name == it.name))
        .map(|it| filters.judge(it))
        .collect();
    for node in &mut judged {
        node.faults.retain(|fault| match fault.code {
            // The pod that it must be near may be among the manifests.
            Code::PodAffinity => false,
            // A pod that names its node goes around the scheduler.
            Code::UntoleratedTaint | Code::TopologySpreadMissingLabel => pinned.is_none(),
            _ => !fault.is_passing(),
        });
    }
    if workload.kind == Kind::DaemonSet {
        // It is made for whichever nodes its labels and tolerations allow, and none is a valid number.
        let choosing = [Code::NodeSelectorMismatch, Code::NodeAffinityMismatch, Code::UntoleratedTaint];
        judged.retain(|node| node.faults.iter().all(|fault| !choosing.contains(&fault.code)));
        if judged.is_empty() {
            return Vec::new();
        }
    }
    let never = |cause: Cause| Cause {
        summary: format!("No node could ever take its pod. {}", cause.summary),
        ..cause
    };
    scheduling::explain(subject, judged).into_iter().map(never).collect()
}

/// A finding, before it is known whose.
struct Remark {
    code: &'static str,
    message: String,
    fix: String,
}

impl From<Cause> for Remark {
    fn from(cause: Cause) -> Self {
        let details =
            if cause.details.is_empty() { String::new() } else { format!(" ({})", cause.details.join("; ")) };
        let fix = cause.next.text_for_manifest();
        Self { code: cause.code.as_str(), message: format!("{}{details}", cause.summary), fix }
    }
}

impl Remark {
    fn about(self, namespace: &str, workload: Workload, place: &Place) -> Finding {
        Finding {
            place: Some(place.clone()),
            fix: vec![Step::new(Action::Edit, self.fix + ".")],
            ..Finding::new(self.code, namespace, workload, self.message + ".")
        }
    }
}

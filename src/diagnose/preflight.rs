//! `why`'s rules, put to manifests before they are applied.
//!
//! Only what would keep a pod from ever starting is a fault of the manifest. So nodes are judged as if
//! they were empty and up, and a cluster that is merely full now gets a finding of its own.

mod limits;
mod pod_security;
mod refusals;
mod remark;
mod room;
#[cfg(test)]
mod tests;
mod usage;

use std::collections::BTreeSet;

use self::remark::Remark;
use super::audit::{self, Audit, Severity};
use super::selectors;
use super::why::cause::some_of;
use super::why::placement::Filters;
use super::why::sites::Sites;
use super::why::subject::Subject;
use super::why::{Cause, Code, Context, admission, claims, config, mistakes, scheduling};
use crate::cluster::controller::{Controller, Kind, NewPod};
use crate::cluster::manifests::{Ask, Bundle, Declared, kinds};
use crate::cluster::pod::{Pod, VolumeSource};
use crate::cluster::snapshot::{Lookup, Snapshot};
use crate::cluster::whole_pod::WholePod;
use crate::cluster::workload::Workload;
use crate::report::VolumeReport;

/// What no manifest and no reading of a cluster can show.
const NEVER_CHECKED: &str = "images, commands and probes at work; what admission webhooks and policies change or refuse; \
                             field names, and most of the API server's own validation";
/// Of the references that cannot be settled.
const UNRESOLVED_SHOWN: usize = 50;

/// Every namespace is given this ConfigMap.
const ROOT_CA: &str = "kube-root-ca.crt";

/// Those of a claim's causes that no wait would end.
const LASTING: [Code; 4] =
    [Code::PvcNotFound, Code::PvcTerminating, Code::StorageClassNotFound, Code::NoMatchingPv];

struct Check<'a> {
    bundle: &'a Bundle,
    context: Context<'a>,
    /// The same nodes, without and with their pods.
    empty: Sites<'a>,
    full: Sites<'a>,
    /// The namespaces and names of the bundle's own claims, which answer for themselves.
    declared: BTreeSet<(&'a str, &'a str)>,
    /// References that neither the bundle nor the cluster can settle, and those that a Job may yet make good.
    unknown: BTreeSet<String>,
    promised: BTreeSet<String>,
}

pub fn audit(bundle: &Bundle, volumes: &[VolumeReport], context: Context) -> Audit {
    let cluster = context.cluster;
    let mut audit = audit::manifests(bundle, cluster, volumes, context.aim);
    let claims = bundle.others.iter().filter(|other| matches!(other.asks, Ask::Volume));
    let mut check = Check {
        bundle,
        context,
        empty: Sites::new(cluster, &[]),
        full: Sites::new(cluster, &cluster.pods),
        declared: claims.map(|claim| (&*claim.header.namespace, &*claim.header.name)).collect(),
        unknown: BTreeSet::new(),
        promised: BTreeSet::new(),
    };
    for other in &bundle.others {
        let about = |remark: Remark| {
            remark.about(&other.header, Workload::new(&other.kind, &other.header.name), Some(&other.place))
        };
        audit.findings.extend(check.other(other).into_iter().map(about));
    }
    for workload in &bundle.workloads {
        let about =
            |remark: Remark| remark.about(&workload.header, workload.workload(), workload.place.as_ref());
        audit.findings.extend(check.workload(workload).into_iter().map(about));
    }
    audit.findings.sort_by(|a, b| a.place.cmp(&b.place));

    let listed = |lead: &str, names: &BTreeSet<String>| {
        let more = names.len().checked_sub(UNRESOLVED_SHOWN + 1).map(|more| format!("{} more", more + 1));
        let shown: Vec<_> = names.iter().take(UNRESOLVED_SHOWN).cloned().chain(more).collect();
        (!shown.is_empty()).then(|| format!("{lead}: {}", shown.join(", ")))
    };
    audit
        .skipped
        .splice(..0, bundle.passed_over.iter().map(|file| format!("{file}: not a Kubernetes object")));
    audit.skipped.extend(listed("these, which the manifests lack", &check.unknown));
    audit
        .skipped
        .extend(listed("whether a Job or hook creates these, which do not exist yet", &check.promised));
    audit.skipped.extend(listed("objects of these kinds, and any pods that they make", &bundle.unread_kinds));
    audit.skipped.push(NEVER_CHECKED.into());
    audit
}

impl Check<'_> {
    fn other(&mut self, Declared { kind, header, asks, .. }: &Declared) -> Vec<Remark> {
        let cluster = self.context.cluster;
        match asks {
            Ask::Volume => {
                let (nobody, claim) =
                    (WholePod::default(), cluster.claims.get(&header.namespace, &header.name).found());
                let Some(claim) = claim else { return Vec::new() };
                self.note_class(claim.class.as_deref().filter(|_| claim.volume.is_none()));
                let cause = claims::of_claim(&Subject::new(&nobody, self.context), claim)
                    .filter(|it| LASTING.contains(&it.code));
                cause.map(Remark::from).into_iter().chain(limits::of_claim(claim, cluster)).collect()
            }
            Ask::Classes(classes) => {
                classes.iter().for_each(|class| self.note_class(Some(class)));
                let is_missing = |class: &&String| {
                    cluster.classes.named(class).is_missing()
                        && cluster.volumes_of_class(class).next().is_none()
                };
                let remark = |class| {
                    let message = format!("It names StorageClass \"{class}\", which does not exist");
                    Remark::new(
                        Code::StorageClassNotFound.as_str(),
                        message,
                        "Create the class, or name another",
                    )
                };
                classes.iter().filter(is_missing).map(remark).collect()
            }
            Ask::ImpossibleKind(version) => {
                let fix = match kinds::nearest(kind) {
                    Some((version, kind)) => {
                        format!("Write apiVersion: {version} and kind: {kind}, if that is what was meant")
                    }
                    None => "Correct the apiVersion or the kind".into(),
                };
                vec![Remark::new(
                    "unknown-kind",
                    format!("The API server has no kind \"{kind}\" in apiVersion \"{version}\""),
                    fix,
                )]
            }
        }
    }

    fn workload(&mut self, workload: &Controller) -> Vec<Remark> {
        let (cluster, new) = (self.context.cluster, workload.new_pod(0));
        let running = running(workload, &new, cluster);
        let mut remarks = Vec::from_iter(refusals::invalid(&new));
        remarks.extend(one_pod_at_a_time(workload, &new, cluster));
        let pod = admission::admitted(new.pod, cluster);
        let subject = Subject::new(&pod, self.context);
        remarks.extend(refusals::of_pod(&pod, cluster));
        remarks.extend(slips(&pod));

        let is_declared = |claim: &str| self.declared.contains(&(pod.namespace(), claim));
        let mut causes = claims::causes(&subject);
        causes.retain(|cause| {
            LASTING.contains(&cause.code) && !cause.claim.as_deref().is_some_and(is_declared)
        });
        for cause in config::causes(&subject) {
            match &cause.config {
                Some((_, name)) if name == ROOT_CA => {}
                Some((kind, name))
                    if cluster.config(*kind, pod.namespace(), name).is_missing()
                        && self.bundle.may_create(*kind, name) =>
                {
                    self.promised.insert(format!("{kind:?} {}/{name}", pod.namespace()));
                }
                _ => causes.push(cause),
            }
        }
        causes.extend(scheduling::devices(&subject));
        let misfits = misfits(workload, &subject, &self.empty);
        let crowded = if misfits.is_empty() {
            room::on_nodes(workload, &subject, &running, &self.empty, &self.full)
        } else {
            None
        };
        remarks.extend(causes.into_iter().chain(misfits).map(Remark::from).chain(crowded));
        remarks.extend(room::in_quotas(workload, &subject, &running));
        remarks.extend(usage::oversized(&subject, &running));
        self.note_unknown(&pod);
        remarks
    }

    fn note_class(&mut self, class: Option<&str>) {
        let unknown =
            class.filter(|class| !class.is_empty() && self.context.cluster.classes.named(class).is_unknown());
        self.unknown.extend(unknown.map(|class| format!("StorageClass {class}")));
    }

    fn note_unknown(&mut self, pod: &WholePod) {
        let (cluster, namespace) = (self.context.cluster, pod.namespace());
        for name in pod.claims() {
            match cluster.claims.get(namespace, name) {
                Lookup::Unknown => drop(self.unknown.insert(format!("claim {namespace}/{name}"))),
                Lookup::Found(claim) if claim.volume.is_none() => self.note_class(claim.class.as_deref()),
                _ => {}
            }
        }
        for used in pod.config_uses() {
            if !used.optional
                && used.name != ROOT_CA
                && cluster.config(used.kind, namespace, used.name).is_unknown()
            {
                self.unknown.insert(format!("{:?} {namespace}/{}", used.kind, used.name));
            }
        }
        let unknown = refusals::references(pod, cluster).filter(|(_, found)| found.is_unknown());
        self.unknown.extend(unknown.map(|(reference, _)| reference));
        if cluster.namespaces.named(namespace).is_unknown() {
            self.unknown.insert(format!("the Pod Security level of namespace {namespace}"));
        }
    }
}

/// Slips that the API server accepts.
fn slips(pod: &WholePod) -> Vec<Remark> {
    let mut remarks = Vec::new();
    for container in pod.containers() {
        let remark = |code, mistake: mistakes::Mistake| {
            Remark::new(code, mistake.text, mistake.next.text_for_manifest())
        };
        let request =
            || Some(remark("memory-unit", mistakes::memory_request(container)?).only(Severity::Warning));
        remarks
            .extend(mistakes::memory_limit(container).map(|it| remark("memory-unit", it)).or_else(request));
        let mut probes = [&container.startup_probe, &container.liveness_probe, &container.readiness_probe]
            .into_iter()
            .flatten();
        remarks.extend(
            probes
                .find_map(|probe| mistakes::probe_port(container, probe))
                .map(|it| remark("probe-port-not-found", it)),
        );
    }
    remarks
}

/// A ReadWriteOncePod claim that two of the workload's pods would need at once.
fn one_pod_at_a_time(workload: &Controller, new: &NewPod, cluster: &Snapshot) -> Option<Remark> {
    let shared = new.pod.volumes.iter().filter(|volume| matches!(volume.source, VolumeSource::Claim(_)));
    let shared =
        shared.filter_map(|it| it.claim()).filter(|name| new.claims.iter().all(|own| own.name != *name));
    let claims = shared.filter_map(|name| cluster.claims.get(workload.namespace(), name).found());
    let exclusive =
        some_of(claims.filter(|claim| claim.is_for_one_pod()).map(|claim| format!("\"{}\"", claim.name)));
    let (problem, fix) = match workload.wanted {
        _ if exclusive.is_empty() => return None,
        2.. => ("only one of its pods can start", "Run one pod, or give each its own claim"),
        1 if workload.strategy.needs_surge => (
            "a rollout never ends: the new pod waits for the claim, and the old one for the new pod",
            "Set strategy.type: Recreate",
        ),
        _ => return None,
    };
    Some(Remark::new(
        Code::PvcInUse.as_str(),
        format!("Claim {exclusive} is ReadWriteOncePod, so {problem}"),
        fix,
    ))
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

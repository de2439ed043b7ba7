//! Why a pod has no node: the filters' objections, turned into causes.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::PodResourceClaim;

use super::advice::advice;
use super::cause::some_of;
use super::fault::Fault;
use super::placement::{Filters, Judged, meant};
use super::sites::Sites;
use super::subject::Subject;
use super::{Cause, Code, Next, verdict};
use crate::cluster::claim::Claim;
use crate::cluster::pod::Pod;
use crate::cluster::snapshot::Lookup;
use crate::text::counted;

/// A scheduler that is up answers in well under this, even with a queue.
const SCHEDULER_SECONDS: f64 = 10.0;
const NODES_SHOWN: usize = 3;

/// Adds to `causes`, which has those of the pod's claims.
pub fn add_causes(subject: &Subject, sites: &Sites, causes: &mut Vec<Cause>) {
    let devices = devices(subject);
    causes.extend(gates(subject).or_else(|| if devices.is_empty() { silence(subject) } else { None }));
    causes.extend(devices);
    let mut seen = BTreeSet::new();
    if let Some(preemption) = preemption(subject) {
        causes.push(preemption);
    } else if subject.cluster.nodes.is_listed("") {
        let filters = Filters::among(subject, sites);
        let pinned = subject.pod.node();
        let candidates = sites.all.iter().filter(|site| pinned.is_none_or(|name| name == site.name));
        let judged: Vec<_> = candidates.map(|site| filters.judge(site)).collect();
        seen.extend(judged.iter().flat_map(|node| &node.faults).map(|fault| fault.code));
        causes.extend(explain(subject, judged));
    }
    verdict::reconcile(subject, &seen, causes);
}

/// The causes that keep a pod off the nodes it is meant for. There are none if any node takes it.
pub fn explain(subject: &Subject, judged: Vec<Judged>) -> Vec<Cause> {
    if judged.is_empty() {
        let summary = subject
            .pod
            .node()
            .map_or("The cluster has no nodes".into(), |it| format!("There is no node {it}"));
        return vec![Cause::new(Code::NodeNotFound, summary, advice(subject, Code::NodeNotFound, None))];
    }
    if judged.iter().any(|node| node.faults.is_empty()) {
        return Vec::new();
    }
    let (meant, others) = meant(judged);
    let codes = |node: &Judged| node.faults.iter().map(|fault| fault.code).collect::<BTreeSet<_>>();
    let kinds: BTreeSet<_> = meant.iter().map(codes).collect();
    // A node with another's faults and more besides is never the easier way out.
    let is_way_out = |own: &BTreeSet<Code>| !kinds.iter().any(|other| other != own && other.is_subset(own));
    let ways: Vec<_> = meant.iter().filter(|node| is_way_out(&codes(node))).collect();

    let cause = |code: Code| {
        let of_code = |node: &&Judged| node.faults.iter().filter(|it| it.code == code).map(|it| it.gap).max();
        let mut nodes: Vec<_> = ways.iter().copied().filter(|node| of_code(node).is_some()).collect();
        nodes.sort_by_key(of_code);
        let best = nodes[0];
        let faults = |node: &'_ Judged<'_>| -> Vec<Fault> {
            node.faults.iter().filter(|it| it.code == code).cloned().collect()
        };
        let needs: Vec<_> = faults(best).into_iter().map(|fault| fault.need).collect();
        let lines = nodes.iter().take(NODES_SHOWN).map(|node| line(node.site.name, &faults(node)));
        let more = nodes.len().saturating_sub(NODES_SHOWN) as u64;
        let resource = [(Code::InsufficientCpu, "cpu"), (Code::InsufficientMemory, "memory")]
            .into_iter()
            .find(|it| it.0 == code);
        let largest = resource.and_then(|(_, resource)| best.site.largest(resource));
        // A node that is set aside or down may be all that is missing, or the only one that has the volume.
        let near = others.iter().filter(|node| match code {
            Code::PvNodeAffinityConflict | Code::NoMatchingPv => !codes(node).contains(&code),
            _ => codes(node) == BTreeSet::from([Code::NodeNotReady]),
        });
        let mut steps: Vec<_> = faults(best)
            .into_iter()
            .map(|it| it.next.unwrap_or_else(|| advice(subject, code, Some(best.site.name))))
            .collect();
        steps.dedup();
        Cause::new(
            code,
            needs.join(". "),
            steps.into_iter().reduce(Next::and).expect("the node has this fault"),
        )
        .with(lines)
        .with((more > 0).then(|| format!("{} no better", counted(more, "more node is", "more nodes are"))))
        .with(largest.map(|pods| format!("The largest requests on {}: {pods}", best.site.name)))
        .with(
            near.take(NODES_SHOWN)
                .map(|node| line(&format!("{} would do, but", node.site.name), &node.faults)),
        )
        .lasting(subject.age())
    };
    ways.iter().flat_map(|node| codes(node)).collect::<BTreeSet<_>>().into_iter().map(cause).collect()
}

fn line(node: &str, faults: &[Fault]) -> String {
    format!("{node} {}", faults.iter().map(|fault| fault.found.as_str()).collect::<Vec<_>>().join("; "))
}

/// The scheduler holds a pod back, with no word, until each of its ResourceClaims exists.
pub fn devices(subject: &Subject) -> Vec<Cause> {
    let pod = subject.pod;
    let of = |wanted: &PodResourceClaim| {
        let status = pod.status.resource_claim_statuses.iter().flatten().find(|it| it.name == wanted.name);
        let Some(name) =
            wanted.resource_claim_name.as_ref().or(status.and_then(|it| it.resource_claim_name.as_ref()))
        else {
            let template = wanted
                .resource_claim_template_name
                .as_ref()
                .filter(|_| status.is_none() && pod.uid().is_some())?;
            let summary = format!("No ResourceClaim has been made from ResourceClaimTemplate \"{template}\"");
            let failure =
                subject.said(&["FailedResourceClaimCreation"]).next().map(|event| event.message.clone());
            let cause = Cause::new(
                Code::Unschedulable,
                summary,
                Next::in_place("Create the template, if it is missing"),
            );
            return Some(
                cause
                    .reported_if(failure.is_some())
                    .with(failure)
                    .overdue_after(SCHEDULER_SECONDS, subject.age()),
            );
        };
        let problem = match subject.cluster.resource_claims.get(pod.namespace(), name) {
            Lookup::Missing => "does not exist",
            Lookup::Found(claim) if claim.metadata.deletion_timestamp.is_some() => "is being deleted",
            _ => return None,
        };
        let summary = format!("ResourceClaim \"{name}\" {problem}, so the scheduler holds the pod back");
        let next = Next::in_place("Create the ResourceClaim, if its name is right")
            .run(subject.command(&["get", "resourceclaims"]));
        Some(Cause::new(Code::Unschedulable, summary, next).lasting(subject.age()))
    };
    pod.spec.resource_claims.iter().flatten().filter_map(of).collect()
}

fn gates(subject: &Subject) -> Option<Cause> {
    let gates = subject.pod.spec.scheduling_gates.as_deref().filter(|gates| !gates.is_empty())?;
    let summary = format!(
        "The scheduler may not look at the pod: it is gated by {}",
        some_of(gates.iter().map(|it| &it.name))
    );
    let patch = r#"[{"op":"remove","path":"/spec/schedulingGates"}]"#;
    let next = Next::in_place("Check the controller that owns the gate. To overrule it, remove the gates")
        .run(subject.command(&["patch", "pod", subject.pod.name(), "--type", "json", "-p", patch]));
    let cause = Cause::new(Code::SchedulingGated, summary, next).waiting().lasting(subject.age());
    Some(cause.reported_if(subject.pod.condition("PodScheduled").is_some()))
}

/// The scheduler has chosen a node and is waiting for a volume there, during which it says nothing.
fn is_binding(subject: &Subject) -> bool {
    subject.claims().any(|claim| claim.volume.is_none() && claim.selected_node.is_some())
}

fn silence(subject: &Subject) -> Option<Cause> {
    let pod = subject.pod;
    let answered =
        pod.condition("PodScheduled").is_some_and(|it| it.reason.as_deref() != Some("SchedulingGated"));
    // A failed provisioning clears the chosen node for a moment, and the claim's events show it.
    let provisioned = |claim: &Claim| {
        let events = subject.cluster.events_of(claim.uid.as_deref());
        events.iter().any(|it| it.reason == "WaitForFirstConsumer")
            && events.iter().any(|it| it.reason == "ProvisioningFailed")
    };
    if answered || pod.uid().is_none() || is_binding(subject) || subject.claims().any(provisioned) {
        return None;
    }
    let name = pod.spec.scheduler_name.as_deref().unwrap_or("default-scheduler");
    let next = match name {
        "default-scheduler" => Next::in_place("Check that kube-scheduler runs and holds its lease")
            .run(subject.context.command("kube-system", &["get", "lease", "kube-scheduler", "-o", "yaml"])),
        _ => Next::editing("Correct or remove schedulerName").or("start that scheduler"),
    };
    let summary = format!("No scheduler named \"{name}\" has looked at the pod");
    let cause = Cause::new(Code::SchedulerNotResponding, summary, next)
        .overdue_after(SCHEDULER_SECONDS, subject.age());
    if pod.spec.resource_claims.is_some() && !subject.cluster.resource_claims.is_listed(pod.namespace()) {
        return Some(
            cause.possible().with(["A ResourceClaim that does not exist would look the same".into()]),
        );
    }
    Some(cause)
}

fn preemption(subject: &Subject) -> Option<Cause> {
    let node = subject.pod.nominated_node.as_deref()?;
    // Since 1.35 a pod is also nominated while its volumes are bound.
    if is_binding(subject) {
        return None;
    }
    let priority = subject.pod.priority;
    let is_victim =
        |other: &&Pod| other.node() == Some(node) && other.is_terminating() && other.priority < priority;
    let victims = some_of(subject.cluster.placed().filter(is_victim));
    let summary =
        format!("The pod (priority {priority}) is preempting others on {node}, and waits for them to stop");
    let next = Next::in_place(
        "Wait for their grace periods to end; if one outlasts it, look at its finalizers and its node",
    );
    let cause =
        Cause::new(Code::PreemptionPending, summary, next).reported().waiting().lasting(subject.age());
    Some(cause.with((!victims.is_empty()).then(|| format!("Still stopping: {victims}"))))
}

//! Why a pod has no node: the filters' objections, turned into causes.

use std::collections::BTreeSet;

use super::cause::some_of;
use super::fault::Fault;
use super::placement::{Filters, Judged, meant};
use super::sites::Sites;
use super::subject::Subject;
use super::{Cause, Code, Next};
use crate::cluster::claim::Claim;
use crate::cluster::pod::Pod;
use crate::text::counted;

/// A scheduler that is up answers in well under this, even with a queue.
const SCHEDULER_SECONDS: f64 = 10.0;
const NODES_SHOWN: usize = 3;

pub fn causes(subject: &Subject, sites: &Sites) -> Vec<Cause> {
    let mut causes = Vec::from_iter(gates(subject).or_else(|| silence(subject)));
    if let Some(preemption) = preemption(subject) {
        causes.push(preemption);
    } else if subject.cluster.nodes.is_listed("") {
        let filters = Filters::among(subject, sites);
        let pinned = subject.pod.node();
        let candidates = sites.all.iter().filter(|site| pinned.is_none_or(|name| name == site.name));
        causes.extend(explain(subject, candidates.map(|site| filters.judge(site)).collect()));
    }
    causes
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
        Cause::new(code, needs.join(". "), advice(subject, code, Some(best.site.name)))
            .with(lines)
            .with(
                (more > 0).then(|| format!("{} no better", counted(more, "more node is", "more nodes are"))),
            )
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

/// What to do about a placement fault, on `node` if the best one is known.
pub fn advice(subject: &Subject, code: Code, node: Option<&str>) -> Next {
    let on_node = |next: Next, verb: &[&str]| match node {
        Some(node) => next.run(subject.context.command("", &[verb, &[node]].concat())),
        None => next,
    };
    match code {
        Code::NodeCordoned => {
            on_node(Next::in_place("Uncordon the node, if its maintenance is over"), &["uncordon"])
        }
        Code::NodeNotReady => {
            on_node(Next::in_place("Check the node's machine and its kubelet"), &["describe", "node"])
        }
        Code::NodeNotFound if subject.pod.node().is_none() => Next::in_place("Add a node"),
        Code::NodeNotFound => Next::restarting("Correct or remove nodeName, and create the pod again"),
        Code::UntoleratedTaint => Next::restarting("If the pod belongs on that node, add a toleration"),
        Code::NodeSelectorMismatch => Next::restarting("Correct the nodeSelector").or("label a node"),
        Code::NodeAffinityMismatch => Next::restarting("Correct the node affinity").or("label a node"),
        Code::SchedulerEnforcedAffinity => Next::restarting(
            "Choose another schedulerName; or give a node the labels that the profile's addedAffinity asks for",
        ),
        Code::HostPortConflict => {
            Next::restarting("Use another hostPort or a Service, or move the pod that holds it")
        }
        Code::TooManyPods => Next::in_place("Add a node, or remove pods that are not needed"),
        Code::InsufficientCpu | Code::InsufficientMemory | Code::InsufficientResource => {
            Next::restarting("Lower the request").or("add a node with room")
        }
        Code::TopologySpreadMissingLabel => Next::in_place("Give the nodes that label"),
        Code::TopologySpreadSkew => {
            Next::restarting("Relax the constraint").or("add room in the emptiest domain")
        }
        Code::PodAffinity => {
            Next::in_place("Start the pod that this one must be near, or correct that pod's labels")
        }
        Code::PodAntiAffinity => Next::restarting("Make the rule a preference").or("add a node"),
        Code::PvNodeAffinityConflict => {
            Next::in_place("Make a node available where the volume is; the volume cannot move to the pod")
        }
        Code::NoMatchingPv => Next::in_place("Create a matching PersistentVolume where the pod can run"),
        _ => Next::in_place("Read the events of the pod and its claims").run(subject.command(&[
            "describe",
            "pod",
            subject.pod.name(),
        ])),
    }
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
        _ => Next::restarting("Correct or remove schedulerName").or("start that scheduler"),
    };
    let summary = format!("No scheduler named \"{name}\" has looked at the pod");
    Some(
        Cause::new(Code::SchedulerNotResponding, summary, next)
            .overdue_after(SCHEDULER_SECONDS, subject.age()),
    )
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

//! Causes that concern the pod as a whole: its node, its sandbox, and its end.

use super::cause::some_of;
use super::placement::Filters;
use super::scheduling::{advice, explain};
use super::sites::Sites;
use super::subject::Subject;
use super::{Cause, Code, Layer, Next, containers};
use crate::cluster::header::time;
use crate::cluster::machine::Node;
use crate::cluster::pod::Phase;
use crate::cluster::snapshot::Lookup;

/// Longer than the kubelet's longest pause between two tries at a volume.
const STARTING_SECONDS: f64 = 300.0;

pub fn node(subject: &Subject) -> Option<Cause> {
    let name = subject.pod.node()?;
    let next = |code| advice(subject, code, Some(name));
    match subject.cluster.nodes.named(name) {
        Lookup::Missing => {
            let summary = format!("The pod is bound to node {name}, which does not exist");
            Some(Cause::new(Code::NodeNotFound, summary, next(Code::NodeNotFound)).lasting(subject.age()))
        }
        Lookup::Found(node) if node.is_ready() => None,
        Lookup::Found(node) => {
            let ready = node.readiness.as_ref();
            let said =
                ready.and_then(|it| it.message.clone()).unwrap_or("Its kubelet has never reported".into());
            let since = subject.context.since(time(ready.and_then(|it| it.last_transition_time.as_ref())));
            let cause = Cause::new(
                Code::NodeNotReady,
                format!("Its node, {name}, is not Ready"),
                next(Code::NodeNotReady),
            );
            Some(cause.with([said]).reported_if(ready.is_some()).lasting(since.or(subject.age())))
        }
        Lookup::Unknown => {
            let told = subject
                .said(&["NodeNotReady"])
                .any(|event| Some(event.last + 1.0) >= subject.changed("Ready"));
            let untouched = subject.pod.status.start_time.is_none()
                && subject.setting_up_for().is_some_and(|it| it > 10.0);
            let summary = match told {
                true => format!("Its node, {name}, is not Ready"),
                false => format!(
                    "The kubelet of {name} has not taken up the pod, so that node may be down or gone"
                ),
            };
            let cause = Cause::new(Code::NodeNotReady, summary, next(Code::NodeNotReady))
                .possible()
                .reported_if(told);
            (told || untouched).then(|| cause.lasting(subject.setting_up_for()))
        }
    }
}

pub fn terminating(subject: &Subject) -> Cause {
    let metadata = &subject.pod.metadata;
    // The timestamp is the end of the grace period.
    let grace = metadata.deletion_grace_period_seconds.unwrap_or(0) as f64;
    let deadline = subject.pod.header.deleted;
    let finalizers = some_of(metadata.finalizers.iter().flatten());
    let next = Next::in_place("Wait. If it outlasts its grace period, look at its finalizers and its node");
    Cause::new(Code::PodTerminating, "The pod is being deleted", next)
        .with((!finalizers.is_empty()).then(|| format!("Its finalizers: {finalizers}")))
        .reported()
        .overdue_after(grace + 30.0, deadline.and_then(|deadline| subject.ago(deadline - grace)))
}

pub fn ended(subject: &Subject, sites: &Sites) -> Vec<Cause> {
    let (pod, reason) = (subject.pod, subject.pod.status.reason.as_deref().unwrap_or_default());
    if pod.phase == Phase::Succeeded {
        return Vec::new();
    }
    // The kubelet repeats some of the scheduler's filters on a pod that arrives, and rejects it for good.
    let rejections: &[Code] = match reason {
        "OutOfcpu" => &[Code::InsufficientCpu],
        "OutOfmemory" => &[Code::InsufficientMemory],
        "OutOfpods" => &[Code::TooManyPods],
        "NodePorts" => &[Code::HostPortConflict],
        "TaintToleration" => &[Code::UntoleratedTaint],
        "NodeAffinity" if pod.spec.node_selector.is_none() => &[Code::NodeAffinityMismatch],
        "NodeAffinity" => &[Code::NodeSelectorMismatch, Code::NodeAffinityMismatch],
        _ if reason.starts_with("OutOf") => &[Code::InsufficientResource],
        _ => &[],
    };
    let said = pod.status.message.clone();
    let again = Next::restarting(
        "A pod that has failed is not tried again: delete it, and create it anew unless a controller does",
    );
    if let Some(&code) = rejections.first() {
        let filters = Filters::alone(subject);
        let site = sites.all.iter().find(|site| Some(site.name) == pod.node());
        let mut causes = site.map(|site| explain(subject, vec![filters.judge(site)])).unwrap_or_default();
        causes.retain(|cause| rejections.contains(&cause.code));
        if causes.is_empty() {
            causes.push(Cause::new(code, format!("The kubelet rejected the pod: {reason}"), again.clone()));
        }
        let rejected = |cause: Cause| Cause { next: again.clone(), ..cause.reported().with(said.clone()) };
        return causes.into_iter().map(rejected).collect();
    }
    let crashes = if reason.is_empty() { containers::causes(subject) } else { Vec::new() };
    if !crashes.is_empty() {
        return crashes;
    }
    let summary = format!("The pod has failed{}{reason}", if reason.is_empty() { "" } else { ": " });
    vec![Cause::new(Code::PodFailed, summary, again).with(said).reported()]
}

pub fn sandbox(subject: &Subject) -> Option<Cause> {
    let failure = subject
        .said(&["FailedCreatePodSandBox", "NetworkNotReady"])
        .next()
        .filter(|_| !subject.has_sandbox())?;
    let stale = failure.reason == "NetworkNotReady" && subject.node().is_some_and(Node::is_ready);
    let next = Next::in_place(
        "Check the network plugin and the container runtime on the node; the kubelet keeps trying",
    );
    let cause = Cause::new(Code::SandboxFailed, "The kubelet cannot create the pod's sandbox", next);
    (!stale && subject.is_current(failure))
        .then(|| cause.with([failure.message.clone()]).reported().lasting(subject.setting_up_for()))
}

pub fn readiness_gates(subject: &Subject) -> Option<Cause> {
    let pod = subject.pod;
    let gates = pod.spec.readiness_gates.iter().flatten().map(|gate| &gate.condition_type);
    // Whoever sets a gate usually waits for the containers, so until then it is only a symptom.
    let unmet: Vec<_> = gates.filter(|gate| pod.is("ContainersReady") && !pod.is(gate)).collect();
    let said = unmet.iter().filter_map(|gate| pod.condition(gate)?.message.clone());
    let next = Next::in_place("Check the controller that sets that condition, often a load balancer's");
    let cause = Cause::new(
        Code::ReadinessGateUnmet,
        format!("The pod waits for readiness gate {}", some_of(&unmet)),
        next,
    );
    let since = subject.changed("ContainersReady").and_then(|since| subject.ago(since));
    (!unmet.is_empty()).then(|| cause.with(said).reported().overdue_after(STARTING_SECONDS, since))
}

/// Where a pod stands when nothing is known to be wrong.
pub fn starting(subject: &Subject) -> Cause {
    let pod = subject.pod;
    let running = pod.statuses().any(|status| status.state.as_ref().is_some_and(|it| it.running.is_some()));
    let (layer, doing) = match pod.node() {
        None => (Layer::Scheduling, "The scheduler is placing the pod"),
        _ if !subject.is_mounted() => {
            (Layer::Mount, "The kubelet is setting up the pod's volumes and sandbox")
        }
        _ if running => (Layer::Probes, "The containers are starting, and their probes are not due yet"),
        _ => (Layer::Start, "The kubelet is creating the containers"),
    };
    let next = Next::in_place(
        "Wait, and ask again. If it lasts, run `chownwatch logs` on the node for each set-up's phases",
    );
    let earlier = subject.said(&["FailedMount"]).next().filter(|_| !subject.is_mounted());
    Cause::new(Code::Starting, format!("{doing}; no failure is reported"), next)
        .at(layer)
        .with(earlier.map(|event| {
            format!("An earlier try failed, and the kubelet tries again within 2 minutes: {}", event.message)
        }))
        .overdue_after(
            STARTING_SECONDS,
            subject.changed("Ready").and_then(|since| subject.ago(since)).or(subject.age()),
        )
}

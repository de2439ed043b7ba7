//! Causes that concern the pod as a whole: its node, its sandbox, and its end.

use super::advice::advice;
use super::cause::some_of;
use super::mask::Mask;
use super::placement::Filters;
use super::scheduling::explain;
use super::sites::Sites;
use super::subject::Subject;
use super::{Cause, Code, Layer, Next, containers, mistakes, warnings};
use crate::cluster::header::time;
use crate::cluster::machine::Node;
use crate::cluster::pod::Phase;
use crate::cluster::snapshot::Lookup;

/// Longer than the kubelet's longest pause between two tries at a volume.
const STARTING_SECONDS: f64 = 300.0;
/// A controller that is up removes its finalizer at once.
const FINALIZER_SECONDS: f64 = 5.0;

const NO_SANDBOX: &str = "The kubelet cannot create the pod's sandbox";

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
    let elapsed = deadline.and_then(|deadline| subject.ago(deadline - grace));
    let is_running =
        subject.pod.statuses().any(|it| it.state.as_ref().is_some_and(|state| state.running.is_some()));
    let finalizers = metadata.finalizers.as_deref().unwrap_or_default();
    // The kubelet sets the grace period to 0 once it has done its part.
    if !finalizers.is_empty() && (!is_running || grace == 0.0) {
        let summary = format!("The pod has been deleted, and finalizer {} holds it", some_of(finalizers));
        let patch =
            serde_json::json!({"metadata": {"$deleteFromPrimitiveList/finalizers": finalizers}}).to_string();
        let next = Next::in_place(
            "Check the controller that owns the finalizer. If it is gone for good, remove the finalizer, which skips its clean-up",
        );
        let next = next.run(subject.command(&["patch", "pod", subject.pod.name(), "-p", &patch]));
        return Cause::new(Code::PodTerminating, summary, next)
            .reported()
            .overdue_after(FINALIZER_SECONDS, elapsed);
    }
    let next = Next::in_place(
        "Wait. If it outlasts its grace period, check its node's kubelet and container runtime",
    );
    let failure = subject
        .said(&["FailedKillPod", "FailedPreStopHook"])
        .next()
        .map(|event| Mask::of(subject).text(&event.message));
    Cause::new(Code::PodTerminating, "The pod is being deleted, and has yet to stop", next)
        .with(failure)
        .with((!finalizers.is_empty()).then(|| format!("Its finalizers: {}", some_of(finalizers))))
        .reported()
        .overdue_after(grace + 30.0, elapsed)
}

pub fn ended(subject: &Subject, sites: &Sites) -> Vec<Cause> {
    let (pod, reason) = (subject.pod, subject.pod.status.reason.as_deref().unwrap_or_default());
    // An evicted pod whose containers stop cleanly has "succeeded".
    if pod.phase == Phase::Succeeded && reason != "Evicted" {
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
    if let Some(&code) = rejections.first() {
        let filters = Filters::alone(subject);
        let site = sites.all.iter().find(|site| Some(site.name) == pod.node());
        let mut causes = site.map(|site| explain(subject, vec![filters.judge(site)])).unwrap_or_default();
        causes.retain(|cause| rejections.contains(&cause.code));
        if causes.is_empty() {
            causes.push(Cause::new(
                code,
                format!("The kubelet rejected the pod: {reason}"),
                advice(subject, code, pod.node()),
            ));
        }
        let again = "A rejected pod is not tried again, so replace it too, unless a controller does";
        let rejected = |cause: Cause| Cause {
            next: cause.next.clone().then(again),
            ..cause.reported().with(said.clone())
        };
        return causes.into_iter().map(rejected).collect();
    }
    let crashes = if reason.is_empty() { containers::causes(subject) } else { Vec::new() };
    if crashes.is_empty() { vec![failed(reason, said)] } else { crashes }
}

/// `reason` and `said` are those of a pod's status, or of the event that outlasts it.
pub fn failed(reason: &str, said: Option<String>) -> Cause {
    let message = said.as_deref().unwrap_or_default();
    let low_on =
        message.strip_prefix("The node was low on resource: ").and_then(|rest| rest.split('.').next());
    let (summary, next) = match (reason, low_on) {
        ("Evicted", Some(resource)) => (
            format!("The kubelet evicted the pod, because its node was low on {resource}"),
            Next::editing(format!("Raise the pod's {resource} request to what it uses"))
                .or("free some on the node"),
        ),
        ("Evicted", _) if message.contains("EmptyDir") => (
            "The kubelet evicted the pod for passing an emptyDir's sizeLimit".into(),
            Next::editing("Raise the sizeLimit, or write less there"),
        ),
        ("Evicted", _) if message.contains("ephemeral") => (
            "The kubelet evicted the pod for passing its ephemeral-storage limit".into(),
            Next::editing("Raise the ephemeral-storage limit, or write to a volume instead"),
        ),
        ("Evicted", _) => (
            "The kubelet evicted the pod".into(),
            Next::in_place("Relieve the node of the pressure that the message names"),
        ),
        ("SysctlForbidden", _) => (
            "The kubelet rejected the pod for a sysctl that it does not allow".into(),
            Next::editing(
                "Remove the sysctl from the pod's securityContext, unless the node's allowedUnsafeSysctls can list it",
            ),
        ),
        ("AppArmor", _) => (
            "The kubelet rejected the pod for its AppArmor profile".into(),
            Next::editing("Remove the profile from the pod, or run it on a node that has the profile"),
        ),
        ("DeadlineExceeded", _) => (
            "The pod ran past its activeDeadlineSeconds".into(),
            Next::editing("Raise the deadline, or make the work shorter"),
        ),
        _ => (
            format!("The pod has failed{}{reason}", if reason.is_empty() { "" } else { ": " }),
            Next::stopping(
                "A pod that has failed is not tried again: delete it, and create it anew unless a controller does",
            ),
        ),
    };
    Cause::new(Code::PodFailed, summary, next).with(said.map(|said| said.trim().to_owned())).reported()
}

pub fn sandbox(subject: &Subject) -> Option<Cause> {
    let failure = subject.said(&warnings::OF_SANDBOX).next().filter(|event| subject.is_current(event))?;
    if subject.has_sandbox()
        || (failure.reason == "NetworkNotReady" && subject.node().is_some_and(Node::is_ready))
    {
        return None;
    }
    let said = failure.message.to_lowercase();
    let (summary, step) = match failure.reason.as_str() {
        "FailedPrepareDynamicResources" => (
            "The kubelet cannot prepare the pod's devices",
            "Check that the driver that the message names runs on the node",
        ),
        _ if said.contains("no runtime for") || said.contains("runtime handler") => (
            NO_SANDBOX,
            "Install the RuntimeClass's handler on the node, or keep the pod to nodes that have it",
        ),
        _ if said.contains("network") || said.contains("cni") || said.contains(" ip ") => {
            (NO_SANDBOX, "Check the network plugin on the node")
        }
        _ => (NO_SANDBOX, "Check the container runtime's log on the node"),
    };
    let cause =
        Cause::new(Code::SandboxFailed, summary, Next::in_place(step).then("The kubelet keeps trying"));
    let cause = cause
        .with([format!("{}: {}", failure.reason, failure.message)])
        .reported()
        .lasting(subject.setting_up_for());
    // The sandbox runs under the sum of the containers' limits.
    let is_limited = subject.pod.containers().all(|it| mistakes::memory_limit(it).is_some());
    Some(containers::blaming(
        cause,
        subject.pod.containers().filter(|_| is_limited).find_map(mistakes::memory_limit),
    ))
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
    let (standing, mask) = (warnings::current(subject), Mask::of(subject));
    let cause = if standing.is_empty() {
        let next = match layer {
            Layer::Mount => {
                "Wait, and ask again. If it lasts, run `chownwatch logs` on the node for each set-up's phases"
            }
            Layer::Start => "Wait, and ask again. If it lasts, check the container runtime on the node",
            _ => "Wait, and ask again",
        };
        Cause::new(Code::Starting, format!("{doing}; no failure is reported"), Next::in_place(next))
    } else {
        let next = Next::in_place("Correct what the warning names, if it does not pass by itself");
        let said =
            standing.iter().flat_map(|event| mask.lines(&format!("{}: {}", event.reason, event.message)));
        Cause::new(Code::Starting, format!("{doing}, and a warning stands"), next).with(said).reported()
    };
    cause.at(layer).overdue_after(
        STARTING_SECONDS,
        subject.changed("Ready").and_then(|since| subject.ago(since)).or(subject.age()),
    )
}

//! The usual step for each fault of placement.

use super::subject::Subject;
use super::{Code, Next};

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
        Code::NodeNotFound => Next::editing("Correct or remove nodeName"),
        Code::UntoleratedTaint => Next::editing("If the pod belongs on that node, add a toleration"),
        Code::NodeSelectorMismatch => Next::editing("Correct the nodeSelector").or("label a node"),
        Code::NodeAffinityMismatch => Next::editing("Correct the node affinity").or("label a node"),
        Code::SchedulerEnforcedAffinity => Next::editing(
            "Choose another schedulerName; or give a node the labels that the profile's addedAffinity asks for",
        ),
        Code::HostPortConflict => {
            Next::editing("Use another hostPort or a Service, or move the pod that holds it")
        }
        Code::TooManyPods => Next::in_place("Add a node, or remove pods that are not needed"),
        Code::InsufficientCpu | Code::InsufficientMemory | Code::InsufficientResource => {
            Next::editing("Lower the request").or("add a node with room")
        }
        Code::TopologySpreadMissingLabel => Next::in_place("Give the nodes that label"),
        Code::TopologySpreadSkew => {
            Next::editing("Relax the constraint").or("add room in the emptiest domain")
        }
        Code::PodAffinity => {
            Next::in_place("Start the pod that this one must be near, or correct that pod's labels")
        }
        Code::PodAntiAffinity => Next::editing("Make the rule a preference").or("add a node"),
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

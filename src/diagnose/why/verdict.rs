//! The scheduler's own message, set against what was worked out.
//!
//! It gives one reason a node and names nothing, so the rules go first. It confirms their causes, and supplies the
//! reasons that they have not found. Where it contradicts them it wins, though it may be minutes old.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::PodCondition;

use super::advice::advice;
use super::subject::Subject;
use super::{Cause, Code, Grounds, Layer};
use crate::cluster::whole_pod::WholePod;

/// The scheduler's filters in their order, each with its codes. It stops at the first that a node fails.
const FILTERS: [&[Code]; 7] = [
    &[Code::NodeCordoned, Code::NodeNotReady, Code::UntoleratedTaint],
    &[Code::NodeSelectorMismatch, Code::NodeAffinityMismatch, Code::SchedulerEnforcedAffinity],
    &[Code::HostPortConflict],
    RESOURCES,
    &[Code::PvNodeAffinityConflict, Code::NoMatchingPv],
    &[Code::TopologySpreadMissingLabel, Code::TopologySpreadSkew],
    &[Code::PodAffinity, Code::PodAntiAffinity],
];
/// This filter alone gives every reason that it has.
const RESOURCES: &[Code] =
    &[Code::TooManyPods, Code::InsufficientCpu, Code::InsufficientMemory, Code::InsufficientResource];

/// A part of each known reason, and the codes that it can mean.
const REASONS: &[(&str, &[Code])] = &[
    ("were unschedulable", &[Code::NodeCordoned]),
    ("taint {node.kubernetes.io/not-ready", &[Code::NodeNotReady]),
    ("taint {node.kubernetes.io/unreachable", &[Code::NodeNotReady]),
    ("taint {node.kubernetes.io/unschedulable", &[Code::NodeCordoned]),
    ("had untolerated taint", &[Code::UntoleratedTaint, Code::NodeNotReady]),
    ("had taint", &[Code::UntoleratedTaint, Code::NodeNotReady]),
    ("scheduler-enforced node affinity", &[Code::SchedulerEnforcedAffinity]),
    ("volume node affinity conflict", &[Code::PvNodeAffinityConflict]),
    ("PersistentVolume's node affinity", &[Code::PvNodeAffinityConflict]),
    ("no available volume zone", &[Code::PvNodeAffinityConflict]),
    ("plugin(s) [VolumeBinding]", &[Code::PvNodeAffinityConflict]),
    ("Pod's node affinity", &[Code::NodeSelectorMismatch, Code::NodeAffinityMismatch]),
    ("match node selector", &[Code::NodeSelectorMismatch, Code::NodeAffinityMismatch]),
    ("plugin(s) [NodeAffinity", &[Code::NodeAffinityMismatch]),
    ("pod affinity terms conflict", &[Code::NodeAffinityMismatch]),
    ("free ports", &[Code::HostPortConflict]),
    ("Too many pods", &[Code::TooManyPods]),
    ("Insufficient cpu", &[Code::InsufficientCpu]),
    ("Insufficient memory", &[Code::InsufficientMemory]),
    ("Insufficient ", &[Code::InsufficientResource]),
    ("missing required label", &[Code::TopologySpreadMissingLabel]),
    ("topology spread constraints", &[Code::TopologySpreadSkew]),
    ("anti-affinity rules", &[Code::PodAntiAffinity]),
    ("pod affinity rules", &[Code::PodAffinity]),
    ("ReadWriteOncePod", &[Code::PvcInUse]),
    ("available persistent volumes to bind", &[Code::NoMatchingPv]),
    ("non-existent p", &[Code::NoMatchingPv]),
    ("persistentvolume \"", &[Code::NoMatchingPv]),
    ("unbound immediate PersistentVolumeClaims", &[Code::PvcUnbound]),
    ("binding volumes", &[Code::PvcUnbound]),
    ("\" is being deleted", &[Code::PvcTerminating]),
    ("persistentvolumeclaim \"", &[Code::PvcNotFound]),
    ("no nodes available", &[Code::NodeNotFound]),
];

struct Reason<'a> {
    text: &'a str,
    /// Empty for a reason that is not known here.
    codes: &'static [Code],
}

impl Reason<'_> {
    /// The first filters turn away the nodes that a pod is not meant for, which is rarely its problem.
    fn is_early(&self) -> bool {
        self.text.contains("plugin(s) [")
            || self
                .codes
                .first()
                .is_some_and(|code| (Code::NodeNotReady..=Code::SchedulerEnforcedAffinity).contains(code))
    }
}

pub fn message(pod: &WholePod) -> Option<&str> {
    let refusal = |condition: &&PodCondition| {
        condition.status == "False" && condition.reason.as_deref() != Some("SchedulingGated")
    };
    pod.condition("PodScheduled").filter(refusal)?.message.as_deref()
}

/// Splits `0/3 nodes are available: 1 a, 2 b. preemption: ...` into `1 a` and `2 b`.
fn reasons(message: &str) -> Vec<Reason<'_>> {
    let list = message.split_once(" nodes are available: ").map_or(message, |(_, list)| list);
    let afterthoughts = ["preemption: ", "no new claims to deallocate", "still not schedulable"];
    let list = &list[..afterthoughts.iter().filter_map(|it| list.find(it)).min().unwrap_or(list.len())];
    let is_count = |at: &usize| list[at + 2..].starts_with(|c: char| c.is_ascii_digit());
    let cuts: Vec<_> = [0]
        .into_iter()
        .chain(list.match_indices(", ").map(|it| it.0).filter(is_count))
        .chain([list.len()])
        .collect();
    let texts = cuts.windows(2).map(|cut| list[cut[0]..cut[1]].trim_matches([' ', ',', '.']));
    let codes =
        |text: &str| REASONS.iter().find(|(part, _)| text.contains(part)).map_or(&[][..], |known| known.1);
    texts.filter(|text| !text.is_empty()).map(|text| Reason { text, codes: codes(text) }).collect()
}

/// `seen` has the code of each fault that the rules found on any node.
pub fn reconcile(subject: &Subject, seen: &BTreeSet<Code>, causes: &mut Vec<Cause>) {
    let Some(message) = message(subject.pod) else { return };
    let reasons = reasons(message);
    for cause in causes.iter_mut().filter(|cause| cause.code != Code::Unschedulable) {
        if reasons.iter().any(|reason| reason.codes.contains(&cause.code)) {
            cause.source = Grounds::Reported;
        } else if cause.layer == Layer::Scheduling && passed_everywhere(cause.code, message, &reasons) {
            cause.source = Grounds::Possible;
            cause.details.push("The scheduler did not find this when it last tried".into());
        }
    }
    if causes.iter().any(|cause| cause.code == Code::PreemptionPending) {
        return;
    }
    let has_claim_cause = causes.iter().any(|cause| cause.layer == Layer::Claims);
    let is_explained = causes.iter().any(|it| it.layer <= Layer::Claims && it.source != Grounds::Possible);
    let got_further = reasons.iter().any(|reason| !reason.is_early());
    let is_unanimous = reasons.windows(2).all(|pair| pair[0].codes == pair[1].codes);
    let cluster = subject.cluster;
    let is_all_known = cluster.nodes.is_listed("") && cluster.has_all_pods && subject.is_storage_known();

    let is_found = |reason: &Reason| match code_of(subject, reason) {
        Code::Unschedulable => false,
        Code::PvNodeAffinityConflict => seen.contains(&Code::PvNodeAffinityConflict),
        code if code.layer() == Layer::Claims && has_claim_cause => true,
        _ => reason.codes.iter().any(|code| seen.contains(code)),
    };
    let relevant = reasons.iter().filter(|reason| !reason.is_early() || !got_further);
    let (found, unfound): (Vec<_>, Vec<_>) = relevant.partition(|reason| is_found(reason));
    // If the rules have a node that would take the pod, one of the reasons that they found elsewhere must hold there too.
    for reason in if unfound.is_empty() && !is_explained { found } else { unfound } {
        let code = code_of(subject, reason);
        let said = format!("The scheduler says: {}", reason.text);
        if let Some(known) = causes.iter_mut().find(|cause| cause.code == code) {
            known.details.push(said);
            continue;
        }
        let cause = Cause::new(code, said, advice(subject, code, None)).lasting(subject.age());
        causes.push(match code {
            Code::Unschedulable | Code::SchedulerEnforcedAffinity => cause.reported(),
            _ if is_all_known => cause.reported().with([
                "The objects as they are now do not show this. If it has just changed, the scheduler tries again within 5 minutes".into(),
            ]),
            _ if reason.is_early() && !is_unanimous => {
                cause.possible().with(["Without the nodes, it is not known whether the pod is meant for these".into()])
            }
            _ => cause.reported(),
        });
    }
}

/// Whether the message shows that every node got past the filter that this code belongs to.
fn passed_everywhere(code: Code, message: &str, reasons: &[Reason]) -> bool {
    let filter = |code: &Code| FILTERS.iter().position(|codes| codes.contains(code));
    let count = |text: &str| text.split(' ').next()?.parse::<usize>().ok();
    let (Some(own), Some(nodes)) = (filter(&code), message.strip_prefix("0/").and_then(count)) else {
        return false;
    };
    let is_later = |reason: &Reason| {
        reason
            .codes
            .first()
            .and_then(filter)
            .is_some_and(|other| other > own || (other == own && FILTERS[own] == RESOURCES))
    };
    let is_of_one_node = |reason: &Reason| !reason.text.contains("plugin(s) [");
    reasons.iter().all(|reason| is_later(reason) && is_of_one_node(reason))
        && reasons.iter().filter_map(|reason| count(reason.text)).sum::<usize>() >= nodes
}

fn code_of(subject: &Subject, reason: &Reason) -> Code {
    match reason.codes {
        [] => Code::Unschedulable,
        [Code::NodeSelectorMismatch, affinity] if subject.pod.spec.node_selector.is_none() => *affinity,
        [code, ..] => *code,
    }
}

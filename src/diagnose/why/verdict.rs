//! The scheduler's own message, set against what was worked out.
//!
//! It gives one reason a node, names nothing and may be minutes old, so it comes second. It confirms
//! causes, stands in for objects that could not be read, and supplies the reasons that have no rule here.

use k8s_openapi::api::core::v1::PodCondition;

use super::scheduling::advice;
use super::subject::Subject;
use super::{Cause, Code, Grounds, Layer, Next};
use crate::cluster::whole_pod::WholePod;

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

pub fn reconcile(subject: &Subject, causes: &mut Vec<Cause>) {
    let Some(message) = message(subject.pod) else { return };
    let reasons = reasons(message);
    for cause in
        causes.iter_mut().filter(|cause| reasons.iter().any(|reason| reason.codes.contains(&cause.code)))
    {
        cause.source = Grounds::Reported;
    }
    let got_further = reasons.iter().any(|reason| !reason.is_early());
    let unanimous = reasons.windows(2).all(|pair| pair[0].codes == pair[1].codes);
    let has = |causes: &[Cause], layer| causes.iter().any(|cause| cause.layer == layer);
    let claimed = has(causes, Layer::Claims);
    let cluster = subject.cluster;
    let (storage_unread, nodes_unread) = (!subject.is_storage_known(), !cluster.nodes.is_listed(""));
    let preempting = causes.iter().any(|cause| cause.code == Code::PreemptionPending);

    for reason in &reasons {
        let code = code_of(subject, reason);
        let relevant = !reason.is_early() || !got_further;
        let stands_in = match code {
            Code::Unschedulable => true,
            Code::SchedulerEnforcedAffinity => relevant,
            Code::PvcUnbound | Code::PvcNotFound | Code::NoMatchingPv => storage_unread && !claimed,
            Code::PvNodeAffinityConflict => relevant && (storage_unread || nodes_unread),
            _ if reason.is_early() => relevant && nodes_unread,
            _ => !preempting && (nodes_unread || storage_unread || !cluster.has_all_pods),
        };
        if !stands_in {
            continue;
        }
        let said = format!("The scheduler says: {}", reason.text);
        match causes.iter_mut().find(|cause| cause.code == code) {
            Some(known) => known.details.push(said),
            None => {
                let cause = Cause::new(code, said, advice(subject, code, None)).lasting(subject.age());
                let doubt =
                    "Without the nodes, it is not known whether the pod is meant for these".to_owned();
                let is_doubtful = code != Code::SchedulerEnforcedAffinity && reason.is_early() && !unanimous;
                causes.push(if is_doubtful { cause.possible().with([doubt]) } else { cause.reported() });
            }
        }
    }
    if !has(causes, Layer::Scheduling) && !has(causes, Layer::Claims) {
        let summary =
            "The scheduler refused the pod, but by the objects as they are now a node would take it";
        let next = Next::in_place(
            "Wait: the scheduler tries again within 5 minutes. If it refuses again, check its profile",
        );
        causes
            .push(Cause::new(Code::Unschedulable, summary, next).reported().waiting().lasting(subject.age()));
    }
}

fn code_of(subject: &Subject, reason: &Reason) -> Code {
    match reason.codes {
        [] => Code::Unschedulable,
        [Code::NodeSelectorMismatch, affinity] if subject.pod.spec.node_selector.is_none() => *affinity,
        [code, ..] => *code,
    }
}

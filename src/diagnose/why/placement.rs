//! The scheduler's filters, all of them on every node. The scheduler stops at the first that fails.

use k8s_openapi::api::core::v1::Taint;

use super::claims::Reach;
use super::fault::Fault;
use super::neighbours::Neighbours;
use super::sites::{Site, Sites};
use super::subject::Subject;
use super::{Code, Next};
use crate::cluster::pod::Pod;
use crate::cluster::requests::{Amounts, Demand, UNIT, amount, requested, show};
use crate::diagnose::selectors::{self, Requirement, Terms, all_of, instead, show_taint};

const CORDON: &str = "node.kubernetes.io/unschedulable";
const NOT_READY: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

/// Taints that tell of a node's condition and set it aside for nobody: each key, its meaning and its cure.
const AILMENTS: [(&str, &str, &str); 11] = [
    ("node.kubernetes.io/disk-pressure", "is short of disk space", "Free disk space on the node"),
    ("node.kubernetes.io/memory-pressure", "is short of memory", "Free memory on the node"),
    (
        "node.kubernetes.io/pid-pressure",
        "is short of process IDs",
        "Stop what starts so many processes on the node",
    ),
    ("node.kubernetes.io/network-unavailable", "has no pod network", "Check the network plugin on the node"),
    (
        "node.cloudprovider.kubernetes.io/uninitialized",
        "is not set up yet",
        "Check the cloud controller manager",
    ),
    ("node.cloudprovider.kubernetes.io/shutdown", "is shut down", "Start the node's machine"),
    ("node.cilium.io/agent-not-ready", "is not set up yet", "Check Cilium's pod on the node"),
    ("ebs.csi.aws.com/agent-not-ready", "is not set up yet", "Check the EBS driver's pod on the node"),
    ("efs.csi.aws.com/agent-not-ready", "is not set up yet", "Check the EFS driver's pod on the node"),
    (
        "ToBeDeletedByClusterAutoscaler",
        "is being removed",
        "Check that the autoscaler adds a node in its place",
    ),
    ("karpenter.sh/disrupted", "is being removed", "Check that Karpenter adds a node in its place"),
];

pub struct Judged<'a> {
    pub site: &'a Site<'a>,
    pub faults: Vec<Fault>,
    distance: Distance,
}

/// How far a node is from being one that the pod is meant for. Earlier fields weigh more.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Distance {
    selector_misses: usize,
    affinity_misses: usize,
    /// A person's taint sets the node aside for other pods.
    reserved: bool,
    /// The affinity rules it out, which says less than picking others.
    excluded: bool,
    far_from_volumes: bool,
    down: bool,
}

/// One pod's demands, ready to be put to any node.
pub struct Filters<'a> {
    subject: &'a Subject<'a>,
    demand: Demand<'a>,
    pub requests: Amounts,
    affinity: Option<Terms<'a>>,
    reach: Reach<'a>,
    neighbours: Option<Neighbours<'a>>,
}

impl<'a> Filters<'a> {
    /// The filters that do not depend on which other pods are about.
    pub fn alone(subject: &'a Subject<'a>) -> Self {
        let demand = subject.pod.demand(requested);
        let mut requests = demand.total();
        requests.retain(|_, milli| *milli > 0);
        requests.insert("pods".into(), UNIT);
        Self {
            subject,
            demand,
            requests,
            affinity: Terms::required_by(&subject.pod.spec),
            reach: Reach::of(subject),
            neighbours: None,
        }
    }

    pub fn among(subject: &'a Subject<'a>, sites: &'a Sites<'a>) -> Self {
        Self { neighbours: Some(Neighbours::new(subject, sites, &[])), ..Self::alone(subject) }
    }

    pub fn judge(&self, site: &'a Site<'a>) -> Judged<'a> {
        let mut judged = Judged { site, faults: Vec::new(), distance: Distance::default() };
        self.labels(&mut judged);
        self.taints(&mut judged);
        self.host_ports(&mut judged);
        judged.faults.extend(self.requests.keys().filter_map(|resource| self.shortage(site, resource)));
        let volumes = self.reach.faults(site.node);
        judged.distance.far_from_volumes = !volumes.is_empty();
        judged.faults.extend(volumes);
        judged.faults.extend(self.neighbours.iter().flat_map(|neighbours| neighbours.faults(site.node)));
        judged
    }

    fn labels(&self, judged: &mut Judged) {
        let node = judged.site.node;
        let selector = selectors::equalities(self.subject.pod.spec.node_selector.as_ref());
        let unmet: Vec<_> = selector.filter(|requirement| !requirement.admits(node)).collect();
        if !unmet.is_empty() {
            judged.distance.selector_misses = unmet.len();
            let need = format!("The nodeSelector asks for {}", all_of(unmet.iter().copied()));
            judged.faults.push(Fault::new(
                Code::NodeSelectorMismatch,
                need,
                format!("has {}", instead(&unmet, node)),
            ));
        }
        if let Some(terms) = self.affinity.as_ref().filter(|terms| !terms.admit(node)) {
            let unmet = terms.unmet(node);
            judged.distance.affinity_misses =
                unmet.iter().copied().filter(|it| Requirement::is_positive(*it)).count();
            judged.distance.excluded = true;
            let need = format!("The required node affinity asks for {terms}");
            let fault =
                Fault::new(Code::NodeAffinityMismatch, need, format!("has {}", instead(&unmet, node)));
            let next = Next::editing(
                "Move metadata.name to matchFields: under matchExpressions it is a label, which no node has",
            );
            judged
                .faults
                .push(fault.advising(unmet.iter().any(|it| it.mistakes_name_for_label()).then_some(next)));
        }
    }

    fn taints(&self, judged: &mut Judged) {
        let (spec, node) = (&self.subject.pod.spec, judged.site.node);
        let cordon = Taint { key: CORDON.into(), effect: "NoSchedule".into(), ..Taint::default() };
        let mut cordoned = node.is_cordoned && !selectors::tolerates(spec, &cordon);
        let (mut down, mut others, mut ailments) = (false, Vec::new(), Vec::new());
        for taint in selectors::repelling(spec, node) {
            match taint.key.as_str() {
                CORDON => cordoned = true,
                key if NOT_READY.contains(&key) => down = true,
                key if let Some((_, ailment, cure)) = AILMENTS.iter().find(|it| it.0 == key) => {
                    let need = format!("A node that the pod needs {ailment}");
                    let fault =
                        Fault::new(Code::UntoleratedTaint, need, format!("is tainted {}", show_taint(taint)));
                    let next =
                        Next::in_place(*cure).then("Its taint then goes by itself, so do not tolerate it");
                    ailments.push(fault.advising(Some(
                        next.run(self.subject.context.command("", &["describe", "node", &node.name])),
                    )));
                }
                _ => {
                    judged.distance.reserved = true;
                    others.push(show_taint(taint));
                }
            }
        }
        judged.distance.down = down || !node.is_ready();
        judged.faults.extend(ailments);
        let mut object =
            |code, need: &str, found: String| judged.faults.push(Fault::new(code, need.into(), found));
        if cordoned {
            object(Code::NodeCordoned, "A node that the pod needs is cordoned", "is cordoned".into());
        }
        if down {
            let found = if node.is_ready() { "is still tainted as not Ready" } else { "is not Ready" };
            object(Code::NodeNotReady, "A node that the pod needs is not Ready", found.into());
        }
        if !others.is_empty() {
            let others = others.join(", ");
            object(
                Code::UntoleratedTaint,
                &format!("The pod does not tolerate {others}"),
                format!("is tainted {others}"),
            );
        }
    }

    fn host_ports(&self, judged: &mut Judged) {
        for port in &self.subject.pod.ports {
            let holds = |other: &&Pod| other.ports.iter().any(|held| held.clashes_with(port));
            if let Some(holder) = judged.site.rivals(self.subject.pod).find(holds) {
                let need = format!("Host port {port} is taken");
                judged.faults.push(Fault::new(
                    Code::HostPortConflict,
                    need,
                    format!("has pod {holder} on {port}"),
                ));
            }
        }
    }

    fn shortage(&self, site: &Site, resource: &str) -> Option<Fault> {
        let (wanted, free) = (self.requests[resource], site.free(self.subject.pod, resource));
        let (total, gap) = (amount(&site.node.allocatable, resource), wanted - free);
        if gap <= 0 {
            return None;
        }
        let shown = |milli| show(resource, milli);
        if resource == "pods" {
            let found = format!("has {} of its {} pods", shown(total - free), shown(total));
            return Some(Fault::new(Code::TooManyPods, "No node has room for another pod".into(), found));
        }
        let code = match resource {
            "cpu" => Code::InsufficientCpu,
            "memory" => Code::InsufficientMemory,
            _ => Code::InsufficientResource,
        };
        let parts = self.demand.explain(resource).map(|parts| format!(" ({parts})")).unwrap_or_default();
        let need = format!("The pod requests {} {resource}{parts}", shown(wanted));
        let mut found =
            format!("has {} of {} {resource} free: {} short", shown(free.max(0)), shown(total), shown(gap));
        if total == 0 {
            found = format!("has no {resource}");
        } else if wanted > total {
            found += ", and too small even if it were empty";
        }
        Some(Fault { gap, ..Fault::new(code, need, found) })
    }
}

/// Splits nodes into those that the pod is meant for, and the rest.
///
/// Every node fails a stuck pod for some reason, but a GPU node's taint has nothing to do with why a web
/// pod waits. The pod is meant for the nodes that its labels pick, that nobody has set aside, that its
/// volumes can reach and that are up. Where no node is all that, it is meant for those that come closest.
pub fn meant(judged: Vec<Judged>) -> (Vec<Judged>, Vec<Judged>) {
    let nearest = judged.iter().map(|it| it.distance).min();
    judged.into_iter().partition(|it| Some(it.distance) == nearest)
}

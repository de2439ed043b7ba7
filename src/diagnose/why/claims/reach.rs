//! The nodes that a pod's volumes can be used from.

use k8s_openapi::api::core::v1::TopologySelectorTerm;
use k8s_openapi::api::storage::v1::StorageClass;

use super::binding;
use crate::cluster::claim::{Claim, PersistentVolume, SELECTED_NODE};
use crate::cluster::header;
use crate::cluster::machine::Node;
use crate::diagnose::selectors::{Requirement, Terms, instead};
use crate::diagnose::why::cause::some_of;
use crate::diagnose::why::fault::Fault;
use crate::diagnose::why::subject::Subject;
use crate::diagnose::why::{Code, Next};

/// A volume with one of these labels is tied to it, as volumes were before they had node affinity.
const ZONE_LABELS: [(&str, &str); 4] = [
    ("topology.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("topology.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
];

pub struct Reach<'a> {
    bound: Vec<(&'a str, &'a PersistentVolume)>,
    /// Smallest first, which is the order in which the scheduler hands out volumes.
    waiting: Vec<Waiting<'a>>,
}

/// A claim that gets its volume once the scheduler has chosen a node.
struct Waiting<'a> {
    claim: &'a Claim,
    class: &'a StorageClass,
    fitting: Vec<&'a PersistentVolume>,
    /// What takes back the scheduler's choice of a node for it.
    release: Next,
}

impl<'a> Reach<'a> {
    pub fn of(subject: &Subject<'a>) -> Self {
        let (mut bound, mut waiting) = (Vec::new(), Vec::<Waiting>::new());
        let cluster = subject.cluster;
        for claim in subject.claims() {
            if claim.volume.is_some() {
                bound.extend(cluster.volume_of(claim).map(|volume| (claim.name.as_str(), volume)));
            } else if let Some(class) = cluster.classes.named(cluster.class_of(claim)).found()
                && binding::waits_for_pod(class)
                && cluster.volumes.is_listed("")
                && waiting.iter().all(|other| other.claim.name != claim.name)
            {
                let mut fitting: Vec<_> = binding::fitting(claim, cluster).collect();
                fitting.sort_by_key(|volume| volume.capacity);
                // With no volume anywhere, the fault is the claim's and not a node's.
                if binding::provisions(class) || !fitting.is_empty() {
                    let command =
                        subject.command(&["annotate", "pvc", &claim.name, &format!("{SELECTED_NODE}-")]);
                    let release =
                        Next::in_place("Remove that annotation, so that the scheduler chooses again")
                            .run(command);
                    waiting.push(Waiting { claim, class, fitting, release });
                }
            }
        }
        waiting.sort_by_key(|waiting| waiting.claim.size);
        Self { bound, waiting }
    }

    pub fn faults(&self, node: &Node) -> Vec<Fault> {
        let mut faults = Vec::new();
        for (claim, volume) in &self.bound {
            if let Some((wanted, found)) = conflict(volume, node).or_else(|| zone_conflict(volume, node)) {
                let need =
                    format!("Claim \"{claim}\" is bound to volume {}, which needs {wanted}", volume.name);
                faults.push(Fault::new(Code::PvNodeAffinityConflict, need, format!("has {found}")));
            }
        }
        let mut taken: Vec<&PersistentVolume> = Vec::new();
        for claim in &self.waiting {
            // Once a node is chosen, the scheduler looks at no other, and at no volume that exists.
            if let Some(selected) = &claim.claim.selected_node {
                if *selected != node.name || !binding::provisions(claim.class) {
                    let need = format!(
                        "Claim \"{}\" waits for a new volume on {selected}, as its annotation {SELECTED_NODE} says",
                        claim.claim.name
                    );
                    let found = if *selected == node.name {
                        "has no provisioner to make one"
                    } else {
                        "is another node"
                    };
                    faults.push(
                        Fault::new(Code::NoMatchingPv, need, found.into())
                            .advising(Some(claim.release.clone())),
                    );
                } else {
                    faults.extend(claim.unprovisioned(node));
                }
                continue;
            }
            let is_free = |volume: &&PersistentVolume| !taken.iter().any(|it| std::ptr::eq(*it, *volume));
            match claim
                .fitting
                .iter()
                .copied()
                .filter(is_free)
                .find(|volume| conflict(volume, node).is_none())
            {
                Some(volume) => taken.push(volume),
                None => faults.extend(claim.unprovisioned(node)),
            }
        }
        faults
    }
}

impl Waiting<'_> {
    fn unprovisioned(&self, node: &Node) -> Option<Fault> {
        let (name, class) = (&self.claim.name, header::name(&self.class.metadata));
        if !binding::provisions(self.class) {
            let places = self.fitting.iter().map(|volume| match affinity(volume) {
                Some(terms) => format!("{} at {terms}", volume.name),
                None => volume.name.clone(),
            });
            let need = format!(
                "Claim \"{name}\" needs a free volume of class \"{class}\"; there is {}",
                some_of(places)
            );
            return Some(Fault::new(Code::NoMatchingPv, need, "has none left within reach".into()));
        }
        let allowed = self.class.allowed_topologies.as_deref().filter(|terms| !terms.is_empty())?;
        let terms = Terms(allowed.iter().map(requirements).collect());
        let need = format!("Claim \"{name}\" has class \"{class}\", which provisions only at {terms}");
        (!terms.admit(node)).then(|| {
            Fault::new(Code::NoMatchingPv, need, format!("has {}", instead(&terms.unmet(node), node)))
        })
    }
}

fn requirements(term: &TopologySelectorTerm) -> Vec<Requirement<'_>> {
    term.match_label_expressions.iter().flatten().map(|it| Requirement::among(&it.key, &it.values)).collect()
}

fn affinity(volume: &PersistentVolume) -> Option<Terms<'_>> {
    volume.affinity.as_ref().map(Terms::of)
}

/// What the volume needs and what the node has instead.
fn conflict(volume: &PersistentVolume, node: &Node) -> Option<(String, String)> {
    let terms = affinity(volume).filter(|terms| !terms.admit(node))?;
    Some((terms.to_string(), instead(&terms.unmet(node), node)))
}

/// The same by the volume's labels, which the scheduler reads only once the volume is bound.
fn zone_conflict(volume: &PersistentVolume, node: &Node) -> Option<(String, String)> {
    // A node with no zone at all is taken to be in a cluster of one zone.
    ZONE_LABELS.iter().find_map(|(key, _)| node.label(key))?;
    ZONE_LABELS.iter().find_map(|(key, successor)| {
        let zones = volume.labels.get(*key)?;
        let own = node.label(key).or(node.label(successor));
        let found = own.map_or(format!("no label {key}"), |own| format!("{key}={own}"));
        (!zones.split("__").any(|zone| Some(zone) == own)).then(|| (format!("{key}={zones}"), found))
    })
}

//! Nodes, with the pods on them.

use std::collections::BTreeMap;

use super::cause::some_of;
use crate::cluster::machine::Node;
use crate::cluster::pod::Pod;
use crate::cluster::requests::{self, Amounts, Milli, UNIT, amount, show};
use crate::cluster::snapshot::Snapshot;

pub struct Site<'a> {
    pub node: &'a Node,
    pub name: &'a str,
    /// By the pods that are bound to it.
    used: Amounts,
    /// Those that are bound to it, or nominated for it.
    pub residents: Vec<&'a Pod>,
}

pub struct Sites<'a> {
    pub all: Vec<Site<'a>>,
}

impl<'a> Sites<'a> {
    pub fn new(cluster: &'a Snapshot, pods: &'a [Pod]) -> Self {
        let empty =
            |node: &'a Node| Site { node, name: &node.name, used: Amounts::new(), residents: Vec::new() };
        let mut sites: BTreeMap<_, _> =
            cluster.nodes.within("").map(|node| (&*node.name, empty(node))).collect();
        for pod in pods {
            if let Some(site) = pod.seat().and_then(|node| sites.get_mut(node)) {
                site.residents.push(pod);
                if pod.node.is_some() {
                    requests::add(&mut site.used, &pod.requests);
                }
            }
        }
        Self { all: sites.into_values().collect() }
    }
}

impl<'a> Site<'a> {
    /// The residents that the scheduler counts against this pod.
    pub fn rivals(&self, pod: &Pod) -> impl Iterator<Item = &'a Pod> {
        let counts =
            |other: &&Pod| other.node.is_some() || (other.priority >= pod.priority && !other.is_same(pod));
        self.residents.iter().copied().filter(counts)
    }

    /// Each pod counts as one of the resource `pods`.
    pub fn free(&self, pod: &Pod, resource: &str) -> Milli {
        let used = if resource == "pods" {
            self.rivals(pod).count() as Milli * UNIT
        } else {
            let nominated = self.rivals(pod).filter(|other| other.node.is_none());
            amount(&self.used, resource)
                + nominated.map(|other| amount(&other.requests, resource)).sum::<Milli>()
        };
        amount(&self.node.allocatable, resource) - used
    }

    /// Those that hold the most of a resource, for a reader who wants to make room.
    pub fn largest(&self, resource: &str) -> Option<String> {
        let mut holders: Vec<_> =
            self.residents.iter().map(|it| (amount(&it.requests, resource), it)).collect();
        holders.retain(|(held, _)| *held > 0);
        holders.sort_by_key(|(held, _)| -held);
        let named = holders.iter().map(|(held, holder)| format!("{holder} ({})", show(resource, *held)));
        Some(some_of(named)).filter(|list| !list.is_empty())
    }
}

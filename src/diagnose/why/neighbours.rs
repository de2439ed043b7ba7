//! The filters that depend on where other pods are: pod affinity, anti-affinity and topology spread.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{PodAffinityTerm, TopologySpreadConstraint};

use super::cause::some_of;
use super::fault::Fault;
use super::sites::Sites;
use super::subject::Subject;
use super::{Code, Next};
use crate::cluster::header::Labels;
use crate::cluster::machine::Node;
use crate::cluster::pod::Pod;
use crate::cluster::requests::Milli;
use crate::diagnose::selectors::{self, describe, selects};

/// A topology key and one of its values, with a pod that was found there.
type Domains<'a> = BTreeMap<(&'a str, &'a str), &'a Pod>;

pub struct Neighbours<'a> {
    subject: &'a Subject<'a>,
    /// Pods that meet every term of the affinity. `None` where that cannot be known.
    attracting: Option<Domains<'a>>,
    /// Pods that each term of the anti-affinity avoids.
    avoided: Vec<Domains<'a>>,
    /// Pods whose own anti-affinity avoids this one.
    avoiding: Domains<'a>,
    spreads: Vec<Spread<'a>>,
}

struct Spread<'a> {
    constraint: &'a TopologySpreadConstraint,
    selector: String,
    /// Matching pods in each domain that counts.
    counts: BTreeMap<&'a str, i64>,
    /// The domains that count, though a taint keeps the pod off each of their nodes. Each with one such taint.
    barred: BTreeMap<&'a str, String>,
    matches_itself: bool,
}

impl<'a> Neighbours<'a> {
    /// The pods in `replaced` are taken to be gone.
    pub fn new(subject: &'a Subject<'a>, sites: &'a Sites<'a>, replaced: &[&Pod]) -> Self {
        let (pod, cluster) = (subject.pod, subject.cluster);
        let (mut attracting, mut avoiding) = (Domains::new(), Domains::new());
        let mut avoided = vec![Domains::new(); pod.anti_affinity.len()];
        let has_terms = !pod.affinity().is_empty() || !pod.anti_affinity.is_empty();
        for site in &sites.all {
            for other in site
                .rivals(pod)
                .filter(|other| has_terms || !other.anti_affinity.is_empty())
                .filter(|it| stays(it, replaced))
            {
                let mark = |domains: &mut Domains<'a>, term: &'a PodAffinityTerm| {
                    domains.extend(
                        site.node
                            .label(&term.topology_key)
                            .map(|value| ((&*term.topology_key, value), other)),
                    );
                };
                let is_meant =
                    |term| covers(subject, term, pod.namespace(), other.namespace(), &other.labels);
                if other.node.is_some() && pod.affinity().iter().all(is_meant) {
                    pod.affinity().iter().for_each(|term| mark(&mut attracting, term));
                }
                for (term, domains) in pod.anti_affinity.iter().zip(&mut avoided) {
                    if is_meant(term) {
                        mark(domains, term);
                    }
                }
                for term in &other.anti_affinity {
                    if covers(subject, term, other.namespace(), pod.namespace(), &pod.labels) {
                        mark(&mut avoiding, term);
                    }
                }
            }
        }
        let is_visible = |term: &PodAffinityTerm| match &term.namespace_selector {
            Some(_) => cluster.has_all_pods && cluster.namespaces.is_listed(""),
            None => cluster.has_all_pods || term.namespaces.iter().flatten().all(|it| it == pod.namespace()),
        };
        let hard = || {
            (pod.spec.topology_spread_constraints.iter().flatten())
                .filter(|it| it.when_unsatisfiable == "DoNotSchedule")
        };
        let keys: Vec<_> = hard().map(|constraint| constraint.topology_key.as_str()).collect();
        Self {
            subject,
            attracting: pod.affinity().iter().all(is_visible).then_some(attracting),
            avoided,
            avoiding,
            spreads: hard()
                .map(|constraint| Spread::new(constraint, &keys, subject, sites, replaced))
                .collect(),
        }
    }

    pub fn faults(&self, node: &Node) -> Vec<Fault> {
        let mut faults: Vec<_> = self.spreads.iter().filter_map(|spread| spread.fault(node)).collect();
        faults.extend(self.affinity(node));
        let here = |domains: &Domains<'a>| {
            let (&(key, value), other) =
                domains.iter().find(|((key, value), _)| node.label(key) == Some(value))?;
            Some(format!("shares {key}={value} with pod {other}"))
        };
        for (term, domains) in self.subject.pod.anti_affinity.iter().zip(&self.avoided) {
            let selector = describe(term.label_selector.as_ref());
            let need = format!(
                "Its anti-affinity forbids sharing a {} with a pod that has {selector}",
                term.topology_key
            );
            faults.extend(here(domains).map(|found| Fault::new(Code::PodAntiAffinity, need, found)));
        }
        if faults.iter().all(|fault| fault.code != Code::PodAntiAffinity) {
            let need = "Another pod's anti-affinity keeps this one away";
            faults.extend(
                here(&self.avoiding).map(|found| Fault::new(Code::PodAntiAffinity, need.into(), found)),
            );
        }
        faults
    }

    /// How many such pods their anti-affinity lets in, given how many each node could take by itself.
    pub fn room_apart(&self, nodes: &[(&Node, Milli)]) -> Milli {
        let pod = self.subject.pod;
        let is_allowed =
            |node: &Node| self.faults(node).iter().all(|fault| fault.code != Code::PodAntiAffinity);
        let nodes: Vec<_> = nodes.iter().filter(|(node, room)| *room > 0 && is_allowed(node)).collect();
        let avoids_itself = |term: &&PodAffinityTerm| {
            covers(self.subject, term, pod.namespace(), pod.namespace(), &pod.labels)
        };
        let one_a_domain = |term: &PodAffinityTerm| {
            let domains: BTreeSet<_> =
                nodes.iter().filter_map(|(node, _)| node.label(&term.topology_key)).collect();
            let outside = nodes.iter().filter(|(node, _)| node.label(&term.topology_key).is_none());
            domains.len() as Milli + outside.map(|(_, room)| room).sum::<Milli>()
        };
        pod.anti_affinity
            .iter()
            .filter(avoids_itself)
            .map(one_a_domain)
            .fold(nodes.iter().map(|(_, room)| room).sum(), Ord::min)
    }

    /// The same for their topology spread.
    pub fn room_spread(&self, nodes: &[(&Node, Milli)]) -> Milli {
        self.spreads
            .iter()
            .filter(|spread| spread.matches_itself)
            .map(|spread| spread.room(nodes))
            .fold(Milli::MAX, Ord::min)
    }

    fn affinity(&self, node: &Node) -> Option<Fault> {
        let (pod, attracting) = (self.subject.pod, self.attracting.as_ref()?);
        let own = |term| covers(self.subject, term, pod.namespace(), pod.namespace(), &pod.labels);
        // The first of a group that attracts itself may go anywhere, or the group could never start.
        let is_first = attracting.is_empty() && pod.affinity().iter().all(own);
        pod.affinity().iter().find_map(|term| {
            let key = term.topology_key.as_str();
            let found = match node.label(key) {
                None => format!("has no label {key}"),
                Some(value) if is_first || attracting.contains_key(&(key, value)) => return None,
                Some(value) if attracting.is_empty() => {
                    format!("has no such pod in {key}={value}, nor has any node")
                }
                Some(value) => {
                    let elsewhere =
                        attracting.iter().map(|((_, value), other)| format!("{other} in {value}"));
                    format!("has no such pod in {key}={value}; there is {}", some_of(elsewhere))
                }
            };
            let wanted: Vec<_> =
                pod.affinity().iter().map(|term| describe(term.label_selector.as_ref())).collect();
            let need =
                format!("Its affinity needs a pod that has {} in the same {key}", wanted.join(" and "));
            Some(Fault::new(Code::PodAffinity, need, found))
        })
    }
}

fn stays(pod: &Pod, replaced: &[&Pod]) -> bool {
    !replaced.iter().any(|gone| std::ptr::eq(*gone, pod))
}

/// Whether a term of a pod in `home` is about a pod with this namespace and these labels.
fn covers(subject: &Subject, term: &PodAffinityTerm, home: &str, namespace: &str, labels: &Labels) -> bool {
    let listed = term.namespaces.as_deref().unwrap_or_default();
    let in_scope = match &term.namespace_selector {
        None if listed.is_empty() => namespace == home,
        _ if listed.iter().any(|it| it == namespace) => true,
        None => false,
        Some(selector) => {
            let known = subject
                .cluster
                .namespaces
                .named(namespace)
                .found()
                .and_then(|it| it.metadata.labels.as_ref());
            selectors::is_empty(selector) || known.is_some_and(|labels| selects(Some(selector), labels))
        }
    };
    in_scope && selects(term.label_selector.as_ref(), labels)
}

impl<'a> Spread<'a> {
    fn new(
        constraint: &'a TopologySpreadConstraint,
        keys: &[&str],
        subject: &Subject,
        sites: &'a Sites,
        replaced: &[&Pod],
    ) -> Self {
        let (pod, own) = (subject.pod, &subject.pod.labels);
        let mut selector = constraint.label_selector.clone();
        if let Some(selector) = &mut selector {
            let shared =
                constraint.match_label_keys.iter().flatten().filter_map(|key| own.get_key_value(key));
            selector.match_labels.get_or_insert_default().extend(shared.map(|(k, v)| (k.clone(), v.clone())));
        }
        // An empty selector counts no other pod, though it does match this one.
        let counted = selector.as_ref().filter(|selector| !selectors::is_empty(selector));
        let is_peer = |other: &&Pod| {
            other.namespace() == pod.namespace()
                && !other.is_terminating()
                && selects(counted, &other.labels)
                && stays(other, replaced)
        };
        let (mut counts, mut barred, mut open) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for site in &sites.all {
            let is_eligible = keys.iter().all(|key| site.node.label(key).is_some())
                && (constraint.node_affinity_policy.as_deref() == Some("Ignore")
                    || selectors::is_wanted(&pod.spec, site.node))
                && (constraint.node_taints_policy.as_deref() != Some("Honor")
                    || selectors::repelling(&pod.spec, site.node).next().is_none());
            if let Some(domain) = site.node.label(&constraint.topology_key).filter(|_| is_eligible) {
                *counts.entry(domain).or_default() += site.rivals(pod).filter(is_peer).count() as i64;
                match selectors::repelling(&pod.spec, site.node).next() {
                    Some(taint) => drop(barred.insert(
                        domain,
                        format!("{} is tainted {}", site.name, selectors::show_taint(taint)),
                    )),
                    None => open.push(domain),
                }
            }
        }
        open.into_iter().for_each(|domain| drop(barred.remove(domain)));
        let matches_itself = selects(selector.as_ref(), own);
        Self { constraint, selector: describe(selector.as_ref()), counts, barred, matches_itself }
    }

    /// No domain may get further than the skew ahead of the one that can hold the fewest.
    fn room(&self, nodes: &[(&Node, Milli)]) -> Milli {
        let mut domains: BTreeMap<_, _> =
            self.counts.iter().map(|(domain, count)| (*domain, (Milli::from(*count), 0))).collect();
        for (node, room) in nodes {
            if let Some((_, free)) =
                node.label(&self.constraint.topology_key).and_then(|domain| domains.get_mut(domain))
            {
                *free += room;
            }
        }
        let has_enough = domains.len() as i32 >= self.constraint.min_domains.unwrap_or(1);
        let fewest =
            domains.values().map(|(count, free)| count + free).min().filter(|_| has_enough).unwrap_or(0);
        let most = fewest + Milli::from(self.constraint.max_skew);
        domains.values().map(|(count, free)| (most - count).clamp(0, *free)).sum()
    }

    fn fault(&self, node: &Node) -> Option<Fault> {
        let TopologySpreadConstraint { topology_key: key, max_skew, min_domains, .. } = self.constraint;
        let Some(domain) = node.label(key) else {
            let need = format!("Its topology spread needs nodes with the label {key}");
            return Some(Fault::new(Code::TopologySpreadMissingLabel, need, format!("has no label {key}")));
        };
        let (domains, wanted) = (self.counts.len(), min_domains.unwrap_or(1));
        let emptiest =
            self.counts.iter().min_by_key(|(_, count)| **count).filter(|_| domains as i32 >= wanted);
        let after = self.counts.get(domain).unwrap_or(&0) + i64::from(self.matches_itself);
        let skew = after - emptiest.map_or(0, |(_, count)| *count);
        (skew > i64::from(*max_skew)).then(|| {
            let least = match emptiest {
                Some((emptiest, count)) => format!("{count} in {emptiest}"),
                None => format!("0, because minDomains is {wanted} and the count of domains is {domains}"),
            };
            let need = format!(
                "Its topology spread allows a skew of {max_skew} over {key} among pods with {}",
                self.selector
            );
            let mut found = format!("would make the skew {skew}: {after} in {domain} against {least}");
            let mut next = None;
            if let Some((empty, taint)) = emptiest.and_then(|(domain, _)| self.barred.get_key_value(domain)) {
                found += &format!(". The pod cannot go to {empty}, where {taint}");
                next = Some(
                    Next::editing(
                        "Set nodeTaintsPolicy: Honor in the constraint, so that it leaves out tainted nodes",
                    )
                    .or(format!("add a node without the taint to {empty}")),
                );
            } else if emptiest.is_none() {
                next = Some(Next::editing("Lower minDomains").or("add nodes in more domains"));
            }
            Fault { gap: skew.into(), ..Fault::new(Code::TopologySpreadSkew, need, found).advising(next) }
        })
    }
}

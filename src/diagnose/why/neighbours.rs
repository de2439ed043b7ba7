//! The filters that depend on where other pods are: pod affinity, anti-affinity and topology spread.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{PodAffinityTerm, TopologySpreadConstraint};

use super::Code;
use super::cause::some_of;
use super::fault::Fault;
use super::sites::Sites;
use super::subject::Subject;
use crate::cluster::header::Labels;
use crate::cluster::machine::Node;
use crate::cluster::pod::Pod;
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
    matches_itself: bool,
}

impl<'a> Neighbours<'a> {
    pub fn new(subject: &'a Subject<'a>, sites: &'a Sites<'a>) -> Self {
        let (pod, cluster) = (subject.pod, subject.cluster);
        let (mut attracting, mut avoiding) = (Domains::new(), Domains::new());
        let mut avoided = vec![Domains::new(); pod.anti_affinity.len()];
        for site in &sites.all {
            for other in site.rivals(pod) {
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
            spreads: hard().map(|constraint| Spread::new(constraint, &keys, subject, sites)).collect(),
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
            other.namespace() == pod.namespace() && !other.is_terminating() && selects(counted, &other.labels)
        };
        let mut counts = BTreeMap::new();
        for site in &sites.all {
            let is_eligible = keys.iter().all(|key| site.node.label(key).is_some())
                && (constraint.node_affinity_policy.as_deref() == Some("Ignore")
                    || selectors::is_wanted(&pod.spec, site.node))
                && (constraint.node_taints_policy.as_deref() != Some("Honor")
                    || selectors::repelling(&pod.spec, site.node).next().is_none());
            if let Some(domain) = site.node.label(&constraint.topology_key).filter(|_| is_eligible) {
                *counts.entry(domain).or_default() += site.rivals(pod).filter(is_peer).count() as i64;
            }
        }
        let matches_itself = selects(selector.as_ref(), own);
        Self { constraint, selector: describe(selector.as_ref()), counts, matches_itself }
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
            let found = format!("would make the skew {skew}: {after} in {domain} against {least}");
            Fault { gap: skew.into(), ..Fault::new(Code::TopologySpreadSkew, need, found) }
        })
    }
}

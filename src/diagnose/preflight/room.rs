//! Whether there is room for a workload now: on the nodes, and in its namespace's quotas.

use super::Remark;
use crate::cluster::controller::{Controller, Kind};
use crate::cluster::pod::Pod;
use crate::cluster::requests::{Milli, amount, show};
use crate::diagnose::selectors;
use crate::diagnose::why::placement::Filters;
use crate::diagnose::why::sites::{Site, Sites};
use crate::diagnose::why::subject::Subject;
use crate::diagnose::why::{Code, admission};
use crate::text::counted;

/// `empty` and `full` are the same nodes, without and with their pods.
pub fn on_nodes(
    workload: &Controller,
    subject: &Subject,
    running: &[&Pod],
    empty: &Sites,
    full: &Sites,
) -> Option<Remark> {
    let (cluster, pod, wanted) = (subject.cluster, subject.pod, Milli::from(workload.wanted));
    if !cluster.has_all_pods
        || !cluster.nodes.is_listed("")
        || workload.kind == Kind::DaemonSet
        || pod.node().is_some()
    {
        return None;
    }
    let filters = Filters::alone(subject);
    let (mut open, mut away) = (Vec::new(), 0);
    for (bare, site) in empty.all.iter().zip(&full.all) {
        let faults = filters.judge(bare).faults;
        if faults.is_empty() {
            open.push(site);
        } else if faults.iter().all(|fault| fault.is_passing()) {
            away += 1;
        }
    }
    let avoids_itself = pod.anti_affinity.iter().any(|term| {
        term.topology_key == "kubernetes.io/hostname"
            && selectors::selects(term.label_selector.as_ref(), &pod.labels)
    });
    let one_a_node = avoids_itself || !pod.ports.is_empty();
    let own = |site: &Site| {
        running.iter().filter(|other| other.node() == Some(site.name)).copied().collect::<Vec<_>>()
    };
    let free = |site: &Site, resource: &str, replaced: bool| {
        let held = |other: &Pod| {
            if resource == "pods" { filters.requests["pods"] } else { amount(&other.requests, resource) }
        };
        site.free(pod, resource) + if replaced { own(site).into_iter().map(held).sum() } else { 0 }
    };
    let room = |replaced: bool| -> Milli {
        let on = |site: &&Site| {
            let fit = filters
                .requests
                .iter()
                .map(|(resource, each)| free(site, resource, replaced).max(0) / each)
                .min()
                .unwrap_or(0);
            if one_a_node { fit.min((replaced || own(site).is_empty()).into()) } else { fit }
        };
        open.iter().map(on).sum()
    };

    let replaced = room(true) < wanted;
    let (problem, fix) = if replaced {
        let once = if running.is_empty() { "" } else { ", even in place of those that run" };
        let wanted = counted(wanted as u64, "pod", "pods");
        (
            format!("it wants {wanted}, and there is room for {}{once}", room(true)),
            "Add a node, free some room, or lower the requests",
        )
    } else if !running.is_empty() && workload.strategy.needs_surge && room(false) == 0 {
        let problem =
            "a rollout must start a surge pod before it may stop an old one, and there is no room for it";
        (problem.into(), "Set maxUnavailable to 1 or more, add a node, or lower the requests")
    } else {
        return None;
    };
    let sums = filters.requests.iter().filter_map(|(resource, each)| {
        let best = open.iter().max_by_key(|site| free(site, resource, replaced))?;
        let most = show(resource, free(best, resource, replaced).max(0));
        match resource.as_str() {
            "pods" => (most == "0").then(|| ". Each node has all the pods that it allows".into()),
            _ => Some(format!(
                ". A pod requests {} {resource}, and {} has the most free, {most}",
                show(resource, *each),
                best.name
            )),
        }
    });
    let limit = if one_a_node { ". Its host port or anti-affinity allows one pod a node" } else { "" };
    let mut message = format!(
        "Its pod would fit an empty node, but the cluster is full right now: {problem}{}{limit}",
        sums.collect::<String>()
    );
    if away > 0 {
        message += &format!(
            ". {} cordoned or not Ready",
            counted(away, "node that it could use is", "nodes that it could use are")
        );
    }
    Some(Remark { code: "no-room-now", message, fix: fix.into() })
}

pub fn in_quotas(workload: &Controller, subject: &Subject, running: &[&Pod]) -> Option<Remark> {
    let mut charge = admission::charge(subject.pod);
    charge.values_mut().for_each(|each| *each = each.saturating_mul(workload.wanted.into()));
    // A scoped quota counts only some pods.
    let quotas = subject.cluster.quotas.within(workload.namespace()).filter(|quota| {
        quota.spec.as_ref().is_some_and(|spec| spec.scopes.is_none() && spec.scope_selector.is_none())
    });
    let overruns = quotas.cloned().flat_map(|mut quota| {
        // What is used may be mostly the pods that these replace.
        quota.status.take_if(|_| !running.is_empty());
        admission::overruns(&quota, &charge)
    });
    let message = Some(overruns.collect::<Vec<_>>().join(". ")).filter(|sums| !sums.is_empty())?;
    Some(Remark {
        code: Code::QuotaExceeded.as_str(),
        message,
        fix: "Raise the quota, or ask for less".into(),
    })
}

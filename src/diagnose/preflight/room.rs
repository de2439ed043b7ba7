//! Whether there is room for a workload now: on the nodes, and in its namespace's quotas.

use super::remark::Remark;
use crate::cluster::controller::{Controller, Kind};
use crate::cluster::pod::Pod;
use crate::cluster::requests::{Amounts, Milli, UNIT, amount, show};
use crate::diagnose::audit::Severity;
use crate::diagnose::why::neighbours::Neighbours;
use crate::diagnose::why::placement::Filters;
use crate::diagnose::why::sites::{Site, Sites};
use crate::diagnose::why::subject::Subject;
use crate::diagnose::why::{Code, admission};
use crate::text::counted;

/// What leaves room for too few pods.
struct Shortage {
    room: Milli,
    reason: String,
    fix: &'static str,
}

/// The nodes that would take a pod if they were empty, as they are now.
struct Open<'a> {
    subject: &'a Subject<'a>,
    requests: &'a Amounts,
    sites: Vec<&'a Site<'a>>,
    all: &'a Sites<'a>,
}

/// `empty` and `full` are the same nodes, without and with their pods.
pub fn on_nodes(
    workload: &Controller,
    subject: &Subject,
    running: &[&Pod],
    empty: &Sites,
    full: &Sites,
) -> Option<Remark> {
    let cluster = subject.cluster;
    if !cluster.has_all_pods
        || !cluster.nodes.is_listed("")
        || workload.kind == Kind::DaemonSet
        || subject.pod.node().is_some()
    {
        return None;
    }
    let filters = Filters::alone(subject);
    let (mut sites, mut away) = (Vec::new(), 0);
    for (bare, site) in empty.all.iter().zip(&full.all) {
        let faults = filters.judge(bare).faults;
        if faults.is_empty() {
            sites.push(site);
        } else if faults.iter().all(|fault| fault.is_passing()) {
            away += 1;
        }
    }
    let open = Open { subject, requests: &filters.requests, sites, all: full };
    let (mut message, fix) = if let Some(Shortage { room, reason, fix }) =
        open.shortage(workload.wanted.into(), running)
    {
        let wanted = counted(workload.wanted.into(), "pod", "pods");
        let once = if running.is_empty() { "" } else { ", even in place of those that run" };
        (format!("It wants {wanted}, and today there is room for {room}{once}. {reason}"), fix)
    } else if !running.is_empty() && workload.strategy.needs_surge {
        let problem = "A rollout must start a surge pod before it may stop an old one, and today there is no room for it";
        (
            format!("{problem}. {}", open.shortage(1, &[])?.reason),
            "Set maxUnavailable to 1 or more, or add a node",
        )
    } else {
        return None;
    };
    if away > 0 {
        message += &format!(
            ". {} cordoned or not Ready",
            counted(away, "node that it could use is", "nodes that it could use are")
        );
    }
    Some(Remark::new("no-room-now", message, fix).only(Severity::Warning))
}

impl Open<'_> {
    /// The first thing that leaves room for fewer than `wanted` pods, once those in `replaced` have gone.
    fn shortage(&self, wanted: Milli, replaced: &[&Pod]) -> Option<Shortage> {
        let pod = self.subject.pod;
        let fitting =
            |site: &Site, resource: &str| self.free(site, resource, replaced) / self.requests[resource];
        let room_on =
            |site: &Site| self.requests.keys().map(|resource| fitting(site, resource)).min().unwrap_or(0);
        let mut rooms: Vec<_> = self.sites.iter().map(|site| (site.node, room_on(site))).collect();
        let room = rooms.iter().map(|(_, room)| room).sum();
        if room < wanted {
            let scarcest = self.requests.keys().min_by_key(|resource| {
                self.sites.iter().map(|site| fitting(site, resource)).sum::<Milli>()
            })?;
            let most = self.sites.iter().map(|site| self.free(site, scarcest, replaced)).max();
            let reason = match (scarcest.as_str(), most) {
                (_, None) => "No node that it could use is in service".into(),
                ("pods", _) => "The nodes have as many pods as they allow".into(),
                (resource, Some(most)) => {
                    format!(
                        "Each pod requests {} {resource}, and no node has more than {} free",
                        show(resource, self.requests[resource]),
                        show(resource, most)
                    )
                }
            };
            return Some(Shortage { room, reason, fix: "Add a node, free some room, or lower the requests" });
        }
        if let Some(port) = pod.ports.first() {
            let clashes = |other: &Pod| {
                other.ports.iter().any(|held| pod.ports.iter().any(|own| own.clashes_with(held)))
            };
            for (site, (_, room)) in self.sites.iter().zip(&mut rooms) {
                let is_taken = site
                    .rivals(pod)
                    .any(|other| clashes(other) && !replaced.iter().any(|gone| gone.is_same(other)));
                *room = if is_taken { 0 } else { 1.min(*room) };
            }
            let room = rooms.iter().map(|(_, room)| room).sum();
            if room < wanted {
                let reason = format!("Only one pod on a node can have host port {port}");
                return Some(Shortage {
                    room,
                    reason,
                    fix: "Use a Service in place of the hostPort, or add a node",
                });
            }
        }
        let neighbours = Neighbours::new(self.subject, self.all, replaced);
        let room = neighbours.room_apart(&rooms);
        if room < wanted {
            let reason = match pod.anti_affinity.first() {
                Some(term) => format!(
                    "Its anti-affinity keeps it from sharing a {} with the pods that it names",
                    term.topology_key
                ),
                None => "The anti-affinity of other pods keeps it away".into(),
            };
            return Some(Shortage {
                room,
                reason,
                fix: "Make the anti-affinity a preference, or add nodes where it has no pod",
            });
        }
        let room = neighbours.room_spread(&rooms);
        let reason = "Its topology spread lets no domain get far ahead of one that has no more room".into();
        (room < wanted).then_some(Shortage {
            room,
            reason,
            fix: "Relax the constraint, or add room in every domain",
        })
    }

    fn free(&self, site: &Site, resource: &str, replaced: &[&Pod]) -> Milli {
        let held = |other: &&Pod| if resource == "pods" { UNIT } else { amount(&other.requests, resource) };
        let released: Milli = replaced.iter().filter(|other| other.node() == Some(site.name)).map(held).sum();
        (site.free(self.subject.pod, resource) + released).max(0)
    }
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
    Some(Remark::new(Code::QuotaExceeded.as_str(), message, "Raise the quota, or ask for less"))
}

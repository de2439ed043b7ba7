//! Everything that keeps a pod from Ready, layer by layer.
//!
//! The cluster reports one fault at a time, and not always the first. So each layer is judged from the
//! objects themselves, whether or not the pod has reached it, and the cluster's own reports confirm a
//! cause or stand in for what could not be read.

mod access;
pub(super) mod admission;
mod advice;
pub(super) mod cause;
mod chown;
pub(super) mod claims;
pub(super) mod config;
mod containers;
mod fault;
mod images;
mod lifecycle;
mod mask;
pub(super) mod mistakes;
mod mounts;
pub(super) mod neighbours;
mod next;
pub(super) mod placement;
pub(super) mod scheduling;
mod selinux;
pub(super) mod sites;
pub(super) mod subject;
#[cfg(test)]
pub(super) mod tests;
mod timeline;
mod verdict;
mod walks;
mod warnings;
mod workload;

use std::collections::BTreeMap;

use serde::Serialize;

pub use self::cause::{Cause, Code, Grounds, Layer, Outlook, Progress};
use self::mask::Mask;
pub use self::next::Next;
use self::sites::Sites;
use self::subject::Subject;
pub use self::timeline::{Startup, Stretch};
use super::aim::Aim;
use crate::cluster::controller::{Kind, Update};
use crate::cluster::pod::Phase;
use crate::cluster::snapshot::target::Target;
use crate::cluster::snapshot::{Snapshot, Unchecked};
use crate::cluster::whole_pod::WholePod;
use crate::report::NodeReport;
use crate::text::counted;
use crate::time::Time;

/// What the rules are given.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub cluster: &'a Snapshot,
    /// From the agents that were asked and answered.
    pub reports: &'a [NodeReport],
    pub now: Time,
    /// Aims a printed command at the cluster that was examined.
    pub aim: Aim<'a>,
}

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// Of a workload: it has all its pods, and each is Ready.
    pub ready: bool,
    pub ready_pods: usize,
    pub wanted_pods: u32,
    /// Those that were examined.
    pub pods: Vec<Examined>,
    /// In the order that a pod meets them.
    pub causes: Vec<Cause>,
    pub notes: Vec<String>,
    pub unchecked: Vec<Unchecked>,
    /// Where a Ready pod's startup time went.
    pub startup: Option<Startup>,
}

#[derive(Debug, Serialize)]
pub struct Examined {
    pub name: String,
    pub phase: Option<String>,
    pub node: Option<String>,
    pub ready: bool,
    pub age_seconds: Option<f64>,
    pub scheduler_message: Option<String>,
}

impl Diagnosis {
    pub fn is_fine(&self) -> bool {
        self.ready && self.causes.is_empty()
    }
}

pub fn diagnose(target: &Target, context: Context) -> Diagnosis {
    let controller = &target.controller;
    let sites = Sites::new(context.cluster, &context.cluster.pods);
    let subjects: Vec<_> = target.examined().map(|pod| Subject::new(pod, context)).collect();
    let mut causes = admission::refusals(target, context);
    for subject in &subjects {
        for cause in of_pod(subject, &sites) {
            merge(
                &mut causes,
                workload::follow_through(cause, subject, target.stateful_set()),
                subject.pod.name(),
            );
        }
    }
    let losses = workload::losses(target, &sites, context);
    if !losses.is_empty() {
        // The pod that is starting is only the next in line.
        causes.retain(|cause| cause.code != Code::Starting || cause.source == Grounds::Reported);
    }
    losses.into_iter().for_each(|(cause, pod)| merge(&mut causes, cause, &pod));
    if let Some(unborn) = target.unborn() {
        let pod = admission::admitted(unborn.pod, context.cluster);
        let subject = Subject::new(&pod, context);
        causes.extend(claims::causes(&subject));
        scheduling::add_causes(&subject, &sites, &mut causes);
        causes.extend(config::causes(&subject));
        // Its controller creates a claim from a template along with the pod.
        let is_own =
            |cause: &Cause| unborn.claims.iter().any(|claim| Some(&claim.name) == cause.claim.as_ref());
        causes.retain(|cause| !(cause.code == Code::PvcNotFound && is_own(cause)));
    }
    if causes.is_empty() {
        causes.extend(admission::unexplained(target, context));
    }
    causes.sort_by_key(|cause| cause.layer);

    let mut notes = notes(target);
    for subject in subjects
        .iter()
        .filter(|it| causes.iter().all(|cause| !cause.pods.iter().any(|pod| pod == it.pod.name())))
    {
        notes.extend(containers::recoveries(subject));
    }
    if causes.iter().all(|cause| cause.code != Code::Starting) {
        let unready = subjects.iter().filter(|subject| !subject.pod.is_ready && !subject.pod.has_ended());
        let mut unread = BTreeMap::new();
        for subject in unready {
            for event in warnings::current(subject).into_iter().filter(|event| warnings::has_no_rule(event)) {
                unread
                    .entry(&event.reason)
                    .or_insert_with(|| Mask::of(subject).lines(&event.message).join(" "));
            }
        }
        notes.extend(unread.into_iter().map(|(reason, said)| format!("Also reported, {reason}: {said}")));
    }
    let failed = target.creators.iter().any(|creator| creator.condition("Failed").is_some());
    let ready = target.lacking().next().is_none() && !failed && target.relevant().all(|pod| pod.is_ready);
    Diagnosis {
        kind: controller.kind.name().into(),
        namespace: controller.namespace().into(),
        name: controller.name().into(),
        ready,
        ready_pods: target.relevant().filter(|pod| pod.is_ready).count(),
        wanted_pods: if controller.kind == Kind::CronJob {
            target.creators.iter().map(|creator| creator.wanted).sum()
        } else {
            controller.wanted
        },
        pods: subjects.iter().map(examined).collect(),
        startup: subjects.first().filter(|_| ready && causes.is_empty()).and_then(timeline::of),
        causes,
        notes,
        unchecked: context.cluster.unchecked.iter().cloned().collect(),
    }
}

/// Whether an agent could know something about this pod's wait.
pub fn may_wait_for_chown(pod: &WholePod, context: Context) -> bool {
    let subject = Subject::new(pod, context);
    chown::is_conceivable(&subject) || walks::is_conceivable(&subject)
}

fn of_pod(subject: &Subject, sites: &Sites) -> Vec<Cause> {
    let pod = subject.pod;
    if pod.is_terminating() {
        return lifecycle::node(subject).into_iter().chain([lifecycle::terminating(subject)]).collect();
    }
    if pod.has_ended() {
        return lifecycle::ended(subject, sites);
    }
    if pod.is_ready {
        return if subject.cluster.is_settled(pod) { Vec::new() } else { containers::causes(subject) };
    }
    let mut causes = Vec::from_iter(lifecycle::node(subject));
    if !subject.is_mounted() {
        causes.extend(claims::causes(subject));
    }
    if pod.node().is_none() {
        scheduling::add_causes(subject, sites, &mut causes);
    }
    causes.extend(config::causes(subject));
    if !subject.is_mounted() {
        causes.extend(mounts::causes(subject));
        let chowns = chown::causes(subject, causes.iter().any(|cause| cause.layer < Layer::Chown));
        causes.extend(chowns);
    }
    causes.extend(lifecycle::sandbox(subject));
    causes.extend(images::causes(subject));
    causes.extend(containers::causes(subject));
    causes.extend(lifecycle::readiness_gates(subject));
    if causes.is_empty() {
        causes.push(lifecycle::starting(subject));
    }
    causes
}

/// Replicas that are stuck alike share one cause.
fn merge(causes: &mut Vec<Cause>, cause: Cause, pod: &str) {
    let same = causes.iter().position(|known| known.code == cause.code && known.summary == cause.summary);
    let index = same.unwrap_or_else(|| {
        causes.push(cause);
        causes.len() - 1
    });
    if !causes[index].pods.iter().any(|known| known == pod) {
        causes[index].pods.push(pod.into());
    }
}

fn examined(subject: &Subject) -> Examined {
    let pod = subject.pod;
    Examined {
        name: pod.name().into(),
        phase: pod.status.phase.clone(),
        node: pod.node().map(str::to_owned),
        ready: pod.is_ready,
        age_seconds: subject.age(),
        scheduler_message: verdict::message(pod).map(str::to_owned),
    }
}

fn notes(target: &Target) -> Vec<String> {
    let controller = &target.controller;
    let waiting = |pod: &&WholePod| !pod.is_ready;
    let unexamined = target.relevant().filter(waiting).count() - target.examined().filter(waiting).count();
    let completed = match controller.kind {
        Kind::Pod => target.pods.iter().all(|pod| pod.phase == Phase::Succeeded),
        _ => target.creators.iter().any(|creator| creator.condition("Complete").is_some()),
    };
    let more = counted(unexamined as u64, "older pod is", "older pods are");
    [
        (completed, "It ran to completion.".into()),
        (controller.strategy.update == Update::Paused, "Its rollout is paused.".into()),
        (controller.is_suspended, "It is suspended.".into()),
        (controller.kind == Kind::CronJob && target.creators.is_empty(), "It has no Job at present.".into()),
        (unexamined > 0, format!("{more} not Ready either, and went unexamined.")),
    ]
    .into_iter()
    .filter_map(|(holds, note): (bool, String)| holds.then_some(note))
    .chain(workload::queue(target))
    .collect()
}

//! What a pod's workload adds: the pods that it has lost, and how a change reaches the ones that it has.

use super::sites::Sites;
use super::subject::Subject;
use super::{Cause, Context, Layer, Next, Outlook, lifecycle};
use crate::cluster::controller::{Controller, Kind, REVISION, Update};
use crate::cluster::header::time;
use crate::cluster::pod::{Pod, RECENT_SECONDS};
use crate::cluster::snapshot::target::Target;
use crate::cluster::whole_pod::WholePod;

/// For this long after a change to the template, a pod that is evicted is taken for one of the old.
const ROLLOUT_SECONDS: f64 = 5.0;
/// A DaemonSet names each pod after itself, a dash and this many characters.
const RANDOM_SUFFIX: usize = 5;

/// The causes of which pods of the present template have lately died, each with the pod's name.
pub fn losses(target: &Target, sites: &Sites, context: Context) -> Vec<(Cause, String)> {
    let controller = &target.controller;
    if matches!(controller.kind, Kind::Pod | Kind::Job | Kind::CronJob) {
        return Vec::new();
    }
    let is_current =
        |pod: &Pod| target.creators.iter().any(|it| it.wanted > 0 && pod.header.is_owned_by(&it.header));
    let is_recent = |pod: &WholePod| {
        let changes = pod
            .status
            .conditions
            .iter()
            .flatten()
            .map(|it| it.last_transition_time.as_ref())
            .filter_map(time);
        changes.chain(pod.header.created).max().is_some_and(|last| context.now - last < RECENT_SECONDS)
    };
    let mut losses = Vec::new();
    // A pod that was stopped from outside, as at a drain, has no reason in its status.
    for pod in target
        .pods
        .iter()
        .filter(|it| it.has_ended() && it.status.reason.is_some() && is_current(it) && is_recent(it))
    {
        let causes = lifecycle::ended(&Subject::new(pod, context), sites);
        losses.extend(causes.into_iter().map(|cause| (cause, pod.name().to_owned())));
    }
    for (_, event) in
        context.cluster.evictions.iter().filter(|(namespace, _)| namespace == controller.namespace())
    {
        let suffix = event.name.strip_prefix(controller.name()).and_then(|rest| rest.strip_prefix('-'));
        let is_own = match controller.kind {
            Kind::DaemonSet => suffix.is_some_and(|it| it.len() == RANDOM_SUFFIX && !it.contains('-')),
            _ => controller.ordinal_of(&event.name).is_some(),
        };
        let is_replaced = controller.edited.is_some_and(|edited| event.last - edited < ROLLOUT_SECONDS);
        if is_own && !is_replaced && context.now - event.last < RECENT_SECONDS {
            losses.push((lifecycle::failed("Evicted", Some(event.message.clone())), event.name.clone()));
        }
    }
    losses
}

/// Makes a cause's step one that reaches this pod.
pub fn follow_through(mut cause: Cause, subject: &Subject, set: Option<&Controller>) -> Cause {
    let pod = subject.pod;
    let is_of_template = !matches!(cause.layer, Layer::Attach | Layer::Chown | Layer::Deletion);
    if is_of_template
        && cause.state == Outlook::Broken
        && !pod.is_ready
        && set.is_some_and(|set| is_outdated(pod, set))
    {
        cause.details.push("The pod has an old revision of the template, and a StatefulSet does not replace a pod that is not Ready".into());
        let next = Next::stopping("Delete the pod, so that it comes back with the present template");
        let again = format!("If it is then stuck in the same way: {}", cause.next.text_for_manifest());
        cause.next = next.then(again).run(subject.command(&["delete", "pod", pod.name()]));
    } else if cause.next.edits_pod() && !pod.has_ended() {
        let owner = pod.header.owner.as_ref().filter(|owner| owner.is_built_in());
        match owner.and_then(|owner| Kind::named(&owner.workload.kind)) {
            Some(Kind::StatefulSet) => {
                cause.next = cause.next.then("After a change to the template, delete the pod: a StatefulSet does not replace one that is not Ready")
            }
            Some(Kind::Job) => cause.next = cause.next.then("A Job's template cannot change, so that takes a new Job"),
            _ => {}
        }
    }
    cause
}

fn is_outdated(pod: &Pod, set: &Controller) -> bool {
    let is_kept = |ordinal| matches!(set.strategy.update, Update::Partitioned(kept) if ordinal - set.strategy.first_ordinal < kept);
    let is_old =
        set.revision.as_ref().zip(pod.labels.get(REVISION)).is_some_and(|(present, own)| present != own);
    is_old && !set.ordinal_of(pod.name()).is_none_or(is_kept)
}

/// A StatefulSet creates its pods in order, so the later ones wait for the first that is not Ready.
pub fn queue(target: &Target) -> Option<String> {
    let set = &target.controller;
    let stuck = target
        .relevant()
        .filter(|pod| !pod.is_ready)
        .filter_map(|pod| Some((set.ordinal_of(pod.name())?, pod.name())));
    let (first, name) = stuck.min().filter(|_| set.strategy.is_ordered)?;
    let later = (first + 1..set.strategy.first_ordinal.saturating_add(set.wanted))
        .map(|ordinal| format!("{}-{ordinal}", set.name()));
    let unborn = super::cause::some_of(
        later.take(1000).filter(|name| target.pods.iter().all(|pod| pod.name() != name)),
    );
    (!unborn.is_empty())
        .then(|| format!("It starts its pods in order, so {unborn} will not exist until {name} is Ready."))
}

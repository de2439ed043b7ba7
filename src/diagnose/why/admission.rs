//! Why a workload's pod does not exist, and what admission would make of one.

use k8s_openapi::api::core::v1::{self, ResourceQuota, ResourceRequirements};

use super::{Cause, Code, Context, Next};
use crate::cluster::controller::{Controller, Kind};
use crate::cluster::header::{name, time};
use crate::cluster::requests::{Amounts, Quantities, UNIT, amount, amounts, limited, requested, show};
use crate::cluster::snapshot::Snapshot;
use crate::cluster::snapshot::target::Target;
use crate::cluster::whole_pod::WholePod;

/// A controller that is up creates a pod at once.
const CONTROLLER_SECONDS: f64 = 30.0;

pub(super) fn refusals(target: &Target, context: Context) -> Vec<Cause> {
    let mut creators: Vec<_> = target.lacking().collect();
    // A CronJob's refusal is of its Job, and counts until a later one is created.
    creators.extend(Some(&target.controller).filter(|it| it.kind == Kind::CronJob));
    let refusal = |creator: &Controller| {
        let events = context.cluster.events_of(creator.header.uid.as_deref());
        // Events of one second are in no order, so a failure wins a tie.
        let tries = events
            .iter()
            .filter(|event| matches!(event.reason.as_str(), "FailedCreate" | "SuccessfulCreate"));
        let failure = tries
            .max_by_key(|it| (it.last, it.reason == "FailedCreate"))
            .filter(|it| it.reason == "FailedCreate");
        let condition = creator.condition("ReplicaFailure");
        let said = condition.and_then(|it| it.message.as_deref()).or(failure.map(|it| it.message.as_str()))?;
        let since = context.since(time(condition.and_then(|it| it.last_transition_time.as_ref())));
        Some(
            refused(creator, said, context)
                .reported()
                .lasting(since.or(failure.map(|it| context.now.since(it.first)))),
        )
    };
    creators.into_iter().filter_map(refusal).collect()
}

fn refused(creator: &Controller, said: &str, context: Context) -> Cause {
    let who = creator.workload();
    let reason = said.split_once(" is forbidden: ").map_or(said, |(_, reason)| reason).to_owned();
    if !["exceeded quota: ", "failed quota: ", "insufficient quota"].iter().any(|it| reason.starts_with(it)) {
        let next = Next::restarting("Correct the pod template").or("supply what the message asks for");
        return Cause::new(Code::AdmissionDenied, format!("The API server refuses the pods of {who}"), next)
            .with([reason]);
    }
    let charge = charge(&admitted(creator.new_pod(0).pod, context.cluster));
    let quotas = context.cluster.quotas.within(creator.namespace());
    let named = quotas.filter(|quota| reason.contains(&format!("quota: {},", name(&quota.metadata))));
    let sums: Vec<_> = named.flat_map(|quota| overruns(quota, &charge)).collect();
    let next = match reason.contains("must specify") {
        true => Next::restarting("Give each container the requests and limits that the quota counts"),
        false => {
            Next::in_place("Raise the quota, or free some of it. Lowering the requests instead restarts pods")
        }
    };
    let next = next.run(context.command(creator.namespace(), &["describe", "resourcequota"]));
    Cause::new(Code::QuotaExceeded, format!("A quota keeps {who} from creating a pod"), next)
        .with(sums)
        .with([reason])
}

/// A workload that is short of pods, or has given up, for no reason that another rule found.
pub(super) fn unexplained(target: &Target, context: Context) -> Option<Cause> {
    if let Some((job, failed)) = target.creators.iter().find_map(|it| Some((it, it.condition("Failed")?))) {
        let next = Next::restarting("A Job that has failed is not tried again: delete it and create it anew");
        let summary =
            format!("Job/{} has failed: {}", job.name(), failed.reason.as_deref().unwrap_or_default());
        return Some(Cause::new(Code::PodFailed, summary, next).with(failed.message.clone()).reported());
    }
    let creator = target.lacking().next()?;
    let (kind, name) = (creator.kind.name(), creator.name());
    let next = Next::in_place("Wait; if it lasts, check kube-controller-manager")
        .run(context.command(creator.namespace(), &["describe", &kind.to_lowercase(), name]));
    let cause = Cause::new(Code::PodsMissing, format!("{kind}/{name} has yet to create all its pods"), next);
    Some(cause.overdue_after(CONTROLLER_SECONDS, context.since(creator.header.created)))
}

/// What one pod counts against a quota, under each name that a quota may use.
pub fn charge(pod: &WholePod) -> Amounts {
    let mut charge = Amounts::from([("pods".into(), UNIT), ("count/pods".into(), UNIT)]);
    for (resource, milli) in pod.demand(requested).total() {
        charge.extend([(format!("requests.{resource}"), milli), (resource, milli)]);
    }
    charge.extend(pod.demand(limited).total().into_iter().map(|(it, milli)| (format!("limits.{it}"), milli)));
    charge
}

/// The sums by which `more` would pass a quota.
pub fn overruns(quota: &ResourceQuota, more: &Amounts) -> Vec<String> {
    let used = amounts(quota.status.as_ref().and_then(|status| status.used.as_ref()));
    let overrun = |(resource, hard): (String, i128)| {
        let (used, more) = (amount(&used, &resource), amount(more, &resource));
        let [sum_of, and, limit, over] =
            [used, more, hard, used + more - hard].map(|milli| show(&resource, milli));
        let name = name(&quota.metadata);
        (more > 0 && used + more > hard).then(|| {
            format!("Quota \"{name}\" allows {limit} {resource}: {sum_of} used + {and} more is {over} over")
        })
    };
    amounts(quota.spec.as_ref().and_then(|spec| spec.hard.as_ref())).into_iter().filter_map(overrun).collect()
}

/// A pod from a template, with what the API server would add that bears on its placement.
pub fn admitted(mut pod: WholePod, cluster: &Snapshot) -> WholePod {
    fn fill(own: &mut Option<Quantities>, defaults: Option<&Quantities>) {
        for (resource, quantity) in defaults.into_iter().flatten() {
            own.get_or_insert_default().entry(resource.clone()).or_insert_with(|| quantity.clone());
        }
    }
    let ranges = cluster
        .limit_ranges
        .within(pod.namespace())
        .flat_map(|range| range.spec.iter().flat_map(|it| &it.limits));
    let ranges: Vec<_> = ranges.filter(|range| range.type_ == "Container").collect();
    let spec = &mut pod.spec;
    for container in spec.init_containers.iter_mut().flatten().chain(&mut spec.containers) {
        let ResourceRequirements { requests, limits, .. } = container.resources.get_or_insert_default();
        // A limit with no request becomes the request.
        fill(requests, limits.as_ref());
        for range in &ranges {
            [&range.default, &range.max].into_iter().for_each(|it| fill(limits, it.as_ref()));
            [&range.default_request, &range.default, &range.max, &range.min]
                .into_iter()
                .for_each(|it| fill(requests, it.as_ref()));
        }
    }
    let asked = pod.demand(requested).total();
    let spec = &mut pod.spec;
    if let Some(ResourceRequirements { requests, limits: Some(limits), .. }) = &mut spec.resources {
        let unasked = limits.iter().filter(|(resource, _)| !asked.contains_key(*resource));
        fill(requests, Some(&unasked.map(|(resource, limit)| (resource.clone(), limit.clone())).collect()));
    }
    if let Some(class) =
        spec.runtime_class_name.as_ref().and_then(|name| cluster.runtime_classes.named(name).found())
    {
        fill(&mut spec.overhead, class.overhead.as_ref().and_then(|overhead| overhead.pod_fixed.as_ref()));
        let scheduling = class.scheduling.clone().unwrap_or_default();
        spec.node_selector.get_or_insert_default().extend(scheduling.node_selector.unwrap_or_default());
        spec.tolerations.get_or_insert_default().extend(scheduling.tolerations.unwrap_or_default());
    }
    v1::Pod { metadata: pod.metadata, spec: Some(pod.spec), status: None }.into()
}

//! Why a workload's pod does not exist, and what admission would make of one.

use k8s_openapi::api::core::v1::{self, PodAffinityTerm, ResourceQuota, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement;

use super::subject::quoted;
use super::{Cause, Code, Context, Next};
use crate::cluster::controller::{Controller, Kind, Update};
use crate::cluster::header::{Labels, name};
use crate::cluster::requests::{Amounts, Quantities, UNIT, amount, amounts, limited, requested, show};
use crate::cluster::snapshot::Snapshot;
use crate::cluster::snapshot::target::{Target, WEBHOOK_FAILED};
use crate::cluster::whole_pod::WholePod;

/// A controller that is up creates a pod at once.
const CONTROLLER_SECONDS: f64 = 30.0;

pub(super) fn refusals(target: &Target, context: Context) -> Vec<Cause> {
    let mut creators: Vec<_> = target.lacking().collect();
    // A CronJob's refusal is of its Job, and counts until a later one is created.
    creators.extend(Some(&target.controller).filter(|it| it.kind == Kind::CronJob));
    let refusal = |creator: &Controller| {
        let (said, since) = Target::refusal(creator, context.cluster)?;
        Some(refused(creator, said, context).reported().lasting(context.since(since)))
    };
    creators.into_iter().filter_map(refusal).collect()
}

/// The step for a refusal that is not a quota's.
fn step(said: &str, namespace: &str, context: Context) -> Next {
    let named_after = |words| quoted(said.split_once(words)?.1);
    if let Some(webhook) = named_after(WEBHOOK_FAILED) {
        // A Service is called at `https://NAME.NAMESPACE.svc:PORT`.
        let host =
            said.split_once("https://").and_then(|(_, url)| url.split_once(".svc:")?.0.split_once('.'));
        let server =
            host.map_or("its server".into(), |(name, namespace)| format!("Service {namespace}/{name}"));
        let configuration = context.cluster.webhooks.get(webhook);
        if !said.ends_with("\" not found") {
            let next = Next::in_place(format!(
                "Webhook {webhook} does not answer: check the pods behind {server}, and that the API server can reach and trust them"
            ));
            return next.or_run(
                host.map(|(name, namespace)| context.command(namespace, &["describe", "service", name])),
            );
        }
        let step = format!(
            "Webhook {webhook} calls {server}, which does not exist. Install it again; or, only if it was removed on purpose, delete the webhook's configuration"
        );
        return Next::in_place(step).or_run(configuration.map(|it| context.command("", &["delete", it])));
    }
    if let Some(account) = named_after("serviceaccount ").filter(|_| said.ends_with("not found")) {
        let next = Next::in_place("Create the ServiceAccount").or("correct serviceAccountName");
        return next.run(context.command(namespace, &["create", "serviceaccount", account]));
    }
    if said.contains("no PriorityClass") {
        Next::in_place("Create the PriorityClass").or("correct priorityClassName")
    } else if said.contains("RuntimeClass") && said.ends_with("not found") {
        Next::in_place("Create the RuntimeClass").or("correct runtimeClassName")
    } else if said.contains("violates PodSecurity") {
        Next::editing("Set what the message asks for in the pod template")
            .or("lower the namespace's enforce label")
    } else if ["usage per ", "request ratio per ", "less than or equal to"].iter().any(|it| said.contains(it))
    {
        let next =
            Next::editing("Give the containers requests and limits that the namespace's LimitRange allows");
        next.run(context.command(namespace, &["describe", "limitrange"]))
    } else {
        Next::editing("Correct the pod template as the message asks")
    }
}

fn refused(creator: &Controller, said: &str, context: Context) -> Cause {
    let who = creator.workload();
    let reason = said.split_once(" is forbidden: ").map_or(said, |(_, reason)| reason).to_owned();
    if !["exceeded quota: ", "failed quota: ", "insufficient quota"].iter().any(|it| reason.starts_with(it)) {
        let next = step(&reason, creator.namespace(), context);
        return Cause::new(Code::AdmissionDenied, format!("The API server refuses the pods of {who}"), next)
            .with([reason]);
    }
    let charge = charge(&admitted(creator.new_pod(0).pod, context.cluster));
    let quotas = context.cluster.quotas.within(creator.namespace());
    let named = quotas.filter(|quota| reason.contains(&format!("quota: {},", name(&quota.metadata))));
    let sums: Vec<_> = named.flat_map(|quota| overruns(quota, &charge)).collect();
    let next = match reason.contains("must specify") {
        true => Next::editing("Give each container the requests and limits that the quota counts"),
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
        let next = Next::stopping("A Job that has failed is not tried again: delete it and create it anew");
        let summary =
            format!("Job/{} has failed: {}", job.name(), failed.reason.as_deref().unwrap_or_default());
        return Some(Cause::new(Code::PodFailed, summary, next).with(failed.message.clone()).reported());
    }
    let creator = target.lacking().next()?;
    let (kind, name) = (creator.kind.name(), creator.name());
    if creator.strategy.update == Update::Paused {
        let command =
            context.command(creator.namespace(), &["rollout", "resume", &format!("deployment/{name}")]);
        let summary = format!("The rollout of {kind}/{name} is paused, so it creates no pods");
        return Some(Cause::new(
            Code::PodsMissing,
            summary,
            Next::stopping("Resume the rollout").run(command),
        ));
    }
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
    let affinity = spec.affinity.as_mut().map(|it| (it.pod_affinity.as_mut(), it.pod_anti_affinity.as_mut()));
    let (near, apart) = affinity.unwrap_or_default();
    let near = near.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_mut());
    let apart = apart.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_mut());
    near.into_iter().chain(apart).flatten().for_each(|term| merge_label_keys(term, &pod.pod.labels));
    v1::Pod { metadata: pod.metadata, spec: Some(pod.spec), status: None }.into()
}

fn merge_label_keys(term: &mut PodAffinityTerm, labels: &Labels) {
    let Some(selector) = &mut term.label_selector else { return };
    for (keys, operator) in [(&term.match_label_keys, "In"), (&term.mismatch_label_keys, "NotIn")] {
        for (key, value) in keys.iter().flatten().filter_map(|key| labels.get_key_value(key)) {
            let requirement = LabelSelectorRequirement {
                key: key.clone(),
                operator: operator.into(),
                values: Some(vec![value.clone()]),
            };
            selector.match_expressions.get_or_insert_default().push(requirement);
        }
    }
}

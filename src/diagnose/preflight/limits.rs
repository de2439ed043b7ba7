//! What LimitRanges and quotas demand of each container's requests and limits.

use k8s_openapi::api::core::v1::LimitRangeItem;

use super::remark::Remark;
use crate::cluster::claim::Claim;
use crate::cluster::header::name;
use crate::cluster::requests::{Amounts, UNIT, amounts, limited, requested, show};
use crate::cluster::snapshot::Snapshot;
use crate::cluster::whole_pod::WholePod;
use crate::diagnose::why::Code;

/// Each breach as a sentence. `pod` has the defaults that admission gives.
pub fn of_pod(pod: &WholePod, cluster: &Snapshot) -> Vec<String> {
    let (mut breaches, namespace) = (Vec::new(), pod.namespace());
    for container in pod.containers() {
        let who = format!("Container \"{}\"", container.name);
        let (requests, limits) =
            (requested(container.resources.as_ref()), limited(container.resources.as_ref()));
        for (resource, &request) in &requests {
            if let Some(&limit) = limits.get(resource).filter(|&&limit| limit < request) {
                let mut ranges = ranges(cluster, namespace, "Container");
                let source = ranges.find(|(_, it)| {
                    amounts(it.default.as_ref().or(it.max.as_ref())).get(resource) == Some(&limit)
                });
                let source = source
                    .map(|(name, _)| format!(", the default of LimitRange \"{name}\""))
                    .unwrap_or_default();
                let [request, limit] = [request, limit].map(|milli| show(resource, milli));
                breaches.push(format!(
                    "{who} requests {request} {resource}, which is above its limit of {limit}{source}"
                ));
            }
        }
        breaches.extend(
            ranges(cluster, namespace, "Container")
                .flat_map(|range| outside(range, &who, &requests, &limits)),
        );
    }
    for range in ranges(cluster, namespace, "Pod") {
        breaches.extend(outside(
            range,
            "The pod",
            &pod.demand(requested).total(),
            &pod.demand(limited).total(),
        ));
    }
    // A quota on CPU or memory can count only pods that say how much they take.
    let unscoped = cluster
        .quotas
        .within(namespace)
        .filter_map(|quota| Some((name(&quota.metadata), quota.spec.as_ref()?)));
    for (quota, spec) in unscoped
        .filter(|(_, it)| it.scopes.is_none() && it.scope_selector.is_none() && pod.spec.resources.is_none())
    {
        for counted in spec.hard.iter().flat_map(|hard| hard.keys()) {
            let (list, resource) = counted.split_once('.').unwrap_or(("requests", counted));
            let of = if list == "limits" { limited } else { requested };
            let silent = pod.containers().find(|it| {
                matches!(resource, "cpu" | "memory") && !of(it.resources.as_ref()).contains_key(resource)
            });
            breaches.extend(silent.map(|it| {
                format!(
                    "Quota \"{quota}\" needs {list}.{resource}, which container \"{}\" does not set",
                    it.name
                )
            }));
        }
    }
    breaches
}

pub fn of_claim(claim: &Claim, cluster: &Snapshot) -> Option<Remark> {
    let size = Amounts::from([("storage".into(), claim.size)]);
    let mut ranges =
        ranges(cluster, &claim.namespace, "PersistentVolumeClaim").filter(|_| claim.uid.is_none());
    let breach = ranges.find_map(|range| outside(range, "The claim", &size, &size).pop())?;
    Some(Remark::new(
        Code::AdmissionDenied.as_str(),
        format!("The API server would refuse it. {breach}"),
        "Ask for a size that is allowed",
    ))
}

/// The rules for one type of thing, each with its LimitRange's name.
fn ranges<'a>(
    cluster: &'a Snapshot,
    namespace: &str,
    of: &'a str,
) -> impl Iterator<Item = (&'a str, &'a LimitRangeItem)> + use<'a> {
    let all = cluster.limit_ranges.within(namespace).flat_map(|range| {
        range.spec.iter().flat_map(|spec| &spec.limits).map(|item| (name(&range.metadata), item))
    });
    all.filter(move |(_, item)| item.type_ == of)
}

fn outside(
    (name, range): (&str, &LimitRangeItem),
    who: &str,
    requests: &Amounts,
    limits: &Amounts,
) -> Vec<String> {
    let mut breaches = Vec::new();
    let mut breach = |resource: &str, rule: String| {
        let [request, limit] = [requests, limits]
            .map(|it| it.get(resource).map_or("none".into(), |milli| show(resource, *milli)));
        breaches.push(format!("{who} has a {resource} request of {request} and a limit of {limit}, and LimitRange \"{name}\" {rule}"));
    };
    for (resource, least) in amounts(range.min.as_ref()) {
        if requests.get(&resource).is_none_or(|it| *it < least)
            || limits.get(&resource).is_some_and(|it| *it < least)
        {
            breach(&resource, format!("needs at least {}", show(&resource, least)));
        }
    }
    for (resource, most) in amounts(range.max.as_ref()) {
        if limits.get(&resource).is_none_or(|it| *it > most)
            || requests.get(&resource).is_some_and(|it| *it > most)
        {
            breach(&resource, format!("allows at most {}", show(&resource, most)));
        }
    }
    for (resource, ratio) in amounts(range.max_limit_request_ratio.as_ref()) {
        let both = requests
            .get(&resource)
            .zip(limits.get(&resource))
            .filter(|(request, limit)| **request > 0 && **limit > 0);
        if both.is_none_or(|(request, limit)| limit * UNIT > request.saturating_mul(ratio)) {
            breach(
                &resource,
                format!("needs a limit of at most {} times the request", ratio as f64 / UNIT as f64),
            );
        }
    }
    breaches
}

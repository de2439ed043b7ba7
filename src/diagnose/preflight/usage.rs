//! Requests far above what the running version uses.

use k8s_openapi::api::core::v1::Container;

use super::remark::Remark;
use crate::cluster::pod::Pod;
use crate::cluster::requests::{Milli, UNIT, amount, requested, show};
use crate::diagnose::audit::Severity;
use crate::diagnose::why::subject::Subject;

/// The metrics API has one recent sample and no peaks, so only a wide gap means anything.
const TIMES: Milli = 5;
const LEAST_EXCESS: [(&str, Milli); 2] = [("cpu", 250), ("memory", (256 << 20) * UNIT)];

pub fn oversized(subject: &Subject, running: &[&Pod]) -> Option<Remark> {
    let sampled = |other: &&Pod| subject.cluster.usage.get(other.namespace(), other.name()).found();
    let samples: Vec<_> = running.iter().filter_map(sampled).collect();
    let gap = |container: &Container, (resource, least): (&str, Milli)| {
        let used =
            samples.iter().filter_map(|sample| sample.get(&container.name)?.get(resource)).copied().max()?;
        let asked = amount(&requested(container.resources.as_ref()), resource);
        let [shown_asked, shown_used] = [asked, used].map(|milli| show(resource, milli));
        (asked >= used * TIMES && asked - used >= least).then(|| {
            format!("Container \"{}\" requests {shown_asked} {resource}, and its busiest running copy uses {shown_used}", container.name)
        })
    };
    let gaps: Vec<_> =
        subject.pod.containers().flat_map(|it| LEAST_EXCESS.map(|limit| gap(it, limit))).flatten().collect();
    let message = gaps.join(". ") + ". That is one recent sample, not a peak";
    let fix = "Check the peak in your monitoring, and lower the request to a margin above it";
    (!gaps.is_empty()).then(|| Remark::new("request-far-above-usage", message, fix).only(Severity::Note))
}

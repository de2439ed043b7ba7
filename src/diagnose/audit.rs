//! Workloads that pay for a walk at each start, and the fix for each.
//!
//! `audited` folds pods into the workloads that a person would edit, `exposure` puts each of their volumes
//! to the kubelet's rules and the agents' evidence, and `rules` turns the outcome into findings.

mod acceptance;
mod audited;
mod containers;
mod drivers;
mod exposure;
mod finding;
mod fix;
mod layer;
mod rollout;
mod rules;
#[cfg(test)]
mod tests;

pub use self::acceptance::Acceptance;
pub use self::drivers::Driver;
use self::exposure::Evidence;
pub use self::finding::{Action, Audit, Certainty, Chown, Finding, Severity, Step, VolumeSummary};
pub use self::rollout::Rollout;
use super::aim::Aim;
use crate::cluster::manifests::Bundle;
use crate::cluster::snapshot::Snapshot;
use crate::report::VolumeReport;

/// The live workloads, costliest first.
pub fn cluster(snapshot: &Snapshot, reports: &[VolumeReport], aim: Aim) -> Audit {
    let subjects = audited::all(snapshot, &[], None);
    let mut audit = rules::apply(&subjects, snapshot, &Evidence::new(reports), aim);
    let seconds =
        |finding: &Finding| finding.chown.as_ref().and_then(|chown| chown.predicted_seconds).unwrap_or(-1.0);
    audit.findings.sort_by(|a, b| seconds(b).total_cmp(&seconds(a)));
    Audit { drivers: drivers::list(&subjects, snapshot, reports), ..audit }
}

/// The workloads of manifests. Live ones count only as the other side of a clash.
pub fn manifests(bundle: &Bundle, snapshot: &Snapshot, reports: &[VolumeReport], aim: Aim) -> Audit {
    let subjects = audited::all(snapshot, &bundle.workloads, bundle.namespace());
    let mut audit = rules::apply(&subjects, snapshot, &Evidence::new(reports), aim);
    audit.findings.retain(|finding| finding.place.is_some());
    audit
}

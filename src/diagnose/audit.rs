//! Workloads that pay for `fsGroup`, and the fix for each.
//!
//! `subject` folds pods into the workloads that a person would edit, `exposure` puts each of their volumes
//! to the kubelet's rules and the agents' evidence, and `rules` turns the outcome into findings.

mod drivers;
mod exposure;
mod finding;
mod fix;
mod layer;
mod rollout;
mod rules;
mod subject;
#[cfg(test)]
mod tests;

pub use self::drivers::Driver;
use self::exposure::Evidence;
pub use self::finding::{Action, Certainty, Chown, Finding, Report, Step, Volume};
pub use self::layer::Target;
pub use self::rollout::Rollout;
use crate::cluster::inventory::Inventory;
use crate::report::VolumeReport;

/// The live workloads of `inventory`, costliest first.
pub fn cluster(inventory: &Inventory, reports: &[VolumeReport], target: Target) -> Report {
    let evidence = Evidence::new(reports);
    let subjects = subject::all(inventory);
    let (mut findings, undecided) = rules::apply(&subjects, inventory, &evidence, target);
    let seconds =
        |finding: &Finding| finding.chown.as_ref().and_then(|chown| chown.predicted_seconds).unwrap_or(-1.0);
    findings.sort_by(|a, b| seconds(b).total_cmp(&seconds(a)));
    Report {
        findings,
        drivers: drivers::list(&subjects, inventory, reports),
        skipped: inventory.skipped.iter().cloned().chain(undecided).collect(),
        ..Report::default()
    }
}

/// The workloads of `inventory` that came from manifests. Live ones count only as the other side of a clash.
pub fn manifests(inventory: &Inventory) -> Report {
    let subjects = subject::all(inventory);
    let (mut findings, skipped) = rules::apply(&subjects, inventory, &Evidence::default(), Target::default());
    findings.retain(|finding| finding.place.is_some());
    Report { findings, skipped, ..Report::default() }
}

//! One workload's volume, put to the kubelet's rules and the agents' evidence.

use std::collections::HashMap;

use super::audited::{Audited, Use};
use super::{Severity, VolumeSummary};
use crate::cluster::requests::{Milli, UNIT};
use crate::cluster::snapshot::Snapshot;
use crate::cluster::stated::Stated;
use crate::kubelet::ownership::{DriverPolicy, Exemption, Mismatch};
use crate::kubelet::refusal::Refusal;
use crate::remedy::Situation;
use crate::report::{DriftSample, NextStart, PodReport, VolumeReport};

/// The agent's own threshold for a slow chown, and a wait that holds up a rollout.
const WARNING_SECONDS: f64 = 10.0;
const ERROR_SECONDS: f64 = 60.0;
/// As ext4 is made by default, 1Gi holds 65,000 entries at most, and 100Gi 6.5 million.
const NOTE_SIZE: Milli = (1 << 30) * UNIT;
const ERROR_SIZE: Milli = 100 * NOTE_SIZE;

/// The agents' reports by namespace and claim, or for an inline volume by its name.
#[derive(Default)]
pub struct Evidence<'a>(HashMap<(&'a str, Result<&'a str, &'a str>), Vec<&'a VolumeReport>>);

impl<'a> Evidence<'a> {
    pub fn new(reports: &'a [VolumeReport]) -> Self {
        let mut evidence = Self::default();
        for report in reports {
            let name = report.claim.as_deref().ok_or(report.volume.as_str());
            evidence.0.entry((&report.namespace, name)).or_default().push(report);
        }
        evidence
    }

    /// One for each node that has the volume mounted, the slowest first.
    pub fn about(&self, subject: &'a Audited, volume: &'a Use) -> Vec<&'a VolumeReport> {
        let name = volume.claim.as_deref().ok_or(volume.name.as_str());
        let mut reports = self.0.get(&(subject.namespace, name)).cloned().unwrap_or_default();
        if name.is_err() {
            reports.retain(|report| report.pods.iter().any(|pod| pod.workload == subject.workload));
        }
        let seconds = |report: &VolumeReport| report.full_chown_seconds.unwrap_or(-1.0);
        reports.sort_by(|a, b| seconds(b).total_cmp(&seconds(a)));
        reports
    }
}

/// A volume that the kubelet will chown for a workload, unless `OnRootMismatch` finds its root in order.
pub struct Exposure<'a> {
    pub subject: &'a Audited<'a>,
    pub volume: &'a Use<'a>,
    pub fs_group: u32,
    pub driver_policy: Option<DriverPolicy>,
    reports: Vec<&'a VolumeReport>,
}

pub enum Verdict<'a> {
    Exposed(Exposure<'a>),
    Exempt,
    /// It hangs on a driver's `fsGroupPolicy` that is out of sight.
    Undecided,
}

pub fn judge<'a>(
    subject: &'a Audited,
    volume: &'a Use,
    snapshot: &Snapshot,
    evidence: &Evidence<'a>,
) -> Verdict<'a> {
    let storage = &volume.backing.storage;
    let under =
        |policy| storage.usage(subject.request, volume.read_only, policy).chown_to(snapshot.server_minor);
    let driver_policy = snapshot.driver_policy(&storage.driver);
    // The policy that chowns the most: what is exempt under it is exempt under all.
    let Ok(fs_group) = under(driver_policy.unwrap_or(DriverPolicy::File)) else { return Verdict::Exempt };

    // An agent sees the PersistentVolume, the driver and the kubelet's version, whatever this user may.
    let reports = evidence.about(subject, volume);
    let pods = || reports.iter().flat_map(|report| &report.pods);
    let exempt = pods().any(|pod| match pod.next_start {
        NextStart::Exempt(Exemption::NoFsGroup | Exemption::ReadOnly) => false,
        other => matches!(other, NextStart::Exempt(_) | NextStart::NoChownSeen),
    });
    // One node's proof that there is no chown outweighs another's forecast without proof.
    let chowns = |pod: &PodReport| pod.next_start.chowns() && (pod.confirmed || !exempt);
    let exposed = pods().any(|pod| chowns(pod) || pod.next_start == NextStart::RootMatches)
        || reports.iter().any(|report| report.kubelet_chowns().next().is_some());
    match (exposed, exempt) {
        (false, true) => Verdict::Exempt,
        (false, false) if under(driver_policy.unwrap_or_default()).is_err() => Verdict::Undecided,
        _ => Verdict::Exposed(Exposure { subject, volume, fs_group, driver_policy, reports }),
    }
}

impl Exposure<'_> {
    pub fn report(&self) -> Option<&VolumeReport> {
        self.reports.first().copied()
    }

    /// During a volume's first chown there is no forecast yet, but the chown's own pace gives one.
    pub fn seconds(&self) -> Option<f64> {
        let report = self.report()?;
        let running = || {
            report.kubelet_chowns().find_map(|chown| Some(chown.elapsed_seconds + chown.remaining_seconds?))
        };
        report.full_chown_seconds.or_else(running)
    }

    /// The checks of `OnRootMismatch` that the root fails now. None where no agent has seen it.
    pub fn root_mismatches(&self) -> Vec<Mismatch> {
        let root = self.reports.iter().find_map(|report| report.root);
        root.map(|root| root.root_mismatches(self.fs_group)).unwrap_or_default()
    }

    /// Why the storage refuses the chown, if the root is wrong and will stay so.
    pub fn refusal(&self) -> Option<Refusal> {
        let refused = self.reports.iter().find(|report| report.chown_refused)?;
        (!self.root_mismatches().is_empty()).then(|| refused.refusal.unwrap_or(Refusal::Other))
    }

    /// Agents forecast a chown, and none has proof that the driver leaves it to the kubelet.
    pub fn is_unconfirmed(&self) -> bool {
        !self.reports.is_empty() && self.reports.iter().all(|report| !report.confirmed)
    }

    pub fn is_under_way(&self) -> bool {
        self.reports.iter().any(|report| report.kubelet_chowns().next().is_some())
    }

    /// The root is changed last, so it says nothing until a volume's first set-up has ended.
    pub fn is_in_first_setup(&self) -> bool {
        let mut pods = self.reports.iter().flat_map(|report| &report.pods);
        !self.was_chowned() && (self.is_under_way() || pods.any(|pod| pod.next_start == NextStart::Unknown))
    }

    pub fn was_chowned(&self) -> bool {
        self.reports.iter().any(|report| report.last_chown.is_some() || report.chown_refused)
    }

    /// A pod with this group has been through its set-up, and yet the root is wrong: something changed it.
    pub fn root_was_reset(&self) -> bool {
        let mut pods = self.reports.iter().flat_map(|report| &report.pods);
        pods.any(|pod| pod.fs_group == Some(self.fs_group) && pod.next_start.chowns() && pod.confirmed)
            && !self.is_under_way()
            && !self.root_mismatches().is_empty()
    }

    /// The command by which one of the workload's own containers leaves the root wrong.
    pub fn resetter(&self) -> Option<&Stated> {
        self.subject.stated.iter().find(|it| it.volume == self.volume.name && it.resets_root(self.fs_group))
    }

    pub fn severity(&self) -> Severity {
        severity(self.seconds(), self.volume.size)
    }

    pub fn situation(&self) -> Situation {
        let (policy, refusal) = (self.subject.request.policy, self.refusal());
        Situation { policy, refusal, root_is_reset: self.root_was_reset(), ..Situation::default() }
    }

    /// An agent samples against one group, which may be another workload's.
    pub fn drift(&self) -> Option<DriftSample> {
        let same_group = |report: &&&VolumeReport| {
            report.pods.first().is_some_and(|pod| pod.fs_group == Some(self.fs_group))
        };
        self.reports
            .iter()
            .filter(same_group)
            .find_map(|report| report.drift)
            .filter(|drift| drift.sampled > 0)
    }

    pub fn name(&self) -> String {
        self.volume.describe()
    }

    pub fn summary(&self) -> VolumeSummary {
        VolumeSummary {
            entries: self.report().and_then(|report| report.entries),
            predicted_seconds: self.seconds(),
            basis: self.report().and_then(|report| report.basis),
            drift: self.drift(),
            ..self.volume.summary()
        }
    }
}

/// By the seconds that a walk takes or, with none, by how much the claim can hold.
pub fn severity(seconds: Option<f64>, size: Option<Milli>) -> Severity {
    match (seconds, size) {
        (Some(ERROR_SECONDS..), _) | (None, Some(ERROR_SIZE..)) => Severity::Error,
        (Some(..WARNING_SECONDS), _) | (None, Some(..=NOTE_SIZE)) => Severity::Note,
        _ => Severity::Warning,
    }
}

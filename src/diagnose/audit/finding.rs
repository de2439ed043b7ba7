//! What `audit` reports.

use serde::Serialize;

use super::drivers::Driver;
use super::rollout::Rollout;
use crate::cluster::agents::Silent;
use crate::cluster::controller::Place;
use crate::cluster::header::{Header, Manager};
use crate::cluster::snapshot::Knowledge;
use crate::cluster::workload::Workload;
use crate::forecast::Basis;
use crate::report::DriftSample;

#[derive(Debug, Default, Serialize)]
pub struct Audit {
    /// The one namespace that was looked at, if the audit was of a cluster and was so limited.
    pub namespace: Option<String>,
    pub findings: Vec<Finding>,
    /// Findings that their owners have accepted. They do not count towards the exit status.
    pub accepted: Vec<Finding>,
    /// Entries of the `--accept` file that match no finding.
    pub unused_acceptances: Vec<String>,
    pub drivers: Vec<Driver>,
    /// What could not be checked, and why.
    pub skipped: Vec<String>,
    pub silent_agents: Vec<Silent>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub code: &'static str,
    pub severity: Severity,
    pub namespace: String,
    pub workload: Workload,
    #[serde(flatten)]
    pub place: Option<Place>,
    pub message: String,
    /// Present on the findings about walks.
    #[serde(flatten)]
    pub chown: Option<Box<Chown>>,
    /// In the order to take them.
    pub fix: Vec<Step>,
    /// Why it is accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted_because: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Note,
    Warning,
    Error,
}

impl Severity {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Note => "note",
            Self::Warning => "warning",
            Self::Error => "error",
        }
    }
}

impl Finding {
    pub fn new(
        code: &'static str,
        severity: Severity,
        header: &Header,
        workload: Workload,
        message: String,
    ) -> Self {
        let is_accepted = header.accepted.iter().any(|accepted| accepted == code);
        Self {
            code,
            severity,
            namespace: header.namespace.clone(),
            workload,
            place: None,
            message,
            chown: None,
            fix: Vec::new(),
            accepted_because: is_accepted.then(|| "its annotation chownwatch/accept says so".into()),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Chown {
    pub fs_group: Option<u32>,
    /// The one that walks. Null for the kubelet.
    pub container: Option<String>,
    pub certainty: Certainty,
    /// The wait of the worst pod. A pod's volumes are chowned side by side, so its slowest one decides.
    pub predicted_seconds: Option<f64>,
    /// For a container's walk that no agent has timed, the container's own run.
    pub at_most_seconds: Option<f64>,
    pub rollout: Option<Rollout>,
    pub managed_by: Option<Box<Manager>>,
    /// The slowest first.
    pub volumes: Vec<VolumeSummary>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Certainty {
    /// An agent has evidence that the volume was walked.
    Observed,
    /// The API says so, but it cannot show a driver that applies the group itself.
    Expected,
    /// A container's command says so.
    Stated,
}

#[derive(Clone, Debug, Serialize)]
pub struct VolumeSummary {
    /// Its name in the pod.
    pub name: String,
    pub claim: Option<String>,
    pub driver: Option<String>,
    pub storage_class: Option<String>,
    pub storage_known_from: Knowledge,
    pub entries: Option<u64>,
    pub predicted_seconds: Option<f64>,
    pub basis: Option<Basis>,
    pub drift: Option<DriftSample>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Step {
    pub action: Action,
    /// It can be taken in place of all the others.
    pub alternative: bool,
    pub text: String,
    /// To be pasted into a shell. `audit` never runs one.
    pub command: Option<String>,
    /// What a container is to run in place of its walk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Scan,
    Repair,
    Patch,
    /// Change a manifest, a chart's values or an operator's resource.
    Edit,
    /// Stop whatever changes the volume's root.
    KeepRoot,
    AgreeOnGroup,
    SetDriverPolicy,
    DropFsGroup,
    MendStorage,
    /// Take a container's walk out, or have it run only when it is needed.
    DropWalk,
    GuardWalk,
}

impl Step {
    pub fn new(action: Action, text: impl Into<String>) -> Self {
        Self { action, alternative: false, text: text.into(), command: None, script: None }
    }

    pub fn run(self, command: String) -> Self {
        Self { command: Some(command), ..self }
    }
}

//! A cause, and the stable codes that name its kind.

use serde::{Serialize, Serializer};

use super::next::Next;
use crate::cluster::whole_pod::ConfigKind;
use crate::report::{ChownReport, VolumeReport};

/// In the order that a pod meets them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    Admission,
    Scheduling,
    Claims,
    Attach,
    Mount,
    Chown,
    Sandbox,
    Image,
    Init,
    Start,
    Probes,
    Deletion,
}

impl Layer {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Serialize for Layer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.name())
    }
}

macro_rules! codes {
    ($($layer:ident: $($code:ident = $name:literal),+;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
        pub enum Code {
            $($(#[serde(rename = $name)] $code,)+)+
        }

        impl Code {
            pub const ALL: &[Self] = &[$($(Self::$code,)+)+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $($(Self::$code => $name,)+)+
                }
            }

            /// Where a cause of this kind usually stops a pod.
            pub fn layer(self) -> Layer {
                match self {
                    $($(Self::$code)|+ => Layer::$layer,)+
                }
            }
        }
    };
}

codes! {
    Admission:
        QuotaExceeded = "quota-exceeded",
        AdmissionDenied = "admission-denied",
        PodsMissing = "pods-missing";
    Scheduling:
        SchedulingGated = "scheduling-gated",
        SchedulerNotResponding = "scheduler-not-responding",
        NodeNotFound = "node-not-found",
        NodeNotReady = "node-not-ready",
        NodeCordoned = "node-cordoned",
        UntoleratedTaint = "untolerated-taint",
        NodeSelectorMismatch = "node-selector-mismatch",
        NodeAffinityMismatch = "node-affinity-mismatch",
        SchedulerEnforcedAffinity = "scheduler-enforced-affinity",
        HostPortConflict = "host-port-conflict",
        TooManyPods = "too-many-pods",
        InsufficientCpu = "insufficient-cpu",
        InsufficientMemory = "insufficient-memory",
        InsufficientResource = "insufficient-resource",
        TopologySpreadMissingLabel = "topology-spread-missing-label",
        TopologySpreadSkew = "topology-spread-skew",
        PodAffinity = "pod-affinity",
        PodAntiAffinity = "pod-anti-affinity",
        PreemptionPending = "preemption-pending",
        Unschedulable = "unschedulable";
    Claims:
        PvcNotFound = "pvc-not-found",
        PvcTerminating = "pvc-terminating",
        PvcUnbound = "pvc-unbound",
        PvcInUse = "pvc-in-use",
        StorageClassNotFound = "storageclass-not-found",
        NoMatchingPv = "no-matching-pv",
        ProvisionerNotResponding = "provisioner-not-responding",
        ProvisioningFailed = "provisioning-failed",
        PvNodeAffinityConflict = "pv-node-affinity-conflict";
    Attach:
        VolumeNotAttached = "volume-not-attached";
    Mount:
        CsiDriverNotRegistered = "csi-driver-not-registered",
        MountFailed = "mount-failed",
        ConfigMapNotFound = "configmap-not-found",
        SecretNotFound = "secret-not-found";
    Chown:
        ChownInProgress = "chown-in-progress";
    Sandbox:
        SandboxFailed = "sandbox-failed";
    Image:
        ImageNotPresent = "image-not-present",
        ImagePullFailed = "image-pull-failed",
        ImagePulling = "image-pulling";
    Init:
        ContainerChown = "container-chown",
        InitContainerFailed = "init-container-failed",
        InitContainerRunning = "init-container-running";
    Start:
        SelinuxRelabel = "selinux-relabel",
        ContainerCreateFailed = "container-create-failed",
        ContainerCrashing = "container-crashing",
        ContainerFinished = "container-finished",
        PostStartRunning = "post-start-running",
        PodFailed = "pod-failed",
        Starting = "starting";
    Probes:
        StartupProbeFailing = "startup-probe-failing",
        LivenessProbeFailing = "liveness-probe-failing",
        ReadinessProbeFailing = "readiness-probe-failing",
        ReadinessGateUnmet = "readiness-gate-unmet";
    Deletion:
        PodTerminating = "pod-terminating";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outlook {
    /// It can end by itself.
    Waiting,
    /// It lasts until somebody acts.
    Broken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Grounds {
    /// A status, an event or an agent says so.
    Reported,
    /// It follows from the objects.
    WorkedOut,
    /// It would explain the wait and nothing else does, but there is no evidence of it.
    Possible,
}

#[derive(Clone, Debug, Serialize)]
pub struct Cause {
    pub code: Code,
    pub layer: Layer,
    pub state: Outlook,
    pub source: Grounds,
    /// It names no pod and no elapsed time, so that replicas can share it.
    pub summary: String,
    pub details: Vec<String>,
    pub elapsed_seconds: Option<f64>,
    pub claim: Option<String>,
    /// The ConfigMap or Secret that it is about.
    #[serde(skip)]
    pub config: Option<(ConfigKind, String)>,
    pub exit_code: Option<i32>,
    /// A container's last log lines.
    pub log: Vec<String>,
    #[serde(flatten)]
    pub progress: Option<Progress>,
    pub next: Next,
    pub pods: Vec<String>,
}

/// Of a chown, from the node's agent.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Progress {
    pub entries: Option<u64>,
    pub progress_ratio: Option<f64>,
    pub remaining_seconds: Option<f64>,
}

impl Progress {
    pub(super) fn of(report: &VolumeReport, chown: &ChownReport) -> Self {
        Self {
            entries: report.entries,
            progress_ratio: chown.progress_ratio,
            remaining_seconds: chown.remaining_seconds,
        }
    }
}

impl Cause {
    /// Broken and worked out, until said otherwise.
    pub(in crate::diagnose) fn new(code: Code, summary: impl Into<String>, next: Next) -> Self {
        Self {
            code,
            layer: code.layer(),
            state: Outlook::Broken,
            source: Grounds::WorkedOut,
            summary: summary.into(),
            details: Vec::new(),
            elapsed_seconds: None,
            claim: None,
            config: None,
            exit_code: None,
            log: Vec::new(),
            progress: None,
            next,
            pods: Vec::new(),
        }
    }

    pub(super) fn reported(self) -> Self {
        self.reported_if(true)
    }

    pub(super) fn reported_if(self, reported: bool) -> Self {
        Self { source: if reported { Grounds::Reported } else { self.source }, ..self }
    }

    pub(super) fn possible(self) -> Self {
        Self { source: Grounds::Possible, ..self }
    }

    pub(super) fn waiting(self) -> Self {
        Self { state: Outlook::Waiting, ..self }
    }

    pub(super) fn lasting(self, elapsed_seconds: Option<f64>) -> Self {
        Self { elapsed_seconds, ..self }
    }

    /// A wait that is normal for `usual` seconds, and a fault after that.
    pub(super) fn overdue_after(self, usual: f64, elapsed: Option<f64>) -> Self {
        let cause = self.lasting(elapsed);
        if elapsed.is_some_and(|elapsed| elapsed < usual) { cause.waiting() } else { cause }
    }

    pub(super) fn at(self, layer: Layer) -> Self {
        Self { layer, ..self }
    }

    pub(in crate::diagnose) fn with(mut self, details: impl IntoIterator<Item = String>) -> Self {
        self.details.extend(details);
        self
    }
}

/// The first few of `items`, and a count of the rest.
pub(in crate::diagnose) fn some_of<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(4).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

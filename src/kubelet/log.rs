//! The kubelet's log lines about volumes.
//!
//! A line is read in layers: [`envelope`] takes off what the journal, syslog or `grep` put around it,
//! `klog` the kubelet's own header, and `message` recognises the text. Every message is matched from its
//! first byte, so text quoted inside another line is never taken for one.

pub mod envelope;
mod flood;
mod klog;
mod message;
mod parser;
mod quoted;
pub mod saved;
mod search;

pub use flood::Coalescer;
pub use parser::{Origin, Parsed, Parser};

use std::time::Duration;

use super::paths::{PodUid, SetupKey};
use super::refusal::Refusal;
use crate::time::{Moment, WallClock};

/// The systemd units that the common distributions run the kubelet in.
pub const UNITS: [&str; 6] = [
    "kubelet.service",
    "k3s.service",
    "k3s-agent.service",
    "k0sworker.service",
    "k0scontroller.service",
    "snap.microk8s.daemon-kubelite.service",
];

/// How long a chown has run when the kubelet warns about it.
pub const WARNING_SECONDS: f64 = 30.0;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Record<C = WallClock> {
    pub time: Moment<C>,
    pub line: Line,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Line {
    KubeletStarted,
    /// A step of a set-up. Lines that give only the volume's path have no `names`.
    Step {
        key: SetupKey,
        names: Option<Names>,
        step: Step,
    },
    /// One of a `SetVolumeOwnership starting/succeeded` pair, which no upstream kubelet logs.
    Pair {
        pod: PodName,
        volume: String,
        ended: bool,
    },
    /// The kubelet left `fsGroup` to this CSI driver. The line does not say for which volume.
    Delegated {
        driver: String,
    },
    /// All of the pod's containers run. At `--v=0`, nothing earlier shows that its set-ups ended.
    PodStarted {
        pod: PodName,
    },
    /// Unmount lines do not hold the volume's name as set-up lines do.
    UnmountStarted {
        pod: PodUid,
        unique_name: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodName {
    /// Absent from failure lines, and from all set-up lines before 1.23.
    pub namespace: Option<String>,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Names {
    pub pod: PodName,
    /// The kubelet's name for the volume, such as `kubernetes.io/csi/<driver>^<handle>`.
    pub unique_name: String,
}

/// In the order in which they happen.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    AttachStarted,
    MountStarted,
    Attached,
    Staged,
    /// `OnRootMismatch` found the root in order (`--v=3`).
    ChownSkipped,
    /// A start marker (`--v=4`).
    ChownStarted,
    /// The warning that a chown has run for [`WARNING_SECONDS`].
    ChownSlow,
    /// The running count of entries (1.33 and later).
    Processed(u64),
    /// `count` lines about a failed chown or chmod, over the `span` up to the record's time. The last of
    /// them gave `cause`, and with `root` was about the volume's root.
    Refused {
        count: u64,
        span: Duration,
        cause: Refusal,
        root: bool,
    },
    ChownEnded,
    Succeeded,
    /// The cause of an aborted chown is given without the tenant's file name.
    Failed {
        chown_aborted: bool,
        cause: String,
    },
}

impl<C> Record<C> {
    /// A step that names neither the pod nor the volume's plugin.
    pub fn step(time: Moment<C>, key: SetupKey, step: Step) -> Self {
        Self { time, line: Line::Step { key, names: None, step } }
    }
}

#[cfg(test)]
mod tests;

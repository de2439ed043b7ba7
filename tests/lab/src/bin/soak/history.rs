//! What a run leaves for the judge: plain data, each list in order of time.

use std::collections::BTreeMap;

use crate::clock::Span;
use crate::plan::{Turn, Upset};
use crate::said;

#[derive(Debug, Default)]
pub struct History {
    pub starts: Vec<Start>,
    pub setups: Vec<Setup>,
    pub steps: Vec<Step>,
    pub outages: Vec<Outage>,
    pub readings: Vec<Reading>,
    pub lines: Vec<said::Line>,
    pub events: Vec<said::Event>,
    /// Every line that the agents logged.
    pub log: Vec<String>,
}

impl History {
    pub fn start_of(&self, pod_uid: &str) -> Option<&Start> {
        self.starts.iter().find(|start| start.pod_uid == pod_uid)
    }
}

/// The state of a volume's root, which decides whether `OnRootMismatch` skips.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Root {
    Matches,
    /// No walk has reached it.
    Unwalked,
    /// A pod has changed its mode since the last walk.
    Reset,
}

#[derive(Debug, Clone)]
pub struct Start {
    pub round: usize,
    pub turn: Turn,
    pub pod_uid: String,
    /// The name of its timer in the kubelet's metrics.
    pub timer: String,
    /// The kubelet's `--v` when the round began.
    pub verbosity: u8,
    /// From the pod's creation until it was seen to run.
    pub span: Span,
    /// The root when the pod was created.
    pub root: Root,
    /// The storage's count of chowns and chmods at each end of `span`.
    pub changes: [u64; 2],
    pub forecast: Option<Forecast>,
    /// How long its init container's command took, by its own clock.
    pub init_seconds: Option<f64>,
}

/// What the agent said of the volume while the previous pod ran.
#[derive(Debug, Clone)]
pub struct Forecast {
    pub volume: said::Volume,
    pub previous_pod_uid: String,
    /// The true root at that moment.
    pub root: Root,
}

/// A moment after which the kubelet may walk a pod's volume: a CSI publish, or the creation of a local pod.
#[derive(Debug, Clone)]
pub struct Setup {
    pub timer: String,
    pub pod_uid: String,
    pub at: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Aborted,
    Completed,
    /// The kubelet died first, so the walk has no time.
    Killed,
}

/// The rise of one timer between two scrapes.
#[derive(Debug, Clone)]
pub struct Step {
    pub timer: String,
    pub outcome: Outcome,
    pub count: u64,
    pub seconds: f64,
    pub between: Span,
}

/// From when a daemon was stopped until it served again.
#[derive(Debug, Clone, Copy)]
pub struct Outage {
    pub upset: Upset,
    pub span: Span,
}

/// One answer of `/api/v1/volumes`.
#[derive(Debug, Clone, Default)]
pub struct Reading {
    pub span: Span,
    pub volumes: Vec<said::Volume>,
    /// By claim, for storage with no stamps: its count of chowns and chmods at each end of `span`.
    pub changes: BTreeMap<String, [u64; 2]>,
}

impl Reading {
    pub fn volume(&self, claim: &str) -> Option<&said::Volume> {
        self.volumes.iter().find(|volume| volume.claim.as_deref() == Some(claim))
    }

    pub fn chowns(&self) -> impl Iterator<Item = &said::Chown> {
        self.volumes.iter().flat_map(|volume| &volume.chowns)
    }

    pub fn chown_of(&self, pod_uid: &str) -> Option<&said::Chown> {
        self.chowns().find(|chown| chown.pod_uid.as_deref() == Some(pod_uid))
    }
}

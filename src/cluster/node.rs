//! Following one node's pods, and what their volumes are.

mod heartbeat;
mod lookups;
mod pods;
mod relisting;
mod resolve;
mod watch;
mod wish;

pub use watch::follow;
pub use wish::CensusWish;

use std::collections::BTreeMap;

use super::stated::Stated;
use super::storage::{GroupRequest, Storage};
use super::workload::Workload;
use super::writer::Writer;
use crate::kubelet::ownership::DriverPolicy;
use crate::kubelet::paths::PodUid;
use crate::time::Time;

#[derive(Clone, Debug, PartialEq)]
pub enum Update {
    /// A pod with storage volumes has appeared or changed.
    Pod(PodUid, PodFacts),
    /// Its volumes and workload have been looked up, as far as they can be yet.
    Resolved(PodUid, Resolution),
    Deleted(PodUid),
    /// Every pod of the node has been told. It comes after each list, whatever else the API refuses.
    Listed,
    /// The `fsGroupPolicy` of every driver that has a CSIDriver object.
    Drivers(BTreeMap<String, DriverPolicy>),
    /// Whether the API answers everything that is asked of it.
    Up(bool),
}

/// What the tracker keeps of a [`Pod`](super::pod::Pod).
#[derive(Clone, Debug, PartialEq)]
pub struct PodFacts {
    pub namespace: String,
    pub name: String,
    pub created: Time,
    pub request: GroupRequest,
    pub stage: Stage,
    pub ready_since: Option<Time>,
    pub writers: Vec<Writer>,
    pub stated: Vec<Stated>,
    /// For all its volumes.
    pub census: Option<CensusWish>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Pending,
    Running,
    /// Its containers have ended, so its volumes are about to be unmounted.
    Finished,
    Deleted,
}

impl Stage {
    pub fn is_leaving(self) -> bool {
        matches!(self, Self::Finished | Self::Deleted)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Resolution {
    pub workload: Workload,
    pub bindings: Vec<Binding>,
    pub kubelet_minor: Option<u32>,
}

/// One of a pod's volumes, tied to the name that the kubelet uses for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub volume: String,
    /// Its name in the pod.
    pub name: String,
    pub claim: Option<BoundClaim>,
    pub storage: Storage,
    pub read_only: bool,
    /// The claim's, else the PersistentVolume's.
    pub census: Option<CensusWish>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BoundClaim {
    pub name: String,
    pub uid: String,
    /// Each pod gets a new and empty one, so what it holds says nothing of the next start.
    pub disposable: bool,
}

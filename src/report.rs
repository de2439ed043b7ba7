//! What an agent knows about its node: the body of `/api/v1/volumes`, and the source of its gauges.
//!
//! The CLI may be older or newer than the agent that it asks. So a field that is absent has a default, and each
//! enum has a variant for the values that it does not know.

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};

use crate::cluster::workload::Workload;
use crate::forecast::Basis;
use crate::kubelet::ownership::{ChangePolicy, Exemption, Ownership};
use crate::kubelet::paths::PodUid;
use crate::kubelet::refusal::Refusal;
use crate::time::Time;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeReport {
    pub node: String,
    pub slow_threshold_seconds: f64,
    pub volumes: Vec<VolumeReport>,
}

/// The agents' volumes, each under the node that the API server says its agent is on.
pub fn volumes(reports: Vec<(String, NodeReport)>) -> impl Iterator<Item = VolumeReport> {
    reports.into_iter().flat_map(|(node, report)| {
        report.volumes.into_iter().map(move |volume| VolumeReport { node: node.clone(), ..volume })
    })
}

/// One claim or inline volume on one node. Where several pods use it, figures are for the worst of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VolumeReport {
    pub node: String,
    pub namespace: String,
    /// Null for an inline volume.
    pub claim: Option<String>,
    pub claim_uid: Option<String>,
    /// The PersistentVolume's name, or an inline volume's name in its pod.
    pub volume: String,
    /// The kubelet's `--root-dir` on this node.
    pub kubelet_root: Option<String>,
    pub storage_class: Option<String>,
    pub driver: String,
    pub filesystem: String,
    /// Null until the first census ends, like every figure that depends on it.
    pub entries: Option<u64>,
    /// False when `entries` is a lower bound.
    pub complete: bool,
    /// `traversal` or `statfs`.
    pub method: Option<String>,
    /// What the next start costs with the pods as they are: the kubelet's chown and their containers' walks.
    pub predicted_seconds: Option<f64>,
    pub predicted_low_seconds: Option<f64>,
    pub predicted_high_seconds: Option<f64>,
    /// Where the forecast counts on reading ahead, an estimate of the same start with no agent on the node.
    pub predicted_without_agent_seconds: Option<f64>,
    /// False when a chown is forecast, but the CSI driver may do without it.
    #[serde(default = "presumed")]
    pub confirmed: bool,
    /// What a chown would cost if it ran.
    pub full_chown_seconds: Option<f64>,
    pub basis: Option<Basis>,
    pub last_chown: Option<LastChown>,
    pub root: Option<Ownership>,
    /// Drift among the landmarks, against the worst pod's `fsGroup`.
    pub drift: Option<DriftSample>,
    /// The kubelet's last chown failed entry by entry, and why.
    pub chown_refused: bool,
    pub refusal: Option<Refusal>,
    /// A container runtime may relabel each of its entries for SELinux.
    pub selinux_labelled: bool,
    /// The filesystem has stopped answering, so the figures are as old as the hang.
    pub hung: bool,
    /// Why the agent does not list it. It then has a count only from `statfs`.
    pub excluded: Option<Exclusion>,
    /// The worst first.
    pub pods: Vec<PodReport>,
    /// Chowns under way, the oldest first.
    pub chowns: Vec<ChownReport>,
}

impl VolumeReport {
    pub fn kubelet_chowns(&self) -> impl Iterator<Item = &ChownReport> {
        self.chowns.iter().filter(|chown| chown.walker == Walker::Kubelet)
    }

    /// Another pod on this node that has the volume chowned to a different group than `pod` does.
    pub fn rival_of(&self, pod: &PodReport) -> Option<&PodReport> {
        let managed = |pod: &PodReport| {
            (pod.next_start.chowns() && pod.confirmed) || pod.next_start == NextStart::RootMatches
        };
        self.pods.iter().find(|other| managed(pod) && managed(other) && other.fs_group != pod.fs_group)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Exclusion {
    StorageClass,
    Annotation,
    /// It bills each request, and nothing walks it.
    ObjectStore,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodReport {
    pub name: String,
    pub uid: PodUid,
    pub workload: Workload,
    pub fs_group: Option<u32>,
    pub policy: ChangePolicy,
    #[serde(deserialize_with = "known_or_unknown")]
    pub next_start: NextStart,
    #[serde(default = "presumed")]
    pub confirmed: bool,
    /// The kubelet's chown and the containers' walks together.
    pub predicted_seconds: Option<f64>,
    /// Those of this pod's own start, in order.
    #[serde(default)]
    pub container_walks: Vec<ContainerWalk>,
}

impl PodReport {
    /// The part of `predicted_seconds` that its containers take.
    pub fn container_seconds(&self) -> f64 {
        self.container_walks.iter().filter_map(|walk| walk.predicted_seconds).fold(0.0, |sum, it| sum + it)
    }

    /// The container whose walk will cost the next start the most.
    pub fn costliest_walk(&self) -> Option<&ContainerWalk> {
        let costly = self.container_walks.iter().filter(|walk| walk.predicted_seconds > Some(0.0));
        costly.reduce(|most, walk| if walk.predicted_seconds > most.predicted_seconds { walk } else { most })
    }
}

/// A recursive chown or chmod that a container made before its pod was first Ready.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContainerWalk {
    pub container: String,
    pub init: bool,
    pub seconds: f64,
    pub evidence: Evidence,
    /// An estimate of those that it set out to visit.
    pub entries: u64,
    /// False if its container failed or was killed part way.
    pub completed: bool,
    /// Null if its command shows that it runs only when there is something to mend.
    pub predicted_seconds: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Walker {
    #[default]
    Kubelet,
    InitContainer,
    #[serde(other)]
    Container,
}

impl Walker {
    pub fn of(walk: &ContainerWalk) -> Self {
        if walk.init { Self::InitContainer } else { Self::Container }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Kubelet => "kubelet",
            Self::InitContainer => "init-container",
            Self::Container => "container",
        }
    }
}

/// A report that voices no doubt has none.
fn presumed() -> bool {
    true
}

/// `#[serde(other)]` cannot stand beside an untagged variant.
fn known_or_unknown<'de, D: Deserializer<'de>>(deserializer: D) -> Result<NextStart, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Value {
        Known(NextStart),
        Newer(IgnoredAny),
    }
    Ok(if let Value::Known(known) = Value::deserialize(deserializer)? { known } else { NextStart::Unknown })
}

/// What the kubelet will do with a volume when a pod like this one next starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NextStart {
    /// The policy is `Always`.
    Chown,
    /// The policy is `OnRootMismatch`, but the root fails a check.
    RootMismatch,
    /// The policy is `OnRootMismatch`, and the root passes.
    RootMatches,
    /// The API says chown, but the kubelet is proved not to: the driver applies the group itself.
    NoChownSeen,
    /// A generic ephemeral volume: the next pod gets an empty one.
    NewVolume,
    /// The root has not been read yet, or the agent is newer and has another answer.
    Unknown,
    /// Written as the bare reason, such as `no-fs-group`.
    #[serde(untagged)]
    Exempt(Exemption),
}

impl NextStart {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Chown => "chown",
            Self::RootMismatch => "root-mismatch",
            Self::RootMatches => "root-matches",
            Self::NoChownSeen => "no-chown-seen",
            Self::NewVolume => "new-volume",
            Self::Unknown => "unknown",
            Self::Exempt(Exemption::NoFsGroup) => "no-fs-group",
            Self::Exempt(Exemption::BlockMode) => "block-mode",
            Self::Exempt(Exemption::ReadOnly) => "read-only",
            Self::Exempt(Exemption::Plugin) => "plugin",
            Self::Exempt(Exemption::DriverPolicyNone) => "driver-policy-none",
            Self::Exempt(Exemption::NoFsType) => "no-fs-type",
            Self::Exempt(Exemption::AccessMode) => "access-mode",
        }
    }

    pub fn chowns(self) -> bool {
        matches!(self, Self::Chown | Self::RootMismatch)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ChownReport {
    pub pod: String,
    pub pod_uid: Option<PodUid>,
    /// Names this chown in its events, the same for every agent that sees it.
    #[serde(skip)]
    pub id: Time,
    pub walker: Walker,
    /// Null for the kubelet.
    pub container: Option<String>,
    pub elapsed_seconds: f64,
    /// It has passed the slow threshold, or is set to.
    pub slow: bool,
    /// Null where progress cannot be known.
    pub progress_ratio: Option<f64>,
    pub remaining_seconds: Option<f64>,
    /// The storage has stopped answering, so it is stuck and the time left means nothing.
    pub stalled: bool,
    /// It keeps its pod, or one queued behind it, from starting.
    pub blocks_start: bool,
    /// It runs under a pod that has already started, after a kubelet restart or a republish.
    pub repeat: bool,
    /// The pod was deleted, which does not stop its chown.
    pub pod_deleted: bool,
    /// Pods whose set-up of the same volume is queued behind this chown.
    pub waiting_pods: Vec<String>,
    /// Their UIDs, in the same order.
    pub waiting_uids: Vec<PodUid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastChown {
    pub seconds: f64,
    pub evidence: Evidence,
}

/// What a chown's duration rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Evidence {
    /// The ctimes at both ends.
    Ctime,
    /// A watch saw the root change, and the start was seen too.
    Watch,
    /// The kubelet's log gave the end, and the start was seen too.
    Log,
    /// Recovered afterwards from the trail. Deleting old files shortens it, so it is a lower bound.
    Trail,
    /// The chown is proven, but only a limit on its length is known.
    UpperBound,
    /// Something that only a newer agent knows.
    #[serde(other)]
    Unknown,
}

impl Evidence {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ctime => "ctime",
            Self::Watch => "watch",
            Self::Log => "log",
            Self::Trail => "trail",
            Self::UpperBound => "upper-bound",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DriftSample {
    pub sampled: u32,
    pub drifted: u32,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_newer_agents_values_do_not_cost_the_report() {
        let pod = |next_start| {
            let workload = json!({"kind": "Pod", "name": "db"});
            json!({"name": "db", "uid": "u", "workload": workload, "policy": "Always", "next_start": next_start})
        };
        let volume: VolumeReport = serde_json::from_value(json!({
            "basis": "new",
            "refusal": "new",
            "last_chown": {"seconds": 1.0, "evidence": "new"},
            "pods": [pod("new"), pod("read-only")],
        }))
        .unwrap();
        assert_eq!((volume.basis, volume.refusal), (Some(Basis::Unknown), Some(Refusal::Other)));
        assert_eq!(volume.last_chown.unwrap().evidence, Evidence::Unknown);
        let starts: Vec<_> = volume.pods.iter().map(|pod| pod.next_start).collect();
        assert_eq!(starts, [NextStart::Unknown, NextStart::Exempt(Exemption::ReadOnly)]);
    }
}

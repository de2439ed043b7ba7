//! The kinds of the API groups that have no dot in their names. No custom resource can be in one.

use crate::cluster::header::api_group;

const KINDS: [(&str, &[&str]); 6] = [
    (
        "v1",
        &[
            "Binding",
            "ComponentStatus",
            "ConfigMap",
            "Endpoints",
            "Event",
            "LimitRange",
            "List",
            "Namespace",
            "Node",
            "PersistentVolume",
            "PersistentVolumeClaim",
            "Pod",
            "PodTemplate",
            "ReplicationController",
            "ResourceQuota",
            "Secret",
            "Service",
            "ServiceAccount",
        ],
    ),
    ("apps/v1", &["ControllerRevision", "DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"]),
    ("batch/v1", &["CronJob", "Job"]),
    ("policy/v1", &["Eviction", "PodDisruptionBudget"]),
    ("autoscaling/v2", &["HorizontalPodAutoscaler"]),
    ("autoscaling/v1", &["HorizontalPodAutoscaler"]),
];

/// Whether no supported cluster can serve this kind under this version.
pub fn is_impossible(api_version: &str, kind: &str) -> bool {
    !api_group(api_version).contains('.')
        && !KINDS.iter().any(|(version, kinds)| *version == api_version && kinds.contains(&kind))
}

pub fn is_custom(api_version: &str) -> bool {
    let group = api_group(api_version);
    group.contains('.') && (!group.ends_with(".k8s.io") || group.starts_with("snapshot."))
}

/// The version and the kind that may have been meant.
pub fn nearest(kind: &str) -> Option<(&'static str, &'static str)> {
    let all =
        KINDS.iter().flat_map(|(version, kinds)| kinds.iter().map(move |kind| (*kind, (*version, *kind))));
    crate::text::near(kind, all).into_iter().next()
}

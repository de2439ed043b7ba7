//! What draining a node costs in chowns.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::cluster::workload::Workload;
use crate::report::{NextStart, VolumeReport};

#[derive(Serialize)]
pub struct Drain {
    pub node: String,
    /// The evicted pods whose replacement will wait for a chown, slowest first.
    pub pods: Vec<Evicted>,
    /// The delay if they all move at once.
    pub longest_seconds: f64,
    /// The delay if they move one by one, as a disruption budget can demand.
    pub total_seconds: f64,
    /// False where some volume has no forecast yet, which makes both figures lower bounds.
    pub complete: bool,
}

#[derive(Serialize)]
pub struct Evicted {
    pub namespace: String,
    pub pod: String,
    pub workload: Workload,
    pub predicted_seconds: Option<f64>,
    /// It has a local volume, so it cannot start until the node is back.
    pub pinned: bool,
}

impl Drain {
    pub fn of(node: &str, volumes: &[VolumeReport]) -> Self {
        let (mut evicted, mut complete) = (BTreeMap::new(), true);
        for volume in volumes {
            // A drain leaves a DaemonSet's pods where they are.
            for pod in volume.pods.iter().filter(|pod| pod.workload.kind != "DaemonSet") {
                let (waits, entry) = evicted.entry((&volume.namespace, &pod.name)).or_insert_with(|| {
                    let (namespace, workload) = (volume.namespace.clone(), pod.workload.clone());
                    (
                        false,
                        Evicted {
                            namespace,
                            pod: pod.name.clone(),
                            workload,
                            predicted_seconds: None,
                            pinned: false,
                        },
                    )
                });
                entry.pinned |= volume.driver == "kubernetes.io/local-volume";
                if pod.next_start.chowns() || pod.next_start == NextStart::Unknown {
                    *waits = true;
                    complete &= pod.predicted_seconds.is_some();
                    // A pod's volumes are chowned side by side.
                    if pod.predicted_seconds > entry.predicted_seconds {
                        entry.predicted_seconds = pod.predicted_seconds;
                    }
                }
            }
        }
        let mut pods: Vec<_> =
            evicted.into_values().filter_map(|(waits, pod)| waits.then_some(pod)).collect();
        let seconds = |pod: &Evicted| pod.predicted_seconds.unwrap_or(0.0);
        pods.sort_by(|a, b| seconds(b).total_cmp(&seconds(a)));
        Self {
            node: node.into(),
            longest_seconds: pods.first().map_or(0.0, seconds),
            total_seconds: pods.iter().map(seconds).fold(0.0, |total, wait| total + wait),
            complete,
            pods,
        }
    }
}

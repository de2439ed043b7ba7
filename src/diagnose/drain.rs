//! What draining a node costs in chowns.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::cluster::workload::Workload;
use crate::report::VolumeReport;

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
                let (of_containers, waits, entry) =
                    evicted.entry((&volume.namespace, &pod.name)).or_insert_with(|| {
                        let (namespace, workload) = (volume.namespace.clone(), pod.workload.clone());
                        (
                            0.0,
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
                if pod.next_start.chowns() || pod.predicted_seconds != Some(0.0) {
                    *waits = true;
                    complete &= pod.predicted_seconds.is_some();
                    // The kubelet chowns a pod's volumes side by side, and containers walk them in turn.
                    *of_containers += pod.container_seconds();
                    let of_kubelet = pod.predicted_seconds.map(|all| all - pod.container_seconds());
                    if of_kubelet > entry.predicted_seconds {
                        entry.predicted_seconds = of_kubelet;
                    }
                }
            }
        }
        let whole = |(of_containers, waits, pod): (f64, bool, Evicted)| {
            waits.then(|| Evicted {
                predicted_seconds: pod.predicted_seconds.map(|it| it + of_containers),
                ..pod
            })
        };
        let mut pods: Vec<_> = evicted.into_values().filter_map(whole).collect();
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

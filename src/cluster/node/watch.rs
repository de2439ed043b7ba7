//! The loop that watches a node's pods and the CSIDrivers, and runs the look-ups that follow from them.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::storage::v1::CSIDriver;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};

use super::Update;
use super::heartbeat::{Patience, missed_beats};
use super::pods::Pods;
use super::relisting::Relisting;
use super::resolve::resolve;
use crate::cluster::storage::driver_policy;
use crate::kubelet::ownership::DriverPolicy;
use crate::kubelet::paths::PodUid;

/// A look-up is a few small requests. One that takes this long gives its turn to another.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(30);

/// Reports this node's pods to `sink` for ever. A UID on `mounted` says that the pod has a new mount, which
/// hastens its look-up.
pub async fn follow(client: Client, node: &str, mounted: mpsc::Receiver<PodUid>, sink: impl Fn(Update)) {
    follow_with(Patience::USUAL, client, node, mounted, sink).await;
}

async fn follow_with(
    patience: Patience,
    client: Client,
    node: &str,
    mut mounted: mpsc::Receiver<PodUid>,
    sink: impl Fn(Update),
) {
    // Lists come from the API server's cache: from etcd, each node would read every pod in the cluster.
    let config = watcher::Config::default().any_semantic();
    let on_node = config.clone().fields(&format!("spec.nodeName={node}"));
    let mut pod_watch = Relisting::new(Api::<Pod>::all(client.clone()), on_node, patience.for_a_list);
    let mut driver_watch = Relisting::new(Api::<CSIDriver>::all(client.clone()), config, patience.for_a_list);
    let mut missed = pin!(missed_beats(&client, patience));
    let mut pods = Pods::default();
    let mut drivers = BTreeMap::new();
    let mut answers = FuturesUnordered::new();
    let mut was_up = false;
    loop {
        while let Some((uid, question)) = pods.lookups.take_due(Instant::now()) {
            let client = &client;
            answers.push(async move {
                (uid, timeout(LOOKUP_TIMEOUT, resolve(client, node, &question)).await.ok())
            });
        }
        let next_due = pods.lookups.next_due();
        tokio::select! {
            event = pod_watch.next() => {
                if let Some(event) = event {
                    pods.apply(event, Instant::now(), &sink);
                }
            }
            event = driver_watch.next() => {
                if let Some(event) = event {
                    apply_to_drivers(event, &mut drivers, &sink);
                }
            }
            Some(reason) = missed.next() => {
                pod_watch.distrust(&reason);
                driver_watch.distrust(&reason);
            }
            Some((uid, answer)) = answers.next() => {
                if let Some(resolution) = pods.lookups.answered(&uid, answer, Instant::now()) {
                    sink(Update::Resolved(uid, resolution));
                }
            }
            Some(uid) = mounted.recv() => pods.lookups.mounted(&uid, Instant::now()),
            () = sleep_until(next_due.unwrap_or_else(Instant::now)), if next_due.is_some() => {}
        }
        let is_up = pod_watch.is_current() && driver_watch.is_current() && !pods.lookups.has_failed();
        if is_up != was_up {
            was_up = is_up;
            sink(Update::Up(is_up));
        }
    }
}

fn apply_to_drivers(
    event: Event<CSIDriver>,
    drivers: &mut BTreeMap<String, DriverPolicy>,
    sink: &impl Fn(Update),
) {
    // Half a list is never told: a driver that it lacks would seem to have the default policy.
    let is_whole = !matches!(event, Event::Init | Event::InitApply(_));
    match event {
        Event::Init => drivers.clear(),
        Event::InitApply(driver) | Event::Apply(driver) => {
            drivers.insert(driver.name_any(), driver_policy(&driver));
        }
        Event::Delete(driver) => _ = drivers.remove(&driver.name_any()),
        Event::InitDone => {}
    }
    if is_whole {
        sink(Update::Drivers(drivers.clone()));
    }
}

#[cfg(test)]
mod tests;

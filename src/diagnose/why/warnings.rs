//! The Warning events that still stand.

use super::chown::BY_KUBELET;
use super::subject::Subject;
use crate::cluster::event::Event;
use crate::cluster::header::time;

/// Those that tell of a chown's course or cost, and of no failure.
const HARMLESS: [&str; 5] =
    [BY_KUBELET, "ChownInProgress", "ChownCompleted", "ChownPolicyIneffective", "ChownPredictedSlow"];
const OF_VOLUMES: [&str; 4] = ["FailedMount", "FailedMapVolume", "FailedAttachVolume", "FailedBinding"];
pub const OF_SANDBOX: [&str; 3] =
    ["FailedCreatePodSandBox", "NetworkNotReady", "FailedPrepareDynamicResources"];
/// The rest of those that some rule reads.
const READ: [&str; 10] = [
    "FailedScheduling",
    "FailedResourceClaimCreation",
    "NodeNotReady",
    "Failed",
    "BackOff",
    "Unhealthy",
    "InspectFailed",
    "ErrImageNeverPull",
    "FailedToRetrieveImagePullSecret",
    "FailedPostStartHook",
];

/// The newest of each reason, unless the pod has got further since.
pub fn current<'a>(subject: &Subject<'a>) -> Vec<&'a Event> {
    let pod = subject.pod;
    let reached = pod
        .status
        .conditions
        .iter()
        .flatten()
        .filter(|it| it.status == "True")
        .map(|it| it.last_transition_time.as_ref());
    let started =
        pod.statuses().filter_map(|it| Some(it.state.as_ref()?.running.as_ref()?.started_at.as_ref()));
    let progress = reached.chain(started).filter_map(time).max();
    let mut current: Vec<&Event> = Vec::new();
    for event in subject.events.iter().rev().filter(|event| event.is_warning && Some(event.last) >= progress)
    {
        let is_over = match event.reason.as_str() {
            "FailedScheduling" => pod.node().is_some(),
            reason if OF_VOLUMES.contains(&reason) => subject.is_mounted(),
            reason if OF_SANDBOX.contains(&reason) => subject.has_sandbox(),
            reason => HARMLESS.contains(&reason),
        };
        if !is_over && current.iter().all(|newer| newer.reason != event.reason) {
            current.push(event);
        }
    }
    current
}

pub fn has_no_rule(event: &Event) -> bool {
    !OF_VOLUMES.iter().chain(&OF_SANDBOX).chain(&READ).any(|reason| *reason == event.reason)
}

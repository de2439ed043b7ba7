//! Why a bound volume is not attached to the node, or not mounted.

use std::collections::BTreeSet;

use k8s_openapi::api::storage::v1::{CSINode, VolumeAttachment};

use super::cause::some_of;
use super::subject::{Mounted, Subject, quoted};
use super::{Cause, Code, Layer, Next, chown, config};
use crate::cluster::event::Event;
use crate::cluster::snapshot::Lookup;

/// Cloud disks attach within about a minute.
const ATTACH_SECONDS: f64 = 120.0;
/// After this the attach controller detaches a volume from a node that has stopped answering.
const DETACH_SECONDS: f64 = 360.0;

const RETRY_SECONDS: f64 = 15.0;

const UNREGISTERED: &str = "not found in the list of registered CSI drivers";
const MISSING_ON_NODE: &str = "does not contain driver";

pub fn causes(subject: &Subject) -> Vec<Cause> {
    let volumes = subject.mounted();
    let mut causes = Vec::new();
    for volume in &volumes {
        let found = attachment(subject, volume).into_iter().chain(driver(subject, volume));
        causes.extend(found.map(|cause| Cause { claim: volume.volume.claim().map(str::to_owned), ..cause }));
    }
    let mut seen = BTreeSet::new();
    for event in subject.said(&["FailedMount", "FailedMapVolume"]).filter(|event| subject.is_current(event)) {
        // The kubelet's summary of all that is still unmounted says nothing of why.
        let is_summary = ["timed out waiting for the condition", "context deadline exceeded"]
            .iter()
            .any(|it| event.message.ends_with(it))
            && event.message.starts_with("Unable to ");
        if !is_summary && seen.insert(quoted(&event.message)) {
            causes.extend(failure(subject, event, &volumes));
        }
    }
    causes
}

pub fn has_driver(node: &CSINode, driver: &str) -> bool {
    node.spec.drivers.iter().any(|registered| registered.name == driver)
}

fn about<'a>(subject: &Subject<'a>, reasons: &[&str], volume: &Mounted) -> Option<&'a Event> {
    subject.said(reasons).find(|event| quoted(&event.message) == Some(volume.logged_as))
}

fn attachment(subject: &Subject, volume: &Mounted) -> Option<Cause> {
    let (node, cluster) = (subject.pod.node()?, subject.cluster);
    let failure = about(subject, &["FailedAttachVolume", "SuccessfulAttachVolume"], volume)
        .filter(|it| it.reason.starts_with("Failed"));
    let of_volume =
        |it: &&VolumeAttachment| it.spec.source.persistent_volume_name.as_deref() == Some(volume.logged_as);
    let (here, elsewhere): (Vec<_>, Vec<_>) =
        cluster.attachments.within("").filter(of_volume).partition(|it| it.spec.node_name == node);
    let status = here.first().and_then(|attachment| attachment.status.as_ref());
    // A driver with no CSIDriver object is attached too.
    let required = volume.persistent.and(volume.storage).filter(|it| it.is_csi()).is_some_and(|storage| {
        match cluster.drivers.named(&storage.driver) {
            Lookup::Found(driver) => driver.spec.attach_required != Some(false),
            Lookup::Missing => true,
            Lookup::Unknown => !here.is_empty(),
        }
    });
    let expected =
        required && cluster.attachments.is_listed("") && (subject.has_live_kubelet() || !here.is_empty());
    if status.is_some_and(|status| status.attached) || !(expected || failure.is_some()) {
        return None;
    }
    let error = status.and_then(|status| status.attach_error.as_ref()?.message.clone());
    let said = error.clone().or(failure.map(|event| event.message.clone()));
    let exclusive = volume.storage.is_some_and(|storage| !storage.shared);
    let holder =
        elsewhere.first().filter(|_| exclusive && here.is_empty()).map(|it| it.spec.node_name.as_str());
    let cause = if holder.is_some()
        || (here.is_empty() && said.as_ref().is_some_and(|it| it.starts_with("Multi-Attach")))
    {
        held_elsewhere(subject, volume, holder)
    } else {
        let driver = volume.storage.map_or("its driver", |storage| &storage.driver);
        let summary =
            format!("The volume {} of {} is not attached to {node}", volume.logged_as, volume.describe());
        let mut next = Next::in_place(format!(
            "Check that the controller of {driver} runs, and read its attacher's log"
        ));
        let name = here.first().and_then(|attachment| attachment.metadata.name.as_deref());
        next.command = name.map(|name| subject.context.command("", &["describe", "volumeattachment", name]));
        let unanswered =
            (said.is_none() && name.is_some()).then(|| format!("The attacher of {driver} has not answered"));
        let usual = if said.is_some() { 0.0 } else { ATTACH_SECONDS };
        Cause::new(Code::VolumeNotAttached, summary, next)
            .with(unanswered)
            .overdue_after(usual, subject.setting_up_for())
    };
    Some(cause.reported_if(said.is_some()).with(said))
}

fn held_elsewhere(subject: &Subject, volume: &Mounted, holder: Option<&str>) -> Cause {
    let pod = subject.pod;
    let users: Vec<_> = (subject.cluster.placed())
        .filter(|other| other.namespace() == pod.namespace() && other.node() != pod.node())
        .filter(|other| other.claims().any(|claim| Some(claim) == volume.volume.claim()))
        .collect();
    let holder = holder.or(users.first().and_then(|user| user.node())).unwrap_or("another node");
    let summary =
        format!("The volume of {} attaches to one node at a time, and {holder} has it", volume.describe());
    let (next, usual) = match users.iter().any(|user| !user.is_terminating()) {
        true => (
            Next::stopping("Stop the other pod. A Deployment with such a claim needs the Recreate strategy"),
            0.0,
        ),
        false => (
            Next::in_place("Wait for the detach, which takes 6 minutes if that node is down"),
            DETACH_SECONDS,
        ),
    };
    let cause = Cause::new(Code::PvcInUse, summary, next)
        .at(Layer::Attach)
        .overdue_after(usual, subject.setting_up_for());
    cause.with(
        (!users.is_empty())
            .then(|| format!("Used there by pod {}", some_of(users.iter().map(|it| it.name())))),
    )
}

fn driver(subject: &Subject, volume: &Mounted) -> Option<Cause> {
    let complaint = about(subject, &["FailedMount", "FailedMapVolume", "FailedAttachVolume"], volume)
        .filter(|event| event.message.contains(UNREGISTERED) || event.message.contains(MISSING_ON_NODE));
    let nodes = &subject.cluster.csi_nodes;
    // An in-tree type names no driver, and an old kubelet mounts it itself.
    let is_native = volume.persistent.is_none_or(|it| it.handle.is_some());
    let storage = volume.storage.filter(|storage| storage.is_csi() && (is_native || complaint.is_some()));
    let Some(driver) = storage.map(|storage| &storage.driver).filter(|_| nodes.is_listed("")) else {
        let summary = format!("The CSI driver of {} is not registered on the node", volume.describe());
        let next = Next::in_place("Check the driver's pod on this node");
        let cause = Cause::new(Code::CsiDriverNotRegistered, summary, next)
            .reported()
            .lasting(subject.setting_up_for());
        return complaint.map(|event| cause.with([event.message.clone()]));
    };
    let having: Vec<_> = nodes
        .within("")
        .filter(|node| has_driver(node, driver))
        .filter_map(|it| it.metadata.name.as_deref())
        .collect();
    let place = match subject.pod.node() {
        Some(node) if subject.has_live_kubelet() && !having.contains(&node) => node,
        None if having.is_empty() => "any node",
        _ => return None,
    };
    let summary =
        format!("CSI driver {driver}, which {} needs, is not registered on {place}", volume.describe());
    let next = Next::in_place(match having.is_empty() {
        true => "Install the driver, or find out why its DaemonSet has no pods",
        false => "Check the driver's pod on this node: its DaemonSet may not tolerate the node's taints",
    });
    let cause = Cause::new(Code::CsiDriverNotRegistered, summary, next).reported_if(complaint.is_some());
    let others = (!having.is_empty()).then(|| format!("It is registered on {}", some_of(&having)));
    Some(cause.with(others).lasting(subject.setting_up_for().or(subject.age())))
}

/// A failure that no other rule accounts for.
fn failure(subject: &Subject, event: &Event, volumes: &[Mounted]) -> Option<Cause> {
    let name = quoted(&event.message);
    let volume = volumes.iter().find(|volume| Some(volume.logged_as) == name);
    let is_elsewhere = config::is_complaint(&event.message)
        || (volume.is_some() && event.message.contains(UNREGISTERED))
        || ["error processing PVC", "is not bound", "not yet attached"]
            .iter()
            .any(|it| event.message.contains(it));
    // The kubelet doubles its pause after each failure, and tries at anything but storage take no time. So
    // one that has not recurred by now has been overcome.
    let is_over = volume.is_none()
        && subject.context.now > event.last + 2.0 * (event.last - event.first) + RETRY_SECONDS;
    // A chown begins only after the mount has worked.
    if is_elsewhere || is_over || volume.is_some_and(|volume| chown::began_after(subject, volume, event.last))
    {
        return None;
    }
    let what = volume
        .map(Mounted::describe)
        .or(name.map(|name| format!("volume \"{name}\"")))
        .unwrap_or("a volume".into());
    let (code, next) = if event.message.contains("ReadWriteOncePod") {
        (Code::PvcInUse, Next::stopping("Stop the other pod that uses the claim"))
    } else if event.message.contains("NodeAffinity check failed") {
        (Code::PvNodeAffinityConflict, Next::editing("Run the pod on a node that the volume allows"))
    } else {
        (
            Code::MountFailed,
            Next::in_place("Correct what the message names").then("The kubelet tries again within 2 minutes"),
        )
    };
    let cause = Cause::new(code, format!("The kubelet cannot mount {what}"), next)
        .at(Layer::Mount)
        .with([event.message.clone()]);
    let claim = volume.and_then(|volume| volume.volume.claim()).map(str::to_owned);
    Some(Cause { claim, ..cause.reported().lasting(subject.ago(event.first)) })
}

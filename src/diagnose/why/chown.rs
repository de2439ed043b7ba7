//! Whether the pod waits for the kubelet's chown.
//!
//! A slow set-up is not proof of one. The node's agent is asked first, then the pod's events. With
//! neither, a chown is named only as possible, and only when nothing else explains the wait.

use super::subject::{Mounted, Subject};
use super::{Cause, Code, Next, Progress, walks};
use crate::cluster::event::Event;
use crate::kubelet::ownership::{DriverPolicy, Plugin};
use crate::remedy::Situation;
use crate::report::{ChownReport, NodeReport, VolumeReport};
use crate::text::duration;
use crate::time::Time;

/// An ordinary set-up is over by then.
const SLOW_SECONDS: f64 = 3.0;
/// From 1.33 the kubelet posts an event 30 s into a chown. This allows for the mount before it.
const ANNOUNCED_SECONDS: f64 = 60.0;
const ANNOUNCED_FROM: u32 = 33;

pub const BY_KUBELET: &str = "VolumePermissionChangeInProgress";

pub fn is_conceivable(subject: &Subject) -> bool {
    let pod = subject.pod;
    subject.has_live_kubelet() && !pod.has_ended() && !subject.is_mounted() && !subject.mounted().is_empty()
}

pub fn causes(subject: &Subject, explained: bool) -> Vec<Cause> {
    if !is_conceivable(subject) {
        return Vec::new();
    }
    let volumes = subject.mounted();
    let proven: Vec<_> =
        volumes.iter().filter_map(|it| measured(subject, it).or_else(|| announced(subject, it))).collect();
    if !proven.is_empty() || explained {
        return proven;
    }
    match subject.report() {
        Some(report) => Vec::from_iter(behind_a_lock(subject, &volumes, report)),
        None => Vec::from_iter(possible(subject, &volumes)),
    }
}

/// The kubelet holds a lock through a local volume's chown. It has one for each CPU, and picks it by a hash of the
/// volume's path, so an unrelated local volume can wait for the same one.
fn behind_a_lock(subject: &Subject, volumes: &[Mounted], report: &NodeReport) -> Option<Cause> {
    let own = volumes.iter().find(|it| it.storage.is_some_and(|storage| storage.plugin == Plugin::Local))?;
    let waited = subject.setting_up_for().filter(|&waited| waited >= SLOW_SECONDS)?;
    let others = report
        .volumes
        .iter()
        .filter(|other| Some(&other.driver) == own.storage.map(|storage| &storage.driver));
    let (other, chown) = others.filter_map(|other| Some((other, other.kubelet_chowns().next()?))).next()?;
    let summary = format!(
        "The set-up of {} may be waiting for the chown of another local volume on the node",
        own.describe()
    );
    let left = chown
        .remaining_seconds
        .map(|left| format!(", with about {} left", duration(left)))
        .unwrap_or_default();
    let details = [
        format!("The kubelet is chowning {} for pod {}/{}{left}", other.volume, other.namespace, chown.pod),
        "It sets up local volumes under a few shared locks, and holds one through each chown".into(),
    ];
    let next = Next::in_place(
        "Wait for that chown. Setting OnRootMismatch on that pod's workload spares both next time",
    );
    Some(
        Cause::new(Code::ChownInProgress, summary, next)
            .possible()
            .waiting()
            .with(details)
            .lasting(Some(waited)),
    )
}

/// Whether there is evidence of a chown of this volume later than `time`.
pub fn began_after(subject: &Subject, volume: &Mounted, time: Time) -> bool {
    running(subject, volume).is_some() || latest(subject, volume).is_some_and(|event| event.last > time)
}

fn running<'a>(subject: &Subject<'a>, volume: &Mounted) -> Option<(&'a VolumeReport, &'a ChownReport)> {
    let mut chowns =
        subject.reports_of(volume).flat_map(|it| it.kubelet_chowns().map(move |chown| (it, chown)));
    chowns.find(|(_, chown)| chown.pod_uid.iter().chain(&chown.waiting_uids).any(|uid| subject.has_uid(uid)))
}

fn measured(subject: &Subject, volume: &Mounted) -> Option<Cause> {
    let (report, chown) = running(subject, volume)?;
    let queued = (!chown.pod_uid.as_ref().is_some_and(|uid| subject.has_uid(uid))).then(|| {
        let gone = if chown.pod_deleted { ", which has been deleted" } else { "" };
        format!("The chown is for pod {}{gone}; this pod's set-up is queued behind it", chown.pod)
    });
    let cause = under_way(subject, volume).with(walks::figures(report, chown)).with(queued);
    Some(Cause { progress: Some(Progress::of(report, chown)), ..cause.lasting(Some(chown.elapsed_seconds)) })
}

/// The last word on a chown of this volume, from the kubelet or an agent.
fn latest<'a>(subject: &Subject<'a>, volume: &Mounted) -> Option<&'a Event> {
    let is_about = |event: &&Event| match event.reason.as_str() {
        // The kubelet gives a path, in which the volume is one directory.
        BY_KUBELET => event.message.split(['/', ' ', ',']).any(|part| part == volume.logged_as),
        _ => event.volume.as_deref() == Some(volume.volume.claim().unwrap_or(&volume.volume.name)),
    };
    let reasons = [BY_KUBELET, "ChownInProgress", "ChownCompleted", "ChownAborted", "ChownRefused"];
    subject.said(&reasons).filter(|event| subject.is_current(event)).find(is_about)
}

fn announced(subject: &Subject, volume: &Mounted) -> Option<Cause> {
    let event = latest(subject, volume).filter(|event| event.reason.ends_with("InProgress"))?;
    // The kubelet announces no end, so a later failure is all that shows one.
    let failed = subject
        .said(&["FailedMount"])
        .any(|it| it.last > event.last && it.message.contains(&format!("\"{}\"", volume.logged_as)));
    let said = event.message.split(", consider using").next().unwrap_or_default();
    let said = format!("{} ago: {said}", duration(subject.ago(event.last)?));
    (!failed).then(|| under_way(subject, volume).with([said]).lasting(subject.setting_up_for()))
}

fn under_way(subject: &Subject, volume: &Mounted) -> Cause {
    let group = subject.pod.request.fs_group.map(|gid| format!(" (fsGroup {gid})")).unwrap_or_default();
    let summary = format!("The kubelet is changing the group of every entry on {}{group}", volume.describe());
    let cause = Cause::new(Code::ChownInProgress, summary, next(subject, "Wait")).reported().waiting();
    Cause { claim: volume.volume.claim().map(str::to_owned), ..cause }
}

fn next(subject: &Subject, first: &str) -> Next {
    let later =
        Situation { policy: subject.pod.request.policy, ..Situation::default() }.advice("its workload", None);
    Next::in_place(format!(
        "{first}: deleting the pod does not stop a chown, and its successor queues behind it"
    ))
    .then(format!("For later starts: {}", later.trim_end_matches('.')))
}

fn possible(subject: &Subject, volumes: &[Mounted]) -> Option<Cause> {
    let (cluster, request) = (subject.cluster, subject.pod.request);
    let minor = subject.node().and_then(|node| node.kubelet_minor);
    let waited = subject.setting_up_for().filter(|&waited| waited >= SLOW_SECONDS)?;
    if cluster.events.is_some()
        && waited > ANNOUNCED_SECONDS
        && minor.is_some_and(|minor| minor >= ANNOUNCED_FROM)
    {
        return None;
    }
    let is_due = |volume: &&Mounted| {
        let Some(storage) = &volume.storage else { return !volume.volume.read_only };
        let policy = cluster.driver_policy(&storage.driver).unwrap_or(DriverPolicy::File);
        storage.usage(request, volume.volume.read_only, policy).chown_to(minor).is_ok()
    };
    let gid = request.fs_group?;
    let due: Vec<_> = volumes
        .iter()
        .filter(is_due)
        .filter(|it| latest(subject, it).is_none())
        .map(Mounted::describe)
        .collect();
    let summary = format!(
        "The kubelet may be changing the group of every entry on {} (fsGroup {gid})",
        due.join(" and ")
    );
    let doubt = "Nothing confirms it, and a slow storage driver looks the same. A chownwatch agent on the node would tell";
    let cause = Cause::new(Code::ChownInProgress, summary, next(subject, "Wait, and ask again"));
    (!due.is_empty()).then(|| cause.possible().waiting().with([doubt.into()]).lasting(Some(waited)))
}

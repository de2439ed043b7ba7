//! What each event says: what happened, to which volume, and what to do about it.

use crate::cluster::writer;
use crate::forecast::Basis;
use crate::kubelet::ownership::describe;
use crate::kubelet::refusal::Refusal;
use crate::remedy::Situation;
use crate::report::{ChownReport, ContainerWalk, Evidence, NextStart, PodReport, VolumeReport, Walker};
use crate::text::{clipped, counted, duration, printable};
use crate::tracker::node::{Finished, Occasion};
use crate::tracker::walk::Ended;

/// A name, short enough that the advice after it still fits in a note.
fn name(name: &str) -> String {
    let name = printable(name);
    let short = clipped(&name, 80);
    format!("{short}{}", if short.len() < name.len() { "..." } else { "" })
}

fn place(volume: &VolumeReport) -> String {
    match &volume.claim {
        Some(claim) => format!("claim \"{}\"", name(claim)),
        None => format!("volume \"{}\"", name(&volume.volume)),
    }
}

/// `505,158 entries on claim "data" (fsGroup 1000)`
fn target(volume: &VolumeReport, pod: &PodReport) -> String {
    let entries = match volume.entries {
        Some(entries) if volume.complete => counted(entries, "entry", "entries"),
        Some(entries) => format!("at least {}", counted(entries, "entry", "entries")),
        None => "every entry".into(),
    };
    let group = pod.fs_group.map(|gid| format!(" (fsGroup {gid})")).unwrap_or_default();
    format!("{entries} on {}{group}", place(volume))
}

const HANG: &str = "and stuck because the storage hangs: it has stopped answering";

fn progress(chown: &ChownReport) -> String {
    let elapsed = duration(chown.elapsed_seconds);
    match chown.progress_ratio.zip(chown.remaining_seconds) {
        Some((ratio, _)) if chown.stalled => {
            format!("{}% done after {elapsed}, {HANG}", (ratio * 100.0) as u32)
        }
        None if chown.stalled => format!("running for {elapsed}, {HANG}"),
        Some((ratio, left)) => {
            format!(
                "{}% done after {elapsed}, about {} left",
                (ratio * 100.0) as u32,
                duration(left.max(1.0).round())
            )
        }
        None => format!("running for {elapsed}, progress unknown"),
    }
}

fn length(ended: &Ended) -> String {
    let limit = if ended.evidence == Evidence::UpperBound { "at most " } else { "" };
    format!("{limit}{}", duration(ended.seconds))
}

fn owner(pod: &PodReport) -> String {
    format!("{}/{}", name(&pod.workload.kind), name(&pod.workload.name))
}

fn fix(volume: &VolumeReport, pod: &PodReport) -> String {
    advice(volume, pod, volume.refusal)
}

fn advice(volume: &VolumeReport, pod: &PodReport, refusal: Option<Refusal>) -> String {
    let rival = volume.rival_of(pod);
    let situation = Situation {
        policy: pod.policy,
        refusal,
        has_rival: rival.is_some(),
        root_is_reset: pod.next_start == NextStart::RootMismatch,
        is_disposable: pod.next_start == NextStart::NewVolume,
    };
    let is_csi = !volume.driver.starts_with("kubernetes.io/");
    let advice = situation.advice(&owner(pod), is_csi.then(|| name(&volume.driver)).as_deref());
    match (refusal, rival) {
        (Some(refusal), _) => format!("{}, so the chown achieves nothing. {advice}", refusal.explanation()),
        (None, Some(rival)) => format!("Pod {} uses another fsGroup. {advice}", name(&rival.name)),
        (None, None) => advice,
    }
}

pub fn predicted(volume: &VolumeReport, pod: &PodReport) -> String {
    let [seconds, low, high] =
        [pod.predicted_seconds, volume.predicted_low_seconds, volume.predicted_high_seconds]
            .map(|seconds| duration(seconds.unwrap_or_default()));
    if let Some(walk) = pod.costliest_walk() {
        let kubelets = pod.predicted_seconds.unwrap_or_default() - pod.container_seconds();
        let (also, fix) = match pod.next_start.chowns() {
            true => {
                (format!(", after {} for the kubelet's chown", duration(kubelets)), fix(volume, pod) + " ")
            }
            false => Default::default(),
        };
        return format!(
            "The next start of {} will wait about {seconds} ({low} to {high}): {} while {} changes the owner or mode \
             of the entries on {}{also}. {fix}{}",
            owner(pod),
            duration(pod.container_seconds()),
            container(walk),
            place(volume),
            container_fix(volume)
        );
    }
    let basis = volume.basis.unwrap_or(Basis::Unknown).explanation();
    let without_agent = volume.predicted_without_agent_seconds.map_or(String::new(), |seconds| {
        format!(" With no agent on the node to read ahead, an estimated {}.", duration(seconds))
    });
    format!(
        "The next start of {} will wait about {seconds} ({low} to {high}, {basis}) while the kubelet changes \
         the group of {}.{without_agent} {}",
        owner(pod),
        target(volume, pod),
        fix(volume, pod)
    )
}

pub fn ineffective(volume: &VolumeReport, pod: &PodReport) -> String {
    let mismatches =
        volume.root.zip(pod.fs_group).map(|(root, gid)| root.root_mismatches(gid)).unwrap_or_default();
    format!(
        "OnRootMismatch is set, but the next start will not skip the chown: the root of {} {}. {}",
        place(volume),
        describe(&mismatches),
        fix(volume, pod)
    )
}

pub fn clash(volume: &VolumeReport, pod: &PodReport, rival: &PodReport) -> String {
    let [ours, theirs] = [pod, rival].map(|pod| pod.fs_group.unwrap_or_default());
    format!(
        "This pod has fsGroup {ours} and pod {} has fsGroup {theirs} on {}, so each start undoes the other's \
         chown. Give both the same fsGroup.",
        name(&rival.name),
        place(volume)
    )
}

pub fn in_progress(volume: &VolumeReport, pod: &PodReport, chown: &ChownReport) -> String {
    if let Some(container) = &chown.container {
        return format!(
            "The {} is changing the owner or mode of the entries on {}: {}. The pod is not Ready until it ends.",
            writer::describe(&name(container), chown.walker == Walker::InitContainer),
            place(volume),
            progress(chown)
        );
    }
    let consequence = match (chown.pod_deleted, chown.waiting_pods.first()) {
        (true, Some(next)) => {
            format!("Deleting the pod has not stopped it, and pod {} waits for it.", name(next))
        }
        (true, None) => "Deleting the pod has not stopped it.".into(),
        _ if chown.repeat => {
            "This is a repeat after a kubelet restart or a republish: the containers keep running.".into()
        }
        _ => "Containers start when it ends; deleting the pod does not stop it.".into(),
    };
    format!(
        "The kubelet is changing the group of {}: {}. {consequence}",
        target(volume, pod),
        progress(chown)
    )
}

pub fn queued(volume: &VolumeReport, chown: &ChownReport) -> String {
    format!(
        "This pod waits for {}, which the kubelet is still chowning for {}pod {}: {}. Deleting a pod does not \
         stop its chown.",
        place(volume),
        if chown.pod_deleted { "deleted " } else { "" },
        name(&chown.pod),
        progress(chown)
    )
}

pub fn completed(volume: &VolumeReport, pod: &PodReport, finished: &Finished) -> String {
    let Finished { ended, occasion, saved, .. } = finished;
    let stall = match ended.stalled {
        0.0 => String::new(),
        stalled => format!(" It stood still for about {} of that.", duration(stalled)),
    };
    let saving = match saved {
        Some(saved) => format!(" Reading ahead saved an estimated {}.", duration(saved.round())),
        None => String::new(),
    };
    let cost = if *occasion == Occasion::Repeat {
        " It was a repeat under the running pod, so no startup time was lost."
    } else {
        ""
    };
    format!(
        "The kubelet changed the group of {} in {}.{stall}{saving}{cost} {}",
        target(volume, pod),
        length(ended),
        fix(volume, pod)
    )
}

pub fn aborted(volume: &VolumeReport, ended: &Ended, retries: bool) -> String {
    let done =
        ended.ratio.map(|ratio| format!(", about {}% done", (ratio * 100.0) as u32)).unwrap_or_default();
    let next = if retries {
        "The kubelet starts again from the beginning."
    } else {
        "The kubelet does not try again, so the pod runs on half-changed files: restart it, or run chownwatch repair."
    };
    format!(
        "The kubelet's chown of {} stopped after {}{done}, as it does when a file is deleted under it or the \
         kubelet restarts. {next}",
        place(volume),
        length(ended)
    )
}

pub fn refused(volume: &VolumeReport, pod: &PodReport, ended: &Ended, refusal: Refusal) -> String {
    format!(
        "The kubelet spent {} trying to change the group of {}. {}",
        length(ended),
        target(volume, pod),
        advice(volume, pod, Some(refusal))
    )
}

fn container(walk: &ContainerWalk) -> String {
    writer::describe(&name(&walk.container), walk.init)
}

fn container_fix(volume: &VolumeReport) -> String {
    format!("For the way to spare the container's walk, run: chownwatch audit -n {}", name(&volume.namespace))
}

pub fn container_ended(volume: &VolumeReport, pod: &PodReport, walk: &ContainerWalk) -> String {
    let (who, seconds) = (container(walk), duration(walk.seconds));
    let entries = format!("about {} on {}", counted(walk.entries, "entry", "entries"), place(volume));
    let repeats =
        pod.container_walks.iter().any(|it| it.container == walk.container && it.predicted_seconds.is_some());
    let fix = if repeats { format!(" {}", container_fix(volume)) } else { String::new() };
    match walk.completed {
        true => format!("The {who} changed the owner or mode of {entries} in {seconds}.{fix}"),
        false => format!(
            "The {who} failed or was killed {seconds} into changing the owner or mode of {entries}. Its next run \
             begins again from the start.{fix}"
        ),
    }
}

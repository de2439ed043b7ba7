//! The steps that remove a chown, in the order that is safe.

use std::path::Path;

use super::exposure::Exposure;
use super::{Action, Aim, Step, layer};
use crate::cluster::pod::{Phase, Pod, RunAs};
use crate::cluster::stated::{Change, Stated};
use crate::kubelet::ownership::{DriverPolicy, describe};
use crate::kubelet::paths::{DEFAULT_ROOT, SetupKey, VolumePath};
use crate::remedy::{Remedy, Situation};
use crate::text::{count, shell_word};

/// `exposures` has the slowest volume first.
pub fn steps(exposures: &[&Exposure], has_rival: bool, aim: Aim) -> Vec<Step> {
    let worst = exposures[0];
    let reset = exposures.iter().copied().find(|it| it.resetter().is_some() || it.root_was_reset());
    let mut steps = Vec::new();
    for remedy in (Situation { has_rival, root_is_reset: reset.is_some(), ..worst.situation() }).remedies() {
        match remedy {
            Remedy::MendStorage(cure) => return vec![Step::new(Action::MendStorage, cure)],
            Remedy::StopChowning => return stop_chowning(worst, aim),
            Remedy::AgreeOnGroup => steps.push(Step::new(Action::AgreeOnGroup, remedy.advice("", None))),
            Remedy::KeepRoot => steps.extend(reset.map(keep_root)),
            Remedy::SetPolicy => {
                steps.extend(drift(exposures));
                steps.push(layer::set_policy(worst.subject, aim));
                steps.extend(fixed_identity(worst).into_iter().chain(spare_shared_volumes(worst, aim)));
                return steps;
            }
            Remedy::NewVolume | Remedy::AlreadySet => {}
        }
    }
    // The policy is set, and the root fails its test, or will once the pod has run.
    if worst.resetter().is_some() && !worst.volume.holds_data {
        return steps;
    }
    let (at, path) = location(worst);
    let repair = format!("chownwatch repair {path} --fs-group {} --apply", worst.fs_group);
    let text = format!("Do the chown now, so that no start has to wait for it. Run this {at}:");
    steps.push(Step::new(Action::Repair, text).run(repair));
    steps.extend(fixed_identity(worst));
    steps
}

pub fn clash() -> Vec<Step> {
    let text = "Give them all the same fsGroup. A workload that needs its own group as well can list it under \
                supplementalGroups, which chowns nothing; one that only reads can set readOnly: true on the \
                pod's persistentVolumeClaim. Either change replaces its pods.";
    vec![Step::new(Action::AgreeOnGroup, text)]
}

fn keep_root(exposure: &Exposure) -> Step {
    if let Some(Stated { container, at, change, .. }) = exposure.resetter() {
        let (deed, instead) = match change {
            Change::Owner(owner) => {
                (format!("gives {} to {owner}", at.display()), format!("group {}", exposure.fs_group))
            }
            Change::Mode(mode) => (format!("sets mode {mode} on {}", at.display()), "mode 2770".into()),
        };
        let text = format!(
            "Container \"{container}\" {deed}, the root of {}, so nothing can be skipped. Have it leave that directory \
             with {instead}, or keep the data in a subdirectory and change only that.",
            exposure.name(),
        );
        return Step::new(Action::KeepRoot, text);
    }
    let text = format!(
        "Something changed the root of {} after the kubelet set it up: it {}. While that goes on, nothing is \
         skipped. Look for a chmod or chown of the mount point in an init container or entrypoint. An application \
         that insists on its own mode, as PostgreSQL does, can keep its data in a subdirectory.",
        exposure.name(),
        describe(&exposure.root_mismatches()),
    );
    let pods = exposure.report().into_iter().flat_map(|report| &report.pods);
    let walker = pods.flat_map(|pod| &pod.container_walks).next_back();
    let suspect =
        walker.map(|it| format!(" Start with container \"{}\", which walks the volume.", it.container));
    Step::new(Action::KeepRoot, text + &suspect.unwrap_or_default())
}

/// Once the kubelet skips, it no longer mends what was written with another group or mode.
fn drift(exposures: &[&Exposure]) -> Vec<Step> {
    let urgency = |exposure: &Exposure| match exposure.drift() {
        Some(drift) if drift.drifted > 0 => Some(0),
        _ if !exposure.volume.holds_data => None,
        None => Some(1),
        Some(_) => Some(2),
    };
    let ranked = exposures.iter().filter_map(|exposure| Some((urgency(exposure)?, *exposure)));
    let Some((_, exposure)) = ranked.min_by_key(|(urgency, _)| *urgency) else { return Vec::new() };
    let ((at, path), name, group) = (location(exposure), exposure.name(), exposure.fs_group);
    let others = if exposures.len() > 1 { " Do the same for the other volumes." } else { "" };
    let scan = |text: String| {
        Step::new(Action::Scan, text).run(format!("chownwatch scan {path} --fs-group {group}"))
    };
    match exposure.drift() {
        Some(drift) if drift.drifted > 0 => vec![
            scan(format!(
                "Drift must be repaired first: {} of {} sampled entries of {name} have a group or mode that the \
                 kubelet would no longer mend. See them, {at}:",
                count(drift.drifted.into()),
                count(drift.sampled.into()),
            )),
            Step::new(
                Action::Repair,
                format!("Repair them there, or with manifests/repair-job.yaml.{others}"),
            )
            .run(format!("chownwatch repair {path} --fs-group {group} --apply")),
        ],
        Some(drift) => vec![scan(format!(
            "None of {} sampled entries of {name} has drifted. To be sure of the rest, check {at}:",
            count(drift.sampled.into())
        ))],
        None => vec![scan(format!(
            "Check {name} for drift, which the kubelet will no longer mend, and repair any first.{others} Run this {at}:"
        ))],
    }
}

/// Where a volume can be reached, and its path there as a shell word.
fn location(exposure: &Exposure) -> (String, String) {
    let (volume, backing) = (exposure.volume, &exposure.volume.backing);
    let reported = exposure
        .report()
        .and_then(|report| Some((&report.node, report.pods.first()?.uid.clone(), &report.volume)));
    let has_it = |pod: &Pod| {
        pod.mounted().any(|own| {
            if volume.claim.is_some() {
                own.claim() == volume.claim.as_deref()
            } else {
                own.name == volume.name
            }
        })
    };
    let running = exposure.subject.pods.iter().find(|pod| pod.phase == Phase::Running && has_it(pod));
    let name = volume.persistent.as_ref().unwrap_or(&volume.name);
    let listed = running.and_then(|pod| Some((pod.node.as_ref()?, pod.uid()?.into(), name)));
    match (reported.or(listed), backing.volume.and_then(|volume| volume.path.as_ref())) {
        (Some((node, ..)), Some(path)) => (format!("on node {node}"), shell_word(path)),
        (None, Some(path)) => ("on its node".into(), shell_word(path)),
        (Some((node, uid, name)), None) => {
            let plugin = if backing.storage.is_csi() { "kubernetes.io/csi" } else { &backing.storage.driver };
            let key = SetupKey { pod: uid, volume: name.clone() };
            // No API object names the kubelet's root, so without an agent this is its default.
            let on_node = exposure.report().filter(|report| report.node == *node);
            let kubelet = on_node.and_then(|report| report.kubelet_root.as_deref()).unwrap_or(DEFAULT_ROOT);
            let root =
                VolumePath { key, plugin: plugin.replace('/', "~") }.root(&Path::new(kubelet).join("pods"));
            (format!("on node {node}"), shell_word(&root.to_string_lossy()))
        }
        (None, None) => ("wherever it is mounted".into(), "/path/to/volume".into()),
    }
}

fn fixed_identity(exposure: &Exposure) -> Option<Step> {
    let RunAs { uid, gid } = exposure.subject.run_as?;
    let group = exposure.fs_group;
    let how = if gid == Some(group.into()) {
        format!("its containers already run as {uid}:{group}")
    } else {
        format!("its containers all run as user {uid}, and runAsGroup: {group} would fix their group too")
    };
    let text = format!(
        "Remove fsGroup, which is needless once the files belong to a fixed uid and gid: {how}. A new, empty \
         volume then has to be given to them once, and Secret files must be readable without it."
    );
    Some(Step { alternative: true, ..Step::new(Action::DropFsGroup, text) })
}

/// `File` is what makes the kubelet chown a volume that the default policy would leave alone.
fn spare_shared_volumes(exposure: &Exposure, aim: Aim) -> Option<Step> {
    let storage = &exposure.volume.backing.storage;
    let by_default = storage.usage(exposure.subject.request, false, DriverPolicy::default()).chown_to(None);
    (exposure.driver_policy == Some(DriverPolicy::File) && by_default.is_err()).then(|| {
        let lead = "If the storage server manages ownership, stop the kubelet chowning such volumes.";
        driver_policy(lead, exposure, DriverPolicy::ReadWriteOnceWithFSType, aim)
    })
}

fn stop_chowning(exposure: &Exposure, aim: Aim) -> Vec<Step> {
    let group = exposure.fs_group;
    let text = format!(
        "Replace fsGroup with supplementalGroups: [{group}], which gives the same access here and chowns nothing. \
         This replaces the pods. If the group lacks access, grant it on the storage server:"
    );
    let repair = format!("chownwatch repair /path/to/export --fs-group {group} --apply");
    let lead = "Stop the kubelet trying.";
    let driver = exposure.volume.backing.storage.is_csi();
    std::iter::once(Step::new(Action::DropFsGroup, text).run(repair))
        .chain(driver.then(|| driver_policy(lead, exposure, DriverPolicy::None, aim)))
        .collect()
}

fn driver_policy(lead: &str, exposure: &Exposure, policy: DriverPolicy, aim: Aim) -> Step {
    let driver = &exposure.volume.backing.storage.driver;
    let text = format!(
        "{lead} Set fsGroupPolicy: {policy:?} on CSIDriver {driver}, where it is installed from. This holds for every \
         volume of the driver and restarts nothing; before Kubernetes 1.30 the object has to be recreated:"
    );
    let patch = format!(r#"{{"spec":{{"fsGroupPolicy":"{policy:?}"}}}}"#);
    let command = aim.kubectl(&["patch", "csidriver", driver, "--type", "merge", "-p", &patch]);
    Step { alternative: true, ..Step::new(Action::SetDriverPolicy, text).run(command) }
}

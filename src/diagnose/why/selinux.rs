//! Whether a container that is slow to be created waits for the runtime to relabel its volumes.

use k8s_openapi::api::core::v1::Container;

use super::subject::{Mounted, Subject};
use super::{Cause, Code, Next, walks};

/// Node images whose runtime has SELinux on.
const ENFORCING_IMAGES: [&str; 2] = ["Bottlerocket", "CoreOS"];
/// The minor versions from which the kubelet mounts with the pod's label: ReadWriteOncePod claims, all claims behind
/// the gate `SELinuxMount`, and all claims by default.
const FOR_ONE_POD: u32 = 28;
const BEHIND_A_GATE: u32 = 30;
const BY_DEFAULT: u32 = 37;

/// `failures` are what the kubelet said of the container, in lower case.
pub fn relabel(subject: &Subject, container: &Container, name: &str, failures: &[String]) -> Option<Cause> {
    let mentions =
        |parts: &[&str]| failures.iter().any(|failure| parts.iter().any(|part| failure.contains(part)));
    let options = (container.security_context.as_ref().and_then(|it| it.se_linux_options.as_ref()))
        .or(subject.pod.spec.security_context.as_ref().and_then(|it| it.se_linux_options.as_ref()));
    // The runtime gives a pod that names no label a new one, so it needs no `seLinuxOptions` to be relabelled.
    let has_selinux = options.is_some()
        || subject.node().is_some_and(|node| ENFORCING_IMAGES.iter().any(|it| node.os_image.contains(it)));
    // Any slow creation times out and leaves its name reserved; only CRI-O's stage points at volumes.
    let is_proved = mentions(&["stage container volume configuration", "relabel"]);
    let mut volumes = subject.mounted();
    volumes.retain(|it| {
        !it.volume.read_only
            && subject.report_of(it).map_or(has_selinux || is_proved, |report| report.selinux_labelled)
    });
    if !is_proved && (volumes.is_empty() || !mentions(&["context deadline exceeded", "is reserved"])) {
        return None;
    }
    let names: Vec<_> = volumes.iter().map(Mounted::describe).collect();
    let summary = format!(
        "The runtime {} relabelling every file on {} for SELinux, before it creates {name}",
        if is_proved { "is" } else { "may be" },
        if names.is_empty() { "its volumes".into() } else { names.join(" and ") },
    );
    let counts = volumes.iter().filter_map(|it| {
        Some(format!("There are {} on {}", walks::entries(subject.report_of(it)?)?, it.describe()))
    });
    let has_level = options.is_some_and(|it| it.level.is_some());
    let cause = Cause::new(Code::SelinuxRelabel, summary, next(subject, has_level)).with(counts);
    let has_failed = failures.last().is_some_and(|said| said.contains("relabel") && said.contains("failed"));
    let cause = if has_failed { cause } else { cause.waiting() };
    Some(if is_proved { cause.reported() } else { cause.possible() })
}

fn next(subject: &Subject, has_level: bool) -> Next {
    let level = match has_level {
        true => "",
        false => {
            " Set seLinuxOptions.level: without it each pod gets a new label, and every file is rewritten."
        }
    };
    let minor = subject.node().and_then(|node| node.kubelet_minor).or(subject.cluster.server_minor);
    let is_for_one_pod =
        subject.claims().next().is_some() && subject.claims().all(|claim| claim.is_for_one_pod());
    let mount = match minor {
        Some(BY_DEFAULT..) => "a CSIDriver with seLinuxMount: true, and no seLinuxChangePolicy: Recursive",
        Some(FOR_ONE_POD..) if is_for_one_pod => "a CSIDriver with seLinuxMount: true",
        Some(BEHIND_A_GATE..) | None => {
            "a CSIDriver with seLinuxMount: true, and either a ReadWriteOncePod claim or the feature gate \
             SELinuxMount, which is off until Kubernetes 1.37"
        }
        Some(FOR_ONE_POD..) => "a CSIDriver with seLinuxMount: true, and a ReadWriteOncePod claim",
        Some(_) => "Kubernetes 1.28 or later",
    };
    Next::editing(format!(
        "Wait; fsGroupChangePolicy has no effect on this.{level} To have the volume mounted with its label, which \
         skips the walk, takes {mount}"
    ))
}

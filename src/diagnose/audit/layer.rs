//! Where to set `OnRootMismatch` so that it stays set.

use super::audited::Audited;
use super::{Action, Aim, Step};
use crate::cluster::controller::Update;
use crate::cluster::header::Manager;
use crate::text::shell_word;

const SETTING: &str = "fsGroupChangePolicy: OnRootMismatch";

pub fn set_policy(subject: &Audited, aim: Aim) -> Step {
    let kind = subject.workload.kind.as_str();
    let path: &[&str] = match kind {
        "Pod" => &["spec", "securityContext"],
        "CronJob" => &["spec", "jobTemplate", "spec", "template", "spec", "securityContext"],
        _ => &["spec", "template", "spec", "securityContext"],
    };
    if subject.place.is_some() {
        return Step::new(Action::Edit, format!("Set {SETTING} in {}.", path.join(".")));
    }
    let namespace = subject.namespace;
    let effect = effect(subject);
    let at_source = |source: String, command: String| {
        let text =
            format!("Set {SETTING} in the pod's securityContext through {source}. {effect} Start from:");
        Step::new(Action::Edit, text).run(command)
    };
    let flux = |kind: &str, name: &str, within: &str| {
        aim.kubectl(&["get", &format!("{kind}.toolkit.fluxcd.io"), name, "-n", within, "-o", "yaml"])
    };
    let reminder = match subject.header.manager.as_deref() {
        Some(Manager::Operator { group, kind, name }) => {
            let source = format!(
                "{kind}/{name}, whose operator would revert a patch. If it has no such field, \
                 manifests/admission-policy.yaml sets it on new pods"
            );
            let resource = format!("{}.{group}", kind.to_lowercase());
            return at_source(source, aim.kubectl(&["edit", &resource, name, "-n", namespace]));
        }
        Some(Manager::FluxHelmRelease { namespace, name }) => {
            let source =
                format!("the values of HelmRelease {namespace}/{name} in Git, since Flux can revert a patch");
            return at_source(source, flux("helmreleases.helm", name, namespace));
        }
        Some(Manager::FluxKustomization { namespace, name }) => {
            let source =
                format!("the source of Kustomization {namespace}/{name}, since Flux can revert a patch");
            return at_source(source, flux("kustomizations.kustomize", name, namespace));
        }
        Some(Manager::ArgoCd { name }) => {
            let source = format!("the source of Argo CD application {name}, since a sync can revert a patch");
            // An application outside Argo CD's own namespace is tracked as `namespace_name`.
            return at_source(source, format!("argocd app get {}", shell_word(&name.replacen('_', "/", 1))));
        }
        Some(Manager::Helm { namespace, name }) => {
            let source = format!(
                "the values of Helm release {name}, since an upgrade or reinstall can revert a patch"
            );
            let values = aim.helm(&["get", "values", name, "-n", namespace, "--all"]);
            return at_source(source, format!("{values} | grep -B3 -A3 fsGroup"));
        }
        Some(Manager::Other { name }) => {
            format!(" It is labelled as managed by {name}: make the change there too.")
        }
        None => String::new(),
    };
    if matches!(kind, "Pod" | "Job") {
        let text = format!(
            "A {kind}'s securityContext cannot be patched. Set {SETTING} in {} of its manifest, for the next \
             time that it is created.{reminder}",
            path.join(".")
        );
        return Step::new(Action::Edit, text);
    }
    let leaf = serde_json::json!({ "fsGroupChangePolicy": "OnRootMismatch" });
    let patch = path.iter().rfold(leaf, |inner, key| serde_json::json!({ *key: inner }));
    let (kind, name) = (kind.to_lowercase(), &subject.workload.name);
    let command =
        aim.kubectl(&["patch", &kind, name, "-n", namespace, "--type", "merge", "-p", &patch.to_string()]);
    Step::new(Action::Patch, format!("Set {SETTING}. {effect}{reminder}")).run(command)
}

/// What changing the pod template does to the pods that run now.
fn effect(subject: &Audited) -> String {
    let Some(strategy) = subject.strategy else { return "This may replace the pods.".into() };
    match strategy.update {
        Update::NextRun => "This restarts nothing, and holds from the next run.".into(),
        _ if strategy.pods == 0 => "It has no pods now, so this restarts nothing.".into(),
        Update::Rolling => "This rolls the pods.".into(),
        Update::Recreate => "This rolls the pods, stopping them all before it starts new ones.".into(),
        Update::Paused => "This rolls the pods once the rollout is resumed.".into(),
        Update::Partitioned(kept) => format!("This rolls the pods, but for those below partition {kept}."),
        Update::OnDelete => "This restarts nothing: each pod gets it when it is next deleted.".into(),
    }
}

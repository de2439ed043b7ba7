//! Where to change a pod's spec so that the change stays.

use serde_json::{Value, json};

use super::audited::Audited;
use super::{Action, Aim, Step};
use crate::cluster::controller::Update;
use crate::cluster::header::Manager;
use crate::text::shell_word;

/// A change to one field of the pod's spec.
pub struct Edit<'a> {
    /// An order, with no full stop.
    pub what: String,
    pub field: &'a str,
    /// The type of a patch that makes it, and the field's value there.
    pub patch: Option<(&'a str, Value)>,
    /// How grep finds its place among a chart's values.
    pub keyword: &'a str,
    /// A sentence after a full stop, for an operator that has no field for it.
    pub otherwise: &'a str,
}

pub fn set_policy(subject: &Audited, aim: Aim) -> Step {
    let policy = Edit {
        what: "Set fsGroupChangePolicy: OnRootMismatch".into(),
        field: "securityContext",
        patch: Some(("merge", json!({ "fsGroupChangePolicy": "OnRootMismatch" }))),
        keyword: "fsGroup",
        otherwise: ". If it has no such field, manifests/admission-policy.yaml sets it on new pods",
    };
    edit(subject, policy, aim)
}

pub fn edit(subject: &Audited, Edit { what, field, patch, keyword, otherwise }: Edit, aim: Aim) -> Step {
    let kind = subject.workload.kind.as_str();
    let path: &[&str] = match kind {
        "Pod" => &["spec", field],
        "CronJob" => &["spec", "jobTemplate", "spec", "template", "spec", field],
        _ => &["spec", "template", "spec", field],
    };
    if subject.place.is_some() {
        return Step::new(Action::Edit, format!("{what} in {}.", path.join(".")));
    }
    let namespace = subject.namespace;
    let effect = effect(subject);
    let at_source = |source: String, command: String| {
        let text = format!("{what} in the pod's {field} through {source}. {effect} Start from:");
        Step::new(Action::Edit, text).run(command)
    };
    let flux = |kind: &str, name: &str, within: &str| {
        aim.kubectl(&["get", &format!("{kind}.toolkit.fluxcd.io"), name, "-n", within, "-o", "yaml"])
    };
    let reminder = match subject.header.manager.as_deref() {
        Some(Manager::Operator { group, kind, name }) => {
            let source = format!("{kind}/{name}, whose operator would revert a patch{otherwise}");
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
            return at_source(source, format!("{values} | grep -B3 -A3 {keyword}"));
        }
        Some(Manager::Other { name }) => {
            format!(" It is labelled as managed by {name}: make the change there too.")
        }
        None => String::new(),
    };
    if matches!(kind, "Pod" | "Job") {
        let text = format!(
            "A {kind}'s {field} cannot be patched. {what} in {} of its manifest, for the next \
             time that it is created.{reminder}",
            path.join(".")
        );
        return Step::new(Action::Edit, text);
    }
    let Some((patch_type, leaf)) = patch else {
        return Step::new(Action::Edit, format!("{what} in {}. {effect}{reminder}", path.join(".")));
    };
    let patch = path.iter().rfold(leaf, |inner, key| json!({ *key: inner }));
    let (kind, name) = (kind.to_lowercase(), &subject.workload.name);
    let command =
        aim.kubectl(&["patch", &kind, name, "-n", namespace, "--type", patch_type, "-p", &patch.to_string()]);
    Step::new(Action::Patch, format!("{what}. {effect}{reminder}")).run(command)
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

//! ConfigMaps and Secrets that a pod needs and does not have. Only names and keys are ever shown.

use std::collections::BTreeSet;
use std::path::Path;

use k8s_openapi::api::core::v1::{Container, VolumeMount};

use super::cause::some_of;
use super::subject::{Subject, quoted, waiting_message};
use super::{Cause, Code, Layer, Next};
use crate::cluster::snapshot::{Config, Lookup};
use crate::cluster::whole_pod::{ConfigKind, ConfigUse, User};

use crate::text::near;

/// Whether one of the kubelet's messages is about a missing ConfigMap, Secret or key.
pub fn is_complaint(message: &str) -> bool {
    // A projected volume's errors come as `[one, another]`.
    let mut errors = message.rsplit(" : ").next().unwrap_or(message).trim_matches(['[', ']']).split(", ");
    errors.any(|error| {
        let is_object = error.starts_with("configmap \"") || error.starts_with("secret \"");
        (is_object && error.ends_with("\" not found"))
            || error.contains("references non-existent")
            || error.starts_with("couldn't find key")
    })
}

pub fn look_up<'a>(subject: &Subject<'a>, used: &ConfigUse) -> Lookup<'a, Config> {
    subject.cluster.config(used.kind, subject.pod.namespace(), used.name)
}

pub fn causes(subject: &Subject) -> Vec<Cause> {
    let is_needed = |used: &ConfigUse| match used.user {
        User::Volume(_) => !subject.is_mounted(),
        // A container that has started has read its environment.
        User::Environment(container) => subject
            .pod
            .status_of(container)
            .and_then(|it| it.state.as_ref())
            .is_none_or(|it| it.waiting.is_some()),
    };
    let mut seen = BTreeSet::new();
    let uses = subject.pod.config_uses().into_iter().filter(|used| !used.optional && is_needed(used));
    let causes =
        uses.filter_map(|used| cause(subject, &used).filter(|_| seen.insert((used.kind, used.name))));
    let is_unready =
        |container: &&Container| subject.pod.status_of(&container.name).is_none_or(|status| !status.ready);
    let mounts = subject.pod.containers().filter(is_unready).flat_map(|it| it.volume_mounts.iter().flatten());
    causes.chain(mounts.filter_map(|mount| sub_path(subject, mount))).collect()
}

/// For a `subPath` that names none of a volume's files, the kubelet makes an empty directory and says nothing.
pub fn sub_path(subject: &Subject, mount: &VolumeMount) -> Option<Cause> {
    let wanted = mount.sub_path.as_deref().map(|path| path.trim_start_matches("./").trim_end_matches('/'));
    let wanted = wanted.filter(|path| !matches!(*path, "" | ".") && !path.starts_with(".."))?;
    let volume = subject.pod.spec.volumes.iter().flatten().find(|volume| volume.name == mount.name)?;
    let (kind, name, items) = match (&volume.config_map, &volume.secret) {
        (Some(map), _) => (ConfigKind::ConfigMap, map.name.as_str(), &map.items),
        (_, Some(secret)) => (ConfigKind::Secret, secret.secret_name.as_deref()?, &secret.items),
        _ => return None,
    };
    let used = ConfigUse { kind, name, keys: Vec::new(), optional: false, user: User::Volume(&volume.name) };
    let (files, summary): (Vec<&str>, _) = match items.as_ref().filter(|items| !items.is_empty()) {
        Some(items) => (
            items.iter().map(|item| item.path.as_str()).collect(),
            format!("No item of {kind:?} \"{name}\" has the path {wanted}"),
        ),
        None => {
            let config = look_up(subject, &used).found().filter(|config| !config.open)?;
            (
                config.entries.keys().map(String::as_str).collect(),
                format!("{kind:?} \"{name}\" has no key {wanted}"),
            )
        }
    };
    if files.iter().any(|file| Path::new(file).starts_with(wanted)) {
        return None;
    }
    let step = match near(wanted, files.iter().map(|file| (*file, *file))).first() {
        Some(meant) => format!("Change the subPath to {meant}, if that is the file that was meant"),
        None => "Correct the subPath, or add that key and replace the pod".into(),
    };
    let details = [
        format!("A subPath names it, so {} gets an empty directory in place of a file", mount.mount_path),
        format!("The volume's files: {}", if files.is_empty() { "none".into() } else { some_of(&files) }),
    ];
    let cause = Cause::new(code_of(kind), summary, Next::editing(step)).at(Layer::Start).with(details);
    Some(Cause { config: Some((kind, name.into())), ..cause.lasting(subject.age()) })
}

fn code_of(kind: ConfigKind) -> Code {
    if kind == ConfigKind::Secret { Code::SecretNotFound } else { Code::ConfigMapNotFound }
}

fn cause(subject: &Subject, used: &ConfigUse) -> Option<Cause> {
    let (kind, name) = (format!("{:?}", used.kind), used.name);
    let mut messages: Vec<&str> = match used.user {
        User::Volume(volume) => {
            let events = subject.said(&["FailedMount"]).map(|event| event.message.as_str());
            events.filter(|message| quoted(message) == Some(volume)).take(1).collect()
        }
        User::Environment(container) => {
            Vec::from_iter(subject.pod.status_of(container).and_then(waiting_message))
        }
    };
    messages.retain(|message| is_complaint(message));
    let absence = format!("{} \"{name}\" not found", kind.to_lowercase());
    let said_absent = messages.iter().any(|message| message.contains(&absence));
    let said_lacking = |key: &str| {
        let about =
            [format!("key {key} in {kind} {}/{name}", subject.pod.namespace()), format!(" key: {key}")];
        messages.iter().any(|message| about.iter().any(|it| message.ends_with(it)))
    };
    let lacking: Vec<_> = match look_up(subject, used) {
        Lookup::Missing => Vec::new(),
        Lookup::Unknown if said_absent => Vec::new(),
        found => {
            let config = found.found();
            let lacks = |key: &&str| {
                config.map_or(said_lacking(key), |it| !it.open && !it.entries.contains_key(*key))
            };
            Some(used.keys.iter().copied().filter(lacks).collect::<Vec<_>>())
                .filter(|keys| !keys.is_empty())?
        }
    };
    let (summary, step) = match lacking.is_empty() {
        true => {
            (format!("There is no {kind} \"{name}\" in namespace {}", subject.pod.namespace()), "Create it")
        }
        false => (format!("{kind} \"{name}\" has no key {}", some_of(&lacking)), "Add the key"),
    };
    let (layer, user) = match used.user {
        User::Volume(volume) => (Layer::Mount, format!("Volume \"{volume}\" needs it")),
        User::Environment(container) => {
            (Layer::Start, format!("The environment of container \"{container}\" needs it"))
        }
    };
    let code = code_of(used.kind);
    let next = Next::in_place(step).then("The kubelet tries again within 2 minutes");
    let reported = said_absent || lacking.iter().any(|key| said_lacking(key));
    let cause = Cause::new(code, summary, next).at(layer).with([user]).reported_if(reported);
    Some(Cause { config: Some((used.kind, name.into())), ..cause.lasting(subject.age()) })
}

//! What a container said, made safe to show, and the volumes that may be behind it.

use std::cmp::Reverse;

use k8s_openapi::api::core::v1::{Container, VolumeMount};

use super::config;
use super::subject::Subject;
use crate::cluster::snapshot::LogKey;
use crate::cluster::whole_pod::{ConfigKind, User};
use crate::text::clipped;

const LINE_BYTES: usize = 400;
/// Masking `1` or `true` would shred a log and protect nothing.
const SHORTEST_SECRET: usize = 4;
const SHORTEST_VALUE: usize = 6;

/// Hides the pod's Secret data and environment values wherever a container repeats them.
pub struct Mask(Vec<String>);

impl Mask {
    pub fn of(subject: &Subject) -> Self {
        let mut values = Vec::new();
        let mut hide = |value: &str, shortest| {
            values.extend(
                value.lines().map(str::trim).filter(|line| line.len() >= shortest).map(str::to_owned),
            );
        };
        let variables = subject.pod.containers().flat_map(|container| container.env.iter().flatten());
        variables
            .filter_map(|variable| variable.value.as_deref())
            .for_each(|value| hide(value, SHORTEST_VALUE));
        for used in subject.pod.config_uses() {
            let shortest = match (used.kind, used.user) {
                (ConfigKind::Secret, _) => SHORTEST_SECRET,
                (ConfigKind::ConfigMap, User::Environment(_)) => SHORTEST_VALUE,
                (ConfigKind::ConfigMap, User::Volume(_)) => continue,
            };
            let entries =
                config::look_up(subject, &used).found().into_iter().flat_map(|config| &config.entries);
            for (_, value) in
                entries.filter(|(key, _)| used.keys.is_empty() || used.keys.contains(&key.as_str()))
            {
                hide(&String::from_utf8_lossy(&value.0), shortest);
            }
        }
        // A value inside a longer one must not leave the rest of that one showing.
        values.sort_by_key(|value| Reverse(value.len()));
        Self(values)
    }

    pub fn lines(&self, text: &str) -> Vec<String> {
        let masked = self.0.iter().fold(text.to_owned(), |text, value| text.replace(value, "***"));
        let lines = masked.lines().filter(|line| !line.trim().is_empty());
        lines.map(|line| clipped(line.trim_end(), LINE_BYTES).to_owned()).collect()
    }
}

pub fn log<'a>(subject: &Subject<'a>, container: &str, previous: bool) -> Option<&'a str> {
    let key = LogKey::new(subject.pod, container, previous);
    subject.cluster.logs.get(&key).map(String::as_str)
}

/// The container's volumes that could explain `output`.
pub fn volume_hints(subject: &Subject, container: &Container, output: &str) -> Vec<String> {
    let says = |part| output.to_lowercase().contains(part);
    let hint = |mount: &VolumeMount| {
        let volume = subject.pod.spec.volumes.iter().flatten().find(|volume| volume.name == mount.name)?;
        let (name, path) = (&mount.name, mount.mount_path.trim_end_matches('/'));
        let claim = volume.persistent_volume_claim.as_ref();
        let persistent = claim.and_then(|claim| subject.cluster.volume_of(subject.claim(&claim.claim_name)?));
        let is_projected =
            volume.config_map.is_some() || volume.secret.is_some() || volume.projected.is_some();
        let read_only = [
            (mount.read_only, "its volumeMount says readOnly"),
            (claim.and_then(|claim| claim.read_only), "its persistentVolumeClaim says readOnly"),
            (persistent.map(|it| it.read_only), "its PersistentVolume says readOnly"),
            (Some(is_projected), "ConfigMaps and Secrets always are"),
        ];
        let read_only = read_only.into_iter().find(|(is, _)| *is == Some(true)).map(|(_, why)| why);
        let is_named = output.match_indices(path).any(|(at, _)| {
            let is_name = |c: char| c.is_alphanumeric() || "-_".contains(c);
            !output[..at].ends_with(is_name) && !output[at + path.len()..].starts_with(is_name)
        });
        let what = format!("Volume \"{name}\" at {path}");
        match read_only {
            Some(why) if is_named && says("read-only") || claim.is_some() => {
                Some(format!("{what} is read-only: {why}"))
            }
            _ if !is_named => None,
            _ if says("read-only") => {
                Some(format!("{what} refuses writes, though the pod asks for them: check the storage"))
            }
            _ if says("permission denied") => {
                Some(format!("{what} refuses the container's user: check its owner and fsGroup"))
            }
            _ if says("no space left") => Some(format!("{what} is full")),
            _ if volume.empty_dir.is_some() => {
                Some(format!("{what} is an emptyDir, which is empty until something fills it"))
            }
            _ => Some(format!(
                "{what} is named in the output: it is mounted, but may not hold what is expected"
            )),
        }
    };
    let mut hints: Vec<_> = container.volume_mounts.iter().flatten().filter_map(hint).collect();
    let sealed =
        container.security_context.as_ref().is_some_and(|it| it.read_only_root_filesystem == Some(true));
    if hints.is_empty() && sealed && says("read-only") {
        hints.push("The container has readOnlyRootFilesystem; mount an emptyDir where it writes".into());
    }
    hints
}

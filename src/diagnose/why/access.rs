//! What a container's complaint about a path says of the volume there, and of `fsGroup`.

use std::path::Path;

use k8s_openapi::api::core::v1::{Container, Volume, VolumeMount};

use super::Next;
use super::subject::{Mounted, Subject};
use crate::cluster::storage::GroupRequest;
use crate::kubelet::ownership::{ChangePolicy, Exemption};
use crate::text::shell_word;

/// The mode of a ConfigMap's or Secret's files unless the pod sets another.
const DEFAULT_MODE: i32 = 0o644;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Complaint {
    ReadOnly,
    /// The program refuses a file that its group may use.
    TooOpen,
    /// It must own the path, or wants to change its owner or mode.
    NotOwner,
    Denied,
    Full,
}

/// How programs word each, in lower case. The first that fits a line decides.
const COMPLAINTS: [(Complaint, &[&str]); 5] = [
    (Complaint::ReadOnly, &["read-only", "readonly database"]),
    (
        Complaint::TooOpen,
        &[
            "invalid permissions",
            "too open",
            "too permissive",
            "group or world",
            "group/world",
            "bad permissions",
            "insecure permissions",
            "wrong permissions",
            "unprotected private key",
            "permissions should be",
            "owner only",
            "group writable",
            "group-writable",
            "group readable",
            "group-readable",
            "by group",
            "only be writable by the owner",
            "bad ownership or modes",
            "must be 0700",
            "must be 0600",
            "must be 0400",
        ],
    ),
    (
        Complaint::NotOwner,
        &["operation not permitted", "wrong ownership", "must be owned by", "not owned by"],
    ),
    (Complaint::Denied, &["permission denied", "eacces", "accessdenied", "not writable", "not writeable"]),
    (Complaint::Full, &["no space left", "disk quota exceeded"]),
];

pub struct Hint {
    pub text: String,
    pub next: Option<Next>,
}

impl Hint {
    fn new(text: String, next: Next) -> Self {
        Self { text, next: Some(next) }
    }

    fn remark(text: String) -> Self {
        Self { text, next: None }
    }
}

/// One of a container's mounts, and the path beneath it that the container named.
struct Spot<'a> {
    subject: &'a Subject<'a>,
    container: &'a Container,
    mount: &'a VolumeMount,
    volume: &'a Volume,
    stored: Option<Mounted<'a>>,
    path: Option<&'a str>,
}

/// `output` is the container's, already masked.
pub fn hint(subject: &Subject, container: &Container, output: &str) -> Option<Hint> {
    let complaint_in = |line: &str| {
        let line = line.to_lowercase();
        Some(COMPLAINTS.iter().find(|(_, words)| words.iter().any(|it| line.contains(it)))?.0)
    };
    let complained = output.lines().rev().find_map(|line| Some((complaint_in(line)?, line)));
    let Some((complaint, line)) = complained else {
        return paths(output).rev().find_map(|path| Spot::at(subject, container, path))?.unexplained();
    };
    // A complaint about a path elsewhere is not a volume's. One with no path may have had it on an earlier line.
    let named = if paths(line).next().is_some() { line } else { output };
    let spot = paths(named).rev().find_map(|path| Spot::at(subject, container, path));
    let spot =
        spot.or_else(|| if paths(line).next().is_none() { Spot::only(subject, container) } else { None });
    let is_sealed =
        container.security_context.as_ref().is_some_and(|it| it.read_only_root_filesystem == Some(true));
    match spot {
        Some(spot) if spot.path.is_some() => spot.explain(complaint),
        _ if complaint == Complaint::ReadOnly && is_sealed => Some(Hint::new(
            "The container has readOnlyRootFilesystem".into(),
            Next::editing("Mount an emptyDir where it writes"),
        )),
        Some(spot) => {
            let hint = spot.explain(complaint)?;
            Some(Hint::remark(format!(
                "Its output names no path. If it means its only data volume: {}",
                hint.text
            )))
        }
        None => None,
    }
}

fn paths(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    let words = text.split(|c: char| c.is_whitespace() || "\"'`‘’“”:,;=()[]{}<>\\".contains(c));
    words.filter(|word| word.starts_with('/')).map(|path| path.trim_end_matches(['.', '/']))
}

impl<'a> Spot<'a> {
    fn new(
        subject: &'a Subject,
        container: &'a Container,
        mount: &'a VolumeMount,
        path: Option<&'a str>,
    ) -> Option<Self> {
        let volume = subject.pod.spec.volumes.iter().flatten().find(|volume| volume.name == mount.name)?;
        let stored = subject.mounted().into_iter().find(|it| it.volume.name == mount.name);
        Some(Self { subject, container, mount, volume, stored, path })
    }

    fn at(subject: &'a Subject, container: &'a Container, path: &'a str) -> Option<Self> {
        let mounts =
            container.volume_mounts.iter().flatten().filter(|it| Path::new(path).starts_with(&it.mount_path));
        Self::new(subject, container, mounts.max_by_key(|mount| mount.mount_path.len())?, Some(path))
    }

    /// The container's one volume of lasting data.
    fn only(subject: &'a Subject, container: &'a Container) -> Option<Self> {
        let spots = container
            .volume_mounts
            .iter()
            .flatten()
            .filter_map(|mount| Self::new(subject, container, mount, None));
        let mut lasting = spots
            .filter(|it| it.stored.is_some() || it.volume.host_path.is_some() || it.volume.nfs.is_some());
        let first = lasting.next()?;
        lasting.next().is_none().then_some(first)
    }

    fn root(&self) -> &str {
        self.mount.mount_path.trim_end_matches('/')
    }

    fn name(&self) -> String {
        format!("volume \"{}\" at {}", self.mount.name, self.root())
    }

    /// The path that was named, unless part of it is masked.
    fn path(&self) -> &str {
        self.path.filter(|path| !path.contains("***")).unwrap_or(self.root())
    }

    /// The mode of the files of a ConfigMap, Secret or projection.
    fn file_mode(&self) -> Option<i32> {
        let Volume { config_map, secret, projected, .. } = self.volume;
        let of_map = config_map.as_ref().map(|it| (it.default_mode, it.items.as_ref()));
        let of_secret = secret.as_ref().map(|it| (it.default_mode, it.items.as_ref()));
        let (default, items) =
            of_map.or(of_secret).or(projected.as_ref().map(|it| (it.default_mode, None)))?;
        let is_meant =
            |file: &str| self.path().ends_with(file) || self.mount.sub_path.as_deref() == Some(file);
        let own = items.into_iter().flatten().find(|item| is_meant(&item.path)).and_then(|item| item.mode);
        Some(own.or(default).unwrap_or(DEFAULT_MODE))
    }

    fn user(&self) -> Option<i64> {
        let own = self.container.security_context.as_ref().and_then(|it| it.run_as_user);
        own.or_else(|| self.subject.pod.spec.security_context.as_ref()?.run_as_user)
    }

    /// The kind of volume that it is, if the kubelet never applies `fsGroup` to such. `None` if that cannot be seen.
    fn exemption(&self) -> Option<Option<String>> {
        let Some(stored) = &self.stored else {
            let kinds = [
                (self.volume.host_path.is_some(), "a hostPath volume"),
                (self.volume.nfs.is_some(), "an nfs volume"),
            ];
            return Some(kinds.into_iter().find(|(is, _)| *is).map(|(_, kind)| kind.into()));
        };
        let storage = stored.storage?;
        let policy = if storage.is_csi() {
            self.subject.cluster.driver_policy(&storage.driver)?
        } else {
            Default::default()
        };
        let usage = storage.usage(GroupRequest::new(Some(1), None), stored.volume.read_only, policy);
        let driver = &storage.driver;
        Some(usage.chown_to(self.subject.node().and_then(|node| node.kubelet_minor)).err().map(|exemption| {
            match exemption {
                Exemption::ReadOnly => "a claim that the pod mounts readOnly".into(),
                Exemption::DriverPolicyNone => format!("volumes of {driver}, whose fsGroupPolicy is None"),
                Exemption::NoFsType => {
                    format!("a volume with no fsType, under the fsGroupPolicy of {driver}")
                }
                Exemption::AccessMode => {
                    format!("a volume that is not ReadWriteOnce, under the fsGroupPolicy of {driver}")
                }
                _ => format!(
                    "a PersistentVolume of type {}",
                    driver.trim_start_matches("kubernetes.io/").replace("host-path", "hostPath")
                ),
            }
        }))
    }

    fn explain(&self, complaint: Complaint) -> Option<Hint> {
        match complaint {
            Complaint::ReadOnly => Some(self.read_only()),
            Complaint::Full => {
                let next = if self.volume.empty_dir.is_some() {
                    Next::editing("Raise its sizeLimit, or write less")
                } else {
                    Next::in_place("Free some space on the volume, or expand it")
                };
                Some(Hint::new(format!("The {} is full", self.name()), next))
            }
            Complaint::TooOpen => self.too_open(),
            Complaint::NotOwner => Some(self.not_owner()),
            Complaint::Denied => {
                Some(self.file_mode().map_or_else(|| self.denied(), |mode| self.denied_file(mode)))
            }
        }
    }

    fn unexplained(&self) -> Option<Hint> {
        let is_empty = self.volume.empty_dir.is_some();
        is_empty.then(|| {
            Hint::remark(format!(
                "The {} is an emptyDir, which is empty until something fills it",
                self.name()
            ))
        })
    }

    fn read_only(&self) -> Hint {
        let stored = self.stored.as_ref();
        let (why, next) = if self.file_mode().is_some() {
            (
                "ConfigMaps and Secrets always are",
                Next::editing("Copy the files to an emptyDir in an init container, and mount that"),
            )
        } else if self.mount.read_only == Some(true) {
            ("its volumeMount says readOnly", Next::editing("Remove readOnly from the volumeMount"))
        } else if stored.is_some_and(|it| it.volume.read_only) {
            ("the pod's volume says readOnly", Next::editing("Remove readOnly from the pod's volume"))
        } else if stored.and_then(|it| it.persistent).is_some_and(|it| it.read_only) {
            (
                "its PersistentVolume says readOnly",
                Next::stopping("Create the PersistentVolume again without readOnly"),
            )
        } else {
            (
                "the pod does not ask for that, so the storage has made it so",
                Next::in_place("Check the node's kernel log and the mount options"),
            )
        };
        Hint::new(format!("The {} is read-only: {why}", self.name()), next)
    }

    fn too_open(&self) -> Option<Hint> {
        let (name, path) = (self.name(), self.path());
        let group = self.subject.pod.request.fs_group.filter(|_| self.exemption() == Some(None));
        let copy = "Copy the file to an emptyDir in an init container, chmod it there, and mount that";
        Some(match (self.file_mode(), group) {
            (Some(_), Some(group)) => Hint::new(
                format!(
                    "With fsGroup {group}, the kubelet makes each file of {name} readable by that group, whatever its defaultMode"
                ),
                Next::editing(copy),
            ),
            (Some(mode), None) => Hint::new(
                format!("The files of {name} have mode {mode:04o}"),
                Next::editing("Set the volume's defaultMode: 0400"),
            ),
            (None, Some(group)) => {
                let text = format!(
                    "The kubelet's chown for fsGroup {group} has widened the mode of {path}: it lets the group read and write every entry of {name}"
                );
                let step = format!(
                    "Add an init container that runs `chmod g-rwxs {}` as the same user: it runs after each chown",
                    shell_word(path)
                );
                let better =
                    if path == self.root() { "keep the data in a subdirectory, and set" } else { "set" };
                Hint::new(
                    text,
                    Next::editing(format!(
                        "{step}. To spare the chown itself, {better} fsGroupChangePolicy: OnRootMismatch"
                    )),
                )
            }
            (None, None) => return None,
        })
    }

    fn not_owner(&self) -> Hint {
        let text = format!(
            "The container does not own {} on {}, and fsGroup never changes an owner",
            self.path(),
            self.name()
        );
        if self.path() == self.root() && self.file_mode().is_none() {
            return Hint::new(
                text,
                Next::editing(
                    "Point the program at a subdirectory of the volume, which it then creates and owns",
                ),
            );
        }
        Hint::remark(text)
    }

    fn denied_file(&self, mode: i32) -> Hint {
        let (name, path) = (self.name(), self.path());
        let is_readable =
            mode & 0o004 != 0 || self.subject.pod.request.fs_group.is_some() || self.user() == Some(0);
        let is_command =
            self.container.command.iter().flatten().next().is_some_and(|program| program == path);
        if mode & 0o001 == 0 && (is_readable || is_command) {
            let text = format!("{path} cannot be run, because the files of {name} have mode {mode:04o}");
            return Hint::new(text, Next::editing("Set the volume's defaultMode: 0755"));
        }
        if is_readable {
            return Hint::remark(format!("The files of {name} have mode {mode:04o}, and cannot be written"));
        }
        let text = format!("The files of {name} belong to root, and have mode {mode:04o}");
        Hint::new(
            text,
            Next::editing(format!(
                "Set {} in the pod's securityContext, which lets its containers read them",
                self.fs_group_to_set()
            )),
        )
    }

    fn fs_group_to_set(&self) -> String {
        // Any group will do, since the pod's containers are put in it.
        format!("fsGroup: {}", self.user().filter(|user| *user > 0).unwrap_or(1000))
    }

    fn denied(&self) -> Hint {
        let (name, path, request) = (self.name(), self.path(), self.subject.pod.request);
        match (self.exemption(), request.fs_group) {
            (None, _) => Hint::remark(format!(
                "The {name} refuses the container's user, and whether fsGroup applies to it is not known"
            )),
            (Some(Some(kind)), _) => Hint::new(
                format!("The {name} refuses the container's user. fsGroup is never applied to {kind}"),
                self.grant(),
            ),
            (Some(None), None) => Hint::new(
                format!("The {name} refuses the container's user, and the pod has no fsGroup"),
                Next::editing(format!(
                    "Set {} and fsGroupChangePolicy: OnRootMismatch in the pod's securityContext",
                    self.fs_group_to_set()
                )),
            ),
            (Some(None), Some(group))
                if request.policy == ChangePolicy::OnRootMismatch && self.stored.is_some() =>
            {
                Hint::new(
                    format!(
                        "With OnRootMismatch the kubelet checks only the root of {name}. So {path} keeps the group and mode that it was written or restored with, though fsGroup is {group}"
                    ),
                    Next::editing(
                        "Set fsGroupChangePolicy: Always for one start, and then set it back. On a large volume `chownwatch repair` is quicker",
                    ),
                )
            }
            (Some(None), Some(group)) => Hint::remark(format!(
                "The {name} refuses the container's user despite fsGroup {group}: an init container may have written {path} after the chown, or the storage may refuse the chown"
            )),
        }
    }

    /// Gives one directory to the pod by hand. What is beneath it may be the node's own, and is left alone.
    fn grant(&self) -> Next {
        let on_node = self
            .volume
            .host_path
            .as_ref()
            .map(|host| &host.path)
            .or_else(|| self.stored.as_ref()?.persistent?.path.as_ref());
        let (group, node) = (self.subject.pod.request.fs_group, self.subject.pod.node().unwrap_or_default());
        let whom = match (group, self.user()) {
            (Some(group), _) => format!("group {group}"),
            (None, Some(user)) => format!("user {user}"),
            (None, None) => "the image's user".into(),
        };
        let Some(directory) = on_node else {
            return Next::in_place(format!("Give {whom} access on the storage server"))
                .or("add the group that has access to supplementalGroups");
        };
        let directory = Path::new(directory).join(self.mount.sub_path.as_deref().unwrap_or_default());
        let directory = shell_word(directory.to_string_lossy().trim_end_matches('/'));
        let command = match group {
            Some(group) => Some(format!("chgrp {group} {directory} && chmod g+rwxs {directory}")),
            None => self.user().map(|user| format!("chown {user} {directory}")),
        };
        Next::in_place(format!(
            "If {directory} on node {node} is this workload's alone, give it to {whom} there"
        ))
        .or_run(command)
    }
}

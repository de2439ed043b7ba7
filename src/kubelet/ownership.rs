//! When the kubelet chowns a volume, and what it leaves behind.

use std::fmt;

use serde::{Deserialize, Serialize};

pub const SETGID: u32 = 0o2000;

/// What the kubelet adds to the mode of each entry but a symlink. It never removes a bit.
pub fn mask(is_dir: bool) -> u32 {
    if is_dir { 0o770 | SETGID } else { 0o660 }
}

/// An entry's group and mode, file type included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ownership {
    pub gid: u32,
    pub mode: u32,
}

impl Ownership {
    pub fn is_dir(self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFDIR
    }

    pub fn is_symlink(self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFLNK
    }

    /// The entry as a chown to `fs_group` leaves it.
    pub fn after_chown(self, fs_group: u32) -> Self {
        let added = if self.is_symlink() { 0 } else { mask(self.is_dir()) };
        Self { gid: fs_group, mode: self.mode | added }
    }

    /// Whether a chown to `fs_group` would change the entry.
    pub fn has_drifted(self, fs_group: u32) -> bool {
        self.after_chown(fs_group) != self
    }

    /// The checks of `OnRootMismatch` that this root fails. The kubelet skips only if there are none.
    pub fn root_mismatches(self, fs_group: u32) -> Vec<Mismatch> {
        let mode = self.mode & 0o7777;
        [
            (self.gid != fs_group).then_some(Mismatch::Group { gid: self.gid, fs_group }),
            (mode & 0o770 != 0o770).then_some(Mismatch::Permissions { mode }),
            (mode & SETGID == 0).then_some(Mismatch::Setgid),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}

/// A failed check of `OnRootMismatch`. It reads as the end of "the volume's root ...".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    Group { gid: u32, fs_group: u32 },
    Permissions { mode: u32 },
    Setgid,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group { gid, fs_group } => write!(f, "has group {gid}, not {fs_group}"),
            Self::Permissions { mode } => {
                write!(f, "has mode {mode:04o}, where the kubelet needs at least 0770")
            }
            Self::Setgid => write!(f, "lacks the setgid bit"),
        }
    }
}

/// Failed checks as one clause.
pub fn describe(mismatches: &[Mismatch]) -> String {
    mismatches.iter().map(Mismatch::to_string).collect::<Vec<_>>().join(", and ")
}

/// A pod's `fsGroupChangePolicy`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChangePolicy {
    #[default]
    Always,
    OnRootMismatch,
}

impl ChangePolicy {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Always => "Always",
            Self::OnRootMismatch => "OnRootMismatch",
        }
    }
}

/// A CSIDriver's `fsGroupPolicy`. The default also holds for a driver with no CSIDriver object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DriverPolicy {
    #[default]
    ReadWriteOnceWithFSType,
    File,
    None,
}

/// The access mode that decides, out of those a PersistentVolume lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    ReadWriteOnce,
    ReadWriteOncePod,
    /// Only `ReadWriteMany` or `ReadOnlyMany`, or none.
    Many,
    /// A volume declared in the pod, which has no access modes.
    Inline,
}

/// The volume plugin that the kubelet uses, with what it bases its decision on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plugin {
    Csi {
        policy: DriverPolicy,
        has_fs_type: bool,
        access: Access,
    },
    /// Chowned only for the first pod on the node that mounts it.
    Local,
    /// In-tree iSCSI, Fibre Channel, RBD, Portworx and FlexVolume.
    Disk,
    /// In-tree NFS, hostPath, CephFS, GlusterFS, Azure File and image volumes.
    Unmanaged,
}

/// One pod's use of one volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub fs_group: Option<u32>,
    pub policy: ChangePolicy,
    pub plugin: Plugin,
    /// Set on the pod's volume source. Neither a read-only `volumeMount` nor the PV's flag counts.
    pub read_only: bool,
    pub block: bool,
}

/// Why the kubelet leaves a volume alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Exemption {
    NoFsGroup,
    BlockMode,
    ReadOnly,
    Plugin,
    DriverPolicyNone,
    NoFsType,
    AccessMode,
}

impl Usage {
    /// The group that the kubelet will chown to, unless `OnRootMismatch` finds the root in order.
    ///
    /// `kubelet_minor` is the 34 of 1.34; an unknown kubelet is taken to be current. A driver that
    /// applies the group itself also prevents the chown, and no API object shows that.
    pub fn chown_to(&self, kubelet_minor: Option<u32>) -> Result<u32, Exemption> {
        let from = |minor| kubelet_minor.is_none_or(|running| running >= minor);
        let fs_group = self.fs_group.ok_or(Exemption::NoFsGroup)?;
        match self.plugin {
            _ if self.block => Err(Exemption::BlockMode),
            Plugin::Unmanaged => Err(Exemption::Plugin),
            Plugin::Csi { policy: DriverPolicy::None, .. } => Err(Exemption::DriverPolicyNone),
            _ if self.read_only => Err(Exemption::ReadOnly),
            Plugin::Local | Plugin::Disk | Plugin::Csi { policy: DriverPolicy::File, .. } => Ok(fs_group),
            Plugin::Csi { has_fs_type: false, .. } => Err(Exemption::NoFsType),
            Plugin::Csi { access: Access::ReadWriteOnce, .. } => Ok(fs_group),
            Plugin::Csi { access: Access::ReadWriteOncePod, .. } if from(32) => Ok(fs_group),
            Plugin::Csi { access: Access::Inline, .. } if from(24) => Ok(fs_group),
            Plugin::Csi { .. } => Err(Exemption::AccessMode),
        }
    }
}

/// The 34 of a kubelet version such as `v1.34.3+k3s1`.
pub fn minor_version(version: &str) -> Option<u32> {
    version.split('.').nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(plugin: Plugin) -> Usage {
        Usage { fs_group: Some(0), policy: ChangePolicy::Always, plugin, read_only: false, block: false }
    }

    #[test]
    fn a_csi_volume_is_chowned_by_policy_type_access_mode_and_version() {
        use {Access::*, DriverPolicy::ReadWriteOnceWithFSType as Default};
        for (policy, has_fs_type, access, minor, expected) in [
            (DriverPolicy::None, true, ReadWriteOnce, 34, Err(Exemption::DriverPolicyNone)),
            (DriverPolicy::File, false, Many, 34, Ok(0)),
            (Default, false, ReadWriteOnce, 34, Err(Exemption::NoFsType)),
            (Default, true, ReadWriteOnce, 20, Ok(0)),
            (Default, true, Many, 34, Err(Exemption::AccessMode)),
            (Default, true, ReadWriteOncePod, 31, Err(Exemption::AccessMode)),
            (Default, true, ReadWriteOncePod, 32, Ok(0)),
            (Default, true, Inline, 23, Err(Exemption::AccessMode)),
            (Default, true, Inline, 24, Ok(0)),
        ] {
            let usage = usage(Plugin::Csi { policy, has_fs_type, access });
            assert_eq!(usage.chown_to(Some(minor)), expected, "{usage:?} on 1.{minor}");
        }
    }

    #[test]
    fn other_volumes_are_chowned_when_writable_and_managed() {
        let local = usage(Plugin::Local);
        assert_eq!(local.chown_to(None), Ok(0));
        assert_eq!(Usage { fs_group: None, ..local }.chown_to(None), Err(Exemption::NoFsGroup));
        assert_eq!(Usage { read_only: true, ..local }.chown_to(None), Err(Exemption::ReadOnly));
        assert_eq!(Usage { block: true, ..local }.chown_to(None), Err(Exemption::BlockMode));
        assert_eq!(usage(Plugin::Unmanaged).chown_to(None), Err(Exemption::Plugin));
    }

    #[test]
    fn each_root_check_is_named() {
        let root =
            |gid, mode: u32| describe(&Ownership { gid, mode: libc::S_IFDIR | mode }.root_mismatches(7));
        assert_eq!(root(7, 0o2775), "");
        assert_eq!(root(7, 0o775), "lacks the setgid bit");
        assert_eq!(
            root(0, 0o2755),
            "has group 0, not 7, and has mode 2755, where the kubelet needs at least 0770"
        );
    }
}

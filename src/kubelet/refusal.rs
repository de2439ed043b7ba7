//! Why storage turns the kubelet's chown down, by the errno in the kubelet's log.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Refusal {
    /// EPERM or EACCES: the storage does not take the node's root for root.
    NotPermitted,
    /// EROFS.
    ReadOnly,
    /// EOPNOTSUPP or ENOSYS: the filesystem has no owners to change.
    Unsupported,
    /// EINVAL: the storage cannot map the group, as with NFSv4 names.
    UnknownGroup,
    /// EDQUOT or ENOSPC.
    Full,
    /// EIO, ESTALE or ENOTCONN.
    Failing,
    /// Any other errno, or a cause that only a newer agent knows.
    #[serde(other)]
    Other,
}

impl Refusal {
    /// Reads a Go error such as `lchown /path: read-only file system`. Only its end is not a tenant's to choose.
    pub fn of(error: &str) -> Self {
        match error.rsplit(": ").next().unwrap_or_default().trim_end() {
            "operation not permitted" | "permission denied" => Self::NotPermitted,
            "read-only file system" => Self::ReadOnly,
            "operation not supported" | "function not implemented" => Self::Unsupported,
            "invalid argument" => Self::UnknownGroup,
            "disk quota exceeded" | "no space left on device" => Self::Full,
            "input/output error"
            | "stale file handle"
            | "stale NFS file handle"
            | "transport endpoint is not connected" => Self::Failing,
            _ => Self::Other,
        }
    }

    /// What happened, as a sentence with no full stop.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::NotPermitted => "The storage does not permit the change, as on a root-squashed export",
            Self::ReadOnly => "The filesystem is read-only",
            Self::Unsupported => "The filesystem does not support the change",
            Self::UnknownGroup => "The storage does not know the group",
            Self::Full => "The volume is full, or the group is over its quota",
            Self::Failing => "The storage fails with I/O errors, or has lost its server",
            Self::Other => "The storage refuses the change",
        }
    }

    /// What to do about a fault in the storage. `None` where it is made that way, and the chown is what must go.
    pub fn cure(self) -> Option<&'static str> {
        match self {
            Self::NotPermitted | Self::Unsupported => None,
            Self::ReadOnly => Some(
                "Look for filesystem errors in the node's kernel log, and for ro among the mount options. If it \
                 is meant to be read-only, set readOnly: true on the claim in the pod's volumes.",
            ),
            Self::UnknownGroup => Some("Check the ID mapping between the node and the server."),
            Self::Full => Some("Free some space, or raise the quota."),
            Self::Failing => Some("Check the node's kernel log and the storage server."),
            Self::Other => Some("The kubelet's log has the error, in its \"Lchown failed\" lines."),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_errno_decides_and_not_a_file_name() {
        assert_eq!(Refusal::of("lchown /v/a: read-only file system"), Refusal::ReadOnly);
        assert_eq!(
            Refusal::of("chmod /v/a: read-only file system: permission denied"),
            Refusal::NotPermitted
        );
        assert_eq!(Refusal::of("lchown /v/operation not permitted: too many links"), Refusal::Other);
    }
}

//! Where the kubelet keeps a pod's volumes.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub const DEFAULT_ROOT: &str = "/var/lib/kubelet";

const CSI: &str = "kubernetes.io~csi";

/// Plugins whose volumes hold a few files written by the kubelet, or are chowned only while empty.
const TRIVIAL: [&str; 6] = ["secret", "configmap", "projected", "downward-api", "empty-dir", "git-repo"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PodUid(pub String);

impl From<&str> for PodUid {
    fn from(uid: &str) -> Self {
        Self(uid.to_owned())
    }
}

impl fmt::Display for PodUid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One volume of one pod, as the kubelet names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SetupKey {
    pub pod: PodUid,
    /// The PersistentVolume's name, or for an inline volume its name in the pod.
    pub volume: String,
}

/// The root of a pod's volume: `<pod UID>/volumes/<plugin>/<name>`, and `/mount` under that for CSI.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumePath {
    pub key: SetupKey,
    /// The plugin's directory, such as `kubernetes.io~csi`.
    pub plugin: String,
}

impl VolumePath {
    /// Finds the volume that `path` is in, and returns it with the rest of the path (empty for its root).
    ///
    /// The kubelet root may be anything or absent. The first match wins, because what follows a
    /// volume's root is a tenant's to name.
    pub fn parse(path: &str) -> Option<(Self, &str)> {
        path.match_indices("/volumes/").find_map(|(at, marker)| {
            let pod = path[..at].rsplit('/').next().filter(|uid| !uid.is_empty())?;
            let (plugin, rest) = path[at + marker.len()..].split_once('/')?;
            let (volume, mut rest) = rest.split_once('/').unwrap_or((rest, ""));
            if !plugin.contains('~') || volume.is_empty() {
                return None;
            }
            if plugin == CSI {
                rest = if rest == "mount" { "" } else { rest.strip_prefix("mount/")? };
            }
            let key = SetupKey { pod: pod.into(), volume: volume.into() };
            Some((Self { key, plugin: plugin.into() }, rest))
        })
    }

    pub fn is_csi(&self) -> bool {
        self.plugin == CSI
    }

    pub fn is_local(&self) -> bool {
        self.plugin == "kubernetes.io~local-volume"
    }

    /// Whether this kind of volume never costs a chown worth reporting.
    pub fn is_trivial(&self) -> bool {
        self.plugin.strip_prefix("kubernetes.io~").is_some_and(is_trivial_plugin)
    }

    /// Created just before the pod's first volume of this kind is mounted.
    pub fn plugin_dir(&self, pods: &Path) -> PathBuf {
        pods.join(&self.key.pod.0).join("volumes").join(&self.plugin)
    }

    /// The directory that the kubelet chowns.
    pub fn root(&self, pods: &Path) -> PathBuf {
        let dir = self.plugin_dir(pods).join(&self.key.volume);
        if self.is_csi() { dir.join("mount") } else { dir }
    }

    /// A CSI volume's `vol_data.json`, which is written again at each set-up.
    pub fn setup_marker(&self, pods: &Path) -> Option<PathBuf> {
        self.is_csi().then(|| self.root(pods).with_file_name("vol_data.json"))
    }
}

/// Whether a plugin, named without its `kubernetes.io` prefix, never costs a chown worth reporting.
pub fn is_trivial_plugin(name: &str) -> bool {
    TRIVIAL.contains(&name)
}

/// Files that the kubelet creates only once all of the pod's volumes are set up.
///
/// A pod that mounts its own `/etc/hosts` has no `etc-hosts`, but it has `containers/<name>`.
pub fn started_markers(pods: &Path, pod: &PodUid) -> [PathBuf; 2] {
    ["etc-hosts", "containers"].map(|name| pods.join(&pod.0).join(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(path: &str) -> Option<(String, String, &str)> {
        VolumePath::parse(path).map(|(found, rest)| (found.key.pod.0, found.key.volume, rest))
    }

    #[test]
    fn finds_the_volume_under_any_kubelet_root() {
        let found = Some(("u1".into(), "pv".into(), ""));
        assert_eq!(parts("/var/lib/kubelet/pods/u1/volumes/kubernetes.io~csi/pv/mount"), found);
        assert_eq!(parts("/mnt/volumes/k/pods/u1/volumes/kubernetes.io~local-volume/pv"), found);
        assert_eq!(parts("u1/volumes/kubernetes.io~csi/pv/mount"), found);
        assert_eq!(parts("/var/lib/kubelet/pods/u1/volumes/kubernetes.io~csi/pv/vol_data.json"), None);
    }

    #[test]
    fn a_tenants_directory_names_cannot_point_at_another_pod() {
        let path = "/k/pods/u1/volumes/kubernetes.io~csi/pv/mount/u2/volumes/kubernetes.io~fc/other";
        assert_eq!(parts(path), Some(("u1".into(), "pv".into(), "u2/volumes/kubernetes.io~fc/other")));
    }
}

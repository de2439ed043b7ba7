//! The milestones of a pod's start that the kubelet's own files record.

use std::path::Path;

use rustix::time::{ClockId, clock_gettime};

use crate::kubelet::paths::{self, VolumePath};
use crate::time::Time;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PodTimes {
    /// When the kubelet first began on the pod's volumes of this kind.
    pub created: Option<Time>,
    /// When the latest set-up of a CSI volume went to its driver.
    pub published: Option<Time>,
    /// When a CSI volume's mount point was made, which drivers do just before they mount.
    pub prepared: Option<Time>,
    /// When the pod's containers were first made, which is after every set-up has ended.
    pub started: Option<Time>,
}

impl PodTimes {
    pub fn read(pods: &Path, volume: &VolumePath) -> Self {
        let uptime = clock_gettime(ClockId::Boottime);
        let boot = Time::now() - uptime.tv_sec as f64 - 1.0;
        // A pod's directory outlives a reboot, after which its containers wait for their volumes again.
        let first_this_boot = |path: &Path| {
            let file = path.symlink_metadata().ok()?;
            [file.created(), file.modified()].into_iter().flatten().map(Time::from).find(|&time| time > boot)
        };
        let modified = |path: &Path| Some(path.symlink_metadata().ok()?.modified().ok()?.into());
        let marker = volume.setup_marker(pods);
        let started_markers = paths::started_markers(pods, &volume.key.pod);
        Self {
            created: first_this_boot(&volume.plugin_dir(pods)),
            published: marker.as_deref().and_then(modified),
            prepared: marker.as_deref().and_then(Path::parent).and_then(modified),
            started: started_markers.iter().filter_map(|marker| first_this_boot(marker)).min(),
        }
    }

    /// Whether the latest set-up ran under containers that had already started.
    pub fn is_repeat(&self) -> bool {
        self.published.zip(self.started).is_some_and(|(published, started)| published > started)
    }

    /// The latest set-up's walk cannot have begun before this.
    pub fn earliest_walk(&self) -> Option<Time> {
        self.created.max(self.published).max(self.prepared)
    }
}

//! The work that each volume is waiting for.

use std::sync::Arc;

use super::mount::Mount;
use super::reading::Stage;
use super::volume::Volume;
use super::{Health, Target, Tracker, VolumeId};
use crate::kubelet::paths::{SetupKey, VolumePath};
use crate::time::Steady;
use crate::tracker::startup::Startup;
use crate::volume::Census;

/// Landmarks are renewed this often on a volume that `statfs` counts.
const LANDMARK_LIFE: f64 = 86_400.0;

/// A volume's most pressing job, and the mount to do it through.
#[derive(Clone, Debug)]
pub struct Request<'a> {
    pub id: &'a VolumeId,
    pub via: &'a VolumePath,
    pub shared: bool,
    /// The group that the kubelet would chown it to.
    pub fs_group: Option<u32>,
    pub need: Need<'a>,
}

#[derive(Clone, Copy, Debug)]
pub enum Need<'a> {
    /// A pod is waiting for a walk that can be made faster. The census comes from the same pass.
    ReadAhead(Target),
    /// A walk is waiting for a census that begins after this time.
    CountNow {
        after: Steady,
    },
    /// These landmarks are to be read, for the last chown's trail and for drift.
    Sample(&'a Arc<Census>),
    FirstCount,
    Recount,
}

impl Tracker {
    /// For the volumes that can be worked on now: not hung or excluded, and mounted by a pod that is staying.
    pub fn requests(&self, now: Steady) -> Vec<Request<'_>> {
        let (mut requests, mut room) = (Vec::new(), self.room_for_readers());
        for (id, volume, mounts) in self.by_volume() {
            let is_hung = mounts.iter().any(|(_, mount)| mount.health == Health::Hung);
            if volume.filesystem.is_none() || is_hung || self.exclusion(volume, &mounts).is_some() {
                continue;
            }
            if let Some(request) = self.read_ahead_of(id, volume, &mounts).filter(|_| room > 0) {
                room -= 1;
                requests.push(request);
            } else {
                requests.extend(self.request_of(id, volume, &mounts, now));
            }
        }
        requests
    }

    fn read_ahead_of<'a>(
        &self,
        id: &'a VolumeId,
        volume: &Volume,
        mounts: &[(&SetupKey, &'a Mount)],
    ) -> Option<Request<'a>> {
        let (mount, target) = self.target(mounts)?;
        let via = mount.path()?;
        let fs_group = self.chown_to(&via.key).and_then(Result::ok);
        Some(Request {
            id,
            via,
            shared: volume.binding.storage.shared,
            fs_group,
            need: Need::ReadAhead(target),
        })
    }

    fn request_of<'a>(
        &self,
        id: &'a VolumeId,
        volume: &'a Volume,
        mounts: &[(&'a SetupKey, &'a Mount)],
        now: Steady,
    ) -> Option<Request<'a>> {
        let mut attempts = mounts.iter().map(|(_, mount)| mount.latest());
        if attempts.any(|attempt| attempt.is_open() && attempt.reading.stage == Stage::Uncounted) {
            return None;
        }
        let group = |key| self.chown_to(key).and_then(Result::ok);
        let usable = mounts.iter().filter(|(key, mount)| mount.path().is_some() && !self.is_leaving(key));
        // The newest pod that is chowned for is the one whose trail the volume shows.
        let (key, via) =
            usable.max_by_key(|(key, mount)| (group(key).is_some(), mount.latest().published()))?;
        let fs_group = group(key);

        let counted = volume.census.as_ref().map(|(_, began)| *began);
        let is_stale = volume.sampled.is_none_or(|sampled| sampled < volume.changed);
        let is_settled = mounts.iter().all(|(_, mount)| mount.is_settled());
        let lacks_landmarks = (fs_group.is_some() && counted.is_none_or(|began| now - began > LANDMARK_LIFE))
            || (counted.is_none() && self.uncounted_starts(volume, mounts).next().is_some());
        let need = match (self.count_awaited(volume, mounts, now), &volume.census) {
            (Some(after), _) if counted < Some(after) => Need::CountNow { after },
            (_, Some((census, _))) if is_stale && is_settled && fs_group.is_some() => Need::Sample(census),
            _ if volume.whole_count().is_some() && !lacks_landmarks => return None,
            (_, None) => Need::FirstCount,
            (_, Some(_)) => Need::Recount,
        };
        Some(Request { id, via: via.path()?, shared: volume.binding.storage.shared, fs_group, need })
    }

    /// The time after which a census must begin to serve the walks that wait for one.
    fn count_awaited(&self, volume: &Volume, mounts: &[(&SetupKey, &Mount)], now: Steady) -> Option<Steady> {
        let open =
            mounts.iter().map(|(key, mount)| (key, mount.latest())).filter(|(_, attempt)| attempt.is_open());
        // A driver that is known to do without the kubelet's walk costs no census on a mere suspicion.
        let is_expected = !self.conduct(volume).is_no_walk();
        let waiting = open.filter(|(key, attempt)| {
            attempt.walk.running().is_some()
                || (is_expected && attempt.walk.is_sought(&self.signature(key, attempt, now)))
        });
        let of_walks = waiting.map(|(_, attempt)| attempt.census_wanted_after());
        let of_containers =
            self.uncounted_starts(volume, mounts).filter(|it| !it.is_ready()).map(|_| Steady::default());
        of_walks.chain(of_containers).chain(volume.unrated.map(|unrated| unrated.counted_after)).max()
    }

    /// The starts in which a container may walk, and that have no landmarks to follow it by.
    fn uncounted_starts<'a>(
        &'a self,
        volume: &'a Volume,
        mounts: &'a [(&SetupKey, &Mount)],
    ) -> impl Iterator<Item = &'a Startup> {
        mounts.iter().filter_map(move |(key, mount)| {
            let startup = &mount.containers.as_ref()?.startup;
            startup.needs_census(&self.setting(key, volume)?).then_some(startup)
        })
    }
}

//! Following each pod's start beyond the set-up, for the walks that its containers make.

use super::mount::{Followed, Mount, Turn};
use super::volume::Volume;
use super::{Health, Tracker};
use crate::kubelet::paths::{PodUid, SetupKey, VolumePath};
use crate::report::{ChownReport, ContainerWalk, Walker};
use crate::time::Steady;
use crate::tracker::startup::{Setting, Startup, Walked};
use crate::volume::roll::{Answer, Call};
use crate::volume::watch::{Touch, WalkId};

/// A pod that was Ready within this many seconds of its first container's start had no time for a walk.
const LEAST_START: f64 = 1.0;
/// Seconds between tries at a volume that cannot be read.
const UNREADABLE_PAUSE: f64 = 5.0;

/// A reading to take. Each is answered once, and no other is asked of that mount meanwhile.
#[derive(Clone, Debug)]
pub struct RollCall {
    pub path: VolumePath,
    pub walk: WalkId,
    pub call: Call,
}

impl Tracker {
    /// `None` unless a container of the pod could hold up its start with a walk of this volume.
    pub(super) fn setting<'a>(&'a self, key: &SetupKey, volume: &'a Volume) -> Option<Setting<'a>> {
        let pod =
            self.pods.get(&key.pod).filter(|pod| pod.facts.writers.iter().any(|it| it.holds_up_start))?;
        let filesystem = volume.filesystem.as_ref();
        let setting = Setting {
            volume: &pod.binding(&key.volume).filter(|binding| !binding.read_only)?.name,
            writers: &pod.facts.writers,
            stated: &pod.facts.stated,
            ready_since: pod.facts.ready_since,
            census: volume.census.as_ref().map(|(census, _)| &**census),
            is_local: filesystem.is_some_and(|it| it.is_local()),
            is_shared: volume.binding.storage.shared,
            is_labelled: filesystem.is_some_and(|it| it.is_labelled),
            kubelet_may_walk: self.chown_to(key).is_none_or(|group| group.is_ok()),
        };
        let first_start = setting.walkers().filter_map(|it| Some(it.runs.first()?.started)).min();
        let was_quick =
            setting.ready_since.zip(first_start).is_some_and(|(ready, start)| ready - start < LEAST_START);
        let is_followed = self.mounts.get(key).is_some_and(|mount| mount.containers.is_some());
        (setting.walkers().next().is_some() && (is_followed || !was_quick)).then_some(setting)
    }

    /// The readings that are due.
    pub fn roll_calls(&mut self, now: Steady) -> Vec<RollCall> {
        let is_due = |(key, mount): &(&SetupKey, &Mount)| match &mount.containers {
            Some(followed) => followed.turn.is_due(now),
            None => self.may_follow(key, mount),
        };
        let due: Vec<_> = self.mounts.iter().filter(is_due).map(|(key, _)| key.clone()).collect();
        due.iter().filter_map(|key| self.call_roll(key, now)).collect()
    }

    fn may_follow(&self, key: &SetupKey, mount: &Mount) -> bool {
        let Some((id, volume)) = mount.volume.as_ref().and_then(|id| self.volumes.get_key_value(id)) else {
            return false;
        };
        (mount.is_settled() || mount.latest().closed.is_some())
            && self.setting(key, volume).is_some()
            && volume.filesystem.is_some()
            && mount.path().is_some()
            && !self.is_leaving(key)
            && !self.is_excluded(id)
    }

    fn call_roll(&mut self, key: &SetupKey, now: Steady) -> Option<RollCall> {
        let (mount, next_walk) = (&self.mounts[key], WalkId(self.last_walk.0 + 1));
        let (path, may_read) = (mount.path().cloned(), self.may_follow(key, mount));
        let is_hung = mount.health == Health::Hung;
        let new = || Followed { startup: Startup::new(now), walk: next_walk, turn: Turn::Due(now) };
        self.mounts.get_mut(key)?.containers.get_or_insert_with(new).turn =
            Turn::Due(if is_hung || !may_read { now + UNREADABLE_PAUSE } else { Steady::MAX });
        self.last_walk = next_walk;
        if is_hung || !may_read {
            return None;
        }
        self.with_startup(key, |followed, setting| {
            let call = followed.startup.call(setting)?;
            followed.turn = Turn::Looking(Steady::MAX);
            if call.watch {
                followed.walk = next_walk;
            }
            Some(RollCall { path: path?, walk: followed.walk, call })
        })?
    }

    /// Lends a mount's start out beside the rest of the tracker, which its setting borrows from.
    fn with_startup<T>(
        &mut self,
        key: &SetupKey,
        work: impl FnOnce(&mut Followed, &Setting) -> T,
    ) -> Option<T> {
        let stand_in =
            Followed { startup: Startup::default(), walk: WalkId::default(), turn: Turn::Due(Steady::MAX) };
        let mut followed = std::mem::replace(self.mounts.get_mut(key)?.containers.as_mut()?, stand_in);
        let volume = self.mounts[key].volume.as_ref().and_then(|id| self.volumes.get(id));
        let result = volume.and_then(|it| self.setting(key, it)).map(|setting| work(&mut followed, &setting));
        self.mounts.get_mut(key)?.containers = Some(followed);
        result
    }

    pub(super) fn roll_answered(
        &mut self,
        key: &SetupKey,
        walk: WalkId,
        answer: Option<&Answer>,
        now: Steady,
    ) {
        let neighbours = self.mounts.get(key).and_then(|it| it.volume.as_ref()).map(|id| self.mounts_of(id));
        let is_kubelet_walking = neighbours.into_iter().flatten().any(|(other, mount)| {
            mount.latest().walk.running().is_some() && (other != key || mount.latest().closed.is_none())
        });
        let ended = self.with_startup(key, |followed, setting| {
            let Turn::Looking(asked) = followed.turn else { return Vec::new() };
            if followed.walk != walk {
                return Vec::new();
            }
            if is_kubelet_walking {
                followed.startup.disown(now);
            }
            let (ended, pause) =
                answer.map_or((Vec::new(), UNREADABLE_PAUSE), |it| followed.startup.answered(it, setting));
            followed.turn = Turn::Due(asked.min(now + pause));
            ended
        });
        ended.into_iter().flatten().for_each(|walked| self.hold_walk(key, walked, now));
    }

    pub(super) fn sample_touched(&mut self, walk: WalkId, touch: &Touch, now: Steady) {
        let mut all = self.mounts.values_mut().filter_map(|mount| mount.containers.as_mut());
        if let Some(followed) = all.find(|it| it.walk == walk)
            && followed.startup.touched(touch)
        {
            followed.turn.hasten(now);
        }
    }

    pub(super) fn containers_changed(&mut self, uid: &PodUid, now: Steady) {
        let own = self.mounts.iter_mut().filter(|(key, _)| key.pod == *uid);
        own.for_each(|(_, mount)| mount.stir_containers(now));
    }

    /// The walks of a pod's start, each with what the next start will pay for it. `None` while that is open.
    pub(super) fn container_walks(&self, key: &SetupKey, volume: &Volume) -> Option<Vec<ContainerWalk>> {
        let (Some(mount), Some(setting)) = (self.mounts.get(key), self.setting(key, volume)) else {
            return Some(Vec::new());
        };
        let Some(Followed { startup, .. }) = &mount.containers else {
            return (!self.may_follow(key, mount)).then(Vec::new);
        };
        if startup.is_undecided(&setting) && self.may_follow(key, mount) {
            return None;
        }
        let running = startup.running.as_ref().map(|running| &running.walked);
        let is_of_this_run = |it: &&Walked| {
            running.is_none_or(|now| now.report.container != it.report.container || now.run == it.run)
        };
        let is_disposable = volume.binding.claim.as_ref().is_some_and(|claim| claim.disposable);
        let entries = volume.count().filter(|_| !is_disposable).map_or(0.0, |(entries, ..)| entries as f64);
        let walks = startup.walks.iter().filter(is_of_this_run).chain(running).map(|walked| ContainerWalk {
            predicted_seconds: walked.seconds_an_entry.map(|each| each * entries),
            ..walked.report.clone()
        });
        Some(walks.collect())
    }

    pub(super) fn running_walk(
        &self,
        key: &SetupKey,
        mount: &Mount,
        health: Health,
        now: Steady,
    ) -> Option<ChownReport> {
        let running =
            mount.containers.as_ref()?.startup.running.as_ref().filter(|_| !self.is_leaving(key))?;
        let (progress, elapsed) = (running.progress(now), now.since(running.walked.began));
        Some(ChownReport {
            pod: self.pods.get(&key.pod)?.facts.name.clone(),
            pod_uid: Some(key.pod.clone()),
            id: running.walked.run,
            walker: if running.walked.report.init { Walker::InitContainer } else { Walker::Container },
            container: Some(running.walked.report.container.clone()),
            elapsed_seconds: elapsed,
            slow: elapsed + progress.remaining_seconds >= self.settings.slow_threshold,
            progress_ratio: Some(progress.ratio),
            remaining_seconds: Some(progress.remaining_seconds),
            stalled: health != Health::Answering,
            blocks_start: true,
            ..ChownReport::default()
        })
    }
}

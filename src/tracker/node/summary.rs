//! The tracker's state as a report.

use std::cmp::Ordering;

use super::mount::Mount;
use super::volume::Volume;
use super::{Health, Occasion, ReadingStage, Tracker, VolumeId};
use crate::cluster::node::Stage;
use crate::forecast::Forecast;
use crate::kubelet::ownership::ChangePolicy;
use crate::kubelet::paths::SetupKey;
use crate::report::{self, ChownReport, NextStart, NodeReport, PodReport, VolumeReport};
use crate::time::Steady;
use crate::tracker::attribution::Walker;
use crate::tracker::profile::Conduct;

/// A census is this many times as fast as a chown or more, so one still running after this many seconds tells too.
const CENSUS_SPEEDUP: f64 = 10.0;
const SLOW_CENSUS: f64 = 3.0;
/// The pace of a chown's first second is a poor guide.
const UNSTEADY_SECONDS: f64 = 1.0;
/// A container's next walk takes from this many times less than its last to this many times more, as the cache has it.
const CONTAINER_SPREAD: f64 = 2.0;

impl Tracker {
    pub fn report(&self, now: Steady) -> NodeReport {
        let volumes =
            self.by_volume().map(|(id, volume, mounts)| self.volume_report(id, volume, &mounts, now));
        NodeReport {
            node: self.settings.node.clone(),
            slow_threshold_seconds: self.settings.slow_threshold,
            volumes: volumes.collect(),
        }
    }

    /// One set-up's volume and pod, even if the volume has been unmounted since.
    pub(super) fn describe(&self, key: &SetupKey, now: Steady) -> (Option<VolumeReport>, Option<PodReport>) {
        let Some((id, namespace, binding)) = self.identify(key) else { return (None, None) };
        let unseen = Volume::new(namespace.into(), binding.clone());
        let volume = self.volumes.get(&id).unwrap_or(&unseen);
        let mounts = self.mounts_of(&id);
        let pod = self.pod_report(key, volume, true, self.forecast(volume));
        (Some(self.volume_report(&id, volume, &mounts, now)), pod)
    }

    fn forecast(&self, volume: &Volume) -> Option<Forecast> {
        Some(self.rate(volume)?.forecast(volume.count()?.0))
    }

    fn volume_report(
        &self,
        id: &VolumeId,
        volume: &Volume,
        mounts: &[(&SetupKey, &Mount)],
        now: Steady,
    ) -> VolumeReport {
        let settled = mounts.iter().all(|(_, mount)| mount.is_settled());
        let chowned = mounts.iter().any(|(key, _)| self.chown_to(key).is_some_and(|group| group.is_ok()));
        let excluded = self.exclusion(volume, mounts);
        // Until the landmarks have been read, a guess would stand where the trail may have the answer.
        let judged = volume.sampled.is_some()
            || volume.profile.last_chown.is_some()
            || self.conduct(volume).is_no_walk()
            || !chowned
            || (excluded.is_some() && settled);
        let forecast = self.forecast(volume).filter(|_| judged);
        let mut pods: Vec<_> = mounts
            .iter()
            .filter_map(|(key, _)| self.pod_report(key, volume, settled && judged, forecast))
            .collect();
        pods.sort_by_key(|pod| {
            (!pod.next_start.chowns(), pod.predicted_seconds.is_some(), pod.fs_group.is_none())
        });
        let cost = |pod: &PodReport| pod.predicted_seconds.filter(|_| pod.container_seconds() > 0.0);
        if let Some(costliest) = (0..pods.len())
            .rev()
            .max_by(|&a, &b| cost(&pods[a]).partial_cmp(&cost(&pods[b])).unwrap_or(Ordering::Equal))
            && cost(&pods[costliest]) > pods[0].predicted_seconds
        {
            pods[..=costliest].rotate_right(1);
        }
        let predicted = |seconds: fn(Forecast) -> f64, of_containers: f64| {
            let worst = pods.first().filter(|worst| worst.predicted_seconds.is_some())?;
            let of_kubelet = if worst.next_start.chowns() { forecast.map(seconds)? } else { 0.0 };
            Some(of_kubelet + of_containers * worst.container_seconds())
        };
        let count = volume.count();
        let health = mounts.iter().map(|(_, mount)| mount.health).max().unwrap_or(Health::Answering);
        let mut chowns: Vec<_> = mounts
            .iter()
            .flat_map(|(key, mount)| {
                [
                    self.chown_report(key, mount, volume, health, now),
                    self.running_walk(key, mount, health, now),
                ]
            })
            .flatten()
            .collect();
        chowns.sort_by(|a, b| b.elapsed_seconds.total_cmp(&a.elapsed_seconds));
        VolumeReport {
            node: self.settings.node.clone(),
            namespace: volume.namespace.clone(),
            claim: volume.binding.claim.as_ref().map(|claim| claim.name.clone()),
            claim_uid: volume.binding.claim.as_ref().map(|claim| claim.uid.clone()),
            volume: id.0.clone(),
            kubelet_root: Some(self.settings.kubelet_root.clone()),
            storage_class: volume.binding.storage.class.clone(),
            driver: volume.binding.storage.driver.clone(),
            filesystem: volume
                .filesystem
                .as_ref()
                .map(|filesystem| filesystem.kind.clone())
                .unwrap_or_default(),
            entries: count.map(|(entries, ..)| entries),
            complete: count.is_some_and(|(.., complete)| complete),
            method: count.map(|(_, method, _)| method.as_str().into()),
            predicted_seconds: predicted(|forecast| forecast.seconds, 1.0),
            predicted_low_seconds: predicted(|forecast| forecast.low_seconds, 1.0 / CONTAINER_SPREAD),
            predicted_high_seconds: predicted(|forecast| forecast.high_seconds, CONTAINER_SPREAD),
            predicted_without_agent_seconds: forecast
                .filter(|_| pods.first().is_some_and(|worst| worst.next_start.chowns()))
                .and_then(|forecast| {
                    Some(forecast.without_agent_seconds? + pods.first()?.container_seconds())
                }),
            confirmed: pods.first().is_none_or(|worst| worst.confirmed),
            full_chown_seconds: forecast.map(|forecast| forecast.seconds),
            basis: forecast.map(|forecast| forecast.basis),
            last_chown: volume.profile.last_chown,
            root: volume.root.map(|(root, _)| root.ownership),
            drift: volume.drift,
            chown_refused: volume.profile.refusal.is_some(),
            refusal: volume.profile.refusal,
            selinux_labelled: volume.filesystem.as_ref().is_some_and(|it| it.is_labelled),
            hung: health == Health::Hung,
            excluded,
            chowns,
            pods,
        }
    }

    /// `judged` says that the root is as the set-ups have left it.
    fn pod_report(
        &self,
        key: &SetupKey,
        volume: &Volume,
        judged: bool,
        forecast: Option<Forecast>,
    ) -> Option<PodReport> {
        let pod = self.pods.get(&key.pod)?;
        let (request, conduct) = (pod.facts.request, self.conduct(volume));
        let next_start = match (self.chown_to(key)?, request.policy, volume.root) {
            (Err(exemption), ..) => NextStart::Exempt(exemption),
            _ if volume.binding.claim.as_ref().is_some_and(|claim| claim.disposable) => NextStart::NewVolume,
            _ if conduct.is_no_walk() => NextStart::NoChownSeen,
            (_, ChangePolicy::Always, _) if judged || volume.profile.last_chown.is_some() => NextStart::Chown,
            (Ok(fs_group), ChangePolicy::OnRootMismatch, Some((root, _))) => {
                match root.ownership.root_mismatches(fs_group)[..] {
                    [] => NextStart::RootMatches,
                    _ if judged => NextStart::RootMismatch,
                    _ => NextStart::Unknown,
                }
            }
            _ => NextStart::Unknown,
        };
        let of_kubelet = match next_start {
            NextStart::Unknown => None,
            _ if next_start.chowns() => forecast.map(|forecast| forecast.seconds),
            _ => Some(0.0),
        };
        let walks = self.container_walks(key, volume);
        let of_kubelet = of_kubelet.filter(|&seconds| seconds > 0.0 || walks.is_some());
        let report = PodReport {
            name: pod.facts.name.clone(),
            uid: key.pod.clone(),
            workload: pod.resolution.as_ref()?.workload.clone(),
            fs_group: request.fs_group,
            policy: request.policy,
            next_start,
            confirmed: !next_start.chowns() || conduct == Conduct::Walks,
            predicted_seconds: None,
            container_walks: walks.unwrap_or_default(),
        };
        Some(PodReport { predicted_seconds: of_kubelet.map(|it| it + report.container_seconds()), ..report })
    }

    fn chown_report(
        &self,
        key: &SetupKey,
        mount: &Mount,
        volume: &Volume,
        health: Health,
        now: Steady,
    ) -> Option<ChownReport> {
        let attempt = mount.latest();
        // One whose window has closed is over, though its figures may still be coming in.
        let chown = attempt.walk.running().filter(|_| attempt.closed.is_none())?;
        let signature = self.signature(key, attempt, now);
        let elapsed = chown.elapsed(&signature, now);
        let total = volume.count().filter(|(.., complete)| *complete);
        let by_reader = total.and_then(|(entries, ..)| attempt.reading.progress(entries, now));
        // A reader keeps step with the walker, so its count is late by design and not for slow storage.
        let is_being_counted = volume.census.is_none()
            && attempt.reading.stage == ReadingStage::Idle
            && !mount.volume.as_ref().is_some_and(|id| self.is_excluded(id));
        // Landmarks that are there before the reader's own may be of the volume as it once was.
        let progress = match attempt.reading.stage {
            ReadingStage::Working => by_reader.or_else(|| chown.progress(&signature, now)),
            _ => chown.progress(&signature, now).or(by_reader),
        };
        if self.clues(key, attempt).walker(elapsed) != Walker::Kubelet {
            return None;
        }
        let (pod, repeat) = (self.pods.get(&key.pod), attempt.occasion == Occasion::Repeat);
        let measured = self.forecast(volume).filter(|forecast| forecast.basis.is_timed());
        let expected = match progress {
            Some(progress) => elapsed + progress.remaining_seconds,
            None if is_being_counted && elapsed > SLOW_CENSUS && !self.is_leaving(key) => {
                CENSUS_SPEEDUP * elapsed
            }
            None => {
                chown.least_seconds(&signature, now).max(measured.map_or(0.0, |forecast| forecast.seconds))
            }
        };
        let threshold = self.settings.slow_threshold;
        // The kubelet sets a claim's volume up for one pod at a time.
        let waiting = self.pods.iter().filter(|(uid, other)| {
            let unmounted =
                !self.mounts.contains_key(&SetupKey { pod: (*uid).clone(), volume: key.volume.clone() });
            let same_claim = other.binding(&key.volume).is_some_and(|binding| binding.claim.is_some());
            other.facts.stage == Stage::Pending && same_claim && unmounted
        });
        let waiting: Vec<_> = waiting.collect();
        let pod_deleted = pod.is_none_or(|pod| pod.facts.stage == Stage::Deleted);
        Some(ChownReport {
            pod: pod.map_or_else(|| key.pod.to_string(), |pod| pod.facts.name.clone()),
            pod_uid: Some(key.pod.clone()),
            id: attempt.name(),
            walker: report::Walker::Kubelet,
            container: None,
            elapsed_seconds: elapsed,
            slow: elapsed >= threshold || (elapsed >= UNSTEADY_SECONDS && expected >= threshold),
            progress_ratio: progress.map(|progress| progress.ratio),
            remaining_seconds: progress.map(|progress| progress.remaining_seconds),
            blocks_start: !(repeat || pod_deleted) || !waiting.is_empty(),
            repeat,
            stalled: health != Health::Answering,
            pod_deleted,
            waiting_pods: waiting.iter().map(|(_, pod)| pod.facts.name.clone()).collect(),
            waiting_uids: waiting.iter().map(|(uid, _)| (*uid).clone()).collect(),
        })
    }
}

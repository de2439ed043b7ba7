//! Reading every landmark once: for the last chown's trail, and for drift.

use std::path::Path;

use super::chain::{Chain, Point};
use super::{Mark, PodTimes, Trail, visits};
use crate::kubelet::paths::VolumePath;
use crate::volume::{Census, Control, Root, Slice, Stamp};

/// The landmarks of a chain that are compared with their directories.
const PARENTS_CHECKED: usize = 24;
/// A whole walk leaves no landmark older than itself. This share of them allows for a few that refuse it.
const PASSED_OVER_SHARE: f64 = 0.1;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sample {
    pub trail: Option<Trail>,
    pub sampled: u32,
    pub drifted: u32,
    /// By the node's clock, some landmarks are older than the pod, and none was stamped while it was set up.
    pub passed_over: bool,
}

pub(super) fn stamp(root: &Root, path: &Path, control: &Control) -> Option<Stamp> {
    let stamp = (!control.is_stopped()).then(|| root.stamp(path).ok())?;
    control.count_call();
    stamp
}

/// A volume's landmarks, and how to read them.
#[derive(Clone, Copy)]
pub struct Landmarks<'a> {
    pub root: &'a Root,
    pub census: &'a Census,
    /// The root's group is used if there is none.
    pub fs_group: Option<u32>,
    pub max_threads: usize,
    pub control: &'a Control,
}

impl<'a> Landmarks<'a> {
    pub(super) fn parent(&self, rank: u64) -> Option<&'a Path> {
        let marks = &self.census.landmarks;
        marks[marks.binary_search_by_key(&rank, |mark| mark.rank).ok()?].path.parent()
    }

    pub(super) fn stamps<'p>(&self, paths: impl Iterator<Item = &'p Path>) -> Vec<Option<Stamp>> {
        self.root.stamps(&paths.collect::<Vec<_>>(), self.max_threads, self.control)
    }
}

/// `None` if it was stopped or the root cannot be read.
pub fn sample(landmarks: Landmarks<'_>, pod: &PodTimes) -> Option<Sample> {
    let Landmarks { root, census, control, .. } = landmarks;
    let top = stamp(root, Path::new(""), control)?;
    let fs_group = landmarks.fs_group.unwrap_or(top.ownership.gid);
    let stamps = landmarks.stamps(census.landmarks.iter().map(|mark| &*mark.path));
    let points = census
        .landmarks
        .iter()
        .zip(stamps)
        .map(|(mark, stamp)| Some(Point { rank: mark.rank, stamp: stamp? }));
    let points: Vec<_> = points.flatten().collect();
    let trail = Chain::find(&points, &top, fs_group).filter(|_| census.complete).and_then(|chain| {
        let origin = chain.origin(pod).filter(|_| has_children_first(&chain, landmarks))?;
        let entries = visits::count(&chain, landmarks, Mark::FsGroup(fs_group));
        Some(Trail { entries, seconds: chain.end - chain.start, origin })
    });
    (!control.is_stopped()).then(|| Sample {
        trail,
        sampled: points.len() as u32,
        drifted: points.iter().filter(|point| point.stamp.ownership.has_drifted(fs_group)).count() as u32,
        passed_over: was_passed_over(&points, pod),
    })
}

/// `repair` leaves the kubelet's mark in much the same order and far faster, but on each directory before its entries.
fn has_children_first(chain: &Chain, landmarks: Landmarks<'_>) -> bool {
    let points = chain.points.iter().step_by(chain.points.len().div_ceil(PARENTS_CHECKED));
    let (ctimes, parents): (Vec<_>, Vec<_>) =
        points.filter_map(|point| Some((point.stamp.ctime, landmarks.parent(point.rank)?))).unzip();
    let stamps = landmarks.stamps(parents.into_iter());
    let is_earlier =
        |(parent, child): (&Option<Stamp>, &_)| parent.is_some_and(|parent| parent.ctime < *child);
    stamps.iter().zip(&ctimes).filter(|&pair| is_earlier(pair)).count() * 4 < ctimes.len()
}

fn was_passed_over(points: &[Point], pod: &PodTimes) -> bool {
    let (Some(created), Some(started)) = (pod.created, pod.started) else { return false };
    let ctimes = || points.iter().map(|point| point.stamp.ctime.if_local());
    let older = ctimes().filter(|&ctime| ctime < created).count();
    older as f64 > PASSED_OVER_SHARE * points.len() as f64
        && !ctimes().any(|ctime| (created..started).contains(&ctime))
}

/// The trail in any directory that has just been counted. One that is a pod's volume is held to that pod's
/// times, as in the agent.
pub fn recover_at(
    path: &Path,
    root: &Root,
    census: &Census,
    fs_group: Option<u32>,
    control: &Control,
) -> Option<Trail> {
    let root = &root.as_listed().ok()?;
    let landmarks =
        Landmarks { root, census, fs_group, max_threads: Slice::unlimited().max_threads, control };
    // Most directories were never chowned, and a few landmarks show that.
    let probes = census.landmarks.iter().step_by((census.landmarks.len() / 32).max(1));
    landmarks
        .stamps(probes.map(|mark| &*mark.path))
        .iter()
        .flatten()
        .find(|stamp| stamp.bears(Mark::of(fs_group)))?;
    let pod = path.canonicalize().ok().and_then(|path| {
        let (volume, _) = VolumePath::parse(path.to_str()?)?;
        let pods = path.ancestors().find(|pods| volume.root(pods) == path)?;
        Some(PodTimes::read(pods, &volume))
    });
    sample(landmarks, &pod.unwrap_or_default())?.trail
}

//! The tracker against the simulated world. The lab holds it to the real kubelet.

mod ahead;
mod durations;
mod exclusions;
mod forecasts;
mod soak;

use super::world::{MOUNT, Run, Setting, World};
use super::*;
use crate::report::Evidence;
use crate::tracker::walk::Ending;

/// The evidence for the world's last walk, and the error of its duration. Every walk must be told, and no more.
#[track_caller]
fn timed(world: &World) -> (Evidence, f64) {
    let run = world.run(world.now + 200.0);
    let (chowns, truth) = (run.chowns(), world.walks.last().unwrap());
    let endings: Vec<_> = chowns.iter().map(|chown| chown.ended.ending).collect();
    let expected: Vec<_> = world.walks.iter().map(|walk| walk.ending).collect();
    assert_eq!(endings, expected, "in {:?}", world.setting);
    let last = &chowns.last().unwrap().ended;
    (last.evidence, last.seconds - truth.seconds)
}

#[track_caller]
fn assert_exact(world: &World, evidence: Evidence) {
    let (found, error) = timed(world);
    assert!(found == evidence && error.abs() < 0.1, "{found:?}, off by {error} s in {:?}", world.setting);
}

#[track_caller]
fn assert_bounded(world: &World, slack: f64) {
    let (found, error) = timed(world);
    let is_bound = found == Evidence::UpperBound && (0.0..slack).contains(&error);
    assert!(is_bound, "{found:?}, off by {error} s in {:?}", world.setting);
}

//! What replacing every pod of a workload costs.

use std::collections::BTreeMap;

use serde::Serialize;

use super::exposure::Exposure;
use crate::cluster::controller::{Strategy, Update};
use crate::kubelet::ownership::Plugin;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Rollout {
    pub pods: u32,
    /// How many of them can be in their chown at one time.
    pub at_once: u32,
    /// How much longer the rollout, or one run of a Job, takes.
    pub seconds: Option<f64>,
    /// False where some volume has no forecast, which makes `seconds` a lower bound.
    pub complete: bool,
}

pub fn of(strategy: Strategy, exposures: &[&Exposure], is_daemon_set: bool) -> Rollout {
    let kept = if let Update::Partitioned(kept) = strategy.update { kept } else { 0 };
    let pods = strategy.pods.saturating_sub(kept);
    let first = strategy.first_ordinal.saturating_add(kept);

    // What every pod waits for, and what only one pod of a StatefulSet does.
    let (mut common, mut own) = (0.0_f64, BTreeMap::new());
    // A local volume is chowned only for the first pod that mounts it.
    let mut once = 0.0_f64;
    let mut at_once = strategy.at_once.min(pods).max(1);
    for exposure in exposures {
        let (seconds, storage) = (exposure.seconds().unwrap_or(0.0), &exposure.volume.backing.storage);
        let is_one_claim = exposure.volume.claim.is_some() && !is_daemon_set;
        match exposure.volume.ordinal {
            Some(ordinal) if ordinal < first => {}
            Some(ordinal) => {
                let wait: &mut f64 = own.entry(ordinal).or_default();
                *wait = wait.max(seconds);
            }
            None if is_one_claim && storage.plugin == Plugin::Local => once = once.max(seconds),
            None => {
                common = common.max(seconds);
                // Its pods share a node, where set-ups of one volume queue.
                if is_one_claim && !storage.shared {
                    at_once = 1;
                }
            }
        }
    }

    // A StatefulSet goes from its last pod to its first, and a wave lasts as long as its slowest pod.
    let mut waves = BTreeMap::new();
    for (ordinal, wait) in own.into_iter().filter(|_| pods > 0) {
        let wave: &mut f64 = waves.entry((pods - 1 - (ordinal - first)) / at_once).or_default();
        *wave = wave.max(wait - common);
    }
    let seconds = f64::from(pods.div_ceil(at_once)) * common + waves.values().sum::<f64>();
    let seconds = if pods == 0 { 0.0 } else { seconds.max(once) };
    let forecasts = || exposures.iter().map(|exposure| exposure.seconds().is_some());
    Rollout {
        pods,
        at_once,
        seconds: forecasts().any(|has| has).then_some(seconds),
        complete: forecasts().all(|has| has),
    }
}

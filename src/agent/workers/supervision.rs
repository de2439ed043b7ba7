//! Telling from the work under way on a mount whether its storage answers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::kubelet::paths::SetupKey;
use crate::time::Steady;
use crate::tracker::node::{Health, Observation};
use crate::volume::Control;
use crate::volume::watch::WalkId;

/// Seconds without a finished call after which a mount counts as stalled, and as hung.
const STALLED: f64 = 2.0;
const HUNG: f64 = 10.0;
/// Tasks are checked every second. A longer gap means that the agent did not run, and nor did they.
const LONGEST_GAP: f64 = 1.5;

/// How long a task holds its volume open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// For a few stats.
    Brief,
    Long,
    /// For as long as it reads ahead of this walk.
    AheadOf(WalkId),
}

struct Task {
    key: SetupKey,
    control: Arc<Control>,
    threads: usize,
    hold: Hold,
    /// Its calls at the last check, when that was, and for how long they have not risen.
    calls: u64,
    checked: Steady,
    waited: f64,
}

#[derive(Default)]
pub struct Tasks {
    running: BTreeMap<u64, Task>,
    tickets: u64,
    /// The mounts that were not answering at the last check, each with the longest wait on it.
    unwell: BTreeMap<SetupKey, f64>,
}

impl Tasks {
    pub fn add(&mut self, key: SetupKey, threads: usize, hold: Hold, now: Steady) -> (u64, Arc<Control>) {
        self.tickets += 1;
        let control = Arc::new(Control::default());
        let task = Task { key, control: control.clone(), threads, hold, calls: 0, checked: now, waited: 0.0 };
        self.running.insert(self.tickets, task);
        (self.tickets, control)
    }

    pub fn remove(&mut self, ticket: u64) {
        self.running.remove(&ticket);
    }

    pub fn threads(&self) -> usize {
        self.running.values().map(|task| task.threads).sum()
    }

    /// The tasks that read ahead.
    pub fn readers(&self) -> impl Iterator<Item = (&SetupKey, WalkId, &Control)> {
        self.running.values().filter_map(|task| match task.hold {
            Hold::AheadOf(walk) => Some((&task.key, walk, &*task.control)),
            Hold::Brief | Hold::Long => None,
        })
    }

    /// Stops long work on mounts that hang or are about to go, and returns the news of their health.
    pub fn supervise(&mut self, now: Steady, is_leaving: impl Fn(&SetupKey) -> bool) -> Vec<Observation> {
        let mut unwell = BTreeMap::new();
        for task in self.running.values_mut() {
            let waited = task.check(now);
            if task.hold != Hold::Brief && (health(waited) == Health::Hung || is_leaving(&task.key)) {
                task.control.stop();
            }
            if health(waited) != Health::Answering {
                let longest = unwell.entry(task.key.clone()).or_insert(waited);
                *longest = waited.max(*longest);
            }
        }
        let before = std::mem::replace(&mut self.unwell, unwell);
        let keys: BTreeSet<_> = before.keys().chain(self.unwell.keys()).collect();
        let wait = |waits: &BTreeMap<SetupKey, f64>, key| waits.get(key).copied().unwrap_or(0.0);
        keys.into_iter().flat_map(|key| news(key, wait(&before, key), wait(&self.unwell, key))).collect()
    }
}

/// What it means that the longest wait on a mount has gone from `before` to `waited` seconds.
fn news(key: &SetupKey, before: f64, waited: f64) -> Vec<Observation> {
    let (was, is) = (health(before), health(waited));
    let mut news = Vec::new();
    if is != was {
        news.push(Observation::Health(key.clone(), is));
    }
    match (was, is) {
        (Health::Hung, Health::Hung) => {
            news.push(Observation::HungFor(key.clone(), (waited - before).max(0.0)))
        }
        (_, Health::Hung) => {
            tracing::warn!(pod_uid = %key.pod, volume = key.volume, "volume does not answer");
            news.push(Observation::HungFor(key.clone(), waited));
        }
        (Health::Hung, _) => tracing::info!(pod_uid = %key.pod, volume = key.volume, "volume answers again"),
        _ => {}
    }
    news
}

fn health(waited: f64) -> Health {
    match waited {
        HUNG.. => Health::Hung,
        STALLED.. => Health::Stalled,
        _ => Health::Answering,
    }
}

impl Task {
    /// Returns the seconds since it last finished a call.
    fn check(&mut self, now: Steady) -> f64 {
        let (calls, gap) = (self.control.calls(), now.since(self.checked).min(LONGEST_GAP));
        self.waited = if calls == self.calls { self.waited + gap } else { 0.0 };
        (self.calls, self.checked) = (calls, now);
        self.waited
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volume::trail::fake::at;

    fn key() -> SetupKey {
        SetupKey { pod: "pod".into(), volume: "pv".into() }
    }

    #[test]
    fn a_stuck_task_stalls_and_then_hangs_its_mount_until_it_ends() {
        let mut tasks = Tasks::default();
        let (ticket, control) = tasks.add(key(), 1, Hold::Long, at(0.0));
        let (mut changes, mut hung) = (Vec::new(), 0.0);
        for second in 1..=20 {
            for news in tasks.supervise(at(second.into()), |_| false) {
                match news {
                    Observation::Health(_, health) => changes.push((second, health)),
                    Observation::HungFor(_, seconds) => hung += seconds,
                    other => panic!("{other:?}"),
                }
            }
        }
        assert_eq!((changes, hung), (vec![(2, Health::Stalled), (10, Health::Hung)], 20.0));
        assert!(control.is_stopped());
        tasks.remove(ticket);
        assert!(matches!(
            tasks.supervise(at(21.0), |_| false)[..],
            [Observation::Health(_, Health::Answering)]
        ));
    }

    #[test]
    fn a_pause_of_the_agent_is_no_hang() {
        let mut tasks = Tasks::default();
        tasks.add(key(), 1, Hold::Brief, at(0.0));
        assert!(tasks.supervise(at(600.0), |_| false).is_empty());
    }

    #[test]
    fn only_long_work_is_stopped_when_a_mount_is_about_to_go() {
        let mut tasks = Tasks::default();
        let controls = [Hold::Brief, Hold::Long, Hold::AheadOf(WalkId::default())]
            .map(|hold| tasks.add(key(), 1, hold, at(0.0)).1);
        tasks.supervise(at(0.1), |_| true);
        assert_eq!(controls.map(|control| control.is_stopped()), [false, true, true]);
    }
}

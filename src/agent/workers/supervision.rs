//! Telling from the work under way on a mount whether its storage answers.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::kubelet::paths::SetupKey;
use crate::time::Steady;
use crate::tracker::node::Health;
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
    /// The mounts that were not answering at the last check.
    unwell: BTreeMap<SetupKey, Health>,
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

    pub fn supervise(
        &mut self,
        now: Steady,
        is_leaving: impl Fn(&SetupKey) -> bool,
    ) -> Vec<(SetupKey, Health)> {
        let mut unwell = BTreeMap::new();
        for task in self.running.values_mut() {
            let health = task.check(now);
            if task.hold != Hold::Brief && (health == Health::Hung || is_leaving(&task.key)) {
                task.control.stop();
            }
            if health != Health::Answering {
                let worst = unwell.entry(task.key.clone()).or_insert(health);
                *worst = health.max(*worst);
            }
        }
        let before = std::mem::replace(&mut self.unwell, unwell);
        let recovered =
            before.keys().filter(|key| !self.unwell.contains_key(key)).map(|key| (key, &Health::Answering));
        let changed =
            self.unwell.iter().filter(|(key, health)| before.get(key) != Some(health)).chain(recovered);
        let changes: Vec<_> = changed.map(|(key, health)| (key.clone(), *health)).collect();
        for (key, health) in &changes {
            if *health == Health::Hung {
                tracing::warn!(pod_uid = %key.pod, volume = key.volume, "volume does not answer");
            } else if before.get(key) == Some(&Health::Hung) {
                tracing::info!(pod_uid = %key.pod, volume = key.volume, "volume answers again");
            }
        }
        changes
    }
}

impl Task {
    fn check(&mut self, now: Steady) -> Health {
        let (calls, gap) = (self.control.calls(), now.since(self.checked).min(LONGEST_GAP));
        self.waited = if calls == self.calls { self.waited + gap } else { 0.0 };
        (self.calls, self.checked) = (calls, now);
        match self.waited {
            HUNG.. => Health::Hung,
            STALLED.. => Health::Stalled,
            _ => Health::Answering,
        }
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
        let mut changes = Vec::new();
        for second in 1..=20 {
            changes.extend(
                tasks.supervise(at(second.into()), |_| false).into_iter().map(|(_, it)| (second, it)),
            );
        }
        assert_eq!(changes, [(2, Health::Stalled), (10, Health::Hung)]);
        assert!(control.is_stopped());
        tasks.remove(ticket);
        assert_eq!(tasks.supervise(at(21.0), |_| false), [(key(), Health::Answering)]);
    }

    #[test]
    fn a_pause_of_the_agent_is_no_hang() {
        let mut tasks = Tasks::default();
        tasks.add(key(), 1, Hold::Brief, at(0.0));
        assert_eq!(tasks.supervise(at(600.0), |_| false), []);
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

//! When each volume is counted, and how fast. Pure: requests and time in, jobs out.
//!
//! A census runs in slices, between which it holds nothing open. Periodic ones share a budget of
//! directory reads. One that a running chown is waiting for is not held back, since the chown makes
//! three calls for every entry anyway. Nor is reading ahead, which keeps its own pace.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::kubelet::paths::VolumePath;
use crate::time::Steady;
use crate::tracker::node::{Need, Request, Target, VolumeId};
use crate::volume::{Census, Survey};

const SLICE_READS: u64 = 250;
const PERIODIC_THREADS: usize = 4;
const URGENT_THREADS: usize = 32;
/// The memory of one volume's survey and landmarks: 12 MiB on a node with 250 volumes.
const SURVEY_BYTES: usize = 48 << 10;

/// The interval grows in step with a census's reads past these, which caps the average load.
const CHEAP_READS: f64 = 5000.0;
const CHEAP_SHARED_READS: f64 = 60.0;
const LONGEST_INTERVAL: f64 = 7.0 * 86_400.0;
/// The share of the budget that one shared volume gets, since every node that mounts it counts it.
const SHARED_CHOWNED_SHARE: f64 = 1.0 / 25.0;
const SHARED_SHARE: f64 = 1.0 / 250.0;
/// Seconds before another try at a volume that could not be opened.
const RETRY: f64 = 5.0;
/// Seconds for which the plan of a volume that cannot be worked on is kept.
const KEPT: f64 = 90.0;

pub struct Job {
    pub volume: VolumeId,
    pub via: VolumePath,
    /// When the census or sample began, which for a census may be many slices ago.
    pub began: Steady,
    pub max_threads: usize,
    pub work: Work,
}

pub enum Work {
    /// A slice of a census, with the most reads that it may make.
    Count(Box<Survey>, Option<u64>),
    Sample(Arc<Census>, Option<u32>),
    ReadAhead(Box<Survey>, Target),
}

/// How a job came out, as far as the schedule cares.
pub enum Outcome {
    Paused(Box<Survey>),
    Counted,
    /// Reading ahead came to its end without a count.
    Uncounted,
    Sampled,
    Failed,
}

pub struct Schedule {
    interval: f64,
    /// Reads a second.
    budget: f64,
    /// When the budget has room again.
    ready: Steady,
    plans: BTreeMap<VolumeId, Plan>,
    random: fastrand::Rng,
}

#[derive(Default)]
struct Plan {
    /// When the next periodic census is to begin.
    due: Steady,
    /// The volume's own pace allows no periodic job before this.
    paced: Steady,
    /// Nor any job before this.
    retry: Steady,
    /// The census under way: where it stands (unless a job has it), when it began, and its reads so far.
    survey: Option<Box<Survey>>,
    began: Steady,
    reads: u64,
    job: Option<Running>,
    needed: Steady,
}

#[derive(Clone, Copy)]
struct Running {
    /// Reads taken from the budget in advance; none for an urgent job.
    reserved: u64,
    /// Reads a second, for a shared volume.
    shared_pace: Option<f64>,
}

impl Schedule {
    pub fn new(interval: f64, budget: u32, seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self { interval, budget: budget.into(), ready: Steady::default(), plans: BTreeMap::new(), random }
    }

    /// The jobs to start now, and when there may be another.
    pub fn jobs(&mut self, mut requests: Vec<Request<'_>>, now: Steady) -> (Vec<Job>, Steady) {
        for request in &requests {
            if !self.plans.contains_key(request.id) {
                self.plans.insert(request.id.clone(), Plan::default());
            }
            self.plans.get_mut(request.id).expect("just made").needed = now;
        }
        self.plans.retain(|_, plan| plan.job.is_some() || now - plan.needed < KEPT);
        // The longest wait goes first, so that a large volume does not starve the others.
        requests
            .sort_by_key(|request| (!matches!(request.need, Need::Sample(_)), self.plans[request.id].paced));
        let (mut jobs, mut wake) = (Vec::new(), Steady::MAX);
        for request in requests {
            match self.earliest(&request) {
                Some(earliest) if earliest <= now => jobs.push(self.start(&request, now)),
                Some(earliest) => wake = wake.min(earliest),
                None => {}
            }
        }
        (jobs, wake)
    }

    /// `None` while the volume has a job.
    fn earliest(&self, request: &Request<'_>) -> Option<Steady> {
        let plan = self.plans.get(request.id).filter(|plan| plan.job.is_none())?;
        let earliest = match request.need {
            Need::ReadAhead(_) | Need::CountNow { .. } => Steady::default(),
            Need::Sample(_) => self.ready,
            Need::Recount if plan.survey.is_none() => plan.due.max(plan.paced).max(self.ready),
            Need::FirstCount | Need::Recount => plan.paced.max(self.ready),
        };
        Some(earliest.max(plan.retry))
    }

    fn start(&mut self, request: &Request<'_>, now: Steady) -> Job {
        let plan = self.plans.get_mut(request.id).expect("requested volumes have plans");
        let (reserved, max_threads) = match request.need {
            Need::ReadAhead(_) | Need::CountNow { .. } => (0, URGENT_THREADS),
            _ => (SLICE_READS.min(self.budget as u64).max(1), PERIODIC_THREADS),
        };
        let share = if request.fs_group.is_some() { SHARED_CHOWNED_SHARE } else { SHARED_SHARE };
        plan.job = Some(Running { reserved, shared_pace: request.shared.then_some(self.budget * share) });
        self.ready = self.ready.max(now) + reserved as f64 / self.budget;
        let job = |began, work| Job {
            volume: request.id.clone(),
            via: request.via.clone(),
            began,
            max_threads,
            work,
        };
        match request.need {
            Need::Sample(census) => return job(now, Work::Sample(census.clone(), request.fs_group)),
            Need::CountNow { after } if plan.began < after => plan.survey = None,
            // A census that has begun has not kept to the walker's order.
            Need::ReadAhead(_) => plan.survey = None,
            _ => {}
        }
        let survey = plan.survey.take().unwrap_or_else(|| {
            (plan.began, plan.reads) = (now, 0);
            Box::new(Survey::within(SURVEY_BYTES))
        });
        match request.need {
            Need::ReadAhead(target) => job(plan.began, Work::ReadAhead(survey, target)),
            _ => job(plan.began, Work::Count(survey, (reserved > 0).then_some(reserved))),
        }
    }

    pub fn finished(&mut self, volume: &VolumeId, outcome: Outcome, reads: u64, now: Steady) {
        let Some(plan) = self.plans.get_mut(volume) else { return };
        let Some(Running { reserved, shared_pace }) = plan.job.take() else { return };
        plan.reads += reads;
        plan.paced = now;
        if reserved > 0 {
            self.ready = self.ready + (reads as f64 - reserved as f64) / self.budget;
        }
        match outcome {
            Outcome::Paused(survey) => {
                plan.survey = Some(survey);
                plan.paced = now + shared_pace.map_or(0.0, |pace| reads as f64 / pace);
            }
            Outcome::Counted | Outcome::Sampled if plan.survey.is_none() => {
                let cheap = if shared_pace.is_some() { CHEAP_SHARED_READS } else { CHEAP_READS };
                let interval = (self.interval * (plan.reads as f64 / cheap).max(1.0)).min(LONGEST_INTERVAL);
                plan.due = now + interval * (0.75 + self.random.f64() / 2.0);
            }
            Outcome::Counted | Outcome::Uncounted | Outcome::Sampled => {}
            Outcome::Failed => plan.retry = now + RETRY,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs volumes whose censuses take these reads for `seconds`. Returns each job's volume, time and reads.
    fn simulate(
        costs: &[u64],
        shared: bool,
        urgent: bool,
        seconds: f64,
        seed: u64,
    ) -> Vec<(usize, f64, u64)> {
        let ids: Vec<_> = (0..costs.len()).map(|n| VolumeId(n.to_string(), None)).collect();
        let (via, _) = VolumePath::parse("u/volumes/kubernetes.io~fc/v").unwrap();
        let mut schedule = Schedule::new(600.0, 500, seed);
        let start = Steady::from_parts(1_800_000_000, 0);
        let (mut now, mut left, mut counted, mut log) =
            (start, costs.to_vec(), vec![false; costs.len()], Vec::new());
        while now - start < seconds {
            let need = |(id, &counted): (_, &bool)| Request {
                id,
                via: &via,
                shared,
                fs_group: None,
                need: match (counted, urgent) {
                    (true, _) => Need::Recount,
                    (false, true) => Need::CountNow { after: start },
                    (false, false) => Need::FirstCount,
                },
            };
            let (jobs, wake) = schedule.jobs(ids.iter().zip(&counted).map(need).collect(), now);
            now = if jobs.is_empty() { wake.min(now + 30.0) } else { now + 0.01 };
            for Job { volume, work, .. } in jobs {
                let Work::Count(survey, max_reads) = work else { panic!("no sample was needed") };
                let n: usize = volume.0.parse().unwrap();
                let reads = left[n].min(max_reads.unwrap_or(u64::MAX));
                left[n] -= reads;
                let outcome = if left[n] > 0 { Outcome::Paused(survey) } else { Outcome::Counted };
                if left[n] == 0 {
                    (left[n], counted[n]) = (costs[n], true);
                }
                schedule.finished(&volume, outcome, reads, now);
                log.push((n, now - start, reads));
            }
        }
        log
    }

    fn reads(log: &[(usize, f64, u64)]) -> u64 {
        log.iter().map(|(.., reads)| reads).sum()
    }

    #[test]
    fn volumes_share_the_budget_and_a_small_one_is_not_kept_waiting() {
        let log = simulate(&[1_000_000, 1_000_000, 10], false, false, 100.0, 1);
        assert!((45_000..=50_500).contains(&reads(&log)), "{}", reads(&log));
        assert!(log.iter().any(|&(volume, at, _)| volume == 2 && at < 2.0));
    }

    #[test]
    fn a_running_chown_is_counted_at_once() {
        assert_eq!(simulate(&[1_000_000], false, true, 1.0, 1), [(0, 0.01, 1_000_000)]);
    }

    #[test]
    fn reading_ahead_begins_a_new_census_at_once_and_a_plain_one_goes_on_from_it() {
        let (id, (via, _)) =
            (VolumeId("v".into(), None), VolumePath::parse("u/volumes/kubernetes.io~fc/v").unwrap());
        let (mut schedule, start) = (Schedule::new(600.0, 1, 1), Steady::from_parts(1_800_000_000, 0));
        let target =
            Target { walk: Default::default(), earliest: start, manner: crate::volume::Manner::Eager };
        let needs = [Need::FirstCount, Need::ReadAhead(target), Need::CountNow { after: start }];
        let mut began = Vec::new();
        for (need, now) in needs.into_iter().zip([start, start + 1.0, start + 2.0]) {
            let request = Request { id: &id, via: &via, shared: false, fs_group: None, need };
            began.push(schedule.jobs(vec![request], now).0[0].began - start);
            schedule.finished(&id, Outcome::Paused(Box::default()), 1000, now);
        }
        assert_eq!(began, [0.0, 1.0, 1.0]);
    }

    #[test]
    fn censuses_are_jittered_and_rarer_for_a_costly_volume() {
        let second = |seed| simulate(&[10], false, false, 800.0, seed)[1].1;
        assert!((0..20).map(second).all(|at| (450.0..751.0).contains(&at)));
        assert_ne!(second(1), second(2));
        let day = reads(&simulate(&[100_000], false, false, 86_400.0, 1));
        assert!((500_000..=1_000_000).contains(&day), "{day}");
    }

    #[test]
    fn a_shared_volume_gets_two_reads_a_second_at_first_and_a_tenth_of_one_on_average() {
        assert!(reads(&simulate(&[10_000], true, false, 1000.0, 1)) <= 2250);
        let month = 30.0 * 86_400.0;
        let average = reads(&simulate(&[10_000], true, false, month, 1)) as f64 / month;
        assert!((0.05..0.11).contains(&average), "{average}");
    }
}

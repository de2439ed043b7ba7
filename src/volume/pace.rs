//! How many threads a traversal deserves.
//!
//! Cached directories keep one thread a core busy, and more only get in the way. A thread that waits
//! for storage nine tenths of the time leaves room on its core for nine more. So threads report how
//! their time divides, and there are as many as it takes to fill the cores.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::frontier::Frontier;
use super::queue::Place;
use super::waits::Effort;

/// A thread reports after this much work. A small tree is done before that, and needs no second thread.
const REPORT_EVERY: Duration = Duration::from_micros(250);

/// Waiting for a core looks like waiting for storage. Aiming below full use keeps that from feeding itself.
const CORE_USE: f64 = 0.7;

/// The weight that earlier reports keep at each new one.
const MEMORY: f64 = 0.97;

/// Beyond twelve, threads that never wait mostly contend for the kernel's locks and ours.
static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(12));

/// A thread to work on a volume. Nothing that it does recurses.
pub fn thread() -> std::thread::Builder {
    std::thread::Builder::new().name("volume".into()).stack_size(256 << 10)
}

/// Decides how many threads work.
pub trait Throttle: Send {
    /// With 0 they all wait, until someone calls `Crew::recruit`.
    fn threads(&self) -> usize;

    /// Is told of each task once it is settled.
    fn record(&mut self, report: TaskReport, frontier: &mut Frontier);

    /// The system gives no more than `threads`.
    fn cap(&mut self, threads: usize);
}

/// How a task went.
#[derive(Clone, Copy, Debug)]
pub struct TaskReport {
    /// Its thread's time since the last report that had any. A slow task always has it.
    pub effort: Option<Effort>,
    /// The seconds that it waited for the storage, if it did.
    pub cold: Option<f64>,
    pub place: Place,
}

/// Measures the thread that made it.
#[derive(Debug)]
pub struct Gauge {
    worked: Duration,
    running: f64,
    sleeps: libc::c_long,
    blocks: libc::c_long,
}

impl Gauge {
    pub fn start() -> Self {
        let running = clock_gettime(ClockId::ThreadCPUTime);
        // SAFETY: `rusage` is plain integers, for which zero is valid, and the call writes only to it.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
            usage
        };
        Self {
            worked: Duration::ZERO,
            running: running.tv_sec as f64 + running.tv_nsec as f64 / 1e9,
            sleeps: usage.ru_nvcsw,
            blocks: usage.ru_inblock,
        }
    }

    pub fn measure<T>(&mut self, task: impl FnOnce() -> T) -> (T, Option<Effort>) {
        let start = Instant::now();
        let result = task();
        self.worked += start.elapsed();
        (result, (self.worked >= REPORT_EVERY).then(|| self.report()))
    }

    fn report(&mut self) -> Effort {
        let before = std::mem::replace(self, Self::start());
        let running = self.running - before.running;
        // A thread that never slept was only kept off a busy or throttled core, which more threads cannot cure.
        let slept = self.sleeps > before.sleeps;
        Effort {
            running,
            waiting: if slept { (before.worked.as_secs_f64() - running).max(0.0) } else { 0.0 },
            blocks: self.blocks - before.blocks,
        }
    }
}

#[derive(Debug)]
pub struct Pace {
    limit: usize,
    recent: Effort,
    threads: usize,
}

impl Pace {
    pub fn new(limit: usize) -> Self {
        Self { limit: limit.max(1), recent: Effort::default(), threads: 1 }
    }

    fn weigh(&mut self, effort: Effort) {
        let Effort { running, waiting, .. } = &mut self.recent;
        *running = *running * MEMORY + effort.running;
        *waiting = *waiting * MEMORY + effort.waiting;
        let per_core = 1.0 + CORE_USE * *waiting / running.max(1e-6);
        self.threads = self.limit.min((*CORES as f64 * per_core) as usize);
    }
}

impl Throttle for Pace {
    fn threads(&self) -> usize {
        self.threads
    }

    fn record(&mut self, report: TaskReport, frontier: &mut Frontier) {
        if let Some(effort) = report.effort {
            self.weigh(effort);
        }
        if self.recent.is_mostly_waiting() && frontier.waits.want_a_lull() {
            self.threads = 1;
        }
    }

    fn cap(&mut self, threads: usize) {
        (self.limit, self.threads) = (threads, self.threads.min(threads));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_rise_and_fall_with_waiting() {
        let mut pace = Pace::new(64);
        assert_eq!(pace.threads(), 1);
        let cached = Effort { running: 0.001, waiting: 0.0, blocks: 0 };
        pace.weigh(cached);
        assert_eq!(pace.threads(), *CORES);
        pace.weigh(Effort { running: 0.0001, waiting: 0.2, blocks: 0 });
        assert_eq!(pace.threads(), 64);
        (0..500).for_each(|_| pace.weigh(cached));
        assert_eq!(pace.threads(), *CORES);
    }

    #[test]
    fn threads_that_only_wait_for_each_other_thin_out() {
        let mut pace = Pace::new(128);
        pace.weigh(Effort { running: 0.0001, waiting: 0.1, blocks: 0 });
        for _ in 0..3000 {
            let queued = pace.threads() as f64 / *CORES as f64 - 1.0;
            pace.weigh(Effort { running: 0.001, waiting: 0.001 * queued, blocks: 0 });
        }
        assert_eq!(pace.threads(), *CORES);
    }

    #[test]
    fn a_sleep_counts_as_waiting() {
        let ((), effort) = Gauge::start().measure(|| std::thread::sleep(Duration::from_millis(20)));
        assert!(effort.is_some_and(Effort::is_mostly_waiting));
    }
}

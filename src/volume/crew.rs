//! The threads of the one traversal, under census, reading ahead, drift and repair.
//!
//! Threads share a [`Frontier`] behind one lock. Each takes a task, makes its system calls without the
//! lock, and settles the outcome. Everything known about the walk is then in the frontier as relative
//! paths and directory offsets, and descriptors are only a cache. That is what lets a walk pause after
//! any read, hold nothing on the volume, and go on later through any mount of it.
//!
//! The exception is a filesystem that cannot resume a listing. There a slice runs on until no directory is
//! half read. A stop still lets go at once, and such a directory is then listed again up to where it was.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, Once};
use std::thread::Scope;
use std::time::Instant;

use rustix::io::Errno;

use super::frontier::Frontier;
use super::listing::Listing;
use super::pace::{self, Gauge, TaskReport, Throttle};
use super::queue::Place;
use super::task::{Outcome, Tally, Task, Visitor, Worker};
use super::{Control, Root, Slice};

pub const UNPOISONED: &str = "no thread panics with the lock";

/// The threads of one slice.
pub struct Crew<'a, T> {
    root: &'a Root,
    slice: Slice,
    control: &'a Control,
    visitor: Option<&'a Visitor<'a>>,
    start: Instant,
    open: Tally,
    state: Mutex<Shift<'a, T>>,
    wake: Condvar,
}

pub struct Shift<'a, T> {
    pub frontier: &'a mut Frontier,
    pub throttle: &'a mut T,
    threads: usize,
    /// Threads that have a task.
    pub working: usize,
    /// Threads that wait to be woken, and those of them that have been.
    idle: usize,
    waking: usize,
    /// Tasks begun in this slice.
    started: u64,
    dismissed: bool,
}

impl<'a, T: Throttle> Crew<'a, T> {
    pub fn new(
        frontier: &'a mut Frontier,
        throttle: &'a mut T,
        root: &'a Root,
        slice: Slice,
        control: &'a Control,
        visitor: Option<&'a Visitor<'a>>,
    ) -> Self {
        let state = Shift {
            frontier,
            throttle,
            threads: 0,
            working: 0,
            idle: 0,
            waking: 0,
            started: 0,
            dismissed: false,
        };
        Self {
            root,
            slice,
            control,
            visitor,
            start: Instant::now(),
            open: Tally::default(),
            state: Mutex::new(state),
            wake: Condvar::new(),
        }
    }

    /// Makes the calling thread one of the crew, until the walk or the slice is over.
    pub fn join<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) {
        self.lock().threads += 1;
        self.work(scope);
    }

    /// Makes every thread end once it has settled its task.
    pub fn dismiss(&self) {
        self.lock().dismissed = true;
        self.wake.notify_all();
    }

    fn work<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) {
        let mut worker = Worker::new(self.root, self.control, self.visitor, self.open.clone());
        let mut gauge = Gauge::start();
        let mut spent = None;
        let mut next = self.next_task(self.lock());
        while let Some((state, mut task, place)) = next {
            let spare_threads = state.throttle.threads() > state.working + state.frontier.waiting();
            let share = spare_threads && state.frontier.may_divide();
            worker.listing = state.frontier.listing;
            worker.skip_since = state.frontier.skip_since();
            self.recruit(state, scope);
            // The last outcome may be all that keeps a directory open, and closing can be slow.
            drop(spent.take());
            let (mut outcome, effort) = gauge.measure(|| worker.perform(&mut task, share));
            // Each thread also owns the tally, so this leaves about two directories for each.
            if let Outcome::Read(dir) | Outcome::Divided { second_half: dir, .. } = &mut outcome
                && worker.listing != Listing::OnePass
                && Arc::strong_count(&self.open) > 32 + 3 * self.slice.max_threads
            {
                dir.fd = None;
            }
            let mut guard = self.lock();
            let state = &mut *guard;
            let cold = effort.and_then(|effort| state.frontier.waits.record(effort, state.working));
            state.working -= 1;
            state.frontier.at(place, |frontier| match outcome {
                Outcome::Failed(Errno::CANCELED) if self.control.is_stopped() => frontier.put(task),
                _ => frontier.settle(&task, &outcome, &worker.batch),
            });
            state.throttle.record(TaskReport { effort, cold, place }, state.frontier);
            self.control.set_entries(state.frontier.entries());
            spent = Some(outcome);
            next = self.next_task(guard);
        }
        self.wake.notify_all();
    }

    /// Waits for a task. There is none once the walk or the slice is over.
    fn next_task<'s>(
        &self,
        mut state: MutexGuard<'s, Shift<'a, T>>,
    ) -> Option<(MutexGuard<'s, Shift<'a, T>>, Task, Place)> {
        while !self.is_over(&state) {
            if state.vacancies() > 0 {
                let is_overtime = state.frontier.is_in_mid_listing() && self.is_spent(&state);
                let taken =
                    if is_overtime { state.frontier.take_toward_pause() } else { state.frontier.take() };
                state.working += 1;
                state.started += 1;
                return taken.map(|(task, place)| (state, task, place));
            }
            state.idle += 1;
            state = self.wake.wait(state).expect(UNPOISONED);
            state.idle -= 1;
            state.waking = state.waking.saturating_sub(1);
        }
        state.threads -= 1;
        None
    }

    pub fn is_over(&self, state: &Shift<T>) -> bool {
        self.control.is_stopped()
            || state.dismissed
            || state.frontier.waiting() + state.working == 0
            || (!state.frontier.is_in_mid_listing() && self.is_spent(state))
    }

    fn is_spent(&self, state: &Shift<T>) -> bool {
        self.slice.max_reads.is_some_and(|reads| state.started >= reads)
            || self.slice.max_time.is_some_and(|time| state.started > 0 && self.start.elapsed() >= time)
    }

    /// Gives up the lock, and wakes or starts a thread if there is work for one. That one does the same.
    pub fn recruit<'scope>(&'scope self, mut state: MutexGuard<Shift<T>>, scope: &'scope Scope<'scope, '_>) {
        let on_their_way = state.threads - state.working - state.idle + state.waking;
        if state.vacancies() <= on_their_way {
            return;
        }
        if state.idle > state.waking {
            state.waking += 1;
            drop(state);
            return self.wake.notify_one();
        }
        state.threads += 1;
        drop(state);
        self.reserve_descriptors();
        if pace::thread().spawn_scoped(scope, || self.work(scope)).is_err() {
            let mut state = self.lock();
            state.threads -= 1;
            let threads = state.threads;
            state.throttle.cap(threads);
        }
    }

    /// Once a process has threads, each doubling of its descriptor table stalls them for several
    /// milliseconds. Asking for one high descriptor grows it in a single step beforehand.
    fn reserve_descriptors(&self) {
        static RESERVED: Once = Once::new();
        RESERVED.call_once(|| {
            let highest = self.slice.max_threads.min(128) as i32 * 5 + 32;
            let _ = rustix::io::fcntl_dupfd_cloexec(self.root.fd(), highest);
        });
    }

    pub fn lock(&self) -> MutexGuard<'_, Shift<'a, T>> {
        self.state.lock().expect(UNPOISONED)
    }
}

impl<T: Throttle> Shift<'_, T> {
    /// How many more threads could take a task now.
    fn vacancies(&self) -> usize {
        let most = if self.frontier.is_full() { 1 } else { usize::MAX };
        self.throttle.threads().min(most).saturating_sub(self.working).min(self.frontier.waiting())
    }
}

//! What the main loop shares with the HTTP routes and the sender of events.

use std::sync::{Arc, Mutex, MutexGuard};

use super::metrics::{Metrics, Sources};
use crate::time::Steady;
use crate::tracker::node::Tracker;
use crate::volume::watch::Watches;

pub struct State {
    pub tracker: Tracker,
    pub metrics: Metrics,
    pub has_log: bool,
    /// `None` if they are turned off, or the node has no inotify instance to spare.
    pub watches: Option<Arc<Watches>>,
    /// The API server refuses the agent's events.
    pub events_refused: bool,
}

impl State {
    pub fn sources(&self, now: Steady) -> Sources {
        Sources {
            log: self.has_log.then_some(self.tracker.log_up()),
            api: self.tracker.api_up() && !self.events_refused,
            volumes: self.tracker.volumes_up(now),
            watches: self.watches.as_ref().is_some_and(|watches| !watches.is_exhausted()),
        }
    }
}

#[derive(Clone)]
pub struct Shared(Arc<Mutex<State>>);

impl Shared {
    pub fn new(state: State) -> Self {
        Self(Arc::new(Mutex::new(state)))
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("a panic ends the agent")
    }
}

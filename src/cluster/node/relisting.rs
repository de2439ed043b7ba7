//! A watch that lists again after every failure, because a resumed watch on a quiet node gives no sign
//! that the API is back.

use std::fmt::{Debug, Display};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::cluster::retry::{FIRST_PAUSE, Pauses};

/// An API server that is back is noticed within this long.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);

/// A watch that has lasted this long starts its pauses afresh. A list alone does not earn that: where lists
/// work and watches do not, the agent would list every second.
const STEADY: Duration = Duration::from_secs(60);

pub struct Relisting<K> {
    api: Api<K>,
    config: watcher::Config,
    /// It sends no request until it is polled.
    events: BoxStream<'static, watcher::Result<Event<K>>>,
    phase: Phase,
    pauses: Pauses,
    /// A list that was sent to a frozen server would never end, even with another server there to answer.
    list_timeout: Duration,
}

#[derive(Clone, Copy)]
enum Phase {
    Listing { from: Instant },
    Watching { since: Instant },
}

impl<K> Relisting<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    pub fn new(api: Api<K>, config: watcher::Config, list_timeout: Duration) -> Self {
        let events = watcher::watcher(api.clone(), config.clone()).boxed();
        let phase = Phase::Listing { from: Instant::now() };
        Self { api, config, events, phase, pauses: Pauses::up_to(LONGEST_PAUSE), list_timeout }
    }

    /// Whether a list has ended, and nothing has failed since.
    pub fn is_current(&self) -> bool {
        matches!(self.phase, Phase::Watching { .. })
    }

    /// The next event, or `None` for a failure. No event is lost if the future is dropped.
    pub async fn next(&mut self) -> Option<Event<K>> {
        loop {
            let item = match self.phase {
                Phase::Listing { from } => {
                    if from > Instant::now() {
                        sleep_until(from).await;
                    }
                    timeout_at(from + self.list_timeout, self.events.next()).await
                }
                Phase::Watching { .. } => Ok(self.events.next().await),
            };
            let Ok(item) = item else {
                self.start_over("the list timed out");
                return None;
            };
            match item.expect("a watcher never ends") {
                Ok(event) => {
                    if matches!(event, Event::InitDone) && !self.is_current() {
                        self.phase = Phase::Watching { since: Instant::now() };
                    }
                    return Some(event);
                }
                // An expired watch is routine, and the watcher lists again by itself.
                Err(watcher::Error::WatchError(status)) if status.code == http::StatusCode::GONE.as_u16() => {
                    sleep(Pauses::up_to(FIRST_PAUSE).take()).await;
                }
                Err(error) => {
                    self.start_over(error);
                    return None;
                }
            }
        }
    }

    /// Gives up a watch whose silence can no longer be trusted.
    pub fn distrust(&mut self, reason: impl Display) {
        if self.is_current() {
            self.start_over(reason);
        }
    }

    /// Closes the connection, and lists again after a pause.
    fn start_over(&mut self, error: impl Display) {
        tracing::warn!(%error, "cannot watch {}", K::plural(&()));
        if matches!(self.phase, Phase::Watching { since } if since.elapsed() > STEADY) {
            self.pauses = Pauses::up_to(LONGEST_PAUSE);
        }
        self.events = watcher::watcher(self.api.clone(), self.config.clone()).boxed();
        self.phase = Phase::Listing { from: Instant::now() + self.pauses.take() };
    }
}

//! Creating events: once each, at a limited rate, and through an outage of the API.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as meta, MicroTime, ObjectMeta};
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::{Draft, Reason, Reference};
use crate::agent::state::Shared;
use crate::cluster::retry::Pauses;
use crate::text::clipped;
use crate::time::{Offset, Steady, Time};

const QUEUE: usize = 512;
/// The part of the queue that standing events leave for those that tell of a chown's end.
const KEPT_FOR_ENDINGS: usize = 384;
/// Events a second, after a burst.
const RATE: f64 = 5.0;
const BURST: f64 = 25.0;
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// Seconds for which an event that is no longer due is remembered.
const MEMORY: f64 = 120.0;

pub struct Outbox {
    queue: mpsc::Sender<(Steady, Box<Draft>)>,
    /// When each event that has been queued was last due.
    posted: HashMap<u64, Steady>,
}

impl Outbox {
    pub fn new() -> (Self, mpsc::Receiver<(Steady, Box<Draft>)>) {
        let (queue, receiver) = mpsc::channel(QUEUE);
        (Self { queue, posted: HashMap::new() }, receiver)
    }

    /// Queues the events for what holds now. One that finds no room is due again at the next review.
    pub fn post_standing(&mut self, drafts: Vec<Draft>, now: Steady) {
        for draft in drafts {
            if self.posted.contains_key(&draft.id) || self.queue.capacity() > KEPT_FOR_ENDINGS {
                self.post_once(draft, now);
            }
        }
        self.posted.retain(|_, due| now - *due < MEMORY);
    }

    /// Queues an event that will not be due again. Returns false if there is no room for it.
    pub fn post_once(&mut self, draft: Draft, now: Steady) -> bool {
        let id = draft.id;
        let is_posted = self.posted.contains_key(&id) || self.queue.try_send((now, Box::new(draft))).is_ok();
        if is_posted {
            self.posted.insert(id, now);
        }
        is_posted
    }
}

pub async fn send(
    client: Client,
    node: String,
    mut queue: mpsc::Receiver<(Steady, Box<Draft>)>,
    shared: Shared,
) {
    let mut allowed = Steady::default();
    while let Some((at, draft)) = queue.recv().await {
        let api = Api::<Event>::namespaced(client.clone(), &draft.namespace);
        let event = draft.event(&node, Offset::now().wall(at));
        // A percentage is soon out of date, and would hold up the events behind it.
        let life = if draft.reason == Reason::InProgress { 60.0 } else { 3000.0 };
        let mut pauses = Pauses::up_to(LONGEST_PAUSE);
        let result = loop {
            let now = Steady::now();
            if now - at > life {
                break "dropped";
            }
            allowed = allowed.max(now - BURST / RATE) + 1.0 / RATE;
            sleep(Duration::from_secs_f64(allowed.since(now))).await;
            let answer = timeout(Duration::from_secs(15), api.create(&PostParams::default(), &event)).await;
            let error = match answer {
                Ok(Ok(_)) => break "created",
                Ok(Err(kube::Error::Api(status))) if status.is_already_exists() => break "duplicate",
                // Only a refusal by RBAC may pass. A quota or a namespace that is going must not block the rest.
                Ok(Err(kube::Error::Api(status)))
                    if status.code == 403 && status.message.contains("cannot create") =>
                {
                    shared.lock().events_refused = true;
                    status.message
                }
                Ok(Err(kube::Error::Api(status))) if matches!(status.code, 400 | 403 | 404 | 422) => {
                    tracing::warn!(
                        error = status.message,
                        reason = draft.reason.as_str(),
                        "an event was refused"
                    );
                    break "dropped";
                }
                Ok(Err(error)) => error.to_string(),
                Err(elapsed) => elapsed.to_string(),
            };
            tracing::warn!(error, reason = draft.reason.as_str(), "cannot create an event; will try again");
            sleep(pauses.take()).await;
        };
        let mut state = shared.lock();
        state.events_refused &= result == "dropped";
        state.metrics.count_event(result);
    }
}

impl Draft {
    pub(super) fn event(&self, node: &str, at: Time) -> Event {
        let reference = |subject: &Reference| ObjectReference {
            api_version: Some("v1".into()),
            kind: Some(subject.kind.into()),
            namespace: Some(self.namespace.clone()),
            name: Some(subject.name.clone()),
            uid: Some(subject.uid.clone()),
            field_path: subject.field_path.clone(),
            ..ObjectReference::default()
        };
        // kubectl orders events by `lastTimestamp`, which only this older form of the API may set.
        let second = meta::Time(at.into());
        Event {
            metadata: ObjectMeta { name: Some(self.name()), ..ObjectMeta::default() },
            type_: Some(if self.warning { "Warning" } else { "Normal" }.into()),
            reason: Some(self.reason.as_str().into()),
            action: Some("Chown".into()),
            message: Some(clipped(&self.note, 1024).into()),
            involved_object: reference(&self.regarding),
            related: self.related.as_ref().map(reference),
            event_time: Some(MicroTime(at.into())),
            first_timestamp: Some(second.clone()),
            last_timestamp: Some(second),
            reporting_component: Some("chownwatch".into()),
            reporting_instance: Some(clipped(node, 128).into()),
            ..Event::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::VolumeReport;
    use crate::volume::trail::fake::at;

    fn drafts(count: usize) -> Vec<Draft> {
        let (volume, pod) = (VolumeReport::default(), Reference::pod("db", &"uid".into()));
        (0..count).map(|n| Draft::new(&volume, pod.clone(), Reason::GroupClash, n, String::new())).collect()
    }

    #[test]
    fn a_standing_event_that_finds_the_queue_full_is_sent_later_and_once() {
        let (mut outbox, mut queue) = Outbox::new();
        let mut sent = Vec::new();
        for review in 0..10 {
            outbox.post_standing(drafts(2 * QUEUE), at(review.into()));
            sent.extend(std::iter::from_fn(|| queue.try_recv().ok()).map(|(_, draft)| *draft));
        }
        assert_eq!(sent, drafts(2 * QUEUE));
    }

    #[test]
    fn standing_events_leave_room_for_those_that_are_due_only_once() {
        let (mut outbox, _queue) = Outbox::new();
        let mut all = drafts(3 * QUEUE);
        let endings = all.split_off(2 * QUEUE);
        outbox.post_standing(all, at(0.0));
        let queued = endings.into_iter().filter(|ending| outbox.post_once(ending.clone(), at(0.0)));
        assert_eq!(queued.count(), KEPT_FOR_ENDINGS);
    }
}

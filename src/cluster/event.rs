//! An Event of either API, reduced to one shape.

use k8s_openapi::api::core::v1;

use crate::time::Time;

#[derive(Clone, Debug, Default)]
pub struct Event {
    /// Of the object that it is about.
    pub uid: String,
    pub name: String,
    pub is_warning: bool,
    pub container: Option<String>,
    /// The claim or inline volume that an agent's event is about.
    pub volume: Option<String>,
    pub reason: String,
    pub message: String,
    pub first: Time,
    pub last: Time,
}

impl From<v1::Event> for Event {
    fn from(event: v1::Event) -> Self {
        let first = (event.first_timestamp.map(|time| time.0))
            .or(event.event_time.map(|time| time.0))
            .or(event.metadata.creation_timestamp.map(|time| time.0));
        let last = (event.series.and_then(|series| Some(series.last_observed_time?.0)))
            .or(event.last_timestamp.map(|time| time.0))
            .or(first);
        let message = event.message.unwrap_or_default();
        Self {
            uid: event.involved_object.uid.unwrap_or_default(),
            name: event.involved_object.name.unwrap_or_default(),
            is_warning: event.type_.as_deref() == Some("Warning"),
            container: part(event.involved_object.field_path),
            volume: event.related.and_then(|related| part(related.field_path).or(related.name)),
            reason: event.reason.unwrap_or_default(),
            message: message.trim_start_matches("(combined from similar events): ").trim_end().to_owned(),
            first: first.map(Time::from).unwrap_or_default(),
            last: last.map(Time::from).unwrap_or_default(),
        }
    }
}

/// The name in a path such as `spec.containers{name}`.
fn part(field_path: Option<String>) -> Option<String> {
    Some(field_path?.split_once('{')?.1.trim_end_matches('}').to_owned())
}

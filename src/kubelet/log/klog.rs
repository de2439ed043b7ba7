//! One entry as the kubelet writes it: klog text or JSON.

use std::borrow::Cow;

use jiff::civil::Date;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{PodName, quoted};
use crate::time::Time;

const DAY: i64 = 86_400;

/// Every time zone is a whole number of these away from UTC.
const ZONE_STEP_SECONDS: f64 = 900.0;
const FARTHEST_ZONE_SECONDS: f64 = 14.0 * 3600.0;

pub struct Entry<'a> {
    pub stamp: Stamp,
    /// JSON entries have none.
    pub pid: Option<u32>,
    body: Body<'a>,
}

enum Body<'a> {
    Text(&'a str),
    Json(Json<'a>),
}

#[derive(Deserialize)]
struct Json<'a> {
    ts: f64,
    #[serde(borrow)]
    msg: Cow<'a, str>,
    // Other messages use these keys for values of other types.
    pod: Option<&'a RawValue>,
    path: Option<&'a RawValue>,
    err: Option<&'a RawValue>,
    #[serde(rename = "volumeName")]
    volume_name: Option<&'a RawValue>,
}

#[derive(Clone, Copy, Debug)]
pub enum Stamp {
    Exact(Time),
    /// The node's wall clock, with no year or zone.
    Local {
        month: i8,
        day: i8,
        seconds: u32,
        micros: u32,
    },
}

/// An entry's text, and the values that follow it in a structured entry.
pub struct Message<'a> {
    pub text: Cow<'a, str>,
    values: Values<'a>,
}

enum Values<'a> {
    Pairs(&'a str),
    Json(&'a Json<'a>),
}

impl<'a> Entry<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        if line.starts_with('{') {
            let json: Json = serde_json::from_str(line).ok()?;
            // Other programs log `ts` and `msg` too, but in seconds.
            let micros = (json.ts > 1e11).then(|| (json.ts * 1e3).round() as i64)?;
            let stamp = Stamp::Exact(Time::from_nanos(micros.saturating_mul(1000)));
            return Some(Self { stamp, pid: None, body: Body::Json(json) });
        }
        let (stamp, rest) = header(line)?;
        let (pid, rest) = rest.trim_start_matches(' ').split_once(' ')?;
        let (source, body) = rest.split_once(' ').unwrap_or((rest, ""));
        let pid = Some(pid.parse().ok()?);
        source.ends_with(']').then_some(Self { stamp, pid, body: Body::Text(body) })
    }

    pub fn message(&self) -> Message<'_> {
        match &self.body {
            Body::Json(json) => Message { text: json.msg.trim_end().into(), values: Values::Json(json) },
            Body::Text(body) => {
                let (text, pairs) = quoted::unquote(body).unwrap_or(((*body).into(), None));
                Message { text, values: Values::Pairs(pairs.unwrap_or_default()) }
            }
        }
    }
}

/// Splits `Lmmdd hh:mm:ss.uuuuuu` from the rest of a line.
pub fn header(line: &str) -> Option<(Stamp, &str)> {
    let (head, rest) = line.split_at_checked(21)?;
    let head = head.as_bytes();
    if !matches!(head[0], b'I' | b'W' | b'E' | b'F') || [head[5], head[8], head[11], head[14]] != *b" ::." {
        return None;
    }
    let number = |from: usize, to: usize| {
        head[from..to].iter().try_fold(0, |sum, &digit| Some(sum * 10 + char::from(digit).to_digit(10)?))
    };
    let (month, day) = (number(1, 3)? as i8, number(3, 5)? as i8);
    let seconds = number(6, 8)? * 3600 + number(9, 11)? * 60 + number(12, 14)?;
    Some((Stamp::Local { month, day, seconds, micros: number(15, 21)? }, rest))
}

impl Stamp {
    /// The stamp read as UTC, in the year that puts it nearest to `reference`.
    pub fn near(self, reference: Time) -> Option<Time> {
        let (month, day, seconds, micros) = match self {
            Self::Exact(time) => return Some(time),
            Self::Local { month, day, seconds, micros } => (month, day, seconds, micros),
        };
        let year = jiff::tz::Offset::UTC.to_datetime(reference.into()).year();
        let in_year = |year| {
            let midnight = Date::new(year, month, day).ok()?.duration_since(Date::constant(1970, 1, 1));
            Some(Time::from_parts(midnight.as_secs() + i64::from(seconds), micros * 1000))
        };
        let distance = |time: &Time| time.nanos().abs_diff(reference.nanos());
        let this_year = in_year(year).filter(|time| distance(time) < 180 * DAY as u64 * 1_000_000_000);
        // The 29th of February may lie years back.
        this_year.or_else(|| (year - 3..=year + 1).filter_map(in_year).min_by_key(distance))
    }

    /// What to add to `time`, this stamp read as UTC, given that it was written shortly before `received`.
    pub fn zone(self, time: Time, received: Time) -> Option<f64> {
        match self {
            Self::Exact(_) => Some(0.0),
            Self::Local { .. } => Some(((received - time) / ZONE_STEP_SECONDS).round() * ZONE_STEP_SECONDS)
                .filter(|offset| offset.abs() <= FARTHEST_ZONE_SECONDS),
        }
    }
}

impl Message<'_> {
    pub fn path(&self) -> Option<Cow<'_, str>> {
        self.string("path", |json| json.path)
    }

    pub fn error(&self) -> Option<Cow<'_, str>> {
        self.string("err", |json| json.err)
    }

    pub fn volume_name(&self) -> Option<Cow<'_, str>> {
        self.string("volumeName", |json| json.volume_name)
    }

    pub fn pod(&self) -> Option<PodName> {
        #[derive(Deserialize)]
        struct Reference {
            namespace: String,
            name: String,
        }
        if let Values::Json(Json { pod: Some(pod), .. }) = self.values
            && let Ok(Reference { namespace, name }) = serde_json::from_str(pod.get())
        {
            return Some(PodName { namespace: Some(namespace), name });
        }
        let pod = self.string("pod", |json| json.pod)?;
        let (namespace, name) = pod.split_once('/')?;
        Some(PodName { namespace: Some(namespace.into()), name: name.into() })
    }

    fn string(
        &self,
        key: &str,
        field: for<'j> fn(&Json<'j>) -> Option<&'j RawValue>,
    ) -> Option<Cow<'_, str>> {
        match self.values {
            Values::Pairs(pairs) => quoted::value(pairs, key),
            Values::Json(json) => serde_json::from_str(field(json)?.get()).ok(),
        }
    }
}

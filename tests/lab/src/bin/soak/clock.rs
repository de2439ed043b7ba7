//! Times, as seconds since 1970 by the node's wall clock, which the agent's log and events also use.

use std::time::{SystemTime, UNIX_EPOCH};

/// A stretch of time, or the limits of a moment that is not known exactly.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Span {
    pub from: f64,
    pub to: f64,
}

impl Span {
    pub fn until_now(from: f64) -> Self {
        Self { from, to: now() }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.from <= other.to && other.from <= self.to
    }

    pub fn contains(self, time: f64) -> bool {
        (self.from..=self.to).contains(&time)
    }
}

pub fn now() -> f64 {
    seconds(SystemTime::now())
}

pub fn seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

/// Reads a time such as `2027-01-02T19:24:56.358414Z`.
pub fn parse(text: &str) -> Option<f64> {
    let (minute, second) = text.strip_suffix('Z')?.rsplit_once(':')?;
    let fields: Vec<i32> =
        minute.split(['-', 'T', ':']).map(|field| field.parse().ok()).collect::<Option<_>>()?;
    let [year, month, day, hour, minute] = fields[..] else { return None };
    // SAFETY: `tm` holds integers and one pointer, which may be null.
    let zero: libc::tm = unsafe { std::mem::zeroed() };
    let mut calendar = libc::tm {
        tm_year: year - 1900,
        tm_mon: month - 1,
        tm_mday: day,
        tm_hour: hour,
        tm_min: minute,
        ..zero
    };
    // SAFETY: the pointer is to a live value.
    let whole_minutes = unsafe { libc::timegm(&mut calendar) };
    Some(whole_minutes as f64 + second.parse::<f64>().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_times_of_logs_and_events() {
        assert_eq!(parse("2001-09-09T01:46:40.250000Z"), Some(1_000_000_000.25));
        assert_eq!(parse("2001-09-09"), None);
    }
}

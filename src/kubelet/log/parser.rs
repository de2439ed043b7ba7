//! Turns the lines of one log into records, and leaves out those that a tenant wrote.
//!
//! The kubelet prints some of a tenant's text with its newlines, and whatever carries the log then cuts it
//! into lines that all come from the real kubelet. Such a line arrives in the same instant as the real one
//! before it, so it gives itself away unless it has the kubelet's PID and, after a file name, the time of day.

use super::klog::{Entry, Stamp};
use super::message::{self, Cut};
use super::{Line, Record, quoted};
use crate::time::Time;

/// Lines that arrive this close together may have been one write.
const BURST_SECONDS: f64 = 1.0;

/// How far stamps may run backwards, or ahead of their arrival. Threads stamp a line before they queue it.
const DISORDER_SECONDS: f64 = 2.0;

/// A line that arrives later than this after its stamp was stamped by another clock.
const LONGEST_DELAY_SECONDS: f64 = 120.0;

/// The most that file names can add to one message: two paths.
const RAW_BYTES: usize = 2 * (4096 + 256);

/// A log with no year is taken to be from the last twelve months: within half a year of this long ago.
const LOOK_BACK_SECONDS: f64 = 180.0 * 86_400.0;

/// What the carrier of a line knows about it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    pub received: Option<Time>,
    /// The process that handed the line over: the kubelet, or a supervisor.
    pub writer: Option<u32>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Parsed {
    Record(Record),
    /// A kubelet line about something else.
    Other,
    /// A line about a set-up that lacks its end.
    Cut,
    /// Not a line of the kubelet's.
    Foreign,
}

#[derive(Clone)]
pub struct Parser {
    live: bool,
    /// Gives the year to a line that has no arrival time.
    reference: Time,
    previous: Option<Previous>,
}

/// The last line that was believed.
#[derive(Clone)]
struct Previous {
    pid: u32,
    stamped: Time,
    /// Known if the stamp agreed with the line's arrival.
    zone: Option<f64>,
    origin: Origin,
    /// How much more text could still be part of a file name in it.
    raw_bytes: usize,
}

impl Parser {
    /// For lines as they are written. Where a stamp disagrees with the line's arrival, the arrival counts.
    pub fn live() -> Self {
        Self { live: true, reference: Time::default(), previous: None }
    }

    /// For a log that was saved before `now`, in any order. A stamp whose zone cannot be told is read as UTC.
    pub fn saved(now: Time) -> Self {
        Self { live: false, reference: now - LOOK_BACK_SECONDS, previous: None }
    }

    /// Goes on with another file, whose first line does not continue this one's last.
    pub fn next_file(&mut self) {
        self.previous = None;
    }

    /// Reads one line as the kubelet, or k0s on its behalf, wrote it.
    pub fn parse(&mut self, line: &str, origin: Origin) -> Parsed {
        let line = line.trim_end();
        if !line.starts_with("time=\"") {
            return self.entry(line, origin);
        }
        let from_kubelet = quoted::value(line, "component").is_some_and(|component| component == "kubelet");
        match quoted::value(line, "msg") {
            Some(line) if from_kubelet => self.entry(&line, origin),
            _ => Parsed::Foreign,
        }
    }

    fn entry(&mut self, line: &str, origin: Origin) -> Parsed {
        let Some(entry) = Entry::parse(line) else { return Parsed::Foreign };
        let Some(stamped) = entry.stamp.near(origin.received.unwrap_or(self.reference)) else {
            return Parsed::Foreign;
        };
        let (time, zone) = self.place(entry.stamp, stamped, origin.received);
        let message = entry.message();
        let found = message::recognise(&message);
        let restart = matches!(found, Ok(Some(Line::KubeletStarted)));
        if let Some(previous) = &mut self.previous
            && previous.is_continued_by(entry.pid, stamped, origin, restart, self.live)
        {
            previous.raw_bytes = previous.raw_bytes.saturating_sub(line.len());
            return Parsed::Foreign;
        }
        let raw = matches!(&found, Ok(Some(line)) if message::holds_raw_file_name(&message, line));
        let raw_bytes = if raw { RAW_BYTES } else { 0 };
        self.previous = entry.pid.map(|pid| Previous { pid, stamped, zone, origin, raw_bytes });
        self.reference = time;
        match found {
            Ok(Some(line)) => Parsed::Record(Record { time, line }),
            Ok(None) => Parsed::Other,
            Err(Cut) => Parsed::Cut,
        }
    }

    /// When the line was written, and its zone if it arrived promptly. The stamp is preferred to the
    /// arrival, which a busy journal delays.
    fn place(&self, stamp: Stamp, stamped: Time, received: Option<Time>) -> (Time, Option<f64>) {
        let Some(received) = received else { return (stamped, None) };
        let zone = stamp.zone(stamped, received);
        let time = stamped + zone.unwrap_or(0.0);
        let prompt = (-DISORDER_SECONDS..LONGEST_DELAY_SECONDS).contains(&(received - time));
        (if prompt || !self.live { time } else { received }, zone.filter(|_| prompt))
    }
}

impl Previous {
    /// Whether a line that looks like an entry is in truth more of this one.
    fn is_continued_by(
        &self,
        pid: Option<u32>,
        stamped: Time,
        origin: Origin,
        restart: bool,
        live: bool,
    ) -> bool {
        if origin.writer != self.origin.writer {
            return false;
        }
        let other_pid = pid != Some(self.pid);
        if other_pid && origin.writer == Some(self.pid) {
            return true;
        }
        let Some((before, received)) = self.origin.received.zip(origin.received) else {
            return other_pid && self.raw_bytes > 0 && !restart;
        };
        // A saved log may run newest first.
        let backwards = live && self.stamped - stamped > DISORDER_SECONDS;
        let mistimed = self.raw_bytes > 0
            && self.zone.is_some_and(|zone| backwards || stamped + zone - received > DISORDER_SECONDS);
        (received - before).abs() < BURST_SECONDS && (other_pid || mistimed)
    }
}

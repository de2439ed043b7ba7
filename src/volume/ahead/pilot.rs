//! How many threads read ahead now, given the walker, the disk and the node. It touches no volume.

use std::path::Path;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::Position;
use super::ceiling::Lease;
use super::depth::{Depth, Manner};
use super::judge::{Judge, Passage, Stance};
use super::marks::{Counts, Mark, Marks};
use crate::volume::ColdReads;
use crate::volume::frontier::Frontier;
use crate::volume::inodes::Bytes;
use crate::volume::pace::{TaskReport, Throttle};
use crate::volume::queue::Place;
use crate::volume::sign::Sign;

/// The distance, in reads from the disk. It doubles whenever the walker uses it all up while we wait.
/// The longest lasts a walker through the tenth of a second for which a CPU limit can hold us.
const SHORTEST: u64 = 128;
const LONGEST: u64 = 2048;

/// A follower goes on this long after it has run into the walker. Each time costs it a directory's memory.
const FOLLOW_EVERY: Duration = Duration::from_millis(50);
const FOLLOW_EVERY_WITHOUT_MEMORY: Duration = Duration::from_millis(500);

/// A mark that was stamped this long before we made it shows that we are catching up.
pub const BEHIND: Duration = Duration::from_millis(200);

/// Reads from the disk behind the walker that a count is worth. Each takes one away from the walker.
const MOST_REREADS: u64 = 64;

/// Tasks in a row from the cache, after which more threads would only contend for the processor.
const CACHED_RUN: u32 = 256;

#[derive(Debug)]
pub struct Pilot {
    marks: Marks,
    depth: Depth,
    judge: Judge,
    lease: Lease,
    /// What the lease allows.
    allowed: usize,
    /// What a follower has read before the walker, since the last look.
    overtaken: Bytes,
    has_memory: bool,
    counts: Counts,
    distance: u64,
    /// Whether the distance has held us back since it last grew.
    was_held: bool,
    /// Tasks since the last that needed the disk.
    cached_run: u32,
    /// When a follower ran into the walker.
    paused: Option<Instant>,
    /// The last mark that the walker passed, and its counts.
    passed: Option<(Position, Counts)>,
    rereads: u64,
    active: Instant,
}

impl Pilot {
    pub fn new(manner: Manner, lease: Lease, now: Instant) -> Self {
        Self {
            marks: Marks::default(),
            depth: Depth::new(manner),
            judge: Judge::new(),
            lease,
            allowed: 0,
            overtaken: Bytes::default(),
            has_memory: true,
            counts: Counts::default(),
            distance: SHORTEST,
            was_held: false,
            cached_run: 0,
            paused: None,
            passed: None,
            rereads: 0,
            active: now,
        }
    }

    fn stance(&self) -> Stance {
        if self.has_memory { self.judge.stance() } else { Stance::Follow }
    }

    pub fn next_mark(&self) -> Option<Box<Path>> {
        self.marks.oldest().map(|mark| mark.landmark.path.clone())
    }

    /// Is done with the next mark, which showed `sign`.
    pub fn pass(&mut self, sign: Sign, disk: Option<ColdReads>, now: Instant) {
        self.active = now;
        let (Some(mark), Sign::PassedAt(ctime)) = (self.marks.pop(), sign) else { return };
        let position = Position {
            rank: mark.landmark.rank,
            is_exact: true,
            stamped: ctime.into(),
            cold_reads: disk.map(|disk| ColdReads { count: mark.counts.cold, ..disk }),
        };
        let before =
            self.passed.replace((position, mark.counts)).map(|(_, counts)| counts).unwrap_or_default();
        if mark.stance == Stance::Lead && ctime + BEHIND < mark.made {
            self.rereads += mark.counts.cold_in_line - before.cold_in_line;
            return self.judge.start_over();
        }
        self.rereads = 0;
        if mark.stance == self.judge.stance() {
            let passage = Passage {
                at: ctime.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
                rank: mark.landmark.rank,
                directories: mark.landmark.directories,
                cold_reads: mark.counts.cold,
            };
            self.judge.record(passage, disk.map_or(0.0, |disk| disk.seconds_each));
        } else {
            self.judge.start_over();
        }
    }

    /// Follows a look at the walker, with `working` reads in flight.
    pub fn adjust(&mut self, working: usize, added: Bytes, now: Instant) {
        // What was in the cache already is charged to someone else.
        let is_ours = self.stance() == Stance::Lead && self.cached_run < CACHED_RUN;
        let overtaken = std::mem::take(&mut self.overtaken);
        self.has_memory = self.lease.pin(if is_ours { added } else { overtaken }, now);
        let pause = if self.has_memory { FOLLOW_EVERY } else { FOLLOW_EVERY_WITHOUT_MEMORY };
        if self.paused.is_some_and(|since| now - since >= pause) {
            self.paused = None;
        }
        if self.stance() == Stance::Follow {
            (self.distance, self.was_held) = (SHORTEST, false);
        } else if self.is_far_enough() {
            self.was_held = true;
        } else if self.was_held && self.marks.lead(self.counts.cold) < self.distance / 4 {
            (self.distance, self.was_held) = ((self.distance * 2).min(LONGEST), false);
        }
        let wanted = match self.stance() {
            _ if self.is_far_enough() && self.idle_for(now) >= FOLLOW_EVERY => 0,
            Stance::Lead => self.depth.reads(),
            Stance::Follow => 1,
        };
        self.allowed = self.lease.renew(wanted, working);
        // Waiting for a share of the ceiling, or for the disk, is not waiting for the walker.
        if working > 0 || !self.is_far_enough() {
            self.active = now;
        }
    }

    fn is_far_enough(&self) -> bool {
        self.marks.lead(self.counts.cold) >= self.distance
    }

    /// How long we have been waiting for a walker that has not moved.
    pub fn idle_for(&self, now: Instant) -> Duration {
        now - self.active
    }

    pub fn walker(&self) -> Option<Position> {
        self.passed.map(|(position, _)| position)
    }

    /// Whether we are behind the walker, in a part of the tree that has left the cache.
    pub fn is_rereading(&self) -> bool {
        self.rereads > MOST_REREADS
    }
}

impl Throttle for Pilot {
    fn threads(&self) -> usize {
        if self.is_far_enough() || self.paused.is_some() {
            0
        } else if self.cached_run >= CACHED_RUN {
            self.allowed.min(1)
        } else {
            self.allowed.min(self.depth.reads())
        }
    }

    fn record(&mut self, report: TaskReport, frontier: &mut Frontier) {
        let stance = self.stance();
        self.cached_run = self.cached_run.saturating_add(1);
        if let Some(seconds) = report.cold {
            self.cached_run = 0;
            self.counts.cold += 1;
            self.counts.cold_in_line += u64::from(matches!(report.place, Place::First(_)));
            match stance {
                Stance::Lead => self.depth.record(seconds),
                Stance::Follow => {
                    self.paused = Some(Instant::now());
                    self.overtaken += Bytes::DIRECTORY;
                }
            }
        }
        if let Some(landmark) = frontier.take_mark() {
            self.marks.push(Mark { landmark, made: SystemTime::now(), stance, counts: self.counts });
        }
        frontier.mark_from(self.marks.due_at(self.counts.cold));
    }

    /// Nothing is kept: the next look at the walker tries for a thread again.
    fn cap(&mut self, threads: usize) {
        self.allowed = self.allowed.min(threads);
    }
}

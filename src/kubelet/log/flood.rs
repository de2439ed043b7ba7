//! Folds a flood of refusal lines into a few records.
//!
//! On a volume that refuses chown, the kubelet logs up to two lines for every entry.

use std::time::Duration;

use super::{Line, Record, Step};

/// Refusals are folded within fixed slices of the clock, so two copies of one log give equal records.
const SLICE_NANOS: i64 = 500_000_000;

/// Volumes that may flood at once before their records are passed on early.
const MOST_HELD: usize = 64;

#[derive(Clone, Default)]
pub struct Coalescer {
    held: Vec<Record>,
}

impl Coalescer {
    /// Passes `record` on, in order, or holds it until a later one or [`Self::flush`].
    pub fn push(&mut self, record: Record, emit: &mut impl FnMut(Record)) {
        let Line::Step { key, step: Step::Refused { count, span, cause, root: false }, .. } = &record.line
        else {
            self.flush(emit);
            return emit(record);
        };
        let slice = |record: &Record| record.time.nanos().div_euclid(SLICE_NANOS);
        if self.held.len() == MOST_HELD || self.held.first().is_some_and(|held| slice(held) != slice(&record))
        {
            self.flush(emit);
        }
        for Record { time, line } in &mut self.held {
            if let Line::Step { key: held, step, .. } = line
                && held == key
                && let Step::Refused { count: so_far, span: held_span, .. } = *step
            {
                let first = (record.time - span.as_secs_f64()).min(*time - held_span.as_secs_f64());
                *time = record.time.max(*time);
                let span = Duration::from_nanos(time.nanos().abs_diff(first.nanos()));
                *step = Step::Refused { count: so_far + count, span, cause: *cause, root: false };
                return;
            }
        }
        self.held.push(record);
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn flush(&mut self, emit: &mut impl FnMut(Record)) {
        self.held.drain(..).for_each(emit);
    }
}

//! The pauses between tries of a request.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// The first pause is at most this long.
pub const FIRST_PAUSE: Duration = Duration::from_secs(1);

/// Pauses that double up to a limit, jittered so that nodes do not return together.
#[derive(Debug)]
pub struct Pauses(ExponentialBackoff);

impl Pauses {
    pub fn up_to(longest: Duration) -> Self {
        // Jitter adds up to as much again.
        let doubling = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE / 2).with_max_delay(longest / 2);
        Self(doubling.with_jitter().without_max_times().build())
    }

    pub fn take(&mut self) -> Duration {
        self.0.next().expect("the number of tries has no limit")
    }
}

//! What a chown will cost: counts and rates in, a forecast out.

mod model;

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

pub use self::model::{Company, Model};
use crate::volume::Filesystem;
use crate::volume::trail::{Origin, Trail};

/// Where a forecast's rate came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    /// The agent timed a chown of this volume.
    Observed,
    /// Recovered from the ctimes that an earlier chown left.
    Trail,
    /// Other volumes of the storage class on this node.
    StorageClass,
    /// From the tree's shape and the storage's latency, both measured.
    Modelled,
    /// The same model, with a typical figure in place of one that could not be measured.
    Assumed,
    /// Something that only a newer agent knows.
    #[serde(other)]
    Unknown,
}

impl Basis {
    /// It follows a forecast in a sentence.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Observed => "at the rate of the last chown",
            Self::Trail => "at the rate that the files' change times show of an earlier chown",
            Self::StorageClass => "at this node's rate for the storage class",
            Self::Modelled => "estimated from the tree's shape and the storage's latency",
            Self::Assumed | Self::Unknown => "at a rate that is assumed, not measured",
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Observed => "observed",
            Self::Trail => "trail",
            Self::StorageClass => "storage-class",
            Self::Modelled => "modelled",
            Self::Assumed => "assumed",
            Self::Unknown => "unknown",
        }
    }

    /// Whether the rate is that of a real chown.
    pub fn is_timed(self) -> bool {
        matches!(self, Self::Observed | Self::Trail | Self::StorageClass)
    }
}

/// A chown too short or too small for its rate to mean anything: ctimes move in ticks of up to 10 ms.
const LEAST_SECONDS: f64 = 0.04;
const LEAST_ENTRIES: u64 = 50;

/// A freshly mounted volume costs about twice a cached one, and the next start may find either.
const MEASURED: Bounds = Bounds { low: 0.5, high: 2.0 };
/// A repeat under a running pod had everything cached, so a start will hardly be faster.
const MEASURED_CACHED: Bounds = Bounds { low: 0.75, high: 2.9 };

/// No walk gets through more entries a second than this, on a local filesystem and on any other. Each is several
/// times the fastest that has been measured or reported.
const UNBEATEN_LOCAL: f64 = 1_000_000.0;
const UNBEATEN_REMOTE: f64 = 50_000.0;

/// The seconds that any walk of this many entries must take.
pub fn shortest(entries: u64, filesystem: &Filesystem) -> f64 {
    entries as f64 / if filesystem.is_local() { UNBEATEN_LOCAL } else { UNBEATEN_REMOTE }
}

/// Factors on a forecast.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Bounds {
    low: f64,
    high: f64,
}

/// What the node had cached of a volume when a rate was measured.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cache {
    /// As at a start, which may find nothing cached.
    Cold,
    /// As under a running pod.
    Warm,
    /// As at a start that found little cached, while the agent read ahead of the kubelet.
    ReadAhead {
        /// An estimate of how many times longer the chown would have taken with no agent.
        speed_up: f64,
    },
}

impl Cache {
    fn speed_up(self) -> Option<f64> {
        match self {
            Self::ReadAhead { speed_up } => Some(speed_up),
            Self::Cold | Self::Warm => None,
        }
    }
}

/// How fast the kubelet gets through a volume's entries.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    per_second: f64,
    basis: Basis,
    cache: Cache,
    bounds: Bounds,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Forecast {
    pub seconds: f64,
    pub low_seconds: f64,
    pub high_seconds: f64,
    /// If `seconds` counts on reading ahead: what a start costs that comes before the agent, as on a new node.
    pub without_agent_seconds: Option<f64>,
    pub basis: Basis,
}

impl Rate {
    /// The rate of a chown that the agent timed, if it was long enough to tell.
    pub fn observed(entries: u64, seconds: f64, cache: Cache) -> Option<Self> {
        let bounds = match cache {
            Cache::Cold | Cache::ReadAhead { .. } => MEASURED,
            Cache::Warm => MEASURED_CACHED,
        };
        let rate = Self { per_second: entries as f64 / seconds, basis: Basis::Observed, cache, bounds };
        (entries >= LEAST_ENTRIES && seconds >= LEAST_SECONDS).then_some(rate)
    }

    pub fn from_trail(trail: &Trail) -> Option<Self> {
        let cache = if trail.origin == Origin::Repeat { Cache::Warm } else { Cache::Cold };
        Some(Self { basis: Basis::Trail, ..Self::observed(trail.entries?, trail.seconds, cache)? })
    }

    /// Which of two rates of one volume to keep: the newer, unless only the older was seen at a start.
    pub fn updated(self, newer: Self) -> Self {
        let slower = newer.per_second < self.per_second;
        if self.cache != Cache::Warm && newer.cache == Cache::Warm && !slower { self } else { newer }
    }

    pub fn basis(self) -> Basis {
        self.basis
    }

    pub fn forecast(self, entries: u64) -> Forecast {
        let seconds = entries as f64 / self.per_second;
        Forecast {
            seconds,
            low_seconds: seconds * self.bounds.low,
            high_seconds: seconds * self.bounds.high,
            without_agent_seconds: self.cache.speed_up().map(|speed_up| seconds * speed_up),
            basis: self.basis,
        }
    }
}

/// The latest rates that a node has measured for one storage class.
#[derive(Clone, Debug, Default)]
pub struct ClassRates(VecDeque<Rate>);

impl ClassRates {
    const KEPT: usize = 9;

    pub fn add(&mut self, rate: Rate) {
        self.0.truncate(Self::KEPT - 1);
        self.0.push_front(rate);
    }

    /// Of the rates that were read ahead of, if there are any: the next cold start will be, too.
    pub fn median(&self) -> Option<Rate> {
        let mut rates = Vec::from(self.0.clone());
        if rates.iter().any(|rate| rate.cache.speed_up().is_some()) {
            rates.retain(|rate| rate.cache.speed_up().is_some());
        }
        rates.sort_by(|a, b| a.per_second.total_cmp(&b.per_second));
        let middle = rates.get(rates.len().checked_sub(1)? / 2)?;
        Some(Rate { basis: Basis::StorageClass, ..*middle })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rate(per_second: u64, cache: Cache) -> Rate {
        Rate::observed(per_second, 1.0, cache).unwrap()
    }

    #[test]
    fn a_forecast_follows_the_count_within_fourfold_bounds() {
        for cache in [Cache::Cold, Cache::Warm] {
            let forecast = rate(1000, cache).forecast(4000);
            assert_eq!((forecast.seconds, forecast.basis), (4.0, Basis::Observed));
            assert!(forecast.low_seconds < 4.0 && forecast.high_seconds > 4.0);
            assert!(forecast.high_seconds <= 4.0 * forecast.low_seconds);
        }
    }

    #[test]
    fn a_chown_of_a_few_ticks_gives_no_rate() {
        assert_eq!(Rate::observed(500, 0.008, Cache::Cold), None);
        assert_eq!(Rate::observed(3, 2.0, Cache::Cold), None);
    }

    #[test]
    fn a_fast_repeat_does_not_replace_the_rate_of_a_start() {
        assert_eq!(rate(1000, Cache::Cold).updated(rate(2000, Cache::Warm)), rate(1000, Cache::Cold));
        assert_eq!(rate(1000, Cache::Cold).updated(rate(500, Cache::Warm)), rate(500, Cache::Warm));
        assert_eq!(rate(1000, Cache::Cold).updated(rate(2000, Cache::Cold)), rate(2000, Cache::Cold));
    }

    #[test]
    fn a_rate_that_was_read_ahead_of_outlasts_a_repeat_and_is_not_mixed_with_others() {
        let helped = rate(1000, Cache::ReadAhead { speed_up: 5.0 });
        assert_eq!(helped.updated(rate(2000, Cache::Warm)), helped);
        let mut class = ClassRates::default();
        for rate in [rate(100, Cache::Cold), helped, rate(100, Cache::Cold)] {
            class.add(rate);
        }
        let forecast = class.median().unwrap().forecast(1000);
        assert_eq!((forecast.seconds, forecast.without_agent_seconds), (1.0, Some(5.0)));
        assert_eq!(rate(1000, Cache::Cold).forecast(1000).without_agent_seconds, None);
    }

    #[test]
    fn a_class_has_the_median_of_its_latest_rates() {
        let mut class = ClassRates::default();
        assert_eq!(class.median(), None);
        for per_second in [50; 20].into_iter().chain([100, 200, 300, 400, 90_000, 500, 600]) {
            class.add(rate(per_second, Cache::Cold));
        }
        let forecast = class.median().unwrap().forecast(600);
        assert_eq!((forecast.seconds, forecast.basis), (2.0, Basis::StorageClass));
    }
}

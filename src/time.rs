//! Points in time, on the three clocks that the agent meets.
//!
//! | Type | Clock | Read from |
//! |---|---|---|
//! | [`Time`] | The node's wall clock, which can be stepped | The kubelet's log and files, and the API |
//! | [`Steady`] | One that is never stepped | The agent's own observations |
//! | [`StorageTime`] | The storage's, which can be off by any amount | A volume's entries |
//!
//! Times on different clocks cannot be compared or subtracted. An [`Offset`] converts between the first two.

use std::fmt::Debug;
use std::hash::Hash;
use std::marker::PhantomData;
use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use serde::{Serialize, Serializer};

pub trait Clock: Copy + Debug + Default + Ord + Hash {}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WallClock;
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SteadyClock;
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StorageClock;

impl Clock for WallClock {}
impl Clock for SteadyClock {}
impl Clock for StorageClock {}

pub type Time = Moment<WallClock>;
pub type Steady = Moment<SteadyClock>;
pub type StorageTime = Moment<StorageClock>;

/// File times move in ticks of up to 10 ms, so two of them can be this many seconds out.
pub const TICK: f64 = 0.02;

/// Nanoseconds since the epoch, by one clock. Spans between two are `f64` seconds.
///
/// Arithmetic saturates, because file times are a tenant's to choose.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment<C>(i64, PhantomData<C>);

impl<C> Moment<C> {
    pub const MAX: Self = Self::from_nanos(i64::MAX);

    pub const fn from_nanos(nanos: i64) -> Self {
        Self(nanos, PhantomData)
    }

    pub const fn from_parts(seconds: i64, nanos: u32) -> Self {
        Self::from_nanos(seconds.saturating_mul(1_000_000_000).saturating_add(nanos as i64))
    }

    pub const fn nanos(self) -> i64 {
        self.0
    }

    /// Seconds from `earlier` to this time, or 0 if they are the other way round.
    pub fn since(self, earlier: Self) -> f64 {
        (self - earlier).max(0.0)
    }
}

impl Time {
    pub fn now() -> Self {
        SystemTime::now().into()
    }
}

impl Steady {
    /// It reads like the wall clock until that is stepped.
    pub fn now() -> Self {
        static ORIGIN: LazyLock<(Instant, Time)> = LazyLock::new(|| (Instant::now(), Time::now()));
        Self::from_nanos(ORIGIN.1.0) + ORIGIN.0.elapsed().as_secs_f64()
    }
}

impl StorageTime {
    /// The same moment on the wall clock, if the storage takes its time from the node.
    pub fn if_local(self) -> Time {
        Time::from_nanos(self.0)
    }

    /// How much later than this the true moment can be, on a filesystem that keeps whole seconds.
    pub fn rounding(self) -> f64 {
        if self.0 % 1_000_000_000 == 0 { 1.0 } else { 0.0 }
    }
}

/// The seconds by which the wall clock is ahead of the steady clock. It changes at each step.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Offset(pub f64);

impl Offset {
    /// A smaller offset is only the time between two readings.
    const LEAST: f64 = 0.001;

    pub fn now() -> Self {
        // A thread that is preempted between two readings would see a step, but not in all of three tries.
        let tries = [(); 3].map(|()| (Steady::now(), Time::now(), Steady::now()));
        let quickest = tries.into_iter().min_by_key(|(before, _, after)| after.0 - before.0);
        let (before, wall, _) = quickest.expect("there are three tries");
        let ahead = wall - Time::from_nanos(before.0);
        Self(if ahead.abs() < Self::LEAST { 0.0 } else { ahead })
    }

    pub fn steady(self, wall: Time) -> Steady {
        Steady::from_nanos(wall.0) - self.0
    }

    pub fn wall(self, steady: Steady) -> Time {
        Time::from_nanos(steady.0) + self.0
    }
}

/// A moment that is known only to lie between two others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    pub from: Steady,
    pub to: Steady,
}

impl Window {
    pub fn at(moment: Steady) -> Self {
        Self { from: moment, to: moment }
    }

    /// A `from` that is later than `to` is taken to be wrong.
    pub fn new(from: Steady, to: Steady) -> Self {
        Self { from: from.min(to), to }
    }

    pub fn width(self) -> f64 {
        self.to - self.from
    }

    pub fn middle(self) -> Steady {
        self.from + self.width() / 2.0
    }

    pub fn earlier_by(self, seconds: f64) -> Self {
        Self { from: self.from - seconds, to: self.to - seconds }
    }

    /// The moment in this window that is nearest to `moment`.
    pub fn nearest(self, moment: Steady) -> Steady {
        moment.clamp(self.from, self.to)
    }

    /// The part that `other` agrees with. `None` if the two are more than `slack` seconds apart.
    pub fn narrowed(self, other: Self, slack: f64) -> Option<Self> {
        let agree = other.from <= self.to + slack && other.to >= self.from - slack;
        agree.then(|| Self { from: self.nearest(other.from), to: self.nearest(other.to) })
    }
}

impl<C> Debug for Moment<C> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{:09}", self.0.div_euclid(1_000_000_000), self.0.rem_euclid(1_000_000_000))
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self::from_nanos(since.as_nanos().try_into().unwrap_or(i64::MAX))
    }
}

impl From<jiff::Timestamp> for Time {
    fn from(time: jiff::Timestamp) -> Self {
        Self::from_nanos(time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }
}

impl From<Time> for jiff::Timestamp {
    fn from(time: Time) -> Self {
        Self::UNIX_EPOCH + jiff::SignedDuration::from_nanos(time.0)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        jiff::Timestamp::from(*self).serialize(serializer)
    }
}

impl<C> Sub for Moment<C> {
    type Output = f64;

    fn sub(self, other: Self) -> f64 {
        jiff::SignedDuration::from_nanos(self.0.saturating_sub(other.0)).as_secs_f64()
    }
}

fn nanos(seconds: f64) -> i64 {
    (seconds * 1e9).round() as i64
}

impl<C> Add<f64> for Moment<C> {
    type Output = Self;

    fn add(self, seconds: f64) -> Self {
        Self::from_nanos(self.0.saturating_add(nanos(seconds)))
    }
}

impl<C> Sub<f64> for Moment<C> {
    type Output = Self;

    fn sub(self, seconds: f64) -> Self {
        self.add(-seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_dated_past_the_range_saturates() {
        let far = Time::from_parts(i64::MAX, 999);
        assert_eq!(far + 1.0, Time::MAX);
        assert!(Time::from_parts(i64::MIN, 0) - far < 0.0);
        assert_eq!(Time::from(jiff::Timestamp::from(far)), far);
    }

    #[test]
    fn a_window_is_narrowed_only_by_one_that_agrees_with_it() {
        let window = |from, to| Window::new(Steady::default() + from, Steady::default() + to);
        assert_eq!(window(1.0, 5.0).narrowed(window(4.0, 9.0), 0.0), Some(window(4.0, 5.0)));
        assert_eq!(window(1.0, 5.0).narrowed(window(5.5, 9.0), 1.0), Some(window(5.0, 5.0)));
        assert_eq!(window(1.0, 5.0).narrowed(window(5.5, 9.0), 0.1), None);
    }
}

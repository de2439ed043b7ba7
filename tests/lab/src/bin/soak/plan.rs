//! Everything that the seed decides.

use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;
use lab::slowfs::Stamps;

/// Enough starts on one volume for its forecasts to be tried, and few enough for many scenarios in a run.
const STARTS_PER_SCENARIO: RangeInclusive<usize> = 3..=8;
/// Over the second that makes a walk count as missed, and short enough for 500 starts in ten minutes.
const WALK_MILLIS: RangeInclusive<u64> = 1100..=2400;
/// Slow enough that a walk costs little processor time.
const LATENCY_MILLIS: RangeInclusive<u64> = 2..=6;
/// A disk is walked at full speed, so a walk of a second would take a core from the other lanes.
const DISK_ENTRIES: u64 = 5000;
/// From a part of one walk to 11 minutes.
const SKEW_SECONDS: [i64; 8] = [-660, -30, -2, -1, 1, 2, 30, 660];
const SLOW_PUBLISH_MILLIS: RangeInclusive<u64> = 300..=1500;
/// The rest between an application's operations: from a few dozen a second to a few.
const REST_MILLIS: [u64; 3] = [25, 100, 300];
/// Counted from the creation of the pods. Their walks begin after about half a second.
const DURING_MILLIS: RangeInclusive<u64> = 700..=2200;
/// From a part of one walk to longer than any.
const PAUSE_MILLIS: RangeInclusive<u64> = 300..=3000;
/// The timer does not tell local volumes apart, so only this lane has them.
const LOCAL_LANE: usize = 0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Mix {
    /// Everything that the kubelet meets
    Full,
    /// The same, and each pod has an init container that walks, or does something like it
    Containers,
    /// Idle slow volumes that keep stamps, with true clocks and no disturbances: a check of the judge itself
    Quiet,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Plugin {
    /// A CSI driver that leaves the chown to the kubelet.
    Csi,
    Local,
    /// A CSI driver that takes the group over from the kubelet, and changes nothing.
    MountGroup,
    /// The same, but it chowns every entry itself while it publishes.
    MountGroupChowning,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Medium {
    Slow { latency: Duration, stamps: Stamps, skew_seconds: i64 },
    Disk,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    Always,
    OnRootMismatch,
}

/// What an application does to the first and last entries of the walk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Habit {
    Rename,
    Append,
    Link,
    Delete,
}

/// What an init container does to the volume. None changes a group, or takes a mode bit away.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Init {
    Chown,
    Chmod,
    Xargs,
    Unpack,
    Touch,
    Wait,
}

impl Init {
    const ALL: [Self; 6] = [Self::Chown, Self::Chmod, Self::Xargs, Self::Unpack, Self::Touch, Self::Wait];

    pub fn walks(self) -> bool {
        matches!(self, Self::Chown | Self::Chmod | Self::Xargs)
    }

    /// It runs in the volume's root. `$B` keeps the agent from reading it off the spec.
    pub fn script(self) -> &'static str {
        match self {
            Self::Chown => "${B}chown -R 7 .",
            Self::Chmod => "${B}chmod -R u+r .",
            Self::Xargs => "${B}find . | ${B}xargs ${B}chown 7",
            Self::Unpack => "tar -cf /dev/shm/all.tar * && tar -xf /dev/shm/all.tar",
            Self::Touch => "find . -type f | xargs touch -c",
            Self::Wait => "sleep 1.5",
        }
    }
}

/// One volume and its workload.
#[derive(Debug, Clone, PartialEq)]
pub struct Scenario {
    pub claim: String,
    pub plugin: Plugin,
    pub medium: Medium,
    pub entries: u64,
    pub policy: Policy,
    pub publish_delay: Duration,
    /// Empty for an idle application.
    pub habits: Vec<Habit>,
    pub rest: Duration,
    pub init: Option<Init>,
    /// For the shape of the tree and the application's choices.
    pub seed: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Update {
    /// The new pod starts while the old one runs.
    Rolling,
    Recreate,
}

/// What a pod does to the volume's root once it runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RootUse {
    Leave,
    /// `chmod 0700`, as PostgreSQL does. It defeats `OnRootMismatch`.
    Reset,
}

/// One lane's part in one round.
#[derive(Debug, Clone, PartialEq)]
pub struct Turn {
    pub scenario: Scenario,
    pub update: Update,
    pub root_use: RootUse,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Upset {
    RestartAgent,
    PauseAgent(Duration),
    /// The new kubelet logs at the other verbosity.
    RestartKubelet,
    PauseKubelet(Duration),
}

/// When an upset strikes, against the round's walks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Before,
    During(Duration),
    After,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Round {
    /// By lane.
    pub turns: Vec<Turn>,
    pub disturbance: Option<(Upset, Moment)>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Plan {
    pub lanes: usize,
    /// The first kubelet's `--v`.
    pub verbosity: u8,
    pub rounds: Vec<Round>,
}

impl Plan {
    /// A longer plan begins with the shorter one of the same seed, lanes and mix.
    pub fn new(seed: u64, starts: usize, lanes: usize, mix: Mix) -> Self {
        let random = &mut Rng::with_seed(seed);
        let verbosity = pick(random, &[0, 2]);
        let mut upcoming: Vec<Vec<Turn>> = vec![Vec::new(); lanes];
        let (mut rounds, mut disturbances) = (Vec::new(), Vec::new());
        for round in 0..starts.div_ceil(lanes) {
            let mut turns = Vec::new();
            for (lane, upcoming) in upcoming.iter_mut().enumerate() {
                if upcoming.is_empty() {
                    let scenario = Scenario::draw(random, lane, round, mix);
                    *upcoming = scenario.turns(random, mix);
                }
                turns.push(upcoming.remove(0));
            }
            if mix != Mix::Quiet && disturbances.is_empty() {
                disturbances = deck(random);
            }
            rounds.push(Round { turns, disturbance: disturbances.pop().flatten() });
        }
        Self { lanes, verbosity, rounds }
    }
}

impl Scenario {
    fn draw(random: &mut Rng, lane: usize, round: usize, mix: Mix) -> Self {
        let latency = millis(random, LATENCY_MILLIS);
        // The kubelet makes two slow calls for each entry.
        let entries = millis(random, WALK_MILLIS).div_duration_f64(2 * latency) as u64;
        let quiet = Self {
            claim: format!("lane{lane}-from{round}"),
            plugin: if lane == LOCAL_LANE { Plugin::Local } else { Plugin::Csi },
            medium: Medium::Slow { latency, stamps: Stamps::Always, skew_seconds: 0 },
            entries,
            policy: pick(random, &[Policy::Always, Policy::Always, Policy::OnRootMismatch]),
            publish_delay: Duration::ZERO,
            habits: Vec::new(),
            rest: Duration::from_millis(pick(random, &REST_MILLIS)),
            init: None,
            seed: random.u64(..),
        };
        match mix {
            Mix::Quiet => quiet,
            Mix::Full => quiet.roughen(random, latency),
            Mix::Containers => {
                Self { init: Some(pick(random, &Init::ALL)), ..quiet.roughen(random, latency) }
            }
        }
    }

    fn roughen(mut self, random: &mut Rng, latency: Duration) -> Self {
        if self.plugin == Plugin::Csi && one_in(random, 6) {
            self.plugin = pick(random, &[Plugin::MountGroup, Plugin::MountGroupChowning]);
        }
        if self.plugin != Plugin::Local && one_in(random, 4) {
            self.publish_delay = millis(random, SLOW_PUBLISH_MILLIS);
        }
        let stamps = pick(random, &[Stamps::Always, Stamps::OnChange]);
        let skew_seconds = if one_in(random, 3) { pick(random, &SKEW_SECONDS) } else { 0 };
        self.medium = Medium::Slow { latency, stamps, skew_seconds };
        if one_in(random, 10) {
            (self.medium, self.entries) = (Medium::Disk, DISK_ENTRIES);
        }
        let habits = [Habit::Rename, Habit::Append, Habit::Link, Habit::Delete];
        self.habits = habits.into_iter().filter(|_| one_in(random, 3)).collect();
        self
    }

    fn turns(&self, random: &mut Rng, mix: Mix) -> Vec<Turn> {
        let may_reset = mix != Mix::Quiet && self.policy == Policy::OnRootMismatch;
        let count = random.usize(STARTS_PER_SCENARIO);
        let turn = |index| Turn {
            scenario: self.clone(),
            update: if index > 0 && random.bool() { Update::Rolling } else { Update::Recreate },
            root_use: if may_reset && one_in(random, 3) { RootUse::Reset } else { RootUse::Leave },
        };
        (0..count).map(turn).collect()
    }

    pub fn stamps(&self) -> Stamps {
        match self.medium {
            Medium::Slow { stamps, .. } => stamps,
            Medium::Disk => Stamps::Always,
        }
    }
}

/// Every upset at every moment, shuffled, with as many calm rounds. A run deals the whole deck before the next.
fn deck(random: &mut Rng) -> Vec<Option<(Upset, Moment)>> {
    let upsets: [fn(Duration) -> Upset; 4] =
        [|_| Upset::RestartAgent, Upset::PauseAgent, |_| Upset::RestartKubelet, Upset::PauseKubelet];
    let moments: [fn(Duration) -> Moment; 4] =
        [|_| Moment::Before, Moment::During, Moment::During, |_| Moment::After];
    let mut deck = Vec::new();
    for upset in upsets {
        for moment in moments {
            deck.extend([
                None,
                Some((upset(millis(random, PAUSE_MILLIS)), moment(millis(random, DURING_MILLIS)))),
            ]);
        }
    }
    random.shuffle(&mut deck);
    deck
}

pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn one_in(random: &mut Rng, odds: u32) -> bool {
    random.u32(..odds) == 0
}

fn millis(random: &mut Rng, range: RangeInclusive<u64>) -> Duration {
    Duration::from_millis(random.u64(range))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_run_repeats_the_start_of_a_long_one() {
        let (short, long) = (Plan::new(7, 36, 6, Mix::Full), Plan::new(7, 500, 6, Mix::Full));
        assert_eq!(short.rounds, long.rounds[..6]);
        assert_ne!(short, Plan::new(8, 36, 6, Mix::Full));
    }
}

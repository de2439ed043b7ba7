//! A model of a kubelet, one claim and its applications, in simulated time.
//!
//! A [`World`] is a story, told step by step. [`Run`] plays it to a tracker, and answers the tracker's probes.

mod run;

pub use run::Run;

use std::time::Duration;

use crate::cluster::node::CensusWish;
use crate::kubelet::log::Step;
use crate::kubelet::ownership::ChangePolicy;
use crate::kubelet::refusal::Refusal;
use crate::tracker::walk::Ending;

pub const ENTRIES: u64 = 601;
/// Seconds that the kubelet takes to restart, and then to turn to each volume.
const KUBELET_START: f64 = 1.0;
const KUBELET_RESYNC: f64 = 0.2;
/// From a restart of the kubelet to its first call of the driver.
pub const UNTIL_REPUBLISH: f64 = KUBELET_START + KUBELET_RESYNC;
/// When the first pod's volume is mounted, unless its driver is slow.
pub const MOUNT: f64 = 10.0;
/// From the end of a set-up to the first container.
const SANDBOX: f64 = 0.5;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Storage {
    /// A disk of the node's.
    Local,
    #[default]
    Remote,
    /// It sets no ctime for a chown that changes nothing.
    Unstamped,
    /// It accepts every chown and changes nothing, as SMB does.
    Ignoring,
    WholeSeconds,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Driver {
    #[default]
    Plain,
    /// The kubelet leaves the group to it.
    AppliesGroup,
    /// The same, and it walks the volume once it has mounted it.
    Walks,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Log {
    #[default]
    Missing,
    /// `--v=0`
    Quiet,
    /// `--v=2`
    Verbose,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Watches {
    #[default]
    Available,
    Missing,
}

/// What an application does to an entry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Rename,
    Append,
    /// A link that is removed again.
    Link,
    /// It is deleted, and made anew.
    Replace,
    Chmod,
}

/// What befalls a walk, at a share of its entries.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Trouble {
    #[default]
    None,
    Hang {
        at: f64,
        seconds: f64,
    },
    /// The kubelet then tries again.
    Abort {
        at: f64,
    },
    Refusal(Refusal),
}

#[derive(Clone, Debug)]
pub enum Event {
    Created(ChangePolicy),
    Published,
    Mounted,
    Started,
    Unmounted,
    Visit(u64),
    /// By another node's kubelet, which no watch sees.
    RivalVisit(u64),
    Change(Change, u64),
    ResetRoot,
    Line(Step),
    KubeletStarted,
    Hang(f64),
    ClockStep(f64),
    AgentPaused(f64),
    AgentStarted,
}

/// A walk as the kubelet's timer has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Truth {
    pub pod: &'static str,
    pub began: f64,
    pub seconds: f64,
    pub ending: Ending,
}

#[derive(Clone, Debug, Default)]
pub struct Setting {
    pub storage: Storage,
    /// How far the storage's clock is ahead.
    pub skew: f64,
    /// Each file has a second name, further on.
    pub linked: bool,
    /// Other nodes mount the claim too.
    pub shared: bool,
    /// What `statfs` counts.
    pub inodes: Option<u64>,
    pub is_object_store: bool,
    /// The claim's annotation.
    pub census: Option<CensusWish>,
    /// The claim's class is `slow`.
    pub excluded_classes: Vec<String>,
    pub driver: Driver,
    /// How long the driver takes to publish.
    pub publish: f64,
    pub log: Log,
    /// How long a line takes to reach the agent.
    pub log_delay: f64,
    /// How long the API takes to say which volumes a pod has.
    pub api_delay: f64,
    pub watches: Watches,
    /// The agent asks for reading ahead. The test plays the reader.
    pub reads_ahead: bool,
}

#[derive(Clone, Debug)]
pub struct World {
    pub setting: Setting,
    /// Each with its time and its pod.
    pub events: Vec<(f64, &'static str, Event)>,
    pub walks: Vec<Truth>,
    /// How far the story has got.
    pub now: f64,
    running: Vec<(&'static str, ChangePolicy)>,
    root_matches: bool,
}

impl World {
    pub fn new(setting: Setting) -> Self {
        let events = vec![(0.0, "", Event::AgentStarted)];
        Self {
            setting,
            events,
            walks: Vec::new(),
            now: MOUNT - 1.0,
            running: Vec::new(),
            root_matches: false,
        }
    }

    /// One pod, `db`, whose walk takes `seconds`.
    pub fn with_walk(setting: Setting, seconds: f64) -> Self {
        let mut world = Self::new(setting);
        world.start("db", ChangePolicy::Always, seconds, Trouble::None);
        world
    }

    pub fn at(&mut self, time: f64, event: Event) -> &mut Self {
        self.events.push((time, "", event));
        self
    }

    fn then(&mut self, seconds: f64, pod: &'static str, event: Event) {
        self.now += seconds;
        self.events.push((self.now, pod, event));
    }

    pub fn start(&mut self, pod: &'static str, policy: ChangePolicy, seconds: f64, trouble: Trouble) {
        self.then(0.0, pod, Event::Created(policy));
        self.then(0.9, pod, Event::Line(Step::MountStarted));
        self.then(0.05, pod, Event::Published);
        self.then(0.05 + self.setting.publish, pod, Event::Mounted);
        self.set_up(pod, policy, seconds, trouble);
        self.then(SANDBOX, pod, Event::Started);
        self.running.push((pod, policy));
    }

    pub fn stop(&mut self, pod: &'static str) {
        self.running.retain(|(name, _)| *name != pod);
        self.then(0.0, pod, Event::Unmounted);
    }

    /// The kubelet sets the volume up again for each running pod in turn.
    pub fn restart_kubelet(&mut self, seconds: f64) {
        self.then(KUBELET_START, "", Event::KubeletStarted);
        for (pod, policy) in self.running.clone() {
            self.then(KUBELET_RESYNC, pod, Event::Published);
            self.now += 0.01 + self.setting.publish;
            self.set_up(pod, policy, seconds, Trouble::None);
        }
    }

    /// An application resets the root this many seconds from now, which must be before the next set-up tests it.
    pub fn reset_root(&mut self, after: f64) {
        self.root_matches = false;
        self.at(self.now + after, Event::ResetRoot);
    }

    /// An application changes the first and the last `count` entries in order, again and again from `from` on.
    pub fn application(&mut self, change: Change, count: u64, every: f64, from: f64) {
        let ranks = (1..=count).chain(ENTRIES - count..ENTRIES).cycle();
        let times = (0..).map(|turn| from + f64::from(turn) * every).take_while(|&time| time < self.now);
        let changes: Vec<_> =
            times.zip(ranks).map(|(time, rank)| (time, "", Event::Change(change, rank))).collect();
        self.events.extend(changes);
    }

    fn set_up(&mut self, pod: &'static str, policy: ChangePolicy, seconds: f64, trouble: Trouble) {
        let is_skipped = policy == ChangePolicy::OnRootMismatch && self.root_matches;
        match self.setting.driver {
            Driver::Plain if !is_skipped => self.walk(pod, seconds, trouble),
            Driver::Walks => {
                (1..=ENTRIES).for_each(|rank| self.then(seconds / ENTRIES as f64, pod, Event::Visit(rank)))
            }
            Driver::Plain | Driver::AppliesGroup => {}
        }
        self.then(0.001, pod, Event::Line(Step::Succeeded));
    }

    fn walk(&mut self, pod: &'static str, seconds: f64, trouble: Trouble) {
        let began = self.now + 0.001;
        self.now = began;
        let is_at = |share: f64, rank| rank == (share * ENTRIES as f64) as u64;
        let mut ending = Ending::Completed;
        for rank in 1..=ENTRIES {
            let mut event = Event::Visit(rank);
            match trouble {
                Trouble::Hang { at, seconds } if is_at(at, rank) => {
                    self.then(0.0, pod, Event::Hang(seconds));
                    self.now += seconds;
                }
                Trouble::Abort { at } if is_at(at, rank) => {
                    ending = Ending::Aborted;
                    break;
                }
                Trouble::Refusal(cause) => {
                    ending = Ending::Refused(cause);
                    event = Event::Line(Step::Refused {
                        count: 2,
                        span: Duration::ZERO,
                        cause,
                        root: rank == ENTRIES,
                    });
                }
                _ => {}
            }
            self.then(seconds / ENTRIES as f64, pod, event);
        }
        if self.now - began > 30.0 {
            self.events.push((began + 30.0, pod, Event::Line(Step::ChownSlow)));
        }
        self.walks.push(Truth { pod, began, seconds: self.now - began, ending });
        self.root_matches |= ending == Ending::Completed;
        if ending == Ending::Aborted {
            self.then(0.001, pod, Event::Line(Step::Failed { chown_aborted: true, cause: String::new() }));
            self.then(0.5, pod, Event::Line(Step::MountStarted));
            self.then(0.01, pod, Event::Published);
            self.now += 0.01 + self.setting.publish;
            self.walk(pod, seconds, Trouble::None);
        }
    }

    pub fn run(&self, until: f64) -> Run {
        let mut run = Run::new(self);
        run.until(until);
        run
    }
}

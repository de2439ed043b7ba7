//! Starts in simulated time. A volume has 12 directories of 400 files, and a container visits some in some order.

use std::path::PathBuf;

use proptest::prelude::*;

use super::*;
use crate::cluster::writer::Mount;
use crate::time::Window;
use crate::volume::trail::PodTimes;
use crate::volume::trail::fake::{at, written};
use crate::volume::watch::Touched;
use crate::volume::{Census, Landmark, Stamp};

const FILES: usize = 4800;
const EACH: usize = 400;
const MARK_EVERY: usize = 16;
/// The first container is made, and starts.
const OPENED: f64 = 100.0;
const STARTED: f64 = 100.6;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Deed {
    Chown,
    Write,
    /// Writes each file in place, and puts its mtime back.
    Restore,
    /// Replaces each file, and puts its mtime back.
    Unpack,
    /// A chown on another node, which no watch sees.
    Remote,
}

#[derive(Clone, Debug)]
struct World {
    /// Each with its files in order. They follow one another.
    deeds: Vec<(Deed, Vec<usize>)>,
    seconds_each: f64,
    skew: f64,
    has_stamps: bool,
    has_births: bool,
    is_labelled: bool,
    /// When the first deed begins, when the agent does, and when the container is killed.
    begins: f64,
    agent_from: f64,
    killed: Option<f64>,
}

impl Default for World {
    fn default() -> Self {
        Self {
            deeds: vec![(Deed::Chown, all())],
            seconds_each: 0.004,
            skew: 0.0,
            has_stamps: true,
            has_births: true,
            is_labelled: false,
            begins: STARTED + 0.1,
            agent_from: OPENED - 0.3,
            killed: None,
        }
    }
}

fn all() -> Vec<usize> {
    (0..FILES).collect()
}

#[derive(Debug, Default)]
struct Outcome {
    walks: Vec<Walked>,
    /// Each ratio that was shown, with its time.
    shown: Vec<(f64, f64)>,
    stats: usize,
}

impl World {
    /// For each file, when something was done to it.
    fn history(&self) -> Vec<Vec<(f64, Deed)>> {
        let mut history = vec![Vec::new(); FILES];
        let steps = self.deeds.iter().flat_map(|(deed, files)| files.iter().map(move |file| (*file, *deed)));
        for (n, (file, deed)) in steps.enumerate() {
            let time = self.begins + (n as f64 + 0.5) * self.seconds_each;
            history[file].extend(self.killed.is_none_or(|killed| time < killed).then_some((time, deed)));
        }
        history
    }

    fn ends(&self) -> f64 {
        let steps: usize = self.deeds.iter().map(|(_, files)| files.len()).sum();
        self.killed.unwrap_or(self.begins + steps as f64 * self.seconds_each).max(STARTED + 3.0)
    }

    fn stamp(&self, file: usize, history: &[(f64, Deed)], now: f64) -> Stamp {
        // The kubelet has just chowned it.
        let kubelets = at(OPENED - 1.0 - 0.002 * (FILES - file) as f64 + self.skew);
        let old = Stamp { ctime: kubelets, ..written(-9e4) };
        let stamp = history.iter().filter(|(time, _)| *time <= now).fold(old, |stamp, &(time, deed)| {
            let ctime = at(time + self.skew);
            match deed {
                Deed::Chown | Deed::Remote if !self.has_stamps => stamp,
                Deed::Chown | Deed::Remote | Deed::Restore => Stamp { ctime, ..stamp },
                Deed::Write => Stamp { ctime, mtime: ctime, ..stamp },
                Deed::Unpack => Stamp { ctime, btime: Some(ctime), ..stamp },
            }
        });
        Stamp { btime: stamp.btime.filter(|_| self.has_births), ..stamp }
    }

    /// As the API has it, a second late.
    fn writer(&self, now: f64) -> Writer {
        let finished = (now > self.ends() + 1.0).then(|| at(self.ends().floor()));
        let run = Run {
            started: at(STARTED.floor()),
            finished,
            has_failed: finished.is_some() && self.killed.is_some(),
        };
        Writer {
            name: "fix".into(),
            role: Role::Init,
            holds_up_start: true,
            mounts: vec![Mount { volume: "data".into(), at: "/data".into(), sub_path: PathBuf::new() }],
            runs: Vec::from_iter((now > STARTED + 1.0).then_some(run)),
        }
    }

    fn run(&self) -> Outcome {
        let file_of = |place: usize| place * MARK_EVERY + MARK_EVERY / 2;
        let landmark = |file: usize| Landmark {
            rank: file as u64 + 1,
            directories: 0,
            path: PathBuf::from(format!("d{}/f{file}", file / EACH)).into(),
        };
        let landmarks = (0..FILES / MARK_EVERY).map(file_of).map(landmark).collect();
        let census = Census { entries: FILES as u64, complete: true, landmarks, ..Census::default() };
        let (history, ready) = (self.history(), self.ends() + 2.0);
        let (mut startup, mut outcome) = (Startup::new(at(self.agent_from)), Outcome::default());
        let (mut now, mut due, mut watched, mut known) = (self.agent_from, 0.0, Vec::new(), None);
        const TICK: f64 = 0.05;
        while now < ready.max(self.agent_from) + 30.0 {
            let writers = [self.writer(now)];
            let ready_since = (now > ready + 0.5 && self.killed.is_none()).then(|| at(ready.floor()));
            if known.replace((writers.clone(), ready_since)) != Some((writers.clone(), ready_since)) {
                startup.stir(at(now));
                due = now;
            }
            let setting = Setting {
                volume: "data",
                writers: &writers,
                ready_since,
                census: Some(&census),
                is_labelled: self.is_labelled,
                kubelet_may_walk: true,
                ..Setting::default()
            };
            watched.retain(|&place| {
                let mut news =
                    history[file_of(place)].iter().filter(|(time, _)| (now - TICK..now).contains(time));
                let Some(&(time, deed)) = news.find(|(_, deed)| *deed != Deed::Remote) else { return true };
                let what =
                    if deed == Deed::Chown { Touched::Attributes(place) } else { Touched::Contents(place) };
                if startup.touched(&Touch { what, when: Window::at(at(time)) }) {
                    due = now;
                }
                deed == Deed::Chown
            });
            if now >= due
                && let Some(Call { roll: Some(roll), first, step, watch }) = startup.call(&setting)
            {
                let read = |place| (place, Some(self.stamp(file_of(place), &history[file_of(place)], now)));
                let stamps: Vec<_> = (first..roll.len()).step_by(step).map(read).collect();
                let added = Vec::from_iter((0..roll.len()).step_by(5).filter(|_| watch));
                watched.extend(&added);
                outcome.stats += stamps.len();
                let started = (now > OPENED).then(|| at(OPENED));
                let pod = PodTimes { created: Some(at(OPENED - 12.0)), started, ..PodTimes::default() };
                let answer = Answer {
                    during: Window::at(at(now)),
                    offset: Offset(0.0),
                    pod,
                    roll,
                    stamps,
                    watched: added,
                };
                due = now + startup.answered(&answer, &setting).1;
            }
            outcome.shown.extend(startup.running.as_ref().map(|it| (now, it.progress(at(now)).ratio)));
            now += TICK;
        }
        Outcome { walks: startup.walks, ..outcome }
    }
}

#[track_caller]
fn assert_timed(world: &World) -> Outcome {
    let outcome = world.run();
    let found: Vec<_> = outcome.walks.iter().map(|it| it.report.seconds).collect();
    let truth: Vec<_> =
        world.deeds.iter().map(|(_, files)| files.len() as f64 * world.seconds_each).collect();
    let is_near = |(found, truth): (&f64, &f64)| (found - truth).abs() <= (0.02 * truth).max(0.25);
    assert!(
        found.len() == truth.len() && found.iter().zip(&truth).all(is_near),
        "{found:?} against {truth:?}"
    );
    outcome
}

#[test]
fn a_walk_is_timed_and_followed() {
    let world = World::default();
    let Outcome { shown, walks, .. } = assert_timed(&world);
    let truth = |time: f64| ((time - world.begins) / (world.ends() - world.begins)).min(1.0);
    assert!(
        shown[0].0 < STARTED + 3.0 && shown.iter().all(|&(time, ratio)| (ratio - truth(time)).abs() < 0.03)
    );
    assert!((walks[0].seconds_an_entry.unwrap() / world.seconds_each - 1.0).abs() < 0.01);
}

#[test]
fn a_walk_of_a_subdirectory_is_measured_against_that() {
    let Outcome { shown, walks, .. } = assert_timed(&World {
        deeds: vec![(Deed::Chown, (2000..2400).collect())],
        seconds_each: 0.05,
        ..World::default()
    });
    assert_eq!(walks[0].report.entries, 400);
    assert!(shown.iter().any(|(_, ratio)| *ratio > 0.9));
}

#[test]
fn a_late_agent_recovers_the_last_walk_and_never_takes_the_kubelets_for_one() {
    let late = World { agent_from: 9000.0, ..World::default() };
    assert_eq!(assert_timed(&late).walks[0].report.evidence, Evidence::Trail);
    // A clock that is ahead puts the kubelet's trail inside the run of a container that only waits.
    let waits = vec![(Deed::Write, vec![0; FILES * 2])];
    assert_eq!(World { deeds: waits, skew: 20.0, ..late.clone() }.run().walks, []);
    // With no birth times it could as well have been an archive.
    assert_eq!(World { has_births: false, ..late }.run().walks, []);
}

#[test]
fn a_walk_that_is_killed_is_forecast_whole() {
    let walk = World { killed: Some(STARTED + 8.0), ..World::default() }.run().walks.remove(0);
    assert!(!walk.report.completed && (walk.report.seconds - 7.9).abs() < 0.2, "{walk:?}");
    assert!((walk.seconds_an_entry.unwrap() / 0.004 - 1.0).abs() < 0.02);
}

#[test]
fn a_relabel_just_before_the_containers_start_is_no_walk() {
    let relabel = World { begins: OPENED + 0.02, seconds_each: 0.0001, ..World::default() };
    assert_eq!(
        relabel.run().walks.len(),
        1,
        "on a volume that has no labels, only the container can have made it"
    );
    assert_eq!(World { is_labelled: true, ..relabel }.run().walks, []);
    assert_timed(&World { is_labelled: true, ..World::default() });
}

#[test]
fn a_container_that_waits_for_an_hour_costs_few_readings() {
    let outcome = World { deeds: Vec::new(), begins: 3600.0, ..World::default() }.run();
    assert!(outcome.stats < 6000, "{}", outcome.stats);
}

fn worlds() -> impl Strategy<Value = World> {
    let storage = (0.001..0.02_f64, prop_oneof![Just(0.0), -600.0..600.0], any::<bool>(), any::<bool>());
    storage.prop_map(|(seconds_each, skew, has_stamps, has_births)| World {
        seconds_each,
        skew,
        has_stamps,
        has_births,
        ..World::default()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..Default::default()
    })]

    #[test]
    fn every_walk_of_a_start_is_timed_in_any_order(world in worlds(), walks in 1..=3_usize, seed in any::<Option<u64>>()) {
        let mut order = all();
        // As by inode number. Only the stamps are enough of a sample to place its ends.
        if let Some(seed) = seed.filter(|_| world.has_stamps) {
            fastrand::Rng::with_seed(seed).shuffle(&mut order);
        }
        assert_timed(&World { deeds: vec![(Deed::Chown, order); walks], ..world });
    }

    #[test]
    fn nothing_else_is_taken_for_a_walk(
        world in worlds(),
        deed in prop::sample::select(vec![Deed::Write, Deed::Restore, Deed::Unpack, Deed::Remote]),
        strays in prop::collection::vec(0..FILES, 0..200),
    ) {
        let outcome = World { deeds: vec![(Deed::Chown, strays), (deed, all())], ..world }.run();
        prop_assert!(outcome.walks.is_empty() && outcome.shown.is_empty(), "{outcome:?}");
    }
}

//! The scenarios of the lab's soak, drawn from a seed and played in simulated time.

use std::ops::Range;

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::super::world::{Change, Driver, Event, Log, Storage, Trouble, Truth, UNTIL_REPUBLISH, Watches};
use super::*;
use crate::kubelet::log::Step;
use crate::kubelet::ownership::ChangePolicy;
use crate::kubelet::refusal::Refusal;
use crate::volume::trail::fake::at;

const PODS: [&str; 5] = ["a", "b", "c", "d", "e"];
/// The agent has this long to tell of a walk before it is next disturbed.
const TELLING: f64 = 3.0;

struct Story {
    world: World,
    /// When each pod was created. All have the same policy.
    starts: Vec<f64>,
    /// When the agent was paused, or was restarted.
    absences: Vec<Range<f64>>,
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn story(random: &mut Rng, watches: Watches) -> Story {
    let storage = pick(random, &[Storage::Local, Storage::Remote, Storage::Unstamped]);
    let mut world = World::new(Setting {
        storage,
        skew: if storage == Storage::Local {
            0.0
        } else {
            pick(random, &[0.0, 0.0, -0.4, 0.4, -7.0, 7.0, -660.0, 660.0])
        },
        driver: pick(random, &[Driver::Plain, Driver::Plain, Driver::Plain, Driver::AppliesGroup]),
        publish: pick(random, &[0.0, 0.0, 0.2, 2.0]),
        log: pick(random, &[Log::Missing, Log::Quiet, Log::Verbose]),
        log_delay: 0.05,
        api_delay: pick(random, &[0.0, 0.0, 0.3]),
        watches,
        ..Setting::default()
    });
    let policy = pick(random, &[ChangePolicy::Always, ChangePolicy::Always, ChangePolicy::OnRootMismatch]);
    let change = pick(random, &[Change::Rename, Change::Append, Change::Link, Change::Replace]);
    let (count, every) = (pick(random, &[1, 2, 8]), pick(random, &[0.02, 0.1, 1.0]));
    let seconds = 0.5 + random.f64() * 6.0;
    let (mut starts, mut absences) = (Vec::new(), Vec::new());
    for (index, pod) in PODS.into_iter().enumerate() {
        let old = index.checked_sub(1).map(|before| PODS[before]);
        let rolls = old.filter(|_| random.bool());
        let created = world.now;
        old.filter(|_| rolls.is_none()).into_iter().for_each(|old| world.stop(old));
        world.now += 0.5;
        starts.push(created);
        let trouble = match random.u8(..10) {
            0 => Trouble::Hang { at: 0.1 + 0.8 * random.f64(), seconds: 12.0 },
            1 => Trouble::Abort { at: 0.1 + 0.8 * random.f64() },
            _ => Trouble::None,
        };
        world.start(pod, policy, seconds * (0.9 + random.f64() / 5.0), trouble);
        let started = world.now;
        world.application(change, count, every, if rolls.is_some() { created } else { started });
        rolls.into_iter().for_each(|old| world.stop(old));
        world.now += 2.0;
        match random.u8(..6) {
            0 => world.restart_kubelet(seconds),
            1 => world.reset_root(0.0),
            2 => {
                world.reset_root(UNTIL_REPUBLISH + random.f64() * world.setting.publish);
                world.restart_kubelet(seconds);
            }
            _ => {}
        }
        world.now += 2.0;
        world.application(change, count, every, started + 0.1);
        let when = created + random.f64() * (world.now - created);
        let pause = match random.u8(..6) {
            0 => Some(random.f64() * 4.0).inspect(|&pause| _ = world.at(when, Event::AgentPaused(pause))),
            1 => Some(0.0).inspect(|_| _ = world.at(when, Event::AgentStarted)),
            _ => None,
        };
        absences.extend(pause.map(|pause| when..when + pause));
        world.now += 8.0;
    }
    Story { world, starts, absences }
}

#[derive(Debug, Default)]
struct Tally {
    watched_whole: u32,
    exact: u32,
    forecasts: u32,
    contained: u32,
}

impl Story {
    fn was_watched(&self, walk: &Truth) -> bool {
        let (from, to) = (walk.began - self.world.setting.publish - 0.2, walk.began + walk.seconds + TELLING);
        !self.absences.iter().any(|absence| absence.start < to && absence.end > from)
    }

    /// Panics at a false all-clear, a phantom, a miss or a wrong duration.
    fn judge(&self, tally: &mut Tally) {
        let (world, mut run) = (&self.world, Run::new(&self.world));
        for (pod, &created) in PODS.iter().zip(&self.starts) {
            let Some(volume) = run.until(created - 0.01).volume() else { continue };
            assert_eq!(volume.chowns, [], "a chown that never ends, before {pod}");
            let walk = world.walks.iter().find(|walk| walk.pod == *pod && walk.ending == Ending::Completed);
            let (Some(walk), Some(predicted)) =
                (walk.filter(|it| it.began < created + 20.0), volume.predicted_seconds)
            else {
                continue;
            };
            let is_reset = |(time, _, event): &(f64, _, Event)| {
                matches!(event, Event::ResetRoot) && (created - 60.0..created + 20.0).contains(time)
            };
            // The root is read once a minute.
            if world.events.iter().any(is_reset)
                && predicted == 0.0
                && volume.pods[0].policy == ChangePolicy::OnRootMismatch
            {
                continue;
            }
            assert!(predicted > 0.0, "a false all-clear before {pod}: {volume:#?}");
            if walk.seconds < 12.0 {
                let bounds = volume.predicted_low_seconds.unwrap()..=volume.predicted_high_seconds.unwrap();
                tally.forecasts += 1;
                tally.contained += u32::from(bounds.contains(&walk.seconds));
            }
        }
        let mut untold: Vec<_> = world.walks.iter().collect();
        for Finished { key, ended, .. } in run.until(world.now + 200.0).chowns() {
            let (began, ended_at) = (ended.began.from - at(0.0), ended.began.to - at(0.0) + ended.seconds);
            let is_it = |walk: &&Truth| {
                walk.pod == key.pod.0
                    && (began - 0.2..ended_at + 0.2).contains(&(walk.began + walk.seconds / 2.0))
            };
            let walk = untold.remove(
                untold.iter().position(is_it).unwrap_or_else(|| panic!("a phantom: {key:?} {ended:?}")),
            );
            let error = ended.seconds - walk.seconds;
            let is_exact = ended.evidence != Evidence::UpperBound;
            assert!(
                if is_exact { error.abs() <= 0.1_f64.max(walk.seconds / 100.0) } else { error > -0.02 },
                "{ended:?} for {walk:?}"
            );
            assert!(ended.ending == walk.ending || !self.was_watched(walk), "{ended:?} for {walk:?}");
            if self.was_watched(walk) && walk.ending == Ending::Completed {
                tally.watched_whole += 1;
                tally.exact += u32::from(is_exact);
            }
        }
        // With no watches, a walk shows only by its stamps, and not by those that an application has renewed.
        let is_seen = |walk: &Truth| world.setting.watches == Watches::Available && walk.seconds > 1.0;
        untold.retain(|walk| self.was_watched(walk) && is_seen(walk));
        assert!(untold.is_empty(), "missed: {untold:?}");
    }
}

fn soak(watches: Watches, seeds: Range<u64>) -> Tally {
    let mut tally = Tally::default();
    for seed in seeds {
        let story = story(&mut Rng::with_seed(seed), watches);
        // Shown only if the test fails, when the last one is the culprit.
        println!(
            "seed {seed}: {:?}, absent {:.2?}, {:.2?}",
            story.world.setting, story.absences, story.world.walks
        );
        story.judge(&mut tally);
    }
    tally
}

#[test]
fn there_is_no_false_all_clear_phantom_or_miss() {
    let tally = soak(Watches::Available, 0..150);
    assert!(tally.watched_whole > 300 && tally.exact * 100 >= tally.watched_whole * 95, "{tally:?}");
    assert!(tally.forecasts > 200 && tally.contained * 100 >= tally.forecasts * 90, "{tally:?}");
}

#[test]
fn nor_a_false_all_clear_or_a_phantom_without_watches() {
    let tally = soak(Watches::Missing, 0..80);
    assert!(tally.watched_whole > 100 && tally.contained * 100 >= tally.forecasts * 90, "{tally:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_order_duplicate_or_loss_leaves_no_nonsense_and_no_leak(seed in any::<u64>()) {
        let mut random = Rng::with_seed(seed);
        let Story { mut world, .. } = story(&mut random, Watches::Available);
        let refused = Step::Refused { count: 9, span: Default::default(), cause: Refusal::Other, root: true };
        for step in [refused, Step::Failed { chown_aborted: true, cause: String::new() }, Step::ChownStarted] {
            world.events.push((random.f64() * world.now, pick(&mut random, &PODS), Event::Line(step)));
        }
        let mut run = Run::new(&world);
        run.delivery = Box::new(move |_| {
            let copies = pick(&mut random, &[0, 1, 1, 1, 1, 2]);
            (0..copies).map(|_| if random.u8(..3) == 0 { random.f64() * 60.0 } else { 0.0 }).collect()
        });
        for second in 1..world.now as u32 {
            for running in run.until(second.into()).volume().iter().flat_map(|volume| &volume.chowns) {
                prop_assert!(running.elapsed_seconds >= 0.0 && running.remaining_seconds.is_none_or(|left| left >= 0.0));
                prop_assert!(running.progress_ratio.is_none_or(|ratio| (0.0..=1.0).contains(&ratio)));
            }
        }
        run.until(world.now + 70.0).delivery = Box::new(|_| vec![0.0]);
        run.send(0.0, Observation::Mounts(Vec::new(), Window::at(at(world.now + 70.0))));
        PODS.iter().for_each(|&pod| run.send(0.0, Observation::Cluster(Update::Deleted(pod.into()))));
        run.until(90_000.0);
        prop_assert!(run.chowns().iter().all(|chown| (0.0..90_000.0).contains(&chown.ended.seconds)));
        let Tracker { ledger, pods, mounts, unmounted, volumes, held, .. } = &run.tracker;
        prop_assert_eq!([ledger.len(), pods.len(), mounts.len(), unmounted.len(), volumes.len(), held.len()], [0; 6]);
    }
}

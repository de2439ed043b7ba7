//! Which walks are told, and how they are timed.

use super::super::world::{Change, Driver, ENTRIES, Event, Log, Storage, Trouble, UNTIL_REPUBLISH, Watches};
use super::*;
use crate::kubelet::ownership::ChangePolicy::{Always, OnRootMismatch};
use crate::kubelet::refusal::Refusal;

fn unwatched() -> Setting {
    Setting { watches: Watches::Missing, ..Setting::default() }
}

/// A first pod has chowned the volume and is running. A second then starts, and its walk takes `seconds`.
fn rolling_update(setting: Setting, seconds: f64) -> World {
    let mut world = World::with_walk(setting, 2.0);
    world.now += 5.0;
    world.start("new", Always, seconds, Trouble::None);
    world
}

#[test]
fn stamps_alone_time_a_walk_whatever_the_storages_clock_says() {
    for seconds in [0.3, 5.0, 25.0] {
        for skew in [-660.0, -0.3, 0.0, 0.3, 660.0] {
            for policy in [Always, OnRootMismatch] {
                let mut world = World::new(Setting { skew, ..unwatched() });
                world.start("db", policy, seconds, Trouble::None);
                assert_exact(&world, Evidence::Ctime);
            }
        }
    }
}

#[test]
fn watches_alone_time_and_follow_a_walk_that_leaves_no_stamps() {
    for (seconds, publish) in [(0.6, 0.0), (8.0, 0.0), (8.0, 2.0), (25.0, 0.0)] {
        let world =
            rolling_update(Setting { storage: Storage::Unstamped, publish, ..Setting::default() }, seconds);
        assert_exact(&world, Evidence::Watch);
        let running = world.run(world.walks[1].began + 0.4 * seconds).volume().unwrap().chowns.remove(0);
        assert!((running.progress_ratio.unwrap() - 0.4).abs() < 0.03, "{running:?}");
    }
}

#[test]
fn progress_is_the_same_whatever_the_storages_clock_says() {
    for skew in [-300.0, 0.0, 300.0] {
        let run = World::with_walk(Setting { skew, ..unwatched() }, 100.0).run(MOUNT + 40.0);
        let running = &run.volume().unwrap().chowns[0];
        assert!((running.progress_ratio.unwrap() - 0.4).abs() < 0.005, "{running:?}");
        assert!((running.remaining_seconds.unwrap() - 60.0).abs() < 1.0 && running.slow, "{running:?}");
    }
}

#[test]
fn an_application_at_both_ends_neither_hides_a_walk_nor_makes_one() {
    for change in [Change::Rename, Change::Append, Change::Link, Change::Replace] {
        for (count, every) in [(1, 0.02), (3, 0.2), (12, 0.01)] {
            let mut world = rolling_update(Setting { publish: 2.0, ..Setting::default() }, 4.0);
            world.application(change, count, every, MOUNT + 6.0);
            let (evidence, error) = timed(&world);
            assert!(evidence != Evidence::UpperBound && error.abs() < 0.1, "{error} s beside {change:?}");

            for setting in [Setting::default(), unwatched()] {
                // The group is right already, so that the application's changes look like visits.
                let mut world = World::with_walk(Setting { publish: 2.0, ..setting }, 2.0);
                world.setting.driver = Driver::AppliesGroup;
                world.start("new", Always, 0.0, Trouble::None);
                world.restart_kubelet(0.0);
                world.now += 30.0;
                world.application(change, count, every, MOUNT + 4.6);
                let run = world.run(300.0);
                assert_eq!(
                    (run.chowns().len(), run.volume().unwrap().chowns),
                    (1, vec![]),
                    "{change:?} {count}"
                );
            }
        }
    }
}

#[test]
fn an_end_that_passed_while_the_agent_was_paused_comes_from_the_log_or_is_a_bound() {
    let paused = |storage, log| {
        let mut world = rolling_update(Setting { storage, log, ..Setting::default() }, 5.0);
        let (began, started) = (world.walks[1].began, world.now);
        world.at(began + 3.0, Event::AgentPaused(20.0));
        for rank in 9..=ENTRIES {
            world.at(started + 0.1 + rank as f64 * 1e-5, Event::Change(Change::Chmod, rank));
        }
        world
    };
    for storage in [Storage::Remote, Storage::Unstamped] {
        assert_exact(&paused(storage, Log::Verbose), Evidence::Log);
        assert_bounded(&paused(storage, Log::Quiet), 0.6);
    }
}

#[test]
fn a_clock_step_is_added_neither_to_the_duration_nor_to_the_next_publish() {
    for by in [-3600.0, -2.0, 2.0, 3600.0] {
        let stepped = |setting| {
            let mut world = World::with_walk(setting, 20.0);
            world.at(MOUNT + 4.0, Event::ClockStep(by));
            world
        };
        assert_exact(&stepped(Setting::default()), Evidence::Watch);
        assert_exact(&stepped(Setting { log: Log::Verbose, ..unwatched() }), Evidence::Log);
        assert_bounded(&stepped(unwatched()), 0.8);

        let mut world = stepped(Setting { publish: 2.0, ..Setting::default() });
        world.start("new", Always, 1.0, Trouble::None);
        let notices = world.run(100.0).notices.into_iter();
        let publishes: Vec<_> = notices
            .filter_map(|it| if let Notice::Setup(phases) = it { phases.publish } else { None })
            .collect();
        assert!(publishes.len() == 2 && publishes.iter().all(|it| (2.0..2.2).contains(it)), "{publishes:?}");
    }
}

#[test]
fn whole_second_ctimes_are_not_passed_off_as_exact() {
    let walk = |setting| World::with_walk(Setting { storage: Storage::WholeSeconds, ..setting }, 20.4);
    assert_bounded(&walk(unwatched()), 1.1);
    assert_exact(&walk(Setting { log: Log::Verbose, ..unwatched() }), Evidence::Log);
    assert_exact(&walk(Setting::default()), Evidence::Watch);
}

#[test]
fn hard_links_are_exact_only_if_seen_before_their_second_name() {
    let mut world = World::with_walk(Setting { linked: true, storage: Storage::Local, ..unwatched() }, 20.0);
    assert_exact(&world, Evidence::Ctime);
    world.at(MOUNT - 0.5, Event::AgentPaused(15.0));
    assert_bounded(&world, 0.8);
}

#[test]
fn another_nodes_chown_does_not_end_this_one() {
    for setting in [Setting::default(), unwatched()] {
        let mut world = World::with_walk(Setting { shared: true, ..setting }, 25.0);
        for rank in 1..=ENTRIES {
            world.at(MOUNT - 8.0 + 25.0 * rank as f64 / ENTRIES as f64, Event::RivalVisit(rank));
        }
        assert_exact(&world, Evidence::Ctime);
    }
}

#[test]
fn an_abort_its_retry_a_refusal_and_a_repeat_are_each_told() {
    for (storage, log) in [(Storage::Remote, Log::Missing), (Storage::Unstamped, Log::Quiet)] {
        let mut world = World::with_walk(Setting { storage, log, ..Setting::default() }, 2.0);
        world.start("new", Always, 4.0, Trouble::Abort { at: 0.6 });
        world.restart_kubelet(3.0);
        assert!(timed(&world).1.abs() < 0.1);
    }
    let mut world = World::new(Setting { log: Log::Quiet, ..Setting::default() });
    world.start("db", Always, 5.0, Trouble::Refusal(Refusal::ReadOnly));
    assert_exact(&world, Evidence::Log);
    assert_eq!(world.run(60.0).volume().unwrap().refusal, Some(Refusal::ReadOnly));
}

#[test]
fn an_abort_and_its_retry_during_one_pause_are_not_mixed_up() {
    let mut world = World::new(Setting { log: Log::Quiet, ..Setting::default() });
    world.start("db", Always, 4.0, Trouble::Abort { at: 0.2 });
    world.at(MOUNT - 0.5, Event::AgentPaused(3.0));
    let run = world.run(60.0);
    let [aborted, retried] = run.chowns()[..] else { panic!("{:#?}", run.chowns()) };
    assert!(aborted.ended.evidence == Evidence::UpperBound && aborted.ended.seconds >= 0.8, "{aborted:#?}");
    assert!((retried.ended.seconds - 4.0).abs() < 0.1, "{retried:#?}");
}

#[test]
fn a_long_chown_is_the_drivers_only_once_the_kubelets_warning_is_overdue() {
    let talos = World::with_walk(Setting { log: Log::Quiet, log_delay: 15.0, ..Setting::default() }, 70.0);
    let mut run = Run::new(&talos);
    for second in 1..70 {
        assert_eq!(run.until(MOUNT + f64::from(second)).volume().unwrap().chowns.len(), 1, "at {second} s");
    }
    let run =
        World::with_walk(Setting { log: Log::Quiet, driver: Driver::Walks, ..Setting::default() }, 70.0)
            .run(200.0);
    assert_eq!((run.chowns().len(), run.volume().unwrap().confirmed), (0, false));
}

#[test]
fn a_new_agent_follows_a_running_chown_and_does_not_count_a_finished_one() {
    for (begins, expected) in [(MOUNT + 10.0, 1), (MOUNT + 25.2, 0), (MOUNT + 90.0, 0)] {
        let mut world = World::with_walk(Setting { skew: -300.0, ..unwatched() }, 25.0);
        world.events[0].0 = begins;
        let run = world.run(400.0);
        assert_eq!(run.chowns().len(), expected, "from {begins} s");
        assert!(
            run.chowns().iter().all(|chown| (chown.ended.seconds - 25.0).abs() < 0.1),
            "{:#?}",
            run.chowns()
        );
    }
    let mut world = rolling_update(Setting { storage: Storage::Unstamped, ..Setting::default() }, 25.0);
    world.at(world.walks[1].began + 10.0, Event::AgentStarted);
    assert_bounded(&world, 0.2);
}

#[test]
fn the_log_alone_times_a_long_chown_on_a_volume_that_cannot_be_seen() {
    let mut run = Run::new(&World::with_walk(Setting { log: Log::Verbose, ..Setting::default() }, 70.0));
    run.delivery = Box::new(|it| {
        if matches!(it, Observation::Mounts(table, _) if !table.is_empty()) { vec![] } else { vec![0.0] }
    });
    let [Finished { ended, pod: Some(pod), .. }] = run.until(400.0).chowns()[..] else {
        panic!("one chown expected")
    };
    assert_eq!((ended.evidence, ended.seconds.round(), &*pod.name), (Evidence::Log, 70.0, "db"));
}

#[test]
fn a_pod_deleted_before_its_chown_begins_is_still_named() {
    let mut run = Run::new(&World::with_walk(Setting { log: Log::Verbose, ..Setting::default() }, 40.0));
    run.until(MOUNT - 0.5).send(0.0, Observation::Cluster(Update::Deleted("db".into())));
    let names: Vec<_> =
        run.until(400.0).chowns().iter().map(|chown| chown.pod.clone().map(|pod| pod.name)).collect();
    assert_eq!(names, [Some("db".into())]);
}

#[test]
fn a_new_agent_does_not_give_one_pods_chown_to_its_neighbour_as_well() {
    for api_delay in [0.0, 0.3, 1.0] {
        let mut world = World::with_walk(Setting { api_delay, ..Setting::default() }, 2.0);
        world.restart_kubelet(2.0);
        world.now += 3.0;
        world.at(world.now + 0.9, Event::AgentStarted);
        world.start("new", Always, 3.0, Trouble::None);
        assert_exact(&world, Evidence::Ctime);
    }
}

#[test]
fn a_root_that_is_reset_while_the_driver_is_at_work_brings_a_chown_after_all() {
    for after in [0.1, 1.0, 1.9] {
        let mut world = World::new(Setting { publish: 2.0, ..Setting::default() });
        world.start("db", OnRootMismatch, 2.0, Trouble::None);
        world.now += 300.0;
        world.reset_root(UNTIL_REPUBLISH + after);
        world.restart_kubelet(2.0);
        assert_exact(&world, Evidence::Ctime);
    }
}

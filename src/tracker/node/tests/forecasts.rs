//! What is said of the next start.

use super::super::world::{Driver, ENTRIES, Event, Log, Storage, Trouble, Watches};
use super::*;
use crate::forecast::Basis;
use crate::kubelet::ownership::ChangePolicy::Always;
use crate::kubelet::refusal::Refusal;
use crate::report::NextStart;
use crate::volume::trail::fake::at;

/// The verdict on the next start, whether it is confirmed, and whether it costs anything.
fn verdict(world: &World) -> (NextStart, bool, bool) {
    let volume = world.run(world.now + 20.0).volume().unwrap();
    (volume.pods[0].next_start, volume.confirmed, volume.predicted_seconds.unwrap() > 0.0)
}

const ALL_CLEAR: (NextStart, bool, bool) = (NextStart::NoChownSeen, true, false);
const UNCONFIRMED: (NextStart, bool, bool) = (NextStart::Chown, false, true);

#[track_caller]
fn assert_observed(world: &World, until: f64, seconds: f64) {
    let volume = world.run(until).volume().unwrap();
    let error = volume.full_chown_seconds.unwrap() / seconds - 1.0;
    assert!(volume.basis == Some(Basis::Observed) && error.abs() < 0.05, "{volume:#?}");
}

#[test]
fn a_root_that_a_set_up_left_wrong_proves_that_the_driver_applies_the_group() {
    for watches in [Watches::Available, Watches::Missing] {
        let setting =
            Setting { driver: Driver::AppliesGroup, log: Log::Quiet, watches, ..Setting::default() };
        assert_eq!(verdict(&World::with_walk(setting, 0.0)), ALL_CLEAR);
    }
}

#[test]
fn silence_is_no_all_clear() {
    // Without the log, a chown that is refused looks just like none.
    let mut refused = World::new(Setting::default());
    refused.start("db", Always, 3.0, Trouble::Refusal(Refusal::NotPermitted));
    assert_eq!(verdict(&refused), UNCONFIRMED);

    for (watches, is_late) in [(Watches::Missing, false), (Watches::Available, true)] {
        let setting = Setting { storage: Storage::Unstamped, log: Log::Quiet, watches, ..Setting::default() };
        let mut world = World::with_walk(setting, 2.0);
        world.stop("db");
        world.at(world.now + 1.0, Event::AgentStarted).now += 2.0;
        world.start("new", Always, 5.0, Trouble::None);
        if is_late {
            world.at(world.now + 1.0, Event::AgentStarted);
        }
        assert_eq!(verdict(&world), UNCONFIRMED);
    }
}

#[test]
fn a_root_that_stays_wrong_proves_nothing_on_storage_that_ignores_a_chown() {
    let setting = Setting { storage: Storage::Ignoring, log: Log::Quiet, ..Setting::default() };
    assert_observed(&World::with_walk(setting.clone(), 5.0), 100.0, 5.0);
    let unwatched = World::with_walk(Setting { watches: Watches::Missing, ..setting }, 5.0);
    assert_eq!(verdict(&unwatched), UNCONFIRMED);
}

#[test]
fn silence_never_erases_a_chown_that_was_timed() {
    let mut world = World::with_walk(Setting { log: Log::Quiet, ..Setting::default() }, 5.0);
    world.reset_root(0.0);
    world.setting.driver = Driver::AppliesGroup;
    world.start("new", Always, 0.0, Trouble::None);
    assert_eq!(verdict(&world), (NextStart::Chown, true, true));
    assert_observed(&world, 100.0, 5.0);
}

#[test]
fn a_hang_is_shown_while_it_lasts_and_does_not_become_the_rate() {
    for storage in [Storage::Remote, Storage::Unstamped] {
        for share in [0.05, 0.5, 0.95] {
            let mut world = World::with_walk(Setting { storage, ..Setting::default() }, 2.0);
            world.start("new", Always, 5.0, Trouble::Hang { at: share, seconds: 25.0 });
            assert!(world.run(world.walks[1].began + 15.0).volume().unwrap().chowns[0].stalled);
            assert!(timed(&world).1.abs() < 0.1);
            assert_observed(&world, 100.0, 5.0);
        }
    }
}

#[test]
fn a_hang_is_known_though_the_agent_sees_no_landmark_between_it_and_the_end() {
    let mut world = World::with_walk(Setting::default(), 2.0);
    world.start("new", Always, 5.0, Trouble::Hang { at: 0.2, seconds: 12.0 });
    world.at(world.walks[1].began + 13.01, Event::AgentPaused(5.0));
    assert_observed(&world, 100.0, 5.0);
}

#[test]
fn a_recount_in_mid_walk_does_not_lose_sight_of_a_hang() {
    let mut world = World::new(Setting::default());
    world.start("db", Always, 10.0, Trouble::Hang { at: 0.5, seconds: 12.0 });
    let mut run = world.run(MOUNT + 18.0);
    let census = Census::clone(&run.tracker.volumes.values().next().unwrap().census.as_ref().unwrap().0);
    run.send(
        0.0,
        Observation::Counted { volume: VolumeId("pv".into(), None), began: at(MOUNT + 18.0), census },
    );
    assert!((run.until(100.0).chowns()[0].ended.stalled - 12.0).abs() < 0.1);
}

#[test]
fn a_walk_that_is_aborted_or_seen_only_in_part_still_gives_its_pace() {
    let mut aborted = World::new(Setting { log: Log::Quiet, publish: 60.0, ..Setting::default() });
    aborted.start("db", Always, 10.0, Trouble::Abort { at: 0.4 });
    assert_observed(&aborted, aborted.walks[1].began - 1.0, 10.0);

    let mut late = World::with_walk(Setting { storage: Storage::Unstamped, ..Setting::default() }, 2.0);
    late.start("new", Always, 20.0, Trouble::None);
    late.at(late.walks[1].began + 12.0, Event::AgentStarted);
    assert_observed(&late, 100.0, 20.0);
}

#[test]
fn a_hard_linked_volume_goes_back_to_statfs_only_once_a_steady_count_agrees() {
    let mut run =
        World::with_walk(Setting { inodes: Some(ENTRIES / 2), ..Setting::default() }, 5.0).run(100.0);
    let volume = VolumeId("pv".into(), None);
    run.tracker.volumes.get_mut(&volume).unwrap().filesystem.as_mut().unwrap().whole_count = Some(ENTRIES);
    for method in ["traversal", "statfs"] {
        let census = Census { entries: ENTRIES, complete: true, ..Census::default() };
        run.tracker
            .observe(Observation::Counted { volume: volume.clone(), began: at(100.0), census }, at(100.0));
        assert_eq!(run.volume().unwrap().method.as_deref(), Some(method));
    }
}

#[test]
fn a_root_that_cannot_be_read_has_no_count_and_no_forecast() {
    let mut run = World::with_walk(Setting::default(), 5.0).run(100.0);
    let mut census = Census { entries: 1, ..Census::default() };
    census.unreadable.count = 1;
    let volume = VolumeId("pv".into(), None);
    run.tracker.observe(Observation::Counted { volume, began: at(100.0), census }, at(100.0));
    let report = run.volume().unwrap();
    assert_eq!((report.entries, report.predicted_seconds), (None, None));
}

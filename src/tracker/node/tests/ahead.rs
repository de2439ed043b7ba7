//! Which walks are read ahead of, and what is said of them meanwhile.

use super::super::world::{ENTRIES, Event, Storage, Trouble};
use super::*;
use crate::kubelet::ownership::ChangePolicy::Always;
use crate::time::Offset;
use crate::volume::trail::fake::at;
use crate::volume::{ColdReads, Manner, Position};

const SECONDS: f64 = 20.0;
/// Between two pieces of news from the reader.
const POLL: f64 = 0.25;

fn disk() -> Setting {
    Setting { storage: Storage::Local, inodes: Some(ENTRIES), reads_ahead: true, ..Setting::default() }
}

fn asked(run: &mut Run, now: f64) -> Option<(SetupKey, Target)> {
    run.until(now).tracker.requests(at(now)).into_iter().find_map(|request| match request.need {
        Need::ReadAhead(target) => Some((request.via.key.clone(), target)),
        _ => None,
    })
}

/// Plays a reader beside the world's first walk, on a disk where each entry costs `latency` seconds. The
/// tracker has no census meanwhile.
fn read_ahead(world: &World, from: f64, to: f64, latency: f64) -> Run {
    let mut run = Run::new(world);
    run.withholds_censuses = true;
    let (key, target) = asked(&mut run, from).expect("a reader is wanted");
    let mut now = from;
    while now <= to {
        let rank = ((now - world.walks[0].began) / SECONDS * ENTRIES as f64) as u64;
        let position = Position {
            rank,
            is_exact: true,
            stamped: at(now),
            cold_reads: Some(ColdReads { count: rank, seconds_each: latency, most_a_second: None }),
        };
        let news = News::Working(Some(position), Offset(0.0));
        run.until(now).tracker.observe(Observation::ReadAhead(key.clone(), target.walk, news), at(now));
        now += POLL;
    }
    run
}

#[test]
fn only_a_start_on_block_storage_is_read_ahead_of() {
    let manner = |world: &World| {
        asked(&mut Run::new(world), world.walks.last().unwrap().began + 5.0).map(|(_, target)| target.manner)
    };
    let alone = World::with_walk(disk(), SECONDS);
    assert_eq!(manner(&alone), Some(Manner::Eager));

    let (mut second, mut repeat) = (alone.clone(), alone);
    second.start("new", Always, SECONDS, Trouble::None);
    assert_eq!(manner(&second), Some(Manner::Gentle));
    repeat.restart_kubelet(SECONDS);
    assert_eq!(manner(&repeat), None);

    for setting in [Setting { storage: Storage::Remote, ..disk() }, Setting { reads_ahead: false, ..disk() }]
    {
        assert_eq!(manner(&World::with_walk(setting, SECONDS)), None);
    }
}

#[test]
fn the_reader_is_called_off_when_the_walk_ends_or_its_pod_goes() {
    let world = World::with_walk(disk(), SECONDS);
    let (mut ending, mut leaving) = (Run::new(&world), Run::new(&world));
    let (key, target) = asked(&mut ending, MOUNT + 1.0).unwrap();
    assert!(ending.until(MOUNT + SECONDS - 1.0).tracker.wants_read_ahead(&key, target.walk));
    assert!(!ending.until(MOUNT + SECONDS + 0.4).tracker.wants_read_ahead(&key, target.walk));

    leaving.until(MOUNT + 1.0).send(0.0, Observation::Cluster(Update::Deleted("db".into())));
    assert!(!leaving.until(MOUNT + 1.1).tracker.wants_read_ahead(&key, target.walk));
}

#[test]
fn progress_shows_before_there_is_a_census_even_to_an_agent_that_starts_in_mid_walk() {
    for started in [0.0, MOUNT + 8.0] {
        let mut world = World::with_walk(disk(), SECONDS);
        world.at(started, Event::AgentStarted);
        let from = started.max(MOUNT) + 0.5;
        let volume = read_ahead(&world, from, from + 1.5, 0.0).volume().unwrap();
        let (chown, done) = (&volume.chowns[0], from + 1.5 - MOUNT);
        assert!((chown.progress_ratio.unwrap() - done / SECONDS).abs() < 0.01, "{chown:?}");
        assert!((chown.remaining_seconds.unwrap() - (SECONDS - done)).abs() < 1.0 && chown.slow, "{chown:?}");
    }
}

#[test]
fn with_no_total_there_is_no_percentage_and_no_guess_that_it_is_slow() {
    let world = World::with_walk(Setting { inodes: None, ..disk() }, SECONDS);
    let volume = read_ahead(&world, MOUNT + 0.5, MOUNT + 5.0, 0.001).volume().unwrap();
    assert_eq!((volume.chowns[0].progress_ratio, volume.chowns[0].slow), (None, false));
}

#[test]
fn with_no_total_a_fast_disk_is_counted_instead() {
    for (inodes, latency, goes_on) in
        [(None, 0.0001, false), (None, 0.001, true), (Some(ENTRIES), 0.0001, true)]
    {
        let world = World::with_walk(Setting { inodes, ..disk() }, SECONDS);
        let (key, target) = asked(&mut Run::new(&world), MOUNT + 0.5).unwrap();
        let run = read_ahead(&world, MOUNT + 0.5, MOUNT + 1.0, latency);
        assert_eq!(run.tracker.wants_read_ahead(&key, target.walk), goes_on);
    }
}

#[test]
fn a_reader_that_gives_up_is_followed_by_a_census_and_one_that_lost_count_only_after_the_walk() {
    for (stage, is_counted_at_once) in [(ReadingStage::Over, true), (ReadingStage::Uncounted, false)] {
        let mut run = Run::new(&World::with_walk(disk(), SECONDS));
        run.withholds_censuses = true;
        let (key, target) = asked(&mut run, MOUNT + 1.0).unwrap();
        run.send(0.0, Observation::ReadAhead(key, target.walk, News::Ended(stage)));
        let mut is_counted = |now| {
            let requests = run.until(now).tracker.requests(at(now));
            matches!(requests[..], [Request { need: Need::CountNow { .. }, .. }])
        };
        assert_eq!((is_counted(MOUNT + 2.0), is_counted(MOUNT + SECONDS + 2.0)), (is_counted_at_once, true));
    }
}

#[test]
fn a_saving_is_claimed_only_where_the_reads_alone_would_have_taken_longer_than_the_walk() {
    let world = World::with_walk(disk(), SECONDS);
    for (alone, saved, without_agent) in [(100.0, Some(80.0), Some(100.0)), (SECONDS, None, None)] {
        let mut run = read_ahead(&world, MOUNT + 0.1, MOUNT + SECONDS, alone / ENTRIES as f64);
        run.withholds_censuses = false;
        let tens = |seconds: f64| (seconds / 10.0).round() * 10.0;
        let chown = run.until(100.0).chowns()[0].clone();
        assert_eq!(chown.saved.map(tens), saved);
        let volume = chown.volume.unwrap();
        assert_eq!(volume.predicted_seconds.map(tens), Some(SECONDS));
        assert_eq!(volume.predicted_without_agent_seconds.map(tens), without_agent);
    }
}

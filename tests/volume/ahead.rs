//! Reading ahead through the public interface. These trees are cached; the lab has the cold disks.

use std::time::{Duration, SystemTime};

use chownwatch::volume::{Ahead, Ceiling, Control, Manner, ReadAhead, Root, Slice, Survey};
use tempfile::tempdir;

use crate::census::{assert_exact, descriptors_under};
use crate::tree;

fn read_ahead(ceiling: usize) -> ReadAhead {
    let since = SystemTime::now() + Duration::from_secs(3600);
    ReadAhead {
        since,
        manner: Manner::Eager,
        ceiling: Ceiling::new(ceiling, u64::MAX),
        patience: Duration::from_secs(1),
    }
}

#[test]
fn reading_ahead_gives_the_census_of_a_serial_walk() {
    for (seed, entries) in (0..).zip([0, 1, 600, 3000, 3000, 8000, 8000, 12_000]) {
        let dir = tempdir().unwrap();
        tree::grow(dir.path(), seed, entries);
        let control = Control::default();
        let census = match read_ahead(64).run(dir.path(), Survey::new(), &control).unwrap() {
            Ahead::Counted(census) => census,
            // On a machine so busy that the cache seems slow, it waits for a walker, and there is none.
            Ahead::Stalled(mut survey) => {
                survey.advance(&Root::open(dir.path()).unwrap(), Slice::unlimited(), &control).unwrap()
            }
            other => panic!("{other:?}"),
        };
        assert_exact(&census, dir.path());
        assert_eq!((control.entries(), control.walker()), (census.entries, None));
    }
}

#[test]
fn with_no_share_of_the_ceiling_it_reads_nothing_but_shows_life_and_can_be_stopped() {
    let dir = tempdir().unwrap();
    tree::grow(dir.path(), 3, 500);
    let control = Control::default();
    let ended = std::thread::scope(|scope| {
        let reader = scope.spawn(|| read_ahead(0).run(dir.path(), Survey::new(), &control));
        while control.calls() < 10 && !reader.is_finished() {
            std::thread::yield_now();
        }
        control.stop();
        reader.join().unwrap().unwrap()
    });
    assert_eq!((control.reads(), descriptors_under(dir.path())), (0, 0));
    let Ahead::Stopped(mut survey) = ended else { panic!("{ended:?}") };
    let census = survey.advance(&Root::open(dir.path()).unwrap(), Slice::unlimited(), &Control::default());
    assert_exact(&census.unwrap(), dir.path());
}

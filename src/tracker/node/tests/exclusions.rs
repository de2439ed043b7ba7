//! Volumes that are not to be listed.

use super::super::world::{Driver, ENTRIES, Storage};
use super::*;
use crate::cluster::node::CensusWish;
use crate::forecast::Basis;
use crate::report::Exclusion;
use crate::volume::trail::fake::at;

const SECONDS: f64 = 20.0;

/// Whether any work on the volume is asked for between these times.
fn is_listed(world: &World, from: u32, to: u32) -> bool {
    let mut run = Run::new(world);
    run.withholds_censuses = true;
    (from..to).any(|now| !run.until(now.into()).tracker.requests(at(now.into())).is_empty())
}

#[test]
fn an_excluded_volume_is_never_listed_and_its_chown_is_still_timed() {
    let by_class = Setting { excluded_classes: vec!["slow".into()], ..Setting::default() };
    for (setting, why) in [
        (Setting { census: Some(CensusWish::Off), ..Setting::default() }, Exclusion::Annotation),
        (Setting { census: Some(CensusWish::On), ..by_class.clone() }, Exclusion::StorageClass),
        (Setting { storage: Storage::Local, reads_ahead: true, ..by_class }, Exclusion::StorageClass),
    ] {
        let world = World::with_walk(setting, SECONDS);
        assert!(!is_listed(&world, 0, 200));
        assert_exact(&world, Evidence::Ctime);
        let volume = world.run(200.0).volume().unwrap();
        assert_eq!((volume.excluded, volume.entries, volume.predicted_seconds), (Some(why), None, None));
    }
}

#[test]
fn an_excluded_filesystem_that_counts_itself_is_still_forecast() {
    let setting = Setting {
        storage: Storage::Local,
        inodes: Some(ENTRIES),
        census: Some(CensusWish::Off),
        ..Setting::default()
    };
    let volume = World::with_walk(setting, SECONDS).run(200.0).volume().unwrap();
    assert_eq!(
        (volume.predicted_seconds.map(f64::round), volume.basis),
        (Some(SECONDS), Some(Basis::Observed))
    );
}

#[test]
fn an_object_store_is_listed_only_if_it_is_walked_or_asked_for() {
    let store = Setting { is_object_store: true, ..Setting::default() };
    let unwalked = Setting { driver: Driver::AppliesGroup, ..store.clone() };
    for (setting, expected) in [
        (store, true),
        (Setting { census: Some(CensusWish::On), ..unwalked.clone() }, true),
        (Setting { is_object_store: false, ..unwalked.clone() }, true),
        (unwalked, false),
    ] {
        assert_eq!(is_listed(&World::with_walk(setting.clone(), SECONDS), 100, 200), expected, "{setting:?}");
    }
}

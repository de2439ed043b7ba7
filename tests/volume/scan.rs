//! `chownwatch scan`

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::{chownwatch, json, text, tree, unprivileged};

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_directory_is_counted_and_forecast_with_no_word_on_drift() {
    let dir = tempdir().unwrap();
    tree::grow(dir.path(), 1, 1500);
    let (status, report) = json(chownwatch("scan", dir.path(), &[]));
    let fields = ["entries", "complete", "method", "root_matches", "drifted_entries"];
    let found: Value = fields.iter().map(|name| report.get(name).unwrap().clone()).collect();
    assert_eq!((status, found), (0, json!([1501, true, "traversal", null, null])));
    assert!(report["basis"] == "modelled" || report["basis"] == "assumed", "{report}");
    assert!(report["full_chown_seconds"].as_f64().unwrap() > 0.0);
    assert!(text(chownwatch("scan", dir.path(), &[])).1.contains("Entries         1,501 ("));
}

#[test]
fn the_rehearsal_shows_drift_that_a_matching_root_hides() {
    let dir = tempdir().unwrap();
    for (name, mode) in [("right", 0o664), ("writable", 0o060), ("locked\x1b[2J", 0o644)] {
        fs::write(dir.path().join(name), "").unwrap();
        chmod(&dir.path().join(name), mode);
    }
    let gid = dir.path().metadata().unwrap().gid().to_string();
    let scan = || chownwatch("scan", dir.path(), &["--fs-group", &gid]);
    for (mode, expected, words) in [
        (0o2770, json!([true, 2, 1]), "would skip the chown"),
        (0o2755, json!([false, 3, 2]), "the root has mode 2755"),
    ] {
        chmod(dir.path(), mode);
        let (status, report) = json(scan());
        let found = json!([report["root_matches"], report["drifted_entries"], report["unwritable_entries"]]);
        assert_eq!((status, found), (0, expected));
        let (_, shown) = text(scan());
        assert!(
            shown.contains(words) && shown.contains("locked\\u{1b}[2J") && !shown.contains('\x1b'),
            "{shown}"
        );
        assert!(
            shown.contains(&format!("chownwatch repair {} --fs-group {gid} --apply", dir.path().display()))
        );
    }
}

#[test]
fn rewriting_hard_linked_files_leaves_the_forecast_from_the_trail_as_it_was() {
    let dir = tempdir().unwrap();
    let file = |copy: &str, n: u32| dir.path().join(format!("{copy}/{}/{n}", n % 60));
    for n in 0..600 {
        ["a", "b"].iter().for_each(|copy| fs::create_dir_all(file(copy, n).parent().unwrap()).unwrap());
        fs::write(file("a", n), "").unwrap();
        fs::hard_link(file("a", n), file("b", n)).unwrap();
    }
    // ctimes move in ticks, so each stage needs a pause to be told from the last.
    sleep(Duration::from_millis(30));
    for entry in walkdir::WalkDir::new(dir.path()).contents_first(true).into_iter().map(Result::unwrap) {
        chmod(entry.path(), if entry.path().is_dir() { 0o2770 } else { 0o660 });
        sleep(Duration::from_micros(200));
    }
    let forecast = || {
        let (_, report) = json(chownwatch("scan", dir.path(), &[]));
        assert_eq!(report["basis"], "trail");
        report["full_chown_seconds"].as_f64().unwrap()
    };
    let before = forecast();
    sleep(Duration::from_millis(30));
    (0..600).for_each(|n| fs::write(file("a", n), "rewritten").unwrap());
    assert!((forecast() / before - 1.0).abs() < 0.05, "{before} became {}", forecast());
}

#[test]
fn a_walk_that_takes_directories_first_as_repair_does_leaves_no_trail() {
    for contents_first in [true, false] {
        let dir = tempdir().unwrap();
        for n in 0..600 {
            fs::create_dir_all(dir.path().join((n % 6).to_string())).unwrap();
            fs::write(dir.path().join(format!("{}/{n}", n % 6)), "").unwrap();
        }
        sleep(Duration::from_millis(30));
        let below_root = walkdir::WalkDir::new(dir.path()).min_depth(1).contents_first(contents_first);
        for path in below_root.into_iter().map(|entry| entry.unwrap().into_path()).chain([dir.path().into()])
        {
            chmod(&path, if path.is_dir() { 0o2770 } else { 0o660 });
            sleep(Duration::from_micros(200));
        }
        assert_eq!(json(chownwatch("scan", dir.path(), &[])).1["basis"] == "trail", contents_first);
    }
}

#[test]
fn an_unreadable_directory_is_named_and_makes_a_lower_bound() {
    let dir = tempdir().unwrap();
    let closed = dir.path().join("open/closed");
    fs::create_dir_all(closed.join("hidden")).unwrap();
    chmod(&closed, 0);
    let (status, report) = json(unprivileged(chownwatch("scan", dir.path(), &[])));
    let (_, shown) = text(unprivileged(chownwatch("scan", dir.path(), &[])));
    let (status_inside, _) = text(unprivileged(chownwatch("scan", &closed, &[])));
    chmod(&closed, 0o700);
    assert_eq!((status, &report["entries"], &report["complete"]), (1, &3.into(), &false.into()));
    assert!(shown.contains("at least 3") && shown.contains("open/closed: Permission denied"), "{shown}");
    assert_eq!(status_inside, 2);
}

#[test]
fn bad_arguments_are_refused_with_their_cause() {
    let dir = tempdir().unwrap();
    let file = dir.path().join("file");
    fs::write(&file, "").unwrap();
    for (path, flags, cause) in [
        (&*dir.path().join("missing"), &[][..], "No such file"),
        (&file, &[], "Not a directory"),
        (dir.path(), &["--fs-group", "4294967295"], "0..=2147483647"),
    ] {
        let (status, shown) = text(chownwatch("scan", path, flags));
        assert!(status == 2 && shown.contains(cause), "{shown}");
    }
}

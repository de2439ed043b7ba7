//! Chowns on busy volumes and imperfect storage. `make soak` mixes these at length.

use std::fs;

use anyhow::Result;
use lab::slowfs::Stamps;
use lab::{Run, tree, wait_for};
use serde_json::json;

use crate::scene::{FLAGS, Scene, assert_near, shared};

/// Gives every entry the group and mode that a chown would, so that the next one changes nothing.
fn repair(scene: &Scene) -> Result<()> {
    let backing = scene.storage.backing().to_string_lossy();
    scene.node.chownwatch(&["repair", &backing, "--fs-group=1000", "--apply"]).text().map(drop)
}

#[test]
fn a_chown_that_leaves_no_stamps_is_timed_by_watches_and_forecast_without_them() -> Result<()> {
    let Some((node, agent)) = shared() else { return Ok(()) };
    let unwatched = &node.agent(&[FLAGS[0], "--watch-budget=0"])?;
    let scene = Scene::new(node, "unstamped", 6)?;
    scene.storage.set(|settings| settings.stamps = Stamps::OnChange)?;
    repair(&scene)?;
    node.apply(&[scene.pod("app").object()])?;
    scene.progress(agent, 0.2)?;
    node.wait_ready("unstamped", "app")?;
    assert_near(&scene.wait_chowns(agent, 1)?[0]["seconds"], scene.truth()?);
    assert_eq!(scene.next_start(agent, "chown")?["confirmed"], true);

    let late = &node.agent(&FLAGS)?;
    for (agent, has_watches) in [(unwatched, 0.0), (late, 1.0)] {
        let volume = scene.next_start(agent, "chown")?;
        assert!(volume["confirmed"] == false && volume["predicted_seconds"].as_f64() > Some(0.0), "{volume}");
        assert_eq!(scene.metric(agent, "chownwatch_volume_forecast_confirmed")?, Some(0.0));
        assert_eq!(
            agent.wait_metric("chownwatch_witness_available", &[("witness", "watches")])?,
            has_watches
        );
    }
    wait_for("the watches to be removed", || {
        let info = fs::read_dir(format!("/proc/{}/task", late.process.pid()?))?;
        let mut names = info.filter_map(|task| fs::read_to_string(task.ok()?.path().join("comm")).ok());
        Ok((!names.any(|name| name.trim() == "watches")).then_some(()))
    })
}

#[test]
fn links_and_renames_of_the_first_entry_neither_hide_a_chown_nor_make_one() -> Result<()> {
    let Some((node, agent)) = shared() else { return Ok(()) };
    let scene = Scene::bare(node, "rolling", 3, |driver| driver)?;
    scene.claim(scene.csi().attribute("publishDelayMs", "1500"))?;
    repair(&scene)?;
    let mut entries = walkdir::WalkDir::new(scene.storage.backing()).contents_first(true).into_iter();
    let first = entries.next().expect("the tree has entries")?;
    let first = first.path().strip_prefix(scene.storage.backing())?.display();
    let busy = format!(
        "umask 2; cd /data; while sleep 0.1; do ln {first} /data/.kept; mv -f .kept .held; rm .held; done"
    );
    scene.run(scene.pod("old").policy("OnRootMismatch").script(&busy))?;
    scene.run(scene.pod("skipped").policy("OnRootMismatch"))?;
    scene.next_start(agent, "root-matches")?;
    assert_eq!((scene.truth()?, scene.chowns(agent)), (0.0, vec![]));

    // A passing name can abort a walk, which the kubelet then begins again.
    scene.run(scene.pod("new"))?;
    let walks = node.chown_timer(&scene.driver.plugin())?.count as usize;
    let chowns = scene.wait_chowns(agent, walks)?;
    assert!(chowns.len() == walks && chowns.iter().all(|chown| chown["pod"] == "new"), "{chowns:#?}");
    assert_near(
        &json!(chowns.iter().filter_map(|chown| chown["seconds"].as_f64()).sum::<f64>()),
        scene.truth()?,
    );
    node.delete_pod("rolling", "old")
}

#[test]
fn a_hang_is_named_while_it_lasts_and_is_left_out_of_the_forecast() -> Result<()> {
    let Some((node, agent)) = shared() else { return Ok(()) };
    let scene = Scene::new(node, "hang", 5)?;
    node.apply(&[scene.pod("app").object()])?;
    scene.progress(agent, 0.2)?;
    scene.storage.set(|settings| settings.hung = true)?;
    assert!(!scene.note("app", "ChownInProgress", "the storage hangs")?.contains(" left"));
    scene.report(agent, "the hang", |volume| volume["hung"] == true)?;
    scene.storage.set(|settings| settings.hung = false)?;
    node.wait_ready("hang", "app")?;
    assert_near(&scene.wait_chowns(agent, 1)?[0]["seconds"], scene.truth()?);
    scene.note("app", "ChownCompleted", "stood still")?;
    let predicted = scene.next_start(agent, "chown")?["predicted_seconds"].as_f64().unwrap();
    assert!(predicted < scene.truth()? - 9.0, "{predicted} s, after a hang of over 10 s");
    Ok(())
}

#[test]
fn a_read_only_filesystem_is_not_blamed_on_root_squash() -> Result<()> {
    let Some((node, agent)) = shared() else { return Ok(()) };
    let scene = Scene::new(node, "read-only", 4)?;
    node.apply(&[scene.pod("app").object()])?;
    scene.progress(agent, 0.1)?;
    scene.storage.set(|settings| settings.read_only = true)?;
    let note = scene.note("app", "ChownRefused", "The filesystem is read-only")?;
    assert!(!note.contains("fsGroupPolicy") && !note.contains("squash"), "{note}");
    assert_eq!(scene.next_start(agent, "chown")?["refusal"], "read-only");
    Ok(())
}

#[test]
fn the_trail_of_a_volume_that_has_shrunk_forecasts_what_is_left() -> Result<()> {
    let Some((node, _)) = shared() else { return Ok(()) };
    let scene = Scene::new(node, "shrunk", 0)?;
    tree::branching(scene.storage.backing(), 1200, 4, 300)?;
    scene.run(scene.pod("app"))?;
    let mut random = fastrand::Rng::with_seed(1);
    for entry in walkdir::WalkDir::new(scene.storage.backing()) {
        if entry.as_ref().is_ok_and(|entry| entry.file_type().is_file()) && random.u8(..10) > 0 {
            fs::remove_file(entry?.path())?;
        }
    }
    let left = tree::count(scene.storage.backing())?;
    let late = &node.agent(&FLAGS)?;
    let volume = scene.next_start(late, "chown")?;
    let share = volume["predicted_seconds"].as_f64().unwrap() / scene.truth()?;
    assert!(volume["basis"] == "trail" && share < 2.0 * left as f64 / 1200.0, "{volume}");
    Ok(())
}

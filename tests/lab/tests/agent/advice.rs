//! Forecasts from the trail, and the advice that goes with them.

use anyhow::Result;
use lab::{Driver, Run, wait_for};
use serde_json::json;

use crate::scene::{FLAGS, Scene, shared};

#[test]
fn a_new_agent_forecasts_from_the_trail_and_repeats_nothing() -> Result<()> {
    let Some((node, _)) = shared() else { return Ok(()) };
    let scene = Scene::new(node, "trail", 5)?;
    let pod = scene.run(scene.pod("app"))?;
    // An init container's chown -R wipes the kubelet's trail, and lays one that looks like it.
    let wiped = Scene::new(node, "wiped", 3)?;
    wiped.run(wiped.pod("app").script("chown -R :1000 /data; touch /tmp/done; sleep 9999"))?;
    wait_for("chown -R", || {
        node.kubectl(&["exec", "-n", "wiped", "app", "--", "ls", "/tmp/done"]).map(Some)
    })?;
    let delegated = Scene::bare(node, "delegated", 3, Driver::mount_group)?;
    delegated.claim(delegated.csi())?;
    std::os::unix::fs::chown(delegated.storage.backing(), None, Some(1000))?;
    let disk = node.dir("delegated")?;
    lab::tree::balanced(&disk, 100)?;
    delegated.claim(lab::Volume::csi("disk", &delegated.driver, &disk))?;
    delegated.run(delegated.pod("app").claim("disk"))?;
    scene.note("app", "ChownPredictedSlow", "")?;
    scene.note("app", "ChownCompleted", "")?;

    let agent = &node.agent(&FLAGS)?;
    let volume = scene.next_start(agent, "chown")?;
    assert_eq!([&volume["basis"], &volume["last_chown"]["evidence"]], ["trail", "trail"]);
    let (predicted, truth) = (volume["predicted_seconds"].as_f64().unwrap(), scene.truth()?);
    assert!((predicted / truth - 1.0).abs() < 0.2, "{predicted} s; the kubelet's timer has {truth} s");
    let uid = pod["metadata"]["uid"].as_str().unwrap();
    let path = format!("/var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~csi/pv-trail-data/mount");
    let scan: serde_json::Value =
        serde_json::from_str(&node.chownwatch(&["scan", &path, "-o", "json"]).text()?)?;
    assert_eq!(scan["basis"], "trail");
    assert!((scan["full_chown_seconds"].as_f64().unwrap() / predicted - 1.0).abs() < 0.02, "{scan}");

    let volume = wiped.next_start(agent, "chown")?;
    assert!(volume["basis"] == "modelled" || volume["basis"] == "assumed", "{volume}");
    assert_eq!(volume["last_chown"], json!(null));
    // Only a disk of the node's own is known to stamp every chown.
    assert_eq!(delegated.next_start(agent, "chown")?["confirmed"], false);
    delegated.report(agent, "proof", |it| {
        it["claim"] == "disk" && it["pods"][0]["next_start"] == "no-chown-seen"
    })?;
    wait_for("a duplicate", || {
        Ok(agent.metrics()?.value("chownwatch_events_total", &[("result", "duplicate")]).filter(|&n| n > 0.0))
    })?;
    assert_eq!(
        [scene.notes("app", "ChownPredictedSlow")?.len(), scene.notes("app", "ChownCompleted")?.len()],
        [1, 1]
    );
    assert_eq!(scene.metric(agent, "chownwatch_workload_chown_seconds_total")?, Some(0.0));
    Ok(())
}

#[test]
fn a_root_that_the_application_resets_makes_the_policy_ineffective() -> Result<()> {
    let Some((node, agent)) = shared() else { return Ok(()) };
    let scene = Scene::new(node, "reset", 3)?;
    scene.run(scene.pod("app").policy("OnRootMismatch"))?;
    assert_eq!(scene.next_start(agent, "root-matches")?["predicted_seconds"], 0.0);
    assert!(
        !scene.note("app", "ChownCompleted", "will skip the next one")?.contains("set fsGroupChangePolicy")
    );
    assert_eq!(scene.notes("app", "ChownPolicyIneffective")?, [""; 0]);

    node.kubectl(&["exec", "-n", "reset", "app", "--", "chmod", "2700", "/data"])?;
    let note = scene.note("app", "ChownPolicyIneffective", "has mode 2700")?;
    assert!(!note.contains("setgid") && !note.contains("has group"), "{note}");
    assert!(scene.next_start(agent, "root-mismatch")?["predicted_seconds"].as_f64() > Some(2.0));
    assert_eq!(scene.metric(agent, "chownwatch_volume_policy_ineffective")?, Some(1.0));
    Ok(())
}

#[test]
fn a_chown_that_the_storage_refuses_is_said_to_achieve_nothing() -> Result<()> {
    let Some((node, agent)) = shared() else { return Ok(()) };
    let scene = Scene::new(node, "squash", 5)?;
    scene.storage.set(|settings| settings.refuse_chown = true)?;
    scene.run(scene.pod("app").policy("OnRootMismatch"))?;
    scene.note("app", "ChownInProgress", "progress unknown")?;
    scene.note("app", "ChownRefused", "fsGroupPolicy: None on CSIDriver squash.lab")?;
    scene.note("app", "ChownPolicyIneffective", "achieves nothing")?;
    crate::scene::assert_near(&scene.wait_chowns(agent, 1)?[0]["seconds"], scene.truth()?);
    Ok(())
}

#[test]
fn two_groups_on_one_volume_clash_and_it_is_one_series() -> Result<()> {
    let Some((node, agent)) = shared() else { return Ok(()) };
    let scene = Scene::new(node, "clash", 2)?;
    scene.run(scene.pod("first").policy("OnRootMismatch"))?;
    scene.run(scene.pod("second").fs_group(2000).policy("OnRootMismatch"))?;
    scene.note("first", "ChownGroupClash", "pod second has fsGroup 2000")?;
    scene.note("second", "ChownGroupClash", "pod first has fsGroup 1000")?;
    scene.note("first", "ChownPolicyIneffective", "has group 2000, not 1000")?;
    assert_eq!(agent.metrics()?.series("chownwatch_volume_entries", &[("namespace", "clash")]).len(), 1);
    let chowns = scene.wait_chowns(agent, 2)?;
    assert_eq!([&chowns[0]["pod"], &chowns[1]["pod"]], ["first", "second"]);
    Ok(())
}

#[test]
fn a_new_volume_has_its_classs_rate_and_follows_its_drivers_policy() -> Result<()> {
    let Some((node, agent)) = shared() else { return Ok(()) };
    let scene = Scene::new(node, "class", 2)?;
    scene.run(scene.pod("app"))?;
    let disk = node.disk("ext4", 1000)?;
    let entries = node.enter(|| lab::tree::balanced(disk.path(), 300).and(lab::tree::count(disk.path())))?;
    scene.claim(lab::Volume::csi("whole", &scene.driver, disk.path()))?;
    scene.run(lab::Pod::new("other").namespace("class").claim("whole"))?;
    let whole =
        scene.report(agent, "a class rate", |it| it["claim"] == "whole" && it["basis"] == "storage-class")?;
    assert_eq!([&whole["method"], &whole["entries"]], [&json!("statfs"), &json!(entries)]);

    node.request(
        "PATCH",
        "/apis/storage.k8s.io/v1/csidrivers/class.lab",
        Some(&json!({"spec": {"fsGroupPolicy": "None"}})),
    )?;
    scene.next_start(agent, "driver-policy-none")?;
    node.delete_pod("class", "other")
}

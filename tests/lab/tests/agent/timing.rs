//! Chowns are timed and tied to their pods, and nothing else is taken for one.

use anyhow::Result;
use lab::{Node, Options, Pod, Volume, tree, wait_for};
use rustix::process::Signal;
use serde_json::json;

use crate::scene::{FLAGS, GID, Scene, assert_near, shared};

#[test]
fn a_long_chown_is_followed_timed_and_forecast_with_or_without_the_log() -> Result<()> {
    let Some((node, agent)) = shared() else { return Ok(()) };
    let blind = node.agent(&[FLAGS[0], "--log-source=none"])?;
    let scene = Scene::new(node, "long", 33)?;
    node.apply(&[scene.pod("web").deployment()])?;
    let running = scene.progress(agent, 0.3)?;
    assert_eq!(
        (&running["entries"], &running["chowns"][0]["blocks_start"]),
        (&json!(scene.entries), &json!(true))
    );
    assert!(scene.metric(agent, "chownwatch_chown_remaining_seconds")? > Some(1.0));

    let pod = node.wait_ready_matching("long", "app=web")?;
    let name = pod["metadata"]["name"].as_str().unwrap();
    for agent in [agent, &blind] {
        let [chown] = &scene.wait_chowns(agent, 1)?[..] else { panic!("more than one chown") };
        assert_near(&chown["seconds"], scene.truth()?);
        assert_eq!([&chown["pod"], &chown["claim"], &chown["workload"]], [name, "data", "Deployment/web"]);
        let volume = scene.next_start(agent, "chown")?;
        assert_near(&volume["predicted_seconds"], scene.truth()?);
        assert_eq!((&volume["basis"], &volume["method"]), (&json!("observed"), &json!("traversal")));
        assert_near(&json!(scene.metric(agent, "chownwatch_workload_chown_seconds_total")?), scene.truth()?);
        assert_eq!(scene.metric(agent, "chownwatch_chown_elapsed_seconds")?, None);
    }
    assert!(scene.notes(name, "ChownInProgress")?.len() >= 2, "the event is refreshed");
    scene.note(name, "ChownCompleted", "fsGroupChangePolicy: OnRootMismatch")?;
    scene.note(name, "ChownPredictedSlow", "at the rate of the last chown")?;
    scene.note("data", "ChownPredictedSlow", "The next start of Deployment/web")?;
    let described = node.kubectl(&["describe", "pod", "-n", "long", name])?;
    assert!(
        ["ChownInProgress", "ChownCompleted", "ChownPredictedSlow"].iter().all(|it| described.contains(it))
    );
    let is_of_the_chown = |line: &&str| line.contains("ChownInProgress") || line.contains("ChownCompleted");
    let percent = |line: &str| {
        line.split_once("% done")
            .map_or(100, |(before, _)| before.rsplit(' ').next().unwrap().parse().unwrap())
    };
    let mut figures =
        described.lines().filter(is_of_the_chown).filter(|line| !line.contains("unknown")).map(percent);
    assert!(figures.clone().is_sorted() && figures.next_back() == Some(100), "{described}");
    assert!(node.kubectl(&["describe", "pvc", "-n", "long", "data"])?.contains("ChownPredictedSlow"));

    let grown = scene.storage.backing().join("grown");
    std::fs::create_dir(&grown)?;
    let entries = scene.entries + tree::balanced(&grown, scene.entries)?;
    let volume = scene.report(agent, "the new count", |it| it["entries"] == entries)?;
    assert_near(&volume["predicted_seconds"], 2.0 * scene.truth()?);
    Ok(())
}

#[test]
fn a_local_volume_is_timed_and_a_restart_of_the_kubelet_repeats_only_csi() -> Result<()> {
    let options = Options::default().kubelet_flag("--v=2").kubelet_flag("--logging-format=json");
    let Some(node) = &Node::boot(options)? else { return Ok(()) };
    let agent = &node.agent(&FLAGS)?;
    let local = Scene::bare(node, "local", 3, |driver| driver)?;
    local.claim(Volume::local("data", local.storage.path()))?;
    let csi = Scene::new(node, "csi", 5)?;
    node.apply(&[csi.pod("db").object()])?;
    local.run(local.pod("app"))?;
    assert_near(
        &local.wait_chowns(agent, 1)?[0]["seconds"],
        node.chown_timer("kubernetes.io/local-volume")?.seconds,
    );
    local.run(local.pod("second"))?;
    csi.wait_chowns(agent, 1)?;
    node.wait_ready("csi", "db")?;
    let phase = |phase| {
        agent.metrics().ok()?.value("chownwatch_volume_setup_duration_seconds_count", &[("phase", phase)])
    };
    wait_for("three set-ups", || {
        Ok((phase("total") == Some(3.0) && phase("publish") == Some(3.0)).then_some(()))
    })?;
    let lost = csi.metric(agent, "chownwatch_workload_chown_seconds_total")?;

    node.restart_kubelet()?;
    let running = csi.progress(agent, 0.0)?;
    assert_eq!(
        (&running["chowns"][0]["repeat"], &running["chowns"][0]["blocks_start"]),
        (&json!(true), &json!(false))
    );
    let repeat = &csi.wait_chowns(agent, 2)?[1];
    assert_near(&repeat["seconds"], csi.truth()?);
    csi.note("db", "ChownCompleted", "no startup time was lost")?;
    assert_eq!(csi.metric(agent, "chownwatch_workload_chown_seconds_total")?, lost);
    assert_eq!(local.chowns(agent).len(), 1);
    local.next_start(agent, "chown").map(drop)
}

#[test]
fn inline_and_ephemeral_volumes_of_one_pod_each_get_their_events() -> Result<()> {
    let Some((node, agent)) = shared() else { return Ok(()) };
    let scene = Scene::bare(node, "inline", 4, |driver| driver)?;
    let other = node.slow_fs(std::time::Duration::from_millis(4))?;
    tree::balanced(other.backing(), 450)?;
    let volume = Volume::csi("app-cache", &scene.driver, other.path()).namespace("inline");
    node.apply(&volume.objects()[..1])?;
    let template = json!({"volumeClaimTemplate": {"spec": volume.objects()[1]["spec"]}});
    let pod = Pod::new("app").namespace("inline").fs_group(GID).inline(
        "scratch",
        &scene.driver,
        scene.storage.path(),
    );
    scene.run(pod.volume(json!({"name": "cache", "ephemeral": template})))?;
    for place in ["volume \"scratch\"", "claim \"app-cache\""] {
        scene.note("app", "ChownInProgress", place)?;
        scene.note("app", "ChownCompleted", place)?;
    }
    assert_eq!(scene.next_start(agent, "new-volume")?["predicted_seconds"], 0.0);
    agent.wait_metric("chownwatch_volume_last_chown_seconds", &[("volume", "scratch"), ("pod", "app")])?;
    agent
        .wait_metric("chownwatch_volume_last_chown_seconds", &[("persistentvolumeclaim", "app-cache")])
        .map(drop)
}

#[test]
fn set_ups_without_a_chown_are_not_blamed() -> Result<()> {
    let Some((node, agent)) = shared() else { return Ok(()) };
    let plain = Scene::bare(node, "no-group", 3, |driver| driver)?;
    plain.claim(plain.csi().attribute("publishDelayMs", "3000"))?;
    let many = Scene::bare(node, "many", 3, |driver| driver)?;
    many.claim(many.csi().access_modes(&["ReadWriteMany"]))?;
    let driver = Scene::bare(node, "by-driver", 3, lab::Driver::mount_group)?;
    driver.claim(driver.csi().attribute("chownTo", "1000").attribute("publishDelayMs", "3000"))?;
    let skipped = Scene::new(node, "skipped", 3)?;
    std::os::unix::fs::chown(skipped.storage.backing(), None, Some(GID))?;
    std::fs::set_permissions(
        skipped.storage.backing(),
        std::os::unix::fs::PermissionsExt::from_mode(0o2775),
    )?;
    let cases = [
        (&plain, Pod::new("app").namespace("no-group").claim("data"), "no-fs-group"),
        (&many, many.pod("app"), "access-mode"),
        (&driver, driver.pod("app"), "no-chown-seen"),
        (&skipped, skipped.pod("app").policy("OnRootMismatch"), "root-matches"),
    ];
    node.apply(&cases.iter().map(|(_, pod, _)| pod.object()).collect::<Vec<_>>())?;
    for (scene, _, verdict) in cases {
        node.wait_ready(scene.namespace, "app")?;
        let volume = scene.next_start(agent, verdict)?;
        assert_eq!([&volume["predicted_seconds"], &volume["last_chown"]], [&json!(0.0), &json!(null)]);
        assert_eq!(volume["entries"], scene.entries);
        assert_eq!((scene.truth()?, scene.chowns(agent)), (0.0, vec![]));
        let events = node.events(scene.namespace, "app")?;
        assert!(events.iter().all(|event| event["reportingController"] != "chownwatch"), "{events:#?}");
    }
    let publishing =
        agent.wait_metric("chownwatch_volume_setup_duration_seconds_sum", &[("phase", "publish")])?;
    assert!(publishing > 2.9, "a slow driver shows as slow publishing, even at --v=0");
    Ok(())
}

#[test]
fn the_end_is_found_after_the_application_has_changed_the_root() -> Result<()> {
    let Some((node, _)) = shared() else { return Ok(()) };
    let late = &node.agent(&FLAGS)?;
    let scene = Scene::new(node, "touched", 5)?;
    node.apply(&[scene.pod("app").script("sleep 2; touch /data/new; chmod 700 /data; sleep 9999").object()])?;
    scene.progress(late, 0.0)?;
    late.process.signal(Signal::STOP)?;
    wait_for("the new file", || Ok(scene.storage.backing().join("new").exists().then_some(())))?;
    late.process.signal(Signal::CONT)?;
    let chown = &scene.wait_chowns(late, 1)?[0];
    assert_eq!([&chown["evidence"], &chown["ending"]], ["ctime", "completed"]);
    assert_near(&chown["seconds"], scene.truth()?);
    Ok(())
}

#[test]
fn a_skewed_clock_and_an_agent_that_starts_late_change_nothing() -> Result<()> {
    let Some((node, agent)) = shared() else { return Ok(()) };
    let scenes =
        [Scene::new(node, "behind", 12)?, Scene::new(node, "ahead", 12)?, Scene::new(node, "late", 12)?];
    for (scene, skew) in scenes.iter().zip([-300, 300, 0]) {
        scene.storage.set(|settings| settings.skew_seconds = skew)?;
    }
    node.apply(&scenes.iter().map(|scene| scene.pod("app").object()).collect::<Vec<_>>())?;
    for scene in &scenes {
        scene.progress(agent, 0.05)?;
    }
    let late = &node.agent(&FLAGS)?;
    for scene in &scenes {
        scene.progress(late, 0.05)?;
    }
    for scene in &scenes {
        node.wait_ready(scene.namespace, "app")?;
        for agent in [agent, late] {
            assert_near(&scene.wait_chowns(agent, 1)?[0]["seconds"], scene.truth()?);
        }
        scene.note("app", "ChownCompleted", "")?;
        assert_eq!(scene.notes("app", "ChownCompleted")?.len(), 1, "two agents name one chown alike");
    }
    Ok(())
}

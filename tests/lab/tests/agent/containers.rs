//! Walks that a pod's own containers make.

use anyhow::{Context, Result};
use lab::walkers::{LOOKALIKES, WALKERS, Walker};
use lab::{BUSYBOX, Node, Options, Pod, Run, wait_for};
use serde_json::{Value, json};

use crate::scene::{FLAGS, Scene, assert_near, shared};

fn walks(report: &Value) -> &[Value] {
    report["pods"][0]["container_walks"].as_array().map_or(&[], Vec::as_slice)
}

fn named(all: &[Walker], name: &str) -> Result<Walker> {
    all.iter().find(|it| it.name == name).copied().context("no such walker")
}

#[test]
fn each_walk_of_a_start_is_shown_timed_and_forecast() -> Result<()> {
    let Some((node, agent)) = shared() else { return Ok(()) };
    let scene = Scene::new(node, "twice", 12)?;
    node.apply(&[named(&WALKERS, "twice")?.in_pod(&scene.pod("app"), None)])?;
    scene.report(agent, "the container's walk", |it| it["chowns"][0]["walker"] == "init-container")?;
    node.wait_ready("twice", "app")?;

    let is_over =
        |it: &Value| walks(it).len() == 2 && it["chowns"] == json!([]) && it["predicted_seconds"].is_f64();
    let report = scene.report(agent, "both walks", is_over)?;
    let own: Vec<_> =
        Walker::own_clock(node, "twice", "app")?.iter().map(|(began, ended)| ended - began).collect();
    walks(&report).iter().zip(&own).for_each(|(walk, own)| assert_near(&walk["seconds"], *own));
    let (paid, forecast) = (scene.truth()? + own[0] + own[1], report["predicted_seconds"].as_f64());
    assert!(forecast.is_some_and(|it| (it / paid - 1.0).abs() < 0.15), "{forecast:?} against {paid}");

    let labels = [("namespace", "twice"), ("walker", "init-container")];
    let lost = agent.wait_metric("chownwatch_workload_chown_seconds_total", &labels)?;
    assert!(lost > own[0], "{lost} s of {own:?}");
    scene.note("app", "ChownCompleted", "The init container \"walker\" changed")?;
    assert_eq!(scene.chowns(agent).len(), 1, "only the kubelet's is logged as a chown");
    Ok(())
}

#[test]
fn a_backup_that_is_restored_over_the_same_files_is_no_walk() -> Result<()> {
    let Some((node, agent)) = shared() else { return Ok(()) };
    let (scene, backup) = (Scene::new(node, "restored", 2)?, node.dir("restored-backup")?);
    node.command("cp").arg("-a").arg(scene.storage.backing().join(".")).arg(&backup).text()?;
    let pod = Pod::new("app").namespace("restored").claim("data");
    node.apply(&[named(&LOOKALIKES, "restore-in-place")?.in_pod(&pod, Some(&backup))])?;
    node.wait_ready("restored", "app")?;
    let report = scene.next_start(agent, "no-fs-group")?;
    assert_eq!((walks(&report), &report["predicted_seconds"]), (&[][..], &json!(0.0)));
    assert!(scene.storage.counters()?.of("setattr") >= scene.entries, "it has stamped every entry");
    Ok(())
}

#[test]
fn an_agent_that_comes_later_recovers_the_last_walk() -> Result<()> {
    let Some(node) = Node::boot(Options::default())? else { return Ok(()) };
    let scene = Scene::new(&node, "later", 10)?;
    let mut pod = Pod::new("app").namespace("later").claim("data").object();
    let script =
        "read a b < /proc/uptime; echo clock $a; chown -R 7 /data; read a b < /proc/uptime; echo clock $a";
    let mounts = pod["spec"]["containers"][0]["volumeMounts"].clone();
    pod["spec"]["initContainers"] = json!([{"name": "walker", "image": BUSYBOX, "command": ["sh", "-c", script], "volumeMounts": mounts}]);
    node.apply(&[pod])?;
    node.wait_ready("later", "app")?;
    let (began, ended) = Walker::own_clock(&node, "later", "app")?[0];

    let agent = node.agent(&FLAGS)?;
    let forecast =
        wait_for("a forecast", || scene.metric(&agent, "chownwatch_volume_predicted_chown_seconds"))?;
    assert_near(&forecast.into(), ended - began);
    assert_eq!(walks(&scene.next_start(&agent, "no-fs-group")?)[0]["evidence"], "trail");
    Ok(())
}

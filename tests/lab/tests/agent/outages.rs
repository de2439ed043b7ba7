//! The agent outlasts the API server and its own permissions.

use std::time::Duration;

use anyhow::Result;
use lab::{Agent, Node, Options, wait_for, wait_up_to};
use serde_json::Value;

use crate::scene::{FLAGS, Scene, assert_near};

fn wait_api(agent: &Agent, up: bool) -> Result<()> {
    let value = || Ok(agent.metrics()?.value("chownwatch_source_up", &[("source", "api")]));
    wait_for("the API's state to show", || value().map(|value| (value == Some(up.into())).then_some(())))
}

#[test]
fn a_chown_that_ends_while_the_api_is_down_is_told_once_it_is_back() -> Result<()> {
    let Some(node) = &Node::boot(Options::default())? else { return Ok(()) };
    let agent = &node.agent(&FLAGS)?;
    let scene = Scene::new(node, "outage", 6)?;
    node.apply(&[scene.pod("app").object()])?;
    scene.progress(agent, 0.0)?;
    node.stop_api_server();
    wait_api(agent, false)?;
    scene.wait_chowns(agent, 1)?;
    assert_eq!(agent.get("/readyz")?.status, 200, "it must stay in Prometheus's targets");
    node.start_api_server()?;
    wait_api(agent, true)?;
    scene.note("app", "ChownCompleted", "")?;

    // A kubelet that has lost the API now and then sets the volume up a second time.
    node.wait_ready("outage", "app")?;
    let timer = wait_for("the kubelet's timer", || node.chown_timer(&scene.driver.plugin()).map(Some))?;
    let count = timer.count as usize;
    let chowns = scene.wait_chowns(agent, count)?;
    assert_eq!(chowns.len(), count);
    let seconds: f64 = chowns.iter().filter_map(|chown| chown["seconds"].as_f64()).sum();
    assert_near(&seconds.into(), timer.seconds);
    assert!(scene.notes("app", "ChownCompleted")?.len() <= count, "a chown was told twice");
    Ok(())
}

#[test]
fn a_chown_seen_without_permissions_is_tied_to_its_pod_once_they_are_granted() -> Result<()> {
    let Some(node) = Node::shared() else { return Ok(()) };
    let scene = Scene::new(node, "denied", 2)?;
    node.kubectl(&["create", "serviceaccount", "-n", "denied", "agent"])?;
    let mut config: Value = serde_json::from_str(&node.kubectl(&["config", "view", "--raw", "-o", "json"])?)?;
    config["users"][0]["user"]["token"] =
        node.kubectl(&["create", "token", "-n", "denied", "agent"])?.trim().into();
    let file = node.dir("denied")?.join("kubeconfig");
    std::fs::write(&file, config.to_string())?;
    let agent = &node.spawn_agent(&[FLAGS[0], &format!("--kubeconfig={}", file.display())])?;
    wait_api(agent, false)?;
    assert_eq!(agent.get("/readyz")?.status, 503);
    scene.run(scene.pod("app"))?;
    assert!(agent.process.log().contains("cannot list resource"), "the log names the missing permission");

    let binding = [
        "create",
        "clusterrolebinding",
        "denied",
        "--clusterrole=cluster-admin",
        "--serviceaccount=denied:agent",
    ];
    node.kubectl(&binding)?;
    wait_api(agent, true)?;
    let chown = &scene.wait_chowns(agent, 1)?[0];
    assert_eq!([&chown["pod"], &chown["claim"]], ["app", "data"]);
    assert_near(&chown["seconds"], scene.truth()?);
    Ok(())
}

#[test]
fn an_agent_that_may_list_pods_but_not_drivers_is_ready_and_says_that_the_api_is_down() -> Result<()> {
    let Some(node) = Node::shared() else { return Ok(()) };
    node.kubectl(&["create", "clusterrole", "only-pods", "--verb=list,watch", "--resource=pods"])?;
    node.kubectl(&[
        "create",
        "clusterrolebinding",
        "only-pods",
        "--clusterrole=only-pods",
        "--user=only-pods",
    ])?;
    let mut config: Value = serde_json::from_slice(&std::fs::read(node.state().join("kubeconfig"))?)?;
    config["users"][0]["user"]["as"] = "only-pods".into();
    let file = node.dir("only-pods")?.join("kubeconfig");
    std::fs::write(&file, config.to_string())?;

    let agent = node.spawn_agent(&[&format!("--kubeconfig={}", file.display())])?;
    wait_for("the refusal", || Ok(agent.process.log().contains("cannot watch csidrivers").then_some(())))?;
    wait_up_to(Duration::from_secs(30), "the agent to be ready", || agent.get("/readyz")?.text().map(Some))?;
    assert_eq!(agent.metrics()?.value("chownwatch_source_up", &[("source", "api")]), Some(0.0));
    Ok(())
}

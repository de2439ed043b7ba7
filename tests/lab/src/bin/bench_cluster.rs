//! Times `why`, `audit` and `top` on a cluster of 200 nodes and 5,000 pods, beside kubectl.
//!
//! `OTHER_BIN` names another build, which then runs each command in turn with this one.
//!
//! With `--keep` the cluster stays up afterwards, and each line of standard input runs on it as a shell
//! command, which is the way to profile: filling the cluster takes a minute or two.

#[path = "bench_cluster/agents.rs"]
mod agents;
#[path = "bench_cluster/fixture.rs"]
mod fixture;

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use lab::timing::{Race, Results};
use lab::{Node, Options, wait_for};
use serde_json::{Value, json};

use self::fixture::{NODES, REPLICAS, WORKLOADS};

const KUBECTL: &str = "kubectl get pods -A -o json";

fn main() -> Result<()> {
    let Some(node) = Node::boot(Options::default())? else { return Ok(()) };
    let start = Instant::now();
    fixture::fill(&node)?;
    agents::start(&node)?;
    println!("Made {NODES} nodes and {} pods in {:.0?}.\n", WORKLOADS * REPLICAS, start.elapsed());
    let timed = why(&node).and_then(|()| manifests(&node)).and_then(|()| fleet(&node));
    if std::env::args().any(|argument| argument == "--keep") {
        println!("{timed:?}\nThe cluster is up, with its state in {}.", node.state().display());
        for line in std::io::stdin().lines() {
            node.command("sh").args(["-c", &line?]).stdin(std::process::Stdio::null()).status()?;
        }
    }
    timed
}

fn race(node: &Node, title: &str, commands: &[&str]) -> Result<Results> {
    let enter = |race: Race<'static>, line: &&str| {
        let words: Vec<_> = line.split(' ').collect();
        let mut command = match words[0] {
            "kubectl" => node.command("kubectl"),
            _ => node.chownwatch(&words[..1]),
        };
        command.args(&words[1..]).current_dir(node.state());
        let race = race.command(line, command);
        let Some(other) = std::env::var_os("OTHER_BIN").filter(|_| words[0] != "kubectl") else {
            return race;
        };
        let mut command = node.command(other);
        command.args(&words).current_dir(node.state());
        race.command(&format!("{line} (OTHER_BIN)"), command)
    };
    let results = commands.iter().fold(Race::new(title).allow_status(1), enter).run()?;
    println!("{results}");
    Ok(results)
}

/// One list of what a command printed as JSON.
fn answer(results: &Results, command: &str, list: &str) -> Result<Vec<Value>> {
    let printed = results.row(command).context("no such command")?.stdout()?;
    let mut answer: Value = serde_json::from_str(&printed).with_context(|| format!("`{command}` failed"))?;
    Ok(serde_json::from_value(answer[list].take())?)
}

fn count(list: &[Value], code: &str) -> usize {
    list.iter().filter(|item| item["code"] == code).count()
}

fn why(node: &Node) -> Result<()> {
    // It would fit an empty node, so the answer depends on every pod in the cluster.
    let mut pod = fixture::template(0);
    pod["metadata"]["name"] = "stuck".into();
    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "6".into();
    pod["spec"]["volumes"] = json!([{"name": "data", "emptyDir": {}}]);
    fixture::create(node, "/api/v1/namespaces/team-0/pods", &pod)?;
    wait_for("the scheduler", || {
        Ok(node.pod("team-0", "stuck")?["status"]["conditions"].is_array().then_some(()))
    })?;

    let commands = [
        "why stuck -n team-0 -o json",
        "why deploy/app-1 -n team-1 -o json",
        "kubectl describe pod stuck -n team-0",
    ];
    let results = race(node, "`why`, on a pod that fits no node and on a Ready Deployment", &commands)?;
    let causes = answer(&results, commands[0], "causes")?;
    ensure!(
        causes.len() == 1 && causes[0].to_string().contains("4750m of 16 cpu free: 1300m short"),
        "{causes:?}"
    );
    ensure!(answer(&results, commands[1], "causes")?.is_empty());
    Ok(())
}

fn manifests(node: &Node) -> Result<()> {
    let bundle = |workloads: usize| {
        (0..workloads).map(|it| format!("---\n{:#}\n", fixture::manifest(it))).collect::<String>()
    };
    fs::write(node.state().join("one.yaml"), bundle(1))?;
    fs::write(node.state().join("all.yaml"), bundle(WORKLOADS))?;
    let commands = [
        "audit -f one.yaml -o json",
        "audit -f all.yaml -o json",
        "audit -f all.yaml -o json --kubeconfig /dev/null",
    ];
    let results = race(
        node,
        &format!("`audit -f`, on one workload and on {WORKLOADS}, then with no cluster"),
        &commands,
    )?;
    for (command, expected) in [(commands[0], 1), (commands[1], paying())] {
        let findings = answer(&results, command, "findings")?;
        ensure!(
            findings.len() == expected && count(&findings, "chown-every-start") == expected,
            "{findings:?}"
        );
    }
    answer(&results, commands[2], "findings").map(drop)
}

fn paying() -> usize {
    (0..WORKLOADS).filter(|workload| fixture::pays_for_fs_group(*workload)).count()
}

fn fleet(node: &Node) -> Result<()> {
    let results = race(
        node,
        "`audit` and `top` on every namespace, with stand-in agents",
        &["audit -A -o json", "top -A -o json", KUBECTL],
    )?;
    let stateful = (0..WORKLOADS).filter(|workload| fixture::is_stateful(*workload)).count();
    ensure!(answer(&results, "top -A -o json", "volumes")?.len() == stateful * REPLICAS);
    ensure!(count(&answer(&results, "audit -A -o json", "findings")?, "chown-every-start") == paying());
    ensure!(answer(&results, KUBECTL, "items")?.len() > WORKLOADS * REPLICAS);
    Ok(())
}

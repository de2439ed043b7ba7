//! The agent's start, and its reference page. What it does on a node is tested in the lab.

use std::collections::BTreeSet;
use std::process::Command;

use chownwatch::agent::events::Reason;
use chownwatch::agent::metrics::{Metrics, Sources};
use chownwatch::agent::sandbox::Confinement;
use chownwatch::cluster::workload::Workload;
use chownwatch::kubelet::ownership::ChangePolicy;
use chownwatch::report::{ChownReport, NextStart, NodeReport, PodReport, VolumeReport};
use chownwatch::time::Steady;

/// The names in backticks in the first column of the reference's tables.
fn documented(prefixes: &[&str]) -> BTreeSet<&'static str> {
    let cells =
        include_str!("../docs/metrics-and-events.md").lines().filter_map(|line| line.split('|').nth(1));
    let names = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    names.filter(|name| prefixes.iter().any(|prefix| name.starts_with(prefix))).collect()
}

fn scrape(workload: &str) -> String {
    let pod = PodReport {
        name: "db-0".into(),
        uid: "uid".into(),
        workload: Workload { kind: "StatefulSet".into(), name: workload.into() },
        fs_group: Some(1000),
        policy: ChangePolicy::Always,
        next_start: NextStart::Chown,
        confirmed: true,
        predicted_seconds: None,
        container_walks: Vec::new(),
    };
    let volumes = vec![VolumeReport { pods: vec![pod], ..VolumeReport::default() }];
    let report = NodeReport { volumes, ..NodeReport::default() };
    let mut metrics = Metrics::new(Confinement { landlock: true, seccomp: true });
    metrics.keep_workloads(&report, Steady::now());
    metrics.render(report, Sources { log: Some(true), api: true, volumes: true, watches: true })
}

#[test]
fn the_reference_lists_exactly_the_metrics_and_events_that_exist() {
    let text = scrape("db");
    let exported = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    assert_eq!(documented(&["chownwatch_", "process_"]), exported.collect());
    assert_eq!(documented(&["Chown"]), Reason::ALL.map(Reason::as_str).into());
}

#[test]
fn namesakes_give_one_series_for_the_older_chown_and_the_costlier_volume() {
    let volume = |uid: &str, seconds: f64| VolumeReport {
        claim: Some("data".into()),
        predicted_seconds: Some(seconds),
        chowns: vec![ChownReport {
            pod: "db-0".into(),
            pod_uid: Some(uid.into()),
            elapsed_seconds: seconds,
            ..Default::default()
        }],
        ..VolumeReport::default()
    };
    let report = NodeReport {
        volumes: vec![volume("a", 2.0), volume("b", 9.0), volume("c", 4.0)],
        ..Default::default()
    };
    let metrics = Metrics::new(Confinement { landlock: true, seccomp: true });
    let text = metrics.render(report, Sources { log: None, api: true, volumes: true, watches: false });
    let values = |name| -> Vec<_> {
        text.lines()
            .filter(|line| line.starts_with(name))
            .filter_map(|line| line.rsplit(' ').next())
            .collect()
    };
    assert_eq!(values("chownwatch_chown_elapsed_seconds"), ["9.0"]);
    assert_eq!(values("chownwatch_volume_predicted_chown_seconds"), ["9.0"]);
    assert_eq!(values("chownwatch_witness_available{witness=\"watches\""), ["0"]);
}

#[test]
fn an_owners_name_cannot_add_a_series() {
    let text = scrape("x\"} 1\nforged 1");
    assert!(text.contains(r#"workload="x\"} 1\nforged 1""#) && !text.contains("\nforged"), "{text}");
}

#[test]
fn a_wrong_flag_or_kubelet_root_is_a_clear_error_at_the_start() {
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir(root.path().join("pods")).unwrap();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (good, taken) = (format!("--kubelet-root={}", root.path().display()), taken.local_addr().unwrap());
    for (flags, message) in [
        (vec![&*format!("{good}/pods")], "--kubelet-root must be the kubelet's --root-dir"),
        (vec![&good, "--slow-threshold=10"], "expected a positive duration"),
        (vec![&good, "--node-name=a,b"], "expected a name"),
        (vec![&good, "--census-budget=0"], "--census-budget"),
        (vec![&good, &format!("--listen={taken}")], "cannot listen on 127.0.0.1"),
        (
            vec![&good, "--listen=127.0.0.1:0", &good.replace("kubelet-root", "kubeconfig")],
            "cannot load the kubeconfig",
        ),
    ] {
        let mut agent = Command::new(env!("CARGO_BIN_EXE_chownwatch"));
        let output = agent.args(["agent", "--log-source=none"]).args(&flags).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && error.contains(message), "{flags:?}: {error}");
    }
}

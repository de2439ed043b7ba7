//! `chownwatch top`

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use super::*;

fn busy_cluster() -> Server {
    let running = changed(volume("uploads", 290.0), |volume| {
        volume["chowns"] = json!([{
            "pod": "uploads-0", "elapsed_seconds": 110.0, "progress_ratio": 0.38, "remaining_seconds": 180.0,
            "pod_deleted": true, "waiting_pods": ["uploads-1"],
        }]);
    });
    let fixed = changed(volume("archive", 4000.0), |volume| {
        (volume["predicted_seconds"], volume["pods"][0]["next_start"]) = (0.into(), "root-matches".into());
        volume["pods"][0]["predicted_seconds"] = 0.into();
    });
    let daemon =
        changed(volume("spool", 600.0), |volume| volume["pods"][0]["workload"]["kind"] = "DaemonSet".into());
    let foreign = changed(volume("metrics", 42.0), |volume| volume["namespace"] = "ops".into());
    fleet([
        ("n1", report(&[fixed, running, daemon.clone(), foreign])),
        ("n2", report(&[daemon, volume("db", 8.8)])),
        ("n3", Reply::failure(503, "error trying to reach service: connection refused")),
    ])
}

#[test]
fn running_chowns_come_first_then_volumes_by_forecast_then_silent_agents() {
    let top = run(&busy_cluster(), "top");
    assert_eq!(top.status, 1);
    insta::assert_snapshot!(top.out);
}

#[test]
fn a_drain_covers_every_namespace_and_leaves_out_daemon_sets_and_skipped_chowns() {
    let server = busy_cluster();
    let top = run(&server, "top --node n1");
    assert_eq!(top.status, 0);
    insta::assert_snapshot!(top.out);
    let drain = &run(&server, "top --node n1 -o json").json()["drain"];
    assert_eq!((&drain["longest_seconds"], &drain["total_seconds"]), (&json!(290.0), &json!(332.0)));
    assert!(!server.requests().iter().any(|request| request.contains("agent-n2")));
}

#[test]
fn a_drain_adds_a_pods_containers_walks_to_the_slowest_of_its_chowns() {
    let walked = |claim, kubelet: f64, container: f64| {
        changed(volume(claim, kubelet + container), |volume| {
            volume["pods"][0]["name"] = "db-0".into();
            volume["pods"][0]["container_walks"] = json!([{
                "container": "fix", "init": true, "seconds": container, "evidence": "ctime", "entries": 9,
                "completed": true, "predicted_seconds": container,
            }]);
        })
    };
    let server = fleet([("n1", report(&[walked("data", 30.0, 4.0), walked("wal", 20.0, 2.0)]))]);
    assert_eq!(run(&server, "top --node n1 -o json").json()["drain"]["longest_seconds"], 36.0);
}

#[test]
fn three_hundred_agents_are_asked_a_bounded_number_at_a_time() {
    let server = fleet((0..300).map(|n| {
        let reply = report(&[volume(&format!("c{n}"), f64::from(n))]);
        (
            format!("n{n}"),
            Reply::After(Duration::from_millis(if n % 10 == 0 { 600 } else { 20 }), reply.into()),
        )
    }));
    let top = run(&server, "top -o json --timeout 1m");
    assert_eq!(top.status, 0);
    assert_eq!(top.column("volumes", "node"), (0..300).rev().map(|n| format!("n{n}")).collect::<Vec<_>>());
    assert!((2..=128).contains(&server.most_in_flight()), "{}", server.most_in_flight());
}

#[test]
fn each_way_of_not_answering_is_named_and_spoils_no_other_answer() {
    let odd = [
        ("a-fine", report(&[volume("data", 1.0)])),
        ("b-huge", Reply::Body(200, " ".repeat(9 << 20))),
        ("c-other", Reply::Body(200, "<html>".into())),
        ("d-stalled", Reply::Stall),
    ];
    let mute = (0..60).map(|n| (format!("mute{n}"), Reply::Never));
    let top = run(
        &fleet(odd.map(|(node, reply)| (node.into(), reply)).into_iter().chain(mute)),
        "top -o json --timeout 3s",
    );
    assert_eq!((top.status, top.column("volumes", "claim")), (1, vec!["data".into()]));
    let reasons = top.column("silent_agents", "reason");
    assert_eq!(reasons[0], "its answer is over 8 MiB");
    assert!(reasons[1].starts_with("its answer is not a report"));
    assert_eq!(reasons[2..], ["no answer in 3.0s"; 61]);
}

#[test]
fn an_answer_cannot_steer_the_terminal_or_speak_for_another_node() {
    let hostile = changed(volume("a\x1b[2J", 1.0), |volume| {
        volume["node"] = "elsewhere".into();
        volume["chowns"] = json!([{ "pod": "b\x1b[H", "progress_ratio": 1e30, "waiting_pods": ["c\r"] }]);
    });
    let top =
        run(&fleet([("n1", report(&[hostile])), ("n2", Reply::Body(500, "\x1b]0;x\x07".into()))]), "top");
    assert!(!top.out.contains(['\x1b', '\r', '\x07']) && !top.out.contains("elsewhere"), "{:?}", top.out);
    assert!(top.out.contains("a\\u{1b}[2J"));
}

#[test]
fn watch_follows_changes_outlives_an_outage_and_ends_with_its_reader() {
    let server = fleet([("n1", report(&[volume("before", 1.0)]))]);
    let mut child =
        server.command("top --watch --interval 20ms -o json").stdout(Stdio::piped()).spawn().unwrap();
    let mut frames = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap).take(2000);
    assert!(frames.any(|frame| frame.contains("before")));
    server.reply(USUAL_PODS, Reply::failure(503, "restarting"));
    server.reply(&proxy("chownwatch", "n1"), Reply::failure(503, "restarting"));
    assert!(frames.any(|frame| frame.starts_with("{\"error\"")));
    server.reply(&proxy("chownwatch", "n2"), report(&[volume("after", 1.0)]));
    server.reply(USUAL_PODS, Reply::list(&[agent_pod("chownwatch", "n2")]));
    assert!(frames.any(|frame| frame.contains("after")));
    drop(frames);
    assert!(child.wait().unwrap().success());
}

#[test]
fn with_no_agents_it_says_what_still_works() {
    let top = run(&Server::start(), "top");
    assert!(top.status == 2 && top.err.contains("chownwatch audit"), "{}", top.err);
}

#[test]
fn at_80_columns_names_give_way_to_progress_and_time_left() {
    let running = changed(volume("a-claim-with-a-very-long-name-indeed", 290.0), |volume| {
        let pod = "a-deployment-with-a-long-name-66d74d9776-6d76k";
        volume["chowns"] =
            json!([{ "pod": pod, "elapsed_seconds": 110, "progress_ratio": 0.38, "remaining_seconds": 180 }]);
    });
    let server = fleet([("ip-10-0-143-217.eu-west-1.compute.internal", report(&[running]))]);
    let text = String::from_utf8(server.command("-An top top").env("COLUMNS", "80").output().unwrap().stdout)
        .unwrap();
    assert!(text.lines().all(|line| line.len() < 80), "{text}");
    assert!(
        ["38%", "1m50s", "3m", "6d76k", "4m50s", "policy is Always"].iter().all(|it| text.contains(it)),
        "{text}"
    );
}

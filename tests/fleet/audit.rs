//! `chownwatch audit`

use super::*;

const STATEFUL_SETS: &str = "/apis/apps/v1/namespaces/shop/statefulsets";
const VOLUMES: &str = "/api/v1/persistentvolumes";
const DRIVERS: &str = "/apis/storage.k8s.io/v1/csidrivers";

/// A StatefulSet `db` with two replicas, each with a claim on NFS.
fn deploy(server: &Server) {
    let set = json!({
        "metadata": { "name": "db", "namespace": "shop" },
        "spec": {
            "replicas": 2,
            "template": { "spec": {
                "securityContext": { "fsGroup": 1000, "runAsUser": 1000, "runAsGroup": 1000 },
                "containers": [{ "name": "db", "volumeMounts": [{ "name": "data", "mountPath": "/data" }] }],
            } },
            "volumeClaimTemplates": [{ "metadata": { "name": "data" }, "spec": {} }],
        },
    });
    let names = ["data-db-0", "data-db-1"];
    let claims = names.map(|name| {
        json!({ "metadata": { "name": name, "namespace": "shop" }, "spec": { "volumeName": format!("pv-{name}") } })
    });
    let volumes = names.map(|name| {
        let csi = json!({ "driver": "nfs.csi.k8s.io", "volumeHandle": name });
        json!({ "metadata": { "name": format!("pv-{name}") }, "spec": { "csi": csi } })
    });
    let driver = json!({ "metadata": { "name": "nfs.csi.k8s.io" }, "spec": { "fsGroupPolicy": "File" } });
    server.reply(STATEFUL_SETS, Reply::list(&[set]));
    server.reply("/api/v1/namespaces/shop/persistentvolumeclaims", Reply::list(&claims));
    server.reply(VOLUMES, Reply::list(&volumes));
    server.reply(DRIVERS, Reply::list(&[driver]));
}

#[test]
fn a_finding_has_its_cost_and_commands_for_the_audited_cluster_and_nothing_is_applied() {
    let drifted = changed(volume("data-db-1", 290.0), |volume| {
        volume["drift"] = json!({ "sampled": 64, "drifted": 3 })
    });
    let server = fleet([("n1", report(&[volume("data-db-0", 100.0)])), ("n2", report(&[drifted]))]);
    deploy(&server);
    let audit = run(&server, "audit --context test");
    assert_eq!(audit.status, 1);
    insta::assert_snapshot!(audit.out);
    assert!(server.requests().iter().all(|request| request.starts_with("GET ")));
    let finding = &run(&server, "audit -o json").json()["findings"][0];
    assert_eq!(
        (&finding["code"], &finding["rollout"]["seconds"]),
        (&json!("chown-every-start"), &json!(390.0))
    );
}

#[test]
fn a_user_confined_to_one_namespace_gets_an_expectation_and_a_list_of_gaps() {
    let server = Server::start();
    deploy(&server);
    for path in [USUAL_PODS, "/api/v1/pods", VOLUMES, DRIVERS] {
        server.reply(path, Reply::failure(403, "forbidden"));
    }
    let audit = run(&server, "audit");
    assert_eq!(audit.status, 1);
    insta::assert_snapshot!(audit.out);
}

#[test]
fn a_list_that_fails_is_an_error_and_never_a_clean_bill() {
    let server = Server::start();
    assert_eq!(run(&server, "audit").status, 0);
    server.reply(STATEFUL_SETS, Reply::failure(500, "etcd is down"));
    let audit = run(&server, "audit");
    assert!(audit.status == 2 && audit.err.contains("etcd is down"), "{}", audit.err);
}

#[test]
fn a_busy_server_is_asked_again_when_it_says() {
    let server = fleet([("n1", Reply::Busy(report(&[]).into()))]);
    server.reply(STATEFUL_SETS, Reply::Busy(Reply::list(&[]).into()));
    let began = std::time::Instant::now();
    let audit = run(&server, "audit -o json");
    assert_eq!((audit.status, audit.column("silent_agents", "node")), (0, vec![]), "{}", audit.err);
    assert!(began.elapsed().as_secs() >= 1, "Retry-After was ignored");
}

#[test]
fn manifests_are_priced_by_the_agents() {
    let server = fleet([("n1", report(&[volume("data-db-0", 88.0)]))]);
    deploy(&server);
    let spec = json!({
        "securityContext": { "fsGroup": 1000 },
        "containers": [{ "name": "db", "volumeMounts": [{ "name": "data" }] }],
        "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": "data-db-0" } }],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "dump" }, "spec": spec });
    std::fs::write(&file, pod.to_string()).unwrap();
    let audit = run(&server, &format!("audit -o json -f {}", file.path().display())).json();
    let finding = &audit["findings"][0];
    assert_eq!(
        (&finding["predicted_seconds"], &finding["severity"]),
        (&json!(88.0), &json!("error")),
        "{audit:#}"
    );
}

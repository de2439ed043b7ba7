//! Which workloads are reported, and under which code.

use super::*;

const NONE: [&str; 0] = [];

#[test]
fn every_kind_is_listed_once_under_the_name_that_a_person_would_edit() {
    let kinds = ["CronJob", "DaemonSet", "Deployment", "Job", "Pod", "ReplicaSet", "StatefulSet"];
    let pod = |name| workload("Pod", name, always(1000));
    let below = [
        owned(
            with(pod("x-5d-a"), "metadata.labels", json!({ "pod-template-hash": "5d" })),
            "apps/v1",
            "ReplicaSet",
            "x-5d",
        ),
        owned(workload("Job", "x-29", always(1000)), "batch/v1", "CronJob", "x"),
        owned(pod("x-29-a"), "batch/v1", "Job", "x-29"),
        owned(pod("pg-1"), "postgresql.cnpg.io/v1", "Cluster", "pg"),
        owned(pod("pg-2"), "postgresql.cnpg.io/v1", "Cluster", "pg"),
    ];
    let report = audit(&[&disk(), &kinds.map(|kind| workload(kind, "x", always(1000))), &below], &[]);
    let mut expected = vec!["chown-every-start Cluster/pg".to_owned()];
    expected.extend(kinds.map(|kind| format!("chown-every-start {kind}/x")));
    assert_eq!(lines(&report), expected);
    assert!(report.findings.iter().all(|finding| finding.message.contains("is expected to chown")));
}

#[test]
fn volumes_that_the_kubelet_leaves_alone_are_not_reported() {
    let web = [workload("Deployment", "web", always(1000))];
    let shared = storage("data", "ReadWriteMany");
    let mut read_only = web.clone();
    read_only[0]["spec"]["template"]["spec"]["volumes"][0]["persistentVolumeClaim"]["readOnly"] = true.into();
    let cases: [&[&[Value]]; 6] = [
        &[&disk(), &[workload("Deployment", "web", json!({}))]],
        &[&disk(), &[workload("Deployment", "web", on_mismatch(1000))]],
        &[&disk(), &read_only],
        &[&disk(), &web, &[driver("None")]],
        &[&shared, &web],
        &[&web],
    ];
    for objects in cases {
        let report = audit(objects, &[]);
        assert_eq!((lines(&report), report.skipped), (vec![], vec![]), "{objects:?}");
    }
    assert_eq!(lines(&audit(&[&shared, &web, &[driver("File")]], &[])), ["chown-every-start Deployment/web"]);
}

#[test]
fn an_ephemeral_claim_counts_only_if_it_starts_with_data() {
    let job = |claim: Value| {
        let volume = json!([{ "name": "data", "ephemeral": { "volumeClaimTemplate": { "spec": claim } } }]);
        lines(&audit(&[&[with(workload("Job", "ci", always(1)), "spec.template.spec.volumes", volume)]], &[]))
    };
    assert_eq!(job(json!({})), NONE);
    assert_eq!(
        job(json!({ "dataSource": { "kind": "VolumeSnapshot", "name": "s" } })),
        ["chown-every-start Job/ci"]
    );
}

#[test]
fn a_finished_job_counts_only_if_something_will_make_it_again() {
    let done = json!([{ "type": "Complete", "status": "True" }]);
    let job = with(workload("Job", "backup", always(1000)), "status.conditions", done);
    assert_eq!(lines(&audit(&[&disk(), std::slice::from_ref(&job)], &[])), NONE);
    let scheduled = owned(job, "k8up.io/v1", "Schedule", "nightly");
    assert_eq!(lines(&audit(&[&disk(), &[scheduled]], &[])), ["chown-every-start Schedule/nightly"]);
}

#[test]
fn current_pods_show_what_admission_adds_and_old_ones_are_ignored() {
    let audited = |template: Value, pod: Value, updated: u32| {
        let set = with(
            workload("StatefulSet", "db", template),
            "status",
            json!({ "replicas": 1, "updatedReplicas": updated }),
        );
        lines(&audit(
            &[&disk(), &[set, owned(workload("Pod", "db-0", pod), "apps/v1", "StatefulSet", "db")]],
            &[],
        ))
    };
    assert_eq!(audited(json!({}), always(1000), 1), ["chown-every-start StatefulSet/db"]);
    assert_eq!(audited(always(1000), on_mismatch(1000), 1), NONE);
    assert_eq!(audited(on_mismatch(1000), always(1000), 0), NONE);
}

#[test]
fn a_driver_that_applies_the_group_itself_is_not_blamed_on_the_kubelet() {
    let spared = with(seen("data", 9.0, "no-chown-seen"), "last_chown", Value::Null);
    let report = audit(&[&disk(), &[workload("Deployment", "web", always(1000)), driver("File")]], &[spared]);
    assert_eq!(lines(&report), NONE);
    assert!(report.drivers[0].meaning.contains("seems to apply the group"));
}

#[test]
fn a_chown_that_no_agent_has_confirmed_stays_a_finding_and_says_so() {
    let unseen = with(with(seen("data", 9.0, "chown"), "last_chown", Value::Null), "confirmed", json!(false));
    let report = audit(&[&disk(), &[workload("Deployment", "web", always(1000)), driver("File")]], &[unseen]);
    assert_eq!(lines(&report), ["chown-every-start Deployment/web"]);
    assert!(report.findings[0].message.contains("not confirmed"), "{}", report.findings[0].message);
}

#[test]
fn a_backup_job_is_priced_by_the_claim_that_the_fixed_application_has_mounted() {
    let both =
        [workload("Deployment", "web", on_mismatch(1000)), workload("CronJob", "backup", always(1000))];
    let report = audit(&[&disk(), &both], &[seen("data", 290.0, "root-matches")]);
    assert_eq!(lines(&report), ["chown-every-start CronJob/backup"]);
    assert!(
        report.findings[0].message.ends_with("5,000 entries, about 4m50s, at the rate of the last chown.")
    );
}

#[test]
fn a_root_that_fails_a_check_makes_the_policy_ineffective_unless_its_first_chown_is_running() {
    let objects: &[&[Value]] = &[&disk(), &[workload("Deployment", "web", on_mismatch(1000))]];
    let reset = with(seen("data", 9.0, "root-mismatch"), "root.mode", json!(0o40775));
    let report = audit(objects, std::slice::from_ref(&reset));
    assert_eq!(lines(&report), ["policy-ineffective Deployment/web"]);
    assert!(report.findings[0].message.contains("the root of claim \"data\" lacks the setgid bit"));
    let first = with(with(reset, "last_chown", Value::Null), "chowns", json!([{ "pod": "web-1" }]));
    assert_eq!(lines(&audit(objects, &[first])), NONE);
}

#[test]
fn a_first_chown_that_is_still_running_is_priced_by_its_pace() {
    let running = json!([{ "pod": "web-1", "elapsed_seconds": 20.0, "remaining_seconds": 40.0 }]);
    let first =
        with(with(seen("data", 0.0, "unknown"), "full_chown_seconds", Value::Null), "chowns", running);
    let finding =
        audit(&[&disk(), &[workload("Deployment", "web", always(1000))]], &[first]).findings.remove(0);
    assert!(finding.message.contains("Replacing the pod does not stop it"));
    assert_eq!(finding.chown.unwrap().predicted_seconds, Some(60.0));
}

#[test]
fn different_groups_on_one_tree_are_one_clash_even_through_two_claims() {
    let web = workload("Deployment", "web", on_mismatch(1000));
    let backup = workload("CronJob", "backup", on_mismatch(2000));
    let report = audit(&[&disk(), &[web.clone(), backup.clone()]], &[seen("data", 9.0, "root-matches")]);
    assert_eq!(lines(&report), ["fsgroup-clash CronJob/backup"]);
    assert!(report.findings[0].message.contains("1000 (Deployment/web), 2000 (CronJob/backup)"));

    let [claim, volume] = disk();
    let claim = with(claim, "spec.volumeName", json!("twin"));
    let abroad = [claim, backup].map(|object| with(object, "metadata.namespace", json!("ops")));
    let report = audit(&[&disk(), &abroad, &[web, with(volume, "metadata.name", json!("twin"))]], &[]);
    assert!(report.findings[0].message.contains("1000 (Deployment/web in shop), 2000 (CronJob/backup)"));
}

#[test]
fn an_unreadable_driver_is_said_to_be_unchecked_unless_an_agent_knows() {
    let mut snapshot =
        live(&[&storage("data", "ReadWriteMany"), &[workload("Deployment", "web", always(1000))]]);
    snapshot.drivers = Default::default();
    let blind = audit_of(&snapshot, &[]);
    assert!(blind.findings.is_empty() && blind.skipped[0].contains("fsGroupPolicy"));
    assert_eq!(
        lines(&audit_of(&snapshot, &[seen("data", 9.0, "chown")])),
        ["chown-every-start Deployment/web"]
    );
}

#[test]
fn a_manifest_is_judged_by_its_class_or_else_as_a_disk() {
    let class = |provisioner: &str| json!({ "kind": "StorageClass", "metadata": { "name": "c" }, "provisioner": provisioner });
    let claim = |access: &str| database(3, json!({ "storageClassName": "c", "accessModes": [access] }));
    let count = |objects: &[Value]| preflight(Snapshot::default(), objects).findings.len();
    assert_eq!(count(&[claim("ReadWriteOnce")]), 1);
    assert_eq!(count(&[claim("ReadWriteOnce"), class("d.example")]), 1);
    assert_eq!(count(&[claim("ReadWriteOnce"), class("d.example"), driver("None")]), 0);
    assert_eq!(count(&[claim("ReadWriteOnce"), class("rancher.io/local-path")]), 0);
    let of_k3s =
        with(class("rancher.io/local-path"), "metadata.annotations", json!({ "defaultVolumeType": "local" }));
    assert_eq!(count(&[claim("ReadWriteOnce"), of_k3s]), 1);
    assert_eq!(count(&[claim("ReadWriteMany"), class("d.example"), driver("File")]), 1);
    assert_eq!(count(&[database(1, json!({ "volumeMode": "Block" }))]), 0);
    let sibling = object(
        "PersistentVolume",
        "pv",
        json!({ "storageClassName": "c", "nfs": { "server": "s", "path": "/" } }),
    );
    assert_eq!(count(&[claim("ReadWriteOnce"), class("kubernetes.io/no-provisioner"), sibling]), 0);
    let by_hand = object("PersistentVolume", "pv", json!({ "hostPath": { "path": "/srv" } }));
    assert_eq!(count(&[database(1, json!({ "storageClassName": "" })), by_hand]), 0);
}

#[test]
fn a_manifest_replaces_its_live_version_and_can_clash_with_its_neighbours() {
    let cluster = || live(&[&disk(), &[workload("Deployment", "web", always(1000))]]);
    assert_eq!(lines(&preflight(cluster(), &[workload("Deployment", "web", on_mismatch(2000))])), NONE);
    let report = preflight(cluster(), &[workload("Job", "import", on_mismatch(2000))]);
    assert_eq!(lines(&report), ["fsgroup-clash Job/import"]);
}

#[test]
fn drivers_are_listed_with_or_without_an_object_and_with_a_repeated_chown_called_out() {
    let web = [workload("Deployment", "web", json!({}))];
    let implied = audit(&[&disk(), &web], &[]).drivers.remove(0);
    assert_eq!((&*implied.name, implied.declared), ("d.example", false));
    assert!(implied.meaning.ends_with("volumes that have an fsType"));
    let eager = with(driver("File"), "spec.requiresRepublish", json!(true));
    assert!(audit(&[&[eager]], &[]).drivers[0].meaning.ends_with("at each pod sync"));
}

#[test]
fn a_loop_of_owners_ends() {
    let job = |name, owner| owned(workload("Job", name, always(1)), "batch/v1", "Job", owner);
    assert_eq!(audit(&[&disk(), &[job("a", "b"), job("b", "a")]], &[]).findings.len(), 2);
}

#[test]
fn a_chowns_severity_follows_from_its_forecast_or_else_from_its_claims_size() {
    let severity = |size: &str, reports: &[Value]| {
        let [claim, volume] = disk();
        let claim = with(claim, "spec.resources.requests.storage", size.into());
        audit(&[&[claim, volume, workload("Deployment", "web", always(1000))]], reports).findings[0].severity
    };
    let all = [Severity::Note, Severity::Warning, Severity::Error];
    assert_eq!(["1Gi", "8Gi", "100Gi"].map(|size| severity(size, &[])), all);
    assert_eq!([9.0, 10.0, 88.0].map(|seconds| severity("8Gi", &[seen("data", seconds, "chown")])), all);
}

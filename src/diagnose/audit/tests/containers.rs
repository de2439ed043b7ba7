//! Containers' own walks.

use super::*;

fn with_init(security: Value, command: Value) -> Value {
    let mounts = json!([{"name": "data", "mountPath": "/data"}, {"name": "tools", "mountPath": "/tools"}]);
    let init = json!([{"name": "fix", "command": command, "volumeMounts": mounts}]);
    let mut web = with(workload("Deployment", "web", security), "spec.template.spec.initContainers", init);
    let volumes = web["spec"]["template"]["spec"]["volumes"].as_array_mut().unwrap();
    volumes.push(json!({"name": "tools", "configMap": {"name": "tools"}}));
    web
}

fn of_script(security: Value, script: &str) -> Audit {
    audit(&[&disk(), &[with_init(security, json!(["sh", "-c", script]))]], &[])
}

fn actions(report: &Audit) -> Vec<Action> {
    report.findings.last().unwrap().fix.iter().map(|step| step.action).collect()
}

#[test]
fn a_walk_is_needless_only_where_the_kubelet_gives_the_group_access() {
    let grafana = of_script(on_mismatch(472), "chown -R 472:472 /data");
    assert_eq!(lines(&grafana), ["container-chown Deployment/web"]);
    assert_eq!(actions(&grafana), [Action::DropWalk, Action::GuardWalk]);
    assert!(grafana.findings[0].fix[0].command.as_ref().unwrap().contains(r#""$patch":"delete""#));

    assert_eq!(actions(&of_script(json!({}), "chown -R 472:472 /data")), [Action::GuardWalk]);
    assert_eq!(actions(&of_script(on_mismatch(999), "chmod -R 700 /data/pg")), [Action::GuardWalk]);
    let web = with_init(on_mismatch(472), json!(["chown", "-R", "472:472", "/data"]));
    assert_eq!(actions(&audit(&[&disk(), &[driver("None"), web]], &[])), [Action::GuardWalk]);
}

#[test]
fn a_container_that_does_more_is_never_patched_away() {
    let report = of_script(on_mismatch(1), "mkdir -p /data/logs && chown -R 1:1 /data");
    assert!(report.findings[0].fix.iter().all(|step| step.command.is_none()));
}

#[test]
fn the_form_that_is_advised_is_no_finding() {
    for script in
        ["chown -R 1:2 /data", "chgrp -R staff /data/a", "chmod -R 0700 /data", "chmod -R g+rwX /data"]
    {
        let form = &of_script(json!({}), script).findings.remove(0).fix.remove(0).script.unwrap();
        assert_eq!(lines(&of_script(json!({}), form)), [""; 0], "{form}");
    }
}

#[test]
fn the_container_that_resets_the_root_is_named() {
    let report = of_script(on_mismatch(999), "chown 999:999 /data && chmod 700 /data");
    assert_eq!(lines(&report), ["policy-ineffective Deployment/web"]);
    assert!(report.findings[0].fix[0].text.starts_with("Container \"fix\" sets mode 700 on /data"));
}

#[test]
fn a_script_among_the_manifests_is_read() {
    let tools =
        with(object("ConfigMap", "tools", json!({})), "data", json!({"run.sh": "chown -R 200 /data"}));
    let web = with_init(json!({}), json!(["sh", "/tools/run.sh"]));
    let report = preflight(live(&[&disk()]), &[web, tools]);
    assert!(report.findings[0].message.contains("ConfigMap tools/run.sh"), "{report:?}");
}

#[test]
fn an_agent_finds_what_an_image_hides_and_a_status_bounds_what_leaves_no_trail() {
    let pod = |command: Value| {
        let spec = with_init(json!({}), command)["spec"]["template"]["spec"].clone();
        let ran = json!({"startedAt": "2027-01-01T00:00:00Z", "finishedAt": "2027-01-01T00:01:30Z"});
        let status = json!({"initContainerStatuses": [{"name": "fix", "state": {"terminated": ran}}]});
        with(object("Pod", "web", spec), "status", status)
    };
    let mut report = seen("data", 30.0, "no-fs-group");
    let walk = json!({
        "container": "fix", "init": true, "seconds": 20.0, "evidence": "ctime", "entries": 5000, "completed": true,
        "predicted_seconds": 22.0,
    });
    report["pods"][0]["workload"]["kind"] = "Pod".into();
    assert_eq!(lines(&audit(&[&disk(), &[pod(json!(["/entry"]))]], std::slice::from_ref(&report))), [""; 0]);
    report["pods"][0]["container_walks"] = json!([walk]);
    let hidden = audit(&[&disk(), &[pod(json!(["/entry"]))]], &[report]).findings.remove(0);
    assert_eq!((hidden.chown.unwrap().predicted_seconds, hidden.severity), (Some(22.0), Severity::Warning));

    let selective = pod(json!(["find", "/data", "!", "-user", "1", "-exec", "chown", "1", "{}", "+"]));
    let finding = audit(&[&disk(), &[selective]], &[]).findings.remove(0);
    assert_eq!((finding.chown.unwrap().at_most_seconds, finding.severity), (Some(91.0), Severity::Error));
}

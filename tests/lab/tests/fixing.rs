//! From a slow pod to none, with the deployed agent. `docs/fixing-a-slow-chown.md` quotes what this prints.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use lab::{BUSYBOX, Driver, NODE_NAME, Node, Pod, Run, SlowFs, Volume, chownwatch_bin, tree, wait_for};
use serde_json::{Value, json};

/// A node whose agent looks at each volume every few seconds.
fn watched_node() -> Option<&'static Node> {
    static DEPLOYED: OnceLock<()> = OnceLock::new();
    let node = Node::shared()?;
    let deploy = || {
        node.load_agent_image()?;
        let manifest = fs::read_to_string(lab::repository().join("manifests/chownwatch.yaml"))?;
        node.apply_yaml(&manifest.replace("--census-interval=10m", "--census-interval=2s"))?;
        node.deployed_agent().map(drop)
    };
    DEPLOYED.get_or_init(|| deploy().expect("the agent deploys"));
    Some(node)
}

/// A shell line in which `chownwatch` is the binary under test.
fn shell(node: &Node, line: &str) -> Command {
    let mut command = node.command("sh");
    command.arg("-c").arg(format!(r#"chownwatch() {{ "$0" "$@"; }}; {line}"#)).arg(chownwatch_bin());
    command
}

/// Runs a line as a user would paste it, and prints it with its output.
fn paste(node: &Node, line: &str) -> Result<String> {
    let text = String::from_utf8(shell(node, &format!("{line} 2>&1")).output()?.stdout)?;
    println!("$ {line}\n{text}");
    Ok(text)
}

fn query(node: &Node, command: &str, namespace: &str) -> Result<Value> {
    Ok(node.chownwatch(&[command, "-n", namespace, "-o", "json"]).json()?.1)
}

/// Waits until the one volume of `shop` is as wanted, and gives it.
fn wait_volume(node: &Node, what: &str, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
    wait_for(what, || Ok(Some(query(node, "top", "shop")?["volumes"][0].clone()).filter(&wanted)))
}

#[test]
fn a_slow_pod_is_found_rehearsed_repaired_and_patched_and_then_starts_with_no_chown() -> Result<()> {
    let Some(node) = watched_node() else { return Ok(()) };
    node.create_namespace("shop")?;
    let storage = node.slow_fs(Duration::from_millis(1))?;
    let entries = tree::balanced(storage.backing(), 5000)?;
    let driver = node.driver(Driver::new("files.lab"))?;
    node.apply(&Volume::csi("uploads", &driver, storage.path()).namespace("shop").objects())?;
    node.apply(&[Pod::new("web").namespace("shop").claim("uploads").fs_group(1000).deployment()])?;

    wait_volume(node, "progress", |volume| volume["chowns"][0]["progress_ratio"].as_f64() > Some(0.2))?;
    assert!(paste(node, "chownwatch top -n shop")?.contains("[####"));
    let slow_pod = node.wait_ready_matching("shop", "app=web")?;
    let paid = node.chown_timer(&driver.plugin())?;
    println!("The kubelet's own timer: {paid:?}\n");
    wait_volume(node, "the chown to be timed", |volume| volume["basis"] == "observed")?;

    // A restore from backup leaves files that only root may touch.
    let restored: Vec<_> = walkdir::WalkDir::new(storage.backing().join("dir3"))
        .into_iter()
        .filter_map(|entry| entry.ok().filter(|entry| entry.file_type().is_file()))
        .collect();
    for file in &restored {
        chown(file.path(), None, Some(0))?;
        fs::set_permissions(file.path(), Permissions::from_mode(0o600))?;
    }
    let volume = wait_volume(node, "drift", |volume| volume["drift"]["drifted"].as_u64() > Some(0))?;
    let forecast = volume["predicted_seconds"].as_f64().context("no forecast")?;
    assert_eq!(volume["entries"], entries);
    assert!((forecast / paid.seconds - 1.0).abs() < 0.1, "{forecast} against {paid:?}");
    assert!(paste(node, &format!("chownwatch top --node {NODE_NAME} -n shop"))?.contains("delays 1 pod"));

    let audit = paste(node, "chownwatch audit -n shop")?;
    let printed = |start: &str| {
        audit
            .lines()
            .map(str::trim)
            .find(|line| line.starts_with(start))
            .with_context(|| format!("no `{start}`"))
    };
    let scan = printed("chownwatch scan")?;
    let drifted = || -> Result<Value> {
        Ok(shell(node, &format!("{scan} -o json")).json()?.1["drifted_entries"].take())
    };
    paste(node, scan)?;
    assert_eq!(drifted()?, restored.len());
    paste(node, printed("chownwatch repair")?)?;
    assert_eq!(drifted()?, 0);
    paste(node, printed("kubectl patch")?)?;

    paste(node, "kubectl rollout status deployment/web -n shop --timeout 2m")?;
    let new_pod = node.wait_ready_matching("shop", "app=web")?["metadata"]["uid"].take();
    assert_ne!(new_pod, slow_pod["metadata"]["uid"]);
    assert_eq!(node.chown_timer(&driver.plugin())?.count, 1, "the new pod started with no chown");
    wait_volume(node, "a forecast of 0", |volume| {
        volume["pods"][0]["uid"] == new_pod
            && volume["predicted_seconds"] == 0.0
            && volume["entries"] == entries
    })?;
    assert!(paste(node, "chownwatch top -n shop")?.contains("root matches"));
    assert!(paste(node, "chownwatch audit -n shop")?.starts_with("No findings"));
    Ok(())
}

#[test]
fn the_agents_evidence_tells_a_reset_root_a_refusal_a_clash_and_a_driver_that_does_the_work() -> Result<()> {
    let Some(node) = watched_node() else { return Ok(()) };
    node.create_namespace("odd")?;
    let plain = node.driver(Driver::new("plain.lab").fs_group_policy("File"))?;
    let delegating = node.driver(Driver::new("delegating.lab").mount_group())?;
    let squashed = node.slow_fs(Duration::ZERO)?;
    tree::balanced(squashed.backing(), 200)?;
    squashed.set(|settings| settings.refuse_chown = true)?;
    node.apply(&Volume::csi("squashed", &plain, squashed.path()).namespace("odd").objects())?;
    for (claim, driver) in [("reset", &plain), ("shared", &plain), ("delegated", &delegating)] {
        let source = node.dir(claim)?;
        tree::balanced(&source, 200)?;
        node.apply(&Volume::csi(claim, driver, &source).namespace("odd").objects())?;
    }
    let pod = |name, claim| Pod::new(name).namespace("odd").claim(claim).fs_group(1000);
    let skipping = |name, claim| pod(name, claim).policy("OnRootMismatch");
    node.apply(&[
        pod("delegated", "delegated").object(),
        skipping("left", "shared").object(),
        skipping("reset", "reset").script("chmod 0700 /reset; sleep 9999").object(),
        skipping("right", "shared").fs_group(2000).object(),
        skipping("squashed", "squashed").object(),
    ])?;

    let expected = json!([
        ["left", "fsgroup-clash", "agree-on-group"],
        ["reset", "policy-ineffective", "keep-root"],
        ["squashed", "policy-ineffective", "drop-fs-group"],
    ]);
    let outcome = wait_for("the findings", || {
        let findings = briefs(&query(node, "audit", "odd")?);
        anyhow::ensure!(findings == expected, "{findings}");
        Ok(Some(()))
    });
    paste(node, "chownwatch audit -n odd")?;
    paste(node, "chownwatch top -n odd")?;
    outcome?;

    // A tenant who may view one namespace, and has the Role that lets them ask the agents.
    let kubeconfig = node.dir("tenant")?.join("kubeconfig");
    let sign_up = format!(
        "kubectl create serviceaccount tenant -n odd &&
         kubectl create rolebinding tenant -n odd --clusterrole chownwatch-cli --serviceaccount odd:tenant &&
         kubectl create rolebinding tenant -n chownwatch --role chownwatch-cli --serviceaccount odd:tenant &&
         token=$(kubectl create token tenant -n odd) && cp $KUBECONFIG {0} &&
         kubectl config set-credentials admin --token $token --kubeconfig {0}",
        kubeconfig.display()
    );
    shell(node, &sign_up).text()?;
    let (_, report) =
        node.chownwatch(&["audit", "-n", "odd", "-o", "json"]).env("KUBECONFIG", kubeconfig).json()?;
    assert_eq!(briefs(&report), expected);
    assert!(report["skipped"].to_string().contains("persistentvolumes: no permission"), "{report}");
    Ok(())
}

/// A claim `data` of `entries` in a new namespace, and its driver.
fn claim(node: &Node, namespace: &str, entries: u64) -> Result<(SlowFs, Driver)> {
    node.create_namespace(namespace)?;
    let storage = node.slow_fs(Duration::from_millis(4))?;
    tree::branching(storage.backing(), entries, 4, 30)?;
    let driver = node.driver(Driver::new(&format!("{namespace}.lab")))?;
    node.apply(&Volume::csi("data", &driver, storage.path()).namespace(namespace).objects())?;
    Ok((storage, driver))
}

/// Deploys a workload that runs as user 472 and chowns its volume in an init container, and takes each step that
/// `audit` prints. Returns the findings that it had.
fn mend_a_walker(node: &Node, namespace: &str, security: Value) -> Result<Value> {
    let (storage, _driver) = claim(node, namespace, 600)?;
    let pod = Pod::new("app").namespace(namespace).claim("data");
    let mut workload = pod
        .script("find /data -type f | xargs tee -a < /dev/null && touch /tmp/up; exec sleep 1000")
        .deployment();
    let spec = &mut workload["spec"]["template"]["spec"];
    spec["securityContext"] = security;
    spec["initContainers"] = json!([{
        "name": "init-chown-data",
        "image": BUSYBOX,
        "command": ["chown", "-R", "472:472", "/data"],
        "securityContext": {"runAsUser": 0},
        "volumeMounts": spec["containers"][0]["volumeMounts"],
    }]);
    spec["volumes"].as_array_mut().context("volumes")?.push(json!({"name": "tmp", "emptyDir": {}}));
    let app = &mut spec["containers"][0];
    app["volumeMounts"].as_array_mut().context("mounts")?.push(json!({"name": "tmp", "mountPath": "/tmp"}));
    app["readinessProbe"] = json!({"exec": {"command": ["test", "-e", "/tmp/up"]}, "periodSeconds": 1});
    node.apply(&[workload])?;
    node.wait_ready_matching(namespace, "app=app")?;

    let is_timed = |it: &Value| it["code"] == "container-chown" && it["certainty"] == "observed";
    let audit = wait_for("the walk to be timed", || {
        Ok(Some(query(node, "audit", namespace)?)
            .filter(|it| it["findings"].as_array().is_some_and(|all| all.iter().any(is_timed))))
    })?;
    paste(node, &format!("chownwatch top -n {namespace}"))?;
    paste(node, &format!("chownwatch audit -n {namespace}"))?;
    let steps = audit["findings"]
        .as_array()
        .into_iter()
        .flatten()
        .flat_map(|it| it["fix"].as_array().into_iter().flatten());
    for command in
        steps.filter(|step| step["alternative"] == false).filter_map(|step| step["command"].as_str())
    {
        shell(node, command).text()?;
    }
    let settle = format!("kubectl rollout status deployment/app -n {namespace} --timeout 2m");
    shell(node, &settle).text()?;

    let before = storage.counters()?.of("setattr");
    shell(node, &format!("kubectl rollout restart deployment/app -n {namespace} && {settle}")).text()?;
    assert_eq!(
        storage.counters()?.of("setattr"),
        before,
        "the start changed no entry, and the app could write each"
    );
    wait_for("a forecast of 0", || {
        Ok((query(node, "top", namespace)?["volumes"][0]["predicted_seconds"] == 0.0).then_some(()))
    })?;
    assert_eq!(briefs(&query(node, "audit", namespace)?), json!([]));
    Ok(briefs(&audit))
}

#[test]
fn a_pod_that_walks_twice_starts_with_no_walk_once_each_step_is_taken() -> Result<()> {
    let Some(node) = watched_node() else { return Ok(()) };
    let findings =
        mend_a_walker(node, "dashboards", json!({"runAsUser": 472, "runAsGroup": 472, "fsGroup": 472}))?;
    assert_eq!(
        findings,
        json!([["app", "chown-every-start", "scan"], ["app", "container-chown", "drop-walk"]])
    );
    Ok(())
}

#[test]
fn with_no_fs_group_the_walk_is_guarded_instead() -> Result<()> {
    let Some(node) = watched_node() else { return Ok(()) };
    let findings = mend_a_walker(node, "guarded", json!({"runAsUser": 472}))?;
    assert_eq!(findings, json!([["app", "container-chown", "guard-walk"]]));
    Ok(())
}

#[test]
fn a_probe_that_kills_an_entrypoints_walk_is_named_and_its_step_lets_it_end() -> Result<()> {
    let Some(node) = watched_node() else { return Ok(()) };
    let _claim = claim(node, "killed", 3500)?;
    let pod = Pod::new("app").namespace("killed").claim("data");
    let mut workload = pod.script("chown -R 7 /data && touch /up && exec sleep 1000").deployment();
    let up = json!({"exec": {"command": ["test", "-e", "/up"]}, "periodSeconds": 2, "failureThreshold": 4});
    let app = &mut workload["spec"]["template"]["spec"]["containers"][0];
    (app["readinessProbe"], app["livenessProbe"]) = (up.clone(), up.clone());
    node.apply(std::slice::from_ref(&workload))?;

    let step = wait_for("the cause", || {
        let cause = node.chownwatch(&["why", "deploy/app", "-n", "killed", "-o", "json"]).json()?.1["causes"]
            [0]
        .clone();
        Ok((cause["code"] == "container-chown" && cause["state"] == "broken")
            .then(|| cause["next"]["text"].to_string()))
    })?;
    paste(node, "chownwatch why deploy/app -n killed")?;
    let setting =
        |name: &str| -> Option<u32> { step.split_once(name)?.1.split([' ', ',']).nth(1)?.parse().ok() };
    workload["spec"]["template"]["spec"]["containers"][0]["startupProbe"] = json!({
        "exec": up["exec"],
        "periodSeconds": setting("periodSeconds:").context("no period")?,
        "failureThreshold": setting("failureThreshold:").context("no threshold")?,
    });
    node.apply(&[workload])?;
    shell(node, "kubectl rollout status deployment/app -n killed --timeout 3m").text().map(drop)
}

/// Each finding's workload, code and first step, sorted.
fn briefs(report: &Value) -> Value {
    let brief =
        |finding: &Value| json!([finding["workload"]["name"], finding["code"], finding["fix"][0]["action"]]);
    let mut findings: Vec<_> = report["findings"].as_array().into_iter().flatten().map(brief).collect();
    findings.sort_by_key(Value::to_string);
    findings.into()
}

//! The agent as users install it: the image, the manifests, the chart, the alerts and the dashboard.

use std::fs;
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result};
use lab::{
    Driver, Node, Options, Pod, Prometheus, Run, Volume, repository, tools, tree, wait_for, wait_up_to,
};
use serde_json::{Value, json};

const CLAIM: [(&str, &str); 2] = [("namespace", "shop"), ("persistentvolumeclaim", "data")];

/// The main scenario, which `make test-versions` runs on each kubelet.
#[test]
fn plain_manifests_time_a_chown_and_tell_the_pod() -> Result<()> {
    let Some(node) = Node::boot(Options::default())? else { return Ok(()) };
    let agent = node.deploy_agent()?;
    let storage = node.slow_fs(Duration::from_millis(5))?;
    let entries = tree::balanced(storage.backing(), 1200)?;
    let driver = node.driver(Driver::new("slow.lab"))?;
    node.create_namespace("shop")?;
    node.apply(&Volume::csi("data", &driver, storage.path()).namespace("shop").objects())?;
    node.apply(&[Pod::new("db").namespace("shop").claim("data").fs_group(1000).deployment()])?;
    let pod = node.wait_ready_matching("shop", "app=db")?;
    let name = pod["metadata"]["name"].as_str().context("no name")?;

    let truth = node.chown_timer(&driver.plugin())?;
    let seen = agent.wait_metric("chownwatch_volume_last_chown_seconds", &CLAIM)?;
    let version = &node.api("/api/v1/nodes/lab-node")?["status"]["nodeInfo"]["kubeletVersion"];
    println!("kubelet {version}: its timer says {:.3} s, the agent {seen:.3} s", truth.seconds);
    assert_eq!(truth.count, 1);
    assert!((seen - truth.seconds).abs() <= (truth.seconds / 100.0).max(0.1), "{seen} against {truth:?}");
    assert_eq!(agent.wait_metric("chownwatch_volume_entries", &CLAIM)?, entries as f64);
    let workload = [("namespace", "shop"), ("workload_kind", "Deployment"), ("workload", "db")];
    assert!(agent.wait_metric("chownwatch_workload_chown_seconds_total", &workload)? > 10.0);

    for reason in ["ChownCompleted", "ChownPredictedSlow"] {
        node.wait_event("shop", name, reason)?;
        let description = node.kubectl(&["describe", "pod", "--namespace=shop", name])?;
        assert!(description.contains(reason), "{description}");
    }

    let metrics = agent.metrics()?;
    for source in ["log", "api", "volumes"] {
        assert_eq!(metrics.value("chownwatch_source_up", &[("source", source)]), Some(1.0), "{source}");
    }
    assert_eq!(metrics.value("chownwatch_sandbox_active", &[("layer", "seccomp")]), Some(1.0));
    tools::command("promtool")?.args(["check", "metrics"]).feed(agent.get("/metrics")?.text()?)?.text()?;
    let log = node.kubectl(&["logs", "--namespace=chownwatch", "daemonset/chownwatch"])?;
    assert!(!log.to_lowercase().contains("forbidden"), "the role lacks something:\n{log}");

    // The agent's view of the volume must not keep it mounted.
    node.kubectl(&["delete", "deployment", "--namespace=shop", "db"])?;
    wait_for("the pod to go", || Ok(node.pods("shop", "app=db")?.is_empty().then_some(())))
}

#[test]
fn the_chart_gives_an_alert_that_fires_and_resolves_and_a_dashboard_with_data() -> Result<()> {
    let Some(node) = Node::boot(Options::default().kubelet_flag("--v=2"))? else { return Ok(()) };
    node.load_agent_image()?;
    let mut install =
        node.helm(&["install", "chownwatch", "manifests/chart", "-n", "chownwatch", "--create-namespace"])?;
    install.args(["--set=dashboard.enabled=true", "--set=cliUsers[0].kind=User,cliUsers[0].name=sre"]);
    install.args(["--set=networkPolicy.enabled=true,networkPolicy.apiServerCIDRs={10.202.0.1/32}"]).text()?;
    let prometheus = node.prometheus()?;
    node.deployed_agent()?;
    prometheus.wait_for("up{job='chownwatch', node='lab-node'} == 1")?;

    let storage = node.slow_fs(Duration::from_millis(20))?;
    tree::balanced(storage.backing(), 5000)?;
    let driver = node.driver(Driver::new("slow.lab"))?;
    node.create_namespace("shop")?;
    let (quick, pod) = (node.dir("quick")?, |name| Pod::new(name).namespace("shop").fs_group(1000));
    tree::balanced(&quick, 5000)?;
    node.apply(&Volume::csi("quick", &driver, &quick).namespace("shop").objects())?;
    node.apply(&Volume::csi("data", &driver, storage.path()).namespace("shop").objects())?;
    node.apply(&[pod("web").claim("quick").object(), pod("db").claim("data").object()])?;

    prometheus.wait_for("chownwatch_chown_progress_ratio{pod='db'}")?;
    the_cli_role_is_enough(&node)?;
    let config_map = node.api("/api/v1/namespaces/chownwatch/configmaps/chownwatch")?;
    let dashboard = config_map["data"]["chownwatch.json"].as_str().context("no dashboard")?;
    every_query_has_data(&prometheus, &serde_json::from_str(dashboard)?)?;

    let firing = "ALERTS{alertstate='firing'}";
    let alert = prometheus.wait_for(firing)?;
    let expected = [("alertname", "ChownBlockingPod"), ("pod", "db"), ("node", "lab-node")];
    for (label, value) in expected.into_iter().chain(CLAIM) {
        assert_eq!(alert["metric"][label], value, "{alert}");
    }
    assert_eq!(node.pod("shop", "db")?["status"]["phase"], "Pending");
    storage.set(|settings| settings.latency = Duration::ZERO)?;
    node.wait_ready("shop", "db")?;
    wait_for("the alert to resolve", || Ok(prometheus.query(firing)?.is_empty().then_some(())))
}

/// A user with nothing but the chart's roles gets the agent's view from each cluster command.
fn the_cli_role_is_enough(node: &Node) -> Result<()> {
    let mut config: Value = serde_json::from_slice(&fs::read(node.state().join("kubeconfig"))?)?;
    config["users"][0]["user"]["as"] = "sre".into();
    let path = node.state().join("sre.kubeconfig");
    fs::write(&path, config.to_string())?;
    let run = |line: &str| {
        let mut command = node.chownwatch(&line.split(' ').collect::<Vec<_>>());
        command.args(["-o", "json"]).env("KUBECONFIG", &path).json()
    };

    let (status, top) = run("top -A")?;
    assert_eq!((status, top["volumes"].as_array().map(Vec::len)), (0, Some(2)), "{top}");
    let (_, audit) = run("audit -A")?;
    assert_eq!(audit["findings"][0]["code"], "chown-every-start", "{audit}");
    let (_, why) = run("why db -n shop")?;
    assert!(why["causes"][0]["code"].as_str().is_some_and(|code| code.contains("chown")), "{why}");
    for report in [audit, why] {
        assert!(!report.to_string().contains("permission"), "{report}");
    }
    let secrets = node.kubectl(&["auth", "can-i", "--as=sre", "get", "secrets"]);
    assert!(secrets.is_err(), "the role reads Secrets");
    Ok(())
}

/// Runs each panel's and variable's query as Grafana would, with one namespace and node chosen.
fn every_query_has_data(prometheus: &Prometheus<'_>, dashboard: &Value) -> Result<()> {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let targets = list(&dashboard["panels"]).into_iter().flat_map(|panel| list(&panel["targets"]));
    let mut queries: Vec<String> =
        targets.filter_map(|target| Some(target["expr"].as_str()?.into())).collect();
    assert!(queries.len() > 20, "the dashboard has only {} queries", queries.len());
    for variable in
        list(&dashboard["templating"]["list"]).iter().filter(|variable| variable["type"] == "query")
    {
        let call = variable["query"].as_str().and_then(|query| query.strip_prefix("label_values("));
        let (series, label) =
            call.and_then(|call| call.strip_suffix(')')?.rsplit_once(", ")).context("not label_values")?;
        queries.push(format!("count_values('value', {series}) by ({label}) unless on ({label}) vector(0)"));
    }

    let variables =
        [("$namespace", "shop"), ("$node", "lab-node"), ("$__range", "1h"), ("$__rate_interval", "1m")];
    for query in queries {
        // A default for an empty result would hide a misspelt metric.
        let query = query.trim_end_matches(" or vector(0)").to_owned();
        let query = variables.iter().fold(query, |query, (name, value)| query.replace(name, value));
        wait_up_to(Duration::from_secs(40), &query, || Ok(prometheus.query(&query)?.pop()))?;
    }
    Ok(())
}

/// The lab has none of these distributions, so each preset meets a kubelet that is laid out as documented.
#[test]
fn presets_find_the_kubelet_root_and_log_of_their_layout() -> Result<()> {
    let options = Options::default().kubelet_flag("--root-dir=/var/lib/k0s/kubelet");
    let Some(node) = Node::boot(options)? else { return Ok(()) };
    node.load_agent_image()?;
    let logs = "/var/lib/rancher/rke2/agent/logs";
    node.command("sh").args(["-ec", "mkdir -p $0; touch $0/kubelet.log", logs]).text()?;
    node.apply(&Volume::local("data", &node.dir("data")?).objects())?;
    node.apply(&[Pod::new("app").claim("data").object()])?;

    let root = "kubeletRoot=/var/lib/k0s/kubelet";
    let cases = [
        ("preset=k0s".to_owned(), Some(1.0)),
        (format!("preset=rke2,{root}"), Some(1.0)),
        (format!("preset=talos,{root},log.source=none"), None),
    ];
    for (values, log) in cases {
        let mut install = node.helm(&[
            "install",
            "chownwatch",
            "manifests/chart",
            "-n",
            "chownwatch",
            "--create-namespace",
        ])?;
        install.args(["--set", &values]).text()?;
        let agent = node.deployed_agent()?;
        assert_eq!(
            agent.wait_metric("chownwatch_volume_entries", &[("persistentvolumeclaim", "data")])?,
            1.0
        );
        wait_for(&format!("the log source of {values}"), || {
            Ok((agent.metrics()?.value("chownwatch_source_up", &[("source", "log")]) == log).then_some(()))
        })?;
        node.helm(&["uninstall", "chownwatch", "-n", "chownwatch", "--cascade=foreground", "--wait"])?
            .text()?;
    }
    Ok(())
}

/// The manifests give the agent a bare port, and the kubelet probes it at an address of either family.
#[test]
fn a_bare_port_is_served_on_every_address_that_the_network_has() -> Result<()> {
    // A node of its own, because turning IPv6 off cuts the API server off from itself.
    let Some(node) = Node::boot(Options::default())? else { return Ok(()) };
    let cases: [(&str, u16, &[&str]); 3] = [
        ("bindv6only=0", 19001, &["127.0.0.1", "::1"]),
        ("bindv6only=1", 19002, &["127.0.0.1", "::1"]),
        ("conf/all/disable_ipv6=1", 19003, &["127.0.0.1"]),
    ];
    for (setting, port, addresses) in cases {
        // These settings belong to the node's own network namespace.
        let set = r#"echo "${0#*=}" >"/proc/sys/net/ipv6/${0%=*}""#;
        node.command("sh").args(["-ec", set, setting]).text()?;
        let agent = node.spawn(&mut node.chownwatch(&["agent", &format!("--listen={port}")]))?;
        wait_for("the agent to start", || Ok(agent.log().contains("started").then_some(())))
            .with_context(|| agent.log())?;
        for address in addresses {
            node.enter(|| Ok(TcpStream::connect((*address, port))?))
                .with_context(|| format!("{address} with {setting}"))?;
        }
    }
    Ok(())
}

#[test]
fn the_daemonset_passes_over_virtual_nodes_whatever_the_users_affinity() -> Result<()> {
    let Some(node) = Node::shared() else { return Ok(()) };
    // The real nodes come last, so a controller that has seen them has seen all.
    let made_up = [
        ("fargate", "a", "eks.amazonaws.com/compute-type", "fargate"),
        ("virtual-kubelet", "b", "type", "virtual-kubelet"),
        ("aks", "a", "virtualization", "virtualnode2"),
        ("oke", "b", "node-role.kubernetes.io/virtual-node", ""),
        ("tke", "a", "node.kubernetes.io/instance-type", "eklet"),
        ("liqo", "b", "liqo.io/type", "virtual-node"),
        ("real-a", "a", "eks.amazonaws.com/compute-type", "auto"),
        ("real-b", "b", "type", "storage"),
    ];
    for (name, pool, key, value) in made_up {
        let labels = json!({"kubernetes.io/os": "linux", "pool": pool, key: value});
        node.request("POST", "/api/v1/nodes", Some(&json!({"metadata": {"name": name, "labels": labels}})))?;
    }

    node.command("kubectl").args(["apply", "--kustomize"]).arg(repository().join("manifests")).text()?;
    assert_eq!(chosen_nodes(node, "chownwatch")?, ["lab-node", "real-a", "real-b"]);

    let in_pool = |pool| json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": [pool]}]});
    let terms = json!({"nodeSelectorTerms": [in_pool("a"), in_pool("b")]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
    let mut install = node.helm(&["install", "pools-chownwatch", "manifests/chart", "-n", "chownwatch"])?;
    install.arg(format!("--set-json=affinity={affinity}")).text()?;
    assert_eq!(chosen_nodes(node, "pools-chownwatch")?, ["real-a", "real-b"]);
    Ok(())
}

/// The nodes for which the DaemonSet controller has made a pod of this release, in order of name.
fn chosen_nodes(node: &Node, release: &str) -> Result<Vec<String>> {
    wait_for("the DaemonSet's pods", || {
        let set = node.api(&format!("/apis/apps/v1/namespaces/chownwatch/daemonsets/{release}"))?;
        let pods = node.pods("chownwatch", &format!("app.kubernetes.io/instance={release}"))?;
        // A made-up node has no room, so its pod is never bound. The controller names it in the affinity.
        let target = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution\
                      /nodeSelectorTerms/0/matchFields/0/values/0";
        let mut names: Vec<_> =
            pods.iter().filter_map(|pod| pod.pointer(target)?.as_str().map(String::from)).collect();
        names.sort();
        let is_whole = !names.is_empty() && set["status"]["desiredNumberScheduled"] == names.len();
        Ok(is_whole.then_some(names))
    })
}

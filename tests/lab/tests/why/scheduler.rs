//! Seeded random pods and nodes, put first to `why` and then to the real scheduler.
//!
//! Each pod is created behind a scheduling gate, so `why` answers from the objects alone. Pods that the scheduler
//! places stay, and are in the way of later ones. The scheduler stops at a node's first fault, so a pod that it refuses
//! is then put to a second scheduler, with a profile for each filter alone. `PLACEMENTS` sets the number of pods.

mod generate;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use lab::{NODE_NAME, Node, Process, wait_for};
use serde_json::{Value, json};

use crate::dice::Dice;
use crate::{codes, merged, object, why};

const NS: &str = "seeded";
const PODS: &str = "/api/v1/namespaces/seeded/pods";
const PODS_A_ROUND: usize = 10;
const NODES_IN_TURN: [usize; 3] = [1, 2, 4];

/// Each filter, with the words of each of its reasons and the codes that can stand for that.
type Reason = (&'static str, &'static [&'static str]);
const FILTERS: [(&str, &[Reason]); 9] = [
    ("NodeUnschedulable", &[("were unschedulable", &["node-cordoned"])]),
    ("TaintToleration", &[("untolerated taint", &["untolerated-taint", "node-cordoned"])]),
    ("NodeAffinity", &[("Pod's node affinity", SELECTORS), ("[NodeAffinity]", SELECTORS)]),
    ("NodePorts", &[("free ports", &["host-port-conflict"])]),
    (
        "NodeResourcesFit",
        &[
            ("Insufficient cpu", &["insufficient-cpu"]),
            ("Insufficient memory", &["insufficient-memory"]),
            ("Insufficient lab.example/gpu", &["insufficient-resource"]),
            ("Too many pods", &["too-many-pods"]),
        ],
    ),
    (
        "VolumeBinding",
        &[
            ("PersistentVolume's node affinity", &["pv-node-affinity-conflict"]),
            ("persistent volumes to bind", &["no-matching-pv"]),
        ],
    ),
    ("VolumeZone", &[("no available volume zone", &["pv-node-affinity-conflict"])]),
    (
        "PodTopologySpread",
        &[
            ("missing required label", &["topology-spread-missing-label"]),
            ("spread constraints", &["topology-spread-skew"]),
        ],
    ),
    (
        "InterPodAffinity",
        &[("pod affinity rules", &["pod-affinity"]), ("anti-affinity rules", &["pod-anti-affinity"])],
    ),
];
const SELECTORS: &[&str] = &["node-selector-mismatch", "node-affinity-mismatch"];

/// Each profile has one filter, and after it another that turns every node away, so that no probe is placed.
fn second_scheduler(node: &Node) -> Result<Process> {
    let never =
        json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "never", "operator": "Exists"}]}]});
    let profiles = FILTERS.map(|(filter, _)| {
        let enabled = ["PrioritySort", "DefaultBinder", filter].map(|name| json!({"name": name}));
        let mut plugins = json!({"multiPoint": {"disabled": [{"name": "*"}], "enabled": enabled}});
        let mut settings = Vec::new();
        if filter == "NodeAffinity" {
            let last = json!({"enabled": [{"name": "NodeResourcesFit"}]});
            (plugins["preFilter"], plugins["filter"]) = (last.clone(), last);
        } else {
            plugins["filter"] = json!({"enabled": [{"name": "NodeAffinity"}]});
            settings.push(json!({"name": "NodeAffinity", "args": {"addedAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": never}}}));
        }
        json!({"schedulerName": filter.to_lowercase(), "plugins": plugins, "pluginConfig": settings})
    });
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": node.state().join("kubeconfig"), "qps": 1000, "burst": 1000},
        "leaderElection": {"leaderElect": false},
        "profiles": profiles,
    });
    let file = node.dir("scheduler")?.join("config.json");
    std::fs::write(&file, config.to_string())?;
    node.spawn(node.command("kube-scheduler").arg("--secure-port=0").arg("--config").arg(file))
}

/// The scheduler's reasons for refusing the pod, or `None` if it placed it.
fn verdict(node: &Node, name: &str) -> Result<Option<String>> {
    wait_for(&format!("the scheduler's word on {name}"), || {
        // From the watch cache, so that `why` sees this pod in place when it judges the next.
        let pod = node.api(&format!("{PODS}/{name}?resourceVersion=0"))?;
        let condition = &pod["status"]["conditions"][0];
        let refusal = condition["message"].as_str().filter(|_| condition["reason"] == "Unschedulable");
        Ok((refusal.is_some() || pod["spec"]["nodeName"].is_string()).then(|| refusal.map(str::to_owned)))
    })
}

/// For each reason that any filter has, on how many nodes.
fn every_reason(node: &Node, pod: &Value) -> Result<BTreeMap<&'static [&'static str], usize>> {
    let spec = &pod["spec"];
    let applies = |filter: &str| match filter {
        "VolumeBinding" | "VolumeZone" => spec["volumes"].is_array(),
        "NodePorts" => spec["containers"][0]["ports"].is_array(),
        "PodTopologySpread" => spec["topologySpreadConstraints"].is_array(),
        "NodeAffinity" => spec["nodeSelector"].is_object() || spec["affinity"]["nodeAffinity"].is_object(),
        _ => true,
    };
    let filters = FILTERS.iter().filter(|(filter, _)| applies(filter));
    let name = |filter: &str| {
        format!("{}-{}", pod["metadata"]["name"].as_str().unwrap_or_default(), filter.to_lowercase())
    };
    for (filter, _) in filters.clone() {
        let mut probe = merged(
            pod.clone(),
            json!({"metadata": {"name": name(filter)}, "spec": {"schedulerName": filter.to_lowercase()}}),
        );
        if *filter == "NodeAffinity" {
            probe["spec"]["containers"][0]["resources"]["limits"]["lab.example/never"] = 1.into();
        }
        node.request("POST", PODS, Some(&probe))?;
    }
    let mut counts = BTreeMap::new();
    for (filter, reasons) in filters {
        let message = verdict(node, &name(filter))?.expect("no probe is placed");
        node.request("DELETE", &format!("{PODS}/{}", name(filter)), None)?;
        let mut own = BTreeMap::new();
        for part in message.split_once(": ").map_or("", |(_, list)| list).split(", ") {
            if let Some((_, codes)) = reasons.iter().find(|(words, _)| part.contains(words)) {
                *own.entry(*codes).or_insert(0) +=
                    part.split(' ').next().unwrap_or_default().parse::<usize>()?;
            }
        }
        own.into_iter().for_each(|(codes, nodes)| {
            _ = counts.entry(codes).and_modify(|it| *it = nodes.max(*it)).or_insert(nodes)
        });
    }
    Ok(counts)
}

fn add_claim(node: &Node, dice: &mut Dice, pod: &mut Value, name: &str) -> Result<()> {
    let paths = [
        "/apis/storage.k8s.io/v1/storageclasses",
        "/api/v1/persistentvolumes",
        "/api/v1/namespaces/seeded/persistentvolumeclaims",
    ];
    for (path, object) in paths.into_iter().zip(dice.storage(name)) {
        node.request("POST", path, Some(&object))?;
        let is_settled = |made: &Value| match made["kind"].as_str() {
            Some("PersistentVolume") => made["status"]["phase"] == "Available",
            _ => made["spec"]["volumeName"].is_null() || made["status"]["phase"] == "Bound",
        };
        wait_for("the binder", || {
            Ok(is_settled(&node.api(&format!("{path}/{name}?resourceVersion=0"))?).then_some(()))
        })?;
    }
    pod["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
    Ok(())
}

#[test]
fn the_rules_agree_with_the_real_scheduler() -> Result<()> {
    // A cluster of its own, which has only each round's nodes.
    let Some(node) = Node::boot(lab::Options::default())? else { return Ok(()) };
    node.stop_kubelet();
    node.request("DELETE", &format!("/api/v1/nodes/{NODE_NAME}"), None)?;
    let _second = second_scheduler(&node)?;
    let placements: usize = std::env::var("PLACEMENTS").map_or(Ok(150), |count| count.parse())?;
    let mut dice = Dice::seeded();
    let overhead = json!({"handler": "runc", "overhead": {"podFixed": {"cpu": "250m", "memory": "100Mi"}}});
    node.apply(&[object("node.k8s.io/v1", "RuntimeClass", "", "heavy", overhead)])?;
    node.create_namespace(NS)?;

    let (mut placed, mut seen, mut wrong) = (0, BTreeMap::<String, usize>::new(), Vec::new());
    for round in 0..placements.div_ceil(PODS_A_ROUND) {
        let nodes = NODES_IN_TURN[round % NODES_IN_TURN.len()];
        for index in 0..nodes {
            node.request("POST", "/api/v1/nodes", Some(&dice.node(&format!("r{round}-{index}"))))?;
        }
        for name in (0..PODS_A_ROUND).map(|index| format!("p{round}-{index}")) {
            let mut pod = dice.pod(&name, &format!("r{round}-0"));
            if dice.one_in(6) {
                add_claim(&node, &mut dice, &mut pod, &name)?;
            }
            let gates = |gates: Value| json!({"spec": {"schedulingGates": gates}});
            node.request(
                "POST",
                PODS,
                Some(&merged(pod.clone(), gates(json!([{"name": "lab.example/ask-first"}])))),
            )?;
            let (_, diagnosis) = why(&node, NS, &name)?;
            let ours: Vec<_> =
                codes(&diagnosis["causes"]).into_iter().filter(|code| *code != "scheduling-gated").collect();
            ours.iter().for_each(|code| *seen.entry(code.to_string()).or_default() += 1);

            node.request("PATCH", &format!("{PODS}/{name}"), Some(&gates(Value::Null)))?;
            let refusal = verdict(&node, &name)?;
            let mut theirs = BTreeMap::new();
            if refusal.is_some() {
                node.request("DELETE", &format!("{PODS}/{name}"), None)?;
                theirs = every_reason(&node, &pod)?;
            }
            placed += usize::from(refusal.is_none());
            // One filter checks affinity and then anti-affinity, so the first can hide the second.
            let has = |code: &str| theirs.keys().any(|codes| codes.contains(&code));
            let is_false = |code: &&str| !has(code) && !(*code == "pod-anti-affinity" && has("pod-affinity"));
            let is_missed = theirs
                .iter()
                .any(|(codes, count)| *count == nodes && !codes.iter().any(|code| ours.contains(code)));
            if ours.iter().any(is_false) || is_missed || (refusal.is_some() && ours.is_empty()) {
                wrong.push(format!(
                    "{ours:?} against {theirs:?} on {nodes} nodes, and {refusal:?}\n{pod}\n{diagnosis}"
                ));
            }
        }
        node.request("DELETE", &format!("{PODS}?gracePeriodSeconds=0"), None)?;
        node.request("DELETE", "/api/v1/nodes", None)?;
    }
    println!("placed {placed} of {placements}; {} disagreements; causes: {seen:?}", wrong.len());
    ensure!(wrong.is_empty(), "{}", wrong.join("\n\n"));
    ensure!(placed >= placements / 10 && seen.len() >= 12, "too one-sided to prove much");
    Ok(())
}

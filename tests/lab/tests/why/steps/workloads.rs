//! Faults that only a pod's controller shows.

use anyhow::{Result, ensure};
use lab::{BUSYBOX, Pod, wait_for};
use serde_json::{Value, json};

use super::{Case, Scene, doing, edited};
use crate::{merged, object, why};

pub const CASES: &[Case] = &[
    ("evicted", |scene| evicted(scene, "Deployment")),
    ("evicted-set", |scene| evicted(scene, "StatefulSet")),
    ("flapping", flapping),
    ("old-revision", old_revision),
    ("in-order", in_order),
    ("paused", paused),
    ("account", account),
    ("webhook", webhook),
    ("helper", helper),
];

fn evicted(scene: &Scene, kind: &str) -> Result<()> {
    let with = |limit| {
        let container = merged(
            doing("busybox dd if=/dev/zero of=/spill bs=1M count=6"),
            json!({"resources": {"limits": {"ephemeral-storage": limit}}}),
        );
        scene.workload(kind, &scene.pod(scene.builder(), json!({}), container), json!({}))
    };
    let target = format!("{kind}/app");
    scene
        .ask(&[with("1Mi")], &target, &["pod-failed"], "limit of containers 1Mi")?
        .says("Raise the ephemeral-storage limit")?;
    scene.ask(&[], &target, &["pod-failed"], r#""ready":true"#)?;
    scene.node.apply(&[with("20Mi")])?;
    // The evictions were of another template, so they no longer count.
    crate::settled(scene.node, scene.namespace, &target, &[], "total_seconds").map(drop)
}

fn flapping(scene: &Scene) -> Result<()> {
    let pod = scene.builder().script("sleep 8; exit 4").object();
    scene.ask(&[pod], "app", &["container-crashing"], r#""ready":true"#)?.says("Correct what its log")
}

fn old_revision(scene: &Scene) -> Result<()> {
    let with = |image| {
        scene.workload(
            "StatefulSet",
            &scene.pod(scene.builder(), json!({}), json!({"image": image})),
            json!({}),
        )
    };
    scene.ask(&[with("lab.local/busybox:0")], "sts/app", &["image-not-present"], "busybox:0")?;
    scene.ask(&[with(BUSYBOX)], "sts/app", &["image-not-present"], "old revision")?;
    scene.run(&scene.ask(&[], "app-0", &["image-not-present"], "old revision")?)?;
    scene.ready()
}

fn in_order(scene: &Scene) -> Result<()> {
    let with = |file| {
        let probe = json!({"readinessProbe": {"exec": {"command": ["ls", file]}, "periodSeconds": 1}});
        scene.workload("StatefulSet", &scene.pod(scene.builder(), json!({}), probe), json!({"replicas": 2}))
    };
    let advice = scene.ask(
        &[with("/absent")],
        "app-1",
        &["readiness-probe-failing"],
        "app-1 will not exist until app-0 is Ready",
    )?;
    advice.says("correct the probe").and(advice.says("delete the pod"))?;
    ensure!(why(scene.node, scene.namespace, "app-2").is_err(), "the set has no third pod");
    scene.node.apply(&[with("/bin")])?;
    scene
        .ask(&[], "app-0", &["readiness-probe-failing"], "old revision")
        .and_then(|advice| scene.run(&advice))?;
    scene.node.wait_ready(scene.namespace, "app-1").map(drop)
}

fn paused(scene: &Scene) -> Result<()> {
    let deployment = scene.workload("Deployment", &scene.builder().object(), json!({"paused": true}));
    scene.run(&scene.ask(&[deployment], "deploy/app", &["pods-missing"], "is paused")?)?;
    scene.ready()
}

fn account(scene: &Scene) -> Result<()> {
    let labels = json!({"app": "app", "pod-template-hash": "older"});
    let older = merged(
        Pod::new("older").namespace(scene.namespace).object(),
        json!({"metadata": {"labels": labels}}),
    );
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "app"}}, "matchLabelKeys": ["pod-template-hash"]});
    let spec = json!({"serviceAccountName": "billing", "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    scene.node.apply(&[older])?;
    scene.ready()?;
    let deployment = scene.workload("Deployment", &scene.pod(scene.builder(), spec, json!({})), json!({}));
    scene.run(&scene.ask(&[deployment], "deploy/app", &["admission-denied"], "billing")?)?;
    crate::settled(scene.node, scene.namespace, "deploy/app", &[], "total_seconds").map(drop)
}

fn webhook(scene: &Scene) -> Result<()> {
    let hook = json!({
        "name": "inject.lab.example",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": scene.namespace}},
        "clientConfig": {"service": {"namespace": "mesh", "name": "injector"}},
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
    });
    scene.node.apply(&[object(
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration",
        "",
        "mesh",
        json!({"webhooks": [hook]}),
    )])?;
    let dry_run = format!("/api/v1/namespaces/{}/pods?dryRun=All", scene.namespace);
    wait_for("the webhook", || {
        Ok(scene.node.request("POST", &dry_run, Some(&scene.builder().object())).err())
    })?;
    let deployment = scene.workload("Deployment", &scene.builder().object(), json!({}));
    scene.run(&scene.ask(
        &[deployment],
        "deploy/app",
        &["admission-denied"],
        "Service mesh/injector, which does not exist",
    )?)?;
    scene.ready()
}

fn helper(scene: &Scene) -> Result<()> {
    let work = edited(scene.builder().script("true").object(), json!({"restartPolicy": "Never"}), json!({}));
    let job = |name, spec: Value| {
        object("batch/v1", "Job", scene.namespace, name, json!({"spec": {"template": {"spec": spec}}}))
    };
    let (tunnel, mut spec) = (json!({"name": "tunnel", "image": BUSYBOX}), work["spec"].clone());
    spec["containers"] = json!([spec["containers"][0], tunnel]);
    let advice = scene.ask(
        &[job("app", spec)],
        "job/app",
        &["container-finished"],
        "tunnel still runs and keeps the Job open",
    )?;
    let sidecar = merged(tunnel, json!({"restartPolicy": advice.between("restartPolicy: ", '.')?}));
    let spec = merged(work["spec"].clone(), json!({advice.between("move it to ", ',')?: [sidecar]}));
    scene.node.apply(&[job("anew", spec)])?;
    crate::settled(scene.node, scene.namespace, "job/anew", &[], "ran to completion").map(drop)
}

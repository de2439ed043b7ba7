//! Pods that have no node.

use anyhow::Result;
use lab::{NODE_NAME, Volume};
use serde_json::{Value, json};

use super::{Case, Scene, edited};
use crate::{fake_node, merged, object, tolerating_fakes};

pub const CASES: &[Case] = &[
    ("attributes", attributes),
    ("chosen-node", chosen_node),
    ("zone-label", zone_label),
    ("node-name", node_name),
    ("pressure", pressure),
    ("barred-domain", barred_domain),
    ("device", device),
];

/// A volume and a claim `data` that are not reserved for each other, in a class of their own.
fn unreserved(scene: &Scene, volume: Value, claim: Value) -> Result<[Value; 2]> {
    let mut objects = Volume::local("data", &scene.node.dir(scene.namespace)?)
        .namespace(scene.namespace)
        .storage_class(scene.namespace)
        .objects();
    objects[0]["spec"]["claimRef"] = Value::Null;
    objects[1]["spec"]["volumeName"] = Value::Null;
    Ok([merged(objects[0].take(), volume), merged(objects[1].take(), claim)])
}

fn waiting_class(scene: &Scene) -> Value {
    let class =
        json!({"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"});
    object("storage.k8s.io/v1", "StorageClass", "", scene.namespace, class)
}

/// A node with no kubelet that only this case's pods tolerate, and the spec of a pod that is meant for it.
fn own_node(scene: &Scene, suffix: &str, labels: Value, taints: &[Value]) -> (Value, Value) {
    let own = json!({"key": "only", "value": scene.namespace, "effect": "NoSchedule"});
    let selector = json!({"case": scene.namespace});
    let node = json!({"metadata": {"labels": merged(selector.clone(), labels)}, "spec": {"taints": ([std::slice::from_ref(&own), taints].concat())}});
    let spec = json!({"nodeSelector": selector, "tolerations": ([tolerating_fakes(), vec![own]].concat())});
    (fake_node(&format!("{}-{suffix}", scene.namespace), node), spec)
}

fn attributes(scene: &Scene) -> Result<()> {
    let driver = scene.node.driver(lab::Driver::new("attributes.lab"))?;
    let source = scene.node.dir("attributes")?;
    let of = |name: &str| {
        let volume = Volume::csi(name, &driver, &source)
            .namespace(scene.namespace)
            .storage_class(scene.namespace)
            .objects()
            .remove(0);
        merged(volume, json!({"spec": {"claimRef": null, "volumeAttributesClassName": name}}))
    };
    let [_, claim] = unreserved(scene, json!({}), json!({"spec": {"volumeAttributesClassName": "fast"}}))?;
    let objects = [of("slow"), claim, scene.builder().claim("data").object()];
    let advice =
        scene.ask(&objects, "app", &["no-matching-pv"], "volumeAttributesClassName is slow, not fast")?;
    advice.says("Create a PersistentVolume that fits")?;
    scene.node.apply(&[of("fast")])?;
    scene.ready()
}

fn chosen_node(scene: &Scene) -> Result<()> {
    let annotated = json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": "scrapped"}}});
    let [volume, claim] = unreserved(scene, json!({}), annotated)?;
    let objects = [waiting_class(scene), volume, claim, scene.builder().claim("data").object()];
    scene.run(&scene.ask(&objects, "app", &["no-matching-pv"], "persistent volumes to bind")?)?;
    scene.ready()
}

fn zone_label(scene: &Scene) -> Result<()> {
    let zone = |name| json!({"topology.kubernetes.io/zone": name});
    let (node, spec) = own_node(scene, "a", zone("north"), &[]);
    let anywhere = json!({"metadata": {"labels": zone("south")}, "spec": {"local": null, "nodeAffinity": null, "hostPath": {"path": "/none"}}});
    let [volume, claim] = unreserved(scene, anywhere, json!({}))?;
    let with = |cpu| {
        scene.pod(
            scene.builder().claim("data"),
            spec.clone(),
            json!({"resources": {"requests": {"cpu": cpu}}}),
        )
    };
    scene
        .ask(
            &[node, waiting_class(scene), volume, claim, with(5)],
            "app",
            &["insufficient-cpu"],
            "Insufficient cpu",
        )?
        .says("Lower the request")?;
    scene.node.delete_pod(scene.namespace, "app")?;
    scene.node.apply(&[with(1)])?;
    scene.placed()
}

fn node_name(scene: &Scene) -> Result<()> {
    let with = |list: &str| {
        let terms = json!([{list: [{"key": "metadata.name", "operator": "In", "values": [NODE_NAME]}]}]);
        let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
        scene.pod(scene.builder(), json!({"affinity": affinity}), json!({}))
    };
    let advice = scene.ask(
        &[with("matchExpressions")],
        "app",
        &["node-affinity-mismatch"],
        "no label metadata.name",
    )?;
    scene.replace(with(advice.between("metadata.name to ", ':')?))
}

fn pressure(scene: &Scene) -> Result<()> {
    let (node, spec) = own_node(scene, "a", json!({}), &[]);
    scene.node.apply(&[node])?;
    // As a kubelet would. The control plane sets and removes the taint.
    let report = |is_short: &str| {
        let conditions = [("Ready", "True"), ("DiskPressure", is_short)]
            .map(|(kind, status)| json!({"type": kind, "status": status}));
        scene.node.request(
            "PATCH",
            "/api/v1/nodes/pressure-a/status",
            Some(&json!({"status": {"conditions": conditions}})),
        )
    };
    report("True")?;
    lab::wait_for("the taint", || {
        Ok(scene.node.api("/api/v1/nodes/pressure-a")?["spec"]
            .to_string()
            .contains("disk-pressure")
            .then_some(()))
    })?;
    scene
        .ask(
            &[scene.pod(scene.builder(), spec, json!({}))],
            "app",
            &["untolerated-taint"],
            "short of disk space",
        )?
        .says("Free disk space")?;
    report("False")?;
    scene.placed()
}

fn barred_domain(scene: &Scene) -> Result<()> {
    let (open, spec) = own_node(scene, "a", json!({"rack": "a"}), &[]);
    let (barred, _) =
        own_node(scene, "b", json!({"rack": "b"}), &[json!({"key": "storage-only", "effect": "NoSchedule"})]);
    let plain = scene.pod(scene.builder(), spec, json!({}));
    let twin =
        merged(plain.clone(), json!({"metadata": {"name": "twin"}, "spec": {"nodeName": "barred-domain-a"}}));
    let with = |policy: &str| {
        let rule = json!({"maxSkew": 1, "topologyKey": "rack", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": "app"}}, "nodeTaintsPolicy": policy});
        edited(plain.clone(), json!({"topologySpreadConstraints": [rule]}), json!({}))
    };
    let advice = scene.ask(
        &[open, barred, twin, with("Ignore")],
        "app",
        &["topology-spread-skew"],
        "tainted storage-only",
    )?;
    scene.node.delete_pod(scene.namespace, "app")?;
    scene.node.apply(&[with(advice.between("nodeTaintsPolicy: ", ' ')?)])?;
    scene.placed()
}

fn device(scene: &Scene) -> Result<()> {
    let spec = json!({"resourceClaims": [{"name": "card", "resourceClaimName": "card"}]});
    let pod = scene.pod(scene.builder(), spec, json!({"resources": {"claims": [{"name": "card"}]}}));
    scene.ask(&[pod], "app", &["unschedulable"], "does not exist")?.says("Create the ResourceClaim")?;
    let resource =
        |kind, namespace, spec| object("resource.k8s.io/v1", kind, namespace, "card", json!({"spec": spec}));
    let pool = json!({"name": "cards", "generation": 1, "resourceSliceCount": 1});
    let objects = [
        resource("DeviceClass", "", json!({})),
        resource(
            "ResourceSlice",
            "",
            json!({"driver": "cards.lab.example", "allNodes": true, "pool": pool, "devices": [{"name": "first"}]}),
        ),
        resource(
            "ResourceClaim",
            scene.namespace,
            json!({"devices": {"requests": [{"name": "any", "exactly": {"deviceClassName": "card"}}]}}),
        ),
    ];
    // The lab has no device driver, so this step is the one that is not taken.
    scene
        .ask(&objects, "app", &["sandbox-failed"], "FailedPrepareDynamicResources")?
        .says("Check that the driver")
}

//! The rules, from API objects and agents' reports to findings.

mod containers;
mod fixes;
mod rollouts;
mod verdicts;

use k8s_openapi::api::core::v1;
use serde_json::{Value, json};

use super::*;
use crate::cluster::controller::{Controller, Kind, Place};
use crate::cluster::manifests::Document;
use crate::cluster::slim;
use crate::diagnose::why::tests::world::typed;

/// Puts `value` at a dotted path.
fn with(mut object: Value, path: &str, value: Value) -> Value {
    *path.split('.').fold(&mut object, |inner, key| &mut inner[key]) = value;
    object
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({ "kind": kind, "metadata": { "name": name, "namespace": "shop", "uid": "u1" }, "spec": spec })
}

fn owned(object: Value, api_version: &str, kind: &str, name: &str) -> Value {
    let owner =
        json!({ "apiVersion": api_version, "kind": kind, "name": name, "uid": "u0", "controller": true });
    with(object, "metadata.ownerReferences", json!([owner]))
}

fn always(group: u32) -> Value {
    json!({ "fsGroup": group })
}

fn on_mismatch(group: u32) -> Value {
    json!({ "fsGroup": group, "fsGroupChangePolicy": "OnRootMismatch" })
}

/// A workload of any kind that mounts the claim `data`.
fn workload(kind: &str, name: &str, security: Value) -> Value {
    let pod = json!({
        "securityContext": security,
        "containers": [{ "name": "app", "volumeMounts": [{ "name": "data", "mountPath": "/data" }] }],
        "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }],
    });
    let path = match kind {
        "Pod" => "spec",
        "CronJob" => "spec.jobTemplate.spec.template.spec",
        _ => "spec.template.spec",
    };
    with(object(kind, name, json!({})), path, pod)
}

/// A StatefulSet `db` with a claim for each replica.
fn database(replicas: u32, claim: Value) -> Value {
    let set = with(workload("StatefulSet", "db", always(1000)), "spec.replicas", json!(replicas));
    with(set, "spec.volumeClaimTemplates", json!([{ "metadata": { "name": "data" }, "spec": claim }]))
}

/// A bound claim and its CSI volume.
fn storage(claim: &str, access: &str) -> [Value; 2] {
    let (name, csi) =
        (format!("pv-{claim}"), json!({ "driver": "d.example", "volumeHandle": claim, "fsType": "ext4" }));
    [
        object("PersistentVolumeClaim", claim, json!({ "volumeName": name, "accessModes": [access] })),
        object("PersistentVolume", &name, json!({ "csi": csi, "accessModes": [access] })),
    ]
}

fn disk() -> [Value; 2] {
    storage("data", "ReadWriteOnce")
}

fn driver(policy: &str) -> Value {
    object("CSIDriver", "d.example", json!({ "fsGroupPolicy": policy }))
}

/// An agent's report on a claim whose chown it has timed, and whose root is in order for group 1000.
fn seen(claim: &str, seconds: f64, next_start: &str) -> Value {
    json!({
        "node": "n1", "namespace": "shop", "claim": claim, "volume": format!("pv-{claim}"), "driver": "d.example",
        "entries": 5000, "complete": true, "full_chown_seconds": seconds, "basis": "observed",
        "last_chown": { "seconds": seconds, "evidence": "ctime" },
        "root": { "gid": 1000, "mode": 0o42775 },
        "pods": [{
            "name": "web-1", "uid": "u1", "workload": { "kind": "Deployment", "name": "web" },
            "fs_group": 1000, "policy": "Always", "next_start": next_start,
        }],
    })
}

fn live(objects: &[&[Value]]) -> Snapshot {
    let mut snapshot = Snapshot::default();
    snapshot.claims.mark_listed("");
    snapshot.drivers.mark_listed("");
    for object in objects.concat() {
        let [namespace, name] =
            ["namespace", "name"].map(|field| object["metadata"][field].as_str().unwrap());
        match object["kind"].as_str().unwrap() {
            "Pod" => snapshot.pods.push(typed::<slim::Pod>(&object).into()),
            "PersistentVolumeClaim" => {
                snapshot.claims.set(namespace, name, Some(typed::<v1::PersistentVolumeClaim>(&object).into()))
            }
            "PersistentVolume" => {
                snapshot.volumes.set("", name, Some(typed::<v1::PersistentVolume>(&object).into()))
            }
            "CSIDriver" => snapshot.drivers.set("", name, Some(typed(&object))),
            kind => snapshot.controllers.push(Controller::new(Kind::named(kind).unwrap(), typed(&object))),
        }
    }
    snapshot
}

fn audit_of(snapshot: &Snapshot, reports: &[Value]) -> Audit {
    cluster(snapshot, &typed::<Vec<_>>(&reports.into()), Aim::default())
}

fn audit(objects: &[&[Value]], reports: &[Value]) -> Audit {
    audit_of(&live(objects), reports)
}

fn preflight(mut snapshot: Snapshot, objects: &[Value]) -> Audit {
    let document = |object: &Value| {
        let version = match object["kind"].as_str().unwrap() {
            "Deployment" | "StatefulSet" => "apps/v1",
            "Job" => "batch/v1",
            "StorageClass" | "CSIDriver" => "storage.k8s.io/v1",
            _ => "v1",
        };
        let object = with(object.clone(), "apiVersion", version.into());
        Document { place: Place { file: "app.yaml".into(), line: 3, source: None }, object }
    };
    let mut bundle = Bundle::default();
    objects.iter().for_each(|object| bundle.add(document(object), "shop", &mut snapshot).unwrap());
    bundle.complete(&mut snapshot);
    manifests(&bundle, &snapshot, &[], Aim::default())
}

fn lines(report: &Audit) -> Vec<String> {
    report.findings.iter().map(|finding| format!("{} {}", finding.code, finding.workload)).collect()
}

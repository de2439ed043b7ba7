//! `why` and `audit -f` against the real scheduler, controllers and kubelet.

mod admission;
mod chown;
mod dice;
mod habits;
mod preflight;
mod scheduler;
mod steps;
mod stuck;

use anyhow::{Result, ensure};
use lab::{Node, Run, wait_for};
use serde_json::{Value, json};

/// The exit status and the diagnosis.
fn why(node: &Node, namespace: &str, target: &str) -> Result<(i32, Value)> {
    node.chownwatch(&["why", target, "-n", namespace, "-o", "json"]).json()
}

/// The codes of a list of causes or findings, sorted.
fn codes(list: &Value) -> Vec<&str> {
    let mut codes: Vec<_> =
        list.as_array().into_iter().flatten().filter_map(|it| it["code"].as_str()).collect();
    codes.sort_unstable();
    codes
}

/// Waits until the diagnosis has exactly these codes, in any order, and this text.
fn settled(node: &Node, namespace: &str, target: &str, expected: &[&str], says: &str) -> Result<Value> {
    let mut expected = expected.to_vec();
    expected.sort_unstable();
    wait_for(&format!("{target} to have {expected:?} and say {says:?}"), || {
        let (status, diagnosis) = why(node, namespace, target)?;
        ensure!(
            codes(&diagnosis["causes"]) == expected && diagnosis.to_string().contains(says),
            "{diagnosis:#}"
        );
        ensure!(status == i32::from(!expected.is_empty()), "exit status {status} with {diagnosis:#}");
        Ok(Some(diagnosis))
    })
}

/// A JSON merge patch, less deletion.
fn merged(base: Value, patch: Value) -> Value {
    match (base, patch) {
        (Value::Object(mut fields), Value::Object(changes)) => {
            for (key, change) in changes {
                let old = fields.remove(&key).unwrap_or_default();
                fields.insert(key, merged(old, change));
            }
            fields.into()
        }
        (_, patch) => patch,
    }
}

fn object(api_version: &str, kind: &str, namespace: &str, name: &str, rest: Value) -> Value {
    merged(
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}}),
        rest,
    )
}

/// A node with no kubelet.
fn fake_node(name: &str, rest: Value) -> Value {
    let room = json!({"cpu": "4", "memory": "8Gi", "pods": "20"});
    let base =
        json!({"metadata": {"labels": {"kubernetes.io/hostname": name}}, "status": {"allocatable": room}});
    object("v1", "Node", "", name, merged(base, rest))
}

fn tolerating_fakes() -> Vec<Value> {
    ["not-ready", "unreachable"]
        .map(|state| json!({"key": format!("node.kubernetes.io/{state}"), "operator": "Exists"}))
        .into()
}

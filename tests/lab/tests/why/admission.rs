//! Seeded random pods, put to `audit -f` and to the real API server's Pod Security and LimitRange admission.

use anyhow::{Result, ensure};
use lab::{BUSYBOX, Node, Run};
use serde_json::{Value, json};

use crate::dice::Dice;
use crate::{merged, object};

const PODS_EACH: usize = 120;

/// A pod that meets the restricted level, with a change or two.
fn pod(dice: &mut Dice, namespace: &str, name: &str) -> Value {
    let mut spec =
        json!({"securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}}});
    let mut container = json!({"name": "app", "image": BUSYBOX, "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}});
    for _ in 0..dice.0.usize(1..=2) {
        let of_either = [
            json!({"runAsNonRoot": dice.one_in(2)}),
            json!({"runAsUser": dice.0.u32(..2)}),
            json!({"seccompProfile": {"type": dice.pick(&["Unconfined", "RuntimeDefault"])}}),
            json!({"appArmorProfile": {"type": dice.pick(&["Unconfined", "RuntimeDefault"])}}),
            json!({"seLinuxOptions": {dice.pick(&["type", "user", "level"]): dice.pick(&["spc_t", "container_t", "container_engine_t"])}}),
        ]
        .map(|context| json!({"securityContext": context}));
        let of_pod = [
            json!({dice.pick(&["hostNetwork", "hostPID", "hostIPC"]): true}),
            json!({"volumes": [merged(json!({"name": "v"}), dice.0.choice([json!({}), json!({"hostPath": {"path": "/a"}}), json!({"nfs": {"server": "s", "path": "/"}})]).unwrap())]}),
            json!({"securityContext": {"sysctls": [{"name": dice.pick(&["net.ipv4.tcp_rmem", "net.ipv4.tcp_syncookies", "net.core.somaxconn"]), "value": "1"}]}}),
            json!({"securityContext": {dice.pick(&["runAsNonRoot", "seccompProfile"]): null}}),
        ];
        let of_container = [
            json!({"securityContext": {"capabilities": {"add": [dice.pick(&["NET_BIND_SERVICE", "CHOWN", "NET_RAW"])]}}}),
            json!({"securityContext": {dice.pick(&["capabilities", "allowPrivilegeEscalation"]): null}}),
            json!({"securityContext": {"privileged": true, "allowPrivilegeEscalation": null}}),
            json!({"ports": [{"containerPort": 80, "hostPort": 80 * dice.0.u32(..2)}]}),
            json!({"livenessProbe": {"tcpSocket": {"port": 80, "host": dice.pick(&["", "10.0.0.1"])}}}),
        ];
        if dice.one_in(2) {
            spec = merged(spec, dice.0.choice([&of_either[..], &of_pod].concat()).unwrap());
        } else {
            container = merged(container, dice.0.choice([&of_either[..], &of_container].concat()).unwrap());
        }
    }
    for list in ["requests", "limits"] {
        if namespace.ends_with("range") && !dice.one_in(3) {
            container["resources"][list]["memory"] =
                dice.pick(&["8Mi", "32Mi", "64Mi", "128Mi", "200Mi", "1Gi"]).into();
        }
    }
    spec["containers"] = json!([container]);
    object("v1", "Pod", namespace, name, json!({"spec": spec}))
}

#[test]
fn a_pod_is_found_refused_exactly_when_the_api_server_refuses_it() -> Result<()> {
    let Some(node) = Node::shared() else { return Ok(()) };
    let level = |level, version| json!({"pod-security.kubernetes.io/enforce": level, "pod-security.kubernetes.io/enforce-version": version});
    let memory = |amount| json!({"memory": amount});
    let mut dice = Dice::seeded();
    for (namespace, labels, range) in [
        ("baseline", level("baseline", "latest"), None),
        ("old-baseline", level("baseline", "v1.28"), None),
        ("restricted", level("restricted", "latest"), None),
        ("old-restricted", level("restricted", "v1.21"), None),
        (
            "container-range",
            json!({}),
            Some(
                json!({"type": "Container", "min": memory("16Mi"), "max": memory("256Mi"), "default": memory("128Mi"), "maxLimitRequestRatio": memory("3")}),
            ),
        ),
        ("pod-range", json!({}), Some(json!({"type": "Pod", "min": memory("16Mi"), "max": memory("256Mi")}))),
    ] {
        node.request(
            "POST",
            "/api/v1/namespaces",
            Some(&json!({"metadata": {"name": namespace, "labels": labels}})),
        )?;
        if let Some(range) = range {
            node.apply(&[object(
                "v1",
                "LimitRange",
                namespace,
                "range",
                json!({"spec": {"limits": [range]}}),
            )])?;
        }
        lab::wait_for("its account", || {
            node.api(&format!("/api/v1/namespaces/{namespace}/serviceaccounts/default")).map(Some)
        })?;
        let pods: Vec<_> =
            (0..PODS_EACH).map(|index| pod(&mut dice, namespace, &format!("p{index}"))).collect();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": pods});
        let (_, audit) =
            node.chownwatch(&["audit", "-f", "-", "-o", "json"]).feed(list.to_string())?.json()?;
        let mut refused = 0;
        for pod in &pods {
            let mut findings = audit["findings"].as_array().into_iter().flatten();
            let ours = findings.find(|it| {
                it["workload"]["name"] == pod["metadata"]["name"] && it["code"] == "admission-denied"
            });
            let theirs = node
                .request("POST", &format!("/api/v1/namespaces/{namespace}/pods?dryRun=All"), Some(pod))
                .err();
            // A sysctl of the network is invalid on the host's, which is validation and not admission.
            let is_invalid = theirs
                .as_ref()
                .is_some_and(|error| format!("{error:#}").contains("may not be specified when"));
            ensure!(
                ours.is_some() == theirs.is_some() || is_invalid,
                "{pod}\nours: {ours:?}\ntheirs: {theirs:?}"
            );
            refused += usize::from(theirs.is_some());
        }
        ensure!(
            (PODS_EACH / 8..PODS_EACH * 7 / 8).contains(&refused),
            "{namespace} refused {refused}, which proves little"
        );
    }
    Ok(())
}

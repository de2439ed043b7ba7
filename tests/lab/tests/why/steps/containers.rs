//! Pods that have a node, and fail there.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use anyhow::Result;
use lab::{BUSYBOX, Volume};
use serde_json::{Value, json};

use super::{Case, Scene, doing, edited};
use crate::object;

pub const CASES: &[Case] = &[
    ("host-path", host_path),
    ("no-group", no_group),
    ("widened", widened),
    ("widened-secret", widened_secret),
    ("restored", restored),
    ("script", script),
    ("sub-path", sub_path),
    ("tiny-limit", tiny_limit),
    ("port-name", port_name),
    ("hook", hook),
    ("sysctl", sysctl),
    ("held", held),
];

const CRASHING: &[&str] = &["container-crashing"];

fn as_user() -> Value {
    json!({"securityContext": {"runAsUser": 700, "runAsGroup": 700}})
}

fn set_mode(path: &Path, mode: u32) -> Result<()> {
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(mode))?)
}

/// A local claim `data`, and its folder.
fn claim(scene: &Scene) -> Result<std::path::PathBuf> {
    let folder = scene.node.dir(scene.namespace)?;
    set_mode(&folder, 0o755)?;
    scene.node.apply(&Volume::local("data", &folder).namespace(scene.namespace).objects())?;
    Ok(folder)
}

fn host_path(scene: &Scene) -> Result<()> {
    let path = scene.node.dir("host")?.join("made by the kubelet");
    let volume = json!({"name": "spool", "hostPath": {"path": path, "type": "DirectoryOrCreate"}});
    let pod = scene.pod(scene.builder().volume(volume).fs_group(700), as_user(), doing("touch $SPOOL/lock"));
    let pod = edited(pod, json!({}), json!({"env": [{"name": "SPOOL", "value": "/spool"}]}));
    scene.ask(&[pod], "app", CRASHING, "touch: /spool/lock: Permission denied")?;
    scene.run(&scene.ask(&[], "app", CRASHING, "fsGroup is never applied to a hostPath")?)?;
    scene.ready()
}

fn no_group(scene: &Scene) -> Result<()> {
    claim(scene)?;
    let pod = scene.pod(scene.builder().claim("data"), as_user(), doing("touch /data/lock"));
    let advice = scene.ask(std::slice::from_ref(&pod), "app", CRASHING, "has no fsGroup")?;
    let context = json!({"fsGroup": advice.between("fsGroup: ", ' ')?.parse::<u32>()?, "fsGroupChangePolicy": advice.between("fsGroupChangePolicy: ", ' ')?});
    replace_in_turn(scene, edited(pod, json!({"securityContext": context}), json!({})))
}

/// The kubelet chowns a local volume only for the first pod that mounts it, so the old one must have gone.
fn replace_in_turn(scene: &Scene, pod: Value) -> Result<()> {
    scene.node.delete_pod(scene.namespace, "app")?;
    scene.node.apply(&[pod])?;
    scene.ready()
}

fn widened(scene: &Scene) -> Result<()> {
    let directory = claim(scene)?.join("cluster");
    fs::create_dir(&directory)?;
    chown(&directory, Some(700), None)?;
    set_mode(&directory, 0o700)?;
    let check = r#"[ $(stat -c %a /data/cluster) = 700 ] || { echo 'directory "/data/cluster" has invalid permissions'; exit 1; }"#;
    let pod = scene.pod(scene.builder().claim("data").fs_group(700), as_user(), doing(check));
    let advice =
        scene.ask(std::slice::from_ref(&pod), "app", CRASHING, "fsGroup 700 has widened the mode")?;
    let mounts = &pod["spec"]["containers"][0]["volumeMounts"];
    let init = json!({"name": "mode", "image": BUSYBOX, "command": ["sh", "-c", advice.between("`", '`')?], "volumeMounts": mounts});
    replace_in_turn(scene, edited(pod, json!({"initContainers": [init]}), json!({})))
}

fn widened_secret(scene: &Scene) -> Result<()> {
    let secret =
        object("v1", "Secret", scene.namespace, "key", json!({"stringData": {"id": "not a real key"}}));
    let builder = scene
        .builder()
        .volume(json!({"name": "key", "secret": {"secretName": "key", "defaultMode": 0o400}}))
        .fs_group(700);
    let check = |path| {
        doing(&format!(
            "[ $(stat -Lc %a {path}) = 400 ] || {{ echo 'Permissions for {path} are too open'; exit 1; }}"
        ))
    };
    let advice = scene.ask(
        &[secret, scene.pod(builder.clone(), as_user(), check("/key/id"))],
        "app",
        CRASHING,
        "whatever its defaultMode",
    )?;
    advice.says("Copy the file to an emptyDir in an init container, chmod it there")?;
    let pod = scene.pod(builder.volume(json!({"name": "own", "emptyDir": {}})), as_user(), check("/own/id"));
    let mounts = &pod["spec"]["containers"][0]["volumeMounts"];
    let init = json!({"name": "copy", "image": BUSYBOX, "command": ["sh", "-c", "cp /key/id /own && chmod 400 /own/id"], "volumeMounts": mounts});
    scene.replace(edited(pod, json!({"initContainers": [init]}), json!({})))
}

fn restored(scene: &Scene) -> Result<()> {
    let folder = claim(scene)?;
    fs::write(folder.join("dump"), "restored by root")?;
    set_mode(&folder.join("dump"), 0o600)?;
    chown(&folder, None, Some(700))?;
    set_mode(&folder, 0o2770)?;
    let with = |policy| {
        scene.pod(
            scene.builder().claim("data").fs_group(700).policy(policy),
            as_user(),
            doing("cat /data/dump"),
        )
    };
    let advice = scene.ask(&[with("OnRootMismatch")], "app", CRASHING, "checks only the root")?;
    replace_in_turn(scene, with(advice.between("fsGroupChangePolicy: ", ' ')?))?;
    replace_in_turn(scene, with("OnRootMismatch"))
}

fn config_map(scene: &Scene, key: &str) -> Value {
    object(
        "v1",
        "ConfigMap",
        scene.namespace,
        "files",
        json!({"data": {key: "#!/bin/sh\nexec sleep 9999\n"}}),
    )
}

fn script(scene: &Scene) -> Result<()> {
    let with = |mode| {
        let builder = scene
            .builder()
            .volume(json!({"name": "bin2", "configMap": {"name": "files", "defaultMode": mode}}));
        scene.pod(builder, json!({}), json!({"command": ["/bin2/serve"]}))
    };
    let advice = scene.ask(&[config_map(scene, "serve"), with(0o644)], "app", CRASHING, "have mode 0644")?;
    scene.replace(with(u32::from_str_radix(advice.between("defaultMode: ", '.')?, 8)?))
}

fn sub_path(scene: &Scene) -> Result<()> {
    let with = |key: &str| {
        let builder = scene.builder().volume(json!({"name": "files", "configMap": {"name": "files"}}));
        scene.pod(
            builder,
            json!({}),
            json!({"volumeMounts": [{"name": "files", "mountPath": "/bin/wget", "subPath": key}]}),
        )
    };
    let codes = ["configmap-not-found", "container-crashing"];
    let advice = scene.ask(
        &[config_map(scene, "proxy.conf"), with("porxy.conf")],
        "app",
        &codes,
        "not a directory",
    )?;
    scene.node.delete_pod(scene.namespace, "app")?;
    // Over a file of the image other than one of busybox's own names.
    let mut pod = with(advice.between("subPath to ", ',')?);
    pod["spec"]["containers"][0]["volumeMounts"][0]["mountPath"] = "/etc/resolv.conf".into();
    scene.node.apply(&[pod])?;
    scene.ready()
}

fn tiny_limit(scene: &Scene) -> Result<()> {
    let with = |limit: &str| {
        scene.pod(scene.builder(), json!({}), json!({"resources": {"limits": {"memory": limit}}}))
    };
    let advice = scene.ask(&[with("128m")], "app", &["sandbox-failed"], "limit of 128m")?;
    scene.replace(with(advice.between("limit: ", ' ')?))
}

fn port_name(scene: &Scene) -> Result<()> {
    let with = |name: &str| {
        let probe = json!({"tcpSocket": {"port": "admin"}, "periodSeconds": 1});
        let container = json!({"command": ["httpd", "-f", "-p", "9000"], "ports": [{"name": name, "containerPort": 9000}], "readinessProbe": probe});
        scene.pod(scene.builder(), json!({}), container)
    };
    let advice = scene.ask(&[with("web")], "app", &["readiness-probe-failing"], "No port is named admin")?;
    scene.replace(with(advice.between("name the port ", '.')?))
}

fn hook(scene: &Scene) -> Result<()> {
    let with = |script| {
        scene.pod(
            scene.builder(),
            json!({}),
            json!({"lifecycle": {"postStart": {"exec": {"command": ["sh", "-c", script]}}}}),
        )
    };
    scene
        .ask(&[with("sleep 999")], "app", &["post-start-running"], "has not returned")?
        .says("in the background")?;
    // The kubelet cannot stop a pod whose hook it waits for, so the new one takes another name.
    let mut pod = with("sleep 999 >/dev/null 2>&1 &");
    pod["metadata"]["name"] = "anew".into();
    scene.replace(pod)
}

fn sysctl(scene: &Scene) -> Result<()> {
    let context = json!({"securityContext": {"sysctls": [{"name": "net.core.somaxconn", "value": "999"}]}});
    scene
        .ask(&[scene.pod(scene.builder(), context, json!({}))], "app", &["pod-failed"], "somaxconn")?
        .says("Remove the sysctl")?;
    scene.replace(scene.builder().object())
}

fn held(scene: &Scene) -> Result<()> {
    let mut pod = scene.builder().object();
    pod["metadata"]["finalizers"] = json!(["lab.example/archive"]);
    scene.node.apply(&[pod])?;
    scene.ready()?;
    scene.node.kubectl(&["delete", "pod", "app", "-n", scene.namespace, "--wait=false"])?;
    scene.run(&scene.ask(&[], "app", &["pod-terminating"], "finalizer lab.example/archive holds it")?)?;
    lab::wait_for("the pod to go", || {
        Ok(scene.node.pods(scene.namespace, "app=app")?.is_empty().then_some(()))
    })
}

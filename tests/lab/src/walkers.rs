//! Containers that walk the claim `data`, and applications that only look as if they did.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{BUSYBOX, Node, Pod};

/// Where a walker runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Init,
    /// An init container that mounts only this directory of the volume.
    SubPath(&'static str),
    Entrypoint,
}

#[derive(Clone, Copy, Debug)]
pub struct Walker {
    pub name: &'static str,
    pub place: Place,
    /// Each is timed by the container itself. `$B` is busybox and `$G` the host's GNU tools, which also keeps the
    /// agent from reading the walk off the spec.
    pub commands: &'static [&'static str],
}

const fn init(name: &'static str, commands: &'static [&'static str]) -> Walker {
    Walker { name, place: Place::Init, commands }
}

pub const WALKERS: [Walker; 9] = [
    init("busybox-chown", &["${B}chown -R 7:7 /data"]),
    init("busybox-chmod", &["${B}chmod -R g+w /data"]),
    init("gnu-chown", &["${G}chown -R 7:7 /data"]),
    init("gnu-chmod", &["${G}chmod -R 770 /data"]),
    init("xargs", &["${G}find /data -print0 | ${G}xargs -0 ${G}chown 7:7"]),
    init("subdirectory", &["${B}chown -R 7:7 /data/dir1"]),
    init("twice", &["${B}chown -R 7:7 /data", "${B}chmod -R g+w /data"]),
    Walker { name: "sub-path", place: Place::SubPath("dir0"), commands: &["${B}chown -R 7:7 /data"] },
    Walker { name: "entrypoint", place: Place::Entrypoint, commands: &["${B}chown -R 7:7 /data"] },
];

/// Each moves the ctime of every file, or reads them all, and none is a walk. `/backup` is a copy of the volume.
pub const LOOKALIKES: [Walker; 6] = [
    init("unpack", &["${G}tar -C /backup -cf - . | ${G}tar -C /data -xf -"]),
    init("unpack-anew", &["mkdir -p /data/new; ${G}tar -C /backup -cf - . | ${G}tar -C /data/new -xf -"]),
    init("restore-in-place", &["${G}cp -a /backup/. /data/"]),
    init("touch", &["find /data -type f | xargs touch"]),
    init("snapshot", &["${G}cp -al /data/dir0 /data/snap; rm -r /data/snap"]),
    init("read", &["du -s /data; sleep 2"]),
];

impl Walker {
    /// `pod` mounts the claim `data`. `backup` is the node's directory that the container sees as `/backup`.
    pub fn in_pod(&self, pod: &Pod, backup: Option<&std::path::Path>) -> Value {
        let mut object = pod.object();
        let spec = &mut object["spec"];
        let mut mounts = vec![json!({"name": "data", "mountPath": "/data"})];
        if let Place::SubPath(path) = self.place {
            mounts[0]["subPath"] = path.into();
        }
        let tools = ["/usr", "/lib", "/lib64"].map(|path| (path, std::path::Path::new(path)));
        for (at, path) in
            tools.into_iter().chain(backup.map(|it| ("/backup", it))).filter(|(_, it)| it.exists())
        {
            mounts.push(json!({"name": &at[1..], "mountPath": at, "readOnly": true}));
            let volumes = spec["volumes"].as_array_mut().expect("a pod has volumes");
            volumes.push(json!({"name": &at[1..], "hostPath": {"path": path}}));
        }
        let timed = self.commands.iter().map(|it| format!("{CLOCK}; {it}; {CLOCK}; "));
        let script = format!("B=/bin/; G=/usr/bin/; {}", timed.collect::<String>());
        let mut container =
            json!({"name": "walker", "image": BUSYBOX, "imagePullPolicy": "Never", "volumeMounts": mounts});
        if self.place == Place::Entrypoint {
            container["command"] = json!(["sh", "-ec", script + "sleep 1; touch /up; exec sleep 1000"]);
            container["readinessProbe"] =
                json!({"exec": {"command": ["test", "-e", "/up"]}, "periodSeconds": 1});
            spec["containers"] = json!([container]);
        } else {
            container["command"] = json!(["sh", "-ec", script]);
            spec["initContainers"] = json!([container]);
        }
        object
    }

    /// When each command began and ended, in seconds since the machine's boot.
    pub fn own_clock(node: &Node, namespace: &str, pod: &str) -> Result<Vec<(f64, f64)>> {
        let log = node.kubectl(&["logs", "-n", namespace, pod, "-c", "walker"])?;
        let times = log.lines().filter_map(|line| line.strip_prefix("clock ")).map(str::parse);
        let times: Vec<f64> = times.collect::<Result<_, _>>().context("the walker's log")?;
        Ok(times.as_chunks().0.iter().map(|&[began, ended]| (began, ended)).collect())
    }
}

const CLOCK: &str = "read now idle < /proc/uptime; echo clock $now";

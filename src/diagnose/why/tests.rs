//! Every code, from the cases in `tests/*.yaml`. The lab checks the same rules against a real cluster.

pub mod world;

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use self::world::{World, at, merged};
use super::{Code, Diagnosis, diagnose};
use crate::cluster::controller::{Controller, Kind};
use crate::cluster::snapshot::LogKey;
use crate::cluster::snapshot::target::Target;
use crate::cluster::whole_pod::WholePod;
use crate::report::NodeReport;

const CASES: [&str; 5] = [
    include_str!("tests/scheduling.yaml"),
    include_str!("tests/storage.yaml"),
    include_str!("tests/containers.yaml"),
    include_str!("tests/access.yaml"),
    include_str!("tests/workloads.yaml"),
];

/// Times are written `@N`: N seconds after the pod was created. It is now `@600`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    name: String,
    /// In order, each as `code state source`.
    expect: Vec<String>,
    /// Text that the diagnosis must have, and must not.
    says: Vec<String>,
    hides: Vec<String>,
    world: World,
    /// The scheduler's message. Without one, `stage` is `new`, `bound`, `sandboxed` or `ready`.
    refused: Option<String>,
    stage: String,
    /// Merged into the pod, its spec, its container and that container's status.
    pod: Value,
    spec: Value,
    container: Value,
    status: Value,
    log: String,
    agent: Option<NodeReport>,
    /// Asks about this StatefulSet instead.
    workload: Option<Value>,
    /// Its pods after all, each merged into the case's pod.
    members: Vec<Value>,
}

impl Case {
    fn pod(&self) -> Value {
        let condition = |kind, holds, time| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": at(time)});
        let (sandboxed, ready) = (matches!(&*self.stage, "sandboxed" | "ready"), self.stage == "ready");
        let mut pod = json!({
            "metadata": {"name": "app", "namespace": "shop", "uid": world::POD_UID, "labels": {"app": "web"}, "creationTimestamp": at(0)},
            "spec": {"restartPolicy": "Always", "containers": [merged(json!({"name": "main", "image": "shop/web:1"}), &self.container)]},
            "status": {"phase": "Pending"},
        });
        if let Some(message) = &self.refused {
            pod["status"]["conditions"] =
                json!([{"type": "PodScheduled", "status": "False", "message": message}]);
        } else if self.stage != "new" {
            let creating = json!({"name": "main", "state": {"waiting": {"reason": "ContainerCreating"}}});
            let mut status = merged(creating, &self.status);
            if self.status.get("state").is_some() {
                status["state"] = self.status["state"].clone();
            }
            pod["spec"]["nodeName"] = "n1".into();
            pod["status"] = json!({"phase": "Pending", "startTime": at(2), "containerStatuses": [status], "conditions": [
                condition("PodScheduled", true, 2),
                condition("PodReadyToStartContainers", sandboxed, if sandboxed { 40 } else { 2 }),
                condition("Ready", ready, if ready { 50 } else { 2 }),
            ]});
        }
        merged(merged(pod, &json!({"spec": merged(json!({}), &self.spec)})), &self.pod)
    }

    fn member(&self, patch: &Value) -> WholePod {
        let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "db", "controller": true});
        let pod = merged(self.pod(), &json!({"metadata": {"name": "db-0", "ownerReferences": [owner]}}));
        world::typed(&merged(pod, patch))
    }

    fn diagnosis(&self) -> Diagnosis {
        let mut cluster = self.world.snapshot();
        for (container, previous) in [("main", false), ("main", true), ("setup", true)] {
            let key =
                LogKey { namespace: "shop".into(), pod: "app".into(), container: container.into(), previous };
            cluster.logs.insert(key, self.log.clone());
        }
        let target = match &self.workload {
            None => Target::of_pod(world::typed(&self.pod())),
            Some(patch) => {
                let metadata =
                    json!({"name": "db", "namespace": "shop", "uid": "db", "creationTimestamp": at(0)});
                let base = json!({"metadata": metadata, "spec": {"template": {"spec": self.pod()["spec"]}}});
                let controller = Controller::new(Kind::StatefulSet, world::typed(&merged(base, patch)));
                Target {
                    creators: vec![controller.clone()],
                    controller,
                    parent: None,
                    pods: self.members.iter().map(|it| self.member(it)).collect(),
                }
            }
        };
        diagnose(&target, super::Context { reports: self.agent.as_slice(), ..world::context(&cluster) })
    }
}

fn cases() -> Vec<Case> {
    CASES.iter().flat_map(|file| world::cases::<Case>(file)).collect()
}

#[test]
fn each_case_has_exactly_its_causes() {
    let mut wrong = Vec::new();
    for case in cases() {
        let diagnosis = serde_json::to_value(case.diagnosis()).unwrap();
        let brief =
            |cause: &Value| ["code", "state", "source"].map(|field| cause[field].as_str().unwrap()).join(" ");
        let found: Vec<_> = diagnosis["causes"].as_array().unwrap().iter().map(brief).collect();
        let text = diagnosis.to_string().replace("\\\"", "\"");
        let as_told =
            case.says.iter().all(|it| text.contains(it)) && !case.hides.iter().any(|it| text.contains(it));
        if found != case.expect || !as_told {
            wrong.push(format!("{}: {found:?}\n{text}", case.name));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn every_code_has_a_case() {
    let expected: BTreeSet<_> = cases().into_iter().flat_map(|case| case.expect).collect();
    let is_tested = |code: &&Code| expected.iter().any(|it| it.split(' ').next() == Some(code.as_str()));
    assert_eq!(Code::ALL.iter().filter(|code| !is_tested(code)).collect::<Vec<_>>(), Vec::<&Code>::new());
}

//! Random nodes, pods and volumes.

use serde_json::{Value, json};

use super::NS;
use crate::dice::Dice;
use crate::{fake_node, merged, object, tolerating_fakes};

const ZONE: &str = "topology.kubernetes.io/zone";

impl Dice {
    /// A class, a volume and a claim of this name. The claim names the volume, or waits for a pod.
    pub fn storage(&mut self, name: &str) -> [Value; 3] {
        let class = json!({"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"});
        let common = json!({"storageClassName": name, "accessModes": ["ReadWriteOnce"]});
        let mut volume = json!({"spec": merged(common.clone(), json!({"capacity": {"storage": "2Gi"}, "hostPath": {"path": "/none"}}))});
        let mut claim =
            json!({"spec": merged(common, json!({"resources": {"requests": {"storage": "1Gi"}}}))});
        if self.one_in(2) {
            volume["spec"]["nodeAffinity"] =
                json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [self.expression()]}]}});
        }
        if self.one_in(2) {
            volume["metadata"]["labels"][ZONE] = self.pick(&["1", "2__10", "x"]).into();
        }
        match self.0.u32(..10) {
            0..4 => claim["spec"]["volumeName"] = name.into(),
            4 => claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"] = "retired".into(),
            5 => claim["spec"]["volumeAttributesClassName"] = "gold".into(),
            6 => claim["spec"]["resources"]["requests"]["storage"] = "3Gi".into(),
            _ => {}
        }
        [
            object("storage.k8s.io/v1", "StorageClass", "", name, class),
            object("v1", "PersistentVolume", "", name, volume),
            object("v1", "PersistentVolumeClaim", NS, name, claim),
        ]
    }

    pub fn node(&mut self, name: &str) -> Value {
        let mut labels = json!({});
        for key in ["zone", "size", ZONE] {
            if !self.one_in(5) {
                labels[key] = self.pick(&["1", "2", "10", "x"]).into();
            }
        }
        let taints = self.some(0..=2, |dice, index| {
            let effect = dice.pick(&["NoSchedule", "NoExecute", "PreferNoSchedule", "PreferNoSchedule"]);
            json!({"key": format!("t{index}"), "value": dice.pick(&["", "a"]), "effect": effect})
        });
        let room = json!({
            "cpu": self.pick(&["1", "2500m", "4"]),
            "memory": self.pick(&["1Gi", "2G", "4096Mi"]),
            "pods": self.pick(&["2", "20", "20"]),
            "lab.example/gpu": self.pick(&["0", "2"]),
        });
        let spec = json!({"taints": taints, "unschedulable": self.one_in(12)});
        fake_node(
            name,
            json!({"metadata": {"labels": labels}, "spec": spec, "status": {"allocatable": room}}),
        )
    }

    fn container(&mut self, name: String) -> Value {
        let amounts = json!({
            "cpu": self.pick(&["0", "100m", "0.25", "500m", "1"]),
            "memory": self.pick(&["0", "1e8", "256Mi", "0.5Gi", "1G"]),
        });
        let mut container = json!({"name": name, "image": "none", "resources": {self.pick(&["requests", "limits"]): amounts}});
        if self.one_in(12) {
            container["resources"]["limits"]["lab.example/gpu"] = 1.into();
        }
        container
    }

    fn toleration(&mut self) -> Value {
        let (key, effect) =
            (self.pick(&["", "t0", "t0", "t1"]), self.pick(&["", "", "NoSchedule", "NoExecute"]));
        match key.is_empty() || self.one_in(2) {
            true => json!({"key": key, "operator": "Exists", "effect": effect}),
            false => json!({"key": key, "value": self.pick(&["", "a"]), "effect": effect}),
        }
    }

    fn expression(&mut self) -> Value {
        let operator = self.pick(&["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]);
        let values = match operator {
            "In" | "NotIn" => vec![self.pick(&["1", "2"]), self.pick(&["10", "x"])],
            "Gt" | "Lt" => vec![self.pick(&["1", "2", "9"])],
            _ => vec![],
        };
        json!({"key": self.pick(&["zone", "size"]), "operator": operator, "values": values})
    }

    fn peers(&mut self) -> Value {
        let labels = json!({"app": self.pick(&["a", "b"])});
        let mut term = json!({"topologyKey": self.pick(&["zone", "kubernetes.io/hostname"]), "labelSelector": {"matchLabels": labels}});
        if self.one_in(3) {
            term["matchLabelKeys"] = json!(["revision"]);
        }
        term
    }

    pub fn pod(&mut self, name: &str, first_node: &str) -> Value {
        const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
        let inits = self.some(0..=2, |dice, index| {
            let policy = dice.one_in(2).then_some("Always");
            merged(dice.container(format!("init{index}")), json!({"restartPolicy": policy}))
        });
        let mut spec = json!({
            "tolerations": ([tolerating_fakes(), self.some(0..=4, |dice, _| dice.toleration())].concat()),
            "initContainers": inits,
            "containers": self.some(1..=2, |dice, index| dice.container(format!("app{index}"))),
        });
        if self.one_in(8) {
            spec["nodeSelector"]["zone"] = self.pick(&["1", "2"]).into();
        }
        if self.one_in(4) {
            let terms = self.some(
                1..=2,
                |dice, _| json!({"matchExpressions": dice.some(1..=2, |dice, _| dice.expression())}),
            );
            spec["affinity"]["nodeAffinity"][REQUIRED] = json!({"nodeSelectorTerms": terms});
        } else if self.one_in(12) {
            let name = json!({"key": "metadata.name", "operator": self.pick(&["In", "NotIn"]), "values": [first_node]});
            let term = json!({self.pick(&["matchFields", "matchExpressions"]): [name]});
            spec["affinity"]["nodeAffinity"][REQUIRED] = json!({"nodeSelectorTerms": [term]});
        }
        if self.one_in(4) {
            let kind = self.pick(&["podAffinity", "podAntiAffinity"]);
            spec["affinity"][kind][REQUIRED] = json!([self.peers()]);
        }
        if self.one_in(4) {
            let rules = json!({
                "maxSkew": 1,
                "whenUnsatisfiable": "DoNotSchedule",
                "minDomains": self.0.u32(1..=3),
                "nodeAffinityPolicy": self.pick(&["Honor", "Ignore"]),
                "nodeTaintsPolicy": self.pick(&["Honor", "Ignore"]),
            });
            spec["topologySpreadConstraints"] = json!([merged(self.peers(), rules)]);
        }
        if self.one_in(4) {
            let port = json!({"containerPort": 80, "hostPort": 80, "hostIP": self.pick(&["", "10.0.0.1", "10.0.0.2"])});
            spec["containers"][0]["ports"] = json!([port]);
        }
        if self.one_in(6) {
            spec["runtimeClassName"] = "heavy".into();
        }
        if self.one_in(12) {
            spec["resources"] = json!({"requests": {"cpu": "4"}});
        }
        let labels = json!({"app": self.pick(&["a", "b"]), "revision": self.pick(&["1", "2"])});
        json!({"metadata": {"name": name, "labels": labels}, "spec": spec})
    }
}

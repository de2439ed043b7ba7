//! A node, as the scheduler and `why` look at it.

use k8s_openapi::api::core::v1::{self, NodeCondition, Taint};

use super::header::Labels;
use super::requests::{Amounts, amounts};
use crate::kubelet::ownership::minor_version;

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub labels: Labels,
    pub is_cordoned: bool,
    pub taints: Vec<Taint>,
    pub allocatable: Amounts,
    /// Its Ready condition, once its kubelet has reported.
    pub readiness: Option<NodeCondition>,
    /// The names of each of its largest images.
    pub images: Vec<Vec<String>>,
    pub kubelet_minor: Option<u32>,
    pub os_image: String,
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.readiness.as_ref().is_some_and(|condition| condition.status == "True")
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }
}

impl From<v1::Node> for Node {
    fn from(node: v1::Node) -> Self {
        let (spec, status) = (node.spec.unwrap_or_default(), node.status.unwrap_or_default());
        Self {
            name: node.metadata.name.unwrap_or_default(),
            labels: node.metadata.labels.unwrap_or_default(),
            is_cordoned: spec.unschedulable == Some(true),
            taints: spec.taints.unwrap_or_default(),
            allocatable: amounts(status.allocatable.as_ref()),
            readiness: status.conditions.into_iter().flatten().find(|condition| condition.type_ == "Ready"),
            images: status
                .images
                .into_iter()
                .flatten()
                .map(|image| image.names.unwrap_or_default())
                .collect(),
            kubelet_minor: status.node_info.as_ref().and_then(|info| minor_version(&info.kubelet_version)),
            os_image: status.node_info.map(|info| info.os_image).unwrap_or_default(),
        }
    }
}

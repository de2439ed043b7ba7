//! The fields of a pod that are read from every pod, in the API's protobuf or its JSON.
//!
//! Encoding JSON is most of what a long list of pods costs, and the server pays it. Protobuf costs it a
//! fraction, and lets a reader step over the other fields. The tags are those of `generated.proto` in
//! `k8s.io/api`, which never change.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1;
use k8s_openapi::apimachinery::pkg::api::resource;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::time::Time;

macro_rules! messages {
    ($($(#[$of_type:meta])* $name:ident { $($(#[$of_field:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, PartialEq, prost::Message, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $(#[$of_type])*
        pub struct $name { $($(#[$of_field])* pub $field: $type,)* }
    )*};
}

messages! {
    Pod {
        #[prost(message, required, tag = 1)] metadata: Metadata,
        #[prost(message, required, tag = 2)] spec: Spec,
        #[prost(message, required, tag = 3)] status: Status,
    }
    Metadata {
        #[prost(string, tag = 1)] name: String,
        #[prost(string, tag = 3)] namespace: String,
        #[prost(string, tag = 5)] uid: String,
        #[prost(int64, optional, tag = 7)] generation: Option<i64>,
        #[prost(message, optional, tag = 8)] creation_timestamp: Option<Timestamp>,
        #[prost(message, optional, tag = 9)] deletion_timestamp: Option<Timestamp>,
        #[prost(btree_map = "string, string", tag = 11)] labels: BTreeMap<String, String>,
        #[prost(btree_map = "string, string", tag = 12)] annotations: BTreeMap<String, String>,
        #[prost(message, repeated, tag = 13)] owner_references: Vec<OwnerReference>,
        #[prost(message, repeated, tag = 17)] managed_fields: Vec<Writer>,
    }
    OwnerReference {
        #[prost(string, tag = 1)] kind: String,
        #[prost(string, tag = 3)] name: String,
        #[prost(string, tag = 4)] uid: String,
        #[prost(string, tag = 5)] api_version: String,
        #[prost(bool, tag = 6)] controller: bool,
    }
    Writer {
        #[prost(string, tag = 1)] manager: String,
        #[prost(message, optional, tag = 4)] time: Option<Timestamp>,
        #[prost(string, tag = 8)] subresource: String,
    }
    Spec {
        #[prost(message, repeated, tag = 1)] volumes: Vec<Volume>,
        #[prost(message, repeated, tag = 2)] containers: Vec<Container>,
        #[prost(string, tag = 10)] node_name: String,
        #[prost(bool, tag = 11)] host_network: bool,
        #[prost(message, required, tag = 14)] security_context: PodSecurity,
        #[prost(message, required, tag = 18)] affinity: Affinity,
        #[prost(message, repeated, tag = 20)] init_containers: Vec<Container>,
        #[prost(int32, tag = 25)] priority: i32,
        #[prost(btree_map = "string, message", tag = 32)] overhead: BTreeMap<String, Quantity>,
        #[prost(message, required, tag = 40)] resources: Resources,
    }
    PodSecurity {
        #[prost(int64, optional, tag = 2)] run_as_user: Option<i64>,
        #[prost(int64, optional, tag = 5)] fs_group: Option<i64>,
        #[prost(int64, optional, tag = 6)] run_as_group: Option<i64>,
        #[prost(string, optional, tag = 9)] fs_group_change_policy: Option<String>,
    }
    Container {
        #[prost(string, tag = 1)] name: String,
        #[prost(string, repeated, tag = 3)] command: Vec<String>,
        #[prost(string, repeated, tag = 4)] args: Vec<String>,
        #[prost(string, tag = 5)] working_dir: String,
        #[prost(message, repeated, tag = 6)] ports: Vec<Port>,
        #[prost(message, repeated, tag = 7)] env: Vec<Variable>,
        #[prost(message, required, tag = 8)] resources: Resources,
        #[prost(message, repeated, tag = 9)] volume_mounts: Vec<VolumeMount>,
        #[prost(message, optional, tag = 11)] readiness_probe: Option<Present>,
        #[prost(message, required, tag = 15)] security_context: ContainerSecurity,
        #[prost(message, repeated, tag = 21)] volume_devices: Vec<Named>,
        #[prost(message, optional, tag = 22)] startup_probe: Option<Present>,
        #[prost(string, optional, tag = 24)] restart_policy: Option<String>,
    }
    Variable { #[prost(string, tag = 1)] name: String, #[prost(string, tag = 2)] value: String, }
    VolumeMount {
        #[prost(string, tag = 1)] name: String,
        #[prost(bool, tag = 2)] read_only: bool,
        #[prost(string, tag = 3)] mount_path: String,
        #[prost(string, tag = 4)] sub_path: String,
    }
    ContainerSecurity {
        #[prost(int64, optional, tag = 4)] run_as_user: Option<i64>,
        #[prost(int64, optional, tag = 8)] run_as_group: Option<i64>,
    }
    Port {
        #[prost(string, tag = 1)] name: String,
        #[prost(int32, tag = 2)] host_port: i32,
        #[prost(int32, tag = 3)] container_port: i32,
        #[prost(string, tag = 4)] protocol: String,
        #[prost(string, tag = 5)] #[serde(rename = "hostIP")] host_ip: String,
    }
    Named { #[prost(string, tag = 1)] name: String, }
    Resources { #[prost(btree_map = "string, message", tag = 2)] requests: BTreeMap<String, Quantity>, }
    Volume {
        #[prost(string, tag = 1)] name: String,
        #[prost(message, required, tag = 2)] #[serde(flatten)] source: VolumeSource,
    }
    VolumeSource {
        #[prost(message, optional, tag = 1)] host_path: Option<Present>,
        #[prost(message, optional, tag = 8)] iscsi: Option<Iscsi>,
        #[prost(message, optional, tag = 10)] persistent_volume_claim: Option<ClaimName>,
        #[prost(message, optional, tag = 11)] rbd: Option<Rbd>,
        #[prost(message, optional, tag = 12)] flex_volume: Option<FlexOrFc>,
        #[prost(message, optional, tag = 17)] fc: Option<FlexOrFc>,
        #[prost(message, optional, tag = 19)] config_map: Option<ConfigMapSource>,
        #[prost(message, optional, tag = 24)] portworx_volume: Option<Portworx>,
        #[prost(message, optional, tag = 28)] csi: Option<Csi>,
        #[prost(message, optional, tag = 29)] ephemeral: Option<Ephemeral>,
    }
    Present {}
    ConfigMapSource {
        #[prost(message, required, tag = 1)] #[serde(flatten)] reference: Named,
        #[prost(message, repeated, tag = 2)] items: Vec<KeyToPath>,
    }
    KeyToPath { #[prost(string, tag = 1)] key: String, #[prost(string, tag = 2)] path: String, }
    Iscsi { #[prost(bool, tag = 6)] read_only: bool, }
    Rbd { #[prost(bool, tag = 8)] read_only: bool, }
    FlexOrFc { #[prost(bool, tag = 4)] read_only: bool, }
    Portworx { #[prost(bool, tag = 3)] read_only: bool, }
    ClaimName { #[prost(string, tag = 1)] claim_name: String, #[prost(bool, tag = 2)] read_only: bool, }
    Csi {
        #[prost(string, tag = 1)] driver: String,
        #[prost(bool, tag = 2)] read_only: bool,
        #[prost(string, optional, tag = 3)] fs_type: Option<String>,
    }
    Ephemeral { #[prost(message, required, tag = 1)] volume_claim_template: ClaimTemplate, }
    ClaimTemplate { #[prost(message, required, tag = 2)] spec: ClaimSpec, }
    ClaimSpec {
        #[prost(string, repeated, tag = 1)] access_modes: Vec<String>,
        #[prost(message, required, tag = 2)] resources: Resources,
        #[prost(message, optional, tag = 4)] selector: Option<Selector>,
        #[prost(string, optional, tag = 5)] storage_class_name: Option<String>,
        #[prost(string, optional, tag = 6)] volume_mode: Option<String>,
        #[prost(message, optional, tag = 7)] data_source: Option<Present>,
        #[prost(message, optional, tag = 8)] data_source_ref: Option<Present>,
        #[prost(string, optional, tag = 9)] volume_attributes_class_name: Option<String>,
    }
    Affinity { #[prost(message, required, tag = 3)] pod_anti_affinity: Terms, }
    Terms { #[prost(message, repeated, tag = 1)] required_during_scheduling_ignored_during_execution: Vec<Term>, }
    Term {
        #[prost(message, optional, tag = 1)] label_selector: Option<Selector>,
        #[prost(string, repeated, tag = 2)] namespaces: Vec<String>,
        #[prost(string, tag = 3)] topology_key: String,
        #[prost(message, optional, tag = 4)] namespace_selector: Option<Selector>,
    }
    Selector {
        #[prost(btree_map = "string, string", tag = 1)] match_labels: BTreeMap<String, String>,
        #[prost(message, repeated, tag = 2)] match_expressions: Vec<Expression>,
    }
    Expression {
        #[prost(string, tag = 1)] key: String,
        #[prost(string, tag = 2)] operator: String,
        #[prost(string, repeated, tag = 3)] values: Vec<String>,
    }
    Status {
        #[prost(string, tag = 1)] phase: String,
        #[prost(message, repeated, tag = 2)] conditions: Vec<Condition>,
        #[prost(message, repeated, tag = 8)] container_statuses: Vec<ContainerStatus>,
        #[prost(message, repeated, tag = 10)] init_container_statuses: Vec<ContainerStatus>,
        #[prost(string, tag = 11)] nominated_node_name: String,
    }
    Condition {
        #[prost(string, tag = 1)] r#type: String,
        #[prost(string, tag = 2)] status: String,
        #[prost(message, optional, tag = 4)] last_transition_time: Option<Timestamp>,
        #[prost(string, tag = 5)] reason: String,
    }
    ContainerStatus {
        #[prost(string, tag = 1)] name: String,
        #[prost(message, required, tag = 2)] state: State,
        #[prost(message, required, tag = 3)] last_state: State,
        #[prost(int32, tag = 5)] restart_count: i32,
        #[prost(message, optional, tag = 11)] resources: Option<Resources>,
    }
    State {
        #[prost(message, required, tag = 2)] running: Running,
        #[prost(message, required, tag = 3)] terminated: Terminated,
    }
    Running { #[prost(message, optional, tag = 1)] started_at: Option<Timestamp>, }
    Terminated {
        #[prost(int32, tag = 1)] exit_code: i32,
        #[prost(message, optional, tag = 5)] started_at: Option<Timestamp>,
        #[prost(message, optional, tag = 6)] finished_at: Option<Timestamp>,
    }
    #[serde(from = "resource::Quantity")] Quantity { #[prost(string, tag = 1)] text: String, }
    #[serde(from = "jiff::Timestamp")] Timestamp { #[prost(int64, tag = 1)] seconds: i64, }
}

/// The slim form of a whole object.
pub fn narrow<T: DeserializeOwned>(whole: &impl Serialize) -> T {
    let json = serde_json::to_vec(whole).expect("an API object has only string keys");
    serde_json::from_slice(&json).expect("each slim field is optional, and has its whole field's type")
}

impl From<resource::Quantity> for Quantity {
    fn from(quantity: resource::Quantity) -> Self {
        Self { text: quantity.0 }
    }
}

impl From<jiff::Timestamp> for Timestamp {
    fn from(time: jiff::Timestamp) -> Self {
        Self { seconds: time.as_second() }
    }
}

impl Timestamp {
    pub fn time(&self) -> Time {
        Time::from_parts(self.seconds, 0)
    }
}

impl From<Selector> for LabelSelector {
    fn from(selector: Selector) -> Self {
        let expressions = selector.match_expressions.into_iter().map(|it| LabelSelectorRequirement {
            key: it.key,
            operator: it.operator,
            values: Some(it.values),
        });
        Self { match_labels: Some(selector.match_labels), match_expressions: Some(expressions.collect()) }
    }
}

impl From<Term> for v1::PodAffinityTerm {
    /// The API server has already merged any `matchLabelKeys` into the selector.
    fn from(term: Term) -> Self {
        Self {
            label_selector: term.label_selector.map(Into::into),
            namespaces: Some(term.namespaces),
            namespace_selector: term.namespace_selector.map(Into::into),
            topology_key: term.topology_key,
            ..Self::default()
        }
    }
}

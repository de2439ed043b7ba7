//! Claims, and the PersistentVolumes that they are bound to.

use k8s_openapi::api::core::v1::{self, NodeSelector};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::header::{Labels, annotation, name, present, time};
use super::requests::{Milli, amount, amounts, slim_amounts};
use super::slim;
use super::storage::Storage;
use crate::time::Time;

pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// It is older than the field, and still overrides it.
const CLASS: &str = "volume.beta.kubernetes.io/storage-class";

#[derive(Clone, Debug, Default)]
pub struct Claim {
    pub namespace: String,
    pub name: String,
    /// A claim that is yet to be created has none.
    pub uid: Option<String>,
    pub created: Option<Time>,
    pub deleted: Option<Time>,
    /// `None` asks for the default, and an empty name for no class.
    pub class: Option<String>,
    pub attributes_class: Option<String>,
    pub modes: Vec<String>,
    pub is_block: bool,
    pub size: Milli,
    pub selector: Option<Box<LabelSelector>>,
    /// It starts with the data of a snapshot, another claim or a populator.
    pub is_copy: bool,
    /// The PersistentVolume that it names.
    pub volume: Option<String>,
    pub phase: ClaimPhase,
    /// The provisioner that has been asked for a volume, and the node that the scheduler chose for it.
    pub provisioner: Option<String>,
    pub selected_node: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClaimPhase {
    #[default]
    Pending,
    Bound,
    Lost,
}

impl Claim {
    pub fn named(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into(), ..Self::default() }
    }

    pub(super) fn asking(self, spec: slim::ClaimSpec) -> Self {
        Self {
            class: self.class.or(spec.storage_class_name),
            attributes_class: spec.volume_attributes_class_name.and_then(present),
            modes: spec.access_modes,
            is_block: spec.volume_mode.as_deref() == Some("Block"),
            size: amount(&slim_amounts(&spec.resources.requests), "storage"),
            selector: spec.selector.map(|selector| Box::new(selector.into())),
            is_copy: spec.data_source.is_some() || spec.data_source_ref.is_some(),
            ..self
        }
    }

    pub fn is_for_one_pod(&self) -> bool {
        self.modes.iter().any(|mode| mode == "ReadWriteOncePod")
    }
}

impl From<v1::PersistentVolumeClaim> for Claim {
    fn from(v1::PersistentVolumeClaim { metadata, spec, status }: v1::PersistentVolumeClaim) -> Self {
        let (spec, noted) = (spec.unwrap_or_default(), |key| annotation(&metadata, key).map(str::to_owned));
        let claim = Self {
            uid: metadata.uid.clone(),
            created: time(metadata.creation_timestamp.as_ref()),
            deleted: time(metadata.deletion_timestamp.as_ref()),
            class: noted(CLASS),
            volume: spec.volume_name.clone().and_then(present),
            phase: match status.and_then(|status| status.phase).as_deref() {
                Some("Bound") => ClaimPhase::Bound,
                Some("Lost") => ClaimPhase::Lost,
                _ => ClaimPhase::Pending,
            },
            provisioner: noted("volume.kubernetes.io/storage-provisioner")
                .or_else(|| noted("volume.beta.kubernetes.io/storage-provisioner")),
            selected_node: noted(SELECTED_NODE),
            ..Self::named(metadata.namespace.as_deref().unwrap_or_default(), name(&metadata))
        };
        claim.asking(slim::narrow(&spec))
    }
}

#[derive(Clone, Debug)]
pub struct PersistentVolume {
    pub name: String,
    pub labels: Labels,
    /// It comes from manifests, and is yet to be created.
    pub is_new: bool,
    pub is_deleted: bool,
    pub is_released: bool,
    pub storage: Storage,
    pub attributes_class: Option<String>,
    pub modes: Vec<String>,
    pub capacity: Milli,
    pub holder: Option<Holder>,
    pub affinity: Option<NodeSelector>,
    /// A CSI volume's handle. Two PersistentVolumes with one handle are one directory tree.
    pub handle: Option<String>,
    /// Where a local or hostPath volume is on its node.
    pub path: Option<String>,
    pub read_only: bool,
}

/// The claim that a volume is bound to, or with no UID reserved for.
#[derive(Clone, Debug)]
pub struct Holder {
    pub namespace: String,
    pub name: String,
    pub uid: Option<String>,
}

impl PersistentVolume {
    /// Empty for none.
    pub fn class(&self) -> &str {
        self.storage.class.as_deref().unwrap_or_default()
    }

    pub fn is_held_by(&self, claim: &Claim) -> bool {
        self.holder.as_ref().is_some_and(|holder| {
            (&holder.namespace, &holder.name) == (&claim.namespace, &claim.name)
                && (holder.uid.is_none() || holder.uid == claim.uid)
        })
    }
}

impl From<v1::PersistentVolume> for PersistentVolume {
    fn from(v1::PersistentVolume { metadata, spec, status }: v1::PersistentVolume) -> Self {
        let mut spec = spec.unwrap_or_default();
        spec.storage_class_name = annotation(&metadata, CLASS).map(str::to_owned).or(spec.storage_class_name);
        Self {
            name: name(&metadata).into(),
            is_new: metadata.uid.is_none(),
            is_deleted: metadata.deletion_timestamp.is_some(),
            is_released: status.and_then(|status| status.phase).as_deref() == Some("Released"),
            labels: metadata.labels.unwrap_or_default(),
            storage: Storage::of(&spec),
            attributes_class: spec.volume_attributes_class_name.and_then(present),
            modes: spec.access_modes.unwrap_or_default(),
            capacity: amount(&amounts(spec.capacity.as_ref()), "storage"),
            holder: spec.claim_ref.map(|it| Holder {
                namespace: it.namespace.unwrap_or_default(),
                name: it.name.unwrap_or_default(),
                uid: it.uid,
            }),
            affinity: spec.node_affinity.and_then(|affinity| affinity.required),
            read_only: spec.csi.as_ref().is_some_and(|csi| csi.read_only == Some(true)),
            handle: spec.csi.map(|csi| csi.volume_handle),
            path: spec.local.map(|local| local.path).or(spec.host_path.map(|host| host.path)),
        }
    }
}

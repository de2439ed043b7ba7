//! What removes a chown. Events, `audit`, `why` and `logs` all choose and word it here.

use crate::kubelet::ownership::ChangePolicy;
use crate::kubelet::refusal::Refusal;

/// What is known of one pod's chown of one volume. The default is to know nothing more than that it happens.
#[derive(Clone, Copy, Debug, Default)]
pub struct Situation {
    pub policy: ChangePolicy,
    pub refusal: Option<Refusal>,
    /// Another pod has the volume chowned to a different group.
    pub has_rival: bool,
    /// Something changes the root after each chown.
    pub root_is_reset: bool,
    /// The next pod gets a new volume.
    pub is_disposable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// A fault in the storage makes it refuse the chown. This is what to check.
    MendStorage(&'static str),
    /// The storage is made to refuse it.
    StopChowning,
    AgreeOnGroup,
    KeepRoot,
    SetPolicy,
    NewVolume,
    AlreadySet,
}

impl Situation {
    /// In the order to apply them. There is always one, and none names what is already set.
    pub fn remedies(self) -> Vec<Remedy> {
        if let Some(refusal) = self.refusal {
            return vec![refusal.cure().map_or(Remedy::StopChowning, Remedy::MendStorage)];
        }
        let mut remedies = Vec::new();
        if self.has_rival {
            remedies.push(Remedy::AgreeOnGroup);
        } else if self.is_disposable {
            return vec![Remedy::NewVolume];
        } else if self.root_is_reset {
            remedies.push(Remedy::KeepRoot);
        }
        if self.policy == ChangePolicy::Always {
            remedies.push(Remedy::SetPolicy);
        } else if remedies.is_empty() {
            remedies.push(Remedy::AlreadySet);
        }
        remedies
    }

    /// The first remedy in a sentence. `driver` is the name of a CSI driver.
    pub fn advice(self, workload: &str, driver: Option<&str>) -> String {
        self.remedies()[0].advice(workload, driver)
    }
}

impl Remedy {
    pub fn advice(self, workload: &str, driver: Option<&str>) -> String {
        match (self, driver) {
            (Self::MendStorage(cure), _) => cure.into(),
            (Self::StopChowning, Some(driver)) => {
                format!("Set fsGroupPolicy: None on CSIDriver {driver}, or remove fsGroup from {workload}.")
            }
            (Self::StopChowning, None) => format!("Remove fsGroup from {workload}."),
            (Self::AgreeOnGroup, _) => {
                "Give all the pods of this volume the same fsGroup: until then nothing can be skipped.".into()
            }
            (Self::KeepRoot, _) => {
                "Find what changes the root's group or mode, often an init container or the \
                                    application itself, and point it at a subdirectory."
                    .into()
            }
            (Self::SetPolicy, _) => {
                format!(
                    "To skip it, set fsGroupChangePolicy: OnRootMismatch in the pod securityContext of {workload}."
                )
            }
            (Self::NewVolume, _) => "The next pod gets a new volume.".into(),
            (Self::AlreadySet, _) => {
                "OnRootMismatch will skip the next one if the root keeps its group and mode.".into()
            }
        }
    }
}

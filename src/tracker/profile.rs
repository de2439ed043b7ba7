//! The facts about a claim that outlast any one mount of it.

use serde::{Deserialize, Serialize};

use super::walk::{Ended, Ending};
use crate::forecast::Rate;
use crate::kubelet::refusal::Refusal;
use crate::report::LastChown;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub conduct: Conduct,
    pub rate: Option<Rate>,
    pub last_chown: Option<LastChown>,
    /// Why the storage refused the last chown.
    pub refusal: Option<Refusal>,
}

/// What the kubelet does when the API calls for a chown. A CSI driver can take the work over, and no API
/// object shows that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Conduct {
    #[default]
    Unknown,
    Walks,
    /// A set-up went by in which no walk can have gone unseen.
    PassedOver,
    /// The kubelet logged that it leaves the group to the driver.
    Delegates,
}

impl Conduct {
    /// Whether there is proof that the kubelet does not walk.
    pub fn is_no_walk(self) -> bool {
        matches!(self, Self::PassedOver | Self::Delegates)
    }
}

impl Profile {
    pub fn note_walk(&mut self, ended: &Ended) {
        self.conduct = Conduct::Walks;
        let chown = LastChown { seconds: ended.seconds, evidence: ended.evidence };
        match ended.ending {
            Ending::Completed => (self.last_chown, self.refusal) = (Some(chown), None),
            Ending::Refused(refusal) => (self.last_chown, self.refusal) = (Some(chown), Some(refusal)),
            Ending::Aborted => {}
        }
    }

    /// Silence never outweighs a walk that was seen.
    pub fn note_passed_over(&mut self) {
        if self.conduct == Conduct::Unknown {
            self.conduct = Conduct::PassedOver;
        }
    }
}

//! What the agent says, in the parts of its interface that the soak judges.

use serde::{Deserialize, Deserializer, de};

use crate::clock;

/// One volume of `/api/v1/volumes`.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Volume {
    pub claim: Option<String>,
    pub predicted_seconds: Option<f64>,
    pub predicted_low_seconds: Option<f64>,
    pub predicted_high_seconds: Option<f64>,
    pub basis: Option<String>,
    /// Absent means true.
    pub confirmed: Option<bool>,
    pub root: Option<Ownership>,
    pub pods: Vec<Pod>,
    /// The kubelet's, once the recorder has set the containers' apart.
    pub chowns: Vec<Chown>,
    #[serde(skip)]
    pub container_chowns: Vec<Chown>,
    /// The whole of it, as JSON.
    #[serde(skip)]
    pub text: String,
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Ownership {
    pub mode: u32,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Pod {
    pub uid: String,
    pub predicted_seconds: Option<f64>,
    /// Absent means true.
    pub confirmed: Option<bool>,
    #[serde(default)]
    pub container_walks: Vec<ContainerWalk>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct ContainerWalk {
    pub seconds: f64,
}

/// A chown that is running.
#[derive(Debug, Clone, Deserialize)]
pub struct Chown {
    pub pod_uid: Option<String>,
    pub progress_ratio: Option<f64>,
    pub container: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Evidence {
    Ctime,
    Watch,
    Log,
    /// A lower bound.
    Trail,
    UpperBound,
}

impl Evidence {
    pub fn is_exact(self) -> bool {
        matches!(self, Self::Ctime | Self::Watch | Self::Log)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Completed,
    Aborted,
    Refused,
}

/// A "chown ended" line of its log.
#[derive(Debug, Clone, Deserialize)]
pub struct Line {
    #[serde(rename = "timestamp", deserialize_with = "time")]
    pub at: f64,
    pub pod_uid: String,
    pub seconds: f64,
    pub evidence: Evidence,
    pub ending: Ending,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Event {
    #[serde(rename = "eventTime", deserialize_with = "time")]
    pub at: f64,
    pub reason: String,
    pub note: String,
    pub regarding: Subject,
}

/// A pod or a claim.
#[derive(Debug, Clone, Deserialize)]
pub struct Subject {
    pub name: String,
    pub uid: String,
}

fn time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let text = String::deserialize(deserializer)?;
    clock::parse(&text).ok_or_else(|| de::Error::custom(format!("{text} is not a time in UTC")))
}

//! What to do about a cause.

use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Effect {
    InPlace,
    /// It changes the pod's spec, which takes a new pod.
    Edits,
    Stops,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Next {
    step: String,
    effect: Effect,
    /// Another way, which has the other effect.
    alternative: Option<String>,
    /// What follows the step where pods run already.
    sequel: Option<String>,
    /// To be pasted into a shell. `why` never runs one.
    pub command: Option<String>,
}

impl Next {
    pub(in crate::diagnose) fn in_place(step: impl Into<String>) -> Self {
        Self { step: step.into(), effect: Effect::InPlace, alternative: None, sequel: None, command: None }
    }

    pub(in crate::diagnose) fn editing(step: impl Into<String>) -> Self {
        Self { effect: Effect::Edits, ..Self::in_place(step) }
    }

    pub(super) fn stopping(step: impl Into<String>) -> Self {
        Self { effect: Effect::Stops, ..Self::in_place(step) }
    }

    pub(in crate::diagnose) fn or(self, alternative: impl Into<String>) -> Self {
        Self { alternative: Some(alternative.into()), ..self }
    }

    pub(super) fn then(self, sequel: impl Into<String>) -> Self {
        Self { sequel: Some(sequel.into()), ..self }
    }

    /// Two steps that are both needed.
    pub(super) fn and(self, other: Self) -> Self {
        let effect = if self.effect == Effect::InPlace { other.effect } else { self.effect };
        Self { step: format!("{}. {}", self.text_for_manifest(), other.step), effect, ..other }
            .or_run(self.command)
    }

    pub(super) fn or_run(self, command: Option<String>) -> Self {
        Self { command: self.command.or(command), ..self }
    }

    pub(super) fn run(self, command: String) -> Self {
        Self { command: Some(command), ..self }
    }

    pub fn restarts_pods(&self) -> bool {
        self.effect != Effect::InPlace
    }

    pub(super) fn edits_pod(&self) -> bool {
        self.effect == Effect::Edits
    }

    pub fn text(&self) -> String {
        let mut text = self.text_for_manifest();
        if self.alternative.is_some() {
            text += if self.restarts_pods() { ", which restarts nothing" } else { ", which restarts pods" };
        }
        self.sequel.iter().fold(text, |text, sequel| format!("{text}. {sequel}"))
    }

    /// Nothing runs yet, so neither restarts nor what follows are of interest.
    pub fn text_for_manifest(&self) -> String {
        self.alternative.iter().fold(self.step.clone(), |step, other| format!("{step}; or {other}"))
    }
}

impl Serialize for Next {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::json!({"text": self.text(), "restarts_pods": self.restarts_pods(), "command": self.command})
            .serialize(serializer)
    }
}

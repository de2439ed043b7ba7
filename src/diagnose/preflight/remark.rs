//! A finding, before it is known whose.

use crate::cluster::controller::Place;
use crate::cluster::header::Header;
use crate::cluster::workload::Workload;
use crate::diagnose::audit::{Action, Finding, Severity, Step};
use crate::diagnose::why::Cause;

pub struct Remark {
    code: &'static str,
    severity: Severity,
    /// Like `fix`, it has no full stop.
    message: String,
    fix: String,
}

impl From<Cause> for Remark {
    fn from(cause: Cause) -> Self {
        let message =
            cause.details.iter().fold(cause.summary, |message, detail| format!("{message}. {detail}"));
        Self::new(cause.code.as_str(), message, cause.next.text_for_manifest())
    }
}

impl Remark {
    /// An error, until said otherwise.
    pub fn new(code: &'static str, message: String, fix: impl Into<String>) -> Self {
        Self { code, severity: Severity::Error, message, fix: fix.into() }
    }

    pub fn only(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    pub fn about(self, header: &Header, workload: Workload, place: Option<&Place>) -> Finding {
        Finding {
            place: place.cloned(),
            fix: vec![Step::new(Action::Edit, self.fix + ".")],
            ..Finding::new(self.code, self.severity, header, workload, self.message + ".")
        }
    }
}

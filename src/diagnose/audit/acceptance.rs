//! The findings that a team has chosen to live with.

use serde::Deserialize;

use super::finding::{Audit, Finding};

/// One entry of an `--accept` file. A field that is left out matches anything, and `*` any run of characters.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Acceptance {
    code: String,
    /// `KIND/NAME`.
    workload: Option<String>,
    namespace: Option<String>,
    /// A chart's template.
    source: Option<String>,
    reason: Option<String>,
}

impl Acceptance {
    fn covers(&self, finding: &Finding) -> bool {
        let source = finding.place.as_ref().and_then(|place| place.source.as_deref()).unwrap_or_default();
        let allows =
            |pattern: &Option<String>, text: &str| pattern.as_ref().is_none_or(|pattern| fits(pattern, text));
        fits(&self.code, finding.code)
            && allows(&self.namespace, &finding.namespace)
            && allows(&self.source, source)
            && allows(&self.workload, &finding.workload.to_string())
    }
}

fn fits(pattern: &str, text: &str) -> bool {
    let (pattern, text) = (pattern.to_lowercase(), text.to_lowercase());
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    middle.split('*').fold(between, |text, part| Some(text?.split_once(part)?.1)).is_some()
}

impl Audit {
    /// Sets aside the findings that these entries or an annotation accept, and names the entries that accept nothing.
    pub fn accept(&mut self, entries: &[Acceptance]) {
        for entry in entries {
            let mut is_used = false;
            for finding in self.findings.iter_mut().filter(|finding| entry.covers(finding)) {
                finding.accepted_because =
                    Some(entry.reason.clone().unwrap_or("the --accept file says so".into()));
                is_used = true;
            }
            if !is_used {
                let whose =
                    entry.workload.as_ref().map(|workload| format!(" of {workload}")).unwrap_or_default();
                self.unused_acceptances.push(format!("{}{whose}", entry.code));
            }
        }
        self.accepted = self.findings.extract_if(.., |finding| finding.accepted_because.is_some()).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_run_of_characters_and_nothing_else_does() {
        for pattern in ["statefulset/harbor-redis", "*", "*/harbor-*", "State*/*bor*is"] {
            assert!(fits(pattern, "StatefulSet/harbor-redis"), "{pattern}");
        }
        for pattern in ["StatefulSet/harbor", "harbor-*", "*redis*redis", "StatefulSet/harbor-redis*s", ""] {
            assert!(!fits(pattern, "StatefulSet/harbor-redis"), "{pattern}");
        }
    }
}

//! An audit for a CI system: SARIF 2.1.0, or the commands by which GitHub Actions makes annotations.

use std::collections::BTreeSet;
use std::io::{self, Write};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::cli::output;
use crate::cluster::controller::Place;
use crate::diagnose::audit::{Audit, Finding, Severity};
use crate::text::printable;

/// The file that a person would edit. A template's own line is not known, so it is given as the first.
fn location(finding: &Finding) -> Option<(&str, u64)> {
    match finding.place.as_ref()? {
        Place { source: Some(template), .. } => Some((template, 1)),
        Place { file, .. } if &**file == Place::STANDARD_INPUT => None,
        Place { file, line, .. } => Some((file.trim_start_matches("./"), *line)),
    }
}

fn text(finding: &Finding) -> String {
    let mut lines = vec![format!("{} in {}: {}", finding.workload, finding.namespace, finding.message)];
    for step in &finding.fix {
        lines.push(format!("{}: {}", if step.alternative { "Or" } else { "Fix" }, step.text));
        lines.extend(step.command.iter().chain(&step.script).map(|command| format!("  {command}")));
    }
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

/// The gaps, and the entries of the `--accept` file that could go.
fn remarks(audit: &Audit) -> impl Iterator<Item = String> {
    let skipped = audit.skipped.iter().map(|skipped| format!("Not checked: {skipped}"));
    let silent = audit
        .silent_agents
        .iter()
        .map(|agent| format!("The agent on {} did not answer: {}", agent.node, agent.reason));
    let unused = audit.unused_acceptances.iter().map(|entry| format!("Accepted, but not found: {entry}"));
    skipped.chain(silent).chain(unused).map(|remark| printable(&remark).into())
}

pub fn github(out: &mut dyn Write, audit: &Audit) -> io::Result<()> {
    // The runner decodes only these, so all else is written as it is.
    let escaped = |text: &str| text.replace('%', "%25").replace('\n', "%0A");
    let property = |text: &str| escaped(&printable(text)).replace(':', "%3A").replace(',', "%2C");
    for finding in &audit.findings {
        let level = if finding.severity == Severity::Note { "notice" } else { finding.severity.as_str() };
        let place = location(finding).map(|(file, line)| format!("file={},line={line},", property(file)));
        writeln!(
            out,
            "::{level} {}title={}::{}",
            place.unwrap_or_default(),
            finding.code,
            escaped(&text(finding))
        )?;
    }
    let remarks = Vec::from_iter(remarks(audit)).join("\n");
    if remarks.is_empty() {
        Ok(())
    } else {
        writeln!(out, "::notice title=chownwatch::{}", escaped(&remarks))
    }
}

pub fn sarif(out: &mut dyn Write, audit: &Audit) -> io::Result<()> {
    #[derive(Serialize)]
    struct Log<'a> {
        version: &'a str,
        runs: [Run<'a>; 1],
    }
    #[derive(Serialize)]
    struct Run<'a> {
        tool: Value,
        invocations: Value,
        #[serde(serialize_with = "results")]
        results: &'a Audit,
    }
    fn results<S: Serializer>(audit: &&Audit, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(audit.findings.iter().chain(&audit.accepted).map(result))
    }
    let codes: BTreeSet<_> =
        audit.findings.iter().chain(&audit.accepted).map(|finding| finding.code).collect();
    let rules: Vec<_> =
        codes.iter().map(|code| json!({"id": code, "shortDescription": {"text": code}})).collect();
    let notifications: Vec<_> =
        remarks(audit).map(|text| json!({"level": "note", "message": {"text": text}})).collect();
    let run = Run {
        tool: json!({"driver": {"name": "chownwatch", "version": env!("CARGO_PKG_VERSION"), "rules": rules}}),
        invocations: json!([{"executionSuccessful": true, "toolExecutionNotifications": notifications}]),
        results: audit,
    };
    output::json(out, &Log { version: "2.1.0", runs: [run] })
}

fn result(finding: &Finding) -> Value {
    const NOT_IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
    let object = format!("{}/{}", finding.namespace, finding.workload);
    let mut place = json!({"logicalLocations": [{"fullyQualifiedName": object, "kind": "resource"}]});
    // Code scanning drops a result that has no file, so standard input is given as one.
    if let Some((file, line)) =
        location(finding).or(finding.place.as_ref().map(|place| ("stdin", place.line)))
    {
        let uri = utf8_percent_encode(file, NOT_IN_A_PATH).to_string();
        place["physicalLocation"] = json!({"artifactLocation": {"uri": uri}, "region": {"startLine": line}});
    }
    let mut result = json!({
        "ruleId": finding.code,
        "level": finding.severity.as_str(),
        "message": {"text": text(finding)},
        "locations": [place],
    });
    if let Some(reason) = &finding.accepted_because {
        result["suppressions"] = json!([{"kind": "external", "justification": reason}]);
    }
    result
}

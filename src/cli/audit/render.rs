//! An audit, for a person.

use std::io::{self, Write};

use console::style;

use crate::cli::layout::{Slack, fitted_table, hanging, paragraph, silent_agents};
use crate::cluster::controller::Place;
use crate::diagnose::audit::{Audit, Certainty, Driver, Finding, Rollout, Severity};
use crate::text::{counted, duration, printable};

pub fn report(out: &mut dyn Write, report: &Audit) -> io::Result<()> {
    let findings = &report.findings;
    if findings.is_empty() {
        match &report.namespace {
            Some(name) => {
                paragraph(out, "", &format!("No findings in namespace {name}. Pass -A for all namespaces."))?
            }
            None => writeln!(out, "No findings.")?,
        }
    } else if findings.iter().all(|finding| finding.place.is_none()) {
        let headings = ["NAMESPACE", "WORKLOAD", "FINDING", ">EACH START", ">ROLLOUT"];
        fitted_table(
            out,
            &headings,
            findings.iter().map(row),
            Slack { spare: &["ROLLOUT"], names: &["NAMESPACE", "WORKLOAD"] },
        )?;
        writeln!(out)?;
    }
    for (index, one) in findings.iter().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        finding(out, one)?;
    }
    if findings.iter().flat_map(|finding| &finding.chown).any(|chown| chown.certainty == Certainty::Expected)
    {
        let text = "\"Expected\" means that no chown has been seen. A CSI driver may apply the group itself \
                    (VOLUME_MOUNT_GROUP), which no API object shows.";
        writeln!(out)?;
        paragraph(out, "", text)?;
    }
    if !report.accepted.is_empty() || !report.unused_acceptances.is_empty() {
        writeln!(out, "\n{}", style("Accepted:").bold())?;
    }
    for Finding { code, workload, namespace, accepted_because, .. } in &report.accepted {
        let reason = accepted_because.as_deref().unwrap_or_default();
        paragraph(out, "  - ", &format!("{code} of {workload} in {namespace}: {reason}"))?;
    }
    for entry in &report.unused_acceptances {
        paragraph(out, "  - ", &format!("{entry}: there is no such finding, so that entry can go"))?;
    }
    if !report.drivers.is_empty() {
        writeln!(out, "\n{}", style("CSI drivers:").bold())?;
        report.drivers.iter().try_for_each(|it| driver(out, it))?;
    }
    if !report.skipped.is_empty() {
        writeln!(out, "\n{}", style("Not checked:").bold())?;
        report.skipped.iter().try_for_each(|skipped| paragraph(out, "  - ", skipped))?;
    }
    silent_agents(out, &report.silent_agents)
}

fn row(finding: &Finding) -> Vec<String> {
    let chown = finding.chown.as_ref();
    let start = chown.map_or_else(
        || "-".into(),
        |chown| match (chown.predicted_seconds, chown.certainty) {
            (Some(seconds), _) => duration(seconds),
            (None, _) if let Some(bound) = chown.at_most_seconds => format!("<{}", duration(bound)),
            (None, Certainty::Expected | Certainty::Stated) => "not timed".into(),
            (None, Certainty::Observed) => "counting".into(),
        },
    );
    let rollout = chown.and_then(|chown| chown.rollout).map_or_else(
        || "-".into(),
        |rollout| match rollout.seconds {
            Some(seconds) => format!("{}{}", if rollout.complete { "" } else { ">" }, duration(seconds)),
            None if rollout.pods == 0 => "no pods".into(),
            None => counted(rollout.pods.into(), "chown", "chowns"),
        },
    );
    vec![finding.namespace.clone(), finding.workload.to_string(), finding.code.into(), start, rollout]
}

fn finding(out: &mut dyn Write, finding: &Finding) -> io::Result<()> {
    match &finding.place {
        Some(Place { source: Some(template), .. }) => {
            writeln!(out, "{}:", style(printable(template)).bold())?
        }
        Some(Place { file, line, .. }) => writeln!(out, "{}:{line}:", style(printable(file)).bold())?,
        None => {}
    }
    let severity = style(finding.severity.as_str());
    let severity = if finding.severity == Severity::Error { severity.red() } else { severity.yellow() };
    let within = if finding.namespace.is_empty() { "" } else { " in " };
    let lead = format!("{severity} {}: ", style(finding.code).bold());
    hanging(out, &lead, 2, &format!("{}{within}{}", finding.workload, finding.namespace))?;
    paragraph(out, "  ", &finding.message)?;
    if let Some(rollout) =
        finding.chown.as_ref().and_then(|chown| chown.rollout).filter(|rollout| rollout.pods > 1)
    {
        paragraph(out, "  ", &rollout_sentence(rollout, finding.workload.kind.ends_with("Job")))?;
    }
    let steps = finding.fix.iter().filter(|step| !step.alternative).count();
    for (index, step) in finding.fix.iter().enumerate() {
        let lead = match step.alternative {
            true => "  Or: ".into(),
            false if steps == 1 => "  Fix: ".into(),
            false => format!("  {}. ", index + 1),
        };
        paragraph(out, &lead, &step.text)?;
        if let Some(command) = &step.command {
            writeln!(out, "       {}", style(printable(command)).cyan())?;
        }
        if let Some(script) = &step.script {
            writeln!(out, "     The walk then reads:\n       {}", printable(script))?;
        }
    }
    Ok(())
}

fn rollout_sentence(rollout: Rollout, is_job: bool) -> String {
    let cost = rollout.seconds.map(|seconds| {
        format!(", which adds {} {}", if rollout.complete { "about" } else { "at least" }, duration(seconds))
    });
    format!(
        "{} chowns for {}, {} at a time{}.",
        if is_job { "A run" } else { "A rollout" },
        counted(rollout.pods.into(), "pod", "pods"),
        rollout.at_once,
        cost.unwrap_or_default(),
    )
}

fn driver(out: &mut dyn Write, driver: &Driver) -> io::Result<()> {
    let implied = if driver.declared { "" } else { ", for want of a CSIDriver" };
    let text = format!(
        "{} has fsGroupPolicy {:?}{implied}: {}",
        driver.name, driver.fs_group_policy, driver.meaning
    );
    paragraph(out, "  - ", &text)
}

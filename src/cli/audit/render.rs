//! An audit, for a person.

use std::io::{self, Write};

use console::style;

use crate::cli::output::{silent_agents, table};
use crate::diagnose::audit::{Audit, Certainty, Driver, Finding, Rollout};
use crate::text::{counted, duration, printable};

const WIDTH: usize = 100;

pub fn report(out: &mut dyn Write, report: &Audit) -> io::Result<()> {
    let findings = &report.findings;
    if findings.is_empty() {
        match &report.namespace {
            Some(name) => {
                writeln!(out, "No findings in namespace {}. Pass -A for all namespaces.", printable(name))?
            }
            None => writeln!(out, "No findings.")?,
        }
    } else if findings.iter().all(|finding| finding.place.is_none()) {
        let headings = ["NAMESPACE", "WORKLOAD", "FINDING", ">EACH START", ">ROLLOUT"];
        table(out, &headings, findings.iter().map(row))?;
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
    if !report.drivers.is_empty() {
        writeln!(out)?;
        table(out, &["CSI DRIVER", "FSGROUPPOLICY", "MEANING"], report.drivers.iter().map(driver))?;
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
            (None, Certainty::Expected) => "expected".into(),
            (None, Certainty::Observed) => "counting".into(),
        },
    );
    let rollout = chown.and_then(|chown| chown.rollout).map_or_else(
        || "-".into(),
        |rollout| match rollout.seconds {
            Some(seconds) => format!("{}{}", if rollout.complete { "" } else { ">" }, duration(seconds)),
            None => counted(rollout.pods.into(), "start", "starts"),
        },
    );
    vec![finding.namespace.clone(), finding.workload.to_string(), finding.code.into(), start, rollout]
}

fn finding(out: &mut dyn Write, finding: &Finding) -> io::Result<()> {
    let place = finding.place.as_ref().map(|place| format!("{}:{}: ", place.file, place.line));
    let within = if finding.namespace.is_empty() { "" } else { " in " };
    let heading = format!("{}{}{within}{}", place.unwrap_or_default(), finding.workload, finding.namespace);
    writeln!(out, "{}: {}", style(printable(&heading)).bold(), style(finding.code).yellow())?;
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

fn driver(driver: &Driver) -> Vec<String> {
    let implied = if driver.declared { "" } else { " (no CSIDriver)" };
    vec![driver.name.clone(), format!("{:?}{implied}", driver.fs_group_policy), driver.meaning.clone()]
}

/// Wraps `text` after `lead`, with later lines indented as far.
fn paragraph(out: &mut dyn Write, lead: &str, text: &str) -> io::Result<()> {
    write!(out, "{lead}")?;
    let mut column = lead.len();
    for word in printable(text).split(' ') {
        if column > lead.len() && column + word.len() >= WIDTH {
            write!(out, "\n{:1$}", "", lead.len())?;
            column = lead.len();
        }
        let gap = if column > lead.len() { " " } else { "" };
        write!(out, "{gap}{word}")?;
        column += gap.len() + word.len();
    }
    writeln!(out)
}

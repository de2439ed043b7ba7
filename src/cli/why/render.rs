//! A diagnosis, written for a person.

use std::io::{self, Write};

use console::style;

use super::Overview;
use crate::cli::layout::{hanging, paragraph};
use crate::cluster::snapshot::Unchecked;
use crate::diagnose::why::{Cause, Diagnosis, Grounds, Outlook, Startup};
use crate::text::{counted, duration, printable};

const BAR_CELLS: f64 = 40.0;
const INDENT: &str = "   ";
const PODS_SHOWN: usize = 20;

pub(super) fn diagnosis(out: &mut dyn Write, diagnosis: &Diagnosis) -> io::Result<()> {
    findings(out, diagnosis)?;
    if let Some(startup) = &diagnosis.startup {
        timeline(out, startup)?;
    }
    unchecked(out, &diagnosis.unchecked)
}

pub(super) fn overview(out: &mut dyn Write, overview: &Overview) -> io::Result<()> {
    for diagnosis in &overview.diagnoses {
        findings(out, diagnosis)?;
        writeln!(out)?;
    }
    let pods = counted(overview.pods as u64, "pod", "pods");
    let scope =
        overview.namespace.as_ref().map_or("all namespaces".into(), |name| format!("namespace {name}"));
    let mut summary = match overview.diagnoses.len() {
        0 if overview.unexamined == 0 => format!("Nothing is stuck among {pods} in {scope}."),
        stuck => format!(
            "In {scope}, with {pods}, {} in trouble.",
            counted(stuck as u64, "workload is", "workloads are")
        ),
    };
    if overview.unexamined > 0 {
        summary += &format!(" {} more may be: narrow the search with -n or -l.", overview.unexamined);
    }
    paragraph(out, "", &summary)?;
    unchecked(out, &overview.unchecked)
}

fn findings(out: &mut dyn Write, diagnosis: &Diagnosis) -> io::Result<()> {
    let mut heading = Vec::new();
    hanging(&mut heading, "", 2, &headline(diagnosis))?;
    writeln!(out, "{}", style(String::from_utf8_lossy(&heading).trim_end()).bold())?;
    diagnosis.notes.iter().try_for_each(|note| paragraph(out, "", note))?;
    for (index, found) in diagnosis.causes.iter().enumerate() {
        cause(out, index + 1, found, if diagnosis.kind == "Pod" { &[] } else { &found.pods })?;
    }
    if let Some(message) = diagnosis.pods.iter().find_map(|pod| pod.scheduler_message.as_deref()) {
        let filters = message.split(" preemption: ").next().unwrap_or(message).trim_end_matches(',');
        writeln!(out)?;
        paragraph(out, "", &format!("The scheduler last said, of all nodes: {filters}"))?;
    }
    Ok(())
}

fn unchecked<'a>(out: &mut dyn Write, gaps: impl IntoIterator<Item = &'a Unchecked>) -> io::Result<()> {
    for (index, Unchecked { what, reason }) in gaps.into_iter().enumerate() {
        if index == 0 {
            writeln!(out, "\nNot checked:")?;
        }
        paragraph(out, "  - ", &format!("{what}: {reason}"))?;
    }
    Ok(())
}

fn headline(diagnosis: &Diagnosis) -> String {
    let Diagnosis { kind, namespace, name, ready, ready_pods, wanted_pods, .. } = diagnosis;
    let verdict = match (ready, diagnosis.causes.is_empty()) {
        (true, true) => "is Ready",
        (true, false) => "is Ready for the moment",
        (false, _) => "is not Ready",
    };
    let facts = match diagnosis.pods.first().filter(|_| kind == "Pod") {
        Some(pod) => {
            let node = pod.node.as_ref().map_or("no node".into(), |node| format!("on {node}"));
            let age = pod.age_seconds.map(|age| format!("created {} ago", duration(age)));
            [pod.phase.clone(), Some(node), age].into_iter().flatten().collect::<Vec<_>>().join(", ")
        }
        None if *wanted_pods == 0 && *ready => return format!("{kind} {namespace}/{name} wants no pods now"),
        None if *wanted_pods == 0 && kind.ends_with("Job") => {
            return format!("{kind} {namespace}/{name} has failed");
        }
        None => format!("{ready_pods} of {} Ready", counted((*wanted_pods).into(), "pod", "pods")),
    };
    format!("{kind} {namespace}/{name} {verdict} ({facts})")
}

fn cause(out: &mut dyn Write, number: usize, cause: &Cause, pods: &[String]) -> io::Result<()> {
    let (code, state) = match cause.state {
        Outlook::Waiting => (style(cause.code.as_str()).yellow(), "waiting"),
        Outlook::Broken => (style(cause.code.as_str()).red(), "broken"),
    };
    let elapsed = cause
        .elapsed_seconds
        .map(|seconds| format!(" for {}", duration(seconds.round())))
        .unwrap_or_default();
    let source = match cause.source {
        Grounds::Reported => "reported by the cluster",
        Grounds::WorkedOut => "worked out",
        Grounds::Possible => "possible, not confirmed",
    };
    writeln!(out)?;
    hanging(
        out,
        &format!("{number}. {}: {} ", cause.layer.name(), code.bold()),
        INDENT.len(),
        &format!("({state}{elapsed}; {source})"),
    )?;
    paragraph(out, INDENT, &format!("{}.", cause.summary))?;
    for detail in &cause.details {
        for (index, line) in detail.lines().enumerate() {
            paragraph(out, &format!("{INDENT}{} ", if index == 0 { '-' } else { ' ' }), line)?;
        }
    }
    for line in &cause.log {
        paragraph(out, &format!("{INDENT}{} ", style('|').dim()), &line.replace('\t', "    "))?;
    }
    if !pods.is_empty() {
        let more = pods.len().checked_sub(PODS_SHOWN + 1).map(|more| format!(" and {} more", more + 1));
        let shown = pods[..pods.len().min(PODS_SHOWN)].join(", ");
        paragraph(out, &format!("{INDENT}Pods: "), &format!("{shown}{}", more.unwrap_or_default()))?;
    }
    let restarts = if cause.next.restarts_pods() { "restarts pods" } else { "restarts nothing" };
    hanging(
        out,
        &format!("{INDENT}{} ({restarts}): ", style("Next").bold()),
        INDENT.len(),
        &format!("{}.", cause.next.text()),
    )?;
    cause.next.command.iter().try_for_each(|command| writeln!(out, "     {}", style(command).cyan()))
}

fn timeline(out: &mut dyn Write, startup: &Startup) -> io::Result<()> {
    let span =
        |seconds: f64| if seconds < 1.0 { "<1s".into() } else { duration(seconds).replace(".0s", "s") };
    writeln!(out, "\nThe start of {} took {}:", printable(&startup.pod), span(startup.total_seconds))?;
    let cell = |seconds: f64| (seconds / startup.total_seconds.max(1.0) * BAR_CELLS).round() as usize;
    let width = startup.steps.iter().map(|step| step.name.len()).max().unwrap_or(0);
    for step in &startup.steps {
        let from = cell(step.start_seconds);
        let bar = match cell(step.start_seconds + step.seconds) - from {
            0 => "|".into(),
            cells => "#".repeat(cells),
        };
        writeln!(out, "  {:width$} {:>6}  {:from$}{bar}", step.name, span(step.seconds), "")?;
    }
    startup.notes.iter().try_for_each(|note| paragraph(out, "", note))
}

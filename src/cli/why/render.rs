//! A diagnosis, written for a person.

use std::io::{self, Write};

use console::style;

use crate::diagnose::why::{Cause, Diagnosis, Grounds, Outlook, Startup};
use crate::text::{duration, printable};

const BAR_CELLS: f64 = 40.0;

pub(super) fn diagnosis(out: &mut dyn Write, diagnosis: &Diagnosis) -> io::Result<()> {
    writeln!(out, "{}", style(printable(&headline(diagnosis))).bold())?;
    for note in &diagnosis.notes {
        writeln!(out, "{}", printable(note))?;
    }
    for (index, found) in diagnosis.causes.iter().enumerate() {
        cause(out, index + 1, found, diagnosis.kind != "Pod")?;
    }
    if let Some(message) = diagnosis.pods.iter().find_map(|pod| pod.scheduler_message.as_deref()) {
        let filters = message.split(" preemption: ").next().unwrap_or(message).trim_end_matches(',');
        writeln!(out, "\nThe scheduler last said, of all nodes: {}", printable(filters))?;
    }
    if let Some(startup) = &diagnosis.startup {
        timeline(out, startup)?;
    }
    if !diagnosis.unchecked.is_empty() {
        writeln!(out, "\nNot checked:")?;
    }
    for unchecked in &diagnosis.unchecked {
        writeln!(out, "  {}: {}", unchecked.what, printable(&unchecked.reason))?;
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
        None => format!("pods Ready: {ready_pods}, wanted: {wanted_pods}"),
    };
    format!("{kind} {namespace}/{name} {verdict} ({facts})")
}

fn cause(out: &mut dyn Write, number: usize, cause: &Cause, name_pods: bool) -> io::Result<()> {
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
    writeln!(out, "\n{number}. {}: {} ({state}{elapsed}; {source})", cause.layer.name(), code.bold())?;
    writeln!(out, "   {}.", printable(&cause.summary))?;
    for detail in &cause.details {
        for (index, line) in detail.lines().enumerate() {
            writeln!(out, "   {} {}", if index == 0 { '-' } else { ' ' }, printable(line))?;
        }
    }
    for line in &cause.log {
        writeln!(out, "   {} {}", style('|').dim(), printable(&line.replace('\t', "    ")))?;
    }
    if name_pods && !cause.pods.is_empty() {
        writeln!(out, "   Pods: {}", printable(&cause.pods.join(", ")))?;
    }
    let restarts = if cause.next.restarts_pods() { "restarts pods" } else { "restarts nothing" };
    writeln!(out, "   {} ({restarts}): {}.", style("Next").bold(), printable(&cause.next.text()))?;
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
    startup.notes.iter().try_for_each(|note| writeln!(out, "{}", printable(note)))
}

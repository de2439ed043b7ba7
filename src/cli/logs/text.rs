//! The report of `logs`, for a person.

use std::io::{self, Write};

use crate::cli::layout::table;
use crate::diagnose::set_ups::{Chown, Row, SetUps};
use crate::remedy::Remedy;
use crate::text::{clipped, count, counted, duration, printable};
use crate::tracker::ledger::Outcome;

const HEADINGS: [&str; 10] =
    ["NODE", "POD", "VOLUME", "STARTED", ">SET-UP", ">CHOWN", ">ATTACH", ">STAGE", ">PUBLISH", "OUTCOME"];

const NOTHING: &str = "-";

/// A proven chown shorter than this does not call for advice.
const NOTABLE_SECONDS: f64 = 10.0;

pub fn write(out: &mut dyn Write, report: &SetUps, limit: usize) -> io::Result<()> {
    let all = &report.setups;
    let shown = &all[..if limit == 0 { all.len() } else { limit.min(all.len()) }];
    if all.is_empty() {
        writeln!(
            out,
            "The log has kubelet lines, but none about setting up a volume that could be chowned."
        )?;
    } else {
        let rows: Vec<_> = shown.iter().map(cells).collect();
        let filled = |column: &usize| rows.iter().any(|row| row[*column] != NOTHING);
        let columns: Vec<_> = (0..HEADINGS.len()).filter(filled).collect();
        let headings: Vec<_> = columns.iter().map(|column| HEADINGS[*column]).collect();
        table(
            out,
            &headings,
            rows.iter().map(|row| columns.iter().map(|column| row[*column].clone()).collect()),
        )?;
        writeln!(out, "\n{}", summary(all, shown.len()))?;
    }
    for note in notes(shown).chain(report.warnings.iter().cloned()) {
        writeln!(out, "{}", printable(&note))?;
    }
    Ok(())
}

fn cells(row: &Row) -> [String; HEADINGS.len()] {
    let span = |seconds: Option<f64>| seconds.map_or(NOTHING.into(), duration);
    let pod = match (&row.namespace, &row.pod, &row.pod_uid) {
        (Some(namespace), Some(pod), _) => format!("{namespace}/{pod}"),
        (None, Some(pod), _) => pod.clone(),
        (_, None, uid) => uid.as_ref().map_or(NOTHING.into(), ToString::to_string),
    };
    [
        row.node.as_deref().unwrap_or(NOTHING).into(),
        pod,
        row.volume.clone(),
        jiff::Timestamp::from(row.started).strftime("%b %d %H:%M:%S").to_string(),
        span(row.setup_seconds),
        chown(row),
        span(row.attach_seconds),
        span(row.stage_seconds),
        span(row.publish_seconds),
        outcome(row),
    ]
}

fn chown(row: &Row) -> String {
    let bounds = (row.chown_lower_bound_seconds.map(duration), row.chown_upper_bound_seconds.map(duration));
    match (row.chown, row.chown_seconds, bounds) {
        (Some(Chown::Skipped), ..) => "skipped".into(),
        (Some(Chown::Delegated), ..) => "by driver".into(),
        (_, Some(seconds), _) => duration(seconds),
        (Some(_), _, (Some(least), Some(most))) => format!("{least} to {most}"),
        (Some(_), _, (Some(least), None)) => format!("over {least}"),
        (Some(_), _, (None, Some(most))) => format!("ran, at most {most}"),
        (Some(_), _, (None, None)) => "ran".into(),
        (None, _, (_, Some(most))) => format!("at most {most}"),
        (None, _, (_, None)) => NOTHING.into(),
    }
}

fn outcome(row: &Row) -> String {
    let error = row.error.as_deref().unwrap_or_default();
    let error = if error.len() > 100 { format!("{}...", clipped(error, 97)) } else { error.into() };
    let mut text = match row.outcome {
        Some(Outcome::Succeeded) => "succeeded".into(),
        Some(Outcome::Unfinished) => "unfinished".into(),
        Some(Outcome::ChownAborted) => format!("chown aborted: {error}"),
        Some(Outcome::Failed) => error,
        None => "no end logged".into(),
    };
    if let Some(entries) = row.entries_processed {
        text += &format!(", over {} entries", count(entries));
    }
    if row.refusals > 0 {
        text += &format!(", {}", counted(row.refusals, "change refused", "changes refused"));
    }
    text
}

fn summary(all: &[Row], shown: usize) -> String {
    let mut text = counted(all.len() as u64, "set-up", "set-ups");
    let chowns: Vec<_> = all.iter().filter(|row| row.chown == Some(Chown::Ran)).collect();
    let seconds: f64 = chowns.iter().filter_map(|row| row.chown_lower_bound_seconds).sum();
    text += &format!(", {}", counted(chowns.len() as u64, "proven chown", "proven chowns"));
    if seconds > 0.0 {
        let exact = chowns.iter().all(|row| row.chown_seconds.is_some());
        text += &format!(" ({}{} in all)", if exact { "" } else { "over " }, duration(seconds));
    }
    let outcomes: [(&str, &[Outcome]); 2] =
        [("failed", &[Outcome::Failed, Outcome::ChownAborted]), ("unfinished", &[Outcome::Unfinished])];
    for (word, outcomes) in outcomes {
        match all.iter().filter(|row| row.outcome.is_some_and(|outcome| outcomes.contains(&outcome))).count()
        {
            0 => {}
            some => text += &format!(", {} {word}", count(some as u64)),
        }
    }
    if shown < all.len() {
        text += &format!(". The slowest {shown} are shown; --limit 0 shows all");
    }
    text + "."
}

fn notes(rows: &[Row]) -> impl Iterator<Item = String> {
    let any = |holds: fn(&Row) -> bool| rows.iter().any(holds);
    let remedy = Remedy::StopChowning.advice("the pod", Some("<its driver>"));
    let refused = format!("Storage that refuses chown makes the kubelet's work useless. {remedy}");
    let notes = [
        (
            any(|row| row.chown.is_none() && row.chown_upper_bound_seconds.is_some()),
            "\"at most\" is no proof of a chown: below --v=4 the kubelet logs only those that pass 30s.",
        ),
        (
            !rows.is_empty()
                && !any(|row| {
                    row.setup_seconds.or(row.chown_seconds).is_some()
                        || row.outcome == Some(Outcome::Unfinished)
                }),
            "At --v=0 the kubelet does not log the end of a set-up, so bounds run until the pod started.",
        ),
        (any(|row| row.root_refused), &refused),
        (
            any(|row| row.chown_lower_bound_seconds >= Some(NOTABLE_SECONDS)),
            "For the workloads that pay this at every start, and the fix: chownwatch audit -A",
        ),
    ];
    notes.map(|(applies, note)| applies.then(|| note.to_owned())).into_iter().flatten()
}

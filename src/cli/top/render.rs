//! `top`, for a person.

use std::collections::HashMap;
use std::io::{self, Write};

use console::{Term, style, truncate_str};

use super::Top;
use crate::cli::layout::{self, Slack, fitted_table, hanging, paragraph, silent_agents};
use crate::cluster::writer;
use crate::diagnose::drain::Drain;
use crate::forecast::Basis;
use crate::kubelet::ownership::Exemption;
use crate::report::{ChownReport, NextStart, VolumeReport, Walker};
use crate::text::{count, counted, duration, printable};

/// Cells of a progress bar, on a terminal that is at least so wide and on any other.
const WIDE: usize = 120;
const BARS: [usize; 2] = [20, 10];

/// One refresh of `--watch`: drawn over the last on a terminal, appended anywhere else.
pub(super) fn frame(out: &mut dyn Write, shown: Result<&Top, String>) -> io::Result<()> {
    let mut page = Vec::new();
    writeln!(page, "{}", style(jiff::Zoned::now().strftime("%F %T %Z")).dim())?;
    match shown {
        Ok(latest) => {
            // Volumes go last, because they are what a short screen may cut.
            if !latest.silent_agents.is_empty() {
                silent_agents(&mut page, &latest.silent_agents)?;
                writeln!(page)?;
            }
            answers(&mut page, latest)?;
        }
        Err(error) => writeln!(page, "{error}")?,
    }
    let Some((rows, columns)) = Term::stdout().size_checked() else {
        return out.write_all(&page).and_then(|()| writeln!(out));
    };
    // Home, each line cleared to its end, then the rest of the screen: no flicker, and nothing to restore.
    write!(out, "\x1b[H")?;
    for line in String::from_utf8_lossy(&page).lines().take(usize::from(rows).saturating_sub(1)) {
        writeln!(out, "{}\x1b[K", truncate_str(line, usize::from(columns).saturating_sub(1), ""))?;
    }
    write!(out, "\x1b[J")
}

pub(super) fn top(out: &mut dyn Write, top: &Top) -> io::Result<()> {
    answers(out, top)?;
    silent_agents(out, &top.silent_agents)
}

fn answers(out: &mut dyn Write, top: &Top) -> io::Result<()> {
    chowns(out, &top.volumes)?;
    if let Some(cost) = &top.drain {
        drain(out, cost, top.namespace.as_deref())?;
    }
    match &top.namespace {
        _ if !top.volumes.is_empty() => volumes(out, &top.volumes)?,
        _ if top.answering_agents == 0 => writeln!(out, "No agent answered.")?,
        Some(namespace) => writeln!(out, "No volumes are mounted in namespace {}.", printable(namespace))?,
        None => writeln!(out, "No volumes are mounted.")?,
    }
    match top.volumes_in_other_namespaces as u64 {
        0 => Ok(()),
        more => writeln!(out, "Pass -A for {} in other namespaces.", counted(more, "volume", "volumes")),
    }
}

fn chowns(out: &mut dyn Write, volumes: &[VolumeReport]) -> io::Result<()> {
    let mut running: Vec<_> =
        volumes.iter().flat_map(|volume| volume.chowns.iter().map(move |chown| (volume, chown))).collect();
    if running.is_empty() {
        return Ok(());
    }
    let left = |chown: &ChownReport| chown.remaining_seconds.unwrap_or(f64::INFINITY);
    running.sort_by(|(_, a), (_, b)| left(b).total_cmp(&left(a)));
    let row = |&(volume, chown): &(&VolumeReport, &ChownReport)| {
        vec![
            volume.namespace.clone(),
            chown.pod.clone(),
            name(volume),
            volume.node.clone(),
            chown.progress_ratio.map_or_else(|| "unknown".into(), bar),
            duration(chown.elapsed_seconds),
            if chown.stalled { "storage hangs".into() } else { figure(chown.remaining_seconds) },
        ]
    };
    let headings = ["NAMESPACE", "POD", "CLAIM", "NODE", "CHOWN UNDER WAY", ">ELAPSED", ">LEFT"];
    fitted_table(
        out,
        &headings,
        running.iter().map(row),
        Slack { spare: &["NODE"], names: &["NAMESPACE", "POD", "CLAIM"] },
    )?;
    for (_, chown) in running {
        let state = match (chown.pod_deleted, chown.repeat) {
            (true, _) => Some("the pod was deleted, which does not stop its chown".to_owned()),
            (false, true) => Some("the pod is already running; this is a repeat".to_owned()),
            (false, false) => None,
        };
        let queue = (!chown.waiting_pods.is_empty())
            .then(|| format!("its chown also holds up pod {}", chown.waiting_pods.join(", ")));
        let is_init = chown.walker == Walker::InitContainer;
        let walker = chown
            .container
            .as_ref()
            .map(|it| format!("the walk is that of {}", writer::describe(it, is_init)));
        let remarks: Vec<_> = walker.into_iter().chain(state).chain(queue).collect();
        if !remarks.is_empty() {
            hanging(out, "  ", 4, &format!("{}: {}", chown.pod, remarks.join("; ")))?;
        }
    }
    writeln!(out)
}

/// Rounds down, so that a chown never looks finished while it runs.
fn bar(ratio: f64) -> String {
    let percent = ((ratio * 100.0) as usize).min(100);
    let cells = BARS[usize::from(layout::width().is_some_and(|width| width < WIDE))];
    format!("[{:.<cells$}] {percent:>3}%", "#".repeat(percent * cells / 100))
}

fn drain(out: &mut dyn Write, drain: &Drain, namespace: Option<&str>) -> io::Result<()> {
    let scope = namespace.map(|namespace| format!(" in namespace {namespace}")).unwrap_or_default();
    let pods = counted(drain.pods.len() as u64, "pod", "pods");
    let about = if drain.complete { "about" } else { "at least" };
    let (longest, total) = (duration(drain.longest_seconds), duration(drain.total_seconds));
    let cost = match &drain.pods[..] {
        [] => format!("costs no chown{scope}"),
        [first, ..] if first.predicted_seconds.is_none() => {
            format!("may delay {pods}{scope}; there is no forecast yet")
        }
        [_] => format!("delays {pods}{scope} by {about} {longest}"),
        _ => format!("delays {pods}{scope} by {about} {longest} if they move at once, {total} if one by one"),
    };
    paragraph(out, "", &format!("Draining {} {cost}.", drain.node))?;
    if !drain.pods.is_empty() {
        let rows = drain.pods.iter().map(|pod| {
            let note = match (pod.workload.kind.as_str(), pod.pinned) {
                ("Pod", _) => "no controller will recreate it",
                (_, true) => "local volume: waits for this node",
                _ => "",
            };
            vec![
                pod.namespace.clone(),
                pod.pod.clone(),
                pod.workload.to_string(),
                figure(pod.predicted_seconds),
                note.into(),
            ]
        });
        fitted_table(
            out,
            &["NAMESPACE", "POD", "WORKLOAD", ">DELAY", ""],
            rows,
            Slack { spare: &["WORKLOAD"], names: &["NAMESPACE", "POD"] },
        )?;
    }
    writeln!(out)
}

/// A claim that several nodes mount has one row, for the slowest of them.
fn volumes(out: &mut dyn Write, volumes: &[VolumeReport]) -> io::Result<()> {
    let mut rows: Vec<(&VolumeReport, usize)> = Vec::new();
    let mut row_of_claim = HashMap::new();
    for volume in volumes {
        let claim = volume.claim.as_ref().map(|claim| (&volume.namespace, claim));
        match claim
            .map(|claim| *row_of_claim.entry(claim).or_insert(rows.len()))
            .and_then(|row| rows.get_mut(row))
        {
            Some((_, other_nodes)) => *other_nodes += 1,
            None => rows.push((volume, 0)),
        }
    }
    let row = |(volume, other_nodes): (&VolumeReport, usize)| {
        let bound = if volume.complete { "" } else { ">" };
        let uncounted = if volume.excluded.is_some() { "excluded" } else { "-" };
        vec![
            volume.namespace.clone(),
            name(volume),
            volume.pods.first().map_or_else(|| "-".into(), |pod| pod.workload.to_string()),
            if other_nodes == 0 { volume.node.clone() } else { format!("{} +{other_nodes}", volume.node) },
            volume.entries.map_or_else(|| uncounted.into(), |entries| format!("{bound}{}", count(entries))),
            figure(volume.predicted_seconds),
            figure(volume.full_chown_seconds),
            volume.basis.map_or("-", origin).into(),
            reason(volume).into(),
        ]
    };
    let headings = [
        "NAMESPACE",
        "CLAIM",
        "WORKLOAD",
        "NODE",
        ">ENTRIES",
        ">NEXT START",
        ">FULL CHOWN",
        "RATE FROM",
        "WHY",
    ];
    let slack =
        Slack { spare: &["RATE FROM", "NODE", "WORKLOAD", "FULL CHOWN"], names: &["NAMESPACE", "CLAIM"] };
    fitted_table(out, &headings, rows.into_iter().map(row), slack)
}

fn origin(basis: Basis) -> &'static str {
    match basis {
        Basis::Observed => "last chown",
        Basis::Trail => "file times",
        Basis::StorageClass => "same class",
        Basis::Modelled => "estimate",
        Basis::Assumed | Basis::Unknown => "assumption",
    }
}

/// Why the next start costs what it does.
fn reason(volume: &VolumeReport) -> &'static str {
    let has_walker = volume.pods.first().is_some_and(|pod| pod.costliest_walk().is_some());
    match volume.pods.first().map(|pod| pod.next_start) {
        _ if volume.hung => "volume is hung; figures are old",
        Some(start) if has_walker && start.chowns() => "kubelet and container",
        _ if has_walker => "a container walks",
        Some(start)
            if start != NextStart::Unknown && !start.chowns() && volume.predicted_seconds.is_none() =>
        {
            "a container may walk"
        }
        Some(start) if start.chowns() && volume.chown_refused => "chown is refused",
        Some(start) if start.chowns() && !volume.confirmed => "chown is not confirmed",
        Some(NextStart::Chown) => "policy is Always",
        Some(NextStart::RootMismatch) => "root does not match",
        Some(NextStart::RootMatches) => "root matches",
        Some(NextStart::NoChownSeen) => "no chown seen",
        Some(NextStart::NewVolume) => "next volume starts empty",
        Some(NextStart::Unknown) if !volume.chowns.is_empty() => "chown under way",
        Some(NextStart::Unknown) => "not known yet",
        Some(NextStart::Exempt(Exemption::NoFsGroup)) => "no fsGroup",
        Some(NextStart::Exempt(Exemption::BlockMode)) => "block device",
        Some(NextStart::Exempt(Exemption::ReadOnly)) => "read-only",
        Some(NextStart::Exempt(Exemption::Plugin)) => "volume type is exempt",
        Some(NextStart::Exempt(Exemption::DriverPolicyNone)) => "fsGroupPolicy is None",
        Some(NextStart::Exempt(Exemption::NoFsType)) => "no fsType",
        Some(NextStart::Exempt(Exemption::AccessMode)) => "access mode is exempt",
        None => "no pod",
    }
}

fn name(volume: &VolumeReport) -> String {
    volume.claim.clone().unwrap_or_else(|| format!("{} (inline)", volume.volume))
}

fn figure(seconds: Option<f64>) -> String {
    seconds.map_or_else(|| "-".into(), duration)
}

//! `chownwatch scan`

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, bail};
use serde::Serialize;

use super::Status;
use super::layout;
use super::output::Output;
use super::terminal::{self, Example, command, entries, field, shown};
use crate::forecast::{Basis, Company, Model, Rate};
use crate::kubelet::ownership::describe;
use crate::text::{count, counted, duration};
use crate::volume::drift::{self, Drift};
use crate::volume::{Census, Control, Disk, Method, Root, Slice, Survey, mounts, trail};

const EXAMPLES: &str = "\
Examples:
  chownwatch scan /srv/data                   Count it and forecast its chown
  chownwatch scan /srv/data --exact -o json   Traverse even a whole filesystem
  chownwatch scan /srv/data --fs-group 1000   Rehearse fsGroupChangePolicy: OnRootMismatch

Exit status: 0 counted; 1 something could not be read, so the counts are lower bounds; 2 could not run.";

/// Count a directory as the kubelet would, and forecast its chown
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The volume's root directory
    path: PathBuf,
    /// Traverse even where the filesystem's own inode count could answer
    #[arg(long)]
    exact: bool,
    /// Also count the entries whose group or mode is wrong for this fsGroup, and say whether
    /// OnRootMismatch would skip (implies --exact)
    #[arg(long, value_name = "GID", value_parser = terminal::gid())]
    fs_group: Option<u32>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Scanned {
    path: String,
    filesystem: String,
    entries: u64,
    directories: Option<u64>,
    complete: bool,
    method: Method,
    scan_seconds: f64,
    full_chown_seconds: f64,
    full_chown_low_seconds: f64,
    full_chown_high_seconds: f64,
    basis: Basis,
    unreadable_entries: u64,
    unreadable: Vec<Example>,
    fs_group: Option<u32>,
    root_matches: Option<bool>,
    /// The end of "the root ...".
    root_mismatch: Option<String>,
    drifted_entries: Option<u64>,
    unwritable_entries: Option<u64>,
    unwritable: Vec<Unwritable>,
}

#[derive(Serialize)]
struct Unwritable {
    path: String,
    uid: u32,
    gid: u32,
    mode: String,
}

pub(super) fn run(args: Args) -> anyhow::Result<Status> {
    let root = Root::open(&args.path)?;
    let control = Control::default();
    let report = terminal::with_progress(&control, || scan(&args, &root, &control))
        .with_context(|| format!("cannot scan {}", args.path.display()))?;
    args.output.print(&report, |out| report.write(out))?;
    Ok(Status::fine_if(report.complete))
}

fn scan(args: &Args, root: &Root, control: &Control) -> anyhow::Result<Scanned> {
    let start = Instant::now();
    let filesystem =
        root.filesystem().with_context(|| format!("cannot find its filesystem in {}", mounts::TABLE))?;
    // Before the census, whose own queue would count.
    let mean_read_seconds = filesystem.disk.and_then(Disk::mean_read_seconds);
    // A network client still has this cached now, and may not after the traversal.
    let ownership = root.stamp(Path::new(""))?.ownership;
    let (census, drift) = match (args.fs_group, filesystem.whole_count) {
        (Some(fs_group), _) => drift::measure(root, fs_group, control)?.map(|(it, drift)| (it, Some(drift))),
        (None, Some(count)) if !args.exact => Some((Census::from_statfs(count), None)),
        (None, _) => Survey::new().advance(root, Slice::unlimited(), control).map(|census| (census, None)),
    }
    .expect("nothing stops a scan");
    if let (None, [fault, ..]) = (census.count(), &census.unreadable.examples[..]) {
        bail!("{}", fault.error);
    }

    let traversed = census.method == Method::Traversal;
    // On SMB, looking for a trail that is not there would cost three requests for each stamp.
    let may_have_trail = traversed && !filesystem.may_ignore_chown();
    let trail = may_have_trail.then(|| trail::recover_at(&args.path, root, &census, args.fs_group, control));
    let rate = trail.flatten().as_ref().and_then(Rate::from_trail);
    let model = Model {
        filesystem: &filesystem,
        census: Some(&census),
        cold_reads: census.cold_reads,
        mean_read_seconds,
    };
    let forecast = rate.unwrap_or_else(|| model.rate(Company::Alone)).forecast(census.entries);

    let mismatches = args.fs_group.map(|fs_group| ownership.root_mismatches(fs_group));
    let mut unreadable = census.unreadable;
    let (drifted_entries, unwritable_entries) = drift.as_ref().map(|it| (it.drifted, it.unwritable)).unzip();
    let Drift { examples, unexamined, .. } = drift.unwrap_or_default();
    unreadable.add(unexamined);
    Ok(Scanned {
        path: args.path.to_string_lossy().into(),
        filesystem: filesystem.kind,
        entries: census.entries,
        directories: traversed.then_some(census.directories),
        complete: unreadable.count == 0,
        method: census.method,
        scan_seconds: start.elapsed().as_secs_f64(),
        full_chown_seconds: forecast.seconds,
        full_chown_low_seconds: forecast.low_seconds,
        full_chown_high_seconds: forecast.high_seconds,
        basis: forecast.basis,
        unreadable_entries: unreadable.count,
        unreadable: terminal::examples(&unreadable),
        fs_group: args.fs_group,
        root_matches: mismatches.as_ref().map(Vec::is_empty),
        root_mismatch: mismatches.filter(|all| !all.is_empty()).map(|all| describe(&all)),
        drifted_entries,
        unwritable_entries,
        unwritable: examples.iter().map(Unwritable::from).collect(),
    })
}

impl From<&drift::Unwritable> for Unwritable {
    fn from(entry: &drift::Unwritable) -> Self {
        let mode = format!("{:04o}", entry.ownership.mode & 0o7777);
        Self { path: terminal::relative(&entry.path), uid: entry.uid, gid: entry.ownership.gid, mode }
    }
}

impl Scanned {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let at_least = if self.complete { "" } else { "at least " };
        field(out, "Volume", shown(&format!("{} ({})", self.path, self.filesystem)))?;
        let how = match self.directories {
            Some(directories) => format!(
                "({}), by traversal in {}",
                counted(directories, "directory", "directories"),
                duration(self.scan_seconds)
            ),
            None => "by statfs, which counts a hard-linked file once".into(),
        };
        field(out, "Entries", format!("{at_least}{} {how}", count(self.entries)))?;
        let [seconds, low, high] =
            [self.full_chown_seconds, self.full_chown_low_seconds, self.full_chown_high_seconds]
                .map(duration);
        let basis = match (self.basis, self.method) {
            (Basis::Trail, _) => "at the rate in the trail of its last chown",
            (Basis::Modelled, _) => "estimated from the tree's shape and the storage's latency",
            (_, Method::Traversal) => "at an assumed rate: it has no trail of an earlier chown",
            (_, Method::Statfs) => "at an assumed rate; --exact may find the trail of an earlier chown",
        };
        field(out, "Full chown", format!("about {seconds} ({low} to {high}), {basis}"))?;
        if let (Some(fs_group), Some(drifted)) = (self.fs_group, self.drifted_entries) {
            let verdict = match &self.root_mismatch {
                None => "would skip the chown: the root matches".into(),
                Some(mismatch) => format!("would chown it all: the root {mismatch}"),
            };
            field(out, "OnRootMismatch", verdict)?;
            field(out, "Drift", format!("{at_least}{} to change for fsGroup {fs_group}", entries(drifted)))?;
            self.write_unwritable(out, fs_group)?;
            writeln!(out, "\n{}", self.advice(fs_group, drifted))?;
        }
        terminal::list(out, "Could not be read:", self.unreadable_entries, &self.unreadable)
    }

    fn write_unwritable(&self, out: &mut dyn Write, fs_group: u32) -> io::Result<()> {
        let Some(total @ 1..) = self.unwritable_entries else { return Ok(()) };
        let total = entries(total);
        writeln!(
            out,
            "\nWithout a chown, a process in group {fs_group} cannot write {total}, unless it is the owner:"
        )?;
        let rows = self.unwritable.iter().map(|entry| {
            vec![
                format!("  {}", entry.mode),
                entry.uid.to_string(),
                entry.gid.to_string(),
                shown(&entry.path),
            ]
        });
        layout::table(out, &["  MODE", ">UID", ">GID", "PATH"], rows)
    }

    fn advice(&self, fs_group: u32, drifted: u64) -> String {
        let repair = command("repair", &self.path, &format!("--fs-group {fs_group} --apply"));
        match (drifted, &self.root_mismatch) {
            (0, _) if self.complete => "Nothing has drifted, so OnRootMismatch is safe to set.".into(),
            (0, _) => "Nothing that could be read has drifted. Scan as root to be sure of the rest.".into(),
            (_, None) => format!("OnRootMismatch leaves this drift as it is. To repair it:\n  {repair}"),
            (_, Some(_)) => format!(
                "With OnRootMismatch, the next start still pays for a full chown. To pay now, in parallel:\n  {repair}"
            ),
        }
    }
}

//! The finding about a container that walks a volume at every start, from its spec and from the agents.

use std::collections::BTreeSet;

use serde_json::json;

use super::audited::{Audited, Use};
use super::exposure::{self, Evidence, Exposure};
use super::layer::{self, Edit};
use super::{Action, Aim, Certainty, Chown, Finding, Rollout, Step, VolumeSummary};
use crate::cluster::requests::Role;
use crate::cluster::stated::{Change, Reach, Stated};
use crate::cluster::writer::{self, Writer};
use crate::report::{ContainerWalk, VolumeReport};
use crate::text::{counted, duration, shell_word};

/// The API rounds both ends of a container's run down to whole seconds.
const ROUNDING: f64 = 1.0;

/// One container's walks of one volume.
struct Walks<'a> {
    volume: &'a Use<'a>,
    stated: Vec<&'a Stated>,
    report: Option<&'a VolumeReport>,
    /// Those of the costliest start that an agent has timed.
    timed: Vec<&'a ContainerWalk>,
}

impl Walks<'_> {
    fn seconds(&self) -> Option<f64> {
        self.timed.iter().filter_map(|walk| walk.predicted_seconds).reduce(|sum, it| sum + it)
    }
}

/// `exposures` are the workload's volumes that the kubelet gives to its `fsGroup`.
pub fn findings(subject: &Audited, exposures: &[Exposure], evidence: &Evidence, aim: Aim) -> Vec<Finding> {
    let of_writer = |writer: &Writer| {
        let mut all: Vec<_> =
            subject.uses.iter().filter_map(|it| walks(subject, writer, it, evidence)).collect();
        all.sort_by(|a, b| b.seconds().unwrap_or(-1.0).total_cmp(&a.seconds().unwrap_or(-1.0)));
        (!all.is_empty()).then(|| finding(subject, writer, &all, exposures, aim))
    };
    subject.writers.iter().filter_map(of_writer).collect()
}

fn walks<'a>(
    subject: &'a Audited,
    writer: &Writer,
    volume: &'a Use,
    evidence: &Evidence<'a>,
) -> Option<Walks<'a>> {
    let is_its =
        |it: &&Stated| it.container == writer.name && it.volume == volume.name && it.reach != Reach::Top;
    let (stated, guarded): (Vec<_>, Vec<_>) =
        subject.stated.iter().filter(is_its).partition(|it| it.walks_each_start());
    // The pods that run may be from before the guard was put in.
    if stated.is_empty() && !guarded.is_empty() {
        return None;
    }
    let reports = evidence.about(subject, volume);
    let pods = reports.iter().flat_map(|report| &report.pods).filter(|pod| pod.workload == subject.workload);
    let costliest = pods.max_by(|a, b| a.container_seconds().total_cmp(&b.container_seconds()));
    let timed = costliest.into_iter().flat_map(|pod| &pod.container_walks);
    let timed: Vec<_> =
        timed.filter(|it| it.container == writer.name && it.predicted_seconds.is_some()).collect();
    (!stated.is_empty() || !timed.is_empty()).then(|| Walks {
        volume,
        stated,
        report: reports.first().copied(),
        timed,
    })
}

fn finding(subject: &Audited, writer: &Writer, all: &[Walks], exposures: &[Exposure], aim: Aim) -> Finding {
    let worst = &all[0];
    // A StatefulSet's pods each have a claim of their own under one name.
    let mut names = BTreeSet::new();
    let of_one_pod: Vec<_> = all.iter().filter(|walks| names.insert(&walks.volume.name)).collect();
    let seconds = of_one_pod.iter().filter_map(|walks| walks.seconds()).reduce(|sum, it| sum + it);
    let bound = longest_run(subject, writer).filter(|_| seconds.is_none());
    let who = writer::describe(&writer.name, writer.role != Role::App);
    let script = worst.stated.iter().find_map(|it| it.script.as_ref());
    let mut message = format!(
        "The {who} {} at every start{}{}.",
        deed(worst),
        script.map(|script| format!(", by the script in ConfigMap {script}")).unwrap_or_default(),
        seconds
            .map(|seconds| format!(": about {}, as an agent timed it", duration(seconds)))
            .unwrap_or_default(),
    );
    if let Some(bound) = bound {
        message += &format!(" By its last run, that takes at most {}.", duration(bound));
    }
    if of_one_pod.len() > 1 {
        let more = counted(of_one_pod.len() as u64 - 1, "more volume", "more volumes");
        message += &format!(" It does the same to {more}.");
    }
    let rollout = subject.strategy.map(|strategy| {
        let (pods, at_once) = (strategy.pods, strategy.at_once.min(strategy.pods).max(1));
        let seconds = seconds.map(|seconds| f64::from(pods.div_ceil(at_once)) * seconds);
        Rollout { pods, at_once, seconds, complete: seconds.is_some() }
    });
    let chown = Chown {
        fs_group: subject.request.fs_group,
        container: Some(writer.name.clone()),
        certainty: if seconds.is_some() { Certainty::Observed } else { Certainty::Stated },
        predicted_seconds: seconds,
        at_most_seconds: bound,
        rollout,
        managed_by: subject.header.manager.clone(),
        volumes: all.iter().map(summary).collect(),
    };
    let severity = exposure::severity(seconds.or(bound), worst.volume.size);
    Finding {
        place: subject.place.cloned(),
        chown: Some(chown.into()),
        fix: steps(subject, writer, &of_one_pod, exposures, aim),
        ..Finding::new("container-chown", severity, subject.header, subject.workload.clone(), message)
    }
}

fn deed(walks: &Walks) -> String {
    let volume = walks.volume.describe();
    let Some(stated) = walks.stated.first() else {
        return format!("changes the owner or mode of the entries on {volume}");
    };
    let tool = if matches!(stated.change, Change::Owner(_)) { "chown" } else { "chmod" };
    let place = format!("{}, on {volume},", stated.at.display());
    match stated.reach {
        Reach::Drifted => format!("reads every entry beneath {place} to {tool} those that are wrong,"),
        _ => format!("runs {tool} on every entry beneath {place}"),
    }
}

fn summary(walks: &Walks) -> VolumeSummary {
    let entries = walks.report.and_then(|report| report.entries);
    VolumeSummary { entries, predicted_seconds: walks.seconds(), ..walks.volume.summary() }
}

/// The longest that the container has held up one of the workload's pods, by their statuses.
fn longest_run(subject: &Audited, writer: &Writer) -> Option<f64> {
    let runs = subject.pods.iter().filter_map(|pod| {
        let run = pod.writers.iter().find(|it| it.name == writer.name && it.holds_up_start)?.runs.last()?;
        let end = if writer.role == Role::Init { run.finished } else { pod.ready_since };
        Some(end.filter(|_| !run.has_failed)?.since(run.started) + ROUNDING)
    });
    runs.reduce(f64::max)
}

fn steps(subject: &Audited, writer: &Writer, all: &[&Walks], exposures: &[Exposure], aim: Aim) -> Vec<Step> {
    let stated: Vec<_> = all.iter().flat_map(|walks| &walks.stated).copied().collect();
    let who = writer::describe(&writer.name, writer.role != Role::App);
    let is_given = |walks: &&Walks| {
        exposures.iter().any(|it| it.volume.name == walks.volume.name && it.refusal().is_none())
    };
    let group = subject.request.fs_group.filter(|_| all.iter().all(is_given));
    if stated.is_empty() {
        let needless =
            group.map(|gid| format!(" fsGroup already gives group {gid} access, so it can likely go."));
        let text = format!(
            "The walk is in the image of {who}, or in a script that it mounts. Turn it off there, or have it test \
             the top directory's owner first.{}",
            needless.unwrap_or_default()
        );
        return vec![Step::new(Action::GuardWalk, text)];
    }
    // Whatever else the container runs has to stay, so only one that does nothing else is patched.
    let own = subject.stated.iter().filter(|it| it.container == writer.name);
    let is_whole = writer.role == Role::Init
        && own.clone().all(|it| it.is_alone && it.script.is_none())
        && own.count() == stated.len();
    let field = if writer.role == Role::App { "containers" } else { "initContainers" };
    let edit = |what: String, patch: serde_json::Value| {
        let patch = is_whole.then_some(("strategic", json!([patch])));
        layer::edit(
            subject,
            Edit { what, field, patch, keyword: "-iE 'chown|permission'", otherwise: "" },
            aim,
        )
    };
    let form = stated.iter().map(|it| guarded(it)).collect::<Vec<_>>().join("; ");
    let guard = edit(
        format!("The walk need run only when its top directory is wrong. Change the command of {who}"),
        json!({"name": writer.name, "command": ["sh", "-ec", form], "args": null}),
    );
    let guard = Step { action: Action::GuardWalk, script: Some(form), ..guard };
    let Some(gid) = group.filter(|_| stated.iter().all(|it| only_grants_access(it))) else {
        return vec![guard];
    };
    let removal = edit(
        if is_whole { format!("Remove {who}") } else { format!("Take the walk out of {who}") },
        json!({"name": writer.name, "$patch": "delete"}),
    );
    let reason =
        format!("The walk is needless: fsGroup already lets group {gid} read and write every entry.");
    vec![
        Step { action: Action::DropWalk, text: format!("{reason} {}", removal.text), ..removal },
        Step {
            alternative: true,
            text: format!(
                "A program that must own its files, as PostgreSQL must, still needs it once. {}",
                guard.text
            ),
            ..guard
        },
    ]
}

/// A chmod that takes access away is there for a program that insists on it, which `fsGroup` does not serve.
fn only_grants_access(stated: &Stated) -> bool {
    match &stated.change {
        Change::Owner(_) => true,
        change => !change.shuts_out_the_group(),
    }
}

/// The same change, made only if its top directory needs it. That goes last, so a walk that is cut short is made again.
fn guarded(stated: &Stated) -> String {
    let path = shell_word(&stated.at.to_string_lossy());
    // A variable in it is the container's to expand.
    let word = |text: &str| if text.contains('$') { format!("\"{text}\"") } else { shell_word(text) };
    match &stated.change {
        Change::Owner(owner) => {
            let (user, group) = owner.split_once(':').unwrap_or((owner, ""));
            let field = |id: &str, number, name| match id.chars().next() {
                None => "",
                Some('0'..='9' | '$') => number,
                Some(_) => name,
            };
            let colon = if group.is_empty() { "" } else { ":" };
            let format = format!("{}{colon}{}", field(user, "%u", "%U"), field(group, "%g", "%G"));
            let expected = word(&format!("{user}{colon}{group}"));
            format!("[ \"$(stat -c {format} {path})\" = {expected} ] || chown -R {} {path}", word(owner))
        }
        Change::Mode(mode) if let Ok(bits) = u32::from_str_radix(mode, 8) => format!(
            "stat -c %a {path} | grep -q '{:03o}$' || find {path} -depth ! -type l -exec chmod {mode} {{}} +",
            bits & 0o777
        ),
        // Only chmod itself can tell whether a symbolic mode holds, so here the top goes first.
        Change::Mode(mode) => format!("[ -z \"$(chmod -c {0} {path})\" ] || chmod -R {0} {path}", word(mode)),
    }
}

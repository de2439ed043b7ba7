//! The findings about walks.

use std::collections::{BTreeMap, BTreeSet};

use super::audited::Audited;
use super::exposure::{Evidence, Exposure, Verdict, judge};
use super::{Aim, Audit, Certainty, Chown, Finding, Severity, Step, containers, fix, rollout};
use crate::cluster::snapshot::{Knowledge, Snapshot};
use crate::kubelet::ownership::{ChangePolicy, describe};
use crate::text::{counted, duration};

/// The findings, and a line for each thing that could not be read or judged.
pub fn apply<'a>(subjects: &'a [Audited], snapshot: &Snapshot, evidence: &Evidence<'a>, aim: Aim) -> Audit {
    let mut undecided = BTreeSet::new();
    let mut exposed = |subject: &'a Audited| {
        let mut exposures = Vec::new();
        for volume in &subject.uses {
            match judge(subject, volume, snapshot, evidence) {
                Verdict::Exposed(exposure) => exposures.push(exposure),
                Verdict::Exempt => {}
                Verdict::Undecided => drop(undecided.insert(format!(
                    "volume \"{}\" of {} in {}: whether it is chowned depends on its driver's fsGroupPolicy, which is not known",
                    volume.name, subject.workload, subject.namespace
                ))),
            }
        }
        exposures.sort_by(|a, b| b.seconds().unwrap_or(-1.0).total_cmp(&a.seconds().unwrap_or(-1.0)));
        exposures
    };
    let workloads: Vec<_> = subjects.iter().map(&mut exposed).collect();

    let mut clashes: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for exposure in workloads.iter().flatten().filter(|exposure| !exposure.subject.is_finished) {
        if let Some(tree) = tree(exposure) {
            clashes.entry(tree).or_default().push(exposure);
        }
    }
    clashes.retain(|_, users| users.iter().any(|user| user.fs_group != users[0].fs_group));
    let clashing = |exposure: &Exposure| tree(exposure).is_some_and(|tree| clashes.contains_key(&tree));

    let mut findings: Vec<_> = clashes.values().map(|users| clash(users)).collect();
    for exposures in workloads.iter().filter(|exposures| !exposures.is_empty()) {
        let all: Vec<_> = exposures.iter().collect();
        findings.extend(match all[0].subject.request.policy {
            ChangePolicy::Always => Some(every_start(&all, exposures.iter().any(clashing), aim)),
            ChangePolicy::OnRootMismatch => {
                let fails = |one: &&Exposure| {
                    let is_wrong = !one.root_mismatches().is_empty() && !one.is_in_first_setup();
                    (is_wrong || one.resetter().is_some()) && !clashing(one)
                };
                let failing: Vec<_> = all.into_iter().filter(fails).collect();
                (!failing.is_empty()).then(|| ineffective(&failing, aim))
            }
        });
    }
    for (subject, exposures) in subjects.iter().zip(&workloads) {
        findings.extend(containers::findings(subject, exposures, evidence, aim));
    }
    let unread =
        snapshot.unchecked.iter().map(|unchecked| format!("{}: {}", unchecked.what, unchecked.reason));
    Audit { findings, skipped: unread.chain(undecided).collect(), ..Audit::default() }
}

/// A directory tree that several workloads can mount.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Tree<'a> {
    Handle { driver: &'a str, handle: &'a str },
    Claim { namespace: &'a str, name: &'a str },
}

fn tree<'a>(exposure: &Exposure<'a>) -> Option<Tree<'a>> {
    let backing = &exposure.volume.backing;
    Some(match backing.volume.and_then(|volume| volume.handle.as_ref()) {
        Some(handle) => Tree::Handle { driver: &backing.storage.driver, handle },
        None => {
            Tree::Claim { namespace: exposure.subject.namespace, name: exposure.volume.claim.as_deref()? }
        }
    })
}

fn every_start(exposures: &[&Exposure], clashes: bool, aim: Aim) -> Finding {
    let worst = exposures[0];
    let verb = match certainty(exposures) {
        Certainty::Observed => "chowns",
        Certainty::Expected | Certainty::Stated => "is expected to chown",
    };
    let mut message = format!(
        "The kubelet {verb} {} to group {} at every start{}.{}",
        worst.name(),
        worst.fs_group,
        cost(worst),
        others(exposures)
    );
    if let Some(caveat) = caveat(worst) {
        message += &caveat;
    } else if worst.volume.backing.knowledge == Knowledge::Assumed && worst.report().is_none() {
        message += " The storage is not known; hostPath and in-tree NFS volumes would be left alone.";
    }
    if exposures.iter().any(|exposure| exposure.is_under_way()) {
        message += " A chown is under way. Replacing the pod does not stop it, and a new pod on that node waits for it.";
    }
    finding("chown-every-start", exposures, message, fix::steps(exposures, clashes, aim))
}

/// What the agents have to add to a finding, as a sentence after a space.
fn caveat(exposure: &Exposure) -> Option<String> {
    match exposure.refusal() {
        Some(refusal) => Some(format!(" {}, so the chown achieves nothing.", refusal.explanation())),
        None if exposure.is_unconfirmed() => Some(
            " That is not confirmed: no agent has seen one, and the driver may apply the group itself."
                .into(),
        ),
        None => None,
    }
}

fn ineffective(exposures: &[&Exposure], aim: Aim) -> Finding {
    let worst = exposures[0];
    let fault = match worst.resetter() {
        Some(stated) => {
            format!("container \"{}\" resets the root of {} at every start", stated.container, worst.name())
        }
        None => format!("the root of {} {}", worst.name(), describe(&worst.root_mismatches())),
    };
    let mut message = format!(
        "OnRootMismatch is set, but {fault}, so the next start chowns all of it{}.{}",
        cost(worst),
        others(exposures),
    );
    message.extend(caveat(worst));
    finding("policy-ineffective", exposures, message, fix::steps(exposures, false, aim))
}

/// One finding for the volume, under a workload that is about to be applied if there is one.
fn clash(users: &[&Exposure]) -> Finding {
    let first = users.iter().copied().find(|user| user.subject.place.is_some()).unwrap_or(users[0]);
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for user in users {
        groups.entry(user.fs_group).or_default().push(user.subject);
    }
    let sides = groups.iter().map(|(group, subjects)| {
        let Audited { workload, namespace, .. } = subjects[0];
        let elsewhere =
            if *namespace == first.subject.namespace { String::new() } else { format!(" in {namespace}") };
        let more =
            if subjects.len() > 1 { format!(" and {} more", subjects.len() - 1) } else { String::new() };
        format!("{group} ({workload}{elsewhere}{more})")
    });
    let message = format!(
        "The storage of {} is mounted with different fsGroups: {}. Each start undoes the other's chown{}, \
         OnRootMismatch cannot skip it, and pods that are running can lose access to their files.",
        first.name(),
        sides.collect::<Vec<_>>().join(", "),
        first.seconds().map(|seconds| format!(" (about {})", duration(seconds))).unwrap_or_default(),
    );
    let mut finding = finding("fsgroup-clash", &[first], message, fix::clash());
    // Running pods can lose their files, however quick the chown.
    finding.severity = Severity::Error;
    // Only the first pod of a rollout finds the other side's group.
    finding.chown.iter_mut().for_each(|chown| chown.rollout = None);
    finding
}

fn finding(code: &'static str, exposures: &[&Exposure], message: String, fix: Vec<Step>) -> Finding {
    let Exposure { subject, fs_group, .. } = *exposures[0];
    let severity = exposures.iter().map(|exposure| exposure.severity()).fold(Severity::Note, Ord::max);
    let is_daemon_set = subject.workload.kind == "DaemonSet";
    let chown = Chown {
        fs_group: Some(fs_group),
        container: None,
        at_most_seconds: None,
        certainty: certainty(exposures),
        predicted_seconds: exposures[0].seconds(),
        rollout: subject.strategy.map(|strategy| rollout::of(strategy, exposures, is_daemon_set)),
        managed_by: subject.header.manager.clone(),
        volumes: exposures.iter().map(|exposure| exposure.summary()).collect(),
    };
    Finding {
        place: subject.place.cloned(),
        chown: Some(chown.into()),
        fix,
        ..Finding::new(code, severity, subject.header, subject.workload.clone(), message)
    }
}

fn certainty(exposures: &[&Exposure]) -> Certainty {
    match exposures.iter().any(|exposure| exposure.was_chowned() || exposure.is_under_way()) {
        true => Certainty::Observed,
        false => Certainty::Expected,
    }
}

fn others(exposures: &[&Exposure]) -> String {
    match exposures.len() as u64 - 1 {
        0 => String::new(),
        more => format!(" The same goes for {}.", counted(more, "more volume", "more volumes")),
    }
}

/// The end of a sentence about a chown, where an agent has counted the volume.
fn cost(exposure: &Exposure) -> String {
    let Some(report) = exposure.report() else { return String::new() };
    let Some((entries, seconds)) = report.entries.zip(exposure.seconds()) else {
        return String::new();
    };
    format!(
        ": {}{}, about {}{}",
        if report.complete { "" } else { "at least " },
        counted(entries, "entry", "entries"),
        duration(seconds),
        report.basis.map(|basis| format!(", {}", basis.explanation())).unwrap_or_default(),
    )
}

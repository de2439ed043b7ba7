//! What a saved log proves, as `logs -o json` prints it.

use serde::Serialize;

use crate::kubelet::log::saved::Contents;
use crate::kubelet::paths::PodUid;
use crate::text::counted;
use crate::time::Time;
use crate::tracker::ledger::{Ledger, Outcome, Replayed, Setup};

#[derive(Serialize)]
pub struct SetUps {
    pub setups: Vec<Row>,
    /// What was wrong with the input.
    pub warnings: Vec<String>,
}

/// One attempt. What the log lacks is null.
#[derive(Serialize)]
pub struct Row {
    pub namespace: Option<String>,
    pub pod: Option<String>,
    pub pod_uid: Option<PodUid>,
    pub volume: String,
    /// Given when the log is of several nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    pub started: Time,
    pub outcome: Option<Outcome>,
    pub error: Option<String>,
    pub setup_seconds: Option<f64>,
    pub attach_seconds: Option<f64>,
    pub stage_seconds: Option<f64>,
    /// Less the chown, so it is known only where the chown's length is.
    pub publish_seconds: Option<f64>,
    pub chown: Option<Chown>,
    pub chown_seconds: Option<f64>,
    pub chown_lower_bound_seconds: Option<f64>,
    pub chown_upper_bound_seconds: Option<f64>,
    /// The kubelet's last running count, which is short of the total.
    pub entries_processed: Option<u64>,
    pub refusals: u64,
    pub root_refused: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Chown {
    Ran,
    Skipped,
    /// Left to the CSI driver.
    Delegated,
}

impl SetUps {
    pub fn new(mut contents: Contents) -> Self {
        let mut setups = Vec::new();
        let several_nodes = contents.records.len() > 1;
        for (node, records) in std::mem::take(&mut contents.records) {
            let node = Some(node).filter(|node| several_nodes && !node.is_empty());
            let rows = Ledger::replay(records).into_iter();
            setups.extend(rows.map(|attempt| Row::new(attempt, node.clone(), contents.cut_lines == 0)));
        }
        setups.sort_unstable_by(|a, b| {
            let bound = |row: &Row| row.chown_upper_bound_seconds.unwrap_or(0.0);
            (b.known_seconds().total_cmp(&a.known_seconds()))
                .then_with(|| bound(b).total_cmp(&bound(a)))
                .then_with(|| (a.started, &a.pod_uid, &a.volume).cmp(&(b.started, &b.pod_uid, &b.volume)))
        });
        let cut = (contents.cut_lines > 0).then(|| {
            let lines = counted(contents.cut_lines, "line about a set-up is", "lines about set-ups are");
            format!(
                "{lines} cut short, so figures are missing. Save the log with: journalctl --no-pager --full"
            )
        });
        Self { setups, warnings: cut.into_iter().chain(left_out(&contents)).collect() }
    }
}

pub fn left_out(contents: &Contents) -> Option<String> {
    let lines: u64 = contents.strangers.values().sum();
    (lines > 0).then(|| {
        let senders = Vec::from_iter(contents.strangers.keys().map(String::as_str)).join(", ");
        let lines = counted(lines, "line", "lines");
        format!("Left out {lines} about set-ups from: {senders}. If the kubelet runs under such a name, pass --unit NAME.")
    })
}

impl Row {
    fn new(Replayed { uid, pod, volume, setup }: Replayed, node: Option<String>, lines_whole: bool) -> Self {
        let chown_seconds = setup.chown_seconds();
        let phases = setup.phases(chown_seconds);
        let (namespace, pod) = pod.map_or((None, None), |pod| (pod.namespace, Some(pod.name)));
        let chown = [
            (setup.chowned(), Chown::Ran),
            (setup.skipped, Chown::Skipped),
            (setup.delegated, Chown::Delegated),
        ];
        Self {
            namespace,
            pod,
            pod_uid: uid,
            volume,
            node,
            started: setup.chown_started.map_or(setup.first_seen, |chown| chown.min(setup.first_seen)),
            outcome: outcome(&setup, lines_whole),
            setup_seconds: setup.seconds(),
            attach_seconds: phases.attach,
            stage_seconds: phases.stage,
            publish_seconds: chown_seconds.and(phases.publish).map(|seconds| (seconds * 1e6).round() / 1e6),
            chown: chown.into_iter().find_map(|(holds, chown)| holds.then_some(chown)),
            chown_seconds,
            chown_lower_bound_seconds: setup.chown_lower_bound(),
            chown_upper_bound_seconds: setup.chown_upper_bound(),
            entries_processed: setup.processed.map(|(_, count)| count),
            refusals: setup.refusals,
            root_refused: setup.root_refused,
            error: setup.cause,
        }
    }

    /// The least that the set-up took.
    fn known_seconds(&self) -> f64 {
        self.setup_seconds.or(self.chown_lower_bound_seconds).or(self.attach_seconds).unwrap_or(0.0)
    }
}

/// An attempt is called unfinished only if its end would have been logged, as its start was.
fn outcome(setup: &Setup, lines_whole: bool) -> Option<Outcome> {
    let pair_ended = setup.chown_ended.is_some() && !setup.root_refused && setup.mount_started.is_none();
    let start_logged =
        setup.mount_started.is_some() || setup.chown_started.is_some() && setup.warned.is_none();
    match setup.outcome {
        Outcome::Unfinished if setup.pod_started.is_some() || pair_ended => Some(Outcome::Succeeded),
        Outcome::Unfinished => (start_logged && lines_whole).then_some(Outcome::Unfinished),
        outcome => Some(outcome),
    }
}

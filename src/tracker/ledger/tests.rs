use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::kubelet::log::Names;
use crate::kubelet::refusal::Refusal;
use crate::time::Time;

fn at(seconds: f64) -> Time {
    Time::from_parts(1_800_000_000, 0) + seconds
}

fn key(uid: &str) -> SetupKey {
    SetupKey { pod: uid.into(), volume: "pv".into() }
}

fn db() -> PodName {
    PodName { namespace: Some("ns".into()), name: "db-0".into() }
}

const UNIQUE: &str = "kubernetes.io/csi/driver^handle";

fn step(seconds: f64, uid: &str, step: Step) -> Record {
    let names = Some(Names { pod: db(), unique_name: UNIQUE.into() });
    Record { time: at(seconds), line: Line::Step { key: key(uid), names, step } }
}

fn pair(seconds: f64, ended: bool) -> Record {
    Record { time: at(seconds), line: Line::Pair { pod: db(), volume: "pv".into(), ended } }
}

fn ledger(records: &[Record]) -> Ledger {
    let mut ledger = Ledger::default();
    records.iter().for_each(|record| drop(ledger.observe(record)));
    ledger
}

fn chown_of(ledger: &Ledger, uid: &str) -> Option<f64> {
    ledger.latest(&key(uid))?.chown_seconds()
}

fn attempts(steps: &[(f64, Step)]) -> Vec<Setup> {
    let records: Vec<_> = steps.iter().map(|(seconds, kind)| step(*seconds, "u1", kind.clone())).collect();
    Ledger::replay(&records).into_iter().map(|attempt| attempt.setup).collect()
}

fn slow_setup() -> [(f64, Step); 7] {
    use Step::*;
    [
        (0.0, AttachStarted),
        (4.0, Attached),
        (4.5, MountStarted),
        (5.0, Attached),
        (7.0, Staged),
        (38.0, ChownSlow),
        (48.0, Succeeded),
    ]
}

#[test]
fn the_warning_proves_a_chown_and_the_phases_leave_it_out() {
    let [setup] = &attempts(&slow_setup())[..] else { panic!() };
    assert_eq!((setup.chown_seconds(), setup.seconds()), (Some(40.0), Some(43.5)));
    let phases = Phases { attach: Some(5.0), stage: Some(2.0), publish: Some(1.0), total: Some(48.0) };
    assert_eq!(setup.phases(setup.chown_seconds()), phases);
}

#[test]
fn a_slow_set_up_alone_is_only_a_bound() {
    let setup = &attempts(&[(0.0, Step::MountStarted), (1.0, Step::Staged), (90.0, Step::Succeeded)])[0];
    assert_eq!(
        (setup.chowned(), setup.chown_seconds(), setup.chown_upper_bound()),
        (false, None, Some(89.0))
    );
}

#[test]
fn a_retry_is_another_attempt_but_a_late_start_line_is_not() {
    let aborted = Step::Failed { chown_aborted: true, cause: "gone".into() };
    let all = attempts(&[
        (0.0, Step::MountStarted),
        (9.0, aborted),
        (9.5, Step::Succeeded),
        (9.501, Step::MountStarted),
    ]);
    let outcomes = Vec::from_iter(all.iter().map(|setup| (setup.outcome, setup.seconds())));
    assert_eq!(outcomes, [(Outcome::ChownAborted, Some(9.0)), (Outcome::Succeeded, Some(0.0))]);
}

#[test]
fn each_chown_of_a_remount_is_an_attempt() {
    assert_eq!(
        attempts(&[(30.0, Step::ChownSlow), (90.0, Step::Processed(9)), (200.0, Step::ChownSlow)]).len(),
        2
    );
}

#[test]
fn a_chown_does_not_span_a_restart_of_the_kubelet() {
    let restart = Record { time: at(40.0), line: Line::KubeletStarted };
    let ledger = ledger(&[step(30.0, "u1", Step::ChownSlow), restart, step(50.0, "u1", Step::Succeeded)]);
    assert_eq!((chown_of(&ledger, "u1"), ledger.restarted), (None, Some(at(40.0))));
}

#[test]
fn a_set_up_after_the_clock_was_set_back_is_not_lost() {
    let records = [
        (0.0, Step::MountStarted),
        (1.0, Step::Succeeded),
        (-3600.0, Step::MountStarted),
        (-3597.0, Step::Succeeded),
    ];
    assert_eq!(attempts(&records)[1].seconds(), Some(3.0));
}

#[test]
fn a_refused_root_ends_the_chown() {
    let refused = |count, span, root| Step::Refused {
        count,
        span: Duration::from_secs_f64(span),
        cause: Refusal::ReadOnly,
        root,
    };
    let setup = &attempts(&[
        (29.0, refused(90, 28.5, false)),
        (30.0, Step::ChownSlow),
        (35.0, refused(1, 0.0, true)),
    ])[0];
    assert_eq!((setup.chown_seconds(), setup.refusals, setup.first_refusal), (Some(35.0), 91, Some(at(0.5))));
}

#[test]
fn an_unmount_is_tied_by_the_unique_name() {
    let mut ledger = ledger(&[step(0.0, "u1", Step::Staged)]);
    let unmount = |name: &str| Record {
        time: at(9.0),
        line: Line::UnmountStarted { pod: "u1".into(), unique_name: name.into() },
    };
    assert_eq!(ledger.observe(&unmount("other")), None);
    assert_eq!(ledger.observe(&unmount(UNIQUE)), Some(key("u1")));
}

#[test]
fn delegation_is_tied_only_when_one_set_up_can_be_meant() {
    let delegated = Record { time: at(1.0), line: Line::Delegated { driver: "driver".into() } };
    let mut ledger = ledger(&[step(0.0, "u1", Step::MountStarted), step(0.0, "u2", Step::MountStarted)]);
    assert_eq!(ledger.observe(&delegated), None);
    ledger.observe(&step(0.5, "u2", Step::Succeeded));
    assert_eq!(ledger.observe(&delegated), Some(key("u1")));
}

#[test]
fn a_pair_waits_for_its_pod_to_be_named() {
    let mut by_api = ledger(&[pair(0.0, false), pair(298.0, true)]);
    assert_eq!(by_api.name_pod(&"u1".into(), "other", "db-0"), []);
    assert_eq!(by_api.name_pod(&"u2".into(), "ns", "db-0"), [key("u2")]);
    assert_eq!(chown_of(&by_api, "u2"), Some(298.0));
    let by_line = ledger(&[pair(0.0, false), pair(298.0, true), step(298.1, "u1", Step::Succeeded)]);
    assert_eq!(chown_of(&by_line, "u1"), Some(298.0));
    let successor = ledger(&[pair(0.0, false), pair(298.0, true), step(900.0, "u1", Step::Succeeded)]);
    assert_eq!(chown_of(&successor, "u1"), None);
}

#[test]
fn a_pair_that_outlives_its_pod_stays_with_it() {
    let mut ledger = Ledger::default();
    ledger.name_pod(&"old".into(), "ns", "db-0");
    ledger.observe(&pair(0.0, false));
    ledger.forget_pod(&"old".into());
    ledger.name_pod(&"new".into(), "ns", "db-0");
    let touched =
        [pair(100.0, true), pair(101.0, false), pair(151.0, true)].map(|record| ledger.observe(&record));
    assert_eq!(touched, ["old", "new", "new"].map(|uid| Some(key(uid))));
    assert_eq!((chown_of(&ledger, "old"), chown_of(&ledger, "new")), (Some(100.0), Some(50.0)));
}

#[test]
fn memory_is_bounded_without_help() {
    let mut ledger = Ledger::default();
    for index in 0..MOST_SETUPS + 300 {
        ledger.observe(&step(index as f64, &index.to_string(), Step::Staged));
    }
    for index in 0..MOST_UNTIED + 300 {
        let pod = PodName { name: index.to_string(), ..db() };
        ledger
            .observe(&Record { time: at(0.0), line: Line::Pair { pod, volume: "pv".into(), ended: false } });
    }
    assert_eq!((ledger.len(), ledger.untied.len()), (MOST_SETUPS, MOST_UNTIED));
    assert!(ledger.latest(&key("0")).is_none() && ledger.directory.name(&"0".into()).is_none());
}

fn any_record() -> impl Strategy<Value = Record> {
    (-2000.0..2000.0, prop::sample::select(&["u1", "u2"][..]), 0..20usize).prop_map(
        |(seconds, uid, kind): (f64, _, _)| {
            use Step::*;
            let refused = |root| Refused {
                count: u64::MAX,
                span: Duration::from_secs_f64(f64::sin(seconds).abs() * 50.0),
                cause: Refusal::Other,
                root,
            };
            let failed = |chown_aborted| Failed { chown_aborted, cause: String::new() };
            let steps = [
                AttachStarted,
                MountStarted,
                Attached,
                Staged,
                ChownSkipped,
                ChownStarted,
                ChownSlow,
                Processed(3),
                Succeeded,
            ];
            let steps = steps.into_iter().chain([false, true].map(refused)).chain([false, true].map(failed));
            let others = [
                Line::KubeletStarted,
                Line::Delegated { driver: "driver".into() },
                Line::PodStarted { pod: db() },
                Line::UnmountStarted { pod: uid.into(), unique_name: UNIQUE.into() },
            ];
            let records = (steps.map(|kind| step(seconds, uid, kind)))
                .chain(others.map(|line| Record { time: at(seconds), line }))
                .chain([false, true].map(|ended| pair(seconds, ended)));
            Vec::from_iter(records).into_iter().cycle().nth(kind).unwrap()
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_records_give_no_negative_span_and_leave_nothing(records in prop::collection::vec(any_record(), 0..60)) {
        for Replayed { setup, .. } in Ledger::replay(&records) {
            let Phases { attach, stage, publish, total } = setup.phases(setup.chown_seconds());
            let spans = [attach, stage, publish, total, setup.seconds(), setup.chown_lower_bound(), setup.chown_upper_bound()];
            prop_assert!(spans.into_iter().flatten().all(|seconds| seconds >= 0.0), "{setup:?}");
        }
        let mut ledger = ledger(&records);
        ledger.name_pod(&"u3".into(), "ns", "db-0");
        prop_assert!(ledger.len() <= 3);
        ledger.retain(|_, _| false);
        ledger.forget_pod(&"u3".into());
        prop_assert!(ledger.slots.is_empty() && ledger.directory.is_empty() && ledger.watched.is_empty() && ledger.mounting.is_empty());
    }

    #[test]
    fn lines_read_again_change_nothing(upto in 0..=7usize, again in prop::collection::vec(0..7usize, 0..10)) {
        let lines = slow_setup();
        let repeats = again.into_iter().filter(|index| *index < upto).map(|index| lines[index].clone());
        let repeated = [&lines[..upto], &Vec::from_iter(repeats), &lines[upto..]].concat();
        prop_assert_eq!(attempts(&repeated), attempts(&lines));
    }

    #[test]
    fn lost_or_shuffled_lines_never_give_a_wrong_figure(
        lines in prop::sample::subsequence(slow_setup().to_vec(), 0..=7).prop_shuffle(),
    ) {
        for setup in attempts(&lines) {
            prop_assert!(setup.chown_seconds().is_none_or(|seconds| seconds == 40.0));
            prop_assert!(setup.chown_lower_bound().is_none_or(|seconds| seconds <= 40.0));
            prop_assert!(setup.chown_upper_bound().is_none_or(|seconds| seconds >= 40.0));
        }
    }
}

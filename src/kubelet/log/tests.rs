use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::saved::Reader;
use super::*;
use crate::time::Time;

const ROOT: &str = "/var/lib/kubelet/pods/u1/volumes/kubernetes.io~csi/pv/mount";
const SUBJECT: &str =
    r#"for volume "pv" (UniqueName: "kubernetes.io/csi/d^nfs://h/a#b::c") pod "db-0" (UID: "u1") "#;
const RETRY: &str = r#"Operation for "{volumeName:kubernetes.io/csi/d^v podName: nodeName:}" failed. No retries permitted until 2027-01-02 10:00:01 +0000 UTC m=+9.1 (durationBeforeRetry 500ms). Error: "#;

fn at(text: &str) -> Time {
    text.parse::<jiff::Timestamp>().unwrap().into()
}

fn now() -> Time {
    at("2027-01-02T10:00:00.5Z")
}

fn klog(body: &str) -> String {
    format!("I0102 10:00:00.000000    1234 some_file.go:1] {body}")
}

fn parse(line: &str) -> Parsed {
    Parser::saved(now()).parse(line, Origin::default())
}

fn line(body: &str) -> Option<Line> {
    let Parsed::Record(record) = parse(&klog(body)) else { return None };
    Some(record.line)
}

fn step(body: &str) -> Option<Step> {
    let Line::Step { key, step, .. } = line(body)? else { return None };
    assert_eq!((key.pod.0.as_str(), key.volume.as_str()), ("u1", "pv"));
    Some(step)
}

fn succeeded() -> String {
    klog(&format!("MountVolume.SetUp succeeded {SUBJECT}"))
}

fn aborted(name: &str) -> String {
    format!(
        "{RETRY}MountVolume.SetUp failed {SUBJECT}: applyFSGroup failed for vol v: lstat {ROOT}/{name}: no such file or directory"
    )
}

/// A message of each kind, as 1.20 and as later kubelets word it.
fn messages() -> Vec<(String, Step)> {
    let refused = |root| Step::Refused { count: 1, span: Duration::ZERO, cause: Refusal::NotPermitted, root };
    let failed = |chown_aborted, cause: &str| Step::Failed { chown_aborted, cause: cause.into() };
    let gone = "no such file or directory";
    let local = "/k/pods/u1/volumes/kubernetes.io~local-volume/pv";
    let mut all = vec![
        (format!("Setting volume ownership for {ROOT} and fsGroup set. If the volume"), Step::ChownSlow),
        (
            "Setting volume ownership for u1/volumes/kubernetes.io~csi/pv/mount, processed 7 files.".into(),
            Step::Processed(7),
        ),
        (format!("skipping permission and ownership change for volume {ROOT}"), Step::ChownSkipped),
        (format!("perform recursive ownership change for {ROOT}"), Step::ChownStarted),
        (format!("expected group ownership of volume {ROOT} did not match with: 0"), Step::ChownStarted),
        (
            format!("performing recursive ownership change on {ROOT} because of mismatching mode"),
            Step::ChownStarted,
        ),
        (
            format!(r#""Skipping permission and ownership change for volume" path="{ROOT}""#),
            Step::ChownSkipped,
        ),
        (
            format!(r#""Expected group ownership of volume did not match with Gid" path="{ROOT}" GID=0"#),
            Step::ChownStarted,
        ),
        (
            format!(
                r#""Performing recursive ownership change on rootDir because of mismatching mode" path="{ROOT}""#
            ),
            Step::ChownStarted,
        ),
        (
            format!(r#""Lchown failed" err="lchown {ROOT}/a: operation not permitted" path="{ROOT}/a""#),
            refused(false),
        ),
        (
            format!(r#""chmod failed" err="chmod {ROOT}: operation not permitted" path="{ROOT}""#),
            refused(true),
        ),
        (format!("Chown failed on {ROOT}/a b: chown {ROOT}/a b: operation not permitted"), refused(false)),
        (
            format!("Chmod failed on {ROOT}: chmod {ROOT}: read-only file system"),
            Step::Refused { count: 1, span: Duration::ZERO, cause: Refusal::ReadOnly, root: true },
        ),
        (aborted("wal/1"), failed(true, gone)),
        (
            format!("{RETRY}{:?}", format!("MountVolume.SetUp failed {SUBJECT}: open {local}/a: {gone}")),
            failed(true, gone),
        ),
        (
            format!("{RETRY}MountVolume.SetUp failed {SUBJECT}: rpc error"),
            failed(false, "SetUp failed: rpc error"),
        ),
        (
            format!("{RETRY}MountVolume.MountDevice failed {SUBJECT}: busy"),
            failed(false, "MountDevice failed: busy"),
        ),
    ];
    for (start, step) in [
        ("operationExecutor.VerifyControllerAttachedVolume started", Step::AttachStarted),
        ("Controller attach succeeded", Step::Attached),
        ("operationExecutor.MountVolume started", Step::MountStarted),
        ("MountVolume.WaitForAttach succeeded", Step::Attached),
        ("MountVolume.MountDevice succeeded", Step::Staged),
        ("MountVolume.SetUp succeeded", Step::Succeeded),
    ] {
        let text = format!("{start} {SUBJECT}");
        all.extend([(format!("{text:?} pod=\"ns/db-0\""), step.clone()), (text, step)]);
    }
    all
}

fn read(text: &[u8]) -> Vec<Record> {
    let mut reader = Reader::new(now(), &[]);
    reader.read(text).unwrap();
    reader.finish().records.into_values().flatten().collect()
}

#[test]
fn every_wording_is_recognised_and_found_by_the_search() {
    for (body, expected) in messages() {
        assert_eq!(step(&body), Some(expected), "{body}");
        assert_eq!(read(format!("{}\n{}", klog("first"), klog(&body)).as_bytes()).len(), 1, "{body}");
    }
}

#[test]
fn lines_without_a_uid_are_recognised_and_found_by_the_search() {
    let pod = PodName { namespace: Some("ns".into()), name: "db-0".into() };
    let pair = |ended| Line::Pair { pod: pod.clone(), volume: "pv".into(), ended };
    let driver = "Driver d supports applying FSGroup (has VOLUME_MOUNT_GROUP node capability). Delegating \
                  FSGroup application to the driver through NodePublishVolume.";
    for (body, expected) in [
        (r#""SetVolumeOwnership starting for volume" pod="ns/db-0" volumeName="pv""#, pair(false)),
        (r#""SetVolumeOwnership succeeded for volume" pod="ns/db-0" volumeName="pv""#, pair(true)),
        (
            r#""Observed pod startup duration" pod="ns/db-0" podStartSLOduration=1"#,
            Line::PodStarted { pod: pod.clone() },
        ),
        ("Starting Kubelet Volume Manager", Line::KubeletStarted),
        (driver, Line::Delegated { driver: "d".into() }),
    ] {
        let records = read(format!("{}\n{}", klog("first"), klog(body)).as_bytes());
        assert_eq!(records, [Record { time: now() - 0.5, line: expected }]);
    }
    let json = r#"{"ts":1798884000000.0,"msg":"SetVolumeOwnership starting for volume\n","pod":{"name":"db-0","namespace":"ns"},"volumeName":"pv"}"#;
    assert_eq!(parse(json), Parsed::Record(Record { time: now() - 0.5, line: pair(false) }));
}

#[test]
fn trivial_volumes_give_no_record() {
    for plugin in ["secret", "configmap", "projected", "downward-api", "empty-dir"] {
        assert_eq!(
            parse(&succeeded().replace("kubernetes.io/csi", &format!("kubernetes.io/{plugin}"))),
            Parsed::Other
        );
        let path = format!("/k/pods/u1/volumes/kubernetes.io~{plugin}/token");
        assert_eq!(line(&format!("Setting volume ownership for {path} and fsGroup set.")), None);
    }
}

#[test]
fn a_file_name_cannot_pose_as_the_root_or_as_another_volume() {
    let other = "/k/pods/u2/volumes/kubernetes.io~fc/x";
    for name in [format!(r#"a" path="{other}"#), ": x".into(), other.into(), r"a\".into()] {
        let path = format!("{ROOT}/{name}");
        let error = format!("lchown {path}: operation not permitted");
        for body in [
            format!(r#""Lchown failed" err={error:?} path={path:?}"#),
            format!("Lchown failed on {path}: {error}"),
        ] {
            assert!(matches!(step(&body), Some(Step::Refused { root: false, .. })), "{body}");
        }
    }
}

#[test]
fn the_rest_of_a_message_is_not_an_entry() {
    let forged_pid = succeeded().replace("1234", "4321");
    let forged_time = succeeded().replace("10:00:00", "10:07:00");
    let arrives = |writer, delay| Origin { received: Some(now() + delay), writer };
    for (head, tail) in
        [("Probe said: ", &forged_pid), (&aborted("x"), &forged_pid), (&aborted("x"), &forged_time)]
    {
        for writer in [None, Some(1), Some(1234)] {
            let mut parser = Parser::live();
            parser.parse(&klog(head), arrives(writer, 0.0));
            assert_eq!(parser.parse(tail, arrives(writer, 0.001)), Parsed::Foreign);
            assert_eq!(parser.parse(&format!("\t{}", succeeded()), arrives(writer, 0.001)), Parsed::Foreign);
            assert!(matches!(parser.parse(&succeeded(), arrives(writer, 0.002)), Parsed::Record(_)));
        }
    }
    assert_eq!(read(klog(&aborted(&format!("x\n{forged_pid}\n"))).as_bytes()).len(), 1);
}

#[test]
fn a_restarted_kubelet_is_believed() {
    let mut parser = Parser::live();
    parser.parse(&klog(&aborted("x")), Origin { received: Some(now()), writer: Some(1) });
    let later = Origin { received: Some(now() + 5.0), writer: Some(1) };
    assert!(matches!(parser.parse(&succeeded().replace("1234", "4321"), later), Parsed::Record(_)));
}

#[test]
fn a_live_stamp_gets_its_zone_from_the_arrival_and_yields_to_it_when_far_off() {
    let time = |received| match Parser::live()
        .parse(&succeeded(), Origin { received: Some(at(received)), writer: None })
    {
        Parsed::Record(record) => record.time,
        other => panic!("{other:?}"),
    };
    assert_eq!(time("2027-01-02T10:00:40Z"), at("2027-01-02T10:00:00Z"));
    assert_eq!(time("2027-01-02T04:15:01Z"), at("2027-01-02T04:15:00Z"));
    assert_eq!(time("2027-05-01T08:00:00Z"), at("2027-05-01T08:00:00Z"));
}

#[test]
fn a_saved_log_crosses_new_year_in_either_order_and_may_start_on_a_leap_day() {
    let span = |times: [&str; 2]| {
        let records =
            read(times.map(|time| succeeded().replace("0102 10:00:00", time)).join("\n").as_bytes());
        records[1].time - records[0].time
    };
    assert_eq!(span(["1231 23:59:50", "0101 00:00:10"]), 20.0);
    assert_eq!(span(["0101 00:00:10", "1231 23:59:50"]), 20.0);
    assert_eq!(span(["0229 23:59:59", "0301 00:00:00"]), 1.0);
}

#[test]
fn a_flood_becomes_a_few_records_that_keep_its_count_and_ends() {
    let key = SetupKey { pod: "u1".into(), volume: "pv".into() };
    let (mut coalescer, mut records) = (Coalescer::default(), Vec::new());
    for index in 0..=100_000 {
        let time = now() + f64::from(index) / 50_000.0;
        let step = Step::Refused {
            count: 1,
            span: Duration::ZERO,
            cause: Refusal::ReadOnly,
            root: index == 100_000,
        };
        coalescer.push(Record::step(time, key.clone(), step), &mut |record| records.push(record));
    }
    let steps = records.iter().map(|record| match record.line {
        Line::Step { step: Step::Refused { count, span, root, .. }, .. } => {
            (count, record.time - span.as_secs_f64() - now(), root)
        }
        _ => unreachable!(),
    });
    let slices = [0.0, 0.5, 1.0, 1.5].map(|first| (25_000, first, false));
    assert_eq!(Vec::from_iter(steps), [&slices[..], &[(1, 2.0, true)]].concat());
}

#[test]
fn a_line_longer_than_a_block_is_passed_over() {
    let long = format!("{} {}", klog(&"x".repeat(1 << 20)), succeeded().replace("u1", "u2"));
    assert_eq!(read(format!("{long}\n{}\n", succeeded()).as_bytes()), read(succeeded().as_bytes()));
}

fn any_line() -> impl Strategy<Value = String> {
    prop::sample::select(messages()).prop_map(|(body, _)| klog(&body))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_line_cut_anywhere_names_the_same_set_up_or_none(line in any_line(), cut: prop::sample::Index) {
        let cut = format!("{}>", &line[..cut.index(line.len())]);
        if let Parsed::Record(Record { line: Line::Step { key, names, .. }, .. }) = parse(&cut) {
            // A path that ends a line gives no sign of being cut, but a `>` is in no name.
            prop_assert_eq!(key, SetupKey { pod: "u1".into(), volume: "pv".into() });
            prop_assert!(names.and_then(|names| names.pod.namespace).is_none_or(|namespace| namespace == "ns"));
        }
    }

    #[test]
    fn a_line_quoted_in_another_is_no_record(line in any_line(), before in "[ -~]{0,20}") {
        let syslog = "Jan  2 10:00:00 node kubelet[1234]: ";
        for outer in [
            klog(&format!("\"Probe failed\" output={:?}", format!("{before}\n{line}"))),
            klog(&format!("Probe failed: {before}{line}")),
            format!("{}\n\t{before}{line}\n >", klog("\"Probe failed\" output=<")),
            format!("{syslog}\t{before}{line}"),
            format!("{syslog}        {before}{line}"),
            format!("Jan  2 10:00:00 node sshd[7]: {before}{line}"),
        ] {
            prop_assert_eq!(read(outer.as_bytes()), [], "{}", outer);
        }
    }

    #[test]
    fn a_damaged_line_never_panics(line in any_line(), at: prop::sample::Index, damage in "\\PC{0,4}|[\"\\\\{ :]{1,3}") {
        let at = at.index(line.len());
        let damaged = [&line[..at], &damage, &line[at + 1..]].concat();
        prop_assert!(read(damaged.as_bytes()).len() <= 1);
    }
}

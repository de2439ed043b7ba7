use std::collections::BTreeSet;

use super::*;
use crate::kubelet::ownership::ChangePolicy;
use crate::kubelet::refusal::Refusal;
use crate::tracker::node::world::{MOUNT, Setting, Trouble, World};
use crate::volume::trail::fake::at;

fn drafts(report: &NodeReport, wall: f64) -> Vec<Draft> {
    standing(report, at(wall), |_| Some(at(0.0)))
}

fn report(seconds: f64, now: f64) -> NodeReport {
    World::with_walk(Setting::default(), seconds).run(now).tracker.report(at(now))
}

#[test]
fn a_running_chown_is_announced_in_its_first_seconds_if_it_will_be_slow() {
    let [draft] = &drafts(&report(300.0, MOUNT + 6.3), 0.0)[..] else { panic!("one event expected") };
    assert_eq!(
        draft.note,
        "The kubelet is changing the group of 601 entries on claim \"data\" (fsGroup 1000): 2% done after \
         5.8s, about 4m54s left. Containers start when it ends; deleting the pod does not stop it."
    );
    assert_eq!(drafts(&report(6.0, MOUNT + 5.0), 0.0), []);
}

#[test]
fn progress_events_slow_down_but_one_is_always_under_an_hour_old() {
    let steps: Vec<_> = (0..40 * 3600).map(|second| step(second.into())).collect();
    let lengths: Vec<_> = steps.chunk_by(|a, b| a == b).map(<[u32]>::len).collect();
    assert_eq!(lengths[..9], [15, 15, 30, 60, 120, 240, 480, 960, 1920]);
    assert!(steps.is_sorted() && lengths.iter().all(|&seconds| seconds < 3600));
}

#[test]
fn a_warning_keeps_its_name_until_it_is_renewed() {
    let report = report(20.0, 60.0);
    let on_pod =
        |wall: u32| drafts(&report, wall.into()).into_iter().find(|it| it.regarding.kind == "Pod").unwrap();
    let names: Vec<_> = (0..180).map(|minute| on_pod(minute * 60).name()).collect();
    assert_eq!(names.chunk_by(|a, b| a == b).map(<[String]>::len).collect::<Vec<_>>(), [50, 50, 50, 30]);
    assert_eq!(on_pod(0).reason, Reason::PredictedSlow);
}

#[test]
fn an_events_name_is_the_same_in_every_release() {
    // The first 16 digits of the SHA-256 of "db\npv\nChownPredictedSlow\n0".
    assert_eq!(drafts(&report(20.0, 60.0), 0.0)[0].name(), "db.01c6cafee698ab87");
}

#[test]
fn an_event_during_a_hang_says_so_and_gives_no_time_left() {
    let mut world = World::new(Setting::default());
    world.start("db", ChangePolicy::Always, 20.0, Trouble::Hang { at: 0.25, seconds: 60.0 });
    let [before, during] =
        [4.0, 9.0].map(|now| drafts(&world.run(MOUNT + now).tracker.report(at(MOUNT + now)), 0.0).remove(0));
    assert!(during.note.contains("the storage hangs") && !during.note.contains(" left"), "{}", during.note);
    assert_ne!(before.name(), during.name());
}

#[test]
fn a_chown_that_is_not_confirmed_raises_no_warning() {
    let mut report = report(20.0, 60.0);
    report.volumes[0].pods[0].next_start = NextStart::RootMismatch;
    assert_eq!(drafts(&report, 0.0).len(), 3);
    report.volumes[0].pods[0].confirmed = false;
    assert_eq!(drafts(&report, 0.0), []);
}

#[test]
fn events_fit_the_apis_limits_and_keep_their_advice_for_the_longest_names() {
    let long = |letter: &str| format!("{}-.{}", letter.repeat(198), letter.repeat(53));
    let mut report = report(20.0, 60.0);
    let volume = &mut report.volumes[0];
    (volume.claim, volume.driver, volume.refusal) =
        (Some(long("c")), "d".repeat(63), Some(Refusal::ReadOnly));
    let pod = &mut volume.pods[0];
    (pod.name, pod.next_start) = (long("p"), NextStart::RootMismatch);
    (pod.workload.kind, pod.workload.name) = ("K\n".repeat(400), "é\x1b".repeat(400));
    let rival = PodReport { uid: "other".into(), fs_group: Some(7), ..pod.clone() };
    volume.pods.push(rival);
    let drafts = drafts(&report, 0.0);
    assert_eq!(drafts.iter().map(Draft::name).collect::<BTreeSet<_>>().len(), 7);
    for draft in drafts {
        let event = draft.event(&long("n"), at(0.0));
        let (name, note) = (event.metadata.name.unwrap(), event.message.unwrap());
        assert!(name.len() <= 253 && !name.contains("-.") && !name.contains(".."), "{name}");
        assert!(note == draft.note && !note.contains(char::is_control), "{note}");
        assert!(event.reporting_instance.unwrap().len() <= 128);
    }
}

use super::*;
use crate::cluster::node::Binding;
use crate::cluster::pod::{PodVolume, VolumeSource};
use crate::cluster::storage::Storage;
use crate::cluster::workload::Workload;

fn uid() -> PodUid {
    PodUid("db".into())
}

fn workload(kind: &str) -> Workload {
    Workload { kind: kind.into(), name: "db".into() }
}

/// A ReplicaSet's pod with two claims.
fn question() -> Question {
    let volume = |name: &str| PodVolume {
        name: name.into(),
        source: VolumeSource::Claim(name.into()),
        read_only: false,
        is_used: true,
    };
    let volumes = vec![volume("data"), volume("wal")];
    Question { namespace: "shop".into(), owner: workload("ReplicaSet"), volumes }
}

fn resolution(kind: &str, volumes: &[&str]) -> Resolution {
    let storage = Storage::of(&Default::default());
    let binding = |name: &&str| Binding {
        name: name.to_string(),
        volume: (*name).into(),
        claim: None,
        storage: storage.clone(),
        read_only: false,
        census: None,
    };
    Resolution {
        workload: workload(kind),
        bindings: volumes.iter().map(binding).collect(),
        kubelet_minor: None,
    }
}

fn found(volumes: &[&str]) -> Option<Answer> {
    let partial = volumes.len() < question().volumes.len();
    Some(Answer { resolution: resolution("Deployment", volumes), partial, error: None })
}

/// The requests for the workload and for the other volumes failed.
fn failed_after(volumes: &[&str]) -> Option<Answer> {
    let error = kube::Error::Service("connection refused".into());
    Some(Answer { resolution: resolution("ReplicaSet", volumes), partial: true, error: Some(error) })
}

/// One pod's look-up, and a clock that moves only to reach its next try.
struct Scene {
    lookups: Lookups,
    now: Instant,
}

impl Scene {
    fn new() -> Self {
        let mut scene = Self { lookups: Lookups::default(), now: Instant::now() };
        scene.lookups.open(uid(), question(), scene.now);
        scene
    }

    fn pause(&self) -> Duration {
        self.lookups.next_due().expect("a try is due") - self.now
    }

    fn ask(&mut self) {
        self.now += self.pause();
        self.lookups.take_due(self.now).expect("its time has come");
    }

    fn try_once(&mut self, answer: Option<Answer>) -> Option<Resolution> {
        self.ask();
        self.lookups.answered(&uid(), answer, self.now)
    }
}

#[test]
fn a_whole_answer_ends_the_look_up_and_its_failure() {
    let mut scene = Scene::new();
    assert_eq!(scene.try_once(None), None);
    assert!(scene.lookups.has_failed());
    assert_eq!(scene.try_once(found(&["data", "wal"])), Some(resolution("Deployment", &["data", "wal"])));
    assert!(!scene.lookups.has_failed());
    assert_eq!(scene.lookups.next_due(), None);
}

#[test]
fn an_unbound_claim_is_asked_for_ever_more_rarely_and_a_failure_stays_frequent() {
    let mut scene = Scene::new();
    for _ in 0..20 {
        scene.try_once(found(&[]));
    }
    assert!((LONGEST_PAUSE_WHILE_UNBOUND / 2..=LONGEST_PAUSE_WHILE_UNBOUND).contains(&scene.pause()));
    assert!(!scene.lookups.has_failed());
    for _ in 0..20 {
        scene.try_once(failed_after(&[]));
    }
    assert!((LONGEST_PAUSE_AFTER_FAILURE / 2..=LONGEST_PAUSE_AFTER_FAILURE).contains(&scene.pause()));
}

#[test]
fn the_apis_return_hastens_only_what_failed() {
    let mut scene = Scene::new();
    scene.try_once(found(&[]));
    scene.lookups.retry_failed(scene.now);
    assert!(!scene.pause().is_zero());
    scene.try_once(failed_after(&[]));
    scene.lookups.retry_failed(scene.now);
    assert!(scene.pause().is_zero());
}

#[test]
fn a_deleted_pod_gets_its_first_try_and_no_other() {
    let mut untried = Scene::new();
    untried.lookups.pod_deleted(&uid());
    assert!(untried.try_once(found(&["data"])).is_some());
    assert_eq!(untried.lookups.next_due(), None);

    let mut tried = Scene::new();
    tried.try_once(None);
    tried.lookups.pod_deleted(&uid());
    assert_eq!(tried.lookups.next_due(), None);
    assert!(!tried.lookups.has_failed());
}

#[test]
fn only_a_few_are_asked_at_once() {
    let (mut lookups, now) = (Lookups::default(), Instant::now());
    for pod in 0..=CONCURRENT {
        lookups.open(PodUid(pod.to_string()), question(), now);
    }
    let asked: Vec<_> = std::iter::from_fn(|| lookups.take_due(now)).collect();
    assert_eq!(asked.len(), CONCURRENT);
    lookups.answered(&asked[0].0, found(&["data", "wal"]), now);
    assert!(lookups.take_due(now).is_some());
}

#[test]
fn a_pod_is_hastened_once_for_each_of_its_volumes() {
    let mut scene = Scene::new();
    let mut hastened = Vec::new();
    for _ in 0..4 {
        scene.try_once(found(&[]));
        scene.lookups.mounted(&uid(), scene.now);
        hastened.push(scene.pause().is_zero());
    }
    assert_eq!(hastened, [true, true, false, false]);
}

#[test]
fn a_mount_during_a_try_brings_the_next_at_once() {
    let mut scene = Scene::new();
    scene.ask();
    scene.lookups.mounted(&uid(), scene.now);
    assert_eq!(scene.lookups.next_due(), None);
    scene.lookups.answered(&uid(), found(&[]), scene.now);
    assert!(scene.pause().is_zero());
}

#[test]
fn a_failed_try_adds_to_what_earlier_ones_found() {
    let mut scene = Scene::new();
    let mut first = found(&["data"]).unwrap();
    first.resolution.kubelet_minor = Some(34);
    let known = scene.try_once(Some(first));
    assert_eq!(scene.try_once(failed_after(&[])), known);
    assert_eq!(scene.try_once(failed_after(&["data"])), known);
    let both = Resolution { kubelet_minor: Some(34), ..resolution("Deployment", &["wal", "data"]) };
    assert_eq!(scene.try_once(failed_after(&["wal"])), Some(both));
}

//! Turns the events of a watch on pods into updates and look-ups.

use std::collections::HashSet;

use k8s_openapi::api::core::v1;
use kube::runtime::watcher::Event;
use tokio::time::Instant;

use super::lookups::Lookups;
use super::resolve::Question;
use super::{CensusWish, PodFacts, Stage, Update};
use crate::cluster::pod::{Phase, Pod};
use crate::cluster::slim;
use crate::kubelet::paths::PodUid;

#[derive(Default)]
pub struct Pods {
    known: HashSet<PodUid>,
    /// Known pods that the list under way has not shown yet.
    unlisted: HashSet<PodUid>,
    pub lookups: Lookups,
}

impl Pods {
    pub fn apply(&mut self, event: Event<v1::Pod>, now: Instant, sink: &impl Fn(Update)) {
        match event {
            Event::Init => self.unlisted.clone_from(&self.known),
            Event::InitApply(pod) | Event::Apply(pod) => self.update(&pod, now, sink),
            Event::Delete(pod) => self.delete(uid_of(&reduced(&pod)), sink),
            Event::InitDone => {
                for uid in std::mem::take(&mut self.unlisted) {
                    self.delete(uid, sink);
                }
                self.lookups.retry_failed(now);
                sink(Update::Listed);
            }
        }
    }

    fn update(&mut self, whole: &v1::Pod, now: Instant, sink: &impl Fn(Update)) {
        let pod = reduced(whole);
        let volumes: Vec<_> = pod.mounted().cloned().collect();
        if volumes.is_empty() {
            return;
        }
        let (uid, stage) = (uid_of(&pod), stage_of(&pod));
        self.unlisted.remove(&uid);
        // A node may hold thousands of finished Job pods, whose volumes are long gone.
        if stage == Stage::Finished && !self.known.contains(&uid) {
            return;
        }
        if self.known.insert(uid.clone()) {
            let question =
                Question { namespace: pod.namespace().into(), owner: pod.header.workload("Pod"), volumes };
            self.lookups.open(uid.clone(), question, now);
        }
        let facts = PodFacts {
            namespace: pod.header.namespace,
            name: pod.header.name,
            created: pod.header.created.unwrap_or_default(),
            request: pod.request,
            stage,
            ready_since: pod.ready_since,
            writers: pod.writers,
            stated: pod.stated,
            census: CensusWish::of(&whole.metadata),
        };
        sink(Update::Pod(uid, facts));
    }

    fn delete(&mut self, uid: PodUid, sink: &impl Fn(Update)) {
        if self.known.remove(&uid) {
            self.lookups.pod_deleted(&uid);
            sink(Update::Deleted(uid));
        }
    }
}

fn reduced(whole: &v1::Pod) -> Pod {
    slim::narrow::<slim::Pod>(whole).into()
}

fn uid_of(pod: &Pod) -> PodUid {
    pod.uid().unwrap_or_default().into()
}

fn stage_of(pod: &Pod) -> Stage {
    match pod.phase {
        _ if pod.is_terminating() => Stage::Deleted,
        Phase::Succeeded | Phase::Failed => Stage::Finished,
        Phase::Running => Stage::Running,
        Phase::Pending => Stage::Pending,
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use kube::ResourceExt;
    use serde_json::json;

    use super::*;

    fn pod(uid: &str, phase: &str) -> v1::Pod {
        let spec = json!({
            "containers": [{"name": "app", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        });
        let pod = json!({"metadata": {"name": "db", "uid": uid}, "spec": spec, "status": {"phase": phase}});
        serde_json::from_value(pod).unwrap()
    }

    /// The news of single pods that these events give.
    fn told(events: impl IntoIterator<Item = Event<v1::Pod>>) -> Vec<String> {
        let lines = RefCell::new(Vec::new());
        let sink = |update| match update {
            Update::Pod(uid, facts) => lines.borrow_mut().push(format!("{uid} {:?}", facts.stage)),
            Update::Deleted(uid) => lines.borrow_mut().push(format!("{uid} gone")),
            _ => {}
        };
        let mut pods = Pods::default();
        for event in events {
            pods.apply(event, Instant::now(), &sink);
        }
        lines.into_inner()
    }

    #[test]
    fn a_pod_that_a_new_list_lacks_is_gone() {
        let before = [Event::Apply(pod("a", "Running")), Event::Apply(pod("b", "Pending"))];
        let list = [Event::Init, Event::InitApply(pod("b", "Running")), Event::InitDone];
        assert_eq!(told(before.into_iter().chain(list)), ["a Running", "b Pending", "b Running", "a gone"]);
    }

    #[test]
    fn a_finished_pod_matters_only_if_it_was_seen_before() {
        let pods = [pod("old", "Succeeded"), pod("job", "Running"), pod("job", "Failed")];
        assert_eq!(told(pods.map(Event::Apply)), ["job Running", "job Finished"]);
    }

    #[test]
    fn a_mirror_pod_has_its_static_pods_uid_but_cannot_take_another_pods() {
        for (annotation, expected) in [("0a1b", "0a1b"), ("other-pod", "own-uid")] {
            let mut mirror = pod("own-uid", "Running");
            mirror.annotations_mut().insert("kubernetes.io/config.mirror".into(), annotation.into());
            assert_eq!(uid_of(&reduced(&mirror)).0, expected);
        }
    }
}

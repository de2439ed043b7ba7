//! The agent's work for each observation and each scrape, on a node with 500 volumes.

use std::collections::BTreeMap;
use std::hint::black_box;

use chownwatch::agent::metrics::{Metrics, Sources};
use chownwatch::agent::sandbox::Confinement;
use chownwatch::cluster::node::{Binding, BoundClaim, PodFacts, Resolution, Stage, Update};
use chownwatch::cluster::storage::{GroupRequest, Storage};
use chownwatch::cluster::workload::Workload;
use chownwatch::kubelet::ownership::Plugin;
use chownwatch::kubelet::paths::VolumePath;
use chownwatch::time::{Steady, Time, Window};
use chownwatch::tracker::node::{Observation, Settings, Tracker};
use criterion::{Criterion, criterion_group, criterion_main};

fn node(now: Steady) -> Tracker {
    let mut tracker = Tracker::new(Settings {
        node: "node".into(),
        kubelet_root: "/kubelet".into(),
        slow_threshold: 10.0,
        rest: 60.0,
        has_api: true,
        reads_ahead: true,
        ..Settings::default()
    });
    let path =
        |n| VolumePath::parse(&format!("{n:036}/volumes/kubernetes.io~local-volume/pvc-{n:036}")).unwrap().0;
    let paths: Vec<_> = (0..500).map(path).collect();
    let mut tell = |update| tracker.observe(Observation::Cluster(update), now);
    tell(Update::Drivers(BTreeMap::new()));
    for (n, VolumePath { key, .. }) in paths.iter().enumerate() {
        let request = GroupRequest { fs_group: Some(1000), ..GroupRequest::default() };
        let (namespace, name) = (format!("team-{}", n % 20), format!("database-{n}"));
        let workload = Workload { kind: "StatefulSet".into(), name: name.clone() };
        let driver = "kubernetes.io/local-volume".into();
        let storage = Storage {
            driver,
            plugin: Plugin::Local,
            class: Some("fast".into()),
            block: false,
            shared: false,
        };
        let claim =
            Some(BoundClaim { name: format!("data-{name}"), uid: key.pod.0.clone(), disposable: false });
        let bindings = vec![Binding {
            name: "data".into(),
            volume: key.volume.clone(),
            claim,
            storage,
            read_only: false,
            census: None,
        }];
        tell(Update::Pod(
            key.pod.clone(),
            PodFacts {
                ready_since: None,
                writers: Vec::new(),
                stated: Vec::new(),
                namespace,
                name,
                created: Time::now(),
                request,
                stage: Stage::Running,
                census: None,
            },
        ));
        tell(Update::Resolved(key.pod.clone(), Resolution { workload, bindings, kubelet_minor: None }));
    }
    tracker.observe(Observation::Mounts(paths, Window::at(now)), now);
    tracker
}

fn benches(criterion: &mut Criterion) {
    let now = Steady::now();
    let mut tracker = node(now);
    tracker.probes(now);
    criterion.bench_function("tracker: one turn", |bencher| {
        bencher.iter(|| {
            black_box((
                tracker.probes(now),
                tracker.requests(now).len(),
                tracker.notices(now),
                tracker.next_due(now),
            ))
        });
    });
    criterion.bench_function("tracker: report", |bencher| bencher.iter(|| tracker.report(now)));

    let mut report = tracker.report(now);
    for (volume, n) in report.volumes.iter_mut().zip(1..) {
        let seconds = Some(n as f64 / 7.0);
        (volume.entries, volume.predicted_seconds, volume.full_chown_seconds) =
            (Some(n * 997), seconds, seconds);
        (volume.predicted_low_seconds, volume.predicted_high_seconds) = (seconds, seconds);
    }
    let mut metrics = Metrics::new(Confinement { landlock: true, seccomp: true });
    metrics.keep_workloads(&report, now);
    let sources = Sources { log: Some(true), api: true, volumes: true, watches: true };
    criterion.bench_function("metrics: render", |bencher| {
        bencher.iter_batched(
            || report.clone(),
            |report| metrics.render(report, sources),
            criterion::BatchSize::SmallInput,
        );
    });
}

criterion_group!(agent, benches);
criterion_main!(agent);

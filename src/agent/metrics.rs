//! The Prometheus metrics. Counters and histograms live here; gauges are drawn from a report at each
//! scrape, so their series vanish with their volume.

mod gauges;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::{EncodeLabelSet, prometheus_text};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use rustix::time::{ClockId, clock_gettime};

use super::sandbox::Confinement;
use crate::cluster::workload::Workload;
use crate::report::{Evidence, NodeReport, PodReport, Walker};
use crate::time::Steady;
use crate::tracker::node::{Notice, Occasion};
use crate::tracker::walk::Ending;

const BUCKETS: [f64; 16] = [
    0.1, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0, 7200.0, 21_600.0,
    86_400.0,
];

/// Seconds for which a workload's counter outlives its last pod here: several scrapes at any usual interval.
const WORKLOAD_LIFE: f64 = 300.0;

#[derive(Clone, Copy, Debug)]
pub struct Sources {
    /// `None` when it is turned off.
    pub log: Option<bool>,
    pub api: bool,
    pub volumes: bool,
    pub watches: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, EncodeLabelSet)]
struct WorkloadLabels {
    namespace: String,
    workload_kind: String,
    workload: String,
    walker: &'static str,
}

type Label<V = &'static str> = [(&'static str, V); 1];

pub struct Metrics {
    confinement: Confinement,
    chowns: Family<Label<String>, Histogram>,
    setups: Family<Label, Histogram>,
    /// The seconds that each workload has lost, and when it last had a pod.
    lost: BTreeMap<WorkloadLabels, (f64, Steady)>,
    saved: Counter<f64, AtomicU64>,
    events: Family<Label, Counter>,
}

impl Metrics {
    pub fn new(confinement: Confinement) -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(BUCKETS);
        let metrics = Self {
            confinement,
            chowns: Family::new_with_constructor(histogram),
            setups: Family::new_with_constructor(histogram),
            lost: BTreeMap::new(),
            saved: Counter::default(),
            events: Family::default(),
        };
        // `rate` and `increase` miss the first step of a series that does not start at 0.
        for phase in ["attach", "stage", "publish", "total"] {
            drop(metrics.setups.get_or_create(&[("phase", phase)]));
        }
        for result in ["created", "duplicate", "dropped"] {
            drop(metrics.events.get_or_create(&[("result", result)]));
        }
        metrics
    }

    pub fn record(&mut self, notice: &Notice, now: Steady) {
        match notice {
            Notice::Setup(phases) => {
                let phases = [
                    ("attach", phases.attach),
                    ("stage", phases.stage),
                    ("publish", phases.publish),
                    ("total", phases.total),
                ];
                for (phase, seconds) in
                    phases.into_iter().filter_map(|(phase, seconds)| Some((phase, seconds?)))
                {
                    self.setups.get_or_create(&[("phase", phase)]).observe(seconds);
                }
            }
            Notice::Container(finished) => {
                let walk = &finished.walked.report;
                self.charge(&finished.volume.namespace, &finished.pod, Walker::of(walk), walk.seconds, now);
            }
            // These series have no label for evidence, so a mere bound is kept out of them.
            Notice::Chown(finished) if finished.ended.evidence == Evidence::UpperBound => {}
            Notice::Chown(finished) => {
                let (ended, volume) = (&finished.ended, finished.volume.as_ref());
                self.saved.inc_by(finished.saved.unwrap_or(0.0));
                if ended.ending != Ending::Aborted {
                    let class = volume.and_then(|volume| volume.storage_class.clone()).unwrap_or_default();
                    self.chowns.get_or_create(&[("storage_class", class)]).observe(ended.seconds);
                }
                if let Some((volume, pod)) =
                    volume.zip(finished.pod.as_ref()).filter(|_| finished.occasion == Occasion::Start)
                {
                    self.charge(&volume.namespace, pod, Walker::Kubelet, ended.seconds, now);
                }
            }
        }
    }

    pub fn count_event(&self, result: &'static str) {
        self.events.get_or_create(&[("result", result)]).inc();
    }

    /// Starts the series that a chown may add to at 0, and drops those of workloads long gone.
    pub fn keep_workloads(&mut self, report: &NodeReport, now: Steady) {
        for volume in &report.volumes {
            for pod in &volume.pods {
                pod.container_walks
                    .iter()
                    .for_each(|it| self.charge(&volume.namespace, pod, Walker::of(it), 0.0, now));
            }
            for pod in volume.pods.iter().filter(|pod| pod.fs_group.is_some()) {
                self.charge(&volume.namespace, pod, Walker::Kubelet, 0.0, now);
                let class = volume.storage_class.clone().unwrap_or_default();
                drop(self.chowns.get_or_create(&[("storage_class", class)]));
            }
        }
        self.lost.retain(|_, (_, seen)| now - *seen < WORKLOAD_LIFE);
    }

    fn charge(&mut self, namespace: &str, pod: &PodReport, walker: Walker, seconds: f64, now: Steady) {
        let Workload { kind, name, .. } = pod.workload.clone();
        let labels = WorkloadLabels {
            namespace: namespace.into(),
            workload_kind: kind,
            workload: name,
            walker: walker.as_str(),
        };
        let (lost, seen) = self.lost.entry(labels).or_default();
        (*lost, *seen) = (*lost + seconds, now);
    }

    pub fn render(&self, report: NodeReport, sources: Sources) -> String {
        let mut text = String::with_capacity(8192 + 1400 * report.volumes.len());
        let mut registry = Registry::default();
        let ours = registry.sub_registry_with_prefix("chownwatch");
        ours.register("chown_duration_seconds", "How long finished chowns took", self.chowns.clone());
        let lost = Family::<WorkloadLabels, Counter<f64, AtomicU64>>::default();
        for (labels, (seconds, _)) in &self.lost {
            lost.get_or_create(labels).inc_by(*seconds);
        }
        ours.register("workload_chown_seconds", "Startup time lost to chowns", lost);
        ours.register(
            "read_ahead_saved_seconds",
            "An estimate of the chown time that reading ahead saved",
            self.saved.clone(),
        );
        ours.register(
            "volume_setup_duration_seconds",
            "How long each phase of a set-up took",
            self.setups.clone(),
        );
        ours.register("events", "Kubernetes events by what became of them", self.events.clone());
        let up = [("log", sources.log), ("api", Some(sources.api)), ("volumes", Some(sources.volumes))];
        ours.register("source_up", "Whether a source of evidence can be read", flags("source", up));
        let witnesses = [
            ("stamps", Some(sources.volumes)),
            ("watches", Some(sources.watches)),
            ("log", sources.log.or(Some(false))),
        ];
        ours.register(
            "witness_available",
            "Whether the agent has a witness of chowns",
            flags("witness", witnesses),
        );
        let layers =
            [("landlock", Some(self.confinement.landlock)), ("seccomp", Some(self.confinement.seccomp))];
        ours.register("sandbox_active", "Whether a layer of the sandbox is in force", flags("layer", layers));
        ours.register(
            "build_info",
            "The agent's version",
            flags("version", [(env!("CARGO_PKG_VERSION"), Some(true))]),
        );
        registry.register_collector(Box::new(gauges::Gauges(report)));
        let cpu = clock_gettime(ClockId::ProcessCPUTime);
        let cpu = ConstCounter::new(cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9);
        registry.register("process_cpu_seconds", "CPU time of the agent", cpu);
        if let Some(bytes) = resident_bytes() {
            registry.register(
                "process_resident_memory_bytes",
                "Resident memory of the agent",
                ConstGauge::new(bytes),
            );
        }
        prometheus_text::encode(&mut text, &registry).expect("a String takes any text");
        text
    }
}

fn flags<const N: usize>(
    label: &'static str,
    values: [(&'static str, Option<bool>); N],
) -> Family<Label, Gauge> {
    let family = Family::<Label, Gauge>::default();
    for (value, flag) in values.into_iter().filter_map(|(value, flag)| Some((value, flag?))) {
        family.get_or_create(&[(label, value)]).set(flag.into());
    }
    family
}

fn resident_bytes() -> Option<i64> {
    let pages: i64 = std::fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as i64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tracker::node::world::{Setting, World};
    use crate::volume::trail::fake::at;

    #[test]
    fn the_page_of_a_node_with_one_timed_chown_stays_as_it_is() {
        let report = World::with_walk(Setting::default(), 20.0).run(60.0).tracker.report(at(60.0));
        let mut metrics = Metrics::new(Confinement { landlock: true, seccomp: true });
        metrics.keep_workloads(&report, at(60.0));
        let page =
            metrics.render(report, Sources { log: Some(true), api: true, volumes: true, watches: false });
        let is_steady =
            |line: &&str| !["process_", "chownwatch_build_info"].iter().any(|it| line.starts_with(it));
        let mut lines: Vec<_> =
            page.lines().filter(is_steady).filter(|line| !line.contains("_bucket{")).collect();
        lines.sort_unstable();
        insta::assert_snapshot!(lines.join("\n"));
    }
}

//! The gauges of volumes and running chowns.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use crate::forecast::Basis;
use crate::report::{ChownReport, NextStart, NodeReport, VolumeReport};

/// A gauge's name, its help, and its value if it has one.
type Gauge<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const OF_VOLUMES: [Gauge<VolumeReport>; 11] = [
    ("chownwatch_volume_entries", "Entries in the latest census.", |it| {
        it.entries.map(|entries| entries as f64)
    }),
    (
        "chownwatch_volume_predicted_chown_seconds",
        "What the next start costs, for every walk; 0 if there will be none.",
        |it| it.predicted_seconds,
    ),
    ("chownwatch_volume_predicted_container_chown_seconds", "The part of it that containers take.", |it| {
        Some(it.pods.first()?.container_seconds()).filter(|&seconds| seconds > 0.0)
    }),
    ("chownwatch_volume_predicted_chown_low_seconds", "Low bound of the forecast.", |it| {
        it.predicted_low_seconds
    }),
    ("chownwatch_volume_predicted_chown_high_seconds", "High bound of the forecast.", |it| {
        it.predicted_high_seconds
    }),
    (
        "chownwatch_volume_predicted_chown_without_agent_seconds",
        "An estimate of the next start with nothing reading ahead.",
        |it| it.predicted_without_agent_seconds,
    ),
    (
        "chownwatch_volume_forecast_confirmed",
        "0 if a chown is forecast that the driver may do without.",
        |it| it.predicted_seconds.map(|_| it.confirmed.into()),
    ),
    ("chownwatch_volume_full_chown_seconds", "What a chown would cost if it ran.", |it| {
        it.full_chown_seconds
    }),
    ("chownwatch_volume_last_chown_seconds", "The last chown seen or recovered.", |it| {
        Some(it.last_chown?.seconds)
    }),
    ("chownwatch_volume_policy_ineffective", "1 if OnRootMismatch is set but will not skip.", |it| {
        Some(it.pods.iter().any(|pod| pod.next_start == NextStart::RootMismatch && pod.confirmed).into())
    }),
    ("chownwatch_volume_hung", "1 if the volume has stopped answering.", |it| Some(it.hung.into())),
];

const OF_CHOWNS: [Gauge<ChownReport>; 4] = [
    ("chownwatch_chown_elapsed_seconds", "How long a running chown has taken.", |it| {
        Some(it.elapsed_seconds)
    }),
    ("chownwatch_chown_progress_ratio", "The share of entries that it has visited.", |it| it.progress_ratio),
    ("chownwatch_chown_remaining_seconds", "An estimate of its time left.", |it| it.remaining_seconds),
    ("chownwatch_chown_blocking", "1 if it keeps a pod from starting.", |it| Some(it.blocks_start.into())),
];

type Labels<'a> = Vec<(&'static str, &'a str)>;

#[derive(Debug)]
pub struct Gauges(pub NodeReport);

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let all: Vec<_> = self.0.volumes.iter().map(|volume| (identity(volume), volume)).collect();
        let chowns = all.iter().flat_map(|(labels, volume)| {
            let of_volume = labels.iter().copied().filter(|(name, _)| *name != "pod");
            volume.chowns.iter().map(move |chown| {
                (
                    of_volume
                        .clone()
                        .chain([("pod", &*chown.pod), ("walker", chown.walker.as_str())])
                        .collect(),
                    chown,
                )
            })
        });
        // A deleted pod's chown may still run when its namesake's begins; the older one is shown.
        let chowns = one_for_each_name(chowns.collect(), |chown| Some(chown.elapsed_seconds));
        // Its volume may outlast a claim that has been made anew, too; the costlier one is shown.
        let volumes = one_for_each_name(all, |volume| volume.predicted_seconds);
        let infos: Vec<_> = volumes.iter().map(|(labels, volume)| (info(labels, volume), *volume)).collect();
        let info: Gauge<VolumeReport> =
            ("chownwatch_volume_info", "What a volume's figures rest on.", |_| Some(1.0));
        write(&mut encoder, &OF_VOLUMES, &volumes)?;
        write(&mut encoder, &[info], &infos)?;
        write(&mut encoder, &OF_CHOWNS, &chowns)
    }
}

/// Prometheus refuses a scrape that has a series twice. Of those with the same labels, the greatest stays.
fn one_for_each_name<'a, T>(
    mut series: Vec<(Labels<'a>, &'a T)>,
    size: fn(&T) -> Option<f64>,
) -> Vec<(Labels<'a>, &'a T)> {
    let size = |item| size(item).unwrap_or(-1.0);
    series.sort_by(|(a, first), (b, second)| a.cmp(b).then(size(second).total_cmp(&size(first))));
    series.dedup_by(|(a, _), (b, _)| a == b);
    series
}

fn write<T>(
    encoder: &mut DescriptorEncoder,
    gauges: &[Gauge<T>],
    series: &[(Labels<'_>, &T)],
) -> fmt::Result {
    for (name, help, value) in gauges {
        let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (labels, value) in series.iter().filter_map(|(labels, item)| Some((labels, value(item)?))) {
            metric.encode_family(labels)?.encode_gauge(&value)?;
        }
    }
    Ok(())
}

fn identity(volume: &VolumeReport) -> Labels<'_> {
    let namespace = ("namespace", &*volume.namespace);
    match (&volume.claim, volume.pods.first()) {
        (Some(claim), _) => vec![namespace, ("persistentvolumeclaim", claim)],
        // An inline volume's name is unique only within its pod.
        (None, pod) => vec![namespace, ("volume", &volume.volume), ("pod", pod.map_or("", |pod| &pod.name))],
    }
}

fn info<'a>(identity: &Labels<'a>, volume: &'a VolumeReport) -> Labels<'a> {
    let pod = volume.pods.first();
    let labels = [
        ("basis", volume.basis.map(Basis::as_str)),
        ("method", volume.method.as_deref()),
        ("last_chown_evidence", volume.last_chown.map(|chown| chown.evidence.as_str())),
        ("policy", pod.filter(|pod| pod.fs_group.is_some()).map(|pod| pod.policy.as_str())),
        ("next_start", pod.map(|pod| pod.next_start.as_str())),
        ("container", pod.and_then(|pod| Some(&*pod.costliest_walk()?.container))),
        ("storage_class", volume.storage_class.as_deref()),
        ("driver", Some(&volume.driver)),
        ("workload_kind", pod.map(|pod| &*pod.workload.kind)),
        ("workload", pod.map(|pod| &*pod.workload.name)),
    ];
    identity.iter().copied().chain(labels.map(|(name, value)| (name, value.unwrap_or_default()))).collect()
}

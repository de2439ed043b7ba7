//! The rate of a chown that nobody has timed, from the tree's shape and the storage's latency.
//!
//! The kubelet computes for a moment at each entry, and waits for the storage one request at a time. How many
//! requests a tree takes depends on its filesystem and on how many of its entries are directories.

use super::{Basis, Bounds, Cache, Rate};
use crate::volume::{Census, ColdReads, Filesystem, MOST_READS_AHEAD, Method};

/// The kubelet's own seconds for an entry, with everything cached.
const COMPUTING: f64 = 20e-6;
const COMPUTING_IN_MEMORY: f64 = 7e-6;

/// What stands in for a figure that has not been measured.
const TYPICAL_DIRECTORY_SHARE: f64 = 0.1;
const TYPICAL_DISK_SECONDS: f64 = 0.001;
const TYPICAL_REQUEST_SECONDS: f64 = 0.002;
/// A census is too gentle to find most disks' caps. This is what a cloud disk has by default.
const TYPICAL_READS_A_SECOND: f64 = 3000.0;

/// ext4 reads a block for each directory, and inodes 32 blocks at a time.
const EXT4_ENTRIES_A_READ: f64 = 100.0;
/// xfs and btrfs read about this many inodes at a time, and keep a directory of fewer entries among them.
const CLUSTER_ENTRIES: f64 = 32.0;

/// On a server each entry costs a chown and a chmod, and each directory a listing as well.
const REQUESTS_AN_ENTRY: f64 = 2.0;
/// A listing is a look-up, an open and a read.
const REQUESTS_A_LISTING: f64 = 3.0;

/// With measured inputs a start takes at most this many times the model's time with no agent.
const DISK_SLACK: f64 = 2.0;
/// A server may take far longer over a change, which it must write down, than over the reads of a census.
const SERVER_SLACK: f64 = 10.0;
/// And it takes at least this share of the model's time with everything cached.
const FASTEST_SHARE: f64 = 0.33;

/// Entries a second, slowest and fastest, that users have reported. The slow end of a disk has run out of IOPS.
const REPORTED_ON_DISKS: (f64, f64) = (400.0, 250_000.0);
const REPORTED_ON_SERVERS: (f64, f64) = (20.0, 5000.0);
const REPORTED_IN_MEMORY: (f64, f64) = (50_000.0, 400_000.0);

/// Who is there for the chown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Company {
    Alone,
    /// An agent that reads ahead where the filesystem allows it.
    Reader,
}

/// What is known of a volume.
#[derive(Clone, Copy, Debug)]
pub struct Model<'a> {
    pub filesystem: &'a Filesystem,
    pub census: Option<&'a Census>,
    /// From a census that found the volume cold, which need not be the latest.
    pub cold_reads: Option<ColdReads>,
    /// By the kernel's count for the disk, which serves for a volume that the census found cached.
    pub mean_read_seconds: Option<f64>,
}

/// Seconds for each entry.
struct Cost {
    alone: f64,
    read_ahead: Option<f64>,
    cached: f64,
}

impl Model<'_> {
    pub fn rate(self, company: Company) -> Rate {
        let (cost, slack, (slowest, fastest)) = if self.filesystem.is_in_memory() {
            let cost = Cost { alone: COMPUTING_IN_MEMORY, read_ahead: None, cached: COMPUTING_IN_MEMORY };
            (cost, None, REPORTED_IN_MEMORY)
        } else if self.filesystem.is_local() {
            (self.on_a_disk(), self.disk_seconds().map(|_| DISK_SLACK), REPORTED_ON_DISKS)
        } else {
            (self.on_a_server(), self.cold_reads.map(|_| SERVER_SLACK), REPORTED_ON_SERVERS)
        };
        let (least, most) = (cost.cached * FASTEST_SHARE, cost.alone * slack.unwrap_or(DISK_SLACK));
        let (basis, least, most) = match slack.and(self.directory_share()) {
            Some(_) => (Basis::Modelled, least, most),
            None => (Basis::Assumed, least.min(1.0 / fastest), most.max(1.0 / slowest)),
        };
        let (seconds, cache) = match cost.read_ahead.filter(|_| company == Company::Reader) {
            Some(seconds) => (seconds, Cache::ReadAhead { speed_up: cost.alone / seconds }),
            None => (cost.alone, Cache::Cold),
        };
        let bounds = Bounds { low: least / seconds, high: most / seconds };
        Rate { per_second: 1.0 / seconds, basis, cache, bounds }
    }

    fn directory_share(self) -> Option<f64> {
        let census = self.census.filter(|census| census.method == Method::Traversal)?;
        Some(census.directories as f64 / census.count()? as f64)
    }

    /// What one read takes, if it has been measured.
    fn disk_seconds(self) -> Option<f64> {
        let of_census = self.cold_reads.map(|reads| reads.seconds_each);
        // A wait of the census's may be for an inode and then a block, as on xfs. Both figures err high.
        of_census.into_iter().chain(self.mean_read_seconds).reduce(f64::min).map(|seconds| {
            let cap = self.cold_reads.and_then(|reads| reads.most_a_second);
            cap.map_or(seconds, |cap| seconds.max(1.0 / cap))
        })
    }

    fn on_a_disk(self) -> Cost {
        let directories = self.directory_share().unwrap_or(TYPICAL_DIRECTORY_SHARE);
        let reads = match &*self.filesystem.kind {
            "xfs" => 1.0 / CLUSTER_ENTRIES + directories.min(1.0 / CLUSTER_ENTRIES),
            "btrfs" => 1.0 / CLUSTER_ENTRIES,
            _ => 1.0 / EXT4_ENTRIES_A_READ + directories,
        };
        let latency = self.disk_seconds().unwrap_or(TYPICAL_DISK_SECONDS);
        let cap = self.cold_reads.and_then(|reads| reads.most_a_second).unwrap_or(TYPICAL_READS_A_SECOND);
        let between_reads = (1.0 / cap).max(latency / MOST_READS_AHEAD as f64);
        let alone = COMPUTING + reads * latency;
        // The reader waits while the kubelet computes, so the slower of the two sets the pace.
        let read_ahead = COMPUTING.max(reads * between_reads);
        let is_led = self.filesystem.is_on_blocks() && read_ahead < alone && reads * latency > COMPUTING;
        Cost { alone, read_ahead: is_led.then_some(read_ahead), cached: COMPUTING }
    }

    fn on_a_server(self) -> Cost {
        let directories = self.directory_share().unwrap_or(TYPICAL_DIRECTORY_SHARE);
        let request =
            self.cold_reads.map_or(TYPICAL_REQUEST_SECONDS, |reads| reads.seconds_each / REQUESTS_A_LISTING);
        let alone = COMPUTING + request * (REQUESTS_AN_ENTRY + directories * REQUESTS_A_LISTING);
        Cost { alone, read_ahead: None, cached: alone }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::forecast::Forecast;

    fn filesystem(kind: &str) -> Filesystem {
        Filesystem { kind: kind.into(), ..Filesystem::default() }
    }

    fn forecast(kind: &str, entries: u64, per_directory: u64, reads: Option<(f64, Option<f64>)>) -> Forecast {
        let census = Census { entries, directories: entries / per_directory, ..Census::default() };
        let cold_reads =
            reads.map(|(seconds_each, most_a_second)| ColdReads { count: 1000, seconds_each, most_a_second });
        let model = Model {
            filesystem: &filesystem(kind),
            census: Some(&census),
            cold_reads,
            mean_read_seconds: None,
        };
        model.rate(Company::Reader).forecast(entries)
    }

    #[test]
    fn the_kubelets_times_on_cloud_disks_are_met_within_twofold() {
        for (kind, entries, per_directory, reads, beside, alone) in [
            ("ext4", 200_000, 8, (0.001, None), 5.4, 34.2),
            ("ext4", 800_000, 8, (0.001, None), 26.4, 145.0),
            ("ext4", 300_000, 8, (0.0005, Some(3000.0)), 19.0, 34.5),
            ("xfs", 150_000, 45, (0.002, None), 3.5, 21.0),
        ] {
            let forecast = forecast(kind, entries, per_directory, Some(reads));
            for ratio in [forecast.seconds / beside, forecast.without_agent_seconds.unwrap() / alone] {
                assert!((0.5..2.0).contains(&ratio), "{kind}, {entries}: {forecast:?}");
            }
            assert!(forecast.low_seconds < beside && alone < forecast.high_seconds, "{forecast:?}");
            assert_eq!(forecast.basis, Basis::Modelled);
        }
    }

    #[test]
    fn a_fast_disk_a_starved_one_and_a_server_gain_next_to_nothing_from_a_reader() {
        assert_eq!(forecast("ext4", 200_000, 8, Some((0.000_05, None))).without_agent_seconds, None);
        assert_eq!(forecast("nfs4", 200_000, 8, Some((0.003, None))).without_agent_seconds, None);
        let starved = forecast("ext4", 200_000, 8, Some((0.002, Some(500.0))));
        assert!(starved.without_agent_seconds.unwrap() < 1.1 * starved.seconds, "{starved:?}");
    }

    #[test]
    fn a_rate_is_modelled_only_when_both_shape_and_latency_were_measured() {
        let counted = Census { entries: 1000, directories: 10, ..Census::default() };
        for (kind, census, mean_read_seconds, basis) in [
            ("ext4", &counted, Some(0.001), Basis::Modelled),
            ("ext4", &Census::from_statfs(1000), Some(0.001), Basis::Assumed),
            ("ext4", &counted, None, Basis::Assumed),
            ("nfs4", &counted, None, Basis::Assumed),
            ("tmpfs", &counted, None, Basis::Assumed),
        ] {
            let filesystem = &filesystem(kind);
            let model = Model { filesystem, census: Some(census), cold_reads: None, mean_read_seconds };
            assert_eq!(model.rate(Company::Alone).basis(), basis, "{model:?}");
        }
    }

    #[test]
    fn any_forecast_lies_inside_its_bounds_and_is_no_worse_for_the_agent() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let kind = random.choice(["ext4", "xfs", "btrfs", "zfs", "tmpfs", "nfs4"]).unwrap();
            let cap = random.bool().then(|| 10f64.powf(2.0 + 4.0 * random.f64()));
            let reads = random.bool().then(|| (10f64.powf(-5.0 + 4.0 * random.f64()), cap));
            let it = forecast(kind, 100_000, random.u64(1..1000), reads);
            let alone = it.without_agent_seconds.unwrap_or(it.seconds);
            assert!(it.low_seconds < it.seconds && it.seconds <= alone && alone < it.high_seconds, "{it:?}");
        }
    }
}

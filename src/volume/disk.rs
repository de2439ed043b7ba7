//! The kernel's own record of how long a block device takes to read. Asking costs the device nothing.

/// With fewer reads than this, the whole milliseconds of their sum say too little.
const FEWEST_READS: f64 = 16.0;

/// A block device, by its major and minor number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Disk(pub (u32, u32));

impl Disk {
    pub const STATISTICS: &str = "/proc/diskstats";

    /// Of every read since it was attached, whoever made it. Large reads and queues make it err high.
    pub fn mean_read_seconds(self) -> Option<f64> {
        mean_in(&std::fs::read_to_string(Self::STATISTICS).ok()?, self.0)
    }
}

fn mean_in(table: &str, device: (u32, u32)) -> Option<f64> {
    table.lines().find_map(|line| {
        let mut fields = line.split_ascii_whitespace();
        if (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?) != device {
            return None;
        }
        // The name, the reads, those merged, their sectors, and their time.
        let reads: f64 = fields.nth(1)?.parse().ok()?;
        let milliseconds: f64 = fields.nth(2)?.parse().ok()?;
        (reads >= FEWEST_READS).then(|| milliseconds / 1e3 / reads)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_has_a_mean_once_it_has_been_read_enough() {
        let table = "   7  0 loop0 3 0 24 9 0 0 0 0\n 259  1 nvme1n1 2000 17 16000 1000 5 0 40 900\nbroken\n";
        let means = [(259, 1), (7, 0), (0, 40)].map(|device| mean_in(table, device));
        assert_eq!(means, [Some(0.0005), None, None]);
    }
}

//! The disks and trees that are compared.

use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use lab::tree;

#[derive(Clone, Copy)]
pub struct Row {
    pub name: &'static str,
    pub filesystem: &'static str,
    pub microseconds: u64,
    pub iops: u32,
    pub entries: u64,
    pub per_directory: u64,
    pub disks: usize,
    pub cache: Cache,
    pub arrival: Arrival,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cache {
    Cold,
    Warm,
}

/// When the agent starts.
#[derive(Clone, Copy, PartialEq)]
pub enum Arrival {
    Before,
    MidWalk,
}

const USUAL: Row = Row {
    name: "usual",
    filesystem: "ext4",
    microseconds: 1000,
    iops: 16_000,
    entries: 200_000,
    per_directory: 8,
    disks: 1,
    cache: Cache::Cold,
    arrival: Arrival::Before,
};

pub const ROWS: [Row; 14] = [
    USUAL,
    Row { name: "large", entries: 800_000, ..USUAL },
    Row {
        name: "xfs",
        filesystem: "xfs",
        microseconds: 2000,
        iops: 6000,
        entries: 150_000,
        per_directory: 45,
        ..USUAL
    },
    Row { name: "capped", microseconds: 500, iops: 3000, entries: 300_000, ..USUAL },
    Row { name: "cached", cache: Cache::Warm, ..USUAL },
    Row { name: "fast", microseconds: 0, iops: 1_000_000, ..USUAL },
    Row { name: "flat", per_directory: u64::MAX, ..USUAL },
    Row { name: "starved", iops: 500, entries: 80_000, ..USUAL },
    Row { name: "four", entries: 100_000, disks: 4, ..USUAL },
    Row { name: "late", arrival: Arrival::MidWalk, entries: 300_000, ..USUAL },
    Row { name: "btrfs", filesystem: "btrfs", microseconds: 2000, iops: 6000, ..USUAL },
    Row { name: "thin", per_directory: 2, entries: 60_000, ..USUAL },
    Row { name: "distant", microseconds: 5000, iops: 6000, entries: 40_000, ..USUAL },
    Row { name: "huge", entries: 3_000_000, ..USUAL },
];

/// A tree that has grown over time, so that the order of its inodes is not the order of a walk.
pub fn grow(root: &Path, entries: u64, per_directory: u64) -> Result<()> {
    /// New entries mostly go into this many of the newest directories.
    const RECENT: usize = 256;
    const DEEPEST: usize = 12;
    if per_directory >= entries {
        return tree::flat(root, entries).map(drop);
    }
    let mut random = fastrand::Rng::with_seed(1);
    let mut directories = vec![(root.to_owned(), 0)];
    for index in 0..entries {
        let is_directory = index % per_directory == 0;
        let among = if is_directory && random.u8(..8) == 0 { usize::MAX } else { RECENT };
        let (parent, depth) =
            &directories[random.usize(directories.len().saturating_sub(among)..directories.len())];
        if is_directory {
            let (parent, depth) = if *depth < DEEPEST { (&**parent, *depth) } else { (root, 0) };
            let path = parent.join(format!("dir{index}"));
            fs::create_dir(&path)?;
            directories.push((path, depth + 1));
        } else {
            File::create(parent.join(format!("file{index}")))?;
        }
    }
    Ok(())
}

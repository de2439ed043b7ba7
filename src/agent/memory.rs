//! How much memory reading ahead may fill. What it reads is charged to the agent's cgroup.

use std::fs;
use std::path::{Path, PathBuf};

pub const CGROUPS: &str = "/sys/fs/cgroup";

/// The chart's limit. An agent that is not told its own takes no more, since it may be confined later.
const ASSUMED_LIMIT: u64 = 256 << 20;
/// What the agent needs for itself on a full node.
const OWN_BYTES: u64 = 24 << 20;

pub fn for_cache(limit: u64) -> u64 {
    limit.saturating_sub(OWN_BYTES)
}

/// For an agent that is not told its limit.
pub fn own_limit() -> u64 {
    lowest_limit(Path::new(CGROUPS), &membership())
}

/// What the kernel's objects, such as cached inodes, cost the agent's cgroup.
pub fn kernel_bytes() -> Option<u64> {
    kernel_bytes_in(Path::new(CGROUPS), &membership())
}

fn membership() -> String {
    fs::read_to_string("/proc/self/cgroup").unwrap_or_default()
}

fn lowest_limit(mount: &Path, membership: &str) -> u64 {
    let files = read_upward(mount, membership, ["memory.limit_in_bytes", "memory.max"]);
    files.filter_map(|text| text.trim().parse().ok()).fold(ASSUMED_LIMIT, u64::min)
}

fn kernel_bytes_in(mount: &Path, membership: &str) -> Option<u64> {
    let text = read_upward(mount, membership, ["memory.kmem.usage_in_bytes", "memory.stat"]).next()?;
    text.lines().find_map(|line| line.strip_prefix("slab ").unwrap_or(line).parse().ok())
}

/// A file of the cgroups in `membership` and of those above them, by its names under cgroup v1 and v2.
/// A container may see its own cgroup as the top one.
fn read_upward(mount: &Path, membership: &str, [v1, v2]: [&str; 2]) -> impl Iterator<Item = String> {
    let files = move |line: &str| -> Vec<PathBuf> {
        let (top, group, name) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => (mount.to_owned(), group, v2),
            [_, "memory", group] => (mount.join("memory"), group, v1),
            _ => return Vec::new(),
        };
        Path::new(group.trim_start_matches('/')).ancestors().map(|group| top.join(group).join(name)).collect()
    };
    membership.lines().flat_map(files).filter_map(|file| fs::read_to_string(file).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_and_the_kernels_share_are_found_under_either_version_of_cgroups() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("pod/memory.max", "1000\n"),
            ("pod/agent/memory.max", "max\n"),
            ("roomy/memory.max", "8000000000\n"),
            ("memory/memory.limit_in_bytes", "2000\n"),
            ("pod/memory.stat", "slab 900\n"),
            ("pod/agent/memory.stat", "anon 5\nslab_reclaimable 30\nslab 40\n"),
            ("memory/memory.kmem.usage_in_bytes", "50\n"),
        ] {
            let file = mount.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, limit).unwrap();
        }
        for (membership, limit, kernel) in [
            ("0::/pod/agent\n", 1000, Some(40)),
            ("5:cpu:/pod\n4:memory:/kubepods/unseen\n0::/\n", 2000, Some(50)),
            ("0::/roomy\n", ASSUMED_LIMIT, None),
            ("", ASSUMED_LIMIT, None),
        ] {
            assert_eq!(lowest_limit(mount.path(), membership), limit, "{membership}");
            assert_eq!(kernel_bytes_in(mount.path(), membership), kernel, "{membership}");
        }
    }
}

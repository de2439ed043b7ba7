//! How much memory reading ahead may fill. What it reads is charged to the agent's cgroup.

use std::fs;
use std::path::{Path, PathBuf};

/// The chart's limit. An agent that is not told its own takes no more, since it may be confined later.
const ASSUMED_LIMIT: u64 = 256 << 20;
/// What the agent needs for itself on a full node.
const OWN_BYTES: u64 = 24 << 20;

pub fn for_cache(limit: u64) -> u64 {
    limit.saturating_sub(OWN_BYTES)
}

/// For an agent that is not told its limit. The sandbox hides the files that this reads.
pub fn own_limit() -> u64 {
    lowest_limit(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").unwrap_or_default())
}

/// Of the cgroups in `membership` and those above them. A container may see its own as the top one.
fn lowest_limit(mount: &Path, membership: &str) -> u64 {
    let files = membership.lines().flat_map(|line| limit_files(mount, line));
    let limits = files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok());
    limits.fold(ASSUMED_LIMIT, u64::min)
}

fn limit_files(mount: &Path, line: &str) -> Vec<PathBuf> {
    let (top, group, name) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", group] => (mount.to_owned(), group, "memory.max"),
        [_, "memory", group] => (mount.join("memory"), group, "memory.limit_in_bytes"),
        _ => return Vec::new(),
    };
    Path::new(group.trim_start_matches('/')).ancestors().map(|group| top.join(group).join(name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_holds_under_either_version_of_cgroups() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("pod/memory.max", "1000\n"),
            ("pod/agent/memory.max", "max\n"),
            ("roomy/memory.max", "8000000000\n"),
            ("memory/memory.limit_in_bytes", "2000\n"),
        ] {
            let file = mount.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, limit).unwrap();
        }
        for (membership, expected) in [
            ("0::/pod/agent\n", 1000),
            ("5:cpu:/pod\n4:memory:/kubepods/unseen\n0::/\n", 2000),
            ("0::/roomy\n", ASSUMED_LIMIT),
            ("", ASSUMED_LIMIT),
        ] {
            assert_eq!(lowest_limit(mount.path(), membership), expected, "{membership}");
        }
    }
}

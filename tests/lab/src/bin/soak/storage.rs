//! The files behind one scenario's volume.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fastrand::Rng;
use lab::{Node, SlowFs, tree};

use crate::history::Root;
use crate::plan::{Medium, Scenario};

pub const FS_GROUP: u32 = 1000;
pub const RESET_MODE: u32 = 0o700;
/// The bits that `OnRootMismatch` wants on the root.
const MATCHING_MODE: u32 = 0o2770;
/// Enough for files at both ends of the root, with directories between them.
const ROOT_CHILDREN: usize = 10;

pub struct Storage {
    /// The root as the node sees it. Changes made through it reach the kernel's caches and watches.
    pub root: File,
    pub path: PathBuf,
    /// The first and last files of the root and of its first directory, from the root.
    pub edges: Vec<PathBuf>,
    backing: PathBuf,
    slow: Option<SlowFs>,
}

impl Storage {
    pub fn new(node: &Node, scenario: &Scenario) -> Result<Self> {
        let (path, backing, slow) = match scenario.medium {
            Medium::Slow { latency, stamps, skew_seconds } => {
                let slow = node.slow_fs(latency)?;
                slow.set(|settings| (settings.stamps, settings.skew_seconds) = (stamps, skew_seconds))?;
                (slow.path().to_owned(), slow.backing().to_owned(), Some(slow))
            }
            Medium::Disk => {
                let folder = node.dir("plain")?;
                (folder.clone(), folder, None)
            }
        };
        fill(&backing, scenario)?;
        let root = node.enter(|| Ok(File::open(&path)?))?;
        Ok(Self { root, path, edges: edges(&backing)?, backing, slow })
    }

    /// How many chowns and chmods it has served. A disk does not count them.
    pub fn changes(&self) -> Result<u64> {
        self.slow.as_ref().map_or(Ok(0), |slow| Ok(slow.counters()?.of("setattr")))
    }

    pub fn root_state(&self) -> Result<Root> {
        let stat = fs::metadata(&self.backing)?;
        Ok(match stat.mode() & 0o7777 {
            RESET_MODE => Root::Reset,
            mode if mode & MATCHING_MODE == MATCHING_MODE && stat.gid() == FS_GROUP => Root::Matches,
            _ => Root::Unwalked,
        })
    }

    pub fn reset_root(&self) -> Result<()> {
        Ok(self.root.set_permissions(Permissions::from_mode(RESET_MODE))?)
    }
}

/// Names decide the order of a listing, so it makes files, lists them, and turns some into directories.
fn fill(root: &Path, scenario: &Scenario) -> Result<()> {
    let mut random = Rng::with_seed(scenario.seed);
    for index in 0..ROOT_CHILDREN {
        File::create(root.join(format!("{index}-{:x}", random.u32(..))))?;
    }
    let children = listing(root)?;
    let files_first = random.usize(0..=2);
    let files_last = random.usize(0..=2).max(usize::from(files_first == 0));
    let directories = &children[files_first..ROOT_CHILDREN - files_last];
    for directory in directories {
        fs::remove_file(directory)?;
        tree::flat(directory, scenario.entries / directories.len() as u64)?;
    }
    Ok(())
}

fn edges(root: &Path) -> Result<Vec<PathBuf>> {
    let first_directory = listing(root)?.into_iter().find(|child| child.is_dir()).context("no directory")?;
    let mut edges = Vec::new();
    for directory in [root, &first_directory] {
        let files: Vec<_> = listing(directory)?.into_iter().filter(|child| child.is_file()).collect();
        for file in files.first().into_iter().chain(files.last()) {
            edges.push(file.strip_prefix(root)?.to_owned());
        }
    }
    Ok(edges)
}

/// In getdents order, which is the kubelet's.
fn listing(directory: &Path) -> Result<Vec<PathBuf>> {
    fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect()
}

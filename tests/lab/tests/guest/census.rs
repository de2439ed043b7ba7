//! `scan` on a freshly mounted share.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use lab::{Run, chownwatch_bin, tree};

use crate::requests::Requests;
use crate::scene::GID;
use crate::share::{Kind, Share};

type Shape = fn(&Path) -> Result<u64>;

const SHAPES: [(&str, Shape); 4] = [
    // Long enough that the client stops asking for types unless the reader's buffer is large.
    ("flat", |root| tree::flat(root, 10_000)),
    ("longer flat", |root| tree::flat(root, 60_000)),
    ("tree", |root| tree::branching(root, 3000, 6, 30)),
    ("chowned tree", |root| tree::branching(root, 3000, 6, 30).and_then(|entries| chown(root, entries))),
];

/// Leaves the kubelet's mark, so that `scan` looks for a trail.
fn chown(root: &Path, entries: u64) -> Result<u64> {
    for entry in walkdir::WalkDir::new(root).contents_first(true) {
        let entry = entry?;
        std::os::unix::fs::lchown(entry.path(), None, Some(GID))?;
        let mode = if entry.file_type().is_dir() { 0o2775 } else { 0o664 };
        fs::set_permissions(entry.path(), Permissions::from_mode(mode))?;
    }
    Ok(entries)
}

fn scan(share: &Share) -> Command {
    let mut command = Command::new(chownwatch_bin());
    command.args(["scan", "--output=json"]).arg(&share.path);
    command
}

#[test]
#[ignore = "needs the guest: make test-guest"]
fn it_needs_no_more_requests_than_find() -> Result<()> {
    let mut dearer = Vec::new();
    for kind in [Kind::Nfs3, Kind::Nfs4Xfs, Kind::Nfs4Expiring, Kind::Smb(GID)] {
        for (shape, fill) in SHAPES {
            let share = Share::new(kind, None)?;
            let entries = fill(&share.backing)?;
            share.mount()?;
            let by_find = Requests::during(|| {
                assert_eq!(Command::new("find").arg(&share.path).text()?.lines().count() as u64, entries);
                Ok(())
            })?;
            share.mount()?;
            let by_scan = Requests::during(|| {
                assert_eq!(scan(&share).json()?.1["entries"], entries);
                Ok(())
            })?;
            println!("\n{kind:?}, {shape} of {entries}\n  find {by_find}\n  scan {by_scan}");
            if by_scan.count() > by_find.count() {
                dearer.push((kind, shape));
            }
        }
    }
    assert_eq!(dearer, []);
    Ok(())
}

#[test]
#[ignore = "needs the guest: make test-guest"]
fn a_root_that_squashed_root_cannot_read_gives_an_error_and_no_count() -> Result<()> {
    let share = Share::new(Kind::Nfs4Squashed, None)?;
    tree::balanced(&share.backing, 50)?;
    fs::set_permissions(&share.backing, Permissions::from_mode(0o700))?;
    share.mount()?;
    let output = scan(&share).output()?;
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(error.contains("Permission denied") && output.stdout.is_empty(), "{output:?}");
    assert_eq!(output.status.code(), Some(2));
    Ok(())
}

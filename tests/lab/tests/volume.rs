//! `scan` and `repair` against the real kubelet, real mounts and slow storage.

#[path = "../../volume/tree.rs"]
mod seeded;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use lab::{
    Disk, Driver, Node, Pod, Run, Scratch, SlowFs, Volume, chownwatch_bin, private_mounts, tree, wait_for,
};
use rustix::mount::{MountFlags, mount, mount_bind};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

const APPLY: &[&str] = &["--fs-group=1000", "--apply"];

fn chownwatch(name: &str, path: &Path, flags: &[&str]) -> Command {
    let mut command = Command::new(chownwatch_bin());
    command.args([name, "--output=json"]).arg(path).args(flags);
    command
}

/// The exit status, then these fields of the report.
fn fields(mut command: Command, names: &[&str]) -> Result<Value> {
    let (status, report) = command.json()?;
    Ok(std::iter::once(status.into()).chain(names.iter().map(|name| report[name].clone())).collect())
}

fn with_mounts(test: impl FnOnce(&Scratch) -> Result<()> + Send) -> Result<()> {
    if !lab::is_root_or_skip() {
        return Ok(());
    }
    let scratch = Scratch::new()?;
    private_mounts(|| test(&scratch))
}

fn slow_storage(scratch: &Scratch) -> Result<SlowFs> {
    SlowFs::mount(&scratch.dir("backing")?, &scratch.dir("slow")?, Duration::from_millis(1))
}

#[test]
fn repair_leaves_what_the_kubelet_leaves_and_the_kubelet_then_skips() -> Result<()> {
    let Some(node) = Node::shared() else { return Ok(()) };
    let [by_kubelet, by_repair] = ["chowned.lab", "repaired.lab"].map(|name| node.driver(Driver::new(name)));
    let (by_kubelet, by_repair) = (by_kubelet?, by_repair?);
    let mut pod = Pod::new("twins").fs_group(1000).policy("OnRootMismatch");
    let mut twins = Vec::new();
    for seed in 0..8 {
        let roots = [node.dir("chowned")?, node.dir("repaired")?];
        for (root, driver) in roots.iter().zip([&by_kubelet, &by_repair]) {
            seeded::grow(root, seed, 1500);
            seeded::scramble(root, seed, &[0, 1000, 2000]);
            std::os::unix::fs::chown(root, None, Some(0))?;
            let claim = root.file_name().unwrap().to_string_lossy();
            node.apply(&Volume::csi(&claim, driver, root).objects())?;
            pod = pod.claim(&claim);
        }
        assert_eq!(seeded::ownerships(&roots[0]), seeded::ownerships(&roots[1]));
        chownwatch("repair", &roots[1], APPLY).text()?;
        twins.push(roots);
    }
    node.apply(&[pod.object()])?;
    node.wait_ready("default", "twins")?;

    assert_eq!(node.chown_timer(&by_kubelet.plugin())?.count, 8);
    assert_eq!(node.chown_timer(&by_repair.plugin())?.count, 0);
    for [chowned, repaired] in twins {
        assert_eq!(seeded::ownerships(&repaired), seeded::ownerships(&chowned));
        let rehearsal = chownwatch("scan", &chowned, &["--fs-group=1000"]);
        assert_eq!(fields(rehearsal, &["root_matches", "drifted_entries"])?, json!([0, true, 0]));
    }
    Ok(())
}

#[test]
fn the_job_is_a_dry_run_until_told_and_runs_under_the_baseline_standard() -> Result<()> {
    let Some(node) = Node::shared() else { return Ok(()) };
    node.load_agent_image()?;
    node.create_namespace("shop")?;
    node.kubectl(&["label", "namespace", "shop", "pod-security.kubernetes.io/enforce=baseline"])?;
    let root = node.dir("data")?;
    tree::random(&root, 300, 3)?;
    Command::new("chown").args(["-hR", "2000:2000"]).arg(&root).text()?;
    node.apply(&Volume::local("data", &root).namespace("shop").objects())?;

    let shipped = fs::read_to_string(lab::repository().join("manifests/repair-job.yaml"))?;
    let applying = shipped.replace("# - --apply", "- --apply").replace("chownwatch-repair", "applying");
    let before = seeded::ownerships(&root);
    for (name, manifest, words) in
        [("chownwatch-repair", shipped, "This was a dry run"), ("applying", applying, "Every entry is right")]
    {
        assert_eq!(seeded::ownerships(&root), before);
        node.command("kubectl").args(["create", "-nshop", "-f-"]).feed(manifest)?.text()?;
        let job = format!("job/{name}");
        node.kubectl(&["wait", "-nshop", "--for=condition=Complete", "--timeout=90s", &job])?;
        assert!(node.kubectl(&["logs", "-nshop", &job])?.contains(words));
    }
    let rehearsal = chownwatch("scan", &root, &["--fs-group=1000"]);
    assert_eq!(fields(rehearsal, &["root_matches", "drifted_entries"])?, json!([0, true, 0]));
    Ok(())
}

#[test]
fn scan_forecasts_from_the_trail_of_the_kubelet_but_not_of_a_repair() -> Result<()> {
    let Some(node) = Node::shared() else { return Ok(()) };
    let storage = node.slow_fs(Duration::from_millis(1))?;
    tree::balanced(storage.backing(), 1000)?;
    let driver = node.driver(Driver::new("trail.lab"))?;
    node.apply(&Volume::csi("trail", &driver, storage.path()).objects())?;
    node.apply(&[Pod::new("trail").claim("trail").fs_group(1000).object()])?;
    node.wait_ready("default", "trail")?;
    let truth = node.chown_timer(&driver.plugin())?.seconds;
    let forecast = || fields(chownwatch("scan", storage.backing(), &[]), &["basis", "full_chown_seconds"]);
    let found = forecast()?;
    assert!(
        found[1] == "trail" && (0.5..2.0).contains(&(found[2].as_f64().unwrap() / truth)),
        "{found} {truth}"
    );

    node.command(chownwatch_bin())
        .args(["repair", "--fs-group=2000", "--apply"])
        .arg(storage.path())
        .text()?;
    assert_ne!(forecast()?[1], "trail");
    Ok(())
}

#[test]
fn statfs_answers_for_a_whole_filesystem_that_counts_and_nowhere_else() -> Result<()> {
    with_mounts(|scratch| {
        for (filesystem, method) in [("ext4", "statfs"), ("xfs", "statfs"), ("btrfs", "traversal")] {
            let disk = Disk::mount(filesystem, 10_000, &scratch.dir("disk")?)?;
            let (root, part) = (disk.path(), disk.path().join("part"));
            let in_part = tree::skewed(&part, 9000)?;
            let entries = tree::count(root)?;
            let scan = |path, flags| fields(chownwatch("scan", path, flags), &["method", "entries"]);
            let quick = scan(root, &[])?;
            assert!(quick[1] == method && quick[2].as_u64().unwrap().abs_diff(entries) <= 2, "{quick}");
            assert_eq!(scan(root, &["--exact"])?, json!([0, "traversal", entries]));
            assert_eq!(scan(&part, &[])?, json!([0, "traversal", in_part]));

            // From outside this mount namespace, the same path leads somewhere else.
            let inside =
                format!("/proc/{}/root{}", rustix::thread::gettid().as_raw_nonzero(), part.display());
            let mut outsider = Command::new("nsenter");
            outsider.arg(format!("--mount=/proc/{}/ns/mnt", std::process::id())).arg(chownwatch_bin());
            outsider.args(["scan", "--output=json", &inside]);
            assert_eq!(fields(outsider, &["entries"])?, json!([0, in_part]));

            let bound = scratch.dir("bound")?;
            mount_bind(&part, &bound)?;
            assert_eq!(scan(&bound, &[])?, json!([0, "traversal", in_part]));
            mount("none", &part, "tmpfs", MountFlags::empty(), None)?;
            let nested = tree::flat(&part, 50)?;
            assert_eq!(scan(root, &[])?, json!([0, "traversal", entries - in_part + nested]));
        }
        Ok(())
    })
}

#[test]
fn slow_storage_gets_many_requests_at_once_even_with_unknown_types() -> Result<()> {
    with_mounts(|scratch| {
        let storage = slow_storage(scratch)?;
        storage.set(|settings| settings.latency = Duration::from_millis(10))?;
        let entries = tree::random(storage.backing(), 2000, 1)?;
        let directories = walkdir::WalkDir::new(storage.backing()).into_iter().flatten();
        let directories = directories.filter(|entry| entry.file_type().is_dir()).count();
        for unknown_types in [false, true] {
            storage.set(|settings| settings.unknown_types = unknown_types)?;
            let found = fields(chownwatch("scan", storage.path(), &[]), &["entries", "directories"])?;
            assert_eq!(found, json!([0, entries, directories]));
            assert!(storage.counters()?.peak_concurrency > 16);
        }
        chownwatch("repair", storage.path(), APPLY).text()?;
        let rehearsal = chownwatch("scan", storage.backing(), &["--fs-group=1000"]);
        assert_eq!(fields(rehearsal, &["drifted_entries"])?, json!([0, 0]));
        Ok(())
    })
}

#[test]
fn drift_in_nested_mounts_is_left_alone_and_holds_back_the_root() -> Result<()> {
    with_mounts(|scratch| {
        let (root, outside) = (scratch.dir("volume")?, scratch.dir("outside")?);
        // Bind mounts from the same filesystem, which no device number gives away.
        for base in [&root, &outside] {
            tree::flat(&base.join("dir"), 5)?;
            fs::write(base.join("file"), "")?;
        }
        fs::write(root.join("own"), "")?;
        ["dir", "file"].into_iter().try_for_each(|name| mount_bind(outside.join(name), root.join(name)))?;
        let before = seeded::ownerships(&outside);
        let repair = |flags: &[&str]| {
            fields(
                chownwatch("repair", &root, flags),
                &["changed_entries", "left_alone_entries", "root_matches"],
            )
        };
        assert_eq!(repair(&["--fs-group=1000"])?, json!([1, 1, 6, false]));
        assert_eq!(repair(APPLY)?, json!([1, 1, 6, false]));
        assert_eq!((seeded::ownerships(&outside), root.metadata()?.gid()), (before, 0));
        assert_eq!(repair(&[APPLY, &["--nested-mounts"]].concat())?, json!([0, 7, 0, true]));
        assert_eq!(repair(APPLY)?, json!([0, 0, 0, true]));
        Ok(())
    })
}

#[test]
fn the_root_directory_of_another_system_is_refused() -> Result<()> {
    with_mounts(|scratch| {
        let root = scratch.dir("host")?;
        fs::create_dir(root.join("proc"))?;
        mount("none", root.join("proc"), "proc", MountFlags::RDONLY, None)?;
        let output = chownwatch("repair", &root, &["--fs-group=1000"]).output()?;
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8(output.stderr)?.contains("root directory of a system"));
        Ok(())
    })
}

#[test]
fn a_refused_or_interrupted_repair_leaves_the_root_and_a_rerun_finishes() -> Result<()> {
    with_mounts(|scratch| {
        let (storage, twin) = (slow_storage(scratch)?, scratch.dir("twin")?);
        let entries = tree::random(storage.backing(), 3000, 2)?;
        tree::random(&twin, 3000, 2)?;
        let repair = || chownwatch("repair", storage.path(), APPLY);
        storage.set(|settings| settings.refuse_chown = true)?;
        assert_eq!(fields(repair(), &["changed_entries", "failed_entries"])?, json!([1, 0, entries - 1]));

        storage
            .set(|settings| (settings.refuse_chown, settings.latency) = (false, Duration::from_millis(50)))?;
        let before = storage.counters()?.of("setattr");
        let child = repair().stdout(Stdio::piped()).spawn()?;
        wait_for("changes", || Ok((storage.counters()?.of("setattr") > before + 300).then_some(())))?;
        kill_process(Pid::from_child(&child), Signal::TERM)?;
        let output = child.wait_with_output()?;
        let report: Value = serde_json::from_slice(&output.stdout)?;
        assert_eq!((output.status.code(), &report["interrupted"]), (Some(1), &json!(true)));
        assert_eq!(storage.backing().metadata()?.gid(), 0);

        storage.set(|settings| settings.latency = Duration::ZERO)?;
        repair().text()?;
        chownwatch("repair", &twin, APPLY).text()?;
        assert_eq!(seeded::ownerships(storage.backing()), seeded::ownerships(&twin));
        Ok(())
    })
}

#[test]
fn a_cold_disk_is_counted_with_a_read_for_each_directory_and_a_warm_one_with_none() -> Result<()> {
    with_mounts(|scratch| {
        let speed = lab::Speed { latency: Duration::from_millis(1), iops: 16_000 };
        let fill = |root: &Path| tree::branching(root, 3000, 8, 4).map(drop);
        let disk = lab::CloudDisk::mount("ext4", 3000, speed, &scratch.dir("cloud")?, fill)?;
        let reads_of_a_scan = || -> Result<(u64, u64)> {
            let before = disk.reads()?;
            let found = fields(chownwatch("scan", disk.path(), &["--exact"]), &["entries", "directories"])?;
            assert_eq!(found[1], 3001);
            Ok((disk.reads()? - before, found[2].as_u64().unwrap()))
        };
        reads_of_a_scan()?;
        assert_eq!(reads_of_a_scan()?.0, 0);
        disk.make_cold()?;
        let (reads, directories) = reads_of_a_scan()?;
        assert!(reads >= directories, "{reads} for {directories}");
        Ok(())
    })
}

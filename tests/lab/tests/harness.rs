//! The lab itself behaves as the other tests assume.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader};
use std::mem::MaybeUninit;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use lab::slowfs::Stamps;
use lab::{Driver, Node, Pod, Run, Scratch, SlowFs, Volume, is_root_or_skip, private_mounts, tree, wait_for};
use rustix::fs::{FileType, RawDir};
use rustix::process::{Pid, Signal, kill_process_group};

#[test]
fn the_kubelet_chowns_what_the_plugin_and_the_disks_give_it() -> Result<()> {
    let Some(node) = Node::shared() else { return Ok(()) };
    let storage = node.slow_fs(Duration::from_millis(1))?;
    let entries = tree::balanced(storage.backing(), 500)?;
    let disk = node.disk("xfs", 100)?;
    node.enter(|| tree::random(disk.path(), 100, 1))?;
    disk.remount()?;
    let (inline, own) = (node.dir("inline")?, node.dir("own")?);
    let driver = node.driver(Driver::new("slow.lab"))?;
    let delegating = node.driver(Driver::new("delegating.lab").mount_group())?;
    let volumes = [
        Volume::csi("slow", &driver, storage.path()),
        Volume::local("disk", disk.path()),
        Volume::csi("own", &delegating, &own).attribute("chownTo", "7").attribute("publishDelayMs", "100"),
        Volume::csi("broken", &driver, &own).attribute("publishError", "out of order"),
    ];
    node.apply(&volumes.map(|volume| volume.objects()).concat())?;
    let pod = Pod::new("app").claim("slow").claim("disk").claim("own").inline("inline", &delegating, &inline);
    node.apply(&[pod.fs_group(1000).object(), Pod::new("stuck").claim("broken").object()])?;
    node.wait_ready("default", "app")?;

    let timer = node.chown_timer(&driver.plugin())?;
    assert_eq!(timer.count, 1);
    assert!(timer.seconds > entries as f64 * 0.002, "each entry takes two delayed requests: {timer:?}");
    assert_eq!(node.chown_timer("kubernetes.io/local-volume")?.count, 1);
    assert_eq!(node.chown_timer(&delegating.plugin())?.count, 0);
    for (folder, group) in [(storage.backing(), 1000), (&inline, 0), (&own, 7)] {
        assert_eq!(fs::metadata(folder)?.gid(), group, "{}", folder.display());
    }
    let failure = node.wait_event("default", "stuck", "FailedMount")?;
    assert!(failure["note"].to_string().contains("out of order"), "{failure}");
    assert!(node.kubelet_log()?.contains("MountVolume.MountDevice succeeded"));
    node.delete_pod("default", "app")?;

    node.stop_api_server();
    assert!(node.kubectl(&["get", "nodes"]).is_err());
    node.start_api_server()?;
    node.restart_kubelet()?;
    assert_eq!(node.chown_timer(&driver.plugin())?.count, 0);
    Ok(())
}

/// Not a test: the owner of the node that the next test kills.
#[test]
#[ignore = "run by a_killed_test_leaves_nothing_behind"]
fn hold_a_node() -> Result<()> {
    let (Some(node), true) = (Node::shared(), std::env::var_os("LAB_HOLD").is_some()) else { return Ok(()) };
    let (_disk, storage) = (node.disk("ext4", 10)?, node.slow_fs(Duration::ZERO)?);
    storage.set(|settings| settings.hung = true)?;
    let blocked = node.spawn(node.command("ls").arg(storage.path()))?;
    let cgroups = blocked.proc_file("cgroup")?;
    let cgroup = cgroups.split('/').rfind(|part| part.starts_with("chownwatch-lab-")).context("no cgroup")?;
    println!("\nholding {} {cgroup} {}", node.state().display(), blocked.pid()?);
    loop {
        std::thread::park();
    }
}

#[test]
fn a_killed_test_leaves_nothing_behind() -> Result<()> {
    if !is_root_or_skip() {
        return Ok(());
    }
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--ignored", "--nocapture", "hold_a_node"]).env("LAB_HOLD", "1").process_group(0);
    let mut owner = command.stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(owner.stdout.take().context("no pipe")?).lines().map_while(Result::ok);
    let line = lines.find(|line| line.starts_with("holding ")).context("the node did not boot")?;
    let [_, state, cgroup, process] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
    let traces = || -> Result<[bool; 4]> {
        // find fails when another node's cgroup goes while it looks.
        let cgroups = Command::new("find").args(["/sys/fs/cgroup", "-name", cgroup]).output()?.stdout;
        let loops = Command::new("losetup").arg("--all").text()?;
        let name = state.rsplit('/').next().context("no name")?;
        Ok([
            Path::new(state).exists(),
            !cgroups.is_empty(),
            loops.contains(name),
            Path::new("/proc").join(process).exists(),
        ])
    };
    assert_eq!(traces()?, [true; 4]);

    kill_process_group(Pid::from_child(&owner), Signal::KILL)?;
    owner.wait()?;
    wait_for("the files, cgroups, loop device and processes to go", || {
        Ok((traces()? == [false; 4]).then_some(()))
    })
}

fn with_slow_fs(test: impl FnOnce(&SlowFs) -> Result<()> + Send) -> Result<()> {
    if !is_root_or_skip() {
        return Ok(());
    }
    let scratch = Scratch::new()?;
    private_mounts(|| test(&SlowFs::mount(&scratch.dir("backing")?, &scratch.dir("slow")?, Duration::ZERO)?))
}

#[test]
fn the_slow_filesystem_passes_every_kind_of_entry_through() -> Result<()> {
    with_slow_fs(|storage| {
        tree::random(&storage.path().join("random"), 400, 7)?;
        tree::flat(&storage.path().join("flat"), 3000)?;
        fs::write(storage.path().join("draft"), vec![7; 300_000])?;
        fs::rename(storage.path().join("draft"), storage.path().join("flat/final"))?;
        assert_eq!(fs::read(storage.path().join("flat/final"))?, vec![7; 300_000]);
        let list = |root| Command::new("find").arg(root).args(["-printf", "%P %y %m %n %s %G %C@\n"]).text();
        assert_eq!(list(storage.path())?, list(storage.backing())?);
        assert_eq!(tree::count(storage.path())?, 3402);
        Ok(())
    })
}

#[test]
fn the_slow_filesystem_serves_128_requests_at_once() -> Result<()> {
    with_slow_fs(|storage| {
        storage.set(|settings| settings.latency = Duration::from_secs(1))?;
        std::thread::scope(|scope| {
            for _ in 0..200 {
                scope.spawn(|| rustix::fs::statfs(storage.path()).expect("statfs works"));
            }
        });
        let counters = storage.counters()?;
        assert_eq!((counters.of("statfs"), counters.peak_concurrency), (200, 128));
        Ok(())
    })
}

#[test]
fn the_slow_filesystem_misbehaves_on_request() -> Result<()> {
    with_slow_fs(|storage| {
        tree::flat(storage.backing(), 3)?;
        storage.set(|settings| {
            (settings.refuse_chown, settings.unknown_types, settings.skew_seconds) = (true, true, -3600);
        })?;
        assert_eq!(fs::metadata(storage.path())?.ctime(), fs::metadata(storage.backing())?.ctime() - 3600);
        assert_eq!(chown(storage.path(), None, Some(1)).unwrap_err().raw_os_error(), Some(libc::EPERM));
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut listing = RawDir::new(File::open(storage.path())?, &mut buffer);
        assert_eq!(listing.next().context("no entry")??.file_type(), FileType::Unknown);

        storage.set(|settings| settings.hung = true)?;
        let list = |seconds| {
            Command::new("timeout")
                .args(["--foreground", "-sKILL", seconds, "ls"])
                .arg(storage.path())
                .output()
        };
        assert_eq!(list("0.5")?.status.code(), Some(128 + libc::SIGKILL));
        storage.set(|settings| settings.hung = false)?;
        assert!(list("60")?.status.success());
        Ok(())
    })
}

#[test]
fn the_slow_filesystem_can_stamp_only_what_changes() -> Result<()> {
    /// The coarsest tick of the kernel's clock for timestamps.
    const TICK: Duration = Duration::from_millis(10);
    with_slow_fs(|storage| {
        let file = storage.path().join("file");
        File::create(&file)?;
        let is_stamped_by = |group, mode| -> Result<bool> {
            let ctime = || fs::metadata(&file).map(|stat| (stat.ctime(), stat.ctime_nsec()));
            let before = ctime()?;
            std::thread::sleep(2 * TICK);
            chown(&file, None, Some(group))?;
            fs::set_permissions(&file, Permissions::from_mode(mode))?;
            Ok(ctime()? != before)
        };
        assert!(is_stamped_by(7, 0o660)?);
        assert!(is_stamped_by(7, 0o660)?, "by default even a call that changes nothing stamps");

        storage.set(|settings| settings.stamps = Stamps::OnChange)?;
        assert!(!is_stamped_by(7, 0o660)?);
        assert!(is_stamped_by(8, 0o660)?);
        assert!(is_stamped_by(8, 0o664)?);
        let stat = fs::metadata(storage.backing().join("file"))?;
        assert_eq!((stat.gid(), stat.mode() & 0o7777), (8, 0o664));
        Ok(())
    })
}

#[test]
fn the_slow_filesystem_can_refuse_as_a_read_only_export() -> Result<()> {
    with_slow_fs(|storage| {
        storage.set(|settings| settings.read_only = true)?;
        let chmod = fs::set_permissions(storage.path(), Permissions::from_mode(0o770));
        for outcome in [chown(storage.path(), None, Some(1)), chmod] {
            assert_eq!(outcome.unwrap_err().raw_os_error(), Some(libc::EROFS));
        }
        storage.set(|settings| settings.read_only = false)?;
        Ok(chown(storage.path(), None, Some(1))?)
    })
}

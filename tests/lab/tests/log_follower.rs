//! The agent's log follower, on a real journald and in its sandbox.
//!
//! Most set-ups here are two lines that a shell prints under a unit or into a file. The agent counts each in
//! its histogram, so one that is lost or read twice shows in the count.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lab::{Agent, Driver, Node, Options, Pod, Run, Volume, tree, wait_for, wait_up_to};

const SETUPS: &str = "chownwatch_volume_setup_duration_seconds_count";

/// A shell function that prints a kubelet line about the pod whose UID is in `$uid`.
const SAY: &str = r#"say() { printf 'I%s %7d op.go:1] %s for volume "pv" (UniqueName: "kubernetes.io/csi/d^v") pod "p" (UID: "%s") \n' "$(date '+%m%d %T.%6N')" $$ "$1" "$uid"; }"#;

/// A script that logs one whole set-up. It lingers, because journald looks up a sender's unit after the fact.
fn setup_script() -> String {
    static POD: AtomicU32 = AtomicU32::new(0);
    let uid = POD.fetch_add(1, Ordering::Relaxed);
    format!(
        "{SAY}; uid=u{uid}; say 'operationExecutor.MountVolume started'; say 'MountVolume.SetUp succeeded'"
    )
}

fn log_as(node: &Node, unit: &str, script: &str) -> Result<()> {
    node.unit_command(unit, "sh").args(["-c", &format!("{script}; journalctl --sync")]).text().map(drop)
}

fn shell(node: &Node, script: &str) -> Result<String> {
    node.command("sh").args(["-ec", script]).text()
}

fn append_setup(node: &Node, file: &Path) -> Result<()> {
    // One PID for all, as one kubelet has.
    let lines = shell(node, &setup_script().replace("$$", "42"))?;
    Ok(File::options().append(true).create(true).open(file)?.write_all(lines.as_bytes())?)
}

fn wait_up(agent: &Agent, up: bool) -> Result<()> {
    let state = || Ok(agent.metrics()?.value("chownwatch_source_up", &[("source", "log")]));
    let reached = || state().map(|state| (state == Some(f64::from(up))).then_some(()));
    wait_up_to(Duration::from_secs(60), &format!("the log's source_up to be {up}"), reached)
        .with_context(|| agent.process.log())
}

fn wait_setups(agent: &Agent, expected: u32) -> Result<()> {
    let count = || Ok(agent.metrics()?.value(SETUPS, &[("phase", "total")]));
    let reached = || count().map(|count| count.filter(|count| *count >= expected.into()));
    let count = wait_up_to(Duration::from_secs(60), &format!("{expected} set-ups"), reached)
        .with_context(|| agent.process.log())?;
    ensure!(count == f64::from(expected), "{count} set-ups were counted, not {expected}");
    Ok(())
}

/// The agent's children, by their IDs on the host.
fn children(agent: &Agent) -> Result<Vec<String>> {
    let tasks = fs::read_dir(format!("/proc/{}/task", agent.process.pid()?))?;
    let lists = tasks.flatten().filter_map(|task| fs::read_to_string(task.path().join("children")).ok());
    Ok(lists.collect::<String>().split_whitespace().map(String::from).collect())
}

fn follower(agent: &Agent) -> Result<String> {
    let follows = |pid: &String| {
        fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.contains("--follow"))
    };
    wait_for("journalctl", || Ok(children(agent)?.into_iter().find(follows)))
}

fn wait_ended(pid: &str) -> Result<()> {
    let running = || fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty());
    wait_for("the agent's child to end", || Ok((!running()).then_some(())))
}

#[test]
fn no_set_up_is_lost_or_doubled_whatever_happens_to_the_journal() -> Result<()> {
    let Some(node) = Node::boot(Options::default())? else { return Ok(()) };
    let log = |script: &str| log_as(&node, "k3s.service", script);
    log(&setup_script())?;
    let agent = node.agent(&[])?;
    wait_up(&agent, true)?;
    let mut count = 0;
    // Volatile; moved to disk; rotated; vacuumed; and back in memory.
    for change in ["--sync", "--flush", "--rotate", "--rotate --vacuum-time=1us", "--relinquish-var"] {
        shell(&node, &format!("journalctl {change}"))?;
        log(&setup_script())?;
        count += 1;
        wait_setups(&agent, count).context(change)?;
    }

    // What is logged between one journalctl and the next is read from the cursor.
    let pid = follower(&agent)?;
    let signal =
        |name: &str| std::process::Command::new("sh").args(["-c", &format!("kill -{name} {pid}")]).status();
    signal("STOP")?;
    log(&setup_script())?;
    signal("KILL")?;
    wait_setups(&agent, count + 1)?;
    wait_up(&agent, true)?;

    let pid = follower(&agent)?;
    agent.process.signal(rustix::process::Signal::KILL)?;
    wait_ended(&pid)
}

#[test]
fn only_the_kubelets_own_lines_count() -> Result<()> {
    let Some(node) = Node::shared() else { return Ok(()) };
    let log = |script: &str| log_as(node, "mine.service", script);
    let agent = node.agent(&["--log-unit=mine"])?;
    wait_up(&agent, false)?;

    // Another unit, even under the kubelet's name.
    log_as(node, "other.service", &setup_script())?;
    shell(node, &format!("({}) | systemd-cat --identifier=kubelet", setup_script()))?;
    // A tenant's text in the kubelet's own output: indented, after a newline, and after a NUL.
    let probe = r#"printf 'I%s %7d prober.go:1] Probe failed: ' "$(date '+%m%d %T.%6N')" $$"#;
    for (format, pid) in [(r"\n\t%s", "$$"), (r"\n%s", "1"), (r"\n\tx\0%s", "$$")] {
        let lines = setup_script().replace("$$", pid);
        log(&format!("IFS='\n'; set -- $({lines}); {probe}; printf '{format}' \"$@\"; echo"))?;
    }

    log(&setup_script())?;
    wait_up(&agent, true)?;
    wait_setups(&agent, 1)
}

#[test]
fn a_journal_that_cannot_be_read_is_down_until_it_can() -> Result<()> {
    let Some(node) = Node::shared() else { return Ok(()) };
    let host = node.dir("host")?;
    let journal = host.join("var/log/journal/system.journal");
    fs::create_dir_all(journal.with_file_name(""))?;
    shell(node, &format!("journalctl --sync; cp /run/log/journal/*/system.journal {}", journal.display()))?;
    let readable = fs::read(&journal)?;
    let agent = node.agent(&["--host-root", host.to_str().context("an odd path")?])?;
    wait_up(&agent, true)?;

    // The last byte of the header's incompatible flags, as a journald from the future would set it.
    let mut newer = readable.clone();
    newer[15] = 0x40;
    let replace = |contents: &[u8]| {
        fs::write(journal.with_extension("new"), contents)?;
        fs::rename(journal.with_extension("new"), &journal)
    };
    replace(&newer)?;
    wait_up(&agent, false)?;
    ensure!(agent.process.log().contains("unsupported feature"), "{}", agent.process.log());
    replace(&readable)?;
    wait_up(&agent, true)
}

#[test]
fn a_file_is_followed_through_renaming_truncation_and_removal() -> Result<()> {
    let Some(node) = Node::shared() else { return Ok(()) };
    let host = node.dir("host")?;
    let file = host.join("var/log/kubelet.log");
    fs::create_dir_all(file.with_file_name(""))?;
    let append = |file: &Path| append_setup(node, file);
    append(&file)?;
    let agent = node.agent(&["--host-root", host.to_str().context("an odd path")?])?;
    wait_up(&agent, true)?;
    append(&file)?;
    wait_setups(&agent, 1)?;

    let old = file.with_extension("log.1");
    fs::rename(&file, &old)?;
    File::create(&file)?;
    append(&old)?;
    append(&file)?;
    append(&file)?;
    wait_setups(&agent, 4)?;

    File::create(&file)?;
    append(&file)?;
    wait_setups(&agent, 5)?;

    fs::remove_file(&file)?;
    wait_up(&agent, false)?;
    append(&file)?;
    wait_setups(&agent, 6)?;
    wait_up(&agent, true)?;

    let [opener] = &children(&agent)?[..] else { anyhow::bail!("the agent should have one child") };
    agent.process.signal(rustix::process::Signal::KILL)?;
    wait_ended(opener)
}

/// Talos renames a full log, and makes the next only when there is a line for it.
#[test]
fn a_renamed_file_is_up_while_it_waits_for_its_successor() -> Result<()> {
    let Some(node) = Node::shared() else { return Ok(()) };
    let host = node.dir("talos")?;
    let file = host.join("var/log/kubelet.log");
    fs::create_dir_all(file.with_file_name(""))?;
    append_setup(node, &file)?;
    let flags = [&format!("--host-root={}", host.display()), "--log-file=/var/log/kubelet.log"];
    let before = node.agent(&flags)?;
    wait_up(&before, true)?;

    fs::rename(&file, file.with_extension("log.1"))?;
    // Longer than a removed file may stay away.
    std::thread::sleep(Duration::from_secs(3));
    ensure!(!before.process.log().contains("cannot follow"), "{}", before.process.log());
    let between = node.agent(&flags)?;
    wait_up(&between, true)?;

    append_setup(node, &file)?;
    for agent in [before, between] {
        wait_setups(&agent, 1)?;
        ensure!(!agent.process.log().contains("cannot follow"), "{}", agent.process.log());
    }
    Ok(())
}

#[test]
fn logs_reads_a_real_kubelets_failures_alike_from_every_output_mode() -> Result<()> {
    let Some(node) = Node::boot(Options::default().kubelet_flag("--v=4"))? else { return Ok(()) };
    let (plain, delegating) =
        (node.driver(Driver::new("plain.lab"))?, node.driver(Driver::new("group.lab").mount_group())?);
    let squashed = node.slow_fs(Duration::ZERO)?;
    let entries = tree::balanced(squashed.backing(), 200)?;
    squashed.set(|settings| settings.refuse_chown = true)?;
    // Past PATH_MAX the kubelet's lstat fails, which aborts its chown.
    let deep = node.dir("deep")?;
    shell(&node, &format!("cd {}; mkdir -p \"$(printf '%0200d/' $(seq 22))\"", deep.display()))?;
    for (name, driver, source) in [
        ("squashed", &plain, squashed.path()),
        ("deep", &plain, &deep),
        ("delegated", &delegating, &node.dir("empty")?),
    ] {
        node.apply(&Volume::csi(name, driver, source).objects())?;
        node.apply(&[Pod::new(name).claim(name).fs_group(1000).object()])?;
    }
    node.wait_ready("default", "squashed")?;
    node.wait_ready("default", "delegated")?;
    node.wait_event("default", "deep", "FailedMount")?;
    node.stop_kubelet();

    let (_, report) = node.chownwatch(&["logs", "-o", "json"]).json()?;
    let setups = report["setups"].as_array().context("no set-ups")?;
    let of = |pod: &str| {
        setups.iter().find(|setup| setup["pod"] == pod).with_context(|| format!("{pod}: {report}"))
    };
    let refused = of("squashed")?;
    ensure!(refused["root_refused"] == true && refused["refusals"].as_u64() >= Some(entries), "{refused}");
    let aborted = |setup: &&serde_json::Value| setup["pod"] == "deep" && setup["outcome"] == "chown-aborted";
    ensure!(setups.iter().find(aborted).context("no abort")?["error"] == "file name too long", "{report}");
    ensure!(of("delegated")?["chown"] == "delegated", "{report}");

    let modes = "short short-iso short-iso-precise short-precise short-full short-monotonic short-unix with-unit cat \
                 json json-pretty json-sse json-seq export verbose";
    for mode in modes.split_whitespace() {
        for order in ["", "--reverse"] {
            let saved = shell(
                &node,
                &format!("journalctl --all -u kubelet -o {mode} {order} | chownwatch logs -o json -"),
            )?;
            ensure!(
                serde_json::from_str::<serde_json::Value>(&saved)? == report,
                "{mode} {order}:\n{saved}\n{report}"
            );
        }
    }
    Ok(())
}

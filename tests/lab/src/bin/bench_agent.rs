//! What the agent costs a node: at rest, at a scrape, and when a pod goes.
//!
//! With the argument `rest`, only the first. With `soak`: through a census of 5 million entries, and after two rounds of 2,000 pods.
//! `OTHER_BIN` names another build, such as the last release, to measure at rest beside this one.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lab::timing::median;
use lab::{Agent, Driver, Node, Options, Pod, Volume, tree, wait_for, wait_up_to};
use serde_json::{Value, json};

const MIB: f64 = 1024.0 * 1024.0;
const PODS: &str = "/api/v1/namespaces/default/pods";

fn main() -> Result<()> {
    let node = &Node::boot(Options::default().max_pods(250))?.context("the lab needs root")?;
    let driver = &node.driver(Driver::new("bench.lab"))?;
    match std::env::args().nth(1).as_deref() {
        Some("soak") => churn(node, driver).and_then(|()| large_census(node, driver)),
        Some("rest") => at_rest(node, driver),
        _ => {
            letting_go(node, driver)?;
            at_rest(node, driver)?;
            scrape(node, driver)
        }
    }
}

/// By the kernel's clock for the process. The agent's own metric counts in ticks of 10 ms, too coarse for rest.
fn cpu_seconds(agent: &Agent) -> Result<f64> {
    let (pid, mut clock) = (agent.process.pid()?, 0);
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: each call writes one value, through a pointer to a local of that type.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid, &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0
    };
    ensure!(is_read, "cannot read the agent's clock");
    Ok(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
}

/// The rest of what is resident is the program's code, which is paged in as it is first used.
fn memory(agent: &Agent) -> Result<String> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", agent.process.pid()?))?;
    let mib = |field: &str| {
        let line = status.lines().find_map(|line| line.strip_prefix(field)).context("no such field")?;
        anyhow::Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    };
    Ok(format!("{:.1} MiB resident, {:.1} of it anonymous", mib("VmRSS:")?, mib("RssAnon:")?))
}

fn wait_volumes(agent: &Agent, count: usize) -> Result<()> {
    let counted = || Ok(agent.metrics()?.series("chownwatch_volume_full_chown_seconds", &[]).len());
    wait_up_to(Duration::from_secs(300), "every volume", || counted().map(|n| (n == count).then_some(())))
}

/// A pod whose volumes are set up and chowned, but which then waits for a ConfigMap and so costs no container.
fn parked(node: &Node, driver: &Driver, name: &str, volumes: usize) -> Result<Value> {
    let mut pod =
        Pod::new(name).fs_group(1000).volume(json!({"name": "absent", "configMap": {"name": "absent"}}));
    for n in 0..volumes {
        let source = node.dir("parked")?;
        tree::flat(&source, 60)?;
        pod = pod.inline(&format!("data-{n}"), driver, &source);
    }
    node.request("POST", PODS, Some(&pod.object()))
}

fn delete_pods(node: &Node, agent: &Agent) -> Result<()> {
    node.request("DELETE", &format!("{PODS}?gracePeriodSeconds=0"), None)?;
    wait_volumes(agent, 0)
}

fn letting_go(node: &Node, driver: &Driver) -> Result<()> {
    let agent = node.agent(&["--census-budget=100000"])?;
    let storage = node.slow_fs(Duration::from_millis(20))?;
    tree::branching(storage.backing(), 40_000, 20, 1)?;
    node.apply(&Volume::csi("large", driver, storage.path()).objects())?;
    let mut delays = Vec::new();
    for _ in 0..20 {
        node.request("POST", PODS, Some(&Pod::new("app").claim("large").object()))?;
        node.wait_ready("default", "app")?;
        wait_for("a census", || Ok(Some(()).filter(|()| agent.volume_descriptors().is_ok_and(|n| n > 1))))?;
        let began = Instant::now();
        node.request("DELETE", &format!("{PODS}/app"), None)?;
        // A census also lets go between two slices, so it must stay away for a while.
        let mut last_held = began.elapsed();
        while began.elapsed() < Duration::from_millis(600) {
            if agent.volume_descriptors()? > 0 {
                last_held = began.elapsed();
            }
            sleep(Duration::from_millis(2));
        }
        delays.push(last_held);
        wait_for("the pod to go", || Ok(node.pods("default", "app=app")?.is_empty().then_some(())))?;
    }
    let busy = node.kubelet_log()?.matches("UnmountVolume.TearDown failed").count();
    let (middle, worst) = (median(delays.clone()), delays.iter().max().context("no runs")?);
    println!(
        "From a pod's deletion to the last descriptor, 20 times: median {middle:.0?}, worst {worst:.0?}; {busy} failed unmounts"
    );
    Ok(())
}

fn at_rest(node: &Node, driver: &Driver) -> Result<()> {
    for n in 0..110 {
        let name = format!("app-{n}");
        let mut pod = Pod::new(&name).fs_group(1000);
        if n < 50 {
            let source = node.dir("data")?;
            tree::balanced(&source, 2000)?;
            node.apply(&Volume::csi(&name, driver, &source).objects())?;
            pod = pod.claim(&name);
        }
        node.request("POST", PODS, Some(&pod.object()))?;
    }
    (0..110).try_for_each(|n| node.wait_ready("default", &format!("app-{n}")).map(drop))?;
    let mut agents = vec![("this build", node.agent(&[])?)];
    if let Some(other) = std::env::var_os("OTHER_BIN") {
        agents.push(("OTHER_BIN", node.agent_of(other.as_ref())?));
    }
    agents.iter().try_for_each(|(_, agent)| wait_volumes(agent, 50))?;
    sleep(Duration::from_secs(15));
    let before = agents.iter().map(|(_, agent)| cpu_seconds(agent)).collect::<Result<Vec<_>>>()?;
    let began = Instant::now();
    for _ in 0..4 {
        sleep(Duration::from_secs(30));
        agents.iter().try_for_each(|(_, agent)| agent.metrics().map(drop))?;
    }
    for ((name, agent), before) in agents.iter().zip(before) {
        let millicores = (cpu_seconds(agent)? - before) / began.elapsed().as_secs_f64() * 1e3;
        println!(
            "110 pods and 50 volumes, scraped every 30 s for 2 min, {name}: {millicores:.3} millicores, {}",
            memory(agent)?
        );
    }
    delete_pods(node, &agents[0].1)
}

fn scrape(node: &Node, driver: &Driver) -> Result<()> {
    let agent = node.agent(&["--census-budget=100000"])?;
    (0..50).try_for_each(|n| parked(node, driver, &format!("parked-{n}"), 10).map(drop))?;
    wait_volumes(&agent, 500)?;
    sleep(Duration::from_secs(5));
    let url = format!("http://{}/metrics", agent.address);
    let once = |_| {
        let began = Instant::now();
        lab::http::request("GET", &url, None).map(|_| began.elapsed())
    };
    let times = node.enter(|| (0..101).map(once).collect::<Result<Vec<_>>>())?;
    println!("/metrics with 500 volumes, from connect to last byte: median {:.2?} of 101", median(times));
    Ok(())
}

fn churn(node: &Node, driver: &Driver) -> Result<()> {
    let agent = node.agent(&[])?;
    let wave = |wave: usize| {
        (0..100).try_for_each(|n| parked(node, driver, &format!("job-{wave}-{n}"), 1).map(drop))?;
        wait_volumes(&agent, 100)?;
        delete_pods(node, &agent)
    };
    let report = |when: &str| {
        println!("{when}: {}, {} series", memory(&agent)?, agent.metrics()?.samples.len());
        anyhow::Ok(())
    };
    report("Before any pod")?;
    // The second round tells a leak from what the allocator keeps.
    for round in [0..20, 20..40] {
        round.clone().try_for_each(wave)?;
        report(&format!("Just after {} pods", round.end * 100))?;
        sleep(Duration::from_secs(340));
        report("Six minutes later")?;
    }
    Ok(())
}

fn large_census(node: &Node, driver: &Driver) -> Result<()> {
    let agent = node.deploy_agent()?;
    let source = node.dir("large")?;
    let entries = tree::hard_linked(&source, 5_000_000, 5000)?;
    node.apply(&Volume::csi("large", driver, &source).objects())?;
    node.apply(&[Pod::new("large").claim("large").fs_group(1000).object()])?;
    let counted = || Ok(agent.metrics()?.value("chownwatch_volume_entries", &[]));
    ensure!(wait_up_to(Duration::from_secs(600), "the census", counted)? == entries as f64, "a wrong count");
    let pod = &node.pods("chownwatch", "app.kubernetes.io/name=chownwatch")?[0];
    println!(
        "A census of {entries} entries under a limit of {}: {} restarts, {:.1} MiB resident",
        pod["spec"]["containers"][0]["resources"]["limits"]["memory"],
        pod["status"]["containerStatuses"][0]["restartCount"],
        agent.wait_metric("process_resident_memory_bytes", &[])? / MIB
    );
    Ok(())
}

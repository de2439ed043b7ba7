//! Each case is diagnosed, the step that is printed is taken, and the pod must then come right.

mod containers;
mod placement;
mod workloads;

use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lab::{Node, Pod, Run, wait_for};
use serde_json::{Value, json};

use crate::{merged, settled};

/// Most of a case is waiting, so many share the node.
const AT_ONCE: usize = 10;

/// A namespace and what to do in it.
type Case = (&'static str, fn(&Scene) -> Result<()>);

struct Scene<'a> {
    node: &'a Node,
    namespace: &'static str,
}

/// What `why` said to do.
struct Advice {
    text: String,
    command: Option<String>,
}

impl Advice {
    /// The words between two others in its text.
    fn between(&self, before: &str, after: char) -> Result<&str> {
        let (_, rest) =
            self.text.split_once(before).with_context(|| format!("no {before:?} in {:?}", self.text))?;
        Ok(rest.split(after).next().unwrap_or(rest))
    }

    fn says(&self, words: &str) -> Result<()> {
        self.between(words, ' ').map(drop)
    }
}

impl Scene<'_> {
    fn builder(&self) -> Pod {
        Pod::new("app").namespace(self.namespace)
    }

    /// The pod `app`, with changes to its spec and its container.
    fn pod(&self, pod: Pod, spec: Value, container: Value) -> Value {
        edited(pod.object(), spec, container)
    }

    /// A workload `app` of this kind whose pods are like `pod`.
    fn workload(&self, kind: &str, pod: &Value, spec: Value) -> Value {
        let labels = json!({"app": "app"});
        let base = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod["spec"]}});
        crate::object("apps/v1", kind, self.namespace, "app", json!({"spec": merged(base, spec)}))
    }

    /// Applies the objects, waits for these causes and these words, and gives the first cause's step.
    fn ask(&self, objects: &[Value], target: &str, codes: &[&str], says: &str) -> Result<Advice> {
        if !objects.is_empty() {
            self.node.apply(objects)?;
        }
        let diagnosis = settled(self.node, self.namespace, target, codes, says)?;
        let next = &diagnosis["causes"][0]["next"];
        Ok(Advice {
            text: next["text"].as_str().context("no step")?.into(),
            command: next["command"].as_str().map(Into::into),
        })
    }

    fn run(&self, advice: &Advice) -> Result<()> {
        self.node.command("sh").args(["-c", advice.command.as_ref().context("no command")?]).text().map(drop)
    }

    /// Puts `pod` in place of the pod `app`, and sees it Ready.
    fn replace(&self, pod: Value) -> Result<()> {
        let path = format!("/api/v1/namespaces/{}/pods", self.namespace);
        self.node.request("DELETE", &format!("{path}/app?gracePeriodSeconds=0"), None)?;
        self.node.request("POST", &path, Some(&pod))?;
        self.ready()
    }

    fn ready(&self) -> Result<()> {
        self.node.wait_ready_matching(self.namespace, "app=app").map(drop)
    }

    /// As far as a pod gets on a node with no kubelet, or with a device that has no driver.
    fn placed(&self) -> Result<()> {
        wait_for("a node", || {
            Ok(self.node.pod(self.namespace, "app")?["spec"]["nodeName"].is_string().then_some(()))
        })
    }
}

fn edited(pod: Value, spec: Value, container: Value) -> Value {
    let mut pod = merged(pod, json!({"spec": spec}));
    pod["spec"]["containers"][0] = merged(pod["spec"]["containers"][0].take(), container);
    pod
}

/// A container that is Ready only once this script has succeeded.
fn doing(script: &str) -> Value {
    let probe = json!({"exec": {"command": ["cat", "/dev/shm/done"]}, "periodSeconds": 2});
    json!({"command": ["sh", "-ec", format!("{script}; touch /dev/shm/done; exec sleep 9999")], "readinessProbe": probe})
}

/// Two local volumes that share one of the kubelet's locks, of which the first has a long chown.
fn local_lock(scene: &Scene) -> Result<()> {
    let (node, namespace) = (scene.node, scene.namespace);
    let storage = node.slow_fs(Duration::from_millis(40))?;
    lab::tree::balanced(storage.backing(), 3000)?;
    let locks = std::thread::available_parallelism()?.get() as u32;
    let lock_of = |path: &std::path::Path| {
        let fnv = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(16_777_619);
        path.as_os_str().as_encoded_bytes().iter().fold(2_166_136_261, fnv) % locks
    };
    let folder = node.dir("locks")?;
    let path = (0..)
        .map(|n| folder.join(n.to_string()))
        .find(|path| lock_of(path) == lock_of(storage.path()))
        .context("no path")?;
    std::fs::create_dir(&path)?;
    node.deploy_agent()?;
    let volume = |name, path| lab::Volume::local(name, path).namespace(namespace).objects();
    let slow = Pod::new("slow").namespace(namespace).claim("slow").fs_group(1000).object();
    scene.ask(
        &[volume("slow", storage.path()), volume("data", &path), vec![slow]].concat(),
        "slow",
        &["chown-in-progress"],
        "% done",
    )?;
    let advice = scene.ask(
        &[scene.builder().claim("data").object()],
        "app",
        &["chown-in-progress"],
        "another local volume",
    )?;
    advice.says("Wait for that chown")?;
    storage.set(|settings| settings.latency = Duration::ZERO)?;
    scene.ready()
}

#[test]
fn each_step_that_is_printed_brings_its_pod_right() -> Result<()> {
    // A cluster of its own: its nodes and its webhook would be in the way of other tests.
    let Some(node) = Node::boot(lab::Options::default())? else { return Ok(()) };
    let only = std::env::var("ONLY").unwrap_or_default();
    let cases = workloads::CASES.iter().chain(containers::CASES).chain(placement::CASES);
    let (cases, failures) =
        (Mutex::new(cases.filter(|(name, _)| name.contains(&only))), Mutex::new(Vec::new()));
    let attempt = |&(namespace, case): &Case| {
        if let Err(error) =
            node.create_namespace(namespace).and_then(|()| case(&Scene { node: &node, namespace }))
        {
            failures.lock().unwrap().push(format!("{namespace}: {error:#}"));
        }
    };
    let next = || cases.lock().unwrap().next();
    std::thread::scope(|scope| {
        (0..AT_ONCE).for_each(|_| drop(scope.spawn(|| std::iter::from_fn(next).for_each(attempt))))
    });
    // It would hold up the other cases' local volumes.
    if "local-lock".contains(&only) {
        attempt(&("local-lock", local_lock));
    }
    let failures = failures.into_inner()?;
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}

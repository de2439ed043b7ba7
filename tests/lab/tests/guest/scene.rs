//! A share as a claim on the node, with a driver of its own so that the kubelet times it apart.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use lab::{Agent, ChownTimer, Driver, Node, Options, Pod, Volume, guest, tree, wait_for, wait_up_to};
use serde_json::{Value, json};

use crate::share::{Kind, Share};

pub const GID: u32 = 1000;
const LONGEST_CHOWN: Duration = Duration::from_secs(900);
/// Rendering its metrics is dear to an emulated kubelet.
const TIMER_PAUSE: Duration = Duration::from_secs(2);

/// One node for all the tests, since it takes about a minute to boot.
pub fn node() -> &'static Node {
    static NODE: OnceLock<Node> = OnceLock::new();
    assert!(guest::is_inside(), "this test needs the guest: run `make test-guest`");
    NODE.get_or_init(|| Node::boot(Options::default()).expect("the node boots").expect("the guest has root"))
}

/// Creates a pod in `default` without starting kubectl, which takes seconds here.
pub fn create(pod: Pod) -> Result<()> {
    node().request("POST", "/api/v1/namespaces/default/pods", Some(&pod.object())).map(drop)
}

/// Waits until the kubelet has ended this many chowns for a plugin.
pub fn wait_timer(plugin: &str, count: u64) -> Result<ChownTimer> {
    wait_up_to(LONGEST_CHOWN, "the kubelet's chown to end", || {
        std::thread::sleep(TIMER_PAUSE);
        Ok(Some(node().chown_timer(plugin)?).filter(|timer| timer.count >= count))
    })
}

pub struct Scene {
    /// Of the claim, and of its first pod.
    pub name: String,
    pub share: Share,
    pub entries: u64,
    pub plugin: String,
}

impl Scene {
    /// The driver has `fsGroupPolicy: File`, as NFS drivers do.
    pub fn new(purpose: &str, kind: Kind, entries: u64) -> Result<Self> {
        let name = format!("{purpose}-{kind:?}").to_lowercase().replace(['(', ')'], "");
        let share = Share::new(kind, Some(node()))?;
        let entries = tree::branching(&share.backing, entries, 4, 20)?;
        share.mount()?;
        let driver = node().driver(Driver::new(&format!("{name}.lab")).fs_group_policy("File"))?;
        let volume = Volume::csi(&name, &driver, &share.path).storage_class(&name);
        let lists = ["persistentvolumes", "namespaces/default/persistentvolumeclaims"];
        for (list, object) in lists.into_iter().zip(volume.objects()) {
            node().request("POST", &format!("/api/v1/{list}"), Some(&object))?;
        }
        Ok(Self { name, share, entries, plugin: driver.plugin() })
    }

    /// A pod with the claim at `/data`.
    pub fn pod(&self, name: &str) -> Pod {
        let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": self.name}});
        Pod::new(name).volume(volume).fs_group(GID)
    }

    /// Waits until the agent's report of this volume passes a test.
    pub fn report(&self, agent: &Agent, what: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
        let ours = || -> Result<Option<Value>> {
            let all: Vec<Value> = serde_json::from_value(agent.volumes()?["volumes"].take())?;
            Ok(all.into_iter().find(|volume| volume["claim"] == *self.name))
        };
        wait_for(what, || Ok(ours()?.filter(&test)))
            .with_context(|| format!("{}\n{}", json!(ours().ok()), agent.process.log()))
    }

    /// The chowns of this volume that the agent has logged.
    pub fn chowns(&self, agent: &Agent) -> Vec<Value> {
        let is_ours = |line: &Value| line["message"] == "chown ended" && line["claim"] == *self.name;
        agent.log().into_iter().filter(is_ours).collect()
    }

    /// Waits for the kubelet's next chown after `before` to end, and gives the agent's one record of it.
    pub fn only_chown(&self, agent: &Agent, before: ChownTimer) -> Result<Value> {
        let after = wait_timer(&self.plugin, before.count + 1)?;
        let logged = || Ok(Some(self.chowns(agent)).filter(|chowns| !chowns.is_empty()));
        let mut chowns =
            wait_for("the agent to log the chown", logged).with_context(|| agent.process.log())?;
        assert_eq!((after.count - before.count, chowns.len()), (1, 1), "{chowns:#?}");
        let chown = chowns.remove(0);
        let (name, seconds) = (&self.name, chown["seconds"].as_f64().context("no duration")?);
        let truth = after.seconds - before.seconds;
        println!("\n{name}: kubelet {truth:.2} s, agent {seconds:.2} s by {}", chown["evidence"]);
        Ok(chown)
    }
}

impl Drop for Scene {
    /// A pod that stayed would be counted by the next test's agent, and add to its requests.
    fn drop(&mut self) {
        let _ = node().request("DELETE", "/api/v1/namespaces/default/pods", None);
        let _ = wait_for("the pods to go", || Ok(node().pods("default", "")?.is_empty().then_some(())));
    }
}

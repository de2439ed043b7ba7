//! One lane: its drivers, and the volume and pod that it has at the moment.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use lab::slowfs::Stamps;
use lab::{Driver, NODE_NAME, Node, Pod, Volume, wait_for};
use serde_json::{Value, json};

use crate::application::Application;
use crate::clock::{self, Span};
use crate::history::{Forecast, Outcome, Reading, Setup, Start};
use crate::judge::LAST_READING;
use crate::plan::{Medium, Plugin, RootUse, Scenario, Turn, Update};
use crate::recorder::Recorder;
use crate::storage::{FS_GROUP, Storage};

const PODS: &str = "/api/v1/namespaces/default/pods";
const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
const VOLUMES: &str = "/api/v1/persistentvolumes";
const LOCAL_TIMER: &str = "kubernetes.io/local-volume";
/// Longer than the gap between two walks that the kubelet has queued.
const STILL: Duration = Duration::from_millis(250);

pub struct Lane<'a> {
    node: &'a Node,
    recorder: &'a Recorder<'a>,
    walked_driver: Driver,
    group_driver: Driver,
    volume: Option<(Scenario, Arc<Storage>)>,
    pod: Option<RunningPod>,
    application: Option<Application>,
    /// The names of pods that were deleted, and may not have gone yet.
    leaving: Vec<String>,
    forecast: Option<Forecast>,
}

struct RunningPod {
    name: String,
    uid: String,
}

impl<'a> Lane<'a> {
    pub fn new(node: &'a Node, recorder: &'a Recorder<'a>, index: usize) -> Result<Self> {
        Ok(Self {
            node,
            recorder,
            walked_driver: node.driver(Driver::new(&format!("walked{index}.lab")))?,
            group_driver: node.driver(Driver::new(&format!("group{index}.lab")).mount_group())?,
            volume: None,
            pod: None,
            application: None,
            leaving: Vec::new(),
            forecast: None,
        })
    }

    /// Notes the forecast for the turn, and does all that comes before the creation of its pod.
    pub fn prepare(&mut self, turn: &Turn, reading: &Reading) -> Result<()> {
        if let Some((volume, pod)) = reading.volume(&turn.scenario.claim).zip(self.pod.as_ref()) {
            let root = self.storage()?.root_state()?;
            self.forecast =
                Some(Forecast { volume: volume.clone(), previous_pod_uid: pod.uid.clone(), root });
        }
        if turn.update == Update::Rolling {
            return Ok(());
        }
        self.delete_pod()?;
        let is_new = self.volume.as_ref().is_none_or(|(scenario, _)| *scenario != turn.scenario);
        let next = is_new.then(|| self.provision(&turn.scenario)).transpose()?;
        for name in self.leaving.drain(..) {
            let path = format!("{PODS}?fieldSelector=metadata.name={name}");
            wait_for(&format!("pod {name} to go"), || {
                Ok(self.node.api(&path)?["items"][0].is_null().then_some(()))
            })?;
        }
        if let Some(storage) = next {
            self.volume = Some((turn.scenario.clone(), storage));
        }
        Ok(())
    }

    /// Starts the turn's pod, and then deletes the one that it replaces.
    pub fn start(&mut self, turn: &Turn, round: usize, verbosity: u8) -> Result<()> {
        let (scenario, storage) = (&turn.scenario, self.storage()?);
        let timer = self.driver(scenario).map_or(LOCAL_TIMER.into(), Driver::plugin);
        let name = format!("{}-round{round}", scenario.claim);
        let (root, changes_before, created) = (storage.root_state()?, storage.changes()?, clock::now());
        let pod = self.node.request("POST", PODS, Some(&pod_object(&name, scenario)))?;
        let pod_uid = pod["metadata"]["uid"].as_str().context("the pod has no UID")?.to_owned();
        self.wait_running(&name, &timer, created)?;

        let start = Start {
            round,
            turn: turn.clone(),
            pod_uid: pod_uid.clone(),
            timer,
            verbosity,
            span: Span::until_now(created),
            root,
            changes: [changes_before, storage.changes()?],
            forecast: self.forecast.take(),
            init_seconds: scenario.init.map(|_| self.init_seconds(&name)).transpose()?,
        };
        self.recorder.history().starts.push(start);
        if scenario.init.is_some() {
            std::thread::sleep(Duration::from_secs_f64(LAST_READING));
        }
        self.delete_pod()?;
        self.pod = Some(RunningPod { name, uid: pod_uid });
        if turn.root_use == RootUse::Reset {
            storage.reset_root()?;
        }
        self.application = Application::start(scenario, &storage, round);
        Ok(())
    }

    fn init_seconds(&self, name: &str) -> Result<f64> {
        let pod = self.node.pod("default", name)?;
        let said = pod["status"]["initContainerStatuses"][0]["state"]["terminated"]["message"].as_str();
        let (began, ended) =
            said.and_then(|it| it.trim().split_once(' ')).context("the init container left no times")?;
        Ok(ended.parse::<f64>()? - began.parse::<f64>()?)
    }

    /// The application stops at the first walk that it aborts, or the kubelet's retries could last minutes.
    fn wait_running(&mut self, name: &str, timer: &str, created: f64) -> Result<()> {
        let (node, recorder) = (self.node, self.recorder);
        let has_aborted = || {
            let history = recorder.history();
            let mut recent = history.steps.iter().rev().take_while(|step| step.between.to > created);
            recent.any(|step| step.timer == timer && step.outcome == Outcome::Aborted)
        };
        let is_running = || Ok(node.pod("default", name)?["status"]["phase"] == "Running");
        let what = format!("pod {name} to run");
        wait_for(&what, || is_running().map(|runs| (runs || has_aborted()).then_some(())))?;
        if has_aborted() {
            self.stop_application()?;
        }
        wait_for(&what, || is_running().map(|runs| runs.then_some(())))
    }

    /// Waits until a kubelet that started after `since` has set the pod's volume up again.
    pub fn wait_repeat(&self, since: f64) -> Result<()> {
        let Some(((scenario, storage), pod)) = self.volume.as_ref().zip(self.pod.as_ref()) else {
            return Ok(());
        };
        let Some(driver) = self.driver(scenario) else { return Ok(()) };
        wait_for(&format!("the volume of {} to be published again", pod.name), || {
            let publications = self.node.publications(driver)?;
            Ok(publications
                .iter()
                .any(|(at, uid)| *uid == pod.uid && clock::seconds(*at) > since)
                .then_some(()))
        })?;
        wait_for("the repeat to end", || {
            let before = storage.changes()?;
            std::thread::sleep(STILL);
            Ok((storage.changes()? == before).then_some(()))
        })
    }

    /// Every CSI publish so far.
    pub fn publishes(&self) -> Result<Vec<Setup>> {
        let mut setups = Vec::new();
        for driver in [&self.walked_driver, &self.group_driver] {
            let setup = |(at, pod_uid)| Setup { timer: driver.plugin(), pod_uid, at: clock::seconds(at) };
            setups.extend(self.node.publications(driver)?.into_iter().map(setup));
        }
        Ok(setups)
    }

    pub fn stop_application(&mut self) -> Result<()> {
        self.application.take().map_or(Ok(()), Application::stop)
    }

    fn delete_pod(&mut self) -> Result<()> {
        self.stop_application()?;
        if let Some(pod) = self.pod.take() {
            self.node.request("DELETE", &format!("{PODS}/{}", pod.name), None)?;
            self.leaving.push(pod.name);
        }
        Ok(())
    }

    fn provision(&self, scenario: &Scenario) -> Result<Arc<Storage>> {
        let storage = Arc::new(Storage::new(self.node, scenario)?);
        if scenario.stamps() == Stamps::OnChange {
            self.recorder.count_changes(&scenario.claim, &storage);
        }
        let objects = self.volume_objects(scenario, &storage);
        for (path, object) in [VOLUMES, CLAIMS].into_iter().zip(&objects) {
            self.node.request("POST", path, Some(object))?;
        }
        wait_for("the claim to be bound", || {
            let claim = self.node.api(&format!("{CLAIMS}/{}", scenario.claim))?;
            Ok((claim["status"]["phase"] == "Bound").then_some(()))
        })?;
        Ok(storage)
    }

    fn volume_objects(&self, scenario: &Scenario, storage: &Storage) -> Vec<Value> {
        let mut volume = match self.driver(scenario) {
            Some(driver) => Volume::csi(&scenario.claim, driver, &storage.path)
                .attribute("publishDelayMs", &scenario.publish_delay.as_millis().to_string()),
            None => Volume::local(&scenario.claim, &storage.path),
        };
        if scenario.plugin == Plugin::MountGroupChowning {
            volume = volume.attribute("chownTo", &FS_GROUP.to_string());
        }
        // The agent takes the volumes of one class to be about as fast as each other.
        let class = match scenario.medium {
            Medium::Slow { latency, .. } => format!("slow-{}ms", latency.as_millis()),
            Medium::Disk => "disk".into(),
        };
        volume.storage_class(&class).objects()
    }

    fn driver(&self, scenario: &Scenario) -> Option<&Driver> {
        match scenario.plugin {
            Plugin::Csi => Some(&self.walked_driver),
            Plugin::MountGroup | Plugin::MountGroupChowning => Some(&self.group_driver),
            Plugin::Local => None,
        }
    }

    fn storage(&self) -> Result<Arc<Storage>> {
        self.volume.as_ref().map(|(_, storage)| Arc::clone(storage)).context("the lane has no volume")
    }
}

fn pod_object(name: &str, scenario: &Scenario) -> Value {
    let policy = format!("{:?}", scenario.policy);
    let mut pod = Pod::new(name).claim(&scenario.claim).fs_group(FS_GROUP).policy(&policy).object();
    // The scheduler and a pod network would only add time.
    pod["spec"]["nodeName"] = NODE_NAME.into();
    pod["spec"]["hostNetwork"] = true.into();
    if let Some(init) = scenario.init {
        let mut container = pod["spec"]["containers"][0].clone();
        // A file that the old pod's application deletes fails the command, and is no reason to run it again.
        let script = format!(
            "B=/bin/; cd /{}; read a idle < /proc/uptime; {}; read b idle < /proc/uptime; echo $a $b > /dev/termination-log",
            scenario.claim,
            init.script()
        );
        (container["name"], container["command"]) = ("init".into(), json!(["sh", "-c", script]));
        pod["spec"]["initContainers"] = json!([container]);
    }
    pod
}

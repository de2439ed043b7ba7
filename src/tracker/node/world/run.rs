//! Playing a world to a tracker, as the daemon and its workers would.

mod disk;

use std::collections::{BTreeMap, VecDeque};

use self::disk::Disk;
use super::{Event, Log, Setting, World};
use crate::cluster::node::{Binding, BoundClaim, PodFacts, Resolution, Stage, Update};
use crate::cluster::storage::{GroupRequest, Storage};
use crate::cluster::workload::Workload;
use crate::kubelet::log::{Line, Record, Step};
use crate::kubelet::ownership::{Access, ChangePolicy, DriverPolicy, Plugin};
use crate::kubelet::paths::VolumePath;
use crate::report::VolumeReport;
use crate::time::{Steady, SteadyClock, Window};
use crate::tracker::node::{Finished, Health, Need, Notice, Observation, Probe, Settings, Tracker};
use crate::volume::trail::fake::{GID, at};
use crate::volume::trail::{PodTimes, Sample};

/// How long the agent takes to notice a change, and a worker to start.
const REACTION: f64 = 0.008;
/// How often the agent's threads note that they are running.
const HEARTBEAT: f64 = 0.02;
/// The workers' patience with a call that does not return.
const STALLED: f64 = 2.0;
const HUNG: f64 = 10.0;

struct Pod {
    policy: ChangePolicy,
    times: PodTimes,
    is_mounted: bool,
}

/// Gives each observation its delays: none to lose it, and two to deliver it twice.
type Delivery = Box<dyn FnMut(&Observation) -> Vec<f64>>;

pub struct Run {
    setting: Setting,
    events: VecDeque<(f64, &'static str, Event)>,
    now: f64,
    disk: Disk,
    pods: BTreeMap<&'static str, Pod>,
    hung_until: f64,
    /// When the agent last stopped running, and when it goes on.
    paused: (f64, f64),
    /// What is on its way to the tracker, and to the workers.
    inbox: Vec<(f64, Observation)>,
    probes: Vec<(f64, Probe)>,
    pub delivery: Delivery,
    pub withholds_censuses: bool,
    pub tracker: Tracker,
    pub notices: Vec<Notice>,
}

pub fn path(pod: &str) -> VolumePath {
    VolumePath::parse(&format!("{pod}/volumes/kubernetes.io~csi/pv/mount")).unwrap().0
}

fn tracker(setting: &Setting) -> Tracker {
    let (node, kubelet_root) = ("node".into(), "/kubelet".into());
    Tracker::new(Settings {
        node,
        kubelet_root,
        slow_threshold: 10.0,
        rest: 60.0,
        has_api: true,
        reads_ahead: setting.reads_ahead,
        excluded_classes: setting.excluded_classes.clone(),
        ..Settings::default()
    })
}

impl Run {
    pub fn new(world: &World) -> Self {
        let mut events = world.events.clone();
        events.sort_by(|a, b| a.0.total_cmp(&b.0));
        Self {
            setting: world.setting.clone(),
            events: events.into(),
            now: 0.0,
            disk: Disk::new(world.setting.clone()),
            pods: BTreeMap::new(),
            hung_until: 0.0,
            paused: (0.0, f64::MAX),
            inbox: Vec::new(),
            probes: Vec::new(),
            delivery: Box::new(|_| vec![0.0]),
            withholds_censuses: false,
            tracker: tracker(&world.setting),
            notices: Vec::new(),
        }
    }

    pub fn chowns(&self) -> Vec<&Finished> {
        self.notices
            .iter()
            .filter_map(|it| if let Notice::Chown(chown) = it { Some(&**chown) } else { None })
            .collect()
    }

    pub fn volume(&self) -> Option<VolumeReport> {
        self.tracker.report(at(self.now)).volumes.pop()
    }

    pub fn until(&mut self, end: f64) -> &mut Self {
        loop {
            let waiting = self
                .inbox
                .iter()
                .map(|(due, _)| *due)
                .chain(self.probes.iter().map(|(due, _)| due.max(self.hung_until)));
            let due = waiting.fold(self.tracker.next_due(at(self.now)) - at(0.0), f64::min);
            let turn = due.max(self.now + 0.001).max(self.paused.1).min(end);
            let known = self.inbox.len();
            while self.inbox.len() == known
                && let Some((time, pod, event)) = self.events.pop_front_if(|(time, ..)| *time <= turn)
            {
                self.now = self.now.max(time);
                self.happen(pod, event);
            }
            if self.inbox.len() != known {
                continue;
            }
            self.now = turn;
            if self.now >= self.paused.1 {
                self.take_turn();
            }
            if self.now >= end {
                return self;
            }
        }
    }

    /// The window in which the agent will place something that happens now.
    fn window(&self) -> Window {
        let from = if self.now < self.paused.1 { self.paused.0 } else { self.now };
        Window::new(at(from - HEARTBEAT), at(self.now.max(self.paused.1.min(1e9)) + REACTION))
    }

    pub fn send(&mut self, delay: f64, observation: Observation) {
        let due = self.now.max(self.paused.1.min(1e9)) + REACTION + delay;
        self.inbox
            .extend((self.delivery)(&observation).into_iter().map(|late| (due + late, observation.clone())));
    }

    fn happen(&mut self, name: &'static str, event: Event) {
        let wall = Some(self.disk.wall(self.now));
        match (event, self.pods.get_mut(name)) {
            (Event::Created(policy), _) => {
                self.pods.insert(name, Pod { policy, times: PodTimes::default(), is_mounted: false });
                self.introduce(name);
            }
            (Event::Published, Some(pod)) => {
                (pod.times.created, pod.times.published) = (pod.times.created.or(wall), wall);
                self.send(0.0, Observation::MarkerWritten(path(name).key));
            }
            (Event::Mounted, Some(pod)) => {
                pod.is_mounted = true;
                self.send_mounts();
            }
            (Event::Started, Some(pod)) => pod.times.started = wall,
            (Event::Unmounted, _) => {
                self.pods.remove(name);
                self.send(0.0, Observation::Cluster(Update::Deleted(name.into())));
                self.send_mounts();
            }
            (Event::Line(Step::MountStarted | Step::Succeeded), _) if self.setting.log != Log::Verbose => {}
            (Event::Line(step), _) => self.log(Record::step(at(self.now), path(name).key, step)),
            (Event::KubeletStarted, _) => self.log(Record { time: at(self.now), line: Line::KubeletStarted }),
            (Event::Hang(seconds), _) => {
                self.hung_until = self.now + seconds;
                if seconds > STALLED {
                    self.send(STALLED, Observation::Health(path(name).key, Health::Stalled));
                    self.send(seconds, Observation::Health(path(name).key, Health::Answering));
                }
                if seconds > HUNG {
                    self.send(HUNG, Observation::HungFor(path(name).key, HUNG));
                    self.send(seconds, Observation::HungFor(path(name).key, seconds - HUNG));
                }
            }
            (Event::AgentPaused(seconds), _) => self.paused = (self.now, self.now + seconds),
            (Event::AgentStarted, _) => self.start_agent(),
            (event, _) => {
                for (walk, touch) in self.disk.apply(&event, self.now, self.window()) {
                    self.send(0.0, Observation::Touched(walk, touch));
                }
            }
        }
    }

    fn start_agent(&mut self) {
        (self.tracker, self.paused) = (tracker(&self.setting), (self.now, self.now));
        self.inbox.clear();
        self.probes.clear();
        self.disk.keep_watches(&[]);
        self.send_mounts();
        for update in [Update::Drivers(BTreeMap::new()), Update::Up(true)] {
            self.send(0.0, Observation::Cluster(update));
        }
        self.pods.keys().copied().collect::<Vec<_>>().into_iter().for_each(|name| self.introduce(name));
        self.send(0.0, Observation::LogUp(self.setting.log != Log::Missing));
    }

    fn log(&mut self, record: Record<SteadyClock>) {
        if self.setting.log != Log::Missing {
            self.send(self.setting.log_delay, Observation::Log(record));
        }
    }

    fn send_mounts(&mut self) {
        let table = self.pods.iter().filter(|(_, pod)| pod.is_mounted).map(|(name, _)| path(name)).collect();
        self.send(0.0, Observation::Mounts(table, self.window()));
    }

    fn introduce(&mut self, name: &str) {
        let request = GroupRequest { fs_group: Some(GID), policy: self.pods[name].policy };
        let facts = PodFacts {
            namespace: "shop".into(),
            name: name.into(),
            created: at(0.0),
            request,
            stage: Stage::Pending,
            ready_since: None,
            writers: Vec::new(),
            stated: Vec::new(),
            census: None,
        };
        let storage = Storage {
            driver: "nfs.example".into(),
            plugin: Plugin::Csi {
                policy: DriverPolicy::File,
                has_fs_type: true,
                access: Access::ReadWriteOnce,
            },
            class: Some("slow".into()),
            block: false,
            shared: self.setting.shared,
        };
        let claim = Some(BoundClaim { name: "data".into(), uid: "claim".into(), disposable: false });
        let bindings = vec![Binding {
            volume: "pv".into(),
            name: "data".into(),
            claim,
            storage,
            read_only: false,
            census: self.setting.census,
        }];
        let workload = Workload { kind: "StatefulSet".into(), name: "db".into() };
        let resolution = Resolution { workload, bindings, kubelet_minor: None };
        self.send(0.0, Observation::Cluster(Update::Pod(name.into(), facts)));
        self.send(self.setting.api_delay, Observation::Cluster(Update::Resolved(name.into(), resolution)));
    }

    fn take_turn(&mut self) {
        let now: Steady = at(self.now);
        let mut news: Vec<_> = self.inbox.extract_if(.., |(due, _)| *due <= self.now).collect();
        news.sort_by(|a, b| a.0.total_cmp(&b.0));
        news.into_iter().for_each(|(_, observation)| self.tracker.observe(observation, now));
        if self.now >= self.hung_until {
            for (asked, probe) in self.probes.extract_if(.., |(due, _)| *due <= self.now).collect::<Vec<_>>()
            {
                let pod = self.pods.get(&*probe.path.key.pod.0).map(|pod| pod.times);
                let found = pod.map(|pod| Box::new(self.disk.look(&probe, pod, asked, self.now)));
                self.tracker
                    .observe(Observation::Probed { key: probe.path.key, walk: probe.walk, found }, now);
            }
            self.do_jobs(now);
        }
        self.probes.extend(self.tracker.probes(now).into_iter().map(|probe| (self.now + REACTION, probe)));
        self.disk.keep_watches(&self.tracker.followed());
        self.notices.extend(self.tracker.notices(now));
    }

    fn do_jobs(&mut self, now: Steady) {
        let answers = self.tracker.requests(now).into_iter().filter_map(|request| match request.need {
            _ if self.withholds_censuses => None,
            Need::CountNow { .. } | Need::FirstCount => {
                Some(Observation::Counted { volume: request.id.clone(), began: now, census: Disk::census() })
            }
            Need::Sample(_) => {
                let (sample, pod) = (Sample::default(), PodTimes::default());
                Some(Observation::Sampled { key: request.via.key.clone(), began: now, sample, pod })
            }
            Need::ReadAhead(_) | Need::Recount => None,
        });
        for answer in answers.collect::<Vec<_>>() {
            self.tracker.observe(answer, now);
        }
    }
}

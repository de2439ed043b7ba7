//! A pod's mounted volume: its coming and going, and when to look at it.

use std::collections::BTreeMap;

use super::attempt::{Attempt, Duty, Occasion};
use super::{Health, LINGER, Tracker, VolumeId};
use crate::cluster::node::Stage;
use crate::kubelet::ownership::{ChangePolicy, Plugin};
use crate::kubelet::paths::{SetupKey, VolumePath};
use crate::time::{Steady, Window};
use crate::tracker::startup::Startup;
use crate::tracker::walk::{Opening, Outcome, Timekeeper};
use crate::volume::trail::{Look, Read};
use crate::volume::watch::WalkId;

/// The application may reset the root soon after it starts, so the first pauses at rest are this short.
const SHORTEST_REST: f64 = 0.2;
/// Looks at rest are made together, so that the agent wakes this often in one rest and not once for each volume.
const BEATS_A_REST: f64 = 4.0;
/// Seconds between tries at a volume that cannot be read.
const UNREADABLE_PAUSE: f64 = 1.0;
/// A running pod's volumes have been in the mount table for this many seconds.
const SURELY_MOUNTED: f64 = 30.0;
/// A set-up that only the log shows is forgotten after this many seconds without a line, whatever its pod does.
const LONGEST_SILENCE: f64 = 86_400.0;

/// A look to take. Each is answered once, and no other is asked of that mount meanwhile.
#[derive(Clone, Debug)]
pub struct Probe {
    pub path: VolumePath,
    pub walk: WalkId,
    pub look: Look,
    /// Also ask for the filesystem's type, and its count of inodes if that is the volume's.
    pub filesystem: bool,
    /// With the filesystem, also ask how fast its disk reads.
    pub disk: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Place {
    Mounted(VolumePath),
    /// Only the log shows it.
    Logged,
    /// It has gone, and is kept until its walks have ended.
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Turn {
    Due(Steady),
    /// A look is under way, and another may be due when it ends.
    Looking(Steady),
}

impl Turn {
    pub fn due(self) -> Option<Steady> {
        if let Self::Due(due) = self { Some(due) } else { None }
    }

    pub fn is_due(self, now: Steady) -> bool {
        self.due().is_some_and(|due| due <= now)
    }

    pub fn hasten(&mut self, time: Steady) {
        let (Self::Due(due) | Self::Looking(due)) = self;
        *due = time.min(*due);
    }
}

/// A pod's start beyond the set-up, and when to read the volume for it.
#[derive(Clone, Debug)]
pub(super) struct Followed {
    pub startup: Startup,
    /// Names the watches of its present sample.
    pub walk: WalkId,
    pub turn: Turn,
}

#[derive(Clone, Debug)]
pub(super) struct Mount {
    pub place: Place,
    pub volume: Option<VolumeId>,
    /// The latest, after any earlier ones that are not done with.
    pub attempts: Vec<Attempt>,
    /// Known from the first look.
    pub timekeeper: Option<Timekeeper>,
    pub health: Health,
    pub unreadable: bool,
    /// The kubelet has begun to unmount it.
    pub unmounting: bool,
    /// Another pod had the same local volume mounted, so the kubelet leaves this one alone.
    pub is_second: bool,
    pub turn: Turn,
    /// When a walk was last followed on it, or its root was about to be tested. Looks are frequent after that.
    pub busy: Option<Steady>,
    /// The rest of its pod's start, if a container could hold that up with a walk.
    pub containers: Option<Followed>,
}

impl Mount {
    pub fn new(place: Place, attempt: Attempt, now: Steady) -> Self {
        Self {
            place,
            volume: None,
            attempts: vec![attempt],
            timekeeper: None,
            health: Health::Answering,
            unreadable: false,
            unmounting: false,
            is_second: false,
            turn: Turn::Due(now),
            busy: None,
            containers: None,
        }
    }

    pub fn latest(&self) -> &Attempt {
        self.attempts.last().expect("a mount keeps its latest attempt")
    }

    pub fn latest_mut(&mut self) -> &mut Attempt {
        self.attempts.last_mut().expect("a mount keeps its latest attempt")
    }

    /// Whether the root is as the pod's start has left it.
    pub fn is_settled(&self) -> bool {
        let latest = self.latest();
        let is_known_repeat = latest.occasion == Occasion::Repeat && latest.walk.running().is_none();
        latest.duty == Duty::None || is_known_repeat
    }

    pub fn path(&self) -> Option<&VolumePath> {
        if let Place::Mounted(path) = &self.place { Some(path) } else { None }
    }

    pub fn turns(&self) -> impl Iterator<Item = Turn> {
        self.containers.iter().map(|followed| followed.turn).chain([self.turn])
    }

    pub fn hasten(&mut self, time: Steady) {
        self.turn.hasten(time);
    }

    pub fn stir_containers(&mut self, now: Steady) {
        if let Some(followed) = &mut self.containers {
            followed.startup.stir(now);
            followed.turn.hasten(now);
        }
    }
}

/// The last beat that is no later than `time`.
fn on_the_beat(time: Steady, beat: f64) -> Steady {
    let epoch = Steady::default();
    epoch + ((time - epoch) / beat).floor() * beat
}

impl Tracker {
    /// The looks that are due.
    pub fn probes(&mut self, now: Steady) -> Vec<Probe> {
        let due = self.mounts.iter().filter(|(_, mount)| mount.turn.is_due(now));
        let due: Vec<_> = due.map(|(key, _)| key.clone()).collect();
        due.iter().filter_map(|key| self.take_turn(key, now)).collect()
    }

    fn take_turn(&mut self, key: &SetupKey, now: Steady) -> Option<Probe> {
        let mount = self.mounts.get(key)?;
        let (at_rest, is_leaving) = (!mount.latest().is_open(), self.is_leaving(key));
        let Some(path) = mount.path().filter(|_| !(at_rest && is_leaving)).cloned() else {
            self.mounts.get_mut(key)?.turn = Turn::Due(Steady::MAX);
            self.wait_blind(key, now);
            self.plan_turn(key, now);
            return None;
        };
        let lacks_filesystem = mount.volume.as_ref().is_some_and(|id| self.volumes[id].filesystem.is_none());
        let filesystem = at_rest || lacks_filesystem || mount.timekeeper.is_none();
        let disk = mount.volume.as_ref().is_some_and(|id| self.volumes[id].mean_read_seconds.is_none());
        let signature = self.signature(key, mount.latest(), now);
        let root_may_settle_it = self.root_may_settle_it(key, mount);
        let mount = self.mounts.get_mut(key)?;
        mount.turn = Turn::Looking(Steady::MAX);
        let attempt = mount.latest_mut();
        let mut look = if root_may_settle_it { Look::default() } else { attempt.walk.look(&signature, now) };
        if is_leaving {
            // Listing a large directory, or finding every landmark, holds the volume open as a census would.
            look.tail.take_if(|tail| matches!(tail, Read::Anew));
            look.posts = None;
        }
        Some(Probe { path, walk: attempt.id, look, filesystem, disk })
    }

    /// Whether a first look at the root and the kubelet's files may show that there is nothing to list or watch.
    fn root_may_settle_it(&self, key: &SetupKey, mount: &Mount) -> bool {
        let attempt = mount.latest();
        attempt.outset.is_none()
            && (self.request(key).policy == ChangePolicy::OnRootMismatch
                || matches!(attempt.opening, Opening::Missed(_))
                || self.is_ruled_out(key, mount, attempt))
    }

    /// Sets the time of the next turn, and forgets a mount that has gone and is done with.
    pub(super) fn plan_turn(&mut self, key: &SetupKey, now: Steady) {
        let Some(mount) = self.mounts.get(key) else { return };
        let pauses = mount.attempts.iter().filter_map(|it| it.walk.pause(&self.signature(key, it, now), now));
        let pause = pauses.reduce(f64::min);
        let is_telling = mount.attempts.iter().any(|attempt| matches!(attempt.duty, Duty::Tell(_)));
        if mount.place == Place::Gone && pause.is_none() && !is_telling {
            self.mounts.remove(key);
            return self.link(now);
        }
        let longest_rest = self.settings.rest.max(SHORTEST_REST);
        let Some(mount) = self.mounts.get_mut(key) else { return };
        let is_witnessed = !matches!(mount.latest().opening, Opening::Missed(_));
        if pause.is_some() || is_telling || (mount.busy.is_none() && is_witnessed) {
            mount.busy = Some(now);
        }
        let rest = mount
            .busy
            .map_or(longest_rest, |busy| (now.since(busy) / 2.0).clamp(SHORTEST_REST, longest_rest));
        let least = match mount.place {
            Place::Mounted(_) if mount.unreadable => UNREADABLE_PAUSE,
            Place::Mounted(_) => 0.0,
            Place::Logged | Place::Gone => SHORTEST_REST,
        };
        let due = now + pause.unwrap_or(rest).max(least);
        let is_at_rest = pause.is_none() && rest == longest_rest && rest > least;
        mount.hasten(if is_at_rest { on_the_beat(due, rest / BEATS_A_REST) } else { due });
    }

    pub fn is_mounted(&self, key: &SetupKey) -> bool {
        self.mounts.get(key).and_then(Mount::path).is_some()
    }

    /// Whether a mount is gone or about to go, so that nothing on it may be held open.
    pub fn is_leaving(&self, key: &SetupKey) -> bool {
        self.mounts.get(key).is_none_or(|mount| mount.unmounting || mount.place == Place::Gone)
            || self.pods.get(&key.pod).is_some_and(|pod| pod.facts.stage.is_leaving())
    }

    /// The walks that still need their watches.
    pub fn followed(&self) -> Vec<WalkId> {
        let attempts = self.mounts.values().flat_map(|mount| &mount.attempts);
        let staying = self.mounts.iter().filter(|(key, _)| !self.is_leaving(key));
        let starts =
            staying.filter_map(|(_, it)| it.containers.as_ref()).filter(|it| it.startup.keeps_watches());
        attempts.filter(|attempt| attempt.is_open()).map(|it| it.id).chain(starts.map(|it| it.walk)).collect()
    }

    /// False if no mount can be read, or a running pod's volume is missing from the mount table.
    pub fn volumes_up(&self, now: Steady) -> bool {
        let mut running = self
            .pods
            .iter()
            .filter(|(_, pod)| pod.facts.stage == Stage::Running && now - pod.since > SURELY_MOUNTED);
        let missing = running.any(|(uid, pod)| {
            pod.resolution.iter().flat_map(|resolution| &resolution.bindings).any(|binding| {
                let key = SetupKey { pod: uid.clone(), volume: binding.volume.clone() };
                let is_mounted = binding.storage.plugin != Plugin::Unmanaged && !binding.storage.block;
                is_mounted && !self.is_mounted(&key)
            })
        });
        let blind = !self.mounts.is_empty() && self.mounts.values().all(|mount| mount.unreadable);
        self.has_read_mounts && !missing && !blind
    }

    /// `when` holds the moment at which the table changed.
    pub(super) fn mounts_changed(&mut self, table: Vec<VolumePath>, when: Window, now: Steady) {
        let was_watching = std::mem::replace(&mut self.has_read_mounts, true);
        let mut table: BTreeMap<_, _> = table.into_iter().map(|path| (path.key.clone(), path)).collect();
        let mut gone = Vec::new();
        for (key, _) in self.mounts.iter().filter(|(_, mount)| mount.path().is_some()) {
            if table.remove(key).is_none() {
                gone.push(key.clone());
            }
        }
        gone.iter().for_each(|key| self.unmount(key, when.to, now));
        let is_second = |path: &VolumePath| {
            path.is_local()
                && self.mounts.values().filter_map(Mount::path).any(|it| it.key.volume == path.key.volume)
        };
        let added: Vec<_> = table.into_values().map(|path| (is_second(&path), path)).collect();
        let opening = if was_watching { Opening::Mounted(when) } else { Opening::Missed(now) };
        for (is_second, path) in added {
            let key = path.key.clone();
            self.mount(&key, Place::Mounted(path), opening, now).is_second = is_second;
            self.read_ledger(&key, now);
        }
        self.link(now);
    }

    /// Begins an attempt on a new mount, unless the log has shown it already.
    pub(super) fn mount(
        &mut self,
        key: &SetupKey,
        place: Place,
        opening: Opening,
        now: Steady,
    ) -> &mut Mount {
        let attempt = self.new_attempt(opening, now);
        let mount = self.mounts.entry(key.clone()).and_modify(|mount| {
            if mount.place != Place::Logged || !mount.latest().is_open() {
                mount.attempts.push(attempt.clone());
            }
            (mount.place, mount.unmounting, mount.turn) = (place.clone(), false, Turn::Due(now));
        });
        mount.or_insert_with(|| Mount::new(place, attempt, now))
    }

    pub(super) fn new_attempt(&mut self, opening: Opening, now: Steady) -> Attempt {
        self.last_walk.0 += 1;
        Attempt::new(self.last_walk, opening, now)
    }

    fn unmount(&mut self, key: &SetupKey, at: Steady, now: Steady) {
        let closed = self.closed(at, Outcome::Unknown, now);
        let Some(mount) = self.mounts.get_mut(key) else { return };
        mount.attempts.iter_mut().for_each(|attempt| attempt.close(closed));
        mount.containers = None;
        (mount.place, mount.health, mount.turn) = (Place::Gone, Health::Answering, Turn::Due(now));
        self.unmounted.insert(key.clone(), now);
    }

    /// Ends the set-ups that only the log showed, since no unmount will.
    pub(super) fn sweep_mounts(&mut self, now: Steady) {
        let is_over = |key: &SetupKey, mount: &Mount| {
            let quiet = self.ledger.latest(key).map_or(f64::MAX, |setup| now - setup.last_seen);
            let has_moved_on = self.pods.get(&key.pod).is_some_and(|pod| pod.facts.stage != Stage::Pending);
            let is_done = has_moved_on || !mount.latest().is_open();
            mount.unmounting || (is_done && quiet > LINGER) || quiet > LONGEST_SILENCE
        };
        let over =
            self.mounts.iter().filter(|(key, mount)| mount.place == Place::Logged && is_over(key, mount));
        for key in over.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.unmount(&key, now, now);
        }
        self.link(now);
    }
}

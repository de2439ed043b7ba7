//! Taking each witness's news to the walks that it is about.

use super::attempt::{Attempt, Duty, Occasion};
use super::mount::{Mount, Place, Turn};
use super::{Found, Tracker};
use crate::cluster::node::Stage;
use crate::cluster::storage::GroupRequest;
use crate::kubelet::log::{Line, Record};
use crate::kubelet::ownership::ChangePolicy;
use crate::kubelet::paths::{SetupKey, VolumePath};
use crate::time::{Steady, SteadyClock};
use crate::tracker::attribution::{self, Clues, Walker};
use crate::tracker::ledger;
use crate::tracker::profile::Conduct;
use crate::tracker::walk::{Closed, Company, Finding, Ground, Opening, Outcome, Sign, Signature, Timekeeper};
use crate::volume::trail::{Mark, Sighting};
use crate::volume::watch::{Touch, Touched, WalkId};

/// How long to wait for a new census before following a walk by the last one.
const CENSUS_PATIENCE: f64 = 3.0;
/// After a window has closed, how long its news may take to come: from the watches, and from the log.
const WATCHES_DELAY: f64 = 0.5;
const LOG_DELAY: f64 = 1.2;
/// The attempts that a mount keeps for an API that has not said which volume it is.
const MOST_UNLEARNT: usize = 8;

impl Tracker {
    pub(super) fn probed(&mut self, key: &SetupKey, walk: WalkId, found: Option<Found>, now: Steady) {
        let Some(mount) = self.mounts.get_mut(key).filter(|mount| mount.latest().id == walk) else { return };
        let Turn::Looking(due) = mount.turn else { return };
        (mount.turn, mount.unreadable) = (Turn::Due(due), found.is_none());
        match found {
            Some(found) => self.sighted(key, found, now),
            None => self.wait_blind(key, now),
        }
        self.plan_turn(key, now);
    }

    fn sighted(
        &mut self,
        key: &SetupKey,
        Found { sighting, filesystem, mean_read_seconds }: Found,
        now: Steady,
    ) {
        let Some(mount) = self.mounts.get_mut(key) else { return };
        if let Some(filesystem) = &filesystem {
            mount.timekeeper = Some(Timekeeper::of(filesystem));
        }
        let is_new = mount.latest().outset.is_none();
        self.narrow_window(key, &sighting, now);
        let superseded = self.mounts[key].latest().superseded(&sighting);
        if let Some(published) = superseded {
            let closed = self.closed(published, self.mounts[key].latest().if_interrupted(), now);
            self.latest_mut(key).close(closed);
        }
        if is_new {
            self.read_ledger(key, now);
        }
        if let GroupRequest { fs_group: Some(gid), policy: ChangePolicy::OnRootMismatch } = self.request(key)
            && self.latest_mut(key).note_spoilt_root(sighting.root.ownership, gid, now)
        {
            self.tell(key, self.mounts[key].attempts.len() - 1, Sign::RuledIn, now);
        }
        self.tell(key, self.mounts[key].attempts.len() - 1, Sign::Looked(&sighting), now);
        if let Some(published) = superseded {
            self.begin_again(key, published, &sighting, now);
        }
        for earlier in 0..self.mounts[key].attempts.len() - 1 {
            self.tell(key, earlier, Sign::Waited, now);
        }
        if let Some(volume) = self.mounts[key].volume.as_ref().and_then(|id| self.volumes.get_mut(id)) {
            volume.root = Some((sighting.root, sighting.during));
            volume.filesystem = filesystem.or(volume.filesystem.take());
            volume.mean_read_seconds = volume.mean_read_seconds.or(mean_read_seconds);
        }
        self.settle(key, now);
    }

    /// The kubelet is setting the volume up again: a retry, a republish, or after its own restart.
    fn begin_again(&mut self, key: &SetupKey, published: Steady, sighting: &Sighting, now: Steady) {
        let attempt = self.new_attempt(Opening::Called(published), now);
        let depends_on_root = self.request(key).policy == ChangePolicy::OnRootMismatch;
        let Some(mount) = self.mounts.get_mut(key) else { return };
        mount.attempts.push(attempt);
        if depends_on_root {
            mount.busy = Some(now);
        }
        self.narrow_window(key, sighting, now);
        self.read_ledger(key, now);
        let root_alone = Sighting { lead: None, tail: None, front: None, watched: None, ..sighting.clone() };
        self.tell(key, self.mounts[key].attempts.len() - 1, Sign::Looked(&root_alone), now);
    }

    /// Takes what the kubelet's own files say to the latest attempt.
    fn narrow_window(&mut self, key: &SetupKey, sighting: &Sighting, now: Steady) {
        let root = self.mounts[key].volume.as_ref().and_then(|id| self.volumes[id].root);
        let outcome = self.if_it_ended_well(key);
        let started = sighting.pod.started.map(|wall| sighting.offset.steady(wall).min(sighting.during.to));
        let closed = started.map(|started| self.closed(started, outcome, now));
        let attempt = self.latest_mut(key);
        let is_new = attempt.outset.is_none();
        attempt.note_outset(sighting);
        // If a retry came between, the containers waited for that one.
        let was_retried = attempt.superseded(sighting).is_some() && !sighting.pod.is_repeat();
        if let Some(closed) = closed
            && attempt.occasion == Occasion::Start
            && !was_retried
        {
            attempt.close(closed);
        }
        if is_new {
            let read_before = root.filter(|(_, during)| during.to < attempt.opening.earliest());
            attempt.old_stamp = read_before.map(|(root, _)| root.ctime);
            self.close_earlier_set_ups(key, now);
        }
    }

    /// The kubelet sets a CSI volume up for one pod at a time, so each set-up ends those before it.
    /// That takes a mount's first look and the API's word on its volume, which may come in either order.
    pub(super) fn close_earlier_set_ups(&mut self, key: &SetupKey, now: Steady) {
        let Some(volume) = self.mounts[key].volume.clone() else { return };
        let is_of_volume = |mount: &Mount| mount.volume.as_ref() == Some(&volume);
        let mounts = self.mounts.values().filter(|mount| is_of_volume(mount));
        let published: Vec<_> = mounts.filter_map(|mount| mount.latest().published()).collect();
        let unknown = self.closed(now, Outcome::Unknown, now);
        for attempt in self.mounts.values_mut().filter(|mount| is_of_volume(mount)).map(Mount::latest_mut) {
            let Some(own) = attempt.published().filter(|_| attempt.is_open()) else { continue };
            if let Some(&at) = published.iter().filter(|&&other| other > own).min() {
                attempt.close(Closed { at, ..unknown });
            }
        }
    }

    /// One of the agent's calls has now waited this many seconds more on storage that hangs.
    pub(super) fn hung(&mut self, key: &SetupKey, seconds: f64) {
        let attempts = self.mounts.get_mut(key).into_iter().flat_map(|mount| &mut mount.attempts);
        attempts.filter(|attempt| attempt.is_open()).for_each(|attempt| attempt.hung += seconds);
    }

    pub(super) fn touched(&mut self, walk: WalkId, touch: &Touch, now: Steady) {
        let found = self.mounts.iter().find_map(|(key, mount)| {
            Some((key.clone(), mount.attempts.iter().position(|attempt| attempt.id == walk)?))
        });
        let Some((key, index)) = found else { return self.sample_touched(walk, touch, now) };
        self.tell(&key, index, Sign::Touched(touch), now);
        let was_proved = self.mounts[&key].attempts[index].walk.running().is_some();
        if !was_proved || matches!(touch.what, Touched::RootAfterChild | Touched::RootAlone) {
            self.hasten(&key, now);
        }
    }

    pub(super) fn logged(&mut self, record: &Record<SteadyClock>, now: Steady) {
        if record.line == Line::KubeletStarted {
            let closed = self.closed(record.time, Outcome::Unknown, now);
            let attempts = self.mounts.values_mut().flat_map(|mount| &mut mount.attempts);
            for attempt in attempts.filter(|it| it.is_open() && it.opening.earliest() < record.time) {
                attempt.close(closed);
            }
        }
        let Some(key) = self.ledger.observe(record) else { return };
        if let Some(setup) = self.ledger.latest(&key).filter(|setup| setup.finished == Some(record.time)) {
            self.hold_setup(&key, setup.clone(), now);
        }
        self.read_ledger(&key, now);
    }

    pub(super) fn read_ledger(&mut self, key: &SetupKey, now: Steady) {
        let Some(setup) = self.ledger.latest(key).cloned() else { return };
        // The log alone can prove a walk on a volume that the agent cannot see.
        let is_unseen = self.mounts.get(key).map_or(!self.unmounted.contains_key(key), |mount| {
            mount.place == Place::Logged
                && mount.latest().closed.is_some_and(|closed| closed.at < setup.first_seen)
        });
        if is_unseen && setup.chowned() && setup.finished.or(setup.unmount_started).is_none() {
            let signs = [setup.chown_started, setup.first_refusal].into_iter().flatten();
            self.mount(key, Place::Logged, Opening::Missed(signs.fold(setup.first_seen, Ord::min)), now);
            self.link(now);
        }
        let outcome = match setup.outcome {
            ledger::Outcome::Succeeded => self.if_it_ended_well(key),
            _ => Outcome::Failed,
        };
        let finished = setup.finished.map(|at| self.closed(at, outcome, now));
        for index in 0..self.mounts.get(key).map_or(0, |mount| mount.attempts.len()) {
            let Some(mount) = self.mounts.get_mut(key) else { return };
            let attempt = &mut mount.attempts[index];
            let (lines, was_closed) = (attempt.lines(), attempt.closed.is_some());
            let told = attribution::told(&setup, &lines);
            let is_news = (told.is_proof() && !attempt.is_claimed) || told.ended.is_some();
            attempt.is_claimed |= told.is_proof();
            if let Some(finished) = finished.filter(|finished| lines.contains(&finished.at)) {
                attempt.close(finished);
            }
            if is_news || attempt.closed.is_some() != was_closed {
                mount.hasten(now);
            }
            mount.unmounting |=
                setup.unmount_started.is_some_and(|time| time >= mount.latest().opening.earliest());
            self.tell(key, index, Sign::Told(told), now);
        }
    }

    /// Only CSI fails a set-up whose walk was cut short. Other plugins go on without a word.
    fn if_it_ended_well(&self, key: &SetupKey) -> Outcome {
        if self.is_csi(key) { Outcome::Succeeded } else { Outcome::Unknown }
    }

    fn is_csi(&self, key: &SetupKey) -> bool {
        match self.mounts.get(key).and_then(Mount::path) {
            Some(path) => path.is_csi(),
            None => self.identify(key).is_none_or(|(.., binding)| binding.storage.is_csi()),
        }
    }

    pub(super) fn closed(&self, at: Steady, outcome: Outcome, now: Steady) -> Closed {
        Closed { at, outcome, heard_by: now + if self.log_up.is_some() { LOG_DELAY } else { WATCHES_DELAY } }
    }

    pub(super) fn hasten(&mut self, key: &SetupKey, now: Steady) {
        if let Some(mount) = self.mounts.get_mut(key) {
            mount.hasten(now);
        }
    }

    fn latest_mut(&mut self, key: &SetupKey) -> &mut Attempt {
        self.mounts.get_mut(key).expect("the caller has found the mount").latest_mut()
    }

    /// Lets time pass for a mount that cannot be read. The API must then say when its pod has started.
    pub(super) fn wait_blind(&mut self, key: &SetupKey, now: Steady) {
        let running = self.pods.get(&key.pod).filter(|pod| pod.facts.stage == Stage::Running);
        let closed = running.map(|pod| self.closed(pod.since, self.if_it_ended_well(key), now));
        let attempt = self.latest_mut(key);
        if let Some(closed) =
            closed.filter(|it| attempt.occasion == Occasion::Start && it.at > attempt.opening.earliest())
        {
            attempt.close(closed);
        }
        (0..self.mounts[key].attempts.len()).for_each(|index| self.tell(key, index, Sign::Waited, now));
        self.settle(key, now);
    }

    pub(super) fn tell(&mut self, key: &SetupKey, index: usize, sign: Sign<'_>, now: Steady) {
        let mount = &self.mounts[key];
        if !mount.attempts[index].is_open() && !matches!(sign, Sign::Told(_) | Sign::RuledIn) {
            return;
        }
        let signature = self.signature(key, &mount.attempts[index], now);
        let attempt = &mut self.mounts.get_mut(key).expect("it was just read").attempts[index];
        attempt.company = signature.ground.company;
        attempt.step(sign, &signature, now);

        let mount = &self.mounts[key];
        let attempt = &mount.attempts[index];
        if attempt.outset.is_some() && self.is_ruled_out(key, mount, attempt) {
            self.mounts.get_mut(key).expect("it was just read").attempts[index].step(
                Sign::RuledOut,
                &signature,
                now,
            );
        }
    }

    pub(super) fn signature(&self, key: &SetupKey, attempt: &Attempt, now: Steady) -> Signature {
        let mount = &self.mounts[key];
        let volume = mount.volume.as_ref().map(|id| &self.volumes[id]);
        let is_neighbour = |other: &VolumePath| other.key.volume == key.volume && other.key != *key;
        let company = if !attempt.is_open() {
            attempt.company
        } else if volume.is_some_and(|volume| volume.binding.storage.shared) {
            Company::Nodes
        } else if attempt.occasion == Occasion::Repeat
            || self.mounts.values().filter_map(Mount::path).any(is_neighbour)
        {
            Company::Pods
        } else {
            Company::Nobody
        };
        // A census from before the mount is the best there is once a new one is slow in coming.
        let will_do = |began: Steady| {
            began >= attempt.census_wanted_after()
                || now - attempt.opening.earliest() > CENSUS_PATIENCE
                || self.is_leaving(key)
        };
        let census = volume.and_then(|volume| volume.census.as_ref()).filter(|(_, began)| will_do(*began));
        Signature {
            mark: Mark::of(self.request(key).fs_group),
            opening: attempt.opening,
            closing: attempt.closing(),
            ground: Ground {
                company: company.max(attempt.company),
                timekeeper: mount.timekeeper.unwrap_or_default(),
                old_stamp: attempt.old_stamp,
                census: census.map(|(census, _)| census.clone()),
                // Both may have seen the same hang.
                stood_still: attempt.hung.max(attempt.reading.stalled),
            },
        }
    }

    pub(super) fn clues(&self, key: &SetupKey, attempt: &Attempt) -> Clues {
        let earliest = attempt.opening.earliest();
        let setup = self.ledger.latest(key);
        // The kubelet delegates before it calls the driver, and skips after.
        let has_skipped = setup.is_some_and(|setup| setup.skipped && setup.last_seen >= earliest);
        let is_listening = self.log_up.is_some_and(|since| since < earliest);
        Clues {
            is_claimed: attempt.is_claimed,
            is_exempt: has_skipped || self.chown_to(key).is_some_and(|group| group.is_err()),
            is_delegated: setup.is_some_and(|setup| setup.delegated),
            is_logged: is_listening && self.is_csi(key),
        }
    }

    /// Whether the kubelet's own rules say that this attempt has no walk left to follow.
    pub(super) fn is_ruled_out(&self, key: &SetupKey, mount: &Mount, attempt: &Attempt) -> bool {
        let is_missed = matches!(attempt.opening, Opening::Missed(_));
        let request = self.request(key);
        let root_matches = attempt.outset.zip(request.fs_group).filter(|(it, gid)| it.promises_a_skip(*gid));
        // A root that matches may be a quick walk's doing, which one reading of the lead shows.
        let skips = root_matches
            .is_some_and(|(outset, _)| is_missed || !outset.is_root_recent || attempt.walk.has_read_lead());
        let conduct = mount.volume.as_ref().map(|id| self.conduct(&self.volumes[id]));
        self.clues(key, attempt).walker(0.0) != Walker::Kubelet
            || mount.is_second
            || (request.policy == ChangePolicy::OnRootMismatch && skips)
            || (is_missed && attempt.outset.is_some_and(|outset| !outset.was_in_time))
            || (attempt.occasion == Occasion::Repeat && conduct.is_some_and(Conduct::is_no_walk))
    }

    /// Passes on the findings of the walks that have ended, and drops the attempts that are done with.
    pub(super) fn settle(&mut self, key: &SetupKey, now: Steady) {
        for index in 0..self.mounts[key].attempts.len() {
            let attempt = &self.mounts[key].attempts[index];
            if matches!(attempt.duty, Duty::Follow | Duty::None) {
                continue;
            }
            let attempt = attempt.clone();
            let seconds =
                if let Some(Finding::Walked(ended)) = attempt.walk.finding() { ended.seconds } else { 0.0 };
            let walker = self.clues(key, &attempt).walker(seconds);
            let mut duty = attempt.duty;
            // After a pause of the agent, the line that claims a walk may not have been read yet.
            if let Duty::Tell(ended) = duty
                && (walker == Walker::Kubelet || seconds == 0.0 || now - ended > LOG_DELAY)
            {
                self.hold_finding(key, &attempt, walker, now);
                duty = Duty::Learn;
            }
            if let (Duty::Learn, Some(id)) = (duty, self.mounts[key].volume.clone()) {
                self.learn(&id, key, &attempt, walker, now);
                duty = Duty::None;
            }
            self.mounts.get_mut(key).expect("it was just read").attempts[index].duty = duty;
        }
        let attempts = &mut self.mounts.get_mut(key).expect("it was just read").attempts;
        let (latest, is_crowded) = (attempts[attempts.len() - 1].id, attempts.len() > MOST_UNLEARNT);
        attempts.retain(|it| {
            it.id == latest || !(it.duty == Duty::None || (is_crowded && it.duty == Duty::Learn))
        });
    }
}

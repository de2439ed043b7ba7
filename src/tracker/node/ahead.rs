//! Which walks are read ahead of, and taking the reader's news to them.

use super::Tracker;
use super::attempt::Occasion;
use super::mount::Mount;
use super::reading::{News, Stage};
use crate::kubelet::paths::SetupKey;
use crate::time::Steady;
use crate::tracker::walk::{Sign, Walk};
use crate::volume::Manner;
use crate::volume::watch::WalkId;

/// Each reader has threads and memory of its own, and this many use up the node's reads in flight anyway.
/// Further walks get a plain census until there is room.
const MOST_READERS: usize = 8;

/// A walk to read ahead of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Target {
    pub walk: WalkId,
    /// The walk cannot have begun before this.
    pub earliest: Steady,
    pub manner: Manner,
}

impl Tracker {
    /// Whether reading ahead of this walk can still bring a pod's start forward.
    pub fn wants_read_ahead(&self, key: &SetupKey, walk: WalkId) -> bool {
        let Some(mount) = self.mounts.get(key).filter(|_| self.settings.reads_ahead) else { return false };
        let Some(volume) = mount.volume.as_ref().map(|id| &self.volumes[id]) else { return false };
        let attempt = mount.latest();
        let is_walking = match attempt.walk {
            Walk::Running(_) => true,
            Walk::Suspected(_) => !self.conduct(volume).is_no_walk(),
            Walk::Expected(_) | Walk::Ended(_) => false,
        };
        // Only the first look tells a start from a repeat.
        let blocks_start =
            attempt.outset.is_some() && attempt.occasion == Occasion::Start && attempt.closed.is_none();
        // The reader finds the walker by its stamps, and a read-only filesystem takes none.
        let can_be_led = volume.filesystem.as_ref().is_some_and(|it| it.is_on_blocks() && !it.read_only);
        // With no total there is no progress until the count ends. On a fast disk that is worth more than a lead.
        let is_worth_it = volume.whole_count().is_some() || !attempt.reading.has_found_a_fast_disk();
        let is_allowed =
            || !self.is_leaving(key) && !mount.volume.as_ref().is_some_and(|id| self.is_excluded(id));
        attempt.id == walk && is_walking && blocks_start && can_be_led && is_worth_it && is_allowed()
    }

    /// How many more readers the node can take.
    pub(super) fn room_for_readers(&self) -> usize {
        let working = self.mounts.values().filter(|mount| mount.latest().reading.stage == Stage::Working);
        MOST_READERS.saturating_sub(working.count())
    }

    /// The walk that a reader should begin on, among the mounts of one volume.
    pub(super) fn target<'a>(&self, mounts: &[(&SetupKey, &'a Mount)]) -> Option<(&'a Mount, Target)> {
        let (_, mount) = mounts.iter().find(|(key, mount)| {
            let attempt = mount.latest();
            attempt.reading.stage == Stage::Idle
                && mount.path().is_some()
                && self.wants_read_ahead(key, attempt.id)
        })?;
        let manner = if mounts.len() > 1 { Manner::Gentle } else { Manner::Eager };
        Some((mount, Target { walk: mount.latest().id, earliest: mount.latest().opening.earliest(), manner }))
    }

    pub(super) fn read_ahead(&mut self, key: &SetupKey, walk: WalkId, news: News, now: Steady) {
        let Some(mount) = self.mounts.get_mut(key) else { return };
        let Some(index) = mount.attempts.iter().position(|attempt| attempt.id == walk) else { return };
        let attempt = &mut mount.attempts[index];
        let Some(rank) = attempt.reading.hear(news, now) else { return };
        if matches!(attempt.walk, Walk::Suspected(_)) {
            mount.hasten(now);
        }
        self.tell(key, index, Sign::Advanced(rank), now);
    }
}

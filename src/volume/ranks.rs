//! Puts the pieces of a parallel walk back into the kubelet's order.
//!
//! The kubelet's walk is a sequence of entries. While ours is under way, that sequence is a list of
//! finished runs with a gap between each two, one for each piece of work still to do. Work appends
//! entries to the run before its gap, splits the gap for each subdirectory, and at last closes it,
//! which joins two runs. A run is only its counts and its sampled entries, so memory follows the
//! number of gaps, and when the last one closes every sample has its exact rank.

use std::path::Path;

use super::Landmark;
use super::landmarks::{self, Sampler};

/// A place in the order where entries are still to come.
#[derive(Clone, Copy, Debug)]
pub struct Gap(u32);

#[derive(Debug)]
pub struct Ranks {
    /// A circular list. The first slot has no gap and holds the leading run.
    slots: Vec<Slot>,
    free: Vec<u32>,
    /// For other entries and for directories, so that neither kind crowds out the other.
    samplers: [Sampler; 2],
    /// The first entry to join the leading run at or past this rank becomes `mark`, since its rank is final.
    pub mark_from: u64,
    pub mark: Option<Landmark>,
}

/// A gap and the run that follows it.
#[derive(Debug, Default)]
struct Slot {
    previous: u32,
    next: u32,
    entries: u64,
    directories: u64,
    samples: Vec<Sample>,
}

#[derive(Debug)]
struct Sample {
    /// Ranked within its run.
    landmark: Landmark,
    is_dir: bool,
    ticket: u64,
}

impl Ranks {
    /// An order that is all one gap. Its samples, and so its landmarks, will take at most `sample_bytes`.
    pub fn new(sample_bytes: usize) -> (Self, Gap) {
        let mut ranks = Self {
            slots: vec![Slot::default()],
            free: Vec::new(),
            samplers: [Sampler::new(sample_bytes / 2), Sampler::new(sample_bytes / 2)],
            mark_from: u64::MAX,
            mark: None,
        };
        let gap = ranks.split(Gap(0));
        (ranks, gap)
    }

    pub fn entries(&self) -> u64 {
        self.samplers.iter().map(Sampler::seen).sum()
    }

    pub fn directories(&self) -> u64 {
        self.samplers[1].seen()
    }

    /// A new gap, just before `gap`.
    pub fn split(&mut self, Gap(next): Gap) -> Gap {
        let new = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot::default());
            self.slots.len() as u32 - 1
        });
        let previous = std::mem::replace(&mut self.slot(next).previous, new);
        self.slot(previous).next = new;
        *self.slot(new) = Slot { previous, next, ..Slot::default() };
        Gap(new)
    }

    /// Adds an entry just before `gap`. Few are sampled, so few need their path built.
    #[inline]
    pub fn push(&mut self, Gap(gap): Gap, is_dir: bool, path: impl Fn() -> Box<Path>) {
        let previous = self.slot(gap).previous;
        let run = &mut self.slots[previous as usize];
        run.entries += 1;
        run.directories += u64::from(is_dir);
        if run.entries >= self.mark_from && previous == 0 {
            self.mark = Some(Landmark { rank: run.entries, directories: run.directories, path: path() });
            self.mark_from = u64::MAX;
        }
        if let Some(ticket) = self.samplers[usize::from(is_dir)].offer() {
            self.sample(previous, is_dir, ticket, path());
        }
    }

    fn sample(&mut self, slot: u32, is_dir: bool, ticket: u64, path: Box<Path>) {
        let sampler = &mut self.samplers[usize::from(is_dir)];
        sampler.hold(&path);
        let run = &mut self.slots[slot as usize];
        let landmark = Landmark { rank: run.entries, directories: run.directories, path };
        run.samples.push(Sample { landmark, is_dir, ticket });
        if sampler.thin_if_full() {
            for run in &mut self.slots {
                run.samples.retain(|it| it.is_dir != is_dir || sampler.keeps(it.ticket, &it.landmark.path));
            }
        }
    }

    /// Nothing more will come at `gap`.
    pub fn close(&mut self, Gap(gap): Gap) {
        let closed = std::mem::take(self.slot(gap));
        self.free.push(gap);
        self.slot(closed.next).previous = closed.previous;
        let run = self.slot(closed.previous);
        run.next = closed.next;
        for mut sample in closed.samples {
            sample.landmark.rank += run.entries;
            sample.landmark.directories += run.directories;
            run.samples.push(sample);
        }
        run.entries += closed.entries;
        run.directories += closed.directories;
    }

    /// Gives back the memory that thinning and joining have left unused.
    pub fn shrink(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.samples.shrink_to_fit());
        self.slots.shrink_to_fit();
    }

    /// The landmarks of a finished walk, whose last entry was the root.
    pub fn into_landmarks(mut self) -> Vec<Landmark> {
        let run = std::mem::take(self.slot(0));
        let below_root = run.samples.into_iter().filter(|sample| sample.landmark.rank < run.entries);
        landmarks::choose(below_root.map(|sample| (sample.landmark, sample.is_dir)).collect(), run.entries)
    }

    fn slot(&mut self, index: u32) -> &mut Slot {
        &mut self.slots[index as usize]
    }
}

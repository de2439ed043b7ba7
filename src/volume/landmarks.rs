//! Choosing landmarks: a bounded sample while the size is unknown, then an even spread out of it.

use std::path::Path;

use super::Landmark;

/// Landmarks of any kind, and directories on top. A hard-linked file is useless to the trail, a census
/// cannot tell which files are, and a directory never is.
const ANY: u64 = 384;
const DIRECTORIES: u64 = 128;
const PATH_BYTES: usize = 128 << 10;

/// A sampler holds between half of this and all of it, which leaves a choice near every rank.
const SAMPLES: usize = 1536;
const SAMPLE_BYTES: usize = 3 * PATH_BYTES;

/// What a sample takes beside its path: itself, spare room in its list, and the allocator's overhead.
const OVERHEAD_BYTES: usize = 96;

/// Takes every nth entry, and doubles n whenever it holds too many.
#[derive(Debug)]
pub struct Sampler {
    /// The bytes that its samples may take, overhead included.
    limit: usize,
    seen: u64,
    /// n - 1.
    mask: u64,
    held: usize,
    bytes: usize,
}

impl Sampler {
    pub fn new(limit: usize) -> Self {
        Self { limit, seen: 0, mask: 0, held: 0, bytes: 0 }
    }

    pub fn seen(&self) -> u64 {
        self.seen
    }

    /// Counts an entry, and gives it a ticket if it is to be sampled.
    #[inline]
    pub fn offer(&mut self) -> Option<u64> {
        self.seen += 1;
        (self.seen & self.mask == 0).then_some(self.seen)
    }

    pub fn hold(&mut self, path: &Path) {
        self.held += 1;
        self.bytes += path.as_os_str().len();
    }

    /// After `true`, every sample must pass [`Sampler::keeps`] or go.
    pub fn thin_if_full(&mut self) -> bool {
        let is_over_limit = self.bytes + self.held * OVERHEAD_BYTES > self.limit;
        let full = self.held > SAMPLES || self.bytes > SAMPLE_BYTES || is_over_limit;
        if full {
            *self = Self { mask: self.mask << 1 | 1, held: 0, bytes: 0, ..*self };
        }
        full
    }

    pub fn keeps(&mut self, ticket: u64, path: &Path) -> bool {
        let kept = ticket & self.mask == 0;
        if kept {
            self.hold(path);
        }
        kept
    }
}

/// An even spread out of `samples`, which are sorted by rank and say whether they are directories.
pub fn choose(samples: Vec<(Landmark, bool)>, entries: u64) -> Vec<Landmark> {
    let ranks = |only_directories: bool| -> Vec<u64> {
        samples.iter().filter(|(_, is_dir)| *is_dir || !only_directories).map(|(it, _)| it.rank).collect()
    };
    let (any, directories) = (ranks(false), ranks(true));
    let mut chosen = any.clone();
    let is_among = |chosen: &[u64], landmark: &Landmark| chosen.binary_search(&landmark.rank).is_ok();
    for halvings in 0.. {
        let kept = samples.iter().filter(|(landmark, _)| is_among(&chosen, landmark));
        let bytes: usize = kept.map(|(landmark, _)| landmark.path.as_os_str().len()).sum();
        if chosen.len() as u64 <= ANY + DIRECTORIES && bytes <= PATH_BYTES {
            break;
        }
        chosen = spread(&any, ANY >> halvings, entries)
            .chain(spread(&directories, DIRECTORIES >> halvings, entries))
            .collect();
        chosen.sort_unstable();
        chosen.dedup();
    }
    let mut landmarks = Vec::with_capacity(chosen.len());
    landmarks.extend(samples.into_iter().map(|(it, _)| it).filter(|it| is_among(&chosen, it)));
    landmarks
}

/// The nearest of `ranks` to each of `count` evenly spaced places.
fn spread(ranks: &[u64], count: u64, entries: u64) -> impl Iterator<Item = u64> {
    (0..count).filter_map(move |index| {
        let place = entries * (2 * index + 1) / (2 * count);
        let after = ranks.partition_point(|&rank| rank < place);
        ranks[after.saturating_sub(1)..].iter().take(2).copied().min_by_key(|rank| rank.abs_diff(place))
    })
}

//! The result of counting a volume.

use std::path::Path;

use serde::{Deserialize, Serialize};

/// A count of every entry that the kubelet would visit.
#[derive(Clone, Debug, Default)]
pub struct Census {
    /// The root included.
    pub entries: u64,
    /// The root included. `statfs` does not tell, and leaves it 0.
    pub directories: u64,
    /// False when a directory could not be read, which makes `entries` a lower bound.
    pub complete: bool,
    pub method: Method,
    /// Sorted by rank, without the root.
    pub landmarks: Vec<Landmark>,
    pub unreadable: Faults,
    /// Directories that were moved or deleted between being listed and being read.
    pub vanished: u64,
    /// `None` if next to nothing had to come from the storage.
    pub cold_reads: Option<ColdReads>,
}

/// The times that a census waited for the storage. A walker that came instead would have waited as often.
///
/// What was cached is missing, and so are the inodes of files, unless the census read ahead.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ColdReads {
    pub count: u64,
    /// What one takes when it is the only one in flight.
    pub seconds_each: f64,
    /// The storage's cap, if our reads queued for it.
    pub most_a_second: Option<f64>,
}

impl Census {
    /// `None` if not even the root could be read, as under root squash. `entries` is then 1, and means nothing.
    pub fn count(&self) -> Option<u64> {
        let is_unread = self.entries <= 1 && self.unreadable.count > 0;
        if is_unread { None } else { Some(self.entries) }
    }

    /// The census of a filesystem that counts its own entries.
    pub fn from_statfs(entries: u64) -> Self {
        Self { entries, complete: true, method: Method::Statfs, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    #[default]
    Traversal,
    Statfs,
}

impl Method {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Traversal => "traversal",
            Self::Statfs => "statfs",
        }
    }
}

/// An entry whose place in the kubelet's walk is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Landmark {
    /// Counted from 1, in getdents order, children before their directory. The root's is `entries`.
    pub rank: u64,
    /// Directories among ranks `1..=rank`.
    pub directories: u64,
    /// Relative to the root.
    pub path: Box<Path>,
}

/// How many entries something went wrong with, and a few of them.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    pub count: u64,
    pub examples: Vec<Fault>,
}

#[derive(Clone, Debug)]
pub struct Fault {
    /// Relative to the root.
    pub path: Box<Path>,
    pub error: String,
}

impl Fault {
    pub(super) fn new(path: Box<Path>, error: impl ToString) -> Self {
        Self { path, error: error.to_string() }
    }
}

impl Faults {
    const EXAMPLES: usize = 10;

    pub(super) fn record(&mut self, fault: impl FnOnce() -> Fault) {
        self.count += 1;
        if self.examples.len() < Self::EXAMPLES {
            self.examples.push(fault());
        }
    }

    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        let room = Self::EXAMPLES - self.examples.len();
        self.examples.extend(other.examples.into_iter().take(room));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_volume_has_a_count_and_an_unreadable_one_has_none() {
        let count = |entries, faults| {
            Census {
                entries,
                unreadable: Faults { count: faults, examples: Vec::new() },
                ..Census::default()
            }
            .count()
        };
        assert_eq!([count(1, 0), count(1, 1), count(2, 1)], [Some(1), None, Some(2)]);
    }
}

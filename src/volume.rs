//! A mounted volume: census, reading ahead, trail, drift and repair, on one traversal.

mod ahead;
mod census;
mod control;
mod crew;
mod dir;
mod disk;
pub mod drift;
mod filesystem;
mod frontier;
mod handle;
mod inodes;
mod landmarks;
mod listing;
pub mod mounts;
mod pace;
mod queue;
mod ranks;
pub mod repair;
pub mod roll;
mod root;
mod sign;
mod stamp;
mod survey;
mod task;
pub mod trail;
mod waits;
pub mod watch;

pub use ahead::{Ahead, Ceiling, MOST_READS_AHEAD, Manner, Position, ReadAhead};
pub use census::{Census, ColdReads, Fault, Faults, Landmark, Method};
pub use control::Control;
pub use disk::Disk;
pub use filesystem::Filesystem;
pub use mounts::Mount;
pub use root::{Error, Root};
pub use stamp::Stamp;
pub use survey::{Slice, Survey};

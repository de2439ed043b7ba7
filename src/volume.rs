//! A mounted volume: census, trail, drift and repair, on one traversal.

mod census;
mod control;
mod dir;
pub mod drift;
mod filesystem;
mod frontier;
mod handle;
mod landmarks;
pub mod mounts;
mod pace;
mod ranks;
pub mod repair;
mod root;
mod stamp;
mod survey;
mod task;
pub mod trail;
pub mod watch;

pub use census::{Census, Fault, Faults, Landmark, Method};
pub use control::Control;
pub use filesystem::Filesystem;
pub use mounts::Mount;
pub use root::{Error, Root};
pub use stamp::Stamp;
pub use survey::{Slice, Survey};

//! The pure rules behind the commands.

pub mod aim;
pub mod audit;
pub mod drain;
pub mod preflight;
mod selectors;
pub mod set_ups;
pub mod why;

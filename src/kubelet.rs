//! What the kubelet does, as data and pure functions.

pub mod log;
pub mod ownership;
pub mod paths;
pub mod refusal;

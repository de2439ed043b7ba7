//! Pure state machines: observations and time in, walks and notices out.
//!
//! ```text
//! witnesses               walk                     attribution              outputs
//! stamps, watches,   ─►   Expected ► Suspected ─►  the kubelet's, or   ─►   notices, the report,
//! the log's ledger        ► Running ► Ended        somebody else's          the claim's profile
//! ```
//!
//! The [`ledger`] knows only the log, and serves `logs` as well as the agent. A [`walk`] knows only what its
//! witnesses say. [`attribution`] knows the kubelet's rules, and the [`node`] holds them all, with their pods
//! and volumes.

pub mod attribution;
pub mod ledger;
pub mod node;
pub mod profile;
pub mod startup;
pub mod walk;

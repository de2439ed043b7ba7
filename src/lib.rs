//! Times, forecasts and helps remove the kubelet's `fsGroup` chown.
//!
//! The library exists for the binary, its tests and its benchmarks; it is not a stable API.
//! A module imports only those listed below it.

pub mod cli;

pub mod agent;

pub mod diagnose;

pub mod tracker;

pub mod report;

pub mod remedy;

pub mod forecast;

pub mod cluster;

pub mod volume;

pub mod kubelet;

pub mod text;
pub mod time;

//! Drives the real kubelet through many seeded starts, and judges the agent by the kubelet's own timer.
//!
//! A lane runs one workload at a time, on a CSI driver of its own, so it has a timer of its own. In a round
//! every lane starts one pod, and at most one disturbance strikes the agent or the kubelet.
//!
//! | Step | Modules |
//! |---|---|
//! | Choose everything from the seed | [`plan`] |
//! | Carry it out | [`run`], with [`lane`], [`storage`], [`application`] and [`daemons`] |
//! | Write down what happened and what the agent said | [`recorder`], into [`history`] and [`said`] |
//! | Work out the kubelet's walks, and compare | [`truth`] and [`judge`], which are pure |
//! | Print figures and violations | [`print`] |
//!
//! A seed fixes the plan. The races between the kubelet, the agent and the applications differ in each run.

mod application;
mod clock;
mod daemons;
mod history;
mod judge;
mod lane;
mod plan;
mod print;
mod recorder;
mod run;
mod said;
mod storage;
mod truth;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use clap::builder::RangedU64ValueParser;

use crate::plan::{Mix, Plan};

/// Judge the agent by the kubelet's timer over many starts. Exits 1 if a criterion fails
#[derive(Parser)]
struct Arguments {
    /// Chooses the scenarios and disturbances
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The fewest pods to start; rounded up to a whole round
    #[arg(long, default_value_t = 500, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    starts: usize,
    /// How many pods start at once
    #[arg(long, default_value_t = 6, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    lanes: usize,
    /// Which scenarios to draw from
    #[arg(long, value_enum, default_value_t = Mix::Full)]
    mix: Mix,
    /// A flag for the agent, such as --agent-flag=--log-source=none; repeatable
    #[arg(long = "agent-flag", value_name = "FLAG", allow_hyphen_values = true)]
    agent_flags: Vec<String>,
}

fn main() -> Result<ExitCode> {
    let Arguments { seed, starts, lanes, mix, agent_flags } = Arguments::parse();
    let began = clock::now();
    let history = run::run(&Plan::new(seed, starts, lanes, mix), &agent_flags)?;
    let walks = truth::walks(&history);
    let verdict = judge::judge(&history, &walks);
    print::violations(&history, &walks, &verdict);
    println!("## Seed {seed}, {lanes} lanes, {:.0} s, agent flags {agent_flags:?}\n", clock::now() - began);
    print::figures(&verdict);
    Ok(if verdict.passes() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

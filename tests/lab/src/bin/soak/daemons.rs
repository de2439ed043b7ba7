//! The agent and the kubelet, and the upsets that strike them.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lab::{Agent, Node, Options};
use rustix::process::{Pid, Signal, kill_process};

use crate::clock::{self, Span};
use crate::history::Outage;
use crate::plan::Upset;
use crate::recorder::Recorder;

/// Makes the soak's walks slow enough to raise events.
const SLOW_THRESHOLD: &str = "--slow-threshold=1s";
/// Where the node may mount the cgroup hierarchy that holds its units.
const HIERARCHIES: [&str; 3] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/systemd"];

pub fn kubelet_options(verbosity: u8) -> Options {
    Options::default().kubelet_flag(&format!("--v={verbosity}"))
}

pub struct Daemons<'a> {
    node: &'a Node,
    recorder: &'a Recorder<'a>,
    flags: Vec<&'a str>,
    agent: Agent<'a>,
    earlier_logs: Vec<String>,
    pub verbosity: u8,
}

impl<'a> Daemons<'a> {
    pub fn start(
        node: &'a Node,
        recorder: &'a Recorder<'a>,
        flags: &'a [String],
        verbosity: u8,
    ) -> Result<Self> {
        let mut flags: Vec<_> = flags.iter().map(String::as_str).collect();
        if !flags.iter().any(|flag| flag.starts_with("--slow-threshold")) {
            flags.push(SLOW_THRESHOLD);
        }
        let agent = node.agent(&flags)?;
        recorder.follow_agent(&agent.address);
        Ok(Self { node, recorder, flags, agent, earlier_logs: Vec::new(), verbosity })
    }

    pub fn upset(&mut self, upset: Upset) -> Result<()> {
        let span = match upset {
            Upset::RestartAgent => self.restart_agent()?,
            Upset::PauseAgent(length) => pause(length, |signal| self.agent.process.signal(signal))?,
            Upset::RestartKubelet => self.restart_kubelet()?,
            Upset::PauseKubelet(length) => {
                let kubelet = self.kubelet_id()?;
                pause(length, |signal| Ok(kill_process(kubelet, signal)?))?
            }
        };
        self.recorder.history().outages.push(Outage { upset, span });
        Ok(())
    }

    fn restart_agent(&mut self) -> Result<Span> {
        let began = clock::now();
        self.agent.process.terminate()?;
        self.earlier_logs.push(self.agent.process.log());
        self.agent = self.node.agent(&self.flags)?;
        self.recorder.follow_agent(&self.agent.address);
        Ok(Span::until_now(began))
    }

    fn restart_kubelet(&mut self) -> Result<Span> {
        self.verbosity = if self.verbosity == 0 { 2 } else { 0 };
        self.recorder.across_kubelet_restart(|| {
            self.node.stop_kubelet();
            let died = clock::now();
            self.node.start_kubelet(&kubelet_options(self.verbosity))?;
            Ok(Span::until_now(died))
        })
    }

    /// The ID on the host of this node's kubelet. Its unit also holds any `mount` that it is running.
    fn kubelet_id(&self) -> Result<Pid> {
        let members = self.node.enter(|| {
            let read =
                |root| fs::read_to_string(format!("{root}/system.slice/kubelet.service/cgroup.procs")).ok();
            HIERARCHIES.into_iter().find_map(read).context("the kubelet has no cgroup")
        })?;
        let is_kubelet =
            |id: &&str| fs::read_to_string(format!("/proc/{id}/comm")).is_ok_and(|it| it == "kubelet\n");
        let id = members.lines().find(is_kubelet).context("the kubelet is not running")?;
        Pid::from_raw(id.parse()?).context("process 0")
    }

    pub fn check_agent_runs(&mut self) -> Result<()> {
        let status = self.agent.process.status()?;
        ensure!(status.is_none(), "the agent ended by itself with {status:?}:\n{}", self.agent.process.log());
        Ok(())
    }

    /// Puts all that the agents have logged so far into the history.
    pub fn record_logs(&self) -> Result<()> {
        let (mut log, mut lines) = (Vec::new(), Vec::new());
        for text in self.earlier_logs.iter().chain([&self.agent.process.log()]) {
            for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
                if line.contains(r#""message":"chown ended""#) {
                    lines.push(serde_json::from_str(line).with_context(|| format!("reading {line}"))?);
                }
                log.push(line.to_owned());
            }
        }
        let mut history = self.recorder.history();
        (history.log, history.lines) = (log, lines);
        Ok(())
    }
}

fn pause(length: Duration, send: impl Fn(Signal) -> Result<()>) -> Result<Span> {
    let began = clock::now();
    send(Signal::STOP)?;
    std::thread::sleep(length);
    send(Signal::CONT)?;
    Ok(Span::until_now(began))
}

//! The containers of a pod that can change its volumes, and when they have run.

use std::path::PathBuf;

use super::requests::Role;
use super::slim;
use crate::time::Time;

#[derive(Clone, Debug, PartialEq)]
pub struct Writer {
    pub name: String,
    pub role: Role,
    /// The pod cannot be Ready until it has ended, or has passed a probe.
    pub holds_up_start: bool,
    pub mounts: Vec<Mount>,
    /// The last two at most, the newer last.
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    /// Its name in the pod.
    pub volume: String,
    /// Where the container has it.
    pub at: PathBuf,
    pub sub_path: PathBuf,
}

/// Its times are rounded down to whole seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Run {
    pub started: Time,
    pub finished: Option<Time>,
    pub has_failed: bool,
}

impl Writer {
    /// `None` unless it may write to a volume that `holds_data`.
    pub(super) fn of(
        role: Role,
        container: &slim::Container,
        status: &slim::Status,
        holds_data: impl Fn(&str) -> bool,
    ) -> Option<Self> {
        let writable = container.volume_mounts.iter().filter(|it| !it.read_only && holds_data(&it.name));
        let mounts: Vec<_> = writable
            .map(|it| Mount {
                volume: it.name.clone(),
                at: it.mount_path.clone().into(),
                sub_path: it.sub_path.clone().into(),
            })
            .collect();
        let mut statuses = status.init_container_statuses.iter().chain(&status.container_statuses);
        let states = statuses.find(|it| it.name == container.name).map(|it| [&it.last_state, &it.state]);
        (!mounts.is_empty()).then(|| Self {
            name: container.name.clone(),
            role,
            holds_up_start: role == Role::Init
                || container.readiness_probe.is_some()
                || container.startup_probe.is_some(),
            mounts,
            runs: states.into_iter().flatten().filter_map(Run::of).collect(),
        })
    }

    pub fn mounts_of<'a>(&'a self, volume: &'a str) -> impl Iterator<Item = &'a Mount> {
        self.mounts.iter().filter(move |mount| mount.volume == volume)
    }
}

impl Run {
    fn of(state: &slim::State) -> Option<Self> {
        let time = |it: &Option<slim::Timestamp>| it.as_ref().filter(|it| it.seconds > 0).map(|it| it.time());
        Some(Self {
            started: time(&state.running.started_at).or(time(&state.terminated.started_at))?,
            finished: time(&state.terminated.finished_at),
            has_failed: state.terminated.exit_code != 0,
        })
    }
}

/// `init container "fix"`, or `container "app"`.
pub fn describe(name: &str, is_init: bool) -> String {
    format!("{}container \"{name}\"", if is_init { "init " } else { "" })
}

//! Why a container cannot be created, keeps ending, or fails a probe.

use k8s_openapi::api::core::v1::{Container, ContainerStateTerminated, ContainerStatus, Probe};

use super::cause::some_of;
use super::mask::Mask;
use super::mistakes::{self, Mistake};
use super::subject::{Subject, waiting_message, waiting_reason};
use super::{Cause, Code, Layer, Next, access, config, selinux, walks};
use crate::cluster::event::Event;
use crate::cluster::header::time;
use crate::cluster::pod::RECENT_SECONDS;
use crate::cluster::requests::{Role, limited, show};
use crate::cluster::snapshot::LogKey;
use crate::cluster::writer;
use crate::text::{counted, duration};
use crate::time::Time;

/// A container is over its crash once it has run this many times as long as before, and this long besides.
const RECOVERY_FACTOR: f64 = 2.0;
const RECOVERY_SECONDS: f64 = 20.0;
/// A hook, or the rest of a Job's containers, may take this long without being stuck.
const USUAL_SECONDS: f64 = 60.0;
/// Of a termination message or a probe's output.
const LINES_SHOWN: usize = 8;
/// Times are whole seconds, and a status takes a moment to arrive.
const SLACK_SECONDS: f64 = 3.0;

pub fn causes(subject: &Subject) -> Vec<Cause> {
    let pod = subject.pod;
    let mask = Mask::of(subject);
    let examine = |(role, spec): (Role, &Container)| {
        let status = pod.status_of(&spec.name)?;
        walks::measured(subject, role, spec, status).or_else(|| {
            let cause = Run { subject, mask: &mask, spec, status, role }.cause()?;
            let is_slow = [Code::InitContainerRunning, Code::StartupProbeFailing, Code::LivenessProbeFailing];
            let hint = is_slow.contains(&cause.code).then(|| walks::stated(subject, &spec.name));
            Some(cause.with(hint.flatten()))
        })
    };
    pod.roles().filter_map(examine).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Check {
    Startup,
    Liveness,
    Readiness,
}

struct Run<'a> {
    subject: &'a Subject<'a>,
    mask: &'a Mask,
    spec: &'a Container,
    status: &'a ContainerStatus,
    role: Role,
}

impl<'a> Run<'a> {
    fn cause(&self) -> Option<Cause> {
        let state = self.status.state.as_ref()?;
        let last = self.status.last_state.as_ref().and_then(|last| last.terminated.as_ref());
        if let Some(end) = &state.terminated {
            // A container that should keep running has failed even with status 0.
            let policy = self.spec.restart_policy.as_deref().or(self
                .subject
                .pod
                .spec
                .restart_policy
                .as_deref()
                .filter(|_| self.role == Role::App));
            let stopped_with_pod = self.role == Role::Sidecar && self.subject.pod.has_ended();
            return match end.exit_code {
                _ if stopped_with_pod => None,
                0 if policy != Some("Always") => self.finished(end),
                _ => self.ended(end, false),
            };
        }
        if let Some(running) = &state.running {
            return self.running(time(running.started_at.as_ref())?, last);
        }
        let said = waiting_message(self.status).unwrap_or_default();
        match waiting_reason(self.status)? {
            "CreateContainerConfigError" if config::is_complaint(said) => None,
            "CreateContainerConfigError"
            | "CreateContainerError"
            | "PreCreateHookError"
            | "PreStartHookError" => Some(self.not_created(said)),
            "CrashLoopBackOff" | "RunContainerError" | "PostStartHookError" => match last {
                Some(end) => self.ended(end, true),
                None => Some(self.not_created(said)),
            },
            "ContainerCreating" | "PodInitializing" => self.in_hook(),
            _ => None,
        }
    }

    /// A container that has done its work is not Ready, and its pod ends only when the others do.
    fn finished(&self, end: &ContainerStateTerminated) -> Option<Cause> {
        let apps = self.subject.pod.status.container_statuses.iter().flatten();
        let running = some_of(
            apps.filter(|it| it.state.as_ref().is_some_and(|it| it.running.is_some())).map(|it| &it.name),
        );
        if self.role != Role::App || running.is_empty() {
            return None;
        }
        let owner = self.subject.pod.header.workload("pod").kind;
        let summary = format!(
            "The {} has exited with code 0, but {running} still runs and keeps the {owner} open",
            self.name()
        );
        let next = Next::editing(format!(
            "If {running} only serves it, make that a sidecar: move it to initContainers, with restartPolicy: Always"
        ));
        let cause = Cause::new(Code::ContainerFinished, summary, next).reported();
        Some(Cause {
            exit_code: Some(0),
            ..cause.overdue_after(USUAL_SECONDS, self.subject.context.since(time(end.finished_at.as_ref())))
        })
    }

    /// The kubelet shows a container as running only once its postStart hook has returned.
    fn in_hook(&self) -> Option<Cause> {
        self.spec.lifecycle.as_ref()?.post_start.as_ref()?;
        let started =
            self.events(&["Started", "Created"]).next().filter(|event| self.subject.is_current(event))?;
        let summary = format!(
            "The postStart hook of {} has not returned, and nothing else starts until it does",
            self.name()
        );
        let next = Next::editing(
            "Make the hook return: run long work in the background, or in the container's command",
        );
        let cause = Cause::new(Code::PostStartRunning, summary, next);
        Some(cause.overdue_after(USUAL_SECONDS, self.subject.ago(started.last)))
    }

    fn name(&self) -> String {
        writer::describe(&self.spec.name, self.role != Role::App)
    }

    fn events(&self, reasons: &'a [&str]) -> impl Iterator<Item = &'a Event> {
        self.subject.said(reasons).filter(|event| event.container.as_ref() == Some(&self.spec.name))
    }

    fn probe(&self, check: Check) -> Option<&'a Probe> {
        match check {
            Check::Startup => self.spec.startup_probe.as_ref(),
            Check::Liveness => self.spec.liveness_probe.as_ref(),
            Check::Readiness => self.spec.readiness_probe.as_ref(),
        }
    }

    fn last_failure(&self, check: Check) -> Option<&'a Event> {
        self.events(&["Unhealthy"]).find(|event| event.message.starts_with(&format!("{check:?} probe")))
    }

    /// The probe for which the kubelet last decided to kill the container, and when.
    fn kill(&self) -> Option<(Check, Time)> {
        self.events(&["Killing"]).find_map(|event| {
            let checks =
                [(Check::Liveness, "failed liveness probe"), (Check::Startup, "failed startup probe")];
            checks
                .into_iter()
                .find(|(_, words)| event.message.contains(words))
                .map(|(check, _)| (check, event.last))
        })
    }

    fn running(&self, started: Time, last: Option<&ContainerStateTerminated>) -> Option<Cause> {
        let age = self.subject.ago(started)?;
        if let Some((check, _)) = self.kill().filter(|(_, at)| *at > started) {
            return Some(self.failing(check, false));
        }
        // A run that has not yet far outlasted the one before may be only the time between two crashes.
        if let Some(end) = last
            && let Some(before) = lifetime(end).or(Some(0.0))
            && age < (RECOVERY_FACTOR * before + RECOVERY_SECONDS).min(RECENT_SECONDS)
            && let Some(cause) = self.ended(end, true)
        {
            return Some(if age > before + SLACK_SECONDS { cause.waiting() } else { cause });
        }
        if self.role == Role::Init {
            let next = Next::in_place("Wait, or find out what it waits for").run(self.logs_command(false));
            let cause =
                Cause::new(Code::InitContainerRunning, format!("The {} is still running", self.name()), next);
            return Some(self.with_output(cause.reported().waiting().lasting(Some(age)), false, ""));
        }
        let check = if self.status.started == Some(false) { Check::Startup } else { Check::Readiness };
        let probe = self.probe(check).filter(|_| !self.status.ready)?;
        // Events expire, and the kubelet drops those that repeat; a probe that is overdue has failed.
        let due = probe.initial_delay_seconds.unwrap_or(0)
            + probe.period_seconds.unwrap_or(10) * probe.success_threshold.unwrap_or(1);
        let overdue = age > f64::from(due) + SLACK_SECONDS && self.subject.has_live_kubelet();
        (overdue || self.last_failure(check).is_some_and(|event| event.last >= started)).then(|| {
            let cause = self.failing(check, false);
            let allowed = probe.initial_delay_seconds.unwrap_or(0)
                + probe.period_seconds.unwrap_or(10) * probe.failure_threshold.unwrap_or(3);
            let in_time = self.status.restart_count == 0 && age < f64::from(allowed);
            if in_time { cause.waiting() } else { cause }
        })
    }

    /// The probe that ended this run, if one did.
    fn killer(&self, end: &ContainerStateTerminated) -> Option<Check> {
        let (check, at) = self.kill().filter(|_| end.reason.as_deref() != Some("OOMKilled"))?;
        // In a long loop the event falls behind, and then the signal is the evidence.
        let during = time(end.started_at.as_ref()).is_some_and(|started| at >= started);
        (during || matches!(end.exit_code, 137 | 143)).then_some(check)
    }

    fn ended(&self, end: &ContainerStateTerminated, previous: bool) -> Option<Cause> {
        let reason = end.reason.as_deref().unwrap_or("Error");
        // The node restarted, or lost track of it.
        if matches!(reason, "Unknown" | "ContainerStatusUnknown") {
            return None;
        }
        let ran = match lifetime(end) {
            Some(seconds) if seconds >= 1.0 => format!(" after {}", duration(seconds)),
            _ => " at once".into(),
        };
        let restarts = counted(self.status.restart_count.unsigned_abs().into(), "restart", "restarts");
        let history =
            format!("Its last run ended{ran} with exit code {} ({reason}); {restarts} so far", end.exit_code);
        if let Some(check) = self.killer(end) {
            return Some(Cause {
                exit_code: Some(end.exit_code),
                ..self.failing(check, previous).with([history])
            });
        }
        let hook = self
            .events(&["FailedPostStartHook"])
            .next()
            .filter(|it| Some(it.last) >= time(end.started_at.as_ref()));
        let (what, next) = match (reason, end.exit_code) {
            ("OOMKilled", _) => {
                let limit = limited(self.spec.resources.as_ref())
                    .get("memory")
                    .map(|it| format!(" at its limit of {}", show("memory", *it)));
                (
                    format!("is killed for lack of memory{}", limit.unwrap_or_default()),
                    "Raise its memory limit, or make it use less",
                )
            }
            ("StartError" | "ContainerCannotRun", _) => {
                ("cannot be started".into(), "Correct its command, image or mounts")
            }
            _ if hook.is_some() => ("is killed because its postStart hook fails".into(), "Correct the hook"),
            (_, 0) => (
                "exits with code 0, but is meant to keep running".into(),
                "Keep its process in the foreground, or make it a Job",
            ),
            (_, code) => (
                format!("exits with code {code}"),
                "Correct what its log complains of, in its image, command or settings",
            ),
        };
        let app_has_run = (self.subject.pod.status.container_statuses.iter().flatten())
            .any(|it| waiting_reason(it) != Some("PodInitializing"));
        let code = if self.role == Role::Init || (self.role == Role::Sidecar && !app_has_run) {
            Code::InitContainerFailed
        } else {
            Code::ContainerCrashing
        };
        let said = end.message.as_deref().unwrap_or_default();
        let cause = Cause::new(
            code,
            format!("The {} {what}", self.name()),
            Next::editing(next).run(self.logs_command(previous)),
        );
        let cause = cause.with([history]).with(self.last_lines(said)).reported().lasting(self.unready_for());
        let mut cause = Cause { exit_code: Some(end.exit_code), ..self.with_output(cause, previous, said) };
        let mut mounts =
            self.spec.volume_mounts.iter().flatten().filter(|mount| said.contains(&mount.mount_path));
        if let Some(missing) = mounts.find_map(|mount| config::sub_path(self.subject, mount)) {
            cause = blaming(cause, Some(Mistake { text: missing.summary, next: missing.next }));
        }
        Some(blaming(cause, mistakes::memory_limit(self.spec)))
    }

    fn last_lines(&self, text: &str) -> Vec<String> {
        let mut lines = self.mask.lines(text);
        lines.split_off(lines.len().saturating_sub(LINES_SHOWN))
    }

    fn failing(&self, check: Check, previous: bool) -> Cause {
        let (code, effect) = match check {
            Check::Startup => {
                (Code::StartupProbeFailing, "Give it longer with failureThreshold, or correct the probe")
            }
            Check::Liveness => (
                Code::LivenessProbeFailing,
                "Correct the probe, or add a startupProbe if it is only slow to start",
            ),
            Check::Readiness => (
                Code::ReadinessProbeFailing,
                "If the program is healthy, correct the probe. If not, the pod turns Ready by itself once the program is",
            ),
        };
        let name = format!("{check:?}").to_lowercase();
        let summary = format!("The {name} probe of {} fails", self.name());
        let failure = self.last_failure(check);
        let said = failure.map_or("", |event| &event.message);
        let cause = Cause::new(code, summary, Next::editing(effect).run(self.logs_command(previous)))
            .with(self.probe(check).and_then(describe).into_iter().flat_map(|probe| self.mask.lines(&probe)))
            .with(self.last_lines(said))
            .reported_if(failure.is_some() || self.kill().is_some())
            .lasting(self.unready_for());
        blaming(
            self.with_output(cause, previous, said),
            self.probe(check).and_then(|it| mistakes::probe_port(self.spec, it)),
        )
    }

    fn not_created(&self, said: &str) -> Cause {
        let subject = self.subject;
        let failures: Vec<_> = self
            .events(&["Failed"])
            .map(|event| event.message.to_lowercase())
            .chain([said.to_lowercase()])
            .collect();
        let cause = selinux::relabel(subject, self.spec, &self.name(), &failures).unwrap_or_else(|| {
            let next = Next::editing(if said.contains("runAsNonRoot") {
                "Set runAsUser to the number of a user other than root"
            } else {
                "Correct what the message names"
            });
            Cause::new(Code::ContainerCreateFailed, format!("The {} cannot be created", self.name()), next)
                .reported()
        });
        let layer = if self.role == Role::App { Layer::Start } else { Layer::Init };
        blaming(
            cause.at(layer).with(self.mask.lines(said)).lasting(self.unready_for()),
            mistakes::memory_limit(self.spec),
        )
    }

    /// The time since the pod was last Ready, less any wait for its volumes or its init containers.
    fn unready_for(&self) -> Option<f64> {
        let subject = self.subject;
        let passed = ["PodReadyToStartContainers", if self.role == Role::App { "Initialized" } else { "" }];
        let passed = passed.into_iter().filter(|it| subject.pod.is(it)).filter_map(|it| subject.changed(it));
        let since = passed.chain(subject.changed("Ready")).max()?;
        if subject.pod.is_ready { None } else { subject.ago(since) }
    }

    fn logs_command(&self, previous: bool) -> String {
        let words = ["logs", self.subject.pod.name(), "-c", &self.spec.name, "--previous"];
        self.subject.command(&words[..words.len() - usize::from(!previous)])
    }

    fn with_output(&self, cause: Cause, previous: bool, said: &str) -> Cause {
        let key = LogKey::new(self.subject.pod, &self.spec.name, previous);
        let log = self.subject.cluster.logs.get(&key).map_or("", String::as_str);
        let mut cause = Cause { log: self.mask.lines(log), ..cause };
        if let Some(hint) = access::hint(self.subject, self.spec, &self.mask.text(&format!("{log}\n{said}")))
        {
            cause.details.push(hint.text);
            // A program that complains and runs on may be stuck on something else.
            cause.next =
                hint.next.filter(|_| cause.code.layer() != Layer::Probes || previous).unwrap_or(cause.next);
        }
        cause
    }
}

/// A container that crashed of late, and has since run for long enough to count as well again.
pub fn recoveries(subject: &Subject) -> impl Iterator<Item = String> {
    subject.pod.statuses().filter_map(|status| {
        let end = status.last_state.as_ref()?.terminated.as_ref()?;
        let ago = subject.ago(time(end.finished_at.as_ref())?).filter(|ago| *ago < RECENT_SECONDS)?;
        let (pod, name, code) = (subject.pod.name(), &status.name, end.exit_code);
        Some(format!(
            "Container \"{name}\" of {pod} exited with code {code} {} ago, and has run since.",
            duration(ago.round())
        ))
    })
}

pub fn blaming(cause: Cause, mistake: Option<Mistake>) -> Cause {
    match mistake {
        Some(Mistake { text, next }) => Cause { next, ..cause.with([text]) },
        None => cause,
    }
}

fn lifetime(end: &ContainerStateTerminated) -> Option<f64> {
    // A container that never started has the epoch as its start.
    let started = time(end.started_at.as_ref()).filter(|started| started.nanos() > 0)?;
    Some(time(end.finished_at.as_ref())?.since(started))
}

/// A probe's target. Arguments and headers are left out, because credentials are put there.
fn describe(probe: &Probe) -> Option<String> {
    let port = |port| Some(serde_json::to_string(port).ok()?.replace('"', ""));
    let action = if let Some(get) = &probe.http_get {
        format!("gets {} on port {}", get.path.as_deref().unwrap_or("/").split('?').next()?, port(&get.port)?)
    } else if let Some(socket) = &probe.tcp_socket {
        format!("connects to port {}", port(&socket.port)?)
    } else if let Some(grpc) = &probe.grpc {
        format!("calls gRPC on port {}", grpc.port)
    } else {
        format!("runs {}", probe.exec.as_ref()?.command.as_ref()?.first()?)
    };
    Some(format!(
        "It {action} every {}s, with a timeout of {}s",
        probe.period_seconds.unwrap_or(10),
        probe.timeout_seconds.unwrap_or(1)
    ))
}

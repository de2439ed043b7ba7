//! The follower where it may not signal its children, as with crun under AppArmor 4. A script stands in for
//! journalctl.

use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::*;
use crate::agent::follow::LogEvent;

/// Far longer than any step takes on a loaded machine.
const PATIENCE: Duration = Duration::from_secs(20);

/// Makes `kill` fail on this thread.
fn refuse_kill() {
    let rules = [(libc::SYS_kill, Vec::new())].into();
    let refuse = SeccompAction::Errno(libc::EACCES as u32);
    let filter =
        SeccompFilter::new(rules, SeccompAction::Allow, refuse, env::consts::ARCH.try_into().unwrap());
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

/// Follows a journal under `root` until its first silence. The channel closes once that has returned.
fn follow_without_kill(root: &Path, when_following: &str) -> Receiver<LogEvent> {
    fs::create_dir_all(root.join("var/log/journal/machine")).unwrap();
    let program = root.join("journalctl");
    let script = format!(
        "#!/bin/sh\ncase \"$*\" in *--follow*) {when_following};; *) printf '__CURSOR=c\\n\\n';; esac"
    );
    // Written by a child: a descriptor that another test's fork had inherited would keep it from running.
    let write = r#"printf %s "$1" >"$0" && chmod +x "$0""#;
    assert!(Command::new("sh").args(["-c", write]).arg(&program).arg(script).status().unwrap().success());

    let mut journal = Journal { program: Some(program), ..Journal::new(root, vec!["kubelet".into()]) };
    let (sender, events) = mpsc::channel();
    thread::spawn(move || {
        refuse_kill();
        let report = sender.clone();
        let mut feed = Feed::new(move |event| _ = report.send(event));
        if let Err(reason) = journal.follow_until_silent(&mut feed, &mut Duration::from_millis(50)) {
            _ = sender.send(LogEvent::Down(reason));
        }
    });
    events
}

#[test]
fn a_journalctl_that_cannot_be_killed_is_ended_by_closing_its_output() {
    let root = tempfile::tempdir().unwrap();
    let events = follow_without_kill(root.path(), "exec tail -f /dev/null");
    assert_eq!(events.recv_timeout(PATIENCE), Ok(LogEvent::Up));
    assert_eq!(events.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
}

#[test]
fn the_log_is_down_while_a_journalctl_will_not_end() {
    let root = tempfile::tempdir().unwrap();
    let events = follow_without_kill(root.path(), r#"while [ -e "$0" ]; do sleep 0.1; done"#);
    assert_eq!(events.recv_timeout(PATIENCE), Ok(LogEvent::Up));
    let event = events.recv_timeout(PATIENCE);
    assert!(
        matches!(&event, Ok(LogEvent::Down(reason)) if reason.contains("Permission denied")),
        "{event:?}"
    );
    drop(root);
    assert_eq!(events.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
}

//! What a running pod does to its volume.
//!
//! It is a thread of the soak, because a shell in the pod would start a process for each operation. It works on
//! the same inodes as the pod's mount, and never changes an owner or a mode.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use fastrand::Rng;
use rustix::fs::{AtFlags, Mode, OFlags, linkat, openat, renameat, unlinkat};
use rustix::io::Errno;

use crate::plan::{Habit, Scenario, pick};
use crate::storage::Storage;

/// Ends soon after it is dropped.
pub struct Application {
    running: Sender<()>,
    thread: JoinHandle<Result<()>>,
}

impl Application {
    /// `None` for an idle application.
    pub fn start(scenario: &Scenario, storage: &Arc<Storage>, round: usize) -> Option<Self> {
        if scenario.habits.is_empty() {
            return None;
        }
        let (running, stopped) = mpsc::channel();
        let (scenario, storage) = (scenario.clone(), Arc::clone(storage));
        let thread = std::thread::spawn(move || {
            let mut random = Rng::with_seed(scenario.seed ^ round as u64);
            while stopped.recv_timeout(scenario.rest) == Err(RecvTimeoutError::Timeout) {
                let habit = pick(&mut random, &scenario.habits);
                let file = &storage.edges[random.usize(..storage.edges.len())];
                act(habit, &storage.root, file)
                    .with_context(|| format!("{habit:?} on {}", file.display()))?;
            }
            Ok(())
        });
        Some(Self { running, thread })
    }

    /// Waits for its last operation, and gives the error that ended it early, if any.
    pub fn stop(self) -> Result<()> {
        drop(self.running);
        self.thread.join().expect("the application panicked")
    }
}

fn act(habit: Habit, root: &File, file: &Path) -> Result<()> {
    let spare = file.with_extension("spare");
    match habit {
        Habit::Append => append(root, file),
        Habit::Rename => {
            append(root, &spare)?;
            Ok(renameat(root, &spare, root, file)?)
        }
        Habit::Link => match linkat(root, file, root, &spare, AtFlags::empty()) {
            Err(Errno::NOENT) => append(root, file),
            linked => Ok(linked.and_then(|()| unlinkat(root, &spare, AtFlags::empty()))?),
        },
        // The file stays away until it is next picked, so a walk that has listed it may abort.
        Habit::Delete => match unlinkat(root, file, AtFlags::empty()) {
            Err(Errno::NOENT) => append(root, file),
            deleted => Ok(deleted?),
        },
    }
}

/// Creates the file if it is missing.
fn append(root: &File, file: &Path) -> Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND | OFlags::CLOEXEC;
    Ok(File::from(openat(root, file, flags, Mode::from(0o660))?).write_all(b"record\n")?)
}

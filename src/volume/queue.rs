//! The tasks that wait, as a stack that can also keep the walker's order.
//!
//! What a task finds goes on top. With many threads that is not the walker's order: a later directory that is
//! read last buries the subdirectories of an earlier one. So a task can keep its place while it is away.

use std::sync::Arc;

use super::task::{Task, Work};

/// A task, its gap and the overhead of its allocations.
pub const TASK_BYTES: usize = 160;

/// Where the tasks that follow from a task are to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Top,
    /// A kept place, which had no task before it.
    First(u64),
    /// A kept place behind other tasks.
    Later(u64),
}

#[derive(Debug)]
pub enum Slot {
    /// With the bytes that it is charged for.
    Waiting(Task, usize),
    Kept(Place),
}

#[derive(Debug, Default)]
pub struct Queue {
    stack: Vec<Slot>,
    waiting: usize,
    bytes: usize,
    /// Waiting tasks that read on through a descriptor that they hold.
    open_listings: usize,
    places_kept: u64,
}

impl Queue {
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn open_listings(&self) -> usize {
        self.open_listings
    }

    pub fn push(&mut self, task: Task) {
        // The lowest of a directory's tasks is the last to go, so it is charged for the path that they share.
        let shared = match self.stack.last() {
            Some(Slot::Waiting(below, _)) => Arc::ptr_eq(&below.dir.path, &task.dir.path),
            _ => false,
        };
        let bytes = TASK_BYTES
            + if shared { 0 } else { task.dir.path.as_os_str().len() }
            + match &task.work {
                Work::Enter { name, .. } => name.count_bytes(),
                Work::Continue { .. } => 0,
                Work::Visit { names } | Work::Warm { names } => names.len(),
            };
        self.bytes += bytes;
        self.waiting += 1;
        self.open_listings += usize::from(is_open_listing(&task));
        self.stack.push(Slot::Waiting(task, bytes));
    }

    pub fn pop(&mut self) -> Option<Task> {
        let slot = self.stack.pop()?;
        self.discharge(slot)
    }

    pub fn take_open_listing(&mut self) -> Option<Task> {
        let is_wanted = |slot: &Slot| matches!(slot, Slot::Waiting(task, _) if is_open_listing(task));
        let slot = self.stack.remove(self.stack.iter().rposition(is_wanted)?);
        self.discharge(slot)
    }

    /// Takes the first task that waits, and keeps its place.
    pub fn take_in_order(&mut self) -> Option<(Task, Place)> {
        let index = self.stack.iter().rposition(|slot| matches!(slot, Slot::Waiting(..)))?;
        self.places_kept += 1;
        let is_first = index + 1 == self.stack.len();
        let place = if is_first { Place::First(self.places_kept) } else { Place::Later(self.places_kept) };
        let slot = std::mem::replace(&mut self.stack[index], Slot::Kept(place));
        Some((self.discharge(slot)?, place))
    }

    fn discharge(&mut self, slot: Slot) -> Option<Task> {
        let Slot::Waiting(task, bytes) = slot else { return None };
        self.bytes -= bytes;
        self.waiting -= 1;
        self.open_listings -= usize::from(is_open_listing(&task));
        Some(task)
    }

    /// Makes `place` the top, by lifting off what is above it. [`Queue::lower`] puts that back.
    pub fn lift(&mut self, place: Place) -> Vec<Slot> {
        if place == Place::Top {
            return Vec::new();
        }
        let index = self.stack.iter().rposition(|slot| matches!(slot, Slot::Kept(kept) if *kept == place));
        let above = self.stack.split_off(index.expect("a place is kept until its task is back") + 1);
        self.stack.pop();
        above
    }

    pub fn lower(&mut self, mut above: Vec<Slot>) {
        self.stack.append(&mut above);
    }

    /// Closes every descriptor, and gives back spare memory.
    pub fn release(&mut self) {
        self.open_listings = 0;
        self.stack.shrink_to_fit();
        for slot in &mut self.stack {
            if let Slot::Waiting(task, _) = slot {
                task.dir.fd = None;
            }
        }
    }
}

fn is_open_listing(task: &Task) -> bool {
    matches!(task.work, Work::Continue { .. }) && task.dir.fd.is_some()
}

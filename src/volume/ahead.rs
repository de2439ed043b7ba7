//! Reading ahead of a walker, so that it finds each block in the cache. The census comes from the same pass.
//!
//! A chown of a freshly mounted disk waits for one block at a time. The traversal reads the same blocks
//! first, many at once. It must not run far in front: a block is charged to our memory limit, and if it is
//! evicted before the walker comes, the disk has to deliver it twice.
//!
//! ```text
//!  stamped by the walker | read, and waiting for the walker | being read | not yet seen
//!  ----------------------+----m-------m-------m-------m-----+--x-x--x----+------------> the walker's order
//!                        |<----- at most the distance ----->|
//! ```
//!
//! The crew takes tasks in the walker's order, and leaves marks (`m`) behind it. The calling thread only
//! stats the oldest mark every few milliseconds: a new ctime means that the walker has passed it.
//!
//! | Part | Decides |
//! |---|---|
//! | [`marks`] | Where the walker is, and so how far in front we are |
//! | [`depth`] | How many reads at once the disk takes without a queue |
//! | [`judge`] | Whether leading makes the walker faster, or we had better follow it through the cache |
//! | [`ceiling`] | This volume's share of the node's reads |
//! | [`pinned`] | Whether our memory limit has room for more that cannot be evicted |
//! | [`pilot`] | From all of those, how many threads work now |

mod ceiling;
mod depth;
mod judge;
mod marks;
mod pilot;
mod pinned;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;
use std::thread::{self, Scope};
use std::time::{Duration, Instant, SystemTime};

pub use self::ceiling::Ceiling;
pub use self::depth::{MOST_READS_AHEAD, Manner};
use self::pilot::Pilot;
use super::crew::Crew;
use super::frontier::Purpose;
use super::sign::Sign;
use super::{Census, ColdReads, Control, Error, Root, Slice, Survey};
use crate::time::Time;

/// Between looks at the walker. At full speed it uses about 25 of our reads in this time.
const POLL: Duration = Duration::from_millis(4);

/// With nothing to do for this long, everything on the volume is closed.
const LET_GO_AFTER: Duration = Duration::from_millis(250);

/// Between looks at a walker that stands still. A stop takes this long to be noticed, with nothing open.
const NAP: Duration = Duration::from_millis(25);

/// What to read ahead of, and how.
#[derive(Clone, Debug)]
pub struct ReadAhead {
    /// A ctime from this time on is the walk's. The kernel stamps with a clock that lags by up to 10 ms.
    pub since: SystemTime,
    pub manner: Manner,
    pub ceiling: Arc<Ceiling>,
    /// How long to wait for a walker that does not move.
    pub patience: Duration,
}

/// How reading ahead ended. [`Survey::advance`] can finish the count of a survey that is handed back.
#[derive(Debug)]
pub enum Ahead {
    /// Everything is read. The walker may still have some way to go.
    Counted(Census),
    /// Everything in front of the walker is read. What lay behind it had left the cache, and was not counted.
    Uncounted,
    /// The walker has not moved for all of our patience.
    Stalled(Box<Survey>),
    Stopped(Box<Survey>),
}

/// The last entry that the walker is known to have passed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position {
    pub rank: u64,
    /// False once parts of the tree have been left uncounted, which makes `rank` a lower bound.
    pub is_exact: bool,
    pub stamped: Time,
    /// Our reads from the disk up to there, which the walker was spared.
    pub cold_reads: Option<ColdReads>,
}

impl ReadAhead {
    /// Reads the volume at `path` in front of its walker. `survey` should be new.
    ///
    /// `control` shows the entries so far and the walker's position. Its calls go on rising while we only wait.
    pub fn run(&self, path: &Path, mut survey: Survey, control: &Control) -> Result<Ahead, Error> {
        let mut pilot = Pilot::new(self.manner, self.ceiling.lease(), Instant::now());
        survey.frontier.set_purpose(Purpose::ReadAhead);
        while !control.is_stopped() {
            let root = Root::open(path)?;
            if survey.start_over_if_moved(&root) {
                pilot = Pilot::new(self.manner, self.ceiling.lease(), Instant::now());
                survey.frontier.set_purpose(Purpose::ReadAhead);
            }
            let slice = Slice { max_reads: None, max_time: None, max_threads: self.manner.most_threads() };
            let crew = Crew::new(&mut survey.frontier, &mut pilot, &root, slice, control, None);
            thread::scope(|scope| {
                self.steer(&crew, scope, &root, control);
                crew.dismiss();
            });
            survey.frontier.release();
            drop(root);
            control.count_call();
            if survey.frontier.waiting() == 0 {
                return Ok(survey.frontier.into_whole_census().map_or(Ahead::Uncounted, Ahead::Counted));
            }
            if pilot.idle_for(Instant::now()) >= self.patience {
                return Ok(Ahead::Stalled(survey.into_plain()));
            }
            if !control.is_stopped() {
                thread::sleep(NAP);
            }
        }
        Ok(Ahead::Stopped(survey.into_plain()))
    }

    /// Watches the walker and sets the crew to work, until it is done or has long had nothing to do.
    fn steer<'scope>(
        &self,
        crew: &'scope Crew<Pilot>,
        scope: &'scope Scope<'scope, '_>,
        root: &Root,
        control: &Control,
    ) {
        loop {
            self.find_walker(crew, root, control);
            let now = Instant::now();
            let mut guard = crew.lock();
            if crew.is_over(&guard) {
                return;
            }
            let state = &mut *guard;
            state.throttle.adjust(state.working, state.frontier.take_inode_bytes(), now);
            if state.throttle.is_rereading() {
                state.frontier.skip_stamped(self.since);
            }
            let is_exact = !state.frontier.has_skipped();
            control.set_walker(state.throttle.walker().map(|position| Position { is_exact, ..position }));
            if state.working == 0 {
                // With a read under way only its return may count, or a hung disk would seem alive.
                control.count_call();
                if state.throttle.idle_for(now) >= LET_GO_AFTER {
                    return;
                }
            }
            crew.recruit(guard, scope);
            thread::sleep(POLL);
        }
    }

    /// Stats marks, oldest first, up to one that the walker has not reached.
    fn find_walker(&self, crew: &Crew<Pilot>, root: &Root, control: &Control) {
        while !control.is_stopped() {
            let Some(path) = crew.lock().throttle.next_mark() else { return };
            let sign = Sign::read(root, &path, self.since);
            if sign == Sign::NotYet {
                return;
            }
            let mut guard = crew.lock();
            let state = &mut *guard;
            state.throttle.pass(sign, state.frontier.waits.cold_reads(), Instant::now());
        }
    }
}

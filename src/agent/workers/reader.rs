//! The job of reading ahead of one walk.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::agent::schedule::Outcome;
use crate::time::Steady;
use crate::tracker::node::{ReadingStage, Target};
use crate::volume::{Ahead, Ceiling, Census, Control, ReadAhead, Survey};

/// The kernel stamps with a clock that lags by up to 10 ms.
const STAMP_LAG: f64 = 0.02;
/// A walker that has not moved for this long may not be there at all, and a plain census is to tell.
const PATIENCE: Duration = Duration::from_secs(10);

/// Returns the census if it came to one, and what the schedule and the tracker are to know.
pub fn read_ahead(
    root: &Path,
    survey: Survey,
    target: Target,
    ceiling: Arc<Ceiling>,
    control: &Control,
) -> (Option<Census>, Outcome, ReadingStage) {
    let since = SystemTime::now() - Duration::from_secs_f64(Steady::now().since(target.earliest) + STAMP_LAG);
    let reader = ReadAhead { since, manner: target.manner, ceiling, patience: PATIENCE };
    match reader.run(root, survey, control) {
        Ok(Ahead::Counted(census)) => (Some(census), Outcome::Counted, ReadingStage::Over),
        Ok(Ahead::Uncounted) => (None, Outcome::Uncounted, ReadingStage::Uncounted),
        Ok(Ahead::Stalled(survey)) => (None, Outcome::Paused(survey), ReadingStage::Over),
        Ok(Ahead::Stopped(survey)) => (None, Outcome::Paused(survey), ReadingStage::Idle),
        Err(_) => (None, Outcome::Failed, ReadingStage::Over),
    }
}

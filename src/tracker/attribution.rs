//! Whose walk it is, and what a set-up without one proves. This is where the kubelet's rules meet a walk.

use std::ops::RangeInclusive;

use super::ledger::{Outcome, Setup};
use super::walk::{Silence, Told};
use crate::kubelet::log::WARNING_SECONDS;
use crate::time::{Steady, SteadyClock};

/// How late a line may reach the log. Talos flushes the kubelet's every 15 s.
const LOG_DELAY: f64 = 20.0;

/// Who walks a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Walker {
    Kubelet,
    /// The CSI driver, after it has mounted the volume.
    Driver,
    /// The kubelet's rules say that it leaves this volume alone.
    Other,
}

/// What bears on whose walk it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clues {
    /// The kubelet logged something that only its own walk logs.
    pub is_claimed: bool,
    /// The API says that the kubelet leaves the volume alone, or the log that it skipped.
    pub is_exempt: bool,
    /// The kubelet logged that it left the group to the driver.
    pub is_delegated: bool,
    /// A CSI set-up whose lines the agent has been reading since before the walk.
    pub is_logged: bool,
}

impl Clues {
    /// The walker of a walk that has lasted `seconds`.
    pub fn walker(self, seconds: f64) -> Walker {
        // The kubelet warns of every walk that lasts this long.
        let is_unwarned = self.is_logged && seconds > WARNING_SECONDS + LOG_DELAY;
        if self.is_claimed {
            Walker::Kubelet
        } else if self.is_exempt {
            Walker::Other
        } else if self.is_delegated || is_unwarned {
            Walker::Driver
        } else {
            Walker::Kubelet
        }
    }
}

/// What the lines of a set-up that fall within `window` say of its walk.
///
/// At `--v=0` no line parts one set-up from the next, so the ledger's latest may hold an earlier one's.
pub fn told(setup: &Setup<SteadyClock>, window: &RangeInclusive<Steady>) -> Told {
    let within = |time: Option<Steady>| time.filter(|time| window.contains(time));
    let aborted = within(setup.finished).filter(|_| setup.outcome == Outcome::ChownAborted);
    let succeeded = within(setup.finished).filter(|_| setup.outcome == Outcome::Succeeded);
    let counted = setup.processed.map(|(time, _)| time);
    let signs = [setup.first_refusal, setup.last_refusal, setup.warned, counted, setup.chown_ended, aborted];
    let signs = signs.into_iter().filter_map(within);
    Told {
        started: within(setup.chown_started),
        first_sign: signs.clone().min(),
        last_sign: signs.max(),
        ended: within(setup.chown_ended).or(aborted).or(succeeded),
        aborted: aborted.is_some(),
        refused: setup.refusal.filter(|_| setup.root_refused && within(setup.chown_ended).is_some()),
    }
}

/// The longest walk that can have gone unseen. Only the log shows one that the storage refuses.
pub fn longest_unseen(silence: Silence, clues: Clues) -> f64 {
    if clues.is_logged { silence.if_accepted } else { silence.if_refused }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volume::trail::fake::at;

    #[test]
    fn a_warning_that_a_slow_log_holds_back_does_not_take_the_walk_from_the_kubelet() {
        let logged = Clues { is_logged: true, ..Clues::default() };
        assert_eq!(logged.walker(30.0 + 15.5), Walker::Kubelet);
        assert_eq!(logged.walker(70.0), Walker::Driver);
        assert_eq!(Clues::default().walker(70.0), Walker::Kubelet);
        assert_eq!(Clues { is_claimed: true, is_exempt: true, ..logged }.walker(70.0), Walker::Kubelet);
    }

    #[test]
    fn an_earlier_set_ups_lines_say_nothing_of_this_one() {
        let setup = Setup {
            chown_started: Some(at(0.0)),
            first_refusal: Some(at(1.0)),
            last_refusal: Some(at(70.0)),
            ..Setup::default()
        };
        let later = told(&setup, &(at(60.0)..=Steady::MAX));
        assert_eq!((later.started, later.first_sign), (None, Some(at(70.0))));
        assert!(!told(&setup, &(at(80.0)..=Steady::MAX)).is_proof());
    }
}

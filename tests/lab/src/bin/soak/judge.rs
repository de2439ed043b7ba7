//! Compares what the agent said with the kubelet's walks. Everything here is pure.

mod containers;
mod durations;
mod forecasts;
mod pairing;
mod phantoms;
mod progress;
#[cfg(test)]
mod tests;
mod watching;

pub use self::containers::LAST_READING;
use crate::history::{History, Outcome};
use crate::truth::Walk;

/// The agent may log a chown about 2 s after its end.
pub const LOG_DELAY: f64 = 2.5;
/// Or after 10 s, if it waits for a count of the volume.
pub const LOG_DELAY_FOR_COUNT: f64 = 10.5;
/// How long it may show a walk that stopped short of the root, which only silence may reveal.
pub const LINGER_AFTER_SILENCE: f64 = 20.0;

/// Each way to fail the soak.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A fault of the soak itself: it cannot tell which pod a timed walk was for.
    Unplaced,
    FalseAllClear,
    Phantom,
    NeverEnds,
    Missed,
    WrongDuration,
    WrongBound,
    WrongProgress,
    UnconfirmedWarning,
    WideForecast,
    ContainerPhantom,
    ContainerAllClear,
    /// This and those below fail only if they are too common.
    NotExact,
    NoProgress,
    OutsideForecast,
    ContainerUntimed,
}

#[derive(Debug, Clone)]
pub struct Violation {
    pub kind: Kind,
    pub pod_uid: String,
    pub at: f64,
    pub detail: String,
}

/// One row of the table.
#[derive(Debug, Clone)]
pub struct Figure {
    pub name: String,
    pub value: String,
    pub criterion: Option<Criterion>,
}

#[derive(Debug, Clone)]
pub struct Criterion {
    pub kind: Kind,
    pub target: String,
    pub holds: bool,
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub figures: Vec<Figure>,
    pub violations: Vec<Violation>,
}

pub fn judge(history: &History, walks: &[Walk]) -> Verdict {
    let mut verdict = Verdict::default();
    verdict.note("Starts", history.starts.len());
    verdict.note("Disturbances", history.outages.len());
    for outcome in [Outcome::Completed, Outcome::Aborted, Outcome::Killed] {
        verdict.note(
            &format!("Walks: {outcome:?}"),
            walks.iter().filter(|walk| walk.outcome == outcome).count(),
        );
    }
    let timed = history.steps.iter().map(|step| step.count as usize).sum();
    for _ in walks.iter().filter(|walk| walk.outcome != Outcome::Killed).count()..timed {
        verdict.blame(Kind::Unplaced, "unknown", 0.0, "a timed walk follows no set-up".into());
    }
    verdict.forbid(Kind::Unplaced, "Timed walks that the soak cannot place", timed);
    let pairs = pairing::pair(&history.lines, walks);
    forecasts::judge(history, walks, &mut verdict);
    phantoms::judge(history, walks, &pairs, &mut verdict);
    durations::judge(history, walks, &pairs, &mut verdict);
    progress::judge(history, walks, &mut verdict);
    containers::judge(history, &mut verdict);
    verdict
}

impl Verdict {
    pub fn passes(&self) -> bool {
        self.failures().next().is_none()
    }

    pub fn failures(&self) -> impl Iterator<Item = Kind> {
        let criteria = self.figures.iter().filter_map(|figure| figure.criterion.as_ref());
        criteria.filter(|criterion| !criterion.holds).map(|criterion| criterion.kind)
    }

    /// Keeps the first violation of each kind for each pod.
    fn blame_once(&mut self, kind: Kind, pod_uid: &str, at: f64, detail: String) {
        if !self.violations.iter().any(|known| known.kind == kind && known.pod_uid == pod_uid) {
            self.blame(kind, pod_uid, at, detail);
        }
    }

    fn blame(&mut self, kind: Kind, pod_uid: &str, at: f64, detail: String) {
        self.violations.push(Violation { kind, pod_uid: pod_uid.into(), at, detail });
    }

    fn count(&self, kind: Kind) -> usize {
        self.violations.iter().filter(|violation| violation.kind == kind).count()
    }

    fn note(&mut self, name: &str, value: impl ToString) {
        self.figures.push(Figure { name: name.into(), value: value.to_string(), criterion: None });
    }

    /// Notes the percentiles of the sizes of some errors.
    fn note_errors(&mut self, name: &str, errors: &[f64]) {
        let mut sizes: Vec<_> = errors.iter().map(|error| error.abs()).collect();
        sizes.sort_by(f64::total_cmp);
        if !sizes.is_empty() {
            let at = |percent: usize| format!("{:.1}", sizes[(sizes.len() * percent).div_ceil(100) - 1]);
            self.note(&format!("{name}: p50 / p90 / p99 / max"), [50, 90, 99, 100].map(at).join(" / "));
        }
    }

    /// A criterion that one violation breaks. `tried` is how many chances there were.
    fn forbid(&mut self, kind: Kind, name: &str, tried: usize) {
        let count = self.count(kind);
        let criterion = Some(Criterion { kind, target: "0".into(), holds: count == 0 });
        self.figures.push(Figure { name: name.into(), value: format!("{count} of {tried}"), criterion });
    }

    /// A criterion that at least `percent` of the chances pass without a violation.
    fn require_share(&mut self, kind: Kind, name: &str, tried: usize, percent: usize) {
        let good = tried - self.count(kind);
        let value = match tried {
            0 => "none tried".into(),
            _ => format!("{good} of {tried} ({:.1}%)", 100.0 * good as f64 / tried as f64),
        };
        let (target, holds) = (format!("{percent}% or more"), 100 * good >= percent * tried);
        self.figures.push(Figure {
            name: name.into(),
            value,
            criterion: Some(Criterion { kind, target, holds }),
        });
    }
}

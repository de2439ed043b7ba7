//! Each forecast against the start that came next, and the warnings that forecasts raise.

use std::collections::BTreeMap;

use super::{Kind, Verdict};
use crate::clock::Span;
use crate::history::{Forecast, History, Outcome, Root, Start};
use crate::plan::{Init, Plugin, Update, Upset};
use crate::said::{self, Event};
use crate::storage::RESET_MODE;
use crate::truth::Walk;

const CONTAINED_PERCENT: usize = 90;
/// The high bound over the low one, for the rate of a real chown. The fraction allows for rounding.
const WIDEST_MEASURED: f64 = 4.001;
/// The readings this near to an event show what the agent believed when it raised it.
const AROUND_EVENT: f64 = 1.0;

/// Why a forecast says nothing about the start that followed it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LeftOut {
    NoneYet,
    RootChangedSince,
    /// The root was reset moments before, and the report shows the older one.
    ResetNotReadYet,
    /// The kubelet never walks a local volume that another pod has mounted.
    LocalStillMounted,
    UnconfirmedAndSkipped,
    KubeletPaused,
    NoTimedCompletion,
}

enum Trial {
    AllClear { was_walked: bool },
    Chown { low: f64, high: f64, truth: f64 },
}

pub fn judge(history: &History, walks: &[Walk], verdict: &mut Verdict) {
    let (mut all_clears, mut chowns, mut left_out) = (0, 0, BTreeMap::new());
    for start in &history.starts {
        let mut blame = |kind, detail| verdict.blame(kind, &start.pod_uid, start.span.from, detail);
        match try_forecast(history, walks, start) {
            Ok(Trial::AllClear { was_walked }) => {
                all_clears += 1;
                if was_walked {
                    blame(Kind::FalseAllClear, "the forecast was 0 s, and the kubelet walked".into());
                }
            }
            Ok(Trial::Chown { low, high, truth }) => {
                chowns += 1;
                if !(low..=high).contains(&truth) {
                    blame(Kind::OutsideForecast, format!("{truth:.3} s is outside {low:.3} to {high:.3} s"));
                }
            }
            Err(reason) => *left_out.entry(reason).or_insert(0) += 1,
        }
    }
    verdict.forbid(Kind::FalseAllClear, "False all-clears", all_clears);
    verdict.require_share(
        Kind::OutsideForecast,
        "Forecasts that contain the next start",
        chowns,
        CONTAINED_PERCENT,
    );
    for (reason, count) in left_out {
        verdict.note(&format!("Forecasts left out: {reason:?}"), count);
    }
    judge_widths(history, verdict);
    judge_warnings(history, verdict);
}

fn try_forecast(history: &History, walks: &[Walk], start: &Start) -> Result<Trial, LeftOut> {
    let Forecast { volume, previous_pod_uid, root } = start.forecast.as_ref().ok_or(LeftOut::NoneYet)?;
    let pod = volume.pods.iter().find(|pod| pod.uid == *previous_pod_uid);
    let predicted =
        pod.map_or(volume.predicted_seconds, |pod| pod.predicted_seconds).ok_or(LeftOut::NoneYet)?;
    if *root != start.root {
        return Err(LeftOut::RootChangedSince);
    }
    if *root == Root::Reset && volume.root.is_some_and(|seen| seen.mode & 0o7777 != RESET_MODE) {
        return Err(LeftOut::ResetNotReadYet);
    }
    if start.turn.scenario.plugin == Plugin::Local && start.turn.update == Update::Rolling {
        return Err(LeftOut::LocalStillMounted);
    }
    let is_own = |walk: &&Walk| walk.start.pod_uid == start.pod_uid && walk.span.from < start.span.to;
    let own: Vec<_> = walks.iter().filter(is_own).collect();
    if predicted == 0.0 {
        return Ok(Trial::AllClear { was_walked: own.iter().any(|walk| walk.outcome != Outcome::Killed) });
    }
    let (low, high) = bounds(volume).unwrap_or((predicted, predicted));
    let is_confirmed = pod.map_or(volume.confirmed, |pod| pod.confirmed) != Some(false);
    let truth = match own.iter().find(|walk| walk.outcome == Outcome::Completed) {
        Some(walk) if was_paused(history, walk) => return Err(LeftOut::KubeletPaused),
        Some(walk) => walk.seconds.ok_or(LeftOut::NoTimedCompletion)?,
        None if !own.is_empty() || was_walked_for_another(walks, start) => {
            return Err(LeftOut::NoTimedCompletion);
        }
        None if is_confirmed => 0.0,
        None => return Err(LeftOut::UnconfirmedAndSkipped),
    };
    let of_init = start.init_seconds.filter(|_| start.turn.scenario.init.is_some_and(Init::walks));
    Ok(Trial::Chown { low, high, truth: truth + of_init.unwrap_or_default() })
}

fn was_paused(history: &History, walk: &Walk) -> bool {
    history.outages.iter().any(|it| matches!(it.upset, Upset::PauseKubelet(_)) && it.span.overlaps(walk.span))
}

/// A repeat under the old pod can mend the root, so that the new pod's walk is skipped.
fn was_walked_for_another(walks: &[Walk], start: &Start) -> bool {
    walks.iter().any(|walk| walk.start.timer == start.timer && start.span.contains(walk.earliest_end()))
}

fn bounds(volume: &said::Volume) -> Option<(f64, f64)> {
    volume.predicted_low_seconds.zip(volume.predicted_high_seconds).filter(|&(_, high)| high > 0.0)
}

fn judge_widths(history: &History, verdict: &mut Verdict) {
    let (mut widest, mut measured) = (BTreeMap::new(), 0);
    for start in &history.starts {
        let Some(Forecast { volume, .. }) = &start.forecast else { continue };
        let Some((basis, (low, high))) = volume.basis.as_deref().zip(bounds(volume)) else { continue };
        let ratio = high / low;
        widest.entry(basis).and_modify(|widest| *widest = ratio.max(*widest)).or_insert(ratio);
        if !matches!(basis, "modelled" | "assumed") {
            measured += 1;
            if ratio > WIDEST_MEASURED {
                verdict.blame(
                    Kind::WideForecast,
                    &start.pod_uid,
                    start.span.from,
                    format!("{low:.3} to {high:.3} s"),
                );
            }
        }
    }
    verdict.forbid(Kind::WideForecast, "Measured forecasts with high / low over 4", measured);
    for (basis, ratio) in widest {
        verdict.note(&format!("Widest high / low: `{basis}`"), format!("{ratio:.2}"));
    }
}

fn judge_warnings(history: &History, verdict: &mut Verdict) {
    let is_warning =
        |event: &&Event| ["ChownPredictedSlow", "ChownPolicyIneffective"].contains(&&*event.reason);
    let warnings: Vec<_> = history.events.iter().filter(is_warning).collect();
    for event in &warnings {
        let around = Span { from: event.at - AROUND_EVENT, to: event.at + AROUND_EVENT };
        let readings = history.readings.iter().filter(|reading| reading.span.overlaps(around));
        let beliefs: Vec<_> = readings
            .flat_map(|reading| &reading.volumes)
            .filter_map(|volume| belief(volume, event))
            .collect();
        if let Some((pod_uid, _)) =
            beliefs.first().filter(|_| beliefs.iter().all(|(_, confirmed)| !confirmed))
        {
            verdict.blame(
                Kind::UnconfirmedWarning,
                pod_uid,
                event.at,
                format!("{}: {}", event.reason, event.note),
            );
        }
    }
    verdict.forbid(Kind::UnconfirmedWarning, "Warnings from an unconfirmed forecast", warnings.len());
}

/// If the event is about this volume or one of its pods: that pod, and whether the forecast is confirmed.
fn belief<'a>(volume: &'a said::Volume, event: &Event) -> Option<(&'a str, bool)> {
    if volume.claim.as_ref() == Some(&event.regarding.name) {
        return Some((&volume.pods.first()?.uid, volume.confirmed != Some(false)));
    }
    let pod = volume.pods.iter().find(|pod| pod.uid == event.regarding.uid)?;
    Some((&pod.uid, pod.confirmed != Some(false)))
}

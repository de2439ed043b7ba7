//! The verdict, as Markdown.

use crate::history::{History, Start};
use crate::judge::{Kind, Verdict, Violation};
use crate::truth::Walk;

/// Prints each violation. Those of a criterion that still holds get one line.
pub fn violations(history: &History, walks: &[Walk], verdict: &Verdict) {
    let failures: Vec<_> = verdict.failures().collect();
    let (mut failed, tolerated): (Vec<_>, Vec<_>) =
        verdict.violations.iter().partition(|violation| failures.contains(&violation.kind));
    failed.sort_by_key(|violation| violation.kind);
    for violation in failed {
        println!("### {}\n", headline(history, violation));
        if let Some(start) = history.start_of(&violation.pod_uid) {
            circumstances(history, walks, start, violation);
        }
    }
    if !tolerated.is_empty() {
        println!("### Tolerated\n");
        tolerated.iter().for_each(|violation| println!("- {}", headline(history, violation)));
        println!();
    }
}

fn headline(history: &History, Violation { kind, pod_uid, detail, .. }: &Violation) -> String {
    let place = |start: &Start| format!("round {}, {}", start.round, start.turn.scenario.claim);
    format!("{kind:?} in {}: {detail}", history.start_of(pod_uid).map_or(format!("pod {pod_uid}"), place))
}

fn circumstances(history: &History, walks: &[Walk], start: &Start, violation: &Violation) {
    let offset = |time: f64| format!("{:+.2} s", time - start.span.from);
    println!("```text\n{:?}", start.turn);
    println!("pod {}, root {:?}, kubelet --v={}", start.pod_uid, start.root, start.verbosity);
    println!(
        "created at {:.3}; ran at {}; violation at {}",
        start.span.from,
        offset(start.span.to),
        offset(violation.at)
    );
    let own: Vec<_> = walks.iter().filter(|walk| walk.start.pod_uid == start.pod_uid).collect();
    let until = own.iter().map(|walk| walk.span.to).fold(violation.at.max(start.span.to), f64::max);
    let earlier = history.outages.iter().rfind(|outage| outage.span.to < start.span.from);
    let during = history.outages.iter().filter(|it| it.span.to >= start.span.from && it.span.from <= until);
    for outage in earlier.into_iter().chain(during) {
        println!(
            "outage: {:?} from {} to {}",
            outage.upset,
            offset(outage.span.from),
            offset(outage.span.to)
        );
    }
    for setup in history.setups.iter().filter(|setup| setup.pod_uid == start.pod_uid) {
        println!("set-up: {}", offset(setup.at));
    }
    for Walk { outcome, seconds, span, .. } in own {
        let length = seconds.map_or("no time of its own".into(), |seconds| format!("{seconds:.3} s"));
        println!("timer: {outcome:?}, {length}, between {} and {}", offset(span.from), offset(span.to));
    }
    history.log.iter().filter(|line| line.contains(&start.pod_uid)).for_each(|line| println!("log: {line}"));
    println!("report: {}\n```\n", report(history, start, violation).unwrap_or("none"));
}

/// What the agent said of the volume when the violation happened.
fn report<'a>(history: &'a History, start: &'a Start, violation: &Violation) -> Option<&'a str> {
    if matches!(violation.kind, Kind::FalseAllClear | Kind::OutsideForecast | Kind::WideForecast) {
        return Some(&start.forecast.as_ref()?.volume.text);
    }
    let mut later = history.readings.iter().filter(|reading| reading.span.to >= violation.at);
    Some(&later.find_map(|reading| reading.volume(&start.turn.scenario.claim))?.text)
}

pub fn figures(verdict: &Verdict) {
    println!("| Figure | Value | Target | Result |\n|---|--:|--:|---|");
    for figure in &verdict.figures {
        let (target, result) = match &figure.criterion {
            Some(criterion) => (criterion.target.as_str(), if criterion.holds { "pass" } else { "FAIL" }),
            None => ("", ""),
        };
        println!("| {} | {} | {target} | {result} |", figure.name, figure.value);
    }
}

//! Where a Ready pod's startup time went, from its conditions and events. They keep whole seconds.

use serde::Serialize;

use super::subject::Subject;
use crate::cluster::header::time;

#[derive(Debug, Serialize)]
pub struct Startup {
    pub pod: String,
    pub total_seconds: f64,
    pub steps: Vec<Stretch>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Stretch {
    pub name: &'static str,
    /// From the pod's creation.
    pub start_seconds: f64,
    pub seconds: f64,
}

pub fn of(subject: &Subject) -> Option<Startup> {
    let pod = subject.pod;
    let created = pod.header.created?;
    let statuses = pod.status.container_statuses.iter().flatten();
    let started =
        statuses.filter_map(|it| time(it.state.as_ref()?.running.as_ref()?.started_at.as_ref())).max();
    let restarted = pod.status.container_statuses.iter().flatten().any(|status| status.restart_count > 0);
    let has_init = pod.spec.init_containers.as_ref().is_some_and(|inits| !inits.is_empty());
    let initialized = subject.changed("Initialized").filter(|_| has_init);
    let chowns: Vec<_> = subject.said(&["ChownCompleted"]).collect();
    let chowned = !chowns.is_empty() || subject.said(&["VolumePermissionChangeInProgress"]).next().is_some();

    // The condition can lag until a container has started, so the first word of an image is the better end.
    let first_image = subject.said(&["Pulling", "Pulled"]).map(|event| event.first);
    let sandboxed = first_image.chain(subject.changed("PodReadyToStartContainers")).min();
    let pulls = || subject.said(&["Pulled"]).filter(|event| event.message.starts_with("Successfully pulled"));
    let is_init = |name: &String| pod.spec.init_containers.iter().flatten().any(|init| init.name == *name);
    let pulled = |init| {
        pulls().filter(move |it| it.container.as_ref().is_some_and(is_init) == init).map(|it| it.first)
    };
    let mut ends = vec![
        ("scheduling", subject.changed("PodScheduled")),
        ("attach", subject.said(&["SuccessfulAttachVolume"]).map(|event| event.first).max()),
        (if chowned { "mount, chown and sandbox" } else { "mount and sandbox" }, sandboxed),
        ("first init image", pulled(true).min()),
        ("init containers", initialized),
    ];
    if !restarted {
        ends.extend([
            ("images", pulled(false).max()),
            ("container start", started),
            ("probes", subject.changed("Ready")),
        ]);
    }

    let (mut steps, mut reached) = (Vec::new(), created);
    for (name, end) in ends {
        let Some(end) = end.map(|end| end.max(reached)) else { continue };
        steps.push(Stretch { name, start_seconds: reached - created, seconds: end - reached });
        reached = end;
    }
    let mut notes: Vec<_> = chowns.iter().map(|event| event.message.clone()).collect();
    if restarted {
        notes.push("A container has restarted since, which overwrote the times of the later steps.".into());
    } else if subject.events.is_empty() {
        notes.push(
            "The pod has no events left, so attach and images are within other steps, \
             and \"probes\" runs to the last time that it became Ready."
                .into(),
        );
    }
    Some(Startup { pod: pod.name().into(), total_seconds: reached - created, steps, notes })
}

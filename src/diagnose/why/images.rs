//! Why a container has no image.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Container;

use super::cause::some_of;
use super::subject::{Subject, waiting_message, waiting_reason};
use super::{Cause, Code, Next};
use crate::cluster::event::Event;
use crate::cluster::machine::Node;

/// The kubelet lists its largest images up to this many, and this many names of each. Absence from a
/// full list proves nothing.
const IMAGES_LISTED: usize = 50;
const NAMES_LISTED: usize = 5;

pub fn causes(subject: &Subject) -> Vec<Cause> {
    let mut seen = BTreeSet::new();
    let of = |container: &Container| {
        cause(subject, container).filter(|it| seen.insert((it.code, container.image.clone())))
    };
    subject.pod.containers().filter_map(of).collect()
}

fn cause(subject: &Subject, container: &Container) -> Option<Cause> {
    let image = container.image.as_deref()?;
    let status = subject.pod.status_of(&container.name);
    let own =
        |event: &&Event| event.container.as_ref() == Some(&container.name) && event.message.contains(image);
    let since = subject
        .said(&["Pulling", "ErrImageNeverPull"])
        .filter(own)
        .last()
        .and_then(|event| subject.ago(event.first));
    let absent = || {
        let summary = format!("Image {image} is not on the node, and imagePullPolicy is Never");
        let next = Next::in_place("Load the image onto the node").or("correct the image or the policy");
        Cause::new(Code::ImageNotPresent, summary, next).lasting(since.or(subject.age()))
    };
    match status.map_or(Some("ContainerCreating"), waiting_reason)? {
        "ErrImageNeverPull" => Some(absent().reported()),
        "ErrImagePull"
        | "ImagePullBackOff"
        | "InvalidImageName"
        | "ImageInspectError"
        | "RegistryUnavailable"
        | "SignatureValidationFailed" => {
            // The status says only that it is backing off; the event has the registry's answer.
            let failure =
                subject.said(&["Failed", "InspectFailed"]).find(own).map(|event| event.message.as_str());
            let said = failure.or(status.and_then(waiting_message)).unwrap_or_default();
            let secrets = subject.pod.spec.image_pull_secrets.iter().flatten().map(|secret| &secret.name);
            let unreadable = subject.said(&["FailedToRetrieveImagePullSecret"]).next();
            let cause = Cause::new(
                Code::ImagePullFailed,
                format!("Image {image} cannot be pulled"),
                pull_advice(said),
            );
            let cause = cause.with([said.to_owned()]).with(unreadable.map(|_| {
                format!("The kubelet cannot read one or more of the pod's pull secrets: {}", some_of(secrets))
            }));
            Some(cause.reported().lasting(since.or(subject.age())))
        }
        "ContainerCreating" | "PodInitializing"
            if container.image_pull_policy.as_deref() == Some("Never") =>
        {
            let nodes: Vec<_> = match subject.pod.node() {
                Some(_) => Vec::from_iter(subject.node()),
                None => subject.cluster.nodes.within("").collect(),
            };
            let mut live = nodes.into_iter().filter(|node| node.is_ready()).peekable();
            let found = subject.said(&["Pulled"]).any(|event| own(&event));
            (!found && live.peek().is_some() && live.all(|node| surely_lacks(node, image))).then(absent)
        }
        "ContainerCreating" | "PodInitializing" => {
            let pulling =
                subject.said(&["Pulling", "Pulled"]).find(own).filter(|event| event.reason == "Pulling")?;
            let next = Next::in_place("Wait: by default a node pulls one image at a time");
            let cause = Cause::new(Code::ImagePulling, format!("Image {image} is being pulled"), next);
            Some(cause.reported().waiting().lasting(subject.ago(pulling.last)))
        }
        _ => None,
    }
}

fn pull_advice(said: &str) -> Next {
    let mentions = |parts: &[&str]| parts.iter().any(|part| said.to_lowercase().contains(part));
    if mentions(&["unauthorized", "denied", "forbidden", "authorization failed"]) {
        Next::in_place("Check the image's name, and the credentials in the pod's imagePullSecrets")
    } else if mentions(&["toomanyrequests", "too many requests"]) {
        Next::in_place("The registry is limiting the node's pulls; wait, or pull with credentials")
    } else if mentions(&["dial tcp", "no such host", "timeout", "x509", "tls:"]) {
        Next::in_place("Check the registry's name, and that the node can reach and trust it")
    } else {
        Next::editing("Correct the image's name or tag").or("push the image")
    }
}

fn surely_lacks(node: &Node, image: &str) -> bool {
    let images = &node.images;
    let (repository, version) = split(image);
    let may_be = |names: &[String]| {
        let same: Vec<_> = names.iter().map(|name| split(name)).filter(|name| name.0 == repository).collect();
        names.len() >= NAMES_LISTED || same.iter().any(|name| name.1 == version)
    };
    (1..IMAGES_LISTED).contains(&images.len()) && !images.iter().any(|names| may_be(names))
}

/// The last part of the repository, since runtimes add registries of their own, and the digest or tag.
fn split(image: &str) -> (&str, &str) {
    let last = image.rsplit('/').next().unwrap_or(image);
    let (named, digest) = last.split_once('@').map_or((last, None), |(named, digest)| (named, Some(digest)));
    let (repository, tag) = named.split_once(':').unwrap_or((named, "latest"));
    (repository, digest.unwrap_or(tag))
}

//! The pod or workload that was asked about, with its pods.

use std::cmp::Reverse;

use kube::Client;
use kube::core::Selector;

use super::{Needs, Reader, Snapshot};
use crate::cluster::controller::{Controller, Kind, NewPod};
use crate::cluster::header::time;
use crate::cluster::list::{Query, ReadError};
use crate::cluster::pod::{Phase, Pod};
use crate::cluster::whole_pod::WholePod;
use crate::time::Time;

/// Pods of one workload mostly share their causes, so a sample of this many stands for the rest.
const EXAMINED: usize = 20;

/// The API server's words for an admission webhook that gave no answer. Its name follows, in quotes.
pub const WEBHOOK_FAILED: &str = "failed calling webhook";

pub struct Target {
    pub controller: Controller,
    /// What creates its pods: a Deployment's ReplicaSets, a CronJob's latest Job, or the workload itself.
    pub creators: Vec<Controller>,
    /// The StatefulSet of a pod that was asked about by itself.
    pub parent: Option<Controller>,
    /// Those that are not Ready first, then the newest.
    pub pods: Vec<WholePod>,
}

impl Target {
    pub fn of_pod(pod: WholePod) -> Self {
        Self { controller: Controller::of_pod(&pod), creators: Vec::new(), parent: None, pods: vec![pod] }
    }

    pub async fn fetch(
        client: &Client,
        kind: Kind,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Self>, ReadError> {
        let query = kind.query(Some(namespace)).child(name);
        if kind == Kind::Pod {
            let Some(pod) = query.get::<WholePod>(client).await? else { return Ok(None) };
            let parent = if pod.is_ready { None } else { stateful_set_of(client, &pod).await };
            return Ok(Some(Self { parent, ..Self::of_pod(pod) }));
        }
        let Some(fields) = query.get(client).await? else { return Ok(None) };
        let controller = Controller::new(kind, fields);
        let creators = match kind {
            Kind::Deployment => children(client, &controller, Kind::ReplicaSet).await?,
            Kind::CronJob => {
                let jobs = children(client, &controller, Kind::Job).await?;
                jobs.into_iter().max_by_key(|job| job.header.created).into_iter().collect()
            }
            _ => vec![controller.clone()],
        };
        let mut pods = Vec::new();
        if let Some(first) = creators.first() {
            let owner = if kind == Kind::CronJob { first } else { &controller };
            let keep =
                |pod: WholePod| pods.extend(creators.iter().any(|it| creates(it, &pod)).then_some(pod));
            selected(owner, Kind::Pod).each(client, keep).await?;
        }
        pods.sort_by_key(|pod| (pod.is_ready, pod.is_settled(), Reverse(pod.header.created)));
        Ok(Some(Self { controller, creators, parent: None, pods }))
    }

    pub fn stateful_set(&self) -> Option<&Controller> {
        self.parent.as_ref().or(Some(&self.controller)).filter(|it| it.kind == Kind::StatefulSet)
    }

    /// What its controller last said of a pod that it could not create, and since when.
    pub fn refusal<'a>(creator: &'a Controller, snapshot: &'a Snapshot) -> Option<(&'a str, Option<Time>)> {
        if let Some(condition) = creator.condition("ReplicaFailure") {
            return Some((condition.message.as_deref()?, time(condition.last_transition_time.as_ref())));
        }
        let events = snapshot.events_of(creator.header.uid.as_deref()).into_iter();
        let tries =
            events.filter(|event| matches!(event.reason.as_str(), "FailedCreate" | "SuccessfulCreate"));
        // Events of one second are in no order, so a failure wins a tie.
        let last = tries.max_by_key(|it| (it.last, it.reason == "FailedCreate"))?;
        (last.reason == "FailedCreate").then_some((&last.message, Some(last.first)))
    }

    /// The creators that have fewer pods than they want.
    pub fn lacking(&self) -> impl Iterator<Item = &Controller> {
        let live = |creator| self.pods.iter().filter(|pod| creates(creator, pod) && is_live(pod)).count();
        // A Deployment that is paused, or between two versions, has not yet handed all its pods to ReplicaSets.
        let handed: u64 = self.creators.iter().map(|creator| u64::from(creator.wanted)).sum();
        let withheld = self.controller.kind == Kind::Deployment && handed < self.controller.wanted.into();
        let short = self.creators.iter().filter(move |creator| live(creator) < creator.wanted as usize);
        short.chain(withheld.then_some(&self.controller))
    }

    /// The pods that speak for the target. One that has ended or is on its way out does so only while
    /// nothing has taken its place.
    pub fn relevant(&self) -> impl Iterator<Item = &WholePod> {
        let is_open_job = |it: &Controller| it.kind == Kind::Job && it.condition("Complete").is_none();
        let all = self.lacking().next().is_some() || self.creators.iter().any(is_open_job);
        let alone = self.controller.kind == Kind::Pod;
        self.pods.iter().filter(move |pod| alone || is_live(pod) || (all && pod.phase != Phase::Succeeded))
    }

    pub fn examined(&self) -> impl Iterator<Item = &WholePod> {
        let first_ready = self.relevant().next().filter(|pod| pod.is_settled());
        first_ready.into_iter().chain(self.relevant().filter(|pod| !pod.is_settled()).take(EXAMINED))
    }

    /// The pod that it is trying to create, when it has none that is stuck.
    pub fn unborn(&self) -> Option<NewPod> {
        let is_idle = self.controller.kind == Kind::DaemonSet && self.pods.is_empty();
        let creator = self.lacking().next().or(is_idle.then_some(&self.controller))?;
        self.relevant().all(|pod| pod.is_ready).then(|| creator.new_pod(self.pods.len() as u32))
    }
}

/// Reads what the pods of these targets depend on.
pub async fn read(client: &Client, targets: &[Target]) -> Snapshot {
    let (reader, mut snapshot) = (Reader::new(client), Snapshot::default());
    let pods = || targets.iter().flat_map(Target::examined);
    let mut needs = Needs::default();
    pods().for_each(|pod| needs.add_events(pod.namespace(), pod.uid()));
    pods().filter(|pod| !pod.is_settled()).for_each(|pod| needs.add_pod(pod));
    for target in targets {
        for creator in target.lacking().chain([&target.controller]) {
            needs.add_events(creator.namespace(), creator.header.uid.as_deref());
        }
        target.unborn().inspect(|unborn| needs.add_pod(&unborn.pod));
    }
    // These two delete a pod that has failed, so only its event is left.
    let forgetful = targets
        .iter()
        .map(|it| &it.controller)
        .filter(|it| matches!(it.kind, Kind::StatefulSet | Kind::DaemonSet));
    let evictions = reader.evictions(forgetful.map(Controller::namespace).collect());
    snapshot.evictions = futures::join!(reader.needs(&mut snapshot, &needs), evictions).1;
    let blames_a_webhook =
        |it| Target::refusal(it, &snapshot).is_some_and(|(said, _)| said.contains(WEBHOOK_FAILED));
    if targets.iter().flat_map(Target::lacking).any(blames_a_webhook) {
        reader.webhooks(&mut snapshot).await;
    }
    // The events may have shown that a Ready pod is in trouble after all.
    let troubled: Vec<_> = pods().filter(|pod| pod.is_settled() && !snapshot.is_settled(pod)).collect();
    if !troubled.is_empty() {
        troubled.into_iter().for_each(|pod| needs.add_pod(pod));
        reader.needs(&mut snapshot, &needs).await;
    }
    // Whatever failed is named in the snapshot, and the rest still gives an answer.
    let _ = reader.finish(&mut snapshot);
    snapshot
}

/// A pod is still explained if its StatefulSet may not be read.
async fn stateful_set_of(client: &Client, pod: &Pod) -> Option<Controller> {
    let owner =
        pod.header.owner.as_ref().filter(|it| it.is_built_in() && it.workload.kind == "StatefulSet")?;
    let query = Kind::StatefulSet.query(Some(pod.namespace())).child(&owner.workload.name);
    Some(Controller::new(Kind::StatefulSet, query.get(client).await.ok()??))
}

fn is_live(pod: &Pod) -> bool {
    !pod.has_ended() && !pod.is_terminating()
}

fn creates(creator: &Controller, pod: &Pod) -> bool {
    pod.header.is_owned_by(&creator.header)
}

fn selected(owner: &Controller, kind: Kind) -> Query {
    let selector = owner.new_pod(0).selector.and_then(|selector| Selector::try_from(selector).ok());
    kind.query(Some(owner.namespace())).labels(&selector.unwrap_or_default().to_string())
}

async fn children(client: &Client, parent: &Controller, kind: Kind) -> Result<Vec<Controller>, ReadError> {
    let mut children = Vec::new();
    selected(parent, kind).each(client, |fields| children.push(Controller::new(kind, fields))).await?;
    children.retain(|child| child.header.is_owned_by(&parent.header));
    Ok(children)
}

//! Finding what to ask about: the workloads that are in trouble, or those whose names are like one that was given.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use kube::Client;

use super::Unchecked;
use crate::cluster::controller::{Controller, Kind};
use crate::cluster::header::Header;
use crate::cluster::list::{Query, ReadError};
use crate::cluster::pod::{Phase, Pod, RECENT_SECONDS};
use crate::cluster::slim;
use crate::time::Time;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub namespace: String,
    pub kind: Kind,
    pub name: String,
}

#[derive(Default)]
pub struct Survey {
    pub pods: usize,
    pub workloads: usize,
    /// Those that may be in trouble. The ones that are not Ready now come first.
    pub suspects: Vec<Address>,
    pub unchecked: Vec<Unchecked>,
}

/// Looks over the pods and workloads of `namespace`, or of all namespaces, that have these labels.
pub async fn survey(
    client: &Client,
    namespace: Option<&str>,
    labels: &str,
    now: Time,
) -> Result<Survey, ReadError> {
    let (mut survey, mut unready, mut recovered) = (Survey::default(), Vec::new(), Vec::new());
    let visit = |pod: slim::Pod| {
        let pod = Pod::from(pod);
        survey.pods += 1;
        if pod.is_terminating() || !(pod.is_ready || pod.has_ended()) {
            unready.push((Kind::Pod, pod.header));
        } else if pod.phase == Phase::Failed || pod.last_restart.is_some_and(|it| now - it < RECENT_SECONDS) {
            recovered.push((Kind::Pod, pod.header));
        }
    };
    let of_kind = async |kind: Kind| {
        let mut found = Vec::new();
        // A Deployment may lack its pods' labels, which its ReplicaSets have.
        let labels =
            if kind == Kind::ReplicaSet && labels.is_empty() { "!pod-template-hash" } else { labels };
        let listed = kind
            .query(namespace)
            .labels(labels)
            .each(client, |it| found.push(Controller::new(kind, it)))
            .await;
        (kind, listed.map(|()| found))
    };
    let pods = Kind::Pod.query(namespace).labels(labels).each_pod(client, visit);
    let (pods, lists) = futures::join!(pods, join_all(Kind::WORKLOADS.map(of_kind)));
    pods?;
    let mut controllers = BTreeMap::new();
    for (kind, listed) in lists {
        match listed {
            Ok(found) => controllers.extend(found.into_iter().map(|it| (address(kind, &it.header), it))),
            Err(ReadError::Forbidden(_)) => {
                survey.unchecked.push(Unchecked { what: kind.plural(), reason: "no permission".into() })
            }
            Err(error) => return Err(error),
        }
    }
    for it in controllers.values().filter(|it| it.kind != Kind::CronJob) {
        if it.ready < it.wanted || it.condition("Failed").is_some() {
            unready.push((it.kind, it.header.clone()));
        }
    }
    // An operator's resource cannot be examined, so what it made stands for it.
    let above = |header: &Header| {
        let owner = header.owner.as_ref().filter(|owner| owner.is_built_in())?.lasting();
        let kind = Kind::named(&owner.kind).filter(|kind| Kind::WORKLOADS.contains(kind))?;
        let is_readable = survey.unchecked.iter().all(|it| it.what != kind.plural());
        is_readable.then(|| Address { namespace: header.namespace.clone(), kind, name: owner.name })
    };
    let top = |(kind, header): (Kind, Header)| match above(&header) {
        Some(owner) => controllers.get(&owner).and_then(|it| above(&it.header)).unwrap_or(owner),
        None => address(kind, &header),
    };
    let unready: BTreeSet<_> = unready.into_iter().map(top).collect();
    let recovered: BTreeSet<_> = recovered.into_iter().map(top).collect();
    let suspects = unready.iter().chain(recovered.difference(&unready)).cloned().collect();
    Ok(Survey { workloads: controllers.len(), suspects, ..survey })
}

fn address(kind: Kind, header: &Header) -> Address {
    Address { namespace: header.namespace.clone(), kind, name: header.name.clone() }
}

/// The pods and workloads of a namespace, or of all, as far as the user may list them.
pub async fn everything(client: &Client, namespace: Option<&str>) -> Result<Vec<Address>, ReadError> {
    let kinds = Kind::WORKLOADS.into_iter().chain([Kind::Pod]);
    let mut lists = join_all(kinds.map(|kind| addresses(client, kind, kind.query(namespace)))).await;
    if namespace.is_none() && lists.iter().all(Result::is_err) {
        return lists.swap_remove(0);
    }
    Ok(lists.into_iter().flatten().flatten().collect())
}

/// Those of a kind and name, in any namespace.
pub async fn namesakes(client: &Client, kind: Kind, name: &str) -> Result<Vec<Address>, ReadError> {
    addresses(client, kind, kind.query(None).fields(&format!("metadata.name={name}"))).await
}

async fn addresses(client: &Client, kind: Kind, query: Query) -> Result<Vec<Address>, ReadError> {
    let mut found = Vec::new();
    query
        .metadata_only()
        .each(client, |it: slim::Pod| found.push(address(kind, &Header::of(&it.metadata))))
        .await?;
    Ok(found)
}

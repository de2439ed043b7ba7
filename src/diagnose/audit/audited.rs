//! Folding pods and Jobs into the workloads that a person would edit.

use std::collections::{BTreeMap, BTreeSet};

use super::VolumeSummary;
use crate::cluster::claim::Claim;
use crate::cluster::controller::{Controller, Kind, Place, Strategy};
use crate::cluster::header::Header;
use crate::cluster::pod::{Pod, PodVolume, RunAs, VolumeSource};
use crate::cluster::requests::Milli;
use crate::cluster::snapshot::{Backing, Knowledge, Lookup, Snapshot};
use crate::cluster::stated::Stated;
use crate::cluster::storage::GroupRequest;
use crate::cluster::workload::Workload;
use crate::cluster::writer::Writer;

/// Real chains of controllers have two links at most. The limit ends a forged loop.
const LONGEST_CHAIN: usize = 3;

/// A workload, as its next pod will be.
pub struct Audited<'a> {
    pub namespace: &'a str,
    pub workload: Workload,
    /// The workload's own or, where that is out of sight like an operator's resource, that of something it made.
    pub header: &'a Header,
    pub place: Option<&'a Place>,
    pub is_finished: bool,
    pub strategy: Option<Strategy>,
    pub request: GroupRequest,
    pub run_as: Option<RunAs>,
    pub uses: Vec<Use<'a>>,
    /// Its containers that could hold up a start with a walk, or that state one, and what they state.
    pub writers: Vec<Writer>,
    pub stated: Vec<Stated>,
    pub pods: Vec<&'a Pod>,
}

/// One volume of a workload.
pub struct Use<'a> {
    /// Its name in the pod.
    pub name: String,
    pub read_only: bool,
    /// The claim, if it outlasts the pod.
    pub claim: Option<String>,
    /// The one pod of a StatefulSet that has this claim.
    pub ordinal: Option<u32>,
    /// The storage exists already, as does the PersistentVolume that is named here if it has one.
    pub holds_data: bool,
    pub persistent: Option<String>,
    /// What its claim asks for.
    pub size: Option<Milli>,
    pub backing: Backing<'a>,
}

#[derive(Clone, Copy)]
enum Member<'a> {
    Pod(&'a Pod),
    Controller(&'a Controller),
}

impl<'a> Member<'a> {
    fn header(self) -> &'a Header {
        match self {
            Self::Pod(pod) => &pod.header,
            Self::Controller(controller) => &controller.header,
        }
    }

    fn key(self) -> (&'a str, Kind, &'a str) {
        let kind = if let Self::Controller(controller) = self { controller.kind } else { Kind::Pod };
        (&self.header().namespace, kind, &self.header().name)
    }
}

/// The pods below an object that has no controller in sight.
#[derive(Default)]
struct Family<'a> {
    pods: Vec<&'a Pod>,
    /// Those that were made from the template as it is now.
    current: Vec<&'a Pod>,
}

/// Those of `namespace`, or of all. Each of `declared` replaces its live version.
pub fn all<'a>(
    snapshot: &'a Snapshot,
    declared: &'a [Controller],
    namespace: Option<&str>,
) -> Vec<Audited<'a>> {
    // An owned ReplicaSet with no replicas is an old revision.
    let is_old = |it: &Controller| it.kind == Kind::ReplicaSet && it.wanted == 0 && it.header.owner.is_some();
    let pods = snapshot.pods.iter().filter(|pod| pod.mounted().next().is_some()).map(Member::Pod);
    let controllers =
        snapshot.controllers.iter().chain(declared).filter(|it| !is_old(it)).map(Member::Controller);
    let counts = |it: &Member| {
        it.header().deleted.is_none() && namespace.is_none_or(|only| only == it.header().namespace)
    };
    let members: BTreeMap<_, _> = pods.chain(controllers).filter(counts).map(|it| (it.key(), it)).collect();
    let above = |header: &Header| {
        let owner = header.owner.as_ref().filter(|owner| owner.is_built_in())?.lasting();
        let key = (header.namespace.as_str(), Kind::named(&owner.kind)?, owner.name.as_str());
        if let Member::Controller(controller) = *members.get(&key)? { Some(controller) } else { None }
    };

    let mut families: BTreeMap<_, Family> = BTreeMap::new();
    for (&key, &member) in &members {
        let chain: Vec<_> = std::iter::successors(above(member.header()), |it| above(&it.header))
            .take(LONGEST_CHAIN)
            .collect();
        let family =
            families.entry(chain.last().map_or(key, |top| Member::Controller(top).key())).or_default();
        if let Member::Pod(pod) = member {
            family.pods.push(pod);
            if chain.iter().all(|it| it.is_settled && it.request == chain[chain.len() - 1].request) {
                family.current.push(pod);
            }
        }
    }

    // What one owner out of sight has made is one workload.
    let mut merged: Vec<Audited> = Vec::new();
    let mut all: Vec<_> =
        families.into_iter().filter_map(|(key, family)| audited(members[&key], family, snapshot)).collect();
    all.sort_by(|a, b| a.key().cmp(&b.key()));
    for one in all {
        if let Some(same) = merged.last_mut().filter(|last| last.key() == one.key()) {
            same.uses.extend(one.uses);
            same.pods.extend(one.pods);
        } else {
            merged.push(one);
        }
    }
    for one in &mut merged {
        let mut seen = BTreeSet::new();
        one.uses.retain(|it| seen.insert((it.claim.clone().ok_or_else(|| it.name.clone()), it.read_only)));
    }
    merged
}

impl Audited<'_> {
    fn key(&self) -> (&str, &Workload, Option<u32>, &str) {
        (self.namespace, &self.workload, self.request.fs_group, self.request.policy.as_str())
    }
}

fn audited<'a>(top: Member<'a>, family: Family<'a>, snapshot: &'a Snapshot) -> Option<Audited<'a>> {
    let (header, (namespace, kind, name)) = (top.header(), top.key());
    let (pod, templates, controller, is_finished) = match top {
        Member::Pod(pod) => (pod.clone(), Vec::new(), None, pod.has_ended()),
        Member::Controller(controller) => {
            let new = controller.new_pod(0);
            let stated = new.pod.stated_with(&snapshot.scripts(namespace));
            (Pod { stated, ..new.pod.pod }, new.claims, Some(controller), controller.is_finished)
        }
    };
    let comes_back = kind == Kind::Job && (header.owner.is_some() || header.manager.is_some());
    if is_finished && !comes_back {
        return None;
    }
    // These three are made and dropped by their owner, so it is the owner that has a name worth giving.
    let owner = header.owner.as_ref().filter(|_| matches!(kind, Kind::Pod | Kind::Job | Kind::ReplicaSet));
    let strategy = controller.filter(|_| owner.is_none() && kind != Kind::Pod).map(|it| it.strategy);
    // Admission may add a group, a policy or a volume, and the kubelet acts on the pod.
    let is_injected = |volume: &&PodVolume| pod.mounted().all(|own| own.name != volume.name);
    let mut uses = Vec::new();
    for volume in pod.mounted().chain(family.current.iter().flat_map(|pod| pod.mounted()).filter(is_injected))
    {
        match templates.iter().find(|claim| volume.claim() == Some(&claim.name)).zip(strategy) {
            Some((template, strategy)) => uses.extend(per_replica(volume, template, strategy, snapshot)),
            None => uses.extend(Use::of(volume, namespace, snapshot)),
        }
    }
    uses.shrink_to_fit();
    // Only an agent can tell of a walk that is not stated, and only in a pod that runs.
    let may_walk = |it: &&Writer| {
        (it.holds_up_start && !family.pods.is_empty())
            || pod.stated.iter().any(|stated| stated.container == it.name)
    };
    let writers = pod.writers.iter().filter(may_walk).cloned().collect();
    (!uses.is_empty()).then(|| Audited {
        namespace,
        workload: owner.map_or_else(|| Workload::new(kind.name(), name), |owner| owner.lasting()),
        header,
        place: controller.and_then(|it| it.place.as_ref()),
        is_finished,
        strategy,
        request: family.current.first().map_or(pod.request, |current| current.request),
        run_as: pod.run_as,
        uses,
        writers,
        stated: pod.stated,
        pods: family.pods,
    })
}

impl<'a> Use<'a> {
    /// `claim "data"`, or `volume "cache"` for one that has no lasting claim.
    pub fn describe(&self) -> String {
        match &self.claim {
            Some(claim) => format!("claim \"{claim}\""),
            None => format!("volume \"{}\"", self.name),
        }
    }

    /// With none of the agents' figures.
    pub fn summary(&self) -> VolumeSummary {
        let backing = &self.backing;
        VolumeSummary {
            name: self.name.clone(),
            claim: self.claim.clone(),
            driver: Some(backing.storage.driver.clone()).filter(|driver| !driver.is_empty()),
            storage_class: backing.storage.class.clone(),
            storage_known_from: backing.knowledge,
            entries: None,
            predicted_seconds: None,
            basis: None,
            drift: None,
        }
    }

    fn new(volume: &PodVolume, backing: Backing<'a>) -> Self {
        let (name, read_only, holds_data) =
            (volume.name.clone(), volume.read_only, backing.knowledge == Knowledge::Volume);
        let persistent = backing.volume.map(|volume| volume.name.clone());
        Self { name, read_only, claim: None, ordinal: None, holds_data, persistent, size: None, backing }
    }

    fn of_claim(volume: &PodVolume, claim: &Claim, snapshot: &'a Snapshot) -> Self {
        let plain = Self::new(volume, snapshot.backing(claim));
        let persistent = plain.persistent.or_else(|| claim.volume.clone());
        Self {
            claim: Some(claim.name.clone()),
            holds_data: persistent.is_some(),
            persistent,
            size: (claim.size > 0).then_some(claim.size),
            ..plain
        }
    }

    /// `None` for a claim that does not exist, or one that starts empty each time and so costs nothing.
    fn of(volume: &PodVolume, namespace: &str, snapshot: &'a Snapshot) -> Option<Self> {
        Some(match &volume.source {
            _ if volume.is_disposable() => return None,
            VolumeSource::Inline(storage) => Self::new(
                volume,
                Backing { storage: *storage.clone(), knowledge: Knowledge::Volume, volume: None },
            ),
            VolumeSource::Ephemeral(claim) => Self::new(volume, snapshot.backing(claim)),
            VolumeSource::Claim(name) => match snapshot.claims.get(namespace, name) {
                Lookup::Found(claim) => Self::of_claim(volume, claim, snapshot),
                Lookup::Unknown => Self::of_claim(volume, &Claim::named(namespace, name), snapshot),
                Lookup::Missing => return None,
            },
        })
    }
}

/// The claims of a StatefulSet's pods, given that of its first.
fn per_replica<'a>(
    volume: &PodVolume,
    first: &Claim,
    strategy: Strategy,
    snapshot: &'a Snapshot,
) -> Vec<Use<'a>> {
    let prefix = first.name.trim_end_matches(|c: char| c.is_ascii_digit());
    let mut wanted = strategy.first_ordinal..strategy.first_ordinal.saturating_add(strategy.pods.max(1));
    let numbers = snapshot.claims.suffixes(&first.namespace, prefix).filter_map(|number| number.parse().ok());
    let mut ordinals: BTreeSet<u32> = numbers.filter(|ordinal| wanted.contains(ordinal)).collect();
    // The claims yet to be made are all alike, so one stands for them.
    ordinals.extend(wanted.find(|ordinal| !ordinals.contains(ordinal)));
    let of = |ordinal| {
        let new = Claim { name: format!("{prefix}{ordinal}"), ..first.clone() };
        let claim = snapshot.claims.get(&new.namespace, &new.name).found().unwrap_or(&new);
        Use { ordinal: Some(ordinal), ..Use::of_claim(volume, claim, snapshot) }
    };
    ordinals.into_iter().map(of).collect()
}

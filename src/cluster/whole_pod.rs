//! A pod with all its fields, for the few that are examined one by one.

use std::ops::Deref;

use k8s_openapi::api::core::v1::{
    self, Container, ContainerStatus, KeyToPath, PodAffinityTerm, PodCondition, PodSpec, PodStatus,
    ResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use super::pod::Pod;
use super::requests::{Amounts, Demand, Role, amounts};
use super::slim;
use super::stated::{self, Scripts, Stated};

/// It reads as its [`Pod`] too.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "v1::Pod")]
pub struct WholePod {
    pub pod: Pod,
    pub metadata: ObjectMeta,
    pub spec: PodSpec,
    pub status: PodStatus,
}

impl From<v1::Pod> for WholePod {
    fn from(whole: v1::Pod) -> Self {
        Self {
            pod: slim::narrow::<slim::Pod>(&whole).into(),
            metadata: ObjectMeta { managed_fields: None, ..whole.metadata },
            spec: whole.spec.unwrap_or_default(),
            status: whole.status.unwrap_or_default(),
        }
    }
}

impl Deref for WholePod {
    type Target = Pod;

    fn deref(&self) -> &Pod {
        &self.pod
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConfigKind {
    ConfigMap,
    Secret,
}

/// One use of a ConfigMap or Secret.
pub struct ConfigUse<'a> {
    pub kind: ConfigKind,
    pub name: &'a str,
    pub keys: Vec<&'a str>,
    pub optional: bool,
    pub user: User<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum User<'a> {
    Volume(&'a str),
    /// A container, by name.
    Environment(&'a str),
}

impl WholePod {
    pub fn condition(&self, kind: &str) -> Option<&PodCondition> {
        self.status.conditions.iter().flatten().find(|condition| condition.type_ == kind)
    }

    pub fn is(&self, kind: &str) -> bool {
        self.condition(kind).is_some_and(|condition| condition.status == "True")
    }

    /// The chowns that it states, with those in the scripts of its ConfigMaps.
    pub fn stated_with(&self, scripts: Scripts) -> Vec<Stated> {
        if self.writers.is_empty() || self.spec.volumes.iter().flatten().all(|it| it.config_map.is_none()) {
            return self.stated.clone();
        }
        stated::of(&slim::narrow(&self.spec), &self.writers, Some(scripts))
    }

    /// Init containers first.
    pub fn roles(&self) -> impl Iterator<Item = (Role, &Container)> {
        let inits = self.spec.init_containers.iter().flatten();
        let apps = self.spec.containers.iter().map(|container| (Role::App, container));
        inits.map(|init| (Role::of_init(init.restart_policy.as_deref()), init)).chain(apps)
    }

    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.roles().map(|(_, container)| container)
    }

    pub fn statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.init_container_statuses.iter().chain(&self.status.container_statuses).flatten()
    }

    pub fn status_of(&self, container: &str) -> Option<&ContainerStatus> {
        self.statuses().find(|status| status.name == container)
    }

    /// Its ServiceAccount, unless that is the one that every namespace has.
    pub fn service_account(&self) -> Option<&str> {
        self.spec
            .service_account_name
            .as_deref()
            .or(self.spec.service_account.as_deref())
            .filter(|it| !matches!(*it, "" | "default"))
    }

    /// Its PriorityClass, unless that is one that every cluster has.
    pub fn priority_class(&self) -> Option<&str> {
        self.spec
            .priority_class_name
            .as_deref()
            .filter(|it| !matches!(*it, "" | "system-node-critical" | "system-cluster-critical"))
    }

    pub fn runtime_class(&self) -> Option<&str> {
        self.spec.runtime_class_name.as_deref().filter(|name| !name.is_empty())
    }

    /// `of` picks the requests or the limits.
    pub fn demand(&self, of: fn(Option<&ResourceRequirements>) -> Amounts) -> Demand<'_> {
        let parts = self.roles().map(|(role, it)| (role, it.name.as_str(), of(it.resources.as_ref())));
        Demand::new(parts, of(self.spec.resources.as_ref()), amounts(self.spec.overhead.as_ref()))
    }

    pub fn affinity(&self) -> &[PodAffinityTerm] {
        let rules = self.spec.affinity.as_ref().and_then(|affinity| affinity.pod_affinity.as_ref());
        rules
            .and_then(|rules| rules.required_during_scheduling_ignored_during_execution.as_deref())
            .unwrap_or_default()
    }

    /// The ConfigMaps and Secrets that the kubelet reads. It skips a volume that no container mounts.
    pub fn config_uses(&self) -> Vec<ConfigUse<'_>> {
        use ConfigKind::{ConfigMap, Secret};
        fn keys(items: &Option<Vec<KeyToPath>>) -> Vec<&str> {
            items.iter().flatten().map(|item| item.key.as_str()).collect()
        }
        let mut uses = Vec::new();
        let mut add = |kind, name, keys, optional: Option<bool>, user| {
            uses.push(ConfigUse { kind, name, keys, optional: optional == Some(true), user });
        };
        let mounts = || self.containers().flat_map(|container| container.volume_mounts.iter().flatten());
        let is_mounted = |volume: &&v1::Volume| mounts().any(|mount| mount.name == volume.name);
        for volume in self.spec.volumes.iter().flatten().filter(is_mounted) {
            let user = User::Volume(&volume.name);
            if let Some(source) = &volume.config_map {
                add(ConfigMap, source.name.as_str(), keys(&source.items), source.optional, user);
            }
            if let Some(source) = &volume.secret {
                let name = source.secret_name.as_deref().unwrap_or_default();
                add(Secret, name, keys(&source.items), source.optional, user);
            }
            for projection in volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten())
            {
                if let Some(source) = &projection.config_map {
                    add(ConfigMap, &source.name, keys(&source.items), source.optional, user);
                }
                if let Some(source) = &projection.secret {
                    add(Secret, &source.name, keys(&source.items), source.optional, user);
                }
            }
        }
        for container in self.containers() {
            let user = User::Environment(&container.name);
            for from in container.env_from.iter().flatten() {
                if let Some(source) = &from.config_map_ref {
                    add(ConfigMap, &source.name, Vec::new(), source.optional, user);
                }
                if let Some(source) = &from.secret_ref {
                    add(Secret, &source.name, Vec::new(), source.optional, user);
                }
            }
            for from in container.env.iter().flatten().filter_map(|variable| variable.value_from.as_ref()) {
                if let Some(source) = &from.config_map_key_ref {
                    add(ConfigMap, &source.name, vec![&source.key], source.optional, user);
                }
                if let Some(source) = &from.secret_key_ref {
                    add(Secret, &source.name, vec![&source.key], source.optional, user);
                }
            }
        }
        uses.retain(|used| !used.name.is_empty());
        uses
    }
}

//! The Pod Security Standards, as a namespace's labels enforce them.

use k8s_openapi::api::core::v1::{Container, PodSecurityContext, SELinuxOptions, SecurityContext, Volume};

use crate::cluster::header::Labels;
use crate::cluster::whole_pod::WholePod;
use crate::diagnose::why::cause::some_of;
use crate::kubelet::ownership::minor_version;

/// The capabilities that a runtime grants anyway, less NET_RAW.
const USUAL_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
/// Each with the minor version that first allowed it.
const SAFE_SYSCTLS: [(u32, &[&str]); 5] = [
    (
        0,
        &[
            "kernel.shm_rmid_forced",
            "net.ipv4.ip_local_port_range",
            "net.ipv4.tcp_syncookies",
            "net.ipv4.ping_group_range",
            "net.ipv4.ip_unprivileged_port_start",
        ],
    ),
    (27, &["net.ipv4.ip_local_reserved_ports"]),
    (
        29,
        &[
            "net.ipv4.tcp_keepalive_time",
            "net.ipv4.tcp_fin_timeout",
            "net.ipv4.tcp_keepalive_intvl",
            "net.ipv4.tcp_keepalive_probes",
        ],
    ),
    (32, &["net.ipv4.tcp_rmem", "net.ipv4.tcp_wmem"]),
    (37, &["net.ipv4.tcp_slow_start_after_idle", "net.ipv4.tcp_notsent_lowat"]),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    Baseline,
    Restricted,
}

pub struct Policy {
    level: Level,
    /// The minor version whose rules apply.
    minor: u32,
}

/// What a pod lacks, in words.
struct Demands<'a> {
    pod: &'a WholePod,
    shared: PodSecurityContext,
    unmet: Vec<String>,
}

impl Demands<'_> {
    fn of_pod(&mut self, demand: &str, is_met: bool) {
        self.unmet.extend((!is_met).then(|| demand.into()));
    }

    fn of_containers(
        &mut self,
        demand: &str,
        is_met: impl Fn(&Container, &SecurityContext, &PodSecurityContext) -> bool,
    ) {
        let none = SecurityContext::default();
        let failing = self
            .pod
            .containers()
            .filter(|it| !is_met(it, it.security_context.as_ref().unwrap_or(&none), &self.shared));
        let names = some_of(failing.map(|container| &container.name));
        self.unmet.extend((!names.is_empty()).then(|| format!("{demand} (container {names})")));
    }
}

impl Policy {
    pub fn of(labels: &Labels, server_minor: Option<u32>) -> Option<Self> {
        let level = match labels.get("pod-security.kubernetes.io/enforce")?.as_str() {
            "baseline" => Level::Baseline,
            "restricted" => Level::Restricted,
            _ => return None,
        };
        let pinned = labels
            .get("pod-security.kubernetes.io/enforce-version")
            .and_then(|version| minor_version(version));
        Some(Self { level, minor: pinned.into_iter().chain(server_minor).min().unwrap_or(u32::MAX) })
    }

    pub fn name(&self) -> &'static str {
        if self.level == Level::Baseline { "baseline" } else { "restricted" }
    }

    pub fn unmet(&self, pod: &WholePod) -> Vec<String> {
        let mut demands =
            Demands { pod, shared: pod.spec.security_context.clone().unwrap_or_default(), unmet: Vec::new() };
        self.baseline(&mut demands);
        if self.level == Level::Restricted {
            self.restricted(&mut demands);
        }
        demands.unmet
    }

    /// Root in a user namespace is nobody on the node.
    fn allows_root(&self, pod: &WholePod) -> bool {
        self.minor >= 35 && pod.spec.host_users == Some(false)
    }

    fn baseline(&self, demands: &mut Demands) {
        let (pod, spec) = (demands.pod, &demands.pod.spec);
        let is_confined =
            |kind: Option<&String>| kind.is_none_or(|kind| kind == "RuntimeDefault" || kind == "Localhost");
        let is_plain_label = |options: &Option<SELinuxOptions>| {
            let SELinuxOptions { user, role, type_, .. } = options.clone().unwrap_or_default();
            let kind = type_.unwrap_or_default();
            let is_usual = matches!(&*kind, "" | "container_t" | "container_init_t" | "container_kvm_t");
            user.unwrap_or_default().is_empty()
                && role.unwrap_or_default().is_empty()
                && (is_usual || (kind == "container_engine_t" && self.minor >= 31))
        };
        let is_safe = |name: &str| {
            SAFE_SYSCTLS.iter().any(|(since, names)| self.minor >= *since && names.contains(&name))
        };
        let unsafe_sysctls =
            some_of(demands.shared.sysctls.iter().flatten().map(|it| &it.name).filter(|name| !is_safe(name)));
        let annotations = pod.metadata.annotations.iter().flatten();
        let mut profiles =
            annotations.filter(|(key, _)| key.starts_with("container.apparmor.security.beta.kubernetes.io/"));

        demands.of_pod(
            "no hostNetwork, hostPID or hostIPC",
            ![spec.host_network, spec.host_pid, spec.host_ipc].contains(&Some(true)),
        );
        demands.of_pod(
            "no hostPath volume",
            spec.volumes.iter().flatten().all(|volume| volume.host_path.is_none()),
        );
        demands.of_pod(&format!("no sysctl {unsafe_sysctls}"), unsafe_sysctls.is_empty());
        demands.of_pod(
            "no unconfined AppArmor annotation",
            profiles.all(|(_, it)| matches!(&**it, "" | "runtime/default") || it.starts_with("localhost/")),
        );
        demands.of_containers("no hostPort", |it, _, _| {
            it.ports.iter().flatten().all(|port| port.host_port.unwrap_or(0) == 0)
        });
        demands.of_containers("not privileged", |_, own, _| own.privileged != Some(true));
        demands.of_containers("no hostProcess", |_, own, shared| {
            [&own.windows_options, &shared.windows_options]
                .into_iter()
                .flatten()
                .all(|it| it.host_process != Some(true))
        });
        demands.of_containers("no added capabilities beyond the usual ones", |_, own, _| {
            added(own).all(|it| USUAL_CAPABILITIES.contains(&it))
        });
        demands.of_containers("no unconfined AppArmor profile", |_, own, shared| {
            [&own.app_armor_profile, &shared.app_armor_profile]
                .into_iter()
                .all(|it| is_confined(it.as_ref().map(|it| &it.type_)))
        });
        demands.of_containers("no unconfined seccomp profile", |_, own, shared| {
            [&own.seccomp_profile, &shared.seccomp_profile]
                .into_iter()
                .all(|it| is_confined(it.as_ref().map(|it| &it.type_)))
        });
        demands.of_containers("no SELinux user, role or unusual type", |_, own, shared| {
            is_plain_label(&own.se_linux_options) && is_plain_label(&shared.se_linux_options)
        });
        if self.level == Level::Restricted || !self.allows_root(pod) {
            demands.of_containers("the default procMount", |_, own, _| {
                own.proc_mount.as_ref().is_none_or(|it| it == "Default")
            });
        }
        if self.minor >= 34 {
            demands.of_containers("no host in a probe or hook", |container, _, _| !names_a_host(container));
        }
    }

    fn restricted(&self, demands: &mut Demands) {
        let pod = demands.pod;
        let odd = some_of(
            pod.spec
                .volumes
                .iter()
                .flatten()
                .filter(|it| it.host_path.is_none() && !is_ordinary(it))
                .map(|it| &it.name),
        );
        demands.of_pod(&format!("a claim in place of volume {odd}"), odd.is_empty());
        if !self.allows_root(pod) {
            demands.of_containers("runAsNonRoot: true", |_, own, shared| {
                shared.run_as_non_root != Some(false)
                    && own.run_as_non_root.or(shared.run_as_non_root) == Some(true)
            });
            if self.minor >= 23 {
                demands.of_containers("no runAsUser: 0", |_, own, shared| {
                    ![own.run_as_user, shared.run_as_user].contains(&Some(0))
                });
            }
        }
        if self.minor >= 25 && pod.spec.os.as_ref().is_some_and(|os| os.name == "windows") {
            return;
        }
        demands.of_containers("allowPrivilegeEscalation: false", |_, own, _| {
            own.allow_privilege_escalation == Some(false)
        });
        if self.minor >= 19 {
            demands.of_containers("seccompProfile.type: RuntimeDefault", |_, own, shared| {
                own.seccomp_profile.is_some() || shared.seccomp_profile.is_some()
            });
        }
        if self.minor >= 22 {
            demands.of_containers(
                "capabilities.drop: [ALL], with only NET_BIND_SERVICE added",
                |_, own, _| {
                    let mut dropped = own.capabilities.iter().flat_map(|it| it.drop.iter().flatten());
                    dropped.any(|it| it == "ALL") && added(own).all(|it| it == "NET_BIND_SERVICE")
                },
            );
        }
    }
}

fn added(context: &SecurityContext) -> impl Iterator<Item = &str> {
    context.capabilities.iter().flat_map(|it| it.add.iter().flatten()).map(String::as_str)
}

fn names_a_host(container: &Container) -> bool {
    let probes = [&container.startup_probe, &container.liveness_probe, &container.readiness_probe];
    let hooks = container.lifecycle.iter().flat_map(|it| [&it.post_start, &it.pre_stop]).flatten();
    let actions = probes
        .into_iter()
        .flatten()
        .map(|it| (&it.http_get, &it.tcp_socket))
        .chain(hooks.map(|it| (&it.http_get, &it.tcp_socket)));
    let mut hosts = actions
        .flat_map(|(get, socket)| [get.as_ref().map(|it| &it.host), socket.as_ref().map(|it| &it.host)]);
    hosts.any(|host| host.and_then(Option::as_ref).is_some_and(|host| !host.is_empty()))
}

/// One with no source at all becomes an emptyDir.
fn is_ordinary(volume: &Volume) -> bool {
    let rest = Volume {
        name: String::new(),
        config_map: None,
        csi: None,
        downward_api: None,
        empty_dir: None,
        ephemeral: None,
        image: None,
        persistent_volume_claim: None,
        projected: None,
        secret: None,
        ..volume.clone()
    };
    rest == Volume::default()
}

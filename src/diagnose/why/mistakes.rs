//! Slips in a container's spec that the API server accepts.

use k8s_openapi::api::core::v1::{Container, Probe, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::Next;
use super::cause::some_of;
use crate::cluster::requests::{Milli, Quantities, UNIT, parse};

/// No process starts in this much memory.
const TINY_MEMORY: Milli = (1 << 20) * UNIT;

pub struct Mistake {
    pub text: String,
    pub next: Next,
}

pub fn memory_limit(container: &Container) -> Option<Mistake> {
    tiny_memory(container, "limit", |resources| resources.limits.as_ref())
}

pub fn memory_request(container: &Container) -> Option<Mistake> {
    tiny_memory(container, "request", |resources| resources.requests.as_ref())
}

fn tiny_memory(
    container: &Container,
    what: &str,
    list: fn(&ResourceRequirements) -> Option<&Quantities>,
) -> Option<Mistake> {
    let written = &list(container.resources.as_ref()?)?.get("memory")?.0;
    let milli = parse(written).filter(|milli| (1..TINY_MEMORY).contains(milli))?;
    let (meaning, meant) = match written.strip_suffix('m') {
        Some(number) => (": m means thousandths", number),
        None => ("", written.trim_end_matches(char::is_alphabetic)),
    };
    let (name, bytes) = (&container.name, milli as f64 / UNIT as f64);
    Some(Mistake {
        text: format!(
            "Container \"{name}\" has a memory {what} of {written}, which is {bytes} bytes{meaning}"
        ),
        next: Next::editing(format!("Correct the memory {what}: {meant}Mi is probably what was meant")),
    })
}

/// The kubelet looks a probe's port up by name among the ports of its own container only.
pub fn probe_port(container: &Container, probe: &Probe) -> Option<Mistake> {
    let port = probe
        .http_get
        .as_ref()
        .map(|get| &get.port)
        .or(probe.tcp_socket.as_ref().map(|socket| &socket.port))?;
    let IntOrString::String(wanted) = port else { return None };
    let ports = container.ports.as_deref().unwrap_or_default();
    if wanted.parse::<u16>().is_ok() || ports.iter().any(|port| port.name.as_ref() == Some(wanted)) {
        return None;
    }
    let declared = ports.iter().map(|port| match &port.name {
        Some(name) => format!("{name} ({})", port.container_port),
        None => port.container_port.to_string(),
    });
    let has = if ports.is_empty() { "none".into() } else { some_of(declared) };
    Some(Mistake {
        text: format!(
            "No port is named {wanted}, which a probe of container \"{}\" uses. Its ports: {has}",
            container.name
        ),
        next: Next::editing(format!("Give the probe the port's number, or name the port {wanted}")),
    })
}

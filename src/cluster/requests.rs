//! Resource quantities, and what a pod asks of a node as the scheduler adds it up.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ResourceRequirements;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::slim;

/// Thousandths of a core, a byte or a device: the finest amount that the API keeps.
pub type Milli = i128;
pub type Amounts = BTreeMap<String, Milli>;
pub type Quantities = BTreeMap<String, Quantity>;

pub const UNIT: Milli = 1000;

/// The API caps a quantity here, which also keeps sums of them far from overflow.
const LARGEST: Milli = i64::MAX as Milli * UNIT;

/// A quantity such as `250m`, `1.5Gi` or `1e3`, rounded up. Nothing that we add up may be negative.
pub fn parse(quantity: &str) -> Option<Milli> {
    let text = quantity.trim().trim_start_matches('+');
    let (number, suffix) = text.split_at(text.find(|c| !matches!(c, '0'..='9' | '.')).unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let place = |units: &[&str]| units.iter().position(|unit| *unit == suffix).map(|index| index as i32);
    let (twos, tens) = if let Some(index) = place(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (10 * (index + 1), 0)
    } else if let Some(index) = place(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (0, 3 * (index - 3))
    } else {
        (0, suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into())
    };
    let tens = tens + 3 - i32::try_from(fraction.len()).ok()?;
    let (digits, scale) = (digits.saturating_mul(1 << twos), 10u128.saturating_pow(tens.unsigned_abs()));
    let milli = if tens < 0 { digits.div_ceil(scale) } else { digits.saturating_mul(scale) };
    Some(milli.min(LARGEST as u128) as Milli)
}

pub fn amounts(quantities: Option<&Quantities>) -> Amounts {
    let parsed = |(name, quantity): (&String, &Quantity)| Some((name.clone(), parse(&quantity.0)?));
    quantities.into_iter().flatten().filter_map(parsed).collect()
}

pub(super) fn slim_amounts(quantities: &BTreeMap<String, slim::Quantity>) -> Amounts {
    quantities.iter().filter_map(|(name, quantity)| Some((name.clone(), parse(&quantity.text)?))).collect()
}

pub fn amount(amounts: &Amounts, resource: &str) -> Milli {
    amounts.get(resource).copied().unwrap_or(0)
}

/// An amount as people write it: `250m`, `64`, `1.5Gi`.
pub fn show(resource: &str, milli: Milli) -> String {
    if !["memory", "storage", "hugepages-"].iter().any(|bytes| resource.contains(bytes)) {
        return if milli % UNIT == 0 { (milli / UNIT).to_string() } else { format!("{milli}m") };
    }
    let bytes = milli / UNIT;
    let power = (bytes.max(1).ilog2() / 10).min(6);
    let figure = format!("{:.2}", bytes as f64 / 1024f64.powi(power as i32));
    let unit = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power as usize];
    format!("{}{unit}", figure.trim_end_matches('0').trim_end_matches('.'))
}

pub fn add(total: &mut Amounts, more: &Amounts) {
    combine(total, more, |a, b| a + b);
}

pub fn raise(total: &mut Amounts, floor: &Amounts) {
    combine(total, floor, Milli::max);
}

fn combine(total: &mut Amounts, other: &Amounts, join: fn(Milli, Milli) -> Milli) {
    for (resource, &milli) in other {
        match total.get_mut(resource) {
            Some(held) => *held = join(*held, milli),
            None => drop(total.insert(resource.clone(), milli)),
        }
    }
}

/// When a container runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Init,
    /// An init container that keeps running.
    Sidecar,
    App,
}

impl Role {
    pub fn of_init(restart_policy: Option<&str>) -> Self {
        if restart_policy == Some("Always") { Self::Sidecar } else { Self::Init }
    }
}

pub fn requested(resources: Option<&ResourceRequirements>) -> Amounts {
    amounts(resources.and_then(|resources| resources.requests.as_ref()))
}

pub fn limited(resources: Option<&ResourceRequirements>) -> Amounts {
    amounts(resources.and_then(|resources| resources.limits.as_ref()))
}

/// A pod's demand in its parts, so that it can be explained as well as summed.
pub struct Demand<'a> {
    containers: Amounts,
    sidecars: Amounts,
    /// Each init container, with the sidecars that have started before it.
    inits: Vec<(&'a str, Amounts)>,
    pod_level: Amounts,
    overhead: Amounts,
}

impl<'a> Demand<'a> {
    /// `parts` has each container's role, name and amounts, in the order that they start.
    pub fn new(
        parts: impl Iterator<Item = (Role, &'a str, Amounts)>,
        pod_level: Amounts,
        overhead: Amounts,
    ) -> Self {
        let (mut containers, mut sidecars, mut inits) = (Amounts::new(), Amounts::new(), Vec::new());
        for (role, name, mut own) in parts {
            match role {
                Role::App => add(&mut containers, &own),
                Role::Sidecar => add(&mut sidecars, &own),
                Role::Init => {
                    add(&mut own, &sidecars);
                    inits.push((name, own));
                }
            }
        }
        Self { containers, sidecars, inits, pod_level, overhead }
    }

    pub fn total(&self) -> Amounts {
        let mut total = self.containers.clone();
        add(&mut total, &self.sidecars);
        self.inits.iter().for_each(|(_, init)| raise(&mut total, init));
        total.extend(self.pod_level.clone());
        add(&mut total, &self.overhead);
        // Only CPU is counted in fractions.
        for (_, milli) in total.iter_mut().filter(|(resource, _)| *resource != "cpu") {
            *milli = (*milli + UNIT - 1) / UNIT * UNIT;
        }
        total
    }

    /// Where the total of one resource comes from, unless it is just the containers' sum.
    pub fn explain(&self, resource: &str) -> Option<String> {
        let of = |amounts| amount(amounts, resource);
        let shown = |milli| show(resource, milli);
        let (containers, sidecars, overhead) = (of(&self.containers), of(&self.sidecars), of(&self.overhead));
        let peak = self.inits.iter().max_by_key(|(_, init)| of(init));
        let mut text = match peak.filter(|(_, init)| of(init) > containers + sidecars) {
            _ if self.pod_level.contains_key(resource) => {
                format!("{} in the pod-level resources", shown(of(&self.pod_level)))
            }
            Some((name, init)) => format!(
                "{} while init container \"{name}\" runs{}, against {} afterwards",
                shown(of(init)),
                if sidecars > 0 { " (with any sidecars started before it)" } else { "" },
                shown(containers + sidecars)
            ),
            None if sidecars > 0 => {
                format!("{} for containers + {} for sidecars", shown(containers), shown(sidecars))
            }
            None if overhead > 0 => format!("{} for containers", shown(containers)),
            None => return None,
        };
        if overhead > 0 {
            text += &format!(" + {} of runtime overhead", shown(overhead));
        }
        Some(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_in_every_notation_and_rounded_up() {
        for (text, milli) in [
            ("2", 2000),
            ("250m", 250),
            (".5", 500),
            ("+1.", 1000),
            ("1.5Ki", 1_536_000),
            ("1k", 1_000_000),
            ("12e2", 1_200_000),
            ("1E-2", 10),
            ("1E", 10i128.pow(21)),
            ("1500001n", 2),
            ("1e999", LARGEST),
        ] {
            assert_eq!(parse(text), Some(milli), "{text}");
        }
        for text in ["", "Mi", "1GB", "1K", "1.2.3", "-1", "1 Gi", "1e"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[test]
    fn amounts_are_shown_in_their_resource_units() {
        let shown = |resource, text| show(resource, parse(text).unwrap());
        assert_eq!([shown("cpu", "1.5"), shown("cpu", "10"), shown("a.io/gpu", "0")], ["1500m", "10", "0"]);
        assert_eq!(
            [shown("memory", "1536Mi"), shown("memory", "100Mi"), shown("memory", "0")],
            ["1.5Gi", "100Mi", "0"]
        );
    }

    #[test]
    fn an_init_container_counts_only_the_sidecars_before_it() {
        let cpu = |cores: Milli| Amounts::from([("cpu".into(), cores * UNIT)]);
        let parts =
            [(Role::Sidecar, "a", 1), (Role::Init, "b", 8), (Role::Sidecar, "c", 2), (Role::App, "d", 3)];
        let demand = |pod_level| {
            Demand::new(
                parts.into_iter().map(|(role, name, cores)| (role, name, cpu(cores))),
                pod_level,
                cpu(1),
            )
        };
        assert_eq!(demand(Amounts::new()).total(), cpu(10));
        assert!(demand(Amounts::new()).explain("cpu").unwrap().starts_with("9 while init container \"b\""));
        assert_eq!(demand(cpu(20)).total(), cpu(21));
    }
}

//! Selectors and tolerations, matched as the scheduler matches them.

use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, PodSpec, Taint, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::cluster::header::Labels;
use crate::cluster::machine::Node;

/// One condition on one label, or on a node's name.
#[derive(Clone, Copy)]
pub struct Requirement<'a> {
    pub key: &'a str,
    operator: &'a str,
    values: &'a [String],
    of: Property,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Property {
    Label,
    /// Under `matchFields`, where the only key is `metadata.name`.
    Name,
}

impl<'a> Requirement<'a> {
    pub fn among(key: &'a str, values: &'a [String]) -> Self {
        Self { key, operator: "In", values, of: Property::Label }
    }

    pub fn holds_for(self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|wanted| wanted == value));
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator {
            "In" => listed(),
            "NotIn" => !listed(),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => order().is_some_and(|order| order.is_gt()),
            "Lt" => order().is_some_and(|order| order.is_lt()),
            _ => false,
        }
    }

    pub fn value_on(self, node: &'a Node) -> Option<&'a str> {
        match self.of {
            Property::Name => Some(&node.name),
            Property::Label => node.label(self.key),
        }
    }

    pub fn mistakes_name_for_label(self) -> bool {
        self.of == Property::Label && self.key == "metadata.name"
    }

    pub fn admits(self, node: &Node) -> bool {
        self.holds_for(self.value_on(node))
    }

    /// It picks nodes out, where the others only rule some out.
    pub fn is_positive(self) -> bool {
        !matches!(self.operator, "NotIn" | "DoesNotExist")
    }
}

impl std::fmt::Display for Requirement<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.operator, self.values) {
            ("In", [value]) => write!(f, "{}={value}", self.key),
            (operator, []) => write!(f, "{} {operator}", self.key),
            (operator, values) => write!(f, "{} {operator} ({})", self.key, values.join(", ")),
        }
    }
}

pub fn equalities(labels: Option<&Labels>) -> impl Iterator<Item = Requirement<'_>> {
    labels.into_iter().flatten().map(|(key, value)| Requirement::among(key, std::slice::from_ref(value)))
}

fn requirements(selector: &LabelSelector) -> impl Iterator<Item = Requirement<'_>> {
    equalities(selector.match_labels.as_ref()).chain(selector.match_expressions.iter().flatten().map(|it| {
        Requirement {
            key: &it.key,
            operator: &it.operator,
            values: it.values.as_deref().unwrap_or_default(),
            of: Property::Label,
        }
    }))
}

/// No selector selects nothing, and an empty one everything.
pub fn selects(selector: Option<&LabelSelector>, labels: &Labels) -> bool {
    selector.is_some_and(|it| requirements(it).all(|it| it.holds_for(labels.get(it.key).map(String::as_str))))
}

pub fn is_empty(selector: &LabelSelector) -> bool {
    requirements(selector).next().is_none()
}

pub fn describe(selector: Option<&LabelSelector>) -> String {
    match selector {
        None => "a missing selector".into(),
        Some(selector) if is_empty(selector) => "any labels".into(),
        Some(selector) => all_of(requirements(selector)),
    }
}

pub fn all_of<'a>(requirements: impl IntoIterator<Item = Requirement<'a>>) -> String {
    requirements.into_iter().map(|it| it.to_string()).collect::<Vec<_>>().join(" and ")
}

/// Alternatives, of which a node must meet one in full.
pub struct Terms<'a>(pub Vec<Vec<Requirement<'a>>>);

impl<'a> Terms<'a> {
    pub fn of(selector: &'a NodeSelector) -> Self {
        let reduce = |of, all: &'a Option<Vec<NodeSelectorRequirement>>| {
            all.iter().flatten().map(move |it| Requirement {
                key: &it.key,
                operator: &it.operator,
                values: it.values.as_deref().unwrap_or_default(),
                of,
            })
        };
        let terms = selector.node_selector_terms.iter().map(|term| {
            reduce(Property::Label, &term.match_expressions)
                .chain(reduce(Property::Name, &term.match_fields))
                .collect::<Vec<_>>()
        });
        // An empty term matches no node.
        Self(terms.filter(|term| !term.is_empty()).collect())
    }

    pub fn required_by(spec: &'a PodSpec) -> Option<Self> {
        let affinity = spec.affinity.as_ref()?.node_affinity.as_ref()?;
        affinity.required_during_scheduling_ignored_during_execution.as_ref().map(Self::of)
    }

    pub fn admit(&self, node: &Node) -> bool {
        self.0.iter().any(|term| term.iter().all(|requirement| requirement.admits(node)))
    }

    /// What the node lacks for the term that it comes closest to.
    pub fn unmet(&self, node: &Node) -> Vec<Requirement<'a>> {
        let unmet =
            |term: &Vec<Requirement<'a>>| term.iter().copied().filter(|it| !it.admits(node)).collect();
        self.0.iter().map(unmet).min_by_key(Vec::len).unwrap_or_default()
    }
}

impl std::fmt::Display for Terms<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let terms: Vec<_> = self.0.iter().map(|term| all_of(term.iter().copied())).collect();
        f.write_str(&if terms.is_empty() {
            "an empty term, which nothing meets".into()
        } else {
            terms.join(", or ")
        })
    }
}

/// What a node has in place of some requirements: `zone=a, no disk label`.
pub fn instead(unmet: &[Requirement], node: &Node) -> String {
    let has = |requirement: &Requirement| match requirement.value_on(node) {
        Some(value) => format!("{}={value}", requirement.key),
        None => format!("no label {}", requirement.key),
    };
    if unmet.is_empty() {
        "nothing that could match".into()
    } else {
        unmet.iter().map(has).collect::<Vec<_>>().join(", ")
    }
}

/// Whether the pod's `nodeSelector` and required node affinity both allow the node.
pub fn is_wanted(spec: &PodSpec, node: &Node) -> bool {
    equalities(spec.node_selector.as_ref()).all(|requirement| requirement.admits(node))
        && Terms::required_by(spec).is_none_or(|terms| terms.admit(node))
}

pub fn tolerates(spec: &PodSpec, taint: &Taint) -> bool {
    let covers = |toleration: &Toleration| {
        let open_or = |own: &Option<String>, other: &str| {
            own.as_deref().is_none_or(|own| own.is_empty() || own == other)
        };
        let values = [toleration.value.clone().unwrap_or_default()];
        let operator = match toleration.operator.as_deref() {
            None | Some("" | "Equal") => "In",
            Some(other) => other,
        };
        open_or(&toleration.effect, &taint.effect)
            && open_or(&toleration.key, &taint.key)
            && Requirement { key: "", operator, values: &values, of: Property::Label }
                .holds_for(Some(taint.value.as_deref().unwrap_or_default()))
    };
    spec.tolerations.iter().flatten().any(covers)
}

/// The taints that keep this pod off the node.
pub fn repelling<'a>(spec: &'a PodSpec, node: &'a Node) -> impl Iterator<Item = &'a Taint> {
    node.taints.iter().filter(|taint| taint.effect != "PreferNoSchedule" && !tolerates(spec, taint))
}

pub fn show_taint(taint: &Taint) -> String {
    match taint.value.as_deref().unwrap_or_default() {
        "" => format!("{}:{}", taint.key, taint.effect),
        value => format!("{}={value}:{}", taint.key, taint.effect),
    }
}

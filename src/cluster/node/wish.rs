//! The annotation by which a volume's owner asks for its census, or for none.

use kube::api::ObjectMeta;

const ANNOTATION: &str = "chownwatch/census";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CensusWish {
    On,
    Off,
}

impl CensusWish {
    pub fn of(metadata: &ObjectMeta) -> Option<Self> {
        let value = metadata.annotations.as_ref()?.get(ANNOTATION)?;
        // YAML reads a bare `on` or `off` as a boolean, which a chart then quotes as `true` or `false`.
        match &*value.trim().to_lowercase() {
            "on" | "true" => Some(Self::On),
            "off" | "false" => Some(Self::Off),
            _ => {
                let (namespace, name) = (&metadata.namespace, &metadata.name);
                tracing::warn!(
                    namespace,
                    name,
                    "the annotation {ANNOTATION} is ignored: it must be on or off"
                );
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_value_may_be_spelt_as_a_chart_leaves_it_and_anything_else_is_no_wish() {
        let wish = |value: &str| {
            let annotations = Some([(ANNOTATION.into(), value.into())].into());
            CensusWish::of(&ObjectMeta { annotations, ..ObjectMeta::default() })
        };
        let [on, off] = [CensusWish::On, CensusWish::Off].map(Some);
        assert_eq!(["on", "True", "off ", "false", "never"].map(wish), [on, on, off, off, None]);
        assert_eq!(CensusWish::of(&ObjectMeta::default()), None);
    }
}

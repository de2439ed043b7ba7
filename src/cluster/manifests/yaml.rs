//! YAML as kubectl reads it, one object at a time and in bounded memory.

use std::cell::Cell;
use std::fmt;

use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Options, Spanned};

/// The most mappings, lists and scalars in one object, with its aliases expanded. The largest schemas of custom
/// resources have about 40,000.
const MOST_VALUES: usize = 250_000;
const MOST_ITEMS: usize = 500_000;
/// Of one file, for what its aliases stand for.
const MOST_ALIASED_EVENTS: usize = 20_000_000;

pub fn options() -> Options {
    let mut options = Options::default();
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    options.legacy_octal_numbers = true;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    options.with_snippet = false;
    options.alias_limits.max_total_replayed_events = MOST_ALIASED_EVENTS;
    if let Some(budget) = &mut options.budget {
        (budget.max_documents, budget.max_events, budget.max_nodes) = (usize::MAX, usize::MAX, usize::MAX);
        (budget.max_aliases, budget.max_anchors, budget.max_merge_keys) =
            (usize::MAX, usize::MAX, usize::MAX);
        budget.enforce_alias_anchor_ratio = false;
        // The schemas of custom resources nest deeply.
        budget.max_depth = 120;
    }
    options
}

/// A document. Its `items` are kept apart, as JSON text with their lines, since a list can hold a whole cluster.
pub struct Parsed {
    pub value: Value,
    pub items: Option<Vec<(u64, Box<str>)>>,
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let items = Cell::new(None);
        let value = Tree { room: &Cell::new(MOST_VALUES), items: Some(&items) }.deserialize(deserializer)?;
        Ok(Self { value, items: items.take().map(|Items(items)| items) })
    }
}

struct Items(Vec<(u64, Box<str>)>);

struct Item(Value);

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Tree { room: &Cell::new(MOST_VALUES), items: None }.deserialize(deserializer).map(Self)
    }
}

impl<'de> Deserialize<'de> for Items {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Items {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of items")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Item>>()? {
            if self.0.len() == MOST_ITEMS {
                return Err(A::Error::custom(format!("a list may have at most {MOST_ITEMS} items")));
            }
            self.0.push((item.referenced.line(), item.value.0.to_string().into()));
        }
        Ok(self)
    }
}

/// Builds a value with no nulls in it. A template that renders nothing leaves `key:`, which the API server takes as absent.
#[derive(Clone, Copy)]
struct Tree<'a> {
    /// How many more values the object may have.
    room: &'a Cell<usize>,
    /// Where the `items` of a document's top level go.
    items: Option<&'a Cell<Option<Items>>>,
}

impl<'de> DeserializeSeed<'de> for Tree<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        let too_large = || D::Error::custom(format!("an object may have at most {MOST_VALUES} values"));
        self.room.set(self.room.get().checked_sub(1).ok_or_else(too_large)?);
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, scalar: $type) -> Result<Value, E> {
            Ok(scalar.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Tree<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str, visit_string: String);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Value, A::Error> {
        let mut values = Vec::new();
        while let Some(value) = sequence.next_element_seed(Self { items: None, ..self })? {
            values.extend((!value.is_null()).then_some(value));
        }
        Ok(values.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = map.next_key::<String>()? {
            if let Some(items) = self.items.filter(|_| key == "items") {
                items.set(Some(map.next_value::<Option<Items>>()?.unwrap_or(Items(Vec::new()))));
                continue;
            }
            match map.next_value_seed(Self { items: None, ..self })? {
                Value::Null => fields.remove(&key),
                value => fields.insert(key, value),
            };
        }
        Ok(fields.into())
    }
}

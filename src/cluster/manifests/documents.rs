//! From files, folders and standard input to objects, each with the place where it starts.
//!
//! No error quotes the input, which may be a Secret.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytes;
use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Options, Spanned};

use crate::cluster::controller::Place;

const LIMIT_MIB: u64 = 64;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error("cannot read {0}")]
    Read(String, #[source] io::Error),
    #[error("{0} is larger than {LIMIT_MIB} MiB")]
    TooLarge(String),
    #[error("{}:{}: {message}", place.file, place.line)]
    Invalid { place: Place, message: String },
    #[error("the input has no Kubernetes objects")]
    Empty,
}

#[derive(Default)]
pub struct Input {
    pub documents: Vec<Document>,
    /// Files in a folder that hold something else, such as a chart's values.
    pub passed_over: Vec<String>,
}

pub struct Document {
    pub place: Place,
    pub object: Value,
}

impl Input {
    /// `-` is standard input. A folder gives its YAML and JSON files at any depth, but no hidden ones.
    pub fn read(paths: &[PathBuf]) -> Result<Self, ManifestError> {
        let mut input = Self::default();
        for path in paths {
            if path == Path::new("-") {
                input.add("standard input", Ok(io::stdin().lock()), true)?;
            } else if path.is_dir() {
                input.add_folder(path)?;
            } else {
                input.add(&path.to_string_lossy(), File::open(path), true)?;
            }
        }
        if input.documents.is_empty() { Err(ManifestError::Empty) } else { Ok(input) }
    }

    fn add_folder(&mut self, folder: &Path) -> Result<(), ManifestError> {
        let walk = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter();
        for entry in
            walk.filter_entry(|it| it.depth() == 0 || !it.file_name().as_encoded_bytes().starts_with(b"."))
        {
            let entry =
                entry.map_err(|error| ManifestError::Read(folder.display().to_string(), error.into()))?;
            let path = entry.path();
            if path.extension().is_some_and(|own| EXTENSIONS.iter().any(|it| own.eq_ignore_ascii_case(it)))
                && path.is_file()
            {
                self.add(&path.to_string_lossy(), File::open(path), false)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, file: &str, source: io::Result<impl Read>, named: bool) -> Result<(), ManifestError> {
        let mut text = String::new();
        let read = source
            .and_then(|it| DecodeReaderBytes::new(it).take((LIMIT_MIB << 20) + 1).read_to_string(&mut text));
        if read.map_err(|error| ManifestError::Read(file.into(), error))? as u64 > LIMIT_MIB << 20 {
            return Err(ManifestError::TooLarge(file.into()));
        }
        let name = std::sync::Arc::<str>::from(file);
        let place = |line| Place { file: name.clone(), line };
        let parsed: Vec<Spanned<Node>> =
            serde_saphyr::from_multiple_with_options(&text, options()).map_err(|error| {
                let place = place(error.location().map_or(1, |at| at.line()));
                ManifestError::Invalid {
                    place,
                    message: format!("malformed YAML: {}", error.without_snippet()),
                }
            })?;
        let mut pending: Vec<_> = parsed.into_iter().rev().collect();
        while let Some(Spanned { value: Node { mut fields, items }, referenced, .. }) = pending.pop() {
            let kind =
                fields.get("kind").and_then(Value::as_str).filter(|_| fields.contains_key("apiVersion"));
            match kind.map(|kind| kind.strip_suffix("List").filter(|_| items.is_some())) {
                Some(Some(item_kind)) => {
                    // The API server leaves the type off the items of a list such as PodList.
                    for mut item in items.into_iter().flatten().rev() {
                        item.value.fields.entry("kind").or_insert(item_kind.into());
                        item.value.fields.entry("apiVersion").or_insert(fields["apiVersion"].clone());
                        pending.push(item);
                    }
                }
                Some(None) => {
                    fields.values_mut().for_each(drop_nulls);
                    self.documents.push(Document { place: place(referenced.line()), object: fields.into() });
                }
                None if named => {
                    let message = "this is not a Kubernetes object: it needs an apiVersion and a kind".into();
                    return Err(ManifestError::Invalid { place: place(referenced.line()), message });
                }
                None if self.passed_over.last().is_some_and(|last| last == file) => {}
                None => self.passed_over.push(file.into()),
            }
        }
        Ok(())
    }
}

/// YAML as kubectl reads it. The file's size bounds everything but aliases, which keep their limits.
fn options() -> Options {
    let mut options = Options::default();
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    options.legacy_octal_numbers = true;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    options.with_snippet = false;
    if let Some(budget) = &mut options.budget {
        (budget.max_documents, budget.max_events, budget.max_nodes) = (usize::MAX, usize::MAX, usize::MAX);
        // The schemas of custom resources nest deeply.
        budget.max_depth = 200;
    }
    options
}

/// A template that renders nothing leaves `key:`, which the API server takes as absent.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}

impl Document {
    pub(super) fn text(&self, pointer: &str) -> &str {
        self.object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    /// Also stands a `generateName` in for a name.
    pub(super) fn default_namespace(&mut self, namespace: &str) {
        let Some(metadata) = self.object.get_mut("metadata").and_then(Value::as_object_mut) else { return };
        if metadata.get("namespace").is_none_or(|own| own == "") {
            metadata.insert("namespace".into(), namespace.into());
        }
        if let Some(prefix) = metadata.get("generateName").cloned() {
            metadata.entry("name").or_insert(prefix);
        }
    }

    pub(super) fn typed<T: DeserializeOwned>(&self) -> Result<T, ManifestError> {
        serde_path_to_error::deserialize(&self.object).map_err(|error| {
            let said = error.inner().to_string();
            let wanted = match said.rsplit_once(", expected ").map_or("a valid value", |(_, wanted)| wanted) {
                "i32" | "i64" | "u32" => "a whole number in range, without quotes",
                other => other,
            };
            self.invalid(format!("{}: expected {wanted}", error.path()))
        })
    }

    pub(super) fn invalid(&self, problem: String) -> ManifestError {
        let message = format!("{} \"{}\": {problem}", self.text("/kind"), self.text("/metadata/name"));
        ManifestError::Invalid { place: self.place.clone(), message }
    }
}

/// A document whose `items` keep their places. One that is not a mapping has no fields.
#[derive(Default)]
struct Node {
    fields: Map<String, Value>,
    items: Option<Vec<Spanned<Node>>>,
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Node {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "items" => self.items = Some(map.next_value::<Option<_>>()?.unwrap_or_default()),
                _ => drop(self.fields.insert(key, map.next_value()?)),
            }
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, sequence: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_seq(sequence).map(|_| self)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self, E> {
        Ok(self)
    }
}

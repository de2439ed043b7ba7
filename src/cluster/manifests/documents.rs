//! From files, folders and standard input to objects, each with the place where it starts.
//!
//! No error quotes the input, which may be a Secret.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytes;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::Spanned;

use super::yaml::{self, Parsed};
use crate::cluster::controller::Place;

const LIMIT_MIB: u64 = 64;
/// In an object that is checked. Each can take some kilobytes once it has its type.
const MOST_MAPPINGS: usize = 10_000;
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

pub struct Document {
    pub place: Place,
    pub object: Value,
}

type Take<'a> = &'a mut dyn FnMut(Document) -> Result<(), ManifestError>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Found {
    ByName,
    InFolder,
}

struct Input<'a> {
    take: Take<'a>,
    has_objects: bool,
    passed_over: Vec<String>,
}

/// Hands each object to `take`, and returns the files of a folder that hold something else, such as a chart's values.
///
/// `-` is standard input. A folder gives its YAML and JSON files at any depth, but no hidden ones.
pub fn read(paths: &[PathBuf], take: Take) -> Result<Vec<String>, ManifestError> {
    let mut input = Input { take, has_objects: false, passed_over: Vec::new() };
    for path in paths {
        if path == Path::new("-") {
            input.add(Place::STANDARD_INPUT, Ok(io::stdin().lock()), Found::ByName)?;
        } else if path.is_dir() {
            input.add_folder(path)?;
        } else {
            input.add(&path.to_string_lossy(), File::open(path), Found::ByName)?;
        }
    }
    if input.has_objects { Ok(input.passed_over) } else { Err(ManifestError::Empty) }
}

/// A file that holds one value of the project's own, such as a list of settings. An empty one has the default.
pub fn read_value<T: DeserializeOwned + Default>(path: &Path) -> Result<T, ManifestError> {
    let file = path.to_string_lossy();
    let value =
        serde_saphyr::from_str_with_options::<Option<T>>(&text(&file, File::open(path))?, yaml::options());
    value.map(Option::unwrap_or_default).map_err(|error| malformed(file.into(), &error))
}

fn text(file: &str, source: io::Result<impl Read>) -> Result<String, ManifestError> {
    let mut text = String::new();
    let read = source
        .and_then(|it| DecodeReaderBytes::new(it).take((LIMIT_MIB << 20) + 1).read_to_string(&mut text));
    if read.map_err(|error| ManifestError::Read(file.into(), error))? as u64 > LIMIT_MIB << 20 {
        return Err(ManifestError::TooLarge(file.into()));
    }
    text.shrink_to_fit();
    Ok(text)
}

fn malformed(file: Arc<str>, error: &serde_saphyr::Error) -> ManifestError {
    let place = Place { file, line: error.location().map_or(1, |at| at.line()), source: None };
    ManifestError::Invalid {
        place,
        message: format!("cannot read this as YAML: {}", error.without_snippet()),
    }
}

impl Input<'_> {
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
                self.add(&path.to_string_lossy(), File::open(path), Found::InFolder)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, file: &str, source: io::Result<impl Read>, found: Found) -> Result<(), ManifestError> {
        let (text, file) = (text(file, source)?, Arc::<str>::from(file));
        let (mut lines, mut template) = ((1..).zip(text.lines()).peekable(), None);
        for document in serde_saphyr::iter_from_str_with_options::<Spanned<Parsed>>(&text, yaml::options()) {
            let Spanned { value: Parsed { value, items }, referenced, .. } =
                document.map_err(|error| malformed(file.clone(), &error))?;
            // Helm names the template in a comment at the top of each document.
            while let Some((_, line)) = lines.next_if(|(number, _)| *number < referenced.line()) {
                if let Some(name) = line.strip_prefix("# Source: ") {
                    template = Some(Arc::from(name.trim()));
                } else if line.starts_with("---") {
                    template = None;
                }
            }
            let place = |line| Place { file: file.clone(), line, source: template.clone() };
            match (items, value["kind"].as_str().and_then(|kind| kind.strip_suffix("List"))) {
                (Some(items), Some(_)) => {
                    for (line, json) in items {
                        let item = serde_json::from_str(&json).expect("it was written as JSON");
                        self.add_object(typed_as_in(&value, item), place(line), found)?;
                    }
                }
                _ if value.is_null() => {}
                _ => self.add_object(value, place(referenced.line()), found)?,
            }
        }
        Ok(())
    }

    fn add_object(&mut self, mut object: Value, place: Place, found: Found) -> Result<(), ManifestError> {
        let Some(kind) = object["kind"].as_str().filter(|_| object.get("apiVersion").is_some()) else {
            if found == Found::ByName {
                let message = "this is not a Kubernetes object: it needs an apiVersion and a kind".into();
                return Err(ManifestError::Invalid { place, message });
            }
            if self.passed_over.last().is_none_or(|last| **last != *place.file) {
                self.passed_over.push(place.file.to_string());
            }
            return Ok(());
        };
        if kind.ends_with("List")
            && let Some(Value::Array(items)) = object.get_mut("items").map(Value::take)
        {
            return items
                .into_iter()
                .try_for_each(|item| self.add_object(typed_as_in(&object, item), place.clone(), found));
        }
        self.has_objects = true;
        (self.take)(Document { place, object })
    }
}

/// The API server leaves the type off the items of a list such as PodList.
fn typed_as_in(list: &Value, mut item: Value) -> Value {
    let kind =
        list["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).filter(|kind| !kind.is_empty());
    if let (Some(fields), Some(kind)) = (item.as_object_mut(), kind) {
        fields.entry("kind").or_insert(kind.into());
        fields.entry("apiVersion").or_insert(list["apiVersion"].clone());
    }
    item
}

/// Calls `visit` for each mapping in a value, at any depth.
pub(super) fn each_mapping<'a>(value: &'a Value, visit: &mut impl FnMut(&'a Value)) {
    match value {
        Value::Object(fields) => {
            visit(value);
            fields.values().for_each(|inner| each_mapping(inner, visit));
        }
        Value::Array(items) => items.iter().for_each(|inner| each_mapping(inner, visit)),
        _ => {}
    }
}

fn mappings(value: &Value) -> usize {
    let mut count = 0;
    each_mapping(value, &mut |_| count += 1);
    count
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
        if mappings(&self.object) > MOST_MAPPINGS {
            return Err(self.invalid(format!("it may have at most {MOST_MAPPINGS} mappings")));
        }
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

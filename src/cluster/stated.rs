//! The chowns and chmods of its volumes that a pod's spec states, in commands and in the scripts that they run.
//!
//! This names what an agent sees, and stands in where there is none. What an image hides is not found.

mod reader;
mod shell;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use self::reader::Reader;
use super::slim;
use super::writer::Writer;

const TOOLS: [&str; 3] = ["chown", "chgrp", "chmod"];

#[derive(Clone, Debug, PartialEq)]
pub struct Stated {
    pub container: String,
    /// Its name in the pod.
    pub volume: String,
    /// The top of what it changes, from the volume's root and as the container sees it.
    pub path: PathBuf,
    pub at: PathBuf,
    pub change: Change,
    pub reach: Reach,
    /// It changes `path` itself, and not only what is beneath.
    pub changes_top: bool,
    /// It runs only if a test finds that it has not been done.
    pub is_guarded: bool,
    /// The container does nothing else.
    pub is_alone: bool,
    /// The ConfigMap and key of its script.
    pub script: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// `USER`, `USER:GROUP` or `:GROUP`.
    Owner(String),
    Mode(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// No more than the top and its own entries.
    Top,
    All,
    /// It reads every entry, and changes only those that are wrong.
    Drifted,
}

impl Stated {
    pub fn walks_each_start(&self) -> bool {
        self.reach != Reach::Top && !self.is_guarded
    }

    /// Whether it leaves the volume's root so that `OnRootMismatch` cannot skip.
    pub fn resets_root(&self, fs_group: u32) -> bool {
        let is_wrong = match &self.change {
            Change::Owner(owner) => owner
                .split_once(':')
                .and_then(|(_, gid)| gid.parse::<u32>().ok())
                .is_some_and(|it| it != fs_group),
            change => change.shuts_out_the_group(),
        };
        is_wrong && self.changes_top && self.path.as_os_str().is_empty()
    }
}

impl Change {
    /// Whether it is a mode that lacks part of what the kubelet gives a directory.
    pub fn shuts_out_the_group(&self) -> bool {
        let Self::Mode(mode) = self else { return false };
        match u32::from_str_radix(mode, 8) {
            Ok(bits) => bits & 0o770 != 0o770,
            Err(_) => mode.split(',').any(takes_from_the_group),
        }
    }
}

/// For one clause of a symbolic mode, such as `go-w`.
fn takes_from_the_group(clause: &str) -> bool {
    let Some(at) = clause.find(['-', '=', '+']) else { return false };
    let (who, (sign, bits)) = (&clause[..at], clause[at..].split_at(1));
    let is_whole = bits.contains('r') && bits.contains('w') && bits.contains(['x', 'X']);
    who.contains(['g', 'a']) && (sign == "-" || (sign == "=" && !is_whole))
}

pub fn names_a_tool(text: &str) -> bool {
    TOOLS.iter().any(|tool| text.contains(tool))
}

/// Gives the text of a ConfigMap's key.
pub type Scripts<'a> = &'a dyn Fn(&str, &str) -> Option<String>;

pub(super) fn of(spec: &slim::Spec, writers: &[Writer], scripts: Option<Scripts>) -> Vec<Stated> {
    let of_writer = |writer: &Writer| {
        let container =
            spec.init_containers.iter().chain(&spec.containers).find(|it| it.name == writer.name)?;
        let words: Vec<_> = container.command.iter().chain(&container.args).cloned().collect();
        if scripts.is_none() && !words.iter().any(|word| names_a_tool(word)) {
            return None;
        }
        let file = |path: &Path| mounted_script(spec, container, path, scripts?);
        Some(Reader::new(container, writer, &file).run(&words))
    };
    writers.iter().filter_map(of_writer).flatten().collect()
}

/// The name and text of the ConfigMap's key that the container has at `path`.
fn mounted_script(
    spec: &slim::Spec,
    container: &slim::Container,
    path: &Path,
    scripts: Scripts,
) -> Option<(String, String)> {
    container.volume_mounts.iter().find_map(|mount| {
        let within = Path::new(&mount.sub_path).join(path.strip_prefix(&mount.mount_path).ok()?);
        let map = spec.volumes.iter().find(|it| it.name == mount.name)?.source.config_map.as_ref()?;
        let renamed = map.items.iter().find(|item| Path::new(&item.path) == within);
        let key = renamed.map_or(within.file_name()?.to_str()?, |item| &item.key);
        Some((format!("{}/{key}", map.reference.name), scripts(&map.reference.name, key)?))
    })
}

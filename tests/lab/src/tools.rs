//! Where the lab's programs are. The `fetch` script beside `Cargo.toml` gets the missing ones.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};

use crate::namespace::outside;
use crate::{Run, guest};

/// The version of the control plane, and of the kubelet unless a test picks another.
pub const KUBERNETES: &str = "1.34.3";

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the lab is in tests/lab")
}

/// The binary under test. A relative `CHOWNWATCH_BIN` starts at the root of the checkout.
pub fn chownwatch_bin() -> PathBuf {
    repository().join(env::var_os("CHOWNWATCH_BIN").unwrap_or_else(|| "target/debug/chownwatch".into()))
}

/// The folder of programs that `fetch` gives for these arguments, such as `["helm"]`.
pub fn fetch(what: &[&str]) -> Result<PathBuf> {
    static FETCHED: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let mut fetched = FETCHED.lock().unwrap_or_else(PoisonError::into_inner);
    let key = what.join(" ");
    if !fetched.contains_key(&key) {
        let script = repository().join("tests/lab/fetch");
        let folder = outside(|| Command::new(script).args(what).stderr(Stdio::inherit()).text())?;
        fetched.insert(key.clone(), folder.trim_end().into());
    }
    Ok(fetched[&key].clone())
}

/// The folder with this version's kubelet, kubectl and control plane.
pub fn kubernetes(version: &str) -> Result<PathBuf> {
    match env::var_os("KUBE_BIN") {
        Some(folder) if version == KUBERNETES => Ok(repository().join(folder)),
        _ => fetch(&["kubernetes", version]),
    }
}

/// The root that the distribution's packages are unpacked into.
pub fn packages() -> Result<PathBuf> {
    if guest::is_inside() {
        return Ok("/".into());
    }
    Ok(fetch(&["debian"])?.parent().context("fetch printed no folder")?.into())
}

/// The folder of shared libraries, under the host's root or that of the packages.
pub(crate) fn libraries() -> String {
    format!("usr/lib/{}-linux-gnu", env::consts::ARCH)
}

/// The variables that put `first`, and then the unpacked packages, ahead of the host's programs.
pub(crate) fn environment(first: &[PathBuf]) -> Result<Vec<(&'static str, PathBuf)>> {
    let root = packages()?;
    let host = env::var_os("PATH").unwrap_or_default();
    let unpacked = ["bin", "sbin", "lib/systemd"].map(|folder| root.join(folder));
    let programs = first.iter().cloned().chain(unpacked).chain(env::split_paths(&host));
    let libraries = root.join(libraries());
    Ok(vec![
        ("PATH", env::join_paths(programs)?.into()),
        ("LD_LIBRARY_PATH", env::join_paths([libraries.join("systemd"), libraries])?.into()),
    ])
}

/// A program from the unpacked packages, such as `promtool` or `mkfs.xfs`, to run on the host.
pub fn command(program: impl AsRef<OsStr>) -> Result<Command> {
    let mut command = Command::new(program);
    command.envs(environment(&[])?);
    Ok(command)
}

/// The `lab` binary, which is beside a benchmark and in a folder above a test.
pub(crate) fn lab_bin() -> Result<PathBuf> {
    let current = outside(|| Ok(env::current_exe()?))?;
    let mut candidates = current.ancestors().skip(1).map(|folder| folder.join("lab"));
    candidates.find(|path| path.is_file()).context("the lab binary is not built: run `cargo build --bins`")
}

/// A helper that lives until its standard input closes. Its own process group keeps Ctrl-C from it.
pub(crate) fn helper(subcommand: &str) -> Result<Command> {
    let mut command = Command::new(lab_bin()?);
    command.arg(subcommand).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
    Ok(command)
}

//! The lab for people, and the helper processes behind the library.

mod csi;
mod demo;
mod fuse;
mod session;
mod supervise;

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

/// A real one-node Kubernetes cluster in private namespaces. Needs root.
#[derive(Parser)]
#[command(name = "lab")]
enum Command {
    /// Boot a node that stays up until `lab down`
    Up(session::Up),
    /// Run a command on that node, with kubectl and KUBECONFIG set up
    Exec {
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Stop that node and delete its files
    Down,
    /// Boot a node, deploy the agent and watch a slow chown
    Demo,
    /// Build the whole Dockerfile with no registry, into an archive in the format of `docker save`
    Image { archive: PathBuf },
    /// Run a program in a virtual machine that has NFS, SMB and cgroup v2 alone
    Guest {
        program: PathBuf,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    #[command(hide = true)]
    Hold(session::Up),
    #[command(hide = true)]
    Supervise {
        #[arg(required = true, trailing_var_arg = true)]
        init: Vec<OsString>,
    },
    #[command(hide = true)]
    Csi(csi::Plugin),
    #[command(hide = true)]
    Fuse { device: RawFd, backing: RawFd },
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Up(_) => session::up(),
        Command::Exec { command } => session::exec(&command),
        Command::Down => session::down(),
        Command::Demo => demo::run(),
        Command::Image { archive } => lab::image::build(None, &archive),
        Command::Guest { program, arguments } => std::process::exit(lab::guest::run(&program, &arguments)?),
        Command::Hold(options) => session::hold(options),
        Command::Supervise { init } => supervise::run(&init),
        Command::Csi(plugin) => plugin.serve(),
        Command::Fuse { device, backing } => fuse::serve(device, backing),
    }
}

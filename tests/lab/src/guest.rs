//! A virtual machine with Debian's kernel, for what a host may lack: NFS, SMB and cgroup v2 alone.
//!
//! It has no network device and sees no file of the host's. Its root disk comes from `fetch guest`, and
//! forgets every write. A second disk, made for each run, carries the programs. The scripts are in `guest/`.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::{Run, Scratch, chownwatch_bin, repository, tools};

/// Where the guest mounts the second disk.
const PAYLOAD: &str = "/lab";
const PAYLOAD_SIZE: &str = "4G";
const IMAGE: &str = "image.tar";
/// Set in the guest alone.
const MARKER: &str = "LAB_IN_GUEST";

const PROCESSORS: &str = "2";
const MEMORY: &str = "4G";
/// Has what the programs need, and none of the wide vector instructions that are slow to emulate.
const PROCESSOR: &str = "Westmere";
/// The hardening that is turned off only slows an emulated machine down.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 loglevel=4 panic=-1 mitigations=off init_on_alloc=0";

const KUBERNETES_PROGRAMS: [&str; 5] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "kubelet"];

pub fn is_inside() -> bool {
    std::env::var_os(MARKER).is_some()
}

/// Inside the guest, the agent's image. The host has built it.
pub(crate) fn image() -> PathBuf {
    Path::new(PAYLOAD).join(IMAGE)
}

/// Boots the guest, runs a copy of `program` there with its output on ours, and gives its exit status.
pub fn run(program: &Path, arguments: &[String]) -> Result<i32> {
    ensure!(cfg!(target_arch = "x86_64"), "the guest runs this host's programs, and is an x86-64 machine");
    let machine = tools::fetch(&["guest"])?.with_file_name("");
    let scratch = Scratch::new()?;
    let payload = scratch.dir("payload")?;
    load(&payload, program)?;
    fs::write(payload.join("job"), job(arguments))?;
    let mut mkfs = tools::command("mkfs.ext4")?;
    mkfs.args(["-q", "-d"])
        .arg(&payload)
        .args(["payload.ext4", PAYLOAD_SIZE])
        .current_dir(scratch.path())
        .text()?;

    let ending = qemu(&machine, scratch.path()).status().context("starting qemu")?;
    let read = |name| fs::read_to_string(scratch.path().join(name)).unwrap_or_default();
    let status = read("status").trim().parse().ok();
    status.with_context(|| format!("the guest gave no status, and qemu's is {ending}\n{}", read("console")))
}

/// Copies all that the lab needs into the folder that becomes the second disk.
fn load(payload: &Path, program: &Path) -> Result<()> {
    let (lab, kubernetes) = (tools::lab_bin()?, tools::kubernetes(tools::KUBERNETES)?);
    let mut files = vec![
        (program.to_owned(), "program"),
        (chownwatch_bin(), "chownwatch"),
        (crate::image::with_binary_under_test()?, IMAGE),
        (lab.with_file_name("cloud_disk_server"), "cloud_disk_server"),
        (lab, "lab"),
        (repository().join("manifests"), "manifests"),
    ];
    files.extend(["init", "servers"].map(|name| (repository().join("tests/lab/guest").join(name), name)));
    files.extend(KUBERNETES_PROGRAMS.map(|name| (kubernetes.join(name), name)));
    for (source, name) in files {
        Command::new("cp")
            .args(["--recursive", "--dereference"])
            .arg(source)
            .arg(payload.join(name))
            .text()?;
    }
    Ok(())
}

/// The script that the guest runs. The checkout's path is compiled into the lab, so it is made to lead to the disk.
fn job(arguments: &[String]) -> String {
    let quote = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
    let checkout = quote(&repository().to_string_lossy());
    let arguments: Vec<_> = arguments.iter().map(|argument| quote(argument)).collect();
    format!(
        "mount --mkdir --bind {PAYLOAD} {checkout}\n\
         export {MARKER}=1 KUBE_BIN={PAYLOAD} CHOWNWATCH_BIN={PAYLOAD}/chownwatch\n\
         exec {PAYLOAD}/program {}\n",
        arguments.join(" ")
    )
}

/// `machine` is what `fetch guest` has made. `folder` has the second disk, and gets `console` and `status`.
fn qemu(machine: &Path, folder: &Path) -> Command {
    let libraries = machine.join(tools::libraries());
    let mut qemu = Command::new(machine.join("usr/bin/qemu-system-x86_64"));
    qemu.env("QEMU_MODULE_DIR", libraries.join("qemu")).env("LD_LIBRARY_PATH", libraries);
    for firmware in ["usr/share/qemu", "usr/share/seabios"] {
        qemu.arg("-L").arg(machine.join(firmware));
    }
    // KVM is never assumed: inside another virtual machine, /dev/kvm may open and still not work.
    qemu.arg("-accel").arg(std::env::var_os("LAB_ACCEL").unwrap_or_else(|| "tcg".into()));
    qemu.args(["-cpu", PROCESSOR, "-smp", PROCESSORS, "-m", MEMORY, "-device", "virtio-rng-pci"]);
    qemu.args(["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-snapshot"]);
    qemu.arg("-kernel").arg(machine.join("kernel")).arg("-initrd").arg(machine.join("initramfs"));
    qemu.args(["-append", KERNEL_ARGUMENTS]);
    for disk in [machine.join("root.ext4"), folder.join("payload.ext4")] {
        qemu.arg("-drive").arg(format!("if=virtio,format=raw,file={}", disk.display()));
    }
    qemu.args(["-serial", "file:console", "-serial", "stdio", "-serial", "file:status"]);
    qemu.current_dir(folder).stdin(Stdio::null());
    // SAFETY: the closure makes one system call.
    unsafe { qemu.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    qemu
}

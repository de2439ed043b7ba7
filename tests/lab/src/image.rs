//! Building the agent's image from the `Dockerfile` with buildah and no registry.
//!
//! One stand-in serves as both base images. It holds links into `/usr` and any prebuilt binary, and each
//! `RUN` step gets the host's `/usr`, Rust toolchain and unpacked packages mounted read-only.

use std::ffi::CString;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::mount::{MountFlags, mount};
use rustix::process::{Resource, getrlimit};

use crate::{Run, Scratch, chownwatch_bin, guest, private_mounts, repository, tools};

const STAND_IN: &str = "localhost/stand-in";

/// The name by which the manifests know the image.
pub fn name() -> Result<String> {
    let manifest = fs::read_to_string(repository().join("manifests/chownwatch.yaml"))?;
    let image = manifest.lines().find_map(|line| line.trim().strip_prefix("image: "));
    Ok(image.context("the manifests name no image")?.into())
}

/// An archive of the image around the binary under test. It is kept until that or the `Dockerfile` changes.
pub fn with_binary_under_test() -> Result<PathBuf> {
    if guest::is_inside() {
        return Ok(guest::image());
    }
    let binary = chownwatch_bin();
    let (archive, stamp) = (binary.with_extension("image.tar"), binary.with_extension("image.stamp"));
    let lock = File::options().create(true).append(true).open(&stamp)?;
    lock.lock()?;
    let modified = |path: &Path| fs::metadata(path)?.modified();
    let inputs = format!("{:?}", (name()?, modified(&binary)?, modified(&repository().join("Dockerfile"))?));
    if fs::read_to_string(&stamp)? != inputs || !archive.exists() {
        build(Some(&binary), &archive)?;
        fs::write(stamp, inputs)?;
    }
    Ok(archive)
}

/// Writes the image to `archive` in the format of `docker save`. With no `binary`, the `Dockerfile` builds one.
pub fn build(binary: Option<&Path>, archive: &Path) -> Result<()> {
    let (buildah, name) = (Buildah::new()?, name()?);
    let archive = std::path::absolute(archive)?;
    let mut shared = vec!["/usr".into(), "/etc/alternatives".into(), tools::packages()?];
    let mut programs = Vec::new();
    let cargo_home = std::env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home = cargo_home.or_else(|| Some(std::env::home_dir()?.join(".cargo"))).context("no home")?;
    if binary.is_none() {
        let toolchain = PathBuf::from(Command::new("rustc").args(["--print", "sysroot"]).text()?.trim_end());
        programs.push(toolchain.join("bin"));
        shared.extend([toolchain, cargo_home.clone()]);
    }
    let mut environment = tools::environment(&programs)?;
    environment.extend([("CARGO_HOME", cargo_home.clone()), ("CARGO_NET_OFFLINE", "true".into())]);

    private_mounts(|| {
        mount_for_buildah()?;
        let root = buildah.scratch.dir("stand-in")?;
        for folder in ["bin", "sbin", "lib", "lib64"] {
            symlink(format!("usr/{folder}"), root.join(folder))?;
        }
        fs::create_dir(root.join("tmp"))?;
        if let Some(binary) = binary {
            fs::copy(binary, root.join("chownwatch"))?;
        }
        buildah.commit_stand_in(&root, &environment)?;

        let mut bud = buildah.signed("bud")?;
        bud.args(["--isolation=chroot", "--pull-never", "--dns=none", "--format=docker", "--tag", &name]);
        // Left alone it raises these limits, which root in a container may not do.
        for (name, resource) in [("nofile", Resource::Nofile), ("nproc", Resource::Nproc)] {
            let limit = getrlimit(resource).maximum.unwrap_or(u64::MAX).min(8192);
            bud.arg(format!("--ulimit={name}={limit}:{limit}"));
        }
        bud.args(["BUILD_IMAGE", "JOURNAL_IMAGE"].map(|base| format!("--build-arg={base}={STAND_IN}")));
        for path in &shared {
            // cargo unpacks the crates that it has downloaded into its home.
            let access = if *path == cargo_home { "rw" } else { "ro" };
            bud.arg(format!("--volume={0}:{0}:{access}", path.display()));
        }
        bud.arg(repository());
        if binary.is_some() {
            bud.text()?;
        } else {
            ensure!(bud.stdin(Stdio::null()).status()?.success(), "the build failed");
        }

        let saved = buildah.scratch.path().join("image.tar");
        buildah
            .signed("push")?
            .arg(&name)
            .arg(format!("docker-archive:{}:{name}", saved.display()))
            .text()?;
        fs::copy(saved, &archive).with_context(|| format!("writing {}", archive.display())).map(drop)
    })
}

/// Keeps buildah's locks and caches off the host, and puts its libraries where it finds them when it runs
/// itself again with an empty environment.
fn mount_for_buildah() -> Result<()> {
    for folder in ["/run", "/var/lib"] {
        mount("tmpfs", folder, "tmpfs", MountFlags::empty(), None)?;
    }
    ["/run/upper", "/run/work"].into_iter().try_for_each(fs::create_dir)?;
    mount(
        "overlay",
        "/etc",
        "overlay",
        MountFlags::empty(),
        c"lowerdir=/etc,upperdir=/run/upper,workdir=/run/work",
    )?;
    let [system, unpacked] = ["/".into(), tools::packages()?].map(|root| root.join(tools::libraries()));
    let layers = CString::new(format!("lowerdir={}:{}", system.display(), unpacked.display()))?;
    Ok(mount("overlay", &system, "overlay", MountFlags::RDONLY, &*layers)?)
}

/// buildah with a store of its own.
struct Buildah {
    scratch: Scratch,
}

impl Buildah {
    fn new() -> Result<Self> {
        let scratch = Scratch::new()?;
        fs::write(
            scratch.path().join("policy.json"),
            r#"{"default": [{"type": "insecureAcceptAnything"}]}"#,
        )?;
        // It looks for its network helpers even when it uses none.
        let helpers = tools::packages()?.join("usr/lib/podman");
        let settings = format!("[engine]\nhelper_binaries_dir = [{helpers:?}, '/usr/lib/podman']");
        fs::write(scratch.path().join("containers.conf"), settings)?;
        Ok(Self { scratch })
    }

    fn command(&self, subcommand: &str) -> Result<Command> {
        let (mut command, store) = (tools::command("buildah")?, self.scratch.path());
        command
            .env("TMPDIR", store)
            .arg("--root")
            .arg(store.join("root"))
            .arg("--runroot")
            .arg(store.join("run"));
        command
            .env("CONTAINERS_CONF", store.join("containers.conf"))
            .args(["--storage-driver=vfs", subcommand]);
        Ok(command)
    }

    /// A subcommand that wants a signature policy. Every image here is made locally, and the host may have none.
    fn signed(&self, subcommand: &str) -> Result<Command> {
        let mut command = self.command(subcommand)?;
        command.arg("--signature-policy").arg(self.scratch.path().join("policy.json"));
        Ok(command)
    }

    fn commit_stand_in(&self, root: &Path, environment: &[(&str, PathBuf)]) -> Result<()> {
        let container = self.signed("from")?.arg("scratch").text()?;
        let container = container.trim_end();
        self.signed("copy")?.arg(container).arg(root).arg("/").text()?;
        let variables = environment.iter().map(|(name, value)| format!("--env={name}={}", value.display()));
        self.command("config")?.args(variables).arg(container).text()?;
        self.signed("commit")?.args(["--rm", container, STAND_IN]).text().map(drop)
    }
}

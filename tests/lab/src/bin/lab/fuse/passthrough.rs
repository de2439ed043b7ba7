//! Carrying out FUSE requests on the backing folder.
//!
//! Like an NFS server it knows an inode by its file handle, which survives renames, is shared by hard links,
//! and holds no descriptor.

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

use lab::slowfs::{Settings, Stamps};
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, RawDir, SeekFrom, Timespec, Timestamps, Uid};
use rustix::io::{Errno, Result};

use super::wire::{self, Arguments, Operation, Request};

/// `struct file_handle`, with room for the handles of ext4, xfs, btrfs and tmpfs.
#[repr(C)]
struct Handle {
    length: u32,
    kind: i32,
    words: [u32; 10],
}

impl Handle {
    fn of(directory: &OwnedFd, name: &CStr) -> Result<Self> {
        let (mut handle, mut mount) = (Self { length: 40, kind: 0, words: [0; 10] }, 0);
        // SAFETY: `length` is the room after the header, and the other pointers are to live values.
        check(unsafe {
            libc::syscall(
                libc::SYS_name_to_handle_at,
                directory.as_raw_fd(),
                name.as_ptr(),
                &mut handle,
                &mut mount,
                0,
            )
        })?;
        Ok(handle)
    }

    /// Differs between two files that had the same inode number.
    fn generation(&self) -> u64 {
        self.words.iter().fold(0u32, |hash, &word| hash.wrapping_mul(31).wrapping_add(word)).into()
    }
}

fn check(result: libc::c_long) -> Result<i32> {
    if result < 0 {
        return Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO));
    }
    Ok(result as i32)
}

pub struct Passthrough {
    pub settings: Settings,
    backing: OwnedFd,
    /// By node, which is the backing inode number plus one, so that none but the root is 1.
    handles: HashMap<u64, Handle>,
    /// The directories that have been listed.
    listed: HashSet<u64>,
    /// Open files and directories, by their descriptor.
    open: HashMap<u64, OwnedFd>,
}

impl Passthrough {
    pub fn new(backing: OwnedFd) -> anyhow::Result<Self> {
        let root = anyhow::Context::context(
            Handle::of(&backing, c"."),
            "TMPDIR must be on a filesystem with file handles",
        )?;
        let handles = HashMap::from([(wire::ROOT, root)]);
        Ok(Self {
            settings: Settings::default(),
            backing,
            handles,
            listed: HashSet::new(),
            open: HashMap::new(),
        })
    }

    pub fn latency(&self, request: &Request<'_>) -> Duration {
        match request.operation {
            Operation::Init | Operation::Release | Operation::Unsupported => Duration::ZERO,
            Operation::Lookup if self.listed.contains(&request.node) => Duration::ZERO,
            _ => self.settings.latency,
        }
    }

    pub fn answer(&mut self, request: Request<'_>) -> Result<Vec<u8>> {
        let Request { operation, node, uid, gid, mut arguments, .. } = request;
        let done = |()| Vec::new();
        match operation {
            Operation::Init => Ok(wire::init()),
            Operation::Lookup => self.entry(&self.inode(node)?, arguments.name()),
            Operation::Getattr => self.attributes(&self.inode(node)?),
            Operation::Setattr => self.set_attributes(node, arguments),
            Operation::Readlink => Ok(fs::readlinkat(self.inode(node)?, c"", Vec::new())?.into_bytes()),
            Operation::Symlink | Operation::Mknod | Operation::Mkdir => {
                let parent = self.inode(node)?;
                let name = create(operation, &parent, arguments)?;
                let inherits_group = fs::fstat(&parent)?.st_mode & libc::S_ISGID != 0;
                let group = (!inherits_group).then(|| Gid::from_raw(gid));
                fs::chownat(&parent, name, Some(Uid::from_raw(uid)), group, AtFlags::SYMLINK_NOFOLLOW)?;
                self.entry(&parent, name)
            }
            Operation::Link => {
                let (file, parent, name) =
                    (self.inode(arguments.u64())?, self.inode(node)?, arguments.name());
                fs::linkat(file, c"", &parent, name, AtFlags::EMPTY_PATH)?;
                self.entry(&parent, name)
            }
            Operation::Unlink => {
                fs::unlinkat(self.inode(node)?, arguments.name(), AtFlags::empty()).map(done)
            }
            Operation::Rmdir => {
                fs::unlinkat(self.inode(node)?, arguments.name(), AtFlags::REMOVEDIR).map(done)
            }
            Operation::Rename => {
                let destination = self.inode(arguments.u64())?;
                fs::renameat(self.inode(node)?, arguments.name(), destination, arguments.name()).map(done)
            }
            Operation::Open | Operation::Opendir => {
                let file =
                    self.open_node(node, OFlags::from_bits_retain(arguments.u32()) & OFlags::ACCMODE)?;
                let key = file.as_raw_fd() as u64;
                self.open.insert(key, file);
                Ok(wire::pack(&[key], &[0, 0]))
            }
            Operation::Read | Operation::Write | Operation::Readdir => {
                self.transfer(operation, node, arguments)
            }
            Operation::Release => self.open.remove(&arguments.u64()).map(|_| Vec::new()).ok_or(Errno::BADF),
            Operation::Statfs => Ok(wire::statfs(&fs::fstatfs(&self.backing)?)),
            Operation::Forget | Operation::Unsupported => Err(Errno::NOSYS),
        }
    }

    fn inode(&self, node: u64) -> Result<OwnedFd> {
        self.open_node(node, OFlags::PATH)
    }

    fn open_node(&self, node: u64, flags: OFlags) -> Result<OwnedFd> {
        let handle = self.handles.get(&node).ok_or(Errno::STALE)?;
        // SAFETY: the kernel filled in the handle, and nothing else owns the descriptor that it returns.
        unsafe {
            let opened =
                libc::syscall(libc::SYS_open_by_handle_at, self.backing.as_raw_fd(), handle, flags.bits());
            Ok(OwnedFd::from_raw_fd(check(opened)?))
        }
    }

    fn entry(&mut self, parent: &OwnedFd, name: &CStr) -> Result<Vec<u8>> {
        let stat = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let (node, handle) = (stat.st_ino + 1, Handle::of(parent, name)?);
        let reply =
            wire::entry(node, handle.generation(), &stat, self.settings.cache, self.settings.skew_seconds);
        self.handles.insert(node, handle);
        Ok(reply)
    }

    fn attributes(&self, inode: &OwnedFd) -> Result<Vec<u8>> {
        Ok(wire::attributes(&fs::fstat(inode)?, self.settings.cache, self.settings.skew_seconds))
    }

    /// The error that a chown or chmod gets, if any.
    fn refusal(&self) -> Option<Errno> {
        let Settings { read_only, refuse_chown, .. } = self.settings;
        read_only.then_some(Errno::ROFS).or(refuse_chown.then_some(Errno::PERM))
    }

    fn set_attributes(&self, node: u64, mut arguments: Arguments<'_>) -> Result<Vec<u8>> {
        let valid = arguments.u32();
        let [set_mode, set_uid, set_gid, set_size, set_atime, set_mtime, _, atime_now, mtime_now] =
            std::array::from_fn(|bit| valid >> bit & 1 == 1);
        let size = arguments.skip(12).u64();
        let (atime, mtime) = (arguments.skip(8).u64(), arguments.u64());
        let (atime_ns, mtime_ns) = (arguments.skip(8).u32(), arguments.u32());
        let (mode, uid, gid) = (arguments.skip(4).u32(), arguments.skip(4).u32(), arguments.u32());
        if let Some(refusal) = self.refusal().filter(|_| set_mode || set_uid || set_gid) {
            return Err(refusal);
        }

        let inode = self.inode(node)?;
        // The backing filesystem stamps every call, so one that must leave no stamp is not passed on.
        let (set_mode, set_uid, set_gid) = match self.settings.stamps {
            Stamps::Always => (set_mode, set_uid, set_gid),
            Stamps::OnChange => {
                let now = fs::fstat(&inode)?;
                let is_new_mode = Mode::from_raw_mode(mode) != Mode::from_raw_mode(now.st_mode);
                (set_mode && is_new_mode, set_uid && uid != now.st_uid, set_gid && gid != now.st_gid)
            }
        };
        if set_uid || set_gid {
            let (uid, gid) = (set_uid.then(|| Uid::from_raw(uid)), set_gid.then(|| Gid::from_raw(gid)));
            fs::chownat(&inode, c"", uid, gid, AtFlags::EMPTY_PATH)?;
        }
        if set_mode {
            fs::chmod(format!("/proc/self/fd/{}", inode.as_raw_fd()), Mode::from_raw_mode(mode))?;
        }
        if set_size {
            fs::ftruncate(self.open_node(node, OFlags::WRONLY)?, size)?;
        }
        if set_atime || set_mtime {
            let time = |set, now, seconds: u64, nanoseconds: u32| match (set, now) {
                (false, _) => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
                (true, true) => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW },
                (true, false) => Timespec {
                    tv_sec: seconds as i64 - self.settings.skew_seconds,
                    tv_nsec: nanoseconds.into(),
                },
            };
            let last_access = time(set_atime, atime_now, atime, atime_ns);
            let last_modification = time(set_mtime, mtime_now, mtime, mtime_ns);
            fs::utimensat(&inode, c"", &Timestamps { last_access, last_modification }, AtFlags::EMPTY_PATH)?;
        }
        self.attributes(&inode)
    }

    /// Read, write and readdir, which share their arguments.
    fn transfer(&mut self, operation: Operation, node: u64, mut arguments: Arguments<'_>) -> Result<Vec<u8>> {
        let file = self.open.get(&arguments.u64()).ok_or(Errno::BADF)?;
        let (offset, size) = (arguments.u64(), arguments.u32() as usize);
        let mut buffer = Vec::with_capacity(size);
        match operation {
            Operation::Write => {
                Ok(wire::pack(&[], &[rustix::io::pwrite(file, arguments.skip(20).0, offset)? as u32, 0]))
            }
            Operation::Read => {
                rustix::io::pread(file, rustix::buffer::spare_capacity(&mut buffer), offset).map(|_| buffer)
            }
            _ => {
                self.listed.insert(node);
                fs::seek(file, SeekFrom::Start(offset))?;
                let (mut entries, mut listing) = (RawDir::new(file, buffer.spare_capacity_mut()), Vec::new());
                while let Some(entry) = entries.next().transpose()? {
                    let hidden = self.settings.unknown_types || entry.file_type() == FileType::Unknown;
                    let kind = if hidden { 0 } else { entry.file_type().as_raw_mode() >> 12 };
                    let name = entry.file_name().to_bytes();
                    if !wire::push_entry(
                        &mut listing,
                        size,
                        entry.ino(),
                        entry.next_entry_cookie(),
                        kind,
                        name,
                    ) {
                        break;
                    }
                }
                Ok(listing)
            }
        }
    }
}

/// Makes a symbolic link, a directory or any other file, and gives its name.
fn create<'a>(operation: Operation, parent: &OwnedFd, mut arguments: Arguments<'a>) -> Result<&'a CStr> {
    if operation == Operation::Symlink {
        let name = arguments.name();
        return fs::symlinkat(arguments.name(), parent, name).map(|()| name);
    }
    let (mode, device) = (arguments.u32(), arguments.u32());
    if operation == Operation::Mkdir {
        let name = arguments.name();
        return fs::mkdirat(parent, name, Mode::from_raw_mode(mode)).map(|()| name);
    }
    let name = arguments.skip(8).name();
    fs::mknodat(parent, name, FileType::from_raw_mode(mode), Mode::from_raw_mode(mode), device.into())
        .map(|()| name)
}

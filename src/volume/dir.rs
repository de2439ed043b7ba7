//! Opening and reading one directory.

use std::ffi::{CStr, OsStr};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{Advice, Mode, OFlags};
use rustix::io::{Errno, Result, retry_on_intr};

use super::Control;

/// Opens a directory and nothing else: not a symlink to one, and not a FIFO or a device, which could block.
pub const ONLY_DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// The offset after the last entry on ext4, and on what exports it. It saves the read that returns nothing.
pub const END: u64 = i64::MAX as u64;

/// Opens a subdirectory for reading, so that reading leaves its atime alone if the kernel allows that.
pub fn open(parent: BorrowedFd, name: &CStr) -> Result<OwnedFd> {
    // Only the owner may ask for O_NOATIME. Once refused we ask after opening, which spares a second lookup.
    static REFUSED: AtomicBool = AtomicBool::new(false);
    let open = |flags| retry_on_intr(|| rustix::fs::openat(parent, name, flags, Mode::empty()));
    if !REFUSED.load(Relaxed) {
        match open(ONLY_DIRECTORY | OFlags::NOATIME) {
            Err(Errno::PERM) => REFUSED.store(true, Relaxed),
            result => return result,
        }
    }
    let fd = open(ONLY_DIRECTORY)?;
    let _ = rustix::fs::fcntl_setfl(&fd, OFlags::NOATIME);
    Ok(fd)
}

/// Drops a listing from an NFS client's cache. The kubelet's own listing brings it every entry's attributes.
/// If it found ours instead, each of its stats would cost a request.
pub fn forget(dir: BorrowedFd) {
    let _ = rustix::fs::fadvise(dir, 0, None, Advice::DontNeed);
}

/// The path of `name` in the directory at the relative path `dir`.
pub fn join(dir: &Path, name: &CStr) -> Box<Path> {
    let slash = usize::from(!dir.as_os_str().is_empty());
    let mut path = PathBuf::with_capacity(dir.as_os_str().len() + slash + name.count_bytes());
    path.push(dir);
    path.push(OsStr::from_bytes(name.to_bytes()));
    path.into()
}

/// The entries that one `getdents64` returned.
///
/// rustix's `RawDir` reads again by itself and cannot be iterated twice. A census must count and
/// ration each read, and looks at the entries only once it holds its lock.
pub struct Batch {
    buffer: Vec<u8>,
    /// The bytes of entries that were skipped.
    skipped: usize,
    filled: usize,
}

impl Batch {
    pub fn new() -> Self {
        Self { buffer: vec![0; 32 << 10], skipped: 0, filled: 0 }
    }

    /// Makes later reads ask for at least `bytes`.
    pub fn widen(&mut self, bytes: usize) {
        if self.buffer.len() < bytes {
            // A new allocation takes no memory until a long directory fills it.
            *self = Self { buffer: vec![0; bytes], skipped: 0, filled: 0 };
        }
    }

    /// Whether the directory has nothing after these entries.
    pub fn is_last(&self) -> bool {
        self.entries().last().is_none_or(|entry| entry.next() == END)
    }

    /// Replaces the entries with the next ones of `dir`.
    pub fn read(&mut self, dir: BorrowedFd, control: &Control) -> Result<()> {
        (self.skipped, self.filled) = (0, 0);
        control.proceed()?;
        let (buffer, capacity) = (self.buffer.as_mut_ptr(), self.buffer.len());
        let filled = retry_on_intr(|| {
            // SAFETY: the kernel writes at most `capacity` bytes to `buffer`.
            let filled = unsafe { libc::syscall(libc::SYS_getdents64, dir.as_raw_fd(), buffer, capacity) };
            usize::try_from(filled)
                .map_err(|_| Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO))
        });
        control.count_read();
        self.filled = filled?;
        Ok(())
    }

    /// Reads a newly opened `dir` until it has entries beyond the first `count`, or has ended.
    pub fn read_after(&mut self, mut count: u64, dir: BorrowedFd, control: &Control) -> Result<()> {
        loop {
            self.read(dir, control)?;
            let mut bytes = 0;
            for entry in self.entries().take(count as usize) {
                bytes += entry.0.len();
                count -= 1;
            }
            self.skipped = bytes;
            if self.filled == 0 || self.skipped < self.filled {
                return Ok(());
            }
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let mut rest = &self.buffer[self.skipped..self.filled];
        std::iter::from_fn(move || {
            let length = u16::from_ne_bytes(*rest.get(Entry::LENGTH..)?.first_chunk()?);
            let record;
            (record, rest) = rest.split_at(length.into());
            Some(Entry(record))
        })
    }
}

/// A `struct linux_dirent64`.
#[derive(Clone, Copy)]
pub struct Entry<'a>(&'a [u8]);

impl<'a> Entry<'a> {
    const INODE: usize = 0;
    const NEXT: usize = 8;
    const LENGTH: usize = 16;
    const TYPE: usize = 18;
    const NAME: usize = 19;

    pub fn name(self) -> &'a CStr {
        CStr::from_bytes_until_nul(&self.0[Self::NAME..]).expect("the kernel ends each name")
    }

    pub fn inode(self) -> u64 {
        self.number(Self::INODE)
    }

    /// Whether this is `.` or `..`.
    pub fn is_dot(self) -> bool {
        matches!(self.0[Self::NAME..], [b'.', 0, ..] | [b'.', b'.', 0, ..])
    }

    /// `None` on a filesystem that does not say.
    pub fn is_dir(self) -> Option<bool> {
        let kind = self.0[Self::TYPE];
        (kind != libc::DT_UNKNOWN).then_some(kind == libc::DT_DIR)
    }

    /// The offset at which the directory goes on after this entry.
    pub fn next(self) -> u64 {
        self.number(Self::NEXT)
    }

    fn number(self, at: usize) -> u64 {
        u64::from_ne_bytes(*self.0[at..].first_chunk().expect("a record has a whole header"))
    }
}

//! The server behind `lab::CloudDisk`: a FUSE filesystem that is one file.
//!
//! Its arguments are the descriptors of `/dev/fuse` and the image, the latency in microseconds, and the
//! operations a second. One thread does each read or write at once, and holds the reply until it is due.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// The most that counts as one operation, as on Amazon's EBS. No request is larger.
const OPERATION_BYTES: u32 = 256 << 10;

/// A disk that has been idle may catch up on this much of its allowance.
const BURST: Duration = Duration::from_millis(50);

/// Opcodes and layouts are those of FUSE 7.31, in `linux/fuse.h`.
const FORGET: u32 = 2;
const GETATTR: u32 = 3;
const OPEN: u32 = 14;
const READ: u32 = 15;
const WRITE: u32 = 16;
const STATFS: u32 = 17;
const INIT: u32 = 26;
const HEADER_BYTES: usize = 40;
const WRITE_ARGUMENT_BYTES: usize = 40;

fn main() -> Result<()> {
    let numbers: Vec<u32> = std::env::args().skip(1).map(|it| it.parse()).collect::<Result<_, _>>()?;
    let [fuse, image, microseconds, iops] = numbers[..] else { bail!("only lab::CloudDisk runs this") };
    // SAFETY: the parent passed both descriptors for this process to own.
    let [mut fuse, image] = [fuse, image].map(|fd| unsafe { File::from_raw_fd(fd as RawFd) });
    rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1000))?;
    let (latency, spacing) = (Duration::from_micros(microseconds.into()), Duration::from_secs(1) / iops);

    let mut buffer = vec![0; OPERATION_BYTES as usize + 4096];
    let mut delayed: VecDeque<(Instant, Vec<u8>)> = VecDeque::new();
    let mut turn = Instant::now();
    loop {
        while let Some((due, reply)) = delayed.front()
            && *due <= Instant::now()
        {
            // This fails only if the kernel no longer wants the reply.
            let _ = fuse.write(reply);
            delayed.pop_front();
        }
        let timeout = delayed.front().map(|(due, _)| due.saturating_duration_since(Instant::now()));
        let timeout = timeout.map(Timespec::try_from).transpose()?;
        if poll(&mut [PollFd::new(&fuse, PollFlags::IN)], timeout.as_ref())? == 0 {
            continue;
        }
        let request = match fuse.read(&mut buffer) {
            Ok(length) => &buffer[..length],
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => return Ok(()),
            Err(_) => continue,
        };
        let (now, opcode) = (Instant::now(), u32::from_ne_bytes(field(request, 4)));
        let reply = reply(request, answer(opcode, &request[HEADER_BYTES..], &image)?);
        match opcode {
            FORGET => {}
            READ | WRITE => {
                turn = turn.max(now - BURST) + spacing;
                delayed.push_back((turn.max(now) + latency, reply));
            }
            _ => drop(fuse.write(&reply)),
        }
    }
}

/// The body of the reply, or `None` for a request that the kernel can do without.
fn answer(opcode: u32, arguments: &[u8], image: &File) -> Result<Option<Vec<u8>>> {
    let offset = || u64::from_ne_bytes(field(arguments, 8));
    let size = || u32::from_ne_bytes(field(arguments, 16));
    Ok(Some(match opcode {
        INIT => {
            // Big writes, asynchronous direct I/O, and a limit on pages of our choosing.
            let flags = 1 << 5 | 1 << 15 | 1 << 22;
            let (in_flight, pages) = (256 << 16 | 256, OPERATION_BYTES / 4096);
            pack(&[], &[7, 31, 0, flags, in_flight, OPERATION_BYTES, 1, pages, 0, 0, 0, 0, 0, 0, 0, 0])
        }
        GETATTR => {
            let (valid_seconds, bytes) = (86_400, image.metadata()?.len());
            let mode = libc::S_IFREG | 0o600;
            pack(&[valid_seconds, 0, 1, bytes, bytes / 512, 0, 0, 0], &[0, 0, 0, mode, 1, 0, 0, 0, 4096, 0])
        }
        OPEN => pack(&[0], &[0, 0]),
        STATFS => vec![0; 80],
        READ => {
            let mut data = vec![0; size() as usize];
            let length = image.read_at(&mut data, offset())?;
            data.truncate(length);
            data
        }
        WRITE => {
            image.write_all_at(&arguments[WRITE_ARGUMENT_BYTES..], offset())?;
            pack(&[], &[size(), 0])
        }
        _ => return Ok(None),
    }))
}

fn reply(request: &[u8], body: Option<Vec<u8>>) -> Vec<u8> {
    let error = if body.is_some() { 0 } else { -libc::ENOSYS };
    let body = body.unwrap_or_default();
    let id = &request[8..16];
    [&pack(&[], &[16 + body.len() as u32, error as u32]), id, &body].concat()
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    *bytes[at..].first_chunk().expect("the request is whole")
}

fn pack(wide: &[u64], narrow: &[u32]) -> Vec<u8> {
    let wide = wide.iter().flat_map(|field| field.to_ne_bytes());
    wide.chain(narrow.iter().flat_map(|field| field.to_ne_bytes())).collect()
}

//! The seccomp filter: a list of the calls that the agent and journalctl may make.
//!
//! Every other call fails with ENOSYS, so one that a later kernel adds is refused too, and a C library that
//! tries it falls back on an older one.

use std::collections::BTreeMap;

use libc::*;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

#[rustfmt::skip]
const ALLOWED: &[c_long] = &[
    // Looking at files.
    SYS_getdents64, SYS_statx, SYS_newfstatat, SYS_fstat, SYS_statfs, SYS_fstatfs, SYS_readlinkat,
    SYS_faccessat, SYS_faccessat2, SYS_getcwd, SYS_inotify_init1, SYS_inotify_add_watch, SYS_inotify_rm_watch,
    // Dropping a listing from the cache.
    SYS_fadvise64,
    // Descriptors that are already open.
    SYS_read, SYS_readv, SYS_pread64, SYS_write, SYS_writev, SYS_lseek, SYS_close, SYS_close_range, SYS_fcntl,
    SYS_dup, SYS_dup3, SYS_pipe2, SYS_eventfd2, SYS_ppoll, SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl,
    SYS_epoll_pwait, SYS_epoll_pwait2, SYS_timerfd_create, SYS_timerfd_settime, SYS_signalfd4,
    // The network. `socket` decides which kinds there are.
    SYS_connect, SYS_bind, SYS_listen, SYS_accept4, SYS_shutdown, SYS_getsockname, SYS_getpeername,
    SYS_getsockopt, SYS_setsockopt, SYS_sendto, SYS_sendmsg, SYS_sendmmsg, SYS_recvfrom, SYS_recvmsg,
    // Memory.
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise,
    // Threads, signals and journalctl.
    SYS_futex, SYS_set_robust_list, SYS_set_tid_address, SYS_rseq, SYS_sched_yield, SYS_sched_getaffinity,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall, SYS_prctl,
    SYS_execve, SYS_wait4, SYS_waitid, SYS_kill, SYS_tgkill, SYS_exit, SYS_exit_group,
    // Time, and facts about itself.
    SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep, SYS_nanosleep, SYS_gettimeofday, SYS_getrandom,
    SYS_getpid, SYS_getppid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getgroups,
    SYS_getrusage, SYS_uname, SYS_sysinfo,
];

/// Older forms of the above, which later architectures lack.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const LEGACY: &[c_long] = &[
    SYS_stat, SYS_lstat, SYS_access, SYS_readlink, SYS_poll, SYS_epoll_wait, SYS_dup2, SYS_arch_prctl,
];
#[cfg(not(target_arch = "x86_64"))]
const LEGACY: &[c_long] = &[];

const WRITING: c_int = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC;

const NAMESPACES: c_int =
    CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET;

/// The bits of a socket's type that are not flags.
const SOCKET_TYPE: c_int = 0xf;

/// Installs the filter. Returns false on a kernel or an architecture that cannot have it.
pub fn restrict(landlock: bool) -> Result<bool, seccompiler::Error> {
    let Ok(arch) = std::env::consts::ARCH.try_into() else { return Ok(false) };
    let refuse = SeccompAction::Errno(ENOSYS as u32);
    let filter = SeccompFilter::new(rules(landlock)?, refuse, SeccompAction::Allow, arch)?;
    match seccompiler::apply_filter(&BpfProgram::try_from(filter)?) {
        Err(seccompiler::Error::Seccomp(error)) if matches!(error.raw_os_error(), Some(ENOSYS | EINVAL)) => {
            Ok(false)
        }
        result => result.map(|()| true),
    }
}

fn rules(landlock: bool) -> Result<BTreeMap<c_long, Vec<SeccompRule>>, BackendError> {
    let mut rules: BTreeMap<_, _> = ALLOWED.iter().chain(LEGACY).map(|call| (*call, Vec::new())).collect();
    // Its flags are behind a pointer, which a filter cannot follow. The walker can do without it.
    if landlock {
        rules.insert(SYS_openat2, Vec::new());
    }
    // Allows a call when each of these arguments, under its mask, has its value.
    let mut allow = |call, arguments: &[(u8, c_int, c_int)]| {
        let conditions = arguments.iter().map(|&(index, mask, value)| {
            let compare = SeccompCmpOp::MaskedEq(u64::from(mask as u32));
            SeccompCondition::new(index, SeccompCmpArgLen::Dword, compare, u64::from(value as u32))
        });
        rules.entry(call).or_default().push(SeccompRule::new(conditions.collect::<Result<_, _>>()?)?);
        Ok::<_, BackendError>(())
    };
    allow(SYS_openat, &[(2, WRITING, 0)])?;
    #[cfg(target_arch = "x86_64")]
    allow(SYS_open, &[(1, WRITING, 0)])?;
    allow(SYS_clone, &[(0, NAMESPACES, 0)])?;
    allow(SYS_prlimit64, &[(0, !0, 0)])?;
    // Other requests can set a directory's flags or delete a btrfs subvolume.
    for request in [FIONBIO, FIONREAD, FIOCLEX, TCGETS, TIOCGWINSZ] {
        allow(SYS_ioctl, &[(1, !0, request as c_int)])?;
    }
    for family in [AF_INET, AF_INET6] {
        for kind in [SOCK_STREAM, SOCK_DGRAM] {
            allow(SYS_socket, &[(0, !0, family), (1, SOCKET_TYPE, kind)])?;
        }
    }
    // One of a datagram pair could still send to any socket by its path.
    for kind in [SOCK_STREAM, SOCK_SEQPACKET] {
        allow(SYS_socketpair, &[(0, !0, AF_UNIX), (1, SOCKET_TYPE, kind)])?;
    }
    Ok(rules)
}

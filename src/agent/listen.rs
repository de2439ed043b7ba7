//! The socket that the agent serves HTTP on.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use anyhow::Context;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

/// The standard library's choice, and far more than scrapes and probes need.
const BACKLOG: i32 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listen {
    /// This port of every address, IPv4 and IPv6.
    Port(u16),
    Address(SocketAddr),
}

impl Listen {
    pub(super) fn bind(self) -> anyhow::Result<TcpListener> {
        let listener = match self {
            Self::Port(port) => {
                every_address(port).with_context(|| format!("cannot listen on port {port}"))?
            }
            Self::Address(address) => {
                TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?
            }
        };
        listener.set_nonblocking(true)?;
        Ok(listener)
    }
}

fn every_address(port: u16) -> io::Result<TcpListener> {
    match both_families(port) {
        Ok(listener) => Ok(listener),
        // The port may be free for IPv4 alone, but probes over IPv6 would then reach another program.
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(error),
        // IPv6 is turned off in the kernel, or forbidden.
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)),
    }
}

fn both_families(port: u16) -> io::Result<TcpListener> {
    let socket =
        rustix::net::socket_with(AddressFamily::INET6, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    // Left alone, this follows the sysctl `net.ipv6.bindv6only`.
    sockopt::set_ipv6_v6only(&socket, false)?;
    // A restarted agent must not wait for the last one's connections to time out.
    sockopt::set_socket_reuseaddr(&socket, true)?;
    rustix::net::bind(&socket, &SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)))?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}

#[cfg(test)]
mod tests {
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
        SeccompRule,
    };

    use super::*;

    /// Makes this thread's kernel answer as one booted with `ipv6.disable=1`.
    fn remove_ipv6() -> anyhow::Result<()> {
        let is_ipv6 =
            SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, libc::AF_INET6 as u64)?;
        let rules = [(libc::SYS_socket, vec![SeccompRule::new(vec![is_ipv6])?])].into();
        let refuse = SeccompAction::Errno(libc::EAFNOSUPPORT as u32);
        let filter =
            SeccompFilter::new(rules, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?;
        Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
    }

    #[test]
    fn a_kernel_without_ipv6_is_served_over_ipv4() {
        let bind = || remove_ipv6().and_then(|()| Listen::Port(0).bind());
        let listener = std::thread::spawn(bind).join().unwrap().unwrap();
        assert_eq!(listener.local_addr().unwrap().ip(), Ipv4Addr::UNSPECIFIED);
    }
}

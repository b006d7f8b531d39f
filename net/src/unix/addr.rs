//! Converts between std's Unix addresses and the ones that system calls take.

use std::ffi::OsStr;
use std::io;
#[cfg(target_os = "linux")]
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::SocketAddr;
use std::path::Path;

use rustix::net::{SocketAddrAny, SocketAddrUnix};
use socket2::SockAddr;

pub(super) fn to_raw(addr: &SocketAddr) -> io::Result<SocketAddrUnix> {
    #[cfg(target_os = "linux")]
    if let Some(name) = addr.as_abstract_name() {
        return Ok(SocketAddrUnix::new_abstract_name(name)?);
    }
    Ok(SocketAddrUnix::new(path(addr)?)?)
}

/// The address for a call through libc, where a library that is loaded with `LD_PRELOAD` can step in.
pub(super) fn to_libc(addr: &SocketAddr) -> io::Result<SockAddr> {
    #[cfg(target_os = "linux")]
    if let Some(name) = addr.as_abstract_name() {
        return SockAddr::unix(OsStr::from_bytes(&[&[0], name].concat()));
    }
    SockAddr::unix(path(addr)?)
}

fn path(addr: &SocketAddr) -> io::Result<&Path> {
    let unnamed = || io::Error::new(io::ErrorKind::InvalidInput, "the address is unnamed");
    addr.as_pathname().ok_or_else(unnamed)
}

/// The sender of a datagram. One whose path is too long for std to express counts as unnamed, since
/// an error would lose its datagram.
pub(super) fn from_raw(addr: Option<SocketAddrAny>) -> io::Result<SocketAddr> {
    // std has no constructor for an unnamed address, but makes one of an empty path.
    addr.and_then(named).map_or_else(|| SocketAddr::from_pathname(""), Ok)
}

fn named(addr: SocketAddrAny) -> Option<SocketAddr> {
    let addr = SocketAddrUnix::try_from(addr).ok()?;
    #[cfg(target_os = "linux")]
    if let Some(name) = addr.abstract_name() {
        return SocketAddr::from_abstract_name(name).ok();
    }
    SocketAddr::from_pathname(OsStr::from_bytes(addr.path_bytes()?)).ok()
}

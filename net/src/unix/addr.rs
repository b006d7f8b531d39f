//! Converts between std's Unix addresses and the ones that system calls take.

use std::ffi::OsStr;
use std::io;
#[cfg(target_os = "linux")]
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::SocketAddr;

use rustix::net::{SocketAddrAny, SocketAddrUnix};

pub(super) fn to_raw(addr: &SocketAddr) -> io::Result<SocketAddrUnix> {
    #[cfg(target_os = "linux")]
    if let Some(name) = addr.as_abstract_name() {
        return Ok(SocketAddrUnix::new_abstract_name(name)?);
    }
    match addr.as_pathname() {
        Some(path) => Ok(SocketAddrUnix::new(path)?),
        None => Err(io::Error::new(io::ErrorKind::InvalidInput, "the address is unnamed")),
    }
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

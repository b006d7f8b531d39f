//! What a server allows each client. `Server`'s methods explain each limit.

use std::io::{self, ErrorKind};
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) max_head_size: usize,
    pub(crate) max_body_size: u64,
    pub(crate) max_streams: u32,
    pub(crate) head_timeout: Duration,
    pub(crate) idle_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_head_size: 32 << 10,
            max_body_size: 2 << 20,
            max_streams: 100,
            head_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(60),
        }
    }
}

impl Limits {
    /// Refuses limits that no request could keep.
    pub(crate) fn check(&self) -> io::Result<()> {
        let fault = if self.max_head_size == 0 {
            "a server's max_head_size must be at least 1"
        } else if self.max_streams == 0 {
            "a server's max_streams must be at least 1"
        } else if self.head_timeout.is_zero() {
            "a server's head_timeout cannot be zero; use Duration::MAX for no timeout"
        } else if self.idle_timeout.is_zero() {
            "a server's idle_timeout cannot be zero; use Duration::MAX for no timeout"
        } else {
            return Ok(());
        };
        Err(io::Error::new(ErrorKind::InvalidInput, fault))
    }
}

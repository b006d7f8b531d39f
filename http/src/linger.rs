//! Closing a connection without losing the end of its last response.
//!
//! A socket that is closed with input unread, or that gets input afterwards, resets its connection. That
//! throws away whatever the client has yet to receive.

use std::io;
use std::time::Duration;

use withy_runtime::time;

use crate::transport::Transport;

/// How often to look at whether the client has taken more.
const LOOK: Duration = Duration::from_millis(100);

/// How long to wait for a client that has all of the output, and has not closed.
#[derive(Clone, Copy)]
pub(crate) struct Linger {
    /// It has had its time once it has sent nothing for this long.
    pub(crate) quiet: Duration,
    pub(crate) most: Duration,
}

impl Linger {
    /// For a client that may have sent another request.
    pub(crate) const BRIEF: Self = Self { quiet: LOOK, ..Self::FULL };
    /// For a client that is in the middle of a request, and may read only when it has sent all of it.
    pub(crate) const FULL: Self =
        Self { quiet: Duration::from_secs(2), most: Duration::from_secs(2) };

    /// Ends the output, and throws input away while the client takes that. It gives up on a client that
    /// takes nothing for `patience`.
    #[inline(never)]
    pub(crate) fn close(self, transport: &Transport, patience: Duration) -> io::Result<()> {
        transport.finish_sending()?;
        let (socket, mut discarded) = (&transport.socket, vec![0; 16 << 10]);
        let (mut heard_at, mut taken_at, mut in_transit) = (time::now(), time::now(), usize::MAX);
        loop {
            let read = socket.read_within(Some(LOOK), &mut discarded)?;
            let now = time::now();
            match read {
                Some(0) => return Ok(()),
                Some(_) => heard_at = now,
                None => {}
            }
            if std::mem::replace(&mut in_transit, socket.unacknowledged()) > in_transit {
                taken_at = now;
            }
            let is_over = match in_transit {
                0 => now - heard_at >= self.quiet || now - taken_at >= self.most,
                _ => now - taken_at >= patience,
            };
            if is_over {
                return Ok(());
            }
        }
    }
}

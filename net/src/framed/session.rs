//! One connection of [`serve`](super::serve): requests and replies, and then an end that loses no reply.

use std::io;
use std::time::{Duration, Instant};

use withy_runtime::{CancelToken, Cancelled, time, with_timeout};

use super::Framed;
use crate::server::{Listener, Seal};
use crate::sys;
use crate::trace::step;

/// How long a client must have sent nothing before its connection is closed.
const QUIET: Duration = Duration::from_millis(100);
/// How long a client whose request was refused gets to take its earlier replies.
const AFTER_REFUSAL: Duration = Duration::from_secs(1);

/// Serves `framed` to its end. Once `draining` is cancelled, it takes the requests that have arrived,
/// for `catch_up` at most.
pub(super) fn run<L: Listener>(
    mut framed: Framed<L::Stream>,
    draining: &CancelToken,
    catch_up: Duration,
    logic: impl Fn(Vec<u8>) -> io::Result<Vec<u8>>,
) -> io::Result<()> {
    let result = answer_all::<L>(&mut framed, draining, catch_up, logic);
    // The connection is over either way, so a failure to hang up changes nothing.
    let hang_up = || drop(L::hang_up(Seal::NEW, framed.get_ref(), QUIET));
    match &result {
        Ok(()) if draining.is_cancelled() => hang_up(),
        // A client that ran into the I/O timeout has had its time.
        Err(error) if !sys::is_timeout(error) => with_timeout(AFTER_REFUSAL, hang_up),
        _ => {}
    }
    result
}

fn answer_all<L: Listener>(
    framed: &mut Framed<L::Stream>,
    draining: &CancelToken,
    catch_up: Duration,
    logic: impl Fn(Vec<u8>) -> io::Result<Vec<u8>>,
) -> io::Result<()> {
    let mut draining_since: Option<Instant> = None;
    loop {
        if draining.is_cancelled() {
            let now = time::now();
            let is_late = now - *draining_since.get_or_insert(now) >= catch_up;
            if !framed.has_begun_frame() && (is_late || !L::has_input(Seal::NEW, framed.get_ref()))
            {
                return Ok(());
            }
        }
        match draining.run(|| framed.wait_for_frame()) {
            Ok(true) => {}
            Ok(false) => return Ok(()),
            // A cancelled read may leave input behind, so the check above decides.
            Err(error) if draining.is_cancelled() && Cancelled::from_io(&error).is_some() => {
                continue;
            }
            Err(error) => return Err(error),
        }
        let reply = logic(framed.finish_frame()?)?;
        framed.write_frame(&reply)?;
        step!("reply of {} bytes", reply.len());
    }
}

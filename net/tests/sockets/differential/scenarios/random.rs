//! A random sequence of calls on the two ends of a pair.
//!
//! Loopback may deliver a packet after the call that sent it has returned. So that results depend on
//! the seed alone, each call that sends one is followed by a wait for its arrival.

use std::io;
use std::net::Shutdown;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::io::ioctl_fionread;
use rustix::net::{AddressFamily, SocketType, sockopt};
use withy_harness::wait_until;

use super::{End, Notes};
use crate::fixtures::{reports, wait_for};

pub fn calls<S: End>(notes: &mut Notes, seed: u64) -> io::Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut ends: [S; 2] = S::pair()?.into();
    let is_local = rustix::net::getsockname(&ends[0])?.address_family() != AddressFamily::INET;
    let is_stream = sockopt::socket_type(&ends[0])? == SocketType::STREAM;
    let is_tcp = is_stream && !is_local;
    for end in &ends {
        let timeout = Some(Duration::from_micros(100));
        end.set_timeouts(timeout, timeout)?;
        end.set_nonblocking(random.bool())?;
    }

    for _ in 0..60 {
        if random.bool() {
            ends.reverse();
        }
        let [end, peer] = &ends;
        let mut buf = vec![random.u8(..); [0, 1, 5, 40][random.usize(..4)]];
        match random.u8(..32) {
            // Only the arrival of a UDP datagram in an empty queue can be seen.
            0..12 if !is_local && !is_stream && reports(peer, PollFlags::IN) => {}
            0..12 => {
                let before = ioctl_fionread(peer)?;
                let result = end.put(&buf);
                match result {
                    Ok(sent) if is_tcp => wait_until("the bytes arrive", || {
                        ioctl_fionread(peer).unwrap() == before + sent as u64
                    }),
                    Ok(_) if !is_local => wait_for(peer, PollFlags::IN),
                    _ => {}
                }
                notes.result(result);
            }
            12..21 => notes.result(end.receive(buf.len())),
            21..24 => notes.result(end.peek(&mut buf).map(|len| buf[..len].to_vec())),
            24..27 => notes.result(end.set_nonblocking(random.u8(..4) > 0)),
            27 => notes.result(end.take_error()),
            28 => ends[0] = end.try_clone()?,
            29 => {
                let [end, peer] = ends;
                ends = [S::from(end.into()), peer];
                // Windows does not tell the mode, so it has to be set again.
                if cfg!(windows) {
                    ends[0].set_nonblocking(random.bool())?;
                }
            }
            30 if is_tcp => {
                // Whether a second one fails depends on when the last acknowledgement arrives.
                let _ = end.shutdown(Shutdown::Write);
                #[cfg(unix)]
                wait_for(peer, PollFlags::RDHUP);
                // Windows tells of the end only once nothing is left before it.
                #[cfg(windows)]
                if ioctl_fionread(peer)? == 0 {
                    wait_for(peer, PollFlags::HUP);
                }
            }
            30 => {
                let how = [Shutdown::Read, Shutdown::Write, Shutdown::Both][random.usize(..3)];
                notes.result(end.shutdown(how));
            }
            _ => notes.result(end.set_timeouts(Some(Duration::ZERO), None)),
        }
    }
    Ok(())
}

//! The scheduler. Start with [`worker`], which holds the loop.
//!
//! ```text
//!         spawn, wake                      resume
//!    ───────────────────▶  ready deque  ───────────▶  task (a coroutine)
//!                             ▲   ▲                      │ yields
//!                             │   └──────── Yield ◀──────┤
//!      socket is ready        │                          │
//!    poller ──▶ recv_wait ────┤◀─────────── Recv(sock) ◀─┤
//!           └─▶ send_wait ────┤◀─────────── Send(sock) ◀─┤
//!    timers, other threads ───┘◀─────────── Park ◀───────┘
//! ```
//!
//! A task is a [`Header`], which any thread may hold, and once it has started also a [`Fiber`], which
//! never leaves its worker. Any wait may end early, so whoever waits checks again.

mod caller;
mod chores;
mod context;
mod fiber;
mod gather;
mod guests;
mod header;
mod latch;
mod mailbox;
#[cfg(all(test, withy_loom))]
mod models;
mod overflow;
mod parker;
mod placement;
mod poller;
mod prefetch;
mod roster;
mod sockets;
mod source;
mod spares;
mod status;
mod team;
mod timers;
mod trigger;
mod wake;
mod worker;

pub(crate) use self::caller::{Caller, with_worker};
pub(crate) use self::context::{Local, Region};
pub(crate) use self::fiber::Fiber;
pub(crate) use self::gather::earlier;
pub(crate) use self::guests::evict;
pub use self::header::TaskId;
pub(crate) use self::header::{Body, Header, Role, Runnable};
pub(crate) use self::latch::{Latch, Reason, Watcher};
pub(crate) use self::overflow::report_overflows;
pub(crate) use self::parker::poll;
pub(crate) use self::placement::Unstarted;
pub(crate) use self::sockets::Direction;
pub(crate) use self::source::Source;
pub(crate) use self::status::{Activity, Cause, DIAGNOSTICS, Status, Waiting};
pub(crate) use self::team::{Member, PoolJob, Team};
pub(crate) use self::worker::{Kit, Worker};

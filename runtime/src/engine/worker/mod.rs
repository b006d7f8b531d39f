//! The scheduler. Start with [`run`], which holds the loop.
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
//! Only this folder and those of the options see a `Worker` or a `Fiber`. Other code calls [`current`]
//! for the caller's own, and uses [`Shared`] for the rest. Any wait may end early, so whoever waits
//! checks again.

mod census;
mod chores;
mod clock;
pub(crate) mod current;
mod dead_pages;
mod fiber;
mod key;
mod load;
mod mail;
mod pace;
mod placed;
mod placement;
mod prefetch;
mod quick_joins;
mod ready;
mod run;
mod seat;
mod shared;
mod shutdown;
mod stacks;
mod task_table;
mod timers;

pub(crate) use self::census::{Census, Sighting};
pub(crate) use self::fiber::{Fiber, RUNNING, Request, Unstarted, Wait};
pub(crate) use self::key::{Address, Key};
pub(crate) use self::mail::{Message, mailbox};
pub(crate) use self::placement::{place, place_at};
pub(crate) use self::run::Worker;
pub(crate) use self::seat::Seat;
pub(crate) use self::shared::{Counts, OutsideWork, PoolJob, Remote, Settings, Shared};
pub(crate) use self::shutdown::Hold;

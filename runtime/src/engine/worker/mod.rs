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
//! Code outside this folder never sees a `Worker` or a `Fiber`. It calls [`current`] for the caller's
//! own, and uses [`Shared`] for the rest. Any wait may end early, so whoever waits checks again.

mod clock;
mod gate;
mod key;
mod load;
mod pace;
mod quick_joins;
mod shutdown;
mod timers;

mod trail;

mod fiber;

mod placed;
mod task_table;

mod fibers;
mod mail;
mod ready;

mod shared;

mod chores;
mod left_behind;
mod moving;
mod placement;
mod round;

mod run;

mod seat;

pub(crate) mod current;

mod hand_off;

pub(crate) use self::fiber::{Request, Wait};
pub(crate) use self::hand_off::{HandOff, Spares};
pub(crate) use self::mail::{Census, Message, Sighting};
pub(crate) use self::placed::Unstarted;
pub(crate) use self::placement::place;
pub(crate) use self::seat::Seat;
pub(crate) use self::shared::{Counts, PoolJob, Remote, Settings, Shared};
pub(crate) use self::shutdown::Hold;

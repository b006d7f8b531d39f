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
//! Code outside this folder never sees a `Worker` or a `Fiber`. It calls [`current`] for the caller's
//! own, and uses [`Shared`] for the rest. Any wait may end early, so whoever waits checks again.

mod clock;
mod gate;
mod key;
mod load;
mod pace;
mod quick_joins;
mod shutdown;

mod trail;

mod fiber;

mod placed;
mod roster;

mod fibers;
mod message;
mod ready;

mod shared;

mod chores;
mod left_behind;
mod moving;
mod placement;
mod round;

mod worker;

mod seat;

pub(crate) mod current;

mod hand_off;

pub(crate) use self::fiber::{Request, Wait};
pub(crate) use self::hand_off::{HandOff, Spares};
pub(crate) use self::message::{Census, Message, Sighting};
pub(crate) use self::placed::Unstarted;
pub(crate) use self::placement::place;
pub(crate) use self::seat::Seat;
pub(crate) use self::shared::{Counts, PoolJob, Remote, Settings, Shared};
pub(crate) use self::shutdown::Hold;

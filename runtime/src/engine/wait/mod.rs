//! How the caller waits, be it a task or a plain thread, and the rules that every wait follows: it
//! fails in a cancelled region, and it spends budget.

mod thread;

mod suspend;

mod cancel;

mod budget;

mod latch;
mod park;

pub(crate) mod queue;

pub(crate) use self::budget::is_spent;
pub(crate) use self::budget::{admit_or_refuse, refuse};
pub use self::budget::{calls_past_budget, checkpoint, end_turn};
pub use self::budget::{spend_budget, spend_budget_regardless};
pub use self::cancel::{Cancelled, is_cancelled, shield, with_deadline, with_timeout};
pub(crate) use self::cancel::{
    Entered, Inheritance, Surroundings, admit, nearest_deadline, status, status_at, unwinding,
};
pub use self::latch::CancelToken;
pub(crate) use self::latch::{wait_for_latch, wait_for_latch_regardless, wait_passing_on};
pub(crate) use self::park::{park_for, park_regardless};
pub(crate) use self::suspend::{give_way, nudger, park, wait_for_any, wait_for_one, waker};

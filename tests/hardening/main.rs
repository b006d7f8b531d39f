//! The runtime in its corners: where two rare things meet.

mod closing;
mod inference;
mod panics;
mod scopes;
mod stealing;
mod teardown;

//! The runtime in its corners: where two rare things meet.

mod closing;
mod panics;
mod scopes;
mod stealing;
mod teardown;

//! The runtime in its corners: where two rare things meet.

mod closing;
mod scopes;
mod stealing;
mod teardown;

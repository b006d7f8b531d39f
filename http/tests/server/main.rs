//! The server, through the public API, with clients that the tests play by hand.

mod bodies;
mod client;
mod draining;
mod failures;
mod fixture;
mod frames;
mod http2;
mod identity;
mod leaving;
mod limits;
mod place;
mod requests;
mod tls;
mod tower;
mod upgrades;

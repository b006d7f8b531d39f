//! The server, through the public API, with clients that the tests play by hand.

mod blocking;
mod bodies;
mod client;
mod differential;
mod draining;
mod failures;
mod files;
mod fixture;
mod frames;
mod framing;
mod gathering;
mod http2;
mod identity;
mod idle;
mod leaving;
mod limits;
mod monitor;
mod oracle;
mod place;
mod requests;
mod slow_readers;
mod tls;
mod tower;
mod upgrades;

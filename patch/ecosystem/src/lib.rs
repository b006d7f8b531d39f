//! Makes a test of every Rust block in the page that needs this workspace's crates.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/web-service.md")]
mod web_service {}

//! Waiting on descriptors, through the public API.

mod closing;
mod descriptors;
mod files;
mod forks;
mod inference;
mod quirks;
mod retrying;
mod selector;

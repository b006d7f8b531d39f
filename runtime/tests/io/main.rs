//! Waiting on descriptors, through the public API.

mod closing;
mod descriptors;
mod inference;
mod retrying;
mod selector;

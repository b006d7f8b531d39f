//! Windows on x86-64.

pub(super) mod descriptor;
pub(super) mod memory;
pub(super) mod process;
pub(super) mod tcp;

pub(super) mod fault;
pub(super) mod own_poller;

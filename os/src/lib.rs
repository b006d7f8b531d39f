//! Signals, child processes and daemons for withy.

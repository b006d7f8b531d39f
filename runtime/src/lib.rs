//! The scheduler, tasks, locks and channels of withy.

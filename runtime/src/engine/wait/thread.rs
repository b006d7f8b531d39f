//! A plain thread's parker.

use std::sync::Arc;

use crate::engine::base::thread_local;
use crate::engine::wake::{Nudger, Parker};

thread_local! {
    static PARKER: Arc<Nudger> = Arc::default();
}

/// The destructor of another thread-local may get here after this one's, and is then given a stand-in.
#[cold]
pub(super) fn parker() -> Arc<Nudger> {
    PARKER.try_with(Arc::clone).unwrap_or_else(|_| Arc::new(Nudger(Arc::new(Parker::temporary()))))
}

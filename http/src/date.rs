//! The value of the `Date` header, which is formatted once a second on each thread.

use std::cell::Cell;
use std::time::{SystemTime, UNIX_EPOCH};

/// Such as `Sun, 06 Nov 1994 08:49:37 GMT`.
pub(crate) fn now() -> [u8; 29] {
    thread_local! {
        static LAST: Cell<(u64, [u8; 29])> = const { Cell::new((u64::MAX, [0; 29])) };
    }
    let now = SystemTime::now();
    let second = now.duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs());
    if LAST.get().0 != second {
        let text = httpdate::fmt_http_date(now.max(UNIX_EPOCH));
        LAST.set((second, text.as_bytes().try_into().expect("such a date has a fixed width")));
    }
    LAST.get().1
}

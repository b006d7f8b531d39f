//! Reading the standard input where it cannot be polled.
//!
//! A thread makes one read for each request. A caller that is cancelled leaves its request standing, and
//! the next caller gets the answer. The thread is not the pool's, whose jobs a runtime waits for.

use std::io::{self, Cursor, Read};
use std::sync::PoisonError;
use std::thread;

use crate::channel::{self, Receiver, Sender};
use crate::engine::shared_static;
use crate::sync::Mutex;

shared_static! {
    static READER: Mutex<Option<Reader>> = Mutex::new(None);
}

struct Reader {
    requests: Sender<()>,
    answers: Receiver<io::Result<Vec<u8>>>,
    has_asked: bool,
    unread: Cursor<Vec<u8>>,
}

impl Reader {
    fn start() -> io::Result<Self> {
        let ((requests, asked), (answer, answers)) = (channel::unbounded(), channel::unbounded());
        thread::Builder::new().name("withy-stdin".to_owned()).spawn(move || {
            while asked.recv().is_ok() {
                let mut bytes = vec![0; 8 << 10];
                let count = io::stdin().read(&mut bytes);
                let _ = answer.send(count.map(|count| bytes[..count].to_vec()));
            }
        })?;
        Ok(Self { requests, answers, has_asked: false, unread: Cursor::default() })
    }
}

pub(super) fn read(buf: &mut [u8]) -> io::Result<usize> {
    let mut reader = READER.lock_cancellable()?.unwrap_or_else(PoisonError::into_inner);
    let reader = match &mut *reader {
        Some(reader) => reader,
        none => none.insert(Reader::start()?),
    };
    let count = reader.unread.read(buf)?;
    if count > 0 || buf.is_empty() {
        return Ok(count);
    }
    if !std::mem::replace(&mut reader.has_asked, true) {
        reader.requests.send(()).expect("the thread never ends");
    }
    let answer = reader.answers.recv()?;
    reader.has_asked = false;
    reader.unread = Cursor::new(answer?);
    reader.unread.read(buf)
}

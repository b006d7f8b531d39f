//! A connection's bytes: its socket, and the TLS on it if there is any.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use withy_net::internal::Stream;
use withy_runtime::{block_on, checkpoint, with_timeout};

/// One task at a time may read it, while one other sends.
pub(crate) struct Transport {
    pub(crate) socket: Stream,
    pub(crate) tls: Option<Box<dyn Cipher>>,
}

/// One connection's TLS. Each call holds a thread's lock, so a `socket` that two tasks share must not wait.
pub(crate) trait Cipher: Send + Sync {
    fn is_handshaking(&self) -> bool;
    /// Whether `decrypt` has something to give.
    fn has_input(&self) -> bool;
    /// Reads once from `socket`, and gives how much came.
    fn receive(&self, socket: &mut dyn Read) -> io::Result<usize>;
    /// Gives what has been received, or fails with `WouldBlock`.
    fn decrypt(&self, buf: &mut [u8]) -> io::Result<usize>;
    /// Takes some of `bufs`, and keeps them for `transmit`.
    fn encrypt(&self, bufs: &[IoSlice<'_>]) -> io::Result<usize>;
    fn transmit(&self, socket: &mut dyn Write) -> io::Result<()>;
    /// Has `transmit` tell the client that the end is meant.
    fn say_goodbye(&self);
}

/// Reads from `socket` until `tls` has something to give.
pub(crate) fn decrypt(
    tls: &dyn Cipher,
    socket: &mut dyn Read,
    buf: &mut [u8],
) -> io::Result<usize> {
    loop {
        match tls.decrypt(buf) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => tls.receive(socket)?,
            result => return result,
        };
    }
}

/// Calls that wait.
impl Transport {
    pub(crate) fn shake_hands(&self) -> io::Result<()> {
        let Some(tls) = &self.tls else { return Ok(()) };
        while tls.is_handshaking() {
            let receive = |context: &mut Context<'_>| self.polled(context, |it| tls.receive(it));
            let received = block_on(poll_fn(receive))?;
            // After a failure, this sends the alert that says why.
            self.flush()?;
            if received? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }

    /// Reads, and gives `None` if nothing has come within `time`.
    #[inline]
    pub(crate) fn read_within(&self, time: Duration, buf: &mut [u8]) -> io::Result<Option<usize>> {
        if self.tls.is_none() {
            return self.socket.read_within(Some(time), buf);
        }
        match with_timeout(time, || block_on(poll_fn(|context| self.poll_read(context, buf)))) {
            Ok(read) => read.map(Some),
            Err(_) => Ok(checkpoint().map(|()| None)?),
        }
    }

    /// Takes some of `bufs`. They may not be on their way until [`flush`](Self::flush).
    #[inline]
    pub(crate) fn send(&self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        match (&self.tls, bufs) {
            (Some(tls), _) => self.flush().and_then(|()| tls.encrypt(bufs)),
            (None, [only]) => self.socket.send(only),
            (None, _) => self.socket.send_with(|| self.socket.try_send(bufs)),
        }
    }

    #[inline]
    pub(crate) fn flush(&self) -> io::Result<()> {
        let Some(tls) = &self.tls else { return Ok(()) };
        self.socket.send_with(|| tls.transmit(&mut Tried(&self.socket)))
    }

    /// Sends the end of the output.
    pub(crate) fn finish_sending(&self) -> io::Result<()> {
        self.tls.iter().for_each(|tls| tls.say_goodbye());
        self.flush()?;
        self.socket.finish_sending()
    }

    /// Whether input has arrived that has not been read.
    pub(crate) fn has_input(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.has_input()) || self.socket.has_input()
    }

    /// Tells a client of TLS that the close is meant, if there is room to. It does not wait.
    pub(crate) fn try_to_say_goodbye(&self) {
        if let Some(tls) = &self.tls {
            tls.say_goodbye();
            let _ = tls.transmit(&mut Tried(&self.socket));
        }
    }
}

/// Calls for futures under `block_on`.
impl Transport {
    pub(crate) fn poll_read(
        &self,
        context: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let Some(tls) = &self.tls else { return self.socket.poll_read(context, buf) };
        self.polled(context, |socket| match decrypt(&**tls, socket, buf) {
            // Many clients end TLS without a goodbye. A request's own framing shows if it was cut short.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(0),
            result => result,
        })
    }

    /// Is ready when there is input, or its end. It takes none.
    pub(crate) fn poll_input(&self, context: &mut Context<'_>) -> Poll<()> {
        let is_decrypted = self.tls.as_ref().is_some_and(|tls| tls.has_input());
        if is_decrypted { Poll::Ready(()) } else { self.socket.poll_input(context) }
    }

    pub(crate) fn poll_send(
        &self,
        context: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Some(tls) = &self.tls else { return self.socket.poll_send(context, bufs) };
        ready!(self.poll_flush(context))?;
        Poll::Ready(tls.encrypt(bufs))
    }

    pub(crate) fn poll_flush(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(tls) = &self.tls else { return Poll::Ready(Ok(())) };
        self.polled(context, |socket| tls.transmit(socket))
    }

    fn polled<T>(
        &self,
        context: &mut Context<'_>,
        call: impl FnOnce(&mut Polled<'_, '_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        match call(&mut Polled(&self.socket, context)) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
            result => Poll::Ready(result),
        }
    }
}

/// A socket whose writes fail with `WouldBlock` where they would wait.
struct Tried<'a>(&'a Stream);

/// The same for reads too, and the future is woken when they are worth another try.
struct Polled<'a, 'b>(&'a Stream, &'a mut Context<'b>);

fn unless_pending(poll: Poll<io::Result<usize>>) -> io::Result<usize> {
    if let Poll::Ready(result) = poll { result } else { Err(ErrorKind::WouldBlock.into()) }
}

impl Read for Polled<'_, '_> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        unless_pending(self.0.poll_read(self.1, buf))
    }
}

impl Write for Polled<'_, '_> {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(buf)])
    }

    fn write_vectored(&mut self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        unless_pending(self.0.poll_send(self.1, bufs))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Write for Tried<'_> {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(buf)])
    }

    fn write_vectored(&mut self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.try_send(bufs)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

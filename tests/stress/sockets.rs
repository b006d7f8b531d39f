//! The step that sends bytes over a socket, while either end may be cancelled or closed.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{self, Shutdown};
use std::sync::{LazyLock, OnceLock};

use socket2::SockRef;
use withy::Cancelled;
use withy::io::{Wait, wait};
use withy::net::TcpStream;
use withy_harness::portable::{AsFd, LocalStream, stream_pair};

use crate::actor::{Actor, Party};

/// What a writer sends the start of. It is random, so a lost or doubled byte shows.
static TEXT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut text = vec![0; 32 << 10];
    fastrand::Rng::with_seed(0).fill(&mut text);
    text
});

impl Actor {
    pub fn pass_bytes(&mut self) {
        if self.one_in(8) {
            let listener = self.world.listener.lock().unwrap();
            // On a virtual thread, a cancel would end std's calls too.
            let (near, far) = withy::shield(|| {
                let near = net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
                (near, listener.accept().unwrap().0)
            });
            drop(listener);
            near.set_nodelay(true).unwrap();
            let [near, far] = [near, far].map(|end| TcpStream::from_std(end).unwrap());
            self.transfer(&near, &far, TcpStream::close);
        } else {
            let (near, far) = stream_pair::<LocalStream>();
            // A small buffer makes the writer wait too.
            SockRef::from(&near).set_send_buffer_size(4096).unwrap();
            self.transfer(&near, &far, LocalStream::close);
        }
    }

    fn transfer<S: AsFd + Sync>(&mut self, near: &S, far: &S, close: fn(&S) -> io::Result<()>)
    where
        for<'a> &'a S: Read + Write,
    {
        let (sent, received) = (OnceLock::new(), OnceLock::new());
        let mut parties: Vec<Party<'_>> = vec![
            Box::new(|mut actor| {
                sent.set(actor.write_text(near)).unwrap();
                if actor.rng.bool() || SockRef::from(near).shutdown(Shutdown::Write).is_err() {
                    close(near).unwrap();
                }
            }),
            Box::new(|mut actor| {
                received.set(actor.read_text(far)).unwrap();
                close(far).unwrap();
            }),
        ];
        if self.one_in(3) {
            parties.push(Box::new(|mut actor| {
                actor.pause();
                close(if actor.rng.bool() { near } else { far }).unwrap();
            }));
        }
        self.side_by_side(parties);
        let (&sent, &(received, saw_the_end)) = (sent.get().unwrap(), received.get().unwrap());
        assert!(
            if saw_the_end { received == sent } else { received <= sent },
            "{received} of {sent}"
        );
    }

    /// Gives how much it has sent.
    fn write_text(&mut self, mut socket: impl Write) -> usize {
        let (mut sent, total) = (0, self.rng.usize(..TEXT.len()));
        while sent < total {
            let end = total.min(sent + self.rng.usize(1..16 << 10));
            match self.hurried(|| socket.write(&TEXT[sent..end])) {
                Ok(count) => sent += count,
                Err(error) if is_worth_retrying(&error) => {}
                Err(_) => break,
            }
        }
        sent
    }

    /// Gives how much it has received, and whether it then saw the end of the stream.
    fn read_text(&mut self, mut socket: impl Read + AsFd) -> (usize, bool) {
        let (mut received, mut buffer) = (0, vec![0; 16 << 10]);
        loop {
            let (len, explicit) = (self.rng.usize(1..buffer.len()), self.one_in(4));
            let read = self.hurried(|| {
                if explicit {
                    wait(Wait::Recv(socket.as_fd()))?;
                }
                socket.read(&mut buffer[..len])
            });
            match read {
                Ok(0) => return (received, true),
                Ok(count) => {
                    assert!(buffer[..count] == TEXT[received..][..count], "wrong from {received}");
                    received += count;
                }
                Err(error) if is_worth_retrying(&error) => {}
                Err(_) => return (received, false),
            }
        }
    }
}

/// Only the call's own timeout is. Any error but a cancel or a close fails the test.
fn is_worth_retrying(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, NotConnected};
    let cancelled = Cancelled::from_io(error).is_some();
    let closed = matches!(error.kind(), BrokenPipe | ConnectionReset | NotConnected)
        || (cfg!(windows) && error.kind() == ConnectionAborted);
    assert!(cancelled || closed, "{error:?}");
    cancelled && !withy::is_cancelled()
}

//! A chat room on channels, which a slow client cannot hold up.
//!
//! ```text
//! socket ─▶ member ─▶ said ─▶ room ─▶ heard (a broadcast) ─▶ every member ─▶ socket
//! ```
//!
//! A member is one task. Whatever else it waits for, it also waits for the room's next line. Only the
//! room waits for slow members, so no member ever waits for itself.

mod scaffold;

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use scaffold::{Service, hang_up, hang_up_at_stop, wait_for_request};
use withy::channel::{self, Select, Sender, broadcast};
use withy::net::TcpStream;
use withy::task::{self, TaskId};
use withy::{CancelToken, Runtime};

const MAX_LINE: usize = 1024;

/// How many lines a member may fall behind, beyond what the kernel holds.
const BACKLOG: usize = 1024;

/// How long a member that is so far behind has to read on. In a burst even a fast one is, for a moment.
const GRACE: Duration = Duration::from_millis(100);

/// Passes each line that a client sends to all the other clients.
#[derive(clap::Parser)]
#[command(name = "chat")]
struct Flags {
    #[command(flatten)]
    service: Service<9000>,
}

/// A line and its speaker. An address would not do: a client can be back before its lines have passed.
type Line = (TaskId, Arc<str>);

fn main() -> ExitCode {
    scaffold::main(|flags: Flags| {
        flags.service.run(Runtime::new(), |server| {
            let ((say, said), (heard, _)) = (channel::bounded(64), broadcast::channel(BACKLOG));
            let tell = heard.clone();
            let room = move || said.iter().for_each(|line| _ = tell.send_with_grace(line, GRACE));
            task::Builder::new().name("room".into()).spawn(room)?;
            server.serve(|stream, stopping| attend(&stream, stopping, &say, heard.subscribe()))
        })
    })
}

fn attend(
    stream: &TcpStream,
    stopping: &CancelToken,
    room: &Sender<Line>,
    heard: broadcast::Receiver<Line>,
) -> io::Result<()> {
    let (id, name) = (task::current().expect("a handler is a task").id(), stream.peer_addr()?);
    stream.set_write_timeout(Some(GRACE))?;
    let member = Member { id, stream, heard, output: format!("welcome, {name}\n").into() };
    let mut reader = BufReader::with_capacity(MAX_LINE, member);
    while wait_for_request(&mut reader, stream, stopping)? {
        let mut bytes = Vec::new();
        reader.by_ref().take(MAX_LINE as u64 + 2).read_until(b'\n', &mut bytes)?;
        let (line, member) = (bytes.strip_suffix(b"\n").unwrap_or(&bytes), reader.get_mut());
        if line.strip_suffix(b"\r").unwrap_or(line).len() > MAX_LINE {
            let cause = format!("the line is longer than {MAX_LINE} bytes");
            writeln!(member.output, "error: {cause}")?;
            member.flush()?;
            hang_up(stream);
            return Err(io::Error::new(ErrorKind::InvalidData, cause));
        }
        // Control characters would let one client drive the terminals of the others.
        match String::from_utf8_lossy(line).replace(char::is_control, " ").trim() {
            "" => {}
            text => member.say(room, &format!("{name}: {text}\n"))?,
        }
    }
    reader.get_mut().deliver()?;
    if stopping.is_cancelled() {
        hang_up_at_stop(stream);
    }
    Ok(())
}

struct Member<'a> {
    id: TaskId,
    stream: &'a TcpStream,
    heard: broadcast::Receiver<Line>,
    /// What the socket has yet to take. It outlasts a cancel, so no line is cut short.
    output: Vec<u8>,
}

/// The client's input.
impl Read for Member<'_> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        loop {
            self.deliver()?;
            let select = Select::new().readable(self.stream, |_| None);
            match select.recv_broadcast(&mut self.heard, Some).wait()? {
                Some(line) => self.queue(line.map_err(too_slow)?),
                None => return self.stream.read(buf),
            }
        }
    }
}

impl Member<'_> {
    fn say(&mut self, room: &Sender<Line>, text: &str) -> io::Result<()> {
        let mut unsaid = Some((self.id, text.into()));
        loop {
            let select = Select::new().send(room, &mut unsaid, |_| None);
            let Some(line) = select.recv_broadcast(&mut self.heard, Some).wait()? else {
                return Ok(());
            };
            self.queue(line.map_err(too_slow)?);
            self.deliver()?;
        }
    }

    fn queue(&mut self, (speaker, text): Line) {
        if speaker != self.id {
            self.output.extend(text.as_bytes());
        }
    }

    /// Sends the client all that has been heard so far, several lines at a time.
    fn deliver(&mut self) -> io::Result<()> {
        for _ in 0..self.heard.len() {
            let line = self.heard.try_recv().map_err(too_slow)?;
            self.queue(line);
            if self.output.len() > 8 * MAX_LINE {
                self.flush()?;
            }
        }
        self.flush()
    }

    fn flush(&mut self) -> io::Result<()> {
        while !self.output.is_empty() {
            match self.stream.write(&self.output) {
                Ok(count) => drop(self.output.drain(..count)),
                Err(error) if !scaffold::system::is_timeout(&error) => return Err(error),
                Err(timeout) if self.heard.len() > BACKLOG => return Err(too_slow(timeout)),
                Err(_) => {}
            }
        }
        Ok(())
    }
}

fn too_slow<E>(_: E) -> io::Error {
    io::Error::other(format!("too slow: {BACKLOG} lines behind"))
}

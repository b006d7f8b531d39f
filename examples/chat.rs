//! A chat room on channels, which a slow client cannot hold up.
//!
//! ```text
//! socket ─▶ relay ─▶ events ─▶ room ─▶ an outbox for each member ─▶ deliver ─▶ socket
//! ```
//!
//! The room owns the list of members, so there is no lock, and it never touches a socket.

mod scaffold;

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use scaffold::{Service, hang_up, hang_up_at_stop, wait_for_request};
use withy::channel::{self, Receiver, Select, Sender};
use withy::net::TcpStream;
use withy::task::{self, TaskId};
use withy::{CancelToken, Cancelled, Runtime};

const MAX_LINE: usize = 1024;

/// How many lines a member may fall behind, beyond what the kernel holds.
const OUTBOX_LINES: usize = 1024;

/// How long a full outbox has to make room. A burst fills even a fast reader's for a moment.
const GRACE: Duration = Duration::from_millis(100);

/// How often a member with no second task is sent its lines.
const TURN: Duration = Duration::from_millis(50);

/// Passes each line that a client sends to all the other clients.
#[derive(clap::Parser)]
#[command(name = "chat")]
struct Flags {
    #[command(flatten)]
    service: Service<9000>,
}

type Line = Arc<str>;

enum Event {
    Joined(Member),
    Said(Line),
    Left,
}

struct Member {
    outbox: Sender<Line>,
    expelled: CancelToken,
}

fn main() -> ExitCode {
    scaffold::main(|flags: Flags| {
        flags.service.run(Runtime::new(), |server| {
            let (room, events) = channel::bounded(64);
            task::Builder::new().name("room".into()).spawn(move || run_room(&events))?;
            server.serve(|stream, stopping| attend(&stream, stopping, &room))
        })
    })
}

fn run_room(events: &Receiver<(TaskId, Event)>) {
    let mut members = HashMap::new();
    for (id, event) in events.iter() {
        match event {
            Event::Joined(member) => drop(members.insert(id, member)),
            Event::Left => drop(members.remove(&id)),
            Event::Said(line) => {
                // One deadline for all, so that many slow members cost no more than one.
                let mut deadline = None;
                members.retain(|&other, member| other == id || member.offer(&line, &mut deadline));
            }
        }
    }
}

impl Member {
    /// Queues `line`, or else expels the member. Returns whether it is still in the room.
    fn offer(&self, line: &Line, deadline: &mut Option<Instant>) -> bool {
        if self.outbox.try_send(line.clone()).is_ok() {
            return true;
        }
        let stays = Select::new()
            .send(&self.outbox, &mut Some(line.clone()), |sent| sent.is_ok())
            .deadline(*deadline.get_or_insert(withy::time::now() + GRACE), || {
                self.expelled.cancel();
                false
            })
            .wait();
        stays.unwrap_or(false)
    }
}

/// Serves one client, with a task for each direction.
fn attend(
    stream: &TcpStream,
    stopping: &CancelToken,
    room: &Sender<(TaskId, Event)>,
) -> io::Result<()> {
    let name = stream.peer_addr()?;
    // A client can be back at the same address before the room has heard that it left.
    let id = task::current().expect("a handler is a task").id();
    let tell_room = |event| room.send((id, event)).map_err(io::Error::from);
    let (outbox, lines) = channel::bounded(OUTBOX_LINES);
    let expelled = CancelToken::new();
    outbox.send(format!("welcome, {name}\n").into())?;
    tell_room(Event::Joined(Member { outbox, expelled: expelled.clone() }))?;

    let say = |text: &str| tell_room(Event::Said(format!("{name}: {text}\n").into()));
    // The room drops the outbox, so `deliver` ends once it has sent what is queued.
    let leave = |relayed: io::Result<()>| relayed.and(tell_room(Event::Left));
    let (relayed, delivered) = expelled.run(|| {
        withy::scope(|scope| {
            let queued = lines.clone();
            match task::Builder::new().spawn_scoped(scope, move || deliver(&queued, stream)) {
                Ok(delivery) => {
                    drop(lines); // Once `deliver` fails, the room must find the outbox closed.
                    let relayed = leave(relay(stream, stream, stopping, say));
                    (relayed, delivery.join().expect("deliver does not panic"))
                }
                // To wait for a stack could be to wait for ever: every member may be doing so.
                Err(_no_stack) => {
                    let relayed = relay(ByTurns { stream, lines: &lines }, stream, stopping, say);
                    (leave(relayed), deliver(&lines, stream))
                }
            }
        })
    });
    if expelled.is_cancelled() {
        return Err(io::Error::other(format!("too slow: {OUTBOX_LINES} lines behind")));
    }
    if let Err(cause) = &relayed
        && cause.kind() == io::ErrorKind::InvalidData
    {
        { stream }.write_all(format!("error: {cause}\n").as_bytes())?;
        hang_up(stream);
    } else if stopping.is_cancelled() {
        hang_up_at_stop(stream);
    }
    relayed.and(delivered)
}

/// Gives `say` each line that the client sends.
fn relay(
    input: impl Read,
    stream: &TcpStream,
    stopping: &CancelToken,
    say: impl Fn(&str) -> io::Result<()>,
) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(MAX_LINE, input);
    while wait_for_request(&mut reader, stream, stopping)? {
        let mut bytes = Vec::new();
        reader.by_ref().take(MAX_LINE as u64 + 2).read_until(b'\n', &mut bytes)?;
        let line = bytes.strip_suffix(b"\n").unwrap_or(&bytes);
        if line.strip_suffix(b"\r").unwrap_or(line).len() > MAX_LINE {
            let cause = format!("the line is longer than {MAX_LINE} bytes");
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        // Control characters would let one client drive the terminals of the others.
        match String::from_utf8_lossy(line).replace(char::is_control, " ").trim() {
            "" => {}
            text => say(text)?,
        }
    }
    Ok(())
}

/// Sends the client its lines, until the room drops its outbox.
fn deliver(lines: &Receiver<Line>, stream: &TcpStream) -> io::Result<()> {
    lines.iter().try_for_each(|first| send_queued(&first, lines, stream))
}

/// Sends `first` and the lines that are queued behind it, in as few writes as it can.
fn send_queued(first: &str, lines: &Receiver<Line>, stream: &TcpStream) -> io::Result<()> {
    let mut writer = BufWriter::new(stream);
    writer.write_all(first.as_bytes())?;
    while let Ok(line) = lines.try_recv() {
        writer.write_all(line.as_bytes())?;
    }
    writer.flush()
}

/// The input of a member that has only one task, which also delivers while it waits for that input.
struct ByTurns<'a> {
    stream: &'a TcpStream,
    lines: &'a Receiver<Line>,
}

impl Read for ByTurns<'_> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Ok(first) = self.lines.try_recv() {
                send_queued(&first, self.lines, self.stream)?;
            }
            match withy::with_timeout(TURN, || self.stream.read(buf)) {
                Err(error) if Cancelled::from_io(&error).is_some_and(|why| why.is_timeout()) => {}
                result => return result,
            }
        }
    }
}

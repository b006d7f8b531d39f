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
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use scaffold::{Service, hang_up, wait_for_request};
use withy::channel::{self, Receiver, Select, Sender};
use withy::net::TcpStream;
use withy::{CancelToken, Runtime};

const MAX_LINE: usize = 1024;

/// How many lines a member may fall behind, beyond what the kernel holds.
const OUTBOX_LINES: usize = 1024;

/// How long a full outbox has to make room. A burst fills even a fast reader's for a moment.
const GRACE: Duration = Duration::from_millis(100);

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
            withy::task::Builder::new().name("room".into()).spawn(move || run_room(&events))?;
            server.serve(|stream, stopping| attend(&stream, stopping, &room))
        })
    })
}

fn run_room(events: &Receiver<(SocketAddr, Event)>) {
    let mut members = HashMap::new();
    for (name, event) in events.iter() {
        match event {
            Event::Joined(member) => drop(members.insert(name, member)),
            Event::Left => drop(members.remove(&name)),
            Event::Said(line) => {
                // One deadline for all, so that many slow members cost no more than one.
                let mut deadline = None;
                members
                    .retain(|&other, member| other == name || member.offer(&line, &mut deadline));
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
    room: &Sender<(SocketAddr, Event)>,
) -> io::Result<()> {
    let name = stream.peer_addr()?;
    let tell_room = |event| room.send((name, event)).map_err(io::Error::from);
    let (outbox, lines) = channel::bounded(OUTBOX_LINES);
    let expelled = CancelToken::new();
    outbox.send(format!("welcome, {name}\n").into())?;
    tell_room(Event::Joined(Member { outbox, expelled: expelled.clone() }))?;

    let (relayed, delivered) = expelled.run(|| {
        withy::scope(|scope| {
            let delivery = scope.spawn_local(move || deliver(&lines, stream));
            let relayed = relay(stream, stopping, |text| {
                tell_room(Event::Said(format!("{name}: {text}\n").into()))
            });
            // The room drops the outbox, so `deliver` ends once it has sent what is queued.
            (relayed.and(tell_room(Event::Left)), delivery.join().expect("deliver does not panic"))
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
    }
    relayed.and(delivered)
}

/// Gives `say` each line that the client sends.
fn relay(
    stream: &TcpStream,
    stopping: &CancelToken,
    say: impl Fn(&str) -> io::Result<()>,
) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(MAX_LINE, stream);
    while wait_for_request(&mut reader, stopping)? {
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

/// Sends the client its lines: as many in one write as are queued.
fn deliver(lines: &Receiver<Line>, stream: &TcpStream) -> io::Result<()> {
    for first in lines.iter() {
        let mut writer = BufWriter::new(stream);
        writer.write_all(first.as_bytes())?;
        while let Ok(line) = lines.try_recv() {
            writer.write_all(line.as_bytes())?;
        }
        writer.flush()?;
    }
    Ok(())
}

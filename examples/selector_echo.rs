//! An echo server as callbacks on a `Selector`, with no tasks: the style that withy spares you.
//!
//! With a task for each connection, all of this is `io::copy(&mut &stream, &mut &stream)`. Here that
//! loop is cut at each wait, and whatever must last across a wait is stored by hand.

mod scaffold;

use std::io::{self, ErrorKind::WouldBlock, Read};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use scaffold::Listen;
use socket2::Socket;
use withy::io::{Interest, Key, Selector};

/// Sends back whatever it receives, from one thread and no task.
#[derive(clap::Parser)]
#[command(name = "selector_echo")]
struct Flags {
    #[command(flatten)]
    listen: Listen<7007>,
}

type Callback = fn(&mut EventLoop, Key) -> io::Result<()>;

/// What a task would keep on its stack: where to go on, and its variables.
struct State {
    on_ready: Callback,
    unsent: Vec<u8>,
}

struct EventLoop {
    selector: Selector<Socket, State>,
    /// After a failed `accept`: the listener, and when to watch it again.
    paused: Option<(Socket, Instant)>,
}

fn main() -> ExitCode {
    scaffold::main(|flags: Flags| {
        let mut event_loop = EventLoop { selector: Selector::new()?, paused: None };
        event_loop.watch(flags.listen.bind()?.into_std()?.into(), EventLoop::on_connection)?;
        event_loop.run()
    })
}

impl EventLoop {
    fn run(&mut self) -> io::Result<()> {
        loop {
            let pause = self.paused.as_ref().map(|(_, end)| end.duration_since(Instant::now()));
            for event in self.selector.select(pause)? {
                let on_ready = self.entry(event.key).1.on_ready;
                if let Err(error) = on_ready(self, event.key)
                    && error.kind() != WouldBlock
                {
                    log::info!("closing a connection: {error}");
                    self.selector.unregister(event.key)?;
                }
            }
            if let Some((listener, _)) = self.paused.take_if(|(_, end)| *end <= Instant::now()) {
                self.watch(listener, Self::on_connection)?;
            }
        }
    }

    fn on_connection(&mut self, key: Key) -> io::Result<()> {
        let accepted = self.entry(key).0.accept();
        if let Err(error) = accepted.and_then(|(socket, _)| self.watch(socket, Self::on_readable))
            && error.kind() != WouldBlock
        {
            // Out of descriptors, say. The listener stays ready, so watching it now would spin.
            log::warn!("cannot take a connection: {error}");
            let (listener, _) = self.selector.unregister(key)?;
            self.paused = Some((listener, Instant::now() + Duration::from_secs(1)));
        }
        Ok(())
    }

    fn on_readable(&mut self, key: Key) -> io::Result<()> {
        let (mut socket, state) = self.entry(key);
        let mut input = [0; 16 * 1024];
        let len = socket.read(&mut input)?;
        if len == 0 {
            return self.selector.unregister(key).map(drop);
        }
        state.unsent = input[..len].to_vec();
        state.on_ready = Self::on_writable;
        self.selector.modify(key, Interest::WRITE)
    }

    fn on_writable(&mut self, key: Key) -> io::Result<()> {
        let (socket, state) = self.entry(key);
        let sent = socket.send(&state.unsent)?;
        state.unsent.drain(..sent);
        if !state.unsent.is_empty() {
            return Ok(());
        }
        state.on_ready = Self::on_readable;
        self.selector.modify(key, Interest::READ)
    }

    fn watch(&mut self, socket: Socket, on_ready: Callback) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        let state = State { on_ready, unsent: Vec::new() };
        self.selector.register(socket, Interest::READ, state).map(drop)
    }

    fn entry(&mut self, key: Key) -> (&Socket, &mut State) {
        self.selector.entry(key).expect("only a socket's own event unregisters it")
    }
}

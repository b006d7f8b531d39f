//! Scenarios for Unix sockets and their addresses.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;

use socket2::SockRef;

use super::unix::{Incoming, SocketAddr, UnixDatagram, UnixListener, UnixStream};
use super::{End, Notes};
use crate::fixtures::{SHORT, abstract_addr, start_waiting};

fn same(a: &SocketAddr, b: &SocketAddr) -> bool {
    (a.as_pathname(), a.as_abstract_name()) == (b.as_pathname(), b.as_abstract_name())
}

pub fn unix_streams_connect_by_path_and_by_abstract_name(notes: &mut Notes) -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, name) = (folder.path().join("socket"), abstract_addr());
    let by_path = (UnixListener::bind(&path)?, UnixStream::connect(&path)?);
    let by_name = (UnixListener::bind_addr(&name)?, UnixStream::connect_addr(&name)?);
    for (listener, mut client) in [by_path, by_name] {
        let addr = listener.local_addr()?;
        notes.result(UnixListener::bind_addr(&addr).map(drop));
        let (server, peer) = listener.try_clone()?.accept()?;
        notes.value((peer, client.local_addr()?, same(&client.peer_addr()?, &addr)));
        client.write_all(b"hello")?;
        notes.result(server.receive(8));

        UnixStream::connect_addr(&addr)?;
        let mut incoming: Incoming<'_> = (&listener).into_iter();
        notes.result(incoming.next().unwrap()?.receive(8));
        listener.set_nonblocking(true)?;
        notes.result(listener.incoming().next().unwrap());
        notes.result(listener.take_error());
    }
    notes.value(path.exists());
    Ok(())
}

pub fn unix_datagrams_name_their_sender(notes: &mut Notes) -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("receiver");
    let receiver = UnixDatagram::bind(&path)?;
    let senders = [
        UnixDatagram::unbound()?,
        UnixDatagram::bind(folder.path().join("sender"))?,
        UnixDatagram::bind_addr(&abstract_addr())?,
    ];
    for sender in senders {
        notes.result(sender.send(b"to nobody"));
        notes.result(sender.send_to(b"hello", &path));
        let (len, from) = receiver.recv_from(&mut [0; 4])?;
        notes.value((len, from.is_unnamed(), same(&from, &sender.local_addr()?)));
        notes.result(receiver.send_to_addr(b"reply", &from));
        notes.result(sender.connect(&path));
        notes.result(sender.connect_addr(&receiver.local_addr()?));
        notes.value(sender.peer_addr()?.as_pathname() == Some(&path));
    }
    Ok(())
}

pub fn bad_unix_addresses_are_refused(notes: &mut Notes) -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    let [missing, file, stale, datagram] =
        ["a", "b", "c", "d"].map(|name| folder.path().join(name));
    std::fs::write(&file, "")?;
    // Bound, but not listening.
    let unheard = socket2::Socket::new(socket2::Domain::UNIX, socket2::Type::STREAM, None)?;
    unheard.bind(&socket2::SockAddr::unix(&stale)?)?;
    let (sender, _receiver) = (UnixDatagram::unbound()?, UnixDatagram::bind(&datagram)?);
    let long = folder.path().join("x".repeat(108));
    for path in [missing, file, stale, datagram, long, "".into(), "nul\0inside".into()] {
        notes.result(UnixStream::connect(&path));
        notes.result(sender.send_to(b"x", &path));
    }
    notes.result(UnixStream::connect_addr(&abstract_addr()));
    notes.result(UnixListener::bind(folder.path().join("no/folder")));
    notes.result(UnixDatagram::bind(folder.path()));
    Ok(())
}

pub fn a_datagram_waits_for_room_in_the_receiver(notes: &mut Notes) -> io::Result<()> {
    for connected in [false, true] {
        let addr = abstract_addr();
        let (sender, receiver) = (UnixDatagram::unbound()?, UnixDatagram::bind_addr(&addr)?);
        if connected {
            sender.connect_addr(&addr)?;
        }
        let clone = sender.try_clone()?;
        let send = move |buf: &[u8]| match connected {
            true => clone.send(buf),
            false => clone.send_to_addr(buf, &addr),
        };
        sender.set_nonblocking(true)?;
        let queued = (0..).take_while(|_| send(b"filler").is_ok()).count();
        notes.result(send(b"refused"));
        sender.set_nonblocking(false)?;
        sender.set_write_timeout(Some(SHORT))?;
        notes.result(send(b"timed out"));
        sender.set_write_timeout(None)?;

        let last = start_waiting(move || send(b"last"));
        (0..queued).try_for_each(|_| receiver.receive(8).map(drop))?;
        notes.result(receiver.receive(8));
        notes.result(last());
    }
    Ok(())
}

pub fn shutdown_ends_a_datagram_sockets_waits(notes: &mut Notes) -> io::Result<()> {
    let (a, b) = UnixDatagram::pair()?;
    let clone = a.try_clone()?;
    let receiver = start_waiting(move || clone.receive(8));
    notes.result(a.shutdown(Shutdown::Read));
    notes.result(receiver());
    notes.result(a.recv_from(&mut [0; 8]).map(|(len, _)| len));
    notes.result(b.send(b"unwanted"));
    a.set_nonblocking(true)?;
    notes.result(a.receive(8));
    notes.result(a.shutdown(Shutdown::Write));
    notes.result(a.send(b"too late"));
    Ok(())
}

pub fn shutdown_ends_a_unix_listeners_wait(notes: &mut Notes) -> io::Result<()> {
    let listener = UnixListener::bind_addr(&abstract_addr())?;
    let clone = listener.try_clone()?;
    let acceptor = start_waiting(move || clone.accept());
    SockRef::from(&listener).shutdown(Shutdown::Both)?;
    notes.result(acceptor());
    Ok(())
}

//! Scenarios for TCP, UDP and their addresses.

use std::io::{self, Read, Write};
#[allow(unused_imports, reason = "withy's stream has these methods itself")]
#[cfg(unix)]
use std::os::linux::net::TcpStreamExt;
use std::time::Duration;

use rustix::event::PollFlags;
use socket2::SockRef;
use withy_harness::portable::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd};

use super::net::{self, *};
use super::{End, Notes};
use crate::fixtures::{
    SHORT, closed_tcp_port, full_tcp_backlog, more_than_fits, start, start_waiting, wait_for,
};

const LOOPBACKS: [&str; 2] = ["127.0.0.1:0", "[::1]:0"];

pub fn a_reset_in_mid_write_is_left_for_the_next_call(notes: &mut Notes) -> io::Result<()> {
    let (mut a, b) = TcpStream::pair()?;
    let bytes = more_than_fits(&a, &b);
    let leaver = start(move || b.peek(&mut [0]));
    notes.result(a.write(bytes).map(|sent| 0 < sent && sent < bytes.len()));
    leaver()?;
    notes.result(a.receive(8));
    notes.result(a.write(b"x"));
    Ok(())
}

pub fn tcp_works_over_both_ip_versions(notes: &mut Notes) -> io::Result<()> {
    for loopback in LOOPBACKS {
        let listener = TcpListener::bind(loopback)?;
        let addr = listener.local_addr()?;
        notes.result(TcpListener::bind(addr).map(drop));
        let mut client = TcpStream::connect(addr)?;
        let (mut server, peer) = listener.try_clone()?.accept()?;
        notes.value((peer.ip(), peer == client.local_addr()?, peer == server.peer_addr()?));
        let expected =
            format!("TcpStream {{ addr: {addr}, peer: {peer}, fd: {} }}", server.as_raw_fd());
        notes.value(format!("{server:?}") == expected);

        client.write_all(b"hello")?;
        let mut buf = [0; 3];
        notes.result(server.peek(&mut buf).map(|len| (len, buf)));
        notes.result(server.read(&mut buf).map(|len| (len, buf)));

        let second = TcpStream::connect_timeout(&addr, Duration::MAX)?;
        notes.result(second.timeouts());
        let mut incoming: Incoming<'_> = listener.incoming();
        notes.value(incoming.next().unwrap()?.peer_addr()? == second.local_addr()?);
    }
    Ok(())
}

pub fn a_closed_port_refuses_and_the_next_address_is_tried(notes: &mut Notes) -> io::Result<()> {
    let (_reserved, closed) = closed_tcp_port();
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let open = listener.local_addr()?;
    notes.result(TcpStream::connect(closed));
    notes.result(TcpStream::connect_timeout(&closed, Duration::from_secs(60)));
    notes.value(TcpStream::connect(&[closed, open][..])?.peer_addr()? == open);
    notes.value(TcpStream::connect(("localhost", open.port()))?.peer_addr()? == open);
    let any = SocketAddr::new(open.ip(), 0);
    notes.value(TcpListener::bind(&[open, any][..])?.local_addr()? == open);
    Ok(())
}

pub fn connecting_to_a_full_backlog_times_out(notes: &mut Notes) -> io::Result<()> {
    let (_listener, addr) = full_tcp_backlog();
    notes.result(TcpStream::connect_timeout(&addr, SHORT));
    notes.result(TcpStream::connect_timeout(&addr, Duration::ZERO));
    Ok(())
}

pub fn bad_addresses_are_refused(notes: &mut Notes) -> io::Result<()> {
    let udp = UdpSocket::bind("127.0.0.1:0")?;
    for bad in ["", "localhost", "127.0.0.1", "localhost:65536", "localhost:x", "local\0host:1"] {
        notes.value(bad.to_socket_addrs().map(drop).map_err(|error| error.to_string()));
        notes.result(TcpStream::connect(bad));
        notes.result(TcpListener::bind(bad));
        notes.result(UdpSocket::bind(bad));
        notes.result(udp.connect(bad));
        notes.result(udp.send_to(b"x", bad));
    }
    let none: &[SocketAddr] = &[];
    notes.result(TcpStream::connect(none));
    notes.result(TcpListener::bind(none));
    notes.result(udp.send_to(b"x", none));
    notes.result(udp.send_to(b"x", UdpSocket::bind("[::1]:0")?.local_addr()?));
    notes.result(udp.send(b"x"));
    notes.result(udp.peer_addr());
    Ok(())
}

pub fn every_kind_of_address_resolves(notes: &mut Notes) -> io::Result<()> {
    fn resolve(addr: impl net::ToSocketAddrs) -> io::Result<Vec<SocketAddr>> {
        Ok(addr.to_socket_addrs()?.collect())
    }
    struct Port(u16);
    impl ToSocketAddrs for Port {
        type Iter = std::option::IntoIter<SocketAddr>;
        fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
            (Ipv4Addr::LOCALHOST, self.0).to_socket_addrs()
        }
    }

    notes.result(resolve(Port(1)));
    notes.result(resolve("localhost:2"));
    notes.result(resolve(String::from("[::1]:3")));
    notes.result(resolve(("localhost", 4)));
    notes.result(resolve((String::from("::1"), 5)));
    notes.result(resolve((IpAddr::from(Ipv6Addr::LOCALHOST), 6)));
    notes.result(resolve((Ipv6Addr::LOCALHOST, 7)));
    notes.result(resolve(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8)));
    notes.result(resolve(SocketAddrV6::new(Ipv6Addr::LOCALHOST, 9, 0, 0)));
    let unparsed: Result<SocketAddr, AddrParseError> = "127.0.0.1".parse();
    notes.value(unparsed);
    Ok(())
}

#[allow(deprecated, unsafe_code)]
pub fn tcp_options_are_kept(notes: &mut Notes) -> io::Result<()> {
    // SAFETY: `into_raw_fd` gives up a descriptor that is open.
    let listener = unsafe { TcpListener::from_raw_fd(TcpListener::bind("[::1]:0")?.into_raw_fd()) };
    notes.result(SockRef::from(&listener).reuse_address());
    notes.result(listener.set_only_v6(true));
    notes.result(listener.only_v6());
    notes.result(listener.set_ttl(33).and_then(|()| listener.ttl()));
    notes.result(listener.take_error());

    let stream = TcpStream::connect(listener.local_addr()?)?;
    notes.result(listener.accept().map(drop));
    notes.result(stream.nodelay());
    notes.result(stream.set_nodelay(true).and_then(|()| stream.nodelay()));
    #[cfg(unix)]
    notes.result(stream.set_quickack(true).and_then(|()| stream.quickack()));
    notes.result(stream.set_ttl(44).and_then(|()| stream.ttl()));
    notes.result(stream.set_ttl(256));
    Ok(())
}

pub fn a_connection_inherits_its_listeners_timeout_but_not_its_flag(
    notes: &mut Notes,
) -> io::Result<()> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    SockRef::from(&listener).set_read_timeout(Some(SHORT))?;
    let listener = TcpListener::from(OwnedFd::from(listener));
    notes.result(listener.accept());
    listener.set_nonblocking(true)?;
    let mut incoming = listener.incoming();
    notes.result(incoming.next().unwrap());

    let mut client = TcpStream::connect(listener.local_addr()?)?;
    wait_for(&listener, PollFlags::IN);
    let server = incoming.next().unwrap()?;
    notes.result(server.read_timeout().map(|timeout| timeout.is_some()));
    notes.result(server.receive(8));
    server.set_read_timeout(None)?;
    let reader = start_waiting(move || server.receive(8));
    client.write_all(b"waited")?;
    notes.result(reader());
    Ok(())
}

pub fn urgent_data_is_left_out_of_the_stream(notes: &mut Notes) -> io::Result<()> {
    let (mut a, b) = TcpStream::pair()?;
    a.write_all(b"before")?;
    SockRef::from(&a).send_out_of_band(b"!")?;
    a.write_all(b"after")?;
    a.shutdown(Shutdown::Write)?;
    notes.result(io::read_to_string(b));
    Ok(())
}

pub fn udp_works_over_both_ip_versions(notes: &mut Notes) -> io::Result<()> {
    for loopback in LOOPBACKS {
        let (a, b) = (UdpSocket::bind(loopback)?, UdpSocket::bind(loopback)?);
        let (from, to) = (a.local_addr()?, b.local_addr()?);
        notes.result(UdpSocket::bind(to).map(drop));
        notes.result(a.send_to(b"hello", to));
        let mut buf = [0; 4];
        notes.result(b.peek(&mut buf[..1]));
        notes.result(b.peek_from(&mut buf[..2]).map(|(len, addr)| (len, addr == from, buf)));
        notes.result(b.recv_from(&mut buf).map(|(len, addr)| (len, addr == from, buf)));

        // Under Wine 8, std's blocking `recv` below never hears of the closed port.
        if withy_harness::system::is_wine() {
            continue;
        }
        // A connected socket takes nothing from others, so to them its port is closed.
        b.connect(to)?;
        a.connect(to)?;
        notes.value(a.peer_addr()? == to);
        notes.result(a.send(b"anyone?"));
        notes.result(a.recv(&mut buf));
        notes.result(a.send(b"anyone?"));
        wait_for(&a, PollFlags::ERR);
        notes.result(End::take_error(&a));
    }
    Ok(())
}

pub fn udp_options_and_groups_are_kept(notes: &mut Notes) -> io::Result<()> {
    let v4 = UdpSocket::bind("127.0.0.1:0")?;
    notes.result(v4.set_broadcast(true).and_then(|()| v4.broadcast()));
    notes.result(v4.set_ttl(9).and_then(|()| v4.ttl()));
    notes.result(v4.set_multicast_ttl_v4(0).and_then(|()| v4.multicast_ttl_v4()));
    notes.result(v4.set_multicast_loop_v4(false).and_then(|()| v4.multicast_loop_v4()));
    let (group, interface) = (Ipv4Addr::new(239, 255, 0, 1), Ipv4Addr::LOCALHOST);
    notes.result(v4.join_multicast_v4(&group, &interface));
    notes.result(v4.join_multicast_v4(&group, &interface));
    notes.result(v4.leave_multicast_v4(&group, &interface));
    notes.result(v4.leave_multicast_v4(&group, &interface));

    let v6 = UdpSocket::bind("[::1]:0")?;
    notes.result(v6.set_multicast_loop_v6(false).and_then(|()| v6.multicast_loop_v6()));
    let (group, loopback_index) = (Ipv6Addr::new(0xff01, 0, 0, 0, 0, 0, 0, 0x123), 1);
    notes.result(v6.join_multicast_v6(&group, loopback_index));
    notes.result(v6.leave_multicast_v6(&group, loopback_index));
    notes.result(v6.leave_multicast_v6(&group, loopback_index));
    Ok(())
}

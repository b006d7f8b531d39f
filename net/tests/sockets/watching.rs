//! Sockets that `io::wait` or a `Selector` watches.

use std::sync::Arc;
use std::time::Duration;

use withy::io::{Interest, Selector, Wait, wait};
use withy::with_timeout;
use withy_harness::probes::select;
use withy_harness::{everywhere, on_each_runtime};

use crate::fixtures::*;

const NOW: Option<Duration> = Some(Duration::ZERO);

#[test]
fn a_source_is_reported_for_as_long_as_it_is_ready() {
    fn check<S: Socket>() {
        let (socket, poke) = S::open();
        let mut selector = Selector::new().unwrap();
        let key = selector.register(socket, Interest::READ, ()).unwrap();
        assert_eq!(select(&mut selector, NOW), []);
        let peer = start(move || (poke(), poke));
        assert_eq!(select(&mut selector, None), [(key, true, false)]);
        assert_eq!(select(&mut selector, NOW), [(key, true, false)]);
        selector.entry(key).unwrap().0.take().unwrap();
        assert_eq!(select(&mut selector, Some(SHORT)), []);
        drop(peer());
    }
    everywhere(|| for_each!(socket, check));
}

#[test]
fn wait_shares_a_descriptor_with_the_socket_that_registered_it() {
    fn check<S: Socket>() {
        let (socket, poke) = S::open();
        let socket = Arc::new(socket);
        let taker = taking(&socket);
        assert_timed_out(with_timeout(SHORT, || wait(Wait::Recv(socket.as_fd()))));
        poke();
        taker.join().unwrap().unwrap();

        let clone = socket.clone();
        let watcher = waiting(move || wait(Wait::Recv(clone.as_fd())));
        register(&*socket);
        poke();
        watcher.join().unwrap().unwrap();
        socket.take().unwrap();
    }
    on_each_runtime(|| for_each!(socket, check));
}

#[test]
fn wait_does_not_hide_a_descriptor_from_a_task_that_waits_in_the_other_direction() {
    fn check<S: Stream>() {
        let (socket, mut peer) = S::pair().unwrap();
        let bytes = more_than_fits(&socket, &peer);
        let socket = Arc::new(socket);
        let clone = socket.clone();
        let writer = waiting(move || clone.put(bytes));
        let watcher = waiting(move || wait(Wait::Recv(socket.as_fd())));
        peer.read_exact(&mut vec![0; bytes.len()]).unwrap();
        assert_eq!(writer.join().unwrap().unwrap(), bytes.len());
        peer.write_all(b"x").unwrap();
        watcher.join().unwrap().unwrap();
    }
    on_each_runtime(|| for_each!(stream, check));
}

#[test]
fn close_wakes_a_task_that_began_to_wait_beside_an_explicit_wait() {
    fn check<S: Socket>() {
        let (socket, _poke) = S::open();
        let socket = Arc::new(socket);
        let clone = socket.clone();
        let watcher = waiting(move || wait(Wait::Recv(clone.as_fd())));
        let taker = taking(&socket);
        watcher.cancel();
        watcher.join().unwrap().unwrap_err();
        socket.close().unwrap();
        assert_closed(taker.join().unwrap());
    }
    on_each_runtime(|| for_each!(socket, check));
}

//! Idle connections, which have no task, and make room when descriptors run short.

use withy::sleep;
use withy_harness::in_virtual_time;
use withy_harness::probes::{SECOND, metrics};

use crate::client::Client;
use crate::fixture::{Site, get};
use crate::identity::Identity;

#[test]
fn idle_connections_of_every_kind_have_no_task_and_are_served_again() {
    in_virtual_time(|| {
        let identity = Identity::new();
        let tls = identity.tls();
        let (site, secure) = (Site::new(), Site::with(|server| server.tls(tls)));
        let mut plain = [(); 10].map(|()| site.connect());
        let mut multiplexed = [(); 10].map(|()| site.http2());
        let mut encrypted = [(); 10].map(|()| Client::new(identity.connect(secure.socket(), &[])));
        for stream in [1, 3, 5] {
            for index in 0..10 {
                assert_eq!(plain[index].send(get("/")).reply().said(), "200 hello");
                assert_eq!(encrypted[index].send(get("/")).reply().said(), "200 hello");
                multiplexed[index].get(stream, "/");
                assert_eq!(multiplexed[index].body(), "hello");
            }
            sleep(SECOND).unwrap();
            // The root, and for each server its caller, its acceptor and one watcher.
            assert_eq!(metrics().tasks_alive, 7);
        }
    });
}

#[test]
#[cfg(unix)] // Windows has no such limit.
fn when_descriptors_run_short_the_connections_that_have_been_idle_longest_make_room() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    withy_harness::alone(|| {
        let limit = Rlimit { current: Some(128), ..getrlimit(Resource::Nofile) };
        setrlimit(Resource::Nofile, limit).unwrap();
        in_virtual_time(|| {
            let site = Site::new();
            let served = || {
                let mut client = site.send(get("/"));
                assert_eq!(client.reply().status, 200);
                sleep(SECOND).unwrap();
                client
            };
            let [mut oldest, mut newest] = [served(), served()];
            let mut between = [(); 10].map(|()| served());
            newest.send(get("/")).reply();
            sleep(SECOND).unwrap();
            let mut hoard: Vec<_> =
                std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect();
            // There is room for the next client's own end and for the server's, and then none for a handler.
            hoard.truncate(hoard.len() - 2);
            let _next = served();
            crate::fixture::taking(0, || oldest.assert_closed());
            assert!(std::fs::File::open("/dev/null").is_ok());
            for client in [&mut between[9], &mut newest] {
                assert_eq!(client.send(get("/")).reply().status, 200);
            }
        });
    });
}

#[test]
fn a_task_never_goes_on_to_serve_another_client() {
    in_virtual_time(|| {
        let site = Site::of(|_, _| {
            Ok(withy_http::Response::new(withy::task::current().unwrap().id().to_string().into()))
        });
        let [mut first, mut second] = [site.connect(), site.connect()];
        let tasks = [&mut first, &mut second].map(|client| client.send(get("/")).reply().body);
        sleep(SECOND).unwrap();
        first.send(get("/")).reply();
        assert_ne!(second.send(get("/")).reply().body, tasks[0]);
    });
}

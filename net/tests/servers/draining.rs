//! What a server does once it is cancelled.

use std::io::ErrorKind;
use std::time::Duration;

use log::LevelFilter;
use withy::net::{Server, TcpListener, TcpStream};
use withy::time::now;
use withy_harness::{alone, capture_logs, in_virtual_time, on_each_runtime, on_workers};

use crate::fixture::{Service, echo_lines, expect, expect_close, logged, send};

/// A client whose second line has begun to arrive.
fn client_in_flight(service: &Service) -> TcpStream {
    let client = service.send("first\nsec");
    expect(&client, "first\n");
    client
}

#[test]
fn idle_connections_close_at_once_and_a_request_in_flight_is_answered() {
    on_each_runtime(|| {
        let service =
            Service::start(|server| server.drain_timeout(Duration::MAX).serve(echo_lines));
        let (idle, busy) = (service.served_client(), client_in_flight(&service));
        service.task.cancel();
        expect_close(&idle);
        assert!(!service.task.is_finished());

        send(&busy, "ond\n");
        expect(&busy, "second\n");
        expect_close(&busy);
        service.stop();
    });
}

/// It runs alone so that no other test takes the port, or forks with the listener open.
#[test]
fn the_listener_closes_before_the_drain() {
    alone(|| {
        on_workers(2, || {
            let service = Service::start(|s| s.drain_timeout(Duration::MAX).serve(echo_lines));
            let (idle, busy) = (service.served_client(), client_in_flight(&service));
            service.task.cancel();
            expect_close(&idle);
            let error = TcpStream::connect(service.address).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
            drop(busy);
            service.stop();
        });
    });
}

#[test]
fn handlers_that_outlast_the_drain_timeout_are_cancelled_which_is_no_error() {
    alone(|| {
        capture_logs(LevelFilter::Warn);
        in_virtual_time(|| {
            let time = Duration::from_secs(30);
            let service =
                Service::start(move |server| server.drain_timeout(time).serve(echo_lines));
            let (_idle, busy) = (service.served_client(), client_in_flight(&service));
            let start = now();
            service.stop();
            assert_eq!((now() - start).as_secs(), time.as_secs());
            expect_close(&busy);
        });
        let expected = ["WARN cancelling the connections still open after draining 30s: 1"];
        assert_eq!(logged("connection"), expected);
    });
}

#[test]
fn the_callers_deadline_starts_the_drain_but_does_not_reach_handlers() {
    in_virtual_time(|| {
        let service = Service::start(|server| {
            withy::with_timeout(Duration::from_secs(1), || {
                server.serve(|stream, _| {
                    withy::sleep(Duration::from_secs(3))?;
                    send(&stream, "done");
                    Ok(())
                })
            })
        });
        expect(service.send(""), "done");
        service.task.join().unwrap().unwrap();
    });
}

#[test]
fn a_server_that_is_cancelled_before_it_starts_returns() {
    on_each_runtime(|| {
        let server = Server::new(TcpListener::bind("127.0.0.1:0").unwrap());
        let token = withy::CancelToken::new();
        token.cancel();
        assert!(token.run(|| server.serve(echo_lines)).is_ok());
    });
}

#[test]
fn the_end_of_the_root_drains_a_server_even_at_its_limit() {
    let client = on_workers(2, || {
        let service = Service::start(|server| {
            server.max_connections(1).drain_timeout(Duration::MAX).serve(|stream, draining| {
                send(&stream, "hello");
                draining.cancelled()?;
                withy::sleep(Duration::from_millis(1))?;
                send(&stream, "goodbye");
                Ok(())
            })
        });
        let client = service.send("");
        expect(&client, "hello");
        client
    });
    expect(&client, "goodbye");
}

#[test]
fn a_server_in_a_generator_hears_a_cancel_from_outside_it() {
    on_each_runtime(|| {
        let service = Service::start(|server| {
            withy::Generator::new(|out| out.emit(server.serve(echo_lines))).next().unwrap()
        });
        let client = service.served_client();
        service.stop();
        expect_close(&client);
    });
}

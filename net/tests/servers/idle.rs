//! Connections of `framed::serve` that are idle, and so have no task.

use std::io::Read;
use std::time::Duration;

use withy::net::TcpStream;
use withy::net::framed::{self, Format};
use withy::{sleep, time};
use withy_harness::probes::{SECOND, metrics};
use withy_harness::{alone, in_virtual_time, on_workers, seeds, wait_until};

use crate::fixture::{Service, expect, expect_close, reverse, send};

fn ask(client: &TcpStream) {
    send(client, "00002hi");
    expect(client, "00002ih");
}

fn crowd(service: &Service, count: usize) -> Vec<TcpStream> {
    (0..count).map(|_| service.send("")).inspect(ask).collect()
}

#[test]
fn idle_connections_give_up_their_tasks_and_are_served_again_and_drained() {
    on_workers(3, || {
        let service = Service::reverse(Format::new());
        let clients = crowd(&service, 100);
        for _ in 0..2 {
            wait_until("the tasks have ended", || metrics().tasks_alive < 15);
            clients.iter().for_each(ask);
        }
        wait_until("the tasks have ended", || metrics().tasks_alive < 15);
        service.stop();
        clients.iter().for_each(expect_close);
    });
}

#[test]
fn connections_may_wake_and_leave_at_any_moment() {
    for seed in seeds(2) {
        in_virtual_time(move || {
            let (service, mut random) =
                (Service::reverse(Format::new()), fastrand::Rng::with_seed(seed));
            let mut clients = crowd(&service, 80);
            for _ in 0..100 {
                sleep(Duration::from_millis(250 * random.u64(..4))).unwrap();
                let index = random.usize(..clients.len());
                if random.bool() {
                    clients[index] = service.send("");
                }
                ask(&clients[index]);
            }
            drop(clients);
            wait_until("only the server is left", || metrics().tasks_alive == 3);
        });
    }
}

#[test]
fn the_io_timeout_ends_each_idle_connection_at_its_own_time() {
    // If another test's child put off the first close, the clock would jump to the second.
    alone(|| {
        in_virtual_time(|| {
            let service = Service::start(|server| {
                framed::serve(server.io_timeout(Some(60 * SECOND)), Format::new(), reverse)
            });
            let (clients, start) = (crowd(&service, 2), time::now());
            sleep(20 * SECOND).unwrap();
            ask(&clients[0]);
            for (client, seconds) in [(&clients[1], 60), (&clients[0], 80)] {
                expect_close(client);
                assert_eq!((time::now() - start).as_secs(), seconds);
            }
        });
    });
}

#[test]
#[cfg(target_os = "linux")] // Only there does virtual time wait for the bytes in flight.
fn the_io_timeout_spares_a_client_that_reads_steadily() {
    const LENGTH: usize = 9_000_000;
    let format = Format::new().header_width(7);
    for is_framed in [true, false] {
        in_virtual_time(move || {
            let service = Service::start(move |server| {
                let server = server.io_timeout(Some(10 * SECOND));
                if is_framed {
                    return framed::serve(server, format, |_| Ok(vec![b'x'; LENGTH - 7]));
                }
                server.serve(|mut stream, _| {
                    stream.read_exact(&mut [0; 8])?;
                    std::io::Write::write_all(&mut stream, &vec![b'x'; LENGTH])
                })
            });
            let mut client = service.send("0000001a");
            socket2::SockRef::from(&client).set_recv_buffer_size(64 << 10).unwrap();
            for _ in 0..LENGTH / 50_000 {
                client.read_exact(&mut [0; 50_000]).unwrap();
                sleep(SECOND).unwrap();
            }
            if is_framed {
                send(&client, "0000001a");
                expect(&client, "8999993");
            }
        });
    }
}

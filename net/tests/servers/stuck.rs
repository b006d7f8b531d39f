//! A server beside workers that are stuck.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use withy_harness::probes::{metrics, on_drop};
use withy_harness::{on_workers, wait_until};

use crate::fixture::{Service, expect, send};

#[test]
fn the_last_worker_that_is_free_accepts_for_all() {
    withy_harness::skip_if!(withy_harness::on_threads(), "these handlers must keep their workers");
    const WORKERS: usize = 3;
    on_workers(WORKERS, || {
        let (stuck, is_freed) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
        let theirs = (stuck.clone(), is_freed.clone());
        let service = Service::start(move |server| {
            server.serve(|mut stream, _| {
                let mut request = [0];
                stream.read_exact(&mut request)?;
                if request == *b"s" {
                    theirs.0.fetch_add(1, SeqCst);
                    while !theirs.1.load(SeqCst) {
                        thread::sleep(Duration::from_millis(1));
                    }
                    theirs.0.fetch_sub(1, SeqCst);
                }
                stream.write_all(b"!")?;
                io::copy(&mut stream, &mut io::sink()).map(drop)
            })
        });
        // An accepting task that is stolen gets to its own worker only if the thief is not stuck.
        wait_until("every worker waits for a client", || metrics().recv_wait == WORKERS);
        let address = service.address;
        withy::unblock(|| {
            let ask = |request| {
                let client = TcpStream::connect(address).unwrap();
                client.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
                send(&client, request);
                client
            };
            let _free_on_failure = on_drop(|| is_freed.store(true, SeqCst));
            // Connections that stay open make the next ones go to other workers.
            let mut open = vec![ask("q")];
            expect(&open[0], "!");
            for _ in 0..2 * WORKERS {
                is_freed.store(false, SeqCst);
                for count in 1..WORKERS {
                    open.push(ask("s"));
                    wait_until("a worker is stuck", || stuck.load(SeqCst) == count);
                }
                let answer = ask("q").read_exact(&mut [0]);
                is_freed.store(true, SeqCst);
                answer.expect("a worker is free");
                wait_until("the workers are free", || stuck.load(SeqCst) == 0);
            }
        });
        service.stop();
    });
}

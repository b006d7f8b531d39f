//! Clients that misbehave, on one worker with a client that must not notice.

use withy_harness::wait_until;

use crate::driver::{ECHO, EXPLICIT_YIELD, FIB, HTTP, REVERSE, Server, Speech};

/// Runs `misbehave` on each server, with a way to check on the good client. Afterwards the server
/// must let go of the bad ones.
fn beside_a_good_client(misbehave: impl Fn(Speech, &Server, &mut dyn FnMut())) {
    for speech in [FIB, REVERSE, HTTP, EXPLICIT_YIELD, ECHO] {
        println!("{}", speech.line);
        let server = speech.start();
        let mut good = speech.served_client(&server);
        let sockets = server.sockets();
        misbehave(speech, &server, &mut || speech.ask(&mut good));
        speech.served_client(&server);
        wait_until("the bad clients' sockets are closed", || server.sockets() == sockets);
        speech.ask(&mut good);
    }
}

#[test]
fn clients_that_trickle_are_answered_and_hold_up_nobody() {
    beside_a_good_client(|speech, server, check| {
        let mut tricklers: Vec<_> = (0..20).map(|_| speech.served_client(server)).collect();
        for byte in speech.request.bytes() {
            for trickler in &mut tricklers {
                trickler.send([byte]);
            }
            check();
        }
        for trickler in &mut tricklers {
            trickler.expect(speech.reply);
        }
    });
}

#[test]
fn a_client_that_does_not_read_holds_up_nobody_and_loses_no_reply() {
    beside_a_good_client(|speech, server, check| {
        // These fill the way back with the least work for the server.
        let frame = format!("50000{}", "x".repeat(50_000));
        let (request, reply) = match speech.request {
            "10\n" => ("99\n", "error: the number is above the limit of 45\n"),
            "00005abcde" => (&*frame, &*frame),
            _ => (speech.request, speech.reply),
        };
        let mut deaf = speech.served_client(server);
        let count = deaf.flood(request);
        (0..10).for_each(|_| check());
        deaf.expect(reply.repeat(count));
    });
}

#[test]
fn a_client_that_leaves_mid_reply_or_mid_request_ends_only_its_own_connection() {
    beside_a_good_client(|speech, server, check| {
        let mut leaver = server.connect();
        leaver.send(speech.request.repeat(1000)).expect(&speech.reply[..1]);
        leaver.reset();
        check();

        // A plain close makes the server's second write fail with EPIPE, not with a reset.
        server.connect().send(speech.request.repeat(1000));
        check();

        let mut leaver = server.connect();
        speech.begin_request(&mut leaver);
        leaver.reset();
    });
}

#[test]
fn random_bytes_end_at_most_their_own_connection() {
    beside_a_good_client(|_, server, check| {
        for seed in withy_harness::seeds(10) {
            let mut junk = [0; 2000];
            fastrand::Rng::with_seed(seed).fill(&mut junk);
            server.connect().send(junk);
            check();
        }
    });
}

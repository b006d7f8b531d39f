//! What only the smaller demos promise.

use std::io::Write;

use crate::driver::{ECHO, EXPLICIT_YIELD, run};

#[test]
fn countdown_shows_a_generator_and_two_tasks_taking_turns() {
    let countdown = run("countdown");
    countdown.assert_success();
    assert_eq!(
        countdown.stdout,
        "generator: 3\ngenerator: 2\ngenerator: 1\n\
         tick: 3\ntock: 3\ntick: 2\ntock: 2\ntick: 1\ntock: 1\n"
    );
}

#[test]
fn selector_echo_returns_every_byte() {
    let server = ECHO.start();
    let mut client = server.connect();
    let bytes = (0..=250).collect::<Vec<u8>>().repeat(40_000);
    let mut sender = client.stream().try_clone().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| sender.write_all(&bytes).unwrap());
        client.expect(&bytes);
    });
    client.stop_sending().expect_close();
}

#[test]
fn explicit_yield_serves_others_while_it_computes() {
    let server = EXPLICIT_YIELD.start();
    let mut other = EXPLICIT_YIELD.served_client(&server);
    let mut slow = server.connect();
    slow.send("10\n45\n").expect("55\n");
    EXPLICIT_YIELD.ask(&mut other);
    assert!(slow.is_waiting());
}

//! reverse's wire format and its log.

use withy_harness::wait_until;

use crate::driver::{REVERSE, Server, command, is_for_windows, run};

#[test]
fn frames_may_be_pipelined_and_binary() {
    let server = Server::start("reverse");
    let mut client = server.connect();
    client.send(b"00005abcde00001x00004\r\n\0\xff").expect(b"00005edcba00001x00004\xff\0\n\r");
    client.stop_sending().expect_close();
}

#[test]
fn frames_work_as_people_type_them() {
    let server = Server::start("reverse");
    let mut client = server.connect();
    client.send("\r\n    2ab\r\n").expect("00002ba");
    client.send("3    abc\n\n  1  z\n").expect("00003cba00001z");
}

#[test]
fn header_width_sets_the_format_and_bodies_reach_16_mib() {
    let server = Server::start("reverse --header-width 10");
    let mut client = server.connect();
    client.send("0000000005HELLO").expect("0000000005OLLEH");

    let filler = "-".repeat((16 << 20) - 2);
    client.send(format!("0016777216<{filler}>")).expect(format!("0016777216>{filler}<"));
    client.send("0016777217").expect_close();
    server.wait_for_log("16777217");
}

#[test]
fn a_bad_header_closes_that_connection_with_the_cause_in_the_log() {
    let server = Server::start("reverse --workers 1 --max-len 100");
    let mut good = REVERSE.served_client(&server);
    for (header, cause) in [
        ("hello", "is not a number"),
        ("00000", "is zero"),
        ("-0005", "is negative"),
        ("1 2 3", "is not a number"),
        ("00101", "is above the limit of 100 bytes"),
        ("\x1b[31m", "is not a number"),
    ] {
        server
            .connect()
            .send([REVERSE.request, header].concat())
            .expect(REVERSE.reply)
            .expect_close();
        server.wait_for_log(&format!("\"{}\" {cause}", header.as_bytes().escape_ascii()));
        REVERSE.ask(&mut good);
    }
    let body = "x".repeat(100);
    good.send(format!("00100{body}")).expect(format!("00100{body}"));
}

#[test]
fn the_trace_shows_each_step_of_a_connection() {
    let server = Server::from_command(command("reverse").env("RUST_LOG", "trace"));
    REVERSE.served_client(&server);
    wait_until("the log has the five steps, in order", || {
        let log = server.log();
        let mut lines = log.lines().filter(|line| line.contains("withy_net"));
        let steps = ["accept", "header", "body", "reply", "close"];
        steps.iter().all(|step| lines.any(|line| line.contains(step)))
    });
}

#[test]
fn on_windows_the_daemon_verbs_are_refused() {
    withy_harness::skip_if!(!is_for_windows(), "only Windows has no daemons");
    run("reverse start --pidfile unused").assert_failure("a daemon needs Unix");
}

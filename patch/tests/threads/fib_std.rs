//! The demo `fib_std`, as a process.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::Stdio;
use std::{env, fs};

use withy_harness::probes::on_drop;
use withy_harness::within_limit;

/// Gives `test` a way to connect, and the count of the server's kernel threads.
fn with_server(flags: &'static [&str], test: fn(&dyn Fn() -> TcpStream, &dyn Fn() -> usize)) {
    // This test is PROFILE/deps/threads-HASH.
    let demo = env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples/fib_std");
    assert!(
        demo.exists(),
        "the demo is not built: run `cargo test -p withy-patch`, with no `--test`"
    );
    let mut command = withy_harness::command(demo);
    command.args(["--listen", "127.0.0.1:0"]).args(flags).stdout(Stdio::piped());
    let mut server = command.spawn().unwrap();
    let (stdout, tasks) = (server.stdout.take().unwrap(), format!("/proc/{}/task", server.id()));
    let _end = on_drop(|| drop((server.kill(), server.wait())));
    within_limit(move || {
        let line = BufReader::new(stdout).lines().next().unwrap().unwrap();
        let address = line.strip_prefix("listening on ").unwrap();
        test(&|| TcpStream::connect(address).unwrap(), &|| fs::read_dir(&tasks).unwrap().count());
    });
}

fn ask(mut client: &TcpStream, request: &str) -> String {
    client.write_all(request.as_bytes()).unwrap();
    BufReader::new(client).lines().next().unwrap().unwrap()
}

#[test]
fn it_speaks_fibs_protocol_on_both_kinds_of_thread() {
    for flags in [&[][..], &["--virtual-threads"]] {
        with_server(flags, |connect, _| {
            assert_eq!(ask(&connect(), "10"), "55");
            let (mut client, mut replies) = (connect(), String::new());
            write!(client, "1\r\n\n 25 \nx\n46\n{}\n3\n", "1".repeat(5000)).unwrap();
            client.shutdown(Shutdown::Write).unwrap();
            client.read_to_string(&mut replies).unwrap();
            let expected = "1\n75025\nerror: not a whole number\nerror: the number is above the \
                            limit of 45\nerror: the line is longer than 1024 bytes\n";
            assert_eq!(replies, expected);
        });
    }
}

#[test]
fn many_clients_share_few_threads_and_none_waits_for_a_large_number() {
    with_server(&["--virtual-threads"], |connect, threads| {
        let (mut slow, clients) = (connect(), [(); 200].map(|()| connect()));
        // The first reply goes out just before the large numbers are begun.
        assert_eq!(ask(&slow, &format!("1\n{}", "45\n".repeat(100))), "1");
        clients.iter().for_each(|client| assert_eq!(ask(client, "10\n"), "55"));
        assert!(threads() < 50);
        slow.set_nonblocking(true).unwrap();
        assert!(slow.read(&mut [0; 2000]).unwrap_or(0) < 50 * "1134903170\n".len());
    });
}

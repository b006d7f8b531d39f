//! `Monitor`'s three pages.

use withy_harness::probes::{Journal, assert_says};
use withy_harness::{on_workers, wait_until};
use withy_http::Response;

use crate::fixture::{Site, get};

fn site() -> Site {
    let journal = Journal::default();
    let theirs = journal.clone();
    let mut site = Site::serving(move |server| {
        let monitor = server.monitor().gauge("answer", "To everything", || 42);
        server.serve(|request, connection| match request.uri().path() {
            "/fail" => Err("as asked".into()),
            path if path.starts_with("/debug/") => {
                theirs.note(request.uri());
                monitor.handle(&request, connection)
            }
            _ => {
                theirs.note("busy");
                while connection
                    .gone()
                    .run(|| withy::sleep(std::time::Duration::from_millis(1)))
                    .is_ok()
                {}
                Ok(Response::default())
            }
        })
    });
    site.journal = journal;
    site
}

#[test]
fn metrics_count_the_servers_responses_and_the_runtimes_workers() {
    on_workers(2, || {
        let site = site();
        let mut client = site.connect();
        assert_eq!(client.send(get("/fail")).reply().status, 500);
        assert_eq!(client.send(get("/debug/other")).reply().status, 404);
        let lines = [
            "\nhttp_responses_total{status=\"4xx\"} 1\n",
            "\nhttp_responses_total{status=\"5xx\"} 1\n",
            "\nhttp_failures_total 1\n",
            "\nhttp_connections_open 1\n",
            "\nwithy_workers 2\n",
            "\nwithy_worker_busy_seconds_total{worker=\"1\"} ",
            "\nanswer 42\n",
            "\n# EOF\n",
        ];
        let text = client.send(get("/debug/metrics")).reply().said();
        lines.into_iter().for_each(|line| assert_says(&text, &[line]));
    });
}

#[test]
fn a_clients_path_stays_text_in_every_page() {
    on_workers(1, || {
        let site = site();
        let _busy = site.send(get("/\"\\\u{202e}"));
        site.wait_for("busy");
        let page = |name| {
            let reply = site.send(get(&format!("/debug/{name}"))).reply();
            assert_eq!(reply.header("x-content-type-options"), Some("nosniff"));
            reply.said()
        };
        assert_says(page("dump"), &[r#"GET /\"\\\u{202e}"#]);
        assert!(!page("metrics").contains("GET"));
        let has_turn = || page("timeline?seconds=0.02").contains(r"GET /\u0022\u005c");
        wait_until("a timeline has a turn of the request", has_turn);
    });
}

#[test]
fn a_timeline_is_bounded_comes_one_at_a_time_and_holds_up_no_drain() {
    on_workers(1, || {
        let mut site = site();
        let ask = |seconds| site.send(get(&format!("/debug/timeline?seconds={seconds}")));
        for seconds in ["31", "0", "-1", "NaN", "inf", "", "soon"] {
            assert_eq!(
                ask(seconds).reply().said(),
                "400 seconds must be a number above 0, and at most 30\n"
            );
        }
        // Whichever comes second is refused.
        let mut pair = [ask("30"), ask("30")];
        wait_until("one is refused", || {
            site.send(get("/debug/metrics")).reply().said().contains("4xx\"} 8")
        });
        site.drain();
        let mut statuses = pair.each_mut().map(|client| client.reply().status);
        statuses.sort_unstable();
        assert_eq!(statuses, [429, 500]);
        drop(pair);
        site.join();
    });
}

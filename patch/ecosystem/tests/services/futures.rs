//! tokio's context under `block_on`.

use std::time::Duration;

use axum::routing::{get, post};
use axum::{Router, extract::Request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use withy::http::{Result, blocking};
use withy::{block_on, with_timeout};
use withy_harness::{alone, everywhere};

use crate::site::{Site, on_each_kind, said};

const MOMENT: Duration = Duration::from_millis(2);
const HOUR: Duration = Duration::from_secs(3600);

fn use_tokio() {
    let all = async {
        tokio::time::sleep(MOMENT).await;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let mut client = TcpStream::connect(listener.local_addr()?).await?;
        tokio::spawn(async move {
            let text = tokio::fs::read("Cargo.toml").await?;
            listener.accept().await?.0.write_all(&text).await
        });
        let mut text = String::new();
        client.read_to_string(&mut text).await?;
        Result::<_>::Ok(text == tokio::fs::read_to_string("Cargo.toml").await?)
    };
    assert!(block_on(all).unwrap().unwrap());
    let sleep = || block_on(async { tokio::time::sleep(HOUR).await });
    assert!(with_timeout(MOMENT, sleep).unwrap_err().is_timeout());
}

#[test]
fn timers_sockets_files_and_spawns_work_anywhere_and_a_timeout_ends_them() {
    on_each_kind(use_tokio);
    everywhere(use_tokio);
}

#[test]
fn plain_tasks_may_wait_inside_their_polls_and_end_in_any_order() {
    withy::run(|| {
        let nap = |times| async move {
            withy::sleep(MOMENT * times).unwrap();
            tokio::spawn(async move { times }).await.unwrap()
        };
        let tasks = [1, 9, 4].map(|times| withy::spawn(move || block_on(nap(times))));
        assert_eq!(tasks.map(|task| task.join().unwrap().unwrap()), [1, 9, 4]);
    });
}

#[test]
fn it_starts_at_first_use_and_its_work_holds_up_no_exit() {
    let has_started = || {
        let mut threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        threads
            .any(|it| std::fs::read(it.path().join("comm")).is_ok_and(|it| it == b"withy-tokio\n"))
    };
    alone(move || {
        on_each_kind(move || assert!(!has_started()));
        on_each_kind(|| {
            let leave_work = async {
                tokio::spawn(tokio::time::sleep(HOUR));
                tokio::task::spawn_blocking(|| std::thread::sleep(HOUR));
            };
            block_on(leave_work).unwrap();
        });
        withy_harness::wait_until("its threads have their name", has_started);
    });
}

#[test]
fn a_handler_calls_out_with_reqwest_or_ureq() {
    on_each_kind(|| {
        let other = Site::new(Router::new().route("/", get("far away")));
        let (url, agent) = (other.url("/"), other.agent.clone());
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let fetch = {
            let url = url.clone();
            || async move { client.get(url).send().await.unwrap().text().await.unwrap() }
        };
        let waited = {
            let fetch = fetch.clone();
            || -> Result<_> { Ok(block_on(fetch())?) }
        };
        let with_reqwest = {
            let url = url.clone();
            || -> Result<_> {
                Ok(reqwest::blocking::Client::builder()
                    .no_proxy()
                    .build()?
                    .get(url)
                    .send()?
                    .text()?)
            }
        };
        let with_ureq =
            move || -> Result<_> { Ok(agent.get(url).call()?.body_mut().read_to_string()?) };
        let site = Site::new(
            Router::new()
                .route("/async", get(fetch))
                .route("/waited", get(blocking(waited)))
                .route("/reqwest", get(blocking(with_reqwest)))
                .route("/ureq", get(blocking(with_ureq))),
        );
        for path in ["/async", "/waited", "/reqwest", "/ureq"] {
            assert_eq!(site.get(path), "200 far away", "{path}");
        }
    });
}

#[test]
fn a_handler_may_read_its_body_under_tokios_own_block_on() {
    on_each_kind(|| {
        let echo = |request: Request| {
            let whole = axum::body::to_bytes(request.into_body(), 100);
            tokio::runtime::Handle::current().block_on(whole).unwrap()
        };
        let site = Site::new(Router::new().route("/", post(blocking(echo))));
        let request = site.agent.post(site.url("/")).header("expect", "100-continue");
        assert_eq!(said(request.send("late")), "200 late");
    });
}

//! A server in this process, behind nginx and under a browser.

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use withy::net::TcpListener;
use withy_harness::probes::assert_says;
use withy_harness::{on_workers, wait_until};
use withy_http::{Body, Connection, Incoming, Request, Response, Result, Server, Tls};

use crate::tools::{curl, need, output, start, try_curl};

/// Fetches in each way that a page does, and then shows what came.
const PAGE: &str = r#"<body><script type="module">
document.cookie = "a=1";
document.cookie = "b=2";
const text = (path, options) => fetch(path, options).then((it) => it.text()).catch(() => "failed");
const texts = await Promise.all([
    text("/about"),
    text("/echo", { method: "POST", body: "x".repeat(1500000) }).then((it) => it.length),
    Promise.all(Array.from({ length: 40 }, (_, index) => text("/large?" + index))).then((all) => all.join("").length),
    text("/broken"),
]);
document.body.textContent = texts.join("|");
</script>"#;

fn route(request: Request<Incoming>, _: &Connection) -> Result<Response<Body>> {
    let cookie = request.headers().get("cookie").map_or(Ok(""), |it| it.to_str())?;
    let body = match request.uri().path() {
        "/about" => format!("{:?} {cookie}", request.version()).into(),
        "/echo" => Body::from_reader(request.into_body()),
        "/shout" => io::read_to_string(request.into_body())?.to_uppercase().into(),
        "/large" => vec![b'x'; 500_000].into(),
        "/broken" => Body::from_writer(|out| {
            out.write_all(b"half")?;
            withy::sleep(Duration::from_millis(100))?;
            Err("out of ink".into())
        }),
        _ => PAGE.into(),
    };
    Ok(Response::builder().header("content-type", "text/html").body(body)?)
}

fn serving(tls: Option<Tls>, client: impl FnOnce(SocketAddr) + Send + 'static) {
    on_workers(1, || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let server = tls.into_iter().fold(Server::new(listener), Server::tls);
        withy::spawn(|| server.serve(route));
        withy::unblock(|| client(address));
    });
}

#[test]
fn nginx_in_front_passes_on_whole_responses_and_sees_broken_ones() {
    need!("nginx", "curl");
    serving(None, |address| {
        let folder = tempfile::tempdir().unwrap();
        let (socket, prefix) = (folder.path().join("socket"), folder.path().display());
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path {it};"));
        let config = format!(
            "daemon off; master_process off; pid pid; events {{}}
             http {{
                 access_log off; {}
                 upstream withy {{ server {address}; keepalive 2; }}
                 server {{
                     listen unix:{};
                     location /1.0/ {{ proxy_pass http://withy/; proxy_http_version 1.0; }}
                     location /1.1/ {{
                         proxy_pass http://withy/; proxy_http_version 1.1;
                         proxy_set_header Connection ''; proxy_request_buffering off;
                     }}
                 }}
             }}",
            temporary.concat(),
            socket.display()
        );
        fs::write(folder.path().join("config"), config).unwrap();
        let _nginx = start(&format!("nginx -p {prefix} -c config -e stderr"));
        let via = format!("--fail --unix-socket {} http://localhost", socket.display());
        wait_until("nginx listens", || try_curl(&format!("{via}/1.1/")).code == Some(0));
        for version in ["1.0", "1.1"] {
            assert_says(curl(&format!("{via}/{version}/about")), &[&format!("HTTP/{version}")]);
            assert_eq!(curl(&format!("{via}/{version}/large")).trim().len(), 500_000);
            let chunked = "--header transfer-encoding:chunked --data hello";
            assert_eq!(curl(&format!("{chunked} {via}/{version}/shout")).trim(), "HELLO");
            assert_eq!(curl(&format!("--data hello {via}/{version}/echo")).trim(), "hello");
            assert_ne!(try_curl(&format!("{via}/{version}/broken")).code, Some(0), "{version}");
        }
    });
}

#[test]
fn chromium_fetches_over_tls_on_both_protocols() {
    let is_wanted = std::env::var_os("WITHY_TEST_CHROMIUM").is_some();
    withy_harness::skip_if!(!is_wanted, "it needs Chromium, and WITHY_TEST_CHROMIUM=1");
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let (chain, key) = (identity.cert.pem(), identity.signing_key.serialize_pem());
    let tls = Tls::from_pem(chain.as_bytes(), key.as_bytes()).unwrap();
    for (flag, version) in [("", "HTTP/2.0"), ("--disable-http2", "HTTP/1.1")] {
        serving(Some(tls.clone()), move |address| {
            let profile = tempfile::tempdir().unwrap();
            let as_root = if rustix::process::geteuid().is_root() { "--no-sandbox" } else { "" };
            let page = output(&format!(
                "chromium --headless --disable-gpu --disable-quic --no-first-run --disable-sync {as_root}
                 --disable-background-networking --disable-component-update --no-proxy-server
                 --ignore-certificate-errors --user-data-dir={} --virtual-time-budget=60000 --dump-dom
                 {flag} https://{address}/",
                profile.path().display()
            ));
            assert_says(page, &[&format!("{version} a=1; b=2|1500000|20000000|failed")]);
        });
    }
}

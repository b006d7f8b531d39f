//! Libraries that were written for blocking streams run unmodified over withy's: hundreds of clients
//! and servers at once, on one worker, at the default stack size.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection};
use tungstenite::Message;
use withy::CancelToken;
use withy::net::{TcpListener, TcpStream};
use withy_harness::on_workers;

/// With a descriptor for each end, this stays under the usual limit of 1,024 for both tests together.
const CLIENTS: usize = 200;

/// Connects each client to a server of its own. `open` makes a client's handshake; `talk` starts only
/// once all have made theirs, and must have the server echo the text.
fn all_at_once<C>(
    serve: impl Fn(TcpStream) + Sync,
    open: impl Fn(TcpStream) -> C + Sync,
    talk: impl Fn(C, &str) -> String + Sync,
) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (opened, all_open) = (AtomicUsize::new(0), CancelToken::new());
    let client = |number: usize| {
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let connection = open(stream);
        if opened.fetch_add(1, Ordering::Relaxed) + 1 == CLIENTS {
            all_open.cancel();
        }
        all_open.cancelled().unwrap();
        let text = format!("client {number:03} ").repeat(2000);
        assert!(talk(connection, &text) == text);
    };
    withy::scope(|scope| {
        for number in 0..CLIENTS {
            let client = &client;
            scope.spawn(|| serve(listener.accept().unwrap().0));
            scope.spawn(move || client(number));
        }
    });
}

#[test]
fn rustls_runs_as_client_and_server() {
    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let certificate = identity.cert.der();
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    #[allow(deprecated, reason = "the other provider takes far longer to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let server = ServerConfig::builder_with_provider(provider.clone());
    let server = server.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let server = Arc::new(server.with_single_cert(vec![certificate.clone()], key.into()).unwrap());
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone()).unwrap();
    let client =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let client = Arc::new(client.unwrap().with_root_certificates(roots).with_no_client_auth());

    let serve = move |stream| {
        let mut tls =
            rustls::StreamOwned::new(ServerConnection::new(server.clone()).unwrap(), stream);
        let mut text = Vec::new();
        tls.read_to_end(&mut text).unwrap();
        tls.write_all(&text).unwrap();
        tls.conn.send_close_notify();
        tls.flush().unwrap();
    };
    let open = move |mut stream| {
        let mut tls =
            ClientConnection::new(client.clone(), "localhost".try_into().unwrap()).unwrap();
        tls.complete_io(&mut stream).unwrap();
        rustls::StreamOwned::new(tls, stream)
    };
    on_workers(1, || {
        all_at_once(serve, open, |mut tls, text| {
            tls.write_all(text.as_bytes()).unwrap();
            tls.conn.send_close_notify();
            tls.flush().unwrap();
            std::io::read_to_string(tls).unwrap()
        })
    });
}

#[test]
fn tungstenite_runs_as_client_and_server() {
    let serve = |stream| {
        let mut socket = tungstenite::accept(stream).unwrap();
        let message = socket.read().unwrap();
        socket.send(message).unwrap();
        assert!(socket.read().unwrap().is_close());
    };
    let open = |stream| tungstenite::client("ws://localhost/", stream).unwrap().0;
    on_workers(1, move || {
        all_at_once(serve, open, |mut socket, text| {
            socket.send(Message::text(text)).unwrap();
            let echo = socket.read().unwrap().into_text().unwrap();
            socket.close(None).unwrap();
            echo.to_string()
        })
    });
}

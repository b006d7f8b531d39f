//! Upgrades in hyper's way, which axum's `WebSocketUpgrade` asks for.
//!
//! Only a connection of hyper's can make an `OnUpgrade`. So one is upgraded on a pipe in memory, and the connection's
//! task relays between that pipe and the client.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::{self, poll_fn};
use std::io::{self, IoSlice};
use std::pin::pin;

use http::header::UPGRADE;
use http::{Method, Request, Response, StatusCode, Version};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, duplex, split};
use withy_runtime::block_on;

use crate::Result;
use crate::body::Upgrade;
use crate::incoming::Incoming;
use crate::transport::Transport;
use crate::upgraded::Upgraded;

const BUFFER: usize = 8 << 10;

/// Gives `request` an `OnUpgrade`, if it asks to switch protocols. What comes back connects that to the client.
pub(crate) fn offer_upgrade(request: &mut Request<Incoming>) -> Result<Option<Upgrade>> {
    let is_asked = request.headers().contains_key(UPGRADE) || request.method() == Method::CONNECT;
    if !is_asked || request.version() != Version::HTTP_11 {
        return Ok(None);
    }
    let ((mut ours, theirs), on_upgrade) = (duplex(4 * BUFFER), Cell::new(None));
    let switch = service_fn(|request| {
        on_upgrade.set(Some(hyper::upgrade::on(request)));
        let mut response = Response::new(String::new());
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        future::ready(Ok::<_, Infallible>(response))
    });
    block_on(async {
        ours.write_all(b"GET / HTTP/1.1\r\nUpgrade: relay\r\n\r\n").await?;
        let mut builder = http1::Builder::new();
        builder.header_read_timeout(None);
        builder.serve_connection(TokioIo::new(theirs), switch).with_upgrades().await?;
        // hyper has written all of its response, which is not for the client.
        Result::<_>::Ok(ours.read(&mut [0; 256]).await?)
    })??;
    request.extensions_mut().insert(on_upgrade.take().ok_or("hyper has made no upgrade")?);
    Ok(Some(Box::new(move |client| Ok(relay(&client, ours)?))))
}

/// Ends when the service has closed its end, or the client takes no more.
fn relay(client: &Upgraded, service: DuplexStream) -> io::Result<()> {
    let (from_service, mut to_service) = split(service);
    let mut inwards = pin!(async {
        // However that ends, the service learns of it as the end of its input.
        let _ = receive(client, &mut to_service).await;
        let _ = to_service.shutdown().await;
        future::pending::<()>().await;
    });
    let mut outwards = pin!(send(from_service, &client.transport));
    let sent = block_on(poll_fn(|context| {
        let _ = inwards.as_mut().poll(context);
        outwards.as_mut().poll(context)
    }))?;
    // The service learns that the client has left from its next read or write.
    drop(sent);
    Ok(())
}

async fn receive(client: &Upgraded, to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    to.write_all(&client.early).await?;
    let mut buf = vec![0; BUFFER];
    while let count @ 1.. = poll_fn(|context| client.transport.poll_read(context, &mut buf)).await?
    {
        to.write_all(&buf[..count]).await?;
    }
    Ok(())
}

async fn send(mut from: impl AsyncRead + Unpin, client: &Transport) -> io::Result<()> {
    let mut buf = vec![0; BUFFER];
    while let count @ 1.. = from.read(&mut buf).await? {
        let mut left = &buf[..count];
        while !left.is_empty() {
            let sent = poll_fn(|context| client.poll_send(context, &[IoSlice::new(left)])).await?;
            left = &left[sent..];
        }
        poll_fn(|context| client.poll_flush(context)).await?;
    }
    Ok(())
}

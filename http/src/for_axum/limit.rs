//! A route's own limit on the size of a body.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use axum::extract::DefaultBodyLimit;
use http::Request;
use tower_layer::Layer;
use tower_service::Service;

use crate::incoming::{Fault, Incoming};

/// A layer that limits the bodies of its routes' requests, in place of the server's
/// [`max_body_size`](crate::Server::max_body_size).
///
/// The limit may be higher or lower than the server's, and the innermost layer's counts. It also sets axum's
/// `DefaultBodyLimit`, which by itself can only lower the server's.
///
/// ```
/// use axum::{Router, routing::put};
/// use withy_http::{BodyLimit, Incoming, Result, blocking};
///
/// fn store(mut video: Incoming) -> Result<()> {
///     std::io::copy(&mut video, &mut withy::fs::File::create("video.mp4")?)?;
///     Ok(())
/// }
///
/// let router: Router = Router::new().route("/video", put(blocking(store)).layer(BodyLimit::max(200 << 20)));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct BodyLimit<S = ()> {
    bytes: u64,
    inner: S,
}

impl BodyLimit {
    /// A body of more than this gets a 413.
    pub fn max(bytes: u64) -> Self {
        Self { bytes, inner: () }
    }
}

impl<S> Layer<S> for BodyLimit {
    type Service = BodyLimit<S>;

    fn layer(&self, inner: S) -> BodyLimit<S> {
        BodyLimit { bytes: self.bytes, inner }
    }
}

impl<S: Service<Request<B>>, B> Service<Request<B>> for BodyLimit<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<B>) -> S::Future {
        if let Some(Intake { max_size, .. }) = request.extensions().get() {
            max_size.store(self.bytes, Relaxed);
        }
        limit_extractors(&mut request, self.bytes);
        self.inner.call(request)
    }
}

/// What a request's `Incoming` shares, among the extensions, since layers hide the body's type.
#[derive(Clone)]
pub(super) struct Intake {
    max_size: Arc<AtomicU64>,
    pub(super) fault: Arc<OnceLock<Fault>>,
}

/// Lets a `BodyLimit` change the limit of `request`, and has axum's extractors go by the server's until then.
pub(crate) fn offer_limit(request: &mut Request<Incoming>) {
    if let Some((max_size, fault)) = request.body().max_size().zip(request.body().fault()) {
        limit_extractors(request, max_size.load(Relaxed));
        request.extensions_mut().insert(Intake { max_size, fault });
    }
}

fn limit_extractors<B>(request: &mut Request<B>, bytes: u64) {
    DefaultBodyLimit::max(bytes.try_into().unwrap_or(usize::MAX)).apply(request);
}

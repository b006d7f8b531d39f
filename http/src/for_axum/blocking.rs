//! A plain function as one of axum's handlers.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::handler::Handler;
use axum::response::{IntoResponse, Response};
use http::{Extensions, StatusCode};
use withy_runtime::internal::{has_no_rival, log, outside_block_on};

use super::apart::Apart;
use super::limit::Intake;
use crate::incoming::Fault;
use crate::{Error, Result};

/// Makes a handler for axum of a plain function, which may block.
///
/// Its arguments are axum's extractors, and only the last may take the body. [`Incoming`](crate::Incoming) and
/// [`Connection`](crate::Connection) are extractors too. It returns any `IntoResponse`, such as
/// [`Body`](crate::Body), or this crate's [`Result`] of one. That error is logged, and the client gets a 500,
/// or the status for a failed read of `Incoming`.
///
/// ```
/// use std::io;
/// use axum::{Router, extract::Path, routing::post};
/// use withy_http::{Incoming, Result, blocking};
///
/// fn measure(Path(name): Path<String>, mut upload: Incoming) -> Result<String> {
///     Ok(format!("{name} has {} bytes\n", io::copy(&mut upload, &mut io::sink())?))
/// }
///
/// let router: Router = Router::new().route("/measure/{name}", post(blocking(measure)));
/// ```
///
/// # Timeouts
///
/// The function runs in the request's task, unless a layer waits for something else meanwhile, as a timeout does.
/// Then it gets a task of its own. If the layer gives up, that task is cancelled and left to end by itself. Under
/// `#[withy::main]` neither a drain nor the program's end waits for it, so a timeout bounds any library.
///
/// # What does not compile
///
/// An `async fn`, which is a handler as it is:
///
/// ```compile_fail,E0277
/// async fn hello() {}
/// let _: axum::routing::MethodRouter = axum::routing::get(withy_http::blocking(hello));
/// ```
///
/// The body before another argument:
///
/// ```compile_fail,E0277
/// fn store(_: withy_http::Incoming, _: withy_http::Method) {}
/// let _: axum::routing::MethodRouter = axum::routing::put(withy_http::blocking(store));
/// ```
pub fn blocking<F: BlockingHandler<T, S>, T, S>(handler: F) -> impl Handler<T, S> {
    Blocking(handler)
}

#[derive(Clone)]
struct Blocking<F>(F);

type Answer = Pin<Box<dyn Future<Output = Response> + Send>>;

impl<F: BlockingHandler<T, S>, T, S> Handler<T, S> for Blocking<F> {
    type Future = Answer;

    fn call(self, request: Request, state: S) -> Answer {
        let fault = request.extensions().get().map(|it: &Intake| it.fault.clone());
        let answer = self.0.answer(request, state);
        let Some(fault) = fault else { return answer };
        // axum's extractors do not know the server's faults. The server would correct the status, but only
        // after the layers have logged it and added their headers.
        Box::pin(async move {
            let response = answer.await;
            match fault.get().filter(|fault| fault.status != response.status()) {
                Some(fault) => (response.into_parts().0.extensions, refusal(fault)).into_response(),
                None => response,
            }
        })
    }
}

fn refusal(fault: &Fault) -> Response {
    (fault.status, format!("{fault}\n")).into_response()
}

/// A function that [`blocking`] takes. `T` only tells the implementations apart.
#[diagnostic::on_unimplemented(
    message = "`blocking` cannot make a handler of this function",
    label = "check its arguments and its result",
    note = "each argument must be an extractor, taken by value: `State`, `Path`, `Query`, `Connection` and the like",
    note = "only the last argument may take the body: `Json`, `Form`, `String`, `Incoming`, `Request` and the like",
    note = "it must return an `IntoResponse`, or a `withy::http::Result` of one; wrap a value of your own in `Json`",
    note = "an `async fn` needs no `blocking`, and a closure must be `Clone + Send + Sync + 'static`"
)]
pub trait BlockingHandler<T, S>: Clone + Send + Sync + 'static {
    fn answer(self, request: Request, state: S) -> Answer;
}

/// What a handler returns. `M` only tells the implementations apart.
pub trait Outcome<M> {
    fn into_result(self) -> Result<Response>;
}

impl<R: IntoResponse> Outcome<()> for R {
    fn into_result(self) -> Result<Response> {
        Ok(self.into_response())
    }
}

impl<R: IntoResponse> Outcome<Error> for Result<R> {
    fn into_result(self) -> Result<Response> {
        self.map(R::into_response)
    }
}

#[diagnostic::do_not_recommend]
impl<F, R, O, S> BlockingHandler<(O,), S> for F
where
    F: FnOnce() -> R + Clone + Send + Sync + 'static,
    R: Outcome<O>,
{
    fn answer(self, _: Request, _: S) -> Answer {
        Box::pin(call(move || self().into_result()))
    }
}

/// Implements the trait for each number of arguments, up to as many as it is given names.
macro_rules! with_arguments {
    () => {};
    ($last:ident $($part:ident)*) => {
        #[diagnostic::do_not_recommend]
        #[allow(non_snake_case, unused_mut)]
        impl<F, R, O, S, M, $($part,)* $last> BlockingHandler<(O, M, $($part,)* $last), S> for F
        where
            F: FnOnce($($part,)* $last) -> R + Clone + Send + Sync + 'static,
            R: Outcome<O>,
            S: Send + Sync + 'static,
            $($part: FromRequestParts<S> + Send + 'static,)*
            $last: FromRequest<S, M> + Send + 'static,
        {
            fn answer(self, request: Request, state: S) -> Answer {
                let (mut head, body) = request.into_parts();
                Box::pin(async move {
                    $(let $part = match $part::from_request_parts(&mut head, &state).await {
                        Ok(value) => value,
                        Err(rejection) => return rejection.into_response(),
                    };)*
                    let $last = match $last::from_request(Request::from_parts(head, body), &state).await {
                        Ok(value) => value,
                        Err(rejection) => return rejection.into_response(),
                    };
                    call(move || self($($part,)* $last).into_result()).await
                })
            }
        }

        with_arguments!($($part)*);
    };
}

with_arguments!(T1 T2 T3 T4 T5 T6 T7 T8 T9 T10 T11 T12 T13 T14 T15 T16);

async fn call(handler: impl FnOnce() -> Result<Response> + Send + 'static) -> Response {
    // Being pending once lets every layer around the handler begin its own wait.
    let mut is_first = true;
    let may_block = poll_fn(|context| {
        if mem::take(&mut is_first) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(has_no_rival(context.waker()))
    });
    let outcome = match may_block.await {
        true => outside_block_on(handler),
        false => async { Apart::start(handler)?.await }.await,
    };
    outcome.unwrap_or_else(|error| {
        let mut response = match Fault::behind(&*error) {
            Some(fault) => refusal(fault),
            None => (StatusCode::INTERNAL_SERVER_ERROR, "internal server error\n").into_response(),
        };
        response.extensions_mut().insert(Arc::new(Failure(Some(error))));
        response
    })
}

/// A handler's error, on its way through the layers among the extensions of its response. The server logs it with its request.
pub(crate) struct Failure(Option<Error>);

impl Failure {
    pub(crate) fn take(extensions: &mut Extensions) -> Option<Error> {
        Arc::into_inner(extensions.remove::<Arc<Self>>()?)?.0.take()
    }
}

/// A layer has replaced the response, or there is no server.
impl Drop for Failure {
    fn drop(&mut self) {
        if let Some(error) = &self.0 {
            log::warn!("a handler failed: {}", error.to_string().escape_debug());
        }
    }
}

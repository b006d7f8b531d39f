//! The spans of `tracing` follow tasks and generators.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tracing::span::{Attributes, Id};
use tracing::{Span, Subscriber, dispatcher, info_span, subscriber};
use tracing_subscriber::Registry;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use withy::{Generator, Runtime, sleep, spawn, spawn_local, unblock, yield_now};
use withy_harness::alone;
use withy_harness::probes::*;

static OPEN_SPANS: AtomicUsize = AtomicUsize::new(0);

struct CountOpenSpans;

impl<S: Subscriber> Layer<S> for CountOpenSpans {
    fn on_new_span(&self, _: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
        OPEN_SPANS.fetch_add(1, SeqCst);
    }

    fn on_close(&self, _: Id, _: Context<'_, S>) {
        OPEN_SPANS.fetch_sub(1, SeqCst);
    }
}

/// The current span and its parents, as `outer/inner`.
fn path() -> String {
    let Some(id) = Span::current().id() else { return String::new() };
    dispatcher::get_default(|dispatch| {
        let span = dispatch.downcast_ref::<Registry>().unwrap().span(&id).unwrap();
        span.scope().from_root().map(|span| span.name()).collect::<Vec<_>>().join("/")
    })
}

/// Calls `f` under `with_default`, and then under a global subscriber. Every span must close.
fn with_each_subscriber(f: impl Fn(Runtime) + Send + 'static) {
    alone(move || {
        let check = |workers| {
            f(Runtime::new().workers(workers));
            assert_eq!((path(), OPEN_SPANS.load(SeqCst)), (String::new(), 0));
        };
        subscriber::with_default(Registry::default().with(CountOpenSpans), || check(1));
        subscriber::set_global_default(Registry::default().with(CountOpenSpans)).unwrap();
        check(1);
        check(3);
    });
}

fn traced(root: fn()) {
    with_each_subscriber(move |runtime| runtime.run(root).unwrap());
}

const WAITS: [fn(); 6] = [
    yield_now,
    || sleep(MS).unwrap(),
    || unblock(|| ()),
    || spawn(yield_now).join().unwrap(),
    || withy::scope(|scope| drop(scope.spawn(yield_now))),
    time_out_on_a_socket,
];

#[test]
fn a_task_is_in_its_own_spans_after_every_kind_of_wait() {
    fn serve(wait: fn()) {
        let request = info_span!("request").entered();
        wait();
        assert_eq!(Span::current().id(), request.id());
        info_span!("query").in_scope(|| (wait(), assert_eq!(path(), "request/query")));
        assert_eq!(Span::current().id(), request.id());
        drop(request);
        wait();
        assert_eq!(path(), "");
    }
    traced(|| {
        let clients = [(); 6].map(|()| spawn(|| WAITS.into_iter().for_each(serve)));
        clients.into_iter().for_each(|client| client.join().unwrap());
    });
}

#[test]
fn a_task_outside_a_scope_is_in_no_span() {
    traced(|| {
        let _inside = info_span!("spawner").entered();
        assert_eq!(spawn(path).join().unwrap(), "");
        assert_eq!(spawn_local(path).join().unwrap(), "");
        assert_eq!(path(), "spawner");
    });
}

#[test]
fn the_root_alone_is_in_the_spans_around_run_and_they_outlast_it() {
    with_each_subscriber(|runtime| {
        let outer = info_span!("main").entered();
        let inner = info_span!("serve").entered();
        let root = || {
            assert_eq!(path(), "main/serve");
            assert_eq!(spawn_local(path).join().unwrap(), "");
            spawn_local(|| info_span!("lingers").in_scope(until_cancelled));
            yield_now();
            assert_eq!(path(), "main/serve");
        };
        runtime.run(root).unwrap();
        assert_eq!(path(), "main/serve");
        drop(inner);
        assert_eq!(Span::current().id(), outer.id());
    });
}

#[test]
fn two_tasks_enter_and_leave_one_span_each_in_its_own_time() {
    traced(|| {
        let shared = info_span!("shared");
        let lent = shared.clone();
        let inside = shared.enter();
        let other = waiting(move || (lent.in_scope(|| (until_cancelled(), path()).1), path()));
        drop(inside);
        assert_eq!(path(), "");
        other.cancel();
        assert_eq!(other.join().unwrap(), ("shared".to_owned(), String::new()));
    });
}

#[test]
fn a_span_that_is_entered_twice_stays_until_it_is_left_twice() {
    traced(|| {
        let span = info_span!("twice");
        let (first, second) = (span.enter(), span.enter());
        assert_eq!(spawn_local(path).join().unwrap(), "");
        drop(second);
        assert_eq!(path(), "twice");
        assert_eq!(spawn_local(path).join().unwrap(), "");
        drop(first);
        assert_eq!(path(), "");
    });
}

#[test]
fn a_task_that_panics_in_a_span_leaves_the_others_theirs() {
    traced(|| {
        let _inside = info_span!("root").entered();
        let failing = waiting(|| {
            let _inside = info_span!("failing").entered();
            until_cancelled();
            unwind("in a span");
        });
        assert_eq!(path(), "root");
        failing.cancel();
        assert_eq!(panic_in(failing.join()), "in a span");
        assert_eq!(path(), "root");
    });
}

#[test]
fn a_generators_spans_leave_at_emit_and_return_at_next() {
    fn consume() {
        let mut paths = Generator::new(|out| {
            let _inside = info_span!(parent: None, "producer").entered();
            loop {
                yield_now();
                out.emit(path())?;
            }
        });
        assert_eq!((paths.next().unwrap(), path()), ("producer".to_owned(), String::new()));
        let _inside = info_span!("consumer").entered();
        assert_eq!((paths.next().unwrap(), path()), ("producer".to_owned(), "consumer".to_owned()));
        drop(paths);
        assert_eq!(path(), "consumer");
    }
    with_each_subscriber(|runtime| {
        consume();
        let both = || [spawn_local(consume), spawn_local(consume)].map(|task| task.join().unwrap());
        runtime.run(both).unwrap();
    });
}

#[test]
fn scoped_tasks_and_calls_on_other_threads_run_in_their_callers_span() {
    with_each_subscriber(|runtime| {
        // Another thread finds only a global subscriber, but the span must close with either.
        let is_global = std::thread::spawn(|| !info_span!("probe").is_disabled()).join().unwrap();
        let root = || {
            let _request = info_span!("request").entered();
            let after_wait = || (yield_now(), path()).1;
            let in_scope = withy::scope(|scope| scope.spawn(after_wait).join().unwrap());
            let mapped = withy::try_map(0..1, 1, |_| std::io::Result::Ok(after_wait())).unwrap();
            assert_eq!([&in_scope, &mapped[0]], ["request"; 2]);
            let elsewhere = [unblock(path), withy::abandonable(path).unwrap()];
            assert_eq!(elsewhere, [if is_global { "request" } else { "" }; 2]);
            assert_eq!(spawn(path).join().unwrap(), "");
        };
        runtime.run(root).unwrap();
    });
}

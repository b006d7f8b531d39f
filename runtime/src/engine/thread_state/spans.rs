//! Keeping `tracing`'s spans with their coroutine.
//!
//! A subscriber tracks the entered spans by thread. So a coroutine exits its own before it gives up
//! the thread, and enters them again when it goes on. Both run the subscriber's code.

#[cfg(feature = "tracing")]
pub(crate) use self::with::{Spans, in_callers_span};
#[cfg(not(feature = "tracing"))]
pub(crate) use self::without::{Spans, in_callers_span};

#[cfg(feature = "tracing")]
mod with {
    use smallvec::SmallVec;
    use tracing_core::span::Id;
    use tracing_core::subscriber::NoSubscriber;
    use tracing_core::{Dispatch, LevelFilter, dispatcher};

    /// Spans that have been exited for a while, innermost first. This keeps them open.
    #[derive(Default)]
    pub(crate) struct Spans(Option<(Dispatch, SmallVec<[Id; 4]>)>);

    /// More than any stack has room for. It ends the loop for a subscriber that ignores `exit`.
    const MOST: usize = 1 << 14;

    impl Spans {
        /// With no subscriber, this one load is all that a switch pays.
        #[inline]
        pub(crate) fn are_possible() -> bool {
            LevelFilter::current() != LevelFilter::OFF
        }

        /// The number of the thread's innermost span.
        pub(crate) fn innermost() -> Option<u64> {
            let innermost = |it: &Dispatch| it.current_span().id().map(Id::into_u64);
            Self::are_possible().then(|| dispatcher::get_default(innermost))?
        }

        /// Exits the thread's spans, down to the one that [`innermost`](Self::innermost) gave as `base`.
        pub(crate) fn exit_to(base: Option<u64>) -> Self {
            if Self::innermost() == base {
                return Self(None);
            }
            let (subscriber, mut spans) =
                (dispatcher::get_default(Dispatch::clone), SmallVec::new());
            while let Some(id) =
                Self::innermost().filter(|&id| Some(id) != base && spans.len() < MOST)
            {
                spans.push(subscriber.clone_span(&Id::from_u64(id)));
                subscriber.exit(&Id::from_u64(id));
            }
            Self(Some((subscriber, spans)))
        }

        pub(crate) fn enter(self) {
            if let Some((subscriber, spans)) = &self.0 {
                spans.iter().rev().for_each(|id| subscriber.enter(id));
            }
        }
    }

    /// Makes `f` run in the span that the caller is in now, on whatever task or thread it is called.
    #[inline]
    pub(crate) fn in_callers_span<T, F: FnOnce() -> T>(f: F) -> impl FnOnce() -> T + use<T, F> {
        let span = Spans::innermost().map(Span::keep_open);
        move || {
            // A subscriber that is not global is missing on other threads, and could not close the span there.
            let has_subscriber = |_: &&Span| !dispatcher::get_default(Dispatch::is::<NoSubscriber>);
            let _inside = span.as_deref().filter(has_subscriber).map(Span::enter);
            f()
        }
    }

    struct Span(Dispatch, Id);
    struct Inside<'a>(&'a Span);

    impl Span {
        fn keep_open(id: u64) -> Box<Self> {
            let subscriber = dispatcher::get_default(Dispatch::clone);
            let id = subscriber.clone_span(&Id::from_u64(id));
            Box::new(Self(subscriber, id))
        }

        fn enter(&self) -> Inside<'_> {
            self.0.enter(&self.1);
            Inside(self)
        }
    }

    impl Drop for Inside<'_> {
        fn drop(&mut self) {
            self.0.0.exit(&self.0.1);
        }
    }

    impl Drop for Span {
        fn drop(&mut self) {
            self.0.try_close(self.1.clone());
        }
    }

    impl Drop for Spans {
        fn drop(&mut self) {
            if let Some((subscriber, spans)) = self.0.take() {
                spans.into_iter().for_each(|id| _ = subscriber.try_close(id));
            }
        }
    }
}

#[cfg(not(feature = "tracing"))]
mod without {
    pub(crate) fn in_callers_span<T, F: FnOnce() -> T>(f: F) -> F {
        f
    }

    #[derive(Default)]
    pub(crate) struct Spans(());

    impl Spans {
        pub(crate) fn are_possible() -> bool {
            false
        }

        pub(crate) fn innermost() -> Option<u64> {
            None
        }

        pub(crate) fn exit_to(_base: Option<u64>) -> Self {
            Self(())
        }

        pub(crate) fn enter(self) {}
    }
}

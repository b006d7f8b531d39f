//! An item from a generator, and from the bare coroutine that one is built on.

use bench_kit::timing::time_each;
use corosensei::Coroutine;
use std::hint::black_box;
use std::iter;
use withy::Generator;

pub fn on_withy() {
    time_each(1, |count| {
        let items = Generator::new(move |out| (0..count).try_for_each(|it| out.emit(it)));
        assert_eq!(items.map(black_box).count(), count);
    });
}

pub fn bare() {
    time_each(1, |count| {
        let mut items = Coroutine::new(move |out, ()| (0..count).for_each(|it| out.suspend(it)));
        assert_eq!(iter::from_fn(|| items.resume(()).as_yield()).map(black_box).count(), count);
    });
}

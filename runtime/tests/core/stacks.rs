//! How many stacks there can be, what happens when there are no more, and their memory going back.

use std::cell::RefCell;
use std::hint::black_box;
use std::io::ErrorKind;
use std::rc::Rc;

use withy::{JoinHandle, Runtime, spawn, yield_now};
use withy_harness::heap::heap_bytes;
use withy_harness::probes::*;
use withy_harness::system::*;
use withy_harness::{alone, on_each_runtime, on_workers, skip_if, wait_until};

/// Touches a page well down the caller's stack, and says where.
#[inline(never)]
fn touch_stack() -> usize {
    black_box(&[black_box(1_u8); 32 << 10]).as_ptr().addr()
}

#[test]
fn a_task_can_use_most_of_the_stack_that_it_was_given() {
    fn fill<const BYTES: usize>() -> usize {
        black_box(&mut [0_u8; BYTES]).len()
    }
    on_workers(1, || {
        assert_eq!(fill::<{ 3 << 20 }>(), 3 << 20);
        assert_eq!(spawn(fill::<{ 400 << 10 }>).join().unwrap(), 400 << 10);
        let large = named("large").stack_size(8 << 20).spawn(fill::<{ 3 << 20 }>);
        assert_eq!(large.unwrap().join().unwrap(), 3 << 20);
    });
}

#[test]
fn tasks_that_run_one_after_another_share_the_warmest_stack() {
    withy_harness::skip_if!(
        withy_harness::on_kernel_threads(),
        "a task runs on its thread's stack"
    );
    on_workers(1, || {
        let tasks: Vec<_> = (0..200).map(|_| spawn(touch_stack)).collect();
        let mut places: Vec<_> = tasks.into_iter().map(|task| task.join().unwrap()).collect();
        places.dedup();
        assert_eq!(places.len(), 1);
    });
}

#[test]
#[cfg(unix)] // Windows has no such limit.
fn forty_thousand_tasks_park_at_once_or_the_error_names_the_limit_on_mappings() {
    skip_if!(is_emulated(), "an emulator keeps memory limits from its guest");
    alone(|| {
        withy::run(|| {
            let mut tasks = Vec::with_capacity(40_001);
            let park = || named("crowd").stack_size(64 << 10).spawn(withy::task::park);
            match (0..40_001).try_for_each(|_| park().map(|task| tasks.push(task))) {
                Ok(()) => {
                    yield_now();
                    assert_eq!((metrics().tasks_alive, metrics().tasks_ready), (40_002, 0));
                }
                Err(error) => {
                    assert!(!has_guard_markers(), "{error}");
                    assert_says(error, &["a stack for task \"crowd\"", "vm.max_map_count ("]);
                }
            }
        });
    });
}

#[test]
fn a_stack_that_cannot_exist_is_an_error_of_spawn() {
    withy_harness::skip_if!(
        withy_harness::on_kernel_threads(),
        "a task runs on its thread's stack"
    );
    on_each_runtime(|| {
        for size in [1 << 60, usize::MAX] {
            let error = named("db").stack_size(size).spawn(|| ()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::OutOfMemory);
            assert_says(error, &["cannot map a stack for task \"db\"", "smaller stacks"]);
        }
        assert_eq!(spawn(|| 7).join().unwrap(), 7);
    });
}

#[test]
#[cfg(unix)] // Windows has no such limit.
fn when_address_space_runs_out_the_error_names_the_limit_and_other_tasks_go_on() {
    skip_if!(is_emulated(), "an emulator keeps memory limits from its guest");
    alone(|| {
        let root = || {
            let huge = || named("huge").stack_size(1 << 30).spawn(until_cancelled);
            let first = huge().unwrap();
            assert_says(huge().unwrap_err(), &["task \"huge\"", "RLIMIT_AS (ulimit -v "]);
            first.cancel();
            assert_eq!(first.join().unwrap(), why::TASK);
            assert!(huge().is_ok());
        };
        withy::run(|| with_address_space(3 << 29, root));
    });
}

#[test]
fn memory_goes_back_after_a_burst_and_no_stack_outlasts_run() {
    alone(|| {
        let root = || {
            let before = heap_bytes();
            let body = || {
                let page = touch_stack();
                yield_now();
                assert!(is_resident(page));
                page
            };
            let burst: Vec<JoinHandle<_>> = (0..5000).map(|_| spawn(body)).collect();
            yield_now();
            let (mapped, heap) = (metrics().mapped_stack_bytes, heap_bytes() - before);
            assert!(mapped > 5000 * (256 << 10));
            let pages: Vec<_> = burst.into_iter().map(|task| task.join().unwrap()).collect();
            let resident = || pages.iter().step_by(10).filter(|&&page| is_resident(page)).count();

            wait_until("the slabs are unmapped", || metrics().mapped_stack_bytes < mapped / 10);
            wait_until("the pages are released", || resident() < 5);
            wait_until("the tables shrink", || heap_bytes() - before < heap / 10);
        };
        Runtime::new().stack_size(256 << 10).run(root).unwrap();
        let mapped = withy::run(|| metrics().mapped_stack_bytes);
        assert!((8 << 20..9 << 20).contains(&mapped), "more than a root's stack: {mapped}");
    });
}

#[test]
fn a_slab_that_outlasts_a_burst_serves_the_next() {
    alone(|| {
        let burst = || Vec::from_iter((0..5000).map(|_| spawn(until_cancelled)));
        let end = |tasks: Vec<JoinHandle<_>>| {
            tasks.iter().for_each(JoinHandle::cancel);
            tasks.into_iter().for_each(|task| assert_eq!(task.join().unwrap(), why::TASK));
        };
        let root = || {
            let mut tasks = burst();
            yield_now();
            let (survivor, mapped) = (tasks.split_off(4999), metrics().mapped_stack_bytes);
            end(tasks);
            wait_until("the other slabs go", || metrics().mapped_stack_bytes < mapped / 20);
            end(burst());
            end(survivor);
        };
        Runtime::new().stack_size(256 << 10).run(root).unwrap();
    });
}

#[test]
fn huge_stacks_are_mapped_one_at_a_time() {
    const HUGE: usize = 256 << 20;
    alone(|| {
        withy::run(|| {
            let before = metrics().mapped_stack_bytes;
            (0..5).for_each(|_| drop(named("huge").stack_size(HUGE).spawn(until_cancelled)));
            assert_eq!((metrics().mapped_stack_bytes - before) / HUGE, 5);
        });
    });
}

#[test]
fn a_worker_with_no_stacks_to_give_back_does_not_wake_to_look_for_any() {
    on_workers(1, || {
        let before = metrics().polls;
        // Spare stacks are looked at five times a second.
        withy::sleep(700 * MS).unwrap();
        assert!(metrics().polls - before <= 2);
    });
}

#[test]
fn the_stacks_of_a_burst_of_tasks_stay_warm_for_the_next() {
    alone(|| {
        let root = || {
            let pages = Rc::new(RefCell::new(Vec::new()));
            for pages in std::iter::repeat_n(pages.clone(), 2000) {
                withy::spawn_local(move || {
                    let page = touch_stack();
                    yield_now();
                    pages.borrow_mut().push(page);
                });
            }
            // This goes on in the round in which they end, so no trim comes in between.
            (0..2).for_each(|_| yield_now());
            assert_eq!(pages.take().into_iter().filter(|&page| is_resident(page)).count(), 2000);
        };
        Runtime::new().stack_size(256 << 10).run(root).unwrap();
    });
}

#[test]
#[cfg(target_os = "linux")] // Only there does withy release a part of a stack.
fn a_task_that_waits_for_long_gives_back_its_dead_pages_and_keeps_its_live_ones() {
    use std::cell::Cell;

    skip_if!(is_emulated(), "an emulator does not say which pages take memory");
    skip_if!(
        std::env::var_os("ASAN_OPTIONS").is_some(),
        "the sanitizer has no backtraces of tasks"
    );
    withy_harness::skip_if!(
        withy_harness::on_threads(),
        "it takes six seconds, and they share the code"
    );
    on_workers(1, || {
        let (pages, done) = (<[Cell<usize>; 3]>::default(), withy::CancelToken::new());
        let wait_with_data = |page: &Cell<usize>| {
            let live = black_box([7_u8; 16 << 10]);
            page.set(touch_stack());
            done.cancelled().unwrap();
            assert!(*black_box(&live) == [7; 16 << 10]);
        };
        withy::scope(|scope| {
            scope.spawn_local(|| {
                let body =
                    |out: &withy::Yielder<()>| out.emit(()).map(|()| wait_with_data(&pages[0]));
                withy::Generator::<()>::scoped(body, |items| items.count())
            });
            #[cfg(all(target_env = "gnu", target_arch = "x86_64"))]
            scope.spawn_local(|| on_a_local_array(&|| wait_with_data(&pages[1])));
            yield_now();
            scope.spawn_local(|| wait_with_data(&pages[2]));
            yield_now();
            assert!(is_resident(pages[2].get()));
            wait_until("the page is released", || !is_resident(pages[2].get()));
            done.cancel();
        });
    });
}

/// Calls `f` on a stack that lies inside the caller's, above frames that are still needed.
#[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
#[allow(unsafe_code)]
fn on_a_local_array(f: &dyn Fn()) {
    extern "C" fn enter(f: &&dyn Fn()) {
        f();
    }
    #[inline(never)]
    fn switch_to(stack: &mut [u8], f: &dyn Fn()) {
        // SAFETY: the new context runs on `stack`, and returns to this frame. glibc passes it a whole word.
        unsafe {
            let [mut outer, mut inner]: [libc::ucontext_t; 2] = std::mem::zeroed();
            libc::getcontext(&mut inner);
            (inner.uc_stack.ss_sp, inner.uc_stack.ss_size) =
                (stack.as_mut_ptr().cast(), stack.len());
            inner.uc_link = &mut outer;
            let enter = std::mem::transmute::<extern "C" fn(&&dyn Fn()), extern "C" fn()>(enter);
            libc::makecontext(&mut inner, enter, 1, &f);
            libc::swapcontext(&mut outer, &inner);
        }
    }
    switch_to(&mut [0; 256 << 10], f);
}

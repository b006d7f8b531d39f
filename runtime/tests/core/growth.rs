//! What nesting costs.

use withy::{CancelToken, Runtime, scope, with_timeout, yield_now};
use withy_harness::heap::heap_bytes;
use withy_harness::probes::*;
use withy_harness::{on, wait_until};

/// Calls its argument one level further in.
type Level = fn(&dyn Fn());

const SCOPE: Level = |inner| scope(|_| inner());
const TIMEOUT: Level = |inner| with_timeout(HOUR, inner);
const TOKEN: Level = |inner| CancelToken::new().run(inner);
const TASK: Level = |inner| scope(|scope| drop(scope.spawn_local(inner)));
const MIXTURE: Level = |inner| TASK(&|| TIMEOUT(&|| TOKEN(&|| SCOPE(inner))));

fn nest(level: Level, depth: usize, innermost: &dyn Fn()) {
    match depth {
        0 => innermost(),
        _ => level(&|| nest(level, depth - 1, innermost)),
    }
}

/// The heap that `depth` levels hold while the innermost waits. A cancel from outside must reach that.
fn heap_at(level: Level, depth: usize) -> isize {
    on(Runtime::new().stack_size(128 << 10), move || {
        let (before, outermost, arrived) = (heap_bytes(), CancelToken::new(), Flag::default());
        let journal = Journal::default();
        let (token, has_arrived) = (outermost.clone(), arrived.clone());
        let observer = withy::spawn_local(move || {
            wait_until("the innermost waits", || has_arrived.is_raised());
            yield_now();
            let held = heap_bytes() - before;
            token.cancel();
            held
        });
        outermost
            .run(|| nest(level, depth, &|| journal.note((arrived.raise(), until_cancelled()).1)));
        assert_eq!(journal.events(), [why::TOKEN]);
        observer.join().unwrap()
    })
}

#[track_caller]
fn assert_linear(level: Level) {
    let (shallow, deep) = (heap_at(level, 100), heap_at(level, 1000));
    assert!(deep < 20 * shallow, "{shallow} bytes at depth 100, and {deep} at 1,000");
}

#[test]
fn nested_scopes_take_memory_in_step_with_their_depth() {
    assert_linear(SCOPE);
}

#[test]
fn nested_timeouts_and_tokens_take_memory_in_step_with_their_depth() {
    assert_linear(TIMEOUT);
    assert_linear(TOKEN);
    assert_linear(|inner| TIMEOUT(&|| TOKEN(&|| SCOPE(inner))));
}

#[test]
fn a_chain_of_scoped_tasks_takes_memory_in_step_with_its_length() {
    assert_linear(TASK);
    assert_linear(MIXTURE);
}

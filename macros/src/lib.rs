//! The attributes `#[withy::main]` and `#[withy::test]`. Programs get them from the crate `withy`, with its
//! feature `threads`.

mod options;

mod expand;

use proc_macro::TokenStream;

use self::options::Kind;

/// Runs `main` on virtual threads, where any blocking code is right.
///
/// ```
/// use std::{sync::Mutex, thread, time::Duration};
///
/// #[withy::main] // or #[withy::main(workers = 1)]
/// fn main() -> Result<(), Box<dyn std::error::Error>> {
///     let count = Mutex::new(0);
///     let add = || {
///         let mut count = count.lock().unwrap();
///         thread::sleep(Duration::from_micros(10));
///         *count += 1;
///     };
///     thread::scope(|scope| (0..100).for_each(|_| drop(scope.spawn(add))));
///     assert_eq!(count.into_inner()?, 100);
///     Ok(())
/// }
/// ```
///
/// The body is the root of `VirtualThreads::run`, with a worker for each core and with std's threads adopted.
/// Where there are no virtual threads, each task gets a kernel thread. When the body returns, the other tasks
/// are cancelled and waited for. It also:
///
/// - raises the soft limit on descriptors to the hard one, or to 1,048,576 if that is less;
/// - on Unix, writes a dump of every task to stderr at each SIGQUIT (`Ctrl-\`), and goes on;
/// - writes withy's warnings and errors to stderr for as long as no logger is installed.
///
/// If the runtime cannot start, the program says why and exits with 1. To do something before any thread
/// starts, such as to become a daemon, leave the attribute out and call `VirtualThreads::run`.
///
/// The function is an ordinary one:
///
/// ```compile_fail
/// #[withy::main]
/// async fn main() {}
/// ```
#[proc_macro_attribute]
pub fn main(options: TokenStream, function: TokenStream) -> TokenStream {
    expand::attribute(Kind::Main, options.into(), function.into()).into()
}

/// Makes a test that runs as the body of [`macro@main`] does, on a runtime of its own with one worker.
///
/// ```
/// use std::time::Duration;
///
/// #[withy::test(virtual_time)] // or #[withy::test], or #[withy::test(workers = 4)]
/// fn an_hour_passes_at_once() -> Result<(), withy::Cancelled> {
///     withy::sleep(Duration::from_secs(3600))
/// }
/// ```
///
/// It works with `#[should_panic]`, `#[ignore]` and a `Result`. What the test and its tasks print is captured
/// like any test's output. It leaves the process's limits, signals and logging alone.
#[proc_macro_attribute]
pub fn test(options: TokenStream, function: TokenStream) -> TokenStream {
    expand::attribute(Kind::Test, options.into(), function.into()).into()
}

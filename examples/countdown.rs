//! A generator, and two tasks that take turns on one thread.

mod scaffold;

use std::io::{self, Write};
use std::process::ExitCode;

use withy::Generator;

/// Counts down with a generator, and then with two tasks that take turns.
#[derive(clap::Parser)]
#[command(name = "countdown")]
struct Flags;

fn main() -> ExitCode {
    scaffold::main(|Flags| {
        // A generator needs no runtime: each `next` runs its body up to the following `emit`.
        for n in countdown(3) {
            writeln!(io::stdout(), "generator: {n}")?;
        }

        // A task is a generator that the scheduler resumes, whenever the other one yields.
        withy::run(|| {
            let tasks = ["tick", "tock"].map(|name| withy::spawn(move || take_turns(name)));
            tasks.into_iter().try_for_each(|task| task.join().expect("counting does not panic"))
        })
    })
}

fn countdown(from: u32) -> Generator<u32> {
    Generator::new(move |yielder| {
        for n in (1..=from).rev() {
            yielder.emit(n)?;
        }
        Ok(())
    })
}

fn take_turns(name: &str) -> io::Result<()> {
    for n in countdown(3) {
        writeln!(io::stdout(), "{name}: {n}")?;
        withy::yield_now();
    }
    Ok(())
}

//! `count-steps PROGRAM ARGUMENT...` prints the instructions in each stretch that the program marks,
//! as a JSON list.

use bench_kit::{cli, steps};
use std::process::Command;

fn main() -> std::io::Result<()> {
    let program: String = cli::argument(1, "a program");
    println!("{:?}", steps::count(Command::new(program).args(std::env::args().skip(2)))?);
    Ok(())
}

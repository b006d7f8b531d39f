//! Hundreds of tasks on one thread, all blocked in `BRPOP` through the unmodified `redis` crate.

use std::error::Error;
use std::process::{self, ExitCode};
use std::time::{Duration, Instant};

use clap::Parser;
use redis::{Client, Connection, InfoDict, RedisResult, TypedCommands};

/// Blocks many tasks in BRPOP on one thread, then pushes an item to each.
#[derive(Parser)]
struct Flags {
    /// The Redis server: HOST:PORT, or a redis:// URL
    #[arg(default_value = "127.0.0.1:6379")]
    address: String,
    /// How many tasks wait, each on a connection of its own
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u32).range(1..))]
    tasks: u32,
}

type Outcome<T> = Result<T, Box<dyn Error>>;

/// How long the server may take to answer at all.
const PATIENCE: Duration = Duration::from_secs(5);

fn main() -> ExitCode {
    let flags = Flags::parse();
    // SAFETY: the `redis` crate's plain connections hold no thread lock and no thread-local.
    #[allow(unsafe_code)]
    unsafe {
        withy_patch::patch_all();
    }
    match withy::run(|| demonstrate(flags.address.trim(), flags.tasks)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("redis_brpop: {error}");
            ExitCode::FAILURE
        }
    }
}

fn demonstrate(address: &str, tasks: u32) -> Outcome<()> {
    let (client, mut control) = connect(address)?;
    let start = Instant::now();
    let others = blocked_clients(&mut control)?;
    let key = |task| format!("withy:redis_brpop:{}:{task}", process::id());
    let waiters: Vec<_> = (0..tasks)
        .map(|task| {
            let (client, key) = (client.clone(), key(task));
            // Ordinary blocking code. Without the patch, the first task would hold the thread.
            withy::spawn(move || client.get_connection()?.brpop(key, 0.0))
        })
        .collect();

    // No task can finish yet, except by failing.
    while blocked_clients(&mut control)? < others + tasks {
        if let Some(failed) = waiters.iter().position(|waiter| waiter.is_finished()) {
            return item_of(waiters.into_iter().nth(failed).expect("it was found there")).map(drop);
        }
        withy::sleep(Duration::from_millis(5))?;
    }
    println!("{tasks} tasks on one thread are blocked in BRPOP, by Redis's own count");

    for (task, waiter) in (0..).zip(waiters) {
        let item = format!("item {task}");
        control.lpush(key(task), &item)?;
        if item_of(waiter)? != item {
            return Err(format!("task {task} got another's item").into());
        }
    }
    println!("each got its own item, {:.0?} after the start", start.elapsed());
    Ok(())
}

fn connect(address: &str) -> Outcome<(Client, Connection)> {
    let url = if address.contains("://") { address.into() } else { format!("redis://{address}") };
    let client =
        Client::open(url).map_err(|error| format!("{address:?} is no address: {error}"))?;
    // The patch lets withy's timeout bound the library's calls.
    let connection = withy::with_timeout(PATIENCE, || {
        let mut connection = client.get_connection()?;
        connection.ping().map(|_| connection)
    });
    let connection = connection.map_err(|error| {
        format!(
            "cannot use Redis at {}: {error}\n\
             To start one, install it (on Debian, `apt install redis-server`) and run\n    \
             redis-server --port 6379 --bind 127.0.0.1 --save ''",
            client.get_connection_info().addr()
        )
    })?;
    Ok((client, connection))
}

fn blocked_clients(control: &mut Connection) -> Outcome<u32> {
    let info: InfoDict = redis::cmd("INFO").arg("clients").query(control)?;
    Ok(info.get("blocked_clients").ok_or("the server does not count its blocked clients")?)
}

fn item_of(waiter: withy::JoinHandle<RedisResult<Option<[String; 2]>>>) -> Outcome<String> {
    let popped = waiter.join().map_err(|_| "a task panicked")?;
    let [_key, item] =
        popped.map_err(|error| format!("a task failed: {error}"))?.ok_or("no item came")?;
    Ok(item)
}

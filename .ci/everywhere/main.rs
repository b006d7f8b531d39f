//! One program for every platform, which `.ci/packages.sh` builds as a user would. It holds a lock of std's
//! across a wait, and puts a deadline on a blocking client.
//!
//! Its argument is a connection string for PostgreSQL. Without one, a socket stands in for the database.
#![forbid(unsafe_code)]

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const TASKS: i32 = 50;
/// A query that takes this many seconds stands for one that is never answered.
const FOR_EVER: i32 = 600;

enum Client {
    Postgres(Box<postgres::Client>),
    Socket(BufReader<TcpStream>),
}

impl Client {
    fn connect() -> Result<Self> {
        Ok(match env::args().nth(1) {
            Some(config) => {
                Self::Postgres(postgres::Client::connect(&config, postgres::NoTls)?.into())
            }
            None => Self::Socket(BufReader::new(TcpStream::connect(start_stand_in()?)?)),
        })
    }

    /// Has the server double `number`, after a sleep of `seconds`.
    fn double(&mut self, number: i32, seconds: i32) -> Result<i32> {
        match self {
            Self::Postgres(client) => {
                let query = "SELECT 2 * $1::int FROM pg_sleep($2::int)";
                Ok(client.query_one(query, &[&number, &seconds])?.get(0))
            }
            Self::Socket(socket) => {
                socket.get_mut().write_all(format!("{number} {seconds}\n").as_bytes())?;
                Ok(socket.lines().next().ok_or("the server has left")??.parse()?)
            }
        }
    }
}

fn start_stand_in() -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || -> Result<()> {
        let mut stream = &listener.accept()?.0;
        for line in BufReader::new(stream).lines() {
            let line = line?;
            let (number, seconds) = line.split_once(' ').ok_or("not a query")?;
            thread::sleep(Duration::from_secs(seconds.parse()?));
            stream.write_all(format!("{}\n", 2 * number.parse::<i32>()?).as_bytes())?;
        }
        Ok(())
    });
    Ok(address)
}

fn double(client: &Arc<Mutex<Client>>, number: i32, seconds: i32, limit: Duration) -> Result<i32> {
    let client = client.clone();
    let query = move || client.lock().unwrap().double(number, seconds);
    withy::with_timeout(limit, || withy::abandonable(query))?
}

#[withy::main]
fn main() -> Result<()> {
    env_logger::Builder::new().filter_module("withy_patch", log::LevelFilter::Info).init();
    let (client, total) = (Arc::new(Mutex::new(Client::connect()?)), Mutex::new(0));

    // On a plain runtime, the second task on a worker would deadlock it here.
    withy::try_map(1..=TASKS, TASKS as usize, |number| {
        let mut total = total.lock().unwrap();
        *total += double(&client, number, 0, Duration::from_secs(60))?;
        Result::Ok(())
    })?;
    assert_eq!(total.into_inner()?, TASKS * (TASKS + 1));

    // Neither the caller nor the end of `main` waits for this query.
    let start = Instant::now();
    let error = double(&client, 1, FOR_EVER, Duration::from_millis(100)).unwrap_err();
    assert!(error.downcast_ref().is_some_and(withy::Cancelled::is_timeout), "{error}");
    assert!(start.elapsed() < Duration::from_secs(30));
    println!("passed");
    Ok(())
}

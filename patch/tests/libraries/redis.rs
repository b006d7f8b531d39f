//! The `redis` crate, against a real server.

use std::time::Duration;

use redis::{Client, InfoDict, TypedCommands};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use withy_harness::{on_workers, wait_until};

use crate::redis_server::RedisServer;
use crate::spawn_patched;

fn client_of(server: &RedisServer) -> Client {
    Client::open(format!("redis://{}", server.address)).unwrap()
}

#[test]
fn a_thousand_tasks_on_one_thread_block_in_brpop_and_each_gets_its_own_item() {
    const TASKS: usize = 1000;
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let Some(server) = RedisServer::start(&[]) else { return };
    let client = client_of(&server);
    on_workers(1, move || {
        let pop = |task| {
            let client = client.clone();
            spawn_patched(move || client.get_connection()?.brpop(format!("key {task}"), 0.0))
        };
        let waiters: Vec<_> = (0..TASKS).map(pop).collect();
        let mut control = client.get_connection().unwrap();
        wait_until("Redis counts every task as blocked", || {
            let info: InfoDict = redis::cmd("INFO").arg("clients").query(&mut control).unwrap();
            info.get("blocked_clients") == Some(TASKS)
        });
        for task in (0..TASKS).rev() {
            control.lpush(format!("key {task}"), format!("item {task}")).unwrap();
        }
        for (task, waiter) in waiters.into_iter().enumerate() {
            assert_eq!(
                waiter.join().unwrap().unwrap(),
                Some([format!("key {task}"), format!("item {task}")])
            );
        }
    });
}

#[test]
fn a_timeout_bounds_a_brpop_that_has_none() {
    let Some(server) = RedisServer::start(&[]) else { return };
    let mut connection = client_of(&server).get_connection().unwrap();
    let pop =
        move || withy::with_timeout(Duration::from_millis(10), || connection.brpop("empty", 0.0));
    assert!(on_workers(1, || spawn_patched(pop).join().unwrap()).unwrap_err().is_timeout());
}

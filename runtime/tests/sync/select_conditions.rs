//! `Select` on descriptors and tokens.

use std::io::{Read, Write};
use std::sync::Arc;

use withy::channel::{self, Select};
use withy::time::now;
use withy::{CancelToken, with_timeout};
use withy_harness::everywhere;
use withy_harness::probes::{SHORT, socket_pair, start, start_waiting, woken};

#[test]
fn a_socket_a_message_and_a_token_each_end_the_wait_and_leave_the_others_alone() {
    everywhere(|| {
        for expected in ["input", "mail", "stop", "closed"] {
            let ((near, mut far), token) = (socket_pair(), CancelToken::new());
            let ((post, mailbox), near) = (channel::bounded(1), Arc::new(near));
            let (socket, stop, mail) = (near.clone(), token.clone(), mailbox.clone());
            let selector = start_waiting(move || {
                let input = |_| if socket.is_closed() { "closed" } else { "input" };
                let select = Select::new().readable(&*socket, input).recv(&mail, Result::unwrap);
                woken(|| select.cancelled(&stop, || "stop").wait())
            });
            match expected {
                "input" => far.write_all(b"!").unwrap(),
                "mail" => post.send("mail").unwrap(),
                "stop" => token.cancel(),
                _ => near.close().unwrap(),
            }
            assert_eq!(selector(), Ok(expected));
            post.try_send("later").unwrap();
            assert_eq!(mailbox.try_recv(), Ok("later"));
        }
    });
}

#[test]
fn a_full_socket_is_writable_only_once_its_peer_reads() {
    everywhere(|| {
        let (near, mut far) = socket_pair();
        let sent = withy_harness::probes::fill(near.get_ref());
        let select = || Select::new().writable(&near, |ready| ready.is_ok());
        assert_eq!(select().deadline(now() + SHORT, || false).wait(), Ok(false));
        assert!(with_timeout(SHORT, || select().wait()).unwrap_err().is_timeout());
        let reader = start(move || far.read_exact(&mut vec![0; sent]).map(|()| far));
        assert_eq!(woken(|| select().readable(&near, |_| false).wait()), Ok(true));
        reader().unwrap();
    });
}

#[test]
fn of_ready_descriptors_tokens_and_channels_none_starves() {
    everywhere(|| {
        let ((near, mut far), token) = (socket_pair(), CancelToken::new());
        let (post, mailbox) = channel::unbounded();
        (0..200).for_each(|_| post.send(3).unwrap());
        far.write_all(b"!").unwrap();
        token.cancel();
        let mut wins = [0; 4];
        for _ in 0..200 {
            let select = Select::new().readable(&near, |_| 0).writable(&near, |_| 1);
            let select = select.cancelled(&token, || 2).recv(&mailbox, Result::unwrap);
            wins[select.deadline(now(), || unreachable!()).wait().unwrap()] += 1;
        }
        assert!(wins.iter().all(|count| (25..75).contains(count)), "{wins:?}");
        assert_eq!(std::iter::from_fn(|| mailbox.try_recv().ok()).count(), 200 - wins[3]);
    });
}

#[test]
fn a_tokens_arm_wins_even_inside_that_token() {
    everywhere(|| {
        let token = CancelToken::new();
        let own = token.clone();
        let selector =
            start_waiting(move || own.run(|| Select::new().cancelled(&own, || 1).wait()));
        token.cancel();
        assert_eq!(selector(), Ok(1));
    });
}

#[test]
fn one_task_misses_nothing_from_a_socket_and_a_mailbox_that_threads_feed() {
    everywhere(|| {
        let ((near, mut far), (post, mailbox)) = (socket_pair(), channel::bounded(0));
        let (mut bytes, mut letters) = (0, 0);
        std::thread::scope(|threads| {
            threads.spawn(|| (0..500).for_each(|_| far.write_all(b"!").unwrap()));
            threads.spawn(|| (0..500).for_each(|n| post.send(n).unwrap()));
            while bytes + letters < 1000 {
                let select = Select::new()
                    .readable(&near, |_| bytes += near.get_ref().read(&mut [0; 64]).unwrap())
                    .recv(&mailbox, |letter| {
                        assert_eq!(letter, Ok(letters));
                        letters += 1;
                    });
                woken(|| select.wait()).unwrap();
            }
        });
    });
}

//! The streams as `AsyncRead` and `AsyncWrite`, under `block_on`.

use std::future::{pending, poll_fn};
use std::io::{ErrorKind, IoSlice, Read, Write};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::{Either, join, poll_immediate, select};
use futures_util::stream::{FuturesUnordered, StreamExt};
use futures_util::{AsyncReadExt, AsyncWriteExt};
use withy::net::{TcpListener, TcpStream};
use withy::{block_on, future, spawn_local, time, with_timeout};
use withy_harness::portable::AsRawFd;
use withy_harness::portable::{LocalStream, stream_pair};
use withy_harness::probes::{
    Flag, SECOND, SHORT, Waiters, assert_closed, assert_says, panic_of, start, switches_in,
};
use withy_harness::{alone, assert_idle, everywhere, in_virtual_time, on_workers, seeds};

fn tcp_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let ours = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (ours, listener.accept().unwrap().0)
}

/// Reads with room to spare, so that the read is short.
async fn receive(stream: &mut (impl futures_util::AsyncRead + Unpin)) -> std::io::Result<Vec<u8>> {
    let mut buf = [0; 64];
    let count = AsyncReadExt::read(stream, &mut buf).await?;
    Ok(buf[..count].to_vec())
}

fn send(mut stream: impl Write, bytes: &[u8]) {
    stream.write_all(bytes).unwrap();
}

#[test]
fn one_future_reads_and_writes_a_stream_at_once() {
    everywhere(|| {
        let (ours, theirs) = tcp_pair();
        let echo = start(move || std::io::copy(&mut &theirs, &mut &theirs).unwrap());
        let sent: Vec<u8> = (0..=250).cycle().take(1 << 20).collect::<Vec<_>>().repeat(16);
        let ((mut reader, mut writer), mut received) = (ours.split(), Vec::new());
        let write = async {
            let parts = [IoSlice::new(&sent[..1]), IoSlice::new(&sent[1..])];
            let count = writer.write_vectored(&parts).await?;
            writer.write_all(&sent[count..]).await?;
            writer.close().await
        };
        let read = futures_util::io::copy(&mut reader, &mut received);
        let (written, read) = block_on(join(write, read)).unwrap();
        assert_eq!((written.unwrap(), read.unwrap()), ((), echo()));
        assert!(received == sent);
    });
}

#[test]
fn a_vectored_write_of_any_size_keeps_its_order() {
    everywhere(|| {
        let (mut ours, mut theirs) = stream_pair::<LocalStream>();
        for size in [0, 1, 4094, 4095, 9000] {
            let middle = vec![b'-'; size];
            let parts = [&b"<"[..], &middle, b"", b">"];
            let slices = parts.map(IoSlice::new);
            let written = block_on(AsyncWriteExt::write_vectored(&mut ours, &slices));
            let mut received = vec![0; written.unwrap().unwrap()];
            Read::read_exact(&mut theirs, &mut received).unwrap();
            assert!(received.len() > size.min(4096) && parts.concat().starts_with(&received));
        }
    });
}

#[test]
fn futures_that_are_polled_only_when_woken_each_hear_of_their_socket() {
    everywhere(|| {
        for seed in seeds(3) {
            let (ours, theirs): (Vec<_>, Vec<_>) = (0..20).map(|_| tcp_pair()).unzip();
            let mut order: Vec<_> = (0..theirs.len()).collect();
            fastrand::Rng::with_seed(seed).shuffle(&mut order);
            let mut reads: FuturesUnordered<_> = ours
                .into_iter()
                .map(|mut it| async move { receive(&mut it).await.unwrap() })
                .collect();
            let each = async {
                assert!(poll_immediate(reads.next()).await.is_none());
                for index in order {
                    send(&theirs[index], &[index as u8]);
                    assert_eq!(reads.next().await.unwrap(), [index as u8]);
                }
            };
            block_on(each).unwrap();
        }
    });
}

#[test]
fn a_future_goes_on_in_another_block_on_after_a_timeout() {
    everywhere(|| {
        let (mut ours, theirs) = tcp_pair();
        let mut reads: FuturesUnordered<_> = [receive(&mut ours)].into_iter().collect();
        assert!(with_timeout(SHORT, || block_on(reads.next())).unwrap_err().is_timeout());
        assert!(block_on(async { poll_immediate(reads.next()).await.is_none() }).unwrap());
        send(&theirs, b"late");
        assert_eq!(block_on(reads.next()).unwrap().unwrap().unwrap(), b"late");
    });
}

#[test]
fn a_read_races_a_sleep() {
    in_virtual_time(|| {
        let (mut ours, theirs) = stream_pair::<LocalStream>();
        let began = time::now();
        let mut race = || match block_on(select(pin!(receive(&mut ours)), future::sleep(SECOND))) {
            Ok(Either::Left((read, _))) => Some(read.unwrap()),
            _ => None,
        };
        assert_eq!(race(), None);
        send(&theirs, b"hi");
        assert_eq!((race().unwrap(), time::now() - began), (b"hi".to_vec(), SECOND));
    });
}

#[test]
fn input_is_found_after_a_short_read_even_by_a_caller_that_is_cancelled() {
    everywhere(|| {
        let (mut ours, theirs) = stream_pair::<LocalStream>();
        for time in [SECOND * 60, SECOND * 60, Duration::ZERO] {
            send(&theirs, b"hi");
            assert_eq!(
                with_timeout(time, || block_on(receive(&mut ours))).unwrap().unwrap(),
                b"hi"
            );
        }
        send(&theirs, b"!");
        assert_eq!(Read::read(&mut ours, &mut [0; 8]).unwrap(), 1);
    });
}

#[test]
fn a_future_that_keeps_waking_itself_still_hears_of_its_socket() {
    everywhere(|| {
        let (mut ours, theirs) = tcp_pair();
        let mut theirs = Some(theirs);
        let busy = poll_fn(|context| {
            theirs.take().into_iter().for_each(|theirs| send(theirs, b"hi"));
            context.waker().wake_by_ref();
            Poll::<()>::Pending
        });
        assert!(matches!(block_on(select(pin!(receive(&mut ours)), busy)), Ok(Either::Left(_))));
    });
}

#[test]
fn a_socket_that_is_always_ready_starves_nobody_and_never_switches_within_a_poll() {
    on_workers(1, || {
        let (mut ours, theirs) = stream_pair::<LocalStream>();
        drop(theirs);
        let ran = Flag::default();
        let theirs = ran.clone();
        spawn_local(move || theirs.raise());
        let reads = poll_fn(|context| {
            while !ran.is_raised() {
                let mut read = Poll::Pending;
                let stream = Pin::new(&mut ours);
                let poll = || read = futures_util::AsyncRead::poll_read(stream, context, &mut [0]);
                assert_eq!(switches_in(poll), 0);
                assert_eq!(std::task::ready!(read).unwrap(), 0);
            }
            Poll::Ready(())
        });
        block_on(reads).unwrap();
    });
}

#[test]
fn a_socket_that_is_dropped_while_it_is_waited_for_closes_and_is_forgotten() {
    on_workers(1, || {
        let (mut ours, theirs) = tcp_pair();
        let (mut other, _silent) = tcp_pair();
        spawn_local(move || {
            block_on(async {
                poll_immediate(join(receive(&mut ours), receive(&mut other))).await;
                future::sleep(SHORT).await;
                drop(ours);
                pending::<()>().await;
            })
        });
        assert_eq!(Read::read(&mut &theirs, &mut [0]).unwrap(), 0);
        // These take the numbers that have come free.
        let (reused, peer) = tcp_pair();
        [&reused, &peer].into_iter().for_each(|stream| send(stream, b"unread"));
        assert_idle();
    });
}

#[test]
fn a_dropped_socket_is_forgotten_even_if_its_number_is_still_registered() {
    alone(|| {
        on_workers(1, || {
            let (mut ours, _theirs) = stream_pair::<LocalStream>();
            let (mut other, peer) = stream_pair::<LocalStream>();
            #[allow(unsafe_code)]
            // SAFETY: nothing waits on it. It stands for a patched call that has yet to notice the close.
            let _stale = unsafe { withy_runtime::internal::register(ours.as_raw_fd()) };
            spawn_local(move || {
                withy::sleep(SHORT).unwrap();
                send(peer, b"hi");
            });
            let received = block_on(async {
                poll_immediate(receive(&mut ours)).await;
                drop(ours);
                receive(&mut other).await
            });
            assert_eq!(received.unwrap().unwrap(), b"hi");
        })
    });
}

#[test]
fn a_future_that_waits_again_is_left_alone_until_its_time() {
    everywhere(|| {
        let (mut ours, _theirs) = tcp_pair();
        let mut polls = 0;
        let naps = async {
            future::sleep(Duration::from_millis(1)).await;
            future::sleep(Duration::from_millis(100)).await;
        };
        let (read, naps) = (pin!(receive(&mut ours)), pin!(naps));
        let mut both = select(read, naps);
        let counted = poll_fn(|context| {
            polls += 1;
            Pin::new(&mut both).poll(context).map(drop)
        });
        block_on(counted).unwrap();
        assert!(polls < 10, "{polls} polls");
    });
}

#[test]
fn a_closed_stream_fails_its_future_and_a_broken_one_gives_the_error() {
    everywhere(|| {
        let (mut ours, theirs) = stream_pair::<LocalStream>();
        let waiters = Waiters::default();
        let writer = waiters.clone();
        let leave = start(move || (writer.wait_for(1), drop(theirs)));
        let written =
            waiters.call(|| block_on(AsyncWriteExt::write_all(&mut ours, &vec![0; 8 << 20])));
        let kind = written.unwrap().unwrap_err().kind();
        assert!(matches!(kind, ErrorKind::BrokenPipe | ErrorKind::ConnectionReset), "{kind}");
        leave();
        LocalStream::close(&ours).unwrap();
        assert_closed(block_on(receive(&mut ours)).unwrap());
    });
}

#[test]
fn polling_outside_block_on_panics_and_says_why() {
    everywhere(|| {
        let (mut ours, _theirs) = stream_pair::<LocalStream>();
        let poll =
            || pin!(receive(&mut ours)).poll(&mut Context::from_waker(Waker::noop())).is_ready();
        assert_says(panic_of(poll), &["only `withy::block_on` can wait"]);
    });
}

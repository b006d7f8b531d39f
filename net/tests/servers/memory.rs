//! What connections keep on the heap, counted by the allocator. Each test runs alone.

use std::io::{ErrorKind, Read};
use std::time::Duration;

use socket2::SockRef;
use withy::net::framed::{Format, Framed};
use withy_harness::heap::{Counting, process_heap_bytes};
use withy_harness::{alone, on_workers, open_descriptors, wait_until};

use crate::fixture::{Service, expect};

#[global_allocator]
static COUNTING: Counting = Counting;

fn growth_since(before: usize) -> usize {
    process_heap_bytes().saturating_sub(before)
}

#[test]
fn memory_follows_the_bytes_that_arrived_not_the_promise() {
    alone(|| {
        for arrived in [1, 5_000, 300_000] {
            let wire = b"16777216".chain(std::io::repeat(0).take(arrived as u64));
            let before = process_heap_bytes();
            let mut framed = Framed::new(wire, Format::new().header_width(8));
            assert_eq!(framed.read_frame().unwrap_err().kind(), ErrorKind::UnexpectedEof);
            assert!(growth_since(before) <= 2 * arrived + 2048, "{}", growth_since(before));
        }
    });
}

#[test]
fn a_large_frames_memory_goes_once_it_is_read() {
    alone(|| {
        let wire = b"1000000".chain(std::io::repeat(0).take(1_000_000)).chain(&b"\r\n00"[..]);
        let before = process_heap_bytes();
        let mut framed = Framed::new(wire, Format::new().header_width(7));
        assert_eq!(framed.read_frame().unwrap().unwrap().len(), 1_000_000);
        assert!(growth_since(before) <= 2048, "{}", growth_since(before));
    });
}

#[test]
fn connections_that_come_and_go_leave_no_memory_and_no_descriptor() {
    alone(|| {
        on_workers(2, || {
            let service = Service::reverse(Format::new());
            let descriptors = open_descriptors();
            let come_and_go = |count: usize| {
                for number in 0..count {
                    let client = service.send("00002hi");
                    expect(&client, "00002ih");
                    let reset = (number % 2 == 0).then_some(Duration::ZERO);
                    SockRef::from(&client).set_linger(reset).unwrap();
                }
                wait_until("every connection is closed", || open_descriptors() == descriptors);
            };
            come_and_go(200);
            let before = process_heap_bytes();
            come_and_go(2000);
            // Tables may have grown, but by less than a small allocation for each connection.
            wait_until("the memory is back", || growth_since(before) < 2000 * 16);
            service.stop();
        });
    });
}

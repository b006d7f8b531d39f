//! What a runtime that batches leaves behind.

use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;

use withy::Runtime;
use withy_harness::probes::MS;
use withy_harness::{alone, open_descriptors};

#[test]
fn the_end_of_its_io_uring_interrupts_no_later_call_and_leaves_no_descriptor() {
    alone(|| {
        let (mut socket, _peer) = UnixStream::pair().unwrap();
        socket.set_read_timeout(Some(200 * MS)).unwrap();
        let before = open_descriptors();
        Runtime::new().workers(2).batch_io(true).run(|| ()).unwrap();
        assert_eq!(socket.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        assert_eq!(open_descriptors(), before);
    });
}

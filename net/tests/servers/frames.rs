//! `Framed` on its own: the wire format, and resuming.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use fastrand::Rng;
use withy::net::framed::{Format, Framed};
use withy_harness::portable::{LocalStream, stream_pair};
use withy_harness::{everywhere, seeds};

use crate::fixture::send;

const BRIEFLY: Duration = Duration::from_millis(2);

/// Gives its bytes in pieces of random sizes, with errors to retry between them.
struct Choppy<'a>(&'a [u8], Rng);

impl Read for Choppy<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = match self.1.u8(..6) {
            0 => return Err(ErrorKind::WouldBlock.into()),
            1 => return Err(ErrorKind::Interrupted.into()),
            2 => self.1.u64(1..5000),
            _ => self.1.u64(1..5),
        };
        (&mut self.0).take(most).read(buffer)
    }
}

/// Takes as many bytes in each write as its plan says, and times out on a zero.
struct Planned(VecDeque<usize>, Vec<Vec<u8>>);

impl Write for Planned {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.0.pop_front().unwrap_or(usize::MAX).min(bytes.len());
        if count == 0 {
            return Err(ErrorKind::TimedOut.into());
        }
        self.1.push(bytes[..count].to_vec());
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Every frame, and the kind of error that ended them, if one did.
fn read_all(stream: impl Read, format: Format) -> (Vec<Vec<u8>>, Option<ErrorKind>) {
    let (mut framed, mut frames) = (Framed::new(stream, format), Vec::new());
    loop {
        match framed.read_frame() {
            Ok(Some(frame)) => frames.push(frame),
            Ok(None) => return (frames, None),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return (frames, Some(error.kind())),
        }
    }
}

/// A format, some bodies, and their frames in any of the spellings that are allowed.
fn random_frames(rng: &mut Rng) -> (Format, Vec<Vec<u8>>, Vec<u8>) {
    let width = rng.usize(1..25);
    let (mut bodies, mut wire) = (Vec::new(), Vec::new());
    for _ in 0..rng.usize(..8) {
        let longest = rng.choice([9, 9, 99, 2_000, 20_000]).unwrap();
        let len = rng.usize(1..=longest.min(10_usize.saturating_pow(width as u32) - 1));
        let header = match rng.u8(..4) {
            0 => format!("{len:<width$}"),
            1 => format!("{len:^width$}"),
            2 => format!("{len:>width$}"),
            _ => format!("{len:0width$}"),
        };
        let mut body = vec![0; len];
        rng.fill(&mut body);
        let gap = rng.choice(["", "", "\n", "\r\n\r\n"]).unwrap();
        wire.extend([header.as_bytes(), &body, gap.as_bytes()].concat());
        bodies.push(body);
    }
    (Format::new().header_width(width), bodies, wire)
}

#[test]
fn any_split_of_good_frames_gives_those_frames() {
    for mut rng in seeds(300).map(Rng::with_seed) {
        let (format, bodies, wire) = random_frames(&mut rng);
        assert!(read_all(Choppy(&wire, rng), format) == (bodies, None));
    }
}

#[test]
fn damaged_input_never_panics_and_any_split_of_it_ends_alike() {
    for mut rng in seeds(500).map(Rng::with_seed) {
        let (format, _, mut wire) = random_frames(&mut rng);
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..=wire.len().min(40));
            let junk = *rng.choice(b"0199 -+\r\nx\0\xff").unwrap();
            wire.splice(at..at, vec![junk; rng.choice([1, 1, 30]).unwrap()]);
        }
        let format = format.max_len(rng.choice([0, 50, 1 << 20, usize::MAX]).unwrap());
        assert!(read_all(&wire[..], format) == read_all(Choppy(&wire, rng), format));
    }
}

#[test]
fn a_bad_frame_is_an_error_that_names_the_cause_and_stays() {
    use ErrorKind::{InvalidData, UnexpectedEof};
    for (wire, kind, cause) in [
        (&b"hello"[..], InvalidData, r#""hello" is not a number"#),
        (b"hi\r\n", InvalidData, r#""hi\r\n" is not a number"#),
        (b"\x1b\xff", InvalidData, r#""\x1b\xff" is not a number"#),
        (b"     ", InvalidData, "is not a number"),
        (b"1 2  ", InvalidData, "is not a number"),
        (b"+0001x", InvalidData, "is not a number"),
        (b"00000", InvalidData, "is zero"),
        (b"  -12", InvalidData, "is negative"),
        (b"00101", InvalidData, "is above the limit of 100 bytes"),
        (b"000", UnexpectedEof, "after 3 of the 5 bytes of a frame's header"),
        (b"00100ab", UnexpectedEof, "after 2 of the 100 bytes of a frame's body"),
    ] {
        let mut framed = Framed::new(wire, Format::new().max_len(100));
        for error in [(); 2].map(|()| framed.read_frame().unwrap_err()) {
            assert_eq!(error.kind(), kind, "{error}");
            assert!(error.to_string().ends_with(cause), "{error}");
        }
    }
}

#[test]
fn lengths_at_the_edge_of_an_integer_do_not_wrap() {
    let format = Format::new().header_width(20).max_len(usize::MAX);
    assert_eq!(read_all(&b"18446744073709551615x"[..], format).1, Some(ErrorKind::UnexpectedEof));
    assert_eq!(read_all(&b"18446744073709551617x"[..], format).1, Some(ErrorKind::InvalidData));
}

#[test]
fn a_header_width_out_of_range_is_an_error() {
    for width in [0, 65, usize::MAX] {
        let mut framed = Framed::new(io::empty(), Format::new().header_width(width));
        assert_eq!(framed.read_frame().unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(framed.write_frame(b"x").unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn a_read_resumes_after_a_timeout_or_a_cancel_at_any_byte() {
    everywhere(|| {
        let (near, far) = stream_pair::<LocalStream>();
        let mut framed = Framed::new(near, Format::new());
        let token = withy::CancelToken::new();
        token.cancel();
        for byte in "\n00003ab".split_inclusive(|_| true) {
            send(&far, byte);
            let error = withy::with_timeout(BRIEFLY, || framed.read_frame()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::TimedOut);
            let error = token.run(|| framed.read_frame()).unwrap_err();
            assert!(withy::Cancelled::from_io(&error).is_some());
        }
        send(&far, "c");
        assert_eq!(framed.read_frame().unwrap().unwrap(), b"abc");
    });
}

#[test]
fn into_parts_gives_back_every_byte_after_the_last_whole_frame() {
    let mut framed = Framed::new(&b"00001a00005bc"[..], Format::new());
    assert_eq!(framed.read_frame().unwrap().unwrap(), b"a");
    framed.read_frame().unwrap_err();
    assert_eq!(framed.into_parts().1, b"00005bc");
}

#[test]
fn a_frame_is_one_write() {
    let mut framed = Framed::new(Planned([].into(), vec![]), Format::new());
    framed.write_frame(b"abcde").unwrap();
    assert_eq!(framed.get_ref().1, [b"00005abcde"]);
}

#[test]
fn a_body_that_does_not_fit_is_refused_with_nothing_written() {
    let (narrow, short) = (Format::new().header_width(2), Format::new().max_len(99));
    for format in [narrow, short] {
        let mut framed = Framed::new(Vec::new(), format);
        for len in [0, 100] {
            let error = framed.write_frame(&vec![0; len]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
        }
        framed.write_frame(&[7; 99]).unwrap();
        assert_eq!(read_all(&framed.get_ref()[..], format), (vec![vec![7; 99]], None));
    }
}

#[test]
fn a_failed_write_can_be_retried_only_if_none_of_the_frame_went_out() {
    let mut framed = Framed::new(Planned([0, 2, 4, 3, 0].into(), vec![]), Format::new());
    assert_eq!(framed.write_frame(b"a").unwrap_err().kind(), ErrorKind::TimedOut);
    framed.write_frame(b"a").unwrap();
    assert_eq!(framed.write_frame(b"b").unwrap_err().kind(), ErrorKind::TimedOut);
    assert!(framed.write_frame(b"b").unwrap_err().to_string().contains("cut short"));
    assert_eq!(framed.get_ref().1.concat(), b"00001a000");
}

//! Seeded properties of fib's line parser.

#[allow(dead_code, reason = "only the parser is tested here")]
#[path = "../../examples/fibonacci/protocol.rs"]
mod protocol;

use fastrand::Rng;
use protocol::{BadRequest, Parser, READ_SIZE, Request};
use withy_harness::seeds;

const MAX_N: u8 = 45;

/// The requests that a server acts on, when the stream arrives as `reads` and then ends.
fn parse<'a>(reads: impl IntoIterator<Item = &'a [u8]>) -> Vec<Request> {
    let mut parser = Parser::new(MAX_N);
    let mut requests = Vec::new();
    for read in reads.into_iter().chain([&[][..]]) {
        requests.extend(parser.requests(read));
    }
    assert!(!parser.is_mid_request());
    up_to_the_close(requests)
}

fn up_to_the_close(mut requests: Vec<Request>) -> Vec<Request> {
    if let Some(last) = requests.iter().position(|&request| request == Err(BadRequest::TooLong)) {
        requests.truncate(last + 1);
    }
    requests
}

/// What one line means, worked out in another way than the parser's.
fn meaning(line: &[u8]) -> Option<Request> {
    if line.len() - usize::from(line.ends_with(b"\r")) > 1024 {
        return Some(Err(BadRequest::TooLong));
    }
    let text = String::from_utf8_lossy(line.trim_ascii());
    let is_whole = text.chars().all(|c| "+-0123456789".contains(c));
    match text.parse::<f64>() {
        _ if text.is_empty() => None,
        Ok(n) if is_whole && n > f64::from(MAX_N) => Some(Err(BadRequest::Above(MAX_N))),
        Ok(n) if is_whole => Some(Ok(n as u8)),
        _ => Some(Err(BadRequest::NotANumber)),
    }
}

/// Numbers, near misses, raw bytes, and lines on either side of the length limit.
fn random_stream(rng: &mut Rng) -> Vec<u8> {
    let mut stream = Vec::new();
    for _ in 0..rng.usize(..40) {
        match rng.u8(..40) {
            0 => stream.extend(format!("\n{:>1$}", 7, rng.usize(1021..1028)).bytes()),
            1 => stream.extend(rng.i128(..).to_string().bytes()),
            2..5 => stream.push(rng.u8(..)),
            5..18 => stream.extend(rng.i16(-3..300).to_string().bytes()),
            _ => stream.extend(
                rng.choice(["\n", "\n", "\n", "\r\n", "\r", " ", "\t", "+", "0"]).unwrap().bytes(),
            ),
        }
    }
    stream
}

fn random_reads<'a>(rng: &mut Rng, mut stream: &'a [u8]) -> Vec<&'a [u8]> {
    let longest = rng.choice([1, 3, 20, READ_SIZE]).unwrap();
    let mut reads = Vec::new();
    while !stream.is_empty() {
        reads.extend(stream.split_off(..rng.usize(1..=longest).min(stream.len())));
    }
    reads
}

#[test]
fn after_a_newline_any_split_of_the_same_bytes_gives_the_same_requests() {
    for mut rng in seeds(20).map(Rng::with_seed) {
        for _ in 0..15 {
            let stream = random_stream(&mut rng);
            let expected =
                up_to_the_close(stream.split(|&byte| byte == b'\n').filter_map(meaning).collect());
            for _ in 0..4 {
                let reads = [vec![&b"\n"[..]], random_reads(&mut rng, &stream)].concat();
                assert_eq!(parse(reads), expected, "{}", stream.escape_ascii());
            }
        }
    }
}

#[test]
fn before_a_newline_each_read_is_one_request_whatever_its_bytes() {
    for mut rng in seeds(20).map(Rng::with_seed) {
        for _ in 0..15 {
            let mut stream = random_stream(&mut rng);
            stream.extend((0..rng.usize(..1200)).map(|_| rng.u8(..)));
            stream.retain(|&byte| byte != b'\n');
            let reads = random_reads(&mut rng, &stream);
            let expected = up_to_the_close(reads.iter().copied().filter_map(meaning).collect());
            assert_eq!(parse(reads), expected, "{}", stream.escape_ascii());
        }
    }
}

#[test]
fn a_line_with_no_end_is_refused_as_soon_as_it_is_too_long() {
    let mut parser = Parser::new(MAX_N);
    assert_eq!(parser.requests(b"\n").count(), 0);
    assert_eq!(parser.requests(&[b'0'; 1024]).count(), 0);
    assert_eq!(parser.requests(b"0").collect::<Vec<_>>(), [Err(BadRequest::TooLong)]);
}

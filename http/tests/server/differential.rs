//! Random requests, valid and damaged, cut at random places: withy finds those that hyper does, or refuses.

use std::io::{self, Write};
use std::net::Shutdown;

use fastrand::Rng;
use withy::channel::{self, Receiver};
use withy_harness::probes::MS;
use withy_harness::{in_virtual_time, seeds};
use withy_http::{Body, Response};

use crate::fixture::Site;
use crate::oracle::{Seen, by_hyper};

/// What damage is made of: the pieces on which parsers disagree.
const SPLINTERS: &[&str] = &[
    "\r",
    "\n",
    "\r\n",
    "\r\n ",
    " ",
    "\t",
    "\0",
    "\x0b",
    "\x7f",
    "\u{a0}",
    ":",
    ";",
    ",",
    "\"",
    "+",
    "-",
    "0",
    "0x",
    "f",
    "ffffffffffffffff",
    "0\r\n\r\n",
    "chunked",
    "HTTP/1.0",
    "Host: b\r\n",
    "Content-Length: 3\r\n",
    "Transfer-Encoding: chunked\r\n",
    "Transfer-Encoding: identity\r\n",
    "Connection: close\r\n",
];

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// Data that a parser which has lost its place would take for a request.
fn data(random: &mut Rng) -> String {
    let decoy = "0\r\n\r\nGET /smuggled HTTP/1.1\r\nHost: a\r\n\r\n";
    let length = if random.u8(..20) == 0 { random.usize(1..10_000) } else { random.usize(1..60) };
    decoy.chars().cycle().skip(random.usize(..6)).take(length).collect()
}

fn request(random: &mut Rng) -> String {
    let method = pick(random, &["GET", "POST", "PUT", "HEAD", "OPTIONS", "M-SEARCH"]);
    let target = pick(random, &["/", "/a/b?c=d", "/%20\u{e9}", "http://a/b", "//a"]);
    let mut fields = vec![pick(random, &["Host: a", "host:a:80", "HOST: \tA "]).to_owned()];
    let others = [
        "A: b",
        "a:",
        "Cookie: c=d; e",
        "B: \u{e9} \t x",
        "Expect: 100-continue",
        "Connection: keep-alive",
    ];
    fields.extend((0..random.u8(..4)).map(|_| pick(random, &others).to_owned()));
    let mut body = String::new();
    match random.u8(..3) {
        0 => {}
        1 => {
            body = data(random);
            fields.push(format!("Content-Length: {}{}", pick(random, &["", "00"]), body.len()));
        }
        _ => {
            fields.push(
                pick(random, &["Transfer-Encoding: chunked", "transfer-encoding:CHUNKED "])
                    .to_owned(),
            );
            for _ in 0..random.u8(..4) {
                let (data, extension) =
                    (data(random), pick(random, &["", "", ";a", " ;a=\"b c\""]));
                body += &format!(
                    "{}{:x}{extension}\r\n{data}\r\n",
                    pick(random, &["", "0"]),
                    data.len()
                );
            }
            body += pick(random, &["0\r\n\r\n", "00;a\r\n\r\n", "0\r\nA: b\r\nC:d \r\n\r\n"]);
        }
    }
    random.shuffle(&mut fields);
    let (start, end) = (pick(random, &["", "", "", "\r\n"]), pick(random, &["\r\n", "\r\n", "\n"]));
    format!("{start}{method} {target} HTTP/1.1{end}{}{end}{end}{body}", fields.join(end))
}

fn damage(random: &mut Rng, input: &mut Vec<u8>) {
    // Most places that matter are next to one of these.
    let is_near_syntax =
        |at: &usize| input[at.saturating_sub(1)..=*at].iter().any(|it| b"\r\n:; ".contains(it));
    let places: Vec<_> = (0..input.len()).filter(is_near_syntax).collect();
    let at = places[random.usize(..places.len())];
    let removed = at..(at + random.usize(..3)).min(input.len());
    input.splice(removed, if random.u8(..4) == 0 { "" } else { pick(random, SPLINTERS) }.bytes());
}

fn recording() -> (Site, Receiver<Seen>) {
    let (record, records) = channel::unbounded();
    let site = Site::of(move |request, _| {
        record.send(withy::block_on(Seen::read(request))??)?;
        Ok(Response::builder().status(404).body(Body::empty())?)
    });
    (site, records)
}

fn by_withy(
    (site, records): &(Site, Receiver<Seen>),
    mut input: &[u8],
    random: &mut Rng,
) -> Vec<Seen> {
    let mut socket = site.socket();
    let most = *random.choice(&[10, 100, 10_000]).unwrap() + input.len() / 20;
    // A write fails only after the server has refused a request.
    while let Some(piece @ [_, ..]) = input.split_off(..random.usize(1..most).min(input.len()))
        && socket.write_all(piece).is_ok()
    {
        withy::sleep(MS).unwrap();
    }
    let _ = socket.shutdown(Shutdown::Write).and_then(|()| io::copy(&mut socket, &mut io::sink()));
    std::iter::from_fn(|| records.try_recv().ok()).collect()
}

#[test]
fn valid_requests_are_read_as_hyper_reads_them() {
    in_virtual_time(|| {
        let server = recording();
        for seed in seeds(40) {
            let random = &mut Rng::with_seed(seed);
            let input: String = (0..3).map(|_| request(random)).collect();
            let ours = by_withy(&server, input.as_bytes(), random);
            assert_eq!(ours, by_hyper(input.as_bytes()), "{input:?}");
            assert_eq!(ours.len(), 3, "{input:?}");
        }
    });
}

#[test]
fn damaged_requests_are_read_as_hyper_reads_them_or_refused() {
    in_virtual_time(|| {
        let server = recording();
        for seed in seeds(200) {
            let random = &mut Rng::with_seed(seed);
            let mut input: Vec<u8> = (0..2).flat_map(|_| request(random).into_bytes()).collect();
            (0..random.u8(1..3)).for_each(|_| damage(random, &mut input));
            let (ours, theirs) = (by_withy(&server, &input, random), by_hyper(&input));
            assert!(theirs.starts_with(&ours), "{}\n{ours:#?}\n{theirs:#?}", input.escape_ascii());
        }
    });
}

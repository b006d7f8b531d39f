//! Bodies that are files, which on Linux go out without a copy.

use std::io::{self, Read, Seek, SeekFrom};

use tempfile::NamedTempFile;
use withy::fs::File;
use withy_harness::on_workers;
use withy_http::{Body, Response};

use crate::fixture::{Site, get};

const SIZE: usize = 3_000_000;

/// Serves a file of random bytes. The path is `/START/TAKE/LENGTH`, where `-` leaves a part out.
fn site() -> (Site, Vec<u8>) {
    let (file, mut content) = (NamedTempFile::new().unwrap(), vec![0; SIZE]);
    fastrand::Rng::with_seed(0).fill(&mut content);
    std::fs::write(&file, &content).unwrap();
    let site = Site::of(move |request, _| {
        let numbers: Vec<_> =
            request.uri().path().split('/').map(|it| it.parse::<u64>().ok()).collect();
        let (mut file, mut head) = (File::open(&file)?, Response::builder());
        file.seek(SeekFrom::Start(numbers[1].unwrap_or(0)))?;
        if let Some(length) = numbers[3] {
            head = head.header("content-length", length);
        }
        Ok(head.body(match numbers[2] {
            Some(limit) => Body::from_reader(file.take(limit)),
            None => Body::from_reader(file),
        })?)
    });
    (site, content)
}

#[test]
fn a_file_or_a_part_of_one_arrives_unchanged_with_or_without_a_length() {
    on_workers(1, || {
        let (site, content) = site();
        let mut client = site.connect();
        for (path, part) in [
            ("/-/-/3000000", 0..SIZE),
            ("/-/-/-", 0..SIZE),
            ("/7/1000000/1000000", 7..1_000_007),
            ("/7/1000000/-", 7..1_000_007),
            ("/2999990/-/-", SIZE - 10..SIZE),
            ("/4000000/-/-", 0..0),
        ] {
            assert!(client.send(get(path)).reply().body == content[part], "{path}");
        }
        assert!(client.send("GET /-/-/- HTTP/1.0\r\n\r\n").reply().body == content);
    });
}

#[test]
fn a_file_whose_stated_length_is_wrong_does_not_look_whole() {
    on_workers(1, || {
        let (site, _) = site();
        for length in [SIZE + 1, SIZE - 1, 1 << 20] {
            let mut client = site.send(get(&format!("/-/-/{length}")));
            client.head();
            assert!(io::copy(&mut client.0, &mut io::sink()).unwrap() < length as u64, "{length}");
        }
    });
}

//! Seeded damage to good messages. Whatever comes in, only strict HTTP may come out.

use std::io::{ErrorKind, Write};
use std::sync::{Arc, Mutex};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

#[test]
fn a_backend_never_gets_a_malformed_request() {
    let faults = Arc::new(Mutex::new(Vec::new()));
    let found = faults.clone();
    let backend = Backend::raw(move |mut server| {
        let fault =
            read_all(&mut server, |server| server.write_all(OK.as_bytes()).unwrap_or_default());
        found.lock().unwrap().extend(fault);
    });
    let proxy = forgiving(&backend, "half_close = 'wait'", "");
    let requests = [
        "POST /a?b HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\nConnection: x\r\nX: y\r\n\r\nhello",
        "PUT http://a/b HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nhi\r\n0\r\nX: y\r\n\r\n",
    ];
    for seed in 0..ROUNDS {
        let request = damaged(&requests, seed);
        let mut client = proxy.connect();
        client.send([&request, GET.as_bytes()].concat()).finish_sending();
        let fault = read_all(&mut client, |_| {}).or(faults.lock().unwrap().pop());
        assert_eq!(fault, None, "seed {seed}: {:?}", String::from_utf8_lossy(&request));
    }
}

#[test]
fn a_client_never_gets_a_malformed_response() {
    let stage = Stage::with("", "retry = false");
    let responses = [
        "HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 5\r\nConnection: x\r\nX: y\r\n\r\nhello",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nKeep-Alive: timeout=5\r\n\r\n2;x\r\nhi\r\n0\r\nX: y\r\n\r\n",
    ];
    for seed in 0..ROUNDS {
        let response = damaged(&responses, seed);
        let (mut client, mut server, _) =
            stage.open("GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n");
        // The surplus keeps the connection out of the pool.
        server.send([&response[..], b"!"].concat()).finish_sending();
        let fault = read_all(&mut client, |_| {});
        assert_eq!(fault, None, "seed {seed}: {:?}", String::from_utf8_lossy(&response));
    }
}

/// Reads messages until the connection ends. Gives the fault, unless that was all that happened.
fn read_all(connection: &mut Connection, each: impl Fn(&mut Connection)) -> Option<String> {
    loop {
        match connection.try_read() {
            Ok(_) => each(connection),
            Err(error) => {
                let has_ended =
                    matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset);
                return (!has_ended).then(|| error.to_string());
            }
        }
    }
}

fn damaged(originals: &[&str], seed: u64) -> Vec<u8> {
    let rng = &mut StdRng::seed_from_u64(seed);
    let mut bytes = originals.choose(rng).unwrap().as_bytes().to_vec();
    for _ in 0..rng.random_range(1..=2) {
        let at = rng.random_range(0..bytes.len());
        let end = bytes.len().min(at + rng.random_range(0..3));
        bytes.splice(at..end, SHRAPNEL.choose(rng).unwrap().iter().copied());
    }
    bytes
}

const ROUNDS: u64 = 600;
const SHRAPNEL: &[&[u8]] = &[
    b"",
    b"\r",
    b"\n",
    b"\r\n",
    b"\r\n ",
    b"\0",
    b" ",
    b"\t",
    b":",
    b",",
    b";",
    b"\"",
    b"0",
    b"f",
    b"-",
    b"\xff",
    b"99999999999999999999",
    b"\r\nContent-Length: 1\r\n",
    b"\r\nTransfer-Encoding: chunked\r\n",
];

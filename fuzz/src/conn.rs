//! The PROXY header, read from a stand-in for a connection. It means the same, and leaves the same
//! bytes, however it is split; and what we write of it reads back the same.

#[path = "../../src/conn/proxy_header.rs"]
mod proxy_header;

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use proxy_header::Addresses;

use crate::config::ProxyProtocol;

pub fn header(input: &[u8]) {
    let &[pattern, ref bytes @ ..] = input else { return };
    let whole = read(bytes, None);
    assert_eq!(whole, read(bytes, Some(pattern)));
    if let Ok((addresses, _)) = whole {
        for version in [ProxyProtocol::V1, ProxyProtocol::V2] {
            assert_eq!(read(&proxy_header::write(version, addresses), None), Ok((addresses, 0)));
        }
    }
}

/// The addresses, and how many bytes follow the header.
fn read(bytes: &[u8], pattern: Option<u8>) -> Result<(Option<Addresses>, usize), Fault> {
    let pieces: Vec<_> = crate::pieces(bytes, pattern).map(<[u8]>::to_vec).collect();
    let mut stream = Stream { input: Input(Vec::new()), unread: pieces.into_iter() };
    let mut cx = Context::from_waker(Waker::noop());
    let Poll::Ready(read) = pin!(proxy_header::read(&mut stream)).poll(&mut cx) else {
        unreachable!("the stream never waits")
    };
    Ok((read?, stream.input.len() + stream.unread.flatten().count()))
}

#[derive(Debug, PartialEq)]
enum Fault {
    Closed,
    Protocol,
}

struct Stream {
    input: Input,
    unread: std::vec::IntoIter<Vec<u8>>,
}

impl Stream {
    fn poll_fill(&mut self, _: &mut Context<'_>) -> Poll<Result<bool, Fault>> {
        Poll::Ready(Ok(self.unread.next().map(|piece| self.input.0.extend(piece)).is_some()))
    }
}

struct Input(Vec<u8>);

impl Input {
    fn consume(&mut self, count: usize) {
        self.0.drain(..count);
    }
}

impl std::ops::Deref for Input {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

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
    let mut stream = Stream::new(bytes, pattern);
    let addresses = finish(proxy_header::read(&mut stream))?;
    Ok((addresses, stream.input.len() + stream.unread.flatten().count()))
}

pub fn finish<T>(reading: impl Future<Output = T>) -> T {
    let Poll::Ready(read) = pin!(reading).poll(&mut Context::from_waker(Waker::noop())) else {
        unreachable!("the stream never waits")
    };
    read
}

#[derive(Debug, PartialEq)]
pub enum Fault {
    Closed,
    Protocol,
    Tls,
}

pub struct Stream {
    pub input: Input,
    unread: std::vec::IntoIter<Vec<u8>>,
}

impl Stream {
    pub fn new(bytes: &[u8], pattern: Option<u8>) -> Self {
        let pieces: Vec<_> = crate::pieces(bytes, pattern).map(<[u8]>::to_vec).collect();
        Self { input: Input(Vec::new()), unread: pieces.into_iter() }
    }

    pub fn poll_fill(&mut self, _: &mut Context<'_>) -> Poll<Result<bool, Fault>> {
        Poll::Ready(Ok(self.unread.next().map(|piece| self.input.0.extend(piece)).is_some()))
    }
}

pub struct Input(Vec<u8>);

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

//! A ClientHello gives the same name however it is split.

#[path = "../../src/conn/tls/hello.rs"]
mod reader;

use crate::conn::{Stream, finish};

pub fn server_name(input: &[u8]) {
    let &[pattern, ref bytes @ ..] = input else { return };
    let read = |pattern| finish(reader::peek_server_name(&mut Stream::new(bytes, pattern)));
    assert_eq!(read(None), read(Some(pattern)));
}

//! Reads the server name from a ClientHello without taking part in the handshake. The rest is the
//! backend's to judge: rustls would refuse the hellos of versions that it does not speak.

use std::future::poll_fn;

use crate::conn::{Fault, Stream};

/// Leaves every byte in the stream's input, to be passed on as it came.
pub async fn peek_server_name(stream: &mut Stream) -> Result<Option<String>, Fault> {
    let (mut message, mut seen) = (Vec::new(), 0);
    while seen < MAX_HELLO_BYTES {
        let mut unseen = &stream.input[seen..];
        let fragment = match unseen {
            // The framing of SSL 2, which old clients still open with, has no room for a name.
            [0x80..=0xff, _, CLIENT_HELLO, 3, ..] if seen == 0 => return Ok(None),
            [] | [0x80..=0xff, ..] if unseen.len() < 4 => None,
            [HANDSHAKE] | [HANDSHAKE, 3, ..] => take_after(&mut unseen, 3, 2),
            _ => return Err(Fault::Tls),
        };
        if let Some(fragment) = fragment {
            message.extend_from_slice(fragment);
            seen = stream.input.len() - unseen.len();
        } else if !poll_fn(|cx| stream.poll_fill(cx)).await? {
            return Err(Fault::Closed);
        }
        if let Some(hello) = take_after(&mut &message[..], 1, 3) {
            return server_name(hello).filter(|_| message[0] == CLIENT_HELLO).ok_or(Fault::Tls);
        }
    }
    Err(Fault::Tls)
}

/// The outer `None` is a hello that is malformed, or that a backend could read another name from.
fn server_name(mut hello: &[u8]) -> Option<Option<String>> {
    let _session = take_after(&mut hello, VERSION_AND_RANDOM, 1)?;
    let _cipher_suites = take_after(&mut hello, 0, 2)?;
    let _compression = take_after(&mut hello, 0, 1)?;
    let mut extensions = if hello.is_empty() { hello } else { take_after(&mut hello, 0, 2)? };
    let mut found = None;
    while !extensions.is_empty() {
        let is_server_name = extensions.starts_with(&SERVER_NAME);
        let mut extension = take_after(&mut extensions, 2, 2)?;
        if is_server_name {
            let mut names = take_after(&mut extension, 0, 2)?;
            let is_host = names.first() == Some(&HOST_NAME);
            let name = take_after(&mut names, 1, 2)?;
            let is_only = names.is_empty() && extension.is_empty() && found.is_none();
            if !(is_host && is_only && name.iter().all(is_name_byte)) {
                return None;
            }
            found = str::from_utf8(name.strip_suffix(b".").unwrap_or(name)).ok();
        }
    }
    hello.is_empty().then(|| found.map(str::to_ascii_lowercase))
}

/// Skips `skipped` bytes, and takes as many as the `width` bytes after those say.
fn take_after<'a>(input: &mut &'a [u8], skipped: usize, width: usize) -> Option<&'a [u8]> {
    let length = input.split_off(..skipped + width)?[skipped..].iter();
    input.split_off(..length.fold(0, |length, &byte| length << 8 | usize::from(byte)))
}

/// Some clients send an IPv6 address, which is no name of ours but no reason to refuse them.
fn is_name_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b".-_:".contains(byte)
}

const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const VERSION_AND_RANDOM: usize = 2 + 32;
const SERVER_NAME: [u8; 2] = [0, 0];
const HOST_NAME: u8 = 0;
const MAX_HELLO_BYTES: usize = 64 << 10;

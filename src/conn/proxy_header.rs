//! The PROXY protocol, versions 1 and 2.

use std::future::poll_fn;
use std::net::{IpAddr, SocketAddr};

use ppp::{v1, v2};

use super::{Fault, Stream};
use crate::config::ProxyProtocol;

/// The two ends of the client's own connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Addresses {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

/// Consumes the header. `None` is one that leaves the socket's own addresses in force.
pub async fn read(stream: &mut Stream) -> Result<Option<Addresses>, Fault> {
    loop {
        if let Some(len) = header_len(&stream.input)? {
            let addresses = parse(&stream.input[..len])?;
            stream.input.consume(len);
            return Ok(addresses);
        }
        if !poll_fn(|cx| stream.poll_fill(cx)).await? {
            return Err(Fault::Closed);
        }
    }
}

/// A header that names a client, or without one, says that the connection is our own.
pub fn write(version: ProxyProtocol, addresses: Option<Addresses>) -> Vec<u8> {
    let pair = addresses.map(|Addresses { source, destination }| {
        if source.is_ipv4() == destination.is_ipv4() {
            (source, destination)
        } else {
            (as_ipv6(source), as_ipv6(destination))
        }
    });
    match version {
        ProxyProtocol::V1 => pair.map_or(v1::Addresses::Unknown, Into::into).to_string().into(),
        ProxyProtocol::V2 => {
            let (command, protocol) = match pair {
                Some(_) => (v2::Command::Proxy, v2::Protocol::Stream),
                None => (v2::Command::Local, v2::Protocol::Unspecified),
            };
            let addresses = pair.map_or(v2::Addresses::Unspecified, Into::into);
            v2::Builder::with_addresses(v2::Version::Two | command, protocol, addresses)
                .build()
                .unwrap_or_default()
        }
    }
}

/// The length of the header once all of it is there. Anything else is refused at its first byte.
fn header_len(input: &[u8]) -> Result<Option<usize>, Fault> {
    let may_be = |start: &[u8]| start.starts_with(input) || input.starts_with(start);
    if may_be(v2::PROTOCOL_PREFIX) {
        let &[high, low] = input.get(14..16).unwrap_or_default() else { return Ok(None) };
        let len = 16 + usize::from(u16::from_be_bytes([high, low]));
        return Ok((input.len() >= len).then_some(len));
    }
    match memchr::memchr(b'\n', &input[..input.len().min(MAX_V1_LEN)]) {
        _ if !may_be(b"PROXY ") => Err(Fault::Protocol),
        Some(end) => Ok(Some(end + 1)),
        None if input.len() < MAX_V1_LEN => Ok(None),
        None => Err(Fault::Protocol),
    }
}

fn parse(header: &[u8]) -> Result<Option<Addresses>, Fault> {
    let ends = |source: (IpAddr, u16), destination: (IpAddr, u16)| {
        let [source, destination] =
            [source, destination].map(|(ip, port)| SocketAddr::new(ip.to_canonical(), port));
        Some(Addresses { source, destination })
    };
    let of_ipv4 = |ip: v1::IPv4| {
        ends(
            (ip.source_address.into(), ip.source_port),
            (ip.destination_address.into(), ip.destination_port),
        )
    };
    let of_ipv6 = |ip: v1::IPv6| {
        ends(
            (ip.source_address.into(), ip.source_port),
            (ip.destination_address.into(), ip.destination_port),
        )
    };
    if header.starts_with(b"PROXY UNKNOWN") && header.ends_with(b"\r\n") {
        return Ok(None);
    }
    if header.starts_with(b"PROXY") {
        return Ok(match v1::Header::try_from(header).or(Err(Fault::Protocol))?.addresses {
            v1::Addresses::Tcp4(ip) => of_ipv4(ip),
            v1::Addresses::Tcp6(ip) => of_ipv6(ip),
            v1::Addresses::Unknown => None,
        });
    }
    if header.get(12) == Some(&(v2::Version::Two | v2::Command::Local)) {
        return Ok(None);
    }
    Ok(match v2::Header::try_from(header).or(Err(Fault::Protocol))?.addresses {
        v2::Addresses::IPv4(ip) => of_ipv4(ip),
        v2::Addresses::IPv6(ip) => of_ipv6(ip),
        _ => None,
    })
}

fn as_ipv6(address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(ip) => (ip.to_ipv6_mapped(), address.port()).into(),
        IpAddr::V6(_) => address,
    }
}

const MAX_V1_LEN: usize = 107;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_is_read_back_only_once_it_is_whole() {
        let ends = |source: &str, destination: &str| {
            Some(Addresses {
                source: source.parse().unwrap(),
                destination: destination.parse().unwrap(),
            })
        };
        let cases = [None, ends("1.2.3.4:5", "6.7.8.9:10"), ends("[::2]:5", "6.7.8.9:10")];
        for version in [ProxyProtocol::V1, ProxyProtocol::V2] {
            for addresses in cases {
                let header = write(version, addresses);
                for cut in 0..header.len() {
                    assert_eq!(header_len(&header[..cut]), Ok(None));
                }
                assert_eq!(header_len(&[&header[..], b"GET /\n"].concat()), Ok(Some(header.len())));
                assert_eq!(parse(&header), Ok(addresses));
            }
        }
    }

    #[test]
    fn other_bytes_are_refused_at_once() {
        assert_eq!(header_len(b"G"), Err(Fault::Protocol));
        assert_eq!(header_len(&b"PROXY ".repeat(20)), Err(Fault::Protocol));
        assert_eq!(parse(b"PROXY TCP4 1.2.3.4 1.2.3.4 01 2\r\n"), Err(Fault::Protocol));
    }
}

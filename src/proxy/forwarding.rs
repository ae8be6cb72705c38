//! The fields that tell a backend about the client, and how far those that came are believed.

use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rand::{Rng, RngExt};

use crate::config::Network;
use crate::http::{Criticality, Fields, Name, Request, grpc, list_items, parse_decimal};

/// Where a request really comes from.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub(super) ip: IpAddr,
    pub(super) is_https: bool,
    pub(super) criticality: Option<Criticality>,
}

/// Drops the forwarding fields unless a trusted proxy sent them, and reads what is left.
#[inline]
pub(super) fn vet(fields: &mut Fields, peer: IpAddr, is_tls: bool, trusted: &[Network]) -> Origin {
    let is_trusted = |ip: IpAddr| trusted.iter().any(|network| network.contains(ip));
    let mut origin = Origin { ip: peer, is_https: is_tls, criticality: None };
    if !is_trusted(peer) {
        fields.remove_all(Name::FORWARDING);
        return origin;
    }
    // Each trusted hop vouches for the address before it; the rest is the client's own claim.
    fields.join(Name::XForwardedFor, b", ", None);
    let chain = fields.get(Name::XForwardedFor).or_else(|| fields.get(Name::XRealIp));
    for hop in list_items(chain.unwrap_or_default()).rev().map_while(parse_hop) {
        origin.ip = hop;
        if !is_trusted(hop) {
            break;
        }
    }
    if let Some(scheme) = fields.all(Name::XForwardedProto).flat_map(list_items).next() {
        origin.is_https = scheme.eq_ignore_ascii_case(b"https");
    }
    origin.criticality = fields.get(Name::XCriticality).and_then(Criticality::parse);
    origin
}

/// Adds this hop. What a trusted proxy said about the scheme and the host stands.
#[inline]
pub(super) fn add(fields: &mut Fields, peer: IpAddr, is_tls: bool, criticality: Criticality) {
    let mut text = [0; MAX_IP_TEXT];
    let len = write_ip(peer, &mut text);
    if fields.contains(Name::XForwardedFor) {
        fields.join(Name::XForwardedFor, b", ", Some(&text[..len]));
    } else {
        fields.add(Name::XForwardedFor, &text[..len]);
    }
    if !fields.contains(Name::XForwardedProto) {
        fields.add(Name::XForwardedProto, if is_tls { b"https" } else { b"http" });
    }
    if !fields.contains(Name::XForwardedHost) {
        fields.copy(Name::Host, Name::XForwardedHost);
    }
    fields.set(Name::XCriticality, criticality.as_str().as_bytes());
}

/// Keeps the caller's id if it is fit for a log, and otherwise makes one.
#[inline]
pub(super) fn ensure_request_id(fields: &mut Fields, rng: &mut impl Rng) {
    let is_fit =
        |id: &[u8]| (1..=MAX_REQUEST_ID).contains(&id.len()) && id.iter().all(u8::is_ascii_graphic);
    if !fields.get(Name::XRequestId).is_some_and(is_fit) {
        let words: [u64; 2] = rng.random();
        let nibbles = [words[0], words[0] >> 4, words[1], words[1] >> 4].map(u64::to_ne_bytes);
        let digit = |byte: u8| (byte & 15) + if byte & 15 < 10 { b'0' } else { b'a' - 10 };
        fields.set(Name::XRequestId, nibbles.map(|word| word.map(digit)).as_flattened());
    }
}

/// How long the caller says that it will wait.
#[inline]
pub(super) fn received_timeout(fields: &Fields) -> Option<Duration> {
    let of_grpc = fields.get(Name::GrpcTimeout).and_then(grpc::parse_timeout);
    let of_http = fields.get(Name::XRequestTimeoutMs).and_then(parse_decimal);
    of_grpc.into_iter().chain(of_http.map(Duration::from_millis)).min()
}

pub(super) fn set_time_left(request: &mut Request, left: Duration) {
    let is_grpc = request.fields.contains(Name::GrpcTimeout) || grpc::is_grpc(request);
    request.fields.remove_all(&[Name::GrpcTimeout, Name::XRequestTimeoutMs]);
    if is_grpc {
        let name = Name::GrpcTimeout;
        request
            .fields
            .add_with(name, name.as_str().as_bytes(), |out| grpc::write_timeout(left, out));
    } else {
        let millis = left.as_millis().max(1);
        request.fields.add(Name::XRequestTimeoutMs, itoa::Buffer::new().format(millis).as_bytes());
    }
}

/// Counts this hop in `Max-Forwards`. False if the request may go no further.
pub(super) fn count_hop(fields: &mut Fields) -> bool {
    match fields.get(Name::MaxForwards).and_then(parse_decimal) {
        Some(0) => return false,
        Some(hops) => {
            fields.set(Name::MaxForwards, itoa::Buffer::new().format(hops - 1).as_bytes())
        }
        None => {}
    }
    true
}

/// Some proxies write a port too.
fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(hop).ok()?;
    let ip = text.parse().or_else(|_| text.parse().map(|address: SocketAddr| address.ip()));
    ip.ok().map(|ip| ip.to_canonical())
}

/// `Display` would be a tenth of a whole request's work.
#[inline]
fn write_ip(ip: IpAddr, text: &mut [u8; MAX_IP_TEXT]) -> usize {
    let IpAddr::V4(ip) = ip else {
        let mut rest = &mut text[..];
        let _ = write!(rest, "{ip}");
        return MAX_IP_TEXT - rest.len();
    };
    let mut len = 0;
    for octet in ip.octets() {
        for (digit, least) in [(octet / 100, 100), (octet / 10 % 10, 10), (octet % 10, 0)] {
            text[len] = b'0' + digit;
            len += usize::from(octet >= least);
        }
        text[len] = b'.';
        len += 1;
    }
    len - 1
}

const MAX_IP_TEXT: usize = 45;
const MAX_REQUEST_ID: usize = 128;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_written_as_the_standard_library_would() {
        for ip in ["0.9.10.99", "100.101.255.0", "2001:db8::1"] {
            let mut text = [0; MAX_IP_TEXT];
            let len = write_ip(ip.parse().unwrap(), &mut text);
            assert_eq!(&text[..len], ip.as_bytes());
        }
    }

    #[test]
    fn the_client_is_the_last_address_that_is_not_a_trusted_proxy() {
        let trusted = ["10.0.0.0/8".parse().unwrap()];
        let client = |peer: &str| {
            let mut fields = Fields::default();
            fields.add(Name::XForwardedFor, b"1.1.1.1, 2.2.2.2:80");
            fields.add(Name::XForwardedFor, b"10.0.0.2");
            vet(&mut fields, peer.parse().unwrap(), false, &trusted).ip.to_string()
        };
        assert_eq!(client("10.0.0.1"), "2.2.2.2");
        assert_eq!(client("3.3.3.3"), "3.3.3.3");
    }
}

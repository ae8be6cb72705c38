//! Reduces a part of a request to a number. Instances of different versions share rings and
//! stores, so these numbers must never change.

use std::io::Write;
use std::net::IpAddr;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::matcher::Scratch;
use super::parts;
use super::path::{self, Reading};
use super::regex::{RegexId, Regexes};
use crate::config::{KeySource, RequestKey};
use crate::http::Request;

/// The hash of `client_ip`, for TCP connections too.
pub fn hash_address(client: IpAddr) -> u64 {
    Purpose::Placement.hash_address(client, 0)
}

/// The first of several parts that is present and not empty.
#[derive(Debug)]
pub(super) struct Key {
    parts: Vec<(KeySource, Option<RegexId>)>,
    purpose: Purpose,
}

impl Key {
    pub fn new(
        keys: &[RequestKey],
        purpose: Purpose,
        regexes: &mut Regexes,
    ) -> Result<Self, String> {
        let parts = keys.iter().map(|key| {
            let regex = key.regex.as_ref().map(|pattern| regexes.add(pattern)).transpose()?;
            Ok((key.from.clone(), regex))
        });
        Ok(Self { parts: parts.collect::<Result<_, String>>()?, purpose })
    }

    #[inline]
    pub fn hash(
        &self,
        request: &Request,
        client: IpAddr,
        regexes: &Regexes,
        scratch: &mut Scratch,
    ) -> Option<u64> {
        (0..).zip(&self.parts).find_map(|(position, (source, regex))| {
            let seed = if self.purpose == Purpose::Limit { position } else { 0 };
            if let (KeySource::ClientIp, None) = (source, regex) {
                return Some(self.purpose.hash_address(client, seed));
            }
            let mut text = self.text(source, request, client, &mut scratch.value)?;
            if let Some(regex) = regex {
                text = regexes.capture(*regex, text, &mut scratch.caches)?;
            }
            (!text.is_empty()).then(|| xxh3_64_with_seed(text, seed))
        })
    }

    fn text<'a>(
        &self,
        source: &KeySource,
        request: &'a Request,
        client: IpAddr,
        buffer: &'a mut Vec<u8>,
    ) -> Option<&'a [u8]> {
        let reading =
            if self.purpose == Purpose::Limit { Reading::LENIENT } else { Reading::STRICT };
        match source {
            KeySource::ClientIp => {
                buffer.clear();
                write!(buffer, "{}", client.to_canonical()).ok()?;
                Some(buffer)
            }
            KeySource::Host => Some(parts::normal_host(request, buffer)),
            KeySource::Path if path::is_plain(request.path()) => Some(request.path()),
            KeySource::Uri if path::is_plain(request.path()) => Some(&request.target),
            KeySource::Path => Some(reading.apply(request.path(), buffer)),
            KeySource::Uri => {
                reading.apply(request.path(), buffer);
                buffer.extend_from_slice(&request.target[request.path().len()..]);
                Some(buffer)
            }
            KeySource::Header(name) => request.fields.named(name.as_str().as_bytes()).next(),
            KeySource::Cookie(name) => parts::cookies(request, name.as_bytes()).next(),
            KeySource::Query(name) => {
                let encoded = parts::parameters(request, name.as_bytes()).next()?;
                Some(parts::decode_parameter(encoded, buffer))
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// A value has one place, whichever part of the request carried it.
    Placement,
    /// A client gets no second allowance by respelling a path or moving within its IPv6 /64, and
    /// cannot spend an address's allowance by sending it as a header.
    Limit,
}

impl Purpose {
    fn hash_address(self, client: IpAddr, seed: u64) -> u64 {
        match (client.to_canonical(), self) {
            (IpAddr::V4(address), _) => xxh3_64_with_seed(&address.octets(), seed),
            (IpAddr::V6(address), Self::Placement) => xxh3_64_with_seed(&address.octets(), seed),
            (IpAddr::V6(address), Self::Limit) => xxh3_64_with_seed(&address.octets()[..8], seed),
        }
    }
}

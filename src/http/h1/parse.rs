//! Reads heads, decides their framing, and takes out what belongs to the connection.

use std::mem::MaybeUninit;
use std::time::Duration;

use httparse::{Header, Status};

use super::Malformed;
use crate::http::{
    BodySize, Fields, HeadLimits, Method, Name, Request, Response, Version, is_valid_host,
    list_items, parse_decimal,
};

/// Finds a head at the start of bytes that may arrive in any number of pieces, in linear time.
#[derive(Debug, Default)]
pub struct HeadParser {
    /// How many bytes are known not to hold a whole head.
    searched: usize,
}

/// What a head says about its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// The bytes that it took.
    pub len: usize,
    pub keep_alive: bool,
    pub chunked: bool,
    /// How long the sender says that it keeps an idle connection.
    pub idle_timeout: Option<Duration>,
}

impl HeadParser {
    /// `None` asks to be called again with the same bytes and more.
    pub fn request(
        &mut self,
        input: &[u8],
        limits: HeadLimits,
        request: &mut Request,
    ) -> Result<Option<Head>, Malformed> {
        self.parse(input, limits, |input, headers| {
            let mut parsed = httparse::Request::new(&mut []);
            match parsed.parse_with_uninit_headers(input, headers) {
                Ok(Status::Complete(len)) => {
                    read_request(&input[..len], &parsed, request).map(Some)
                }
                Ok(Status::Partial) => Ok(None),
                Err(httparse::Error::Version) if names_a_version(input) => Err(Malformed::Version),
                Err(error) => Err(error.into()),
            }
        })
    }

    /// Reads the answer to a request made with `method`.
    pub fn response(
        &mut self,
        input: &[u8],
        limits: HeadLimits,
        method: Method,
        response: &mut Response,
    ) -> Result<Option<Head>, Malformed> {
        self.parse(input, limits, |input, headers| {
            let mut parsed = httparse::Response::new(&mut []);
            let status = httparse::ParserConfig::default()
                .allow_spaces_after_header_name_in_responses(true)
                .parse_response_with_uninit_headers(&mut parsed, input, headers)?;
            match status {
                Status::Complete(len) => {
                    read_response(&input[..len], &parsed, method, response).map(Some)
                }
                Status::Partial => Ok(None),
            }
        })
    }

    #[inline]
    fn parse<'a>(
        &mut self,
        input: &'a [u8],
        limits: HeadLimits,
        read: impl FnOnce(&'a [u8], &mut [MaybeUninit<Header<'a>>]) -> Result<Option<Head>, Malformed>,
    ) -> Result<Option<Head>, Malformed> {
        let input = &input[..input.len().min(limits.bytes)];
        let full = input.len() == limits.bytes;
        if input
            .first_chunk::<{ MAX_LEADING_BYTES + 1 }>()
            .is_some_and(|it| it.iter().all(is_line_end))
        {
            return Err(Malformed::Syntax);
        }
        if self.searched < EAGER_BYTES || full || has_blank_line(&input[self.searched - 3..]) {
            let head = if limits.fields <= STACK_FIELDS {
                read(input, &mut [MaybeUninit::uninit(); STACK_FIELDS][..limits.fields])?
            } else {
                read(input, &mut Box::new_uninit_slice(limits.fields))?
            };
            if head.is_some() {
                self.searched = 0;
                return Ok(head);
            }
        }
        self.searched = input.len();
        if full { Err(Malformed::HeadTooLarge) } else { Ok(None) }
    }
}

#[inline]
fn read_request(
    head: &[u8],
    parsed: &httparse::Request<'_, '_>,
    request: &mut Request,
) -> Result<Head, Malformed> {
    let (method, target) = (parsed.method.unwrap_or_default(), parsed.path.unwrap_or_default());
    let regular = request.fields.load(head, parsed.headers);
    let first_line = method.len() + target.len() + "  HTTP/1.1".len();
    let ends_in_crlf = head.get(first_line..first_line + 2) == Some(b"\r\n");
    if !(regular && ends_in_crlf && head.ends_with(b"\r\n\r\n")) {
        check_line_ends(head)?;
    }
    request.set_method(method.as_bytes());
    request.version = if parsed.version == Some(0) { Version::Http10 } else { Version::Http11 };
    let is_http11 = request.version == Version::Http11;

    let host_is_valid = {
        let mut hosts = request.fields.all(Name::Host);
        hosts.next().map_or(!is_http11, is_valid_host) && hosts.next().is_none()
    };
    if !host_is_valid {
        return Err(Malformed::Host);
    }
    read_target(target.as_bytes(), request)?;

    let fields = &mut request.fields;
    let chunked = is_chunked(fields, is_http11)?;
    request.body = match content_length(fields)? {
        _ if chunked => BodySize::Unknown,
        None | Some(0) => BodySize::None,
        Some(length) => BodySize::Known(length),
    };
    request.accepts_trailers =
        fields.all(Name::Te).flat_map(list_items).any(|te| te.eq_ignore_ascii_case(b"trailers"));
    let options = take_hop_by_hop(fields);
    request.upgrade =
        options.upgrade && is_http11 && request.body == BodySize::None && may_upgrade(fields);
    if !request.upgrade {
        fields.remove(Name::Upgrade);
    }
    if !is_http11 {
        fields.remove(Name::Expect);
    }
    Ok(Head {
        len: head.len(),
        keep_alive: options.persists(is_http11),
        chunked,
        idle_timeout: None,
    })
}

#[inline]
fn read_response(
    head: &[u8],
    parsed: &httparse::Response<'_, '_>,
    method: Method,
    response: &mut Response,
) -> Result<Head, Malformed> {
    response.status = parsed.code.filter(|&code| code >= 100).ok_or(Malformed::Syntax)?;
    parsed.reason.unwrap_or_default().as_bytes().clone_into(&mut response.reason);
    let is_http11 = parsed.version != Some(0);
    let forbids_body = response.forbids_body(method);
    let fields = &mut response.fields;
    fields.load(head, parsed.headers);

    if response.status < 200 || response.status == 204 {
        fields.remove(Name::ContentLength);
    }
    let chunked = !forbids_body && is_chunked(fields, is_http11)?;
    let length = content_length(fields)?;
    response.body = match length {
        _ if forbids_body => BodySize::None,
        Some(0) => BodySize::None,
        Some(length) => BodySize::Known(length),
        None => BodySize::Unknown,
    };
    let idle_timeout = fields.get(Name::KeepAlive).and_then(keep_alive_timeout);
    let options = take_hop_by_hop(fields);
    if response.status != 101 {
        fields.remove(Name::Upgrade);
    }
    let ends_at_close = response.body == BodySize::Unknown && !chunked;
    let keep_alive = options.persists(is_http11) && !ends_at_close;
    Ok(Head { len: head.len(), keep_alive, chunked, idle_timeout })
}

/// Turns the absolute form into a `Host` field and a path, which is what a backend expects.
#[inline]
fn read_target(target: &[u8], request: &mut Request) -> Result<(), Malformed> {
    request.target.clear();
    if memchr::memchr(b'#', target).is_some() {
        return Err(Malformed::Target);
    }
    let as_it_is = match request.method() {
        Method::Connect => true,
        Method::Options if target == b"*" => true,
        _ => target.starts_with(b"/"),
    };
    if as_it_is {
        request.target.extend_from_slice(target);
        return Ok(());
    }
    let rest = [&b"http://"[..], b"https://"]
        .into_iter()
        .find_map(|scheme| {
            let (start, rest) = target.split_at_checked(scheme.len())?;
            start.eq_ignore_ascii_case(scheme).then_some(rest)
        })
        .ok_or(Malformed::Target)?;
    let (authority, path) = rest.split_at(memchr::memchr2(b'/', b'?', rest).unwrap_or(rest.len()));
    if authority.is_empty() || !is_valid_host(authority) {
        return Err(Malformed::Target);
    }
    request.fields.set(Name::Host, authority);
    match path.first() {
        Some(b'/') => {}
        None if request.method() == Method::Options => request.target.push(b'*'),
        _ => request.target.push(b'/'),
    }
    request.target.extend_from_slice(path);
    Ok(())
}

#[inline]
fn is_chunked(fields: &Fields, is_http11: bool) -> Result<bool, Malformed> {
    if !fields.contains(Name::TransferEncoding) {
        return Ok(false);
    }
    let codings = || fields.all(Name::TransferEncoding).flat_map(list_items);
    let chunked = |coding: &[u8]| coding.eq_ignore_ascii_case(b"chunked");
    let is_clear = is_http11
        && !fields.contains(Name::ContentLength)
        && codings().last().is_some_and(chunked)
        && codings().filter(|coding| chunked(coding)).count() == 1;
    match codings().count() {
        _ if !is_clear => Err(Malformed::AmbiguousFraming),
        1 => Ok(true),
        _ => Err(Malformed::TransferCoding),
    }
}

/// Leaves at most one line, holding one number: repeats of the same length are merged.
#[inline]
fn content_length(fields: &mut Fields) -> Result<Option<u64>, Malformed> {
    let mut lines = fields.all(Name::ContentLength);
    let Some(first) = lines.next() else { return Ok(None) };
    if let (Some(length), None) = (parse_decimal(first), lines.next()) {
        return Ok(Some(length));
    }
    drop(lines);
    let length = fields
        .all(Name::ContentLength)
        .flat_map(|line| line.split(|&b| b == b','))
        .map(|item| parse_decimal(item.trim_ascii()))
        .reduce(|first, next| first.filter(|_| first == next))
        .flatten()
        .ok_or(Malformed::ContentLength)?;
    fields.set(Name::ContentLength, itoa::Buffer::new().format(length).as_bytes());
    Ok(Some(length))
}

#[derive(Default)]
struct ConnectionOptions {
    close: bool,
    keep_alive: bool,
    upgrade: bool,
}

impl ConnectionOptions {
    fn persists(&self, is_http11: bool) -> bool {
        !self.close && (is_http11 || self.keep_alive)
    }
}

#[inline]
fn take_hop_by_hop(fields: &mut Fields) -> ConnectionOptions {
    let mut options = ConnectionOptions::default();
    let mut named = Vec::new();
    for option in fields.all(Name::Connection).flat_map(list_items) {
        match Name::of(option) {
            Name::KeepAlive => options.keep_alive = true,
            Name::Upgrade => options.upgrade = true,
            // Naming a field that frames or addresses the message must not remove it.
            Name::ContentLength | Name::Host | Name::Te => {}
            _ if option.eq_ignore_ascii_case(b"close") => options.close = true,
            _ => named.push(option.to_ascii_lowercase()),
        }
    }
    if !named.is_empty() {
        named.sort_unstable();
        fields.retain(|field| named.binary_search(&field.name.to_ascii_lowercase()).is_err());
    }
    fields.remove_all(Name::HOP_BY_HOP);
    options
}

/// A tunnel that went on to carry HTTP would take requests past every route and policy.
fn may_upgrade(fields: &Fields) -> bool {
    let carries_http = |protocol: &[u8]| {
        let name = protocol.split(|&b| b == b'/').next().unwrap_or_default();
        [&b"h2c"[..], b"h2", b"http", b"tls"].iter().any(|http| name.eq_ignore_ascii_case(http))
    };
    let mut protocols = fields.all(Name::Upgrade).flat_map(list_items).peekable();
    protocols.peek().is_some() && !protocols.any(carries_http)
}

fn keep_alive_timeout(value: &[u8]) -> Option<Duration> {
    list_items(value).find_map(|item| {
        let (name, seconds) = item.split_at_checked("timeout=".len())?;
        let seconds = name.eq_ignore_ascii_case(b"timeout=").then_some(seconds)?;
        parse_decimal(seconds).map(Duration::from_secs)
    })
}

/// A proxy in front of us may take a bare LF for part of a value, and so see other fields.
fn check_line_ends(head: &[u8]) -> Result<(), Malformed> {
    let all_crlf = memchr::memchr_iter(b'\n', head).all(|at| head[..at].ends_with(b"\r"));
    if all_crlf { Ok(()) } else { Err(Malformed::BareLineFeed) }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

fn has_blank_line(bytes: &[u8]) -> bool {
    memchr::memchr_iter(b'\n', bytes)
        .any(|at| matches!(bytes[at + 1..], [b'\n', ..] | [b'\r', b'\n', ..]))
}

/// Whether the first line goes on to a version, if not one of ours.
fn names_a_version(input: &[u8]) -> bool {
    let version = input.trim_ascii_start().split(|&b| b == b' ').nth(2);
    matches!(version, Some([b'H', b'T', b'T', b'P', b'/', b'0' | b'2'..=b'9', ..]))
}

/// A head this short is parsed anew with each piece, so that other protocols are refused at once.
const EAGER_BYTES: usize = 256;
/// Empty lines before a head, which some clients add after a body.
const MAX_LEADING_BYTES: usize = 16;
const STACK_FIELDS: usize = 256;

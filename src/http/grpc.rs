//! What a proxy needs of gRPC: deadlines, statuses, its own errors and the health check.

use std::time::Duration;

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::{BodySize, Fields, Name, Request, Response, parse_decimal};

/// Whether the caller expects a `grpc-status`. gRPC-Web, which frames it otherwise, does not count.
#[inline]
pub fn is_grpc(request: &Request) -> bool {
    let Some(content_type) = request.fields.get(Name::ContentType) else { return false };
    content_type.split_at_checked(CONTENT_TYPE.len()).is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(CONTENT_TYPE) && matches!(rest, [] | [b'+' | b';', ..])
    })
}

/// Reads the value of `grpc-timeout`.
pub fn parse_timeout(value: &[u8]) -> Option<Duration> {
    let (unit, digits) = value.split_last().filter(|(_, digits)| digits.len() <= MAX_DIGITS)?;
    let (_, length) = UNITS.iter().find(|(letter, _)| letter == unit)?;
    Some(*length * parse_decimal(digits)? as u32)
}

/// Appends a value for `grpc-timeout`, rounded down to the finest unit that fits, but never zero.
pub fn write_timeout(timeout: Duration, out: &mut Vec<u8>) {
    let nanos = u64::try_from(timeout.as_nanos()).unwrap_or(u64::MAX);
    let (count, unit) = UNITS
        .iter()
        .map(|(letter, length)| (nanos / length.as_nanos() as u64, *letter))
        .find(|(count, _)| *count <= MAX_COUNT)
        .unwrap_or((MAX_COUNT, b'H'));
    out.extend_from_slice(itoa::Buffer::new().format(count.max(1)).as_bytes());
    out.push(unit);
}

/// The `grpc-status` of trailers, or of a head that ends its call. Nonsense reads as UNKNOWN.
#[inline]
pub fn status(fields: &Fields) -> Option<u8> {
    let code = parse_decimal(fields.get(Name::GrpcStatus)?);
    Some(code.and_then(|code| code.try_into().ok()).unwrap_or(UNKNOWN))
}

/// The gRPC status that says what one of our own HTTP replies would.
pub fn status_for(http_status: u16) -> u8 {
    match http_status {
        400 => INTERNAL,
        404 | 501 => UNIMPLEMENTED,
        408 | 504 => DEADLINE_EXCEEDED,
        413 | 429 | 431 => RESOURCE_EXHAUSTED,
        421 | 502 | 503 => UNAVAILABLE,
        _ => UNKNOWN,
    }
}

/// Turns the head of a reply of ours, whose body would be `text`, into a Trailers-Only response.
/// Its other fields stay.
pub fn make_reply(response: &mut Response, text: &[u8]) {
    let code = status_for(response.status);
    response.status = 200;
    response.reason.clear();
    response.body = BodySize::None;
    response.fields.remove(Name::ContentLength);
    response.fields.set(Name::ContentType, CONTENT_TYPE);
    add_status(&mut response.fields, code, text);
}

/// Adds `grpc-status` and `grpc-message`, as the trailers of a call that we cut short need them.
pub fn add_status(fields: &mut Fields, code: u8, text: &[u8]) {
    fields.set(Name::GrpcStatus, itoa::Buffer::new().format(code).as_bytes());
    fields.add_with(Name::Other, b"grpc-message", |out| {
        for piece in percent_encode(text.trim_ascii(), ESCAPED) {
            out.extend_from_slice(piece.as_bytes());
        }
    });
}

/// Fills in a call of `grpc.health.v1.Health/Check`, and gives its body. An empty `service` asks
/// about the whole server. The caller adds `Host`.
pub fn health_request(request: &mut Request, service: &str) -> Vec<u8> {
    request.set_method(b"POST");
    request.target = b"/grpc.health.v1.Health/Check".to_vec();
    request.fields.set(Name::ContentType, CONTENT_TYPE);
    request.accepts_trailers = true;
    request.body = BodySize::Unknown;

    let mut message = Vec::new();
    if !service.is_empty() {
        message.push(SERVICE_TAG);
        let mut length = service.len();
        while length >= 0x80 {
            message.push(length as u8 | 0x80);
            length >>= 7;
        }
        message.push(length as u8);
        message.extend_from_slice(service.as_bytes());
    }
    [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat()
}

/// Whether the whole body of a health check's response says SERVING. Its status must also be OK.
pub fn is_serving(body: &[u8]) -> bool {
    let [0, l0, l1, l2, l3, message @ ..] = body else { return false };
    // Encoders write fields in order, so any that are added later follow the status.
    u32::from_be_bytes([*l0, *l1, *l2, *l3]) as usize == message.len()
        && message.starts_with(&[STATUS_TAG, SERVING])
}

pub const OK: u8 = 0;
pub const UNKNOWN: u8 = 2;
pub const DEADLINE_EXCEEDED: u8 = 4;
pub const RESOURCE_EXHAUSTED: u8 = 8;
pub const UNIMPLEMENTED: u8 = 12;
pub const INTERNAL: u8 = 13;
pub const UNAVAILABLE: u8 = 14;

const CONTENT_TYPE: &[u8] = b"application/grpc";
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
const MAX_DIGITS: usize = 8;
const MAX_COUNT: u64 = 99_999_999;
const UNITS: [(u8, Duration); 6] = [
    (b'n', Duration::from_nanos(1)),
    (b'u', Duration::from_micros(1)),
    (b'm', Duration::from_millis(1)),
    (b'S', Duration::from_secs(1)),
    (b'M', Duration::from_secs(60)),
    (b'H', Duration::from_secs(3600)),
];
/// Protobuf's field 1, as a string and as a number.
const SERVICE_TAG: u8 = 0x0a;
const STATUS_TAG: u8 = 0x08;
const SERVING: u8 = 1;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_told_by_their_content_type() {
        for (content_type, expected) in [
            ("application/grpc", true),
            ("Application/GRPC+proto", true),
            ("application/grpc-web", false),
            ("text/plain", false),
        ] {
            let mut request = Request::default();
            request.fields.add(Name::ContentType, content_type.as_bytes());
            assert_eq!(is_grpc(&request), expected, "{content_type}");
        }
    }

    #[test]
    fn timeouts_are_read_strictly() {
        assert_eq!(parse_timeout(b"250m"), Some(Duration::from_millis(250)));
        assert_eq!(parse_timeout(b"2M"), Some(Duration::from_secs(120)));
        assert_eq!(parse_timeout(b"99999999H"), Some(Duration::from_secs(99_999_999 * 3600)));
        for bad in ["", "S", "1", "1s", "-1S", "1 S", "123456789n"] {
            assert_eq!(parse_timeout(bad.as_bytes()), None, "{bad}");
        }
    }

    #[test]
    fn timeouts_are_written_in_eight_digits() {
        for (timeout, expected) in [
            (Duration::ZERO, "1n"),
            (Duration::from_nanos(100_000_999), "100000u"),
            (Duration::from_secs(100), "100000m"),
            (Duration::MAX, "5124095H"),
        ] {
            let mut out = Vec::new();
            write_timeout(timeout, &mut out);
            assert_eq!(out, expected.as_bytes());
        }
    }

    #[test]
    fn a_reply_becomes_trailers_only() {
        let mut response =
            Response { status: 503, body: BodySize::Known(9), ..Response::default() };
        response.fields.add(Name::ContentLength, b"9");
        response.fields.add(Name::RetryAfter, b"1");
        make_reply(&mut response, "100% f\u{fc}ll\r\n!\n".as_bytes());
        assert_eq!((response.status, response.body), (200, BodySize::None));
        assert_eq!(status(&response.fields), Some(UNAVAILABLE));
        let mut lines = Vec::new();
        response.fields.write_lines(&mut lines);
        let expected = "Retry-After: 1\r\nContent-Type: application/grpc\r\ngrpc-status: 14\r\n\
                        grpc-message: 100%25 f%C3%BCll%0D%0A!\r\n";
        assert_eq!(String::from_utf8(lines).unwrap(), expected);
    }

    #[test]
    fn health_messages_match_the_protobuf() {
        let body = |service: &str| health_request(&mut Request::default(), service);
        assert_eq!(body(""), b"\0\0\0\0\0");
        assert_eq!(body("api"), b"\0\0\0\0\x05\x0a\x03api");
        assert!(body(&"a".repeat(200)).starts_with(b"\0\0\0\0\xcb\x0a\xc8\x01a"));
        assert!(is_serving(b"\0\0\0\0\x02\x08\x01"));
        for other in [&b"\0\0\0\0\x02\x08\x02"[..], b"\0\0\0\0\0", b"\0\0\0\0\x03\x08\x01", b""] {
            assert!(!is_serving(other));
        }
    }
}

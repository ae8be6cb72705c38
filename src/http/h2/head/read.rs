//! Decodes blocks straight into messages, and refuses whatever another hop could read differently.

use super::class::{Class, Kind, Value};
use crate::http::h2::hpack::{Corrupt, Decoder, Field};
use crate::http::h2::{Code, Violation};
use crate::http::{
    BodySize, Fields, HeadLimits, Method, Name, Request, Response, Version, parse_decimal,
};

pub struct Reader {
    decoder: Decoder<Class>,
    limits: HeadLimits,
}

/// Why a block that was decoded to its end is refused. Only its stream is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Malformed,
    TooLarge,
}

/// The outer error ends the connection.
type Outcome<T> = Result<Result<T, Fault>, Violation>;

impl Reader {
    pub fn new(limits: HeadLimits) -> Self {
        Self { decoder: Decoder::new(), limits }
    }

    /// Gives the number of bytes that must follow, if that is known.
    #[inline]
    pub fn request(
        &mut self,
        block: &[u8],
        end: bool,
        request: &mut Request,
    ) -> Outcome<Option<u64>> {
        request.clear();
        request.version = Version::Http2;
        let mut seen = Seen::default();
        let read = self.each_field(block, |field| {
            if field.class.value != Value::Valid {
                return Err(Fault::Malformed);
            }
            seen.note(&field)?;
            match field.class.kind {
                Kind::Method => request.set_method(field.value),
                Kind::Scheme => {}
                Kind::Path => request.target.extend_from_slice(field.value),
                Kind::Authority | Kind::Regular(Name::Host) => match request.fields.get(Name::Host)
                {
                    None => request.fields.add(Name::Host, field.value),
                    Some(host) => require(host.eq_ignore_ascii_case(field.value))?,
                },
                Kind::Regular(Name::Te) => request.accepts_trailers = true,
                Kind::Regular(known) => seen.add(known, &field, &mut request.fields)?,
                Kind::Status | Kind::Forbidden => return Err(Fault::Malformed),
            }
            Ok(())
        })?;
        Ok(read.and_then(|()| {
            let pseudo = seen.pseudo;
            if request.method() == Method::Connect {
                require(pseudo == METHOD | AUTHORITY)?;
                request.target = request.authority().to_vec();
            } else {
                require(pseudo | AUTHORITY == METHOD | SCHEME | AUTHORITY | PATH)?;
                require(request.fields.contains(Name::Host))?;
                require(request.target != b"*" || request.method() == Method::Options)?;
            }
            if seen.cookies > 1 {
                request.fields.join(Name::Cookie, b"; ", None);
            }
            request.fields.remove_all(Name::HOP_BY_HOP);
            request.body = body_size(seen.length, end)?;
            Ok(seen.length)
        }))
    }

    /// Reads an answer to `method`, and gives the number of bytes that must follow, if known.
    #[inline]
    pub fn response(
        &mut self,
        block: &[u8],
        end: bool,
        method: Method,
        response: &mut Response,
    ) -> Outcome<Option<u64>> {
        response.clear();
        let mut seen = Seen::default();
        let read = self.each_field(block, |field| {
            seen.note(&field)?;
            match field.class.kind {
                Kind::Status => response.status = parse_decimal(field.value).unwrap_or(0) as u16,
                Kind::Regular(known) => seen.add(known, &field, &mut response.fields)?,
                _ => return Err(Fault::Malformed),
            }
            Ok(())
        })?;
        Ok(read.and_then(|()| {
            require(seen.pseudo == STATUS && response.status != 101)?;
            require(!(end && response.is_interim()))?;
            response.fields.remove_all(Name::HOP_BY_HOP);
            if response.status < 200 || response.status == 204 {
                response.fields.remove(Name::ContentLength);
            }
            if response.forbids_body(method) {
                return Ok(Some(0));
            }
            response.body = body_size(seen.length, end)?;
            Ok(seen.length)
        }))
    }

    #[inline]
    pub fn trailers(&mut self, block: &[u8], trailers: &mut Fields) -> Outcome<()> {
        let read = self.each_field(block, |field| {
            let Kind::Regular(known) = field.class.kind else { return Err(Fault::Malformed) };
            add(known, &field, trailers);
            Ok(())
        })?;
        trailers.keep_only_trailers();
        Ok(read)
    }

    /// Keeps the table in step with a block that nobody wants.
    pub fn discard(&mut self, block: &[u8]) -> Result<(), Violation> {
        self.each_field(block, |_| Ok(())).map(drop)
    }

    /// A block past this size, encoded or decoded, is not worth reading to its end.
    pub fn hopeless_size(&self) -> usize {
        self.limits.bytes.saturating_mul(HOPELESS_MULTIPLE)
    }

    pub fn shrink(&mut self) {
        self.decoder.shrink();
    }

    /// Visits fields until the first fault, and decodes the rest all the same.
    #[inline]
    fn each_field(
        &mut self,
        mut block: &[u8],
        mut visit: impl FnMut(Field<'_, Class>) -> Result<(), Fault>,
    ) -> Outcome<()> {
        let hopeless_size = self.hopeless_size();
        let (mut bytes, mut fields, mut verdict) = (0, 0, Ok(()));
        self.decoder.begin(&mut block)?;
        while !block.is_empty() {
            let field = self.decoder.field(&mut block)?;
            // Counted as HTTP/1.1 would, so that one limit means the same for both.
            bytes += field.name.len() + field.value.len() + ": \r\n".len();
            fields += usize::from(matches!(field.class.kind, Kind::Regular(_)));
            if bytes > self.limits.bytes || fields > self.limits.fields {
                if bytes > hopeless_size {
                    return Err(Violation::excess("a field block is far over the limit"));
                }
                verdict = verdict.and(Err(Fault::TooLarge));
            } else if field.class.value == Value::Invalid {
                verdict = Err(Fault::Malformed);
            } else if verdict.is_ok() {
                verdict = visit(field);
            }
        }
        Ok(verdict)
    }
}

/// What a head has held so far.
#[derive(Default)]
struct Seen {
    pseudo: u8,
    regular: bool,
    cookies: usize,
    length: Option<u64>,
}

impl Seen {
    /// Each pseudo-field comes at most once, and before all others.
    #[inline]
    fn note(&mut self, field: &Field<'_, Class>) -> Result<(), Fault> {
        let bit = match field.class.kind {
            Kind::Method => METHOD,
            Kind::Scheme => SCHEME,
            Kind::Authority => AUTHORITY,
            Kind::Path => PATH,
            Kind::Status => STATUS,
            Kind::Regular(_) | Kind::Forbidden => {
                self.regular = true;
                return Ok(());
            }
        };
        require(!self.regular && self.pseudo & bit == 0)?;
        self.pseudo |= bit;
        Ok(())
    }

    #[inline]
    fn add(&mut self, known: Name, field: &Field<'_, Class>, to: &mut Fields) -> Result<(), Fault> {
        if known == Name::ContentLength {
            let length = parse_decimal(field.value).ok_or(Fault::Malformed)?;
            if let Some(earlier) = self.length.replace(length) {
                return require(earlier == length);
            }
        }
        self.cookies += usize::from(known == Name::Cookie);
        add(known, field, to);
        Ok(())
    }
}

#[inline]
fn add(known: Name, field: &Field<'_, Class>, to: &mut Fields) {
    // Servers pass on what applications give them, stray spaces included.
    let is_padded = field.class.value == Value::Padded;
    let value = if is_padded { field.value.trim_ascii() } else { field.value };
    to.add_with(known, field.name, |bytes| bytes.extend_from_slice(value));
    if field.sensitive {
        to.mark_last_sensitive();
    }
}

#[inline]
fn body_size(length: Option<u64>, end: bool) -> Result<BodySize, Fault> {
    match length {
        Some(1..) if end => Err(Fault::Malformed),
        _ if end => Ok(BodySize::None),
        Some(length) => Ok(BodySize::Known(length)),
        None => Ok(BodySize::Unknown),
    }
}

#[inline]
fn require(condition: bool) -> Result<(), Fault> {
    if condition { Ok(()) } else { Err(Fault::Malformed) }
}

impl From<Corrupt> for Violation {
    fn from(_: Corrupt) -> Self {
        Self { code: Code::COMPRESSION_ERROR, reason: "a field block cannot be decoded" }
    }
}

const METHOD: u8 = 1;
const SCHEME: u8 = 2;
const AUTHORITY: u8 = 4;
const PATH: u8 = 8;
const STATUS: u8 = 16;
const HOPELESS_MULTIPLE: usize = 4;

//! Pipelined HTTP/1 messages, with their bodies, mean the same however their bytes are split.

use crate::http::h1::{self, BodyDecoder, Head, HeadParser, Malformed};
use crate::http::{BodySize, HeadLimits, Method, Request, Response};
use crate::message::{self, forward_request, forward_response, forward_trailers};

pub fn requests(input: &[u8]) {
    let mut request = Request::default();
    check(input, |parser, input, options| {
        let head = parser.request(input, message::limits(options), &mut request)?;
        Ok(head.map(|head| {
            forward_request(&request);
            (head, request.body, message::request_meaning(&request))
        }))
    });
}

pub fn responses(input: &[u8]) {
    let mut response = Response::default();
    check(input, |parser, input, options| {
        let method = if options & 2 == 0 { Method::Post } else { Method::Head };
        let head = parser.response(input, message::limits(options), method, &mut response)?;
        Ok(head.map(|head| {
            forward_response(&response, method);
            (head, response.body, message::response_meaning(&response))
        }))
    });
}

type Parsed = Result<Option<(Head, BodySize, String)>, Malformed>;

fn check(input: &[u8], mut parse: impl FnMut(&mut HeadParser, &[u8], u8) -> Parsed) {
    let &[pattern, options, ref bytes @ ..] = input else { return };
    let [whole, split] = [None, Some(pattern)].map(|pattern| {
        let mut reader = Reader::default();
        let end = crate::pieces(bytes, pattern).try_for_each(|piece| {
            reader.input.extend_from_slice(piece);
            reader.advance(message::limits(options), |parser, input| parse(parser, input, options))
        });
        // A bad head is never taken, but how soon it is refused depends on the pieces.
        let end_of_body = reader.body.is_some().then(|| end.map(|()| reader.data));
        (reader.transcript, end_of_body)
    });
    assert_eq!(whole, split);
}

#[derive(Default)]
struct Reader {
    input: Vec<u8>,
    parser: HeadParser,
    body: Option<BodyDecoder>,
    data: Vec<u8>,
    transcript: Vec<String>,
}

impl Reader {
    fn advance(
        &mut self,
        limits: HeadLimits,
        mut parse: impl FnMut(&mut HeadParser, &[u8]) -> Parsed,
    ) -> Result<(), Malformed> {
        loop {
            let Some(body) = &mut self.body else {
                let Some((head, size, meaning)) = parse(&mut self.parser, &self.input)? else {
                    return Ok(());
                };
                self.input.drain(..head.len);
                self.transcript.push(format!("{head:?} {meaning}"));
                self.body = Some(BodyDecoder::new(size, head.chunked));
                continue;
            };
            let decoded = body.decode(&mut self.input, limits)?;
            self.data.extend_from_slice(&self.input[decoded.data]);
            self.input.drain(..decoded.used);
            if !body.is_done() {
                assert!(self.input.is_empty());
                return Ok(());
            }
            let trailers = body.take_trailers(limits)?.unwrap_or_default();
            forward_trailers(&trailers);
            forward_chunk(&self.data);
            self.transcript.push(format!("{:?} {}", self.data, message::lines(&trailers)));
            (self.body, self.data) = (None, Vec::new());
        }
    }
}

fn forward_chunk(data: &[u8]) {
    let mut wire = Vec::new();
    h1::write_chunk_size(data.len(), &mut wire);
    wire.extend([data, b"\r\n"].concat());
    let mut decoder = BodyDecoder::new(BodySize::Unknown, true);
    let decoded = decoder.decode(&mut wire, HeadLimits::default()).unwrap();
    assert_eq!((&wire[decoded.data], decoded.used), (data, wire.len()));
}

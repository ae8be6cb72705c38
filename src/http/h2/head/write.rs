//! Encodes messages as blocks.

use crate::http::h2::hpack::{Encoder, Indexing};
use crate::http::{Fields, Name, Request, Response};

pub struct Writer {
    encoder: Encoder,
    block: Vec<u8>,
}

impl Writer {
    pub fn new() -> Self {
        Self { encoder: Encoder::new(), block: Vec::new() }
    }

    pub fn limit_table(&mut self, limit: u32) {
        self.encoder.limit_table(limit);
    }

    #[inline]
    pub fn request(&mut self, request: &Request, is_tls: bool) -> &[u8] {
        self.begin();
        let Self { encoder, block } = self;
        encoder.pseudo_field(":method", request.method_name(), block);
        encoder.pseudo_field(":scheme", if is_tls { b"https" } else { b"http" }, block);
        if let authority @ [_, ..] = request.authority() {
            encoder.field(b":authority", authority, Indexing::IfRepeated, block);
        }
        match request.query() {
            // A query may hold a credential, and the connection is shared among clients.
            Some(_) => encoder.field(b":path", &request.target, Indexing::Never, block),
            None => encoder.pseudo_field(":path", &request.target, block),
        }
        if request.accepts_trailers {
            encoder.field(b"te", b"trailers", Indexing::IfRepeated, block);
        }
        self.finish(&request.fields)
    }

    #[inline]
    pub fn response(&mut self, response: &Response) -> &[u8] {
        self.begin();
        let digit = |place: u16| b'0' + (response.status / place % 10) as u8;
        let digits = [digit(100), digit(10), digit(1)];
        self.encoder.pseudo_field(":status", &digits, &mut self.block);
        self.finish(&response.fields)
    }

    #[inline]
    pub fn trailers(&mut self, trailers: &Fields) -> &[u8] {
        self.begin();
        self.finish(trailers)
    }

    pub fn shrink(&mut self) {
        self.block = Vec::new();
    }

    #[inline]
    fn begin(&mut self) {
        self.block.clear();
        self.encoder.begin(&mut self.block);
    }

    #[inline]
    fn finish(&mut self, fields: &Fields) -> &[u8] {
        for field in fields.iter() {
            let indexing = match field.known {
                Name::Host
                | Name::Connection
                | Name::KeepAlive
                | Name::ProxyConnection
                | Name::Te
                | Name::TransferEncoding
                | Name::Upgrade => continue,
                Name::Authorization | Name::Cookie | Name::SetCookie => Indexing::Never,
                _ if field.sensitive => Indexing::Never,
                Name::XRequestId
                | Name::Traceparent
                | Name::GrpcTimeout
                | Name::XRequestTimeoutMs => Indexing::Pointless,
                _ => Indexing::IfRepeated,
            };
            self.encoder.field(field.name, field.value.trim_ascii(), indexing, &mut self.block);
        }
        &self.block
    }
}

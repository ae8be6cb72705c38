//! Expands variables. What a client sent is escaped, so it can never end a line or a target.

use std::io::Write;
use std::net::IpAddr;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode};

use crate::config::{Piece, Template, Variable};
use crate::http::{Name, Request};

/// A request as the client sent it, kept from before its edits until those of its response.
/// Reuse one, and it allocates nothing.
#[derive(Debug, Default)]
pub struct Variables {
    client: Option<IpAddr>,
    is_https: bool,
    host: Vec<u8>,
    target: Vec<u8>,
    path_length: usize,
    request_id: Vec<u8>,
}

impl Variables {
    pub(super) fn fill(&mut self, request: &Request, client: IpAddr, is_https: bool) {
        self.client = Some(client.to_canonical());
        self.is_https = is_https;
        request.host().clone_into(&mut self.host);
        self.target.clone_from(&request.target);
        self.path_length = request.path().len();
        request.fields.get(Name::XRequestId).unwrap_or_default().clone_into(&mut self.request_id);
    }

    pub(super) fn path(&self) -> &[u8] {
        &self.target[..self.path_length]
    }

    pub(super) fn query(&self) -> Option<&[u8]> {
        self.target.get(self.path_length + 1..)
    }

    pub(super) fn expand(&self, template: &Template, within: Within, out: &mut Vec<u8>) {
        for piece in template.pieces() {
            match piece {
                Piece::Text(text) => out.extend_from_slice(text.as_bytes()),
                Piece::Variable(variable) => self.write(*variable, within, out),
            }
        }
    }

    fn write(&self, variable: Variable, within: Within, out: &mut Vec<u8>) {
        let (value, escaped): (&[u8], _) = match variable {
            Variable::ClientIp => {
                if let Some(client) = self.client {
                    write!(out, "{client}").expect("a vector takes any bytes");
                }
                return;
            }
            Variable::Scheme => (if self.is_https { b"https" } else { b"http" }, CONTROLS),
            Variable::Host => (&self.host, OUTSIDE_A_TARGET),
            Variable::Uri => (&self.target, OUTSIDE_A_TARGET),
            Variable::Path => (self.path(), OUTSIDE_A_TARGET),
            Variable::Query => (self.query().unwrap_or_default(), OUTSIDE_A_TARGET),
            Variable::RequestId if within == Within::Url => (&self.request_id, RESERVED),
            Variable::RequestId => (&self.request_id, CONTROLS),
        };
        percent_encode(value, escaped).for_each(|run| out.extend_from_slice(run.as_bytes()));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Within {
    Field,
    Url,
}

/// These keep a valid target as it is, and keep any from closing a quoted string or a `<link>`.
const OUTSIDE_A_TARGET: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'\\');
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

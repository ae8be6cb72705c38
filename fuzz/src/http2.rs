//! An HTTP/2 connection in either role, with the peer's frames between our own actions. It does
//! the same however the frames are split, and ends up holding no stream.

use crate::http::h2::{Key, Received};
use crate::http::{BodySize, Method, Request, Response};
use crate::message::{self, Connection};
use crate::time::Time;

pub fn connection(input: &[u8]) {
    let &[pattern, options, ref script @ ..] = input else { return };
    assert_eq!(play(script, options, None), play(script, options, Some(pattern)));
}

/// A step of the script is a kind, flags, a stream and a length, one byte each, and then a
/// payload. Kinds below 16 are frames, 16 is bare bytes, and the rest are our own actions.
fn play(mut script: &[u8], options: u8, pattern: Option<u8>) -> Vec<String> {
    let (client, server) = message::pair_within(message::limits(options));
    let is_client = options & 2 != 0;
    let mut end = End {
        connection: if is_client { client } else { server },
        is_client,
        method: if options & 4 == 0 { Method::Post } else { Method::Head },
        keys: Vec::new(),
        transcript: Vec::new(),
    };
    end.open();
    let mut wire = Vec::new();
    while let &[kind, flags, id, len, ref rest @ ..] = script {
        let payload;
        (payload, script) = rest.split_at(rest.len().min(len.into()));
        match kind % 32 {
            kind @ ..16 => {
                wire.extend([0, 0, payload.len() as u8, kind, flags, 0, 0, 0, id % 16]);
                wire.extend(payload);
            }
            16 => wire.extend(payload),
            action => {
                end.receive(&std::mem::take(&mut wire), pattern);
                end.act(action, flags, id.into());
            }
        }
    }
    end.receive(&wire, pattern);
    end.finish()
}

struct End {
    connection: Connection,
    is_client: bool,
    method: Method,
    keys: Vec<Key>,
    transcript: Vec<String>,
}

impl End {
    fn receive(&mut self, wire: &[u8], pattern: Option<u8>) {
        let mut pieces = crate::pieces(wire, pattern);
        let result = pieces.try_for_each(|piece| self.connection.receive(piece, Time::ZERO));
        self.transcript.push(format!("{result:?}"));
    }

    fn act(&mut self, action: u8, size: u8, index: usize) {
        let connection = &mut self.connection;
        let index = index % self.keys.len().max(1);
        match (action, self.keys.get(index).copied()) {
            (17, _) => connection.announce_shutdown(),
            (18, _) => connection.drain(),
            (19, _) => connection.shrink(),
            (20, _) => {
                self.transcript.push(format!("{:?}", connection.take_output().len()));
                connection.set_backlog(0);
            }
            (21, Some(_)) => connection.release(self.keys.remove(index)),
            (22, Some(key)) if !self.is_client => {
                let body = if size == 0 { BodySize::None } else { BodySize::Unknown };
                let _ = connection
                    .send_response(key, &Response { status: 200, body, ..Response::default() });
            }
            (23, Some(key)) => {
                let sent = connection.send_data(key, &[0; 1 << 17][..usize::from(size) << 9]);
                self.transcript.push(format!("{sent:?}"));
            }
            (24, Some(key)) => drop(connection.send_end(key, None)),
            (25 | 26, Some(key)) => self.read(key),
            _ => self.open(),
        }
    }

    fn open(&mut self) {
        if self.is_client {
            self.keys.push(message::ask(&mut self.connection, self.method));
        }
        while let Some(key) = self.connection.accept() {
            let mut request = Request::default();
            if self.connection.take_request(key, &mut request).is_ok() {
                message::forward_request(&request);
                self.transcript.push(message::request_meaning(&request));
            }
            self.keys.push(key);
        }
    }

    fn read(&mut self, key: Key) {
        let mut response = Response::default();
        while self.is_client && self.connection.take_response(key, &mut response) == Ok(true) {
            message::forward_response(&response, self.method);
            self.transcript.push(message::response_meaning(&response));
        }
        let body = [(); 2].map(|()| self.connection.take_body(key, Time::ZERO));
        self.transcript.push(format!("{body:?}"));
        if body[1] == Ok(Received::End) {
            message::forward_trailers(self.connection.trailers(key));
            self.transcript.push(message::lines(self.connection.trailers(key)));
        }
    }

    fn finish(mut self) -> Vec<String> {
        self.open();
        for key in std::mem::take(&mut self.keys) {
            self.read(key);
            self.connection.release(key);
        }
        assert_eq!((self.connection.open_streams(), self.connection.held_streams()), (0, 0));
        self.transcript
    }
}

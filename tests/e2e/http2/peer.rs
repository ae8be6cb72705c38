//! An HTTP/2 client or backend that a test plays frame by frame. It shares no code with ours.

use std::collections::VecDeque;
use std::io::Read;

use httlib_hpack::{Decoder, Encoder};

use crate::support::*;

/// Acknowledges settings by itself, and gives no more window unless it is told to.
pub struct Peer {
    pub connection: Connection,
    encoder: Encoder<'static>,
    decoder: Decoder<'static>,
    /// Read while looking for something else.
    skipped: VecDeque<(u32, Frame)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    Headers { fields: Vec<(String, String)>, end: bool },
    Data { bytes: Vec<u8>, end: bool },
    Reset(u32),
    GoAway { last: u32, code: u32 },
    Ping { payload: Vec<u8>, ack: bool },
    WindowUpdate(u32),
}

impl Peer {
    pub fn client(proxy: &Proxy) -> Self {
        Self::client_on(proxy.connect())
    }

    /// Opens the connection's window wide, and leaves each stream's at 65,535 bytes.
    pub fn client_on(mut connection: Connection) -> Self {
        connection.send(PREFACE);
        Self::start(connection, &[])
    }

    #[track_caller]
    pub fn backend(listener: &Listener) -> Self {
        Self::backend_with(listener, &[])
    }

    #[track_caller]
    pub fn backend_with(listener: &Listener, settings: &[(u16, u32)]) -> Self {
        let mut connection = listener.accept();
        assert_eq!(connection.read_bytes(PREFACE.len()), PREFACE);
        Self::start(connection, settings)
    }

    pub fn get(&mut self, id: u32, path: &str) {
        self.request(id, "GET", path, &[], true);
    }

    pub fn request(&mut self, id: u32, method: &str, path: &str, more: Fields<'_>, end: bool) {
        let head = [
            (":method", method),
            (":scheme", "http"),
            (":authority", "a.example"),
            (":path", path),
        ];
        self.headers(id, &[&head, more].concat(), end);
    }

    pub fn respond(&mut self, id: u32, body: &str) {
        self.headers(id, &[(":status", "200")], false);
        self.data(id, body.as_bytes(), true);
    }

    pub fn headers(&mut self, id: u32, fields: Fields<'_>, end: bool) {
        let mut block = Vec::new();
        for &(name, value) in fields {
            let flags = Encoder::HUFFMAN_NAME | Encoder::HUFFMAN_VALUE;
            self.encoder.encode((Vec::from(name), Vec::from(value), flags), &mut block).unwrap();
        }
        let count = block.len().div_ceil(MAX_FRAME);
        for (index, fragment) in block.chunks(MAX_FRAME).enumerate() {
            let (kind, flags) = if index == 0 { (HEADERS, end.into()) } else { (CONTINUATION, 0) };
            self.send(kind, flags | if index + 1 == count { END_HEADERS } else { 0 }, id, fragment);
        }
    }

    pub fn data(&mut self, id: u32, bytes: &[u8], end: bool) {
        self.send(DATA, end.into(), id, bytes);
    }

    pub fn reset(&mut self, id: u32, code: u32) {
        self.send(RST_STREAM, 0, id, &code.to_be_bytes());
    }

    pub fn go_away(&mut self, last: u32) {
        self.send(GOAWAY, 0, 0, &[last.to_be_bytes(), NO_ERROR.to_be_bytes()].concat());
    }

    pub fn grant(&mut self, id: u32, bytes: usize) {
        self.send(WINDOW_UPDATE, 0, id, &(bytes as u32).to_be_bytes());
    }

    pub fn send(&mut self, kind: u8, flags: u8, id: u32, payload: &[u8]) {
        self.connection.send(frame(kind, flags, id, payload));
    }

    /// The stream's next frame other than a window update.
    #[track_caller]
    pub fn next(&mut self, id: u32) -> Frame {
        self.find(|on, frame| on == id && !matches!(frame, Frame::WindowUpdate(_))).1
    }

    /// The first frame that is wanted. Others stay for later.
    #[track_caller]
    pub fn find(&mut self, wanted: impl Fn(u32, &Frame) -> bool) -> (u32, Frame) {
        loop {
            if let Some(found) = self.skipped.iter().position(|(id, frame)| wanted(*id, frame)) {
                return self.skipped.remove(found).unwrap();
            }
            let frame = self.read().expect("the connection ended");
            self.skipped.push_back(frame);
        }
    }

    /// The data of a stream up to its first other frame or its end, granting window as it comes.
    #[track_caller]
    pub fn body(&mut self, id: u32) -> (Vec<u8>, Option<Frame>) {
        let mut body = Vec::new();
        loop {
            match self.next(id) {
                Frame::Data { bytes, end: true } => return ([body, bytes].concat(), None),
                Frame::Data { bytes, end: false } => {
                    self.grant(id, bytes.len());
                    body.extend(bytes);
                }
                other => return (body, Some(other)),
            }
        }
    }

    /// Asserts a whole 200 response, and gives its body.
    #[track_caller]
    pub fn text(&mut self, id: u32) -> String {
        assert_eq!(self.next(id).field(":status"), Some("200"));
        let (body, after) = self.body(id);
        assert_eq!(after, None);
        String::from_utf8(body).unwrap()
    }

    /// Returns once the other end has acted on all that was sent before.
    #[track_caller]
    pub fn ping(&mut self) {
        self.send(PING, 0, 0, &[0; 8]);
        self.find(|_, frame| matches!(frame, Frame::Ping { ack: true, .. }));
    }

    /// Takes the window updates that have been read for a stream.
    pub fn take_granted(&mut self, id: u32) -> usize {
        let mut granted = 0;
        self.skipped.retain(|entry| match *entry {
            (on, Frame::WindowUpdate(bytes)) if on == id => {
                granted += bytes as usize;
                false
            }
            _ => true,
        });
        granted
    }

    #[track_caller]
    pub fn expect_closed(&mut self) {
        assert_eq!(self.read(), None);
    }

    fn start(connection: Connection, settings: &[(u16, u32)]) -> Self {
        let (encoder, decoder) = Default::default();
        let mut peer = Self { connection, encoder, decoder, skipped: VecDeque::new() };
        let setting =
            |(name, value): &(u16, u32)| [&name.to_be_bytes()[..], &value.to_be_bytes()].concat();
        peer.send(SETTINGS, 0, 0, &settings.iter().flat_map(setting).collect::<Vec<_>>());
        peer.grant(0, 1 << 30);
        peer
    }

    /// The next frame on the wire, or `None` at the close.
    #[track_caller]
    pub fn read(&mut self) -> Option<(u32, Frame)> {
        let (mut block, mut end) = (Vec::new(), false);
        loop {
            let mut header = [0; 9];
            if self.connection.read(&mut header[..1]).expect("reading a frame") == 0 {
                return None;
            }
            self.connection.read_exact(&mut header[1..]).unwrap();
            let number = |bytes: &[u8]| u32::from_be_bytes(bytes[..4].try_into().unwrap());
            let (kind, flags, id) = (header[3], header[4], number(&header[5..]));
            let payload = self.connection.read_bytes(number(&header) as usize >> 8);
            let first_flag = flags & 1 != 0;
            let frame = match kind {
                DATA => Frame::Data { bytes: payload, end: first_flag },
                RST_STREAM => Frame::Reset(number(&payload)),
                GOAWAY => Frame::GoAway { last: number(&payload), code: number(&payload[4..]) },
                PING => Frame::Ping { payload, ack: first_flag },
                WINDOW_UPDATE => Frame::WindowUpdate(number(&payload)),
                SETTINGS if first_flag => continue,
                SETTINGS => {
                    self.send(SETTINGS, ACK, 0, &[]);
                    continue;
                }
                HEADERS | CONTINUATION => {
                    block.extend(payload);
                    end |= first_flag;
                    if flags & END_HEADERS == 0 {
                        continue;
                    }
                    let mut fields = Vec::new();
                    self.decoder.decode(&mut block, &mut fields).unwrap();
                    let text = |bytes| String::from_utf8(bytes).unwrap();
                    let fields =
                        fields.into_iter().map(|(name, value, _)| (text(name), text(value)));
                    Frame::Headers { fields: fields.collect(), end }
                }
                _ => panic!("a frame of type {kind}"),
            };
            return Some((id, frame));
        }
    }
}

impl Frame {
    #[track_caller]
    pub fn values(&self, name: &str) -> Vec<&str> {
        let Self::Headers { fields, .. } = self else { panic!("not HEADERS: {self:?}") };
        fields.iter().filter(|field| field.0 == name).map(|field| &field.1[..]).collect()
    }

    #[track_caller]
    pub fn field(&self, name: &str) -> Option<&str> {
        self.values(name).pop()
    }

    pub fn ends_stream(&self) -> bool {
        matches!(self, Self::Headers { end: true, .. } | Self::Data { end: true, .. })
    }

    pub fn trailers(name: &str, value: &str) -> Self {
        Self::Headers { fields: vec![(name.into(), value.into())], end: true }
    }
}

pub fn frame(kind: u8, flags: u8, id: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &id.to_be_bytes(), payload].concat()
}

type Fields<'a> = &'a [(&'a str, &'a str)];

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub const MAX_FRAME: usize = 16_384;

const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;
pub const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

pub const MAX_CONCURRENT_STREAMS: u16 = 3;

pub const NO_ERROR: u32 = 0;
pub const PROTOCOL_ERROR: u32 = 1;
pub const INTERNAL_ERROR: u32 = 2;
pub const REFUSED_STREAM: u32 = 7;
pub const CANCEL: u32 = 8;
pub const ENHANCE_YOUR_CALM: u32 = 11;

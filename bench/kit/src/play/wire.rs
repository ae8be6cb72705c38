//! An HTTP/1.1 connection whose messages are small and framed by `Content-Length`.

use std::io::{self, Read};
use std::net::TcpStream;

use async_io::Async;
use futures_lite::{AsyncReadExt, AsyncWriteExt};

pub struct Wire {
    socket: Async<TcpStream>,
    input: Vec<u8>,
}

impl Wire {
    pub fn new(socket: Async<TcpStream>) -> Self {
        Self { socket, input: Vec::new() }
    }

    pub async fn send(&mut self, message: &str) -> io::Result<()> {
        self.socket.write_all(message.as_bytes()).await
    }

    /// Reads one request or response, and drops its body.
    pub async fn receive(&mut self) -> io::Result<Head> {
        let mut chunk = [0; 1024];
        loop {
            if let Some(end) = self.input.windows(4).position(|window| window == b"\r\n\r\n") {
                let head = Head(String::from_utf8_lossy(&self.input[..end]).into_owned());
                if head.field::<String>("transfer-encoding").is_some() {
                    return Err(io::ErrorKind::Unsupported.into());
                }
                let length = end + 4 + head.field("content-length").unwrap_or(0);
                if self.input.len() >= length {
                    self.input.drain(..length);
                    return Ok(head);
                }
            }
            match self.socket.read(&mut chunk).await? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => self.input.extend_from_slice(&chunk[..count]),
            }
        }
    }

    /// For when the peer has nothing to say: returns once it closes.
    pub async fn closed(&mut self) {
        let _ = self.socket.read(&mut [0]).await;
    }

    /// For when the peer has nothing to say: whether it has closed by now.
    pub fn is_closed(&self) -> bool {
        !self
            .socket
            .get_ref()
            .read(&mut [0])
            .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }
}

pub struct Head(String);

impl Head {
    /// A request's path, or a response's status.
    pub fn subject(&self) -> &str {
        self.0.split_ascii_whitespace().nth(1).unwrap_or_default()
    }

    pub fn field<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        let mut fields = self.0.lines().skip(1).filter_map(|line| line.split_once(':'));
        fields.find(|(found, _)| found.eq_ignore_ascii_case(name))?.1.trim().parse().ok()
    }

    pub fn says_close(&self) -> bool {
        self.field::<String>("connection").is_some_and(|value| value.eq_ignore_ascii_case("close"))
    }
}

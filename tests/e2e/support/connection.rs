//! One end of a connection, byte by byte or message by message.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;

use super::message::read_chunk;
use super::{Message, PATIENCE};

/// A client's or a backend's end. It also implements `Read` and `Write`.
pub struct Connection {
    stream: BufReader<Box<dyn Stream>>,
    socket: Socket,
}

impl Connection {
    #[track_caller]
    pub fn open(address: SocketAddr) -> Self {
        Self::try_open(address).unwrap_or_else(|error| panic!("connecting to {address}: {error}"))
    }

    pub fn try_open(address: SocketAddr) -> io::Result<Self> {
        Ok(Self::from_socket(TcpStream::connect_timeout(&address, PATIENCE)?.into()))
    }

    pub fn from_socket(socket: Socket) -> Self {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        // Unix sockets have no such option.
        socket.set_tcp_nodelay(true).ok();
        Self { stream: BufReader::new(Box::new(socket.try_clone().unwrap())), socket }
    }

    /// Goes on as a TLS client. The handshake happens with the first read or write.
    pub fn tls_client(self, config: rustls::ClientConfig, name: &str) -> Self {
        let name = name.to_owned().try_into().unwrap();
        let session = rustls::ClientConnection::new(Arc::new(config), name).unwrap();
        self.wrap(|plain| rustls::StreamOwned::new(session, plain))
    }

    /// Goes on as a TLS server.
    pub fn tls_server(self, config: rustls::ServerConfig) -> Self {
        let session = rustls::ServerConnection::new(Arc::new(config)).unwrap();
        self.wrap(|plain| rustls::StreamOwned::new(session, plain))
    }

    /// Sends a GET and reads the response.
    #[track_caller]
    pub fn get(&mut self, target: &str) -> Message {
        self.request("GET", target, &[], "")
    }

    /// Sends a well-formed request and reads the final response.
    #[track_caller]
    pub fn request(
        &mut self,
        method: &str,
        target: &str,
        fields: &[(&str, &str)],
        body: impl AsRef<[u8]>,
    ) -> Message {
        self.try_request(method, target, fields, body).expect("exchanging a request")
    }

    /// Adds `Content-Length`, and `Host` with the peer's address unless `fields` has one.
    pub fn try_request(
        &mut self,
        method: &str,
        target: &str,
        fields: &[(&str, &str)],
        body: impl AsRef<[u8]>,
    ) -> io::Result<Message> {
        let body = body.as_ref();
        let mut head = format!("{method} {target} HTTP/1.1\r\n");
        if !fields.iter().any(|(name, _)| name.eq_ignore_ascii_case("host")) {
            head += &format!("Host: {}\r\n", self.socket.peer_addr()?.as_socket().unwrap());
        }
        if !body.is_empty() || matches!(method, "POST" | "PUT" | "PATCH") {
            head += &format!("Content-Length: {}\r\n", body.len());
        }
        head.extend(fields.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        self.write_all(&[head.as_bytes(), b"\r\n", body].concat())?;
        self.flush()?;
        loop {
            let response = if method == "HEAD" { self.try_read_head() } else { self.try_read() }?;
            if response.status() >= 200 || response.status() == 101 {
                return Ok(response);
            }
        }
    }

    /// Writes exactly these bytes.
    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.write_all(bytes.as_ref()).and_then(|()| self.flush()).expect("sending");
        self
    }

    /// Reads a whole request or response. For the response to a HEAD, use [`Self::read_head`].
    #[track_caller]
    pub fn read_message(&mut self) -> Message {
        self.try_read().expect("reading a message")
    }

    pub fn try_read(&mut self) -> io::Result<Message> {
        let mut message = self.try_read_head()?;
        message.read_body(&mut self.stream)?;
        Ok(message)
    }

    #[track_caller]
    pub fn read_head(&mut self) -> Message {
        self.try_read_head().expect("reading a head")
    }

    pub fn try_read_head(&mut self) -> io::Result<Message> {
        Message::read_head(&mut self.stream)
    }

    /// Reads the body that `head` announced.
    #[track_caller]
    pub fn read_body(&mut self, mut head: Message) -> Message {
        head.read_body(&mut self.stream).expect("reading a body");
        head
    }

    /// Reads whole chunks until they add up to `length` bytes of data or more.
    #[track_caller]
    pub fn read_chunked(&mut self, length: usize) -> Vec<u8> {
        let mut data = Vec::new();
        while data.len() < length {
            let size = read_chunk(&mut self.stream, &mut data).expect("reading a chunk");
            assert!(size > 0, "the body ended after {} bytes", data.len());
        }
        data
    }

    #[track_caller]
    pub fn read_bytes(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.read_exact(&mut bytes).expect("reading bytes");
        bytes
    }

    /// Reads until the peer closes or resets the connection.
    #[track_caller]
    pub fn read_until_closed(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Err(error) = self.read_to_end(&mut bytes) {
            let ended = [ErrorKind::ConnectionReset, ErrorKind::UnexpectedEof];
            assert!(
                ended.contains(&error.kind()),
                "not closed after {} bytes: {error}",
                bytes.len()
            );
        }
        bytes
    }

    /// Asserts that the peer closes the connection and sends nothing more.
    #[track_caller]
    pub fn expect_closed(&mut self) {
        assert_eq!(
            String::from_utf8_lossy(&self.read_until_closed()),
            "",
            "bytes before the close"
        );
    }

    /// Whether neither a byte nor a close arrives in this time.
    pub fn is_silent_for(&mut self, duration: Duration) -> bool {
        self.socket.set_read_timeout(Some(duration)).unwrap();
        let silent = matches!(self.stream.fill_buf(), Err(e) if e.kind() == ErrorKind::WouldBlock);
        self.socket.set_read_timeout(Some(PATIENCE)).unwrap();
        silent
    }

    /// Sends FIN, and goes on reading.
    pub fn finish_sending(&mut self) {
        self.socket.shutdown(Shutdown::Write).unwrap();
    }

    /// Closes with RST.
    pub fn reset(self) {
        self.socket.set_linger(Some(Duration::ZERO)).unwrap();
    }

    /// The socket underneath: for options, or to clone for a thread that writes while this reads.
    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    pub fn local_address(&self) -> SocketAddr {
        self.socket.local_addr().unwrap().as_socket().unwrap()
    }

    fn wrap<S: Stream + 'static>(self, layer: impl FnOnce(Self) -> S) -> Self {
        let socket = self.socket.try_clone().unwrap();
        Self { stream: BufReader::new(Box::new(layer(self))), socket }
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer)
    }
}

impl Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.get_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.get_mut().flush()
    }
}

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

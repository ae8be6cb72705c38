//! Mock backends. Each shows as its address, ready for a configuration file.

use std::io::{ErrorKind, Write};
use std::net::{Shutdown, SocketAddr};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, thread};

use socket2::{SockAddr, Socket};

use super::port::{ANY_PORT, bind};
use super::{Connection, Message, PATIENCE};

/// A backend with a thread for each connection. Dropping it closes them all, as a crash would.
pub struct Backend {
    listener: Arc<Listener>,
    seen: Arc<Seen>,
    acceptor: Option<thread::JoinHandle<()>>,
}

impl Backend {
    /// Answers every request with 200 and this body.
    pub fn named(name: &str) -> Self {
        let name = name.to_owned();
        Self::start(move |_| Reply::ok(&name))
    }

    /// Answers every request with 200 and the request's own body.
    pub fn echo() -> Self {
        Self::start(|request| Reply::ok(&request.body))
    }

    /// A keep-alive HTTP/1.1 server that records requests. `answer` may sleep or block.
    pub fn start(answer: impl Fn(&Message) -> Reply + Send + Sync + 'static) -> Self {
        Listener::start().serve(answer)
    }

    /// Runs `script` on each connection, and closes it afterwards.
    pub fn raw(script: impl Fn(Connection) + Send + Sync + 'static) -> Self {
        Listener::start().serve_raw(script)
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address()
    }

    /// The requests read in full so far, whether answered yet or not.
    pub fn requests(&self) -> Vec<Message> {
        self.seen.requests.lock().unwrap().clone()
    }

    /// The number of [`Self::requests`].
    pub fn hits(&self) -> usize {
        self.seen.requests.lock().unwrap().len()
    }

    #[track_caller]
    pub fn last_request(&self) -> Message {
        self.seen.requests.lock().unwrap().last().expect("no request reached the backend").clone()
    }

    /// The connections accepted so far.
    pub fn connections(&self) -> usize {
        self.seen.accepted.load(Ordering::SeqCst)
    }

    pub fn open_connections(&self) -> usize {
        self.seen.open.lock().unwrap().len()
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.listener.socket.shutdown(Shutdown::Both).ok();
        self.acceptor.take().map(thread::JoinHandle::join);
        for (_, socket) in self.seen.open.lock().unwrap().iter() {
            socket.shutdown(Shutdown::Both).ok();
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.listener.fmt(f)
    }
}

/// A listening socket. A test can `accept` on it and play the backend itself, step by step.
pub struct Listener {
    socket: Socket,
    tls: Option<rustls::ServerConfig>,
}

impl Listener {
    pub fn start() -> Self {
        Self::on(ANY_PORT)
    }

    pub fn on(address: SocketAddr) -> Self {
        Self::listen(&address.into())
    }

    pub fn unix(path: &Path) -> Self {
        Self::listen(&SockAddr::unix(path).unwrap())
    }

    pub fn with_tls(self, config: rustls::ServerConfig) -> Self {
        Self { tls: Some(config), ..self }
    }

    pub fn address(&self) -> SocketAddr {
        self.socket.local_addr().unwrap().as_socket().unwrap()
    }

    #[track_caller]
    pub fn accept(&self) -> Connection {
        self.accept_within(PATIENCE).expect("no connection reached the backend")
    }

    pub fn accept_within(&self, limit: Duration) -> Option<Connection> {
        self.socket.set_read_timeout(Some(limit)).unwrap();
        Some(self.connection(self.socket.accept().ok()?.0))
    }

    /// [`Backend::start`] on this socket.
    pub fn serve(self, answer: impl Fn(&Message) -> Reply + Send + Sync + 'static) -> Backend {
        self.spawn(move |mut connection, seen| {
            connection.socket().set_read_timeout(None).unwrap();
            while let Ok(request) = connection.try_read() {
                seen.requests.lock().unwrap().push(request.clone());
                let reply = answer(&request);
                let sent = connection.write_all(&reply.encode(&request));
                if sent.and_then(|()| connection.flush()).is_err()
                    || reply.hang_up
                    || request.closes()
                {
                    return;
                }
            }
        })
    }

    /// [`Backend::raw`] on this socket.
    pub fn serve_raw(self, script: impl Fn(Connection) + Send + Sync + 'static) -> Backend {
        self.spawn(move |connection, _| script(connection))
    }

    fn listen(address: &SockAddr) -> Self {
        let socket = bind(address);
        socket.listen(1024).unwrap();
        Self { socket, tls: None }
    }

    fn connection(&self, socket: Socket) -> Connection {
        let connection = Connection::from_socket(socket);
        match &self.tls {
            Some(config) => connection.tls_server(config.clone()),
            None => connection,
        }
    }

    fn spawn(self, serve: impl Fn(Connection, &Seen) + Send + Sync + 'static) -> Backend {
        let (listener, seen, serve) = (Arc::new(self), Arc::<Seen>::default(), Arc::new(serve));
        let mut backend =
            Backend { listener: listener.clone(), seen: seen.clone(), acceptor: None };
        backend.acceptor = Some(thread::spawn(move || {
            loop {
                let socket = match listener.socket.accept() {
                    Ok((socket, _)) => socket,
                    Err(error)
                        if matches!(
                            error.kind(),
                            ErrorKind::Interrupted | ErrorKind::WouldBlock
                        ) =>
                    {
                        continue;
                    }
                    Err(_) => return,
                };
                let key = seen.open.lock().unwrap().insert(socket.try_clone().unwrap());
                seen.accepted.fetch_add(1, Ordering::SeqCst);
                let (connection, serve) = (listener.connection(socket), serve.clone());
                let open = Open { seen: seen.clone(), key };
                thread::spawn(move || serve(connection, open.seen()));
            }
        }));
        backend
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.socket.local_addr().unwrap().as_pathname() {
            Some(path) => write!(f, "unix:{}", path.display()),
            None => self.address().fmt(f),
        }
    }
}

/// What a [`Backend`] answers. It is given a `Content-Length`.
#[derive(Clone, Default)]
pub struct Reply {
    status: Option<u16>,
    fields: String,
    body: Vec<u8>,
    hang_up: bool,
}

impl Reply {
    pub fn ok(body: impl AsRef<[u8]>) -> Self {
        Self::status(200).body(body)
    }

    pub fn status(status: u16) -> Self {
        Self { status: Some(status), ..Self::default() }
    }

    /// Exactly these bytes. `Reply::raw("").then_close()` hangs up with no answer.
    pub fn raw(bytes: impl AsRef<[u8]>) -> Self {
        Self::default().body(bytes)
    }

    pub fn field(self, name: &str, value: impl fmt::Display) -> Self {
        Self { fields: format!("{}{name}: {value}\r\n", self.fields), ..self }
    }

    pub fn body(self, body: impl AsRef<[u8]>) -> Self {
        Self { body: body.as_ref().to_vec(), ..self }
    }

    /// Closes the connection afterwards, unannounced.
    pub fn then_close(self) -> Self {
        Self { hang_up: true, ..self }
    }

    fn encode(&self, request: &Message) -> Vec<u8> {
        let Some(status) = self.status else { return self.body.clone() };
        let (fields, length) = (&self.fields, self.body.len());
        let head = format!("HTTP/1.1 {status} Mock\r\n{fields}Content-Length: {length}\r\n\r\n");
        let body = if request.method() == "HEAD" { &[][..] } else { &self.body };
        [head.as_bytes(), body].concat()
    }
}

#[derive(Default)]
struct Seen {
    requests: Mutex<Vec<Message>>,
    accepted: AtomicUsize,
    open: Mutex<slab::Slab<Socket>>,
}

/// Lets go of the backend's copy of a socket when its thread ends, by a panic too.
struct Open {
    seen: Arc<Seen>,
    key: usize,
}

impl Open {
    fn seen(&self) -> &Seen {
        &self.seen
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.seen.open.lock().unwrap().remove(self.key);
    }
}

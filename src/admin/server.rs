//! Accepts the admin server's connections, within bounds that no client can stretch.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::sleep;

/// The socket to accept on, which a reload may change and an upgrade takes away.
pub type Socket = watch::Receiver<Option<Arc<OwnedFd>>>;

/// Serves until the socket's sender is dropped, and then until replies under way have been sent.
pub async fn serve(mut socket: Socket, router: impl Fn(SocketAddr) -> Router) {
    let mut connections = VecDeque::new();
    loop {
        let listener = socket.borrow_and_update().as_deref().map(register);
        let accepting = async {
            match listener {
                Some(Ok((bound, listener))) => {
                    accept(listener, &router(bound), &mut connections, socket.clone()).await
                }
                Some(Err(error)) => tracing::error!("cannot serve the admin API: {error}"),
                None => {}
            }
            std::future::pending().await
        };
        let mut change = socket.clone();
        tokio::select! {
            changed = change.changed() => if changed.is_err() { break },
            () = accepting => {}
        }
    }
    for connection in connections {
        let _ = connection.await;
    }
}

fn register(socket: &OwnedFd) -> io::Result<(SocketAddr, TcpListener)> {
    let socket = std::net::TcpListener::from(socket.try_clone()?);
    socket.set_nonblocking(true)?;
    Ok((socket.local_addr()?, TcpListener::from_std(socket)?))
}

async fn accept(
    listener: TcpListener,
    router: &Router,
    connections: &mut VecDeque<JoinHandle<()>>,
    socket: Socket,
) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        // Making room, rather than refusing, means that idle connections cannot fail a probe.
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MOST_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        connections.push_back(tokio::spawn(converse(stream, router.clone(), socket.clone())));
    }
}

async fn converse(stream: TcpStream, router: Router, mut socket: Socket) {
    let _ = SockRef::from(&stream).set_tcp_user_timeout(Some(UNREAD_REPLY_TIMEOUT));
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(LARGEST_HEAD)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
    );
    let retired = async {
        let _ = socket.changed().await;
        // A connection accepted a moment ago may not have sent its request yet.
        sleep(LAST_REQUEST_WAIT).await;
    };
    tokio::select! {
        _ = &mut connection => return,
        () = retired => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

const MOST_CONNECTIONS: usize = 128;
const LARGEST_HEAD: usize = 64 * 1024;
/// Also how long a connection may be idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const UNREAD_REPLY_TIMEOUT: Duration = Duration::from_secs(30);
const LAST_REQUEST_WAIT: Duration = Duration::from_millis(100);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

//! Accepts from one listening socket, and starts a task for each connection.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use super::spread::Spread;
use super::{ListenSocket, connection};
use crate::metrics::Counter;
use crate::proxy::{Entrance, room};
use crate::runtime::{self, Listener, now, sleep_until};

pub(super) struct Acceptor {
    fd: Weak<OwnedFd>,
    entrance: RefCell<Rc<Entrance>>,
    is_stopping: Cell<bool>,
    waker: RefCell<Option<Waker>>,
}

impl Acceptor {
    pub(super) fn start(
        socket: ListenSocket,
        entrance: Rc<Entrance>,
        spread: &'static Spread,
    ) -> Rc<Self> {
        let acceptor = Rc::new(Self {
            fd: Arc::downgrade(&socket.fd),
            entrance: RefCell::new(entrance),
            is_stopping: Cell::new(false),
            waker: RefCell::default(),
        });
        runtime::spawn(Rc::clone(&acceptor).run(Listener::new(socket.fd), socket.address, spread));
        acceptor
    }

    pub(super) fn has(&self, socket: &ListenSocket) -> bool {
        self.fd.as_ptr() == Arc::as_ptr(&socket.fd)
    }

    pub(super) fn lead_to(self: Rc<Self>, entrance: Rc<Entrance>) -> Rc<Self> {
        self.entrance.replace(entrance);
        self
    }

    pub(super) fn stop(&self) {
        self.is_stopping.set(true);
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    pub(super) fn is_running(self: &Rc<Self>) -> bool {
        Rc::strong_count(self) > 1
    }

    async fn run(
        self: Rc<Self>,
        mut listener: Listener,
        address: SocketAddr,
        spread: &'static Spread,
    ) {
        while let Some(accepted) = poll_fn(|cx| {
            runtime::remember(&mut self.waker.borrow_mut(), cx.waker());
            if self.is_stopping.get() {
                listener.stop();
            }
            listener.poll_accept(cx)
        })
        .await
        {
            let entrance = Rc::clone(&self.entrance.borrow());
            match accepted {
                Ok((socket, peer)) => connection::start(socket, peer, address, entrance, spread),
                Err(_) => {
                    entrance.context.count(Counter::AcceptErrors, 1);
                    room::claim_sockets();
                    sleep_until(now() + PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }
}

/// An accept that fails for want of descriptors would fail again at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(10);

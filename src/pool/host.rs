//! One backend: its idle connections, and how to open another.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use rustls::pki_types::ServerName;

use super::capacity::Permit;
use super::multiplex::Sessions;
use super::patience::{Patience, with_margin};
use super::{Link, Purpose, Shared};
use crate::balance::{Address, Backend};
use crate::config::{ClusterProtocol, Timeouts};
use crate::conn::proxy_header::{self, Addresses};
use crate::conn::{Fault, Flaw, Stream, Target, dial, h1};
use crate::runtime::{now, until};
use crate::time::Time;

pub struct Host {
    pub name: Box<str>,
    /// Stands for it in an affinity cookie.
    pub token: u64,
    address: Address,
    server_name: Option<ServerName<'static>>,
    pub(super) shared: Rc<Shared>,
    pub(super) sessions: Sessions,
    /// The most recently used is last, and is used first, so that the surplus grows old and goes.
    idle: RefCell<VecDeque<Idle>>,
    patience: Cell<Patience>,
    /// Shared with each connection that is being opened.
    pub(super) dials: Rc<()>,
    is_watched: Cell<bool>,
    is_retired: Cell<bool>,
    is_cut: Cell<bool>,
}

impl Host {
    pub(super) fn new(backend: &Backend, shared: Rc<Shared>) -> Rc<Self> {
        Rc::new(Self {
            name: backend.name.as_ref().into(),
            token: backend.token,
            address: backend.address.clone(),
            server_name: ServerName::try_from(backend.server_name()).ok(),
            shared,
            sessions: Sessions::default(),
            idle: RefCell::default(),
            patience: Cell::default(),
            dials: Rc::default(),
            is_watched: Cell::new(false),
            is_retired: Cell::new(false),
            is_cut: Cell::new(false),
        })
    }

    /// Whether whatever is open to it has to end now.
    #[inline]
    pub fn is_cut(&self) -> bool {
        self.is_cut.get()
    }

    pub fn is_being_dialled(&self) -> bool {
        Rc::strong_count(&self.dials) > 1
    }

    /// A connection that is ready now, unless others have been waiting for one.
    #[inline]
    pub fn reuse(self: &Rc<Self>, purpose: Purpose) -> Option<Link> {
        if self.is_multiplexed(purpose) {
            return self.sessions.reuse(self.shared.settings.borrow().epoch);
        }
        if purpose == Purpose::Tcp || self.shared.capacity.waiting() > 0 {
            return None;
        }
        self.take_idle()
    }

    /// Opens a connection or, at the cluster's cap, waits its turn for one. Says whether it is new.
    /// With `must_be_new`, no idle one is taken.
    pub async fn connect(
        self: Rc<Self>,
        purpose: Purpose,
        must_be_new: bool,
        timeouts: Timeouts,
        client: Addresses,
    ) -> Result<(Link, bool), Fault> {
        if self.is_multiplexed(purpose) {
            let target = self.target(purpose, &timeouts, client)?;
            return Box::pin(self.connect_stream(target, timeouts)).await;
        }
        let may_reuse = purpose != Purpose::Tcp && !must_be_new;
        let find = || {
            let idle = may_reuse.then(|| self.take_idle()).flatten().map(Room::Idle);
            idle.or_else(|| Permit::take(&self.shared).map(Room::New))
        };
        let permit = match self.wait_for_room(find, timeouts.connect).await? {
            Room::Idle(link) => return Ok((link, false)),
            Room::New(permit) => permit,
        };
        let stream = self.dial(self.target(purpose, &timeouts, client)?).await?;
        let client = match purpose {
            Purpose::Tcp => h1::Client::tunnel(stream),
            _ => h1::Client::new(stream, self.shared.settings.borrow().limits, false),
        };
        Ok((Link::http1(client, permit, self), true))
    }

    /// Keeps a connection for the next request. `stated` is the backend's own idle timeout.
    #[inline]
    pub(super) fn park(
        self: &Rc<Self>,
        mut stream: Stream,
        permit: Permit,
        stated: Option<Duration>,
    ) {
        let settings = self.shared.settings.borrow();
        // A PROXY header ties the connection to one client.
        if self.is_retired.get() || settings.proxy_protocol.is_some() || !stream.watch() {
            return;
        }
        let since = now();
        let expires = since.after(settings.idle_timeout).min(since.after(stated.map(with_margin)));
        self.idle.borrow_mut().push_back(Idle { stream, permit, since, expires });
        self.shared.capacity.wake_first();
        self.watch();
    }

    /// Has its idle connections swept until it has none.
    #[inline]
    pub(super) fn watch(self: &Rc<Self>) {
        if !self.is_watched.replace(true) {
            self.shared.watch(Rc::clone(self));
        }
    }

    /// Closes idle connections that have ended or grown too old. Says whether any are left.
    pub(super) fn sweep(&self) -> bool {
        let mut idle = self.idle.borrow_mut();
        idle.retain(|connection| self.is_usable(connection));
        let has_idle_session =
            self.sessions.sweep(&self.shared.settings.borrow(), self.is_retired.get());
        self.is_watched.set(!idle.is_empty() || has_idle_session);
        self.is_watched.get()
    }

    pub(super) fn close_oldest(&self) -> bool {
        self.is_watched
            .set(self.idle.borrow_mut().pop_front().is_some() || self.sessions.close_idle());
        self.is_watched.get()
    }

    pub(super) fn retire(&self) {
        self.is_retired.set(true);
        self.idle.take();
        self.sessions.retire();
    }

    pub(super) fn cut(&self) {
        self.is_cut.set(true);
        self.retire();
    }

    pub(super) async fn dial(&self, target: Target) -> Result<Stream, Fault> {
        let _dialling = Rc::clone(&self.dials);
        dial(target).await.inspect_err(|fault| {
            if *fault == Fault::Shortage {
                self.shared.evict();
            }
        })
    }

    #[inline]
    fn is_multiplexed(&self, purpose: Purpose) -> bool {
        purpose == Purpose::Request
            && self.shared.settings.borrow().protocol == ClusterProtocol::Http2
    }

    #[inline]
    fn take_idle(self: &Rc<Self>) -> Option<Link> {
        let mut idle = self.idle.borrow_mut();
        let Idle { stream, permit, .. } =
            std::iter::from_fn(|| idle.pop_back()).find(|connection| self.is_usable(connection))?;
        let client = h1::Client::new(stream, self.shared.settings.borrow().limits, true);
        Some(Link::http1(client, permit, Rc::clone(self)))
    }

    /// Any news on an idle connection is its end, from which we learn the backend's timeout.
    #[inline]
    fn is_usable(&self, idle: &Idle) -> bool {
        let mut patience = self.patience.get();
        if idle.stream.socket().has_news() {
            let closed = idle.stream.socket().last_progress();
            patience.observe(closed - idle.since, closed);
            self.patience.set(patience);
            return false;
        }
        now() < idle.expires.min(idle.since + patience.safe_idle(now()))
            && idle.permit.epoch == self.shared.settings.borrow().epoch
    }

    /// Gives what `find` does, after all who came earlier have had their turn.
    pub(super) async fn wait_for_room<T>(
        &self,
        find: impl Fn() -> Option<T>,
        timeout: Option<Duration>,
    ) -> Result<T, Fault> {
        let capacity = &self.shared.capacity;
        if capacity.waiting() == 0
            && let Some(room) = find()
        {
            return Ok(room);
        }
        if capacity.waiting() >= self.shared.settings.borrow().max_waiting {
            return Err(Fault::PoolFull);
        }
        let place = capacity.join();
        let room = poll_fn(|cx| {
            place.is_first(cx).then(&find).flatten().map_or(Poll::Pending, Poll::Ready)
        });
        until(now() + timeout.unwrap_or(LONGEST_WAIT), room).await.ok_or(Fault::PoolFull)
    }

    fn target(
        &self,
        purpose: Purpose,
        timeouts: &Timeouts,
        client: Addresses,
    ) -> Result<Target, Fault> {
        let settings = self.shared.settings.borrow();
        let tls = settings.tls.as_ref().map(|tls| {
            let config = match purpose {
                Purpose::Tcp => &tls.tcp,
                _ if self.is_multiplexed(purpose) => &tls.http2,
                _ => &tls.http1,
            };
            let name = tls.server_name.as_ref().or(self.server_name.as_ref());
            name.map(|name| (config.clone(), name.clone())).ok_or(Fault::Certificate(Flaw::Name))
        });
        let proxy_header =
            settings.proxy_protocol.map(|version| proxy_header::write(version, Some(client)));
        Ok(Target {
            address: self.address.to_socket_address().or(Err(Fault::Unreachable))?,
            tls: tls.transpose()?,
            proxy_header: proxy_header.unwrap_or_default(),
            connect_timeout: timeouts.connect,
            handshake_timeout: timeouts.handshake,
        })
    }
}

/// A receive is in flight on it, which will bring either its close or its next response.
struct Idle {
    stream: Stream,
    permit: Permit,
    since: Time,
    expires: Time,
}

enum Room {
    Idle(Link),
    New(Permit),
}

/// For a connection to come free, where `connect_timeout` is off.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

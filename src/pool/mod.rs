//! A shard's connections to one cluster's backends.

mod capacity;
mod host;
mod link;
mod multiplex;
mod patience;

pub use host::Host;
pub use link::Link;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use self::capacity::Capacity;
use crate::balance::Backend;
use crate::config::{ClusterProtocol, ProxyProtocol};
use crate::conn::tls::ClientConfigs;
use crate::http::HeadLimits;
use crate::id::BackendId;
use crate::runtime::{self, now, sleep_until};
use crate::time::Time;

pub struct Pool {
    shared: Rc<Shared>,
    hosts: RefCell<FxHashMap<BackendId, Rc<Host>>>,
    is_closed: Cell<bool>,
}

/// One shard's part of a cluster's settings.
#[derive(Clone)]
pub struct Settings {
    pub protocol: ClusterProtocol,
    pub tls: Option<ClientConfigs>,
    pub proxy_protocol: Option<ProxyProtocol>,
    /// Changes with the three above. Connections made under another are not reused.
    pub epoch: u32,
    pub limits: HeadLimits,
    pub idle_timeout: Option<Duration>,
    pub max_connections: usize,
    /// How many requests may wait for a connection to come free.
    pub max_waiting: usize,
}

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Request,
    /// A request that asks to switch protocols, which takes HTTP/1.1 whatever the cluster speaks.
    Upgrade,
    Tcp,
}

impl Pool {
    pub fn new(settings: Settings) -> Self {
        let shared = Shared {
            settings: RefCell::new(settings),
            capacity: Capacity::default(),
            resting: RefCell::default(),
            is_sweeping: Cell::new(false),
        };
        Self { shared: Rc::new(shared), hosts: RefCell::default(), is_closed: Cell::new(false) }
    }

    pub fn reconfigure(&self, settings: Settings) {
        self.shared.settings.replace(settings);
        self.shared.capacity.wake_first();
    }

    #[inline]
    pub fn host(&self, id: BackendId, backend: &Backend) -> Rc<Host> {
        let mut hosts = self.hosts.borrow_mut();
        Rc::clone(hosts.entry(id).or_insert_with(|| {
            let host = Host::new(backend, Rc::clone(&self.shared));
            if self.is_closed.get() {
                host.cut();
            }
            host
        }))
    }

    /// Ends a backend's open connections. True if it may have some, whose tasks have to look.
    pub fn cut(&self, id: BackendId) -> bool {
        let host = self.hosts.borrow_mut().remove(&id).inspect(|host| host.cut());
        host.is_some_and(|host| Rc::strong_count(&host) > 1)
    }

    /// How many requests have had to wait at `max_connections` since the last call.
    pub fn take_waits(&self) -> u64 {
        self.shared.capacity.take_waits()
    }

    /// Ends every connection, and opens no more.
    pub fn cut_all(&self) {
        self.is_closed.set(true);
        self.hosts.take().values().for_each(|host| host.cut());
    }

    /// Keeps no more connections to a backend that has left.
    pub fn forget(&self, id: BackendId) {
        if let Some(host) = self.hosts.borrow_mut().remove(&id) {
            host.retire();
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.hosts.get_mut().values().for_each(|host| host.retire());
    }
}

struct Shared {
    settings: RefCell<Settings>,
    capacity: Capacity,
    /// Every host that has idle connections, and some that lately had.
    resting: RefCell<Vec<Rc<Host>>>,
    is_sweeping: Cell<bool>,
}

impl Shared {
    /// Has a host's idle connections looked at until it has none.
    fn watch(self: &Rc<Self>, host: Rc<Host>) {
        self.resting.borrow_mut().push(host);
        if self.is_sweeping.replace(true) {
            return;
        }
        let shared = Rc::clone(self);
        runtime::spawn(async move {
            while !shared.resting.borrow().is_empty() {
                // All pools sweep at the same moments, so that an idle shard wakes once.
                let next = (now().as_nanos() + 1).next_multiple_of(SWEEP_NANOS);
                sleep_until(Time::from_nanos(next)).await;
                shared.resting.borrow_mut().retain(|host| host.sweep());
            }
            shared.is_sweeping.set(false);
        });
    }

    /// Closes one idle connection, to make room for another.
    fn evict(&self) -> bool {
        let mut resting = self.resting.borrow_mut();
        while let Some(host) = resting.last() {
            if host.close_oldest() {
                return true;
            }
            resting.pop();
        }
        false
    }
}

const SWEEP_NANOS: u64 = 500_000_000;

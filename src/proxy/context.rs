//! What the request path knows about its shard, its listener and its client.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::task::{Context, Poll, Waker};
use std::time::SystemTime;

use rand::rngs::SmallRng;

use super::log::Log;
use super::{Exchange, Plan, ShardCluster};
use crate::config;
use crate::conn::proxy_header::Addresses;
use crate::http::{Fields, Name};
use crate::id::Place;
use crate::metrics::{Counter, Recorder};
use crate::policy::rate_limit::Memo;
use crate::route::Matcher;
use crate::runtime::{self, Spares, now};
use crate::time::Time;

/// One for each shard, for as long as the process runs.
pub struct ShardContext {
    pub place: Place,
    pub recorder: RefCell<Recorder>,
    pub rng: RefCell<SmallRng>,
    pub open_connections: Cell<usize>,
    pub(super) log: RefCell<Log>,
    spare_exchanges: RefCell<Spares<Box<Exchange>>>,
    /// The clusters that have something to report, or something to time.
    active: RefCell<Vec<Rc<ShardCluster>>>,
    /// Those that only have budgets to age, which takes far fewer ticks.
    cooling: RefCell<Vec<Rc<ShardCluster>>>,
    ticker: RefCell<Option<Waker>>,
    /// The text of the `Date` field, and when it goes out of date.
    date: RefCell<(String, Time)>,
}

impl ShardContext {
    /// `log` takes batches of whole lines for the access log.
    pub fn new(place: Place, log: SyncSender<Vec<u8>>) -> &'static Self {
        Box::leak(Box::new(Self {
            place,
            recorder: RefCell::default(),
            rng: RefCell::new(rand::make_rng()),
            open_connections: Cell::new(0),
            log: RefCell::new(Log::new(log)),
            spare_exchanges: RefCell::default(),
            active: RefCell::default(),
            cooling: RefCell::default(),
            ticker: RefCell::default(),
            date: RefCell::default(),
        }))
    }

    #[inline]
    pub fn count(&self, counter: Counter, amount: u64) {
        self.recorder.borrow_mut().add(counter, amount);
    }

    /// Memory for one exchange, with whatever the last one left in it.
    #[inline]
    pub fn take_exchange(&self) -> Box<Exchange> {
        self.spare_exchanges.borrow_mut().take().unwrap_or_default()
    }

    #[inline]
    pub fn give_exchange(&self, exchange: Box<Exchange>) {
        if exchange.is_worth_keeping() {
            self.spare_exchanges.borrow_mut().give(exchange, MAX_SPARE_EXCHANGES);
        }
    }

    /// As [`runtime::trim_spares`].
    pub fn trim_spares(&self) {
        self.spare_exchanges.borrow_mut().trim(drop);
    }

    /// Ready when there is a reason to tick.
    pub fn poll_active(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.active.borrow().is_empty() && self.log.borrow().is_empty() {
            runtime::remember(&mut self.ticker.borrow_mut(), cx.waker());
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    pub fn any_cooling(&self) -> bool {
        !self.cooling.borrow().is_empty()
    }

    pub fn revisit_cooling(&self) {
        self.cooling.take().into_iter().for_each(ShardCluster::revisit);
    }

    pub(super) fn let_cool(&self, cluster: Rc<ShardCluster>) {
        self.cooling.borrow_mut().push(cluster);
    }

    pub fn take_active(&self) -> Vec<Rc<ShardCluster>> {
        self.active.take()
    }

    pub fn flush_log(&self) {
        let dropped = self.log.borrow_mut().flush();
        self.count(Counter::LogLinesDropped, dropped);
    }

    pub(super) fn activate(&self, cluster: Rc<ShardCluster>) {
        self.active.borrow_mut().push(cluster);
        self.wake_ticker();
    }

    #[inline]
    pub(super) fn wake_ticker(&self) {
        self.ticker.take().into_iter().for_each(Waker::wake);
    }

    #[inline]
    pub(super) fn add_date(&self, fields: &mut Fields) {
        if fields.contains(Name::Date) {
            return;
        }
        let (text, expires) = &mut *self.date.borrow_mut();
        if now() >= *expires {
            *text = httpdate::fmt_http_date(SystemTime::now());
            *expires = now() + std::time::Duration::from_millis(250);
        }
        fields.add(Name::Date, text.as_bytes());
    }
}

/// A plan with this shard's state for it. An exchange keeps the one that it began under.
pub struct Routing {
    pub plan: Arc<Plan>,
    /// In the plan's order.
    pub clusters: Vec<Rc<ShardCluster>>,
    pub(super) matcher: RefCell<Matcher>,
    /// For each route's rate limit.
    pub(super) memos: RefCell<Vec<Memo>>,
}

impl Routing {
    pub fn new(plan: Arc<Plan>, clusters: Vec<Rc<ShardCluster>>) -> Rc<Self> {
        let matcher = RefCell::new(Matcher::new(Arc::clone(&plan.router)));
        let memos = RefCell::new(vec![Memo::default(); plan.routes.len()]);
        Rc::new(Self { plan, clusters, matcher, memos })
    }
}

/// A listener as its connections see it, through any number of reloads.
pub struct Entrance {
    pub context: &'static ShardContext,
    /// With the listener's index in that plan.
    current: RefCell<(Rc<Routing>, usize)>,
    /// Connections are to end as soon as they politely can.
    pub is_closing: Cell<bool>,
    /// When idle connections are closed.
    pub last_call: Cell<Time>,
}

impl Entrance {
    pub fn new(context: &'static ShardContext, routing: Rc<Routing>, index: usize) -> Rc<Self> {
        let current = RefCell::new((routing, index));
        Rc::new(Self {
            context,
            current,
            is_closing: Cell::new(false),
            last_call: Cell::new(Time::NEVER),
        })
    }

    pub fn reconfigure(&self, routing: Rc<Routing>, index: usize) {
        self.current.replace((routing, index));
    }

    #[inline]
    pub fn routing(&self) -> (Rc<Routing>, usize) {
        self.current.borrow().clone()
    }

    #[inline]
    pub fn setting<T>(&self, read: impl FnOnce(&config::Listener) -> T) -> T {
        let (routing, index) = &*self.current.borrow();
        read(&routing.plan.config.listeners[*index])
    }
}

/// One client connection.
#[derive(Clone)]
pub struct Client {
    pub entrance: Rc<Entrance>,
    /// From the PROXY header, where there was one.
    pub addresses: Addresses,
    pub is_tls: bool,
    /// The name in its TLS hello.
    pub server_name: Option<Box<str>>,
}

const MAX_SPARE_EXCHANGES: usize = 4096;

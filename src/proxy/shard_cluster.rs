//! A cluster on one shard: the core's decisions, joined to the pool and to the tasks that wait.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use rustc_hash::FxHashMap;

use super::{ClusterPlan, ShardContext};
use crate::cluster::{Local, Notice, Report, View};
use crate::conn::Side;
use crate::id::{ClusterId, RouteId};
use crate::pool::Pool;
use crate::runtime::{self, now};

pub struct ShardCluster {
    pub id: ClusterId,
    pub pool: Pool,
    pub(super) context: &'static ShardContext,
    local: RefCell<Local>,
    /// The calls that wait for their turn, by token.
    pub(super) waiting: RefCell<FxHashMap<u32, Waker>>,
    next_token: Cell<u32>,
    /// Whether the context lists it for the next tick.
    is_active: Cell<bool>,
    /// The same, for the budget's next step.
    is_cooling: Cell<bool>,
    buffered: Cell<usize>,
    max_buffered: Cell<usize>,
}

impl ShardCluster {
    pub fn new(plan: &ClusterPlan, context: &'static ShardContext) -> Rc<Self> {
        Rc::new(Self {
            id: plan.id,
            pool: Pool::new(plan.pool.clone()),
            context,
            local: RefCell::new(Local::new(Arc::clone(&plan.setup), context.place, now())),
            waiting: RefCell::default(),
            next_token: Cell::new(0),
            is_active: Cell::new(false),
            is_cooling: Cell::new(false),
            buffered: Cell::new(0),
            max_buffered: Cell::new(plan.max_buffered),
        })
    }

    pub fn reconfigure(self: &Rc<Self>, plan: &ClusterPlan) {
        self.pool.reconfigure(plan.pool.clone());
        self.max_buffered.set(plan.max_buffered);
        self.decide(|local| local.reconfigure(Arc::clone(&plan.setup)));
    }

    pub fn apply(self: &Rc<Self>, view: &View) {
        self.decide(|local| local.apply(view, now()));
    }

    pub fn tick(self: &Rc<Self>) -> Option<Report> {
        self.is_active.set(false);
        let report = self.decide(|local| local.report(now()));
        if self.ask(|local| local.is_cooling()) && !self.is_cooling.replace(true) {
            self.context.let_cool(Rc::clone(self));
        }
        report
    }

    /// Has the next tick cover a cluster that was left to cool.
    pub(super) fn revisit(self: Rc<Self>) {
        self.is_cooling.set(false);
        if !self.is_active.replace(true) {
            self.context.activate(self);
        }
    }

    /// Calls the core, then acts on whatever it has to say.
    #[inline]
    pub(super) fn decide<T>(self: &Rc<Self>, action: impl FnOnce(&mut Local) -> T) -> T {
        let mut local = self.local.borrow_mut();
        let result = action(&mut local);
        while let Some(notice) = local.pop_notice() {
            self.heed(notice);
        }
        if !self.is_active.get() && local.wants_tick() {
            self.is_active.set(true);
            self.context.activate(Rc::clone(self));
        }
        result
    }

    /// Calls the core about something that gives it nothing to say yet.
    #[inline]
    pub(super) fn ask<T>(&self, action: impl FnOnce(&mut Local) -> T) -> T {
        action(&mut self.local.borrow_mut())
    }

    pub(super) fn has_backend(&self, route: RouteId) -> bool {
        self.ask(|local| local.usable(Some(route)) > 0)
    }

    #[inline]
    pub(super) fn take_token(&self) -> u32 {
        self.next_token.replace(self.next_token.get().wrapping_add(1))
    }

    #[inline]
    pub(super) fn is_short_of_memory(&self) -> bool {
        self.buffered.get() > self.max_buffered.get()
    }

    fn heed(&self, notice: Notice) {
        match notice {
            Notice::Wake(token) => {
                self.waiting.borrow_mut().remove(&token).into_iter().for_each(Waker::wake)
            }
            Notice::Cut(backend) => {
                if self.pool.cut(backend) {
                    runtime::wake_all();
                }
            }
            Notice::Gone(backend) => self.pool.forget(backend),
        }
    }
}

/// One exchange's part of its cluster's buffered bytes. Past the cluster's cap, exchanges read in
/// the smallest steps and keep nothing for a retry, so a cluster that hangs leaves memory to others.
pub(super) struct Charge<'a> {
    cluster: &'a ShardCluster,
    bytes: usize,
    is_frugal: bool,
}

impl<'a> Charge<'a> {
    #[inline]
    pub(super) fn new(cluster: &'a ShardCluster) -> Self {
        Self { cluster, bytes: 0, is_frugal: false }
    }

    pub(super) fn update(&mut self, kept: usize, client: &mut impl Side, backend: &mut impl Side) {
        self.set(kept + client.buffered() + backend.buffered());
        self.set_frugal(self.cluster.is_short_of_memory(), client, backend);
    }

    /// The connections outlive the exchange.
    #[inline]
    pub(super) fn relax(&mut self, client: &mut impl Side, backend: &mut impl Side) {
        self.set_frugal(false, client, backend);
    }

    #[inline]
    fn set_frugal(&mut self, is_frugal: bool, client: &mut impl Side, backend: &mut impl Side) {
        if std::mem::replace(&mut self.is_frugal, is_frugal) != is_frugal {
            client.set_frugal(is_frugal);
            backend.set_frugal(is_frugal);
        }
    }

    #[inline]
    fn set(&mut self, bytes: usize) {
        let total = &self.cluster.buffered;
        total.set(total.get() + bytes - std::mem::replace(&mut self.bytes, bytes));
    }
}

impl Drop for Charge<'_> {
    #[inline]
    fn drop(&mut self) {
        self.set(0);
    }
}

//! Carries out control's commands.

use std::collections::HashMap;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::sync::oneshot;

use super::accept::Acceptor;
use super::spread::{Spread, Traveller};
use super::{Command, ListenSocket, Plan};
use crate::cluster::View;
use crate::config::ListenerProtocol;
use crate::id::ClusterId;
use crate::metrics::Counter;
use crate::probe::Check;
use crate::proxy::{Entrance, Routing, ShardCluster, ShardContext};
use crate::runtime::{self, Receiver, now, sleep_until};
use crate::time::Time;

pub(super) struct Shard {
    context: &'static ShardContext,
    spread: &'static Spread,
    clusters: FxHashMap<ClusterId, Rc<ShardCluster>>,
    /// For clusters that the next plan will bring.
    early_views: Vec<(ClusterId, View)>,
    /// By the listener's name.
    entrances: HashMap<String, Rc<Entrance>>,
    /// Those of earlier plans, which last as long as their connections.
    retired: Vec<Weak<Entrance>>,
    acceptors: Vec<Rc<Acceptor>>,
    is_closing: bool,
}

impl Shard {
    pub(super) fn new(context: &'static ShardContext, spread: &'static Spread) -> Self {
        Self {
            context,
            spread,
            clusters: FxHashMap::default(),
            early_views: Vec::new(),
            entrances: HashMap::new(),
            retired: Vec::new(),
            acceptors: Vec::new(),
            is_closing: false,
        }
    }

    pub(super) async fn obey(
        mut self,
        mut commands: Receiver<Command>,
        mut door: Receiver<Box<Traveller>>,
    ) {
        loop {
            let command = poll_fn(|cx| {
                while let Poll::Ready(traveller) = door.poll_receive(cx) {
                    match self.entrances.get(&traveller.listener) {
                        Some(entrance) => traveller.arrive(Rc::clone(entrance)),
                        None => self.spread.send_home(traveller),
                    }
                }
                commands.poll_receive(cx)
            })
            .await;
            if catch_unwind(AssertUnwindSafe(|| self.carry_out(command))).is_err() {
                self.context.count(Counter::Panics, 1);
            }
        }
    }

    /// A reply that nobody waits for any more is dropped.
    fn carry_out(&mut self, command: Command) {
        match command {
            Command::Configure { plan, sockets, reply } => {
                self.configure(plan, sockets);
                let _ = reply.send(());
            }
            Command::Views(views) => self.apply(views),
            Command::Checks(checks) => checks.into_iter().for_each(Check::start),
            Command::Collect(reply) => {
                self.context.count(Counter::Panics, runtime::take_panics());
                let waits = self.clusters.values().map(|cluster| cluster.pool.take_waits()).sum();
                self.context.count(Counter::BackendConnectionWaits, waits);
                let _ = reply.send(self.context.recorder.borrow_mut().take());
            }
            Command::Closing => {
                self.is_closing = true;
                self.entrances.values().for_each(|entrance| entrance.is_closing.set(true));
            }
            Command::Stop { idle_grace, deadline, reply } => self.stop(idle_grace, deadline, reply),
        }
    }

    fn configure(&mut self, plan: Arc<Plan>, sockets: Vec<ListenSocket>) {
        runtime::allow_buffer_memory(plan.config.runtime.buffer_memory.get() as usize);
        let mut before = std::mem::take(&mut self.clusters);
        let clusters: Vec<_> = (plan.clusters.iter())
            .map(|cluster| match before.remove(&cluster.id) {
                Some(known) => {
                    known.reconfigure(cluster);
                    known
                }
                None => ShardCluster::new(cluster, self.context),
            })
            .collect();
        self.clusters.extend(clusters.iter().map(|cluster| (cluster.id, Rc::clone(cluster))));
        let early_views = std::mem::take(&mut self.early_views);
        self.apply(early_views);
        self.early_views.clear();

        let routing = Routing::new(plan, clusters);
        let entrances = self.update_entrances(&routing);
        let mut before = std::mem::take(&mut self.acceptors);
        for socket in sockets {
            let entrance = Rc::clone(&entrances[socket.listener]);
            let is_http = entrance.setting(|it| it.protocol == ListenerProtocol::Http);
            runtime::Listener::await_first_bytes(&socket.fd, is_http);
            self.acceptors.push(match before.iter().position(|known| known.has(&socket)) {
                Some(known) => before.swap_remove(known).lead_to(entrance),
                None => Acceptor::start(socket, entrance, self.spread),
            });
        }
        before.iter().for_each(|acceptor| acceptor.stop());
    }

    /// Gives them in the plan's order. The connections of a listener that is gone finish under the
    /// plan that they have.
    fn update_entrances(&mut self, routing: &Rc<Routing>) -> Vec<Rc<Entrance>> {
        let mut before = std::mem::take(&mut self.entrances);
        let mut entrances = Vec::new();
        for (index, listener) in routing.plan.config.listeners.iter().enumerate() {
            let is_same =
                |known: &Rc<Entrance>| known.setting(|it| it.protocol) == listener.protocol;
            let known = before
                .get(&listener.name)
                .is_some_and(is_same)
                .then(|| before.remove(&listener.name));
            let entrance = known
                .flatten()
                .unwrap_or_else(|| Entrance::new(self.context, Rc::clone(routing), index));
            entrance.reconfigure(Rc::clone(routing), index);
            entrance.is_closing.set(self.is_closing);
            self.entrances.insert(listener.name.clone(), Rc::clone(&entrance));
            entrances.push(entrance);
        }
        self.retired.retain(|entrance| entrance.strong_count() > 0);
        for entrance in before.values() {
            entrance.is_closing.set(true);
            self.retired.push(Rc::downgrade(entrance));
        }
        entrances
    }

    fn apply(&mut self, views: Vec<(ClusterId, View)>) {
        for (id, view) in views {
            match self.clusters.get(&id) {
                Some(cluster) => cluster.apply(&view),
                None => self.early_views.push((id, view)),
            }
        }
    }

    fn stop(&mut self, idle_grace: Duration, deadline: Time, reply: oneshot::Sender<usize>) {
        let retired = self.retired.iter().filter_map(Weak::upgrade);
        let entrances: Vec<_> = retired.chain(self.entrances.values().cloned()).collect();
        for entrance in &entrances {
            entrance.is_closing.set(true);
            entrance.last_call.set(now() + idle_grace);
        }
        let acceptors = std::mem::take(&mut self.acceptors);
        acceptors.iter().for_each(|acceptor| acceptor.stop());
        runtime::wake_all();

        let context = self.context;
        runtime::spawn(async move {
            let is_accepting = || acceptors.iter().any(|acceptor| acceptor.is_running());
            let wait_until = async |deadline: Time| {
                while (context.open_connections.get() > 0 || is_accepting()) && now() < deadline {
                    sleep_until(deadline.min(now() + STOP_CHECK)).await;
                }
            };
            wait_until(deadline).await;
            let cut = context.open_connections.get();
            for entrance in &entrances {
                entrance.last_call.set(now());
                entrance.routing().0.clusters.iter().for_each(|cluster| cluster.pool.cut_all());
            }
            runtime::wake_all();
            wait_until(now() + LAST_WORDS).await;
            context.flush_log();
            // The closes of this turn have yet to be submitted.
            sleep_until(now() + Duration::from_nanos(1)).await;
            let _ = reply.send(cut);
        });
    }
}

const STOP_CHECK: Duration = Duration::from_millis(10);
/// For exchanges that were cut to tell their clients.
const LAST_WORDS: Duration = Duration::from_millis(100);

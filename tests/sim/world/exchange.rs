//! The request path: what the proxy does between the cluster's decisions.

use std::time::Duration;

use rand::RngExt;
use shardgate::cluster::{Ask, Attempt, Call, Outcome, Step, Verdict};
use shardgate::id::{BackendId, RouteId};
use shardgate::time::Time;

use super::traffic::Shape;
use super::{Backend, End, Happening, Record, Where, World};

pub(super) struct Exchange {
    place: Where,
    traffic: usize,
    connection: u32,
    call: Option<Call>,
    deadline: Time,
    lag: Duration,
    /// Each with its number and its backend.
    running: Vec<(u32, usize, Attempt)>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum What {
    Begin,
    Wake,
    Hedge { beside: u32 },
    Uploaded { attempt: u32 },
    Answer { attempt: u32, outcome: Outcome, work: f64 },
    HangUp,
}

impl World {
    pub(super) fn open_exchange(&mut self, index: usize, connection: u32, place: Where) {
        let (id, traffic) = (self.records.len(), &self.traffic[index]);
        self.records.push(Record {
            at: super::seconds(self.now),
            latency: 0.0,
            work: 0.0,
            end: End::UnderWay,
            route: traffic.route,
            criticality: traffic.criticality,
            client: self.rng.random_range(traffic.clients.clone()),
            key: (traffic.keys > 0).then(|| self.rng.random_range(0..traffic.keys)),
            attempts: 0,
            backend: None,
        });
        self.exchanges.push(Some(Box::new(Exchange {
            place,
            traffic: index,
            connection,
            call: None,
            deadline: self.now.after(Duration::try_from_secs_f64(traffic.timeout).ok()),
            lag: Duration::ZERO,
            running: Vec::new(),
        })));
        self.under_way += 1;
        if let Ok(patience) = Duration::try_from_secs_f64(traffic.patience) {
            self.schedule(self.now + patience, Happening::Request { id, what: What::HangUp });
        }
        self.reach_shard(id, What::Begin);
    }

    /// Something comes in over the network, and waits its turn on the shard's core.
    pub(super) fn reach_shard(&mut self, id: usize, what: What) {
        let (wait, last_wait) = (self.wait_for_core(), self.wait_for_core());
        let Some(exchange) = &mut self.exchanges[id] else { return };
        let shard = &mut self.balancers[exchange.place.balancer].shards[exchange.place.shard];
        let arrives = self.now + NETWORK;
        let at = if shard.busy_until > arrives { shard.busy_until } else { arrives + wait };
        shard.busy_until = at + Duration::from_secs_f64(self.request_cost / 2.0);
        // A shard takes the lesser of two delays for its lag.
        exchange.lag = (at - arrives).min(if wait.is_zero() { Duration::MAX } else { last_wait });
        self.schedule(at, Happening::Request { id, what });
    }

    pub(super) fn cut(&mut self, place: Where, backend: BackendId) {
        let here =
            |it: &Exchange| (it.place.balancer, it.place.shard) == (place.balancer, place.shard);
        let mut cut = Vec::new();
        for (id, exchange) in self.exchanges.iter().enumerate() {
            let running = exchange.iter().filter(|it| here(it)).flat_map(|it| &it.running);
            cut.extend(running.filter(|run| run.2.backend() == backend).map(|run| (id, run.0)));
        }
        for (id, attempt) in cut {
            self.reach_shard(id, What::Answer { attempt, outcome: Outcome::Reset, work: 0.0 });
        }
    }

    pub(super) fn advance(&mut self, id: usize, what: What) {
        let Some(mut exchange) = self.exchanges[id].take() else { return };
        let place = exchange.place;
        let mut call = exchange.call.take().unwrap_or_else(|| self.begin(id, &exchange));
        let local = &mut self.balancers[place.balancer].shards[place.shard].local;
        let mut started = None;
        let mut uploaded = None;
        let mut end = None;
        let mut wants_step = false;
        match what {
            What::Begin | What::Wake => wants_step = exchange.running.is_empty(),
            What::HangUp => end = Some(End::HungUp),
            What::Hedge { beside } if exchange.running.iter().any(|run| run.0 == beside) => {
                started = local.hedge(&mut call, self.now, &mut self.rng);
            }
            What::Hedge { .. } => {}
            What::Uploaded { attempt } => {
                if let Some(run) = exchange.running.iter_mut().find(|run| run.0 == attempt) {
                    local.sent(&mut run.2, self.now);
                    uploaded = Some((run.1, attempt));
                }
            }
            What::Answer { attempt, outcome, work } => {
                if let Some(index) = exchange.running.iter().position(|run| run.0 == attempt) {
                    let (_, backend, mut attempt) = exchange.running.swap_remove(index);
                    let verdict = local.settle(
                        &mut call,
                        &mut attempt,
                        outcome,
                        true,
                        self.now,
                        &mut self.rng,
                    );
                    local.release(attempt, None, self.now);
                    wants_step = verdict == Verdict::Retry;
                    end = (verdict == Verdict::Final).then_some(End::Answered(outcome));
                    (self.records[id].backend, self.records[id].work) = (Some(backend), work);
                }
            }
        }
        let mut wakes_at = Time::NEVER;
        if wants_step {
            match local.next(&mut call, self.now, &mut self.rng) {
                Step::Send(attempt) => started = Some(attempt),
                Step::Wait { until } => wakes_at = until,
                Step::Refuse(refusal) => end = Some(End::Refused(refusal)),
            }
        }

        let hedges_at = local.hedge_at(&call);
        exchange.call = Some(call);
        self.exchanges[id] = Some(exchange);
        if let Some(attempt) = started {
            self.start(id, attempt, hedges_at);
        }
        if let Some((backend, attempt)) = uploaded {
            self.send_to_backend(backend, id, attempt);
        }
        self.remind(id, wakes_at, What::Wake);
        if let Some(end) = end {
            self.close(id, end);
        }
        self.attend(place);
    }

    fn begin(&mut self, id: usize, exchange: &Exchange) -> Call {
        let (record, idempotent) = (self.records[id], self.traffic[exchange.traffic].idempotent);
        let ask = Ask {
            criticality: record.criticality,
            deadline: exchange.deadline,
            idempotent,
            safe: idempotent,
            has_body: self.traffic[exchange.traffic].upload.is_some(),
            hash: record.key.map(|key| xxhash_rust::xxh3::xxh3_64(&key.to_le_bytes())),
            client: record.client,
            lag: exchange.lag,
            ..Ask::new(Some(RouteId(record.route as u32)), id as u32)
        };
        let now = self.now;
        self.shard(exchange.place).local.begin(ask, now)
    }

    fn start(&mut self, id: usize, attempt: Attempt, hedges_at: Option<Time>) {
        let exchange = self.exchanges[id].as_mut().unwrap();
        let local = &self.balancers[exchange.place.balancer].shards[exchange.place.shard].local;
        let backend = Backend::index_of(&local.backend(attempt.backend()).unwrap().address);
        let (number, times_out) =
            (self.records[id].attempts, attempt.deadline().min(exchange.deadline));
        let upload = self.traffic[exchange.traffic].upload;
        self.records[id].attempts += 1;
        exchange.running.push((number, backend, attempt));

        let timeout = What::Answer { attempt: number, outcome: Outcome::TimedOut, work: 0.0 };
        self.remind(id, times_out, timeout);
        self.remind(id, hedges_at.unwrap_or(Time::NEVER), What::Hedge { beside: number });
        let Some(upload) = upload else { return self.send_to_backend(backend, id, number) };
        let ends = self.now.after(Duration::try_from_secs_f64(upload).ok());
        self.remind(id, ends, What::Uploaded { attempt: number });
    }

    fn remind(&mut self, id: usize, at: Time, what: What) {
        if at != Time::NEVER {
            self.schedule(at, Happening::Request { id, what });
        }
    }

    fn close(&mut self, id: usize, end: End) {
        let (exchange, now) = (self.exchanges[id].take().unwrap(), self.now);
        let local = &mut self.shard(exchange.place).local;
        local.end(exchange.call.unwrap(), now);
        exchange.running.into_iter().for_each(|(.., loser)| local.release(loser, None, now));

        self.under_way -= 1;
        self.records[id].end = end;
        self.records[id].latency = self.seconds() - self.records[id].at;
        if matches!(self.traffic[exchange.traffic].shape, Shape::Closed { .. }) {
            let pause = if matches!(end, End::Refused(_)) { 0.005 } else { 0.0 };
            self.send_again(exchange.traffic, exchange.connection, pause);
        }
    }
}

const NETWORK: Duration = Duration::from_micros(100);

//! Clients.

use std::ops::Range;
use std::time::Duration;

use rand::RngExt;
use shardgate::http::Criticality;

use super::{Happening, Where, World, time};

#[derive(Clone, Debug)]
pub struct Traffic {
    pub during: Range<f64>,
    pub shape: Shape,
    /// Its position in the configuration.
    pub route: usize,
    pub criticality: Criticality,
    pub idempotent: bool,
    /// How long its body takes to come, if it has one.
    pub upload: Option<f64>,
    /// After this long the client hangs up.
    pub patience: f64,
    /// The route's timeout.
    pub timeout: f64,
    /// Each request comes from one of these clients.
    pub clients: Range<u32>,
    /// Each request has one of this many hash keys, if any.
    pub keys: u64,
    pub spread: Spread,
    /// Without one, each request goes to a random balancer.
    pub balancer: Option<usize>,
}

impl Traffic {
    pub fn poisson(rate: f64, during: Range<f64>) -> Self {
        Self {
            during,
            shape: Shape::Poisson { rate },
            route: 0,
            criticality: Criticality::Normal,
            idempotent: true,
            upload: None,
            patience: f64::INFINITY,
            timeout: f64::INFINITY,
            clients: 0..1,
            keys: 0,
            spread: Spread::Even,
            balancer: None,
        }
    }

    /// Each connection sends its next request as soon as it has an answer.
    pub fn closed_loop(connections: u32, during: Range<f64>) -> Self {
        Self { shape: Shape::Closed { connections }, ..Self::poisson(0.0, during) }
    }

    pub fn burst(requests: u32, at: f64) -> Self {
        Self::closed_loop(requests, at..at)
    }

    pub fn of(self, criticality: Criticality) -> Self {
        Self { criticality, ..self }
    }

    pub fn posts(self) -> Self {
        Self { idempotent: false, ..self }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Poisson { rate: f64 },
    Closed { connections: u32 },
}

/// How requests fall on the shards.
#[derive(Clone, Copy, Debug)]
pub enum Spread {
    Even,
    OneShard,
    /// All on one shard, and on the next after this long.
    Wandering(f64),
}

impl World {
    pub fn offer(&mut self, traffic: Traffic) {
        let (index, start, shape) = (self.traffic.len(), time(traffic.during.start), traffic.shape);
        let first_requests = match shape {
            Shape::Poisson { rate } => u32::from(rate > 0.0 && !traffic.during.is_empty()),
            Shape::Closed { connections } => connections,
        };
        self.traffic.push(traffic);
        for client in 0..first_requests {
            self.schedule(start, Happening::Arrival { traffic: index, client });
        }
    }

    pub(super) fn arrive(&mut self, index: usize, connection: u32) {
        let (traffic, shards) = (&self.traffic[index], self.layout.shards);
        let shard = match (traffic.spread, traffic.shape) {
            (Spread::OneShard, _) => 0,
            (Spread::Wandering(period), _) => (self.seconds() / period) as usize % shards,
            (Spread::Even, Shape::Closed { .. }) => connection as usize % shards,
            (Spread::Even, Shape::Poisson { .. }) => self.rng.random_range(0..shards),
        };
        let balancer =
            traffic.balancer.unwrap_or_else(|| self.rng.random_range(0..self.layout.balancers));
        if let Shape::Poisson { rate } = traffic.shape {
            let gap = -(1.0 - self.rng.random::<f64>()).ln() / rate;
            self.send_again(index, connection, gap);
        }
        self.open_exchange(index, connection, Where { balancer, shard });
    }

    pub(super) fn send_again(&mut self, traffic: usize, client: u32, gap: f64) {
        if self.seconds() + gap < self.traffic[traffic].during.end {
            let at = self.now + Duration::from_secs_f64(gap);
            let is_closed = matches!(self.traffic[traffic].shape, Shape::Closed { .. });
            let at = if is_closed { at + self.wait_for_core() } else { at };
            self.schedule(at, Happening::Arrival { traffic, client });
        }
    }
}

//! A backend: some workers behind a queue.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use rand::RngExt;
use shardgate::balance::{Address, Endpoint};
use shardgate::cluster::Outcome;

use super::exchange::What;
use super::{Happening, World};

pub struct Backend {
    pub behaviour: Behaviour,
    pub endpoint: Endpoint,
    pub attempts: u64,
    /// Queued or being worked on, whether or not anyone still waits for it.
    pub in_flight: usize,
    pub peak_in_flight: usize,
    busy: usize,
    queue: VecDeque<Job>,
}

impl Backend {
    pub(super) fn new(index: usize) -> Self {
        Self {
            behaviour: Behaviour::taking(0.010),
            endpoint: Endpoint::new(SocketAddr::from(([10, 0, 0, 1], index as u16 + 1))),
            attempts: 0,
            in_flight: 0,
            peak_in_flight: 0,
            busy: 0,
            queue: VecDeque::new(),
        }
    }

    pub(super) fn index_of(address: &Address) -> usize {
        let Address::Ip(address) = address else { panic!("not a simulated backend") };
        usize::from(address.port()) - 1
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Behaviour {
    /// The mean time that a request takes a worker.
    pub latency: f64,
    /// Of the logarithm of that time.
    pub sigma: f64,
    pub workers: usize,
    /// Requests beyond `workers` slow all down, as on a CPU, rather than queue.
    pub shares_workers: bool,
    pub slow_share: f64,
    pub slow_latency: f64,
    /// The slow requests are long polls, which take no worker.
    pub slow_are_polls: bool,
    /// These get `failure` at once.
    pub failing_share: f64,
    pub failure: Outcome,
    /// Only requests of this route fail.
    pub failing_route: Option<usize>,
    /// Only requests of this client fail.
    pub failing_client: Option<u32>,
    /// It answers nothing before this time.
    pub frozen_until: f64,
    /// It refuses connections.
    pub down: bool,
    /// It fails health checks.
    pub unready: bool,
}

impl Behaviour {
    pub const fn taking(latency: f64) -> Self {
        Self {
            latency,
            sigma: 0.01,
            workers: usize::MAX,
            shares_workers: false,
            slow_share: 0.0,
            slow_latency: 0.0,
            slow_are_polls: false,
            failing_share: 0.0,
            failure: Outcome::status(503),
            failing_route: None,
            failing_client: None,
            frozen_until: 0.0,
            down: false,
            unready: false,
        }
    }

    pub const fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    pub const fn sigma(self, sigma: f64) -> Self {
        Self { sigma, ..self }
    }

    pub const fn slow(self, slow_share: f64, slow_latency: f64) -> Self {
        Self { slow_share, slow_latency, ..self }
    }

    pub const fn polls(self, share: f64, latency: f64) -> Self {
        Self { slow_are_polls: true, ..self.slow(share, latency) }
    }

    pub const fn failing(self, failing_share: f64) -> Self {
        Self { failing_share, ..self }
    }

    /// Requests per second.
    pub fn capacity(&self) -> f64 {
        let slow = if self.slow_are_polls { 0.0 } else { self.slow_latency };
        self.workers as f64 / (self.latency + self.slow_share * (slow - self.latency))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Job {
    request: usize,
    attempt: u32,
    work: f64,
    takes_worker: bool,
}

impl World {
    pub(super) fn send_to_backend(&mut self, index: usize, request: usize, attempt: u32) {
        let (backend, record) = (&mut self.backends[index], &self.records[request]);
        let behaviour = backend.behaviour;
        let fails = behaviour.failing_route.is_none_or(|route| route == record.route)
            && behaviour.failing_client.is_none_or(|client| client == record.client)
            && self.rng.random_bool(behaviour.failing_share);
        backend.attempts += u64::from(!behaviour.down);
        if behaviour.down || fails {
            let outcome = if behaviour.down { Outcome::ConnectFailed } else { behaviour.failure };
            return self.reach_shard(request, What::Answer { attempt, outcome, work: 0.0 });
        }

        let is_slow = self.rng.random_bool(behaviour.slow_share);
        let mean = if is_slow { behaviour.slow_latency } else { behaviour.latency };
        let (radius, angle) = (1.0 - self.rng.random::<f64>(), self.rng.random::<f64>());
        let normal = (-2.0 * radius.ln()).sqrt() * (std::f64::consts::TAU * angle).cos();
        let work = mean * (behaviour.sigma * normal - behaviour.sigma.powi(2) / 2.0).exp();
        let job =
            Job { request, attempt, work, takes_worker: !(is_slow && behaviour.slow_are_polls) };

        backend.in_flight += 1;
        backend.peak_in_flight = backend.peak_in_flight.max(backend.in_flight);
        if job.takes_worker && !behaviour.shares_workers && backend.busy >= behaviour.workers {
            backend.queue.push_back(job);
        } else {
            self.start_work(index, job);
        }
    }

    pub(super) fn work_done(&mut self, index: usize, job: Job) {
        let thaws = super::time(self.backends[index].behaviour.frozen_until);
        if self.now < thaws {
            return self.schedule(thaws, Happening::WorkDone { backend: index, job });
        }
        let backend = &mut self.backends[index];
        backend.in_flight -= 1;
        backend.busy -= usize::from(job.takes_worker);
        if backend.busy < backend.behaviour.workers
            && let Some(next) = backend.queue.pop_front()
        {
            self.start_work(index, next);
        }
        let work = if job.takes_worker { job.work } else { 0.0 };
        let answer = What::Answer { attempt: job.attempt, outcome: Outcome::status(200), work };
        self.reach_shard(job.request, answer);
    }

    fn start_work(&mut self, index: usize, job: Job) {
        let backend = &mut self.backends[index];
        backend.busy += usize::from(job.takes_worker);
        let crowding = (backend.busy as f64 / backend.behaviour.workers as f64).max(1.0);
        let done = self.now + Duration::from_secs_f64(job.work * crowding);
        let done = done + self.wait_for_core();
        self.schedule(done, Happening::WorkDone { backend: index, job });
    }
}

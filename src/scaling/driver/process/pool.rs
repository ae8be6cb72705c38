//! Which instances there are, and which to start or stop.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::link::{Link, free_port};
use super::recipe::Recipe;
use super::{Bequeathed, Processes, watch};
use crate::autoscale::Lapse;
use crate::balance::Endpoint;
use crate::event::{Event, Severity};
use crate::scaling::Post;

pub(super) struct Pool {
    pub(super) recipe: Arc<Recipe>,
    pub(super) post: Post,
    pub(super) desired: u32,
    /// Oldest first.
    pub(super) instances: Vec<Instance>,
    /// Nothing is started any more, and the balancer is told nothing.
    pub(super) is_closed: bool,
    began: Instant,
    /// Instances lost in a row, and when the last was.
    losses: Option<(u32, Instant)>,
    resume_at: Instant,
    /// Until when the first ready instances wait for the others before they join the cluster.
    gather_until: Option<Instant>,
}

impl Pool {
    pub(super) fn new(recipe: Recipe, post: Post, desired: u32) -> Self {
        let (recipe, now) = (Arc::new(recipe), Instant::now());
        Self {
            recipe,
            post,
            desired,
            instances: Vec::new(),
            is_closed: false,
            began: now,
            losses: None,
            resume_at: now,
            gather_until: None,
        }
    }

    /// One that has ended in the meantime is simply started anew.
    pub(super) fn adopt(&mut self, inherited: Vec<Bequeathed>, owner: &Processes) {
        for Bequeathed { name, port, socket, keeper, fingerprint, is_ready } in inherited {
            if let Ok(link) = Link::adopt(socket, keeper) {
                let stage = if is_ready { Stage::Ready } else { Stage::Starting };
                self.add(Instance { stage, ..Instance::new(name, port, link, fingerprint) }, owner);
            }
        }
        // Any backends that the cluster had before a reload serve meanwhile.
        if self.instances.is_empty() {
            self.gather_until = Some(self.began + LONGEST_START);
        }
        self.publish();
    }

    pub(super) fn export(&self) -> Vec<Bequeathed> {
        let bequeath = |instance: &Instance| Bequeathed {
            name: instance.name.clone(),
            port: instance.port,
            socket: instance.link.socket.clone(),
            keeper: instance.link.keeper,
            fingerprint: instance.fingerprint,
            is_ready: instance.stage == Stage::Ready,
        };
        self.staying().map(bequeath).collect()
    }

    pub(super) fn follow(&mut self, recipe: Recipe, min: u32) {
        if recipe.fingerprint != self.recipe.fingerprint {
            (self.losses, self.resume_at) = (None, Instant::now());
        }
        (self.recipe, self.desired) = (Arc::new(recipe), self.desired.max(min));
    }

    pub(super) fn at(&self, stage: Stage) -> impl Iterator<Item = &Instance> {
        self.instances.iter().filter(move |instance| instance.stage == stage)
    }

    pub(super) fn has_settled(&self) -> bool {
        let ready = self.at(Stage::Ready).count();
        (ready >= self.desired as usize && self.gather_until.is_none())
            || self.losses.is_some()
            || self.began.elapsed() > LONGEST_START
    }

    /// Returns when it wants to be called again, if nothing changes before.
    pub(super) fn reconcile(&mut self, owner: &Processes) -> Option<Instant> {
        let are_all_tried =
            self.staying().count() >= self.desired as usize || self.losses.is_some();
        let are_all_there = are_all_tried && self.at(Stage::Starting).next().is_none();
        if self.gather_until.take_if(|until| are_all_there || *until <= Instant::now()).is_some() {
            self.publish();
        }
        while let Some(index) = self.surplus() {
            self.retire(index);
        }
        self.fill(owner).into_iter().chain(self.gather_until).min()
    }

    fn fill(&mut self, owner: &Processes) -> Option<Instant> {
        for _ in 0..STARTS_AT_ONCE {
            if self.staying().count() >= self.room() {
                return None;
            }
            if Instant::now() < self.resume_at {
                return Some(self.resume_at);
            }
            if let Err(error) = self.launch(owner) {
                self.note_loss(None, &format!("cannot start an instance: {error}"));
            }
        }
        Some(Instant::now() + Duration::from_millis(10))
    }

    pub(super) fn became_ready(
        &mut self,
        link: &Arc<Link>,
        took: Duration,
        cpu_seconds: Option<f64>,
    ) {
        let Some(index) = self.find(link, Stage::Starting) else { return };
        // Joining alone, it would take nearly all the traffic while the rest went through slow start.
        if self.at(Stage::Ready).next().is_none() {
            self.gather_until = Some(Instant::now() + LONGEST_GATHERING);
        }
        let instance = &mut self.instances[index];
        (instance.stage, instance.cpu) =
            (Stage::Ready, cpu_seconds.map(|used| (Instant::now(), used)));
        let place = instance.port.map(|port| format!(" on port {port}")).unwrap_or_default();
        let message =
            format!("process {} is ready{place} after {}", link.pid().unwrap_or(0), Lapse(took));
        self.post.record(
            Event::new(Severity::Info, "instance_ready", message).of_backend(&instance.name),
        );
        self.publish();
    }

    /// It runs, but is of no use, and has no work that is worth waiting for.
    pub(super) fn failed(&mut self, link: &Arc<Link>, why: &str) {
        let Some(index) = self.find(link, Stage::Starting).or(self.find(link, Stage::Ready)) else {
            return;
        };
        if self.is_closed {
            return;
        }
        self.instances[index].stage = Stage::Stopping;
        link.release();
        self.note_loss(Some(&self.instances[index].name.clone()), why);
        self.publish();
    }

    pub(super) fn ended(&mut self, link: &Arc<Link>, how: Option<String>) {
        let Some(index) =
            self.instances.iter().position(|instance| Arc::ptr_eq(&instance.link, link))
        else {
            return;
        };
        let Instance { name, stage, .. } = self.instances.remove(index);
        if matches!(stage, Stage::Starting | Stage::Ready) && !self.is_closed {
            let how = how.as_deref().unwrap_or("its keeper was killed");
            self.note_loss(Some(&name), &format!("the instance ended ({how})"));
            self.publish();
        } else if let Some(how) = how {
            self.post.record(
                Event::new(Severity::Info, "instance_stopped", format!("stopped ({how})"))
                    .of_backend(name),
            );
        }
    }

    /// The balancer may no longer know the cluster, so its last requests get the longest they may.
    pub(super) fn close(&mut self) {
        self.is_closed = true;
        for instance in &mut self.instances {
            let has_work = instance.stage != Stage::Starting && instance.port.is_some();
            let (link, delay) = (Arc::clone(&instance.link), self.recipe.deregistration_delay);
            instance.stage = Stage::Draining;
            tokio::spawn(async move {
                sleep(if has_work { delay } else { Duration::ZERO }).await;
                link.release();
            });
        }
    }

    pub(super) fn release_all(&mut self) {
        self.is_closed = true;
        for instance in &mut self.instances {
            instance.stage = Stage::Stopping;
            instance.link.release();
        }
    }

    fn staying(&self) -> impl Iterator<Item = &Instance> {
        self.instances.iter().filter(|instance| instance.stays())
    }

    fn find(&self, link: &Arc<Link>, stage: Stage) -> Option<usize> {
        self.instances
            .iter()
            .position(|instance| Arc::ptr_eq(&instance.link, link) && instance.stage == stage)
    }

    fn is_outdated(&self, instance: &Instance) -> bool {
        instance.fingerprint != self.recipe.fingerprint
    }

    /// One more than desired, while instances of an earlier command are being replaced.
    fn room(&self) -> usize {
        let is_rolling =
            self.desired > 0 && self.staying().any(|instance| self.is_outdated(instance));
        self.desired as usize + usize::from(is_rolling)
    }

    /// The instance that can best be spared, if there is one too many.
    fn surplus(&self) -> Option<usize> {
        let indexed = |stage| {
            self.instances.iter().enumerate().filter(move |(_, instance)| instance.stage == stage)
        };
        if self.at(Stage::Ready).count() > self.desired as usize {
            let expendable =
                |(_, instance): &(_, &Instance)| (self.is_outdated(instance), !instance.is_healthy);
            return indexed(Stage::Ready).max_by_key(expendable).map(|(index, _)| index);
        }
        let is_crowded = self.staying().count() > self.room();
        let unwanted = indexed(Stage::Starting)
            .rfind(|(_, instance)| is_crowded || self.is_outdated(instance));
        unwanted.map(|(index, _)| index)
    }

    fn retire(&mut self, index: usize) {
        let instance = &mut self.instances[index];
        let (link, name) = (Arc::clone(&instance.link), instance.name.clone());
        if instance.stage == Stage::Starting || instance.port.is_none() {
            instance.stage = Stage::Stopping;
            return link.release();
        }
        instance.stage = Stage::Draining;
        self.publish();
        let post = self.post.clone();
        tokio::spawn(async move {
            post.merge().drained(&post.cluster, &name).await;
            link.release();
        });
    }

    fn launch(&mut self, owner: &Processes) -> io::Result<()> {
        let is_free = |name: &String| self.instances.iter().all(|instance| instance.name != *name);
        let name = (1..)
            .map(|slot| format!("{}-{slot}", self.post.cluster))
            .find(is_free)
            .unwrap_or_default();
        let port = self.recipe.has_port.then(|| self.unused_port()).transpose()?;
        let link = Link::launch(&self.recipe.process, &name, port)?;
        self.add(Instance::new(name, port, link, self.recipe.fingerprint), owner);
        Ok(())
    }

    /// The kernel does not know of a port that a starting instance has yet to bind.
    fn unused_port(&self) -> io::Result<u16> {
        for _ in 0..PORT_TRIES {
            let port = free_port()?;
            if self.instances.iter().all(|instance| instance.port != Some(port)) {
                return Ok(port);
            }
        }
        Err(io::ErrorKind::AddrInUse.into())
    }

    fn add(&mut self, instance: Instance, owner: &Processes) {
        let is_ready = instance.stage == Stage::Ready;
        tokio::spawn(watch::follow(
            owner.clone(),
            Arc::clone(&instance.link),
            instance.address(),
            is_ready,
        ));
        self.instances.push(instance);
    }

    /// The first loss is made good at once, and each that follows soon after waits twice as long.
    fn note_loss(&mut self, name: Option<&str>, why: &str) {
        let now = Instant::now();
        let earlier = self
            .losses
            .filter(|(_, last)| now - *last < 2 * LONGEST_BACK_OFF)
            .map_or(0, |(count, _)| count);
        // Instances that were started together and fail together are one loss.
        if now >= self.resume_at {
            let back_off = FIRST_BACK_OFF * ((1 << earlier.min(16)) - 1);
            (self.losses, self.resume_at) =
                (Some((earlier + 1, now)), now + back_off.min(LONGEST_BACK_OFF));
        }
        let when = match self.resume_at - now {
            Duration::ZERO => "now".into(),
            wait => format!("in {}", Lapse(wait)),
        };
        let event = Event::new(
            Severity::Warning,
            "instance_failed",
            format!("{why}; another starts {when}"),
        );
        self.post.record(Event { backend: name.map(Into::into), ..event });
    }

    fn publish(&self) {
        let endpoint = |instance: &Instance| {
            Some(Endpoint {
                name: Some(instance.name.clone()),
                checked: true,
                ..Endpoint::new(instance.address()?)
            })
        };
        if !self.is_closed && self.gather_until.is_none() {
            self.post.merge().set_backends(
                &self.post.cluster,
                self.at(Stage::Ready).filter_map(endpoint).collect(),
            );
        }
    }
}

pub(super) struct Instance {
    pub(super) name: String,
    pub(super) port: Option<u16>,
    pub(super) link: Arc<Link>,
    pub(super) stage: Stage,
    pub(super) is_healthy: bool,
    /// The CPU seconds that it had used at the last look.
    pub(super) cpu: Option<(Instant, f64)>,
    fingerprint: u64,
}

impl Instance {
    fn new(name: String, port: Option<u16>, link: Link, fingerprint: u64) -> Self {
        Self {
            name,
            port,
            link: Arc::new(link),
            stage: Stage::Starting,
            is_healthy: true,
            cpu: None,
            fingerprint,
        }
    }

    fn address(&self) -> Option<SocketAddr> {
        Some((Ipv4Addr::LOCALHOST, self.port?).into())
    }

    fn stays(&self) -> bool {
        matches!(self.stage, Stage::Starting | Stage::Ready)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Starting,
    Ready,
    Draining,
    Stopping,
}

impl Stage {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Ready => "ready",
            Self::Draining => "draining",
            Self::Stopping => "stopping",
        }
    }
}

/// Between these the control thread turns to its other work.
const STARTS_AT_ONCE: usize = 8;
const PORT_TRIES: usize = 16;
/// How long `/ready` waits for the first instances.
const LONGEST_START: Duration = Duration::from_secs(20);
const LONGEST_GATHERING: Duration = Duration::from_secs(2);
const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(30);

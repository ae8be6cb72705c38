//! How replicas of the balancer agree on who scales a workload, and add up their load.
//!
//! One Lease elects the leader. Each replica also renews a Lease of its own, annotated with its
//! traffic. A Lease's age is counted from when this replica saw it change, so clocks may differ.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Api, DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Resource, ResourceExt};
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use super::call;
use crate::autoscale::Traffic;
use crate::config::autoscale::Workload;
use crate::scaling::Post;
use crate::scaling::driver::Council;

pub(super) struct Replicas {
    /// The name of the leader's Lease, and the start of the others'.
    election: String,
    identity: String,
    post: Post,
    /// Each Lease's version, and since when it has had it.
    seen: HashMap<String, (Option<String>, Instant)>,
    /// The leader's Lease as this replica last wrote it, while it leads.
    held: Option<Lease>,
}

impl Replicas {
    pub(super) fn new(workload: &Workload, identity: String, post: Post) -> Self {
        let election =
            format!("shardgate-{:?}-{:.200}", workload.kind, workload.name).to_lowercase();
        Self { election, identity, post, seen: HashMap::new(), held: None }
    }

    pub(super) async fn confer(
        &mut self,
        api: &Api<Lease>,
        own: Option<Traffic>,
        interval: Duration,
    ) -> Result<Council> {
        let term = (3 * interval).max(SHORTEST_TERM);
        self.publish(api, own, term).await?;
        let leases =
            call(api.list(&ListParams::default().labels(&format!("{GROUP}={}", self.group()))))
                .await?;
        self.note_versions(&leases.items);
        let election = leases.iter().find(|lease| lease.name_any() == self.election);
        let leader = self.elect(api, election, term).await?;

        let mut council = Council { traffic: own, leader: Some(leader), balancers: 1 };
        for lease in leases
            .iter()
            .filter(|lease| ![&self.election, &self.own_name()].contains(&&lease.name_any()))
        {
            // A replica that has died sends its clients to the others, so its last figures would
            // count them twice. But it may only be slow, so for a while nothing is scaled in.
            let heard = match self.terms_passed(lease) {
                ..0.5 => lease
                    .annotations()
                    .get(TRAFFIC)
                    .and_then(|json| serde_json::from_str(json).ok()),
                ..2.0 => None,
                _ => {
                    if leader {
                        let _ = call(api.delete(&lease.name_any(), &DeleteParams::default())).await;
                    }
                    continue;
                }
            };
            council.balancers += usize::from(heard.is_some());
            let heard = heard.unwrap_or(Traffic { partial: true, ..Traffic::default() });
            council.traffic = council.traffic.map(|sum| sum.combined(heard));
        }
        Ok(council)
    }

    pub(super) async fn leave(&mut self, api: &Api<Lease>) {
        if let Some(mut lease) = self.held.take() {
            lease.spec.get_or_insert_default().holder_identity = None;
            let _ = call(api.replace(&self.election, &PostParams::default(), &lease)).await;
        }
        let _ = call(api.delete(&self.own_name(), &DeleteParams::default())).await;
    }

    async fn publish(&self, api: &Api<Lease>, own: Option<Traffic>, term: Duration) -> Result<()> {
        let mut lease = self.claimed(self.blank(self.own_name()), term);
        lease.annotations_mut().insert(TRAFFIC.into(), serde_json::to_string(&own)?);
        let options = PatchParams::apply("shardgate").force();
        call(api.patch(&self.own_name(), &options, &Patch::Apply(lease))).await.map(drop)
    }

    /// Of several replicas that write the version they saw, the server lets one succeed.
    async fn elect(
        &mut self,
        api: &Api<Lease>,
        current: Option<&Lease>,
        term: Duration,
    ) -> Result<bool> {
        let led = self.held.take().is_some();
        let is_free = |lease: &Lease| {
            let holder = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref());
            holder.is_none_or(|holder| holder.is_empty() || holder == self.identity)
                || self.terms_passed(lease) >= 1.0
        };
        if current.is_none_or(is_free) {
            let lease = self.claimed(
                current.cloned().unwrap_or_else(|| self.blank(self.election.clone())),
                term,
            );
            let options = PostParams::default();
            let write = async {
                let written = match current {
                    Some(_) => api.replace(&self.election, &options, &lease).await,
                    None => api.create(&options, &lease).await,
                };
                match written {
                    Err(kube::Error::Api(refusal)) if refusal.code == CONFLICT => Ok(None),
                    written => written.map(Some),
                }
            };
            self.held = call(write).await?;
        }
        match (led, self.held.is_some()) {
            (false, true) => self.post.info(
                "scale_leader",
                format!("this replica holds the Lease {}, and does the scaling", self.election),
            ),
            (true, false) => self.post.info(
                "scale_follower",
                format!("another replica has taken the Lease {}", self.election),
            ),
            _ => {}
        }
        Ok(self.held.is_some())
    }

    fn note_versions(&mut self, leases: &[Lease]) {
        let (before, now) = (std::mem::take(&mut self.seen), Instant::now());
        for lease in leases {
            let (name, version) = (lease.name_any(), lease.resource_version());
            let since = match before.get(&name) {
                Some((known, since)) if *known == version => *since,
                Some(_) => now,
                // Left from long ago, or new? Only its own word can tell, and a wrong clock then
                // costs one evaluation. The election is too important for that.
                None if name == self.election => now,
                None => now.checked_sub(claimed_age(lease).min(term_of(lease))).unwrap_or(now),
            };
            self.seen.insert(name, (version, since));
        }
    }

    fn terms_passed(&self, lease: &Lease) -> f64 {
        let age = self.seen.get(&lease.name_any()).map(|(_, since)| since.elapsed());
        age.unwrap_or_default().div_duration_f64(term_of(lease))
    }

    fn blank(&self, name: String) -> Lease {
        let mut lease = Lease::default();
        lease.meta_mut().name = Some(name);
        lease.labels_mut().insert(GROUP.into(), self.group());
        lease
    }

    fn claimed(&self, lease: Lease, term: Duration) -> Lease {
        let spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(term.as_secs_f64().ceil() as i32),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        };
        Lease { spec: Some(spec), ..lease }
    }

    /// A label's value is too short for a workload's name.
    fn group(&self) -> String {
        format!("{:016x}", xxh3_64(self.election.as_bytes()))
    }

    fn own_name(&self) -> String {
        format!("{}-{:016x}", self.election, xxh3_64(self.identity.as_bytes()))
    }
}

pub(in crate::scaling::driver) fn new_identity() -> String {
    format!(
        "{}_{:08x}",
        rustix::system::uname().nodename().to_string_lossy(),
        rand::random::<u32>()
    )
}

fn term_of(lease: &Lease) -> Duration {
    let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
    Duration::from_secs(seconds.unwrap_or(0).unsigned_abs().into()).max(SHORTEST_TERM)
}

fn claimed_age(lease: &Lease) -> Duration {
    let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
    let age = renewed.map(|MicroTime(renewed)| Timestamp::now().duration_since(*renewed));
    age.map_or(Duration::MAX, |age| age.try_into().unwrap_or_default())
}

const GROUP: &str = "shardgate-autoscale";
const TRAFFIC: &str = "shardgate-traffic";
const SHORTEST_TERM: Duration = Duration::from_secs(2);
const CONFLICT: u16 = 409;

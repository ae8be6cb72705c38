//! Finds out who sent a request and where it goes, and makes it ready to go there.

use std::net::IpAddr;
use std::rc::Rc;

use super::forwarding::{self, Origin};
use super::summary::{Labels, Summary};
use super::{Client, Exchange, Failure, Plan, Routing, ShardCluster};
use crate::balance::Cookie;
use crate::cluster::Refusal;
use crate::config::Timeouts;
use crate::http::{BodySize, Criticality, Method, Request, Version};
use crate::metrics::Series;
use crate::route::{self, Action, Matcher};

pub(super) enum Routed {
    Forward(Order),
    Answer(usize),
}

/// Where a request goes, and on what terms. It holds nothing of the plan.
pub(super) struct Order {
    /// Its index in the plan.
    pub(super) route: usize,
    pub(super) target: Target,
    fallback: Option<Target>,
    pub(super) backends: Rc<ShardCluster>,
    pub(super) timeouts: Timeouts,
    pub(super) origin: Origin,
    pub(super) criticality: Criticality,
}

impl Order {
    /// The order for the route's `fallback`, unless it has none or this is it.
    #[cold]
    pub(super) fn fall_back(
        &self,
        routing: &Routing,
        labels: &mut Labels,
        summary: &mut Summary,
    ) -> Option<Self> {
        let target = self.fallback?;
        let timeouts = *routing.plan.routes[self.route].timeouts(target.cluster)?;
        note_cluster(&routing.plan, self.route, target.cluster, labels, summary);
        summary.backend = None;
        let backends = Rc::clone(&routing.clusters[target.cluster]);
        Some(Self { target, fallback: None, backends, timeouts, ..*self })
    }
}

/// A cluster, and what places the request in it, read before the request is edited.
#[derive(Clone, Copy)]
pub(super) struct Target {
    /// Its index in the plan.
    pub(super) cluster: usize,
    pub(super) hash: Option<u64>,
    pub(super) affinity: Option<u64>,
}

impl Target {
    #[inline]
    fn new(
        plan: &Plan,
        matcher: &mut Matcher,
        cluster: usize,
        request: &Request,
        client: IpAddr,
    ) -> Self {
        let affinity = plan.clusters[cluster].cookie.as_ref().and_then(|cookie| {
            route::cookies(request, cookie.name().as_bytes()).find_map(Cookie::parse)
        });
        Self { cluster, hash: matcher.hash(cluster, request, client), affinity }
    }
}

#[inline]
pub(super) fn find_route(
    client: &Client,
    routing: &Routing,
    listener: usize,
    exchange: &mut Exchange,
    summary: &mut Summary,
) -> Result<(usize, Origin), Failure> {
    let Exchange { request, variables, labels, .. } = exchange;
    let (plan, peer) = (&*routing.plan, client.addresses.source.ip());
    let rng = &mut *client.entrance.context.rng.borrow_mut();
    let trusted = &plan.config.listeners[listener].trusted_proxies;
    let origin = forwarding::vet(&mut request.fields, peer, client.is_tls, trusted);
    summary.client = origin.ip;
    forwarding::ensure_request_id(&mut request.fields, rng);
    labels.begin(plan, request.authority(), &request.target);

    match request.method() {
        Method::Connect => return Err(Failure::Connect),
        Method::Options | Method::Trace if !forwarding::count_hop(&mut request.fields) => {
            return Err(Failure::LastHop);
        }
        _ => {}
    }
    if request.version == Version::Http2
        && let (Some(tls), Some(name)) = (&plan.listeners[listener].tls, &client.server_name)
        && tls.is_misdirected(name, request.host())
    {
        return Err(Failure::Misdirected);
    }

    let mut matcher = routing.matcher.borrow_mut();
    let route = matcher.find(listener, request, origin.ip).map_err(Failure::Unrouted)?;
    summary.route = Some(route);
    summary.series = Series::new(plan.routes[route].id, None);
    labels.set_route(plan, route);
    plan.router.edits(route).capture(request, origin.ip, origin.is_https, variables);
    Ok((route, origin))
}

/// Picks the route's cluster, and makes the request ready for it.
#[inline]
pub(super) fn follow(
    client: &Client,
    routing: &Routing,
    (route, origin): (usize, Origin),
    exchange: &mut Exchange,
    summary: &mut Summary,
) -> Result<Routed, Failure> {
    let Exchange { request, variables, labels, .. } = exchange;
    let (plan, peer) = (&*routing.plan, client.addresses.source.ip());
    let rng = &mut *client.entrance.context.rng.borrow_mut();
    let mut matcher = routing.matcher.borrow_mut();
    let (cluster, fallback) = match matcher.action(route, request, origin.ip, rng) {
        Action::Answer => return Ok(Routed::Answer(route)),
        Action::Forward { cluster, fallback: Some(fallback) }
            if !routing.clusters[cluster].has_backend(plan.routes[route].id) =>
        {
            (fallback, None)
        }
        Action::Forward { cluster, fallback } => (cluster, fallback),
    };
    note_cluster(plan, route, cluster, labels, summary);
    if matches!(request.body, BodySize::Known(bytes) if bytes > plan.routes[route].max_request_body)
    {
        return Err(Failure::BodyTooLarge);
    }

    let mut aim = |cluster| Target::new(plan, &mut matcher, cluster, request, origin.ip);
    let (target, fallback) = (aim(cluster), fallback.map(aim));
    let criticality = origin.criticality.or(plan.routes[route].criticality).unwrap_or_default();
    forwarding::add(&mut request.fields, peer, client.is_tls, criticality);
    plan.router.edits(route).edit_request(request, variables).map_err(Failure::Unrouted)?;
    let timeouts =
        *plan.routes[route].timeouts(cluster).ok_or(Failure::Refused(Refusal::NoBackend))?;
    let backends = Rc::clone(&routing.clusters[cluster]);
    Ok(Routed::Forward(Order { route, target, fallback, backends, timeouts, origin, criticality }))
}

#[inline]
fn note_cluster(
    plan: &Plan,
    route: usize,
    cluster: usize,
    labels: &mut Labels,
    summary: &mut Summary,
) {
    summary.series = Series::new(plan.routes[route].id, Some(plan.clusters[cluster].id));
    labels.set_cluster(plan, cluster);
}

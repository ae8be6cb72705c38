//! One request from its head to its record: who sent it, where it goes, and what it is told.

use super::forward::Forward;
use super::forwarding::{self, Origin};
use super::summary::Summary;
use super::{Client, Failure, Routing};
use crate::balance::Cookie;
use crate::conn::{Downstream, Piece};
use crate::http::{BodySize, Fields, Method, Name, Request, Response, Sink, Version, grpc};
use crate::metrics::access_log::{Phase, Record};
use crate::metrics::{CLIENT_GONE, Counter};
use crate::route::{self, Action, Variables};
use crate::runtime::{Buffer, Timer, now, read_clock};

/// The memory of one exchange, reused from one to the next.
#[derive(Default)]
pub struct Exchange {
    pub request: Request,
    pub(super) response: Response,
    pub(super) variables: Variables,
    /// Host and target before any rewrite, while there is an access log.
    as_received: (Vec<u8>, Vec<u8>),
}

impl Exchange {
    #[inline]
    pub(super) fn is_worth_keeping(&self) -> bool {
        self.request.fields.capacity() + self.response.fields.capacity() <= MAX_KEPT_BYTES
    }
}

/// Answers `exchange.request`. A failure has already been dealt with: the client has been told, or
/// its side aborted.
pub async fn serve<D: Downstream>(
    client: &Client,
    exchange: &mut Exchange,
    down: &mut D,
    timer: &mut Timer,
) -> Result<(), Failure> {
    let (routing, listener) = client.entrance.routing();
    let mut summary = Summary::new(now(), client.addresses.source.ip(), Phase::Routing);
    let mut found = find_route(client, &routing, listener, exchange, &mut summary);
    if let Ok((route, _)) = found
        && routing.plan.rate_limits.of(route).is_some()
    {
        let (context, request) = (client.entrance.context, &exchange.request);
        found = routing.limit_rate(context, route, request, timer, &mut summary).await.and(found);
    }
    let routed = found.and_then(|found| follow(client, &routing, found, exchange, &mut summary));
    let result = match routed {
        Ok(Routed::Forward(order)) => {
            let (routing, summary) = (&*routing, &mut summary);
            Forward { client, routing, listener, order, exchange, down, timer, summary }.run().await
        }
        Ok(Routed::Answer(route)) => {
            let Exchange { request, response, variables, .. } = exchange;
            let body =
                Buffer::copy_of(routing.plan.router.edits(route).answer(response, variables));
            routing.describe_rate_limit(&summary, &mut response.fields);
            send_reply(client, request, response, body, down, &mut summary);
            Ok(())
        }
        Err(failure) => Err(failure),
    };
    finish(client, &routing, exchange, down, summary, result.err());
    result
}

/// Answers a client whose request could not be read.
pub fn refuse(
    client: &Client,
    exchange: &mut Exchange,
    down: &mut impl Downstream,
    failure: Failure,
) {
    let summary = Summary::new(now(), client.addresses.source.ip(), Phase::RequestHead);
    exchange.request.clear();
    exchange.as_received = Default::default();
    finish(client, &client.entrance.routing().0, exchange, down, summary, Some(failure));
}

enum Routed {
    Forward(Order),
    Answer(usize),
}

/// Where a request goes, and on what terms. Routes and clusters are indexes in the plan.
pub(super) struct Order {
    pub(super) route: usize,
    pub(super) cluster: usize,
    pub(super) origin: Origin,
    pub(super) criticality: crate::http::Criticality,
    pub(super) hash: Option<u64>,
    pub(super) affinity: Option<u64>,
}

#[inline]
fn find_route(
    client: &Client,
    routing: &Routing,
    listener: usize,
    exchange: &mut Exchange,
    summary: &mut Summary,
) -> Result<(usize, Origin), Failure> {
    let Exchange { request, variables, as_received, .. } = exchange;
    let (plan, peer) = (&*routing.plan, client.addresses.source.ip());
    let rng = &mut *client.entrance.context.rng.borrow_mut();
    let trusted = &plan.config.listeners[listener].trusted_proxies;
    let origin = forwarding::vet(&mut request.fields, peer, client.is_tls, trusted);
    summary.client = origin.ip;
    forwarding::ensure_request_id(&mut request.fields, rng);
    if plan.config.access_log.get().is_some() {
        request.authority().clone_into(&mut as_received.0);
        request.target.clone_into(&mut as_received.1);
    }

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
    plan.router.edits(route).capture(request, origin.ip, origin.is_https, variables);
    Ok((route, origin))
}

/// Picks the route's cluster, and makes the request ready for it.
#[inline]
fn follow(
    client: &Client,
    routing: &Routing,
    (route, origin): (usize, Origin),
    exchange: &mut Exchange,
    summary: &mut Summary,
) -> Result<Routed, Failure> {
    let Exchange { request, variables, .. } = exchange;
    let (plan, peer) = (&*routing.plan, client.addresses.source.ip());
    let rng = &mut *client.entrance.context.rng.borrow_mut();
    let mut matcher = routing.matcher.borrow_mut();
    let cluster = match matcher.action(route, request, origin.ip, rng) {
        Action::Answer => return Ok(Routed::Answer(route)),
        Action::Forward { cluster, fallback } => {
            let is_down = |_: &usize| !routing.clusters[cluster].has_backend(plan.routes[route].id);
            fallback.filter(is_down).unwrap_or(cluster)
        }
    };
    summary.cluster = Some(cluster);

    let hash = matcher.hash(cluster, request, origin.ip);
    let affinity = plan.clusters[cluster].cookie.as_ref().and_then(|cookie| {
        route::cookies(request, cookie.name().as_bytes()).find_map(Cookie::parse)
    });
    let criticality = origin.criticality.or(plan.routes[route].criticality).unwrap_or_default();
    forwarding::add(&mut request.fields, peer, client.is_tls, criticality);
    plan.router.edits(route).edit_request(request, variables).map_err(Failure::Unrouted)?;
    Ok(Routed::Forward(Order { route, cluster, origin, criticality, hash, affinity }))
}

#[inline]
fn finish(
    client: &Client,
    routing: &Routing,
    exchange: &mut Exchange,
    down: &mut impl Downstream,
    mut summary: Summary,
    failure: Option<Failure>,
) {
    if let Some(failure) = failure {
        tell(client, routing, exchange, down, &mut summary, failure);
    }
    let (context, plan, ended) = (client.entrance.context, &*routing.plan, read_clock());
    let (series, status) = summary.series(plan);
    let mut recorder = context.recorder.borrow_mut();
    let latency = summary.streaming_since.unwrap_or(ended) - summary.started;
    recorder.request(series, status, latency, summary.backend_time);
    recorder.add(Counter::BytesReceived, summary.bytes_received);
    recorder.add(Counter::BytesSent, summary.bytes_sent);
    drop(recorder);

    if let Some(log) = plan.config.access_log.get() {
        let Exchange { request, as_received: (host, target), .. } = exchange;
        let mut record = Record {
            method: if target.is_empty() { b"" } else { request.method_name() },
            host,
            target,
            status: Some(summary.status.unwrap_or(CLIENT_GONE)),
            ..summary.record(plan, request.version.as_str(), ended, failure)
        };
        record.request_id = request.fields.get(Name::XRequestId).unwrap_or_default();
        record.traceparent = request.fields.get(Name::Traceparent).unwrap_or_default();
        record.referer = request.fields.get(Name::Referer).unwrap_or_default();
        record.user_agent = request.fields.get(Name::UserAgent).unwrap_or_default();
        context.log(log.format, &record);
    }
}

/// Lets the client know of a failure, in whatever way is still open.
#[cold]
fn tell(
    client: &Client,
    routing: &Routing,
    exchange: &mut Exchange,
    down: &mut impl Downstream,
    summary: &mut Summary,
    failure: Failure,
) {
    let Exchange { request, response, variables, .. } = exchange;
    let is_grpc = grpc::is_grpc(request);
    let reason = failure.reason().as_bytes();
    if summary.phase == Phase::RequestBody && summary.status.is_some() {
        // The response is whole, and only the upload that outlasted it has failed.
        return;
    }
    if failure.status() == CLIENT_GONE {
        return down.abort();
    }
    if summary.status.is_some() {
        if !is_grpc || response.body != BodySize::Unknown {
            return down.abort();
        }
        let code = *summary.grpc_status.insert(grpc::status_for(failure.status()));
        let mut trailers = Box::<Fields>::default();
        grpc::add_status(&mut trailers, code, reason);
        down.send(Piece { trailers: Some(trailers.into()), ..Piece::last(Buffer::default()) });
        return down.flush();
    }

    failure.write_reply(routing.plan.config.name.as_str(), response);
    routing.describe_rate_limit(summary, &mut response.fields);
    if let Some(route) = summary.route {
        routing.plan.router.edits(route).edit_response(response, variables);
    }
    let mut body = Buffer::default();
    if is_grpc {
        summary.grpc_status = Some(grpc::status_for(failure.status()));
        grpc::make_reply(response, reason);
    } else {
        body.put(reason);
        body.put(b"\n");
    }
    send_reply(client, request, response, body, down, summary);
    summary.status = Some(failure.status());
}

fn send_reply(
    client: &Client,
    request: &Request,
    response: &mut Response,
    body: Buffer,
    down: &mut impl Downstream,
    summary: &mut Summary,
) {
    if body.is_empty() || response.forbids_body(request.method()) {
        response.body = BodySize::None;
    }
    client.entrance.context.add_date(&mut response.fields);
    down.send_head(response);
    summary.status = Some(response.status);
    if response.body != BodySize::None {
        summary.bytes_sent = body.len() as u64;
        down.send(Piece::last(body));
    }
    down.flush();
}

/// An exchange that met a larger head is not kept, or all would end up that large.
const MAX_KEPT_BYTES: usize = 16 << 10;

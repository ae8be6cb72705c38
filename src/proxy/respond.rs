//! Gives the client the response that an attempt has won.

use std::future::poll_fn;
use std::task::{Poll, ready};
use std::time::Duration;

use super::dispatch::Order;
use super::forward::Attempts;
use super::relay::{Pump, Relay};
use super::reply::Replier;
use super::room::{Room, is_reading};
use super::summary::Summary;
use super::{Exchange, Failure};
use crate::cluster::Outcome;
use crate::conn::Downstream;
use crate::http::{BodySize, Name, grpc};
use crate::metrics::access_log::Phase;
use crate::runtime::{Timer, now};
use crate::time::Time;

/// Sends the head, and says on what terms the rest is relayed.
#[inline]
pub(super) fn begin(
    replier: Replier<'_>,
    order: &Order,
    attempts: &mut Attempts<'_>,
    exchange: &mut Exchange,
    down: &mut impl Downstream,
    summary: &mut Summary,
) -> Relay {
    let Attempts { leg, upload, patience, client_deadline, .. } = attempts;
    // Any other deadline is for the head, as is the `timeout` of a shardgate in front that set it.
    let covers_body = exchange.request.fields.contains(Name::GrpcTimeout);
    let mut relay = Relay {
        download: Pump::new(exchange.response.body != BodySize::None),
        needs_upload: false,
        patience: *patience,
        deadline: if covers_body { *client_deadline } else { Time::NEVER },
        began: now(),
        excused_from: Time::NEVER,
        grpc_status: grpc::status(&exchange.response.fields),
    };
    let Some(leg) = leg else { return relay };
    if let Some(cookie) = &replier.routing.plan.clusters[order.target.cluster].cookie
        && order.target.affinity != Some(leg.host.token)
    {
        let write = |out: &mut Vec<u8>| cookie.write(leg.host.token, order.origin.is_https, out);
        exchange.response.fields.add_with(
            Name::SetCookie,
            Name::SetCookie.as_str().as_bytes(),
            write,
        );
    }
    replier.edit(exchange, summary);
    replier.send_head(exchange, down, summary);
    summary.backend_time = Some(now() - leg.began);
    summary.phase = Phase::ResponseBody;

    let Exchange { request, response, .. } = exchange;
    upload.stop_keeping(leg.upload.as_ref().map_or(0, |pump| pump.bytes));
    if response.status == 101 {
        summary.phase = Phase::Tunnel;
        relay = Relay::tunnel(leg, upload, order.timeouts.tunnel);
    } else if request.body != BodySize::None {
        // A backend may accept a body before it has read it, and then must get all of it.
        relay.needs_upload =
            response.status < 300 && !upload.is_held_back(request) && !grpc::is_grpc(request);
    }
    relay
}

/// Relays both bodies to their ends.
#[inline]
pub(super) async fn finish<D: Downstream>(
    mut relay: Relay,
    attempts: &mut Attempts<'_>,
    exchange: &Exchange,
    down: &mut D,
    timer: &mut Timer,
    summary: &mut Summary,
) -> Result<(), Failure> {
    let Attempts { leg: Some(leg), upload, charge, pace, call, .. } = attempts else {
        return Err(Failure::Cut);
    };
    let is_tunnel = summary.phase == Phase::Tunnel;
    let result = poll_fn(|cx| {
        if let result @ Poll::Ready(_) =
            relay.poll(down, leg, upload, charge, timer, D::poll_gone, cx)
        {
            return result;
        }
        // A quiet tunnel or gRPC stream is not waiting for its client.
        let awaits_reader = !relay.download.awaits_source() && !relay.download.has_stopped();
        let awaits_client =
            !is_tunnel && (awaits_reader || relay.needs_upload && leg.awaits_upload());
        let holds = awaits_client.then(|| Room::Backend(call.cluster.id));
        let unread = if awaits_reader { down.buffered() as u64 } else { 0 };
        ready!(pace.poll(holds, (upload.bytes + relay.download.bytes).saturating_sub(unread), cx));
        if awaits_reader && is_reading(down, relay.download.bytes, relay.began) {
            pace.pardon(Room::Backend(call.cluster.id), cx);
            return Poll::Pending;
        }
        Poll::Ready(Err(Failure::Displaced))
    })
    .await;

    let Exchange { request, response, .. } = exchange;
    (summary.bytes_sent, summary.grpc_status) = (relay.download.bytes, relay.grpc_status);
    if relay.grpc_status.is_some() && response.body != BodySize::None {
        let (status, grpc_status) = (response.status, relay.grpc_status);
        leg.late = Some(Outcome::Response { status, grpc_status, shed: false, retry_after: None });
    }
    let is_stream = || {
        let content_type = response.fields.get(Name::ContentType).unwrap_or_default();
        content_type.starts_with(b"text/event-stream") || grpc::is_grpc(request)
    };
    if is_tunnel || now() > relay.began + LONG_STREAM && is_stream() {
        summary.streaming_since = Some(relay.began);
    }
    if let Err(failure) = result {
        leg.abort();
        if !is_tunnel {
            leg.late = match failure.outcome() {
                Outcome::Abandoned => None,
                Outcome::Reset if now() >= relay.excused_from => None,
                outcome => Some(outcome),
            };
            summary.phase =
                if relay.download.is_done() { Phase::RequestBody } else { summary.phase };
        }
    }
    result
}

/// An event stream or a gRPC call that goes on this long after its head is not timed to its end.
const LONG_STREAM: Duration = Duration::from_secs(1);

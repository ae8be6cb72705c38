//! What shardgate itself says to a client, and what it adds to a backend's response.

use super::summary::Summary;
use super::{Exchange, Failure, Routing, ShardContext};
use crate::conn::{Downstream, Piece};
use crate::http::{BodySize, Fields, Sink, grpc};
use crate::metrics::CLIENT_GONE;
use crate::metrics::access_log::Phase;
use crate::runtime::Buffer;

#[derive(Clone, Copy)]
pub(super) struct Replier<'a> {
    pub(super) context: &'a ShardContext,
    pub(super) routing: &'a Routing,
}

impl Replier<'_> {
    /// Sends a route's redirect or fixed reply.
    pub(super) fn answer(
        self,
        route: usize,
        exchange: &mut Exchange,
        down: &mut impl Downstream,
        summary: &mut Summary,
    ) {
        let edits = self.routing.plan.router.edits(route);
        let body = Buffer::copy_of(edits.answer(&mut exchange.response, &exchange.variables));
        self.send(body, exchange, down, summary);
    }

    /// Tells a client that has had no response why it gets none, and gives the failure back.
    #[cold]
    pub(super) fn refuse(
        self,
        failure: Failure,
        exchange: &mut Exchange,
        down: &mut impl Downstream,
        summary: &mut Summary,
    ) -> Result<(), Failure> {
        if failure.status() == CLIENT_GONE {
            down.abort();
            return Err(failure);
        }
        failure.write_reply(self.routing.plan.config.name.as_str(), &mut exchange.response);
        self.edit(exchange, summary);
        let (reason, mut body) = (failure.reason().as_bytes(), Buffer::default());
        if grpc::is_grpc(&exchange.request) {
            summary.grpc_status = Some(grpc::status_for(failure.status()));
            grpc::make_reply(&mut exchange.response, reason);
        } else {
            body.put(reason);
            body.put(b"\n");
        }
        self.send(body, exchange, down, summary);
        summary.status = Some(failure.status());
        Err(failure)
    }

    /// Applies the route's edits to the response.
    #[inline]
    pub(super) fn edit(self, exchange: &mut Exchange, summary: &Summary) {
        if let Some(route) = summary.route {
            self.routing
                .plan
                .router
                .edits(route)
                .edit_response(&mut exchange.response, &exchange.variables);
        }
    }

    /// Every final head leaves through here.
    #[inline]
    pub(super) fn send_head(
        self,
        exchange: &mut Exchange,
        down: &mut impl Downstream,
        summary: &mut Summary,
    ) {
        let response = &mut exchange.response;
        self.routing.describe_rate_limit(summary, &mut response.fields);
        self.context.add_date(&mut response.fields);
        down.send_head(response);
        summary.status = Some(response.status);
    }

    fn send(
        self,
        body: Buffer,
        exchange: &mut Exchange,
        down: &mut impl Downstream,
        summary: &mut Summary,
    ) {
        let has_body =
            !body.is_empty() && !exchange.response.forbids_body(exchange.request.method());
        if !has_body {
            exchange.response.body = BodySize::None;
        }
        self.send_head(exchange, down, summary);
        if has_body {
            summary.bytes_sent = body.len() as u64;
            down.send(Piece::last(body));
        }
        down.flush();
    }
}

/// Ends a response that has begun, so that the client cannot take it for a whole one.
#[cold]
pub(super) fn cut_short(
    failure: Failure,
    exchange: &Exchange,
    down: &mut impl Downstream,
    summary: &mut Summary,
) {
    if summary.phase == Phase::RequestBody {
        // The response is whole, and only the upload that outlasted it has failed.
        return;
    }
    let has_trailers =
        grpc::is_grpc(&exchange.request) && exchange.response.body == BodySize::Unknown;
    if !has_trailers || failure.status() == CLIENT_GONE {
        return down.abort();
    }
    let code = *summary.grpc_status.insert(grpc::status_for(failure.status()));
    let mut trailers = Box::<Fields>::default();
    grpc::add_status(&mut trailers, code, failure.reason().as_bytes());
    down.send(Piece { trailers: Some(trailers.into()), ..Piece::last(Buffer::default()) });
    down.flush();
}

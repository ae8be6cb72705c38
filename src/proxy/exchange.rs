//! One request from its head to its record.

use super::dispatch::{self, Routed};
use super::forward::{Attempts, Forward};
use super::reply::{self, Replier};
use super::summary::{Labels, Summary};
use super::{Client, Failure, respond};
use crate::conn::Downstream;
use crate::http::{Name, Request, Response};
use crate::metrics::CLIENT_GONE;
use crate::metrics::access_log::{Phase, Record};
use crate::route::Variables;
use crate::runtime::{Timer, now, read_clock};

/// The memory of one exchange, reused from one to the next.
#[derive(Default)]
pub struct Exchange {
    pub request: Request,
    pub response: Response,
    pub(super) variables: Variables,
    pub(super) labels: Labels,
}

impl Exchange {
    #[inline]
    pub(super) fn is_worth_keeping(&self) -> bool {
        let Self { request, response, .. } = self;
        request.target.capacity() + request.fields.capacity() + response.fields.capacity()
            <= MAX_KEPT_BYTES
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
    let context = client.entrance.context;
    let summary = &mut Summary::new(now(), client.addresses.source.ip(), Phase::Routing);
    let mut found = dispatch::find_route(client, &routing, listener, exchange, summary);
    if let Ok((route, _)) = found
        && routing.plan.rate_limits.of(route).is_some()
    {
        found =
            routing.limit_rate(context, route, &exchange.request, timer, summary).await.and(found);
    }
    let replier = Replier { context, routing: &routing };
    let mut unsent = None;
    let result = match found
        .and_then(|found| dispatch::follow(client, &routing, found, exchange, summary))
    {
        Ok(Routed::Forward(ref mut order)) => loop {
            let mut attempts = Attempts::new(client, &routing, listener, order, &exchange.request);
            unsent.take().into_iter().for_each(|unsent| attempts.resume(unsent));
            let forwarded = (Forward { exchange, down, timer, summary }).run(&mut attempts).await;
            if forwarded.is_err_and(|failure| attempts.may_fall_back(failure))
                && let Some(next) = order.fall_back(&routing, &mut exchange.labels, summary)
            {
                unsent = Some(attempts.into_unsent());
                *order = next;
                continue;
            }
            let attempts = &mut attempts;
            let result = match forwarded {
                Ok(()) => {
                    let relay = respond::begin(replier, order, attempts, exchange, down, summary);
                    // A stream may outlast any number of reloads, and must not keep their plans.
                    drop(routing);
                    let relayed =
                        respond::finish(relay, attempts, exchange, down, timer, summary).await;
                    relayed
                        .inspect_err(|failure| reply::cut_short(*failure, exchange, down, summary))
                }
                Err(failure) => replier.refuse(failure, exchange, down, summary),
            };
            summary.bytes_received = attempts.upload.bytes;
            break result;
        },
        Ok(Routed::Answer(route)) => {
            replier.answer(route, exchange, down, summary);
            Ok(())
        }
        Err(failure) => replier.refuse(failure, exchange, down, summary),
    };
    record(client, exchange, summary, result.err());
    result
}

/// Answers a client whose request could not be read. `exchange.request` holds what is known of it.
pub fn refuse(
    client: &Client,
    exchange: &mut Exchange,
    down: &mut impl Downstream,
    failure: Failure,
) {
    let summary = &mut Summary::new(now(), client.addresses.source.ip(), Phase::RequestHead);
    let replier =
        Replier { context: client.entrance.context, routing: &client.entrance.routing().0 };
    exchange.labels.begin(&replier.routing.plan, b"", b"");
    let result = replier.refuse(failure, exchange, down, summary);
    record(client, exchange, summary, result.err());
}

#[inline]
fn record(client: &Client, exchange: &Exchange, summary: &Summary, failure: Option<Failure>) {
    let (context, ended) = (client.entrance.context, read_clock());
    let status = summary.status.unwrap_or(CLIENT_GONE);
    let latency = summary.streaming_since.unwrap_or(ended) - summary.started;
    context.recorder.borrow_mut().request(summary.series, status, latency, summary.backend_time);
    summary.count_bytes(context);

    let Exchange { request, labels, .. } = exchange;
    if let Some((format, record)) = summary.record(labels, request.version.as_str(), ended, failure)
    {
        let field = |name| request.fields.get(name).unwrap_or_default();
        let record = Record {
            method: if record.target.is_empty() { b"" } else { request.method_name() },
            status: Some(status),
            request_id: field(Name::XRequestId),
            traceparent: field(Name::Traceparent),
            referer: field(Name::Referer),
            user_agent: field(Name::UserAgent),
            ..record
        };
        context.log(format, &record);
    }
}

/// An exchange that met a larger head is not kept, or all would end up that large.
const MAX_KEPT_BYTES: usize = 16 << 10;

//! The request of an HTTP or gRPC check, and what its response means.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use super::Answer;
use crate::config::{ClusterProtocol, HealthCheck, KeyPath, Problem};
use crate::conn::{Fault, Piece, Side, Stream, h1, h2};
use crate::http::{self, BodySize, Fields, HeadLimits, Name, Request, Response, grpc};
use crate::runtime::{Buffer, now, until};

pub(super) struct Question {
    protocol: ClusterProtocol,
    request: Request,
    /// Only a gRPC call has one.
    body: Option<Vec<u8>>,
}

impl Question {
    pub fn new(
        check: &HealthCheck,
        protocol: ClusterProtocol,
        at: &KeyPath,
    ) -> Result<Option<Self>, Problem> {
        let mut request = Request::default();
        for (name, value) in &check.headers {
            let problem = |message| Problem::new(at.key("headers").key(name.as_str()), message);
            let value = value.reveal().map_err(problem)?;
            if !http::is_valid_value(value.as_bytes()) {
                return Err(problem("this may hold no line break or control character".into()));
            }
            request.fields.append(name.as_str().as_bytes(), value.as_bytes());
        }
        if request.fields.named(b"user-agent").next().is_none() {
            request.fields.append(b"User-Agent", b"shardgate-health-check");
        }
        if let Some(call) = check.grpc.get() {
            let body = Some(grpc::health_request(&mut request, &call.service));
            return Ok(Some(Self { protocol: ClusterProtocol::Http2, request, body }));
        }
        let Some(path) = &check.path else { return Ok(None) };
        request.target = path.as_bytes().into();
        request.set_method(check.method.as_ref().map_or("GET", |name| name.as_str()).as_bytes());
        if !request.method().is_safe() {
            request.fields.add(Name::ContentLength, b"0");
        }
        Ok(Some(Self { protocol, request, body: None }))
    }

    pub fn protocol(&self) -> ClusterProtocol {
        self.protocol
    }

    pub async fn ask(
        &self,
        stream: Stream,
        authority: &str,
        check: &HealthCheck,
    ) -> Result<Answer, Fault> {
        let mut request = self.request.clone();
        request.fields.set(Name::Host, authority.as_bytes());
        let limits = HeadLimits::default();
        if self.protocol == ClusterProtocol::Http1 {
            let mut client = h1::Client::new(stream, limits, false);
            client.send_head(&request);
            return self.hear(client, h1::Client::poll_head, check).await;
        }
        let session = h2::Session::start(stream, limits, None, |_| ()).await?;
        let mut client = session.client().ok_or(Fault::Unprocessed)?;
        client.send_head(&request);
        self.hear(client, h2::Client::poll_head, check).await
    }

    /// Follows the request's head.
    async fn hear<C: Side>(
        &self,
        mut client: C,
        poll_head: impl Fn(&mut C, &mut Response, &mut Context<'_>) -> Poll<Result<(), Fault>>,
        check: &HealthCheck,
    ) -> Result<Answer, Fault> {
        if let Some(body) = &self.body {
            client.send(Piece::last(Buffer::copy_of(body)));
        }
        client.flush();
        let mut response = Response::default();
        while response.is_interim() {
            poll_fn(|cx| poll_head(&mut client, &mut response, cx)).await?;
        }

        if self.body.is_some() && response.status == 200 {
            let (body, trailers) = read_body(&mut client, &response).await?;
            return Ok(grpc_answer(&body, trailers.as_ref().unwrap_or(&response.fields)));
        }
        // Closing on an unread body would show up as a reset in the backend's log.
        let courtesy = COURTESY.min(check.timeout.get() / 4);
        until(now() + courtesy, read_body(&mut client, &response)).await;
        let has_passed = self.body.is_none() && check.expects(response.status);
        Ok(if has_passed { Ok(()) } else { Err(format!("status {}", response.status)) })
    }
}

async fn read_body(
    client: &mut impl Side,
    response: &Response,
) -> Result<(Vec<u8>, Option<Fields>), Fault> {
    let mut body = Vec::new();
    while response.body != BodySize::None && body.len() < LONGEST_BODY {
        let piece = poll_fn(|cx| client.poll_piece(cx)).await?;
        body.extend_from_slice(&piece.data);
        if piece.is_last {
            return Ok((body, piece.trailers.as_deref().cloned()));
        }
    }
    Ok((body, None))
}

fn grpc_answer(body: &[u8], trailers: &Fields) -> Answer {
    match grpc::status(trailers) {
        Some(grpc::OK) if grpc::is_serving(body) => Ok(()),
        Some(grpc::OK) => Err("it is not serving".into()),
        Some(NOT_FOUND) => Err("its health service does not know this `service`".into()),
        Some(grpc::UNIMPLEMENTED) => Err("it has no gRPC health service".into()),
        Some(status) => Err(format!("gRPC status {status}")),
        None => Err("its answer has no gRPC status".into()),
    }
}

const NOT_FOUND: u8 = 5;
const LONGEST_BODY: usize = 64 * 1024;
/// How long a body is waited for, when the status has already decided.
const COURTESY: Duration = Duration::from_millis(100);

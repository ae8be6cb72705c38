//! Moves two bodies at once, each no faster than its receiver takes it.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::Failure;
use super::call::Leg;
use super::shard_cluster::Charge;
use super::upload::Upload;
use crate::conn::{Fault, Piece, Side, Spliced};
use crate::http::grpc;
use crate::runtime::{Socket, Timer, now};
use crate::time::Time;

/// Where a [`Pump`] gets its bytes.
pub(super) trait Source {
    /// The piece that follows the `given` bytes.
    fn poll_piece(&mut self, given: u64, cx: &mut Context<'_>) -> Poll<Result<Piece, Failure>>;

    /// As [`Side::splice`].
    fn splice(&mut self, sink: &mut Socket) -> Option<Spliced>;
}

struct Download<'a, B> {
    backend: &'a mut B,
    grpc_status: &'a mut Option<u8>,
}

impl<B: Side> Source for Download<'_, B> {
    #[inline]
    fn poll_piece(&mut self, _: u64, cx: &mut Context<'_>) -> Poll<Result<Piece, Failure>> {
        let piece = ready!(self.backend.poll_piece(cx)).map_err(Failure::Backend)?;
        *self.grpc_status = piece.trailers.as_deref().and_then(grpc::status).or(*self.grpc_status);
        Poll::Ready(Ok(piece))
    }

    #[inline]
    fn splice(&mut self, sink: &mut Socket) -> Option<Spliced> {
        self.backend.splice(sink, u64::MAX)
    }
}

/// One direction.
pub(super) struct Pump {
    stage: Stage,
    pub(super) bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    AwaitingSource,
    AwaitingSink,
    Ending,
    Done,
    /// The sink takes no more.
    Broken(Fault),
}

impl Pump {
    #[inline]
    pub(super) fn new(has_body: bool) -> Self {
        Self { stage: if has_body { Stage::AwaitingSource } else { Stage::Done }, bytes: 0 }
    }

    #[inline]
    pub(super) fn is_done(&self) -> bool {
        self.stage == Stage::Done
    }

    /// Whether the sink has had all that it will take.
    #[inline]
    pub(super) fn has_stopped(&self) -> bool {
        matches!(self.stage, Stage::Done | Stage::Broken(_))
    }

    /// Moves all that can move now. An error is the source's; the sink's is kept in the stage, as
    /// the other direction may have more to say.
    #[inline]
    pub(super) fn run(
        &mut self,
        sink: &mut impl Side,
        cx: &mut Context<'_>,
        source: impl Source,
    ) -> Result<(), Failure> {
        let result = self.poll_run(sink, cx, source);
        sink.flush();
        if let Poll::Ready(result) = result { result } else { Ok(()) }
    }

    #[inline]
    fn poll_run(
        &mut self,
        sink: &mut impl Side,
        cx: &mut Context<'_>,
        mut source: impl Source,
    ) -> Poll<Result<(), Failure>> {
        loop {
            if matches!(self.stage, Stage::AwaitingSource | Stage::AwaitingSink)
                && let Some(spliced) = sink.splice_sink().and_then(|socket| source.splice(socket))
            {
                self.bytes += spliced.bytes;
                // A slow sink must not hold on to a source that has nothing more to give.
                self.stage =
                    if spliced.is_all { Stage::AwaitingSource } else { Stage::AwaitingSink };
            }
            self.stage = match self.stage {
                Stage::AwaitingSource => {
                    let piece = ready!(source.poll_piece(self.bytes, cx))?;
                    let next = if piece.is_last { Stage::Ending } else { Stage::AwaitingSink };
                    self.bytes += piece.data.len() as u64;
                    sink.send(piece);
                    next
                }
                Stage::AwaitingSink => ready!(sink.poll_ready(cx))
                    .map_or_else(Stage::Broken, |()| Stage::AwaitingSource),
                Stage::Ending => {
                    ready!(sink.poll_end(cx)).map_or_else(Stage::Broken, |()| Stage::Done)
                }
                Stage::Done | Stage::Broken(_) => return Poll::Ready(Ok(())),
            };
        }
    }

    #[inline]
    pub(super) fn awaits_source(&self) -> bool {
        self.stage == Stage::AwaitingSource
    }

    #[inline]
    fn awaits_sink(&self) -> bool {
        matches!(self.stage, Stage::AwaitingSink | Stage::Ending)
    }
}

/// How long an exchange may go with no byte moving in either direction.
#[derive(Clone, Copy)]
pub(super) enum Patience {
    /// By who is being waited for.
    Body {
        client: Option<Duration>,
        backend: Option<Duration>,
    },
    Tunnel(Option<Duration>),
}

impl Patience {
    /// When time runs out, and whose failure that is.
    #[inline]
    pub(super) fn limit(self, since: Time, awaits_client: bool) -> (Time, Failure) {
        match self {
            Self::Body { client, .. } if awaits_client => {
                (since.after(client), Failure::ClientStalled)
            }
            Self::Body { backend, .. } => (since.after(backend), Failure::BackendStalled),
            Self::Tunnel(idle) => (since.after(idle), Failure::TunnelIdle),
        }
    }

    /// The limit on an upload that has had no response yet.
    pub(super) fn limit_upload(
        self,
        upload: &Pump,
        client: &impl Side,
        backend: &impl Side,
    ) -> (Time, Failure) {
        self.limit(client.last_progress().max(backend.last_progress()), !upload.awaits_sink())
    }
}

/// An exchange from its response head on, or a TCP connection.
pub(super) struct Relay {
    pub(super) download: Pump,
    /// Whether the exchange lasts until the upload has ended too.
    pub(super) needs_upload: bool,
    pub(super) patience: Patience,
    /// The caller's own.
    pub(super) deadline: Time,
    pub(super) began: Time,
    /// When the client has held things up for a [`LONG_PAUSE`]. Once that has passed, it stays.
    pub(super) excused_from: Time,
    /// From the trailers.
    pub(super) grpc_status: Option<u8>,
}

impl Relay {
    /// Starts both directions afresh, each to end with its sender's FIN.
    pub(super) fn tunnel(leg: &mut Leg<'_>, upload: &mut Upload, idle: Option<Duration>) -> Self {
        leg.upload = Some(Pump::new(true));
        *upload = Upload::endless();
        Self {
            download: Pump::new(true),
            needs_upload: true,
            patience: Patience::Tunnel(idle),
            deadline: Time::NEVER,
            began: now(),
            excused_from: Time::NEVER,
            grpc_status: None,
        }
    }

    /// `poll_gone` reports a client that has given up.
    #[inline]
    #[expect(clippy::too_many_arguments, reason = "they are borrowed from different owners")]
    pub(super) fn poll<C: Side>(
        &mut self,
        client: &mut C,
        leg: &mut Leg<'_>,
        upload: &mut Upload,
        charge: &mut Charge<'_>,
        timer: &mut Timer,
        poll_gone: impl FnOnce(&mut C, &mut Context<'_>) -> Poll<Fault>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Failure>> {
        if now() >= self.deadline {
            return Poll::Ready(Err(Failure::ClientDeadline));
        }
        let Some((backend, uploading)) = leg.open() else { return Poll::Ready(Err(Failure::Cut)) };
        self.download.run(client, cx, Download { backend, grpc_status: &mut self.grpc_status })?;
        if let Stage::Broken(fault) = self.download.stage {
            return Poll::Ready(Err(Failure::Client(fault)));
        }
        let is_answered = self.download.is_done();
        if !uploading.is_done() && (self.needs_upload || !is_answered) {
            uploading.run(backend, cx, upload.from(client))?;
        }
        let mut upload_is_over = || match uploading.stage {
            Stage::Done => backend.poll_sent(cx).is_ready(),
            Stage::Broken(_) => true,
            _ => matches!(backend.poll_ready(cx), Poll::Ready(Err(_))),
        };
        if is_answered && (!self.needs_upload || upload_is_over()) {
            charge.relax(client, backend);
            return Poll::Ready(Ok(()));
        }
        let is_tunnel = matches!(self.patience, Patience::Tunnel(_));
        if !is_answered
            && !is_tunnel
            && let Poll::Ready(fault) = poll_gone(client, cx)
        {
            return Poll::Ready(Err(Failure::Client(fault)));
        }

        charge.update(upload.buffered(), client, backend);
        let progress = client.last_progress().max(backend.last_progress()).max(self.began);
        let awaits_client = self.download.awaits_sink() || uploading.awaits_source();
        if now() < self.excused_from {
            self.excused_from = if awaits_client { progress + LONG_PAUSE } else { Time::NEVER };
        }
        let (limit, stalled) = self.patience.limit(progress, awaits_client);
        ready!(timer.poll_until(limit.min(self.deadline), cx));
        Poll::Ready(Err(stalled))
    }
}

/// A backend that hangs up after the client has kept it waiting this long may have met a timeout of
/// its own, and is not blamed. Otherwise slow clients could get healthy backends ejected.
pub(super) const LONG_PAUSE: Duration = Duration::from_secs(1);

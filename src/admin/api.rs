//! The admin server's requests. A success is JSON, and a refusal is its reason in plain text.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, Path, Query, Request, State};
use axum::http::header::{CONTENT_TYPE, ETAG, IF_MATCH};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::dashboard::{self, Spectra};
use crate::config::Format;
use crate::control::{Control, Done, Push, Refusal, blocking};
use crate::metrics::Exposition;

/// What `admin.metrics_address` serves.
pub fn monitoring() -> Router<Arc<Control>> {
    Router::new()
        .route("/live", get(async |State(control): Shared| probe(control.live().await)))
        .route("/ready", get(async |State(control): Shared| probe(control.ready())))
        .route("/metrics", get(metrics))
        .fallback((StatusCode::NOT_FOUND, "there is nothing at this path\n"))
}

/// What `admin.address` serves.
pub fn everything() -> Router<Arc<Control>> {
    monitoring()
        .merge(dashboard::files())
        .route("/dashboard/latency", get(spectra))
        .route("/status", get(status))
        .route("/autoscale/{cluster}", get(autoscale))
        .route("/histogram", get(histogram))
        .route("/config", get(config).put(push).post(push).delete(discard_pushed))
        .route("/reload", post(async |State(control): Shared| control.reload().await))
        .route("/upgrade", post(async |State(control): Shared| control.upgrade().await))
        .route("/reopen", post(async |State(control): Shared| control.reopen_access_log().await))
        .route("/drain", post(drain))
        .route("/undrain", post(undrain))
        .layer(DefaultBodyLimit::max(LARGEST_CONFIG))
}

type Shared = State<Arc<Control>>;

fn probe(verdict: Result<(), String>) -> (StatusCode, String) {
    match verdict {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"),
    }
}

async fn metrics(State(control): Shared) -> impl IntoResponse {
    let _turn = HEAVY.acquire().await;
    ([(CONTENT_TYPE, Exposition::CONTENT_TYPE)], control.metrics().await)
}

async fn status(State(control): Shared) -> Response {
    let _turn = HEAVY.acquire().await;
    large_json(control.status().await).await
}

/// A count that is not known yet is an error, so that a poller such as KEDA does not act on it.
async fn autoscale(State(control): Shared, Path(cluster): Path<String>) -> Response {
    match control.services_status().scaling.remove(&cluster) {
        None => {
            (StatusCode::NOT_FOUND, "no cluster of this name has `autoscale`\n").into_response()
        }
        Some(status) if status.desired.is_none() => {
            (StatusCode::SERVICE_UNAVAILABLE, "the instances have not been counted yet\n")
                .into_response()
        }
        Some(status) => Json(status).into_response(),
    }
}

async fn histogram(State(control): Shared) -> Response {
    let _turn = HEAVY.acquire().await;
    large_json(control.histograms().await).await
}

async fn spectra(State(control): Shared) -> Response {
    let _turn = HEAVY.acquire().await;
    let histograms = control.histograms().await;
    blocking(move || Json(Spectra::from(histograms)).into_response()).await
}

/// Off the control thread, and into a `Vec`, which takes small writes faster than `Json`'s buffer.
async fn large_json(document: impl Serialize + Send + 'static) -> Response {
    match blocking(move || serde_json::to_vec(&document)).await {
        Ok(json) => ([(CONTENT_TYPE, "application/json")], json).into_response(),
        Err(error) => Refusal::Failed(error.to_string()).into_response(),
    }
}

/// The text is not given out: it may hold secrets.
async fn config(State(control): Shared) -> impl IntoResponse {
    let status = control.config_status();
    ([(ETAG, format!("\"{}\"", status.version))], Json(status))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PushQuery {
    #[serde(default)]
    dry_run: bool,
}

async fn push(
    State(control): Shared,
    Query(PushQuery { dry_run }): Query<PushQuery>,
    request: Request,
) -> Response {
    let expected = expected_versions(request.headers());
    let Ok(_turn) = PUSHES.try_acquire() else {
        return (StatusCode::TOO_MANY_REQUESTS, "too many pushes at once\n").into_response();
    };
    let text = match read_text(request).await {
        Ok(text) => text,
        Err((status, reason)) => return (status, format!("{reason}\n")).into_response(),
    };
    // No TOML document starts with a brace, and curl labels every body as a form.
    let is_json = text.trim_start_matches('\u{feff}').trim_start().starts_with('{');
    let format = if is_json { Format::Json } else { Format::Toml };
    control.push(Push { text, format, expected, dry_run }).await.into_response()
}

async fn read_text(request: Request) -> Result<String, (StatusCode, &'static str)> {
    let body = timeout(BODY_TIMEOUT, Bytes::from_request(request, &())).await;
    let body = body.map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the body took over 30 s"))?;
    let body = body.map_err(|rejection| match rejection.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => (status, "the body is larger than 16 MiB"),
        status => (status, "the body is incomplete"),
    })?;
    String::from_utf8(body.into()).map_err(|_| (StatusCode::BAD_REQUEST, "the body is not UTF-8"))
}

/// `None` if any version will do.
fn expected_versions(fields: &HeaderMap) -> Option<Vec<String>> {
    let lines = fields.get_all(IF_MATCH).into_iter().map(|line| line.to_str().unwrap_or_default());
    let tags = lines.flat_map(|line| line.split(',')).map(|tag| tag.trim().trim_matches('"'));
    let versions: Vec<String> = tags.map(Into::into).collect();
    (!versions.is_empty() && versions != ["*"]).then_some(versions)
}

async fn discard_pushed(State(control): Shared) -> Result<Done, Refusal> {
    control.discard_pushed().await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BackendQuery {
    backend: String,
    cluster: Option<String>,
    #[serde(default)]
    wait: bool,
}

async fn drain(State(control): Shared, Query(query): Query<BackendQuery>) -> Result<Done, Refusal> {
    control.drain(query.cluster, query.backend, query.wait).await
}

async fn undrain(
    State(control): Shared,
    Query(query): Query<BackendQuery>,
) -> Result<Done, Refusal> {
    control.undrain(query.cluster, query.backend).await
}

impl IntoResponse for Done {
    fn into_response(self) -> Response {
        let tag = self.version.as_ref().map(|version| [(ETAG, format!("\"{version}\""))]);
        (tag, Json(self)).into_response()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::Unknown(_) => StatusCode::NOT_FOUND,
            Self::Outdated(_) => StatusCode::PRECONDITION_FAILED,
            Self::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Stopping | Self::Replaced => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, format!("{self}\n")).into_response()
    }
}

/// Documents that grow with the configuration take turns, so that scrapers cannot take the shards'
/// cores.
static HEAVY: Semaphore = Semaphore::const_new(2);
static PUSHES: Semaphore = Semaphore::const_new(8);

const LARGEST_CONFIG: usize = 16 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

//! Instant queries to Prometheus, or to anything with its HTTP API.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;

use crate::config::Secret;
use crate::config::autoscale::{self, Nature};
use crate::control::clients;

pub(super) struct Prometheus {
    client: reqwest::Client,
    endpoint: reqwest::Url,
    token: Option<Secret>,
}

impl Prometheus {
    pub(super) fn new(server: &autoscale::Prometheus, cluster: &str) -> Result<Self, String> {
        let (client, endpoint) =
            clients::prometheus(server, cluster).map_err(|problem| problem.to_string())?;
        Ok(Self { client, endpoint, token: server.token.clone() })
    }

    pub(super) async fn ask(&self, query: &str, nature: Nature) -> Result<f64> {
        let mut request = self.client.get(self.endpoint.clone()).query(&[("query", query)]);
        // Read each time, for a token in a file is rotated.
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.reveal().map_err(anyhow::Error::msg)?);
        }
        let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
        let mut body = Vec::new();
        while let Some(piece) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            body.extend_from_slice(&piece);
            ensure!(
                body.len() <= LARGEST_ANSWER,
                "the answer is over 4 MiB; aggregate it with sum() or avg()"
            );
        }
        let status = response.status();
        let answer = serde_json::from_slice(&body)
            .map_err(|_| anyhow!("{status} is not an answer of Prometheus's API"))?;
        reduce(answer, nature)
    }
}

fn reduce(answer: Answer, nature: Nature) -> Result<f64> {
    let points = match answer.data {
        Some(Data::Vector(series)) => series.into_iter().map(|series| series.value).collect(),
        Some(Data::Scalar(point)) => vec![point],
        Some(Data::Matrix(_) | Data::String(_)) => {
            bail!("the query must give an instant vector or a scalar")
        }
        None => bail!("Prometheus says: {}", answer.error.unwrap_or_default()),
    };
    let values =
        points.iter().map(|(_, value)| value.parse::<f64>().context("a value is not a number"));
    let mut values = values.collect::<Result<Vec<_>>>()?;
    // A ratio over an idle instance is NaN, and says nothing of the others.
    values.retain(|value| !value.is_nan());
    ensure!(!values.is_empty(), "the query gives no value; if that means none, add `or vector(0)`");
    Ok(match nature {
        Nature::Total => values.iter().sum(),
        Nature::Average => values.iter().sum::<f64>() / values.len() as f64,
        Nature::Symptom | Nature::Age => values.into_iter().fold(f64::MIN, f64::max),
    })
}

#[derive(Deserialize)]
struct Answer {
    data: Option<Data>,
    error: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "lowercase")]
enum Data {
    Vector(Vec<Series>),
    Scalar(Point),
    Matrix(serde::de::IgnoredAny),
    String(serde::de::IgnoredAny),
}

#[derive(Deserialize)]
struct Series {
    value: Point,
}

/// A time, and a value as text.
type Point = (f64, String);

const LARGEST_ANSWER: usize = 4 << 20;

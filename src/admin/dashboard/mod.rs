//! The dashboard: this directory's files, and the one document that only it reads.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use serde::Serialize;

use crate::control::status::Histograms;

pub fn files<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.into_iter().fold(Router::new(), |router, (name, text)| {
        let (path, kind) = match name.rsplit_once('.') {
            Some((_, "html")) => ("/".into(), "text/html; charset=utf-8"),
            Some((_, "css")) => (format!("/dashboard/{name}"), "text/css; charset=utf-8"),
            Some((_, "svg")) => (format!("/dashboard/{name}"), "image/svg+xml"),
            _ => (format!("/dashboard/{name}"), "text/javascript; charset=utf-8"),
        };
        router.route(&path, get(([(CONTENT_TYPE, kind)], text)))
    })
}

/// Each shard's last ten seconds: finer than the buckets of `/status`, far smaller than
/// `/histogram`.
#[derive(Serialize)]
pub struct Spectra {
    bins_per_decade: u32,
    /// Bin `n` counts latencies from `10 ^ (n / bins_per_decade)` microseconds.
    shards: Vec<Vec<u64>>,
}

impl From<Histograms> for Spectra {
    fn from(histograms: Histograms) -> Self {
        let shards = histograms.shards.iter().map(|shard| spectrum(&shard.recent)).collect();
        Self { bins_per_decade: BINS_PER_DECADE, shards }
    }
}

fn spectrum(samples: &[(u64, u64)]) -> Vec<u64> {
    let mut bins = Vec::new();
    for &(micros, times) in samples {
        let bin = ((micros.max(1) as f64).log10() * f64::from(BINS_PER_DECADE)) as usize;
        bins.resize(bins.len().max(bin + 1), 0);
        bins[bin] += times;
    }
    bins
}

macro_rules! embedded {
    ($($name:literal),*) => { [$(($name, include_str!($name))),*] };
}

const FILES: [(&str, &str); 14] = embedded![
    "index.html",
    "icon.svg",
    "theme.css",
    "layout.css",
    "main.js",
    "backends.js",
    "chart.js",
    "cluster.js",
    "dom.js",
    "fleet.js",
    "format.js",
    "history.js",
    "overview.js",
    "shards.js"
];

const BINS_PER_DECADE: u32 = 16;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spectrum_loses_no_request() {
        let bins = spectrum(&[(0, 1), (1, 2), (1_000, 4), (1_100, 8), (1_200, 16)]);
        assert_eq!((bins.len(), bins[0], bins[48], bins[49]), (50, 3, 12, 16));
    }
}

//! Open-loop load: requests arrive at random, whether or not earlier ones were answered.

use std::net::SocketAddr;
use std::time::Duration;

use reqwest::{Client, StatusCode};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::tally::{Answer, Sample, Tally};
use crate::http::Criticality;

/// It has a thread of its own, which ends when this is dropped.
pub(super) struct Load(watch::Sender<Order>);

impl Load {
    pub(super) fn start(address: SocketAddr) -> anyhow::Result<Self> {
        let (orders, current) = watch::channel(Order { rate: 0.0, samples: None });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = client()?;
        let thread = std::thread::Builder::new().name("demo load".into());
        thread.spawn(move || runtime.block_on(generate(client, address, current)))?;
        Ok(Self(orders))
    }

    pub(super) fn set_rate(&self, rate: f64) {
        self.0.send_modify(|order| order.rate = rate);
    }

    /// Tallies the requests that are sent from now until the future is awaited. It is ready when
    /// each of them has ended.
    pub(super) fn tally(&self) -> impl Future<Output = Tally> {
        let (samples, mut received) = mpsc::channel(MOST_OUTSTANDING);
        self.0.send_modify(|order| order.samples = Some(samples));
        let counting = tokio::spawn(async move {
            let mut tally = Tally::default();
            while let Some(sample) = received.recv().await {
                tally.add(sample);
            }
            tally
        });
        async move {
            self.0.send_modify(|order| order.samples = None);
            crate::control::finished(counting).await
        }
    }
}

pub(super) fn client() -> reqwest::Result<Client> {
    Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build()
}

#[derive(Clone)]
struct Order {
    rate: f64,
    samples: Option<mpsc::Sender<Sample>>,
}

async fn generate(client: Client, address: SocketAddr, mut orders: watch::Receiver<Order>) {
    let _ = orders.wait_for(|order| order.rate > 0.0).await;
    let (mut due, mut outstanding) = (Instant::now(), JoinSet::new());
    while orders.has_changed().is_ok() {
        let Order { rate, samples } = orders.borrow().clone();
        due += Duration::from_secs_f64(-(1.0 - rand::random::<f64>()).ln() / rate);
        sleep_until(due).await;
        // This thread was stopped, as by Ctrl-Z. Catching up would be a surge of our own making.
        if due.elapsed() > LONGEST_CATCH_UP {
            due = Instant::now();
        }
        while outstanding.try_join_next().is_some() {}
        if outstanding.len() >= MOST_OUTSTANDING {
            outstanding.join_next().await;
        }

        let (criticality, path) = MIX[rand::random_range(..MIX.len())];
        let request = client.get(format!("http://{address}{path}"));
        outstanding.spawn(async move {
            let answer = ask(request).await.unwrap_or(Answer::Failed);
            if let Some(samples) = samples {
                // From when it was due, so that a late sender cannot hide a delay.
                let _ = samples.send(Sample { criticality, answer, latency: due.elapsed() }).await;
            }
        });
    }
}

async fn ask(request: reqwest::RequestBuilder) -> reqwest::Result<Answer> {
    let response = request.send().await?;
    let (status, body) = (response.status(), response.text().await?);
    Ok(match status {
        StatusCode::OK => Answer::Served { backend: body },
        StatusCode::SERVICE_UNAVAILABLE if body.starts_with("shed") => Answer::Shed,
        _ => Answer::Failed,
    })
}

/// The routes of `config.toml`, each as often as it is asked for.
const MIX: [(Criticality, &str); 7] = [
    (Criticality::Critical, "/checkout"),
    (Criticality::High, "/cart"),
    (Criticality::Normal, "/search"),
    (Criticality::Normal, "/search"),
    (Criticality::Low, "/recommendations"),
    (Criticality::Low, "/recommendations"),
    (Criticality::Low, "/recommendations"),
];

/// A request that takes longer has failed.
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_CATCH_UP: Duration = Duration::from_millis(500);
const MOST_OUTSTANDING: usize = 1024;

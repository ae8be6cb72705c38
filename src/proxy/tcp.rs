//! A TCP connection: the same choice of backend and the same relay, with no heads.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use super::call::Call;
use super::relay::Relay;
use super::room::unless_displaced;
use super::shard_cluster::Charge;
use super::summary::{Labels, Summary};
use super::upload::Upload;
use super::{Client, Failure, ShardCluster};
use crate::cluster::{Ask, Outcome, Verdict};
use crate::config::{Listener, Timeouts};
use crate::conn::h1::Wire;
use crate::conn::{Fault, Side, Stream, tls};
use crate::metrics::Close;
use crate::metrics::access_log::Phase;
use crate::pool::Purpose;
use crate::route;
use crate::runtime::{Recycled, Timer, now, until};

pub async fn serve_tcp(client: &Client, stream: &mut Stream) -> Close {
    let (routing, listener) = client.entrance.routing();
    let (plan, context) = (&routing.plan, client.entrance.context);
    let mut summary = Summary::new(now(), client.addresses.source.ip(), Phase::Admission);
    let choice = Recycled::new(choose_cluster(client, stream, &plan.config.listeners[listener]));
    let chosen = unless_displaced(choice).await.unwrap_or(Err(Close::ConnectionLimit));
    let cluster = match chosen.map(|name| plan.config.clusters.get_index_of(name)) {
        Ok(Some(cluster)) => cluster,
        Ok(None) => return Close::NoRoute,
        Err(reason) => return reason,
    };
    let mut labels = Labels::default();
    labels.begin(plan, client.server_name.as_deref().unwrap_or_default().as_bytes(), b"");
    labels.set_cluster(plan, cluster);
    let timeouts = plan.config.clusters[cluster].timeouts(None);
    let cluster = Rc::clone(&routing.clusters[cluster]);
    // The connection may outlast any number of reloads, and must not keep their plans.
    drop(routing);

    let mut down = Wire::tunnel(stream);
    let failure = tunnel(client, &cluster, &timeouts, &mut down, &mut summary).await.err();
    if failure.is_some_and(|failure| failure != Failure::TunnelIdle)
        && summary.phase == Phase::Tunnel
    {
        down.abort();
    }
    summary.count_bytes(context);
    if let Some((format, record)) = summary.record(&labels, "TCP", now(), failure) {
        context.log(format, &record);
    }
    failure.map_or(Close::Completed, Failure::close)
}

async fn choose_cluster<'a>(
    client: &Client,
    stream: &mut Stream,
    listener: &'a Listener,
) -> Result<&'a str, Close> {
    let mut name = client.server_name.as_deref().map(String::from);
    if !listener.sni.is_empty() && !client.is_tls {
        let peeked =
            until(now().after(listener.head_timeout.get()), tls::peek_server_name(stream)).await;
        name = peeked.ok_or(Close::TlsTimeout)?.map_err(|fault| match fault {
            Fault::Tls => Close::TlsFailed,
            _ => Close::ClientClosed,
        })?;
    }
    let rule = name.and_then(|name| {
        listener.sni.iter().find(|rule| rule.host.iter().any(|host| host.matches(name.as_bytes())))
    });
    rule.map(|rule| rule.cluster.as_str()).or(listener.cluster.as_deref()).ok_or(Close::NoRoute)
}

async fn tunnel(
    client: &Client,
    cluster: &Rc<ShardCluster>,
    timeouts: &Timeouts,
    down: &mut impl Side,
    summary: &mut Summary,
) -> Result<(), Failure> {
    let ip = summary.client;
    let deadline = now().after(timeouts.response);
    let ask = Ask { deadline, hash: Some(route::hash_address(ip)), ..Ask::new(None, 0) };
    let mut call = Call::begin(cluster, ask, ip, Purpose::Tcp, timeouts, &client.addresses);
    let mut timer = Timer::new();
    let mut last_failure = None;
    let mut leg = loop {
        let next = poll_fn(|cx| call.poll_next(&mut timer, summary, cx)).await;
        let mut leg = next.map_err(|refusal| last_failure.unwrap_or(refusal))?;
        summary.backend = Some(Rc::clone(&leg.host));
        last_failure = poll_fn(|cx| leg.poll_link(cx).map(Result::err)).await;
        let outcome = last_failure.map_or(Outcome::Connected, |failure| leg.outcome_of(failure));
        if call.settle(&mut leg, outcome, true) == Verdict::Final {
            break last_failure.map_or(Ok(leg), Err)?;
        }
    };
    summary.backend_time = Some(now() - leg.began);
    summary.phase = Phase::Tunnel;

    let mut upload = Upload::endless();
    let mut relay = Relay::tunnel(&mut leg, &mut upload, timeouts.tunnel);
    let mut charge = Charge::new(cluster);
    let result = poll_fn(|cx| {
        relay.poll(down, &mut leg, &mut upload, &mut charge, &mut timer, |_, _| Poll::Pending, cx)
    })
    .await;
    (summary.bytes_received, summary.bytes_sent) = (upload.bytes, relay.download.bytes);
    result.inspect_err(|_| leg.abort())
}

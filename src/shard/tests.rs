//! A shard on the test's own thread, where its allocations can be counted.

use std::future::poll_fn;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;

use tokio::sync::oneshot;

use super::*;
use crate::balance::Endpoint;
use crate::cluster::Merged;
use crate::config::Config;
use crate::runtime::counting::allocations;
use crate::runtime::now;

const PERIODS: usize = 4;
const EXCHANGES: [(&str, &str); 3] = [
    ("GET / HTTP/1.1\r\nHost: a\r\nAccept: */*\r\n\r\n", "Content-Length: 3\r\n\r\nend"),
    (
        "POST /a?b HTTP/1.1\r\nHost: a\r\nConnection: keep-alive\r\nContent-Length: 3\r\n\r\nend",
        "Keep-Alive: timeout=60\r\nContent-Length: 3\r\n\r\nend",
    ),
    (
        "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nend\r\n0\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\n3\r\nend\r\n0\r\n\r\n",
    ),
];

#[test]
fn a_request_allocates_nothing_once_the_shard_is_warm() {
    for features in [Features::Best, Features::Linux58] {
        let counted = thread::spawn(move || runtime::run(features, count_allocations()));
        assert_eq!(counted.join().unwrap(), Some(0), "{features:?}");
    }
}

/// The fewest in a period of 300 requests. A free list may reach a new height in any one of them.
async fn count_allocations() -> u64 {
    let backend = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = start_shard(backend.local_addr().unwrap());
    let (signal, signals) = runtime::mailbox(PERIODS).unwrap();
    thread::spawn(move || {
        let (mut client, mut server) = (TcpStream::connect(address).unwrap(), None);
        let mut bytes = [0; 1024];
        for round in 0..100 * PERIODS {
            for (request, response) in EXCHANGES {
                client.write_all(request.as_bytes()).unwrap();
                let server = server.get_or_insert_with(|| backend.accept().unwrap().0);
                assert!(server.read(&mut bytes).unwrap() > request.len() / 2);
                server.write_all(format!("HTTP/1.1 200 OK\r\n{response}").as_bytes()).unwrap();
                let len = client.read(&mut bytes).unwrap();
                assert!(bytes[..len].starts_with(b"HTTP/1.1 200 OK\r\n"));
            }
            if round % 100 == 99 {
                signal.send(()).unwrap();
            }
        }
    });
    let mut signals = signals.open();
    let mut fewest = u64::MAX;
    for _ in 0..PERIODS {
        let before = allocations();
        poll_fn(|cx| signals.poll_receive(cx)).await;
        fewest = fewest.min(allocations() - before);
    }
    fewest
}

/// With every default on. It has no ticker, since reports are not the requests' doing.
fn start_shard(backend: SocketAddr) -> SocketAddr {
    let text = format!(
        "listeners = [{{ address = '127.0.0.1:0' }}]
         routes = [{{ cluster = 'app' }}]
         clusters.app.backends = ['{backend}']"
    );
    let resources = Resources { shards: 1, descriptors: 1024, memory_bytes: 1 << 30 };
    let plan = Plan::build(Config::from_toml(&text).unwrap().into(), resources, None).unwrap();
    let cluster = &plan.clusters[0];
    let mut merged = Merged::new(Arc::clone(&cluster.setup), 1, now());
    merged.balance_mut().set_backends(vec![Endpoint::new(backend)], now());
    merged.tick(now(), &mut rand::rng(), &mut Vec::new());

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let sockets = vec![ListenSocket { listener: 0, address, fd: Arc::new(listener.into()) }];
    let (commands, mailbox) = runtime::mailbox(2).unwrap();
    commands.send(Command::Views(vec![(cluster.id, merged.view(0).unwrap())])).unwrap();
    let reply = oneshot::channel().0;
    commands.send(Command::Configure { plan: plan.into(), sockets, reply }).unwrap();

    let context = ShardContext::new(Place { index: 0, shards: 1 }, mpsc::sync_channel(0).0);
    let (spread, mut doors) = Spread::new(1).unwrap();
    runtime::spawn(Shard::new(context, spread).obey(mailbox.open(), doors.remove(0).open()));
    address
}

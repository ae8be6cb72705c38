use std::thread;

use tungstenite::{Message as Frame, WebSocket};

use super::*;
use crate::http1::{
    A_MOMENT, GET, OK, Stage, assert_reusable, forgiving, wait_until_nothing_is_in_flight,
};
use crate::tls::Site;

#[test]
fn a_real_client_and_server_exchange_frames_and_close() {
    let (site, backend) = (Site::new(), Backend::raw(echo));
    let (plain, secure) = (Proxy::to(&[&backend]), site.serve(&backend, ""));
    for (connection, proxy) in [(plain.connect(), &plain), (site.connect(&secure), &secure)] {
        let mut socket = open(connection);
        for frame in [Frame::text("hello"), Frame::binary(pattern(200_000)), Frame::text("")] {
            socket.send(frame.clone()).unwrap();
            assert!(socket.read().unwrap() == frame);
        }
        socket.send(Frame::Ping("there?".into())).unwrap();
        assert_eq!(socket.read().unwrap(), Frame::Pong("there?".into()));
        socket.close(None).unwrap();
        assert!(socket.read().unwrap().is_close());
        socket.into_inner().expect_closed();
        wait_until_nothing_is_in_flight(proxy);
    }
}

#[test]
fn connection_is_read_as_a_list_and_bytes_that_follow_either_head_are_kept() {
    let stage = Stage::new();
    for connection in ["keep-alive, Upgrade", "UPGRADE", "keep-alive\r\nConnection: upgrade"] {
        let (mut client, mut server, request) = stage.open(upgrade(connection) + "early");
        assert_eq!(request.field("connection").unwrap().to_lowercase(), "upgrade");
        assert_eq!(request.field("upgrade"), Some("WebSocket"));
        assert_eq!(request.field("sec-websocket-protocol"), Some("chat"));
        assert!(server.is_silent_for(A_MOMENT / 4), "no byte may cross before the 101");

        server.send(format!("{SWITCHING}first"));
        let head = client.read_head().expect(101);
        assert_eq!(head.field("connection").unwrap().to_lowercase(), "upgrade");
        assert_eq!(
            (head.field("upgrade"), head.field("transfer-encoding")),
            (Some("websocket"), None)
        );
        assert_eq!(
            (client.read_bytes(5), server.read_bytes(5)),
            (b"first".into(), b"early".into())
        );
    }
}

#[test]
fn the_last_bytes_before_a_reset_are_passed_on() {
    let stage = Stage::new();
    let (mut client, mut server, _) = stage.open(upgrade("upgrade"));
    server.send(SWITCHING);
    client.read_head().expect(101);
    assert_last_bytes_cross(&stage.proxy, server, client);
}

#[test]
fn a_refused_upgrade_opens_no_tunnel() {
    let stage = Stage::new();
    let (mut client, mut server, _) = stage.open(upgrade("upgrade"));
    server.send("HTTP/1.1 403 Forbidden\r\nContent-Length: 2\r\n\r\nno");
    assert_eq!(client.read_message().expect(403).text(), "no");
    client.send(GET);
    assert_eq!(server.read_head().field("x-forwarded-for"), Some("127.0.0.1"));
    server.send(OK);
    client.read_message().expect(200);
    assert_reusable(&mut client, &mut server);
}

#[test]
fn no_upgrade_leads_to_a_protocol_that_would_carry_requests_past_the_routes() {
    let stage = Stage::with("", "retry = false");
    for offer in ["WebSocket, h2c", "WebSocket\r\nUpgrade: H2C", "WebSocket"] {
        let (mut client, mut server, request) =
            stage.open(upgrade("upgrade").replace(": WebSocket", &format!(": {offer}")));
        assert!(!format!("{request:?}").to_lowercase().contains("h2c"), "{request:?}");
        server.send(SWITCHING.replace("websocket", "h2c"));
        client.read_head().expect(502);
    }
}

#[test]
fn only_the_tunnel_timeout_applies() {
    let backend = Backend::raw(echo);
    let listener = "head_timeout = '1s'\nidle_timeout = '1s'\nbody_timeout = '1s'";
    let proxy = forgiving(
        &backend,
        listener,
        "timeout = '1s'\nbody_timeout = '1s'\ntunnel_timeout = '2500ms'",
    );
    let mut socket = open(proxy.connect());
    thread::sleep(12 * A_MOMENT);
    assert_answers(&mut socket);
    socket.into_inner().expect_closed();
}

#[test]
fn it_outlives_a_reload_and_counts_as_load_but_not_as_latency() {
    let (a, b) = (Backend::raw(echo), Backend::raw(echo));
    let config =
        format!("[clusters.app]\nbackends = ['{a}', '{b}']\nbalance = 'least_connections'");
    let proxy = Proxy::start(&config);
    let mut sockets: Vec<_> = (0..6).map(|_| open(proxy.connect())).collect();
    assert_eq!((a.connections(), b.connections()), (3, 3));

    proxy
        .reload(&format!(
            "{config}\n[[routes]]\npath = '/new'\nreply.status = 204\n[[routes]]\ncluster = 'app'"
        ))
        .success();
    proxy.get("/new").expect(204);
    sockets.iter_mut().for_each(assert_answers);

    thread::sleep(15 * A_MOMENT);
    drop(sockets);
    wait_until("they are counted", || {
        proxy.metrics().sum("shardgate_requests_total", &[("code", "101")]) == 6.0
    });
    assert!(proxy.metrics().sum("shardgate_request_duration_seconds_sum", &[]) < 6.0 * 1.5);
}

#[test]
fn a_cluster_that_speaks_http_2_is_upgraded_over_http_1_1() {
    let site = Site::new();
    let mut tls = site.root.issue(&["127.0.0.1"]).server();
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let backend = Listener::start().with_tls(tls).serve_raw(echo);
    let config =
        format!("[clusters.app]\nbackends = '{backend}'\nprotocol = 'http2'\ntls.ca = 'ca.pem'");
    let proxy = Proxy::start_in(&site.dir, &config);
    assert_answers(&mut open(proxy.connect()));
}

fn echo(connection: Connection) {
    let Ok(mut socket) = tungstenite::accept(connection) else { return };
    while let Ok(frame) = socket.read() {
        if frame.is_text() || frame.is_binary() {
            socket.send(frame).ok();
        }
    }
}

fn open(connection: Connection) -> WebSocket<Connection> {
    let opened = tungstenite::client("ws://a.test/chat", connection);
    opened.unwrap_or_else(|error| panic!("the handshake failed: {error}")).0
}

fn assert_answers(socket: &mut WebSocket<Connection>) {
    socket.send(Frame::text("still there?")).unwrap();
    assert_eq!(socket.read().unwrap(), Frame::text("still there?"));
}

fn upgrade(connection: &str) -> String {
    format!(
        "GET /chat HTTP/1.1\r\nHost: a\r\nConnection: {connection}\r\nUpgrade: WebSocket\r\n\
         Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\
         Sec-WebSocket-Protocol: chat\r\n\r\n"
    )
}

const SWITCHING: &str =
    "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";

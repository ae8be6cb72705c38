//! Who gives way when a cluster or the process is full.

use std::io::Write;
use std::thread;

use super::streaming::{ok_of, post_of};
use super::*;
use crate::http2::peer::{Frame, NO_ERROR, Peer};

#[test]
fn the_slowest_upload_gives_way_at_each_cap_of_a_cluster() {
    for cap in ["max_pending", "max_connections", "max_in_flight"] {
        let stage = Stage::with("", &format!("{cap} = 3"));
        let [mut steady, mut trickling, mut stalled] =
            [(); 3].map(|()| stage.open(post_of(1 << 20)));
        for _ in 0..15 {
            steady.0.send([0; 1000]);
            trickling.0.send("x");
            thread::sleep(A_MOMENT);
        }
        let mut served = Vec::new();
        for _ in 0..2 {
            served.push(stage.open(GET));
        }
        for (client, server, _) in [&mut trickling, &mut stalled] {
            assert_own_reply(&client.read_message(), 503, "connection_limit_reached");
            client.expect_closed();
            server.read_until_closed();
        }
        for (client, server, _) in served.iter_mut().chain([&mut steady]) {
            server.send(OK);
            client.read_message().expect(200);
        }
        assert_eq!(stage.proxy.backends("app")[0]["errors"], 0, "{cap}");
    }
}

#[test]
fn only_as_many_give_way_as_need_room_and_only_in_their_own_cluster() {
    let backend = Listener::start();
    let proxy = Proxy::start(&format!(
        "routes = [{{ method = 'PUT', cluster = 'other' }}, {{ cluster = 'app' }}]
         clusters.app = {{ backends = '{backend}', max_pending = 2 }}
         clusters.other.backends = '{backend}'"
    ));
    let stage = Stage { proxy, backend };
    let [mut elsewhere, mut older, mut newer] =
        ["PUT", "POST", "POST"].map(|method| stage.open(post_of(9).replace("POST", method)));
    thread::sleep(PAST_THE_GRACE);
    let _served = stage.open(GET);
    older.0.read_message().expect(503);
    assert!(newer.0.is_silent_for(A_MOMENT) && elsewhere.0.is_silent_for(A_MOMENT));
}

#[test]
fn a_client_that_does_not_read_gives_way_and_quiet_streams_do_not() {
    let stage = Stage::with("", "max_connections = 4");
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let grpc = CHUNKED_POST.replace("Host", "Content-Type: application/grpc\r\nHost");
    let mut quiet = [
        (format!("GET / HTTP/1.1\r\nHost: a\r\n{upgrade}"), format!("HTTP/1.1 101 \r\n{upgrade}")),
        (grpc, CHUNKED_OK.into()),
        (GET.into(), CHUNKED_OK.into()),
    ]
    .map(|(request, response)| {
        let (mut client, mut server, _) = stage.open(request);
        server.send(response);
        client.read_head();
        (client, server)
    });
    let (_never_reads, mut server, _) = stage.open(GET);
    server.send(ok_of(1 << 30)).socket().set_write_timeout(Some(5 * A_MOMENT)).unwrap();
    while server.write(&[0; 1 << 16]).is_ok() {}

    let (mut client, mut server, _) = stage.open(GET);
    server.send(OK);
    client.read_message().expect(200);
    assert!(quiet.iter_mut().all(|(client, _)| client.is_silent_for(A_MOMENT)));
}

#[test]
fn a_reader_that_is_steady_or_pauses_after_a_burst_does_not_give_way() {
    let backend = Backend::raw(|mut server| {
        server.read_head();
        server.send(ok_of(1 << 30));
        while server.write_all(&[0; 1 << 16]).is_ok() {}
    });
    let habits = [(1 << 16, 20_000), (4 << 20, 0)];
    for (is_http2, (burst, sip)) in
        [false, true].into_iter().flat_map(|it| habits.map(|habit| (it, habit)))
    {
        let proxy = forgiving(&backend, "", "max_connections = 1\nconnect_timeout = '3s'");
        let mut reader = if is_http2 {
            let mut peer = Peer::client(&proxy);
            peer.get(1, "/");
            peer.grant(1, 1 << 30);
            peer.connection
        } else {
            let mut client = proxy.connect();
            client.send(GET);
            client
        };
        reader.socket().set_recv_buffer_size(1 << 16).unwrap();
        reader.read_bytes(burst);
        let mut queued = proxy.connect();
        queued.send(GET);
        while queued.is_silent_for(A_MOMENT / 2) {
            reader.read_bytes(sip);
        }
        queued.read_head().expect(503);
    }
}

#[test]
fn a_stalled_http2_stream_gives_way_and_its_connection_lives_on() {
    let backend = Backend::named("ok");
    let proxy = forgiving(&backend, "", "max_pending = 1");
    let mut client = Peer::client(&proxy);
    client.request(1, "POST", "/", &[("content-type", "application/grpc")], false);
    thread::sleep(PAST_THE_GRACE);
    client.get(3, "/");
    assert_eq!(client.text(3), "ok");
    assert_eq!(client.next(1).field("grpc-status"), Some("14"));
}

#[test]
fn at_the_descriptor_cap_the_longest_idle_or_stalled_make_room() {
    let site = crate::tls::Site::new();
    let backend = Backend::named("ok");
    let config = format!(
        "clusters.app.backends = '{backend}'
         [[listeners]]\naddress = '127.0.0.1:0'\nhead_timeout = '1m'
         [[listeners]]\naddress = '127.0.0.1:0'\nhead_timeout = '1m'\n{}",
        crate::tls::SITE_CERTIFICATE
    );
    let proxy = with_few_descriptors(&site.dir, &config);
    let mut oldest = [(); 3].map(|()| proxy.connect());
    oldest[0].get("/").expect(200);
    oldest[1].send("GET / HT");
    oldest[2].send(post_of(9));
    let mut http2 = Peer::client(&proxy);
    http2.ping();
    let mut handshake = Connection::open(proxy.listener(1));
    handshake.send([22]);
    thread::sleep(PAST_THE_GRACE);

    let mut crowd = Vec::new();
    while crowd.len() < 2 * DESCRIPTORS {
        crowd.push(wait_for("a new client is served", || {
            let mut client = proxy.connect();
            client.try_request("GET", "/", &[], "").ok()?.expect(200);
            Some(client)
        }));
    }
    assert_eq!(http2.next(0), Frame::GoAway { last: 0, code: NO_ERROR });
    for client in oldest.iter_mut().chain([&mut http2.connection, &mut handshake, &mut crowd[0]]) {
        client.read_until_closed();
    }
    crowd[2 * DESCRIPTORS - 50].get("/").expect(200);
    wait_for_close_reason(&proxy, "connection_limit");
}

#[test]
fn with_nobody_to_give_way_new_clients_are_turned_away_and_the_served_go_on() {
    let backend = Listener::start();
    let config = format!(
        "[clusters.app]\nbackends = '{backend}'
         max_in_flight = 1\nmax_pending = 1000\nqueue_timeout = '1m'"
    );
    let stage = Stage { proxy: with_few_descriptors(&Dir::new(), &config), backend };
    let (mut served, mut server, _) = stage.open(GET);

    let mut crowd: Vec<_> = (0..DESCRIPTORS + 20).map(|_| stage.proxy.connect()).collect();
    crowd.iter_mut().for_each(|client| drop(client.write_all(GET.as_bytes())));
    crowd.last_mut().unwrap().expect_closed();
    server.send(OK);
    served.read_message().expect(200);
    stage.proxy.admin_get("/live").expect(200);
    drop(crowd);
    let _backend = stage.backend.serve(|_| Reply::ok(""));
    drop(server);
    wait_until("new clients are served", || {
        stage.proxy.connect().try_request("GET", "/", &[], "").is_ok()
    });
}

fn with_few_descriptors(dir: &Dir, config: &str) -> Proxy {
    let run = Proxy::command(dir, config);
    let mut limited = std::process::Command::new("sh");
    limited.args(["-c", &format!("ulimit -n {DESCRIPTORS} && exec \"$@\""), "sh"]);
    Proxy::launch(dir, limited.arg(run.get_program()).args(run.get_args())).ready()
}

const DESCRIPTORS: usize = 200;
/// Nobody gives way who has been waited for less than a second.
const PAST_THE_GRACE: Duration = Duration::from_millis(1200);

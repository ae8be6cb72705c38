//! Connections to backends: reuse, retirement, and failure to connect.

use std::time::Instant;

use super::streaming::post_of;
use super::*;

#[test]
fn clients_share_a_pooled_connection() {
    let backend = Backend::named("ok");
    let proxy = Proxy::to(&[&backend]);
    for _ in 0..20 {
        proxy.get("/").expect(200);
    }
    assert_eq!(backend.connections(), 1);
}

#[test]
fn concurrent_requests_get_a_connection_each_and_all_are_kept() {
    let stage = Stage::new();
    let mut pairs: Vec<_> = (0..16).map(|_| stage.open(GET)).collect();
    for (client, server, _) in &mut pairs {
        server.send(OK);
        client.read_message().expect(200);
    }
    for (client, ..) in &mut pairs {
        client.send(GET);
    }
    for (_, server, _) in &mut pairs {
        server.read_head();
    }
}

#[test]
fn an_idle_connection_that_the_backend_ends_costs_no_post() {
    for last_words in ["", "HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\n\r\n"] {
        let stage = Stage::with("", "retry = false");
        let (mut client, mut server) = pooled(&stage, OK);
        server.send(last_words).finish_sending();
        server.expect_closed();

        client.send(post_of(5) + "order");
        let mut fresh = stage.backend.accept();
        assert_eq!(fresh.read_message().text(), "order");
        fresh.send(OK);
        client.read_message().expect(200);
    }
}

#[test]
fn an_idempotent_request_that_meets_a_close_is_resent_on_a_fresh_connection() {
    let ways: [fn(Connection); 2] = [drop, Connection::reset];
    for (request, end) in
        [GET, &(post_of(5).replace("POST", "PUT") + "hello"), &GET.replace("GET", "DELETE")]
            .into_iter()
            .zip(ways.repeat(2))
    {
        let stage = Stage::with("", "retry = false");
        let (mut client, mut server) = pooled(&stage, OK);
        client.send(request);
        let first = server.read_message();
        end(server);

        let mut fresh = stage.backend.accept();
        let second = fresh.read_message();
        assert_eq!((first.start, first.body), (second.start, second.body));
        fresh.send(OK);
        client.read_message().expect(200);
        wait_until_nothing_is_in_flight(&stage.proxy);
        assert_eq!(stage.proxy.backends("app")[0]["errors"], 0);
    }
}

#[test]
fn a_resend_skips_the_other_pooled_connections_and_happens_once() {
    let stage = Stage::with("", "retry = false");
    let mut pairs = [stage.open(GET), stage.open(GET)];
    for (client, server, _) in &mut pairs {
        server.send(OK);
        client.read_message();
    }
    let [(mut client, first, _), (_, second, _)] = pairs;
    let mut servers = vec![first, second];
    client.send(GET);
    let used = wait_for("the request arrives", || {
        servers.iter_mut().position(|s| !s.is_silent_for(A_MOMENT / 10))
    });
    drop(servers.remove(used));

    stage.backend.accept().read_head();
    assert_own_reply(&client.read_message(), 502, "connection_terminated");
    assert!(stage.backend.accept_within(A_MOMENT).is_none());
}

#[test]
fn a_post_that_was_written_is_never_resent() {
    for method in ["POST", "PATCH"] {
        let stage = Stage::new();
        let (mut client, mut server) = pooled(&stage, OK);
        client.send(post_of(5).replace("POST", method) + "order");
        server.read_message();
        drop(server);
        assert_own_reply(&client.read_message(), 502, "connection_terminated");
        assert!(stage.backend.accept_within(A_MOMENT).is_none());
    }
}

#[test]
fn a_connection_is_retired_before_the_backends_keep_alive_timeout() {
    let stage = Stage::new();
    let response = "HTTP/1.1 200 OK\r\nKeep-Alive: max=100, timeout=2\r\nContent-Length: 0\r\n\r\n";
    let (mut client, mut server) = pooled(&stage, response);
    // By now the backend's close could cross a request.
    std::thread::sleep(Duration::from_millis(1950));
    client.send(post_of(0));
    stage.backend.accept().read_head();
    server.expect_closed();
}

#[test]
fn a_connection_is_retired_before_the_age_at_which_the_backend_was_seen_to_close() {
    let stage = Stage::new();
    for _ in 0..3 {
        let (_, mut server) = pooled(&stage, OK);
        if server.is_silent_for(Duration::from_millis(1100)) {
            server.finish_sending();
        }
        server.expect_closed();
    }
    let (mut client, mut server) = pooled(&stage, OK);
    std::thread::sleep(Duration::from_millis(1090));
    client.send(post_of(0));
    stage.backend.accept().read_head();
    server.expect_closed();
}

#[test]
fn a_backends_restart_does_not_teach_the_pool_to_keep_nothing() {
    let stage = Stage::new();
    let (_, mut server) = pooled(&stage, OK);
    server.finish_sending();
    server.expect_closed();

    let (mut client, mut server) = pooled(&stage, OK);
    assert!(server.is_silent_for(2 * A_MOMENT));
    assert_reusable(&mut client, &mut server);
}

#[test]
fn an_unused_connection_is_closed_after_the_clusters_idle_timeout() {
    let stage = Stage::with("", "idle_timeout = '200ms'");
    pooled(&stage, OK).1.expect_closed();
}

#[test]
fn a_connection_answered_before_its_upload_ended_is_not_given_to_another_request() {
    let stage = Stage::new();
    let (mut client, mut server, _) = stage.open(post_of(100) + "start");
    server.send(OK);
    client.read_message().expect(200);
    let (_, _, head) = stage.open("GET /other HTTP/1.1\r\nHost: a\r\n\r\n");
    assert_eq!(head.target(), "/other");
}

#[test]
fn a_failed_connect_moves_even_a_large_post_to_another_backend() {
    let (refusing, hanging, working) = (Port::reserve(), BlackHole::start(), Backend::echo());
    let proxy = Proxy::start(&format!(
        "[clusters.app]\nbackends = ['{refusing}', '{hanging}', '{working}']
         balance = 'round_robin'\nconnect_timeout = '300ms'"
    ));
    let body = pattern(200_000);
    for _ in 0..6 {
        assert!(proxy.connect().request("POST", "/", &[], &body).expect(200).body == body);
    }
    assert_eq!(working.hits(), 6);
}

#[test]
fn the_fallback_takes_what_no_backend_accepts_and_what_an_open_breaker_refuses() {
    let (port, spare) = (Port::reserve(), Backend::echo());
    let config = format!(
        "clusters = {{ main.backends = '{port}', spare.backends = '{spare}' }}
         routes = [{{ cluster = 'main', fallback = 'spare', rewrite.path_prefix = '/v2' }}]"
    );
    let proxy = Proxy::start(&config);
    for size in [0, 10, 200_000].repeat(15) {
        let body = pattern(size);
        assert!(proxy.connect().request("POST", "/a", &[], &body).expect(200).body == body);
    }
    assert_eq!(spare.last_request().target(), "/v2/a");

    let main = Listener::on(port.address()).serve(|_| Reply::raw("").then_close());
    let proxy = Proxy::start(&config);
    let post = || proxy.connect().request("POST", "/", &[], "order").status();
    assert_eq!((post(), main.hits()), (502, 1), "what may have been processed is not repeated");
    wait_until("the breaker opens", || (0..10).any(|_| post() == 200));
}

#[test]
fn with_no_other_backend_a_failed_connect_is_explained() {
    let port = Port::reserve();
    let proxy = forgiving(&port, "", "");
    assert_own_reply(&proxy.get("/"), 502, "connection_refused");
    let _backend = Listener::on(port.address()).serve(|_| Reply::ok("back"));
    wait_until("the backend is used again", || proxy.get("/").text() == "back");

    let hanging = BlackHole::start();
    let proxy = forgiving(&hanging, "", "connect_timeout = '100ms'");
    let start = Instant::now();
    assert_own_reply(&proxy.get("/"), 504, "connection_timeout");
    assert!(start.elapsed() >= Duration::from_millis(90));
}

#[test]
fn at_max_connections_a_request_waits_for_a_free_one() {
    let stage = Stage::with("", "max_connections = 1");
    let (mut first, mut server, _) = stage.open(GET);
    let mut second = stage.proxy.connect();
    second.send("GET /second HTTP/1.1\r\nHost: a\r\n\r\n");
    assert!(stage.backend.accept_within(A_MOMENT).is_none());
    server.send(OK);
    first.read_message().expect(200);
    assert_eq!(server.read_head().target(), "/second");
    server.send(OK);
    second.read_message().expect(200);
}

/// Both ends after one exchange, with the backend's connection back in the pool.
fn pooled(stage: &Stage, response: &str) -> (Connection, Connection) {
    let (mut client, mut server, _) = stage.open(GET);
    server.send(response);
    client.read_message().expect(200);
    (client, server)
}

//! The client's connection: keep-alive, HTTP/1.0, pipelining and leaving early.

use std::io::Write;
use std::thread;

use super::*;

#[test]
fn a_clients_close_ends_its_connection_and_not_the_backends() {
    let backend = Backend::named("ok");
    let proxy = Proxy::to(&[&backend]);
    for tokens in ["close", "x-a, CLOSE"] {
        let mut client = proxy.connect();
        client.send(format!("GET / HTTP/1.1\r\nHost: a\r\nConnection: {tokens}\r\n\r\n{GET}"));
        assert!(client.read_message().expect(200).closes());
        client.expect_closed();
    }
    assert_eq!((backend.hits(), backend.connections()), (2, 1));
}

#[test]
fn a_backends_close_ends_its_connection_and_not_the_clients() {
    let stage = Stage::new();
    let mut client = stage.proxy.connect();
    for start in ["HTTP/1.1 200 OK\r\nConnection: Close", "HTTP/1.0 200 OK"] {
        client.send(GET);
        let mut server = stage.backend.accept();
        server.read_head();
        server.send(format!("{start}\r\nContent-Length: 0\r\n\r\n"));
        assert!(!client.read_message().expect(200).closes());
        server.expect_closed();
    }
}

#[test]
fn http_1_0_needs_no_host_gets_no_chunks_and_is_closed() {
    let stage = Stage::new();
    let (mut client, mut server, request) = stage.open("GET / HTTP/1.0\r\n\r\n");
    assert!(request.start.ends_with("1.0") || request.field("host").is_some(), "{request:?}");
    server.send(format!("{CHUNKED_OK}2\r\nhe\r\n3\r\nllo\r\n0\r\nX-Sum: 1\r\n\r\n"));
    let reply = client.read_message();
    assert_eq!((reply.field("transfer-encoding"), &*reply.text()), (None, "hello"));
    client.expect_closed();
}

#[test]
fn http_1_0_keeps_alive_when_it_asks_and_the_length_is_known() {
    let stage = Stage::new();
    let request = "GET / HTTP/1.0\r\nHost: a\r\nConnection: Keep-Alive\r\n\r\n";
    let (mut client, mut server, _) = stage.open(request);
    server.send(OK);
    let reply = client.read_message();
    assert_eq!(reply.field("connection").map(str::to_lowercase).as_deref(), Some("keep-alive"));

    client.send(request);
    server.read_head();
    server.send(format!("{CHUNKED_OK}2\r\nok\r\n{LAST_CHUNK}"));
    assert_eq!(client.read_message().text(), "ok");
}

#[test]
fn a_body_cut_short_is_a_reset_to_http_1_0_where_a_close_would_look_complete() {
    let stage = Stage::new();
    let (mut client, mut server, _) = stage.open("GET / HTTP/1.0\r\n\r\n");
    server.send(format!("{CHUNKED_OK}5\r\nhello\r\n"));
    client.read_head().expect(200);
    client.read_bytes(5);
    drop(server);
    assert!(std::io::read_to_string(client).is_err());
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    let backend = Backend::start(|request| {
        if request.target() == "/0" {
            thread::sleep(A_MOMENT);
        }
        Reply::ok([request.target().as_bytes(), &request.body].concat())
    });
    let proxy = Proxy::to(&[&backend]);
    let request = |index: usize| match index % 3 {
        0 => format!("GET /{index} HTTP/1.1\r\nHost: a\r\n\r\n"),
        1 => format!("POST /{index} HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\n!"),
        _ => CHUNKED_POST.replacen('/', &format!("/{index}"), 1) + "1\r\n!\r\n" + LAST_CHUNK,
    };
    let mut client = proxy.connect();
    client.send((0..600).map(request).collect::<String>());
    for index in 0..600 {
        let body = if index % 3 == 0 { "" } else { "!" };
        assert_eq!(client.read_message().text(), format!("/{index}{body}"));
    }
}

#[test]
fn a_request_may_begin_in_the_segment_of_the_one_before_or_while_that_is_answered() {
    let stage = Stage::new();
    let (mut client, mut server, _) = stage.open(format!("{GET}GET /sec"));
    client.send("ond HTTP/1.1\r\nHo");
    server.send(OK);
    client.read_message().expect(200);
    client.send("st: a\r\n\r\n");
    assert_eq!(server.read_head().target(), "/second");
}

#[test]
fn a_bad_pipelined_request_is_refused_after_the_good_one_is_answered() {
    let backend = Backend::named("ok");
    let proxy = Proxy::to(&[&backend]);
    let mut client = proxy.connect();
    client.send(format!("{GET}nonsense\r\n\r\n{GET}"));
    client.read_message().expect(200);
    client.read_message().expect(400);
    client.expect_closed();
    assert_eq!(backend.hits(), 1);
}

#[test]
fn a_client_that_leaves_cancels_its_request_and_is_no_fault_of_the_backend() {
    let backend = Listener::start();
    let stage = Stage { proxy: Proxy::to(&[&backend]), backend };
    let ways: [fn(Connection); 2] = [drop, Connection::reset];
    for leave in ways.repeat(6) {
        for answered_so_far in ["", CHUNKED_OK] {
            let (mut client, mut server, _) = stage.open(GET);
            if !answered_so_far.is_empty() {
                server.send(answered_so_far);
                client.read_head();
            }
            leave(client);
            server.expect_closed();
        }
    }
    wait_until_nothing_is_in_flight(&stage.proxy);
    wait_for_close_reason(&stage.proxy, "client_aborted");
    let backend = &stage.proxy.backends("app")[0];
    assert!(backend["state"] == "healthy" && backend["errors"] == 0, "{backend}");
}

#[test]
fn a_half_close_aborts_unless_the_listener_waits() {
    let aborting = Stage::new();
    let (mut client, mut server, _) = aborting.open(GET);
    client.finish_sending();
    server.expect_closed();

    let waiting = Stage::with("half_close = 'wait'", "");
    let (mut client, mut server, _) = waiting.open(GET.repeat(2));
    client.finish_sending();
    assert!(server.is_silent_for(A_MOMENT));
    server.send(OK).read_head();
    server.send(OK);
    assert_eq!([client.read_message().text(), client.read_message().text()], ["ok", "ok"]);
    client.expect_closed();
}

#[test]
fn many_clients_on_several_shards_each_get_their_own_answers() {
    let backends = [Backend::echo(), Backend::echo()];
    let [a, b] = &backends;
    let proxy = Proxy::start(&format!("shards = 2\nclusters.app.backends = ['{a}', '{b}']"));
    thread::scope(|scope| {
        for client in 0..24 {
            let proxy = &proxy;
            scope.spawn(move || {
                let mut connection = proxy.connect();
                for round in 0..40 {
                    let body = format!("{client}/{round};").repeat(1 + round * round);
                    assert!(connection.request("POST", "/", &[], &body).text() == body);
                    // Descriptors are reused at once, while operations on them may be pending.
                    if (client + round) % 7 == 0 {
                        connection.write_all(GET.as_bytes()).unwrap();
                        std::mem::replace(&mut connection, proxy.connect()).reset();
                    }
                }
            });
        }
    });
    assert!(a.hits() > 0 && b.hits() > 0);
    wait_until_nothing_is_in_flight(&proxy);
}

#[test]
fn connections_that_end_in_any_state_leave_no_descriptor() {
    let stage = Stage::new();
    let before = stage.proxy.open_descriptors();
    for _ in 0..20 {
        drop(stage.proxy.connect());
        stage.proxy.connect().send("GET / HT");
        stage.proxy.connect().send("nonsense\r\n\r\n").read_message();
        let (client, _server, _) = stage.open(format!("{CHUNKED_POST}5\r\nhe"));
        client.reset();
        let (mut client, mut server, _) = stage.open(GET);
        server.send(CHUNKED_OK);
        client.read_head();
        server.reset();
    }
    wait_until("the descriptors are closed", || stage.proxy.open_descriptors() <= before);
}

//! Sizes and timeouts.

use std::io::Write;
use std::thread;
use std::time::Instant;

use super::streaming::{ok_of, post_of};
use super::*;

#[test]
fn large_heads_pass_by_default() {
    let backend = Backend::start(|request| {
        Reply::status(302).field("Location", request.field("cookie").unwrap_or_default())
    });
    let proxy = Proxy::to(&[&backend]);
    let mut client = proxy.connect();
    for size in [12_000, 32_768, 64_000] {
        let cookie = "c".repeat(size);
        let reply = client.request("GET", "/", &[("Cookie", &cookie)], "").expect(302);
        assert!(reply.field("location") == Some(&cookie));
    }
    client.get(&"/long".repeat(6000)).expect(302);
    client.request("GET", "/", &[("X", "1"); 255], "").expect(302);
}

#[test]
fn a_request_head_over_a_limit_gets_431() {
    let Stage { proxy, backend } = Stage::new();
    let too_long = format!("GET / HTTP/1.1\r\nHost: a\r\nCookie: {}", "c".repeat(66_000));
    let too_many = format!("GET / HTTP/1.1\r\nHost: a\r\n{}\r\n", "X: 1\r\n".repeat(256));
    for head in [format!("{too_long}\r\n\r\n"), too_long, too_many] {
        let mut client = proxy.connect();
        assert_own_reply(&client.send(head).read_message(), 431, "http_request_error");
        client.expect_closed();
    }
    assert!(matches!(proxy.get(&"/long".repeat(14_000)).status(), 414 | 431));
    assert!(backend.accept_within(A_MOMENT).is_none());
}

#[test]
fn a_response_head_over_a_limit_becomes_502() {
    let stage = Stage::with("", "retry = false");
    for fields in [format!("Location: {}\r\n", "l".repeat(66_000)), "X: 1\r\n".repeat(257)] {
        let (mut client, mut server, _) = stage.open(GET);
        server.write_all(format!("HTTP/1.1 204 No Content\r\n{fields}\r\n").as_bytes()).ok();
        assert_own_reply(&client.read_message(), 502, "http_response_header_section_size");
    }
}

#[test]
fn head_limits_are_settings_and_the_reply_and_log_say_which_was_hit() {
    let backend = Backend::start(|_| Reply::ok("").field("X", "x".repeat(3000)));
    let proxy = Proxy::start(&format!(
        "access_log = true\nlimits = {{ head_size = '2KiB', head_fields = 10 }}
         clusters.app.backends = '{backend}'"
    ));
    let too_long = proxy.connect().request("GET", "/", &[("X", &"x".repeat(2048))], "").expect(431);
    let too_many = proxy.connect().request("GET", "/", &[("X", "1"); 10], "").expect(431);
    assert_ne!(too_long.text(), too_many.text());
    proxy.get("/").expect(502);
    wait_until("each is logged with its limit", || {
        let log = proxy.stdout();
        (log.matches("head_size").count(), log.matches("head_fields").count()) == (2, 1)
    });
}

#[test]
fn endless_chunk_extensions_trailers_and_empty_lines_are_cut_off() {
    let backend = Backend::echo();
    let proxy = Proxy::to(&[&backend]);
    for (start, filler) in [
        (format!("{CHUNKED_POST}1;"), "x"),
        (CHUNKED_POST.to_owned(), "0"),
        (format!("{CHUNKED_POST}0\r\n"), "X: 1\r\n"),
        (String::new(), "\r\n"),
    ] {
        let mut client = proxy.connect();
        client.write_all((start + &filler.repeat(200_000)).as_bytes()).ok();
        assert!(matches!(client.read_message().status(), 400 | 413 | 431), "{filler:?}");
    }
    assert_eq!(backend.hits(), 0);
}

#[test]
fn a_body_over_max_request_body_gets_413_and_never_completes_at_the_backend() {
    let backend = Backend::echo();
    let proxy = Proxy::start(&format!(
        "routes = [{{ cluster = 'app', max_request_body = '1KiB' }}]
         clusters.app.backends = '{backend}'"
    ));
    let in_chunks = |size| [CHUNKED_POST.into(), chunk(pattern(size)), LAST_CHUNK.into()].concat();
    for request in [post_of(1025).into(), in_chunks(1025)] {
        assert_own_reply(&proxy.connect().send(request).read_message(), 413, "http_request_error");
    }
    proxy.connect().request("POST", "/", &[], pattern(1024)).expect(200);
    proxy.connect().send(in_chunks(1024)).read_message().expect(200);
    assert_eq!(backend.hits(), 2);
}

#[test]
fn a_head_must_be_whole_in_time_however_steadily_it_drips() {
    let stage = Stage::with("head_timeout = '300ms'", "");
    let start = Instant::now();
    let mut client = stage.proxy.connect();
    client.send("GET / HTTP/1.1\r\nX: ");
    wait_until("the proxy gives up", || {
        client.write_all(b"x").is_err() || !client.is_silent_for(A_MOMENT / 2)
    });
    assert!(start.elapsed() >= Duration::from_millis(280));
    let answer = client.read_until_closed();
    assert!(answer.is_empty() || answer.starts_with(b"HTTP/1.1 408 "));
    wait_for_close_reason(&stage.proxy, "head_timeout");

    // A connection that never says anything.
    stage.proxy.connect().read_until_closed();
}

#[test]
fn an_idle_connection_is_closed_silently_after_its_own_timeout() {
    let backend = Backend::named("ok");
    let proxy = forgiving(&backend, "idle_timeout = '300ms'", "");
    let mut client = proxy.connect();
    let start = Instant::now();
    client.get("/").expect(200);
    client.expect_closed();
    assert!(start.elapsed() >= Duration::from_millis(280));
    wait_for_close_reason(&proxy, "idle_timeout");
}

#[test]
fn the_clients_timeouts_do_not_run_while_it_waits_for_a_backend() {
    let stage = Stage::with("head_timeout = '1s'\nidle_timeout = '1s'\nbody_timeout = '1s'", "");
    let (mut client, mut server, _) = stage.open(GET);
    assert!(client.is_silent_for(Duration::from_millis(1200)));
    server.send(ok_of(2));
    client.read_head().expect(200);
    assert!(client.is_silent_for(Duration::from_millis(1200)));
    server.send("ok");
    assert_eq!(client.read_bytes(2), b"ok");
}

#[test]
fn a_long_poll_is_answered_whole_whatever_the_clients_timeouts() {
    let stage = Stage::with("idle_timeout = '1s'\nbody_timeout = '1s'", "");
    let closing = "GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";
    let mut exchanges = [GET, closing].map(|request| stage.open(request));
    thread::sleep(Duration::from_millis(1200));
    for (client, server, _) in &mut exchanges {
        server.send(OK);
        assert_eq!(client.read_message().text(), "ok");
    }
    exchanges[0].0.send(GET);
    assert!(exchanges[0].0.is_silent_for(A_MOMENT), "the connection is kept");
}

#[test]
fn the_backends_timeout_does_not_run_while_it_waits_for_the_client() {
    let stage = Stage::with("", "body_timeout = '1s'");
    let (mut uploader, mut receiver, head) = stage.open(post_of(2) + "o");
    let (mut downloader, mut sender, _) = stage.open(GET);
    thread::scope(|scope| {
        scope.spawn(|| sender.send(ok_of(64 << 20)).send(vec![0; 64 << 20]));
        thread::sleep(Duration::from_millis(1300));
        uploader.send("k");
        assert_eq!(receiver.read_body(head).text(), "ok");
        receiver.send(OK);
        uploader.read_message().expect(200);
        assert_eq!(downloader.read_message().body.len(), 64 << 20);
    });
}

#[test]
fn a_backend_that_does_not_answer_in_time_gets_504_and_is_told() {
    let stage = Stage::with("", "timeout = '300ms'");
    for so_far in ["", "HTTP/1.1 200 OK\r\nX: "] {
        let start = Instant::now();
        let (mut client, mut server, _) = stage.open(GET);
        server.send(so_far);
        let reply = client.read_message();
        assert_own_reply(&reply, 504, "http_response_timeout");
        assert!(start.elapsed() >= Duration::from_millis(280) && !reply.closes());
        server.expect_closed();
    }
}

#[test]
fn the_timeout_covers_neither_the_upload_nor_the_download() {
    let stage = Stage::with("body_timeout = '1s'", "timeout = '1s'\nbody_timeout = '1s'");
    let drip = |connection: &mut Connection| {
        for _ in 0..12 {
            thread::sleep(A_MOMENT);
            connection.send("x");
        }
    };
    let (mut client, mut server, head) = stage.open(post_of(12));
    drip(&mut client);
    server.read_body(head);
    drip(server.send(ok_of(12)));
    assert_eq!(client.read_message().expect(200).body.len(), 12);
}

#[test]
fn a_client_that_stalls_in_a_body_is_dropped_and_the_backend_freed() {
    let stage = Stage::with("body_timeout = '300ms'", "");
    let (mut client, mut server, _) = stage.open(post_of(9) + "half");
    let answer = client.read_until_closed();
    assert!(answer.is_empty() || answer.starts_with(b"HTTP/1.1 408 "));
    assert_eq!(server.read_until_closed(), b"half");
    wait_for_close_reason(&stage.proxy, "body_timeout");

    let (_never_reads, mut server, _) = stage.open(GET);
    server.send(ok_of(ENDLESS));
    send_until_closed(&mut server);
    wait_until_nothing_is_in_flight(&stage.proxy);
    assert_eq!(stage.proxy.backends("app")[0]["errors"], 0);
}

#[test]
fn a_backend_that_stalls_in_a_body_is_dropped_and_the_client_told() {
    let stage = Stage::with("", "body_timeout = '300ms'");
    let (mut client, mut server, _) = stage.open(GET);
    server.send(ok_of(9) + "half");
    client.read_head().expect(200);
    assert_eq!(client.read_until_closed(), b"half");
    server.expect_closed();

    let (mut client, _never_reads, _) = stage.open(post_of(ENDLESS));
    let mut upload = Connection::from_socket(client.socket().try_clone().unwrap());
    thread::spawn(move || upload.write_all(&vec![0; 100 << 20]));
    assert_own_reply(&client.read_message(), 504, "");
}

#[test]
fn a_received_deadline_ends_the_wait_and_is_no_fault_of_the_backend() {
    let stage = Stage::new();
    let (mut client, mut server, _) =
        stage.open("GET / HTTP/1.1\r\nHost: a\r\nX-Request-Timeout-Ms: 500\r\n\r\n");
    assert_own_reply(&client.read_message(), 504, "");
    server.expect_closed();
    wait_until_nothing_is_in_flight(&stage.proxy);
    assert_eq!(stage.proxy.backends("app")[0]["errors"], 0);
}

#[test]
fn a_timeout_that_is_passed_on_does_not_cut_a_stream_at_the_next_shardgate() {
    let stage = Stage::new();
    let outer = forgiving(&stage.proxy.address(), "", "timeout = '1s'");
    let mut client = outer.connect();
    client.send(GET);
    let mut server = stage.backend.accept();
    assert!(server.read_head().field("x-request-timeout-ms").is_some());
    server.send(ok_of(2));
    thread::sleep(Duration::from_millis(1200));
    server.send("ok");
    assert_eq!(client.read_message().text(), "ok");
}

#[test]
fn every_timeout_can_be_turned_off() {
    let backend = Backend::named("ok");
    let off = |keys: &[&str]| {
        keys.iter().map(|key| format!("{key}timeout = false\n")).collect::<String>()
    };
    let proxy = forgiving(
        &backend,
        &off(&["head_", "idle_", "body_"]),
        &off(&["", "connect_", "body_", "idle_"]),
    );
    let mut client = proxy.connect();
    for _ in 0..2 {
        assert!(client.is_silent_for(A_MOMENT));
        client.request("POST", "/", &[], "body").expect(200);
    }
    assert_eq!(backend.connections(), 1);
}

#[track_caller]
fn send_until_closed(connection: &mut Connection) {
    let block = vec![0; 1 << 20];
    let error = (0..ENDLESS >> 20).find_map(|_| connection.write_all(&block).err());
    assert_ne!(error.expect("it was all taken").kind(), std::io::ErrorKind::WouldBlock);
}

const ENDLESS: usize = 1 << 30;

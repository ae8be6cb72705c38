//! Which fields cross the proxy, and which it adds.

use super::*;

#[test]
fn repeated_fields_keep_their_lines_and_order() {
    let stage = Stage::new();
    let (mut client, mut server, request) =
        stage.open("GET / HTTP/1.1\r\nX-A: 1\r\nHost: a\r\nX-B: 2\r\nX-A: 3\r\nX-Empty:\r\n\r\n");
    assert_eq!((request.values("x-a"), request.field("x-empty")), (vec!["1", "3"], Some("")));

    let cookies = ["c=3; Expires=Wed, 21 Oct 2099 07:28:00 GMT", "a=1", "b=2"];
    let lines = cookies.map(|cookie| format!("Set-Cookie: {cookie}\r\n")).concat();
    server.send(format!("HTTP/1.1 200 OK\r\n{lines}Content-Length: 0\r\n\r\n"));
    assert_eq!(client.read_message().values("set-cookie"), cookies);
}

#[test]
fn an_affinity_cookie_is_one_more_line() {
    let backend =
        Backend::start(|_| Reply::ok("").field("Set-Cookie", "a=1").field("Set-Cookie", "b=2"));
    let reply = forgiving(&backend, "", "affinity = true").get("/");
    let cookies = reply.values("set-cookie");
    assert_eq!((&cookies[..2], cookies.len()), (&["a=1", "b=2"][..], 3));
}

#[test]
fn names_and_values_cross_byte_for_byte() {
    let stage = Stage::new();
    let line = b"\r\nX_odd.Name-CASE: caf\xe9 \xc3\xa9\t\"quoted, \\\" text\"\r\n";
    let has_line =
        |message: Message| message.raw_head.windows(line.len()).any(|bytes| bytes == line);
    let (mut client, mut server, request) =
        stage.open([b"GET / HTTP/1.1\r\nHost: a", &line[..], b"\r\n"].concat());
    assert!(has_line(request));
    server.send([b"HTTP/1.1 299 Odd\r\nContent-Length: 0", &line[..], b"\r\n"].concat());
    assert!(has_line(client.read_message().expect(299)));
}

#[test]
fn hop_by_hop_fields_stop_in_both_directions() {
    let stage = Stage::new();
    let hop = "Connection: Keep-Alive ,x-one\r\nX-One: 1\r\nx-TWO: 2\r\nconnection: X-Two\r\n\
               Keep-Alive: timeout=99\r\nProxy-Connection: keep-alive\r\nUpgrade: unasked\r\n\
               X-One-More: kept\r\n";
    let (mut client, mut server, request) =
        stage.open(format!("GET / HTTP/1.1\r\nHost: a\r\nTE: gzip\r\n{hop}\r\n"));
    server.send(format!("HTTP/1.1 200 OK\r\n{hop}Content-Length: 0\r\n\r\n"));
    for message in [request, client.read_message()] {
        for name in ["x-one", "x-two", "keep-alive", "proxy-connection", "upgrade", "te"] {
            assert_eq!(message.field(name), None, "{name} in {message:?}");
        }
        assert!(!message.list("connection").contains(&"x-one"), "{message:?}");
        assert_eq!(message.field("x-one-more"), Some("kept"));
    }
}

#[test]
fn te_trailers_reaches_the_backend() {
    let (_, _, request) = Stage::new().open("GET / HTTP/1.1\r\nHost: a\r\nTE: trailers\r\n\r\n");
    assert_eq!(request.field("te"), Some("trailers"));
}

#[test]
fn an_offer_of_h2c_is_not_passed_on() {
    let offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk";
    let stage = Stage::new();
    let (mut client, mut server, request) =
        stage.open(format!("GET / HTTP/1.1\r\nHost: a\r\n{offer}\r\n\r\n"));
    assert_eq!((request.field("upgrade"), request.field("http2-settings")), (None, None));
    server.send(OK);
    client.read_message().expect(200);
}

#[test]
fn connection_cannot_remove_what_the_proxy_vouches_for() {
    let backend = Backend::echo();
    let named = "host, x-forwarded-for, x-forwarded-proto, x-forwarded-host, x-criticality";
    let reply = Proxy::to(&[&backend]).connect().request(
        "GET",
        "/",
        &[("Host", "a"), ("Connection", named)],
        "",
    );
    if reply.status() != 400 {
        let request = backend.last_request();
        let values: Vec<_> = named.split(", ").flat_map(|name| request.field(name)).collect();
        assert_eq!(values, ["a", "127.0.0.1", "http", "a", "normal"]);
    }
}

#[test]
fn a_strangers_forwarding_fields_are_replaced() {
    let backend = Backend::echo();
    let proxy = forgiving(&backend, "trusted_proxies = ['192.0.2.0/24']", "");
    proxy.connect().request("GET", "/", &CLAIMS, "").expect(200);

    let request = backend.last_request();
    assert_eq!(request.field("x-forwarded-for"), Some("127.0.0.1"));
    assert_eq!(request.field("x-forwarded-proto"), Some("http"));
    assert_eq!(request.field("x-forwarded-host"), Some("shop.test:8080"));
    assert_eq!(request.field("x-criticality"), Some("normal"));
    let head = String::from_utf8(request.raw_head).unwrap();
    assert!(!head.contains("203.0.113") && !head.contains("claimed"), "{head}");
}

#[test]
fn a_trusted_proxys_forwarding_fields_are_kept_and_extended() {
    let backend = Backend::echo();
    let proxy = forgiving(&backend, "trusted_proxies = ['127.0.0.0/8']", "");
    proxy.connect().request("GET", "/", &CLAIMS, "").expect(200);

    let request = backend.last_request();
    assert_eq!(
        request.list("x-forwarded-for"),
        ["203.0.113.1", "203.0.113.2", "203.0.113.3", "127.0.0.1"]
    );
    assert_eq!(request.field("x-forwarded-proto"), Some("https"));
    assert_eq!(request.field("x-forwarded-host"), Some("claimed.test"));
    assert_eq!(request.field("x-real-ip"), Some("203.0.113.4"));
    assert_eq!(request.field("x-criticality"), Some("critical"));

    proxy.get("/").expect(200);
    let bare = backend.last_request();
    assert_eq!(bare.field("x-forwarded-for"), Some("127.0.0.1"));
    assert_eq!(bare.field("x-forwarded-proto"), Some("http"));
}

#[test]
fn nothing_of_one_request_shows_in_the_next() {
    let backend = Backend::echo();
    let proxy = Proxy::to(&[&backend]);
    let mut client = proxy.connect();
    client.request(
        "POST",
        "/first",
        &[("Authorization", "secret"), ("Connection", "x-b")],
        "secret",
    );
    client.request("GET", "/second", &[("X-B", "kept")], "");
    assert!(!format!("{:?}", backend.last_request()).contains("secret"));
    assert_eq!(backend.last_request().field("x-b"), Some("kept"));
}

#[test]
fn backends_learn_the_time_left_only_where_a_timeout_was_set_or_received() {
    let backend = Backend::echo();
    let time_left = |proxy: &Proxy, fields: &[(&str, &str)]| {
        proxy.connect().request("GET", "/", fields, "").expect(200);
        let request = backend.last_request();
        request.field("x-request-timeout-ms").map(|millis| millis.parse::<u64>().unwrap())
    };
    let (unset, set) = (Proxy::to(&[&backend]), forgiving(&backend, "", "timeout = '40s'"));
    assert_eq!(time_left(&unset, &[]), None);
    assert!(matches!(
        time_left(&unset, &[("X-Request-Timeout-Ms", "20000")]),
        Some(10_000..=20_000)
    ));
    assert!(matches!(time_left(&set, &[]), Some(30_000..=40_000)));
    assert!(matches!(
        time_left(&set, &[("X-Request-Timeout-Ms", "900000")]),
        Some(30_000..=40_000)
    ));
    assert!(matches!(time_left(&set, &[("X-Request-Timeout-Ms", "soon")]), Some(30_000..=40_000)));
}

#[test]
fn max_forwards_is_counted_down_on_options() {
    let backend = Backend::named("backend");
    let proxy = Proxy::to(&[&backend]);
    let send = |method, hops| proxy.connect().request(method, "/", &[("Max-Forwards", hops)], "");
    assert!(send("OPTIONS", "0").status() < 500 && backend.hits() == 0);
    for (method, hops, left) in [("OPTIONS", "2", "1"), ("GET", "0", "0")] {
        assert_eq!(send(method, hops).text(), "backend");
        assert_eq!(backend.last_request().field("max-forwards"), Some(left));
    }
}

#[test]
fn a_response_has_one_date() {
    let date = "Sun, 06 Nov 1994 08:49:37 GMT";
    let backend = Backend::start(move |request| match request.target() {
        "/dated" => Reply::ok("").field("Date", date),
        _ => Reply::ok(""),
    });
    let proxy = Proxy::to(&[&backend]);
    assert_eq!(proxy.get("/dated").field("date"), Some(date));
    let added = httpdate::parse_http_date(proxy.get("/").field("date").unwrap()).unwrap();
    assert!(added.elapsed().unwrap() < PATIENCE);
}

#[test]
fn a_backends_error_is_relayed_as_its_own() {
    let backend =
        Backend::start(|_| Reply::status(500).field("Proxy-Status", "inner").body("oops"));
    let reply = Proxy::to(&[&backend]).get("/").expect(500);
    assert_eq!((&*reply.text(), reply.list("proxy-status")[0]), ("oops", "inner"));
}

const CLAIMS: [(&str, &str); 10] = [
    ("X_Forwarded_Port", "claimed"),
    ("Host", "shop.test:8080"),
    ("X-Forwarded-For", "203.0.113.1, 203.0.113.2"),
    ("x-forwarded-for", "203.0.113.3"),
    ("X-Forwarded-Proto", "https"),
    ("X-Forwarded-Host", "claimed.test"),
    ("X-Forwarded-Prefix", "/claimed"),
    ("Forwarded", "for=203.0.113.1"),
    ("X-Real-IP", "203.0.113.4"),
    ("X-Criticality", "critical"),
];

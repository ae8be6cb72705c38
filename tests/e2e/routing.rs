//! Conditions, actions and edits, through the real binary.

use std::collections::HashSet;

use crate::support::*;

/// Runs `routes` over clusters `a` and `b`, whose backends answer with those names.
fn start(routes: &str) -> (Proxy, Backend, Backend) {
    let (a, b) = (Backend::named("a"), Backend::named("b"));
    let config = format!("clusters.a.backends = ['{a}']\nclusters.b.backends = ['{b}']\n{routes}");
    (Proxy::start(&config), a, b)
}

fn get(proxy: &Proxy, target: &str, fields: &[(&str, &str)]) -> Message {
    proxy.connect().request("GET", target, fields, "")
}

#[test]
fn the_first_route_that_matches_wins() {
    let (proxy, a, _b) = start(
        "routes = [
            { host = '*.a.example', not.path_prefix = '/b', cluster = 'a' },
            { path_regex = '^/n/\\d+$', method = 'GET', cluster = 'a' },
            { header.X-Canary = 'yes', cluster = 'a' },
            { cookie.beta = true, query.v = '2', cluster = 'a' },
            { client_ip = '10.0.0.0/8', cluster = 'a' },
            { path_prefix = ['/b', '/n'], cluster = 'b' },
        ]",
    );
    assert_eq!(get(&proxy, "/", &[("Host", "X.A.example:80")]).text(), "a");
    assert_eq!(a.last_request().field("host"), Some("X.A.example:80"));
    assert_eq!(get(&proxy, "/b", &[("Host", "x.a.example")]).text(), "b");
    assert_eq!(get(&proxy, "http://x.a.example/", &[("Host", "other")]).text(), "a");
    assert_eq!(proxy.get("/n/12").text(), "a");
    assert_eq!(proxy.connect().request("PUT", "/n/12", &[], "x").text(), "b");
    assert_eq!(get(&proxy, "/b", &[("x-canary", "yes")]).text(), "a");
    assert_eq!(get(&proxy, "/b?v=2", &[("Cookie", "id=1; beta=1")]).text(), "a");
    assert_eq!(get(&proxy, "/b?v=3", &[("Cookie", "id=1; beta=1")]).text(), "b");
    assert_eq!(get(&proxy, "/b", &[("X-Forwarded-For", "10.0.0.1")]).text(), "b");
    assert!(proxy.get("/bee").expect(404).field("proxy-status").is_some());
}

#[test]
fn a_listener_has_its_own_routes_and_trusted_proxies() {
    let (proxy, _a, _b) = start(
        "listeners = [
            { name = 'outer', address = '127.0.0.1:0' },
            { name = 'inner', address = '127.0.0.1:0', trusted_proxies = ['127.0.0.1'] },
        ]
        routes = [{ client_ip = '10.0.0.0/8', cluster = 'a' }, { listeners = 'inner', cluster = 'b' }]",
    );
    let via = |listener, client| {
        let fields = [("X-Forwarded-For", client)];
        Connection::open(proxy.listener(listener)).request("GET", "/", &fields, "")
    };
    via(0, "10.0.0.1").expect(404);
    assert_eq!(via(1, "10.0.0.1").text(), "a");
    assert_eq!(via(1, "10.0.0.1, 192.0.2.1").text(), "b");
}

#[test]
fn an_odd_path_is_forwarded_unchanged_or_not_at_all() {
    let (proxy, a, b) = start(
        "routes = [
            { path_prefix = '/admin', reply.status = 403 },
            { path_prefix = '/inner', cluster = 'b' },
            { cluster = 'a' },
        ]",
    );
    for target in ["/queues/%2F/jobs", "/fetch/https://b.example", "/x/../y;z?%2e=/../admin"] {
        assert_eq!(proxy.get(target).text(), "a");
        assert_eq!(a.last_request().target(), target);
    }
    for target in ["/%61dmin", "//admin", "/x/../admin", "/x/%2e%2e%2fadmin", "/x/..;/admin"] {
        proxy.get(target).expect(403);
    }
    for target in ["/admin/../x", "/x/../inner", "/inner/..%2fx"] {
        assert!(proxy.get(target).expect(400).text().contains("ambiguous"));
    }
    assert_eq!((a.hits(), b.hits()), (3, 0));
}

#[test]
fn edits_reach_the_backend_and_the_client() {
    let backend = Backend::start(|_| Reply::ok("").field("Server", "old").field("Vary", "A"));
    let proxy = Proxy::start(&format!(
        "clusters.app.backends = ['{backend}']
        [[routes]]
        path_prefix = '/api'
        cluster = 'app'
        rewrite = {{ path_prefix = '/v2', host = 'inner' }}
        request_headers.remove = 'Cookie'
        request_headers.set = {{ X-Was = '{{scheme}}://{{host}}{{uri}}', X-Forwarded-For = 'none' }}
        response_headers.remove = 'server'
        response_headers.add = {{ Vary = 'B', X-For = '{{client_ip}} {{uri}}', X-Id = '{{request_id}}' }}"
    ));
    let response = get(&proxy, "/api/a%2Fb?c", &[("Host", "outer:80"), ("Cookie", "a=1")]);
    let request = backend.last_request();
    assert_eq!(request.target(), "/v2/a%2Fb?c");
    assert_eq!(request.values("host"), ["inner"]);
    assert_eq!(request.values("x-forwarded-host"), ["outer:80"]);
    assert_eq!(request.values("x-forwarded-for"), ["none"]);
    assert_eq!(request.field("x-was"), Some("http://outer/api/a%2Fb?c"));
    assert_eq!(request.field("cookie"), None);
    assert_eq!(response.field("server"), None);
    assert_eq!(response.values("vary"), ["A", "B"]);
    assert_eq!(response.field("x-for"), Some("127.0.0.1 /api/a%2Fb?c"));
    assert_eq!(response.field("x-id"), Some(request.field("x-request-id").unwrap()));
}

#[test]
fn a_retried_request_is_edited_once() {
    let is_first = std::sync::atomic::AtomicBool::new(true);
    let backend = Backend::start(move |_| {
        Reply::status(if is_first.swap(false, std::sync::atomic::Ordering::SeqCst) {
            502
        } else {
            200
        })
    });
    let proxy = Proxy::start(&format!(
        "clusters.app.backends = ['{backend}']
        routes = [{{ cluster = 'app', rewrite.path_prefix = '/v2', request_headers.add.a = '1' }}]"
    ));
    proxy.get("/x").expect(200);
    let request = backend.last_request();
    assert_eq!((backend.hits(), request.target(), request.values("a")), (2, "/v2/x", vec!["1"]));
}

#[test]
fn redirects_and_replies_need_no_cluster_and_keep_the_connection() {
    let proxy = Proxy::start(
        "routes = [
            { path = '/old', redirect = { to = 'https://{host}/new?{query}', status = 301 } },
            { path = '/empty', reply.status = 204 },
            { reply.body = '{}', response_headers.set.Content-Type = 'application/json' },
        ]",
    );
    let mut connection = proxy.connect();
    let moved = connection.request("GET", "/old?a=%0d%0a", &[("Host", "h:1")], "").expect(301);
    assert_eq!(moved.field("location"), Some("https://h/new?a=%0d%0a"));
    assert_eq!(connection.get("/empty").expect(204).field("content-length"), None);
    let head = connection.request("HEAD", "/", &[], "").expect(200);
    assert_eq!(head.field("content-length"), Some("2"));
    let reply = connection.get("/");
    assert_eq!(
        (reply.text().as_str(), reply.values("content-type")),
        ("{}", vec!["application/json"])
    );
}

#[test]
fn a_sticky_split_puts_a_user_on_one_side_on_every_instance() {
    let routes = "[[routes]]
        split = [{ cluster = 'a', weight = 1 }, { cluster = 'b', weight = 1 }]
        sticky = 'query:user'";
    let sides = || {
        let (proxy, _a, _b) = start(routes);
        let mut connection = proxy.connect();
        (0..40).map(|user| connection.get(&format!("/?user={user}")).text()).collect::<Vec<_>>()
    };
    let first = sides();
    assert_eq!(first.iter().collect::<HashSet<_>>().len(), 2);
    assert_eq!(sides(), first);
}

#[test]
fn the_fallback_serves_while_the_cluster_has_no_usable_backend() {
    let (port, spare) = (Port::reserve(), Backend::named("spare"));
    let proxy = Proxy::start(&format!(
        "clusters.main = {{ backends = ['{port}'], health_check.interval = '50ms' }}
        clusters.spare.backends = ['{spare}']
        routes = [{{ cluster = 'main', fallback = 'spare' }}]"
    ));
    assert_eq!(proxy.get("/").text(), "spare");
    let _main = Listener::on(port.address()).serve(|_| Reply::ok("main"));
    wait_until("the cluster takes over", || proxy.get("/").text() == "main");
}

#[test]
fn a_body_over_the_cap_gets_413() {
    let (proxy, a, _b) = start("routes = [{ cluster = 'a', max_request_body = 10 }]");
    proxy.connect().request("POST", "/", &[], "0123456789").expect(200);
    proxy.connect().request("POST", "/", &[], "0123456789a").expect(413);
    let mut chunked = proxy.connect();
    chunked.send("POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n");
    chunked.send([chunk("012345"), chunk("6789a"), chunk("")].concat()).read_message().expect(413);
    assert_eq!(a.hits(), 1);
}

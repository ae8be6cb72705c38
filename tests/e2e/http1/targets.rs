//! Request lines and hosts.

use super::*;

#[test]
fn path_and_query_cross_byte_for_byte() {
    let backend = Backend::echo();
    let proxy = Proxy::to(&[&backend]);
    let mut client = proxy.connect();
    for target in [
        "/queues/%2F/jobs",
        "/fetch/https://b.example",
        "//double//slash/",
        "/a%2fb%41%7e",
        "/a;jsessionid=1,2",
        "/a/./b",
        "/?",
        "/?a=%zz&b=1+2&&c=/../?",
        "/?filter={\"a\":[1]}|^",
        "/caf\u{e9}?q=\u{1f600}",
    ] {
        client.get(target).expect(200);
        assert_eq!(backend.last_request().target(), target);
    }
}

#[test]
fn any_method_crosses() {
    let backend = Backend::echo();
    let proxy = Proxy::to(&[&backend]);
    for line in ["PROPFIND /", "M-SEARCH /", "QUERY /", "purge /", "P /", "PRINT /", "OPTIONS *"] {
        proxy
            .connect()
            .send(format!("{line} HTTP/1.1\r\nHost: a\r\n\r\n"))
            .read_message()
            .expect(200);
        assert_eq!(backend.last_request().start, format!("{line} HTTP/1.1"));
    }
}

#[test]
fn an_absolute_target_is_routed_by_its_own_host() {
    let backend = Backend::echo();
    let proxy = for_one_host(&backend);
    for (target, path, host) in [
        ("http://a.example/x?y", "/x?y", "a.example"),
        ("HTTP://a.example:8080/x", "/x", "a.example:8080"),
        ("http://a.example", "/", "a.example"),
        ("http://a.example?y", "/?y", "a.example"),
    ] {
        proxy.connect().request("GET", target, &[("Host", "b.example")], "").expect(200);
        let request = backend.last_request();
        assert_eq!((request.target(), request.field("host")), (path, Some(host)));
        assert_eq!(request.field("x-forwarded-host"), Some(host));
    }
    proxy.connect().request("GET", "http://b.example/", &[("Host", "a.example")], "").expect(404);
}

#[test]
fn a_host_matches_in_any_case_and_on_any_port_and_crosses_unchanged() {
    let backend = Backend::echo();
    let proxy = for_one_host(&backend);
    let mut client = proxy.connect();
    for host in ["a.example", "A.EXAMPLE", "a.example:80", "a.Example.:8443", "[::1]:80"] {
        client.request("GET", "/", &[("Host", host)], "").expect(200);
        assert_eq!(backend.last_request().field("host"), Some(host));
    }
    for host in ["b.example", "a.example.b", "xa.example"] {
        let reply = client.request("GET", "/", &[("Host", host)], "");
        assert_own_reply(&reply, 404, "destination_not_found");
    }
}

#[test]
fn the_body_of_a_request_with_no_route_is_never_read_as_a_request() {
    let backend = Backend::echo();
    let proxy = for_one_host(&backend);
    let mut client = proxy.connect();
    let body = "GET /inside HTTP/1.1\r\nHost: a.example\r\n\r\n";
    if client.request("POST", "/", &[("Host", "b.example")], body).expect(404).closes() {
        client.expect_closed();
    } else {
        client.request("GET", "/next", &[("Host", "a.example")], "").expect(200);
    }
    assert!(backend.requests().iter().all(|request| request.target() == "/next"));
}

fn for_one_host(backend: &Backend) -> Proxy {
    Proxy::start(&format!(
        "routes = [{{ host = ['a.example', '[::1]'], cluster = 'app' }}]
         clusters.app.backends = '{backend}'"
    ))
}

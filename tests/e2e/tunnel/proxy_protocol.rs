use super::*;
use crate::http1::{A_MOMENT, GET, forgiving, wait_for_close_reason};
use crate::tls::Site;

#[test]
fn a_header_of_either_version_names_the_client_however_it_is_split() {
    let backend = Backend::echo();
    let proxy = forgiving(&backend, "proxy_protocol = true", "");
    let ipv6 = |last| [&[0x20, 0x01, 0x0d, 0xb8][..], &[0; 11], &[last]].concat();
    let unknown_tlv = [&[0xe0, 0x03, 0xe8][..], &[b'G'; 1000]].concat();
    for (header, client) in [
        (V1.into(), "203.0.113.7"),
        (b"PROXY TCP6 2001:db8::7 2001:db8::1 5555 80\r\n".into(), "2001:db8::7"),
        (b"PROXY UNKNOWN\r\n".into(), "127.0.0.1"),
        (b"PROXY UNKNOWN 203.0.113.7 filler\r\n".into(), "127.0.0.1"),
        (v2(0x21, 0x11, &IPV4), "203.0.113.7"),
        (v2(0x21, 0x11, &[&IPV4[..], &unknown_tlv].concat()), "203.0.113.7"),
        (v2(0x21, 0x21, &[ipv6(7), ipv6(1), vec![0x15, 0xb3, 0, 80]].concat()), "2001:db8::7"),
        (v2(0x21, 0x00, &[]), "127.0.0.1"),
        (v2(0x20, 0x00, &[]), "127.0.0.1"),
        (v2(0x20, 0x11, &IPV4), "127.0.0.1"),
        (v2(0x20, 0x00, b"GET /filler"), "127.0.0.1"),
    ] {
        for split in [0, 1, 13, header.len() - 1] {
            let mut connection = proxy.connect();
            assert!(connection.send(&header[..split]).is_silent_for(A_MOMENT / 20));
            connection.send([&header[split..], GET.as_bytes()].concat()).read_message().expect(200);
            let request = backend.last_request();
            assert_eq!((request.target(), request.field("x-forwarded-for")), ("/", Some(client)));
        }
    }
}

#[test]
fn a_missing_malformed_or_stalled_header_ends_the_connection() {
    let backend = Backend::echo();
    let proxy = forgiving(&backend, "proxy_protocol = true\nhead_timeout = '1s'", "");
    for header in [
        Vec::new(),
        b"PROXY TCP4 203.0.113.7 192.0.2.1 5555\r\n".into(),
        b"PROXY TCP4 203.0.113.7  192.0.2.1 5555 80\r\n".into(),
        b"PROXY TCP4 203.0.113.07 192.0.2.1 5555 80\r\n".into(),
        b"PROXY TCP4 203.0.113.7 192.0.2.1 65536 80\r\n".into(),
        b"PROXY TCP4 2001:db8::7 192.0.2.1 5555 80\r\n".into(),
        b"PROXY TCP4 203.0.113.7 192.0.2.1 5555 80\n".into(),
        format!("PROXY UNKNOWN {}\r\n", "x".repeat(100)).into(),
        v2(0x22, 0x11, &IPV4),
        v2(0x11, 0x11, &IPV4),
        v2(0x21, 0x11, &IPV4[..8]),
    ] {
        let answer =
            proxy.connect().send([&header[..], GET.as_bytes()].concat()).read_until_closed();
        assert!(answer.is_empty(), "{:?} was answered", String::from_utf8_lossy(&header));
    }
    wait_for_close_reason(&proxy, "proxy_header_invalid");
    proxy.connect().send("PROXY TCP4 203").expect_closed();
    wait_for_close_reason(&proxy, "proxy_header_timeout");
    assert_eq!(backend.connections(), 0);
}

#[test]
fn a_listener_that_does_not_ask_for_a_header_never_takes_one() {
    let backend = Backend::echo();
    Proxy::to(&[&backend]).connect().send([V1, GET.as_bytes()].concat()).read_message().expect(400);
}

#[test]
fn the_header_comes_before_tls_and_its_client_decides_trust() {
    let (site, backend) = (Site::new(), Backend::echo());
    let proxy = site.serve(&backend, "proxy_protocol = true\ntrusted_proxies = ['127.0.0.1']");
    let mut plain = proxy.connect();
    plain.send(V1);
    let mut client = plain.tls_client(site.root.client(), "a.test");
    client.request("GET", "/", &[("X-Forwarded-For", "198.51.100.1")], "").expect(200);
    assert_eq!(backend.last_request().field("x-forwarded-for"), Some("203.0.113.7"));
}

#[test]
fn a_tcp_backend_gets_a_header_before_the_client_says_anything() {
    let backend = Listener::start();
    let proxy = tcp_proxy(&[&backend], "", "proxy_protocol = 'v1'");
    let client = proxy.connect();
    let ports = (client.local_address().port(), proxy.address().port());
    let header = format!("PROXY TCP4 127.0.0.1 127.0.0.1 {} {}\r\n", ports.0, ports.1);
    assert_eq!(backend.accept().read_bytes(header.len()), header.as_bytes());

    let proxy = tcp_proxy(&[&backend], "proxy_protocol = true", "proxy_protocol = 'v2'");
    proxy.connect().send([V1, b"data"].concat()).finish_sending();
    assert_eq!(
        backend.accept().read_until_closed(),
        [v2(0x21, 0x11, &IPV4), b"data".into()].concat()
    );
}

#[test]
fn an_ipv6_client_is_named_to_the_backend() {
    let backend = Listener::start();
    let proxy = tcp_proxy(&[&backend], "proxy_protocol = true", "proxy_protocol = 'v1'");
    let header = "PROXY TCP6 2001:db8::7 2001:db8::1 5555 80\r\n";
    proxy.connect().send(header).finish_sending();
    assert_eq!(backend.accept().read_until_closed(), header.as_bytes());
}

#[test]
fn nginx_sees_each_http_client_as_itself() {
    let dir = Dir::new();
    let answer = "location / { return 200 '$proxy_protocol_addr:$proxy_protocol_port'; }";
    let Some(nginx) = Nginx::start(&dir, "proxy_protocol", answer) else { return };
    for version in ["v1", "v2"] {
        let check = "health_check = { path = '/', interval = '50ms' }";
        let proxy = forgiving(&nginx, "", &format!("proxy_protocol = '{version}'\n{check}"));
        assert_eq!(proxy.state("app", &nginx).as_deref(), Some("healthy"));
        let mut clients = [proxy.connect(), proxy.connect()];
        for turn in [0, 1, 0, 0, 1] {
            let client = &mut clients[turn];
            assert_eq!(client.get("/").text(), client.local_address().to_string());
        }
    }
}

fn v2(command: u8, family: u8, rest: &[u8]) -> Vec<u8> {
    let length = (rest.len() as u16).to_be_bytes();
    [b"\r\n\r\n\0\r\nQUIT\n", &[command, family][..], &length, rest].concat()
}

const V1: &[u8] = b"PROXY TCP4 203.0.113.7 192.0.2.1 5555 80\r\n";
/// The same addresses, for version 2.
const IPV4: [u8; 12] = [203, 0, 113, 7, 192, 0, 2, 1, 0x15, 0xb3, 0, 80];

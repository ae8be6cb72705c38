//! TLS towards backends.

use std::io::{Read, Write};
use std::sync::mpsc;
use std::thread;

use super::*;
use crate::http1::{A_MOMENT, CHUNKED_OK, CHUNKED_POST, GET, LAST_CHUNK, OK, assert_own_reply};

#[test]
fn a_backend_is_verified_by_default() {
    let site = Site::new();
    let backend = serving(&site.root.issue(&["a.test", "127.0.0.1"]));
    site.dir.write("other.pem", Authority::new("other").pem());
    for (tls, is_accepted) in [
        ("true", false),
        ("{ ca = 'other.pem' }", false),
        ("{ ca = 'ca.pem', server_name = 'b.test' }", false),
        ("{ ca = 'ca.pem', server_name = 'a.test' }", true),
        ("{ ca = 'ca.pem' }", true),
        ("{ verify = false, server_name = 'b.test' }", true),
    ] {
        let reply = to(&site, &backend, tls).get("/");
        if is_accepted {
            assert_eq!(reply.text(), "secure", "{tls}");
        } else {
            assert_own_reply(&reply, 502, "tls_certificate_error");
        }
    }
    assert_eq!(backend.hits(), 3);
}

#[test]
fn the_systems_roots_are_the_default_and_a_backends_host_name_is_verified() {
    let site = Site::new();
    let backend = serving(&site.root.issue(&["localhost"]));
    let config =
        format!("[clusters.app]\nbackends = 'localhost:{}'\ntls = true", backend.address().port());
    let mut command = Proxy::command(&site.dir, &config);
    let proxy =
        Proxy::launch(&site.dir, command.env("SSL_CERT_FILE", site.dir.join("ca.pem"))).ready();
    for _ in 0..3 {
        assert_eq!(proxy.get("/").text(), "secure");
    }
    assert_eq!(backend.connections(), 1);
}

#[test]
fn nginx_sees_the_server_name_and_the_client_certificate() {
    let site = Site::new();
    site.root.issue(&["proxy.test"]).write(&site.dir, "client");
    let directives = "ssl_certificate site.pem; ssl_certificate_key site.key; ssl_verify_client on;
        ssl_client_certificate ca.pem; location / { return 200 '$ssl_server_name $ssl_client_s_dn'; }";
    let Some(nginx) = Nginx::start(&site.dir, "ssl", directives) else { return };
    let tls = "{ ca = 'ca.pem', server_name = 'a.test', cert = 'client.pem', key = 'client.key' }";
    assert_eq!(to(&site, &nginx, tls).get("/").text(), "a.test CN=proxy.test");
}

#[test]
fn a_backend_that_wants_a_certificate_or_speaks_no_tls_gives_502() {
    let site = Site::new();
    let demanding = site.root.issue(&["127.0.0.1"]).server_verifying(&site.root);
    let demanding = Listener::start().with_tls(demanding).serve(|_| Reply::ok("secure"));
    assert_own_reply(&to(&site, &demanding, TRUSTING).get("/"), 502, "");

    let plain = Backend::raw(|mut connection| {
        connection.send("HTTP/1.1 400 Bad Request\r\n\r\n").read_until_closed();
    });
    assert_own_reply(&to(&site, &plain, TRUSTING).get("/"), 502, "tls_protocol_error");
}

#[test]
fn a_stalled_handshake_moves_a_post_to_another_backend() {
    let site = Site::new();
    let (silent, working) = (Listener::start(), serving(&site.root.issue(&["127.0.0.1"])));
    let proxy = Proxy::start_in(
        &site.dir,
        &format!(
            "[clusters.app]\nbackends = ['{silent}', '{working}']\ntls = {TRUSTING}
         balance = 'round_robin'\nhandshake_timeout = '1s'"
        ),
    );
    for _ in 0..2 {
        assert_eq!(proxy.connect().request("POST", "/", &[], "order").text(), "secure");
    }
    assert!(silent.accept_within(A_MOMENT).is_some());
}

#[test]
fn a_fully_framed_body_is_complete_though_the_backend_closes_at_once_with_no_close_notify() {
    let (site, body) = (Site::new(), pattern(2_000_000));
    let chunked = Reply::raw([CHUNKED_OK.into(), chunk(&body), LAST_CHUNK.into()].concat());
    for reply in [chunked, Reply::ok(&body)] {
        let listener = Listener::start().with_tls(site.root.issue(&["127.0.0.1"]).server());
        let backend = listener.serve(move |_| reply.clone().then_close());
        let proxy = to(&site, &backend, TRUSTING);
        let mut client = proxy.connect();
        client.send(GET);
        std::thread::sleep(A_MOMENT);
        assert!(client.read_message().body == body);
    }
}

#[test]
fn a_body_that_ends_with_the_connection_is_incomplete_with_no_close_notify() {
    let site = Site::new();
    let backend = Listener::start().with_tls(site.root.issue(&["127.0.0.1"]).server());
    let proxy = to(&site, &backend, TRUSTING);
    let mut client = proxy.connect();
    client.send(GET);
    let mut server = backend.accept();
    server.read_head();
    server.send("HTTP/1.1 200 OK\r\n\r\nhello");
    client.read_head().expect(200);
    assert_eq!(client.read_chunked(5), b"hello");
    drop(server);
    client.expect_closed();
}

#[test]
fn a_connection_whose_close_notify_came_with_the_response_is_not_used_again() {
    let (site, backend) = (Site::new(), Listener::start());
    let proxy = to(&site, &backend, TRUSTING);
    let mut client = proxy.connect();
    let mut open = Vec::new();
    for _ in 0..2 {
        client.send(GET.replace("GET", "POST"));
        let config = site.root.issue(&["127.0.0.1"]).server();
        let mut session = rustls::ServerConnection::new(config.into()).unwrap();
        let server = open.push_mut(backend.accept());
        assert!(rustls::Stream::new(&mut session, server).read(&mut [0; 1024]).unwrap() > 0);
        session.writer().write_all(OK.as_bytes()).unwrap();
        session.send_close_notify();
        let mut records = Vec::new();
        session.write_tls(&mut records).unwrap();
        server.send(records);
        client.read_message().expect(200);
    }
}

#[test]
fn a_hedge_during_a_slow_handshake_never_sends_part_of_a_body() {
    let (site, (bodies, received)) = (Site::new(), mpsc::channel());
    let [a, b] = [(); 2].map(|()| {
        let bodies = bodies.clone();
        let listener = Listener::start().with_tls(site.root.issue(&["127.0.0.1"]).server());
        listener.serve_raw(move |mut server| {
            thread::sleep(2 * A_MOMENT);
            if let Ok(request) = server.try_read()
                && request.method() == "POST"
            {
                bodies.send(request.body.len()).unwrap();
            }
            thread::sleep(2 * A_MOMENT);
            server.write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n").ok();
        })
    });
    let config = format!(
        "limits.retry_body = '1KiB'
         [clusters.app]\nbackends = ['{a}', '{b}']\ntls = {TRUSTING}\nretry = false
         hedge = {{ delay = '10ms', budget = 1.0, any_method = true }}"
    );
    let proxy = Proxy::start_in(&site.dir, &config);
    wait_until("requests are hedged", || {
        proxy.get("/").expect(204);
        proxy.metrics().sum("shardgate_hedges_total", &[]) > 0.0
    });
    let request = [CHUNKED_POST.as_bytes(), &chunk(pattern(2000)), LAST_CHUNK.as_bytes()].concat();
    proxy.connect().send(request).read_message().expect(204);
    assert_eq!(received.try_iter().collect::<Vec<_>>(), [2000]);
}

fn serving(identity: &Identity) -> Backend {
    Listener::start().with_tls(identity.server()).serve(|_| Reply::ok("secure"))
}

fn to(site: &Site, backend: &dyn std::fmt::Display, tls: &str) -> Proxy {
    Proxy::start_in(&site.dir, &format!("[clusters.app]\nbackends = '{backend}'\ntls = {tls}"))
}

const TRUSTING: &str = "{ ca = 'ca.pem' }";

#[test]
fn a_backends_own_certificate_can_be_trusted_though_it_calls_itself_an_authority() {
    let site = Site::new();
    for (year, name, status) in
        [(4000, "a.test", 200), (4000, "b.test", 502), (2001, "a.test", 502)]
    {
        let identity =
            site.root.issue_with(&["a.test"], rcgen::KeyPair::generate().unwrap(), |params| {
                params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
                params.not_after = rcgen::date_time_ymd(year, 1, 1);
            });
        identity.write(&site.dir, "own");
        let backend = serving(&identity);
        to(&site, &backend, &format!("{{ ca = 'own.pem', server_name = '{name}' }}"))
            .get("/")
            .expect(status);
    }
}

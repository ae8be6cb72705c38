use std::collections::HashSet;
use std::io::{ErrorKind, Read};
use std::thread;
use std::time::Duration;

use super::*;
use crate::http1::large::with_reno;
use crate::http1::{A_MOMENT, streaming, wait_for_close_reason, wait_until_nothing_is_in_flight};
use crate::tls::{SITE_CERTIFICATE, Site};

#[test]
fn redis_cli_works_through_it() {
    let (Some(redis), Some(cli)) = (Redis::start(), program("redis-cli")) else { return };
    let proxy = tcp_proxy(&[&redis], "", "");
    let port = proxy.address().port().to_string();
    let value = "v".repeat(100_000);
    assert_eq!(cli.run(&["-p", &port, "set", "key", &value]).success(), "OK\n");
    assert!(cli.run(&["-p", &port, "get", "key"]).success().trim() == value);
    assert_eq!(redis.cli(&["strlen", "key"]), "100000");
}

#[test]
fn both_directions_flow_at_once_and_the_server_may_speak_first() {
    let backend = greeter('a');
    let proxy = tcp_proxy(&[&backend], "", "");
    let mut client = proxy.connect();
    assert_eq!(greeting(&mut client), 'a');
    let (bytes, mut upload) = (pattern(32 << 20), client.socket().try_clone().unwrap());
    thread::scope(|scope| {
        scope.spawn(|| upload.write_all(&bytes).unwrap());
        assert!(client.read_bytes(bytes.len()) == bytes);
    });
}

#[test]
fn a_reader_that_stops_stops_the_sender() {
    let backend = Listener::start();
    let proxy = tcp_proxy(&[&backend], "", "");
    let (mut client, mut server) = (proxy.connect(), backend.accept());
    let before = proxy.memory("VmHWM");
    streaming::relay_after_a_stall(&mut client, &mut server, 128 << 20);
    streaming::relay_after_a_stall(&mut server, &mut client, 128 << 20);
    assert!(proxy.memory("VmHWM") - before < 16 << 20);
}

#[test]
fn a_half_close_from_either_side_is_passed_on_and_the_other_direction_goes_on() {
    let backend = Listener::start();
    let proxy = tcp_proxy(&[&backend], "", "");
    let reply = pattern(1_000_000);
    for is_client_first in [true, false] {
        let (client, server) = (proxy.connect(), backend.accept());
        let (mut first, mut second) =
            if is_client_first { (client, server) } else { (server, client) };
        first.send("request").finish_sending();
        assert_eq!(second.read_until_closed(), b"request");
        assert!(first.is_silent_for(A_MOMENT));
        thread::scope(|scope| {
            scope.spawn(|| second.send(&reply).finish_sending());
            assert!(first.read_until_closed() == reply);
        });
    }
    wait_until_nothing_is_in_flight(&proxy);
}

#[test]
fn a_request_and_fin_sent_before_the_backend_is_reached_still_get_their_reply() {
    let backend = greeter('a');
    let proxy = tcp_proxy(&[&backend], "", "");
    for _ in 0..10 {
        let mut client = proxy.connect();
        client.send("quick").finish_sending();
        assert_eq!(client.read_until_closed(), b"aquick");
    }
}

#[test]
fn a_reset_is_not_passed_on_as_a_clean_end() {
    let backend = Listener::start();
    let proxy = tcp_proxy(&[&backend], "", "");
    let (mut client, mut server) = (proxy.connect(), backend.accept());
    server.send("part");
    client.read_bytes(4);
    server.reset();
    assert_reset(&mut client);
}

#[test]
fn a_reset_that_a_write_meets_first_is_not_passed_on_as_a_clean_end() {
    let backend = Listener::start();
    let proxy = tcp_proxy(&[&backend], "", "");
    let (mut client, server) = (proxy.connect(), backend.accept());
    streaming::reset_unnoticed(server, || _ = client.send("more"));
    assert_reset(&mut client);
}

#[test]
fn a_reset_in_the_middle_of_a_splice_is_not_passed_on_as_a_clean_end() {
    with_reno(|| {
        let backend = Backend::raw(|mut server| {
            let mut bytes = vec![0; 3 << 20];
            server.read_exact(&mut bytes).unwrap();
            server.reset();
        });
        let (proxy, bytes) = (tcp_proxy(&[&backend], "", ""), pattern(1 << 20));
        for _ in 0..200 {
            let mut client = proxy.connect();
            let error = std::iter::repeat_with(|| client.write_all(&bytes)).find_map(Result::err);
            // After a FIN, it would be a broken pipe.
            assert_eq!(error.unwrap().kind(), ErrorKind::ConnectionReset);
        }
    });
}

#[test]
fn spliced_tunnels_keep_their_bytes_apart_and_end_with_a_half_close() {
    with_reno(|| {
        let backend = greeter('a');
        let proxy = tcp_proxy(&[&backend], "", "");
        thread::scope(|scope| {
            for shift in 0..4 {
                let mut client = proxy.connect();
                scope.spawn(move || {
                    assert_eq!(greeting(&mut client), 'a');
                    let bytes = &pattern(20 << 20)[shift..];
                    let mut upload = Connection::from_socket(client.socket().try_clone().unwrap());
                    thread::scope(|scope| {
                        scope.spawn(|| upload.send(bytes).finish_sending());
                        assert!(client.read_until_closed() == bytes);
                    });
                });
            }
        });
    });
}

#[test]
fn the_last_bytes_before_a_reset_are_passed_on() {
    let backend = Listener::start();
    let proxy = tcp_proxy(&[&backend], "", "");
    let (client, server) = (proxy.connect(), backend.accept());
    assert_last_bytes_cross(&proxy, server, client);
    let (client, server) = (proxy.connect(), backend.accept());
    assert_last_bytes_cross(&proxy, client, server);
}

#[test]
fn traffic_either_way_keeps_a_tunnel_open_and_silence_ends_it() {
    let backend = Listener::start();
    let proxy =
        tcp_proxy(&[&backend], "head_timeout = '200ms'", "tunnel_timeout = '1s'\ntimeout = '1s'");
    let (mut client, mut server) = (proxy.connect(), backend.accept());
    for _ in 0..12 {
        thread::sleep(A_MOMENT);
        server.send("x");
        client.read_bytes(1);
    }
    client.expect_closed();
    server.expect_closed();
    wait_for_close_reason(&proxy, "idle_timeout");
}

#[test]
fn each_balancer_works_on_connections() {
    let (a, b) = (greeter('a'), greeter('b'));
    let spread = |cluster: &str| {
        let proxy = tcp_proxy(&[&a, &b], "", cluster);
        let mut open = Vec::new();
        let greetings = (0..20).map(|_| greeting(open.push_mut(proxy.connect())));
        greetings.filter(|&name| name == 'a').count()
    };
    assert_eq!(spread("balance = 'round_robin'"), 10);
    assert_eq!(spread("balance = 'least_connections'"), 10);
    assert!(matches!(spread("balance = 'p2c'"), 1..=19));

    let proxy = tcp_proxy(&[&a, &b], "", "balance = 'hash'\nhash_key = 'client_ip'");
    let names: HashSet<_> = (0..10).map(|_| greeting(&mut proxy.connect())).collect();
    assert_eq!(names.len(), 1);
}

#[test]
fn a_failed_connect_moves_on_with_the_clients_first_bytes_and_ejects_the_backend() {
    let (dead, a, b) = (Port::reserve(), greeter('a'), greeter('a'));
    let proxy = tcp_proxy(&[&dead, &a, &b], "", "balance = 'round_robin'");
    wait_until("the dead backend is ejected", || {
        assert_eq!(proxy.connect().send("early").read_bytes(6), b"aearly");
        proxy.state("app", &dead).as_deref() == Some("ejected")
    });
}

#[test]
fn with_no_backend_the_client_is_closed_and_told_nothing() {
    let proxy = tcp_proxy(&[&Port::reserve()], "", "");
    proxy.connect().expect_closed();
    wait_for_close_reason(&proxy, "backend_failed");
}

#[test]
fn a_health_check_with_no_path_connects() {
    let (port, a) = (Port::reserve(), greeter('a'));
    let check = "health_check = { interval = '50ms', healthy_threshold = 1 }\nslow_start = '0s'";
    let proxy = tcp_proxy(&[&port, &a], "", check);
    wait_until("it is found down", || proxy.state("app", &port).as_deref() == Some("down"));
    let _b = Listener::on(port.address()).serve_raw(greet('b'));
    wait_until("it is used", || greeting(&mut proxy.connect()) == 'b');
}

#[test]
fn a_removed_backends_connections_last_until_the_drain_deadline() {
    let (a, b) = (greeter('a'), greeter('b'));
    let cluster = "deregistration_delay = '2s'";
    let proxy = tcp_proxy(&[&a], "", cluster);
    let mut old = proxy.connect();
    greeting(&mut old);
    proxy.reload(&tcp_config(&[&b], "", cluster)).success();
    assert_echoes(&mut old);
    wait_until("new connections go elsewhere", || greeting(&mut proxy.connect()) == 'b');
    let mut new = proxy.connect();
    greeting(&mut new);

    assert!(old.is_silent_for(Duration::from_millis(200)));
    old.expect_closed();
    wait_for_close_reason(&proxy, "backend_cut");
    assert_echoes(&mut new);
}

#[test]
fn the_connection_cap_holds_over_all_shards() {
    let backend = greeter('a');
    let proxy = Proxy::start(&format!(
        "shards = 2\n{}",
        tcp_config(&[&backend], "max_connections = 4", "")
    ));
    let admitted = || {
        let mut client = proxy.connect();
        let is_served =
            !client.is_silent_for(3 * A_MOMENT) && matches!(client.read(&mut [0]), Ok(1));
        is_served.then_some(client)
    };
    let mut open: Vec<_> = (0..4).map(|_| wait_for("a connection is served", admitted)).collect();
    assert!((0..4).all(|_| admitted().is_none()));
    open.iter_mut().for_each(assert_echoes);
    open.pop();
    wait_for("the freed place is given", admitted);
}

#[test]
fn tls_is_terminated_and_may_begin_again_towards_the_backend() {
    let site = Site::new();
    let backend = Listener::start().with_tls(site.root.issue(&["127.0.0.1"]).server());
    let proxy =
        Proxy::start_in(&site.dir, &tcp_config(&[&backend], SITE_CERTIFICATE, "tls.ca = 'ca.pem'"));
    let mut client = site.connect(&proxy);
    client.send("ping");
    let mut server = backend.accept();
    assert_eq!(server.read_bytes(4), b"ping");
    server.send("pong");
    assert_eq!(client.read_bytes(4), b"pong");
}

#[test]
fn a_unix_socket_is_a_backend() {
    let dir = Dir::new();
    let backend = Listener::unix(&dir.join("db.sock")).serve_raw(greet('u'));
    let proxy = tcp_proxy(&[&backend], "", "");
    let mut client = proxy.connect();
    client.send("ping").finish_sending();
    assert_eq!(client.read_until_closed(), b"uping");
}

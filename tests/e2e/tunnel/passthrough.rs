//! TLS routed by its server name, and not terminated.

use std::sync::Arc;

use super::*;
use crate::http1::{A_MOMENT, wait_for_close_reason};
use crate::tls::Site;

#[test]
fn the_server_name_chooses_the_cluster_and_the_backend_shows_its_own_certificate() {
    let Some(openssl) = program("openssl") else { return };
    let site = Site::new();
    let [a, b, other] = ["a.test", "*.b.test", "other.test"].map(|name| {
        let listener = Listener::start().with_tls(site.root.issue(&[name]).server());
        listener.serve(move |_| Reply::ok(format!("served by {name}")))
    });
    let proxy = Proxy::start(&format!(
        "clusters = {{ a.backends = '{a}', b.backends = '{b}', other.backends = '{other}' }}
         [[listeners]]\naddress = '127.0.0.1:0'\nprotocol = 'tcp'\ncluster = 'other'
         sni = [{{ host = 'a.test', cluster = 'a' }}, {{ host = '*.b.test', cluster = 'b' }}]"
    ));
    for (arguments, name) in [
        ("-servername A.test", "a.test"),
        ("-servername x.b.test -tls1_2", "*.b.test"),
        ("-servername c.test", "other.test"),
        ("-noservername", "other.test"),
    ] {
        let output = site.s_client(&openssl, proxy.address(), arguments);
        assert_has(&output, &["Verification: OK", &format!("served by {name}")]);
    }
}

#[test]
fn a_hello_in_pieces_is_put_together_and_replayed_exactly() {
    let backend = Listener::start();
    let proxy = for_a_test(&backend);
    let whole = hello("a.test");
    assert!(whole.len() > 2000);
    let record = |part: &[u8]| [&whole[..3], &(part.len() as u16).to_be_bytes(), part].concat();
    let in_records = |at| [record(&whole[5..at]), record(&whole[at..])].concat();
    for (bytes, split) in
        [(whole.clone(), 1), (whole.clone(), 1400), (in_records(7), 7), (in_records(1000), 1003)]
    {
        let mut client = proxy.connect();
        assert!(client.send(&bytes[..split]).is_silent_for(A_MOMENT / 2));
        client.send([&bytes[split..], b"more"].concat());
        assert!(backend.accept().read_bytes(bytes.len() + 4) == [&bytes[..], b"more"].concat());
    }
}

#[test]
fn the_hellos_of_old_versions_are_relayed_too() {
    let (named, other) = (Listener::start(), Listener::start());
    let proxy = Proxy::start(&format!(
        "clusters = {{ named.backends = '{named}', other.backends = '{other}' }}
         [[listeners]]\naddress = '127.0.0.1:0'\nprotocol = 'tcp'\ncluster = 'other'
         sni = [{{ host = 'a.test', cluster = 'named' }}]"
    ));
    let ssl2 = [&b"\x80\x1c\x01\x03\x01\0\x03\0\0\0\x10\0\0\x2f"[..], &[7; 16]].concat();
    for (bytes, backend) in [
        (old_hello(1, &["a.test"]), &named),
        (old_hello(2, &["A.test."]), &named),
        (old_hello(1, &[]), &other),
        (ssl2, &other),
    ] {
        let mut client = proxy.connect();
        client.send(&bytes);
        assert_eq!(backend.accept().read_bytes(bytes.len()), bytes);
    }
    for names in [&["a.test", "b.test"][..], &["b.test\0.a.test"]] {
        proxy.connect().send(old_hello(1, names)).expect_closed();
    }
}

#[test]
fn an_unknown_name_or_a_bad_stalled_or_endless_hello_is_closed() {
    let backend = Listener::start();
    let proxy = for_a_test(&backend);
    let endless = [&b"\x16\x03\x01\x40\x00\x01\xff\xff\xff"[..], &[0; 0x3ffc]].concat().repeat(8);
    for bytes in
        [hello("b.test"), b"GET / HTTP/1.1\r\n\r\n".into(), endless, hello("a.test")[..100].into()]
    {
        let mut client = proxy.connect();
        client.write_all(&bytes).ok();
        client.read_until_closed();
    }
    assert!(backend.accept_within(A_MOMENT).is_none());
    wait_for_close_reason(&proxy, "no_route");
    wait_for_close_reason(&proxy, "tls_timeout");
}

fn for_a_test(backend: &Listener) -> Proxy {
    Proxy::start(&format!(
        "clusters.app.backends = '{backend}'
         [[listeners]]\naddress = '127.0.0.1:0'\nprotocol = 'tcp'\nhead_timeout = '1s'
         sni = [{{ host = 'a.test', cluster = 'app' }}]"
    ))
}

/// A ClientHello in one record, as large as one with a post-quantum key share.
fn hello(name: &'static str) -> Vec<u8> {
    let mut config = Authority::new("root").client();
    config.alpn_protocols = vec![vec![b'x'; 250]; 8];
    let mut session =
        rustls::ClientConnection::new(Arc::new(config), name.try_into().unwrap()).unwrap();
    let mut bytes = Vec::new();
    session.write_tls(&mut bytes).unwrap();
    bytes
}

/// A hello of TLS 1.0 or 1.1, with an extension for each name and no other.
fn old_hello(minor: u8, names: &[&str]) -> Vec<u8> {
    let sized =
        |kind: &[u8], body: &[u8]| [kind, &(body.len() as u16).to_be_bytes(), body].concat();
    let extension = |name: &&str| sized(&[0, 0], &sized(&[], &sized(&[0], name.as_bytes())));
    let mut hello = [&[3, minor][..], &[7; 32], b"\0\0\x02\0\x2f\x01\0"].concat();
    if !names.is_empty() {
        hello.extend(sized(&[], &names.iter().flat_map(extension).collect::<Vec<_>>()));
    }
    sized(&[22, 3, 1], &sized(&[1, 0], &hello))
}

//! The fixtures on which other tests' conclusions rest.

use std::io::ErrorKind;
use std::net::TcpStream;
use std::time::Duration;

use crate::support::*;

#[test]
fn the_reader_refuses_what_a_proxy_must_never_send() {
    for response in [
        "HTTP/1.1 200 OK\nContent-Length: 0\n\n",
        "HTTP/1.1 200\r\nContent-Length: 0\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length : 0\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 0\r\nContent-Length: 0\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nfour",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n",
    ] {
        let backend = Backend::start(move |_| Reply::raw(response).then_close());
        let outcome = Connection::open(backend.address()).try_request("GET", "/", &[], "");
        assert!(outcome.is_err(), "{response:?}");
    }
}

#[test]
fn a_reserved_port_refuses_before_and_after_its_server() {
    let port = Port::reserve();
    let refusal = || Connection::try_open(port.address()).err().map(|error| error.kind());
    assert_eq!(refusal(), Some(ErrorKind::ConnectionRefused));

    let root = Authority::new("root");
    let listener = Listener::on(port.address()).with_tls(root.issue(&["a.test"]).server());
    let backend = listener.serve(|_| Reply::ok("hello"));
    let mut client = Connection::open(port.address()).tls_client(root.client(), "a.test");
    assert_eq!(client.get("/").text(), "hello");

    drop(backend);
    client.expect_closed();
    assert_eq!(refusal(), Some(ErrorKind::ConnectionRefused));
}

#[test]
fn a_black_hole_never_answers() {
    let hole = BlackHole::start();
    let address = hole.to_string().parse().unwrap();
    let error = TcpStream::connect_timeout(&address, Duration::from_millis(100)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
}

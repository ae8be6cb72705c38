//! gRPC, between grpcio's client and server in `grpc_peer.py`, and frame by frame.

use super::peer::*;
use super::to_http2;
use crate::support::*;

struct Grpcio {
    python: Program,
    address: String,
    _server: Process,
}

impl Grpcio {
    fn start() -> Option<Self> {
        let python = program("python-grpc")?;
        let server = Process::start(python.command().args([SCRIPT, "serve"]));
        let port = server.wait_for_start(|| Some(server.stdout().strip_suffix('\n')?.to_owned()));
        Some(Self { python, address: format!("127.0.0.1:{port}"), _server: server })
    }

    /// Runs the script's functions of these names.
    #[track_caller]
    fn check(&self, proxy: &Proxy, checks: &[&str]) {
        self.python.run(&[&[SCRIPT, &proxy.address().to_string()], checks].concat()).success();
    }
}

#[test]
fn all_four_kinds_of_call_pass_with_their_statuses_and_deadlines() {
    let Some(grpcio) = Grpcio::start() else { return };
    let proxy = to_http2(&grpcio.address, "");
    grpcio.check(&proxy, &["unary", "streaming", "statuses", "deadline"]);
}

#[test]
fn our_own_replies_are_statuses() {
    let Some(grpcio) = Grpcio::start() else { return };
    let down = Port::reserve();
    let proxy = to_http2(&down, "[[routes]]\npath_prefix = '/down'\ncluster = 'app'");
    grpcio.check(&proxy, &["our_replies"]);
}

#[test]
fn the_health_service_decides_whether_a_backend_is_used() {
    let Some(grpcio) = Grpcio::start() else { return };
    let check = "health_check = { grpc.service = 'api', interval = '100ms' }";
    let proxy = to_http2(&grpcio.address, check);
    let state = || proxy.state("app", &grpcio.address).unwrap();
    wait_until("the backend is healthy", || state() == "healthy");
    grpcio.check(&proxy, &["stop_serving"]);
    wait_until("the backend is not ready", || state() == "not_ready");
}

#[test]
fn a_deadline_is_passed_on_and_its_end_is_trailers_only() {
    let listener = Listener::start();
    let proxy = to_http2(&listener, "");
    let mut client = Peer::client(&proxy);
    client.request(1, "POST", "/s/m", &[CALL, &[("grpc-timeout", "1S")]].concat(), false);
    let mut backend = Peer::backend(&listener);
    let head = backend.next(1);
    assert_eq!(head.field("te"), Some("trailers"));
    let micros = head.field("grpc-timeout").unwrap().strip_suffix('u').unwrap();
    assert!(micros.parse::<u32>().unwrap() <= 1_000_000);

    let reply = client.next(1);
    assert_eq!([":status", "grpc-status"].map(|name| reply.field(name)), [Some("200"), Some("4")]);
    assert!(reply.ends_stream());
    assert_eq!([client.next(1), backend.next(1)], [Frame::Reset(NO_ERROR), Frame::Reset(CANCEL)]);
}

#[test]
fn only_a_timeout_that_was_configured_becomes_the_deadline_of_the_call() {
    for (setting, expected) in [("", None), ("timeout = '15s'", Some(true))] {
        let listener = Listener::start();
        let proxy = to_http2(&listener, setting);
        let mut client = Peer::client(&proxy);
        client.request(1, "POST", "/s/m", CALL, true);
        let head = Peer::backend(&listener).next(1);
        let micros = head.field("grpc-timeout").map(|it| it.trim_end_matches('u').parse().unwrap());
        assert_eq!(micros.map(|micros: u32| (1..=15_000_000).contains(&micros)), expected);
    }
}

#[test]
fn a_backend_that_gives_up_at_the_callers_deadline_has_not_failed() {
    let listener = Listener::start();
    let proxy = to_http2(&listener, "");
    let mut client = Peer::client(&proxy);
    for id in [1, 3] {
        client.request(id, "POST", "/s/m", &[CALL, &[("grpc-timeout", "1S")]].concat(), true);
    }
    let mut backend = Peer::backend(&listener);
    backend.next(3);
    backend.headers(3, &[(":status", "200"), CALL[0]], false);
    client.find(|_, frame| matches!(frame, Frame::Headers { .. }));

    // Paused, the balancer meets its own deadline and the resets in one turn.
    proxy.signal(Signal::STOP);
    std::thread::sleep(std::time::Duration::from_secs(1));
    [1, 3].into_iter().for_each(|id| backend.reset(id, CANCEL));
    proxy.signal(Signal::CONT);
    [1, 3].into_iter().for_each(|id| assert_eq!(client.next(id).field("grpc-status"), Some("4")));
}

#[test]
fn a_backend_that_dies_in_a_stream_becomes_unavailable_in_trailers() {
    let listener = Listener::start();
    let proxy = to_http2(&listener, "");
    let mut client = Peer::client(&proxy);
    client.request(1, "POST", "/s/m", CALL, true);
    let mut backend = Peer::backend(&listener);
    backend.next(1);
    backend.headers(1, &[(":status", "200"), CALL[0]], false);
    backend.data(1, &[0; 5], false);
    client.next(1);
    drop(backend);
    let (body, trailers) = client.body(1);
    assert_eq!((body, trailers.unwrap().field("grpc-status")), (vec![0; 5], Some("14")));
}

#[test]
fn unavailable_in_trailers_counts_against_a_backend() {
    let listener = Listener::start();
    let proxy = to_http2(&listener, "");
    let mut client = Peer::client(&proxy);
    client.request(1, "POST", "/s/m", CALL, true);
    let mut backend = Peer::backend(&listener);
    std::thread::spawn(move || {
        while let Some((id, frame)) = backend.read() {
            if frame.ends_stream() {
                backend.headers(id, &[(":status", "200"), CALL[0]], false);
                backend.headers(id, &[("grpc-status", "14")], true);
            }
        }
    });
    let mut ids = (3..).step_by(2);
    wait_until("the breaker opens", || {
        ids.by_ref().take(20).any(|id| {
            client.request(id, "POST", "/s/m", CALL, true);
            client.next(id).field("proxy-status").is_some()
        })
    });
}

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/http2/grpc_peer.py");
const CALL: &[(&str, &str)] = &[("content-type", "application/grpc"), ("te", "trailers")];

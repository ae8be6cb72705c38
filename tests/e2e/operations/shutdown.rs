use super::*;

#[test]
fn goes_unready_keeps_accepting_stops_accepting_and_finishes() {
    let backend = Listener::start();
    let proxy = Proxy::start(&format!("shutdown.delay = '1h'\n{}", to(&backend.address())));
    proxy.signal(Signal::TERM);
    proxy.wait_for_log("still accepting");
    proxy.admin_get("/ready").expect(503);
    proxy.admin_get("/live").expect(200);
    assert_has(&proxy.cli(&["reload"]).failure(), &["shutting down"]);
    let (mut client, mut server) = hold_request(&proxy, &backend);

    proxy.signal(Signal::INT);
    wait_until("connections are refused", || Connection::try_open(proxy.address()).is_err());
    proxy.admin_get("/live").expect(200);
    server.send(ANSWER);
    let response = client.read_message();
    assert!(response.text() == "done" && response.closes());
    drop(client);
    proxy.finish().success();
}

#[test]
fn a_kept_connection_is_told_rather_than_reset() {
    let backend = Backend::named("a");
    let proxy = Proxy::start(&format!("shutdown.delay = '1h'\n{}", to(&backend)));
    let mut client = proxy.connect();
    assert!(!client.get("/").closes());
    proxy.signal(Signal::TERM);
    proxy.wait_for_log("still accepting");
    wait_until("it is told", || client.request("POST", "/", &[], "order").expect(200).closes());
}

#[test]
fn the_delay_passes_and_an_idle_connection_does_not_hold_up_the_exit() {
    let backend = Backend::named("a");
    let shutdown = "shutdown = { delay = '300ms', timeout = '1h' }\n";
    let proxy = Proxy::start(&(shutdown.to_owned() + &to(&backend)));
    let mut idle = proxy.connect();
    idle.get("/").expect(200);
    let signalled = std::time::Instant::now();
    proxy.signal(Signal::TERM);
    idle.expect_closed();
    drop(idle);
    proxy.finish().success();
    assert!(signalled.elapsed() >= Duration::from_millis(300));
}

#[test]
fn work_that_outlasts_the_timeout_is_cut() {
    let backend = Listener::start();
    let shutdown = "shutdown = { delay = '1h', timeout = '200ms' }\n";
    let proxy = Proxy::start(&(shutdown.to_owned() + &to(&backend.address())));
    let _held = hold_request(&proxy, &backend);
    proxy.signal(Signal::INT);
    let output = proxy.finish();
    assert_has(&output.stderr, &["cut 1 connection"]);
    output.success();
}

#[test]
fn a_second_interrupt_does_not_wait() {
    let backend = Listener::start();
    let proxy = Proxy::start(&format!("shutdown.timeout = false\n{}", to(&backend.address())));
    let _held = hold_request(&proxy, &backend);
    proxy.signal(Signal::INT);
    proxy.wait_for_log("no longer accepting");
    proxy.signal(Signal::INT);
    assert_has(&proxy.finish().failure(), &["interrupted"]);
}

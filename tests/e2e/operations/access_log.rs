use std::fs;
use std::io::Read;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use serde_json::Value;

use super::*;

const TO_FILE: &str = "access_log.path = 'access.log'\n";
const LULL: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// Waits for this many lines, each of which must be JSON.
fn lines(proxy: &Proxy, file: &str, count: usize) -> Vec<Value> {
    let text = wait_for("the lines are written", || {
        Some(proxy.dir().read(file)).filter(|text| text.matches('\n').count() == count)
    });
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_line_says_where_a_request_went_and_how_long_it_took() {
    let backend = Backend::named("hello");
    let proxy = Proxy::start(&format!("{TO_FILE}{}", to(&backend)));
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let fields = [("Host", "shop.example"), ("User-Agent", "a \"b\" \\ é"), ("traceparent", trace)];
    proxy.connect().request("POST", "/cart?q=%22", &fields, "abc").expect(200);

    let (line, seen) = (lines(&proxy, "access.log", 1).remove(0), backend.last_request());
    let expected = serde_json::json!({
        "client": "127.0.0.1", "method": "POST", "host": "shop.example", "target": "/cart?q=%22",
        "status": 200, "bytes_received": 3, "bytes_sent": 5, "route": "default", "cluster": "app",
        "backend": backend.to_string(), "attempts": 1, "user_agent": fields[1].1,
        "traceparent": trace, "request_id": seen.field("x-request-id").unwrap(), "ended_by": null,
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&line[key], value, "{key} in {line}");
    }
    assert_eq!(seen.field("traceparent"), Some(trace));
    assert!(line["backend_us"].as_u64().unwrap() <= line["duration_us"].as_u64().unwrap());
    let logged: jiff::Timestamp = line["time"].as_str().unwrap().parse().unwrap();
    assert!(jiff::Timestamp::now().duration_since(logged).unsigned_abs() < PATIENCE);
}

#[test]
fn a_line_says_who_ended_an_exchange_in_which_phase_and_why() {
    let (backend, refusing) = (Listener::start(), Port::reserve());
    let proxy = Proxy::start(&format!(
        "{TO_FILE}{}clusters.dead.backends = ['{refusing}']\n\
         routes = [{{ path = '/dead', cluster = 'dead' }}, {{ path = '/held', cluster = 'app' }}]",
        to(&backend.address())
    ));
    let last = |count| {
        let line = lines(&proxy, "access.log", count).pop().unwrap();
        ["status", "ended_by", "phase", "reason"].map(|key| line[key].to_string()).join(" ")
    };
    proxy.get("/nowhere").expect(404);
    assert_has(&last(1), &[r#"404 "shardgate" "routing""#, "route"]);
    proxy.get("/dead").expect(502);
    assert_has(&last(2), &[r#"502 "backend" "connect""#, "refused"]);

    let (client, _server) = hold_request(&proxy, &backend);
    client.reset();
    assert_has(&last(3), &[r#"499 "client" "response_head""#]);

    let (mut client, mut server) = hold_request(&proxy, &backend);
    server.send(&ANSWER[..ANSWER.len() - 1]);
    client.read_head();
    drop(server);
    assert_has(&last(4), &[r#"200 "backend" "response_body""#]);
}

#[test]
fn a_reload_turns_it_on_and_the_last_lines_are_written_at_exit() {
    let backend = Backend::named("hello");
    let proxy = Proxy::start(&to(&backend));
    proxy.get("/before").expect(200);
    proxy.reload(&format!("access_log.format = 'combined'\n{}", to(&backend))).success();
    proxy.get("/after").expect(200);
    proxy.signal(Signal::INT);
    let log = proxy.finish().success();
    assert!(log.starts_with("127.0.0.1 - - [") && log.lines().count() == 1, "{log}");
    assert_has(&log, &[r#" +0000] "GET /after HTTP/1.1" 200 5 "-" "-" "#]);
}

#[test]
fn is_reopened_by_signal_and_by_request() {
    let backend = Backend::named("a");
    let proxy = Proxy::start(&format!("{TO_FILE}{}", to(&backend)));
    let log_and_rotate = |name: &str| {
        proxy.get(&format!("/{name}")).expect(200);
        assert_eq!(lines(&proxy, "access.log", 1)[0]["target"], format!("/{name}"));
        fs::rename(proxy.dir().join("access.log"), proxy.dir().join(name)).unwrap();
    };
    log_and_rotate("first");
    proxy.signal(Signal::USR1);
    wait_until("there is a new file", || proxy.dir().join("access.log").exists());
    log_and_rotate("second");
    Connection::open(proxy.admin()).request("POST", "/reopen", &[], "").expect(200);
    log_and_rotate("third");
}

#[test]
fn a_reader_that_stalls_costs_whole_counted_lines_and_no_request() {
    let dir = Dir::new();
    let path = dir.join("access.log");
    rustix::fs::mkfifoat(rustix::fs::CWD, &path, Mode::RWXU).unwrap();
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut pipe = fs::File::from(rustix::fs::open(&path, flags, Mode::empty()).unwrap());
    let backend = Backend::named("a");
    let proxy = Proxy::start_in(&dir, &format!("{TO_FILE}{}", to(&backend)));
    let dropped = || proxy.metrics().sum("shardgate_access_log_dropped_lines_total", &[]) as usize;

    let (mut client, target, mut sent) = (proxy.connect(), format!("/{}", "x".repeat(40_000)), 0);
    while dropped() == 0 {
        assert!(sent < 5_000, "the queue has no bound");
        (0..100).for_each(|_| drop(client.get(&target).expect(200)));
        sent += 100;
    }

    let mut log = Vec::new();
    wait_until("every line is either read or counted", || {
        // Each call ends with `WouldBlock`, having kept what it read.
        let ready = |pipe: &fs::File| poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&LULL));
        while ready(&pipe) == Ok(1) && pipe.read_to_end(&mut log).is_err() {}
        log.ends_with(b"\n") && memchr::memchr_iter(b'\n', &log).count() + dropped() == sent
    });
    let log = String::from_utf8(log).unwrap();
    assert!(log.lines().all(|line| line.starts_with("{\"time\"") && line.ends_with('}')));
}

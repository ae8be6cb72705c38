//! `status --watch`.

use serde_json::Value;

use super::large_config;
use super::terminal::Terminal;
use crate::support::*;

fn watch(proxy: &Proxy, width: usize, height: usize) -> Option<Terminal> {
    Terminal::run(&format!("status --watch --admin {}", proxy.admin()), width, height)
}

#[test]
fn follows_the_balancer_through_a_restart_and_gives_the_terminal_back() {
    let (backend, admin) = (Backend::named("a"), Port::reserve());
    let config = |name: &str| {
        format!(
            "admin.address = '{admin}'\n\
             clusters.app.backends = [{{ address = '{backend}', name = '{name}' }}]"
        )
    };
    let proxy = Proxy::start(&config("first"));
    let Some(terminal) = watch(&proxy, 100, 24) else { return };
    assert_has(&terminal.wait_for("is serving"), &["SHARD", "cluster app", "first", "healthy"]);

    let rate = || {
        let screen = terminal.screen();
        let row = screen.lines().find(|line| line.starts_with("first"))?;
        row.split_whitespace().nth(3)?.strip_suffix("/s")?.parse::<f64>().ok()
    };
    wait_until("there is a rate", || proxy.get("/").status() == 200 && rate() > Some(0.0));
    wait_until("the rate falls with the traffic", || rate() == Some(0.0));
    proxy.cli(&["drain", "first"]).success();
    terminal.wait_for("drained by an operator");

    proxy.signal(Signal::INT);
    proxy.finish().success();
    assert_has(&terminal.wait_for("LOST since"), &["no answer from", "first"]);
    let _proxy = Proxy::start(&config("second"));
    wait_until("the new process is shown", || {
        let screen = terminal.screen();
        screen.contains("second ") && screen.contains("healthy") && !screen.contains("LOST")
    });

    let screen = terminal.interrupt();
    assert!(screen.starts_with("before\n") && !screen.contains("cluster"), "{screen}");
}

#[test]
fn a_small_window_shows_the_worst_and_a_larger_one_more() {
    let proxy = Proxy::start(&large_config(1));
    proxy.cli(&["drain", "127.0.0.1:777"]).success();
    let Some(terminal) = watch(&proxy, 40, 10) else { return };
    let screen = terminal.wait_for("and 100 more clusters");
    assert!(screen.starts_with("shardgate "), "{screen}");
    assert_has(&screen, &["cluster big", "127.0.0.1:777", "more backends"]);

    terminal.resize(120, 50);
    assert_has(&terminal.wait_for("SHARD"), &["drained by an operator", "cluster a0", "EVENT"]);
    terminal.resize(2, 1);
    terminal.resize(40, 10);
    terminal.interrupt();
}

#[test]
fn with_no_terminal_it_prints_plain_text_or_lines_of_json() {
    let backend = Backend::named("a");
    let proxy = Proxy::to(&[&backend]);
    let start = |more: &[&str]| {
        let admin = proxy.admin().to_string();
        Process::start(shardgate().args(["status", "--watch", "--admin", &admin]).args(more))
    };
    let finish = |process: Process, mark: &str| {
        wait_until("it has printed twice", || process.stdout().matches(mark).count() >= 2);
        process.signal(Signal::TERM);
        process.finish().success()
    };
    let (text, json) = (start(&[]), start(&["--json"]));
    assert!(!finish(text, "cluster app").contains('\x1b'));
    for line in finish(json, "\n").lines() {
        assert_eq!(serde_json::from_str::<Value>(line).unwrap()["pid"], proxy.pid());
    }
}

#[test]
fn a_wrong_address_is_an_error_at_once() {
    let port = Port::reserve();
    let output = run(shardgate().args(["status", "--watch", "--admin", &port.to_string()]));
    assert_has(&output.failure(), &["no answer from", "--admin"]);
}

//! `shardgate demo`. The bounds here hold on a busy machine too; a quiet one does far better.

use std::net::SocketAddr;
use std::path::Path;

use super::terminal::Terminal;
use crate::support::*;

#[test]
fn the_day_ends_by_itself_with_what_was_measured() {
    let demo = Process::start(shardgate().args(["demo", "--quick"]));
    let admin = demo.wait_for_start(|| dashboard(&demo.stdout()));
    assert!(admin.ip().is_loopback());
    assert_has(&Connection::open(admin).get("/").expect(200).text(), &["<title>shardgate"]);
    let backends = backend_processes(admin);
    let text = demo.finish().success();
    assert!(!backends.iter().any(|&pid| is_running(pid)));
    assert!(!text.contains('\x1b'));

    let act = |name: &str| text.split("\n\n").find(|act| act.contains(&format!(" {name}: ")));
    assert_has(act("failing").unwrap(), &["app-4 answers everything with 503", "retried"]);
    assert_has(act("overload").unwrap(), &["served critical", "autoscaler: ", " → "]);

    let figure = |row: &str, column: &str| figure(&text, row, column);
    assert!(figure("app-2", "SLOW") < 15.0, "{text}");
    assert!(figure("app-4", "FAILING") < 10.0, "{text}");
    assert!(figure("failing", "FAILED") < figure("failing", "SENT") / 20.0, "{text}");
    assert!(figure("overload", "SHED") > 0.0, "{text}");
    assert!(figure("critical", "OVERLOAD") > 95.0, "{text}");
    assert!(figure("low", "OVERLOAD") < figure("high", "OVERLOAD"), "{text}");
    assert!(figure("app-6", "RECOVERED") > 0.0, "{text}");
    assert!(figure("low", "RECOVERED") > figure("low", "OVERLOAD"), "{text}");
    assert!(figure("0", "REQUESTS") > 0.0, "{text}");
}

#[test]
fn a_terminal_gets_a_live_display_that_ctrl_c_ends() {
    let Some(terminal) = Terminal::run("demo --quick", 80, 40) else { return };
    let screen = terminal.wait_for("2/6 slow");
    assert_has(&screen, &["1/6 calm", "clients:", "cluster app", "app-5", "autoscale", "SHARD"]);
    let backends = backend_processes(dashboard(&screen).unwrap());
    assert_has(&terminal.interrupt(), &["What the clients saw", "Each shard's latency"]);
    assert!(!backends.iter().any(|&pid| is_running(pid)));
}

#[test]
fn a_killed_demo_leaves_no_backend() {
    let demo = Process::start(shardgate().arg("demo"));
    let backends = backend_processes(demo.wait_for_start(|| dashboard(&demo.stdout())));
    demo.signal(Signal::KILL);
    wait_until("the backends have ended", || !backends.iter().any(|&pid| is_running(pid)));
}

#[test]
fn its_table_of_descriptors_is_as_large_as_a_balancers() {
    let demo = Process::start(shardgate().arg("demo"));
    demo.wait_for_start(|| dashboard(&demo.stdout()));
    let proxy = Proxy::to(&[&Port::reserve()]);
    let size = |pid: u32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        status.lines().find(|line| line.starts_with("FDSize")).unwrap().to_owned()
    };
    assert_eq!(size(demo.pid()), size(proxy.pid()));
}

#[test]
fn an_address_that_it_cannot_have_is_refused_with_the_reason() {
    let taken = Listener::start();
    let refusal = |address: &str| run(shardgate().args(["demo", "--admin", address])).failure();
    assert_has(&refusal(&taken.address().to_string()), &[&taken.address().to_string(), "in use"]);
    assert_has(&refusal("0.0.0.0:0"), &["only on loopback"]);
}

fn dashboard(text: &str) -> Option<SocketAddr> {
    text.split_once("Dashboard: http://")?.1.split_once('/')?.0.parse().ok()
}

fn backend_processes(admin: SocketAddr) -> Vec<u64> {
    wait_for("five backends run", || {
        let status = Connection::open(admin).get("/status").expect(200).json();
        let instances = status["clusters"]["app"]["autoscale"]["instances"].as_array()?;
        let pids: Vec<_> = instances.iter().filter_map(|it| it["pid"].as_u64()).collect();
        (pids.len() >= 5).then_some(pids)
    })
}

fn is_running(pid: u64) -> bool {
    Path::new(&format!("/proc/{pid}/exe")).exists()
}

/// From the summary's table that has this row and this column.
#[track_caller]
fn figure(text: &str, row: &str, column: &str) -> f64 {
    let cells = |line: &str| -> Vec<String> {
        line.split("  ")
            .map(|cell| cell.trim().into())
            .filter(|it: &String| !it.is_empty())
            .collect()
    };
    let find = |table: &str| {
        let index = cells(table.lines().nth(1)?).iter().position(|heading| heading == column)?;
        let row = table.lines().map(cells).find(|cells| cells[0] == row)?;
        row[index].trim_end_matches('%').parse().ok()
    };
    text.split("\n\n").find_map(find).unwrap_or_else(|| panic!("no {row}, {column} in:\n{text}"))
}

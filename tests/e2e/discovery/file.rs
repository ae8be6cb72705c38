use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::*;
use crate::http1::{GET, OK};

#[test]
fn it_is_followed_across_a_rename_an_edit_in_place_and_a_swap_of_links() {
    let (dir, [a, b, c]) = (Dir::new(), ["a", "b", "c"].map(Backend::named));
    dir.write(FILE, listing(&[&a]));
    let proxy = start(&dir, "");
    assert_eq!(proxy.get("/").text(), "a");

    dir.write(FILE, listing(&[&a, &format!("localhost:{}", b.address().port())]));
    wait_for_answers(&proxy, &["a", "b"]);
    fs::write(dir.join(FILE), listing(&[&c])).unwrap();
    wait_for_answers(&proxy, &["c"]);

    // As the kubelet updates a ConfigMap.
    let link = |target: &str, name| {
        symlink(target, dir.join("link"))
            .and_then(|()| fs::rename(dir.join("link"), dir.join(name)))
            .unwrap();
    };
    for (name, backend) in [("a", &a), ("b", &b)] {
        dir.write(&format!("{name}/{FILE}"), listing(&[backend]));
        link(name, "..data");
        if name == "a" {
            link(&format!("..data/{FILE}"), FILE);
        }
        wait_for_answers(&proxy, &[name]);
    }
}

#[test]
fn an_empty_invalid_or_missing_file_keeps_the_last_set_and_an_empty_list_does_not() {
    let (dir, a) = (Dir::new(), Backend::named("a"));
    dir.write(FILE, listing(&[&a]));
    let proxy = start(&dir, "");
    for (text, error) in
        [(Some(""), "is empty"), (Some("[{\"targets\": ["), "line 1"), (None, "No such file")]
    {
        match text {
            Some(text) => fs::write(dir.join(FILE), text).unwrap(),
            None => fs::remove_file(dir.join(FILE)).unwrap(),
        }
        wait_for_error(&proxy, error);
        wait_for_answers(&proxy, &["a"]);
    }
    assert!(source(&proxy)["age_seconds"].as_f64() > Some(0.5));

    dir.write(FILE, "[]");
    wait_until("the backend is removed", || proxy.get("/").status() == 503);
    wait_for_recovery(&proxy);
}

#[test]
fn a_file_may_come_after_the_start_and_check_warns_of_it() {
    let (dir, a) = (Dir::new(), Backend::named("a"));
    let checked = Proxy::check(&dir, &config(""));
    assert!(checked.code == Some(0) && checked.stderr.contains("No such file"), "{checked:?}");

    let proxy = start(&dir, "");
    proxy.get("/").expect(503);
    dir.write(FILE, listing(&[&a]));
    wait_until("the backend is used", || proxy.get("/").text() == "a");
}

#[test]
fn a_joining_backend_starts_slowly_and_a_leaving_one_drains() {
    let (dir, leaving, staying, joining) =
        (Dir::new(), Listener::start(), Backend::named("b"), Backend::named("c"));
    dir.write(FILE, listing(&[&leaving, &staying]));
    let proxy = Proxy::start_in(
        &dir,
        &format!("[clusters.app]\nbalance = 'round_robin'\ndiscovery.file = '{FILE}'"),
    );
    let mut clients = [proxy.connect(), proxy.connect()];
    for client in &mut clients {
        client.send(GET);
    }
    let mut server = leaving.accept();
    server.read_head();

    dir.write(FILE, listing(&[&staying, &joining]));
    wait_until_listed(&proxy, &joining);
    wait_until("it drains", || proxy.state("app", &leaving).as_deref() == Some("draining"));
    let mut client = proxy.connect();
    (0..100).for_each(|_| drop(client.get("/").expect(200)));
    assert!(matches!(joining.hits(), 1..40), "{}", joining.hits());

    server.send(OK);
    clients.iter_mut().for_each(|client| drop(client.read_message().expect(200)));
    server.expect_closed();
    wait_until("it is gone", || proxy.state("app", &leaving).is_none());
}

#[test]
fn labels_choose_groups_and_a_reload_changes_the_source() {
    let (dir, [a, b, c]) = (Dir::new(), ["a", "b", "c"].map(Backend::named));
    let group = |backend: &Backend, zone| json!({ "targets": [backend.to_string()], "labels": { "zone": zone } });
    dir.write(FILE, json!([group(&a, "east"), group(&b, "west")]).to_string());
    let proxy = start(&dir, "discovery.labels.zone = 'east'");
    wait_for_answers(&proxy, &["a"]);
    for (config, names) in [
        (config("discovery.labels.zone = 'east'\nretry = false"), &["a"][..]),
        (config("discovery.labels.zone = 'west'"), &["b"]),
        (format!("{CLUSTER}\nbackends = '{c}'"), &["c"]),
        (format!("{CLUSTER}\ndiscovery.file = 'missing.json'"), &["c"]),
        (config(""), &["a", "b"]),
    ] {
        proxy.reload(&config).success();
        wait_for_answers(&proxy, names);
    }
}

fn listing(targets: &[&dyn Display]) -> String {
    json!([{ "targets": targets.iter().map(ToString::to_string).collect::<Vec<_>>() }]).to_string()
}

fn config(more: &str) -> String {
    format!("{CLUSTER}\ndiscovery.file = '{FILE}'\n{more}")
}

fn start(dir: &Dir, more: &str) -> Proxy {
    Proxy::start_in(dir, &config(more))
}

const FILE: &str = "targets.json";

use std::time::Duration;

use super::*;

#[test]
fn a_name_stands_for_all_its_addresses_and_follows_them() {
    let Some(mut dns) =
        Dnsmasq::start("--host-record=app.test,127.0.0.2 --host-record=app.test,127.0.0.3")
    else {
        return;
    };
    let (port, _backends) = backends();
    let fixed = Backend::named("fixed");
    let proxy =
        Proxy::start(&dns.config("", &format!("backends = ['App.Test:{port}', '{fixed}']")));
    wait_for_answers(&proxy, &["2", "3", "fixed"]);

    dns.restart("--host-record=app.test,127.0.0.3 --host-record=app.test,127.0.0.4");
    wait_for_answers(&proxy, &["3", "4", "fixed"]);
    proxy.wait_for_log("1 joined, 1 left");
}

#[test]
fn aaaa_records_and_aliases_count_unless_the_family_is_chosen() {
    let Ok(six) = std::net::TcpListener::bind("[::1]:0") else {
        return skip("this machine has no IPv6 loopback");
    };
    let Some(dns) =
        Dnsmasq::start("--host-record=app.test,127.0.0.2,::1 --cname=alias.test,app.test")
    else {
        return;
    };
    let port = six.local_addr().unwrap().port();
    let (v4, v6) = (format!("127.0.0.2:{port}"), format!("[::1]:{port}"));
    for (family, expected) in [("both", vec![&v4, &v6]), ("ipv4", vec![&v4]), ("ipv6", vec![&v6])] {
        let proxy =
            Proxy::start(&dns.config(
                &format!("family = '{family}'"),
                &format!("backends = 'alias.test:{port}'"),
            ));
        let backends = proxy.backends("app");
        assert_eq!(
            backends.iter().map(|backend| &backend["address"]).collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn a_name_is_looked_up_again_at_its_ttl_but_within_max_refresh() {
    let Some(dns) = Dnsmasq::start(
        "--host-record=short.test,127.0.0.2,1 --host-record=long.test,127.0.0.3,3600",
    ) else {
        return;
    };
    let cluster = "backends = ['short.test:80', 'long.test:80']";
    let proxy = Proxy::start(&dns.config("", cluster));
    let lookups = |name| dns.process.log().matches(&format!("query[A] {name}.test")).count();
    let start = std::time::Instant::now();
    wait_until("the short TTL has run out", || lookups("short") >= 3);
    assert!(start.elapsed() > Duration::from_millis(500));
    assert!(lookups("long") < lookups("short"));

    proxy.reload(&dns.config("max_refresh = '50ms'", cluster)).success();
    wait_until("the long TTL is cut short", || lookups("long") >= 6);
}

#[test]
fn a_dead_or_silent_server_keeps_the_last_set_also_across_a_reload_and_an_upgrade() {
    let records = "--host-record=app.test,127.0.0.2";
    let Some(mut dns) = Dnsmasq::start(records) else { return };
    let (port, _backends) = backends();
    let cluster = format!("backends = 'app.test:{port}'");
    let proxy = Proxy::start(&dns.config("empty_grace = '0s'\ntimeout = '500ms'", &cluster));

    dns.process.signal(Signal::STOP);
    wait_for_error(&proxy, "cannot look up app.test");
    wait_until("the set has aged", || source(&proxy)["age_seconds"].as_f64() > Some(0.5));
    let (metrics, labels) = (proxy.metrics(), [("cluster", "app"), ("source", "dns")]);
    assert!(metrics.sum("shardgate_discovery_age_seconds", &labels) > 0.5);
    assert!(metrics.sum("shardgate_discovery_errors_total", &labels) >= 1.0);
    assert_eq!(metrics.sum("shardgate_discovery_failing", &labels), 1.0);
    assert!(proxy.status()["events"].to_string().contains("discovery_failed"));
    assert!(proxy.cli(&["status"]).success().contains("FAILING: cannot look up app.test"));
    wait_for_answers(&proxy, &["2"]);

    dns.stop();
    proxy.reload(&dns.config("empty_grace = '0s'\ntimeout = '400ms'", &cluster)).success();
    wait_for_answers(&proxy, &["2"]);
    proxy.cli(&["upgrade"]).success();
    wait_for_answers(&proxy, &["2"]);

    dns.restart(records);
    wait_for_recovery(&proxy);
    proxy.wait_for_log("discovery works again");
}

#[test]
fn a_server_that_refuses_is_not_taken_for_an_empty_answer() {
    // It knows nothing else of `other`, and has nobody to ask: AAAA is always refused.
    let Some(mut dns) = Dnsmasq::start("--host-record=app.other,127.0.0.2") else { return };
    let (port, _backends) = backends();
    let settings = "empty_grace = '0s'\nsearch = ['test']";
    let proxy = Proxy::start(&dns.config(settings, &format!("backends = 'app.other:{port}'")));
    wait_for_recovery(&proxy);
    dns.restart("");
    wait_for_error(&proxy, "Refused");
    wait_for_answers(&proxy, &["2"]);
}

#[test]
fn no_records_are_believed_only_after_the_grace_period() {
    let Some(mut dns) = Dnsmasq::start("--host-record=app.test,127.0.0.2") else { return };
    let (port, _backends) = backends();
    let cluster = format!("backends = 'app.test:{port}'");
    let patient = Proxy::start(&dns.config("", &cluster));
    let hasty = Proxy::start(&dns.config("empty_grace = '300ms'", &cluster));

    dns.restart("");
    wait_until("the backend is removed", || hasty.get("/").status() == 503);
    wait_for_error(&patient, "app.test has no DNS records");
    wait_for_answers(&patient, &["2"]);
}

#[test]
fn a_name_that_does_not_resolve_yet_holds_up_neither_the_start_nor_other_backends() {
    let Some(mut dns) = Dnsmasq::start("") else { return };
    let (port, _backends) = backends();
    let proxy = Proxy::start(
        &dns.config("", &format!("backends = ['late.test:{port}', '127.0.0.2:{port}']")),
    );
    wait_for_answers(&proxy, &["2"]);
    proxy.wait_for_log("late.test has no DNS records");
    dns.restart("--host-record=late.test,127.0.0.3");
    wait_for_answers(&proxy, &["2", "3"]);
}

#[test]
fn srv_records_give_ports_weights_and_the_best_priority() {
    let [a, b, spare] = ["a", "b", "spare"].map(Backend::named);
    let record = |backend: &Backend, priority, weight| {
        format!(
            " --srv-host=_http._tcp.app.test,host.test,{},{priority},{weight}",
            backend.address().port()
        )
    };
    let only_spare = "--host-record=host.test,127.0.0.1".to_owned() + &record(&spare, 20, 1);
    let Some(mut dns) =
        Dnsmasq::start(&(only_spare.clone() + &record(&a, 10, 3) + &record(&b, 10, 1)))
    else {
        return;
    };
    let proxy = Proxy::start(&dns.config("", "discovery.srv = '_http._tcp.app.test'"));
    let mut client = proxy.connect();
    (0..40).for_each(|_| drop(client.get("/").expect(200)));
    assert_eq!([a.hits(), b.hits(), spare.hits()], [30, 10, 0]);

    dns.restart(&only_spare);
    wait_for_answers(&proxy, &["spare"]);
}

#[test]
fn an_answer_too_large_for_a_datagram_arrives_whole() {
    let records: String =
        (1..=250).map(|last| format!(" --host-record=app.test,127.0.1.{last}")).collect();
    let Some(dns) = Dnsmasq::start(&records) else { return };
    assert_eq!(
        Proxy::start(&dns.config("", "backends = 'app.test:80'")).backends("app").len(),
        250
    );
}

#[test]
fn the_systems_hosts_file_server_and_search_domains_are_the_default() {
    in_own_network(|| {
        let (Some(mount), dir) = (program("mount"), Dir::new()) else { return };
        for (name, text) in [
            ("resolv.conf", "nameserver 127.0.0.1\nsearch none.test svc.test\noptions ndots:2\n"),
            ("hosts", "127.0.0.3 pinned.test\n"),
        ] {
            run(mount
                .command()
                .arg("--bind")
                .arg(dir.write(name, text))
                .arg(format!("/etc/{name}")))
            .success();
        }
        // This namespace has no IPv6 route, so the AAAA record is passed over.
        let records = "--host-record=app.prod.svc.test,127.0.0.2,2001:db8::2 --host-record=pinned.test,127.0.0.4";
        let Some(_dns) = Dnsmasq::on(53, records) else { return };
        let (port, _backends) = backends();
        let proxy = Proxy::start(&format!(
            "{CLUSTER}\nbackends = ['app.prod:{port}', 'pinned.test:{port}']"
        ));
        wait_for_answers(&proxy, &["2", "3"]);
        assert_eq!(proxy.backends("app").len(), 2);
    });
}

/// On one port of 127.0.0.2, .3 and .4, each answering with that last digit.
fn backends() -> (u16, (Port, [Backend; 3])) {
    let port = Port::reserve();
    let backends = [2, 3, 4].map(|last: u8| {
        let listener = Listener::on(([127, 0, 0, last], port.number()).into());
        listener.serve(move |_| Reply::ok(last.to_string()))
    });
    (port.number(), (port, backends))
}

/// The authority for `test`, with no server behind it.
struct Dnsmasq {
    process: Process,
    port: u16,
    _reserved: Option<Port>,
}

impl Dnsmasq {
    fn start(records: &str) -> Option<Self> {
        let port = Port::reserve();
        Self::on(port.number(), records).map(|server| Self { _reserved: Some(port), ..server })
    }

    fn on(port: u16, records: &str) -> Option<Self> {
        let arguments = format!(
            "--no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/test/ --log-queries \
             --log-facility=- --bind-interfaces --listen-address=127.0.0.1 --port={port} {records}"
        );
        let process =
            Process::start(program("dnsmasq")?.command().args(arguments.split_whitespace()));
        process.wait_for_start(|| process.log().contains("started").then_some(()));
        Some(Self { process, port, _reserved: None })
    }

    fn stop(&self) {
        if self.process.exit_status().is_none() {
            self.process.signal(Signal::KILL);
            self.process.finish();
        }
    }

    fn restart(&mut self, records: &str) {
        self.stop();
        self.process = Self::on(self.port, records).unwrap().process;
    }

    fn config(&self, dns: &str, cluster: &str) -> String {
        format!(
            "[dns]\nservers = '127.0.0.1:{}'\nmin_refresh = '50ms'\n{dns}\n{CLUSTER}\n{cluster}",
            self.port
        )
    }
}

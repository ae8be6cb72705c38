//! Outside clients and servers, and other kinds of address.

use super::*;

#[test]
fn curl_talks_to_nginx_as_if_directly() {
    let dir = Dir::new();
    let file = pattern(3_000_000);
    dir.write("file.bin", &file);
    dir.write("page.html", "<p>hello</p>".repeat(1000));
    let directives =
        "gzip on; gzip_http_version 1.0; keepalive_requests 3; client_max_body_size 1m;";
    let (Some(curl), Some(nginx)) = (program("curl"), Nginx::start(&dir, "", directives)) else {
        return;
    };
    let proxy = Proxy::to(&[&nginx]);
    let fetch = |arguments: &[&str], path: &str| {
        let mut command = curl.command();
        command.current_dir(dir.path()).args(["-qsS", "-o", "fetched", "-w", "%{http_code}"]);
        let status = run(command.args(arguments).arg(proxy.url(path))).success();
        (status, std::fs::read(dir.join("fetched")).unwrap_or_default())
    };

    assert!(fetch(&[], "/file.bin") == ("200".into(), file.clone()));
    assert!(fetch(&["--http1.0"], "/file.bin") == ("200".into(), file.clone()));
    assert!(
        fetch(&["--range", "1000-1999"], "/file.bin") == ("206".into(), file[1000..2000].into())
    );
    assert_eq!(fetch(&["--compressed"], "/page.html").1, dir.read("page.html").as_bytes());
    assert_eq!(fetch(&["--head"], "/file.bin").0, "200");
    assert_eq!(fetch(&["-H", "If-None-Match: *"], "/file.bin").0, "304");
    assert_eq!(fetch(&["--upload-file", "file.bin"], "/upload").0, "413");
    assert_eq!(fetch(&["--upload-file", "file.bin", "-H", "Expect:"], "/upload").0, "413");

    // nginx ends every third connection.
    let mut client = proxy.connect();
    for _ in 0..20 {
        client.request("POST", "/page.html", &[], "body").expect(405);
    }
}

#[test]
fn ipv6_works_on_both_sides() {
    if std::net::TcpListener::bind("[::1]:0").is_err() {
        return skip("this machine has no IPv6 loopback");
    }
    let backend = Listener::on("[::1]:0".parse().unwrap()).serve(|_| Reply::ok("six"));
    let proxy = Proxy::start(&format!(
        "listeners = [{{ address = ['[::1]:0', '127.0.0.1:0'] }}]\nclusters.app.backends = '{backend}'"
    ));
    for (address, client) in proxy.listener_addresses(0).into_iter().zip(["::1", "127.0.0.1"]) {
        assert_eq!(Connection::open(address).get("/").text(), "six");
        assert_eq!(backend.last_request().field("x-forwarded-for"), Some(client));
    }
}

#[test]
fn a_unix_socket_is_a_backend_and_a_missing_one_is_passed_over() {
    let dir = Dir::new();
    let backend = Listener::unix(&dir.join("app.sock")).serve(|request| Reply::ok(&request.body));
    let proxy =
        Proxy::start_in(&dir, "clusters.app.backends = ['unix:app.sock', 'unix:gone.sock']");
    let body = pattern(1_000_000);
    for _ in 0..6 {
        assert!(proxy.connect().request("POST", "/", &[], &body).expect(200).body == body);
    }
    assert_eq!(backend.connections(), 1);
}

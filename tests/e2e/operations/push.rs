use serde_json::json;

use super::*;

fn put(proxy: &Proxy, query: &str, fields: &[(&str, &str)], text: &str) -> Message {
    Connection::open(proxy.admin()).request("PUT", &format!("/config{query}"), fields, text)
}

fn push(proxy: &Proxy, config: &str) -> Message {
    put(proxy, "", &[], &Proxy::complete(config))
}

fn version(proxy: &Proxy) -> String {
    proxy.admin_get("/config").field("etag").unwrap().to_owned()
}

#[test]
fn takes_toml_and_json() {
    let [a, b, c] = ["a", "b", "c"].map(Backend::named);
    let proxy = Proxy::start(&to(&a));
    push(&proxy, &to(&b)).expect(200);
    assert_eq!(proxy.get("/").text(), "b");

    // It has no `admin`, and the admin server stays where it is.
    let config = json!({
        "listeners": [{ "address": "127.0.0.1:0" }],
        "routes": [{ "cluster": "app" }],
        "clusters": { "app": { "backends": [c.to_string()] } },
    });
    let file = proxy.dir().write("next.json", config.to_string());
    proxy.cli(&["push", file.to_str().unwrap()]).success();
    assert_eq!(proxy.get("/").text(), "c");
    assert_eq!(proxy.status()["config"]["pushed"], true);
}

#[test]
fn a_stale_version_a_dry_run_and_a_bad_text_change_nothing() {
    let [a, b, c] = ["a", "b", "c"].map(Backend::named);
    let proxy = Proxy::start(&to(&a));
    let (first, next) = (version(&proxy), Proxy::complete(&to(&b)));

    put(&proxy, "?dry_run=true", &[], &next).expect(200);
    put(&proxy, "?dryrun=true", &[], &next).expect(400);
    assert_has(
        &put(&proxy, "?dry_run=true", &[], "listners = []").expect(400).text(),
        &["`listeners`"],
    );
    put(&proxy, "", &[], "").expect(400);
    assert_eq!((proxy.get("/").text(), version(&proxy)), ("a".into(), first.clone()));

    let applied = put(&proxy, "", &[("If-Match", &first)], &next).expect(200);
    assert_eq!(applied.field("etag").unwrap(), version(&proxy));
    put(&proxy, "", &[("If-Match", &first)], &Proxy::complete(&to(&c))).expect(412);
    assert_eq!(proxy.get("/").text(), "b");
}

#[test]
fn reaches_no_further_than_the_local_file() {
    let (dir, backend) = (Dir::new(), Backend::named("a"));
    std::fs::create_dir(dir.join("certs")).unwrap();
    let identity = Authority::new("root").issue(&["a.example"]);
    identity.write(&dir, "certs/site");
    identity.write(&dir, "private");
    let app = to(&backend);
    let proxy = Proxy::start_in(&dir, &format!("admin.push_directories = ['certs']\n{app}"));
    let with_certificate = |stem: &str| {
        format!(
            "{app}[[listeners]]\naddress = '127.0.0.1:0'\n\
             tls.certificates = [{{ cert = '{stem}.pem', key = '{stem}.key' }}]"
        )
    };

    for (config, refusal) in [
        (with_certificate("private"), "read the file"),
        (with_certificate("certs/../private"), "read the file"),
        (
            format!("admin.push_directories = ['.']\n{}", with_certificate("private")),
            "read the file",
        ),
        (format!("access_log.path = 'certs/log'\n{app}"), "write the file"),
        (format!("stores.fleet.url = {{ env = 'SOME_SECRET' }}\n{app}"), "read the environment"),
        (to(&"unix:backend.sock"), "connect to the socket"),
        (
            "[clusters.app.autoscale]\nmin = 1\nmax = 2\nprocess.command = ['./serve', '{port}']\n\
             target = { metric = 'requests_per_second', value = 5 }"
                .into(),
            "run the command",
        ),
    ] {
        assert_has(&push(&proxy, &config).expect(400).text(), &[&format!("may not {refusal}")]);
    }
    assert!(!dir.join("certs/log").exists());
    push(&proxy, &with_certificate("certs/site")).expect(200);
}

#[test]
fn cannot_send_a_local_secret_elsewhere_or_have_it_quoted() {
    let (dir, [ours, theirs]) = (Dir::new(), ["ours", "theirs"].map(Backend::named));
    std::fs::create_dir(dir.join("shared")).unwrap();
    dir.write("shared/key", "hunter2");
    std::os::unix::fs::symlink("key", dir.join("shared/link")).unwrap();
    let checked = |backend: &Backend| {
        let check = "{ path = '/', headers.x-key.file = 'shared/key' }";
        format!(
            "admin.push_directories = ['shared']\n{}clusters.app.health_check = {check}",
            to(backend)
        )
    };
    let proxy = Proxy::start_in(&dir, &checked(&ours));
    assert_eq!(ours.last_request().field("x-key"), Some("hunter2"));

    let refusal = push(&proxy, &checked(&theirs)).expect(400).text();
    assert_has(&refusal, &["may not send the file", &format!("shared/key to {theirs}")]);
    assert_eq!(theirs.connections(), 0);
    for file in ["key", "link"] {
        let config = format!("clusters.app.discovery.file = 'shared/{file}'");
        assert_has(&push(&proxy, &config).expect(400).text(), &["may not read the file"]);
    }
    push(&proxy, &checked(&ours)).expect(200);
}

#[test]
fn cannot_change_the_admin_server() {
    let config = to(&Port::reserve());
    let proxy = Proxy::start(&config);
    let answer = push(&proxy, &format!("admin.token = 'mine'\n{config}")).expect(200);
    assert_has(&answer.text(), &["`admin` is ignored"]);
    proxy.admin_get("/status").expect(200);
}

#[test]
fn stays_until_the_file_is_edited_or_it_is_discarded() {
    let [a, b, c] = ["a", "b", "c"].map(Backend::named);
    let proxy = Proxy::start(&to(&a));
    push(&proxy, &to(&b)).expect(200);
    assert_has(&proxy.cli(&["reload"]).success(), &["stays in force"]);
    assert_eq!(proxy.get("/").text(), "b");

    proxy.cli(&["reload", "--discard-pushed"]).success();
    assert_eq!(proxy.get("/").text(), "a");

    push(&proxy, &to(&b)).expect(200);
    assert_has(&proxy.reload(&to(&c)).success(), &["in place of the pushed"]);
    assert_eq!(proxy.get("/").text(), "c");
}

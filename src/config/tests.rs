use std::path::Path;
use std::time::Duration;

use super::*;

const BASE: &str = r#"
[[listeners]]
name = "web"
address = ":8080"

[clusters.app]
backends = ["10.0.0.1:80"]
"#;

fn source(text: &str) -> Source {
    Source::new("a.toml", text, Format::Toml, "/etc/gate")
}

/// Loads [`BASE`] with more keys for its cluster, or more tables.
fn load(more: &str) -> Config {
    source(&format!("{BASE}{more}")).parse().unwrap()
}

fn rendered(source: &Source) -> String {
    source.render(&source.parse().unwrap_err())
}

/// Each case's last line is at fault, and the diagnostic holds the given words.
#[track_caller]
fn assert_refused(head: &str, cases: &[(&str, &str)]) {
    for (tail, expected) in cases {
        let text = format!("{BASE}{head}\n{tail}");
        let shown = rendered(&source(&text));
        assert!(shown.contains(expected), "{tail}\n{shown}");
        assert!(shown.contains(&format!("a.toml:{}:", text.lines().count())), "{tail}\n{shown}");
    }
}

#[test]
fn a_diagnostic_shows_the_file_the_line_and_the_nearest_key() {
    let expected = "\
error: unknown key `conect_timeout`
 --> a.toml:8:1
  |
8 | conect_timeout = '1s'
  | ^^^^^^^^^^^^^^ clusters.app.conect_timeout
  |
  = help: did you mean `connect_timeout`?";
    let text = format!("{BASE}conect_timeout = '1s'\n");
    assert_eq!(rendered(&source(&text)), expected);
    assert_eq!(rendered(&source(&format!("\u{feff}{}", text.replace('\n', "\r\n")))), expected);
}

#[test]
fn text_from_elsewhere_is_named_for_what_it_is() {
    assert_refused(
        "",
        &[
            ("timeout =\u{a0}'1s'", "U+00A0"),
            ("timeout\u{a0}= '1s'", "U+00A0"),
            ("timeout = \u{201c}1s\u{201d}", "U+201C"),
            ("timeout = '1s'\rretry = false", "not in CR alone"),
            ("```", "Markdown fence"),
            ("timeout: 1s", "looks like YAML"),
            ("hash_key.regex = \"\\d\"", "'single quotes'"),
            ("[routes]", "its heading is [[routes]]"),
            ("[[stores]]", "its heading is [stores.NAME]"),
        ],
    );
}

#[test]
fn a_bad_cluster_is_explained() {
    assert_refused(
        "",
        &[
            ("retry = { atempts = 2 }", "did you mean `attempts`?"),
            ("retry = 3", "expected true, false or a table, found integer `3`"),
            ("retry.attempts = 0", "a whole number from 1"),
            ("retry.budget = 10", "for 10%, write 0.1"),
            ("timeout = 30", "a duration with a unit"),
            ("timeout = '30'", "a duration with a unit"),
            ("timeout = '5M'", "`m` for minutes"),
            ("timeout = '0s'", "`false` turns it off"),
            ("timeout = true", "or false, found boolean `true`"),
            ("timeout = 2027-01-01", "a duration with a unit"),
            ("timeout = 30s", "a.toml"),
            ("max_buffered = 'lots'", "a size, such as"),
            ("failure_statuses = [500, 99]", "from 200 to 599"),
            ("balance = 'round-robin'", "did you mean `round_robin`?"),
            ("balance = 'random'", "the choices are `p2c`"),
            ("balance = 1", "`least_connections`"),
            ("balance = true", "`least_connections`"),
            ("balance = 'hash'", "needs a `hash_key`"),
            ("hash_key = 'path'", "needs `balance = \"hash\"`"),
            ("hash_key = 'header'", "header:NAME"),
            ("tls.cert = 'a.pem'", "needs its `key`"),
            ("tls = { verify = false, ca = 'a.pem' }", "does nothing"),
            ("discovery.file = 'a.json'", "cannot be used with `backends`"),
            ("[clusters.empty]", "no backends"),
            ("[cluster.b]", "did you mean `clusters`?"),
            ("shards = 2", "`shards` belongs at the top of the file"),
            ("rate_limit = true", "`rate_limit` belongs under [[routes]]"),
        ],
    );
}

#[test]
fn a_bad_backend_is_explained() {
    assert_refused(
        "[clusters.b]",
        &[
            ("backends = []", "this list is empty"),
            ("backends = ['http://a:80']", "is a URL"),
            ("backends = ['a']", "needs a host and a port"),
            ("backends = ['[::1]']", "needs a host and a port"),
            ("backends = ['::1:80']", "goes in brackets"),
            ("backends = ['a:0']", "cannot be 0"),
            ("backends = ['a:70000']", "not a port"),
            ("backends = ['10.0.0.256:80']", "neither an IP address nor a host name"),
            ("backends = ['a:1',\n'A:1']", "a:1 is listed twice"),
            ("backends = ['a:1',\n{ address = 'b:1', wieght = 2 }]", "did you mean `weight`?"),
            ("backends = [{ weight = 2 }]", "missing key `address`"),
            ("backends = { address = 'a:1', weight = 1001 }", "from 1 to 1000"),
        ],
    );
}

#[test]
fn a_bad_listener_is_explained() {
    assert_refused(
        "[[listeners]]",
        &[
            ("address = 8080", "such as \"0.0.0.0:8080\""),
            ("address = 'example.com:80'", "not an IP address and port"),
            ("address = [':1',\n'127.0.0.1:8080']", "taken by listeners[0].address"),
            ("address = ':9901'", "taken by admin.address"),
            ("address = ':1'\nname = 'web'", "already named `web`"),
            ("address = ':1'\ncluster = 'app'", "protocol = \"tcp\""),
            ("address = ':1'\nprotocol = 'tcp'\ncluster = 'ap'", "did you mean `app`?"),
            ("address = ':1'\nprotocol = 'tcp'\nidle_timeout = '1s'", "`tunnel_timeout`"),
            ("trusted_proxies = ['10.0.0.0/33']", "a network, such as"),
            ("tls = true", "a table with `certificates`"),
            ("[admin]\naddress = ':9901'\n[admin.token]\nenvv = 'A'", "did you mean `env`?"),
        ],
    );
    assert_refused("[admin]", &[("address = ':9901'", "needs a token")]);
    assert!(rendered(&source("")).contains("no listener"));
}

#[test]
fn a_bad_route_is_explained() {
    assert_refused(
        "[[routes]]\ncluster = 'app'",
        &[
            ("prefix = '/a'", "did you mean `path_prefix`?"),
            ("headers.a = '1'", "did you mean `header`?"),
            ("not.cluster = 'app'", "unknown key `cluster`"),
            ("listeners = ['wbe']", "did you mean `web`?"),
            ("host = 'a.example:80'", "any port"),
            ("host = 'a*.example'", "a whole first label"),
            ("path = 'a'", "starts with `/`"),
            ("path_prefix = '/a/*'", "no wildcards"),
            ("path_regex = '(a'", "unclosed group"),
            ("method = 'GET, PUT'", "write several as"),
            ("header.a = 1", "true (present)"),
            ("fallback = 'app'", "own cluster"),
            ("sticky = 'client_ip'", "needs `split`"),
            ("redirect = '/a'", "cannot be used with `cluster`"),
            ("rewrite.path = 'a'", "must start with `/`"),
            ("rewrite.path = '/a b'", "must escape spaces"),
            ("rewrite.host = 'a/b'", "must be a host name"),
            ("request_headers.set.a = '{clientip}'", "did you mean {client_ip}?"),
            ("request_headers.set.a = \"1\\r\\nb: 2\"", "no line break"),
            ("request_headers.set.'a b' = '1'", "not a header name"),
            ("request_headers.set = { a = '1', A = '2' }", "`a` is given twice"),
            ("request_headers.set.Host = 'a'", "`rewrite.host`"),
            ("response_headers.remove = 'Content-Length'", "cannot be edited"),
            ("rate_limit.store = 'fleet'", "unknown store `fleet`"),
        ],
    );
    assert_refused(
        "[[routes]]",
        &[
            ("cluster = 'App'", "did you mean `app`?"),
            ("split = [{ cluster = 'app', weight = 0 }]", "a weight above 0"),
            ("redirect = { to = '/', status = 200 }", "must be 301"),
            ("reply = { status = 204, body = 'a' }", "cannot be sent"),
            ("reply.status = 200\nretry = false", "reaches no backend"),
        ],
    );
}

#[test]
fn json_loads_as_toml_does_and_its_faults_have_lines() {
    let json = |text: &str| Source::new("a.json", text, Format::Json, "/etc/gate");
    let text = r#"{
        "listeners": [{ "name": "web", "address": ":8080" }],
        "clusters": { "app": { "backends": ["10.0.0.1:80"], "retry": false } }
    }"#;
    assert_eq!(json(text).parse().unwrap(), load("retry = false"));
    for (good, bad, expected) in [
        ("retry", "retri", "did you mean `retry`?"),
        ("1:80", "1", "needs a host and a port"),
        ("false", "flase", "expected ident"),
        ("{ \"app\"", "{ \"app\": {}, \"app\"", "`app` is given twice"),
    ] {
        let shown = rendered(&json(&text.replace(good, bad)));
        assert!(shown.contains("a.json:3:") && shown.contains(expected), "{shown}");
    }
}

#[test]
fn flags_stay_text() {
    let flags = |to: &str| Source::from_flags(&[":80".into()], &[to.into()], None, Some(2)).parse();
    let config = flags("[::1]:81").unwrap();
    assert_eq!(config.clusters["default"].backends[0].address.to_string(), "[::1]:81");
    assert_eq!(config.routes[0].cluster.as_deref(), Some("default"));
    assert!(flags("a:1\"]\nretry = false #").unwrap_err().message.contains("not a port"));
}

#[test]
fn a_route_overrides_timeouts_and_a_default_is_not_configured() {
    let config = load(
        "connect_timeout = false
        [[routes]]
        cluster = 'app'
        [[routes]]
        cluster = 'app'
        timeout = '60s'
        connect_timeout = '1.5s'",
    );
    let [plain, own] = [0, 1].map(|at| config.clusters["app"].timeouts(Some(&config.routes[at])));
    assert_eq!((plain.response, plain.connect), (Some(Duration::from_secs(60)), None));
    assert_eq!((own.response, own.connect), (plain.response, Some(Duration::from_millis(1500))));
    assert!(own.response_is_configured && !plain.response_is_configured);
}

#[test]
fn a_default_name_depends_only_on_its_route() {
    let names = |routes: &[&str]| {
        let tables = routes.iter().map(|keys| format!("[[routes]]\ncluster = 'app'\n{keys}\n"));
        let routes = load(&tables.collect::<String>()).routes;
        routes.into_iter().map(|route| route.name).collect::<Vec<_>>()
    };
    let routes = ["host = 'a.x'\npath_prefix = '/b'", "method = 'GET'\nnot.path = '/c'", "", ""];
    assert_eq!(names(&routes), ["a.x/b", "GET !=/c", "default", "default #2"]);
    assert_eq!(names(&[&["path = '/new'"], &routes[..]].concat())[1..], names(&routes));
    assert!(!names(&["header.key = 'hunter2'"])[0].contains("hunter2"));
    assert!(names(&[&format!("path = '/{}'", "é".repeat(200))])[0].len() <= 80);
}

#[test]
fn a_pushed_configuration_may_reach_nothing_new() {
    let local = load("tls.ca = './ca.pem'\n[admin]\ntoken.env = 'TOKEN'");
    assert_eq!(
        &**local.clusters["app"].tls.get().unwrap().ca.as_ref().unwrap(),
        "/etc/gate/ca.pem"
    );
    assert_eq!(load("tls.ca = '/etc/gate/ca.pem'").stays_within(&local), Ok(()));
    for (more, power) in [
        ("tls.ca = '../ca.pem'", "read the file"),
        ("[access_log]\npath = 'ca.pem'", "write the file"),
        ("[stores.a]\nurl.env = 'OTHER'", "environment variable \"OTHER\""),
        ("[stores.a]\nurl.file = 'ca.pem'", "as a secret"),
        ("[clusters.b]\nbackends = 'unix:b.sock'", "connect to the socket"),
    ] {
        let problem = load(more).stays_within(&local).unwrap_err();
        assert!(problem.message.contains(power), "{problem}");
    }
}

#[test]
fn a_secret_is_trimmed_and_never_shown() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("a.toml");
    std::fs::write(&file, format!("{BASE}[admin]\ntoken.file = 'token'")).unwrap();
    let token = Source::read(&file).unwrap().parse().unwrap().admin.token.unwrap();
    assert!(token.reveal().unwrap_err().contains("cannot read the file"));
    std::fs::write(directory.path().join("token"), "\u{feff}hunter2\r\n").unwrap();
    assert_eq!(token.reveal().unwrap(), "hunter2");
}

#[test]
fn an_excerpt_shows_no_secret() {
    for line in [
        "[admin]\ntoken = hunter2",
        "[admin]\ntoken = 'é hunter2",
        "[stores]\na = { url = 'redis://:hunter2@a', timeout = 1 }",
        "[stores]\na = { url = \"me:#/@hunter2@a\", password = \"\\\"hunter2\", timeout = 1 }",
        "health_check = { headers.Authorization = 'Bearer hunter2', interval = 1 }",
    ] {
        let shown = rendered(&source(&format!("{BASE}{line}")));
        assert!(shown.contains("*******") && !shown.contains("hunter2"), "{shown}");
    }
    let json = r#"{"admin": {"token": "hunter2", "address": 1}}"#;
    let shown = rendered(&Source::new("a.json", json, Format::Json, "/"));
    assert!(shown.contains(r#""token": "*******", "address": 1"#), "{shown}");
    let named = "admin = { token = { env = 'TOKEN' }, address = 1 }";
    assert!(rendered(&source(named)).contains(named));
}

#[test]
fn a_file_that_is_not_utf8_is_named_as_such() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (bytes, cause) in [(&b"\xff\xfea\0"[..], "UTF-16"), (b"\n# caf\xe9", "line 2 is not UTF-8")]
    {
        std::fs::write(&file, bytes).unwrap();
        assert!(Source::read(file.path()).unwrap_err().message.contains(cause));
    }
}

#[test]
fn no_damage_to_a_file_panics_the_loader() {
    let text = format!("{BASE}[[routes]]\ncluster = 'app'\nrequest_headers.set.a = 'é{{uri}}'\n");
    for (at, _) in text.char_indices() {
        for damaged in [text[..at].to_owned(), format!("{}é\"{}", &text[..at], &text[at..])] {
            let source = source(&damaged);
            if let Err(problem) = source.parse() {
                assert!(source.render(&problem).contains("a.toml"), "{damaged}");
            }
        }
    }
}

#[test]
fn every_example_loads_and_has_no_dead_route() {
    let examples = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("config")).unwrap();
    let paths = examples.map(|entry| entry.unwrap().path());
    let paths: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|it| it == "toml")).collect();
    assert!(paths.len() > 1);
    for path in paths {
        let source = Source::read(&path).unwrap();
        let config = source.parse().unwrap_or_else(|problem| panic!("{}", source.render(&problem)));
        assert_eq!(crate::route::Router::new(&config).unwrap().unreachable(&config), []);
    }
}

#[test]
fn what_is_valid_but_hardly_meant_draws_a_warning() {
    let doubts = |keys: &str| {
        let config = load(&format!("[[routes]]\n{keys}"));
        config.doubts().map(|problem| problem.to_string()).collect::<String>()
    };
    let own = "[clusters.own]\nbackends = 'localhost:8080'";
    for (keys, words) in [
        (&*format!("cluster = 'own'\n{own}"), "own listener `web`"),
        ("redirect = 'https://$host$request_uri'", "`$host` is no variable"),
        ("cluster = 'app'\nrequest_headers.set.a = '$remote_addr'", "`$remote_addr`"),
        ("cluster = 'app'\nrewrite.path = '/b/$1'", "`$1`"),
        ("cluster = 'app'\nmax_request_body = 0", "for no limit"),
        ("cluster = 'app'\nhost = '_'", "leave `host` out"),
    ] {
        assert!(doubts(keys).contains(words), "{keys}: {}", doubts(keys));
    }
    assert_eq!(doubts("cluster = 'app'\nrewrite.path = '/$metadata{path}'"), "");
    let chained = "[[listeners]]\naddress = ':81'\nprotocol = 'tcp'\ncluster = 'own'";
    assert_eq!(doubts(&format!("cluster = 'app'\n{own}\n{chained}")), "");
}

#[test]
fn the_words_of_other_balancers_lead_to_the_right_key() {
    assert_refused(
        "",
        &[
            ("servers = ['a:80']", "did you mean `backends`?"),
            ("protocol = 'https'", "`tls = true`"),
            ("[[listeners]]\nprotocol = 'https'", "`tls.certificates`"),
            ("[clusters.b]\nbackends = { address = 'a:80', weight = 0 }", "from 1 to 1000"),
            ("[clusters.b]\nbackends = ':3000'", "127.0.0.1:3000"),
        ],
    );
}

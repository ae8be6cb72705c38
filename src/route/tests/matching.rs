use super::*;

#[test]
fn each_condition_matches_what_it_should_and_negates() {
    let cases: &[(&str, &[&str], &[&str])] = &[
        (
            "host = ['A.example', '[::1]']",
            &["GET /|Host: a.EXAMPLE:80", "GET /|Host: a.example.", "GET /|Host: [::1]:8"],
            &["GET /|Host: b.a.example", "GET /"],
        ),
        (
            "host = '*.example'",
            &["GET /|Host: a.example", "GET /|Host: a.b.example"],
            &["GET /|Host: example", "GET /|Host: anexample"],
        ),
        ("path = '/a b'", &["GET /a%20b", "GET /%61%20b?x"], &["GET /a%20b/", "GET /A%20b"]),
        ("path = '/'", &["GET /", "GET /?a"], &["GET /a", "OPTIONS *"]),
        ("path_prefix = '/a/'", &["GET /a", "GET /a/", "GET /a/b?c"], &["GET /ab", "GET /"]),
        ("path_prefix = '/café'", &["GET /caf%C3%A9/x", "GET /café"], &["GET /cafe"]),
        ("path_regex = '^/a/.*z$'", &["GET /a/z", "GET /a/%0a%ffz?q"], &["GET /b/a/z"]),
        ("method = ['post', 'PURGE']", &["POST /", "PURGE /", "post /"], &["GET /"]),
        (
            "header.X-A = ['1', { prefix = 'v' }, { regex = '^\\d\\d$' }]",
            &["GET /|x-a: 1", "GET /|X-A: no|X-A: v2", "GET /|x-a: 42"],
            &["GET /", "GET /|x-a: 2", "GET /|x-a: V2"],
        ),
        ("header.a = true", &["GET /|a: "], &["GET /|b: 1"]),
        ("header.a = [false, '0']", &["GET /", "GET /|a: 0"], &["GET /|a: 1"]),
        (
            "cookie.beta = 'on'",
            &["GET /|Cookie: a=b; beta=on", "GET /|Cookie: a=b|Cookie: beta=\"on\""],
            &["GET /|Cookie: xbeta=on; beta=off", "GET /|Cookie: a=beta=on"],
        ),
        (
            "query.q = 'a b'",
            &["GET /?q=a+b", "GET /?x&%71=a%20b"],
            &["GET /?qq=a+b", "GET /?q=a%2Bb", "GET /q=a+b"],
        ),
        ("query.debug = true", &["GET /?debug", "GET /?debug="], &["GET /?", "GET /"]),
        ("client_ip = ['10.0.0.0/8', '192.0.2.0/29', '::/0']", &["GET /"], &[]),
        ("client_ip = ['192.0.2.6', '192.0.2.8/29', '::/0']", &[], &["GET /"]),
    ];
    for (condition, matching, others) in cases {
        let mut plain = matcher(&[condition, ""]);
        let mut negated = matcher(&[&format!("not = {{ {condition} }}"), ""]);
        for (requests, route) in [(matching, 0), (others, 1)] {
            for request in *requests {
                assert_eq!(find(&mut plain, request), Ok(route), "{condition} on {request}");
                assert_eq!(find(&mut negated, request), Ok(1 - route), "{condition} on {request}");
            }
        }
    }
}

#[test]
fn a_route_serves_only_its_listeners() {
    let mut matcher = matcher(&["listeners = 'strict'"]);
    assert_eq!(matcher.find(0, &request("GET /"), CLIENT), Err(Miss::NoRoute));
    assert_eq!(matcher.find(1, &request("GET /"), CLIENT), Ok(0));
}

#[test]
fn no_spelling_of_a_path_gets_past_a_route() {
    let mut denying = matcher(&["path_prefix = '/admin', reply.status = 403", ""]);
    let mut allowing = matcher(&["path_prefix = '/public'", "reply.status = 403"]);
    for target in [
        "/%61dmin",
        "//admin",
        "/./admin",
        "/admin;x/users",
        "/admin%2fusers",
        "/admin\\users",
        "/admin#x",
        "/public/../admin",
        "/public/%2e%2E/admin",
        "/public/.%2e/admin",
        "/public/..%2Fadmin",
        "/public/..%5cadmin",
        "/public/..\\admin",
        "/public/..;/admin",
        "/public//../admin",
        "/admin/../public",
        "/admin//../public",
        "/public/a%2Fb/../../admin",
        "/public/../admin/%2e%2e/public",
    ] {
        let request = format!("GET {target}");
        assert_ne!(find(&mut denying, &request), Ok(1), "{target}");
        assert_ne!(find(&mut allowing, &request), Ok(0), "{target}");
    }
    assert_eq!(find(&mut denying, "GET /public/../admin"), Ok(0));
    assert_eq!(find(&mut denying, "GET /admin/../public"), Err(Miss::Ambiguous));
}

#[test]
fn an_odd_path_passes_when_every_reading_takes_the_same_route() {
    let mut matcher = matcher(&["path_prefix = '/api'", ""]);
    for rest in ["/%2F/jobs", "/https://b.example", "/a;v=1", "/a/../b", "/.git", "/a\\b"] {
        assert_eq!(find(&mut matcher, &format!("GET /api{rest}")), Ok(0), "{rest}");
        assert_eq!(find(&mut matcher, &format!("GET /web{rest}")), Ok(1), "{rest}");
    }
    let costly = format!("GET /api/{}", "a/%2e/;\\%2f".repeat(1000));
    assert_eq!(find(&mut matcher, &costly), Err(Miss::Ambiguous));
}

#[test]
fn a_listener_can_choose_one_reading() {
    let mut matcher = matcher(&["path_regex = '^/q/[^/]+$'", ""]);
    let routes = [0, 1, 2].map(|listener| matcher.find(listener, &request("GET /q/a%2Fb"), CLIENT));
    assert_eq!(routes, [Err(Miss::Ambiguous), Ok(0), Ok(1)]);
}

#[test]
fn the_index_agrees_with_trying_each_route_in_turn() {
    let mut rng = StdRng::seed_from_u64(3);
    for _ in 0..12 {
        let routes: Vec<_> = (0..25).map(|_| random_route(&mut rng)).collect();
        let mut all = matcher(&routes);
        let mut each: Vec<_> = routes.iter().map(|route| matcher(&[route])).collect();
        for request in every_request() {
            let first = each.iter_mut().position(|alone| find(alone, &request).is_ok());
            assert_eq!(find(&mut all, &request).ok(), first, "{request} in {routes:#?}");
        }
    }
}

#[test]
fn thousands_of_routes_leave_few_to_try() {
    let kinds: [fn(usize) -> String; 5] = [
        |n| format!("host = 'h{n}.example'"),
        |n| format!("host = '*.d{n}.example'"),
        |n| format!("path = '/e/{n}'"),
        |n| format!("path_prefix = '/p/{n}'"),
        |n| format!("path_regex = '^/shared/prefix/[a-z]+/r{n}/\\d+$'"),
    ];
    let routes: Vec<_> = (0..2000).map(|n| kinds[n % 5](n)).collect();
    let mut matcher = matcher(&routes);
    for (host, path, route) in [
        ("h1995.example", "/", 1995),
        ("a.d1996.example", "/", 1996),
        ("x", "/e/1997", 1997),
        ("x", "/p/1998/x", 1998),
        ("x", "/shared/prefix/a/r1999/1", 1999),
    ] {
        assert_eq!(find(&mut matcher, &format!("GET {path}|Host: {host}")), Ok(route));
        let mut tried = 0;
        let count = &mut |routes: &[u32]| tried += routes.len();
        matcher.router().index.candidates(host.as_bytes(), path.as_bytes(), &mut Vec::new(), count);
        assert_eq!(tried, 1);
    }
}

#[test]
fn a_huge_regex_is_refused_at_its_route() {
    let problem = Router::new(&config(&["", "path_regex = '(a{999}){999}'"])).unwrap_err();
    assert_eq!(problem.key, KeyPath::route(1));
    assert!(problem.message.contains("too large"), "{problem}");
}

pub fn random_route(rng: &mut StdRng) -> String {
    let choices: [&[&str]; 7] = [
        &["host = 'a.x'", "host = ['b.x', 'y']", "host = '*.x'", "host = '*.a.x'", "host = '*'"],
        &["path = '/a'", "path = ['/a/b', '/']"],
        &["path_prefix = '/'", "path_prefix = '/a'", "path_prefix = ['/b', '/a/b']"],
        &[
            "path_regex = '^/a'",
            "path_regex = 'b$'",
            "path_regex = ['ab|/b/', '^.$']",
            "path_regex = '(ab)?/(ab|b/a)+'",
        ],
        &["method = 'GET'", "method = ['GET', 'PUT']"],
        &["header.h = true", "header.h = '1'", "header.h = false"],
        &[
            "not.path_prefix = '/a'",
            "not.host = '*.x'",
            "not.header.h = true",
            "not.method = 'GET'",
        ],
    ];
    let odds = [0.5, 0.15, 0.3, 0.5, 0.3, 0.3, 0.2];
    let chosen = choices.iter().zip(odds).filter_map(|(choices, odds)| {
        choices.choose(rng).copied().filter(|_| rng.random_bool(odds))
    });
    chosen.collect::<Vec<_>>().join(", ")
}

pub fn every_request() -> Vec<String> {
    let mut requests = Vec::new();
    for host in ["a.x", "b.x", "c.a.x", "y", "z"] {
        for path in ["/", "/a", "/ab", "/a/b", "/a/b/a", "/b", "/b/a", "/c"] {
            for (method, field) in [("GET", ""), ("GET", "|h: 1"), ("PUT", "|h: 2"), ("POST", "")] {
                requests.push(format!("{method} {path}|Host: {host}{field}"));
            }
        }
    }
    requests
}

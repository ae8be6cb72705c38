use super::matching::{every_request, random_route};
use super::*;

fn problems(routes: &[impl AsRef<str>]) -> Vec<Problem> {
    let config = config(routes);
    Router::new(&config).unwrap().unreachable(&config)
}

#[test]
fn a_dead_route_is_reported_with_its_cause() {
    let cases: &[(&[&str], &str)] = &[
        (&["", "path = '/a'"], "`default` (routes[0])"),
        (&["path_prefix = '/a'", "path_prefix = '/a/b', method = 'GET'"], "`/a` (routes[0])"),
        (&["host = '*.x'", "host = ['a.x', '*.b.x']"], "routes[0]"),
        (&["method = 'GET'", "method = 'PUT'", "method = ['GET', 'PUT']"], "or `PUT` (routes[1])"),
        (&["path_regex = '^/a'", "path = '/ab'"], "routes[0]"),
        (&["path_regex = 'a+'", "path_regex = 'a+', query.q = '1'"], "routes[0]"),
        (&["header.a.prefix = 'v'", "header.A = ['v1', 'v2']"], "routes[0]"),
        (&["client_ip = '10.0.0.0/8'", "client_ip = '10.1.0.0/16'"], "routes[0]"),
        (&["path = '/a', path_prefix = '/b'"], "all of its conditions"),
        (&["path_prefix = '/a/b', not.path_prefix = '/a'"], "all of its conditions"),
        (&["cookie.a = '1', not.cookie.a = true"], "all of its conditions"),
        (&["path = '/a%2Fb', listeners = 'one'"], "ambiguous_paths"),
    ];
    for (routes, cause) in cases {
        let [problem] = &problems(routes)[..] else { panic!("{routes:?}") };
        assert_eq!(problem.key, KeyPath::route(routes.len() - 1));
        assert!(problem.to_string().contains(cause), "{problem}");
    }
}

#[test]
fn the_lack_of_any_route_is_reported() {
    assert!(problems(&[""; 0])[0].message.contains("no route"));
}

#[test]
fn a_route_that_some_request_takes_is_never_reported() {
    assert_eq!(problems(&["listeners = 'one'", "path_prefix = '/a'", "path = '/ab'", ""]), []);
    let mut rng = StdRng::seed_from_u64(4);
    let requests: Vec<_> = every_request().iter().map(|text| request(text)).collect();
    let mut reported = 0;
    for _ in 0..100 {
        let routes: Vec<_> = (0..10).map(|_| random_route(&mut rng)).collect();
        let dead: Vec<_> = problems(&routes).into_iter().map(|problem| problem.key).collect();
        let mut matcher = matcher(&routes);
        for route in requests.iter().filter_map(|request| matcher.find(0, request, CLIENT).ok()) {
            assert!(!dead.contains(&KeyPath::route(route)), "{route} in {routes:#?}");
        }
        reported += dead.len();
    }
    assert!(reported > 100, "{reported}");
}

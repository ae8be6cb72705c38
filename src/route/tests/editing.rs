use super::*;

/// The request as the backend gets it, in the form that [`request`] reads, less the method.
fn forwarded(route: &str, text: &str) -> Result<String, Miss> {
    let (mut matcher, mut request) = (matcher(&[route]), request(text));
    let route = matcher.find(0, &request, CLIENT)?;
    let (edits, mut variables) = (matcher.router().edits(route), Variables::default());
    edits.capture(&request, CLIENT, true, &mut variables);
    edits.edit_request(&mut request, &variables)?;
    let text = format!("{}|{}", str::from_utf8(&request.target).unwrap(), lines(&request.fields));
    Ok(text.trim_end_matches('|').into())
}

fn answer(route: &str, text: &str) -> String {
    let matcher = matcher(&[route]);
    let (edits, mut variables) = (matcher.router().edits(0), Variables::default());
    edits.capture(&request(text), CLIENT, false, &mut variables);
    let mut response = Response::default();
    let body = str::from_utf8(edits.answer(&mut response, &variables)).unwrap();
    format!("{}|{}|{body}", response.status, lines(&response.fields))
}

#[test]
fn a_prefix_is_replaced_and_the_rest_kept_byte_for_byte() {
    for (prefix, new, target, expected) in [
        ("'/api'", "/", "/api", "/"),
        ("'/api'", "/", "/api/", "/"),
        ("'/api'", "/", "/api?a", "/?a"),
        ("'/api'", "/", "/api/a%2fb//c?d=%20", "/a%2fb//c?d=%20"),
        ("'/api/'", "/v2", "/api", "/v2"),
        ("'/api'", "/v2/", "/%61pi/x", "/v2/x"),
        ("['/a', '/a/b']", "/v2", "/a/b/c", "/v2/c"),
        ("'/'", "/{host}", "/x?y", "/h/x?y"),
    ] {
        let route = format!("path_prefix = {prefix}, rewrite.path_prefix = '{new}'");
        let forwarded = forwarded(&route, &format!("GET {target}|Host: h"));
        assert_eq!(forwarded, Ok(format!("{expected}|Host: h")), "{route} on {target}");
    }
}

#[test]
fn a_whole_path_is_replaced_and_the_query_kept_once() {
    assert_eq!(forwarded("rewrite.path = '/new'", "GET /old?a").unwrap(), "/new?a");
    assert_eq!(forwarded("rewrite.path = '/i?p={path}'", "GET /old?a").unwrap(), "/i?p=/old&a");
    assert_eq!(forwarded("rewrite.path = '/v2{uri}'", "GET /old?a").unwrap(), "/v2/old?a");
    assert_eq!(forwarded("rewrite.path = '/new'", "OPTIONS *").unwrap(), "*");
}

#[test]
fn nothing_climbs_out_of_a_rewritten_path() {
    let prefix = "path_prefix = '/api', rewrite.path_prefix = '/tenant/a'";
    for (route, request) in [
        (prefix, "GET /api/../api/x"),
        (prefix, "GET /api/%2e%2e/api"),
        ("rewrite.path_prefix = '/public'", "GET /..%2fsecret"),
        ("rewrite.path_prefix = '/public'", "GET /..;/secret"),
        ("rewrite.path = '/sites/{host}/index'", "GET /|Host: .."),
        ("rewrite.path = '/find/{query}'", "GET /?../secret"),
    ] {
        assert_eq!(forwarded(route, request), Err(Miss::Ambiguous), "{request}");
    }
}

#[test]
fn fields_are_removed_then_set_then_added() {
    let route = "rewrite.host = 'inner:81', request_headers = { remove = ['A', 'c'], \
        set = { b = '{scheme}://{host}{uri} {client_ip} {request_id}' }, \
        add = { c = ['{\"a\":{{b}}}', '{query} '], d = 'x' } }";
    assert_eq!(
        forwarded(route, "GET /p?q|Host: h:1|a: 1|B: 2|b: 3|C: 4|D: 5|X-Request-Id: r").unwrap(),
        "/p?q|D: 5|X-Request-Id: r|Host: inner:81|b: https://h/p?q 192.0.2.7 r|c: {\"a\":{b}}|c: q|d: x"
    );
}

#[test]
fn a_variable_cannot_end_a_line_or_a_target() {
    let route = "rewrite.path = '/{request_id}', request_headers.set.a = '<{uri}>'";
    assert_eq!(
        forwarded(route, "GET /%0d%0a\r\n>b|X-Request-Id: a/b?c HTTP/1.1").unwrap(),
        "/a%2Fb%3Fc%20HTTP%2F1.1|X-Request-Id: a/b?c HTTP/1.1|a: </%0d%0a%0D%0A%3Eb>"
    );
}

#[test]
fn a_redirect_stays_on_the_site_that_its_template_names() {
    assert_eq!(
        answer("redirect = { to = 'https://{host}{uri}', status = 308 }", "GET //a?b|Host: h:80"),
        "308|Location: https://h//a?b|Content-Length: 0|"
    );
    for (target, location) in [("//other.example", "/other.example/"), ("/\\x", "/%5Cx/")] {
        let expected = format!("307|Location: {location}|Content-Length: 0|");
        assert_eq!(answer("redirect = '{path}/'", &format!("GET {target}")), expected);
    }
}

#[test]
fn a_fixed_reply_has_a_length_and_takes_edits() {
    assert_eq!(
        answer(
            "reply.body = '{}', response_headers.set.Content-Type = 'application/json'",
            "GET /"
        ),
        "200|Content-Length: 2|content-type: application/json|{}"
    );
    assert_eq!(answer("reply.status = 204", "GET /"), "204||");
}

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::http::{Fields, Request, Response};

const CLIENT: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 7));

/// Each route is the inside of an inline table; one with no action goes to cluster `a`.
fn config(routes: &[impl AsRef<str>]) -> Config {
    let tables = routes.iter().map(AsRef::as_ref).map(|route| {
        let has_action = ["split", "redirect", "reply"].iter().any(|key| route.contains(key));
        format!("{{ {}{route} }},\n", if has_action { "" } else { "cluster = 'a', " })
    });
    let text = format!(
        "routes = [{}]
        listeners = [
            {{ name = 'one', address = ':1' }},
            {{ name = 'strict', address = ':2', ambiguous_paths = 'strict' }},
            {{ name = 'lenient', address = ':3', ambiguous_paths = 'lenient' }},
        ]
        clusters.a.backends = 'a:1'
        clusters.b.backends = 'b:1'
        [clusters.c]
        backends = 'c:1'
        balance = 'hash'
        hash_key = ['header:user', 'cookie:user', 'query:user', {{ from = 'path', regex = '^/u/(\\w+)' }}]",
        tables.collect::<String>()
    );
    Config::from_toml(&text).unwrap()
}

fn matcher(routes: &[impl AsRef<str>]) -> Matcher {
    Matcher::new(Arc::new(Router::new(&config(routes)).unwrap()))
}

/// `"GET /target|Name: value|Name: value"`.
fn request(text: &str) -> Request {
    let mut lines = text.split('|');
    let (method, target) = lines.next().unwrap().split_once(' ').unwrap();
    let mut request = Request::default();
    request.set_method(method.as_bytes());
    request.target = target.into();
    for (name, value) in lines.map(|line| line.split_once(": ").unwrap()) {
        request.fields.append(name.as_bytes(), value.as_bytes());
    }
    request
}

fn find(matcher: &mut Matcher, text: &str) -> Result<usize, Miss> {
    matcher.find(0, &request(text), CLIENT)
}

fn lines(fields: &Fields) -> String {
    let mut out = Vec::new();
    fields.write_lines(&mut out);
    String::from_utf8(out).unwrap().trim_end_matches("\r\n").replace("\r\n", "|")
}

mod editing;
mod keys;
mod matching;
mod unreachable;

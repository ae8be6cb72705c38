//! Who may use the admin server: whoever has the token, and never a page of another site.

use std::net::IpAddr;

use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use subtle::ConstantTimeEq;

#[derive(Clone, Copy, Debug)]
pub enum Guard<'a> {
    /// Only this machine can connect, which a page in its browser can too.
    Local,
    Token(&'a str),
    /// The operator chose to publish what is served here.
    Public,
}

impl Guard<'_> {
    pub fn admit(self, request: &Parts) -> Result<(), Denial> {
        if is_cross_site(request) {
            return Err(Denial::CrossSite);
        }
        match self {
            Self::Local if !text(request, HOST.as_str()).is_none_or(cannot_be_rebound) => {
                Err(Denial::Host)
            }
            Self::Token(_) if matches!(request.uri.path(), "/live" | "/ready") => Ok(()),
            Self::Token(token) => {
                let offered = request.headers.get(AUTHORIZATION).and_then(offered_token);
                let matches = offered.is_some_and(|offered| offered.ct_eq(token.as_bytes()).into());
                if matches { Ok(()) } else { Err(Denial::Token) }
            }
            Self::Local | Self::Public => Ok(()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("the admin token is missing or wrong; send it as `Authorization: Bearer TOKEN`")]
    Token,
    #[error("use an IP address or `localhost` as the host; other names need `admin.token`")]
    Host,
    #[error("requests from pages of other sites are refused")]
    CrossSite,
}

fn is_cross_site(request: &Parts) -> bool {
    let foreign_origin = text(request, ORIGIN.as_str()).is_some_and(|origin| {
        let host = origin.strip_prefix("http://").or(origin.strip_prefix("https://"));
        let same = host.zip(text(request, HOST.as_str()));
        !same.is_some_and(|(theirs, ours)| theirs.eq_ignore_ascii_case(ours))
    });
    let foreign_fetch =
        text(request, "sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"));
    // A link from a wiki may open a page in a tab; the page it came from cannot read that.
    let followed_link =
        request.method == Method::GET && text(request, "sec-fetch-dest") == Some("document");
    foreign_origin || foreign_fetch && !followed_link
}

/// Any other name may be one that an attacker's DNS server has pointed at this machine.
fn cannot_be_rebound(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    })
}

/// A bearer token, or the password that a browser asked its user for.
fn offered_token(authorization: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, credentials) = str::from_utf8(authorization.as_bytes()).ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(credentials.trim().into());
    }
    let pair = BASE64_STANDARD.decode(credentials.trim()).ok()?;
    let colon = pair.iter().position(|&byte| byte == b':')?;
    scheme.eq_ignore_ascii_case("basic").then(|| pair[colon + 1..].to_vec())
}

/// A field that is present but unreadable is empty, which no check accepts.
fn text<'a>(request: &'a Parts, name: &str) -> Option<&'a str> {
    request.headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use axum::http::Request;

    use super::*;

    fn admit(guard: Guard, line: &str, fields: &[(&str, &str)]) -> Result<(), Denial> {
        let (method, path) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(path);
        let request = fields
            .iter()
            .fold(request, |request, field| request.header(field.0, field.1.as_bytes()));
        guard.admit(&request.body(()).unwrap().into_parts().0)
    }

    #[test]
    fn without_a_token_only_names_that_dns_cannot_move_are_served() {
        for host in ["127.0.0.1:9901", "[::1]:9901", "LocalHost", "localhost:1"] {
            assert_eq!(admit(Guard::Local, "GET /status", &[("host", host)]), Ok(()), "{host}");
        }
        for host in ["a.example", "localhost.a.example", "127.0.0.1.a.example:9901", "", "é"] {
            let verdict = admit(Guard::Local, "GET /status", &[("host", host)]);
            assert_eq!(verdict, Err(Denial::Host), "{host}");
        }
    }

    #[test]
    fn another_site_can_link_to_a_page_and_do_nothing_else() {
        let host = ("host", "127.0.0.1:9901");
        let (foreign, tab) = (("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document"));
        let own = ("origin", "http://127.0.0.1:9901");
        assert_eq!(admit(Guard::Local, "GET /", &[host, foreign, tab]), Ok(()));
        assert_eq!(admit(Guard::Local, "POST /reload", &[host, own]), Ok(()));

        for (line, fields) in [
            ("POST /reload", [host, foreign, tab]),
            ("GET /", [host, foreign, ("sec-fetch-dest", "iframe")]),
            ("GET /status", [host, ("sec-fetch-site", "same-site"), ("accept", "*/*")]),
            ("POST /reload", [host, ("origin", "http://127.0.0.1:8080"), tab]),
            ("POST /reload", [host, ("origin", "null"), tab]),
        ] {
            assert_eq!(admit(Guard::Local, line, &fields), Err(Denial::CrossSite), "{fields:?}");
        }
    }

    #[test]
    fn a_token_guards_all_but_the_probes() {
        let guard = Guard::Token("s3:cret");
        let with = |value: &str| admit(guard, "GET /metrics", &[("authorization", value)]);
        assert_eq!(with("Bearer s3:cret"), Ok(()));
        assert_eq!(with(&format!("Basic {}", BASE64_STANDARD.encode("me:s3:cret"))), Ok(()));
        for wrong in ["Bearer s3", "Bearer s3:crets", "Bearer ", "s3:cret", "Basic s3:cret"] {
            assert_eq!(with(wrong), Err(Denial::Token), "{wrong}");
        }
        assert_eq!(admit(guard, "GET /", &[]), Err(Denial::Token));
        assert_eq!(admit(guard, "GET /ready", &[("host", "lb.example")]), Ok(()));
    }
}

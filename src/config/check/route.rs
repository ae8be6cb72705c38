use std::collections::HashSet;

use super::{check_name, forbid};
use crate::config::{
    Config, FieldEdits, KeyPath, ListenerProtocol, Piece, Problem, Rewrite, Route, Template,
    Variable,
};

pub(super) fn check_all(config: &Config) -> Result<(), Problem> {
    let mut names = HashSet::with_capacity(config.routes.len());
    for (index, route) in config.routes.iter().enumerate() {
        let at = KeyPath::route(index);
        check_name(&route.name, "route", &mut names, || at.key("name"))?;
        check_listeners(config, route, &at)?;
        check_action(route, &at)?;
        check_clusters(config, route, &at)?;
        check_rewrite(&route.rewrite, &at)?;
        check_edits(&route.request_headers, || at.key("request_headers"))?;
        check_edits(&route.response_headers, || at.key("response_headers"))?;
        let store = route.rate_limit.get().and_then(|limit| limit.store.as_ref());
        if let Some(store) = store.filter(|store| !config.stores.contains_key(*store)) {
            let known = config.stores.keys().map(String::as_str);
            return Err(Problem::unknown(at.key("rate_limit").key("store"), "store", store, known));
        }
    }
    Ok(())
}

fn check_listeners(config: &Config, route: &Route, at: &KeyPath) -> Result<(), Problem> {
    for (index, name) in route.listeners.iter().enumerate() {
        let key = at.key("listeners").index(index);
        let Some(listener) = config.listeners.iter().find(|listener| listener.name == *name) else {
            let known = config.listeners.iter().map(|listener| listener.name.as_str());
            return Err(Problem::unknown(key, "listener", name, known));
        };
        if listener.protocol == ListenerProtocol::Tcp {
            return Err(Problem::new(
                key,
                format!("`{name}` is a TCP listener, and has no routes"),
            ));
        }
    }
    Ok(())
}

fn check_action(route: &Route, at: &KeyPath) -> Result<(), Problem> {
    let actions = [
        ("cluster", route.cluster.is_some()),
        ("split", !route.split.is_empty()),
        ("redirect", route.redirect.is_some()),
        ("reply", route.reply.is_some()),
    ];
    let Some(first) = actions.iter().position(|(_, is_set)| *is_set) else {
        return Err(Problem::new(at.clone(), "this route does not say what to do with a request")
            .help("give it a `cluster`, `split`, `redirect` or `reply`"));
    };
    forbid(at, &actions[first + 1..], &format!("cannot be used with `{}`", actions[first].0))?;
    forbid(at, &[("sticky", !route.sticky.is_empty() && route.split.is_empty())], "needs `split`")?;
    if let Some(redirect) = &route.redirect {
        let key = at.key("redirect");
        forbid(&key, &[("to", redirect.to.pieces().is_empty())], "is empty")?;
        let is_other = !matches!(redirect.status.get(), 301..=303 | 307 | 308);
        forbid(&key, &[("status", is_other)], "must be 301, 302, 303, 307 or 308")?;
    } else if let Some(reply) = &route.reply {
        let is_lost = matches!(reply.status.get(), 204 | 205 | 304) && !reply.body.is_empty();
        forbid(&at.key("reply"), &[("body", is_lost)], "cannot be sent with this status")?;
    } else {
        return Ok(());
    }
    let for_backends = [
        ("fallback", route.fallback.is_some()),
        ("rewrite", route.rewrite != Rewrite::default()),
        ("request_headers", route.request_headers != FieldEdits::default()),
        ("max_request_body", route.max_request_body.is_some()),
        ("criticality", route.criticality.is_some()),
        ("health_check", route.health_check.get().is_some()),
        ("timeout", route.timeout.is_some()),
        ("connect_timeout", route.connect_timeout.is_some()),
        ("handshake_timeout", route.handshake_timeout.is_some()),
        ("body_timeout", route.body_timeout.is_some()),
        ("tunnel_timeout", route.tunnel_timeout.is_some()),
        ("retry", route.retry.is_some()),
        ("hedge", route.hedge.is_some()),
        ("circuit_breaker", route.circuit_breaker.is_some()),
        ("concurrency_limit", route.concurrency_limit.is_some()),
        ("failure_statuses", route.failure_statuses.is_some()),
    ];
    forbid(at, &for_backends, "does nothing on a route that reaches no backend")
}

fn check_clusters(config: &Config, route: &Route, at: &KeyPath) -> Result<(), Problem> {
    if let Some(name) = &route.cluster {
        config.check_cluster_exists(name, || at.key("cluster"))?;
    }
    if let Some(name) = &route.fallback {
        config.check_cluster_exists(name, || at.key("fallback"))?;
        let is_same = route.cluster == route.fallback;
        forbid(at, &[("fallback", is_same)], "is the route's own cluster")?;
    }
    let mut seen = HashSet::new();
    for (index, share) in route.split.iter().enumerate() {
        let key = || at.key("split").index(index).key("cluster");
        config.check_cluster_exists(&share.cluster, key)?;
        if !seen.insert(&share.cluster) {
            return Err(Problem::new(key(), format!("`{}` is listed twice", share.cluster)));
        }
    }
    let is_weightless = !seen.is_empty() && route.split.iter().all(|share| share.weight == 0);
    forbid(at, &[("split", is_weightless)], "needs a weight above 0")
}

fn check_rewrite(rewrite: &Rewrite, at: &KeyPath) -> Result<(), Problem> {
    if *rewrite == Rewrite::default() {
        return Ok(());
    }
    let at = at.key("rewrite");
    let has_both = rewrite.path.is_some() && rewrite.path_prefix.is_some();
    forbid(&at, &[("path", has_both)], "cannot be used with `path_prefix`")?;
    for (key, template) in [("path", &rewrite.path), ("path_prefix", &rewrite.path_prefix)] {
        let Some(template) = template else { continue };
        let is_rooted = match template.pieces().first() {
            Some(Piece::Text(text)) => text.starts_with('/'),
            Some(Piece::Variable(variable)) => matches!(variable, Variable::Path | Variable::Uri),
            None => false,
        };
        forbid(&at, &[(key, !is_rooted)], "must start with `/`")?;
        let is_plain = holds_only(template, |byte| byte.is_ascii_graphic() && byte != b'#');
        forbid(&at, &[(key, !is_plain)], "must escape spaces, `#` and non-ASCII text, as in %20")?;
    }
    let has_query = |template: &Template| !holds_only(template, |byte| byte != b'?');
    let is_bad = rewrite.path_prefix.as_ref().is_some_and(has_query);
    forbid(&at, &[("path_prefix", is_bad)], "cannot hold a query; `rewrite.path` can")?;
    let is_host = |template: &Template| {
        !template.pieces().is_empty()
            && holds_only(template, |byte| {
                byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte)
            })
    };
    let is_bad = rewrite.host.as_ref().is_some_and(|host| !is_host(host));
    forbid(&at, &[("host", is_bad)], "must be a host name, with or without a port")
}

fn holds_only(template: &Template, is_allowed: fn(u8) -> bool) -> bool {
    template.pieces().iter().all(|piece| match piece {
        Piece::Text(text) => text.bytes().all(is_allowed),
        Piece::Variable(_) => true,
    })
}

fn check_edits(edits: &FieldEdits, at: impl Fn() -> KeyPath) -> Result<(), Problem> {
    let names = (edits.set.keys().map(|name| ("set", name)))
        .chain(edits.add.keys().map(|name| ("add", name)))
        .chain(edits.remove.iter().map(|name| ("remove", name)));
    for (verb, name) in names {
        let reason = match name.as_str() {
            "host" => "use `rewrite.host`",
            "connection" | "content-length" | "keep-alive" | "proxy-connection" | "te"
            | "transfer-encoding" | "upgrade" => "it frames the message or the connection",
            _ => continue,
        };
        return Err(Problem::new(at().key(verb), format!("`{name}` cannot be edited: {reason}")));
    }
    Ok(())
}

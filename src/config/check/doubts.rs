//! What is valid, but hardly what was meant.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::LazyLock;

use regex::Regex;

use crate::config::{
    BackendAddress, Config, FieldEdits, HostPattern, KeyPath, Listener, ListenerProtocol, Piece,
    Problem, Route, Template,
};

impl Config {
    pub fn doubts(&self) -> impl Iterator<Item = Problem> {
        let routes = self.routes.iter().enumerate();
        self.loops()
            .chain(routes.flat_map(|(index, route)| nginx_habits(route, &KeyPath::route(index))))
    }

    /// Backends that are a listener which leads to their own cluster.
    fn loops(&self) -> impl Iterator<Item = Problem> {
        self.clusters.iter().flat_map(move |(name, cluster)| {
            cluster.backends.iter().enumerate().filter_map(move |(index, backend)| {
                let listener = self.listeners.iter().find(|listener| {
                    listener.address.iter().any(|own| reaches(&backend.address, own.0))
                        && self.leads_to(listener, name)
                })?;
                let message = format!(
                    "{} is shardgate's own listener `{}`, so traffic would go round in a circle",
                    backend.address, listener.name
                );
                let key = KeyPath::cluster(name).key("backends").index(index);
                Some(Problem::new(key, message).help("give the address of the application"))
            })
        })
    }

    fn leads_to(&self, listener: &Listener, cluster: &str) -> bool {
        let serves =
            |route: &&Route| route.listeners.is_empty() || route.listeners.contains(&listener.name);
        match listener.protocol {
            ListenerProtocol::Tcp => listener.clusters().any(|name| name == cluster),
            ListenerProtocol::Http => self
                .routes
                .iter()
                .filter(serves)
                .flat_map(Route::clusters)
                .any(|name| name == cluster),
        }
    }
}

fn reaches(backend: &BackendAddress, own: SocketAddr) -> bool {
    let address = match backend {
        BackendAddress::Ip(address) => *address,
        BackendAddress::Name { host, port } if host == "localhost" => {
            (Ipv4Addr::LOCALHOST, *port).into()
        }
        _ => return false,
    };
    let is_covered = own.ip().is_unspecified()
        && address.ip().is_loopback()
        && own.is_ipv4() == address.is_ipv4();
    address == own || is_covered && address.port() == own.port()
}

fn nginx_habits(route: &Route, at: &KeyPath) -> Vec<Problem> {
    let mut doubts = Vec::new();
    if route.host.iter().any(|host| matches!(host, HostPattern::Exact(name) if name == "_")) {
        let problem = Problem::new(at.key("host"), "this matches only a host named `_`");
        doubts.push(problem.help("to match every host, leave `host` out"));
    }
    if route.max_request_body.is_some_and(|size| size.get() == 0) {
        let problem =
            Problem::new(at.key("max_request_body"), "0 refuses every request that has a body");
        doubts.push(problem.help("for no limit, leave `max_request_body` out"));
    }
    let rewrite = &route.rewrite;
    let templates = [
        ("redirect", route.redirect.iter().map(|redirect| &redirect.to).collect()),
        ("rewrite", [&rewrite.path, &rewrite.path_prefix].into_iter().flatten().collect()),
        ("request_headers", values(&route.request_headers)),
        ("response_headers", values(&route.response_headers)),
    ];
    for (key, templates) in templates {
        doubts.extend(templates.into_iter().find_map(foreign_variable).map(|word| {
            Problem::new(at.key(key), format!("`{word}` is no variable, and is sent as it stands"))
                .help(
                    "the variables are {client_ip}, {host}, {scheme}, {uri}, {path}, {query} and \
                 {request_id}; `rewrite.path_prefix` replaces the start of a path",
                )
        }));
    }
    doubts
}

fn values(edits: &FieldEdits) -> Vec<&Template> {
    edits.set.values().chain(edits.add.values().flat_map(|list| list.iter())).collect()
}

fn foreign_variable(template: &Template) -> Option<&str> {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?x) \{\d\} | \$ (?: \d | host | scheme | uri | args | is_args | query_string
            | (?: request | remote | server | http | proxy | upstream | ssl ) _ [a-z_]+ ) \b";
        Regex::new(pattern).expect("the pattern is constant and valid")
    });
    template.pieces().iter().find_map(|piece| match piece {
        Piece::Text(text) => Some(VARIABLE.find(text)?.as_str()),
        Piece::Variable(_) => None,
    })
}

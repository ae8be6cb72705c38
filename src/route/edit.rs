//! Rewrites, field edits, redirects and fixed replies.

use std::cmp::Reverse;
use std::net::IpAddr;

use super::template::Within;
use super::{Miss, Variables, path};
use crate::config::{FieldEdits, Piece, Redirect, Reply, Rewrite, Route, Template, Variable};
use crate::http::{self, BodySize, Fields, Name, Request, Response};

/// What one route does to requests and responses. Call [`Edits::capture`] first.
#[derive(Debug)]
pub struct Edits(Option<Box<Changes>>);

impl Edits {
    pub(super) fn new(route: &Route) -> Self {
        let is_needed = route.rewrite != Rewrite::default()
            || route.request_headers != FieldEdits::default()
            || route.response_headers != FieldEdits::default()
            || route.redirect.is_some()
            || route.reply.is_some();
        Self(is_needed.then(|| Box::new(Changes::new(route))))
    }

    /// Notes what the edits will need of the request, if anything.
    #[inline]
    pub fn capture(&self, request: &Request, client: IpAddr, https: bool, into: &mut Variables) {
        if self.0.as_ref().is_some_and(|changes| changes.reads_request) {
            into.fill(request, client, https);
        }
    }

    /// Call it once, after the forwarding fields are set, so that a route can override them.
    #[inline]
    pub fn edit_request(&self, request: &mut Request, variables: &Variables) -> Result<(), Miss> {
        let Some(changes) = &self.0 else { return Ok(()) };
        changes.rewrite_target(request, variables)?;
        changes.rewrite_host(request, variables)?;
        edit_fields(&changes.request, &mut request.fields, variables);
        Ok(())
    }

    #[inline]
    pub fn edit_response(&self, response: &mut Response, variables: &Variables) {
        if let Some(changes) = &self.0 {
            edit_fields(&changes.response, &mut response.fields, variables);
        }
    }

    /// Writes the head of the route's redirect or fixed reply, with its length and its edits, and
    /// returns the body. In answer to HEAD, the caller leaves the body out.
    pub fn answer(&self, response: &mut Response, variables: &Variables) -> &[u8] {
        response.clear();
        let Some(changes) = &self.0 else { return &[] };
        let mut body: &[u8] = &[];
        if let Some(redirect) = &changes.redirect {
            response.status = redirect.status.get();
            let write = |out: &mut Vec<u8>| write_location(&redirect.to, variables, out);
            response.fields.add_with(Name::of(b"Location"), b"Location", write);
        } else if let Some(reply) = &changes.reply {
            response.status = reply.status.get();
            body = reply.body.as_bytes();
        }
        if !body.is_empty() {
            response.fields.add(Name::ContentType, b"text/plain; charset=utf-8");
        }
        if !matches!(response.status, 204 | 304) {
            let mut digits = itoa::Buffer::new();
            response.fields.add(Name::ContentLength, digits.format(body.len()).as_bytes());
            response.body = BodySize::Known(body.len() as u64);
        }
        self.edit_response(response, variables);
        body
    }
}

#[derive(Debug)]
struct Changes {
    rewrite: Rewrite,
    /// The route's prefixes, longest first; the root if it has none.
    prefixes: Vec<Vec<u8>>,
    request: FieldEdits,
    response: FieldEdits,
    redirect: Option<Redirect>,
    reply: Option<Reply>,
    reads_request: bool,
}

impl Changes {
    fn new(route: &Route) -> Self {
        let Route { rewrite, request_headers, response_headers, redirect, .. } = route;
        let mut prefixes: Vec<_> =
            route.path_prefix.iter().map(|prefix| path::prefix(prefix.as_str())).collect();
        prefixes.sort_by_key(|prefix| Reverse(prefix.len()));
        prefixes.resize(prefixes.len().max(1), Vec::new());
        let templates = [request_headers, response_headers]
            .into_iter()
            .flat_map(|edits| edits.set.values().chain(edits.add.values().flat_map(|all| &all[..])))
            .chain([&rewrite.path_prefix, &rewrite.path, &rewrite.host].into_iter().flatten())
            .chain(redirect.iter().map(|redirect| &redirect.to));
        let has_variables = templates.flat_map(variables_in).next().is_some();
        Self {
            rewrite: rewrite.clone(),
            prefixes,
            request: request_headers.clone(),
            response: response_headers.clone(),
            redirect: redirect.clone(),
            reply: route.reply.clone(),
            reads_request: has_variables || rewrite.path_prefix.is_some() || rewrite.path.is_some(),
        }
    }

    fn rewrite_target(&self, request: &mut Request, variables: &Variables) -> Result<(), Miss> {
        let Rewrite { path_prefix, path, .. } = &self.rewrite;
        let Some(template) = path_prefix.as_ref().or(path.as_ref()) else { return Ok(()) };
        let target = &mut request.target;
        if target == b"*" {
            return Ok(());
        }
        target.clear();
        variables.expand(template, Within::Url, target);
        if path_prefix.is_some() {
            let after = |prefix: &Vec<u8>| path::after_prefix(variables.path(), prefix);
            let rest = self.prefixes.iter().find_map(after).ok_or(Miss::Ambiguous)?;
            if !rest.is_empty() {
                target.pop_if(|last| *last == b'/');
            }
            target.extend_from_slice(rest);
        }
        let has_query =
            variables_in(template).any(|it| matches!(it, Variable::Uri | Variable::Query));
        if let Some(query) = variables.query().filter(|_| !has_query) {
            target.push(if target.contains(&b'?') { b'&' } else { b'?' });
            target.extend_from_slice(query);
        }
        // A `..` that stayed within the route's prefix may well leave the new one.
        if path::may_climb(request.path()) { Err(Miss::Ambiguous) } else { Ok(()) }
    }

    fn rewrite_host(&self, request: &mut Request, variables: &Variables) -> Result<(), Miss> {
        let Some(template) = &self.rewrite.host else { return Ok(()) };
        request.fields.remove(Name::Host);
        request.fields.add_with(Name::Host, b"Host", |out| {
            variables.expand(template, Within::Url, out);
        });
        if http::is_valid_host(request.authority()) { Ok(()) } else { Err(Miss::Ambiguous) }
    }
}

fn edit_fields(edits: &FieldEdits, fields: &mut Fields, variables: &Variables) {
    for name in edits.remove.iter().chain(edits.set.keys()) {
        fields.remove_named(name.as_str().as_bytes());
    }
    let added = edits.add.iter().flat_map(|(name, all)| all.iter().map(move |one| (name, one)));
    for (name, template) in edits.set.iter().chain(added) {
        let name = name.as_str().as_bytes();
        fields.add_with(Name::of(name), name, |out| {
            let start = out.len();
            variables.expand(template, Within::Field, out);
            trim(out, start);
        });
    }
}

/// HTTP/2 forbids white space at either end of a value, which an empty variable could leave.
fn trim(out: &mut Vec<u8>, start: usize) {
    out.truncate(start + out[start..].trim_ascii_end().len());
    let first = out.len() - out[start..].trim_ascii_start().len();
    out.drain(start..first);
}

/// A browser reads `//name` as another site, so only the template itself may start that way.
fn write_location(template: &Template, variables: &Variables, out: &mut Vec<u8>) {
    let start = out.len();
    variables.expand(template, Within::Url, out);
    trim(out, start);
    if !matches!(template.pieces(), [Piece::Text(text), ..] if text.starts_with("//")) {
        let slashes = out[start..].iter().take_while(|byte| **byte == b'/').count();
        out.drain(start..start + slashes.saturating_sub(1));
    }
}

fn variables_in(template: &Template) -> impl Iterator<Item = Variable> {
    template.pieces().iter().filter_map(|piece| match piece {
        Piece::Variable(variable) => Some(*variable),
        Piece::Text(_) => None,
    })
}

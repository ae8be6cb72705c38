//! Changes that a route makes to requests and responses.

use std::collections::BTreeMap;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{FieldName, OneOrMany, nearest, textual};

/// Changes to the target and host that the backend sees.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Rewrite {
    /// Replaces the `path_prefix` that matched; on a route with none, goes before the path.
    pub path_prefix: Option<Template>,
    /// Replaces the whole path. The query is kept.
    pub path: Option<Template>,
    /// Replaces `Host`.
    pub host: Option<Template>,
}

/// Changes to header fields: `remove`, then `set`, then `add`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table of `set`, `add` and `remove`")]
pub struct FieldEdits {
    /// Replaces every field of that name.
    #[serde(deserialize_with = "super::unique_keys")]
    pub set: BTreeMap<FieldName, Template>,
    /// Adds a line, or one per value of a list, after any that are there.
    #[serde(deserialize_with = "super::unique_keys")]
    pub add: BTreeMap<FieldName, OneOrMany<Template>>,
    /// Drops every field of these names.
    pub remove: OneOrMany<FieldName>,
}

/// Text with variables in braces. It holds no control character but tab.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template(Vec<Piece>);

impl Template {
    pub fn pieces(&self) -> &[Piece] {
        &self.0
    }
}

impl FromStr for Template {
    type Err = String;

    /// Only a lower-case word in braces is a variable, so JSON needs no escapes.
    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains(|c: char| c.is_control() && c != '\t') {
            return Err("this text may hold no line break or other control character".into());
        }
        let mut pieces = Vec::new();
        let mut literal = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('{') {
            literal.push_str(before);
            if let Some((word, tail)) = braced_word(after) {
                pieces.push(Piece::Text(std::mem::take(&mut literal)));
                pieces.push(Piece::Variable(word.parse()?));
                rest = tail;
            } else if let Some((word, tail)) = doubly_braced_word(after) {
                literal.extend(["{", word, "}"]);
                rest = tail;
            } else {
                literal.push('{');
                rest = after;
            }
        }
        pieces.push(Piece::Text(literal + rest));
        pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        Ok(Self(pieces))
    }
}

textual!(Template: "text, which may hold {client_ip}, {host}, {scheme}, {uri}, {path}, {query} and {request_id}");

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    Variable(Variable),
}

/// Something about the request as the client sent it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variable {
    ClientIp,
    /// Without the port.
    Host,
    Scheme,
    /// The path and the query.
    Uri,
    Path,
    /// Without the question mark.
    Query,
    RequestId,
}

impl FromStr for Variable {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        if let Some((_, variable)) = VARIABLES.iter().find(|(name, _)| *name == word) {
            return Ok(*variable);
        }
        let names = VARIABLES.map(|(name, _)| name);
        Err(match nearest(word, names) {
            Some(name) => format!("unknown variable {{{word}}}; did you mean {{{name}}}?"),
            None => format!(
                "unknown variable {{{word}}}; there are {}, and {{{{{word}}}}} is plain text",
                names.join(", ")
            ),
        })
    }
}

/// Splits `word}rest`.
fn braced_word(text: &str) -> Option<(&str, &str)> {
    text.split_once('}').filter(|(word, _)| {
        !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
    })
}

/// Splits `{word}}rest`.
fn doubly_braced_word(text: &str) -> Option<(&str, &str)> {
    let (word, tail) = braced_word(text.strip_prefix('{')?)?;
    Some((word, tail.strip_prefix('}')?))
}

const VARIABLES: [(&str, Variable); 7] = [
    ("client_ip", Variable::ClientIp),
    ("host", Variable::Host),
    ("scheme", Variable::Scheme),
    ("uri", Variable::Uri),
    ("path", Variable::Path),
    ("query", Variable::Query),
    ("request_id", Variable::RequestId),
];

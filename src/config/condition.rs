//! What a route asks of a request.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::{HostPattern, Network, OneOrMany, Textual, textual};
use crate::http::is_token;

/// Conditions on a request. Under `not`, a request that meets any one of them does not match.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table of conditions")]
pub struct Conditions {
    pub host: OneOrMany<HostPattern>,
    pub path: OneOrMany<RoutePath>,
    pub path_prefix: OneOrMany<RoutePath>,
    pub path_regex: OneOrMany<Pattern>,
    pub method: OneOrMany<MethodName>,
    #[serde(deserialize_with = "super::unique_keys")]
    pub header: BTreeMap<FieldName, OneOrMany<ValueTest>>,
    pub cookie: BTreeMap<String, OneOrMany<ValueTest>>,
    pub query: BTreeMap<String, OneOrMany<ValueTest>>,
    pub client_ip: OneOrMany<Network>,
}

/// A path that starts with a slash and has no query.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RoutePath(String);

impl RoutePath {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for RoutePath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let cure = if !text.starts_with('/') {
            "a path starts with `/`"
        } else if text.contains(['?', '#']) {
            "a path has no `?` or `#`; the `query` condition matches parameters"
        } else if text.contains('*') {
            "a path has no wildcards; use `path_prefix` or `path_regex`, or %2A for a real `*`"
        } else if text.contains(char::is_control) {
            "a path has no control characters"
        } else {
            return Ok(Self(text.into()));
        };
        Err(format!("{text:?} is not valid: {cure}"))
    }
}

impl fmt::Display for RoutePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

textual!(RoutePath: "a path, such as \"/api\"");

/// A method, in upper case.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MethodName(String);

impl MethodName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for MethodName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !is_token(text.as_bytes()) || text.contains('|') {
            return Err(format!("{text:?} is not a method; write several as [\"GET\", \"HEAD\"]"));
        }
        Ok(Self(text.to_ascii_uppercase()))
    }
}

impl fmt::Display for MethodName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

textual!(MethodName: "a method, such as \"GET\"");

/// The name of a header field, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FieldName(String);

impl FieldName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for FieldName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !is_token(text.as_bytes()) {
            return Err(format!("{text:?} is not {}", Self::EXPECTED));
        }
        Ok(Self(text.to_ascii_lowercase()))
    }
}

impl fmt::Display for FieldName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

textual!(FieldName: "a header name, such as \"X-Tenant\"");

/// What a header, cookie or query parameter must be.
#[derive(Clone, Debug, PartialEq)]
pub enum ValueTest {
    Present,
    Absent,
    Equals(String),
    Prefix(String),
    Regex(Pattern),
}

impl FromStr for ValueTest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self::Equals(text.into()))
    }
}

impl Textual for ValueTest {
    const EXPECTED: &str = "a string, true (present), false (absent), { prefix } or { regex }";

    fn from_bool(present: bool) -> Option<Self> {
        Some(if present { Self::Present } else { Self::Absent })
    }

    fn from_table<'de, D: Deserializer<'de>>(table: D) -> Result<Self, D::Error> {
        match ValueTable::deserialize(table)? {
            ValueTable { prefix: Some(prefix), regex: None } => Ok(Self::Prefix(prefix)),
            ValueTable { prefix: None, regex: Some(regex) } => Ok(Self::Regex(regex)),
            _ => Err(serde::de::Error::custom("give exactly one of `prefix` and `regex`")),
        }
    }
}

impl fmt::Display for ValueTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Present => f.write_str("*"),
            Self::Absent => f.write_str("(absent)"),
            Self::Equals(value) => f.write_str(value),
            Self::Prefix(prefix) => write!(f, "{prefix}*"),
            Self::Regex(regex) => regex.fmt(f),
        }
    }
}

textual!(ValueTest, or bool, or ValueTable);

/// A test of part of a value.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ValueTable {
    /// The value starts with this.
    prefix: Option<String>,
    /// This matches somewhere in the value; anchor it with `^` and `$`.
    regex: Option<Pattern>,
}

/// A regular expression over bytes, known to be well formed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    text: String,
    syntax: regex_syntax::hir::Hir,
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn syntax(&self) -> &regex_syntax::hir::Hir {
        &self.syntax
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // `.` matches every byte, so that an escaped line feed cannot end a match early.
        let mut parser = regex_syntax::ParserBuilder::new()
            .unicode(false)
            .utf8(false)
            .dot_matches_new_line(true)
            .build();
        let syntax = parser.parse(text).map_err(|error| match error {
            regex_syntax::Error::Parse(error) => format!("invalid regex: {}", error.kind()),
            regex_syntax::Error::Translate(error) => format!("invalid regex: {}", error.kind()),
            error => error.to_string(),
        })?;
        Ok(Self { text: text.into(), syntax })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "~{}", self.text)
    }
}

textual!(Pattern: "a regular expression");

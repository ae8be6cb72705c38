//! The part of a request that is hashed or rate limited.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::{FieldName, Pattern, Textual, textual};

/// A part of a request, perhaps narrowed by a regex.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestKey {
    pub from: KeySource,
    pub regex: Option<Pattern>,
}

impl FromStr for RequestKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self { from: text.parse()?, regex: None })
    }
}

impl Textual for RequestKey {
    const EXPECTED: &str = "a key such as \"client_ip\" or \"header:NAME\", or { from, regex }";

    fn from_table<'de, D: Deserializer<'de>>(table: D) -> Result<Self, D::Error> {
        let KeyCapture { from, regex } = KeyCapture::deserialize(table)?;
        Ok(Self { from, regex: Some(regex) })
    }
}

textual!(RequestKey, or KeyCapture);

/// A piece of a part of the request.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct KeyCapture {
    from: KeySource,
    /// The key is its first group, or its whole match if it has no group.
    regex: Pattern,
}

#[derive(Clone, Debug, PartialEq)]
pub enum KeySource {
    ClientIp,
    Host,
    Path,
    /// The path and the query.
    Uri,
    Header(FieldName),
    Cookie(String),
    Query(String),
}

impl FromStr for KeySource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':').map(|(kind, name)| (kind, name.trim())) {
            None if text == "client_ip" => Ok(Self::ClientIp),
            None if text == "host" => Ok(Self::Host),
            None if text == "path" => Ok(Self::Path),
            None if text == "uri" => Ok(Self::Uri),
            Some(("header", name)) => name.parse().map(Self::Header),
            Some(("cookie", name)) if !name.is_empty() => Ok(Self::Cookie(name.into())),
            Some(("query", name)) if !name.is_empty() => Ok(Self::Query(name.into())),
            _ => Err(format!("{text:?} is not {}", Self::EXPECTED)),
        }
    }
}

textual!(KeySource: "one of client_ip, host, path, uri, header:NAME, cookie:NAME and query:NAME");

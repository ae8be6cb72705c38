//! How much a request matters when there is not room for all.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How much a request matters. The least important is shed first.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Criticality {
    Critical,
    High,
    #[default]
    Normal,
    Low,
}

impl Criticality {
    /// Most important first; `level as usize` is the position.
    pub const ALL: [Self; 4] = [Self::Critical, Self::High, Self::Normal, Self::Low];

    /// Reads the value of an `X-Criticality` field.
    pub fn parse(value: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|level| value.eq_ignore_ascii_case(level.as_str().as_bytes()))
    }

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Critical => "critical",
            Self::High => "high",
            Self::Normal => "normal",
            Self::Low => "low",
        }
    }
}

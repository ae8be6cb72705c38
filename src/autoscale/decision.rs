//! A decision, with the arithmetic that led to it.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Census;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    /// The fleet when the decision was made.
    #[serde(flatten)]
    pub census: Census,
    /// The largest of the answers.
    pub wanted: u32,
    /// The count to order now.
    pub desired: u32,
    pub answers: Vec<Answer>,
    /// The rule that makes `desired` differ from `wanted`.
    pub restraint: Option<String>,
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Census { ordered, warm, pending, .. } = self.census;
        if self.desired == ordered {
            write!(f, "stays at {ordered}")?;
        } else {
            write!(f, "{ordered} → {}", self.desired)?;
        }
        write!(f, " ({warm} warm, {pending} pending)")?;
        let arithmetic = self.answers.iter().map(|answer| &answer.arithmetic);
        for (index, part) in arithmetic.chain(&self.restraint).enumerate() {
            write!(f, "{} {part}", if index == 0 { ':' } else { ';' })?;
        }
        Ok(())
    }
}

/// What one policy asks for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// `None` leaves the count to the other policies.
    pub wanted: Option<u32>,
    pub arithmetic: String,
}

impl Answer {
    pub(super) fn wants(count: u32, arithmetic: String) -> Self {
        Self { wanted: Some(count), arithmetic }
    }

    pub(super) fn abstains(arithmetic: String) -> Self {
        Self { wanted: None, arithmetic }
    }

    /// Changes the count, and says why.
    pub(super) fn amended(self, count: u32, why: impl fmt::Display) -> Self {
        Self::wants(count, format!("{}, {why}", self.arithmetic))
    }
}

/// A measured value, with about as many digits as mean something.
#[derive(Clone, Copy, Debug)]
pub struct Figure(pub f64);

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scale = match self.0.abs() {
            100.0.. => 10.0,
            1.0.. => 100.0,
            _ => 10_000.0,
        };
        write!(f, "{}", (self.0 * scale).round() / scale)
    }
}

/// A duration, as the configuration would spell it.
#[derive(Clone, Copy, Debug)]
pub struct Lapse(pub Duration);

impl fmt::Display for Lapse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rounded = match self.0.as_secs() {
            0..10 => Duration::from_millis(self.0.as_millis() as u64),
            seconds => Duration::from_secs(seconds),
        };
        write!(f, "{}", humantime::format_duration(rounded))
    }
}

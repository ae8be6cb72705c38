//! Quantities: durations, sizes, ratios and statuses.

use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::{Textual, textual};

macro_rules! wraps_duration {
    ($type:ty) => {
        impl $type {
            pub const fn from_secs(seconds: u64) -> Self {
                Self(Duration::from_secs(seconds))
            }

            pub const fn from_millis(millis: u64) -> Self {
                Self(Duration::from_millis(millis))
            }

            pub const fn get(self) -> Duration {
                self.0
            }
        }
    };
}

/// A duration above zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Period(Duration);

wraps_duration!(Period);

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match duration(text)? {
            Duration::ZERO => Err("this duration must be above zero".into()),
            duration => Ok(Self(duration)),
        }
    }
}

impl Serialize for Period {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Delay(self.0).serialize(serializer)
    }
}

textual!(Period: "a duration with a unit, such as \"250ms\", \"10s\" or \"5m\"");

/// A duration that may be zero, also written `false`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Delay(Duration);

wraps_duration!(Delay);

impl FromStr for Delay {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        duration(text).map(Self)
    }
}

impl Textual for Delay {
    const EXPECTED: &str = "a duration with a unit, such as \"10s\" or \"0s\"";

    fn from_bool(on: bool) -> Option<Self> {
        (!on).then(Self::default)
    }
}

impl Serialize for Delay {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_duration(self.0))
    }
}

textual!(Delay, or bool);

/// A duration above zero, or `false` for no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Timeout(Option<Duration>);

impl Timeout {
    pub const OFF: Self = Self(None);

    pub const fn from_secs(seconds: u64) -> Self {
        Self(Some(Duration::from_secs(seconds)))
    }

    pub const fn from_millis(millis: u64) -> Self {
        Self(Some(Duration::from_millis(millis)))
    }

    pub const fn get(self) -> Option<Duration> {
        self.0
    }
}

impl FromStr for Timeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match duration(text)? {
            Duration::ZERO => Err("a timeout must be above zero; `false` turns it off".into()),
            duration => Ok(Self(Some(duration))),
        }
    }
}

impl Textual for Timeout {
    const EXPECTED: &str = "a duration with a unit, such as \"250ms\" or \"10s\", or false";

    fn from_bool(on: bool) -> Option<Self> {
        (!on).then_some(Self::OFF)
    }
}

impl Serialize for Timeout {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Some(duration) => Delay(duration).serialize(serializer),
            None => serializer.serialize_bool(false),
        }
    }
}

textual!(Timeout, or bool);

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Size(u64);

impl Size {
    pub const fn kib(kib: u64) -> Self {
        Self(kib << 10)
    }

    pub const fn mib(mib: u64) -> Self {
        Self(mib << 20)
    }

    pub const fn get(self) -> u64 {
        self.0
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size = text.trim().parse::<bytesize::ByteSize>();
        size.map(|size| Self(size.as_u64()))
            .map_err(|_| format!("{text:?} is not {}", Self::EXPECTED))
    }
}

impl Textual for Size {
    const EXPECTED: &str = "a size, such as \"64KiB\" or \"10MiB\"";

    fn from_integer(bytes: u64) -> Option<Self> {
        Some(Self(bytes))
    }
}

textual!(Size, or u64);

/// A share, from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(extend("minimum" = 0, "maximum" = 1))]
pub struct Ratio(f64);

impl Ratio {
    /// For defaults; `share` must be from 0 to 1.
    pub const fn new(share: f64) -> Self {
        assert!(0.0 <= share && share <= 1.0);
        Self(share)
    }

    pub const fn get(self) -> f64 {
        self.0
    }
}

impl TryFrom<f64> for Ratio {
    type Error = String;

    fn try_from(share: f64) -> Result<Self, String> {
        if !(0.0..=1.0).contains(&share) {
            return Err(format!("{share} is not a share from 0 to 1; for 10%, write 0.1"));
        }
        Ok(Self(share))
    }
}

/// The status of a final HTTP response, from 200 to 599.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "i64")]
#[schemars(extend("minimum" = 200, "maximum" = 599))]
pub struct Status(u16);

impl Status {
    /// For defaults; `code` must be from 200 to 599.
    pub const fn new(code: u16) -> Self {
        assert!(200 <= code && code <= 599);
        Self(code)
    }

    pub const fn get(self) -> u16 {
        self.0
    }
}

impl TryFrom<i64> for Status {
    type Error = String;

    fn try_from(code: i64) -> Result<Self, String> {
        match u16::try_from(code) {
            Ok(code @ 200..=599) => Ok(Self(code)),
            _ => Err(format!("{code} is not an HTTP status from 200 to 599")),
        }
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text)
        .map_err(|_| format!("{text:?} is not {}", Period::EXPECTED))?;
    // To humantime, "5M" is five months.
    if text.contains('M') {
        return Err(format!("{text:?} is ambiguous; write `m` for minutes or `d` for days"));
    }
    if duration > LONGEST {
        return Err(format!("{text:?} is longer than ten years"));
    }
    Ok(duration)
}

/// Keeps every sum of configured durations within 64 bits of nanoseconds.
const LONGEST: Duration = Duration::from_secs(3653 * 24 * 3600);

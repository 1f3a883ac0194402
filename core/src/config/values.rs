//! Setting types whose YAML form is particular to the Collector.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{self, Deserialize, Deserializer, Visitor};

use super::de::{SECRET_MARKER, TOGGLE_MARKER};

/// A duration in Go's syntax, such as `1m30s`, `200ms` or `100us`. A bare number is nanoseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct GoDuration(pub Duration);

impl GoDuration {
    /// No time, which many settings take to mean no limit.
    pub const ZERO: Self = Self(Duration::ZERO);

    /// Whole seconds, as for a setting's default.
    pub const fn from_secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    /// Whole milliseconds, as for a setting's default.
    pub const fn from_millis(milliseconds: u64) -> Self {
        Self(Duration::from_millis(milliseconds))
    }

    /// Nanoseconds. A parsed duration always fits.
    pub fn ns(self) -> u64 {
        self.0.as_nanos().try_into().unwrap_or(u64::MAX)
    }

    /// None for zero, which many settings take to mean no limit.
    pub fn non_zero(self) -> Option<Duration> {
        Some(self.0).filter(|duration| !duration.is_zero())
    }
}

impl FromStr for GoDuration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || format!("`{text}` is not a duration such as 100us, 5ms, 30s or 1h30m");
        let mut rest = text.strip_prefix('+').unwrap_or(text);
        if rest.starts_with('-') {
            return Err(format!("`{text}` is negative"));
        }
        if rest == "0" {
            return Ok(Self::ZERO);
        }
        let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
        let mut total: u64 = 0;
        loop {
            let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c)).ok_or_else(invalid)?);
            let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
            let part = nanoseconds(number, unit).ok_or_else(invalid)?;
            total = total
                .checked_add(part)
                .filter(|sum| *sum <= i64::MAX as u64)
                .ok_or_else(invalid)?;
            rest = after;
            if rest.is_empty() {
                return Ok(Self(Duration::from_nanos(total)));
            }
        }
    }
}

fn nanoseconds(number: &str, unit: &str) -> Option<u64> {
    let scale: u64 = match unit {
        "ns" => 1,
        "us" | "µs" | "μs" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        "m" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        _ => return None,
    };
    number.parse::<f64>().ok()?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let whole: u64 = format!("0{whole}").parse().ok()?;
    let fraction: f64 = format!("0.{fraction}").parse().ok()?;
    whole.checked_mul(scale)?.checked_add((fraction * scale as f64).round() as u64)
}

impl<'de> Deserialize<'de> for GoDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct DurationVisitor;

        impl Visitor<'_> for DurationVisitor {
            type Value = GoDuration;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a duration such as 5ms or 30s")
            }

            fn visit_u64<E>(self, nanoseconds: u64) -> Result<GoDuration, E> {
                Ok(GoDuration(Duration::from_nanos(nanoseconds.min(i64::MAX as u64))))
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<GoDuration, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_any(DurationVisitor)
    }
}

/// A string that `print-config` and `Debug` do not show.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Secret(String);

impl Secret {
    /// The text itself. Keep it out of logs and errors.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// True if the setting was left out or is empty.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[REDACTED]")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = deserializer.deserialize_newtype_struct(SECRET_MARKER, Marked(PhantomData))?;
        Ok(Self(text.unwrap_or_default()))
    }
}

/// A block that is switched on by being present, even with nothing under it, and off by
/// `enabled: false`. `protocols: {grpc: }` listens; a plain `Option` would read that as absent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Toggle<T>(pub Option<T>);

impl<T> Default for Toggle<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Toggle<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(TOGGLE_MARKER, Marked(PhantomData)).map(Self)
    }
}

/// Visits a value that the config deserializer recognises by its marker.
struct Marked<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Marked<T> {
    type Value = Option<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a setting")
    }

    fn visit_none<E>(self) -> Result<Option<T>, E> {
        Ok(None)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<Option<T>, D::Error> {
        T::deserialize(inner).map(Some)
    }
}

//! The version of the FlowSpec format.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// Serialized as the `schema_version` of a FlowSpec, in the form `major.minor`, and so part of its digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct SchemaVersion {
    major: u32,
    minor: u32,
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a version of the form `major.minor`")]
pub struct ParseVersionError(String);

impl SchemaVersion {
    pub const V1_0: Self = Self { major: 1, minor: 0 };
    /// Adds a step's `property_order`.
    pub const V1_1: Self = Self { major: 1, minor: 1 };

    pub const OLDEST: Self = Self::V1_0;
    pub const NEWEST: Self = Self::V1_1;

    pub fn is_supported(self) -> bool {
        (Self::OLDEST..=Self::NEWEST).contains(&self)
    }
}

impl fmt::Display for SchemaVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.major, self.minor)
    }
}

impl FromStr for SchemaVersion {
    type Err = ParseVersionError;

    /// Accepts only what `Display` prints, because the digest is computed from the printed form.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split_once('.')
            .and_then(|(major, minor)| Some(Self { major: major.parse().ok()?, minor: minor.parse().ok()? }))
            .filter(|version| version.to_string() == text)
            .ok_or_else(|| ParseVersionError(text.into()))
    }
}

impl TryFrom<String> for SchemaVersion {
    type Error = ParseVersionError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<SchemaVersion> for String {
    fn from(version: SchemaVersion) -> Self {
        version.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_ordered_numerically() {
        let versions = ["0.9", "1.0", "1.2", "1.10", "2.0"].map(|text| text.parse::<SchemaVersion>().unwrap());
        assert!(versions.is_sorted());
    }

    #[test]
    fn only_the_printed_form_parses() {
        for text in ["", "1", "1.", "1.0.0", "01.0", "1.00", "+1.0", " 1.0", "a.b"] {
            assert!(text.parse::<SchemaVersion>().is_err(), "{text}");
        }
    }
}

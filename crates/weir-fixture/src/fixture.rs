//! The fixture file format: a run's input, mocks and answers, and its expected results.

use std::{collections::BTreeMap, path::Path};

use serde::{Deserialize, Deserializer};
use weir_spec::Value;

use crate::error::{FixtureError, Result};

/// Deserialized from a fixture file. The field names are user-facing, and `docs/testing.md` describes them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Fixture {
    #[serde(default, rename = "description")]
    _description: String,
    #[serde(default = "Value::empty_object")]
    pub(crate) input: Value,
    #[serde(default)]
    pub(crate) mocks: BTreeMap<String, Value>,
    #[serde(default)]
    pub(crate) answers: BTreeMap<String, Value>,
    #[serde(default, rename = "output", deserialize_with = "deserialize_present_value")]
    pub(crate) expected_output: Option<Value>,
    #[serde(rename = "error")]
    pub(crate) expected_error: Option<BTreeMap<String, Value>>,
    #[serde(default, rename = "expectedArtifacts")]
    pub(crate) expected_artifact_names: Vec<String>,
    #[serde(default, rename = "artifacts")]
    pub(crate) expected_artifact_contents: BTreeMap<String, Value>,
    #[serde(default, rename = "steps")]
    pub(crate) expected_statuses: BTreeMap<String, TerminalStatus>,
    #[serde(default, rename = "with")]
    pub(crate) expected_tool_inputs: BTreeMap<String, BTreeMap<String, Value>>,
}

/// The status of a completed step. Deserialized from a fixture's `steps`.
#[derive(Clone, Copy, PartialEq, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum TerminalStatus {
    Succeeded,
    Failed,
    Skipped,
}

/// Distinguishes `"output": null` from an absent `output`.
fn deserialize_present_value<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> std::result::Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

impl Fixture {
    pub(crate) fn from_file(path: &Path) -> Result<Self> {
        let json = weir_package::read_text_file(path)
            .map_err(|diagnostic| FixtureError::UnreadableFile(diagnostic.message))?;
        let fixture: Self = serde_json::from_str(&json)?;
        if fixture.expected_output.is_some() && fixture.expected_error.is_some() {
            return Err(FixtureError::ConflictingExpectations);
        }
        Ok(fixture)
    }
}

//! A tool's manifest: its name, flow reference and schemas, covered by one digest.

use serde::{Deserialize, Serialize};
use weir_spec::{Digest, Program, Text, Value, schema::InputValidator};

use super::{Invalid, document, ensure_valid, profile, schema_conversion, schemas};
use crate::limits;

/// Serialized on the wire, in a catalog entry. `digest` covers all other fields, and is stored in each run's journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub manifest_version: u32,
    pub schema_dialect: String,
    pub name: Text,
    pub description: String,
    pub flow: FlowReference,
    pub input_schema: Value,
    pub result_schema: Value,
    pub digest: Digest,
}

/// Identifies one revision of a flow. Serialized on the wire, in a [`Manifest`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FlowReference {
    pub name: Text,
    pub version: String,
    pub digest: Digest,
}

impl std::fmt::Display for FlowReference {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}@{}", self.name, self.digest)
    }
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

/// Converts `flow_name` to a tool name that every model provider accepts.
pub fn derive_tool_name(flow_name: &str) -> Text {
    const MAX_TOOL_NAME_CHARS: usize = 64;
    let prefix = flow_name.starts_with(|first: char| first.is_ascii_digit() || first == '-').then_some('_');
    let characters = flow_name.chars().map(|character| if is_name_character(character) { character } else { '_' });
    prefix.into_iter().chain(characters).take(MAX_TOOL_NAME_CHARS).collect::<String>().into()
}

/// Returns whether ECMAScript's `trim` would reduce `text` to the empty string.
fn is_blank(text: &str) -> bool {
    text.chars().all(|character| character == '\u{feff}' || character.is_whitespace() && character != '\u{85}')
}

impl Manifest {
    /// Builds a manifest from `declaration`, which omits `manifestVersion`, `schemaDialect` and `digest`.
    pub fn from_declaration(declaration: &Value) -> Result<Self, Invalid> {
        let fields = declaration.as_object().ok_or_else(|| Invalid("a declaration must be an object".into()))?;
        let omits_generated_fields =
            ["manifestVersion", "schemaDialect", "digest"].iter().all(|field| fields.get(field).is_none());
        ensure_valid(
            omits_generated_fields,
            "a declaration must not have `manifestVersion`, `schemaDialect` or `digest`",
        )?;
        let fields =
            fields.with_field("manifestVersion", 1.into()).with_field("schemaDialect", profile::SCHEMA_DIALECT.into());
        let digest = document::compute_digest(&fields.clone().into())?;
        Self::parse(&fields.with_field("digest", digest.to_string().into()).into())
    }

    /// Parses `manifest`, and verifies its fields, limits, schemas and digest.
    pub fn parse(manifest: &Value) -> Result<Self, Invalid> {
        document::compute_digest(manifest)?;
        let parsed: Self = document::parse_envelope(&schemas::MANIFEST, manifest)?;
        let is_within_limit = parsed.description.encode_utf16().count() <= limits::MAX_DESCRIPTION_UTF16_UNITS;
        ensure_valid(
            is_within_limit && !is_blank(&parsed.description),
            "`description` must be 1 to 4,096 characters, and not blank",
        )?;
        profile::validate_schema(&parsed.input_schema)?;
        profile::validate_schema(&parsed.result_schema)?;
        ensure_valid(
            parsed.compute_content_digest()? == parsed.digest,
            "the manifest's `digest` does not match its contents",
        )?;
        Ok(parsed)
    }

    fn compute_content_digest(&self) -> Result<Digest, Invalid> {
        let fields = Value::from_data(self).as_object().cloned().unwrap_or_default();
        Ok(document::compute_digest(&fields.without_field("digest").into())?)
    }

    /// Builds the manifest of `program`. Schemas that exceed the manifest's limits are simplified.
    pub fn from_program(program: &Program, inputs: &InputValidator, name: &str) -> Result<Self, Invalid> {
        let flow = program.main_flow();
        if *derive_tool_name(name) != *name || name.is_empty() {
            return Err(Invalid(format!(
                "`{name}` is not a valid tool name: use up to 64 letters, digits, `_` or `-`"
            )));
        }
        let mut utf16_unit_count = 0;
        let charge_character = |character: &char| {
            utf16_unit_count += character.len_utf16();
            utf16_unit_count <= limits::MAX_DESCRIPTION_UTF16_UNITS
        };
        let description = flow.description.as_deref().filter(|text| !is_blank(text)).unwrap_or(&flow.name);
        // A manifest's flow name starts with a letter or a digit.
        let flow_name = flow.name.trim_start_matches(|first: char| !first.is_ascii_alphanumeric());
        let mut manifest = Self {
            manifest_version: 1,
            schema_dialect: profile::SCHEMA_DIALECT.into(),
            name: name.into(),
            description: description.trim().chars().take_while(charge_character).collect(),
            flow: FlowReference {
                name: if flow_name.is_empty() { "flow" } else { flow_name }.into(),
                version: program.metadata.version.clone(),
                digest: program.bundle.digest(),
            },
            input_schema: schema_conversion::convert_input_schema(inputs, false),
            result_schema: schema_conversion::convert_result_schema(&program.result_metadata.result_schema),
            digest: Digest::default(),
        };
        if manifest.check_limits_and_profile().is_err() {
            manifest.result_schema = Value::object([("type", "object".into())]);
        }
        if manifest.check_limits_and_profile().is_err() {
            manifest.input_schema = schema_conversion::convert_input_schema(inputs, true);
            manifest.check_limits_and_profile()?;
        }
        manifest.digest = manifest.compute_content_digest()?;
        Ok(manifest)
    }

    fn check_limits_and_profile(&self) -> Result<(), Invalid> {
        Value::from_data(self).to_wire_json(limits::MAX_MANIFEST_DEPTH)?;
        profile::validate_schema(&self.input_schema).and_then(|()| profile::validate_schema(&self.result_schema))
    }
}

//! The FlowSpec: the canonical, content-addressed representation of a flow.

use serde::{Deserialize, Deserializer, Serialize};

use crate::{
    Builtin, Digest, SchemaVersion, Text, Value, digest::to_canonical_json, property_order::PropertyOrder,
    secret_fields::extract_declared_fields,
};

pub const DEFAULT_CONCURRENCY: u32 = 8;

/// Serialized in bundles and hashed, like every type that it contains. A new field must be omitted when it has its
/// default, and must otherwise raise [`FlowSpec::compute_required_version`], so that existing flows keep their digests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FlowSpec {
    pub schema_version: SchemaVersion,
    pub name: Text,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<Text>,
    pub inputs: Vec<InputSpec>,
    pub steps: Vec<StepSpec>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "deserialize_template")]
    pub output: Option<Value>,
    pub requires: Vec<ToolRequirement>,
    /// `None` only while the digest is being computed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    digest: Option<Digest>,
}

/// The declaration of one input. Serialized in FlowSpecs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InputSpec {
    pub name: Text,
    #[serde(deserialize_with = "Value::deserialize_sorted")]
    pub schema: Value,
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret: bool,
}

/// Serialized in FlowSpecs. A field is omitted when it has its default value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StepSpec {
    pub id: Text,
    #[serde(rename = "use")]
    pub tool: Text,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "deserialize_template")]
    pub with: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "deserialize_template")]
    pub when: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "deserialize_template")]
    pub foreach: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<RetrySpec>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_error: ErrorPolicy,
    #[serde(default, skip_serializing_if = "is_default")]
    pub always: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idempotent: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub artifact: Option<Text>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub handoff: Vec<Text>,
    /// The indexes of the `run` arguments that start with an unconstrained string, in the order of
    /// [`crate::expr::for_each_argument`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub free_text: Vec<u32>,
    /// Applies to `with.schema`, and is empty unless the tool calls a model.
    #[serde(default, skip_serializing_if = "PropertyOrder::is_empty")]
    pub property_order: PropertyOrder,
}

/// Serialized as a step's `on_error` in FlowSpecs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorPolicy {
    #[default]
    Fail,
    Continue,
}

/// Serialized as a step's `retry` in FlowSpecs. `backoff` and `max_backoff` are in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RetrySpec {
    pub times: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backoff: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_backoff: Option<u64>,
}

impl RetrySpec {
    const DEFAULT_BACKOFF_MS: u64 = 500;
    const DEFAULT_MAX_BACKOFF_MS: u64 = 60_000;

    /// Returns the initial and the maximum retry delay.
    pub fn get_backoff_range_ms(&self) -> (u64, u64) {
        let initial_ms = self.backoff.unwrap_or(Self::DEFAULT_BACKOFF_MS);
        (initial_ms, self.max_backoff.unwrap_or(Self::DEFAULT_MAX_BACKOFF_MS.max(initial_ms)))
    }
}

/// Pins a tool reference to a contract. Serialized in a FlowSpec's `requires` and in a bundle's `lockfile.json`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolRequirement {
    #[serde(rename = "ref")]
    pub tool: Text,
    pub contract_digest: Digest,
}

/// An earlier Weir would ignore the declaration, and store the secret in clear text.
fn declares_secret(tool: &str, with: Option<&Value>) -> bool {
    with.and_then(|with| with.get("schema")).is_some_and(|schema| {
        Builtin::from_reference(tool).is_some_and(|builtin| !builtin.traits().has_free_form_input)
            && !extract_declared_fields(schema).1.is_empty()
    })
}

fn deserialize_template<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize_sorted(deserializer).map(|template| Some(template).filter(|template| !template.is_null()))
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The artifact that stores an output that exceeds the limits of a served result.
pub const OVERSIZED_RESULT_ARTIFACT_NAME: &str = "result.json";

/// Returns whether `id` is valid as a step id, an artifact name or any other id of the Flow Tool API.
pub fn is_valid_id(id: &str) -> bool {
    (1..=128).contains(&id.len())
        && !id.starts_with(['.', '-'])
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

impl InputSpec {
    pub fn default_value(&self) -> Option<&Value> {
        self.schema.get("default")
    }

    pub fn is_required(&self) -> bool {
        !self.optional && self.default_value().is_none()
    }

    /// Returns the name of the environment variable that a secret input is read from.
    pub fn to_secret_name(&self) -> Text {
        self.name.to_uppercase().replace('-', "_").into()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FlowSpecError {
    #[error("this FlowSpec has version {0}, and this Weir reads {oldest} to {newest}", oldest = SchemaVersion::OLDEST, newest = SchemaVersion::NEWEST)]
    UnsupportedVersion(String),
    #[error("this is not a FlowSpec: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("this FlowSpec was changed after it was compiled: its contents have the digest {0}")]
    DigestMismatch(Digest),
}

impl FlowSpec {
    pub fn new(
        name: Text,
        description: Option<Text>,
        inputs: Vec<InputSpec>,
        steps: Vec<StepSpec>,
        output: Option<Value>,
        requires: Vec<ToolRequirement>,
    ) -> Self {
        let schema_version = SchemaVersion::OLDEST;
        let mut spec = Self { schema_version, name, description, inputs, steps, output, requires, digest: None };
        spec.schema_version = spec.compute_required_version();
        spec.digest = Some(Digest::hash_canonical_json(&spec));
        spec
    }

    /// Returns the lowest format version that can represent this flow.
    ///
    /// The patterns are exhaustive, so that a new field does not compile until it is assigned a version here.
    pub fn compute_required_version(&self) -> SchemaVersion {
        let Self { schema_version: _, name: _, description: _, inputs, steps, output: _, requires: _, digest: _ } =
            self;
        let input_versions = inputs.iter().map(|input| {
            let InputSpec { name: _, schema: _, optional: _, secret: _ } = input;
            SchemaVersion::V1_0
        });
        let step_versions = steps.iter().map(|step| {
            let StepSpec {
                id: _,
                tool,
                with,
                when: _,
                foreach: _,
                concurrency: _,
                needs: _,
                retry: _,
                timeout: _,
                on_error: _,
                always: _,
                idempotent: _,
                artifact: _,
                handoff: _,
                free_text: _,
                property_order,
            } = step;
            if property_order.is_empty() && !declares_secret(tool, with.as_ref()) {
                SchemaVersion::V1_0
            } else {
                SchemaVersion::V1_1
            }
        });
        input_versions.chain(step_versions).fold(SchemaVersion::V1_0, SchemaVersion::max)
    }

    /// Parses and verifies a FlowSpec. The version is checked first, since a newer FlowSpec may have unknown fields.
    pub fn from_json(json: &str) -> Result<Self, FlowSpecError> {
        #[derive(Deserialize)]
        struct SchemaVersionHeader {
            schema_version: String,
        }
        let version = serde_json::from_str::<SchemaVersionHeader>(json)?.schema_version;
        if !version.parse().is_ok_and(SchemaVersion::is_supported) {
            return Err(FlowSpecError::UnsupportedVersion(version));
        }
        let mut spec: Self = serde_json::from_str(json)?;
        let expected_digest = spec.digest.take();
        let actual_digest = Digest::hash_canonical_json(&spec);
        spec.digest = Some(actual_digest);
        if expected_digest == spec.digest { Ok(spec) } else { Err(FlowSpecError::DigestMismatch(actual_digest)) }
    }

    pub fn digest(&self) -> Digest {
        self.digest.unwrap_or_default()
    }

    pub fn to_canonical_json(&self) -> String {
        to_canonical_json(self)
    }
}

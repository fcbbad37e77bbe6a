//! The contracts of the built-in tools and of MCP tools.
//!
//! Each version of a built-in's contract is a JSON file in this directory. Its digest is in every FlowSpec that uses
//! that version, so any change other than to a `description` needs a new file and a new version in `builtin.rs`.

mod builtin;
mod effects;
mod traits;

use serde::{Deserialize, Serialize};

pub use self::{
    builtin::Builtin,
    traits::{EffectNarrowingFn, Executor, ModelUsage, ToolTraits},
};
use crate::{Digest, Text, Value, expr::Expr};

/// One version of a built-in tool's interface.
#[derive(Debug)]
pub struct BuiltinContract {
    pub builtin: Builtin,
    pub version: &'static str,
    pub description: Text,
    pub input: Value,
    pub output: Value,
    /// The input fields that accept a secret; `env.*` means each value of `env`, and `json.**` a value at any depth.
    pub secrets: Vec<Text>,
    /// The upper bound of the tool's effects, which a step's `with` may narrow.
    pub effects: Vec<Text>,
    pub idempotent: bool,
    pub retries: u32,
    source: &'static str,
}

/// The serialized form of a [`BuiltinContract`].
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ContractFile {
    description: Text,
    #[serde(deserialize_with = "Value::deserialize_sorted")]
    input: Value,
    #[serde(deserialize_with = "Value::deserialize_sorted")]
    output: Value,
    #[serde(default)]
    secrets: Vec<Text>,
    #[serde(default)]
    effects: Vec<Text>,
    idempotent: bool,
    #[serde(default)]
    retries: u32,
}

#[derive(Debug, thiserror::Error)]
#[error("this FlowSpec uses `{reference}`, and this Weir has `{}` up to version {}; upgrade Weir", .builtin.name(), .builtin.newest_contract().version)]
pub struct UnknownVersionError {
    reference: Text,
    builtin: Builtin,
}

impl BuiltinContract {
    /// Parses `source`, the text of a contract file.
    pub fn parse(builtin: Builtin, version: &'static str, source: &'static str) -> serde_json::Result<Self> {
        let ContractFile { description, input, output, secrets, effects, idempotent, retries } =
            serde_json::from_str(source)?;
        Ok(Self { builtin, version, description, input, output, secrets, effects, idempotent, retries, source })
    }

    /// Finds the contract that a FlowSpec pins with `reference`. Returns `Ok(None)` if `reference` is not a built-in.
    pub fn find_pinned(reference: &str) -> Result<Option<&'static Self>, UnknownVersionError> {
        let Some(builtin) = Builtin::from_reference(reference) else { return Ok(None) };
        let version = reference.split_once('@').map(|(_, version)| version);
        match builtin.contracts().iter().find(|contract| Some(contract.version) == version) {
            Some(contract) => Ok(Some(contract)),
            None => Err(UnknownVersionError { reference: reference.into(), builtin }),
        }
    }

    /// Returns `name@version`, by which a FlowSpec references this contract.
    pub fn format_reference(&self) -> String {
        format!("{}@{}", self.builtin.name(), self.version)
    }

    pub fn compute_digest(&self) -> Digest {
        let document = Value::parse(self.source).expect("`parse` accepted the source as JSON");
        Digest::hash_canonical_json(&(self.format_reference(), strip_descriptions(&document)))
    }

    pub fn get_input_schema(&self, field: &str) -> Option<&Value> {
        self.input.get("properties")?.get(field)
    }

    pub fn has_output_field(&self, field: &str) -> bool {
        self.output.get("properties").is_some_and(|properties| properties.get(field).is_some())
    }

    /// Returns the default value of the input `field`.
    pub fn get_default(&self, field: &str) -> Option<&Value> {
        self.get_input_schema(field)?.get("default")
    }

    /// Returns the effects and the idempotency of a step whose input is `with`.
    pub fn infer_effect_profile(&self, with: &Expr) -> EffectProfile {
        match self.builtin.traits().narrow_effects.and_then(|narrow_effects| narrow_effects(self, with)) {
            Some(effects) => {
                EffectProfile { effects: effects.iter().copied().map(Text::from).collect(), is_idempotent: true }
            }
            None => EffectProfile { effects: self.effects.clone(), is_idempotent: self.idempotent },
        }
    }
}

/// The name and the version identify a contract.
impl PartialEq for BuiltinContract {
    fn eq(&self, other: &Self) -> bool {
        self.builtin == other.builtin && self.version == other.version
    }
}

/// An MCP tool's schemas. Serialized in locks and bundles.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct McpContract {
    pub server: Text,
    pub tool: Text,
    pub input_schema: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Value>,
    /// Comes from `weir.toml`. The server's own annotation is never trusted.
    pub read_only: bool,
    /// Whether the step's output has `attachments`, and `data` even with no `output_schema`. False in the pins that
    /// release 0.1.0 wrote, because the result schemas of their flows forbid those fields.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_attachments: bool,
}

impl McpContract {
    pub const REFERENCE_PREFIX: &str = "mcp:";

    pub fn compute_digest(&self) -> Digest {
        Digest::hash_canonical_json(self)
    }

    /// Returns whether `other` has the same input and output schemas, ignoring descriptions.
    pub fn has_same_schemas(&self, other: &Self) -> bool {
        let normalize_schemas =
            |tool: &Self| (strip_descriptions(&tool.input_schema), tool.output_schema.as_ref().map(strip_descriptions));
        normalize_schemas(self) == normalize_schemas(other)
    }

    pub fn derive_effect_profile(&self) -> EffectProfile {
        EffectProfile {
            effects: vec![if self.read_only { "mcp:read" } else { "mcp:write" }.into()],
            is_idempotent: self.read_only,
        }
    }
}

/// A step's side effects, and whether the step is safe to execute twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EffectProfile {
    pub effects: Vec<Text>,
    pub is_idempotent: bool,
}

fn strip_descriptions(value: &Value) -> Value {
    match value {
        Value::Object(object) => Value::object(
            object
                .iter()
                .filter(|(key, value)| !(&***key == "description" && value.as_str().is_some()))
                .map(|(key, value)| (key.clone(), strip_descriptions(value))),
        ),
        other => other.clone(),
    }
}

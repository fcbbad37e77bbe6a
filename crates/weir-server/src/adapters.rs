//! Converts tool definitions and receipts to the formats of model providers and agent frameworks.

use serde_json::{Value as Json, json};
use weir_spec::{Value, digest::to_canonical_json};

use crate::wire::{Entry, Receipt, convert_result_schema, schemas};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Format {
    Anthropic,
    Openai,
    OpenaiResponses,
    Gemini,
    Mcp,
    Native,
    Action,
    Manifest,
}

impl Format {
    /// Builds the value of a model request's `tools` field from `entries`.
    pub fn definitions<'a>(self, entries: impl IntoIterator<Item = &'a Entry>) -> Json {
        let definitions: Json = entries.into_iter().map(|entry| self.build_definition(entry)).collect();
        if self == Self::Gemini { json!([{"functionDeclarations": definitions}]) } else { definitions }
    }

    /// Does not enable any provider's strict mode, which would change the input schema that admission enforces anyway.
    pub(crate) fn build_definition(self, entry: &Entry) -> Json {
        let manifest = &entry.manifest;
        let mut tool = json!({"name": manifest.name, "description": manifest.description});
        let schema_field = match self {
            Self::Manifest => return json!(manifest),
            Self::Anthropic => "input_schema",
            Self::Gemini => "parametersJsonSchema",
            Self::Mcp | Self::Action => "inputSchema",
            Self::Openai | Self::OpenaiResponses | Self::Native => "parameters",
        };
        tool[schema_field] = manifest.input_schema.to_json();
        match self {
            Self::Openai => return json!({"type": "function", "function": tool}),
            Self::Native | Self::OpenaiResponses => tool["type"] = "function".into(),
            Self::Mcp => tool["outputSchema"] = build_output_schema(entry),
            // An action's schemas must conform to the v1 profile, which has no `pattern`.
            Self::Action => {
                tool["outputSchema"] = convert_result_schema(&Value::from_data(&build_output_schema(entry))).to_json();
            }
            _ => {}
        }
        match self {
            // If `strict` is omitted, the Responses API enables strict mode and makes every optional input required.
            Self::OpenaiResponses => tool["strict"] = false.into(),
            Self::Mcp => tool["annotations"] = build_annotations(entry),
            _ => {}
        }
        tool
    }

    /// Converts `receipt` to the result of a tool call in this format.
    pub fn reply(self, receipt: &Receipt) -> Json {
        match self {
            Self::Mcp => {
                json!({"structuredContent": receipt, "content": [{"type": "text", "text": to_canonical_json(receipt)}]})
            }
            _ => json!(receipt),
        }
    }
}

fn build_output_schema(entry: &Entry) -> Json {
    let mut result_schema = entry.manifest.result_schema.to_json();
    // `$ref` is resolved from the root schema, so `$defs` must move to the root.
    let definitions = result_schema.as_object_mut().and_then(|keywords| keywords.remove("$defs"));
    let mut schema = schemas::build_receipt_schema(result_schema);
    if let Some(definitions) = definitions {
        schema["$defs"] = definitions;
    }
    schema
}

fn build_annotations(entry: &Entry) -> Json {
    let is_local_only = entry.effects.iter().all(|effect| &**effect == "fs:read");
    json!({
        "readOnlyHint": entry.read_only,
        "destructiveHint": !entry.read_only,
        "idempotentHint": entry.read_only,
        "openWorldHint": !is_local_only,
    })
}

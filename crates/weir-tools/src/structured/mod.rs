//! Structured output: requests JSON from a model.
//!
//! Invariant: the schema sent to a provider only guides generation. The response is always validated against the
//! step's original schema.

mod strict_schema;

use weir_spec::{FailureCode, Schema, Value};

use crate::{
    error::{Result, ToolError},
    output::{self, REFINE_KEYWORD},
    settings::ProviderApiKind,
};

/// Providers require an object at the schema's root, so any other type is nested under this key.
const WRAPPER_KEY: &str = "value";

pub(crate) struct OutputSchema<'a> {
    schema: &'a Schema,
    /// The schema that is sent to the model. `None` if any JSON is accepted.
    pub model_schema: Option<Value>,
    is_wrapped: bool,
}

impl<'a> OutputSchema<'a> {
    pub(crate) fn new(schema: &'a Schema) -> Self {
        let keywords = schema
            .source()
            .as_object()
            .map(|keywords| keywords.without_field(REFINE_KEYWORD))
            .filter(|keywords| !keywords.is_empty());
        let is_wrapped =
            keywords.as_ref().is_some_and(|keywords| keywords.get("type").and_then(Value::as_str) != Some("object"));
        let model_schema = keywords.map(Value::from).map(|root| if is_wrapped { wrap_schema(&root) } else { root });
        Self { schema, model_schema, is_wrapped }
    }

    /// Returns a prompt instruction that contains the schema. Some servers compile the schema to a grammar without
    /// passing it to the model.
    pub(crate) fn to_instruction(&self) -> String {
        match &self.model_schema {
            Some(schema) => format!("Reply with only JSON that fits this schema: {schema}"),
            None => "Reply with only JSON.".into(),
        }
    }

    /// Converts the schema to the subset that `api` enforces. Returns `None` if the subset cannot express it.
    pub(crate) fn to_strict_schema(&self, api: ProviderApiKind) -> Option<Value> {
        strict_schema::convert_to_strict_schema(self.model_schema.as_ref()?, api)
    }

    /// Extracts and validates the JSON in a model's `text`. Fails if `text` also contains a different valid answer.
    pub(crate) fn parse_response(&self, text: &str) -> Result<Value> {
        let data = self.validate_response(&output::extract_json(text)?)?;
        let is_entirely_json = serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
        let is_other_answer = |value: Value| self.validate_response(&value).is_ok_and(|other| other != data);
        if !is_entirely_json && output::iter_embedded_json(text).any(is_other_answer) {
            let message = "the response is ambiguous: it contains different JSON values that are valid for the schema";
            return Err(ToolError::transient(FailureCode::InvalidReply, message));
        }
        Ok(data)
    }

    pub(crate) fn validate_response(&self, response: &Value) -> Result<Value> {
        let inner = response
            .as_object()
            .filter(|object| self.is_wrapped && object.len() == 1)
            .and_then(|object| object.get(WRAPPER_KEY));
        output::validate_output(self.schema, inner.unwrap_or(response), "the response")
    }
}

fn wrap_schema(schema: &Value) -> Value {
    Value::object([
        ("additionalProperties", false.into()),
        ("properties", Value::object([(WRAPPER_KEY, rebase_references(schema))])),
        ("required", Value::list([WRAPPER_KEY.into()])),
        ("type", "object".into()),
    ])
}

fn rebase_references(schema: &Value) -> Value {
    match schema {
        Value::List(items) => Value::list(items.iter().map(rebase_references)),
        Value::Object(object) => object
            .rebuild_with(object.iter().map(|(key, value)| {
                let pointer = value.as_str().filter(|_| &**key == "$ref").and_then(|target| target.strip_prefix('#'));
                let rebased_reference = pointer.map(|pointer| format!("#/properties/{WRAPPER_KEY}{pointer}").into());
                (key.clone(), rebased_reference.unwrap_or_else(|| rebase_references(value)))
            }))
            .into(),
        leaf => leaf.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_strict_schema(schema: &serde_json::Value, api: ProviderApiKind) -> Option<serde_json::Value> {
        OutputSchema::new(&Schema::new(Value::from_data(schema))).to_strict_schema(api).map(|schema| schema.to_json())
    }

    #[test]
    fn strict_schema_matches_each_provider_subset() {
        let schema = json!({"type": "object", "required": ["n"], "x-refine": "x => []", "properties": {
            "n": {"type": "integer", "minimum": 1},
            "tag": {"enum": ["a", "b"], "default": "a"},
        }});
        let tag = json!({"type": "string", "enum": ["a", "b"]});
        let build_object_schema = |properties, required| {
            Some(
                json!({"type": "object", "additionalProperties": false, "properties": properties, "required": required}),
            )
        };
        assert_eq!(
            build_strict_schema(&schema, ProviderApiKind::Anthropic),
            build_object_schema(json!({"n": {"type": "integer"}, "tag": tag}), json!(["n"]))
        );
        let properties = json!({"n": {"type": "integer", "minimum": 1}, "tag": {"anyOf": [tag, {"type": "null"}]}});
        assert_eq!(
            build_strict_schema(&schema, ProviderApiKind::OpenAi),
            build_object_schema(properties, json!(["n", "tag"]))
        );
    }

    #[test]
    fn non_object_root_is_wrapped_and_unwrapped() {
        let source = json!({"type": "array", "items": {"$ref": "#/$defs/word"}, "$defs": {"word": {"type": "string"}}});
        let inner = &build_strict_schema(&source, ProviderApiKind::OpenAi).unwrap()["properties"]["value"];
        assert_eq!(*inner, json!({"type": "array", "items": {"type": "string"}}));
        let schema = Schema::new(Value::from_data(&source));
        for response in [r#"{"value": ["a"]}"#, r#"["a"]"#] {
            assert_eq!(
                OutputSchema::new(&schema).validate_response(&Value::parse(response).unwrap()).unwrap().to_string(),
                r#"["a"]"#
            );
        }
    }

    #[test]
    fn a_response_with_two_different_valid_answers_is_rejected() {
        let source = json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]});
        let schema = Schema::new(Value::from_data(&source));
        let cases = [
            (r#"{"n": 1} or {"n": 2}"#, false),
            ("```json\n{\"n\": 1}\n```\né [see {this}\n[\né] {\"n\": 2}", false),
            (r#"{"n": 1}, that is, { "n": 1 }"#, true),
            (r#"{"n": 1, "previous": {"n": 2}} as in [1] and {}"#, true),
        ];
        for (text, is_accepted) in cases {
            assert_eq!(OutputSchema::new(&schema).parse_response(text).is_ok(), is_accepted, "{text}");
        }
    }

    #[test]
    fn a_long_enum_is_not_strict_for_openai() {
        for (value_count, is_strict) in [(250, true), (251, false)] {
            let values = Vec::from_iter((0..value_count).map(|index| format!("{index:070}")));
            let schema = json!({"enum": values});
            assert_eq!(build_strict_schema(&schema, ProviderApiKind::OpenAi).is_some(), is_strict);
        }
    }

    #[test]
    fn unsupported_schema_is_not_narrowed() {
        for inner in [
            json!({}),
            json!({"type": "object"}),
            json!({"type": "object", "properties": {}, "additionalProperties": {"type": "string"}}),
            json!({"type": "array", "items": {"$ref": "#"}}),
            json!({"allOf": [{"type": "string"}]}),
        ] {
            let schema = json!({"type": "object", "properties": {"x": inner}, "required": ["x"]});
            assert_eq!(
                [ProviderApiKind::Anthropic, ProviderApiKind::OpenAi].map(|api| build_strict_schema(&schema, api)),
                [None, None],
                "{inner}"
            );
        }
    }
}

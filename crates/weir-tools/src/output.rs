//! Parses and validates a tool's response to produce the output field `data`.

use weir_spec::{FailureCode, Schema, Value, schema::SchemaViolation, value::check_json_node_count};

use crate::error::{Result, ToolError};

/// The root schema keyword that contains a JavaScript refinement. It is specific to Weir, and is never sent to a model.
pub(crate) const REFINE_KEYWORD: &str = "x-refine";

/// Validates `value` against `schema` and fills in defaults. `subject` names `value` in the error message.
pub(crate) fn validate_output(schema: &Schema, value: &Value, subject: &str) -> Result<Value> {
    schema.validate_and_apply_defaults(value, "").map_err(|violations| {
        let message =
            format!("{subject} fails validation against the schema: {}", SchemaViolation::format_list(&violations));
        ToolError { rejected_data: Some(value.clone()), ..ToolError::transient(FailureCode::InvalidReply, message) }
    })
}

/// Parses and validates the output of a program or a server. The entire `text` must be JSON.
pub(crate) fn parse_and_validate_output(schema: &Schema, text: &str, subject: &str) -> Result<Value> {
    check_node_count(text, subject)?;
    let value = Value::parse(text)
        .map_err(|error| ToolError::transient(FailureCode::InvalidReply, format!("{subject} is not JSON ({error})")))?;
    validate_output(schema, &value, subject)
}

fn check_node_count(text: &str, subject: &str) -> Result<()> {
    check_json_node_count(text).map_err(|error| {
        ToolError::permanent(FailureCode::LimitExceeded, format!("{subject} exceeds a size limit: {error}"))
    })
}

/// Extracts JSON from a model's response `text`, in which it may be surrounded by a code fence or by prose.
///
/// The end of the JSON is found by parsing, not by searching for the closing fence, which a JSON string may contain.
pub(crate) fn extract_json(text: &str) -> Result<Value> {
    check_node_count(text, "the response")?;
    let parse_prefix = |text: &str| Value::parse_prefix(text).ok();
    let parse_from_first_bracket = || parse_prefix(&text[text.find(['{', '['])?..]);
    let parse_code_fence = || {
        // A fence inside a JSON string cannot start a line, since a JSON string contains no literal line break.
        let start = if text.starts_with("```") { 0 } else { text.find("\n```")? + 1 };
        let code = &text[start + 3..];
        parse_prefix(code.strip_prefix("json").unwrap_or(code))
    };
    Value::parse(text).or_else(|error| {
        parse_code_fence().or_else(parse_from_first_bracket).ok_or_else(|| {
            ToolError::transient(FailureCode::InvalidReply, format!("the response is not JSON ({error})"))
        })
    })
}

/// Iterates over the outermost JSON objects and arrays in `text`, in time that is linear in its length.
pub(crate) fn iter_embedded_json(mut text: &str) -> impl Iterator<Item = Value> {
    std::iter::from_fn(move || {
        loop {
            let candidate = &text[text.find(['{', '['])?..];
            let mut values = serde_json::Deserializer::from_str(candidate).into_iter::<serde::de::IgnoredAny>();
            match values.next()? {
                Ok(_) => {
                    let (json, suffix) = candidate.split_at(values.byte_offset());
                    text = suffix;
                    if let Ok(value) = Value::parse(json) {
                        return Some(value);
                    }
                }
                Err(error) => {
                    let preceding_lines = candidate.split_inclusive('\n').take(error.line().saturating_sub(1));
                    let error_end = preceding_lines.map(str::len).sum::<usize>() + error.column();
                    text = &candidate[candidate.floor_char_boundary(error_end.saturating_sub(1)).max(1)..];
                }
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_extracted_from_code_fences_and_prose() {
        let json = r#"{"code": "```json\n{\"inner\": 1}\n```", "other": "``` [2]"}"#;
        for template in
            ["@", "\u{feff}@\r\n", "```json\n@\n```", "See [1]:\r\n```\r\n@\r\n```\r\nDone.", "Sure! @ Enjoy."]
        {
            assert_eq!(extract_json(&template.replace('@', json)).unwrap(), Value::parse(json).unwrap(), "{template}");
        }
    }

    #[test]
    fn fragment_of_malformed_json_is_not_extracted() {
        for response in ["", "no JSON here", r#"{"outer": {"inner": 1}"#, "```json\n{\"a\": [1]\n```"] {
            assert!(extract_json(response).is_err(), "{response}");
        }
    }
}

//! Decodes the arguments that a client sent as JSON strings, as some clients do for arrays, objects and numbers.
//!
//! Invariant: a string is decoded only where its schema allows no string, so an argument that is valid never changes.

use weir_spec::{
    Value,
    schema::{InputValidator, resolve_ref},
};

/// Bounds the subschemas that are visited for one value, since references may form a cycle.
const MAX_SCHEMA_VISITS: usize = 64;

pub(super) fn decode_string_arguments(inputs: &InputValidator, arguments: &Value) -> Value {
    let Some(fields) = arguments.as_object() else { return arguments.clone() };
    fields
        .rebuild_with(fields.iter().map(|(name, value)| {
            let input = inputs.iter().find(|input| input.name == *name);
            (
                name.clone(),
                input.map_or_else(|| value.clone(), |input| decode_value(&input.schema, &input.schema, value)),
            )
        }))
        .into()
}

/// Returns the JSON in the string `value`, or `value` itself if it contains none.
pub(super) fn parse_json_string(value: &Value) -> Value {
    let parsed = value.as_str().and_then(|text| Value::parse(text).ok());
    parsed.filter(|parsed| parsed.as_str().is_none()).unwrap_or_else(|| value.clone())
}

fn decode_value(root: &Value, schema: &Value, value: &Value) -> Value {
    let find_keyword = |keyword| schema.get(keyword).or_else(|| resolve_ref(root, schema)?.get(keyword));
    match value {
        Value::Text(_) if !may_allow_string(root, schema, &mut { MAX_SCHEMA_VISITS }) => {
            let parsed = parse_json_string(value);
            if parsed.as_str().is_some() { parsed } else { decode_value(root, schema, &parsed) }
        }
        Value::List(items)
            if find_keyword("prefixItems").is_none()
                && let Some(item_schema) = find_keyword("items") =>
        {
            Value::list(items.iter().map(|item| decode_value(root, item_schema, item)))
        }
        Value::Object(fields) => fields
            .rebuild_with(fields.iter().map(|(name, field)| {
                let additional_schema =
                    find_keyword("additionalProperties").filter(|_| find_keyword("patternProperties").is_none());
                let field_schema = find_keyword("properties").and_then(|properties| properties.get(name));
                let decoded = field_schema.or(additional_schema).map(|schema| decode_value(root, schema, field));
                (name.clone(), decoded.unwrap_or_else(|| field.clone()))
            }))
            .into(),
        _ => value.clone(),
    }
}

/// Returns false only if `schema` rejects every string.
fn may_allow_string(root: &Value, schema: &Value, remaining_visits: &mut usize) -> bool {
    if *remaining_visits == 0 {
        return true;
    }
    *remaining_visits -= 1;
    let get_list = |keyword| schema.get(keyword).and_then(Value::as_list);
    let mut may_allow = |subschema: &Value| may_allow_string(root, subschema, remaining_visits);
    let is_string_type = |name: &Value| name.as_str() == Some("string");
    schema
        .get("type")
        .is_none_or(|name| is_string_type(name) || get_list("type").unwrap_or_default().iter().any(is_string_type))
        && schema.get("const").is_none_or(|constant| constant.as_str().is_some())
        && get_list("enum").is_none_or(|choices| choices.iter().any(|choice| choice.as_str().is_some()))
        && get_list("anyOf").is_none_or(|branches| branches.iter().any(&mut may_allow))
        && get_list("oneOf").is_none_or(|branches| branches.iter().any(&mut may_allow))
        && get_list("allOf").is_none_or(|branches| branches.iter().all(&mut may_allow))
        && resolve_ref(root, schema).is_none_or(may_allow)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_string_is_decoded_only_where_no_string_is_allowed() {
        let integer = json!({"type": "integer"});
        let cases = [
            (integer.clone(), json!("7"), json!(7)),
            (integer.clone(), json!("seven"), json!("seven")),
            (integer.clone(), json!("\"7\""), json!("\"7\"")),
            (json!({}), json!("7"), json!("7")),
            (json!({"additionalProperties": integer}), json!({"a": "7"}), json!({"a": 7})),
            (json!({"type": ["integer", "string"]}), json!("7"), json!("7")),
            (json!({"enum": [1, 2]}), json!("2"), json!(2)),
            (json!({"enum": [1, "2"]}), json!("2"), json!("2")),
            (json!({"anyOf": [{"type": "boolean"}, {"type": "null"}]}), json!("true"), json!(true)),
            (json!({"anyOf": [integer, {"minLength": 1}]}), json!("7"), json!("7")),
            (json!({"$ref": "#/$defs/count", "$defs": {"count": integer}}), json!("7"), json!(7)),
            (json!({"$ref": "#"}), json!("7"), json!("7")),
            (json!({"type": "array", "items": integer}), json!("[1, \"2\"]"), json!([1, 2])),
            (json!({"properties": {"a": integer}}), json!({"a": "1", "b": "2"}), json!({"a": 1, "b": "2"})),
        ];
        for (schema, argument, expected) in cases {
            let schema = Value::from_data(&schema);
            assert_eq!(decode_value(&schema, &schema, &Value::from_data(&argument)).to_json(), expected, "{schema}");
        }
    }
}

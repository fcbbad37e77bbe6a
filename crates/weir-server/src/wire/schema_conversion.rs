//! Converts a flow's schemas to the v1 profile. Keywords that the profile does not support move into descriptions.
//!
//! Invariant: the converted schema accepts every value that the original accepts, so a client never rejects a valid
//! input or result. Admission still enforces the original schema.

use std::collections::BTreeMap;

use weir_spec::{
    Text, Value,
    schema::{InputValidator, resolve_ref},
};

use super::profile::JsonTypeSet;

type KeywordMap = BTreeMap<Text, Value>;

/// Builds the schema of a caller's input. If `is_shallow` is true, each input has only its type and description.
pub(super) fn convert_input_schema(inputs: &InputValidator, is_shallow: bool) -> Value {
    let mut converter = SchemaConverter::default();
    let public_inputs = inputs.iter().filter(|input| !input.secret);
    let properties = Value::object(public_inputs.clone().map(|input| {
        let shallow_keywords =
            ["type", "description"].into_iter().filter_map(|key| Some((key, input.schema.get(key)?.clone())));
        let schema = if is_shallow { Value::object(shallow_keywords) } else { input.schema.clone() };
        (input.name.clone(), converter.convert_root(&schema))
    }));
    let required =
        Value::list(public_inputs.filter(|input| input.is_required()).map(|input| input.name.clone().into()));
    converter.finalize_schema(Value::object([
        ("properties", properties),
        ("required", required),
        ("additionalProperties", false.into()),
    ]))
}

pub(crate) fn convert_result_schema(schema: &Value) -> Value {
    let mut converter = SchemaConverter::default();
    let object_schema = schema.as_object().cloned().unwrap_or_default().with_field("type", "object".into());
    let schema = converter.convert_root(&object_schema.into());
    converter.finalize_schema(schema)
}

#[derive(Default)]
struct SchemaConverter {
    /// The converted `$ref` targets of all roots. The definition at index `i` is named `type{i}`.
    definitions: Vec<Value>,
    root: Value,
    /// For each `$ref` in the current root, the index of its target in `definitions`.
    definition_indexes: BTreeMap<String, usize>,
    pending_definitions: Vec<(usize, Value)>,
    /// Incremented whenever the conversion relaxes, or may relax, a constraint.
    relaxation_count: usize,
}

impl SchemaConverter {
    fn convert_root(&mut self, schema: &Value) -> Value {
        self.root = schema.clone();
        self.definition_indexes = BTreeMap::new();
        let converted = self.convert_schema(schema, JsonTypeSet::default());
        while let Some((index, target)) = self.pending_definitions.pop() {
            self.definitions[index] = self.convert_schema(&target, JsonTypeSet::default());
        }
        converted
    }

    fn finalize_schema(self, schema: Value) -> Value {
        let schema = schema.as_object().cloned().unwrap_or_default().with_field("type", "object".into());
        if self.definitions.is_empty() {
            return schema.into();
        }
        let definitions =
            self.definitions.into_iter().enumerate().map(|(index, target)| (format!("type{index}"), target));
        schema.with_field("$defs", Value::object(definitions)).into()
    }

    fn convert_schema(&mut self, schema: &Value, inherited: JsonTypeSet) -> Value {
        let Some(source) = schema.as_object() else { return schema.as_bool().unwrap_or(true).into() };
        let declared_types = schema
            .get("type")
            .and_then(JsonTypeSet::from_type_keyword)
            .filter(|declared_types| declared_types.is_subset_of(inherited));
        let types = declared_types.unwrap_or(inherited);
        let mut keywords = KeywordMap::new();
        let mut notes = Vec::new();
        for (keyword, keyword_value) in source.iter() {
            if keyword.starts_with('$') && &**keyword != "$ref" || &**keyword == "definitions" {
                continue;
            }
            let is_supported = types.allows_keyword(keyword) && (&**keyword != "type" || declared_types.is_some());
            match is_supported.then(|| self.convert_keyword(schema, keyword, keyword_value, types)).flatten() {
                Some((keyword, keyword_value)) => {
                    keywords.insert(keyword.into(), keyword_value);
                }
                None => {
                    self.relaxation_count += 1;
                    notes.push(format!("{keyword}: {keyword_value}"));
                }
            }
        }
        self.normalize_required_keyword(schema, &mut keywords);
        if !notes.is_empty() {
            let prefix =
                keywords.get("description").and_then(Value::as_str).map(|description| format!("{description} "));
            keywords
                .insert("description".into(), format!("{}({})", prefix.unwrap_or_default(), notes.join("; ")).into());
        }
        Value::object(keywords)
    }

    /// Returns the converted keyword and its value, or `None` if the profile cannot express the keyword `name`.
    fn convert_keyword<'a>(
        &mut self,
        schema: &Value,
        name: &'a str,
        keyword_value: &Value,
        types: JsonTypeSet,
    ) -> Option<(&'a str, Value)> {
        let initial_relaxation_count = self.relaxation_count;
        let has_keyword = |keyword| schema.get(keyword).is_some();
        let keyword_value = match name {
            // With its unsupported sibling keyword removed, each of these would constrain more values than before.
            "additionalProperties" if has_keyword("patternProperties") => return None,
            "items" if has_keyword("prefixItems") => return None,
            "additionalProperties" | "items" => self.convert_schema(keyword_value, JsonTypeSet::default()),
            "properties" => Value::object(
                keyword_value
                    .as_object()?
                    .iter()
                    .map(|(name, field)| (name.clone(), self.convert_schema(field, JsonTypeSet::default()))),
            ),
            "anyOf" | "oneOf" | "allOf" => {
                Value::list(keyword_value.as_list()?.iter().map(|branch| self.convert_schema(branch, types)))
            }
            "not" => self.convert_schema(keyword_value, types),
            "$ref" => self.convert_reference(schema)?,
            "enum" if keyword_value.as_list()?.is_empty() => return None,
            // Clients use floating-point division, and would reject 0.3 as a multiple of 0.1.
            "multipleOf" if keyword_value.as_u64().is_none() => return None,
            _ => keyword_value.clone(),
        };
        // Relaxing a schema makes its negation stricter, and can make two branches of a `oneOf` match the same value.
        match name {
            "oneOf" if self.relaxation_count > initial_relaxation_count && !has_keyword("anyOf") => {
                Some(("anyOf", keyword_value))
            }
            "oneOf" | "not" if self.relaxation_count > initial_relaxation_count => None,
            _ => Some((name, keyword_value)),
        }
    }

    fn convert_reference(&mut self, schema: &Value) -> Option<Value> {
        let target = resolve_ref(&self.root, schema)?.clone();
        let index = *self.definition_indexes.entry(schema.get("$ref")?.as_str()?.into()).or_insert_with(|| {
            self.pending_definitions.push((self.definitions.len(), target));
            self.definitions.push(Value::Null);
            self.definitions.len() - 1
        });
        self.relaxation_count += 1;
        Some(format!("#/$defs/type{index}").into())
    }

    /// Removes properties with a default from `required`, and declares every required property, as the profile demands.
    fn normalize_required_keyword(&mut self, schema: &Value, keywords: &mut KeywordMap) {
        let Some(Value::List(required)) = keywords.remove("required") else { return };
        let has_default =
            |name: &str| schema.get("properties").and_then(|properties| properties.get(name)?.get("default")).is_some();
        let names: Vec<_> = required.iter().filter_map(Value::as_str).filter(|name| !has_default(name)).collect();
        let declared = keywords.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
        let additional_properties = keywords.get("additionalProperties").cloned().unwrap_or(true.into());
        let implied = names.iter().map(|name| (Text::from(*name), additional_properties.clone()));
        let properties = implied.chain(declared.iter().map(|(name, field)| (name.clone(), field.clone())));
        keywords.insert("properties".into(), Value::object(properties));
        keywords.insert("required".into(), Value::list(names.into_iter().map(Value::from)));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};
    use weir_spec::Schema;

    use super::{super::profile::CompiledSchema, *};

    fn generate_schema(rng: &mut fastrand::Rng, depth: u32) -> Json {
        let mut schema = json!({});
        for _ in 0..rng.u32(0..4) {
            let generate_child = |rng: &mut fastrand::Rng| generate_schema(rng, depth - 1);
            let (keyword, keyword_value) = match rng.u32(0..if depth == 0 { 7 } else { 16 }) {
                0 | 1 => ("type", json!(rng.choice(["object", "array", "string", "number", "integer"]))),
                2 => ("pattern", json!("^a")),
                3 => ("multipleOf", json!(rng.choice([0.1, 2.0]))),
                4 => ("minLength", json!(2)),
                5 => ("required", json!(["a"])),
                6 => ("minimum", json!(1)),
                7 => ("not", generate_child(rng)),
                8 => (
                    rng.choice(["oneOf", "anyOf", "allOf"]).unwrap(),
                    json!([generate_child(rng), generate_child(rng)]),
                ),
                9 => ("properties", json!({"a": generate_child(rng)})),
                10 => ("patternProperties", json!({"^b": generate_child(rng)})),
                11 => ("additionalProperties", json!(false)),
                12 => ("prefixItems", json!([generate_child(rng)])),
                13 => ("items", generate_child(rng)),
                14 => ("$ref", json!("#/$defs/word")),
                _ => ("oneOf", json!([generate_child(rng), generate_child(rng)])),
            };
            schema[keyword] = keyword_value;
        }
        schema
    }

    #[test]
    fn converted_schema_conforms_to_the_profile_and_accepts_all_originally_valid_values() {
        let samples = json!(["a", "ab", "bb", 0, 0.3, 4, null, [], ["a", 4], [4, "a"], {}, {"a": "ab"}, {"b": 4}]);
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..400 {
            let source = Value::from_data(&json!({
                "properties": {"x": generate_schema(&mut rng, 3)},
                "$defs": {"word": {"type": "string", "pattern": "^a"}},
            }));
            let converted = convert_result_schema(&source);
            let compiled =
                CompiledSchema::new(&converted).unwrap_or_else(|error| panic!("{error}\n{source}\n{converted}"));
            let original = Schema::new(source.clone());
            for sample in samples.as_array().unwrap() {
                let value = Value::from_data(&json!({"x": sample}));
                let is_wrongly_rejected = original.validate(&value, "").is_ok() && compiled.validate(&value).is_err();
                assert!(!is_wrongly_rejected, "{value}\n{source}\n{converted}");
            }
        }
    }

    #[test]
    fn unsupported_keywords_are_appended_to_the_description() {
        let tag = json!({"type": "string", "description": "The tag.", "pattern": "^v", "default": "v1"});
        let converted =
            convert_result_schema(&Value::from_data(&json!({"properties": {"tag": tag}, "required": ["tag"]})));
        let tag = json!({"type": "string", "description": r#"The tag. (default: "v1"; pattern: "^v")"#});
        assert_eq!(converted.to_json(), json!({"type": "object", "properties": {"tag": tag}, "required": []}));
    }
}

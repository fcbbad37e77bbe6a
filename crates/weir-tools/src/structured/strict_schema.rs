//! Converts a JSON Schema to the subset that a provider's structured output accepts.
//!
//! Constraints outside the subset are omitted, which only widens the schema. The conversion returns `None` for a type
//! that the subset cannot express, such as a map or a recursive type.

use weir_spec::{
    Object, Value,
    schema::{allows_null, requires_property, resolve_ref},
};

use crate::{
    limits::{MAX_STRICT_SCHEMA_DEPTH, MAX_STRICT_SCHEMA_NODES},
    settings::ProviderApiKind,
};

const MAX_ANTHROPIC_OPTIONAL_FIELDS: usize = 24;
const MAX_ANTHROPIC_UNIONS: usize = 16;
const MAX_ENUM_VALUES: usize = 1_000;
/// OpenAI limits the total length of an enum's strings if it has more values than this.
const MAX_OPENAI_SMALL_ENUM_VALUES: usize = 250;
const MAX_OPENAI_LARGE_ENUM_CHARS: usize = 15_000;
/// llama.cpp generates one grammar rule for each item that an array's length bound allows.
const MAX_ARRAY_LENGTH_BOUND: u64 = 100;

pub(super) fn convert_to_strict_schema(root: &Value, api: ProviderApiKind) -> Option<Value> {
    let mut converter =
        StrictSchemaConverter { root, api, node_count: 0, optional_count: 0, union_count: 0, enum_value_count: 0 };
    let converted = converter.convert_schema(root, 0, false)?;
    let exceeds_anthropic_limits =
        converter.optional_count > MAX_ANTHROPIC_OPTIONAL_FIELDS || converter.union_count > MAX_ANTHROPIC_UNIONS;
    let is_within_limits = converter.enum_value_count <= MAX_ENUM_VALUES
        && !(api == ProviderApiKind::Anthropic && exceeds_anthropic_limits);
    (is_within_limits && converted.get("type") == Some(&"object".into())).then_some(converted)
}

struct StrictSchemaConverter<'a> {
    root: &'a Value,
    api: ProviderApiKind,
    node_count: usize,
    optional_count: usize,
    union_count: usize,
    enum_value_count: usize,
}

impl StrictSchemaConverter<'_> {
    fn convert_schema(&mut self, source_schema: &Value, depth: usize, in_union: bool) -> Option<Value> {
        self.node_count += 1;
        let schema = resolve_ref(self.root, source_schema).unwrap_or(source_schema);
        let is_unsupported =
            ["$ref", "allOf", "patternProperties", "prefixItems"].iter().any(|key| schema.get(key).is_some());
        if is_unsupported || depth > MAX_STRICT_SCHEMA_DEPTH || self.node_count > MAX_STRICT_SCHEMA_NODES {
            return None;
        }
        let enum_values = schema.get("enum").and_then(Value::as_list).or(schema.get("const").map(std::slice::from_ref));
        let mut converted = if let Some(enum_values) = enum_values {
            self.convert_enum(enum_values)?
        } else if let Some(arms) = schema.get("anyOf").or(schema.get("oneOf")).and_then(Value::as_list) {
            if schema.get("properties").is_some() {
                return None;
            }
            let arms = arms.iter().map(|arm| self.convert_schema(arm, depth + 1, true)).collect::<Option<_>>()?;
            self.build_union(arms)
        } else {
            let types = schema.get("type")?;
            let types = types.as_list().unwrap_or(std::slice::from_ref(types));
            let arms = types
                .iter()
                .map(|type_name| self.convert_typed_schema(schema, type_name.as_str()?, depth, in_union))
                .collect::<Option<_>>()?;
            self.build_union(arms)
        };
        if let Some(description) = source_schema.get("description").or(schema.get("description")) {
            converted = converted.with_value_at(&["description"], description.clone());
        }
        Some(converted)
    }

    fn build_union(&mut self, mut arms: Vec<Value>) -> Value {
        if arms.len() == 1 {
            return arms.remove(0);
        }
        self.union_count += 1;
        Value::object([("anyOf", arms.into())])
    }

    fn convert_enum(&mut self, enum_values: &[Value]) -> Option<Value> {
        self.enum_value_count += enum_values.len();
        let char_count: usize = enum_values.iter().filter_map(Value::as_str).map(|text| text.chars().count()).sum();
        if self.api == ProviderApiKind::OpenAi
            && enum_values.len() > MAX_OPENAI_SMALL_ENUM_VALUES
            && char_count > MAX_OPENAI_LARGE_ENUM_CHARS
        {
            return None;
        }
        let mut by_type = std::collections::BTreeMap::<_, Vec<_>>::new();
        for value in enum_values {
            let type_name = match value {
                Value::Null => "null",
                Value::Bool(_) => "boolean",
                Value::Number(_) => "number",
                Value::Text(_) => "string",
                _ => return None,
            };
            by_type.entry(type_name).or_default().push(value.clone());
        }
        Some(
            self.build_union(
                by_type
                    .into_iter()
                    .map(|(type_name, values)| {
                        Value::object([("type", type_name.into()), ("enum", Value::List(values.into()))])
                    })
                    .collect(),
            ),
        )
    }

    fn convert_typed_schema(&mut self, schema: &Value, type_name: &str, depth: usize, in_union: bool) -> Option<Value> {
        let mut keywords = vec![("type", Value::from(type_name))];
        let mut copy_keyword_if = |keyword: &'static str, predicate: &dyn Fn(&Value) -> bool| {
            if let Some(value) = schema.get(keyword).filter(|value| predicate(value)) {
                keywords.push((keyword, value.clone()));
            }
        };
        let is_at_most = |max| move |bound: &Value| bound.as_u64().is_some_and(|bound| bound <= max);
        match (type_name, self.api) {
            ("string", _) => copy_keyword_if("format", &|format| {
                matches!(format.as_str(), Some("date" | "date-time" | "time" | "uuid"))
            }),
            ("integer" | "number", ProviderApiKind::OpenAi | ProviderApiKind::Ollama) => {
                for keyword in ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"] {
                    copy_keyword_if(keyword, &|_| true);
                }
            }
            ("array", ProviderApiKind::OpenAi | ProviderApiKind::Ollama) => {
                for keyword in ["minItems", "maxItems"] {
                    copy_keyword_if(keyword, &is_at_most(MAX_ARRAY_LENGTH_BOUND));
                }
            }
            ("array", ProviderApiKind::Anthropic) => copy_keyword_if("minItems", &is_at_most(1)),
            ("object", _) => return self.convert_object(schema, depth, in_union),
            _ => {}
        }
        if type_name == "array" {
            keywords.push(("items", self.convert_schema(schema.get("items")?, depth + 1, in_union)?));
        }
        Some(Value::object(keywords))
    }

    fn convert_object(&mut self, schema: &Value, depth: usize, in_union: bool) -> Option<Value> {
        let source_properties = schema.get("properties")?.as_object()?;
        let allows_additional_properties =
            schema.get("additionalProperties").is_some_and(|additional| *additional != Value::Bool(false));
        let mut required_names = schema.get("required").and_then(Value::as_list).unwrap_or_default().iter();
        if allows_additional_properties
            || required_names.any(|name| name.as_str().and_then(|name| source_properties.get(name)).is_none())
        {
            return None;
        }
        let mut properties = Vec::new();
        let mut required = Vec::new();
        for (name, property) in source_properties.iter() {
            let mut converted = self.convert_schema(property, depth + 1, in_union)?;
            match (requires_property(schema, name), self.api) {
                (true, _) => required.push(Value::from(name.clone())),
                (false, ProviderApiKind::Anthropic) => self.optional_count += 1,
                // OpenAI requires every property, so null represents an omitted one. Validation removes that null,
                // except inside a union, where the arm that the response matches is unknown.
                (false, ProviderApiKind::OpenAi | ProviderApiKind::Ollama) => {
                    if !allows_null(property) {
                        let arms = Value::list([converted, Value::object([("type", "null".into())])]);
                        converted = (!in_union).then(|| Value::object([("anyOf", arms)]))?;
                    }
                    required.push(name.clone().into());
                }
            }
            properties.push((name.clone(), converted));
        }
        Some(Value::object([
            ("additionalProperties", false.into()),
            ("properties", Object::from_ordered(properties).into()),
            ("required", required.into()),
            ("type", "object".into()),
        ]))
    }
}

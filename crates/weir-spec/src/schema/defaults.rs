//! Applies a schema's defaults to a value, and removes the nulls that represent omitted fields.
//!
//! Invariant: this module visits every subschema from which the compiler infers a field's type, because the compiler
//! types a field that has a default as always present.

use std::{ptr, sync::Arc};

use super::{allows_null, requires_property, resolve_ref};
use crate::{Object, Text, Value, limits, value::try_map_items};

/// The result shares the unchanged parts of `value`. Returns `None` if the other parts exceed `MAX_PARSED_NODES`.
pub(super) fn apply_defaults(schema: &Value, value: &Value) -> Option<Value> {
    DefaultApplier { root: schema, default_stack: Vec::new(), created_node_count: 0 }.apply_to_value(schema, value)
}

struct DefaultApplier<'a> {
    root: &'a Value,
    /// The defaults that are currently being expanded. Without this check, a recursive schema would never terminate.
    default_stack: Vec<&'a Value>,
    created_node_count: usize,
}

fn get_keyword_list<'a>(schema: &'a Value, keyword: &str) -> &'a [Value] {
    schema.get(keyword).and_then(Value::as_list).unwrap_or_default()
}

fn iter_properties(schema: &Value) -> impl Iterator<Item = (&Text, &Value)> {
    schema.get("properties").and_then(Value::as_object).into_iter().flat_map(Object::iter)
}

impl<'a> DefaultApplier<'a> {
    fn apply_to_value(&mut self, schema: &'a Value, value: &Value) -> Option<Value> {
        let mut value = value.clone();
        if !matches!(value, Value::List(_) | Value::Object(_)) {
            return Some(value);
        }
        // A worklist of the distinct subschemas that apply to `value`.
        let mut schemas = vec![schema];
        let mut next_index = 0;
        while let Some(&schema) = schemas.get(next_index) {
            value = match &value {
                Value::Object(object) => self.apply_to_fields(schema, object)?,
                Value::List(items) => self.apply_to_items(schema, items)?,
                _ => value,
            };
            let branches =
                ["anyOf", "oneOf"].map(|keyword| self.find_matching_branch(get_keyword_list(schema, keyword), &value));
            for subschema in resolve_ref(self.root, schema)
                .into_iter()
                .chain(get_keyword_list(schema, "allOf"))
                .chain(branches.into_iter().flatten())
            {
                if !schemas.iter().any(|queued| ptr::eq(*queued, subschema)) {
                    schemas.push(subschema);
                }
            }
            next_index += 1;
        }
        Some(value)
    }

    fn apply_to_items(&mut self, schema: &'a Value, items: &Arc<[Value]>) -> Option<Value> {
        let prefix_schemas = get_keyword_list(schema, "prefixItems");
        let items_schema = schema.get("items");
        let filled_items = try_map_items(items, |index, item| match prefix_schemas.get(index).or(items_schema) {
            Some(item_schema) => self.apply_to_value(item_schema, item).ok_or(()),
            None => Ok(item.clone()),
        });
        filled_items.ok().map(Value::List)
    }

    fn apply_to_fields(&mut self, schema: &'a Value, object: &Object) -> Option<Value> {
        let additional_schema =
            schema.get("additionalProperties").filter(|_| schema.get("patternProperties").is_none());
        let mut fields = Vec::with_capacity(object.len());
        let is_omitted = |name: &str, value: &Value, property: &Value| {
            value.is_null() && !requires_property(schema, name) && !allows_null(property)
        };
        for (name, value) in object.iter() {
            match (schema.get("properties").and_then(|properties| properties.get(name)), additional_schema) {
                (Some(property), _) if is_omitted(name, value, property) => {}
                (Some(property), _) | (None, Some(property)) => {
                    fields.push((name.clone(), self.apply_to_value(property, value)?))
                }
                (None, None) => fields.push((name.clone(), value.clone())),
            }
        }
        for (name, property) in iter_properties(schema) {
            if let Some(default) = property.get("default")
                && object.get(name).is_none_or(|value| is_omitted(name, value, property))
                && !self.default_stack.iter().any(|active| ptr::eq(*active, default))
            {
                self.default_stack.push(default);
                fields.push((name.clone(), self.apply_to_value(property, default)?));
                self.default_stack.pop();
            }
        }
        if object.has_identical_fields(&fields) {
            return Some(object.clone().into());
        }
        self.created_node_count += 1 + fields.len();
        (self.created_node_count <= limits::MAX_PARSED_NODES).then(|| object.rebuild_with(fields).into())
    }

    /// Returns the first of `branches` that shallowly matches `value`. Full validation happens afterwards.
    fn find_matching_branch(&self, branches: &'a [Value], value: &Value) -> Option<&'a Value> {
        branches.iter().find(|branch| {
            let branch = resolve_ref(self.root, branch).unwrap_or(branch);
            matches_type_keywords(branch, value)
                && value.as_object().is_none_or(|object| matches_property_keywords(branch, object))
        })
    }
}

/// Returns whether `value` matches the `type`, `const` and `enum` of `schema`. Other keywords are ignored.
fn matches_type_keywords(schema: &Value, value: &Value) -> bool {
    let matches_type = |name: &Value| {
        matches!(
            (name.as_str(), value),
            (Some("null"), Value::Null)
                | (Some("boolean"), Value::Bool(_))
                | (Some("number" | "integer"), Value::Number(_))
                | (Some("string"), Value::Text(_))
                | (Some("array"), Value::List(_))
                | (Some("object"), Value::Object(_))
        )
    };
    *schema != Value::Bool(false)
        && schema
            .get("type")
            .is_none_or(|names| matches_type(names) || get_keyword_list(schema, "type").iter().any(matches_type))
        && schema.get("const").is_none_or(|constant| constant == value)
        && (schema.get("enum").is_none() || get_keyword_list(schema, "enum").contains(value))
}

fn matches_property_keywords(schema: &Value, object: &Object) -> bool {
    let get_property = |name: &str| schema.get("properties")?.get(name);
    let is_present = |name: &str| {
        object.get(name).is_some() || get_property(name).is_some_and(|property| property.get("default").is_some())
    };
    let is_allowed = |(name, value): (&Text, &Value)| match get_property(name) {
        Some(property) => {
            matches_type_keywords(property, value) || (value.is_null() && !requires_property(schema, name))
        }
        None => {
            schema.get("patternProperties").is_some()
                || schema
                    .get("additionalProperties")
                    .is_none_or(|additional_schema| matches_type_keywords(additional_schema, value))
        }
    };
    get_keyword_list(schema, "required").iter().filter_map(Value::as_str).all(is_present)
        && object.iter().all(is_allowed)
}

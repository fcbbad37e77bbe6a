//! The order in which a schema's properties were written, which is the order in which a model generates them.
//!
//! A FlowSpec is canonical JSON, whose keys are sorted, so the order is a separate field of the step.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Object, Text, Value};

/// Maps the JSON Pointer of each unsorted `properties` in a schema to its names. Serialized in FlowSpecs since 1.1.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PropertyOrder(BTreeMap<String, Vec<Text>>);

/// Appends `key` to the JSON Pointer `pointer`.
pub fn extend_pointer(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}

impl PropertyOrder {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Records the order of the keys of the object at `pointer`, unless `names` is sorted.
    pub fn record_names(&mut self, pointer: String, names: Vec<Text>) {
        if !names.is_sorted() {
            self.0.insert(pointer, names);
        }
    }

    /// Returns a copy of `schema` whose properties are in the recorded order.
    pub fn apply_to_schema(&self, schema: &Value) -> Value {
        if self.is_empty() { schema.clone() } else { self.apply_at_pointer(schema, "") }
    }

    fn apply_at_pointer(&self, value: &Value, pointer: &str) -> Value {
        let apply_to_child = |key: &str, child| self.apply_at_pointer(child, &extend_pointer(pointer, key));
        match value {
            Value::List(items) => {
                Value::list(items.iter().enumerate().map(|(index, item)| apply_to_child(&index.to_string(), item)))
            }
            Value::Object(object) => {
                let names = self.0.get(pointer).into_iter().flatten();
                // A duplicate key keeps its first position, so these entries only reserve positions.
                let positions = names.filter(|name| object.get(name).is_some()).map(|name| (name.clone(), Value::Null));
                let fields = object.iter().map(|(key, field)| (key.clone(), apply_to_child(key, field)));
                Object::from_ordered(positions.chain(fields).collect()).into()
            }
            _ => value.clone(),
        }
    }
}

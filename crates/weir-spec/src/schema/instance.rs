//! Lets `jsonschema` validate a [`Value`] in place. A `serde_json::Value` copy can be 100 times the size of its text.

use std::{borrow::Cow, cell::Cell};

use foldhash::HashSet;
use jsonschema::{
    JsonType,
    json::{self, NodeIdentity},
};
use serde_json::Value as Json;

use crate::{Object, Value, value::Number};

/// A larger value is not quoted in an error message.
pub(super) const MAX_QUOTED_VALUE_BYTES: usize = 60;

/// Bounds the errors of one validation. `jsonschema` collects all of them, in every `anyOf` branch, before it returns
/// the first. So once the budget is exhausted, lists and objects iterate as if they had no more elements.
pub(super) struct ErrorBudget(Cell<usize>);

impl ErrorBudget {
    pub(super) fn new(max_error_count: usize) -> Self {
        Self(max_error_count.into())
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.0.get() == 0
    }
}

pub(super) struct ValueRepresentation;

/// A value, a list or an object that is being validated.
pub(super) struct Instance<'a, T: ?Sized = Value> {
    value: &'a T,
    error_budget: Option<&'a ErrorBudget>,
}

impl<T: ?Sized> Clone for Instance<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Instance<'_, T> {}

impl<'a, T: ?Sized> Instance<'a, T> {
    pub(super) fn new(value: &'a T, error_budget: Option<&'a ErrorBudget>) -> Self {
        Self { value, error_budget }
    }

    fn wrap_child<U: ?Sized>(self, value: &'a U) -> Instance<'a, U> {
        Instance { value, error_budget: self.error_budget }
    }

    fn has_error_budget(self) -> bool {
        !self.error_budget.is_some_and(ErrorBudget::is_exhausted)
    }
}

impl json::Json for ValueRepresentation {
    type Node<'a> = Instance<'a>;
    type PreparedKey = String;
    type StringBuffer = ();

    // This equals `serde_json`'s, because it determines the order of errors.
    const KEYS_PER_LOOKUP: usize = 2;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.into()
    }

    fn with_string_node<T>((): &mut (), string: &str, visit: impl FnOnce(Instance<'_>) -> T) -> T {
        visit(Instance::new(&string.into(), None))
    }
}

impl<'a> json::Node<'a, ValueRepresentation> for Instance<'a> {
    type Object = Instance<'a, Object>;
    type Array = Instance<'a, [Value]>;
    type Number = &'a Number;

    fn as_object(&self) -> Option<Self::Object> {
        self.value.as_object().map(|object| self.wrap_child(object))
    }

    fn as_array(&self) -> Option<Self::Array> {
        self.value.as_list().map(|items| self.wrap_child(items))
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        match self.value {
            Value::Secret(_) => self.value.to_json().as_str().map(|text| text.to_owned().into()),
            value => value.as_str().map(Cow::Borrowed),
        }
    }

    fn as_number(&self) -> Option<&'a Number> {
        self.value.as_number()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.value.as_bool()
    }

    fn is_null(&self) -> bool {
        self.value.is_null()
    }

    fn json_type(&self) -> JsonType {
        match self.value {
            Value::Null => JsonType::Null,
            Value::Bool(_) => JsonType::Boolean,
            Value::Number(_) => JsonType::Number,
            Value::Text(_) | Value::Secret(_) => JsonType::String,
            Value::List(_) => JsonType::Array,
            Value::Object(_) => JsonType::Object,
            Value::Blob(_) => panic!("blobs are loaded before a value is validated"),
        }
    }

    fn equals_value(&self, expected: &Json) -> bool {
        match (self.value, expected) {
            (Value::List(items), Json::Array(expected)) => {
                items.len() == expected.len()
                    && items.iter().zip(expected).all(|(item, expected)| self.wrap_child(item).equals_value(expected))
            }
            (Value::Object(object), Json::Object(expected)) => {
                object.len() == expected.len()
                    && expected.iter().all(|(key, expected)| {
                        object.get(key).is_some_and(|field| self.wrap_child(field).equals_value(expected))
                    })
            }
            (Value::List(_) | Value::Object(_), _) => false,
            (Value::Text(text), _) => expected.as_str() == Some(text),
            (Value::Number(_), _) if self.value.is_long_number() => *self.value == Value::from_data(expected),
            (scalar, _) => json::cmp::equal(&scalar.to_json(), expected),
        }
    }

    /// Called once for each error. A value that is too large to quote is replaced by a string that is too.
    fn to_value(&self) -> Cow<'a, Json> {
        if let Some(ErrorBudget(remaining_count)) = self.error_budget {
            remaining_count.update(|count| count.saturating_sub(1));
        }
        let mut min_bytes = 0;
        let is_large = self.value.contains_value(&mut |value| {
            min_bytes += 1 + match value {
                Value::Text(text) => text.len(),
                // The copy would be rounded, and so could appear to be valid.
                _ if value.is_long_number() => MAX_QUOTED_VALUE_BYTES,
                Value::Object(object) => object.iter().take(MAX_QUOTED_VALUE_BYTES).map(|(key, _)| key.len()).sum(),
                _ => 0,
            };
            min_bytes > MAX_QUOTED_VALUE_BYTES
        });
        Cow::Owned(if is_large { ".".repeat(MAX_QUOTED_VALUE_BYTES).into() } else { self.value.to_json() })
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Some(NodeIdentity::new(std::ptr::from_ref(self.value).addr()))
    }
}

impl<'a> json::Object<'a, ValueRepresentation> for Instance<'a, Object> {
    type Node = Instance<'a>;
    type MemberName = &'a str;
    type MembersIter = Children<'a, Object>;

    fn len(&self) -> usize {
        self.value.len()
    }

    fn get(&self, key: &String) -> Option<Instance<'a>> {
        self.value.get(key).map(|field| self.wrap_child(field))
    }

    fn members(&self) -> Self::MembersIter {
        Children { parent: *self, indices: 0.. }
    }
}

impl<'a> json::Array<'a, ValueRepresentation> for Instance<'a, [Value]> {
    type Node = Instance<'a>;
    type ElementsIter = Children<'a, [Value]>;

    fn len(&self) -> usize {
        self.value.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        Children { parent: *self, indices: 0.. }
    }

    fn is_unique(&self) -> bool {
        let mut seen_items = HashSet::default();
        self.value.iter().all(|item| seen_items.insert(item))
    }
}

pub(super) struct Children<'a, T: ?Sized> {
    parent: Instance<'a, T>,
    indices: std::ops::RangeFrom<usize>,
}

impl<T: ?Sized> Children<'_, T> {
    fn next_index(&mut self) -> Option<usize> {
        self.indices.next().filter(|_| self.parent.has_error_budget())
    }
}

impl<'a> Iterator for Children<'a, [Value]> {
    type Item = Instance<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        let item = self.parent.value.get(self.next_index()?)?;
        Some(self.parent.wrap_child(item))
    }
}

impl<'a> Iterator for Children<'a, Object> {
    type Item = (&'a str, Instance<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let (key, field) = self.parent.value.as_slice().get(self.next_index()?)?;
        Some((key, self.parent.wrap_child(field)))
    }
}

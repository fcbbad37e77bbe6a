//! Reference-counted JSON values, extended with references to secrets and blobs.
//!
//! Invariant: equal JSON documents are equal `Value`s, whatever their key order and however they write a number.

mod blob;
mod json;
mod json_text;
mod number;
mod object;
mod size;

use std::{convert::Infallible, sync::Arc};

pub use blob::{Blob, BlobAccess, BlobKind};
pub use json::StoredValue;
pub use json_text::{check_json_node_count, count_json_nodes, fits_as_compact_json};
pub use number::{MAX_EXACT_INTEGER, Number};
pub use object::Object;
pub use size::SizeLimitError;

pub type Text = Arc<str>;

/// Serialized as plain JSON, in FlowSpecs and on the wire. [`StoredValue`] also preserves blobs and secrets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    Text(Text),
    List(Arc<[Value]>),
    Object(Object),
    Blob(Arc<Blob>),
    /// The name of a secret, or an [`EncryptedSecret`](crate::secret_fields::EncryptedSecret). Plain JSON never parses
    /// to this variant, so data cannot request a secret.
    Secret(Text),
}

const _: () = assert!(size_of::<Value>() <= 24, "the memory limits assume this size");

/// Applies `transform` to the index and value of each item. Allocates only if that changes an item.
pub fn try_map_items<E>(
    items: &Arc<[Value]>,
    mut transform: impl FnMut(usize, &Value) -> Result<Value, E>,
) -> Result<Arc<[Value]>, E> {
    let mut mapped_items = items.clone();
    for (index, item) in items.iter().enumerate() {
        let mapped_item = transform(index, item)?;
        if !mapped_item.is_identical(item) {
            Arc::make_mut(&mut mapped_items)[index] = mapped_item;
        }
    }
    Ok(mapped_items)
}

impl Value {
    /// Sorts `fields` by key. To keep the order of a run's data, use [`Object::rebuild_with`] or [`Object::from_ordered`].
    pub fn object<K: Into<Text>>(fields: impl IntoIterator<Item = (K, Value)>) -> Self {
        Self::Object(fields.into_iter().collect())
    }

    pub fn empty_object() -> Self {
        Self::Object(Object::default())
    }

    pub fn list(items: impl IntoIterator<Item = Value>) -> Self {
        Self::List(items.into_iter().collect())
    }

    /// Returns `None` for infinities and NaN, which JSON cannot represent.
    pub fn number(number: f64) -> Option<Self> {
        Number::from_f64(number).map(Self::Number)
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.as_object()?.get(key)
    }

    /// Returns a copy with `value` at `path`. A parent that is missing or is not an object becomes an object.
    pub fn with_value_at(&self, path: &[&str], value: Value) -> Self {
        let [key, suffix @ ..] = path else { return value };
        let field = self.get(key).unwrap_or(&Self::Null).with_value_at(suffix, value);
        self.as_object().cloned().unwrap_or_default().with_field(key, field).into()
    }

    pub fn as_object(&self) -> Option<&Object> {
        if let Self::Object(object) = self { Some(object) } else { None }
    }

    pub fn as_list(&self) -> Option<&[Value]> {
        if let Self::List(items) = self { Some(items) } else { None }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(value) = self { Some(*value) } else { None }
    }

    pub fn as_number(&self) -> Option<&Number> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }

    pub fn as_i64(&self) -> Option<i64> {
        self.as_number()?.as_i64()
    }

    pub fn as_u64(&self) -> Option<u64> {
        self.as_number()?.as_u64()
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Like `==`, but compares strings, lists and objects by address.
    fn is_identical(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Text(a), Self::Text(b)) => Arc::ptr_eq(a, b),
            (Self::List(a), Self::List(b)) => Arc::ptr_eq(a, b),
            (Self::Object(a), Self::Object(b)) => std::ptr::eq(a.as_slice(), b.as_slice()),
            // A long integer can equal the double that replaces it.
            (Self::Number(a), Self::Number(b)) => a.as_long_literal() == b.as_long_literal() && a == b,
            _ => self == other,
        }
    }

    /// Returns whether the value is a number whose integer part a double would round.
    pub fn is_inexact_integer(&self) -> bool {
        self.as_number().is_some_and(Number::has_inexact_integer_part)
    }

    /// Returns whether the value is a number that is neither a 64-bit integer nor a double.
    pub fn is_long_number(&self) -> bool {
        self.as_number().and_then(Number::as_long_literal).is_some()
    }

    /// Returns whether the value is a number from which [`Self::to_json`] would drop a significant digit.
    pub fn is_rounded_by_to_json(&self) -> bool {
        self.is_long_number() && self.as_number().is_some_and(Number::is_rounded_by_double)
    }

    /// Returns a copy in which the keys of every object are sorted.
    pub fn to_sorted(&self) -> Self {
        match self {
            Self::List(items) => Self::list(items.iter().map(Self::to_sorted)),
            Self::Object(object) => Self::object(object.iter().map(|(key, field)| (key.clone(), field.to_sorted()))),
            _ => self.clone(),
        }
    }

    /// Returns a copy with sorted keys, and with each long number rounded to a double. A FlowSpec and a journal of format 1
    /// contain only such values.
    pub fn to_sorted_and_rounded(&self) -> Self {
        let round_leaf =
            |leaf: &Self| leaf.as_number().map_or_else(|| leaf.clone(), |number| number.round_to_native().into());
        let Ok(rounded) = self.to_sorted().try_map_leaves(&mut |leaf| Ok::<_, Infallible>(round_leaf(leaf)));
        rounded
    }

    /// Converts a string, number or boolean to its interpolated form. Returns `None` for other types.
    pub fn to_text(&self) -> Option<Text> {
        Some(match self {
            Self::Text(text) => text.clone(),
            Self::Bool(value) => value.to_string().into(),
            Self::Number(number) => number.to_string().into(),
            _ => return None,
        })
    }

    /// Returns the name of the value's type, for error messages.
    pub fn describe_type(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "a boolean",
            Self::Number(_) => "a number",
            Self::Text(_) => "a string",
            Self::List(_) => "a list",
            Self::Object(_) => "an object",
            Self::Blob(_) => "a blob",
            Self::Secret(_) => "a secret",
        }
    }

    /// Returns whether `predicate` is true for this value or any nested value. Blobs are not loaded.
    pub fn contains_value(&self, predicate: &mut impl FnMut(&Value) -> bool) -> bool {
        predicate(self)
            || match self {
                Self::List(items) => items.iter().any(|item| item.contains_value(predicate)),
                Self::Object(object) => object.iter().any(|(_, value)| value.contains_value(predicate)),
                _ => false,
            }
    }

    /// Returns the first value that satisfies `predicate`, with its path, such as `items[0].name`.
    pub fn find_value(&self, predicate: &impl Fn(&Value) -> bool) -> Option<(String, &Value)> {
        fn find<'a>(value: &'a Value, predicate: &impl Fn(&Value) -> bool) -> Option<(String, &'a Value)> {
            match value {
                _ if predicate(value) => Some((String::new(), value)),
                Value::List(items) => items.iter().enumerate().find_map(|(index, item)| {
                    find(item, predicate).map(|(path, found)| (format!("[{index}]{path}"), found))
                }),
                Value::Object(object) => object.iter().find_map(|(key, field)| {
                    find(field, predicate).map(|(path, found)| (format!(".{key}{path}"), found))
                }),
                _ => None,
            }
        }
        find(self, predicate).map(|(path, found)| (path.trim_start_matches('.').into(), found))
    }

    /// Returns a copy with `transform` applied to each value that is not a list or an object. The copy shares
    /// the unchanged parts.
    pub fn try_map_leaves<E>(&self, transform: &mut impl FnMut(&Value) -> Result<Value, E>) -> Result<Value, E> {
        Ok(match self {
            Self::List(items) => Self::List(try_map_items(items, |_, item| item.try_map_leaves(transform))?),
            Self::Object(object) => Self::Object(object.try_map(|value| value.try_map_leaves(transform))?),
            leaf => transform(leaf)?,
        })
    }
}

macro_rules! impl_from_for_value {
    ($($variant:ident: $($from:ty),*;)*) => {
        $($(impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        })*)*
    };
}

impl_from_for_value! {
    Bool: bool;
    Number: Number, i32, i64, u16, u32, u64, usize;
    Text: &str, String, Text;
    List: Vec<Value>;
    Object: Object;
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

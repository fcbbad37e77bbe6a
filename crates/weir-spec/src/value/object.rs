//! Objects, whose keys have an order that `==` and hashing ignore.
//!
//! An object that is parsed from JSON keeps the order of its text. An object that Weir builds is sorted by key.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use super::{Text, Value};

type Field = (Text, Value);

/// Up to this many fields, a linear search is as fast as an index.
const MAX_UNINDEXED_FIELDS: usize = 16;

#[derive(Clone, Debug)]
pub struct Object(Fields);

#[derive(Clone, Debug)]
enum Fields {
    Unindexed(Arc<[Field]>),
    Indexed(Arc<IndexedFields>),
}

#[derive(Clone, Debug)]
struct IndexedFields {
    fields: Box<[Field]>,
    /// The indexes of `fields`, sorted by key.
    sorted_indexes: Box<[u32]>,
}

impl Object {
    /// Keeps the order of `fields`. Like `JSON.parse`, gives a duplicate key its first position and its last value.
    pub fn from_ordered(mut fields: Vec<Field>) -> Self {
        if fields.len() <= MAX_UNINDEXED_FIELDS {
            let mut index = 1;
            while index < fields.len() {
                match fields[..index].iter().position(|(key, _)| *key == fields[index].0) {
                    Some(first_index) => fields[first_index].1 = fields.remove(index).1,
                    None => index += 1,
                }
            }
            return Self(Fields::Unindexed(fields.into()));
        }
        let mut sorted_indexes: Box<[u32]> = (0..fields.len() as u32).collect();
        sorted_indexes.sort_by_key(|index| &fields[*index as usize].0);
        let mut duplicate_indexes = Vec::new();
        for pair in sorted_indexes.windows(2).rev() {
            let (earlier, later) = (pair[0] as usize, pair[1] as usize);
            if fields[earlier].0 == fields[later].0 {
                fields.swap(earlier, later);
                duplicate_indexes.push(later);
            }
        }
        if duplicate_indexes.is_empty() {
            return Self(Fields::Indexed(Arc::new(IndexedFields { fields: fields.into(), sorted_indexes })));
        }
        duplicate_indexes.sort_unstable();
        let unique_fields =
            fields.into_iter().enumerate().filter(|(index, _)| duplicate_indexes.binary_search(index).is_err());
        Self::from_ordered(unique_fields.map(|(_, field)| field).collect())
    }

    /// The keys of `fields` must be sorted and unique.
    pub(crate) fn from_sorted(fields: Vec<Field>) -> Self {
        if fields.len() <= MAX_UNINDEXED_FIELDS {
            return Self(Fields::Unindexed(fields.into()));
        }
        let sorted_indexes = (0..fields.len() as u32).collect();
        Self(Fields::Indexed(Arc::new(IndexedFields { fields: fields.into(), sorted_indexes })))
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        match &self.0 {
            Fields::Unindexed(fields) => fields.iter().find(|(name, _)| **name == *key).map(|(_, value)| value),
            Fields::Indexed(indexed) => {
                let IndexedFields { fields, sorted_indexes } = &**indexed;
                let rank = sorted_indexes.binary_search_by(|index| (*fields[*index as usize].0).cmp(key)).ok()?;
                Some(&fields[sorted_indexes[rank] as usize].1)
            }
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Text, &Value)> + Clone {
        self.as_slice().iter().map(|(key, value)| (key, value))
    }

    /// Iterates in ascending order of the keys' bytes.
    pub fn iter_sorted(&self) -> impl ExactSizeIterator<Item = (&Text, &Value)> {
        let fields = self.as_slice();
        let mut unindexed_order: [usize; MAX_UNINDEXED_FIELDS] = std::array::from_fn(|index| index);
        if let Fields::Unindexed(_) = self.0 {
            unindexed_order[..fields.len()].sort_unstable_by_key(|index| &fields[*index].0);
        }
        (0..fields.len()).map(move |rank| {
            let (key, value) = match &self.0 {
                Fields::Unindexed(_) => &fields[unindexed_order[rank]],
                Fields::Indexed(indexed) => &fields[indexed.sorted_indexes[rank] as usize],
            };
            (key, value)
        })
    }

    pub fn is_sorted(&self) -> bool {
        self.as_slice().is_sorted_by(|a, b| a.0 < b.0)
    }

    pub(crate) fn as_slice(&self) -> &[Field] {
        match &self.0 {
            Fields::Unindexed(fields) => fields,
            Fields::Indexed(indexed) => &indexed.fields,
        }
    }

    /// Returns whether `fields` are clones of this object's fields.
    pub fn has_identical_fields(&self, fields: &[Field]) -> bool {
        self.len() == fields.len()
            && self.as_slice().iter().zip(fields).all(|(a, b)| Arc::ptr_eq(&a.0, &b.0) && a.1.is_identical(&b.1))
    }

    pub fn len(&self) -> usize {
        self.as_slice().len()
    }

    pub fn is_empty(&self) -> bool {
        self.as_slice().is_empty()
    }

    /// Builds an object from `fields`, which are this object's with changes and additions. The result is sorted if this
    /// object is, so a run of journal format 1 has only sorted objects. Otherwise it has the order of `fields`.
    pub fn rebuild_with(&self, fields: impl IntoIterator<Item = Field>) -> Self {
        if self.is_sorted() { fields.into_iter().collect() } else { Self::from_ordered(Vec::from_iter(fields)) }
    }

    /// Returns a copy with `key` set to `value`.
    pub fn with_field(&self, key: &str, value: Value) -> Self {
        self.rebuild_with(self.as_slice().iter().cloned().chain([(key.into(), value)]))
    }

    pub fn without_field(&self, key: &str) -> Self {
        Self::from_ordered(self.as_slice().iter().filter(|(name, _)| **name != *key).cloned().collect())
    }

    /// Allocates only if `transform` changes a field.
    pub fn try_map<E>(&self, mut transform: impl FnMut(&Value) -> Result<Value, E>) -> Result<Self, E> {
        let mut mapped = self.clone();
        for (index, (_, field)) in self.as_slice().iter().enumerate() {
            let mapped_field = transform(field)?;
            if !mapped_field.is_identical(field) {
                let fields = match &mut mapped.0 {
                    Fields::Unindexed(fields) => Arc::make_mut(fields),
                    Fields::Indexed(indexed) => &mut Arc::make_mut(indexed).fields,
                };
                fields[index].1 = mapped_field;
            }
        }
        Ok(mapped)
    }
}

impl Default for Object {
    fn default() -> Self {
        Self(Fields::Unindexed(Arc::default()))
    }
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        let has_field = |((key, value), (other_key, other_value)): (&Field, &Field)| {
            if key == other_key { value == other_value } else { other.get(key) == Some(value) }
        };
        std::ptr::eq(self.as_slice(), other.as_slice())
            || (self.len() == other.len() && self.as_slice().iter().zip(other.as_slice()).all(has_field))
    }
}

impl Eq for Object {}

impl Hash for Object {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_usize(self.len());
        self.iter_sorted().for_each(|field| field.hash(state));
    }
}

/// Sorts the fields by key. For duplicate keys, the last value is used.
impl<K: Into<Text>> FromIterator<(K, Value)> for Object {
    fn from_iter<I: IntoIterator<Item = (K, Value)>>(fields: I) -> Self {
        let mut fields: Vec<Field> = fields.into_iter().map(|(key, value)| (key.into(), value)).collect();
        if !fields.is_sorted_by(|a, b| a.0 < b.0) {
            fields.reverse();
            fields.sort_by(|a, b| a.0.cmp(&b.0));
            fields.dedup_by(|a, b| a.0 == b.0);
        }
        Self::from_sorted(fields)
    }
}

//! The two JSON encodings of a value: the plain encoding that users see, and the storage encoding.
//!
//! The storage encoding writes blobs as `{"$blob": …}`, secrets as `{"$secret": …}` and, since journal format 2, long
//! numbers as `{"$number": "…"}`. It escapes a data key that starts with `$` by prepending another `$`, so that data
//! never decodes as one of those.

use std::{fmt, io, ops::Deref, sync::Arc};

use foldhash::HashSet;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, DeserializeOwned, DeserializeSeed},
    ser::{self, SerializeMap},
};
use serde_json::value::RawValue;

use super::{
    Number, Object, Text, Value, check_json_node_count,
    json_text::{NumberLiterals, fits_as_indented_json},
};
use crate::{limits, secret_fields::EncryptedSecret};

/// A value that is serialized in the storage encoding, as in journals and blobs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredValue(pub Value);

impl Deref for StoredValue {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl Value {
    /// Parses JSON text. A leading byte-order mark is ignored, as RFC 8259 allows.
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        check_json_node_count(text).map_err(<serde_json::Error as de::Error>::custom)?;
        Self::parse_without_limit(text)
    }

    pub(crate) fn parse_without_limit(text: &str) -> serde_json::Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let mut deserializer = serde_json::Deserializer::from_str(text);
        let value = ValueVisitor::for_text(text).deserialize(&mut deserializer)?;
        deserializer.end().map(|()| value)
    }

    /// Like [`Self::deserialize_sorted`], for JSON text.
    pub(crate) fn parse_sorted(text: &str) -> serde_json::Result<Self> {
        let mut deserializer = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
        let value = Self::deserialize_sorted(&mut deserializer)?;
        deserializer.end().map(|()| value)
    }

    /// Parses the JSON at the start of `text`, and ignores the rest.
    pub fn parse_prefix(text: &str) -> serde_json::Result<Self> {
        check_json_node_count(text).map_err(<serde_json::Error as de::Error>::custom)?;
        ValueVisitor::for_text(text).deserialize(&mut serde_json::Deserializer::from_str(text))
    }

    /// Deserializes a value in the form of [`Self::to_sorted_and_rounded`]. Unlike `Value::deserialize`, it supports any
    /// `deserializer`. Use it for a value that is identified by its digest, which covers neither order nor excess digits.
    pub fn deserialize_sorted<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ValueVisitor { sorts_keys: true, ..ValueVisitor::default() }.deserialize(deserializer)
    }

    /// Sorts keys and rounds long numbers.
    ///
    /// # Panics
    /// If `data` is not serializable as JSON.
    pub fn from_data(data: &impl Serialize) -> Self {
        serde_json::to_value(data).and_then(Self::deserialize_sorted).expect("`data` is serializable as JSON")
    }

    pub fn to_data<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        self.check_json_copy_size().map_err(<serde_json::Error as de::Error>::custom)?;
        serde_json::from_value(serde_json::to_value(self)?)
    }

    /// Sorts keys and rounds long numbers.
    /// The result can be 100 times the size of its text, so call [`Self::check_json_copy_size`] on a run's data first.
    ///
    /// # Panics
    /// If the value contains an unloaded blob.
    pub fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(self).expect("blobs are loaded before a value is used as JSON")
    }
}

/// Compact JSON, or indented with `{:#}`. Indentation can multiply a size by 100, so it has a limit.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.has_blobs() {
            return f.write_str("(a blob)");
        }
        let result = if f.alternate() && fits_as_indented_json(self, limits::MAX_INDENTED_JSON_BYTES) {
            serde_json::to_writer_pretty(FormatterWriter(f), self)
        } else {
            serde_json::to_writer(FormatterWriter(f), self)
        };
        result.map_err(|_| fmt::Error)
    }
}

/// Relies on `serde_json` writing whole characters.
struct FormatterWriter<'a, 'f>(&'a mut fmt::Formatter<'f>);

impl io::Write for FormatterWriter<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_str(str::from_utf8(bytes).map_err(io::Error::other)?).map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct ValueSerializer<'a> {
    value: &'a Value,
    uses_storage_encoding: bool,
}

impl Serialize for ValueSerializer<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let uses_storage_encoding = self.uses_storage_encoding;
        match self.value {
            Value::Null => serializer.serialize_unit(),
            Value::Bool(value) => serializer.serialize_bool(*value),
            Value::Number(number) if uses_storage_encoding && let Some(literal) = number.as_long_literal() => {
                serializer.collect_map([("$number", literal)])
            }
            Value::Number(number) => number.serialize(serializer),
            Value::Text(text) => serializer.serialize_str(text),
            Value::List(items) => {
                serializer.collect_seq(items.iter().map(|value| ValueSerializer { value, uses_storage_encoding }))
            }
            Value::Object(object) => {
                let mut map = serializer.serialize_map(Some(object.len()))?;
                for (key, value) in object.iter() {
                    if uses_storage_encoding && key.starts_with('$') {
                        map.serialize_key(&format!("${key}"))?;
                    } else {
                        map.serialize_key(key)?;
                    }
                    map.serialize_value(&ValueSerializer { value, uses_storage_encoding })?;
                }
                map.end()
            }
            Value::Blob(blob) if uses_storage_encoding => serializer.collect_map([("$blob", blob)]),
            Value::Blob(_) => Err(ser::Error::custom("a blob must be loaded before it is serialized as plain JSON")),
            Value::Secret(name) if uses_storage_encoding => serializer.collect_map([("$secret", name)]),
            Value::Secret(name) if EncryptedSecret::parse_reference(name).is_some() => serializer.serialize_str("***"),
            Value::Secret(name) => serializer.collect_str(&format_args!("secret:{name}")),
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        ValueSerializer { value: self, uses_storage_encoding: false }.serialize(serializer)
    }
}

impl Serialize for StoredValue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        ValueSerializer { value: &self.0, uses_storage_encoding: true }.serialize(serializer)
    }
}

/// Shares one allocation among the equal short strings of a large document, such as the keys of its rows.
#[derive(Default)]
struct StringInterner {
    string_count: usize,
    strings: HashSet<Text>,
}

impl StringInterner {
    /// A document with fewer strings is not worth a table.
    const MIN_STRING_COUNT: usize = 256;
    const MAX_TABLE_SIZE: usize = 4_096;
    const MAX_STRING_BYTES: usize = 32;

    fn intern_string(&mut self, string: &str) -> Text {
        self.string_count += 1;
        if self.string_count < Self::MIN_STRING_COUNT || string.len() > Self::MAX_STRING_BYTES {
            return string.into();
        }
        if let Some(text) = self.strings.get(string) {
            return text.clone();
        }
        if self.strings.len() == Self::MAX_TABLE_SIZE {
            self.strings.clear();
        }
        let text = Text::from(string);
        self.strings.insert(text.clone());
        text
    }
}

impl<'de> DeserializeSeed<'de> for &mut StringInterner {
    type Value = Text;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Text, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl de::Visitor<'_> for &mut StringInterner {
    type Value = Text;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E>(self, string: &str) -> Result<Text, E> {
        Ok(self.intern_string(string))
    }
}

#[derive(Default)]
struct ValueVisitor<'a> {
    uses_storage_encoding: bool,
    sorts_keys: bool,
    interner: StringInterner,
    /// `serde_json` reports only a number's nearest double, so its digits are read from the text. Without the text, the
    /// number is rounded.
    number_literals: Option<NumberLiterals<'a>>,
    /// The number of integers since the last item of `number_literals`, which is advanced only for a double.
    skipped_literal_count: usize,
}

impl<'a> ValueVisitor<'a> {
    fn for_text(text: &'a str) -> Self {
        Self { number_literals: Some(NumberLiterals { text }), ..Self::default() }
    }
}

impl<'de> DeserializeSeed<'de> for &mut ValueVisitor<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> de::Visitor<'de> for &mut ValueVisitor<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        self.skipped_literal_count += 1;
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        self.skipped_literal_count += 1;
        Ok(value.into())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        let skipped_count = std::mem::take(&mut self.skipped_literal_count);
        let number = match self.number_literals.as_mut().and_then(|literals| literals.nth(skipped_count)) {
            Some(literal) => Number::from_literal(literal, value),
            None => Number::from_f64(value),
        };
        number.map(Value::Number).ok_or_else(|| E::custom("the number is out of range"))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(self.interner.intern_string(value).into())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut sequence: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element_seed(&mut *self)? {
            items.push(item);
        }
        // `Arc::default` does not allocate.
        Ok(if items.is_empty() { Value::List(Arc::default()) } else { items.into() })
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields: Vec<(Text, Value)> = Vec::new();
        while let Some(key) = map.next_key_seed(&mut self.interner)? {
            match key.strip_prefix('$').filter(|_| self.uses_storage_encoding) {
                Some("blob") => return Ok(Value::Blob(Arc::new(map.next_value()?))),
                Some("secret") => return Ok(Value::Secret(map.next_value()?)),
                Some("number") => {
                    let number = Number::parse_text(&map.next_value::<String>()?);
                    return number.map(Value::Number).ok_or_else(|| de::Error::custom("`$number` is not a number"));
                }
                Some(unescaped_key) => {
                    fields.push((self.interner.intern_string(unescaped_key), map.next_value_seed(&mut *self)?))
                }
                None => fields.push((key, map.next_value_seed(&mut *self)?)),
            }
        }
        Ok(Value::Object(match fields[..] {
            [] => Object::default(),
            _ if self.sorts_keys => Object::from_iter(fields),
            _ => Object::from_ordered(fields),
        }))
    }
}

/// Needs the value's text, so `deserializer` must be that of `serde_json`, for text or for a `serde_json::Value`.
impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse_without_limit(Box::<RawValue>::deserialize(deserializer)?.get()).map_err(de::Error::custom)
    }
}

impl<'de> Deserialize<'de> for StoredValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ValueVisitor { uses_storage_encoding: true, ..ValueVisitor::default() }.deserialize(deserializer).map(Self)
    }
}

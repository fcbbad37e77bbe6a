//! Parses JSON that every reader interprets identically. A signature covers canonical JSON, so it would not cover a
//! duplicate key or a digit that canonicalization discards.

use std::fmt;

use foldhash::HashSet;
use serde::{Deserialize, Deserializer, de};
use weir_spec::Value;

/// Fails if `text` has a duplicate key in any object, or a number that canonical JSON would round. The value at
/// `verified_path` may have such numbers, because the caller compares it with signed data.
pub(crate) fn parse_unambiguous_json(text: &str, verified_path: &[&str]) -> serde_json::Result<Value> {
    let value = Value::parse(text)?;
    serde_json::from_str::<UniqueKeys>(text)?;
    match remove_path(&value, verified_path).find_value(&Value::is_long_number) {
        Some((path, _)) => Err(de::Error::custom(format_args!("the number at `{path:.100}` has excess precision"))),
        None => Ok(value),
    }
}

fn remove_path(value: &Value, path: &[&str]) -> Value {
    match (value, path) {
        (_, []) => Value::Null,
        (Value::Object(object), [key, suffix @ ..]) if let Some(field) = object.get(key) => {
            object.with_field(key, remove_path(field, suffix)).into()
        }
        _ => value.clone(),
    }
}

/// Deserializes from any JSON whose objects have no duplicate keys.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept_scalars {
    ($($method:ident($($type:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $type)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> de::Visitor<'de> for UniqueKeys {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    accept_scalars!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut sequence: A) -> Result<Self, A::Error> {
        while sequence.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let mut keys = HashSet::default();
        while let Some(key) = map.next_key::<String>()? {
            if let Some(key) = keys.replace(key) {
                return Err(de::Error::custom(format_args!("duplicate key `{key:.100}`")));
            }
            map.next_value::<Self>()?;
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ambiguous_json_is_rejected() {
        let cases = [
            (r#"[{"a": 1}, {"a": {"a": true}}, false, 1.0, -0, 1E+21, 2.50e-7, 18446744073709551615]"#, true),
            (r#"["\\", "\" 1.00000000000000000001"]"#, true),
            (r#"[[{"a": 1, "b": 2, "a": 1}]]"#, false),
            (r#"{"a": 1, "\u0061": 2}"#, false),
            (r#"["\\", 1.00000000000000000001]"#, false),
            ("[9007199254740993.5]", false),
            (r#"{"verified": [1.00000000000000000001]}"#, true),
            (r#"{"other": {"verified": 1.00000000000000000001}}"#, false),
            ("[1e-999]", false),
            ("{} {}", false),
        ];
        for (text, is_accepted) in cases {
            assert_eq!(parse_unambiguous_json(text, &["verified"]).is_ok(), is_accepted, "{text}");
        }
    }
}

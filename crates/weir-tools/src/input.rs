//! Typed access to a tool's input. A value from `fromJSON` is not statically type-checked, so each read checks the
//! type.

use weir_spec::{FailureCode, Policy, Text, Value, secret_fields::EncryptedSecret};

use crate::{
    error::{Result, ToolError},
    policy::read_secret,
    secrets::EncryptionConfig,
};

/// A field that is null or omitted takes its default from `schema`, if there is one.
#[derive(Clone, Copy)]
pub(crate) struct ToolInput<'a> {
    pub value: &'a Value,
    /// The schema of `value` in the contract that the step pins.
    pub schema: Option<&'a Value>,
    pub policy: &'a Policy,
    pub encryption: Option<&'a EncryptionConfig>,
}

fn build_type_mismatch_error(key: &str, expected: &str, actual: &Value) -> ToolError {
    ToolError::invalid_input(format!("`{key}` must be {expected}, but it is {}", actual.describe_type()))
}

impl<'a> ToolInput<'a> {
    pub(crate) fn get_field(self, key: &str) -> Option<&'a Value> {
        self.value.get(key).filter(|value| !value.is_null()).or_else(|| self.get_schema(key)?.get("default"))
    }

    fn get_schema(self, key: &str) -> Option<&'a Value> {
        self.schema?.get("properties")?.get(key)
    }

    fn read_field<T>(
        self,
        key: &str,
        expected: &str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        self.get_field(key)
            .map(|value| convert(value).ok_or_else(|| build_type_mismatch_error(key, expected, value)))
            .transpose()
    }

    pub(crate) fn read_string(self, key: &str) -> Result<Option<&'a str>> {
        self.read_field(key, "a string", Value::as_str)
    }

    pub(crate) fn read_required_string(self, key: &str) -> Result<&'a str> {
        self.read_string(key)?.ok_or_else(|| build_type_mismatch_error(key, "a string", &Value::Null))
    }

    pub(crate) fn read_boolean(self, key: &str) -> Result<bool> {
        Ok(self.read_field(key, "a boolean", Value::as_bool)?.unwrap_or(false))
    }

    pub(crate) fn read_positive_integer(self, key: &str) -> Result<Option<u64>> {
        self.read_field(key, "a positive integer", |value| value.as_u64().filter(|count| *count > 0))
    }

    pub(crate) fn read_dollars(self, key: &str) -> Result<Option<rust_decimal::Decimal>> {
        self.read_field(key, "a positive number", |value| to_decimal(value).filter(|dollars| *dollars > 0.into()))
    }

    pub(crate) fn read_object(self, key: &str) -> Result<Option<Self>> {
        self.read_field(key, "an object", |value| {
            value.as_object().map(|_| Self { value, schema: self.get_schema(key), ..self })
        })
    }

    /// Reads a list of strings, numbers and booleans, and converts each item to a string.
    pub(crate) fn read_string_list(self, key: &str) -> Result<Option<Vec<Text>>> {
        let convert_item = |(index, item): (usize, &Value)| {
            item.to_text().ok_or_else(|| build_type_mismatch_error(&format!("{key}[{index}]"), "a string", item))
        };
        self.read_field(key, "a list", Value::as_list)?
            .map(|items| items.iter().enumerate().map(convert_item).collect())
            .transpose()
    }

    /// Reads a string or resolves a secret. Returns `None` if `key` is absent or is an optional secret that is unset.
    pub(crate) fn read_string_or_secret(self, key: &str) -> Result<Option<Text>> {
        match self.get_field(key) {
            Some(Value::Secret(name)) => self.resolve_secret(name),
            _ => Ok(self.read_string(key)?.map(Text::from)),
        }
    }

    /// Reads any JSON value, including null, and resolves the secrets in it. An unset optional secret becomes null.
    pub(crate) fn read_json(self, key: &str) -> Result<Option<Value>> {
        let resolve_leaf = &mut |leaf: &Value| match leaf {
            Value::Secret(name) => self.resolve_secret(name).map(Value::from),
            _ => Ok(leaf.clone()),
        };
        self.value.get(key).map(|value| value.try_map_leaves(resolve_leaf)).transpose()
    }

    /// Reads the names and values of `env` or `headers`, omitting nulls.
    pub(crate) fn read_string_pairs(self, key: &str) -> Result<Vec<(&'a str, Text)>> {
        self.read_pairs(key, std::slice::from_ref)
    }

    /// Reads the names and values of `query` or `form`, omitting nulls. A list yields one pair for each item.
    pub(crate) fn read_repeated_pairs(self, key: &str) -> Result<Vec<(&'a str, Text)>> {
        self.read_pairs(key, |value| value.as_list().unwrap_or(std::slice::from_ref(value)))
    }

    fn read_pairs(self, key: &str, list_items: fn(&Value) -> &[Value]) -> Result<Vec<(&'a str, Text)>> {
        let mut pairs = Vec::new();
        let Some(object) = self.read_field(key, "an object", Value::as_object)? else { return Ok(pairs) };
        for (name, value) in object.iter() {
            for item in list_items(value) {
                let build_error = || build_type_mismatch_error(&format!("{key}.{name}"), "a string", item);
                let text = match item {
                    Value::Null => None,
                    Value::Secret(secret) => self.resolve_secret(secret)?,
                    _ => Some(item.to_text().ok_or_else(build_error)?),
                };
                pairs.extend(text.map(|text| (&**name, text)));
            }
        }
        Ok(pairs)
    }

    /// Reads `ok_codes` or `ok_status`.
    pub(crate) fn read_accepted_codes(self, key: &str) -> Result<Option<AcceptedCodes>> {
        self.read_field(key, "a list of integers, or `any`", |value| match value {
            Value::Text(keyword) if &**keyword == "any" => Some(AcceptedCodes::Any),
            _ => value.as_list()?.iter().map(Value::as_i64).collect::<Option<_>>().map(AcceptedCodes::Explicit),
        })
    }

    fn resolve_secret(self, name: &str) -> Result<Option<Text>> {
        if let Some((secret, encryption)) = EncryptedSecret::parse_reference(name).zip(self.encryption) {
            return encryption.decrypt_secret(secret).map(|plaintext| Some(plaintext.into()));
        }
        let optional_name = name.strip_suffix('?');
        match read_secret(self.policy, optional_name.unwrap_or(name)) {
            None if optional_name.is_none() => Err(ToolError::permanent(
                FailureCode::MissingSecret,
                format!("the secret {name} is not available; set that environment variable"),
            )),
            value => Ok(value.map(Text::from)),
        }
    }
}

pub(crate) enum AcceptedCodes {
    Any,
    Explicit(Vec<i64>),
}

impl AcceptedCodes {
    pub(crate) fn contains(&self, code: impl Into<i64>) -> bool {
        matches!(self, Self::Any) || self.contains_explicitly(code)
    }

    pub(crate) fn contains_explicitly(&self, code: impl Into<i64>) -> bool {
        matches!(self, Self::Explicit(codes) if codes.contains(&code.into()))
    }
}

/// Converts a JSON number to a decimal, through its shortest string representation.
pub(crate) fn to_decimal(value: &Value) -> Option<rust_decimal::Decimal> {
    value.as_number()?.as_f64()?.to_string().parse().ok()
}

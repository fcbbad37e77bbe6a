//! Finds the secrets that an attempt returns, and encrypts them.

use std::iter;

use weir_spec::{
    FailureCode, Text, Value, output_reads::PathSegment, program::Step, secret_fields::SecretField,
    value::try_map_items,
};

use super::{
    encryption::{EncryptionConfig, EncryptionKey},
    secret_set::UNDECLARED_LABEL_SUFFIX,
};
use crate::{
    env_vars::WEIR_ENCRYPTION_KEY,
    error::{Result, ToolError},
    limits::MAX_RETURNED_SECRET_BYTES,
    output::iter_embedded_json,
};

pub(crate) struct SecretCapture<'a> {
    /// Each field with its label.
    fields: Vec<(&'a SecretField, Text)>,
    key: EncryptionKey,
    /// The label and the value of each secret that was found, for masking.
    pub secrets: Vec<(Text, String)>,
    secret_bytes: usize,
}

impl<'a> SecretCapture<'a> {
    /// Returns `None` if `step` has no field to encrypt. Call before the attempt, so that a missing key fails it before
    /// it has an effect.
    pub(crate) fn prepare_for_step(step: &'a Step, config: &EncryptionConfig) -> Result<Option<Self>> {
        let fields = step.secret_fields.iter().filter(|field| field.is_declared || config.covers_undeclared_fields);
        let format_label = |field: &SecretField| {
            format!("steps.{}.{field}{}", step.id, if field.is_declared { "" } else { UNDECLARED_LABEL_SUFFIX })
        };
        let fields: Vec<_> = fields.map(|field| (field, Text::from(format_label(field)))).collect();
        if fields.is_empty() {
            return Ok(None);
        }
        match (config.load_or_create_key()?, fields.iter().find(|(field, _)| field.is_declared)) {
            (Some(key), _) => Ok(Some(Self { fields, key, secrets: Vec::new(), secret_bytes: 0 })),
            (None, None) => Ok(None),
            (None, Some((_, label))) => Err(ToolError::permanent(
                FailureCode::MissingSecret,
                format!("the secret {label} cannot be stored without a key; set {WEIR_ENCRYPTION_KEY} on every worker"),
            )),
        }
    }

    /// Returns `output` with each secret field encrypted.
    pub(crate) fn encrypt_fields(&mut self, output: &Value) -> Result<Value> {
        let mut encrypted_output = output.clone();
        for (field, label) in self.fields.clone() {
            encrypted_output = map_values_at_path(&encrypted_output, &field.path, &mut |value| {
                let Some(text) = value.as_str() else { return Ok(value.clone()) };
                if self.record_secret(&label, text) {
                    return Ok(self.key.encrypt_secret(&label, text));
                }
                let message = format!(
                    "the secrets in {label} exceed {} KiB; return fewer of them, or write them to a file",
                    MAX_RETURNED_SECRET_BYTES >> 10
                );
                if field.is_declared {
                    Err(ToolError::permanent(FailureCode::LimitExceeded, message))
                } else {
                    Ok(text.into())
                }
            })?;
        }
        for raw_text in ["stdout", "stderr", "text"].iter().filter_map(|name| output.get(name)?.as_str()) {
            self.record_escaped_literals(raw_text);
        }
        Ok(encrypted_output)
    }

    /// Records the secrets in `data`, which failed validation.
    pub(crate) fn scan_rejected_data(&mut self, data: &Value) {
        self.scan_output(&Value::object([("data", data.clone())]));
    }

    /// Records what may be secrets in `text`, a log or the message of an attempt that failed and so has no output.
    pub(crate) fn scan_failure_text(&mut self, text: &str, is_stdout: bool) {
        if is_stdout {
            self.scan_output(&Value::object([("stdout", text.into())]));
        }
        for data in iter_embedded_json(text) {
            self.scan_rejected_data(&data);
        }
        for (label, literal) in self.find_named_literals(text) {
            self.record_secret(&label, literal);
        }
        self.record_escaped_literals(text);
    }

    /// Records each string in `text` that is a known secret with escapes. A server may escape any character, as .NET
    /// does with `+`.
    fn record_escaped_literals(&mut self, text: &str) {
        for literal in iter_string_literals(text).filter(|literal| literal.contains('\\')) {
            let Ok(decoded) = serde_json::from_str::<String>(&format!("\"{literal}\"")) else { continue };
            if let Some((label, _)) = self.secrets.iter().find(|(_, secret)| *secret == decoded) {
                self.record_secret(&label.clone(), literal);
            }
        }
    }

    fn scan_output(&mut self, output: &Value) {
        for (field, label) in self.fields.clone() {
            // The closure never fails, and only its side effect is needed.
            let _ = map_values_at_path(output, &field.path, &mut |value| {
                // A value of the wrong type may still be, or contain, the secret.
                value.contains_value(&mut |node| {
                    let text = node.as_str().map(str::to_owned).or_else(|| node.as_number().map(ToString::to_string));
                    text.is_some_and(|text| !self.record_secret(&label, &text))
                });
                Ok(Value::Null)
            });
        }
    }

    /// Returns false if `value` would exceed `MAX_RETURNED_SECRET_BYTES`.
    fn record_secret(&mut self, label: &Text, value: &str) -> bool {
        if self.secrets.iter().any(|(_, secret)| secret == value) {
            return true;
        }
        let is_within_limit = self.secret_bytes + value.len() <= MAX_RETURNED_SECRET_BYTES;
        if is_within_limit {
            self.secret_bytes += value.len();
            self.secrets.push((label.clone(), value.into()));
        }
        is_within_limit
    }

    /// Returns a label and the undecoded string of each `"NAME": "…"` in `text` whose name is that of a secret field.
    /// `text` need not be valid JSON.
    fn find_named_literals<'t>(&self, text: &'t str) -> Vec<(Text, &'t str)> {
        let mut literals = Vec::new();
        for (field, label) in &self.fields {
            let Some(PathSegment::Field(name)) = field.path[1..].last() else { continue };
            let key = Value::from(name.clone()).to_string();
            let suffixes = text.match_indices(&key).map(|(start, _)| &text[start + key.len()..]);
            literals.extend(iter::repeat(label.clone()).zip(suffixes.filter_map(parse_field_literal)));
        }
        literals
    }
}

/// Returns the content of the string in `: "…"` at the start of `text`. The closing quote may be missing.
fn parse_field_literal(text: &str) -> Option<&str> {
    text.trim_start().strip_prefix(':')?.trim_start().strip_prefix('"').map(take_string_content)
}

/// Returns the prefix of `content` up to its first unescaped quote or line break.
fn take_string_content(content: &str) -> &str {
    let mut is_escaped = false;
    let is_terminator = |character: char| {
        let is_terminator = character == '\n' || character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        is_terminator
    };
    content.find(is_terminator).map_or(content, |end| &content[..end])
}

/// Iterates over the contents of the strings in `text`, undecoded. `text` need not be valid JSON.
fn iter_string_literals(mut text: &str) -> impl Iterator<Item = &str> {
    iter::from_fn(move || {
        let content = text.split_once('"')?.1;
        let literal = take_string_content(content);
        text = content.get(literal.len() + 1..).unwrap_or_default();
        Some(literal)
    })
}

/// Returns `value` with each value at `path` replaced by the result of `transform`.
fn map_values_at_path(
    value: &Value,
    path: &[PathSegment],
    transform: &mut dyn FnMut(&Value) -> Result<Value>,
) -> Result<Value> {
    Ok(match (value, path.split_first()) {
        (_, None) => transform(value)?,
        (Value::List(items), Some((PathSegment::Wildcard, rest))) => {
            Value::List(try_map_items(items, |_, item| map_values_at_path(item, rest, transform))?)
        }
        (Value::Object(object), Some((segment, rest))) => {
            let map_field = |(key, field): (&Text, &Value)| {
                let is_selected = segment.selects(Some(key));
                Ok((key.clone(), if is_selected { map_values_at_path(field, rest, transform)? } else { field.clone() }))
            };
            object.rebuild_with(object.iter().map(map_field).collect::<Result<Vec<_>>>()?).into()
        }
        _ => value.clone(),
    })
}

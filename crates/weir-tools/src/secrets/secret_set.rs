//! Decides where each secret is masked.
//!
//! Invariant: no short or undeclared secret changes a value that the flow reads. A short one can equal ordinary data, as the password
//! `postgres` does, so it is masked only in logs, in error messages, in unread standard error and in the unread
//! output of a step that received it.

use weir_spec::{
    FailureCode, Text, Value,
    limits::MIN_LONG_SECRET_CHARS,
    output_reads::{OutputRead, PathSegment, ReadKind},
};

use super::{SecretMasker, components::extract_components};
use crate::error::{Result, ToolError};

/// Ends the name of a returned secret that no schema declares, which the flow may still use as an ordinary string.
pub(super) const UNDECLARED_LABEL_SUFFIX: &str = " (undeclared)";

pub(crate) struct SecretSet {
    secrets: Vec<(Text, String)>,
    /// Masks every secret, for logs, transcripts and error messages.
    pub log_masker: SecretMasker,
    /// Masks the long components of all secrets. `None` if that is `log_masker`.
    long_masker: Option<SecretMasker>,
    /// The name of each secret that has short components, with their masker.
    short_maskers: Vec<(Text, SecretMasker)>,
    /// Masks the undeclared secrets, which are in neither of the above.
    undeclared_masker: Option<SecretMasker>,
}

impl SecretSet {
    /// `secrets` are names and values.
    pub(crate) fn new(secrets: Vec<(Text, String)>) -> Self {
        let mut all_components = Vec::new();
        let mut long_components = Vec::new();
        let mut short_maskers = Vec::new();
        let mut undeclared_components = Vec::new();
        for (name, value) in &secrets {
            let components = extract_components(value);
            all_components.extend(components.iter().cloned());
            if name.ends_with(UNDECLARED_LABEL_SUFFIX) {
                undeclared_components.extend(components);
                continue;
            }
            let (short, long): (Vec<_>, Vec<_>) =
                components.into_iter().partition(|component| component.trim().chars().count() < MIN_LONG_SECRET_CHARS);
            long_components.extend(long);
            if !short.is_empty() {
                short_maskers.push((name.clone(), SecretMasker::new(short)));
            }
        }
        let undeclared_masker = (!undeclared_components.is_empty()).then(|| SecretMasker::new(undeclared_components));
        let long_masker =
            (!short_maskers.is_empty() || undeclared_masker.is_some()).then(|| SecretMasker::new(long_components));
        Self { secrets, log_masker: SecretMasker::new(all_components), long_masker, short_maskers, undeclared_masker }
    }

    /// Returns a set that also contains `additional_secrets`.
    pub(crate) fn extend_with(&self, additional_secrets: &[(Text, String)]) -> Self {
        Self::new([&self.secrets[..], additional_secrets].concat())
    }

    /// Masks the long secrets in a step's `output`, and the short ones whose names satisfy `is_received`. Fails if a
    /// short secret would alter the result of one of `reads`.
    pub(crate) fn mask_output(
        &self,
        output: &Value,
        reads: &[OutputRead],
        is_received: impl Fn(&str) -> bool,
    ) -> Result<Value> {
        let mut output = mask_output_fields(self.long_masker.as_ref().unwrap_or(&self.log_masker), output);
        for (name, masker) in self.short_maskers.iter().filter(|(name, _)| is_received(name)) {
            let masked_output = mask_output_fields(masker, &output);
            let find_altered = |read: &OutputRead| find_altered_path(&output, &masked_output, &read.path, read.kind);
            if let Some(path) = reads.iter().find_map(find_altered) {
                let message = format!(
                    "the flow uses `output{path}`, which contains the value of the secret {name}, and masking would \
                     alter it; use a secret of at least {MIN_LONG_SECRET_CHARS} characters, or produce that value in a \
                     step that does not receive the secret"
                );
                return Err(ToolError::permanent(FailureCode::SecretInOutput, message));
            }
            output = masked_output;
        }
        if let Some(masker) = &self.undeclared_masker {
            output = mask_unless_read(masker, output, reads);
        }
        // Any script can inherit a secret, and standard error that no expression reads is only a log.
        let reads_stderr = |read: &OutputRead| read.path.first().is_none_or(|segment| segment.selects(Some("stderr")));
        if self.long_masker.is_some() && output.get("stderr").is_some() && !reads.iter().any(reads_stderr) {
            output = mask_selected_fields(&self.log_masker, &output, |key| key == "stderr");
        }
        Ok(output)
    }
}

/// Masks each top-level field of `output` in which that alters the result of none of `reads`.
fn mask_unless_read(masker: &SecretMasker, mut output: Value, reads: &[OutputRead]) -> Value {
    let masked_output = mask_output_fields(masker, &output);
    for (key, masked_field) in masked_output.as_object().into_iter().flat_map(|fields| fields.iter()) {
        let Some(fields) = output.as_object().filter(|fields| fields.get(key) != Some(masked_field)) else { continue };
        let candidate = fields.with_field(key, masked_field.clone()).into();
        if reads.iter().all(|read| find_altered_path(&output, &candidate, &read.path, read.kind).is_none()) {
            output = candidate;
        }
    }
    output
}

/// Top-level keys, `exit_code` and `status` are preserved even if a short secret matches them.
fn mask_output_fields(masker: &SecretMasker, output: &Value) -> Value {
    mask_selected_fields(masker, output, |key| !matches!(key, "exit_code" | "status"))
}

fn mask_selected_fields(masker: &SecretMasker, output: &Value, is_selected: impl Fn(&str) -> bool) -> Value {
    let fields = output.as_object().into_iter().flat_map(|fields| fields.iter());
    Value::object(
        fields
            .map(|(key, value)| (key.clone(), if is_selected(key) { masker.mask_value(value) } else { value.clone() })),
    )
}

/// Returns the location of a value that a read of `kind` at `path` observes, and that differs in `masked`.
fn find_altered_path(original: &Value, masked: &Value, path: &[PathSegment], kind: ReadKind) -> Option<String> {
    let (segment, rest) = match (path.split_first(), kind, original) {
        (Some((segment, rest)), ..) => (segment, rest),
        (None, ReadKind::Presence, _) | (None, ReadKind::Length, Value::List(_) | Value::Object(_)) => return None,
        (None, ..) => (&PathSegment::Wildcard, path),
    };
    match (original, masked) {
        (Value::List(items), Value::List(masked_items)) => {
            items.iter().zip(masked_items.iter()).enumerate().find_map(|(index, (item, masked_item))| {
                Some(format!("[{index}]{}", find_altered_path(item, masked_item, rest, kind)?))
            })
        }
        (Value::Object(object), _) => {
            // A lookup in `headers` ignores case.
            let is_selected = |key: &str| match segment {
                PathSegment::Field(name) => {
                    **name == *key || object.get(name).is_none() && name.eq_ignore_ascii_case(key)
                }
                PathSegment::Wildcard => true,
            };
            object.iter().filter(|(key, _)| is_selected(key)).find_map(|(key, field)| match masked.get(key) {
                Some(masked_field) => Some(format!(".{key}{}", find_altered_path(field, masked_field, rest, kind)?)),
                None => Some(format!(".{key}")),
            })
        }
        _ => (original != masked).then(String::new),
    }
}

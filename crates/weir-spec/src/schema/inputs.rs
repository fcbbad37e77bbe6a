//! Validates the values that a caller passes for a flow's inputs.

use foldhash::HashMap;
use weir_suggest::find_suggestion;

use super::{MAX_REPORTED_VIOLATIONS, Schema, SchemaViolation, allows_null};
use crate::{Object, Value, flowspec::InputSpec};

/// Validates values against a flow's input declarations.
pub struct InputValidator {
    declarations: Vec<(InputSpec, Schema)>,
    /// Start of the violation message for an undeclared name.
    unknown_name_message: &'static str,
}

impl InputValidator {
    pub fn new(inputs: &[InputSpec]) -> Self {
        Self::with_unknown_name_message(inputs, "the flow has no such input")
    }

    pub(crate) fn with_unknown_name_message(inputs: &[InputSpec], unknown_name_message: &'static str) -> Self {
        let declarations = inputs.iter().map(|input| (input.clone(), Schema::new(input.schema.clone()))).collect();
        Self { declarations, unknown_name_message }
    }

    pub fn iter(&self) -> impl Iterator<Item = &InputSpec> + Clone {
        self.declarations.iter().map(|(input, _)| input)
    }

    /// Returns a validator for the inputs that have no field in `values`.
    pub fn exclude_inputs(&self, values: &Value) -> Self {
        let remaining: Vec<_> = self.iter().filter(|input| values.get(&input.name).is_none()).cloned().collect();
        Self::with_unknown_name_message(&remaining, self.unknown_name_message)
    }

    /// Validates `values` and returns the flow's `inputs`, with defaults and secret references added.
    pub fn validate_and_apply_defaults(&self, values: &Value) -> Result<Value, Vec<SchemaViolation>> {
        let values: &Object = values.as_object().ok_or_else(|| {
            vec![SchemaViolation::new(
                "",
                "type",
                format!("the input must be an object, but it is {}", values.describe_type()),
            )]
        })?;
        let unknown_fields = values.iter().filter(|(name, _)| self.iter().all(|input| input.name != **name));
        let mut violations: Vec<_> = unknown_fields
            .take(MAX_REPORTED_VIOLATIONS)
            .map(|(name, _)| self.build_unknown_input_violation(name))
            .collect();
        let mut validated_fields = Vec::with_capacity(self.declarations.len());
        for (input, schema) in &self.declarations {
            let value = values
                .get(&input.name)
                .filter(|value| !value.is_null() || input.is_required() || allows_null(&input.schema));
            let result = match (value.or(input.default_value()), input.secret) {
                (Some(secret @ Value::Secret(_)), true) => Ok(secret.clone()),
                (Some(_), true) => {
                    let message = format!(
                        "this input is a secret, and is only read from the environment variable {}",
                        input.to_secret_name()
                    );
                    Err(vec![SchemaViolation::new(&input.name, "secret", message)])
                }
                // A `?` marks a secret that may be unset.
                (None, true) if input.optional => Ok(Value::Secret(format!("{}?", input.to_secret_name()).into())),
                (None, true) => Ok(Value::Secret(input.to_secret_name())),
                (Some(value), false) => schema.validate_and_apply_defaults(value, &input.name),
                (None, false) if input.optional => continue,
                (None, false) => Err(vec![SchemaViolation::new(&input.name, "required", "it is required")]),
            };
            match result {
                Ok(value) => validated_fields.push((input.name.clone(), value)),
                Err(input_violations) => violations.extend(input_violations),
            }
        }
        if !violations.is_empty() {
            return Err(violations);
        }
        if !values.is_sorted() {
            // The caller's inputs keep their order, and precede the defaults.
            let positions: HashMap<_, _> = values.iter().enumerate().map(|(index, (name, _))| (name, index)).collect();
            validated_fields.sort_by_key(|(name, _)| positions.get(name).copied().unwrap_or(usize::MAX));
        }
        Ok(values.rebuild_with(validated_fields).into())
    }

    pub fn build_unknown_input_violation(&self, name: &str) -> SchemaViolation {
        let candidates = self.iter().filter(|input| !input.secret).map(|input| &*input.name);
        // Formatted here because the scheduler journals this message, and the CLI and the API must report the same one.
        let message = match find_suggestion(name, candidates) {
            Some(suggestion) => format!("{}; {suggestion}", self.unknown_name_message),
            None => self.unknown_name_message.into(),
        };
        SchemaViolation::new(name, "additionalProperties", message)
    }
}

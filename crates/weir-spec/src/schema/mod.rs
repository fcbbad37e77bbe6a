//! Validates values against JSON Schema 2020-12, with remote references disabled.

mod defaults;
mod inputs;
mod instance;

use std::{fmt, sync::OnceLock};

pub use inputs::InputValidator;
use jsonschema::{Draft, ValidationError, Validator, error::ValidationErrorKind, paths::LocationSegment};

use self::instance::{ErrorBudget, Instance, MAX_QUOTED_VALUE_BYTES, ValueRepresentation};
use crate::{Value, limits};

/// A schema whose validator is compiled on first use, and only once.
pub struct Schema {
    source: Value,
    validator: OnceLock<Result<Validator<ValueRepresentation>, String>>,
}

/// One reason why a value fails validation. Serialized in the results of rejected answers.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct SchemaViolation {
    /// A path such as `items[0].name`; empty for the root value.
    pub field: String,
    /// The schema keyword that failed.
    pub rule: String,
    pub message: String,
}

impl fmt::Display for SchemaViolation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.field.is_empty() { f.write_str(&self.message) } else { write!(f, "`{}`: {}", self.field, self.message) }
    }
}

impl SchemaViolation {
    pub fn new(field: &str, rule: &str, message: impl Into<String>) -> Self {
        Self { field: field.into(), rule: rule.into(), message: message.into() }
    }

    pub fn format_list(violations: &[SchemaViolation]) -> String {
        violations.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
    }
}

const MAX_REPORTED_VIOLATIONS: usize = 10;

/// Includes the errors of `anyOf` and `oneOf` branches, which are not reported.
const MAX_COLLECTED_ERRORS: usize = 1_000;

/// A violation can list every key of an object.
const MAX_VIOLATION_CHARS: usize = 4_096;

impl Schema {
    pub fn new(source: Value) -> Self {
        Self { source, validator: OnceLock::new() }
    }

    pub fn source(&self) -> &Value {
        &self.source
    }

    /// Fails with the reason why `source` is not a valid schema.
    pub fn compile(&self) -> Result<(), &str> {
        self.get_validator().map(drop)
    }

    fn get_validator(&self) -> Result<&Validator<ValueRepresentation>, &str> {
        let compile = || {
            let options = jsonschema::options_for::<ValueRepresentation>()
                .with_draft(Draft::Draft202012)
                .offline()
                .should_validate_formats(true);
            options.build(&self.source.to_json()).map_err(|error| build_violation("", &error).to_string())
        };
        self.validator.get_or_init(compile).as_ref().map_err(String::as_str)
    }

    /// Validates `value` without applying defaults. `name` is the prefix of each violation's `field`.
    pub fn validate(&self, value: &Value, name: &str) -> Result<(), Vec<SchemaViolation>> {
        if self.matches_simple_type(value) {
            return Ok(());
        }
        let validator = self.get_validator().map_err(|reason| vec![SchemaViolation::new(name, "schema", reason)])?;
        if validator.is_valid(Instance::new(value, None)) {
            return Ok(());
        }
        let error_budget = ErrorBudget::new(MAX_COLLECTED_ERRORS);
        let mut violations = Vec::new();
        for error in validator.iter_errors(Instance::new(value, Some(&error_budget))).take(MAX_REPORTED_VIOLATIONS) {
            violations.push(build_violation(name, &error));
            // If this error's branches exhausted the budget, later errors describe a truncated value.
            if error_budget.is_exhausted() && matches!(error.kind().keyword(), "anyOf" | "oneOf" | "unevaluatedItems") {
                break;
            }
        }
        Err(violations)
    }

    /// Applies defaults to `value`, removes the nulls that represent omitted fields, and validates the result.
    pub fn validate_and_apply_defaults(&self, value: &Value, name: &str) -> Result<Value, Vec<SchemaViolation>> {
        let filled = defaults::apply_defaults(&self.source, value).ok_or_else(|| {
            let message = format!("applying the defaults would create more than {} values", limits::MAX_PARSED_NODES);
            vec![SchemaViolation::new(name, "limit", message)]
        })?;
        self.validate(&filled, name).map(|()| filled)
    }

    /// A fast path that compiles no validator: most input schemas have only a `type`.
    fn matches_simple_type(&self, value: &Value) -> bool {
        let Some(keywords) = self.source.as_object() else { return false };
        keywords.iter().all(|(keyword, keyword_value)| match (&**keyword, keyword_value.as_str(), value) {
            ("description" | "title" | "default", ..) => true,
            ("type", Some("string"), Value::Text(_)) | ("type", Some("boolean"), Value::Bool(_)) => true,
            ("type", Some("number"), Value::Number(_)) => true,
            ("type", Some("integer"), Value::Number(number)) => number.is_integer(),
            _ => false,
        })
    }
}

fn build_violation(name: &str, error: &ValidationError) -> SchemaViolation {
    let mut field = name.to_owned();
    let mut push_segment = |segment: &str| {
        field += &if field.is_empty() || segment.starts_with('[') { segment.into() } else { format!(".{segment}") }
    };
    for segment in error.instance_path() {
        match segment {
            LocationSegment::Property(name) => push_segment(&name),
            LocationSegment::Index(index) => push_segment(&format!("[{index}]")),
        }
    }
    let message = match error.kind() {
        ValidationErrorKind::Required { property } => {
            push_segment(property.as_str().unwrap_or_default());
            "it is required".to_owned()
        }
        _ if error.instance().to_string().len() > MAX_QUOTED_VALUE_BYTES => error.masked_with("the value").to_string(),
        _ => error.to_string(),
    };
    let [field, message] = [field, message].map(|text| format!("{text:.MAX_VIOLATION_CHARS$}"));
    SchemaViolation { field, rule: error.kind().keyword().to_owned(), message }
}

/// Returns the subschema of `root` that the local `$ref` of `schema` points to.
pub fn resolve_ref<'a>(root: &'a Value, schema: &Value) -> Option<&'a Value> {
    let pointer = schema.get("$ref")?.as_str()?.strip_prefix('#')?;
    if !pointer.is_empty() && !pointer.starts_with('/') {
        return None;
    }
    pointer.split('/').skip(1).try_fold(root, |parent, key| parent.get(&key.replace("~1", "/").replace("~0", "~")))
}

pub fn requires_property(schema: &Value, property: &str) -> bool {
    schema
        .get("required")
        .and_then(Value::as_list)
        .is_some_and(|names| names.iter().any(|name| name.as_str() == Some(property)))
}

/// Returns whether `schema` explicitly allows null, through `type`, `enum`, `const`, `anyOf` or `oneOf`.
pub fn allows_null(schema: &Value) -> bool {
    let any_value_matches = |keyword, predicate: &dyn Fn(&Value) -> bool| {
        schema.get(keyword).is_some_and(|keyword_value| match keyword_value {
            Value::List(choices) => choices.iter().any(predicate),
            single => predicate(single),
        })
    };
    any_value_matches("type", &|name| name.as_str() == Some("null"))
        || ["enum", "const"].into_iter().any(|keyword| any_value_matches(keyword, &Value::is_null))
        || ["anyOf", "oneOf"].into_iter().any(|keyword| any_value_matches(keyword, &allows_null))
}

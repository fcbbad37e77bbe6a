//! Expands a fixture's mock into a complete response, and passes it to the mocked tool.

use weir_spec::{Failure, FailureCode, Schema, Value, failure::Retryability, program::Step, schema::SchemaViolation};
use weir_tools::{MockAdapter, MockAttempt, MockFallback, MockOutcome, MockResponse};

use crate::sample::generate_sample;

const REAL_CALL_MOCK: &str = "real";
const ERROR_KEY: &str = "$error";

#[derive(Clone, Copy)]
pub(crate) enum MockTarget<'a> {
    /// A step that calls a tool.
    Tool { adapter: &'static MockAdapter, step: &'a Step },
    /// A sub-flow or `set` step. It has no tool, so the mock is its entire output.
    Output { schema: &'a Schema },
}

impl MockTarget<'_> {
    /// Whether `mock` requests the real call, which a tool that calls a model does not permit.
    pub(crate) fn is_real_call(self, mock: &Value) -> bool {
        matches!(self, Self::Tool { adapter, .. } if adapter.fallback != MockFallback::UseSample)
            && mock.as_str() == Some(REAL_CALL_MOCK)
    }

    /// Returns the outcome of an attempt that `mock` replaces. `attempt` is `None` to validate
    /// `mock` before the run starts.
    pub(crate) fn apply_mock(self, mock: &Value, attempt: Option<MockAttempt>) -> MockOutcome {
        if let Some(message) = mock.get(ERROR_KEY) {
            return match (message.as_str(), self) {
                (None, _) => MockOutcome::Invalid(format!("`{ERROR_KEY}` must be a string")),
                (Some(message), Self::Tool { adapter, .. }) => adapter.inject_error(message),
                (Some(message), Self::Output { .. }) => {
                    MockOutcome::Failed(Failure::new(FailureCode::Transport, message), Retryability::Allowed)
                }
            };
        }
        match self {
            Self::Output { schema } => match schema.validate_and_apply_defaults(mock, "") {
                Ok(output) => MockOutcome::Succeeded(output),
                Err(violations) => MockOutcome::Invalid(SchemaViolation::format_list(&violations)),
            },
            Self::Tool { adapter, step } => match build_response(adapter, step, mock) {
                Ok(response) => adapter.accept_response(step, attempt, response),
                Err(reason) => MockOutcome::Invalid(reason),
            },
        }
    }
}

/// Validates the fields of `mock`, and generates `data` from the step's schema if `mock` has neither `data` nor text.
fn build_response(adapter: &MockAdapter, step: &Step, mock: &Value) -> Result<MockResponse, String> {
    let Some(fields) = mock.as_object() else {
        return Err(format!("expected an object with the step's output, but found {}", mock.describe_type()));
    };
    let field_names = adapter.list_field_names(step);
    if let Some((unknown, _)) = fields.iter().find(|(name, _)| field_names.iter().all(|known| **known != ***name)) {
        return Err(format!("the step's output has no `{unknown}`; it has `{}`", field_names.join("`, `")));
    }
    let has_text = adapter.text_field.is_some_and(|field| fields.get(field).is_some());
    let data = match (fields.get("data"), &step.schema) {
        (None, Some(schema)) if !has_text => {
            Some(generate_sample(schema).ok_or("no sample value matches the step's schema, so `data` is required")?)
        }
        (data, _) => data.cloned(),
    };
    Ok(MockResponse { fields: fields.without_field("data"), data })
}

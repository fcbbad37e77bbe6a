//! Passes a mocked response through a tool's acceptance rules, without the tool's I/O.
//!
//! Invariant: an adapter calls the same function that accepts its tool's real response, so each rule is written once.

use weir_spec::{
    Failure, FailureCode, Object, Policy, Schema, Value,
    failure::Retryability,
    program::{Step, StepTool},
    schema::SchemaViolation,
};

use crate::{
    error::{Result, ToolError},
    input::{AcceptedCodes, ToolInput},
    secrets::{EncryptionConfig, SecretCapture, SecretSet},
};

/// How one tool is mocked. Each tool's module defines one, and its registration refers to it.
pub struct MockAdapter {
    pub fallback: MockFallback,
    /// The output field from which `data` is parsed.
    pub text_field: Option<&'static str>,
    /// The output field that decides whether the attempt succeeded.
    pub(crate) status_field: Option<&'static str>,
    /// Returns every output field that a mock may omit, with its default value.
    pub(crate) build_defaults: fn() -> Value,
    /// Builds the tool's typical failure from a message.
    pub(crate) build_error: fn(&str) -> ToolError,
    pub(crate) accept: fn(MockCall) -> Result<Value>,
}

/// The behavior of a test for a step that has no mock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MockFallback {
    RunTool,
    /// Runs the tool with [`crate::RunContext::scratch_dir`] set.
    RunConfined,
    /// Uses the default fields, and `data` generated from the step's schema.
    UseSample,
    /// Fails the test, because the tool would call a server.
    RequireMock,
}

pub struct MockResponse {
    /// Any of the output fields other than `data`.
    pub fields: Object,
    /// Structured output. If it is `None`, the tool parses `data` from its text field.
    pub data: Option<Value>,
}

#[derive(Debug)]
pub enum MockOutcome {
    Succeeded(Value),
    Failed(Failure, Retryability),
    /// The response violates the tool's contract or the step's schema, for this reason.
    Invalid(String),
}

/// The argument of [`MockAdapter::accept`].
#[derive(Clone, Copy)]
pub(crate) struct MockCall<'a> {
    /// The output fields, with defaults, validated against the tool's contract.
    pub fields: &'a Value,
    /// The schema for `data`, if the tool must parse `data` from its text field.
    pub schema: Option<&'a Schema>,
    pub step: &'a Step,
    pub attempt: Option<MockAttempt<'a>>,
}

/// The attempt that a mock responds to.
#[derive(Clone, Copy)]
pub struct MockAttempt<'a> {
    pub input: &'a Value,
    /// See [`crate::AttemptRequest::is_retry`].
    pub is_retry: bool,
}

impl<'a> MockCall<'a> {
    pub(crate) fn read_string(self, name: &str) -> Result<&'a str> {
        let value = self.fields.get(name).and_then(Value::as_str);
        value.ok_or_else(|| build_invalid_response_error(format!("`{name}` must be a string")))
    }

    pub(crate) fn read_integer<T: TryFrom<i64>>(self, name: &str) -> Result<T> {
        let value = self.fields.get(name).and_then(Value::as_i64).and_then(|integer| integer.try_into().ok());
        value.ok_or_else(|| build_invalid_response_error(format!("`{name}` is out of range")))
    }

    /// Reads `ok_codes` or `ok_status` from the step's input. While the input is unknown, every code is accepted.
    pub(crate) fn read_accepted_codes(self, name: &str) -> Result<Option<AcceptedCodes>> {
        let Some(MockAttempt { input: value, .. }) = self.attempt else { return Ok(Some(AcceptedCodes::Any)) };
        let schema = self.step.contract().map(|contract| &contract.input);
        ToolInput { value, schema, policy: &Policy::default(), encryption: None }.read_accepted_codes(name)
    }
}

impl MockAdapter {
    /// Returns the names of the fields in the output of `step`.
    pub fn list_field_names(&self, step: &Step) -> Vec<String> {
        let defaults = self.build_default_fields(step);
        let mut names: Vec<_> = defaults.iter().map(|(name, _)| name.to_string()).collect();
        if step.schema.is_some() && defaults.get("data").is_none() {
            names.push("data".into());
        }
        names
    }

    /// Returns the outcome of an attempt that fails with `message`.
    pub fn inject_error(&self, message: &str) -> MockOutcome {
        let ToolError { failure, retryability, .. } = (self.build_error)(message);
        MockOutcome::Failed(failure, retryability)
    }

    /// Returns the outcome of an attempt of `step` that receives `response`. `attempt` is `None`
    /// to validate `response` before the input is known.
    ///
    /// The schema's JavaScript refinement is not run, since a generated sample could not satisfy it.
    pub fn accept_response(&self, step: &Step, attempt: Option<MockAttempt>, response: MockResponse) -> MockOutcome {
        match self.build_output(step, attempt, response) {
            Ok(output) => MockOutcome::Succeeded(output),
            Err(ToolError { failure, .. }) if failure.code == FailureCode::InvalidReply => {
                MockOutcome::Invalid(failure.message)
            }
            Err(ToolError { failure, retryability, .. }) => MockOutcome::Failed(failure, retryability),
        }
    }

    /// Omits the fields that only a later version of the contract of `step` has.
    fn build_default_fields(&self, step: &Step) -> Object {
        let defaults = (self.build_defaults)().as_object().cloned().unwrap_or_default();
        let Some(contract) = step.contract() else { return defaults };
        let newest_contract = contract.builtin.newest_contract();
        let names = defaults.iter().map(|(name, _)| name);
        names
            .filter(|name| newest_contract.has_output_field(name) && !contract.has_output_field(name))
            .fold(defaults.clone(), |fields, name| fields.without_field(name))
    }

    fn build_output(&self, step: &Step, attempt: Option<MockAttempt>, response: MockResponse) -> Result<Value> {
        let data = match (response.data, &step.schema) {
            (Some(data), Some(schema)) => Some(validate_and_apply_defaults(schema, &data, "data")?),
            (data, _) => data,
        };
        let mut fields = self.build_default_fields(step);
        if let (Some(text_field), Some(data)) = (self.text_field, &data) {
            fields = fields.with_field(text_field, data.to_string().into());
        }
        for (name, value) in response.fields.iter() {
            fields = fields.with_field(name, value.clone());
        }
        let fields = Value::from(fields);
        if let StepTool::Builtin(contract) = &step.tool {
            validate_and_apply_defaults(&Schema::new(contract.output.clone()), &fields, "")?;
        }

        // The text is parsed only if the step accepts the mocked status, which depends on its input.
        let has_status = self.status_field.is_some_and(|name| response.fields.get(name).is_some());
        let parses_text = data.is_none() && (attempt.is_some() || !has_status);
        let schema = step.schema.as_ref().filter(|_| parses_text);
        let output = (self.accept)(MockCall { fields: &fields, schema, step, attempt })?;
        Ok(match (data, output.as_object()) {
            (Some(data), Some(object)) => object.with_field("data", data).into(),
            _ => output,
        })
    }
}

/// Encrypts and masks the secret fields in the mocked `output` of `step`, as after a real attempt.
pub fn encrypt_mocked_secrets(step: &Step, encryption: &EncryptionConfig, output: Value) -> MockOutcome {
    let result = SecretCapture::prepare_for_step(step, encryption).and_then(|capture| {
        let Some(mut capture) = capture else { return Ok(output) };
        let output = capture.encrypt_fields(&output)?;
        SecretSet::new(capture.secrets).mask_output(&output, &step.output_reads, |_| true)
    });
    result.map_or_else(|error| MockOutcome::Failed(error.failure, error.retryability), MockOutcome::Succeeded)
}

fn validate_and_apply_defaults(schema: &Schema, value: &Value, name: &str) -> Result<Value> {
    schema
        .validate_and_apply_defaults(value, name)
        .map_err(|violations| build_invalid_response_error(SchemaViolation::format_list(&violations)))
}

fn build_invalid_response_error(message: String) -> ToolError {
    ToolError::permanent(FailureCode::InvalidReply, message)
}

//! The `js` tool, and the JavaScript refinements that a schema may contain.

use std::{cell::LazyCell, collections::HashSet};

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use weir_spec::{FailureCode, Schema, Value, duration, value::Number};

use crate::{
    context::{ToolContext, build_canceled_error},
    error::{Result, ToolError},
    limits,
    mock::{MockAdapter, MockFallback},
    output::{self, REFINE_KEYWORD},
};

const ROUNDED_INPUT_HELP: &str = "which JavaScript would round; pass its `string()`, or pass `toJSON()` of the input to `JSON.parse` to accept rounding";
const ROUNDED_RESULT_HELP: &str =
    "which is beyond 2^53, so JavaScript may have rounded it; compute it with `BigInt`, and return it as a string";

/// Fails if `value`, which `subject` names, contains a number that satisfies `predicate`.
fn reject_number(value: &Value, predicate: impl Fn(&Value) -> bool, subject: &str, help: &str) -> Result<()> {
    let Some((path, _)) = value.find_value(&predicate) else { return Ok(()) };
    let location = if path.is_empty() { String::new() } else { format!(" at `{path}`") };
    Err(ToolError::permanent(FailureCode::JsError, format!("{subject} has a number{location}, {help}")))
}

pub(crate) async fn run_js(context: &ToolContext<'_>) -> Result<Value> {
    let input = context.input();
    let argument = input.get_field("input").unwrap_or(&Value::Null);
    let is_rounded = |value: &Value| value.as_number().is_some_and(Number::is_rounded_by_double);
    reject_number(argument, is_rounded, "the input", ROUNDED_INPUT_HELP)?;
    let result = evaluate_function(context, input.read_required_string("code")?, argument).await?;
    // A large double of the input, such as `1e18`, returns as an integer.
    let input_numbers = LazyCell::new(|| {
        let mut numbers = HashSet::new();
        argument.contains_value(&mut |value| {
            numbers.extend(value.as_number().cloned());
            false
        });
        numbers
    });
    let may_be_rounded = |value: &Value| {
        value.is_inexact_integer() && value.as_number().is_some_and(|number| !input_numbers.contains(number))
    };
    reject_number(&result, may_be_rounded, "the result", ROUNDED_RESULT_HELP)?;
    let data = match &context.attempt.step.schema {
        Some(schema) => output::validate_output(schema, &result, "the result").map_err(ToolError::into_permanent)?,
        None => result,
    };
    Ok(Value::object([("data", data)]))
}

/// A `js` step's response is always structured, so there is no text to parse and no status to check.
pub(crate) static MOCK_ADAPTER: MockAdapter = MockAdapter {
    fallback: MockFallback::RunTool,
    text_field: None,
    status_field: None,
    build_defaults: || Value::object([("data", Value::Null)]),
    build_error: |message| ToolError::permanent(FailureCode::JsError, message),
    accept: |call| Ok(call.fields.clone()),
};

/// Returns the source of the function, generated from zod's `refine`, that lists the violations in schema-valid data.
pub(crate) fn get_refinement_code(schema: &Schema) -> Option<&str> {
    schema.source().get(REFINE_KEYWORD)?.as_str()
}

pub(crate) async fn run_refinement(context: &ToolContext<'_>, code: &str, data: &Value) -> Result<()> {
    // The server has applied the write, so a retry would repeat it.
    let attempt = context.attempt;
    let is_final = attempt.step.builtin() == Some(weir_spec::Builtin::Http) && crate::http::is_write(&attempt.input);
    let result = check_refinement(context, code, data).await;
    let result = result.map_err(|error| ToolError { rejected_data: Some(data.clone()), ..error });
    result.map_err(|error| if is_final { error.into_permanent() } else { error })
}

async fn check_refinement(context: &ToolContext<'_>, code: &str, data: &Value) -> Result<()> {
    let help = "which is beyond 2^53, so a JavaScript refinement would round it; remove the refinement";
    reject_number(data, Value::is_inexact_integer, "the response", help)?;
    let violations = evaluate_function(context, code, data).await?;
    let violations: Vec<_> = violations.as_list().unwrap_or_default().iter().filter_map(Value::as_str).collect();
    if violations.is_empty() {
        return Ok(());
    }
    Err(ToolError::transient(FailureCode::InvalidReply, "the response fails validation against the schema")
        .with_detail(&context.masker.mask_head_excerpt(&violations.join("; "))))
}

struct InterruptOnDrop(Arc<AtomicBool>);

impl Drop for InterruptOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

async fn evaluate_function(context: &ToolContext<'_>, code: &str, input: &Value) -> Result<Value> {
    let timeout_ms = context.attempt.step.timeout_ms.unwrap_or(limits::DEFAULT_JS_TIMEOUT_MS as u64);
    let limits =
        weir_js::JsLimits { max_memory_bytes: limits::MAX_JS_MEMORY_BYTES, timeout: Duration::from_millis(timeout_ms) };
    let interrupt = InterruptOnDrop(Arc::default());
    let code = code.to_owned();
    let input = input.clone();
    let interrupt_flag = interrupt.0.clone();
    let parse_result = move |result: std::result::Result<String, weir_js::JsError>| {
        let json = result.map_err(|error| match error {
            weir_js::JsError::Exception { message, .. } => ToolError::permanent(FailureCode::JsError, message),
            weir_js::JsError::Timeout(_) => {
                let limit = duration::format_exact(timeout_ms);
                ToolError::permanent(
                    FailureCode::Timeout,
                    format!("the code ran for more than {limit}; set `timeout` to change the limit"),
                )
            }
            weir_js::JsError::OutOfMemory(_) => ToolError::permanent(FailureCode::LimitExceeded, error.to_string()),
            weir_js::JsError::Interrupted => build_canceled_error(),
        })?;
        Value::parse(&json).map_err(|error| {
            ToolError::permanent(FailureCode::JsError, format!("the result cannot be stored: {error}"))
        })
    };
    let (sender, receiver) = tokio::sync::oneshot::channel();
    tokio::task::spawn_blocking(move || {
        weir_js::call_function(&code, &input.to_string(), limits, interrupt_flag, |result| {
            let _ = sender.send(parse_result(result));
        })
    });
    let wait_for_result = async {
        receiver.await.unwrap_or_else(|_| {
            Err(ToolError::permanent(FailureCode::JsError, "internal error in the JavaScript engine"))
        })
    };
    context.with_deadline(wait_for_result).await
}

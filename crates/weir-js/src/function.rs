//! Evaluates the function of a `js` step: one call, with a JSON argument and a JSON result.

use std::sync::{Arc, atomic::AtomicBool};

use rquickjs::{Ctx, Exception, Function, Value, promise::MaybePromise};

use crate::{
    globals::needs_optional_globals,
    sandbox::{JsError, JsLimits, JsSandbox, evaluate_script},
};

const CHECK_LIMITS: JsLimits = JsLimits { max_memory_bytes: 256 << 20, timeout: crate::limits::FUNCTION_CHECK_TIMEOUT };

/// Throws for the values that `JSON.stringify` would silently convert to `null` or `{}`.
const STRICT_JSON_REPLACER: &str = "(key, value) => {
    if (typeof value === 'number' ? !Number.isFinite(value) : value instanceof Map || value instanceof Set || value instanceof Promise)
        throw new TypeError(`the result contains ${value}${key && ` at \\`${key}\\``}, which JSON cannot represent`);
    return value;
}";

/// Calls `code`, a function that may be `async`, with `input_json`, and blocks until it completes. A result of
/// `undefined` becomes `null`.
///
/// `on_result` is called before the engine is freed, which takes a sixth of the time of a short call.
/// Setting `interrupt` aborts the call. The calling thread needs 2 MiB of stack.
pub fn call_function<T>(
    code: &str,
    input_json: &str,
    limits: JsLimits,
    interrupt: Arc<AtomicBool>,
    on_result: impl FnOnce(Result<String, JsError>) -> T,
) -> T {
    let sandbox = match JsSandbox::with_optional_globals(limits, interrupt, needs_optional_globals(code, input_json)) {
        Ok(sandbox) => sandbox,
        Err(error) => return on_result(Err(error)),
    };
    let result = sandbox.run_in_context(|ctx| {
        let result: Value =
            compile_function(ctx, code)?.call::<_, MaybePromise>((ctx.json_parse(input_json)?,))?.finish()?;
        to_json(ctx, result)
    });
    on_result(result.map_err(|error| append_line_number(error, &sandbox.stack_trace.take())))
}

/// Fails unless `code` is a function. The function is not called.
pub fn check_function(code: &str) -> Result<(), JsError> {
    let sandbox = JsSandbox::new(CHECK_LIMITS, Arc::default())?;
    sandbox
        .run_in_context(|ctx| compile_function(ctx, code).map(drop))
        .map_err(|error| append_line_number(error, &sandbox.stack_trace.take()))
}

fn compile_function<'js>(ctx: &Ctx<'js>, code: &str) -> rquickjs::Result<Function<'js>> {
    let value = evaluate_script(ctx, "code", &format!("({}\n)", code.trim_end().trim_end_matches(';')))?;
    value.into_function().ok_or_else(|| Exception::throw_type(ctx, "`code` must be a function, such as `x => x.a + 1`"))
}

fn to_json<'js>(ctx: &Ctx<'js>, value: Value<'js>) -> rquickjs::Result<String> {
    let to_string_or_null =
        |json: Option<rquickjs::String>| json.map_or_else(|| Ok("null".into()), |json| json.to_string());
    let json: String = to_string_or_null(ctx.json_stringify(value.clone())?)?;
    // A replacer makes serialization several times slower, so it runs only if a value may have been lost.
    if json.contains("null") || json.contains("{}") {
        ctx.json_stringify_replacer(value, evaluate_script(ctx, "weir:json", STRICT_JSON_REPLACER)?)?;
    }
    Ok(json)
}

fn append_line_number(error: JsError, stack: &str) -> JsError {
    let JsError::Exception { message } = error else { return error };
    let line = stack.split_once("code:").and_then(|(_, rest)| rest.split(':').next()?.parse::<u32>().ok());
    let message = line.map_or(message.clone(), |line| format!("{message} (line {line} of the code)"));
    JsError::Exception { message }
}

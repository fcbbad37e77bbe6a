//! A new QuickJS runtime with time and memory limits, and without a clock or randomness.

use std::{
    cell::RefCell,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use rquickjs::{
    Coerced, Context, Ctx, Runtime, Value,
    context::{EvalOptions, intrinsic},
};

use crate::{
    exception::{EngineException, classify_exception},
    globals::install_globals,
};

/// Half of the default 2 MiB stack of a Rust thread.
const MAX_STACK_BYTES: usize = 1024 * 1024;

/// All intrinsics except `performance`, which is a clock, and `WeakRef`, which exposes garbage collection.
type Intrinsics = (
    intrinsic::Date,
    intrinsic::Eval,
    intrinsic::RegExp,
    intrinsic::Json,
    intrinsic::Proxy,
    intrinsic::MapSet,
    intrinsic::TypedArrays,
    intrinsic::Promise,
);

#[derive(Clone, Copy, Debug)]
pub struct JsLimits {
    pub max_memory_bytes: usize,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.format_message("the code"))]
pub enum JsError {
    /// The code has a syntax error, or threw an exception.
    Exception {
        message: String,
    },
    Timeout(Duration),
    OutOfMemory(usize),
    Interrupted,
}

impl JsError {
    /// Formats the error. `subject` names what was being evaluated.
    pub(crate) fn format_message(&self, subject: &str) -> String {
        match self {
            Self::Exception { message } => message.clone(),
            Self::Timeout(timeout) => format!("{subject} ran for more than {timeout:?}"),
            Self::OutOfMemory(max_bytes) => format!("{subject} needs more than {} MiB of memory", max_bytes >> 20),
            Self::Interrupted => format!("{subject} was interrupted"),
        }
    }

    pub(crate) fn from_message(message: impl Into<String>) -> Self {
        Self::Exception { message: message.into() }
    }
}

pub(crate) struct JsSandbox {
    context: Context,
    interrupt_check: InterruptCheck,
    /// The engine's stack trace of the last failure.
    pub(crate) stack_trace: RefCell<String>,
}

#[derive(Clone)]
struct InterruptCheck {
    limits: JsLimits,
    started_at: Instant,
    interrupt: Arc<AtomicBool>,
}

impl InterruptCheck {
    fn check_interrupt(&self) -> Option<JsError> {
        if self.interrupt.load(Ordering::Relaxed) {
            return Some(JsError::Interrupted);
        }
        (self.started_at.elapsed() > self.limits.timeout).then_some(JsError::Timeout(self.limits.timeout))
    }
}

impl JsSandbox {
    pub(crate) fn new(limits: JsLimits, interrupt: Arc<AtomicBool>) -> Result<Self, JsError> {
        Self::with_optional_globals(limits, interrupt, true)
    }

    pub(crate) fn with_optional_globals(
        limits: JsLimits,
        interrupt: Arc<AtomicBool>,
        has_optional_globals: bool,
    ) -> Result<Self, JsError> {
        let to_memory_error = |_| JsError::OutOfMemory(limits.max_memory_bytes);
        let runtime = Runtime::new().map_err(to_memory_error)?;
        let context = Context::custom::<Intrinsics>(&runtime).map_err(to_memory_error)?;
        let interrupt_check = InterruptCheck { limits, started_at: Instant::now(), interrupt };
        let handler_check = interrupt_check.clone();
        runtime.set_memory_limit(limits.max_memory_bytes);
        runtime.set_max_stack_size(MAX_STACK_BYTES);
        runtime.set_interrupt_handler(Some(Box::new(move || handler_check.check_interrupt().is_some())));
        let sandbox = Self { context, interrupt_check, stack_trace: RefCell::default() };
        sandbox.run_in_context(|ctx| install_globals(ctx, has_optional_globals))?;
        Ok(sandbox)
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        self.context.runtime()
    }

    pub(crate) fn run_in_context<T>(
        &self,
        operation: impl for<'js> FnOnce(&Ctx<'js>) -> rquickjs::Result<T>,
    ) -> Result<T, JsError> {
        self.context.with(|ctx| operation(&ctx).map_err(|error| self.convert_error(&ctx, error)))
    }

    fn convert_error(&self, ctx: &Ctx, error: rquickjs::Error) -> JsError {
        let thrown = ctx.catch();
        self.stack_trace.replace(thrown.as_exception().and_then(|exception| exception.stack()).unwrap_or_default());
        if let Some(reason) = self.interrupt_check.check_interrupt() {
            return reason;
        }
        let coerce_to_string = |value: Value| value.get::<Coerced<String>>().map(|text| text.0).ok();
        match error {
            rquickjs::Error::Allocation => JsError::OutOfMemory(self.interrupt_check.limits.max_memory_bytes),
            rquickjs::Error::WouldBlock => JsError::from_message("the code awaits a promise that never settles"),
            // With no memory left for an error object, the engine throws null.
            rquickjs::Error::Exception if thrown.is_null() => {
                JsError::OutOfMemory(self.interrupt_check.limits.max_memory_bytes)
            }
            rquickjs::Error::Exception => {
                match coerce_to_string(thrown)
                    .unwrap_or_else(|| "the code threw a value that cannot be converted to a string".into())
                {
                    message if let Some(EngineException::OutOfMemory) = classify_exception(&message) => {
                        JsError::OutOfMemory(self.interrupt_check.limits.max_memory_bytes)
                    }
                    message => JsError::Exception { message },
                }
            }
            other => JsError::from_message(other.to_string()),
        }
    }
}

pub(crate) fn evaluate_script<'js>(ctx: &Ctx<'js>, name: &str, source: &str) -> rquickjs::Result<Value<'js>> {
    let mut options = EvalOptions::default();
    options.strict = false;
    options.filename = Some(name.into());
    ctx.eval_with_options(source, options)
}

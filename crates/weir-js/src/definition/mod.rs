//! Evaluates `flow.ts` or `dist/flow.js` to plain data.
//!
//! Invariant: the data depends only on the imported files, so a flow has the same digest on every host.

mod export;
mod instrument;
mod modules;
mod resolve;
mod spanned_value;
mod transpile;

use std::{cell::RefCell, io, path::Path, rc::Rc, sync::Arc, thread};

use export::{ExportError, KeyPath, ValueExporter};
pub use modules::RELAY_SDK_SPECIFIER;
use modules::{ModuleLoader, ModuleRegistry};
use rquickjs::{Ctx, Function, Module, Object, Value};
pub use spanned_value::{
    DefinitionError, DefinitionErrorKind, ModuleSource, SourceSpan, SpannedField, SpannedValue, SpannedValueKind,
};

use crate::{
    exception::{EngineException, classify_exception},
    limits,
    sandbox::{JsError, JsLimits, JsSandbox},
};

/// The name of the module that imports the entry.
const BOOTSTRAP_MODULE_NAME: &str = "<start>";

pub struct EvaluatedDefinition {
    /// The package's own modules, with the entry first.
    pub files: Vec<ModuleSource>,
    /// The argument of `defineFlow`. Each step is an object with its `kind`, and each schema is JSON Schema.
    pub flow: Result<SpannedValue, DefinitionError>,
}

/// Evaluates `entry`, a path within the package at `root`. Fails only if the entry cannot be read.
pub fn load_definition(
    root: &Path,
    entry: &str,
    read_file: impl Fn(&Path) -> io::Result<String> + Send + 'static,
) -> io::Result<EvaluatedDefinition> {
    let root = root.canonicalize()?;
    let evaluate = || {
        let registry = Rc::new(RefCell::new(ModuleRegistry::new(root, entry, Box::new(read_file))));
        let flow = evaluate_definition(&ModuleLoader(registry.clone()), entry);
        let files: Vec<_> = registry.borrow_mut().files.drain(..).map(|(source, _)| source).collect();
        match flow {
            Err(error) if files.is_empty() => Err(io::Error::other(error.message)),
            flow => Ok(EvaluatedDefinition { files, flow }),
        }
    };
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(limits::PARSER_STACK_BYTES).spawn_scoped(scope, evaluate)?;
        parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// The state of an evaluation at the time that it failed.
#[derive(Default)]
struct FailureContext {
    /// The span of the last value that was exported.
    last_span: SourceSpan,
    stack: String,
    /// The `message` property of the thrown value, if its `name` is `Error`.
    plain_message: Option<String>,
}

fn evaluate_definition(loader: &ModuleLoader, entry: &str) -> Result<SpannedValue, DefinitionError> {
    let mut context = FailureContext::default();
    let limits =
        JsLimits { max_memory_bytes: limits::MAX_DEFINITION_MEMORY_BYTES, timeout: limits::DEFINITION_TIMEOUT };
    let outcome = JsSandbox::new(limits, Arc::default()).and_then(|sandbox| {
        sandbox.runtime().set_loader(loader.clone(), loader.clone());
        let outcome = sandbox.run_in_context(|ctx| match export_flow(ctx, loader, entry, &mut context.last_span) {
            Ok(data) => Ok(Ok(data)),
            Err(ExportError::Invalid(error)) => Ok(Err(error)),
            Err(ExportError::Exception(rquickjs::Error::Exception)) => {
                let thrown = ctx.catch();
                if let Some(exception) = thrown.as_exception() {
                    if let Some(error) = loader.find_load_failure(exception) {
                        return Ok(Err(error));
                    }
                    if exception.get::<_, String>("name").is_ok_and(|name| name == "Error") {
                        context.plain_message = exception.message().filter(|message| !message.is_empty());
                    }
                }
                Err(ctx.throw(thrown))
            }
            Err(ExportError::Exception(error)) => Err(error),
        });
        context.stack = sandbox.stack_trace.take();
        outcome
    });
    outcome.unwrap_or_else(|error| Err(to_definition_error(error, context, &loader.0.borrow())))
}

/// Imports `entry` and converts its default export to data. Sets `last_span` to the span of the last converted value.
fn export_flow(
    ctx: &Ctx,
    loader: &ModuleLoader,
    entry: &str,
    last_span: &mut SourceSpan,
) -> Result<SpannedValue, ExportError> {
    let loader_hooks = import_module(ctx, "weir:loader-hooks.js")?;
    let flow: Value = import_module(ctx, entry)?.get("default")?;
    if !loader_hooks.get::<_, Function>("isFlow")?.call::<_, bool>((flow.clone(),))? {
        let message = "this file must end with `export default defineFlow({ … })`";
        return Err(ExportError::Invalid(DefinitionError::new(
            DefinitionErrorKind::NotAFlow,
            message,
            SourceSpan::default(),
        )));
    }
    let literals = std::mem::take(&mut loader.0.borrow_mut().literals);
    let mut exporter = ValueExporter::new(&loader_hooks, &literals)?;
    let data = exporter.export_value(flow, SourceSpan::default(), KeyPath::default());
    *last_span = exporter.current_span;
    data
}

fn import_module<'js>(ctx: &Ctx<'js>, name: &str) -> rquickjs::Result<Object<'js>> {
    let code = format!("export * as all from {};", serde_json::Value::from(name));
    let (module, promise) = Module::declare(ctx.clone(), BOOTSTRAP_MODULE_NAME, code)?.eval()?;
    promise.finish::<()>()?;
    module.get("all")
}

fn to_definition_error(error: JsError, context: FailureContext, registry: &ModuleRegistry) -> DefinitionError {
    let FailureContext { last_span, stack, plain_message } = context;
    let throw_span = registry.locate_stack_trace(&stack);
    let JsError::Exception { message: thrown_message } = error else {
        // The engine records its position only at calls, so a tight loop may be several lines after the span.
        let message = format!("{}, at or after this point", error.format_message("the definition"));
        return DefinitionError::new(DefinitionErrorKind::LimitExceeded, message, throw_span.unwrap_or(last_span));
    };
    let engine_exception = classify_exception(&thrown_message);
    let span = match engine_exception {
        Some(EngineException::MissingExport(name)) => throw_span.or_else(|| registry.find_import(name)),
        _ => throw_span,
    };
    let span = span.unwrap_or(last_span);
    let token = registry.files.get(span.file_index).and_then(|(source, _)| source.text.get(span.to_range()));
    let mut message = match (engine_exception, token) {
        (Some(EngineException::NotCallable), Some(token)) if !token.is_empty() => {
            format!("`{token}` is not a function here")
        }
        // The engine names the SDK by its internal module name.
        _ => plain_message.as_ref().unwrap_or(&thrown_message).replace("weir:index.js", "weir"),
    };
    if let Some(frame) = stack.lines().next()
        && frame.contains("/node_modules/")
    {
        message = format!("{message}, {}", frame.trim());
    }
    DefinitionError::new(DefinitionErrorKind::Invalid, message, span)
}

//! The modules of one definition: the SDK, the package's own files, and its libraries.

use std::{
    cell::RefCell,
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
    rc::Rc,
};

use rquickjs::{
    Ctx, Exception, Function, Module, Object, Value,
    loader::{ImportAttributes, Loader, Resolver},
};

use super::{
    instrument::LiteralSpans,
    resolve::{ImportKind, ResolvedModule, resolve_specifier},
    spanned_value::{DefinitionError, DefinitionErrorKind, ModuleSource, SourceSpan},
    transpile::{self, find_excessive_nesting, has_module_syntax, transpile_module},
};
use crate::{limits, sandbox::evaluate_script};

const SDK_MODULES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/sdk.rs"));
const SDK_SPECIFIERS: [&str; 2] = ["weir", RELAY_SDK_SPECIFIER];
pub const RELAY_SDK_SPECIFIER: &str = "@ganderbite/relay-core";
const SDK_PREFIX: &str = "weir:";
/// The property of an exception that contains its index in `ModuleRegistry::load_failures`.
const LOAD_FAILURE_PROPERTY: &str = "$weirLoadFailure";

/// Reads a file to a string.
type ReadFileFn = Box<dyn Fn(&Path) -> io::Result<String>>;

pub(super) struct ModuleRegistry {
    root: PathBuf,
    read_file: ReadFileFn,
    /// Keyed by module name: the package-relative path for the package's own files, and otherwise the absolute path.
    resolved_modules: HashMap<String, ResolvedModule>,
    /// The package's own files, each with the index of its first literal in `literals`.
    pub(super) files: Vec<(ModuleSource, usize)>,
    pub(super) literals: Vec<LiteralSpans>,
    /// The spans of import specifiers, keyed by importer and specifier.
    imports: HashMap<(String, String), Vec<SourceSpan>>,
    /// The span of the import that is being resolved. Errors inside a library are reported at this span.
    last_import: SourceSpan,
    /// Every failure to resolve or load a module. Each has a source span, which the exception thrown for it lacks.
    load_failures: Vec<DefinitionError>,
}

impl ModuleRegistry {
    pub(super) fn new(root: PathBuf, entry: &str, read_file: ReadFileFn) -> Self {
        let resolved_modules =
            HashMap::from([(entry.into(), ResolvedModule { path: root.join(entry), package_root: root.clone() })]);
        Self {
            root,
            read_file,
            resolved_modules,
            files: Vec::new(),
            literals: Vec::new(),
            imports: HashMap::new(),
            last_import: SourceSpan::default(),
            load_failures: Vec::new(),
        }
    }

    /// Returns the span of the innermost frame of `stack` that is in one of the package's own files.
    pub(super) fn locate_stack_trace(&self, stack: &str) -> Option<SourceSpan> {
        stack.lines().find_map(|frame| {
            let mut parts = frame.trim_end_matches(')').rsplitn(3, ':');
            let column = parts.next()?.parse().ok()?;
            let line = parts.next()?.parse().ok()?;
            let location = parts.next()?;
            let is_frame_in_file =
                |path: &str| location.strip_suffix(path).is_some_and(|before| before.ends_with([' ', '(']));
            let file_index = self.files.iter().position(|(source, _)| is_frame_in_file(&source.path))?;
            transpile::map_to_source_span(&self.files[file_index].0, file_index, self.files[file_index].1, line, column)
        })
    }

    /// Returns the span of the first import of `name`. The engine provides no stack trace for a missing export.
    pub(super) fn find_import(&self, name: &str) -> Option<SourceSpan> {
        let imports = self.imports.values().flatten().filter_map(|span| {
            let before = &self.files[span.file_index].0.text[..span.start as usize];
            let statement_start = before.rfind("import")?;
            let start = (statement_start + before[statement_start..].find(name)?) as u32;
            Some(SourceSpan { start, end: start + name.len() as u32, ..*span })
        });
        imports.min_by_key(|span| (span.file_index, span.start))
    }

    fn resolve_import(
        &mut self,
        importer: &str,
        specifier: &str,
        import_kind: ImportKind,
    ) -> Result<String, DefinitionError> {
        if let Some(spans) = self.imports.get(&(importer.into(), specifier.into())) {
            self.last_import = spans[0];
        }
        let importer_module =
            self.resolved_modules.get(importer).ok_or_else(|| self.build_import_error("only a module can import"))?;
        let resolved = resolve_specifier(importer_module, specifier, import_kind)
            .map_err(|message| self.build_import_error(message))?;
        let relative_path = resolved.path.strip_prefix(&self.root).ok().filter(|_| resolved.package_root == self.root);
        let name = relative_path.unwrap_or(&resolved.path).to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
        self.resolved_modules.insert(name.clone(), resolved);
        Ok(name)
    }

    fn build_import_error(&self, message: impl Into<String>) -> DefinitionError {
        DefinitionError::new(DefinitionErrorKind::Import, message, self.last_import)
    }

    fn read_module_source(&self, name: &str) -> Result<String, DefinitionError> {
        let path = &self.resolved_modules[name].path;
        if fs::metadata(path).is_ok_and(|file| file.len() > limits::MAX_MODULE_BYTES) {
            let message = format!("`{name}` is larger than {} MiB", limits::MAX_MODULE_BYTES >> 20);
            return Err(DefinitionError::new(DefinitionErrorKind::LimitExceeded, message, self.last_import));
        }
        (self.read_file)(path).map_err(|error| self.build_import_error(format!("cannot read `{name}`: {error}")))
    }

    /// Returns the JavaScript code of the ES module `name`, or `None` if `name` is a CommonJS module.
    fn load_es_module(&mut self, name: &str) -> Result<Option<String>, DefinitionError> {
        let source = ModuleSource { path: name.into(), text: self.read_module_source(name)? };
        let is_package_file = self.resolved_modules[name].package_root == self.root;
        if is_package_file {
            self.files.push((source.clone(), self.literals.len()));
        }
        if name.ends_with(".json") {
            let parse = format_json_parse_call(&source).map_err(|message| self.build_import_error(message))?;
            return Ok(Some(format!("export default {parse};")));
        }
        if !is_package_file && !name.ends_with("ts") {
            let is_module = name.ends_with(".mjs")
                || find_excessive_nesting(&source.text).is_some()
                || has_module_syntax(&source.text);
            return Ok(is_module.then_some(source.text));
        }
        if !is_package_file {
            return Err(self.build_import_error(format!(
                "the library file `{name}` is TypeScript: a library must be compiled to JavaScript"
            )));
        }
        let transpiled = transpile_module(&source, self.files.len() - 1, &mut self.literals)?;
        for (specifier, span) in transpiled.imports {
            self.imports.entry((name.into(), specifier)).or_default().push(span);
        }
        Ok(Some(transpiled.code))
    }

    fn load_commonjs_module(&self, name: &str) -> Result<String, DefinitionError> {
        let mut source = ModuleSource { path: name.into(), text: self.read_module_source(name)? };
        if name.ends_with(".json") {
            source.text = format!(
                "module.exports = {}",
                format_json_parse_call(&source).map_err(|message| self.build_import_error(message))?
            );
        }
        let globals = "process = { env: {} }, global = globalThis";
        Ok(format!(
            "(function (module, exports, require, {globals}) {{ (function () {{{}\n}}).call(this) }})",
            source.text
        ))
    }
}

fn format_json_parse_call(source: &ModuleSource) -> Result<String, String> {
    serde_json::from_str::<serde_json::Value>(&source.text)
        .map_err(|error| format!("`{}` is not JSON: {error}", source.path))?;
    Ok(format!("JSON.parse({})", serde_json::Value::from(&*source.text)))
}

#[derive(Clone)]
pub(super) struct ModuleLoader(pub(super) Rc<RefCell<ModuleRegistry>>);

impl ModuleLoader {
    /// Runs `operation`. If it fails, records the error in `load_failures` and throws a JavaScript exception.
    fn run_or_throw<T>(
        &self,
        ctx: &Ctx,
        operation: impl FnOnce(&mut ModuleRegistry) -> Result<T, DefinitionError>,
    ) -> rquickjs::Result<T> {
        let mut registry = self.0.borrow_mut();
        let error = match operation(&mut registry) {
            Ok(result) => return Ok(result),
            Err(error) => error,
        };
        let index = registry.load_failures.len();
        let message = error.message.clone();
        registry.load_failures.push(error);
        // Creating the exception can call a module's `Error.prepareStackTrace`, which can load another module.
        drop(registry);
        let exception = Exception::from_message(ctx.clone(), &message)?;
        exception.prop(LOAD_FAILURE_PROPERTY, index)?;
        Err(exception.throw())
    }

    /// Returns the load failure for which `exception` was thrown, if there is one.
    pub(super) fn find_load_failure(&self, exception: &Exception) -> Option<DefinitionError> {
        let index: usize = exception.get(LOAD_FAILURE_PROPERTY).ok()?;
        self.0.borrow().load_failures.get(index).cloned()
    }

    fn build_commonjs_facade<'js>(&self, ctx: &Ctx<'js>, name: &str) -> rquickjs::Result<String> {
        let resolver = self.clone();
        let compiler = self.clone();
        let resolve = move |ctx: Ctx, importer: String, specifier: String| {
            resolver.run_or_throw(&ctx, |registry| registry.resolve_import(&importer, &specifier, ImportKind::Require))
        };
        let compile = move |ctx: Ctx<'js>, name: String| -> rquickjs::Result<Value<'js>> {
            evaluate_script(&ctx, &name, &compiler.run_or_throw(&ctx, |registry| registry.load_commonjs_module(&name))?)
        };
        let host = Object::new(ctx.clone())?;
        host.set("resolve", Function::new(ctx.clone(), resolve))?;
        host.set("compile", Function::new(ctx.clone(), compile))?;
        ctx.globals().get::<_, Function>("$weirCommonJs")?.call((host, name))
    }
}

impl Resolver for ModuleLoader {
    fn resolve(&mut self, ctx: &Ctx, base: &str, name: &str, _: Option<ImportAttributes>) -> rquickjs::Result<String> {
        if SDK_SPECIFIERS.contains(&name) {
            Ok(format!("{SDK_PREFIX}index.js"))
        } else if base.starts_with(SDK_PREFIX) && name.starts_with("./") {
            Ok(name.replacen("./", SDK_PREFIX, 1))
        } else if base == super::BOOTSTRAP_MODULE_NAME {
            Ok(name.into())
        } else {
            self.run_or_throw(ctx, |registry| registry.resolve_import(base, name, ImportKind::Import))
        }
    }
}

impl Loader for ModuleLoader {
    fn load<'js>(&mut self, ctx: &Ctx<'js>, name: &str, _: Option<ImportAttributes>) -> rquickjs::Result<Module<'js>> {
        if let Some((_, bytecode)) = SDK_MODULES.iter().find(|(module, _)| *module == name) {
            // SAFETY: the build script wrote this bytecode with the same engine, and it lives as long as the program.
            #[allow(unsafe_code)]
            return unsafe { Module::load(ctx.clone(), bytecode) };
        }
        let code = match self.run_or_throw(ctx, |registry| registry.load_es_module(name))? {
            Some(code) => code,
            None => self.build_commonjs_facade(ctx, name)?,
        };
        Module::declare(ctx.clone(), name, code)
    }
}

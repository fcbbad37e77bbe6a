//! Compiles the SDK to bytecode, which loads several times faster than its source parses.

use std::{env, fmt::Write, fs, path::Path};

use rquickjs::{
    CatchResultExt, Context, Ctx, Module, Runtime, WriteOptions,
    loader::{ImportAttributes, Loader, Resolver},
};

const SDK_DIRECTORY: &str = "js/sdk";

/// Loads every import as an empty module. Declaring a module loads its imports, but its bytecode only names them.
struct StubModuleLoader;

impl Resolver for StubModuleLoader {
    fn resolve(&mut self, _: &Ctx, _: &str, name: &str, _: Option<ImportAttributes>) -> rquickjs::Result<String> {
        Ok(name.into())
    }
}

impl Loader for StubModuleLoader {
    fn load<'js>(&mut self, ctx: &Ctx<'js>, name: &str, _: Option<ImportAttributes>) -> rquickjs::Result<Module<'js>> {
        Module::declare(ctx.clone(), name, "")
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={SDK_DIRECTORY}");
    let output_directory = env::var("OUT_DIR")?;
    let runtime = Runtime::new()?;
    runtime.set_loader(StubModuleLoader, StubModuleLoader);
    let context = Context::full(&runtime)?;
    let mut files =
        fs::read_dir(SDK_DIRECTORY)?.map(|entry| Ok(entry?.file_name())).collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    let mut table = String::new();
    for file in files.iter().filter_map(|file| file.to_str()).filter(|file| file.ends_with(".js")) {
        let source = fs::read_to_string(Path::new(SDK_DIRECTORY).join(file))?;
        // The source text of `checker.js` is copied into FlowSpecs.
        let options = WriteOptions { strip_source: file != "checker.js", ..WriteOptions::default() };
        let bytecode = context.with(|ctx| {
            let module = Module::declare(ctx.clone(), format!("weir:{file}"), source);
            module.and_then(|module| module.write(options)).catch(&ctx).map_err(|error| error.to_string())
        })?;
        fs::write(Path::new(&output_directory).join(file), bytecode)?;
        write!(table, r#"("weir:{file}", include_bytes!(concat!(env!("OUT_DIR"), "/{file}"))),"#)?;
    }
    Ok(fs::write(Path::new(&output_directory).join("sdk.rs"), format!("&[{table}]"))?)
}
